//! Which of a user's labels and annotations reach the copies that serin makes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Settings;

/// A GitOps controller would take a copy that carries its keys for its own object, and prune it.
const TRACKING: [&str; 2] = ["toolkit.fluxcd.io", "argocd.argoproj.io/"];

/// These describe the original alone.
const BOOKKEEPING: [&str; 3] =
    ["deployment.kubernetes.io/", "kubectl.kubernetes.io/last-applied-configuration", "serin.dev/"];

/// The entries of a label or annotation map that a copy may carry.
pub(crate) fn copyable(map: &Value) -> BTreeMap<String, String> {
    let entries = map.as_object().into_iter().flatten();
    entries
        .filter(|(key, _)| !TRACKING.iter().any(|marker| key.contains(marker)))
        .filter(|(key, _)| !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)))
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

/// Those of the copyable labels that the administrator has asked for by prefix.
pub(crate) fn included(labels: &Value, settings: &Settings) -> BTreeMap<String, String> {
    let wanted = |key: &str| {
        settings.label_prefixes.iter().any(|prefix| prefix == "*" || (!prefix.is_empty() && key.starts_with(prefix)))
    };
    own_labels(labels).into_iter().filter(|(key, _)| wanted(key)).collect()
}

/// The copyable labels of an object. On an object, unlike on a pod, Argo CD may track by the instance label.
pub(crate) fn own_labels(labels: &Value) -> BTreeMap<String, String> {
    let mut labels = copyable(labels);
    labels.remove("app.kubernetes.io/instance");
    labels
}
