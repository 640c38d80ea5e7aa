//! The primary workload.

use std::fmt::Debug;

use serde_json::{Value, json};
use serin_api::{Revision, Sizing, Split, merge_patch};
use serin_release::{StableWish, Stage};
use serin_traffic::PRIMARY_REVISION;
use serin_workload::{
    View, copy_metadata,
    primary::{self, Primary},
    replicas::{self, Leeway},
};

use super::{Job, Writer};
use crate::{
    cache::Version,
    cluster::{ApiError, Call},
    pass::{
        attempts::{Slot, Write},
        scene::Workloads,
    },
    report::Notice,
};

impl Writer<'_> {
    pub(super) async fn primary(&mut self) {
        let (job, wish) = (self.job, &self.job.decision.world.stable);
        let live = job.scene.workloads.stable.as_ref();
        let (revision, size, run) = match wish {
            StableWish::Exist { revision, size } if live.is_none() => (revision, *size, None),
            StableWish::Run { revision, size } if live.is_none_or(|live| live.revision.as_ref() != Some(revision)) => {
                let may_fail = matches!(job.decision.state.stage, Stage::Adopting { .. }) || job.is_undecided();
                (revision, *size, job.run().filter(|_| may_fail))
            }
            StableWish::Rotate { revision, secrets } => match live {
                Some(live) if live.revision.as_ref() != Some(revision) => {
                    return self.rotate(revision, secrets, live.capacity.size).await;
                }
                _ => return self.adjust().await,
            },
            _ => return self.adjust().await,
        };
        let what = job.scene.workloads.primary.address.to_string();
        let write = Write { run, ..Write::new(Slot::Primary, &what, &(job.decision.state.runs, wish)) };
        if job.scene.plan.binding.is_knative() {
            self.attempt(write, job.name_primary_revision(revision)).await;
            return;
        }
        if live.is_none() && job.decision.state.promoted.is_none() && job.lacks_a_fixture() {
            return;
        }
        if live.is_some() && job.replaces_primary() {
            self.attempt(Write::new(Slot::Primary, &what, &"replaced"), job.delete_primary()).await;
            return;
        }
        let written = self.attempt(write, job.point_primary_at(revision, size)).await.is_some();
        if written && live.is_none() && job.decision.state.promoted.is_some() {
            let notice = Notice::warning(format!("{what} was missing, and has been rebuilt from revision {revision}"));
            job.pass.publish(job.canary, notice);
        }
    }

    /// Leaves the primary's revision alone, and gives it the size and the label that the release needs.
    async fn adjust(&mut self) {
        let (job, world) = (self.job, &self.job.decision.world);
        let seen = &job.scene.workloads.primary;
        let Some(live) = job.scene.workloads.stable.as_ref().filter(|_| job.may_size_primary()) else { return };
        // Nothing else would ever wake a primary that was idle when its autoscaler was taken away.
        let deserted = job.scene.scalers.former.as_ref().is_some_and(|former| former.primary.cached.is_none());
        let reserve = world.reserve.max((deserted && job.scene.plan.scaler.is_none()).into());
        let write = |wish: &dyn Debug| Write::new(Slot::Primary, &seen.address, &(job.decision.state.runs, wish));
        let resize = job.apply(seen, json!({"spec": {"replicas": reserve}}));
        let is_scaled = matches!(job.scene.scalers.sizing(&job.scene.plan), Sizing::Scaled { .. });
        if live.capacity.size < reserve {
            // Its autoscaler would take a while, and never starts from zero.
            self.attempt(write(&reserve), resize).await;
        } else if world.lent > 0 && live.capacity.size > reserve && !is_scaled {
            let call = async {
                job.confirm_canary_and_routes().await?;
                job.pass.confirmed(&job.scene.workloads.target).await?;
                resize.await
            };
            self.attempt(write(&reserve), call).await;
        } else if let Some(pool) = job.scene.primarys_missing_pool().filter(|_| !job.scene.deleting) {
            let call = async {
                let live = job.pass.confirmed(seen).await?.unwrap_or_default();
                job.apply(seen, merge_patch(&live, &primary::pooled(&live, pool)).unwrap_or(json!({}))).await
            };
            self.attempt(write(pool), call).await;
        } else if let Some(patch) = job.users_size_patch(live) {
            let write = write(&patch);
            let call = async {
                job.confirm_canary_and(|_| false).await?;
                job.pass.confirmed(&job.scene.workloads.target).await?;
                job.apply(seen, patch).await
            };
            self.attempt(write, call).await;
        } else if let Some(digest) = job.new_metadata(live) {
            // Apart from its pods, so that a label which is refused hinders no release.
            let write = Write::new(Slot::Metadata(seen.address.clone()), &seen.address, &digest);
            self.attempt(write, job.copy_metadata()).await;
        }
    }
}

impl Job<'_> {
    /// Nothing is made or grown in a deletion, but a primary gets back the pods that it had lent.
    pub(super) fn may_size_primary(self) -> bool {
        let is_owed = self.scene.plan.binding.division.lends_pods() && self.decision.world.reserve > 0;
        !self.scene.deleting || (is_owed && self.scene.workloads.stable.is_some())
    }

    /// What the `primary` needs to follow the replica count that the user has given the target.
    fn users_size_patch(self, primary: &View) -> Option<Value> {
        let state = &self.decision.state;
        if self.scene.deleting || state.promoted.is_none() {
            return None;
        }
        let (asked, capacity) = (self.scene.users_size()?, &primary.capacity);
        let full_size = match state.run() {
            Some(run) if self.scene.plan.binding.division.lends_pods() => run.size.max(capacity.size),
            _ => capacity.size,
        };
        let may_shrink = match state.stage {
            Stage::Resting { .. } => true,
            // These wait for a primary whose count may be more than the cluster has room for.
            Stage::Queued { .. } | Stage::Stalled { .. } | Stage::Restoring { .. } => {
                capacity.ready <= asked && full_size == capacity.size
            }
            _ => false,
        };
        replicas::follow(primary, asked, Leeway { full_size, may_shrink })
    }

    /// The digest of the target's labels and annotations, if the `primary` has yet to take them.
    fn new_metadata(self, primary: &View) -> Option<Revision> {
        let latest = self.scene.workloads.candidate.as_ref()?.metadata.clone();
        if self.scene.deleting || latest == primary.metadata { None } else { latest }
    }

    async fn copy_metadata(self) -> Result<Value, ApiError> {
        let workloads = &self.scene.workloads;
        let target = self.pass.confirmed(&workloads.target).await?.unwrap_or_default();
        let live = self.pass.confirmed(&workloads.primary).await?.unwrap_or_default();
        let mut wanted = live.clone();
        copy_metadata(&target, &mut wanted, workloads.selector.as_ref(), &self.pass.context.workloads);
        self.pass.api.patch(&workloads.primary.address, &live, merge_patch(&live, &wanted).unwrap_or(json!({}))).await
    }

    /// A selector cannot be edited, and a primary that gave up its ReplicaSets could lose them to the very sibling that
    /// it overlaps with. So it is made anew by a promotion, once the canary has all of its traffic.
    fn replaces_primary(self) -> bool {
        let state = &self.decision.state;
        self.scene.replaces_primary()
            && matches!(state.stage, Stage::Promoting { .. })
            && state.split() == Some(Split::Evacuated)
    }

    async fn delete_primary(self) -> Result<Value, ApiError> {
        let Workloads { target, primary, .. } = &self.scene.workloads;
        self.confirm_canary_and_routes().await?;
        self.pass.confirmed(target).await?;
        let live = self.pass.confirmed(primary).await?.unwrap_or_default();
        self.pass.api.delete(primary.address.clone(), &live).await?;
        self.pass.context.cache.vanished(&primary.address, Some(Version::of(&live)));
        let why = format!("{} selected another workload's pods too, and is made anew", primary.address);
        self.pass.publish(self.canary, Notice::normal(why));
        Ok(Value::Null)
    }

    /// A mesh may give a pod its proxy only if it has been told of that pod's side before.
    fn lacks_a_fixture(self) -> bool {
        let fixtures = self.scene.fixtures(None);
        let mut addresses =
            fixtures.iter().filter(|it| it.kind.in_mesh).map(|it| self.pass.name.sibling(it.kind, &it.name));
        addresses.any(|address| self.pass.context.cache.version(&address).is_none())
    }

    async fn name_primary_revision(self, revision: &Revision) -> Result<Value, ApiError> {
        self.confirm_canary_and(|_| false).await?;
        self.apply(&self.scene.workloads.target, json!({"metadata": {"annotations": {PRIMARY_REVISION: revision}}}))
            .await
    }

    pub(super) async fn point_primary_at(self, revision: &Revision, size: u32) -> Result<Value, ApiError> {
        let (Self { pass, scene, .. }, workloads) = (self, &self.scene.workloads);
        // The update counts on the routes that keep traffic from the primary. The others can only send it less.
        let at_rest = scene.routing(Split::AT_REST);
        // Also for a new one: when a Canary is deleted, its primary may be seen to go first.
        self.confirm_canary_and(|route| !at_rest.contains(route)).await?;
        let (target, live) =
            (self.pass.confirmed(&workloads.target).await?, self.pass.confirmed(&workloads.primary).await?);
        let (template, config) = self.saved(revision, target.as_ref()).await?;
        self.copy_all(&config).await?;
        // No canary stands in during a rotation. With no ready pod, a surge would only need room that there may not be.
        let is_rotation = matches!(self.decision.world.stable, StableWish::Rotate { .. });
        let has_pods_to_lose = workloads.stable.as_ref().is_some_and(|primary| primary.capacity.ready > 0);
        let primary = Primary {
            owner: &scene.owner,
            binding: &scene.plan.binding,
            selector: workloads.selector.as_ref(),
            settings: &pass.context.workloads,
            target: target.as_ref(),
            revision,
            template: &template,
            config: &config,
            size: Some(size).filter(|_| live.is_none() || scene.plan.scaler.is_none()),
            // A rebuilt one has its last size, which may be someone else's.
            users_size: match self.decision.state.promoted {
                None => scene.users_size().map(|asked| asked.min(size)),
                Some(_) => None,
            },
            surge: scene.primary_surges() || (is_rotation && has_pods_to_lose),
        };
        let change =
            merge_patch(live.as_ref().unwrap_or(&Value::Null), &primary.render(live.as_ref())).unwrap_or_default();
        let address = &workloads.primary.address;
        let call = match &live {
            Some(live) => Call::guarded_patch(address, Version::of(live).as_str(), change),
            None => Call::Create(address.clone(), change),
        };
        pass.api.write(address, call).await
    }
}
