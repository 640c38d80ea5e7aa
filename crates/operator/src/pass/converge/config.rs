//! The primary's copies of ConfigMaps and Secrets.

use serde_json::{Value, json};
use serin_api::{Claim, Kind, Readiness, without_nulls};
use serin_workload::{
    config::{Reading, Source},
    inherited,
};

use super::{Job, Writer};
use crate::{
    cluster::{Address, ApiError, Call, ErrorClass},
    pass::attempts::Write,
};

impl Writer<'_> {
    /// Makes again the copies that someone has deleted from under the primary.
    pub(super) async fn lost_copies(&mut self) {
        let job = self.job;
        let copies = job.scene.config.copies.iter().filter(|_| !job.scene.deleting);
        for copy in copies.filter(|copy| copy.seen.cached.is_none() && copy.can_be_made) {
            let call = async {
                job.confirm_canary_and_routes().await?;
                job.copy(&copy.source, &copy.checksum).await.map(|()| Value::Null)
            };
            self.attempt(Write::of(&copy.seen.address, &copy.checksum), call).await;
        }
    }
}

impl Job<'_> {
    pub(super) fn copy_address(self, source: &Source, checksum: &str) -> Address {
        self.pass.name.sibling(source.kind(), &source.copy_name(&self.scene.plan.binding.target, checksum))
    }

    /// Lets go of Flagger's copies once the primary has no use for them. The last Canary to do so deletes one.
    pub(super) async fn drop_inherited_copies(self) -> Result<(), ApiError> {
        let (Self { pass, scene, .. }, owner) = (self, &self.scene.owner);
        let is_settled = scene.workloads.stable.as_ref().is_some_and(|it| it.capacity.readiness == Readiness::Updated);
        let keys = scene.inheritance.iter().filter(|_| is_settled && pass.context.workloads.track_config);
        for copy in keys.flat_map(|from| &from.copies).filter_map(|key| Source::of_key(key)) {
            let uses_it = |view: &serin_workload::View| view.references.iter().any(|it| it.source == copy);
            let address = pass.name.sibling(copy.kind(), &copy.name);
            if scene.workloads.stable.iter().any(uses_it) || pass.context.cache.is_absent(&address) {
                continue;
            }
            let Some(live) = pass.api.fetch(&address).await? else { continue };
            let owners = Vec::from_iter(inherited::canaries_of(&live));
            let is_used = [Kind::DEPLOYMENT, Kind::DAEMON_SET].into_iter().any(|kind| {
                !pass.context.cache.find(kind, &owner.namespace, |_, it| it.workload().iter().any(uses_it)).is_empty()
            });
            let is_ours = owners.contains(&owner.uid.as_str());
            if is_ours && owners.len() > 1 {
                let mut patch = json!({"metadata": {"ownerReferences": live["metadata"]["ownerReferences"]}});
                owner.bequeath(&mut patch, None);
                pass.api.patch(&address, &live, patch).await?;
            } else if (is_ours || owner.owns(&live)) && !is_used {
                pass.api.delete(address, &live).await?;
            }
        }
        Ok(())
    }

    /// Makes sure of the copy of `source` at `checksum`, which the source must still have if the copy is missing.
    pub(super) async fn copy(self, source: &Source, checksum: &str) -> Result<(), ApiError> {
        let (context, address) = (self.pass.context, self.copy_address(source, checksum));
        let is_right = |object: &Value| Reading::of(object).checksum == checksum;
        if let Some(copy) = self.pass.api.fetch(&address).await? {
            return match self.scene.owner.owns(&copy) || (is_right(&copy) && Claim::of(&copy).is_none()) {
                true => Ok(()),
                false => {
                    Err(ApiError::new(ErrorClass::Blocked, format!("{address} exists, and is not this Canary's copy")))
                }
            };
        }
        let origin = self.pass.name.sibling(source.kind(), &source.name);
        let object = self.pass.api.fetch(&origin).await?;
        let object = object.ok_or_else(|| ApiError::new(ErrorClass::Blocked, format!("{origin} does not exist")))?;
        if !is_right(&object) {
            // If the scene knew of the change already, the content that was analysed is gone for good.
            let was_current = self.scene.config.checksums.get(&source.key()).is_some_and(|seen| seen == checksum);
            let class = if was_current { ErrorClass::Conflict } else { ErrorClass::Terminal };
            return Err(ApiError::new(class, format!("{address} is gone, and {origin} has changed")));
        }
        let copy = source.copy(&object, &self.scene.owner, &self.scene.plan.binding.target, &context.workloads);
        self.pass.api.write(&address, Call::Create(address.clone(), without_nulls(&copy))).await.map(drop)
    }
}
