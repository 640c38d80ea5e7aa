//! The primary workload.

use std::fmt::Debug;

use serde_json::{Value, json};
use serin_api::{Revision, merge_patch};
use serin_release::{DesiredStable, PrimaryChange};
use serin_runtime::{ApiError, Call, Version};

use serin_workload::{
    Layout, View, copy_metadata,
    primary::{self, Primary},
    replicas::{self, ResizeLimits},
};

use super::{WriteContext, Writer, preconditions::Confirmed};
use crate::{
    reconcile::write_tracker::{Write, WriteKey},
    report::EventMessage,
};

impl Writer<'_> {
    pub(super) async fn primary(&mut self, change: PrimaryChange) {
        if self.earlier.wanted.contains(&WriteKey::Primary) {
            return;
        }
        match (change, &self.ctx.snapshot.workloads.stable) {
            (PrimaryChange::Revision { may_replace }, _) => self.write_revision(may_replace).await,
            (_, None) => {}
            (PrimaryChange::Delete, Some(_)) => {
                self.delete_primary().await;
            }
            (PrimaryChange::Grow, Some(live)) => self.grow(live).await,
            (PrimaryChange::Shrink, Some(_)) => self.resize(self.ctx.desired.reserve).await,
            (PrimaryChange::JoinPool, Some(_)) => self.join_pool().await,
            (PrimaryChange::UsersSize { full_size, floor }, Some(live)) => {
                self.follow_users_size(live, full_size, floor).await;
            }
            (PrimaryChange::Metadata, Some(live)) => self.follow_metadata(live).await,
        }
    }

    async fn write_revision(&mut self, may_replace: bool) {
        let ctx = self.ctx;
        let live = ctx.snapshot.workloads.stable.as_ref();
        let (revision, size) = match (&ctx.desired.stable, live) {
            (DesiredStable::Exist { revision, size } | DesiredStable::Run { revision, size }, _) => (revision, *size),
            (DesiredStable::Rotate { revision, secrets }, Some(live)) => {
                return self.rotate(revision, secrets, live.capacity.size).await;
            }
            (DesiredStable::Rotate { .. } | DesiredStable::Leave | DesiredStable::Gone, _) => return,
        };
        let address = &ctx.snapshot.workloads.primary.address;
        let write = ctx.write_to_primary(&ctx.desired.stable);
        if let Layout::Within(kind) = ctx.snapshot.workload().properties().layout {
            let Some(patch) = kind.promotion(revision) else { return };
            let call = async {
                ctx.check_preconditions().await?;
                ctx.apply(&ctx.snapshot.workloads.target, patch).await
            };
            self.attempt(write, call).await;
            return;
        }
        let is_first = ctx.snapshot.state.promoted.is_none();
        if live.is_none() && is_first && ctx.lacks_a_side_object() {
            return;
        }
        if live.is_some() && may_replace && ctx.snapshot.replaces_primary() {
            return self.delete_for_narrower_selector().await;
        }
        let reply = self.attempt(write, ctx.point_primary_at(revision, size)).await;
        if reply.is_some() && live.is_none() && !is_first {
            let warning = format!("{address} was missing, and has been rebuilt from revision {revision}");
            ctx.reconciler.publish(ctx.canary, EventMessage::warning(warning));
        }
    }

    /// A selector cannot be edited, and if the primary were deleted with its ReplicaSets orphaned, the sibling that it
    /// overlaps with could adopt them. So it is deleted and created again in a promotion.
    async fn delete_for_narrower_selector(&mut self) {
        let ctx = self.ctx;
        if self.delete_primary().await {
            let address = &ctx.snapshot.workloads.primary.address;
            let why = format!("{address} selected another workload's pods too, and is made anew");
            ctx.reconciler.publish(ctx.canary, EventMessage::normal(why));
        }
    }

    /// Returns whether that was done.
    async fn delete_primary(&mut self) -> bool {
        let (ctx, address) = (self.ctx, &self.ctx.snapshot.workloads.primary.address);
        let call = async {
            let live = ctx.check_preconditions().await?.primary.unwrap_or_default();
            ctx.reconciler.api.delete(address.clone(), &live).await?;
            ctx.reconciler.context.cache.vanished(address, Some(Version::of(&live)));
            Ok(Value::Null)
        };
        let write = Write::new(WriteKey::Primary, address, &"deleted");
        self.attempt(write, call).await.is_some()
    }

    /// Its autoscaler would take a while, and never starts from zero.
    async fn grow(&mut self, live: &View) {
        let snapshot = self.ctx.snapshot;
        // Nothing else would scale up a primary that was at zero when its autoscaler was removed.
        let former = snapshot.scalers.former.as_ref();
        let scaler_was_removed = snapshot.plan.scaler.is_none() && former.is_some_and(|it| it.primary.cached.is_none());
        let least = self.ctx.desired.reserve.max(scaler_was_removed.into());
        if live.capacity.size < least {
            self.resize(least).await;
        }
    }

    async fn resize(&mut self, size: u32) {
        let write = self.ctx.write_to_primary(&size);
        self.patch_primary(write, json!({"spec": {"replicas": size}})).await;
    }

    async fn patch_primary(&mut self, write: Write, patch: Value) {
        let ctx = self.ctx;
        let call = async {
            ctx.check_preconditions().await?;
            ctx.apply(&ctx.snapshot.workloads.primary, patch).await
        };
        self.attempt(write, call).await;
    }

    async fn join_pool(&mut self) {
        let ctx = self.ctx;
        let Some(pool) = ctx.snapshot.pool_for_primary_to_join() else {
            return;
        };
        let call = async {
            let live = ctx.check_preconditions().await?.primary.unwrap_or_default();
            let patch = merge_patch(&live, &primary::pooled(&live, pool)).unwrap_or(json!({}));
            ctx.apply(&ctx.snapshot.workloads.primary, patch).await
        };
        self.attempt(ctx.write_to_primary(pool), call).await;
    }

    async fn follow_users_size(&mut self, live: &View, full_size: u32, floor: Option<u32>) {
        let Some(asked) = self.ctx.snapshot.users_size() else {
            return;
        };
        let may_shrink = floor.is_some_and(|floor| floor <= asked);
        if let Some(patch) = replicas::follow(live, asked, ResizeLimits { full_size, may_shrink }) {
            self.patch_primary(self.ctx.write_to_primary(&patch), patch).await;
        }
    }

    /// This is a write of its own, so that a label which is refused hinders no release.
    async fn follow_metadata(&mut self, live: &View) {
        let (ctx, workloads) = (self.ctx, &self.ctx.snapshot.workloads);
        let latest = workloads.candidate.as_ref().and_then(|target| target.metadata.as_ref());
        if let Some(digest) = latest
            && latest != live.metadata.as_ref()
        {
            let address = &workloads.primary.address;
            let write = Write::new(WriteKey::Metadata(address.clone()), address, digest);
            self.attempt(write, ctx.copy_metadata()).await;
        }
    }
}

impl WriteContext<'_> {
    pub(super) fn write_to_primary(self, desired: &impl Debug) -> Write {
        let address = &self.snapshot.workloads.primary.address;
        Write {
            run: self.planned.fails_run,
            ..Write::new(WriteKey::Primary, address, &(self.snapshot.state.runs, desired))
        }
    }

    async fn copy_metadata(self) -> Result<Value, ApiError> {
        let (reconciler, workloads) = (self.reconciler, &self.snapshot.workloads);
        let confirmed = self.check_preconditions().await?;
        let (target, live) = (
            confirmed.target.unwrap_or_default(),
            confirmed.primary.unwrap_or_default(),
        );
        let mut wanted = live.clone();
        copy_metadata(
            &target,
            &mut wanted,
            workloads.selector.as_ref(),
            &reconciler.context.workloads,
        );
        let patch = merge_patch(&live, &wanted).unwrap_or(json!({}));
        reconciler.api.patch(&workloads.primary.address, &live, patch).await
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

    pub(super) async fn point_primary_at(self, revision: &Revision, size: u32) -> Result<Value, ApiError> {
        let Self {
            reconciler, snapshot, ..
        } = self;
        let workloads = &snapshot.workloads;
        let Confirmed { target, primary: live } = self.check_preconditions().await?;
        let (template, config) = self.template_and_config_of(revision, target.as_ref()).await?;
        self.ensure_copies(&config).await?;
        // No canary takes the traffic during a rotation, so the primary surges. With no ready pod there is nothing to
        // protect, and the cluster may have no room for a surge.
        let is_rotation = matches!(self.desired.stable, DesiredStable::Rotate { .. });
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
            users_size: match self.snapshot.state.promoted {
                None => snapshot.users_size().map(|asked| asked.min(size)),
                Some(_) => None,
            },
            surge: snapshot.primary_surges() || (is_rotation && has_pods_to_lose),
        };
        let address = &workloads.primary.address;
        let wanted = primary
            .render(live.as_ref())
            .ok_or_else(|| ApiError::overtaken(address))?;
        let change = merge_patch(live.as_ref().unwrap_or(&Value::Null), &wanted).unwrap_or_default();
        let call = match &live {
            Some(live) => Call::guarded_patch(address, Version::of(live).as_str(), change),
            None => Call::Create(address.clone(), change),
        };
        reconciler.api.write(address, call).await
    }
}
