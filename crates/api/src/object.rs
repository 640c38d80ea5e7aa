//! Kubernetes objects as plain JSON, which keeps the fields that this build has never heard of.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::resources::{AutoscalerKind, TargetKind};

/// A kind of namespaced object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    /// The API group, empty for the core one.
    pub group: &'static str,
    /// The API version.
    pub version: &'static str,
    /// The kind, as in a manifest.
    pub name: &'static str,
    /// The resource, as in a URL or a role.
    pub plural: &'static str,
}

#[expect(missing_docs, reason = "each is the kind that it names")]
impl Kind {
    pub const ALERT_PROVIDER: Self = Self::new("flagger.app", "v1beta1", "AlertProvider", "alertproviders");
    pub const CANARY: Self = Self::new("flagger.app", "v1beta1", "Canary", "canaries");
    pub const CONFIG_MAP: Self = Self::new("", "v1", "ConfigMap", "configmaps");
    pub const CONTROLLER_REVISION: Self = Self::new("apps", "v1", "ControllerRevision", "controllerrevisions");
    pub const DAEMON_SET: Self = Self::new("apps", "v1", "DaemonSet", "daemonsets");
    pub const DEPLOYMENT: Self = Self::new("apps", "v1", "Deployment", "deployments");
    pub const DISRUPTION_BUDGET: Self = Self::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
    pub const EVENT: Self = Self::new("", "v1", "Event", "events");
    pub const HPA: Self = Self::new("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    pub const LEASE: Self = Self::new("coordination.k8s.io", "v1", "Lease", "leases");
    pub const METRIC_TEMPLATE: Self = Self::new("flagger.app", "v1beta1", "MetricTemplate", "metrictemplates");
    pub const NETWORK_POLICY: Self = Self::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");
    pub const POD: Self = Self::new("", "v1", "Pod", "pods");
    pub const SCALED_OBJECT: Self = Self::new("keda.sh", "v1alpha1", "ScaledObject", "scaledobjects");
    pub const SECRET: Self = Self::new("", "v1", "Secret", "secrets");
    pub const SERVICE: Self = Self::new("", "v1", "Service", "services");
}

impl Kind {
    /// The kind with these names.
    pub const fn new(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, version, name, plural }
    }

    /// The `apiVersion` of its objects.
    pub fn api_version(self) -> String {
        if self.group.is_empty() { self.version.to_owned() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The resource with its group, which is also the name of its CRD.
    pub fn resource(self) -> String {
        if self.group.is_empty() { self.plural.to_owned() } else { format!("{}.{}", self.plural, self.group) }
    }
}

impl From<TargetKind> for Kind {
    fn from(kind: TargetKind) -> Self {
        match kind {
            TargetKind::DaemonSet => Self::DAEMON_SET,
            TargetKind::Deployment => Self::DEPLOYMENT,
            TargetKind::Service => Self::SERVICE,
        }
    }
}

impl From<AutoscalerKind> for Kind {
    fn from(kind: AutoscalerKind) -> Self {
        match kind {
            AutoscalerKind::HorizontalPodAutoscaler => Self::HPA,
            AutoscalerKind::ScaledObject => Self::SCALED_OBJECT,
        }
    }
}

/// Labels and annotations that serin wants on an object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The labels.
    pub labels: BTreeMap<String, String>,
    /// The annotations.
    pub annotations: BTreeMap<String, String>,
}

const MANAGED_LABELS: &str = "serin.dev/managed-labels";
const MANAGED_ANNOTATIONS: &str = "serin.dev/managed-annotations";

impl Metadata {
    /// Leaves the keys that were set on `object` to its next owner.
    pub fn forget(object: &mut Value) {
        for ledger in [MANAGED_LABELS, MANAGED_ANNOTATIONS] {
            object["metadata"]["annotations"][ledger] = Value::Null;
        }
    }

    /// Sets these keys on `object`, and removes those that an earlier call set and this one does not.
    ///
    /// Keys that others set stay. The object itself remembers which keys are ours, in two annotations.
    pub fn apply_to(&self, object: &mut Value) {
        let sections =
            [("labels", MANAGED_LABELS, &self.labels), ("annotations", MANAGED_ANNOTATIONS, &self.annotations)];
        let metadata = &mut object["metadata"];
        for (section, ledger, wanted) in sections {
            let earlier = metadata["annotations"][ledger].as_str().unwrap_or_default().to_owned();
            if let Some(live) = metadata.get_mut(section).and_then(Value::as_object_mut) {
                live.retain(|key, _| !earlier.split(',').any(|ours| ours == key));
            }
            for (key, value) in wanted {
                metadata[section][key] = json!(value);
            }
            let keys: Vec<_> = wanted.keys().map(String::as_str).collect();
            metadata["annotations"][ledger] = if keys.is_empty() { Value::Null } else { json!(keys.join(",")) };
        }
    }
}

/// The JSON merge patch that turns `live` into `wanted`, or `None` if they are the same.
///
/// A null counts as absent, and so does an object of nothing but nulls.
pub fn merge_patch(live: &Value, wanted: &Value) -> Option<Value> {
    let Value::Object(wanted_fields) = wanted else {
        return (live != wanted).then(|| wanted.clone());
    };
    let mut patch: Map<String, Value> =
        wanted_fields.iter().filter_map(|(key, value)| Some((key.clone(), merge_patch(&live[key], value)?))).collect();
    let removed = live.as_object().into_iter().flatten().filter(|(key, _)| !wanted_fields.contains_key(*key));
    patch.extend(removed.filter(|(_, value)| !value.is_null()).map(|(key, _)| (key.clone(), Value::Null)));
    let creates_empty_object = wanted_fields.is_empty() && !live.is_object();
    (!patch.is_empty() || creates_empty_object).then_some(Value::Object(patch))
}

/// `object` as it must be created: the API server would read a null in a map of strings as an empty string.
pub fn without_nulls(object: &Value) -> Value {
    merge_patch(&Value::Null, object).unwrap_or_default()
}

/// JSON as Go writes it: compact, with keys sorted and HTML's special characters escaped.
pub fn go_json(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => text.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => text.push(character),
        }
    }
    text
}

/// `name` cut to `longest` characters, and still a valid name.
pub fn shortened(name: &str, longest: usize) -> &str {
    name.get(..longest).unwrap_or(name).trim_end_matches(['-', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs() {
        let live = json!({"same": 1, "gone": 2, "nested": {"same": [1], "list": [1, 2]}});
        let wanted = json!({"same": 1, "nested": {"same": [1], "list": [1]}, "emptyDir": {}, "unset": {"a": null}});
        let patch = json!({"gone": null, "nested": {"list": [1]}, "emptyDir": {}});
        assert_eq!(merge_patch(&live, &wanted), Some(patch));
        assert_eq!(merge_patch(&live, &live), None);
    }

    #[test]
    fn keys_that_are_no_longer_wanted_go_and_other_peoples_stay() {
        let labels = |keys: &[&str]| Metadata {
            labels: keys.iter().map(|key| (key.to_string(), "ours".into())).collect(),
            ..Metadata::default()
        };
        let mut object = json!({"metadata": {"labels": {"theirs": "x"}}});
        labels(&["a", "b"]).apply_to(&mut object);
        labels(&["b"]).apply_to(&mut object);
        assert_eq!(object["metadata"]["labels"], json!({"theirs": "x", "b": "ours"}));
    }
}
