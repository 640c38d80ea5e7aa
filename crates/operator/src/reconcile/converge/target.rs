//! The user's workload.

use serde_json::Value;

use serin_release::{DesiredHold, DesiredSize};
use serin_workload::{
    View, copy_service, observed_generation,
    target::{Change, Pause, PodSplitMarks},
    template_of,
};

use super::Writer;
use crate::reconcile::{
    observed_object::ObservedObject,
    write_tracker::{Write, WriteKey},
};

impl Writer<'_> {
    /// Returns the target, if it was written.
    pub(super) async fn target(&mut self) -> Option<Value> {
        let workloads = &self.ctx.snapshot.workloads;

        let view = workloads.candidate.as_ref()?;
        let Some(copy) = &workloads.copy else {
            return self.size_and_hold(view).await;
        };
        self.service_copy(view, copy).await;
        None
    }

    async fn size_and_hold(&mut self, view: &View) -> Option<Value> {
        let (ctx, desired) = (self.ctx, self.ctx.desired);
        let selector = ctx.snapshot.workloads.selector.as_ref();
        let pool = |is_in: bool| {
            if is_in {
                selector.map(|it| it.value.clone())
            } else {
                None
            }
        };
        let is_pooled = ctx.snapshot.plan.binding.traffic_mode.pools_pods();
        let change = Change {
            size: match desired.size {
                DesiredSize::Leave | DesiredSize::Idle | DesiredSize::Free => None,
                DesiredSize::AtLeast(size) => {
                    Some(size.max(view.capacity.size).min(desired.ceiling.unwrap_or(u32::MAX)))
                }
                DesiredSize::Exactly(size) => Some(size),
                DesiredSize::Zero => Some(0),
            },
            users_size: ctx.snapshot.size_set_by_others(),
            returns_size_to_user: desired.size == DesiredSize::Free,
            share: match (desired.size, &desired.hold) {
                (DesiredSize::Exactly(_), _) => Some(PodSplitMarks::SizeAndPool(pool(is_pooled))),
                // With the label always there, the revision that `kubectl rollout undo` goes back to is the user's last one.
                (DesiredSize::Zero, _) if is_pooled && view.is_paused_on_edit => {
                    Some(PodSplitMarks::PoolOnly(pool(true)))
                }
                // Changing labels replaces the pods. So it is done only with another change that replaces them, and
                // never while they have traffic.
                (DesiredSize::Zero, _) | (DesiredSize::AtLeast(_), DesiredHold::Lift) => Some(PodSplitMarks::Remove),
                (DesiredSize::Free, DesiredHold::Lift) => Some(PodSplitMarks::SizeAndPool(pool(view.pooled))),
                _ => None,
            },
            pause: match &desired.hold {
                DesiredHold::Leave => None,
                DesiredHold::On(revision) => Some(Pause::Begin {
                    by: ctx.reconciler.name.name.to_string(),
                    on: revision.clone(),
                }),
                DesiredHold::Lift => Some(Pause::End),
            },
        };
        let mut patch = change.patch(view, ctx.reconciler.now)?;
        observed_generation::annotate(&mut patch, view);
        ctx.add_hold_of_target(&mut patch);

        let observed = &ctx.snapshot.workloads.target;
        let write = Write {
            run: ctx.planned.fails_run,
            ..Write::new(WriteKey::Target, &observed.address, &(ctx.snapshot.state.runs, &change))
        };
        let call = async {
            ctx.check_preconditions().await?;
            ctx.apply(observed, patch).await
        };
        let reply = self.attempt(write, call).await?;
        self.local.own_generation = reply["metadata"]["generation"]
            .as_i64()
            .map(|it| (view.uid.clone(), it));
        Some(reply)
    }

    /// The candidate of a target with no pods is a copy, and during a hold that copy is not updated.
    async fn service_copy(&mut self, view: &View, copy: &ObservedObject) {
        let (ctx, snapshot) = (self.ctx, self.ctx.snapshot);
        let may_change = ctx.desired.hold == DesiredHold::Lift || copy.cached.is_none();
        if !may_change || snapshot.deleting {
            return;
        }
        let Some(target) = snapshot.workloads.target.json() else {
            return;
        };
        let write = Write {
            run: ctx.planned.fails_run,
            ..Write::of(&copy.address, &target)
        };
        let render = |live: Option<&Value>| {
            let content = (&view.digest, &template_of(view.kind, target));
            copy_service(
                (&snapshot.owner, &copy.address.name.name),
                live,
                Some(target),
                content,
                &ctx.reconciler.context.workloads,
            )
        };
        if let Some(change) = copy.change(&self.local.write_tracker, || write.intent, render) {
            self.attempt(write, ctx.apply(copy, change)).await;
        }
    }
}
