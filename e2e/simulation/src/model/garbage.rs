//! The garbage collector, which deletes one object at a time so that the operator can see each state between.

use std::time::Duration;

use serde_json::{Value, json};
use serin_api::Kind;
use serin_runtime::Call;
use tokio::time::sleep;

use super::{
    objects::{address_of, deletion, items},
    storage::Storage,
};
use crate::world::{SharedWorld, Writer};

const FOREGROUND: &str = "foregroundDeletion";

pub(super) async fn collect(world: SharedWorld) {
    let mut changes = world.lock().subscribe(&[]);
    let mut anything_deleted = false;
    while let Some(change) = changes.recv().await {
        anything_deleted |= change.object["metadata"].get("deletionTimestamp").is_some();
        while anything_deleted && changes.is_empty() && !pending_calls(&world.lock().storage).is_empty() {
            let delay = world.lock().any_duration(Duration::from_secs(1));
            sleep(delay).await;
            let mut world = world.lock();
            let pending_calls = pending_calls(&world.storage);
            if let Some(call) = world.rng.choice(pending_calls) {
                world.call_or_panic(Writer::Collector, call);
            }
        }
    }
}

fn pending_calls(storage: &Storage) -> Vec<Call> {
    let is_live_owner = |owner: &Value| {
        storage
            .all()
            .any(|(.., it)| it["metadata"]["uid"] == owner["uid"] && !waits_for_dependents(it))
    };
    let orphans = storage
        .all()
        .filter(|(.., object)| !owners(object).is_empty() && !owners(object).iter().any(is_live_owner));
    let deletions = orphans.map(|(kind, _, object)| deletion(kind, object));
    let finished = storage
        .all()
        .filter_map(|(kind, name, object)| finish_foreground_deletion(storage, kind, name, object));
    deletions.chain(finished).collect()
}

/// Ends a foreground deletion that no dependent blocks any more.
fn finish_foreground_deletion(storage: &Storage, kind: Kind, name: &str, object: &Value) -> Option<Call> {
    let blocks = |owner: &Value| owner["uid"] == object["metadata"]["uid"] && owner["blockOwnerDeletion"] == true;
    if !waits_for_dependents(object) || storage.all().any(|(.., other)| owners(other).iter().any(blocks)) {
        return None;
    }
    let others: Vec<_> = items(&object["metadata"]["finalizers"])
        .iter()
        .filter(|it| *it != FOREGROUND)
        .collect();
    Some(Call::Patch(
        address_of(kind, name),
        json!({"metadata": {"finalizers": others}}),
    ))
}

fn owners(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

fn waits_for_dependents(object: &Value) -> bool {
    let metadata = &object["metadata"];
    !metadata["deletionTimestamp"].is_null() && items(&metadata["finalizers"]).iter().any(|it| it == FOREGROUND)
}
