//! Writing what differs from the desired state. The order of a release's steps is the state machine's to decide.

mod config;
mod history;
mod holds;
mod orphans;
mod ownership;
mod primary;
mod protections;
mod revert;
mod rotation;
mod scalers;
mod stateful_set;
mod target;
mod traffic;

use serde_json::Value;
use serin_api::{Side, TrafficMode, crd};
use serin_release::{Decision, DesiredHold, DesiredSize, Stage};
use serin_runtime::{ApiError, Call, ErrorClass};
use serin_traffic::Object;

pub(super) use self::{orphans::lift_holds_of_deleted_canary, stateful_set::hand_back_former_stateful_set};
use super::{
    Reconciler,
    canary::Canary,
    local::LocalState,
    snapshot::{ObservedObject, Snapshot},
    write_tracker::{Write, WriteKey},
};
use crate::report::EventMessage;

/// Makes the writes that `decision` calls for. One that fails holds up no other.
pub(super) async fn run(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    snapshot: &Snapshot,
    decision: &Decision,
    local: &mut LocalState,
) {
    let earlier_error = local.write_tracker.write_error().cloned();
    let earlier_denial = local.write_tracker.denial();
    let mut writer = Writer {
        ctx: WriteContext {
            reconciler,
            canary,
            snapshot,
            decision,
        },
        local,
        wanted: Vec::new(),
        stale: false,
    };
    if decision.state.suspended_since.is_some() {
        // A suspended Canary's traffic and workloads are left as they are.
    } else if snapshot.plan.binding.traffic_mode == TrafficMode::StatefulSet {
        writer.stateful_set().await;
    } else {
        // Traffic goes first, because a rollback is the one write that is urgent.
        writer.traffic().await;
        // An autoscaler is written before its workload, or it would undo the workload's new size.
        writer.scalers().await;
        let target = writer.target().await;
        writer.history(target).await;
        writer.recreate_deleted_copies().await;
        writer.primary().await;
        writer.undo().await;
    }
    if decision.state.suspended_since.is_none() {
        writer.holds().await;
    }
    writer.revert().await;
    // Protections are not part of a release, so they are written during a suspension too.
    writer.protections().await;
    // A suspended Canary can be deleted too, so its objects' claims must be kept right.
    writer.ownership().await;

    let Writer { wanted, stale, .. } = writer;
    if !stale && let Some(expires_at) = local.write_tracker.clear_resolved_errors(&wanted, reconciler.now) {
        reconciler.wake_at(expires_at);
    }
    let write_error = local.write_tracker.write_error();
    if write_error != earlier_error.as_ref() || local.write_tracker.denial() != earlier_denial {
        reconciler.context.waker.now(reconciler.name);
        // Errors of the other classes get their Event from the condition or the failure that they cause.
        if let Some(write_error) = write_error
            && write_error.class == Some(ErrorClass::Retriable)
            && Some(write_error) != earlier_error.as_ref()
        {
            reconciler.publish(
                canary,
                EventMessage::warning(format!("Retrying: {}", write_error.message)),
            );
        }
    }
}

/// What the writes of one reconciliation are made from.
#[derive(Clone, Copy)]
struct WriteContext<'a> {
    reconciler: Reconciler<'a>,
    canary: &'a Canary,
    snapshot: &'a Snapshot,
    decision: &'a Decision,
}

struct Writer<'a> {
    ctx: WriteContext<'a>,
    local: &'a mut LocalState,
    wanted: Vec<WriteKey>,
    /// A conflict has shown that the decision rests on an old view, so nothing more is written.
    stale: bool,
}

impl Writer<'_> {
    /// Runs `call` unless this write is backing off, and records the outcome. Returns the reply.
    async fn attempt(&mut self, write: Write, call: impl Future<Output = Result<Value, ApiError>>) -> Option<Value> {
        let reconciler = self.ctx.reconciler;
        self.wanted.push(write.key.clone());
        if self.stale {
            return None;
        }
        if let Some(time) = self.local.write_tracker.backs_off_until(&write, reconciler.now) {
            reconciler.wake_at(time);
            return None;
        }
        match call.await {
            Ok(reply) => {
                tracing::debug!("wrote {}", write.what);
                let cached = match &write.key {
                    WriteKey::Spec(address) | WriteKey::Metadata(address) if !reply.is_null() => {
                        Some(reconciler.context.cache.cached(address.kind, &reply))
                    }
                    _ => None,
                };
                self.local.write_tracker.succeeded(
                    &write,
                    cached.as_ref().and_then(|it| it.view.compact()),
                    reconciler.now,
                );
                reconciler.context.waker.now(reconciler.name);
                Some(reply)
            }
            Err(error) => {
                tracing::debug!("writing {}: {error}", write.what);
                self.stale = error.class == ErrorClass::Conflict;
                // The call itself may have taken longer than any backoff.
                reconciler.wake_at(
                    self.local
                        .write_tracker
                        .failed(&write, &error, reconciler.context.clock.now()),
                );
                None
            }
        }
    }
}

impl WriteContext<'_> {
    fn run(self) -> Option<u32> {
        self.decision.state.run().map(|run| run.number)
    }

    /// The run that fails if a write is denied. There is none once it is too late to roll back.
    fn run_failed_by_denial(self) -> Option<u32> {
        if self.can_roll_back() { self.run() } else { None }
    }

    /// Whether the run can still be rolled back, which it cannot once the primary has its revision.
    fn can_roll_back(self) -> bool {
        let primary_revision = self
            .snapshot
            .workloads
            .stable
            .as_ref()
            .and_then(|primary| primary.revision.as_ref());
        match &self.decision.state.stage {
            Stage::Starting { .. } | Stage::Analysing { .. } => true,
            Stage::Promoting { run } => primary_revision != Some(&run.revision),
            _ => false,
        }
    }

    /// Checks with the API server that the Canary and its routes are still as cached. It comes before a write that
    /// cannot be undone.
    async fn confirm_canary_and_routes(self) -> Result<(), ApiError> {
        self.confirm_canary_and_routes_where(|_| true).await
    }

    async fn confirm_canary_and_routes_where(self, matters: impl Fn(&Object) -> bool) -> Result<(), ApiError> {
        if !self.canary.confirmed {
            let canary = ObservedObject {
                address: self.reconciler.name.at(crd::CANARY),
                cached: Some(self.canary.cached.clone()),
            };
            self.reconciler.confirmed(&canary).await?;
        }
        let routing = self.decision.state.split().map(|split| self.snapshot.routing(split));
        for observed in routing
            .iter()
            .flatten()
            .filter(|object| matters(object))
            .filter_map(|object| self.snapshot.observed(object))
        {
            if observed.cached.is_some() {
                self.reconciler.confirmed(observed).await?;
            }
        }
        Ok(())
    }

    /// Checks with the API server that it is still safe to stop the candidate's pods, if we or their autoscaler are
    /// about to.
    async fn confirm_stop(self) -> Result<(), ApiError> {
        let pods = self
            .snapshot
            .workloads
            .candidate
            .as_ref()
            .map_or(0, |target| target.capacity.size);
        let shrinks = matches!(self.decision.desired.size, DesiredSize::Exactly(size) if size < pods);
        // Lifting a hold in a hand-back replaces the pods.
        let is_handing_back = matches!(self.decision.state.stage, Stage::HandingBack { .. });
        let replaces = is_handing_back && self.decision.desired.hold == DesiredHold::Lift;
        let stops_all = (self.decision.desired.size == DesiredSize::Zero || replaces) && pods > 0;
        if shrinks || stops_all {
            self.confirm_canary_and_routes().await?;
        }
        if stops_all {
            // A route's write would have fenced the primary. Workers have no route, so it is done here.
            let primary = &self.snapshot.workloads.primary;
            let is_fenced = self.snapshot.plan.binding.traffic_mode == TrafficMode::Workers
                && self.fence(Side::Stable, primary).await?;
            if !is_fenced {
                self.reconciler.confirmed(primary).await?;
            }
        }
        Ok(())
    }

    /// Creates the object with `change`, or patches the version that was seen. A null change deletes it.
    async fn apply(self, observed: &ObservedObject, change: Value) -> Result<Value, ApiError> {
        let call = match &observed.cached {
            Some(cached) if change.is_null() => {
                self.reconciler
                    .api
                    .delete(observed.address.clone(), &observed.versioned_json())
                    .await?;
                self.reconciler
                    .context
                    .cache
                    .vanished(&observed.address, Some(cached.version.clone()));
                return Ok(Value::Null);
            }
            None => Call::Create(observed.address.clone(), change),
            Some(cached) => Call::guarded_patch(&observed.address, cached.version.as_str(), change),
        };
        self.reconciler.api.write(&observed.address, call).await
    }
}
