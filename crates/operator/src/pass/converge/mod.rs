//! Writing what differs from the decided world. The order of things is not decided here.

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
use serin_api::{Division, Kind, Side};
use serin_release::{Decision, HoldWish, SizeWish, Stage};
use serin_traffic::Object;

pub(super) use self::{orphans::release_orphans, stateful_set::release_former_set};
use super::{
    Pass,
    attempts::{Slot, Write},
    canary::Canary,
    notes::Notes,
    scene::{Scene, Seen},
};
use crate::{
    cluster::{ApiError, Call, ErrorClass},
    report::Notice,
};

/// Makes the writes that `decision` calls for. One that fails holds up no other.
pub(super) async fn world(pass: Pass<'_>, canary: &Canary, scene: &Scene, decision: &Decision, notes: &mut Notes) {
    let before = (notes.attempts.trouble().cloned(), notes.attempts.denial());
    let mut writer = Writer { job: Job { pass, canary, scene, decision }, notes, wanted: Vec::new(), stale: false };
    if decision.state.suspended_since.is_some() {
        // Nothing moves.
    } else if scene.plan.binding.division == Division::Ordinals {
        writer.stateful_set().await;
    } else {
        // Traffic goes first, because a rollback is the one write that is urgent.
        writer.traffic().await;
        // An autoscaler is told before its workload, or it would undo the write.
        writer.scalers().await;
        let target = writer.target().await;
        writer.history(target).await;
        writer.lost_copies().await;
        writer.primary().await;
        writer.undo().await;
    }
    if decision.state.suspended_since.is_none() {
        writer.holds().await;
    }
    writer.revert().await;
    // A policy is no part of a release, so a suspension does not hold it.
    writer.protections().await;
    // A deletion goes ahead in a suspension too, so it must be prepared for.
    writer.ownership().await;

    let Writer { wanted, stale, .. } = writer;
    if !stale && let Some(peace) = notes.attempts.settle(&wanted, pass.now) {
        pass.wake_at(peace);
    }
    let trouble = notes.attempts.trouble();
    if (trouble.cloned(), notes.attempts.denial()) != before {
        pass.context.waker.now(pass.name);
        // The other classes are announced with the condition or the failure that they cause.
        if let Some(trouble) =
            trouble.filter(|it| it.class == Some(ErrorClass::Retriable) && Some(*it) != before.0.as_ref())
        {
            pass.publish(canary, Notice::warning(format!("Retrying: {}", trouble.message)));
        }
    }
}

/// What the writes of one pass are made from.
#[derive(Clone, Copy)]
struct Job<'a> {
    pass: Pass<'a>,
    canary: &'a Canary,
    scene: &'a Scene,
    decision: &'a Decision,
}

struct Writer<'a> {
    job: Job<'a>,
    notes: &'a mut Notes,
    wanted: Vec<Slot>,
    /// A conflict has shown that the decision rests on an old view, so nothing more is written.
    stale: bool,
}

impl Writer<'_> {
    /// Runs `call` unless this write is backing off, and notes its fate. Returns the reply.
    async fn attempt(&mut self, write: Write, call: impl Future<Output = Result<Value, ApiError>>) -> Option<Value> {
        let pass = self.job.pass;
        self.wanted.push(write.slot.clone());
        if self.stale {
            return None;
        }
        if let Some(time) = self.notes.attempts.held_until(&write, pass.now) {
            pass.wake_at(time);
            return None;
        }
        match call.await {
            Ok(reply) => {
                tracing::debug!("wrote {}", write.what);
                let cached = match &write.slot {
                    Slot::Spec(address) | Slot::Metadata(address) if !reply.is_null() => {
                        Some(pass.context.cache.cached(address.kind, &reply))
                    }
                    _ => None,
                };
                self.notes.attempts.succeeded(&write, cached.as_ref().and_then(|it| it.view.compact()), pass.now);
                pass.context.waker.now(pass.name);
                Some(reply)
            }
            Err(api_error) => {
                tracing::debug!("writing {}: {api_error}", write.what);
                self.stale = api_error.class == ErrorClass::Conflict;
                // The call itself may have taken longer than any backoff.
                pass.wake_at(self.notes.attempts.failed(&write, &api_error, pass.context.clock.now()));
                None
            }
        }
    }
}

impl Job<'_> {
    fn run(self) -> Option<u32> {
        self.decision.state.run().map(|run| run.number)
    }

    /// The run that a denied write would fail.
    fn run_at_stake(self) -> Option<u32> {
        self.run().filter(|_| self.is_undecided())
    }

    /// Whether the run can still be rolled back, which it cannot once the primary has its revision.
    fn is_undecided(self) -> bool {
        let primarys = self.scene.workloads.stable.as_ref().and_then(|primary| primary.revision.as_ref());
        match &self.decision.state.stage {
            Stage::Starting { .. } | Stage::Analysing { .. } => true,
            Stage::Promoting { run } => primarys != Some(&run.revision),
            _ => false,
        }
    }

    /// Before an act that cannot be undone: is the Canary, and is traffic, still as the cache said?
    async fn confirm_canary_and_routes(self) -> Result<(), ApiError> {
        self.confirm_canary_and(|_| true).await
    }

    async fn confirm_canary_and(self, matters: impl Fn(&Object) -> bool) -> Result<(), ApiError> {
        if !self.canary.confirmed {
            let canary = Seen { address: self.pass.name.at(Kind::CANARY), cached: Some(self.canary.cached.clone()) };
            self.pass.confirmed(&canary).await?;
        }
        let routing = self.decision.state.split().map(|split| self.scene.routing(split));
        for seen in
            routing.iter().flatten().filter(|object| matters(object)).filter_map(|object| self.scene.seen(object))
        {
            if seen.cached.is_some() {
                self.pass.confirmed(seen).await?;
            }
        }
        Ok(())
    }

    /// Before the candidate's pods are stopped, by us or by their autoscaler.
    async fn confirm_stop(self) -> Result<(), ApiError> {
        let pods = self.scene.workloads.candidate.as_ref().map_or(0, |target| target.capacity.size);
        let shrinks = matches!(self.decision.world.size, SizeWish::Exactly(size) if size < pods);
        // To lift a hold in a hand-back replaces them.
        let is_handing_back = matches!(self.decision.state.stage, Stage::HandingBack { .. });
        let replaces = is_handing_back && self.decision.world.hold == HoldWish::Release;
        let stops_all = (self.decision.world.size == SizeWish::Zero || replaces) && pods > 0;
        if shrinks || stops_all {
            self.confirm_canary_and_routes().await?;
        }
        if stops_all {
            // Workers have no route, whose write would have seen to this.
            let primary = &self.scene.workloads.primary;
            if self.scene.plan.binding.division != Division::Workers || !self.recall(Side::Stable, primary).await? {
                self.pass.confirmed(primary).await?;
            }
        }
        Ok(())
    }

    /// Creates the object with `change`, or patches the version that was seen. A null change deletes it.
    async fn apply(self, seen: &Seen, change: Value) -> Result<Value, ApiError> {
        let call = match &seen.cached {
            Some(cached) if change.is_null() => {
                self.pass.api.delete(seen.address.clone(), &seen.versioned_json()).await?;
                self.pass.context.cache.vanished(&seen.address, Some(cached.version.clone()));
                return Ok(Value::Null);
            }
            None => Call::Create(seen.address.clone(), change),
            Some(cached) => Call::guarded_patch(&seen.address, cached.version.as_str(), change),
        };
        self.pass.api.write(&seen.address, call).await
    }
}
