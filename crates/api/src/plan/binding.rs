//! The objects that a Canary acts on. This is a stored format.

use serde::{Deserialize, Serialize};

use crate::{
    Kind, Side, TrafficMode, WorkloadKind,
    resources::{Provider, RouteKind},
};

/// The objects that a Canary acts on. These cannot change under a release that has traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredBinding", into = "StoredBinding")]
pub struct Binding {
    /// The kind of the user's workload.
    pub kind: WorkloadKind,
    /// Its name.
    pub target: String,
    /// The name of the main Service.
    pub service: String,
    /// The router.
    pub provider: Provider,
    /// The user's Ingress or ApisixRoute, for a router that works from one.
    pub source: Option<String>,
    /// The user's routes that take the place of a generated one.
    pub routes: Vec<UsersRoute>,
    /// What gives the candidate its share.
    pub traffic_mode: TrafficMode,
}

/// The name of the primary that is made of `target`.
pub fn primary_of(target: &str) -> String {
    format!("{target}-primary")
}

/// One of `spec.existingRoutes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsersRoute {
    /// Its kind.
    pub kind: RouteKind,
    /// Its name.
    pub name: String,
    /// The names of the rules to split. With none, all that lead to the main Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
}

impl Binding {
    /// The kind of the target.
    pub fn target_kind(&self) -> Kind {
        self.kind.object_kind()
    }

    /// The name of the workload that runs `side`.
    pub fn workload(&self, side: Side) -> String {
        match side {
            Side::Stable if self.traffic_mode.has_primary() => primary_of(&self.target),
            Side::Stable | Side::Candidate => self.target.clone(),
        }
    }

    /// The name of the Service that always selects `side`.
    pub fn service_of(&self, side: Side) -> String {
        match side {
            Side::Stable => format!("{}-primary", self.service),
            Side::Candidate => format!("{}-canary", self.service),
        }
    }
}

/// A binding as it is stored. That has no API version, and so its provider tells the two kinds of Service apart.
#[derive(Serialize, Deserialize)]
struct StoredBinding {
    kind: String,
    target: String,
    service: String,
    provider: Provider,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    routes: Vec<UsersRoute>,
    #[serde(default, skip_serializing_if = "is_default")]
    division: TrafficMode,
}

fn is_default(traffic_mode: &TrafficMode) -> bool {
    *traffic_mode == TrafficMode::default()
}

impl From<Binding> for StoredBinding {
    fn from(binding: Binding) -> Self {
        Self {
            kind: binding.kind.name().to_owned(),
            target: binding.target,
            service: binding.service,
            provider: binding.provider,
            source: binding.source,
            routes: binding.routes,
            division: binding.traffic_mode,
        }
    }
}

impl TryFrom<StoredBinding> for Binding {
    type Error = String;

    fn try_from(stored: StoredBinding) -> Result<Self, String> {
        let kind = match stored.provider {
            Provider::Knative => Some(WorkloadKind::KnativeService),
            _ => WorkloadKind::named(&stored.kind, ""),
        };
        Ok(Self {
            kind: kind.ok_or_else(|| format!("unknown kind `{}`", stored.kind))?,
            target: stored.target,
            service: stored.service,
            provider: stored.provider,
            source: stored.source,
            routes: stored.routes,
            traffic_mode: stored.division,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Only its name is stored, so a second kind of one name needs something else to tell it by.
    #[test]
    fn each_kind_is_read_back_as_itself() {
        for kind in WorkloadKind::ALL {
            let provider = if kind == WorkloadKind::KnativeService {
                "knative"
            } else {
                "istio"
            };
            let stored = json!({"kind": kind.name(), "target": "web", "service": "web", "provider": provider});
            assert_eq!(Binding::deserialize(&stored).unwrap().kind, kind);
        }
    }

    #[test]
    fn each_kind_of_service_is_read_and_stored_as_the_first_release_stored_it() {
        for (provider, kind) in [
            ("knative", WorkloadKind::KnativeService),
            ("istio", WorkloadKind::Service),
        ] {
            let stored = json!({"kind": "Service", "target": "web", "service": "web", "provider": provider});
            let binding = Binding::deserialize(&stored).unwrap();
            assert_eq!((binding.kind, json!(binding)), (kind, stored));
        }
    }
}
