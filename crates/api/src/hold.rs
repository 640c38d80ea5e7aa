//! The marks on a user's object whose fields the admission webhook keeps as serin set them. This is a stored format.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::items;

/// The label by which the admission webhook selects an object.
pub const HELD: &str = "serin.dev/held";
/// The annotation that names the Canary which put that label there.
pub const HELD_BY: &str = "serin.dev/held-by";
/// The annotation on a Deployment or DaemonSet with its latest generation that the Canary's status accounts for.
pub const OBSERVED_GENERATION: &str = "serin.dev/observed-generation";
/// The name under which serin writes.
pub const FIELD_MANAGER: &str = "serin";

/// Whether `manager` is serin, or Flagger before it.
pub fn is_operator(manager: &str) -> bool {
    [FIELD_MANAGER, "flagger"].contains(&manager)
}

/// The marks of serin's hold in an object's metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// The Canary that holds it.
    pub holder: Option<String>,
    /// Whether it has the [`HELD`] label.
    pub is_labelled: bool,
    /// Whether the operator owns any of its fields, which makes a server-side apply of another value a conflict.
    pub has_operators_fields: bool,
    /// Its [`OBSERVED_GENERATION`].
    pub observed_generation: Option<i64>,
}

impl Marks {
    /// Reads the marks of `object`.
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            holder: metadata["annotations"][HELD_BY].as_str().map(str::to_owned),
            is_labelled: metadata["labels"][HELD] == "true",
            has_operators_fields: items(&metadata["managedFields"]).any(is_operators_entry)
                && !items(&metadata["managedFields"]).all(is_operators_entry),
            observed_generation: metadata["annotations"][OBSERVED_GENERATION]
                .as_str()
                .and_then(|it| it.parse().ok()),
        }
    }

    /// The merge patch that makes `holder` the object's holder, or takes the marks off, if it needs one.
    pub fn patch(&self, holder: Option<&str>) -> Option<Value> {
        let is_right = self.holder.as_deref() == holder && (self.is_labelled || holder.is_none());
        let mut marks = json!({"labels": {HELD: holder.map(|_| "true")}, "annotations": {HELD_BY: holder}});
        if self.observed_generation.is_some() {
            marks["annotations"][OBSERVED_GENERATION] = Value::Null;
        }
        (!is_right).then(|| json!({"metadata": marks}))
    }
}

fn is_operators_entry(entry: &Value) -> bool {
    entry["manager"].as_str().is_some_and(is_operator)
}

/// The `managedFields` of `object` without the operator's entries, if it has any. A field that nobody owns keeps its
/// value, and is no conflict for anyone.
pub fn without_operators_fields(object: &Value) -> Option<Value> {
    let (ours, others): (Vec<_>, Vec<_>) = items(&object["metadata"]["managedFields"])
        .cloned()
        .partition(is_operators_entry);
    // With no entry left, the next apply would find every field owned by an unknown manager.
    (!ours.is_empty() && !others.is_empty()).then(|| others.into())
}

/// On an object whose marks an admission has changed: the version that was being updated.
///
/// One update may come to the webhook several times, from two registrations, several shards, or after another webhook.
pub const ADMITTED: &str = "serin.dev/admitted";

/// The merge patch that removes the marks which an object has only for the webhook.
pub fn unmark(marks: &Marks) -> Option<Value> {
    let mut patch = marks.patch(None)?;
    patch["metadata"]["annotations"][ADMITTED] = Value::Null;
    Some(patch)
}
