//! Kubernetes objects as plain JSON, which keeps the fields that this build has never heard of.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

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
        for managed_keys in [MANAGED_LABELS, MANAGED_ANNOTATIONS] {
            object["metadata"]["annotations"][managed_keys] = Value::Null;
        }
    }

    /// Sets these keys on `object`, and removes those that an earlier call set and this one does not.
    ///
    /// Keys that others set stay. The object itself remembers which keys are ours, in two annotations.
    pub fn apply_to(&self, object: &mut Value) {
        let sections =
            [("labels", MANAGED_LABELS, &self.labels), ("annotations", MANAGED_ANNOTATIONS, &self.annotations)];
        let metadata = &mut object["metadata"];
        for (section, managed_keys, wanted) in sections {
            let earlier = metadata["annotations"][managed_keys].as_str().unwrap_or_default().to_owned();
            if let Some(live) = metadata.get_mut(section).and_then(Value::as_object_mut) {
                live.retain(|key, _| !earlier.split(',').any(|ours| ours == key));
            }
            for (key, value) in wanted {
                metadata[section][key] = json!(value);
            }
            let keys: Vec<_> = wanted.keys().map(String::as_str).collect();
            metadata["annotations"][managed_keys] = if keys.is_empty() { Value::Null } else { json!(keys.join(",")) };
        }
    }
}

/// A GitOps controller would take a copy that carries its keys for its own object, and prune it.
const TRACKING: [&str; 2] = ["toolkit.fluxcd.io", "argocd.argoproj.io/"];

/// These describe the original alone.
const BOOKKEEPING: [&str; 4] = [
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
    "serin.dev/",
];

/// The entries of a label or annotation map that a copy may carry.
pub fn copyable(map: &Value) -> BTreeMap<String, String> {
    let entries = map.as_object().into_iter().flatten();
    entries
        .filter(|(key, _)| !TRACKING.iter().any(|marker| key.contains(marker)))
        .filter(|(key, _)| !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)))
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

/// The copyable labels of an object. On an object, unlike on a pod, Argo CD may track by the instance label.
pub fn own_labels(labels: &Value) -> BTreeMap<String, String> {
    let mut labels = copyable(labels);
    labels.remove("app.kubernetes.io/instance");
    labels
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// The items of a list that may be absent, to be changed.
pub fn items_mut(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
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

/// Applies a JSON merge patch: a null removes a field, and a list is replaced whole.
pub fn apply_patch(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    let mut merged = target.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (key, value) in fields {
        match value {
            Value::Null => drop(merged.remove(&key)),
            value => apply_patch(merged.entry(key).or_insert(Value::Null), value),
        }
    }
    *target = merged.into();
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
