//! The names of the simulated objects, and where they send traffic. This shares no logic with the operator.

use std::sync::Arc;

use serde_json::{Value, json};
use serin_api::{Kind, crd};
use serin_promises::Side;
use serin_runtime::{Address, Call, Name};

use super::storage::Storage;

pub(crate) const NAMESPACE: &str = "shop";
/// The name of the Canary, its target, the main Service, the route and the user's autoscaler.
pub(crate) const WEB: &str = "web";
pub(crate) const PRIMARY: &str = "web-primary";
pub(crate) const CANARY_SERVICE: &str = "web-canary";
/// The label that both sides' pods have in a split by pods.
pub(crate) const POOL: &str = "serin.dev/pool";
/// The user's ConfigMap or Secret.
pub(crate) const CONFIG_NAME: &str = "settings";
/// The other applications, if there are any.
pub(crate) const NEIGHBOURS: [&str; 2] = ["api", "db"];
pub(crate) const ROLLOUT: &str = "all";
pub(crate) const FREEZE: &str = "incident";

pub(crate) const ROUTE: Kind = Kind::mesh("traefik.io", "v1alpha1", "TraefikService", "traefikservices");

pub(crate) fn address_of(kind: Kind, name: &str) -> Address {
    Name::new(NAMESPACE, name).at(kind)
}

pub(crate) fn deletion(kind: Kind, object: &Value) -> Call {
    Call::guarded_delete(address_of(kind, text(&object["metadata"]["name"])), object)
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn count(value: &Value) -> u32 {
    value.as_u64().unwrap_or_default() as u32
}

/// Whether the object of this name has to do with `web` alone.
pub(crate) fn belongs_to_web(name: &str) -> bool {
    name.starts_with(WEB) || name.starts_with(CONFIG_NAME)
}

pub(crate) fn workload_of(side: Side) -> &'static str {
    match side {
        Side::Stable => PRIMARY,
        Side::Candidate => WEB,
    }
}

impl Storage {
    pub fn canary(&self) -> Option<&Value> {
        self.get(crd::CANARY, WEB).map(|canary| &**canary)
    }

    pub fn history(&self) -> impl Iterator<Item = (&String, &Arc<Value>)> {
        self.of_kind(Kind::CONTROLLER_REVISION)
            .filter(|(name, _)| belongs_to_web(name))
    }

    /// Whether the Canary is being deleted, or is gone.
    pub fn is_canary_deleted(&self) -> bool {
        self.canary()
            .is_none_or(|canary| !canary["metadata"]["deletionTimestamp"].is_null())
    }

    pub fn workload(&self, side: Side) -> Option<&Value> {
        self.get(Kind::DEPLOYMENT, workload_of(side))
            .map(|workload| &**workload)
    }

    pub fn target(&self) -> Option<&Value> {
        self.workload(Side::Candidate).or(self.stateful_set())
    }

    /// Whether the main Service selects the pods of both sides.
    pub fn selects_pool(&self) -> bool {
        self.get(Kind::SERVICE, WEB)
            .is_some_and(|service| service["spec"]["selector"] == json!({POOL: WEB}))
    }

    /// The side that the main Service selects.
    pub fn selected_side(&self) -> Option<Side> {
        let label = &self.get(Kind::SERVICE, WEB)?["spec"]["selector"]["app"];
        [Side::Stable, Side::Candidate]
            .into_iter()
            .find(|side| label == workload_of(*side))
    }

    pub fn route_backends(&self) -> &[Value] {
        self.get(ROUTE, WEB)
            .map_or(&[], |route| items(&route["spec"]["weighted"]["services"]))
    }

    /// The candidate's percentage on the route, or `None` if traffic follows the main Service.
    pub fn routed_share(&self) -> Option<u8> {
        let weight_of = |name| {
            self.route_backends()
                .iter()
                .find(|it| it["name"] == name)
                .map(|it| count(&it["weight"]))
        };
        let [stable, candidate] = [PRIMARY, CANARY_SERVICE].map(|name| weight_of(name).unwrap_or(0));
        (candidate * 100)
            .checked_div(stable + candidate)
            .map(|share| share as u8)
    }
}
