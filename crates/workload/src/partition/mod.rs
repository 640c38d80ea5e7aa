//! Steering a StatefulSet through its partition.
//!
//! Its controller gives a new pod the current revision if it is before the partition, and else the newest. It replaces
//! the pods from the partition on, and never those before it. So lowering the partition updates pods, while taking
//! them back needs it raised and the pods [replaced](replacement).

mod admission;
mod outdated_pods;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use self::{
    admission::admit,
    outdated_pods::{Replacement, pod_selector, replacement},
};
pub use crate::mark::SET_ASIDE;
use crate::{View, mark};

/// The label in which the controller names each pod's revision.
pub const REVISION_LABEL: &str = "controller-revision-hash";

/// The partition that keeps every pod on the current revision, however far the StatefulSet is scaled.
pub const HOLDING_PARTITION: u32 = i32::MAX.unsigned_abs();

/// The merge patch with which Canary `by` gives the last `released` pods of `set` the newest revision, if one is needed.
pub fn update_pods(set: &View, by: &str, released: u32) -> Option<Value> {
    let ordinals = set.ordinals.as_ref()?;
    let current = ordinals.partition?;
    let wanted = if released == 0 {
        HOLDING_PARTITION
    } else {
        set.capacity.size.saturating_sub(released)
    };
    let mut patch = Value::Null;
    if current != wanted || !ordinals.has_settings {
        patch["spec"]["updateStrategy"]["rollingUpdate"]["partition"] = json!(wanted);
    }
    if set.held_by.as_deref() != Some(by) || !ordinals.is_labelled || ordinals.own_partition.is_none() {
        let users_partition = ordinals
            .own_partition
            .clone()
            .unwrap_or_else(|| partition_annotation(ordinals.has_settings.then_some(current)));
        patch["metadata"] = marks(Some((by, &users_partition)));
    }
    Some(patch).filter(|patch| !patch.is_null())
}

/// Whether serin's partition keeps the newest revision from at least one pod of `set`, if it has any.
pub fn is_holding(set: &View) -> bool {
    set.ordinals
        .as_ref()
        .is_some_and(|it| it.is_labelled && it.partition.is_some_and(|partition| partition > 0))
}

/// The merge patch that gives `set` its user's partition back, if it is held.
pub fn hand_back(set: &View) -> Option<Value> {
    let ordinals = set
        .ordinals
        .as_ref()
        .filter(|it| set.held_by.is_some() || it.is_labelled)?;
    let mut patch = json!({"metadata": marks(None)});
    if ordinals.set_aside.is_some() {
        patch["metadata"]["annotations"][SET_ASIDE] = Value::Null;
    }
    if ordinals.partition.is_some() {
        patch["spec"]["updateStrategy"]["rollingUpdate"] = match ordinals.own_partition.as_deref() {
            Some("") if !ordinals.has_other_settings => Value::Null,
            saved => json!({"partition": saved.and_then(|text| text.parse::<u32>().ok()).unwrap_or(0)}),
        };
    }
    Some(patch)
}

/// A user's partition as it is saved. [`HOLDING_PARTITION`] is never the user's, even if the marks have been lost.
fn partition_annotation(partition: Option<u32>) -> String {
    partition
        .map(|it| if it == HOLDING_PARTITION { 0 } else { it }.to_string())
        .unwrap_or_default()
}

fn marks(held: Option<(&str, &str)>) -> Value {
    let (by, users_partition) = held.unzip();
    json!({
        "labels": {mark::HELD: by.map(|_| "true")},
        "annotations": {mark::PAUSED_BY: by, mark::OWN_PARTITION: users_partition},
    })
}
