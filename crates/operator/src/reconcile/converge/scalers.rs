//! The user's autoscaler and the primary's.

use serde_json::Value;
use serin_api::resources::AutoscalerKind;
use serin_release::DesiredSize;
use serin_runtime::{ApiError, Call, ErrorClass};
use serin_workload::scaler::{Scaler, Steer, restores_original_size};

use super::{WriteContext, Writer};
use crate::{
    reconcile::{observed_object::ObservedObject, write_tracker::Write},
    report::EventMessage,
};

impl Writer<'_> {
    pub(super) async fn target_scaler(&mut self) {
        let (snapshot, desired) = (self.ctx.snapshot, self.ctx.desired);
        if let Some(former) = &snapshot.scalers.former {
            self.stop_steering(former.name.kind, &former.source).await;
            return self.delete_scaler(&former.primary).await;
        }
        let Some(pair) = &snapshot.scalers.current else {
            return;
        };
        let kind = pair.name.kind;
        if let Some(unusable) = &snapshot.scalers.unusable {
            return self.stop_steering(kind, unusable).await;
        }
        // Once the Canary has gone, nothing may be watching ScaledObjects.
        let is_last_chance =
            desired.finalizes && kind == AutoscalerKind::ScaledObject && pair.source.is_held_by(&snapshot.owner);
        let steer = match desired.size {
            DesiredSize::Leave if is_last_chance => Steer::RestoreButKeepPause,
            DesiredSize::Leave => return,
            DesiredSize::AtLeast(size) => Steer::Between(size, desired.ceiling),
            DesiredSize::Exactly(size) => Steer::Between(size, Some(size)),
            DesiredSize::Zero | DesiredSize::Idle => Steer::Idle,
            DesiredSize::Free => Steer::RestoreAll,
        };
        self.steer(kind, &pair.source, steer).await;
    }

    async fn stop_steering(&mut self, kind: AutoscalerKind, observed: &ObservedObject) {
        if observed.is_held_by(&self.ctx.snapshot.owner) {
            self.steer(kind, observed, Steer::RestoreAll).await;
        }
    }

    async fn steer(&mut self, kind: AutoscalerKind, observed: &ObservedObject, steer: Steer) {
        let ctx = self.ctx;
        let Some(source) = observed.json() else { return };
        let write = Write {
            run: ctx.planned.fails_run,
            ..Write::of(&observed.address, &(ctx.snapshot.state.runs, steer))
        };
        let steered = |_: Option<&Value>| Scaler { kind, source }.steered(steer, &ctx.reconciler.name.name);
        let Some(change) = observed.change(&self.local.write_tracker, || write.intent, steered) else {
            return;
        };
        let call = async {
            // An HPA has no pause, and stops pods only for a lower maximum.
            if kind == AutoscalerKind::ScaledObject || matches!(steer, Steer::Between(_, Some(_))) {
                ctx.check_preconditions().await?;
            }
            if steer == Steer::RestoreAll && ctx.snapshot.deleting && restores_original_size(source) {
                ctx.correct_original_size(observed).await?;
            }
            ctx.apply(observed, change).await
        };
        self.attempt(write, call).await;
    }

    pub(super) async fn primary_scaler(&mut self) {
        let (ctx, snapshot) = (self.ctx, self.ctx.snapshot);
        if snapshot.scalers.former.is_some() || snapshot.scalers.unusable.is_some() {
            return;
        }
        let Some((reference, pair)) = snapshot.scalers.named_by(&snapshot.plan) else {
            return;
        };
        let Some(scaler) = pair.scaler() else { return };
        let observed = &pair.primary;
        let names = snapshot.workloads.names(&snapshot.owner, &snapshot.plan);
        // A copy whose metrics may still measure the idle target would shrink the primary, so none is created. Nor is
        // one in a deletion.
        if observed.cached.is_none() && (snapshot.deleting || scaler.missing_setting(reference, names).is_some()) {
            return;
        }
        let pods = (ctx.desired.reserve, ctx.desired.moved_replicas);
        let render = |live: Option<&Value>| scaler.primary(reference, (&snapshot.owner, names), pods, live);
        let write = Write {
            run: ctx.planned.fails_run,
            ..Write::of(&observed.address, &render(None))
        };
        let Some(change) = observed.change(&self.local.write_tracker, || write.intent, render) else {
            return;
        };
        let triggers = change["spec"]["triggers"].as_array().cloned().unwrap_or_default();
        let call = async {
            ctx.check_preconditions().await?;
            ctx.apply(observed, change).await
        };
        if self.attempt(write, call).await.is_some() {
            for query in triggers
                .iter()
                .filter_map(|trigger| trigger["metadata"]["query"].as_str())
            {
                tracing::info!(
                    "{} queries {query}; primaryScalerQueries overrides that",
                    observed.address
                );
            }
        }
    }

    async fn delete_scaler(&mut self, observed: &ObservedObject) {
        let (api, address) = (self.ctx.reconciler.api, &observed.address);
        let scaler = observed.versioned_json();
        if scaler["metadata"]["deletionTimestamp"].is_null() && observed.belongs_to(&self.ctx.snapshot.owner) {
            let call = async {
                api.delete(address.clone(), &scaler).await?;
                // The reply to a deletion is not the object, so the cache has to be told by a read.
                api.fetch(address).await.map(|_| Value::Null)
            };
            self.attempt(Write::of(address, &"deleted"), call).await;
        }
    }
}

impl WriteContext<'_> {
    /// A ScaledObject that was made while the target was at zero has recorded zero as its original size. After a
    /// hand-back, deleting it would stop the application.
    async fn correct_original_size(self, observed: &ObservedObject) -> Result<(), ApiError> {
        let workloads = &self.snapshot.workloads;
        let served_by = workloads.stable.as_ref().or(workloads.candidate.as_ref());
        let size = served_by.map_or(0, |workload| workload.capacity.size).max(1);
        let Some(mut live) = self.reconciler.api.fetch(&observed.address).await? else {
            return Ok(());
        };
        let Some(original) = live.pointer_mut("/status/originalReplicaCount").filter(|it| **it == 0) else {
            return Ok(());
        };
        *original = size.into();
        match self
            .reconciler
            .api
            .write(&observed.address, Call::PutStatus(observed.address.clone(), live))
            .await
        {
            // This failure must not block the hand-back.
            Err(api_error) if matches!(api_error.class, ErrorClass::Blocked | ErrorClass::Terminal) => {
                let warning = format!(
                    "Deleting {} will scale its target to zero: {api_error}",
                    observed.address
                );
                self.reconciler.publish(self.canary, EventMessage::warning(warning));
                Ok(())
            }
            written => written.map(drop),
        }
    }
}
