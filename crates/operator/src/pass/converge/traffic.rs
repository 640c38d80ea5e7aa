//! Services and routes.

use serin_api::Split;

use super::Writer;
use crate::{
    cluster::Call,
    pass::attempts::{Slot, Write, intent},
};

impl Writer<'_> {
    pub(super) async fn traffic(&mut self) {
        let (job, split) = (self.job, self.job.decision.world.split);
        if job.canary.deleting {
            return;
        }
        for object in job.scene.objects(split) {
            let Some((seen, change)) = job.scene.seen(&object).zip(job.scene.change(&object, &self.notes.attempts))
            else {
                continue;
            };
            let call = match &seen.cached {
                None => Call::Create(seen.address.clone(), change),
                // With no split to write, a Service that exists may be serving, and stays as it is.
                Some(_) if split.is_none() => continue,
                Some(cached) => Call::guarded_patch(&seen.address, cached.version.as_str(), change),
            };
            let write = Write {
                slot: Slot::Traffic(seen.address.clone()),
                intent: intent(&object),
                what: seen.address.to_string(),
                run: job.run().filter(|_| split.is_some_and(|split| split != Split::AT_REST) && job.is_undecided()),
            };
            self.attempt(write, job.pass.context.write(&seen.address, call)).await;
        }
    }
}
