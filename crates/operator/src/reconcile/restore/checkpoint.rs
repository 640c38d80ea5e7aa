//! The annotation in which a Canary keeps its checkpoint. It goes with the Canary, and no manifest in Git has it.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serin_api::{Binding, CHECKPOINT, crd};
use serin_release::Checkpoint;
use serin_runtime::{ApiError, Call};

use crate::reconcile::{Reconciler, canary::Canary, snapshot::Snapshot};

#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    /// The target that it is for, since `spec.targetRef` can change.
    target: String,
    /// Whether the main Service is the user's own.
    #[serde(default, rename = "usersService", skip_serializing_if = "std::ops::Not::not")]
    has_users_service: bool,
    #[serde(flatten)]
    checkpoint: Checkpoint,
}

fn target(binding: &Binding) -> String {
    format!("{}/{}", binding.kind, binding.target)
}

fn stored(canary: &Canary, binding: &Binding) -> Option<StoredCheckpoint> {
    let stored: StoredCheckpoint = serde_json::from_str(canary.annotations[CHECKPOINT].as_str()?).ok()?;
    (stored.target == target(binding)).then_some(stored)
}

pub(super) fn read(canary: &Canary, binding: &Binding) -> Option<Checkpoint> {
    stored(canary, binding).map(|stored| stored.checkpoint)
}

/// Whether the user's main Service has yet to be restored. A backup tool would skip it if serin made one first.
pub(super) fn lacks_users_service(canary: &Canary, snapshot: &Snapshot) -> bool {
    let binding = &snapshot.plan.binding;
    let is_missing = binding.traffic_mode.has_services() && snapshot.services.main.is_none();
    is_missing && stored(canary, binding).is_some_and(|stored| stored.has_users_service)
}

/// Brings the checkpoint up to date with the snapshot's state, which takes one write for each promotion or failure.
pub(in crate::reconcile) async fn keep(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    snapshot: &Snapshot,
) -> Result<(), ApiError> {
    if canary.deleting {
        return Ok(());
    }
    let binding = &snapshot.plan.binding;
    let kept = stored(canary, binding);
    let has_users_service = match &snapshot.services.main {
        Some(main) => !snapshot.owner.owns(main),
        None => kept.as_ref().is_some_and(|kept| kept.has_users_service),
    };
    let newer = snapshot.state.checkpoint(kept.as_ref().map(|kept| &kept.checkpoint));
    let outdated = kept
        .filter(|kept| kept.has_users_service != has_users_service)
        .map(|kept| kept.checkpoint);
    let Some(checkpoint) = newer.or(outdated) else {
        return Ok(());
    };
    let text = json!(StoredCheckpoint {
        target: target(binding),
        has_users_service,
        checkpoint
    })
    .to_string();
    let (address, patch) = (
        reconciler.name.at(crd::CANARY),
        json!({"metadata": {"annotations": {CHECKPOINT: text}}}),
    );
    reconciler
        .api
        .write(
            &address,
            Call::guarded_patch(&address, canary.cached.version.as_str(), patch),
        )
        .await
        .map(drop)
}
