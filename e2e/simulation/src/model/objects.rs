//! The names of the simulated objects, and where they send traffic. This shares no logic with the operator.

use std::sync::Arc;

use serde_json::{Value, json};
use serin_api::{Kind, crd};
use serin_models::Strategy;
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
/// The user's own route.
pub(crate) const HTTP_ROUTE: Kind = Kind {
    fallbacks: &["v1beta1"],
    ..Kind::mesh("gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes")
};

/// A Canary with this label belongs to the second shard.
pub(crate) const SHARD_LABEL: &str = "second-shard";

/// How many pods a DaemonSet has.
pub(crate) const NODES: u32 = 3;

/// A field that the model adds to a DaemonSet's status for the checks, since the real ones count pods that are stopping.
pub(crate) const SERVING: &str = "modelServing";

/// The pods of a workload of any kind.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub wanted: u32,
    pub serving: u32,
    running: u32,
    updated: u32,
}

impl Counts {
    pub fn of(workload: &Value) -> Self {
        let (spec, status) = (&workload["spec"], &workload["status"]);
        if workload["kind"] != Kind::DAEMON_SET.name {
            return Self {
                wanted: count(&spec["replicas"]),
                serving: count(&status["availableReplicas"]),
                running: count(&status["replicas"]),
                updated: count(&status["updatedReplicas"]),
            };
        }
        // The nodes have no labels.
        let selector = spec["template"]["spec"]["nodeSelector"].as_object();
        let fits_nodes = selector.is_none_or(|selector| selector.is_empty());
        Self {
            wanted: if fits_nodes { NODES } else { 0 },
            serving: count(&status[SERVING]),
            running: count(&status["currentNumberScheduled"]) + count(&status["numberMisscheduled"]),
            updated: count(&status["updatedNumberScheduled"]),
        }
    }

    pub fn is_rolled_out(self) -> bool {
        [self.serving, self.running, self.updated] == [self.wanted; 3]
    }
}

/// That of a Deployment or a DaemonSet.
pub(crate) fn strategy_of(workload: &Value) -> Strategy {
    if workload["kind"] == Kind::DAEMON_SET.name {
        Strategy::of_daemon_set(&workload["spec"], NODES)
    } else {
        Strategy::of_deployment(&workload["spec"])
    }
}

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

/// Whether `object` matches a selector of equalities.
pub(crate) fn has_labels(object: &Value, selector: &str) -> bool {
    let mut terms = selector.split(',').filter_map(|term| term.split_once('='));
    terms.all(|(key, value)| object["metadata"]["labels"][key] == value)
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
        self.workload_named(workload_of(side))
    }

    /// The Deployment or DaemonSet of this name.
    pub fn workload_named(&self, name: &str) -> Option<&Value> {
        let workload = self.get(Kind::DEPLOYMENT, name).or(self.get(Kind::DAEMON_SET, name));
        workload.map(|workload| &**workload)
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
        match (self.get(ROUTE, WEB), self.get(HTTP_ROUTE, WEB)) {
            (Some(route), _) => items(&route["spec"]["weighted"]["services"]),
            (_, Some(route)) => items(&route["spec"]["rules"][0]["backendRefs"]),
            (None, None) => &[],
        }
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
