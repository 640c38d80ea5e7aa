//! The labels, annotations and names that serin gives to objects.

use std::collections::BTreeMap;

use serde_json::{Value, json};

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
    /// Removes the annotations that list which keys serin set on `object`. The keys themselves stay, for its next
    /// owner.
    pub fn remove_managed_key_lists(object: &mut Value) {
        for managed_keys in [MANAGED_LABELS, MANAGED_ANNOTATIONS] {
            object["metadata"]["annotations"][managed_keys] = Value::Null;
        }
    }

    /// Sets these keys on `object`, and removes those that an earlier call set and this one does not.
    ///
    /// Keys that others set stay. The object itself remembers which keys are ours, in two annotations.
    pub fn apply_to(&self, object: &mut Value) {
        let sections = [
            ("labels", MANAGED_LABELS, &self.labels),
            ("annotations", MANAGED_ANNOTATIONS, &self.annotations),
        ];
        let metadata = &mut object["metadata"];
        for (section, managed_keys, wanted) in sections {
            let earlier = metadata["annotations"][managed_keys]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            if let Some(live) = metadata.get_mut(section).and_then(Value::as_object_mut) {
                live.retain(|key, _| !earlier.split(',').any(|ours| ours == key));
            }
            for (key, value) in wanted {
                metadata[section][key] = json!(value);
            }
            let keys: Vec<_> = wanted.keys().map(String::as_str).collect();
            metadata["annotations"][managed_keys] = if keys.is_empty() {
                Value::Null
            } else {
                json!(keys.join(","))
            };
        }
    }
}

/// The keys by which GitOps controllers track objects. They would prune a copy that carried them.
const GITOPS_TRACKING_KEYS: [&str; 2] = ["toolkit.fluxcd.io", "argocd.argoproj.io/"];

/// Prefixes of keys that describe only the object that they are on, and so are not copied.
const UNCOPIED_PREFIXES: [&str; 4] = [
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
    "serin.dev/",
];

/// The entries of a label or annotation map that a copy may carry.
pub fn copyable(map: &Value) -> BTreeMap<String, String> {
    let entries = map.as_object().into_iter().flatten();
    entries
        .filter(|(key, _)| !GITOPS_TRACKING_KEYS.iter().any(|marker| key.contains(marker)))
        .filter(|(key, _)| !UNCOPIED_PREFIXES.iter().any(|prefix| key.starts_with(prefix)))
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

/// The copyable labels of an object. On an object, unlike on a pod, Argo CD may track by the instance label.
pub fn copyable_object_labels(labels: &Value) -> BTreeMap<String, String> {
    let mut labels = copyable(labels);
    labels.remove("app.kubernetes.io/instance");
    labels
}

/// `name` cut to `longest` characters, and still a valid name.
pub fn shortened(name: &str, longest: usize) -> &str {
    name.get(..longest).unwrap_or(name).trim_end_matches(['-', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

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
