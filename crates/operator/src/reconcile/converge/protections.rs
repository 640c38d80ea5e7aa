//! The primary's copies of policies.

use serde_json::Value;
use serin_api::{Kind, Owner};

use super::Writer;
use crate::reconcile::{observed_object::ObservedObject, write_tracker::Write};

impl Writer<'_> {
    pub(super) async fn protections(&mut self) {
        let snapshot = self.ctx.snapshot;
        let (delete_first, delete_last): (Vec<_>, Vec<_>) =
            snapshot.protections.unwanted.iter().partition(|it| it.0.is_exclusive());
        // No PodDisruptionBudget is created while an unwanted one may remain, and no Linkerd Server while the policy
        // that allows its requests is missing.
        let mut failed: Vec<Kind> = Vec::new();
        for (kind, observed) in delete_first {
            if !self.delete_copy(observed).await {
                failed.push(kind.kind);
            }
        }
        for (copy, observed) in &snapshot.protections.copies {
            let must_wait = copy.kind.is_exclusive() && failed.iter().any(|kind| kind.group == copy.kind.kind.group);
            if observed.cached.is_none() && (must_wait || snapshot.deleting) {
                continue;
            }
            let by_label = snapshot.owner.by_label || snapshot.routers.needs_finalizer(copy.kind.kind);
            let owner = Owner {
                by_label,
                ..snapshot.owner.clone()
            };
            let write = Write::of(&observed.address, &copy.render(&owner, None));
            let render = |live: Option<&Value>| copy.render(&owner, live);
            let Some(change) = observed.change(&self.local.write_tracker, || write.intent, render) else {
                continue;
            };
            if self.attempt(write, self.ctx.apply(observed, change)).await.is_none() {
                failed.push(copy.kind.kind);
            }
        }
        for (_, observed) in delete_last {
            self.delete_copy(observed).await;
        }
    }

    /// Returns whether the copy is gone.
    async fn delete_copy(&mut self, observed: &ObservedObject) -> bool {
        let Some(live) = observed.json() else { return true };
        // It is being deleted, and waits for someone's finalizer.
        if !live["metadata"]["deletionTimestamp"].is_null() {
            return false;
        }
        self.attempt(
            Write::of(&observed.address, &"deleted"),
            self.ctx.apply(observed, Value::Null),
        )
        .await
        .is_some()
    }
}
