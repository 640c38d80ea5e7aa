//! Putting the promoted revision back on the target, in a hand-back or when it is undone.
//!
//! The user's ConfigMaps and Secrets are never written, since other workloads may read them and nobody can be asked for
//! consent. Where one has changed, the target is given the primary's copy.

use serde_json::{Value, json};
use serin_api::{Kind, Revision, hold::without_operators_fields, merge_patch};
use serin_release::Revert;
use serin_runtime::{ApiError, Call, ErrorClass, or_null};
use serin_takeover::Inheritance;
use serin_workload::{
    config::{Checksums, Source, SourceChecksum},
    origin::PrimaryOrigin,
    revert,
};

use super::{WriteContext, Writer};
use crate::{
    reconcile::write_tracker::{Write, WriteKey},
    report::EventMessage,
};

impl Writer<'_> {
    pub(super) async fn revert(&mut self) {
        let ctx = self.ctx;
        let Some(revert) = &ctx.snapshot.state.revert else {
            return;
        };
        if self.earlier.wanted.contains(&WriteKey::Target) {
            return;
        }
        let write = Write::of(&ctx.snapshot.workloads.target.address, revert);
        self.local.reverted = self.attempt(write, ctx.revert(revert)).await.is_some();
    }

    /// Carries out a request to undo the target: once its pods have stopped, it gets the promoted template back.
    pub(super) async fn undo(&mut self) {
        let (ctx, observed) = (self.ctx, &self.ctx.snapshot.workloads.target);
        let Some(view) = &ctx.snapshot.workloads.candidate else {
            return;
        };
        let Some(undone) = &view.undo else { return };
        let is_in_effect = *undone == view.digest && !ctx.snapshot.deleting;

        let call = async {
            let Some(target) = ctx.check_preconditions().await?.target else {
                return Ok(Value::Null);
            };
            let template = match &ctx.snapshot.state.promoted {
                Some(promoted) if is_in_effect => ctx
                    .promoted_template(promoted, &target)
                    .await?
                    .map(|(template, _)| template),
                _ => None,
            };
            ctx.reconciler
                .api
                .patch(&observed.address, &target, revert::undo(view.kind, &target, template))
                .await
        };
        self.attempt(Write::of(&observed.address, undone), call).await;
    }
}

impl WriteContext<'_> {
    async fn revert(self, revert: &Revert) -> Result<Value, ApiError> {
        let (binding, observed) = (&self.snapshot.plan.binding, &self.snapshot.workloads.target);
        // Its route goes on naming the promoted revision.
        if self.snapshot.workload().properties().keeps_own_history {
            return Ok(Value::Null);
        }
        if self
            .snapshot
            .workloads
            .selector
            .as_ref()
            .is_some_and(|selector| selector.successor.is_some())
        {
            let warning = format!(
                "{} has another selector now, and so keeps the template that it has",
                observed.address
            );
            self.reconciler.publish(self.canary, EventMessage::warning(warning));
            return Ok(Value::Null);
        }
        let Some(target) = self.check_preconditions().await?.target else {
            return Ok(Value::Null);
        };
        let Some((mut template, config)) = self.promoted_template(&revert.revision, &target).await? else {
            let warning = format!(
                "Revision {} is lost, so {} keeps the template that it has",
                revert.revision, observed.address
            );
            self.reconciler.publish(self.canary, EventMessage::warning(warning));
            return Ok(Value::Null);
        };
        let copies = self.transfer_copies(config, revert, &target).await?;
        revert::use_copies(&mut template, &copies, &binding.target);
        let Some(patch) = revert::patch(binding.kind, &target, template) else {
            return Ok(Value::Null);
        };
        let reply = self.reconciler.api.patch(&observed.address, &target, patch).await?;
        for key in copies.keys() {
            let warning = format!(
                "{key} has changed since the promoted revision, so {} reads a copy of the old content until its \
                 manifest is applied again",
                observed.address
            );
            self.reconciler.publish(self.canary, EventMessage::warning(warning));
        }
        Ok(reply)
    }

    /// The promoted template and config: from the history or, if that entry was deleted, from what the stable side
    /// runs.
    async fn promoted_template(
        self,
        revision: &Revision,
        target: &Value,
    ) -> Result<Option<(Value, Checksums)>, ApiError> {
        match self.template_and_config_of(revision, Some(target)).await {
            Err(error) if error.class == ErrorClass::Terminal => {}
            saved => return saved.map(Some),
        }
        let (binding, workloads) = (&self.snapshot.plan.binding, &self.snapshot.workloads);
        let workload = self.snapshot.workload();
        // With no primary, a revision is the name of its controller's own entry.
        if !workload.properties().is_copied()
            && let Some(kind) = workload.properties().rollout_history
        {
            let address = self.reconciler.name.sibling(kind, revision.as_str());
            let own = or_null(self.reconciler.api.call(Call::Get(address)).await)?;
            return Ok(workload
                .template_in_rollout_history(&own)
                .map(|template| (template, Checksums::new())));
        }
        let Some(stable) = workloads
            .stable
            .as_ref()
            .filter(|it| it.revision.as_ref() == Some(revision))
        else {
            return Ok(None);
        };
        let Some(primary) = self.reconciler.confirmed(&workloads.primary).await? else {
            return Ok(None);
        };
        let copies = self
            .snapshot
            .inheritance
            .as_ref()
            .map(Inheritance::copies_with_sources)
            .unwrap_or_default();
        let selector = workloads.selector.as_ref();
        let mut template = PrimaryOrigin {
            kind: binding.kind,
            target: &binding.target,
            selector,
            copies: &copies,
        }
        .origin(&primary);
        revert::use_sources(&mut template, &stable.copies, &binding.target);
        Ok(Some((template, stable.copies.clone())))
    }

    /// Makes the target the owner of the copies in `config` that it must read in place of their sources, and returns
    /// those.
    async fn transfer_copies(self, config: Checksums, revert: &Revert, target: &Value) -> Result<Checksums, ApiError> {
        let (api, binding) = (self.reconciler.api, &self.snapshot.plan.binding);
        let kind = binding.target_kind();
        let new_owner = json!({
            "apiVersion": kind.api_version(), "kind": kind.name, "name": binding.target, "uid": target["metadata"]["uid"],
        });
        // An old Secret may have been revoked or leaked. It stays in use only where it works and the new one has failed.
        let primary_has_ready_pods = self
            .snapshot
            .workloads
            .stable
            .as_ref()
            .is_some_and(|primary| primary.capacity.ready > 0);
        let mut copies = Checksums::new();
        for (key, checksum) in config {
            let Some(source) = Source::of_key(&key) else { continue };
            if let Some(live) = api
                .fetch(&self.reconciler.name.sibling(source.kind(), &source.name))
                .await?
            {
                let current = SourceChecksum::of(&live).checksum;
                let has_failed = revert.failed_secrets.get(&key) == Some(&current);
                let may_keep_old = source.kind() != Kind::SECRET || (has_failed && primary_has_ready_pods);
                if current == checksum || !may_keep_old {
                    continue;
                }
            }
            let address = self.copy_address(&source, &checksum);
            let Some(copy) = api
                .fetch(&address)
                .await?
                .filter(|it| SourceChecksum::of(it).checksum == checksum)
            else {
                continue;
            };
            let live = json!({"metadata": copy["metadata"]});
            let mut transferred = live.clone();
            self.snapshot.owner.transfer(&mut transferred, Some(new_owner.clone()));
            if let Some(patch) = merge_patch(&live, &transferred)
                && self.snapshot.owner.owns(&live)
            {
                api.patch(&address, &copy, patch).await?;
            }
            copies.insert(key, checksum);
        }
        Ok(copies)
    }

    /// Gives up the fields of the `target` that serin has written, or its owner's next server-side apply would conflict.
    pub(super) async fn give_up_target_fields(self, target: &Value) -> Result<(), ApiError> {
        let Some(others) = without_operators_fields(target) else {
            return Ok(());
        };
        let patch = json!({"metadata": {"managedFields": others}});
        match self
            .reconciler
            .api
            .patch(&self.snapshot.workloads.target.address, target, patch)
            .await
        {
            // A denial must not block the deletion.
            Err(error) if error.class == ErrorClass::Terminal => Ok(()),
            written => written.map(drop),
        }
    }
}
