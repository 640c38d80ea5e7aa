//! The primary workload.

use serde_json::Value;
use serin_api::{Revision, merge_patch};
use serin_release::{StableWish, Stage};
use serin_workload::primary::Primary;

use super::{Job, Writer};
use crate::{
    cache::Version,
    cluster::{Call, Fault},
    pass::attempts::{Slot, Write, intent},
    report::Notice,
};

impl Writer<'_> {
    pub(super) async fn primary(&mut self) {
        let (job, wish) = (self.job, &self.job.decision.world.stable);
        let live = job.scene.primary.workload();
        let (revision, size, run) = match wish {
            StableWish::Exist { revision, size } if live.is_none() => (revision, *size, None),
            StableWish::Run { revision, size } if live.is_none_or(|live| live.revision.as_ref() != Some(revision)) => {
                let may_fail = matches!(job.decision.state.stage, Stage::Adopting { .. }) || job.is_undecided();
                (revision, *size, job.run().filter(|_| may_fail))
            }
            _ => return,
        };
        let what = job.scene.primary.address.to_string();
        let write =
            Write { slot: Slot::Primary, intent: intent(&(job.decision.state.runs, wish)), what: what.clone(), run };
        let written = self.attempt(write, job.point_primary_at(revision, size)).await.is_some();
        if written && live.is_none() && job.decision.state.promoted.is_some() {
            let notice = Notice::warning(format!("{what} was missing, and has been rebuilt from revision {revision}"));
            job.pass.context.events.publish(&job.scene.owner, notice);
        }
    }
}

impl Job<'_> {
    async fn point_primary_at(self, revision: &Revision, size: u32) -> Result<Value, Fault> {
        let Self { pass, scene, .. } = self;
        // Also for a new one: when a Canary is deleted, its primary may be seen to go first.
        self.confirm_canary_and_routes().await?;
        let (target, live) = (self.confirmed(&scene.target).await?, self.confirmed(&scene.primary).await?);
        let primary = Primary {
            owner: &scene.owner,
            binding: &scene.plan.binding,
            selector: &scene.selector,
            settings: &pass.context.workloads,
            target: target.as_ref(),
            revision,
            template: &self.template(revision, target.as_ref()).await?,
            size,
        };
        let change =
            merge_patch(live.as_ref().unwrap_or(&Value::Null), &primary.render(live.as_ref())).unwrap_or_default();
        let address = &scene.primary.address;
        let call = match &live {
            Some(live) => Call::guarded_patch(address, Version::of(live).as_str(), change),
            None => Call::Create(address.clone(), change),
        };
        pass.context.write(address, call).await
    }
}
