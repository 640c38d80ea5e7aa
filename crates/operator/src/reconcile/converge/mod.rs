//! Making a decision's writes. Their order and their preconditions come with it, and are not worked out here.

mod config;
mod confirmations;
mod history;
mod holds;

mod orphans;
mod ownership;
mod partition;
mod preconditions;
mod primary;
mod protections;
mod revert;
mod rotation;
mod scalers;

mod target;
mod traffic;

use std::sync::OnceLock;

use serde_json::Value;
use serin_api::PerSide;
use serin_release::{Decision, DesiredState, Part, PlannedWrite};
use serin_runtime::{ApiError, Call, ErrorClass};
use serin_traffic::Object;

use self::confirmations::Confirmations;
pub(super) use self::orphans::{hand_back_former_target, lift_holds_of_deleted_canary};
use super::{
    Reconciler,
    canary::Canary,
    local::LocalState,
    observed_object::ObservedObject,
    snapshot::Snapshot,
    write_tracker::{Write, WriteKey},
};
use crate::{cache::Cached, report::EventMessage};

/// Makes the writes that `decision` calls for. A conflict ends them, and any other failure holds up no other write.
pub(super) async fn run(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    snapshot: &Snapshot,
    decision: &Decision,
    local: &mut LocalState,
) {
    let earlier_error = local.write_tracker.write_error().cloned();
    let earlier_denial = local.write_tracker.denial();
    let earlier_hidden = local.write_tracker.hidden_blockers();
    let mut earlier = EarlierWrites::default();
    let (fenced, confirmations) = (PerSide::default(), Confirmations::default());
    let write_check = |write: &Call| confirmations.check_before(write, &reconciler.context.cache);
    let api = reconciler.api.with_write_check(&write_check);
    for planned in &decision.writes {
        let ctx = WriteContext {
            reconciler: Reconciler { api, ..reconciler },
            canary,
            snapshot,
            desired: &decision.desired,
            planned,
            fenced: &fenced,
            confirmations: &confirmations,
        };
        let earlier = &mut earlier;
        Writer { ctx, local, earlier }.write().await;
    }

    let EarlierWrites { wanted, stale, .. } = earlier;
    if !stale && let Some(expires_at) = local.write_tracker.clear_resolved_errors(&wanted, reconciler.now) {
        reconciler.wake_at(expires_at);
    }
    for message in local.write_tracker.hidden_blockers() {
        if !earlier_hidden.contains(&message) {
            reconciler.publish(canary, EventMessage::warning(message));
        }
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

/// What one planned write is made from. The snapshot has the state that was just decided.
#[derive(Clone, Copy)]
struct WriteContext<'a> {
    reconciler: Reconciler<'a>,
    canary: &'a Canary,
    snapshot: &'a Snapshot,
    desired: &'a DesiredState,
    planned: &'a PlannedWrite,
    /// What a side has become, once this reconciliation has fenced it. A second fence would meet the version that the
    /// first has made.
    fenced: &'a PerSide<OnceLock<Cached>>,
    /// Those of the attempt that is under way.
    confirmations: &'a Confirmations,
}

/// What the earlier writes of this reconciliation have come to.
#[derive(Default)]
struct EarlierWrites {
    wanted: Vec<WriteKey>,
    /// A conflict has shown that the decision rests on an old view, so nothing more is written.
    stale: bool,
    /// The Services and routes that are left, so that the split is rendered only once.
    routing: Option<Vec<Object>>,
    /// The whole target, if it has just been written.
    target: Option<Value>,
}

struct Writer<'a> {
    ctx: WriteContext<'a>,
    local: &'a mut LocalState,
    earlier: &'a mut EarlierWrites,
}

impl Writer<'_> {
    async fn write(&mut self) {
        match self.ctx.planned.part {
            Part::SideObjects => self.side_objects().await,
            Part::Routes(split) => self.routes(split).await,
            Part::Services(split) => self.services(split).await,
            Part::HandedBackTraffic => self.hand_back_traffic().await,
            Part::UsersRoutes => self.restore_users_routes().await,
            Part::PrimaryAutoscaler => self.primary_scaler().await,
            Part::TargetAutoscaler => self.target_scaler().await,
            Part::Target => self.earlier.target = self.target().await,
            Part::History => self.history().await,
            Part::ConfigCopies => self.recreate_deleted_copies().await,
            Part::Primary(change) => self.primary(change).await,
            Part::Undo => self.undo().await,
            Part::OutdatedPods => self.outdated_pods().await,
            Part::Partition => self.partition().await,
            Part::Holds => self.holds(self.ctx.to_hold()).await,
            Part::NoHolds => self.holds(Vec::new()).await,
            Part::Revert => self.revert().await,
            Part::Protections => self.protections().await,
            Part::Claims => self.claims().await,
            Part::Finalizer => self.finalize().await,
        }
    }

    /// Runs `call` unless this write is backing off, and records the outcome. Returns the reply.
    async fn attempt(&mut self, write: Write, call: impl Future<Output = Result<Value, ApiError>>) -> Option<Value> {
        let reconciler = self.ctx.reconciler;
        self.earlier.wanted.push(write.key.clone());
        if self.earlier.stale {
            return None;
        }
        if let Some(time) = self.local.write_tracker.backs_off_until(&write, reconciler.now) {
            reconciler.wake_at(time);
            return None;
        }
        let result = call.await;
        self.ctx.confirmations.clear();
        match result {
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
                self.earlier.stale = error.class == ErrorClass::Conflict;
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
