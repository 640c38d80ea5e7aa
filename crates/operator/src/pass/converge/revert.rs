//! Putting the promoted revision back on the target, in a hand-back or when a DaemonSet is undone.
//!
//! The user's ConfigMaps and Secrets are never written, since other workloads may read them and nobody is there to ask.
//! Where one has changed, the target is given the primary's copy.

use serde_json::{Value, json};
use serin_api::{Kind, Revision, hold::without_operators_fields, merge_patch, resources::TargetKind};
use serin_release::Revert;
use serin_workload::{
    config::{Checksums, Reading, Source},
    inherited::Lineage,
    revert,
};

use super::{Job, Writer};
use crate::{
    cluster::{ApiError, Call, ErrorClass, or_null},
    pass::attempts::Write,
    report::Notice,
};

impl Writer<'_> {
    pub(super) async fn revert(&mut self) {
        let job = self.job;
        let Some(revert) = job.decision.state.revert.as_ref().filter(|_| job.decision.world.reverts) else { return };
        let write = Write::of(&job.scene.workloads.target.address, revert);
        self.notes.reverted = self.attempt(write, job.revert(revert)).await.is_some();
    }

    /// Does for a DaemonSet what `kubectl rollout undo` has meant, once the release has been called off.
    pub(super) async fn undo(&mut self) {
        let (job, seen) = (self.job, &self.job.scene.workloads.target);
        let Some(view) = &job.scene.workloads.candidate else { return };
        let Some(undone) = &view.undo else { return };
        let stands = *undone == view.digest && !job.scene.deleting;
        // A new template would replace pods that may still have traffic.
        if stands && view.capacity.size > 0 {
            return;
        }
        let call = async {
            let Some(target) = job.pass.confirmed(seen).await? else { return Ok(Value::Null) };
            let template = match job.decision.state.promoted.as_ref().filter(|_| stands) {
                Some(promoted) => job.promoted_template(promoted, &target).await?.map(|(template, _)| template),
                None => None,
            };
            job.pass.api.patch(&seen.address, &target, revert::undo(&target, template)).await
        };
        self.attempt(Write::of(&seen.address, undone), call).await;
    }
}

impl Job<'_> {
    async fn revert(self, revert: &Revert) -> Result<Value, ApiError> {
        let (binding, seen) = (&self.scene.plan.binding, &self.scene.workloads.target);
        // Knative keeps its own revisions, and its route names the promoted one.
        if binding.is_knative() {
            return Ok(Value::Null);
        }
        if self.scene.workloads.selector.as_ref().is_some_and(|selector| selector.successor.is_some()) {
            let words = format!("{} has another selector now, and so keeps the template that it has", seen.address);
            self.pass.publish(self.canary, Notice::warning(words));
            return Ok(Value::Null);
        }
        let Some(target) = self.pass.confirmed(seen).await? else { return Ok(Value::Null) };
        let Some((mut template, config)) = self.promoted_template(&revert.revision, &target).await? else {
            let words =
                format!("Revision {} is lost, so {} keeps the template that it has", revert.revision, seen.address);
            self.pass.publish(self.canary, Notice::warning(words));
            return Ok(Value::Null);
        };
        let copies = self.bequeath_copies(config, revert, &target).await?;
        revert::use_copies(&mut template, &copies, &binding.target);
        let Some(patch) = revert::patch(binding.kind, &target, template) else { return Ok(Value::Null) };
        let reply = self.pass.api.patch(&seen.address, &target, patch).await?;
        for key in copies.keys() {
            let words = format!(
                "{key} has changed since the promoted revision, so {} reads a copy of the old content until its \
                 manifest is applied again",
                seen.address
            );
            self.pass.publish(self.canary, Notice::warning(words));
        }
        Ok(reply)
    }

    /// From the history, or if that has been deleted from what the stable side runs.
    async fn promoted_template(
        self,
        revision: &Revision,
        target: &Value,
    ) -> Result<Option<(Value, Checksums)>, ApiError> {
        match self.saved(revision, Some(target)).await {
            Err(api_error) if api_error.class == ErrorClass::Terminal => {}
            saved => return saved.map(Some),
        }
        let (binding, workloads) = (&self.scene.plan.binding, &self.scene.workloads);
        if binding.kind == TargetKind::StatefulSet {
            let address = self.pass.name.sibling(Kind::CONTROLLER_REVISION, revision.as_str());
            let own = or_null(self.pass.api.call(Call::Get(address)).await)?;
            return Ok(revert::controllers_template(&own).map(|template| (template, Checksums::new())));
        }
        let Some(stable) = workloads.stable.as_ref().filter(|it| it.revision.as_ref() == Some(revision)) else {
            return Ok(None);
        };
        let Some(primary) = self.pass.confirmed(&workloads.primary).await? else { return Ok(None) };
        let inherited = self.scene.inheritance.iter().flat_map(|from| &from.copies);
        let copies = Vec::from_iter(inherited.filter_map(|key| Source::of_key(key)));
        let selector = workloads.selector.as_ref();
        let mut template =
            Lineage { kind: binding.kind, target: &binding.target, selector, copies: &copies }.origin(&primary);
        revert::use_sources(&mut template, &stable.copies, &binding.target);
        Ok(Some((template, stable.copies.clone())))
    }

    /// Gives the target the copies of so much of `config` as it must not read from the source, and returns those.
    async fn bequeath_copies(self, config: Checksums, revert: &Revert, target: &Value) -> Result<Checksums, ApiError> {
        let (api, binding) = (self.pass.api, &self.scene.plan.binding);
        let kind = binding.target_kind();
        let heir = json!({
            "apiVersion": kind.api_version(), "kind": kind.name, "name": binding.target, "uid": target["metadata"]["uid"],
        });
        // An old Secret may have been revoked or leaked. It stays in use only where it works and the new one has failed.
        let serves = self.scene.workloads.stable.as_ref().is_some_and(|primary| primary.capacity.ready > 0);
        let mut copies = Checksums::new();
        for (key, checksum) in config {
            let Some(source) = Source::of_key(&key) else { continue };
            if let Some(live) = api.fetch(&self.pass.name.sibling(source.kind(), &source.name)).await? {
                let current = Reading::of(&live).checksum;
                let has_failed = revert.failed_secrets.get(&key) == Some(&current);
                if current == checksum || (source.kind() == Kind::SECRET && !(has_failed && serves)) {
                    continue;
                }
            }
            let address = self.copy_address(&source, &checksum);
            let Some(copy) = api.fetch(&address).await?.filter(|it| Reading::of(it).checksum == checksum) else {
                continue;
            };
            let live = json!({"metadata": copy["metadata"]});
            let mut bequeathed = live.clone();
            self.scene.owner.bequeath(&mut bequeathed, Some(heir.clone()));
            if let Some(patch) = merge_patch(&live, &bequeathed).filter(|_| self.scene.owner.owns(&live)) {
                api.patch(&address, &copy, patch).await?;
            }
            copies.insert(key, checksum);
        }
        Ok(copies)
    }

    /// Gives up the fields of the `target` that serin has written, or its owner's next server-side apply would conflict.
    pub(super) async fn disown(self, target: &Value) -> Result<(), ApiError> {
        let Some(others) = without_operators_fields(target) else { return Ok(()) };
        let patch = json!({"metadata": {"managedFields": others}});
        match self.pass.api.patch(&self.scene.workloads.target.address, target, patch).await {
            // That is not worth a deletion that never ends.
            Err(api_error) if api_error.class == ErrorClass::Terminal => Ok(()),
            written => written.map(drop),
        }
    }
}
