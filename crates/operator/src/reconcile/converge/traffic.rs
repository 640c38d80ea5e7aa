//! Services and routes.

use serin_api::{Kind, Percent, Side, Split};
use serin_release::Stage;
use serin_runtime::{ApiError, ErrorClass};
use serin_traffic::Object;
use serin_workload::{View, target::fence};

use super::{WriteContext, Writer};
use crate::{
    reconcile::{
        snapshot::{ObservedObject, Workloads},
        write_tracker::{DriftPolicy, Write, WriteKey},
    },
    report::EventMessage,
};

impl Writer<'_> {
    pub(super) async fn traffic(&mut self) {
        let (ctx, split) = (self.ctx, self.ctx.decision.desired.split);
        // With no hand-back, the user's own routes would be left leading to sides that are about to go.
        if ctx.decision.state.stage == Stage::Terminating && !ctx.snapshot.owner.by_label {
            for object in ctx
                .snapshot
                .routing(Split::HandedBack)
                .iter()
                .filter(|object| object.is_users())
            {
                self.write_object(object, &[]).await;
            }
        }
        // Nothing is created for a Canary that is refused from the start.
        if ctx.decision.state.stage == Stage::Unseen {
            return;
        }
        for side_object in ctx.snapshot.side_objects(split) {
            // With no split to write, one that exists may be serving, and stays as it is.
            if split.is_some()
                || ctx
                    .snapshot
                    .observed(&side_object)
                    .is_some_and(|observed| observed.cached.is_none())
            {
                self.write_object(&side_object, &[]).await;
            }
        }
        let exists = |side| {
            let address = ctx
                .reconciler
                .name
                .sibling(Kind::SERVICE, &ctx.snapshot.plan.binding.service_of(side));
            ctx.reconciler.context.cache.version(&address).is_some()
        };
        // A route to a Service that could not be created would fail every request.
        let routable = |split: &Split| {
            let has_traffic = |side| match side {
                Side::Stable => split.share(side) > Percent::NONE,
                Side::Candidate => *split != Split::AT_REST,
            };
            let is_direct = *split == Split::HandedBack || ctx.snapshot.plan.binding.is_knative();
            is_direct
                || [Side::Stable, Side::Candidate]
                    .into_iter()
                    .all(|side| !has_traffic(side) || exists(side))
        };
        let Some(split) = split.filter(routable) else { return };
        let mut objects = ctx.snapshot.routing(split);
        // A route that is handed back leads to the main Service, which must select the target by then.
        let is_main =
            |object: &Object| object.kind == Kind::SERVICE && object.name == ctx.snapshot.plan.binding.service;
        let goes_first = |object: &Object| split == Split::HandedBack && is_main(object);
        objects.sort_by_key(|object| !goes_first(object));
        for object in objects {
            let is_routed = self.write_object(&object, ctx.sides_to_confirm(&object, split)).await;
            if !is_routed && goes_first(&object) {
                return;
            }
            if split == Split::AT_REST {
                self.reset_weights_if_denied(&object).await;
            }
        }
    }

    /// A setting that the router refuses must not keep traffic on a candidate that is being rolled back.
    async fn reset_weights_if_denied(&mut self, object: &Object) {
        let ctx = self.ctx;
        let is_denied = |observed: &&ObservedObject| {
            self.local
                .write_tracker
                .is_denied(&WriteKey::Spec(observed.address.clone()))
        };
        let Some(observed) = ctx.snapshot.observed(object).filter(is_denied) else {
            return;
        };
        let Some(weights) = observed.json().and_then(|live| object.weights_only_rollback(&live)) else {
            return;
        };
        if let Some(change) = ctx.snapshot.change(&weights, &self.local.write_tracker) {
            let write = Write::new(WriteKey::Weights(observed.address.clone()), &observed.address, &weights);
            let call = async {
                ctx.confirm_pods(Side::Stable).await?;
                ctx.apply(observed, change).await
            };
            self.attempt(write, call).await;
        }
    }

    /// Writes a Service or route, and returns whether it now routes as it should. A change of routing depends on the
    /// pods of `sides`, which are confirmed first, since their watch may be behind.
    async fn write_object(&mut self, whole: &Object, sides: &[Side]) -> bool {
        let ctx = self.ctx;
        let Some(observed) = ctx.snapshot.observed(whole) else {
            return true;
        };
        let (address, routing) = (&observed.address, whole.routing_only());
        let reroutes = ctx.snapshot.change(&routing, &self.local.write_tracker).is_some();
        let object = if reroutes && observed.cached.is_some() {
            &routing
        } else {
            whole
        };
        let Some(change) = ctx.snapshot.change(object, &self.local.write_tracker) else {
            return true;
        };
        let is_away_from_rest = ctx.decision.desired.split.is_some_and(|split| split != Split::AT_REST);
        let write = match Write::of(address, &object.without_times()) {
            write if reroutes => {
                let drift_policy = DriftPolicy::for_route(ctx.snapshot.plan.rules.interval, object.is_users());
                let run = if is_away_from_rest {
                    ctx.run_failed_by_denial()
                } else {
                    None
                };
                Write {
                    run,
                    drift_policy,
                    ..write
                }
            }
            write => Write {
                key: WriteKey::Metadata(address.clone()),
                ..write
            },
        };
        let call = async {
            if reroutes {
                for side in sides {
                    ctx.confirm_pods(*side).await?;
                }
            }
            let without_node_ports = observed
                .json()
                .and_then(|live| serin_traffic::without_new_node_ports(&change, &live));
            match (ctx.apply(observed, change).await, without_node_ports) {
                (Err(error), Some(without_node_ports)) if error.class == ErrorClass::Terminal => {
                    ctx.apply(observed, without_node_ports).await
                }
                (reply, _) => reply,
            }
        };
        if self.attempt(write, call).await.is_none() {
            return !reroutes;
        }
        if observed
            .json()
            .is_some_and(|before| serin_traffic::is_selector_reset(&before))
            && !ctx.snapshot.deleting
        {
            let webhook_state = if ctx.reconciler.context.workloads.holds_edits {
                "did not see that edit"
            } else {
                "would prevent that, and is off"
            };
            let warning = format!(
                "The selector of {address} was replaced, and has been repaired. Requests may have failed meanwhile. \
                 serin's admission webhook {webhook_state}"
            );
            ctx.reconciler.publish(ctx.canary, EventMessage::warning(warning));
        }
        true
    }
}

impl WriteContext<'_> {
    /// Checks with the API server that a side's pods are as cached. A primary that is to get all traffic is allowed to
    /// have gained ready pods, or a large one that is scaling up could delay a rollback for long.
    async fn confirm_pods(self, side: Side) -> Result<(), ApiError> {
        let Workloads {
            target,
            primary,
            stable,
            ..
        } = &self.snapshot.workloads;
        let observed = if side == Side::Stable { primary } else { target };
        if self.fence(side, observed).await? {
            return Ok(());
        }
        let takes_all = side == Side::Stable
            && self.decision.desired.split == Some(Split::AT_REST)
            && !self.snapshot.plan.binding.is_knative();
        let was = match stable {
            Some(was) if takes_all => was,
            _ => return self.reconciler.confirmed(observed).await.map(drop),
        };
        let live = self.reconciler.api.fetch(&observed.address).await?;
        let is = live.map(|live| View::of(was.kind, &live, &self.reconciler.context.workloads));
        let is_no_worse =
            |is: View| is.uid == was.uid && is.digest == was.digest && is.capacity.ready >= was.capacity.ready;
        if is.is_some_and(is_no_worse) {
            Ok(())
        } else {
            Err(ApiError::overtaken(&observed.address))
        }
    }

    /// Fences `workload`, so that a write that timed out cannot stop pods that are about to get traffic again. Returns
    /// whether it was written, in which case its `resourceVersion` check has confirmed the pods too. A denial does not
    /// stop the traffic from moving.
    pub(super) async fn fence(self, side: Side, workload: &ObservedObject) -> Result<bool, ApiError> {
        let may_be_stopping = self.snapshot.workloads.selector.is_some() && self.decision.state.may_be_stopping(side);
        if !may_be_stopping {
            return Ok(false);
        }
        let view = workload.cached.as_ref().and_then(|cached| cached.view.workload());
        let Some(patch) = view.and_then(|view| fence(&view, self.canary.cached.version.as_str())) else {
            return Ok(false);
        };
        match self.apply(workload, patch).await {
            Err(error) if error.class == ErrorClass::Conflict => Err(error),
            written => Ok(written.is_ok()),
        }
    }

    /// The sides that may gain traffic when `object` is written for `split`. While the primary is short of pods, the
    /// split depends on the ready pods of both sides. So does a share under an autoscaler, since the primary's size
    /// says how many pods it needs.
    fn sides_to_confirm(self, object: &Object, split: Split) -> &'static [Side] {
        let stable = self.snapshot.workloads.stable.as_ref().map(|primary| &primary.capacity);
        match (split, &self.decision.state.stage) {
            _ if stable.is_none_or(|it| it.ready < it.size.max(1)) => &[Side::Stable, Side::Candidate],
            _ if self.snapshot.plan.scaler.is_some() && split != Split::AT_REST => &[Side::Stable, Side::Candidate],
            _ if self.snapshot.plan.binding.traffic_mode.is_by_pods() && split.is_shared() => {
                &[Side::Stable, Side::Candidate]
            }
            (Split::Evacuated | Split::HandedBack, _) => &[Side::Candidate],
            _ if split == Split::AT_REST || object.kind == Kind::SERVICE => &[Side::Stable],
            (Split::Matched(_) | Split::Mirrored, _) => &[Side::Candidate],
            (Split::Weighted(share), Stage::Analysing { step, .. }) if share == step.weight => &[Side::Candidate],
            _ => &[Side::Stable, Side::Candidate],
        }
    }
}
