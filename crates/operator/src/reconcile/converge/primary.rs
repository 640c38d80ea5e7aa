//! The primary workload.

use std::fmt::Debug;

use serde_json::{Value, json};
use serin_api::{Revision, Sizing, Split, merge_patch};
use serin_release::{DesiredStable, Stage};
use serin_runtime::{ApiError, Call, Version};
use serin_traffic::PRIMARY_REVISION;
use serin_workload::{
    View, copy_metadata,
    primary::{self, Primary},
    replicas::{self, ResizeLimits},
};

use super::{WriteContext, Writer};
use crate::{
    reconcile::{
        snapshot::Workloads,
        write_tracker::{Write, WriteKey},
    },
    report::EventMessage,
};

impl Writer<'_> {
    pub(super) async fn primary(&mut self) {
        let (ctx, desired) = (self.ctx, &self.ctx.decision.desired.stable);
        let live = ctx.snapshot.workloads.stable.as_ref();
        let (revision, size, run) = match desired {
            DesiredStable::Exist { revision, size } if live.is_none() => (revision, *size, None),
            DesiredStable::Run { revision, size }
                if live.is_none_or(|live| live.revision.as_ref() != Some(revision)) =>
            {
                let may_fail = matches!(ctx.decision.state.stage, Stage::Adopting { .. }) || ctx.can_roll_back();
                (revision, *size, if may_fail { ctx.run() } else { None })
            }
            DesiredStable::Rotate { revision, secrets } => match live {
                Some(live) if live.revision.as_ref() != Some(revision) => {
                    return self.rotate(revision, secrets, live.capacity.size).await;
                }
                _ => return self.resize_or_relabel().await,
            },
            _ => return self.resize_or_relabel().await,
        };
        let what = ctx.snapshot.workloads.primary.address.to_string();
        let write = Write {
            run,
            ..Write::new(WriteKey::Primary, &what, &(ctx.decision.state.runs, desired))
        };
        if ctx.snapshot.plan.binding.is_knative() {
            self.attempt(write, ctx.annotate_primary_revision(revision)).await;
            return;
        }
        if live.is_none() && ctx.decision.state.promoted.is_none() && ctx.lacks_a_side_object() {
            return;
        }
        if live.is_some() && ctx.replaces_primary() {
            self.attempt(Write::new(WriteKey::Primary, &what, &"replaced"), ctx.delete_primary())
                .await;
            return;
        }
        let written = self
            .attempt(write, ctx.point_primary_at(revision, size))
            .await
            .is_some();
        if written && live.is_none() && ctx.decision.state.promoted.is_some() {
            let warning = EventMessage::warning(format!(
                "{what} was missing, and has been rebuilt from revision {revision}"
            ));
            ctx.reconciler.publish(ctx.canary, warning);
        }
    }

    /// Leaves the primary's revision alone, and gives it the size and the label that the release needs.
    async fn resize_or_relabel(&mut self) {
        let (ctx, desired) = (self.ctx, &self.ctx.decision.desired);
        let observed = &ctx.snapshot.workloads.primary;
        let Some(live) = &ctx.snapshot.workloads.stable else {
            return;
        };
        if !ctx.may_size_primary() {
            return;
        }
        // Nothing else would scale up a primary that was at zero when its autoscaler was removed.
        let scaler_was_removed = ctx
            .snapshot
            .scalers
            .former
            .as_ref()
            .is_some_and(|former| former.primary.cached.is_none());
        let reserve = if scaler_was_removed && ctx.snapshot.plan.scaler.is_none() {
            desired.reserve.max(1)
        } else {
            desired.reserve
        };
        let write = |desired: &dyn Debug| {
            Write::new(
                WriteKey::Primary,
                &observed.address,
                &(ctx.decision.state.runs, desired),
            )
        };
        let resize = ctx.apply(observed, json!({"spec": {"replicas": reserve}}));
        let is_scaled = matches!(ctx.snapshot.scalers.sizing(&ctx.snapshot.plan), Sizing::Scaled { .. });
        if live.capacity.size < reserve {
            // Its autoscaler would take a while, and never starts from zero.
            self.attempt(write(&reserve), resize).await;
        } else if desired.moved_replicas > 0 && live.capacity.size > reserve && !is_scaled {
            let call = async {
                ctx.confirm_canary_and_routes().await?;
                ctx.reconciler.confirmed(&ctx.snapshot.workloads.target).await?;
                resize.await
            };
            self.attempt(write(&reserve), call).await;
        } else if let Some(pool) = ctx.snapshot.pool_for_primary_to_join()
            && !ctx.snapshot.deleting
        {
            let call = async {
                let live = ctx.reconciler.confirmed(observed).await?.unwrap_or_default();
                ctx.apply(
                    observed,
                    merge_patch(&live, &primary::pooled(&live, pool)).unwrap_or(json!({})),
                )
                .await
            };
            self.attempt(write(pool), call).await;
        } else if let Some(patch) = ctx.users_size_patch(live) {
            let write = write(&patch);
            let call = async {
                ctx.confirm_canary_and_routes_where(|_| false).await?;
                ctx.reconciler.confirmed(&ctx.snapshot.workloads.target).await?;
                ctx.apply(observed, patch).await
            };
            self.attempt(write, call).await;
        } else if let Some(digest) = ctx.new_metadata(live) {
            // This is a write of its own, so that a label which is refused hinders no release.
            let write = Write::new(WriteKey::Metadata(observed.address.clone()), &observed.address, &digest);
            self.attempt(write, ctx.copy_metadata()).await;
        }
    }
}

impl WriteContext<'_> {
    /// In a deletion the primary is not created or grown, except to get back replicas that were moved to the candidate.
    pub(super) fn may_size_primary(self) -> bool {
        let is_restoring_replicas =
            self.snapshot.plan.binding.traffic_mode.shares_replicas() && self.decision.desired.reserve > 0;
        !self.snapshot.deleting || (is_restoring_replicas && self.snapshot.workloads.stable.is_some())
    }

    /// What the `primary` needs to follow the replica count that the user has given the target.
    fn users_size_patch(self, primary: &View) -> Option<Value> {
        let state = &self.decision.state;
        if self.snapshot.deleting || state.promoted.is_none() {
            return None;
        }
        let (asked, capacity) = (self.snapshot.users_size()?, &primary.capacity);
        let full_size = match state.run() {
            Some(run) if self.snapshot.plan.binding.traffic_mode.shares_replicas() => run.size.max(capacity.size),
            _ => capacity.size,
        };
        let may_shrink = match state.stage {
            Stage::Resting { .. } => true,
            // These wait for a primary whose count may be more than the cluster has room for.
            Stage::Queued(_) | Stage::Stalled { .. } | Stage::Restoring { .. } => {
                capacity.ready <= asked && full_size == capacity.size
            }
            _ => false,
        };
        replicas::follow(primary, asked, ResizeLimits { full_size, may_shrink })
    }

    /// The digest of the target's labels and annotations, if the `primary` has yet to take them.
    fn new_metadata(self, primary: &View) -> Option<Revision> {
        let latest = self.snapshot.workloads.candidate.as_ref()?.metadata.clone();
        if self.snapshot.deleting || latest == primary.metadata {
            None
        } else {
            latest
        }
    }

    async fn copy_metadata(self) -> Result<Value, ApiError> {
        let workloads = &self.snapshot.workloads;
        let target = self.reconciler.confirmed(&workloads.target).await?.unwrap_or_default();
        let live = self.reconciler.confirmed(&workloads.primary).await?.unwrap_or_default();
        let mut wanted = live.clone();
        copy_metadata(
            &target,
            &mut wanted,
            workloads.selector.as_ref(),
            &self.reconciler.context.workloads,
        );
        self.reconciler
            .api
            .patch(
                &workloads.primary.address,
                &live,
                merge_patch(&live, &wanted).unwrap_or(json!({})),
            )
            .await
    }

    /// A selector cannot be edited, and if the primary were deleted with its ReplicaSets orphaned, the sibling that it
    /// overlaps with could adopt them. So it is deleted and created again in a promotion, once the canary has all of
    /// its traffic.
    fn replaces_primary(self) -> bool {
        let state = &self.decision.state;
        self.snapshot.replaces_primary()
            && matches!(state.stage, Stage::Promoting { .. })
            && state.split() == Some(Split::Evacuated)
    }

    async fn delete_primary(self) -> Result<Value, ApiError> {
        let Workloads { target, primary, .. } = &self.snapshot.workloads;
        self.confirm_canary_and_routes().await?;
        self.reconciler.confirmed(target).await?;
        let live = self.reconciler.confirmed(primary).await?.unwrap_or_default();
        self.reconciler.api.delete(primary.address.clone(), &live).await?;
        self.reconciler
            .context
            .cache
            .vanished(&primary.address, Some(Version::of(&live)));
        let why = format!(
            "{} selected another workload's pods too, and is made anew",
            primary.address
        );
        self.reconciler.publish(self.canary, EventMessage::normal(why));
        Ok(Value::Null)
    }

    /// Whether a mesh's side object is missing. A mesh may inject its proxy only into pods that are created after it.
    fn lacks_a_side_object(self) -> bool {
        let side_objects = self.snapshot.side_objects(None);
        let mut addresses = side_objects
            .iter()
            .filter(|it| it.kind.in_mesh)
            .map(|it| self.reconciler.name.sibling(it.kind, &it.name));
        addresses.any(|address| self.reconciler.context.cache.version(&address).is_none())
    }

    async fn annotate_primary_revision(self, revision: &Revision) -> Result<Value, ApiError> {
        self.confirm_canary_and_routes_where(|_| false).await?;
        self.apply(
            &self.snapshot.workloads.target,
            json!({"metadata": {"annotations": {PRIMARY_REVISION: revision}}}),
        )
        .await
    }

    pub(super) async fn point_primary_at(self, revision: &Revision, size: u32) -> Result<Value, ApiError> {
        let Self {
            reconciler, snapshot, ..
        } = self;
        let workloads = &snapshot.workloads;
        // The update depends on the routes that keep traffic away from the primary, so those are confirmed. Any other
        // route can only send it less than we believe.
        let at_rest = snapshot.routing(Split::AT_REST);
        // This applies to a new primary too: when a Canary is deleted, the cache may see the primary go first.
        self.confirm_canary_and_routes_where(|route| !at_rest.contains(route))
            .await?;
        let target = reconciler.confirmed(&workloads.target).await?;
        let live = reconciler.confirmed(&workloads.primary).await?;
        let (template, config) = self.template_and_config_of(revision, target.as_ref()).await?;
        self.ensure_copies(&config).await?;
        // No canary takes the traffic during a rotation, so the primary surges. With no ready pod there is nothing to
        // protect, and the cluster may have no room for a surge.
        let is_rotation = matches!(self.decision.desired.stable, DesiredStable::Rotate { .. });
        let has_pods_to_lose = workloads
            .stable
            .as_ref()
            .is_some_and(|primary| primary.capacity.ready > 0);
        let primary = Primary {
            owner: &snapshot.owner,
            binding: &snapshot.plan.binding,
            selector: workloads.selector.as_ref(),
            settings: &reconciler.context.workloads,
            target: target.as_ref(),
            revision,
            template: &template,
            config: &config,
            size: (live.is_none() || snapshot.plan.scaler.is_none()).then_some(size),
            // A rebuilt primary gets its last size, which need not be one that the user asked for.
            users_size: match self.decision.state.promoted {
                None => snapshot.users_size().map(|asked| asked.min(size)),
                Some(_) => None,
            },
            surge: snapshot.primary_surges() || (is_rotation && has_pods_to_lose),
        };
        let change =
            merge_patch(live.as_ref().unwrap_or(&Value::Null), &primary.render(live.as_ref())).unwrap_or_default();
        let address = &workloads.primary.address;
        let call = match &live {
            Some(live) => Call::guarded_patch(address, Version::of(live).as_str(), change),
            None => Call::Create(address.clone(), change),
        };
        reconciler.api.write(address, call).await
    }
}
