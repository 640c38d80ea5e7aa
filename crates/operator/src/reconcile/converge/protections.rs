//! The primary's copies of policies.

use serde_json::Value;
use serin_api::{Kind, Owner};
use serin_release::Stage;

use super::Writer;
use crate::reconcile::{snapshot::Seen, write_tracker::Write};

impl Writer<'_> {
    pub(super) async fn protections(&mut self) {
        let snapshot = self.ctx.snapshot;
        // They go with the Canary, after the primary.
        if self.ctx.decision.state.stage == Stage::Terminating {
            return;
        }
        let (early, late): (Vec<_>, Vec<_>) = snapshot.protections.unwanted.iter().partition(|it| it.0.is_exclusive());
        // No budget is made while another may remain, and no Server while what allows its requests is missing.
        let mut failed: Vec<Kind> = Vec::new();
        for (kind, seen) in early {
            if !self.delete_copy(seen).await {
                failed.push(kind.kind);
            }
        }
        for (copy, seen) in &snapshot.protections.copies {
            let must_wait = copy.kind.is_exclusive() && failed.iter().any(|kind| kind.group == copy.kind.kind.group);
            if seen.cached.is_none() && (must_wait || snapshot.deleting) {
                continue;
            }
            let by_label = snapshot.owner.by_label || snapshot.routers.needs_finalizer(copy.kind.kind);
            let owner = Owner { by_label, ..snapshot.owner.clone() };
            let write = Write::of(&seen.address, &copy.render(&owner, None));
            let render = |live: Option<&Value>| copy.render(&owner, live);
            let Some(change) = seen.change(&self.local.write_tracker, || write.intent, render) else { continue };
            if self.attempt(write, self.ctx.apply(seen, change)).await.is_none() {
                failed.push(copy.kind.kind);
            }
        }
        for (_, seen) in late {
            self.delete_copy(seen).await;
        }
    }

    /// Says whether it is gone.
    async fn delete_copy(&mut self, seen: &Seen) -> bool {
        let Some(live) = seen.json() else { return true };
        // Someone's finalizer holds it.
        if !live["metadata"]["deletionTimestamp"].is_null() {
            return false;
        }
        self.attempt(Write::of(&seen.address, &"deleted"), self.ctx.apply(seen, Value::Null)).await.is_some()
    }
}
