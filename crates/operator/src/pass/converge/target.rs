//! The user's workload.

use serde_json::Value;
use serin_api::{Division, resources::TargetKind};
use serin_release::{HoldWish, SizeWish, Stage};
use serin_workload::{
    View, copy_service, observed,
    target::{Change, Pause, Share},
    template_of,
};

use super::Writer;
use crate::pass::{
    attempts::{Slot, Write},
    scene::Seen,
};

impl Writer<'_> {
    /// Returns the target, if it was written.
    pub(super) async fn target(&mut self) -> Option<Value> {
        let workloads = &self.job.scene.workloads;
        let view = workloads.candidate.as_ref().filter(|_| !self.job.scene.plan.binding.is_knative())?;
        let Some(copy) = &workloads.copy else { return self.size_and_hold(view).await };
        self.service_copy(view, copy).await;
        None
    }

    async fn size_and_hold(&mut self, view: &View) -> Option<Value> {
        let (job, world) = (self.job, &self.job.decision.world);
        let pool = |is_in| job.scene.workloads.selector.as_ref().filter(|_| is_in).map(|it| it.value.clone());
        let is_pooled = job.scene.plan.binding.division == Division::Endpoints;
        let change = Change {
            size: match world.size {
                SizeWish::Leave | SizeWish::Idle | SizeWish::Free => None,
                SizeWish::AtLeast(size) => Some(size.max(view.capacity.size).min(world.ceiling.unwrap_or(u32::MAX))),
                SizeWish::Exactly(size) => Some(size),
                SizeWish::Zero => Some(0),
            },
            users_size: job.scene.foreign_size(),
            gives_back: world.size == SizeWish::Free,
            share: match (world.size, &world.hold) {
                (SizeWish::Exactly(_), _) => Some(Share::Mark(pool(is_pooled))),
                // With the label always there, the revision that `kubectl rollout undo` goes back to is the user's last one.
                (SizeWish::Zero, _) if is_pooled && view.is_paused_on_edit => Some(Share::Rest(pool(true))),
                // A change of labels replaces the pods, so it goes with whatever else does, and never under their traffic.
                (SizeWish::Zero, _) | (SizeWish::AtLeast(_), HoldWish::Release) => Some(Share::Unmark),
                (SizeWish::Free, HoldWish::Release) => Some(Share::Mark(pool(view.pooled))),
                _ => None,
            },
            pause: match &world.hold {
                HoldWish::Leave => None,
                HoldWish::On(revision) => {
                    Some(Pause::Begin { by: job.pass.name.name.to_string(), on: revision.clone() })
                }
                HoldWish::Release => Some(Pause::End),
            },
        };
        let mut patch = change.patch(view, job.pass.now)?;
        observed::note_in(&mut patch, view);

        let seen = &job.scene.workloads.target;
        let write = Write {
            run: job.run_at_stake(),
            ..Write::new(Slot::Target, &seen.address, &(job.decision.state.runs, &change))
        };
        let call = async {
            job.confirm_stop().await?;
            // Pods read their config as they start, and what is promoted is the config that we believe they read.
            let are_first = matches!(world.size, SizeWish::Exactly(_)) && view.capacity.size == 0;
            if are_first || matches!(job.decision.state.stage, Stage::Starting { .. }) {
                for source in job.scene.config.tracked() {
                    job.pass.confirmed(source).await?;
                }
            }
            job.apply(seen, patch).await
        };
        let reply = self.attempt(write, call).await?;
        self.notes.own_generation = reply["metadata"]["generation"].as_i64().map(|it| (view.uid.clone(), it));
        Some(reply)
    }

    /// A Service target's candidate is a copy, and holding it is simply not bringing that up to date.
    async fn service_copy(&mut self, view: &View, copy: &Seen) {
        let (job, scene) = (self.job, self.job.scene);
        let may_change = job.decision.world.hold == HoldWish::Release || copy.cached.is_none();
        let Some(target) = scene.workloads.target.json().filter(|_| may_change && !scene.deleting) else { return };
        let write = Write { run: job.run_at_stake(), ..Write::of(&copy.address, &target) };
        let render = |live: Option<&Value>| {
            let content = (&view.digest, &template_of(TargetKind::Service, &target));
            copy_service(
                (&scene.owner, &copy.address.name.name),
                live,
                Some(&target),
                content,
                &job.pass.context.workloads,
            )
        };
        if let Some(change) = copy.change(&self.notes.attempts, || write.intent, render) {
            self.attempt(write, job.apply(copy, change)).await;
        }
    }
}
