//! Holding a user's edit as it is made, since the controller would act on it before serin could.

use serde_json::{Value, json};
use serin_api::apply_patch;

use super::{HOLDING_PARTITION, marks, partition_annotation};
use crate::{
    kinds::stateful_set::{NO_PARTITION, partition},
    mark,
};

/// What to store when someone other than serin updates a StatefulSet from `old` to `new`, or why nothing may be.
///
/// A new template reaches no pod, and any other edit leaves the partition where it was.
pub fn admit(old: &Value, new: &Value) -> Result<Value, String> {
    let annotation = |key| old["metadata"]["annotations"][key].as_str();
    let changes = |field: &str| old["spec"][field] != new["spec"][field];
    // Other ordinals would put other pods behind the partition.
    let reaches_pods = changes("template") || changes("ordinals");
    let is_held = old["metadata"]["labels"][mark::HELD] == "true" && (reaches_pods || changes("updateStrategy"));
    let by = match annotation(mark::PAUSED_BY) {
        Some(by) if is_held => by,
        _ => return Ok(new.clone()),
    };
    let (was, asked) = match (partition(old), partition(new)) {
        (None, None) => return Ok(new.clone()),
        (Some(_), None) => return Err(format!("Canary {by} releases this StatefulSet, and {NO_PARTITION}")),
        (was, Some(asked)) => (was, asked),
    };
    let users_partition = match new["metadata"]["annotations"][mark::OWN_PARTITION]
        .as_str()
        .or(annotation(mark::OWN_PARTITION))
    {
        Some(users_partition) if Some(asked) == was || asked == HOLDING_PARTITION => users_partition.to_owned(),
        _ => partition_annotation(
            new["spec"]["updateStrategy"]["rollingUpdate"]
                .is_object()
                .then_some(asked),
        ),
    };
    let kept = if reaches_pods {
        HOLDING_PARTITION
    } else {
        was.unwrap_or(HOLDING_PARTITION)
    };
    let mut admitted = new.clone();
    let strategy = json!({"rollingUpdate": {"partition": kept}});
    apply_patch(
        &mut admitted,
        json!({"metadata": marks(Some((by, &users_partition))), "spec": {"updateStrategy": strategy}}),
    );
    Ok(admitted)
}
