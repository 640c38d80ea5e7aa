//! Which of a user's labels and annotations reach the copies that serin makes.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use serin_api::{Metadata, Revision, Selector, Side};
pub(crate) use serin_api::{copyable, copyable_object_labels};

use crate::{Settings, mark};

/// Those of the copyable labels that the administrator has asked for by prefix.
pub(crate) fn included_labels(labels: &Value, settings: &Settings) -> BTreeMap<String, String> {
    let wanted = |key: &str| {
        settings
            .label_prefixes
            .iter()
            .any(|prefix| prefix == "*" || (!prefix.is_empty() && key.starts_with(prefix)))
    };
    copyable_object_labels(labels)
        .into_iter()
        .filter(|(key, _)| wanted(key))
        .collect()
}

/// The digest of the labels and annotations that a copy takes from `workload`. If `workload` is itself a copy, the
/// digest that it last took.
pub(crate) fn metadata_digest(workload: &Value, settings: &Settings) -> Revision {
    let metadata = &workload["metadata"];
    if let Some(taken) = metadata["annotations"][mark::METADATA].as_str() {
        return Revision::stored(taken);
    }
    let mut annotations = copyable(&metadata["annotations"]);
    // It describes a revision, and so waits for that to be promoted.
    annotations.remove("kubernetes.io/change-cause");
    Revision::of(&json!([included_labels(&metadata["labels"], settings), annotations]))
}

/// Gives `copy` the labels and annotations of `target`, and the label by which `selector` tells the two apart.
pub fn copy_metadata(target: &Value, copy: &mut Value, selector: Option<&Selector>, settings: &Settings) {
    let mut labels = included_labels(&target["metadata"]["labels"], settings);
    labels.extend(selector.map(|selector| (selector.key.clone(), selector.value_for(Side::Stable))));
    Metadata {
        labels,
        annotations: copyable(&target["metadata"]["annotations"]),
    }
    .apply_to(copy);
    copy["metadata"]["annotations"][mark::METADATA] = json!(metadata_digest(target, settings));
}
