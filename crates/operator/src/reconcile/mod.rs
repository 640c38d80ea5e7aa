//! One reconciliation of a Canary: observe, decide, record, converge. That of a group has nothing to converge.

mod canary;
mod confirm;
mod converge;
mod deferred_status;
mod expected;
mod finalizer;
mod group;
mod indeterminate_writes;
mod local;
mod lost_entry;
mod observe;
mod observed_object;

mod record;
mod refusal;
mod restore;

mod snapshot;
mod standby;
mod stateful_pods;
mod strategies;
mod takeover;
mod tasks;
mod write_tracker;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use serin_api::{Kind, Plan, Split, crd};
use serin_release::{Decision, Observation, Stage, Starts, State, decide};
use serin_runtime::{
    ApiError, Call, ErrorClass, Name, Permit, Version,
    cache::Unknown,
    work_queue::{self, Reconcile, Retention, Wakes},
};
use tokio::time::Instant;

use self::{
    canary::Canary, indeterminate_writes::IndeterminateWrites, local::LocalState, observe::NoSnapshot,
    observed_object::ObservedObject, refusal::Failure, restore::Start, snapshot::Snapshot,
};
use crate::{
    cache::{ApiClient, Cached, Reader, SlotRequest, StaleStatus, View},
    context::Context,
    queue_key::QueueKey,
    record::Blocker,
    report::{EventMessage, Report, answer_to},
};

/// Runs the work queue until `stop`, and then lets the reconciliations under way finish.
pub(crate) async fn serve(context: Arc<Context>, wakes: Wakes<QueueKey>, stop: impl Future<Output = ()>) {
    work_queue::run(
        Controller(context.clone()),
        &context.handle.rate_limiter,
        &context.heartbeat,
        wakes,
        stop,
    )
    .await;
}

struct Controller(Arc<Context>);

impl Reconcile for Controller {
    type Key = QueueKey;
    type State = LocalState;

    async fn reconcile(&self, key: &QueueKey, local: &mut LocalState, permit: &Permit) -> Retention {
        if self.0.is_standby() {
            standby::read(&self.0, key, local, permit)
        } else {
            run(&self.0, key, local, permit).await
        }
    }

    async fn elected(&self) {
        if let Some(lease) = &self.0.handle.lease {
            lease.won().await;
            self.0.cache.wake_releasing();
            self.0.cache.wake_deleted_holders();
        }
    }

    fn is_urgent(&self, key: &QueueKey) -> bool {
        self.0.cache.is_releasing(key)
    }

    fn span(&self, key: &QueueKey) -> tracing::Span {
        key.span()
    }
}

/// Does all that can be done for `key` now, and arranges the next reconciliation.
async fn run(context: &Arc<Context>, key: &QueueKey, local: &mut LocalState, permit: &Permit) -> Retention {
    let (started, now) = (Instant::now(), context.clock.now());
    // Whole milliseconds keep the status readable.
    let now = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
    let reconciler = Reconciler {
        context,
        api: context.handle.api(permit),
        name: key.name(),
        now,
    };
    let outcome = match key {
        QueueKey::Canary(_) => reconciler.run(local).await,
        QueueKey::Group(_) => group::run(reconciler, local).await,
    };
    context.metrics.count_reconcile(started.elapsed());
    // A status write that got no answer may yet be stored, and so keeps its slot under the cap.
    if outcome
        .as_ref()
        .err()
        .is_none_or(|api_error| api_error.class != ErrorClass::Retriable)
    {
        context.cache.end_reservation(key);
    }
    if let QueueKey::Canary(name) = key {
        let stale_status = match &outcome {
            Ok(Presence::Present | Presence::Gone) => None,
            Ok(Presence::Unsynced) => Some(StaleStatus::NotReconciled),
            Err(api_error) if api_error.class == ErrorClass::Conflict => Some(StaleStatus::NotReconciled),
            Err(_) => Some(StaleStatus::WriteFailed),
        };
        context.cache.set_stale_status(name, stale_status);
    }
    match outcome {
        Ok(Presence::Gone) => {
            context.cache.reader(key.name(), &mut local.dependencies);
            return Retention::Drop;
        }
        Ok(Presence::Present | Presence::Unsynced) => local.failed_reconciles = 0,
        Err(api_error) => {
            tracing::debug!("deciding again: {api_error}");
            context.waker.after(
                key.clone(),
                write_tracker::retry_delay(api_error.class, local.failed_reconciles),
            );
            local.failed_reconciles = local.failed_reconciles.saturating_add(1);
        }
    }
    Retention::Keep
}

enum Presence {
    Present,
    /// A list is under way, and its end brings another reconciliation.
    Unsynced,
    Gone,
}

/// What a Canary needs.
enum Work {
    Advance(Box<Snapshot>),
    TakeOver(Box<Snapshot>),
    Block(Blocker, Option<Box<Plan>>),
    /// It is blocked, and needs nothing that it lacks to be deleted.
    Delete(finalizer::NoHandBack, Option<Box<Plan>>),
}

#[derive(Clone, Copy)]
struct Reconciler<'a> {
    context: &'a Arc<Context>,
    api: ApiClient<'a>,
    name: &'a Name,
    now: Timestamp,
}

impl Reconciler<'_> {
    async fn run(self, local: &mut LocalState) -> Result<Presence, ApiError> {
        let mut reader = self.context.cache.reader(self.name, &mut local.dependencies);
        // A release may have to be rolled back at any moment, and so waits for no list.
        if self.context.cache.is_releasing(&self.name.into()) {
            reader.set_urgent();
        }
        let mut canary = match reader.get(&self.name.at(crd::CANARY)) {
            Ok(Some(cached)) if matches!(*cached.view, View::OtherShardsCanary(_)) => return Ok(Presence::Gone),
            Ok(Some(cached)) => Canary::new(self.name, cached),
            Ok(None) => {
                let lifted = converge::lift_holds_of_deleted_canary(self).await;
                // There is no status left to report it in.
                if let Err(error) = &lifted
                    && error.class != ErrorClass::Conflict
                {
                    tracing::warn!("cannot let go of what this deleted Canary held, and will try again: {error}");
                }
                return lifted.map(|()| Presence::Gone);
            }
            Err(Unknown::Listing | Unknown::Blocked(_)) => return Ok(Presence::Unsynced),
        };
        if reader.is_urgent() && canary.awaits_rollback() {
            reader.set_most_urgent();
        }
        // Its finalizer is being taken off, and nothing may be made that only a finalizer would delete.
        if self.context.terminating.covers(&self.name.namespace) {
            return Ok(Presence::Present);
        }
        let Some(work) = self.find_work(&canary, &mut reader).await.transpose() else {
            return Ok(Presence::Unsynced);
        };
        local.reset_unless_for(&canary.owner);
        let done = match work {
            Ok(work) => self.do_work(work, &mut canary, local).await,
            Err(failure) => Err(failure),
        };
        let outcome = match done {
            Ok(()) => Ok(()),
            Err(failure) => self.block_if_refused(&mut canary, failure, local).await,
        };
        local.show_blocked(
            self.context,
            self.name,
            Blocker::of(&canary.status.conditions).is_some(),
        );
        let dropped = finalizer::drop_if_unwanted(self, &canary, local).await;
        if outcome.is_err() {
            return self.report_error(&canary, outcome, "The Canary itself cannot be written", local);
        }
        self.report_error(&canary, dropped, "The finalizer cannot be removed", local)
    }

    /// `None` while a list is under way.
    async fn find_work(self, canary: &Canary, reader: &mut Reader<'_>) -> Result<Option<Work>, Failure> {
        let blocker = strategies::before_observing(self, canary, reader)
            .await
            .map_err(Failure::because("its target cannot be prepared"))?;
        let observed = match blocker {
            Some(blocker) => Err(blocker.into()),
            None => observe::snapshot(self, canary, reader),
        };
        Ok(match observed {
            Ok(snapshot) if takeover::is_due(canary, &snapshot) => Some(Work::TakeOver(Box::new(snapshot))),
            Ok(snapshot) => Some(Work::Advance(Box::new(snapshot))),
            Err(NoSnapshot::Unsynced) => None,
            Err(NoSnapshot::Blocked { blocker, plan }) => Some(match finalizer::NoHandBack::of(self, canary, reader) {
                Some(why) => Work::Delete(why, plan),
                None => Work::Block(blocker, plan),
            }),
        })
    }

    async fn do_work(self, work: Work, canary: &mut Canary, local: &mut LocalState) -> Result<(), Failure> {
        match work {
            Work::Advance(mut snapshot) => self.add_finalizer_and_advance(canary, &mut snapshot, local).await,
            Work::TakeOver(mut snapshot) => takeover::run(self, canary, &mut snapshot, local)
                .await
                .map_err(Failure::because("it cannot be taken over from Flagger")),
            Work::Block(blocker, plan) => Ok(self.block(canary, blocker, plan.as_deref(), local).await?),
            Work::Delete(why, plan) => finalizer::finalize_without_hand_back(self, canary, plan.as_deref(), why)
                .await
                .map_err(Failure::because("it cannot be deleted")),
        }
    }

    /// Gives an error that no status can show one Event while it lasts.
    fn report_error(
        self,
        canary: &Canary,
        outcome: Result<(), ApiError>,
        what: &str,
        local: &mut LocalState,
    ) -> Result<Presence, ApiError> {
        if let Some(api_error) = local.error_to_report(&outcome) {
            self.publish(canary, EventMessage::warning(format!("{what}: {api_error}")));
        }
        outcome.map(|()| Presence::Present)
    }

    /// The finalizer comes before anything that it would have to clean up, but a failure to add it stops no rollback.
    async fn add_finalizer_and_advance(
        self,
        canary: &mut Canary,
        snapshot: &mut Snapshot,
        local: &mut LocalState,
    ) -> Result<(), Failure> {
        converge::hand_back_former_target(self, canary, snapshot)
            .await
            .map_err(Failure::because("its former target cannot be handed back"))?;
        let added = finalizer::add_if_wanted(self, canary).await;
        let goes_on = match &added {
            Ok(was_added) => !was_added,
            Err(api_error) => match api_error.class {
                ErrorClass::Conflict => false,
                ErrorClass::Retriable => snapshot.state.stage != Stage::Unseen,
                ErrorClass::Blocked | ErrorClass::Terminal => true,
            },
        };
        if goes_on {
            self.advance(canary, snapshot, local).await?;
        }
        Ok(added.map(drop)?)
    }

    async fn advance(
        self,
        canary: &mut Canary,
        snapshot: &mut Snapshot,
        local: &mut LocalState,
    ) -> Result<(), Failure> {
        self.resume_state(canary, snapshot, local);
        let earlier_phase = canary.payload().phase;
        let observed = self.observe(canary, snapshot, local).await;
        local.has_stored_last_decision = false;
        let Some(mut observation) = observed.map_err(Failure::because("its objects cannot be checked"))? else {
            return Ok(());
        };

        let decided = self.decide(snapshot, &mut observation).await;
        let decision = decided.map_err(Failure::because("its Rollout cannot be read"))?;
        self.api.permit.set_urgent(decision.is_urgent);
        let decision = self
            .confirm_decision(decision, snapshot, &mut observation, local)
            .await?;

        // From here on, routes are rendered for the cookies and revisions of the new state.
        snapshot.state.clone_from(&decision.state);

        self.record(canary, snapshot, &observation, &decision, local)
            .await
            .inspect_err(|api_error| {
                if api_error.class == ErrorClass::Retriable {
                    local.indeterminate_writes.keep(&decision, earlier_phase);
                }
            })?;
        record::send_events_and_alerts(self, canary, snapshot, &decision, earlier_phase, local);

        tasks::run(self, canary, snapshot, &decision, earlier_phase, local);
        let next_overlap_change = decision
            .state
            .split()
            .and_then(|split| snapshot.app().next_overlap_change(split));
        if let Some(wake) = decision.wake.into_iter().chain(next_overlap_change).min() {
            self.wake_at(wake);
        }
        converge::run(self, canary, snapshot, &decision, local).await;
        Ok(restore::checkpoint::keep(self, canary, snapshot).await?)
    }

    /// Adds to the stored state what this process knows, and has yet to store or report.
    fn resume_state(self, canary: &Canary, snapshot: &mut Snapshot, local: &mut LocalState) {
        if let Some((decision, earlier_phase)) = local.indeterminate_writes.take_if_stored(&snapshot.state) {
            record::send_events_and_alerts(self, canary, snapshot, &decision, earlier_phase, local);
        }
        match local
            .deferred_status
            .as_ref()
            .and_then(|deferred_status| deferred_status.latest(&snapshot.state))
        {
            Some(latest) => snapshot.state = latest,
            None => local.deferred_status = None,
        }
        if local.reverted {
            snapshot.state.revert = None;
        }
        snapshot
            .state
            .limit_stored_waits(self.now, snapshot.plan.rules.warm_up, snapshot.plan.error_tolerance);
    }

    /// `None` if the state was lost, and the Canary is blocked since it cannot be restored.
    async fn observe(
        self,
        canary: &mut Canary,
        snapshot: &mut Snapshot,
        local: &mut LocalState,
    ) -> Result<Option<Observation>, ApiError> {
        // Until its config has been read, a Canary cannot decide on a rollback.
        self.api.permit.set_urgent(
            snapshot.state.is_taking_traffic_back() || snapshot.state.split().is_some_and(Split::exposes_candidate),
        );
        self.confirm_target_if_behind(snapshot).await?;
        snapshot
            .config
            .read_changes(self, canary, &mut local.checksum_cache)
            .await;
        let mut observation = observe::observation(self, canary, snapshot, local);
        if restore::is_due(&snapshot.state, &observation) {
            match restore::run(self, canary, snapshot, &observation).await? {
                Start::Afresh => {}
                Start::From(state) => {
                    snapshot.state = *state;
                    observation = observe::observation(self, canary, snapshot, local);
                }
                Start::Blocked(blocker) => {
                    self.block(canary, blocker, Some(&snapshot.plan), local).await?;
                    return Ok(None);
                }
            }
        }
        observation.secrets = observe::secrets(self, snapshot, &mut local.promoted_entry_read).await;
        if local.was_blocked && !observation.write_is_failing {
            snapshot.state.restart_wait(self.now);
        }
        Ok(Some(observation))
    }

    async fn record(
        self,
        canary: &mut Canary,
        snapshot: &Snapshot,
        observation: &Observation,
        decision: &Decision,
        local: &mut LocalState,
    ) -> Result<(), ApiError> {
        let properties = snapshot.workload().properties();
        let record = snapshot.record(decision.state.clone());
        let tracks_config = self.context.workloads.track_config && properties.tracks_config();
        let write_error = local.write_tracker.write_error();
        let report = Report {
            plan: Some(&snapshot.plan),
            owner: Some(&snapshot.owner),
            state: Some(&decision.state),
            record: Some(&record),
            observation: Some(observation),
            tracked: tracks_config.then_some(&snapshot.config.checksums),
            stale: &snapshot.config.stale,
            holds_edits: self.context.workloads.holds_edits,
            answer: canary.request().map(|(text, _)| answer_to(text, &decision.events)),
            probe: local.tasks.probed(),
            protection: snapshot.protections.status.as_ref(),
            blocker: snapshot
                .blocker()
                .or(write_error.and_then(|write_error| write_error.blocker()))
                .or_else(|| local.promoted_entry_read.as_ref()?.blocker()),
            write_error: write_error.map(|write_error| write_error.message.clone()),
        };
        record::status(self, canary, &report, local).await?;
        local.has_stored_last_decision = true;
        local.was_blocked = observation.write_is_failing;
        local.indeterminate_writes = IndeterminateWrites::default();
        Ok(())
    }

    /// Decides, after confirming the group's state, and reserves a slot for a run that starts.
    async fn decide(self, snapshot: &Snapshot, observation: &mut Observation) -> Result<Decision, ApiError> {
        if let Some(name) = snapshot.state.dropped_by(observation)
            && !observation.suspended
            && !observation.deleting
        {
            let cached = snapshot
                .groups
                .iter()
                .find(|(it, _)| it.name == name)
                .map(|(_, cached)| cached.clone());
            match self
                .confirmed(&ObservedObject::new(self.name.sibling(crd::ROLLOUT, name), cached))
                .await
            {
                Err(api_error) if api_error != ApiError::not_served(crd::ROLLOUT) => return Err(api_error),
                _ => {}
            }
        }
        let slot_request = SlotRequest::canary(self.name, snapshot.state.arrived.unwrap_or(self.now));
        observation.limits.has_no_free_slot = self.context.cache.has_no_free_slot(&slot_request, self.now);
        let decision = decide(&snapshot.state, observation);
        if decision.starts != Some(Starts::Release) || self.context.cache.reserve(slot_request, self.now) {
            return Ok(decision);
        }
        observation.limits.has_no_free_slot = true;
        Ok(decide(&snapshot.state, observation))
    }

    fn publish(self, canary: &Canary, event_message: EventMessage) {
        self.context.events.publish(&canary.event_destination(), event_message);
    }

    /// Changes nothing, and stores the blocker in the status.
    async fn block(
        self,
        canary: &mut Canary,
        blocker: Blocker,
        plan: Option<&Plan>,
        local: &mut LocalState,
    ) -> Result<(), ApiError> {
        local.block();
        let record = canary.readable_record().cloned();
        let unseen = State::default();
        let is_new = canary.status.release.is_none() && serin_takeover::flaggers_hash(&canary.status).is_none();
        let state = record
            .as_ref()
            .map(|record| &record.state)
            .or(is_new.then_some(&unseen));
        if let Some((plan, state)) = plan.zip(state)
            && blocker.reason != Blocker::CONFLICT
        {
            local
                .series(self.context, self.name, plan)
                .show(state, canary.status.stale_configs.len());
        }
        let report = Report {
            plan,
            state,
            record: record.as_ref(),
            blocker: Some(blocker),
            ..Report::default()
        };
        record::status(self, canary, &report, local).await
    }

    fn wake_at(self, time: Timestamp) {
        self.context.waker.after(self.name, self.time_until(time));
    }

    fn time_until(self, time: Timestamp) -> Duration {
        // The next reconciliation rounds its clock down, and must not find that it is early.
        Duration::try_from(time.duration_since(self.context.clock.now())).unwrap_or_default() + Duration::from_millis(1)
    }

    /// Writes a status over the `version` of the object that it was decided on, and returns what that has become.
    async fn put_status(self, kind: Kind, version: &Version, status: impl Serialize) -> Result<Cached, ApiError> {
        let metadata = json!({"name": self.name.name, "resourceVersion": version.as_str()});
        let body = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "status": status});
        let address = self.name.at(kind);
        let reply = self.api.write(&address, Call::PutStatus(address.clone(), body)).await?;
        Ok(self.context.cache.cached(kind, &reply))
    }
}
