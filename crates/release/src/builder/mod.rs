//! Builds one decision: the loop that runs the stages, and the helpers that they share.

mod pods;
mod shares;
mod sizing;
mod traffic;

use std::{mem, time::Duration};

use jiff::Timestamp;
use serin_api::{Findings, Revision};

use self::sizing::reserve;
use crate::{
    Cause, CheckId, Command, Decision, DesiredStable, DesiredState, DiagnosisId, Entry, Gate, GateId, GateState,
    Observation, Outcome, PendingReport, ReleaseEvent, Run, Stage, State, Wait, WaitReason, stages,
    state::ObservedRevision,
};

/// More than the longest chain of stages that one observation can justify.
const MAX_STAGES_PER_DECISION: usize = 16;

/// Hooks that hang must not make the status grow without end.
const MAX_PENDING_REPORTS: usize = 8;

/// Decides the next state and the desired state, from the stored `state` and one `observation`.
///
/// Stages that need no wait all run in one call. A release that ends with a newer revision
/// already applied therefore never shows `Succeeded`, which a pipeline would take for the newer one's.
pub fn decide(state: &State, observation: &Observation) -> Decision {
    if observation.suspended && !observation.deleting {
        return suspended(state, observation);
    }
    let mut builder = DecisionBuilder::new(resumed(state, observation.now), observation);
    let mut stage = mem::take(&mut builder.state.stage);
    for _ in 0..MAX_STAGES_PER_DECISION {
        builder.update_secret_state(&mut stage);
        builder.update_full_size(&mut stage);
        builder.begin_stage(&stage);
        builder.update_jobs(&stage);
        let split = builder.state.split();
        match stages::step(&mut builder, stage) {
            Next::Go(next) => stage = next,
            // What a stage waits for depends on the split, so run the stage again when it has changed the split.
            Next::Stay(same) if builder.state.split() != split => stage = same,
            Next::Stay(last) => return builder.finish(last),
        }
    }
    builder.begin_stage(&stage);
    builder.wake_at(observation.now);
    builder.finish(stage)
}

/// A suspended Canary gets no writes, tasks or timers. Its reserve is kept, since the traffic stays where it is.
fn suspended(state: &State, observation: &Observation) -> Decision {
    let mut state = state.clone();
    let mut events = Vec::new();
    if state.suspended_since.is_none() {
        state.suspended_since = Some(observation.now);
        events.push(ReleaseEvent::Suspended);
    }
    state.observe_revision(observation);
    events.extend(state.answer_request(observation));
    let desired = DesiredState {
        reserve: reserve(&state.stage, state.split(), observation.candidate.sizing),
        ..DesiredState::default()
    };
    Decision {
        state,
        desired,
        events,
        ..Decision::default()
    }
}

/// Time spent suspended counts against no deadline.
fn resumed(state: &State, now: Timestamp) -> State {
    let mut state = state.clone();
    if state.suspended_since.is_some() {
        state.jobs.iter_mut().for_each(|job| job.due = None);
        // Require a new round of checks, or the group would take the old result for a current one.
        if let Stage::Analysing { step, .. } = &mut state.stage
            && state.vote.is_some()
        {
            step.passed &= step.number == 0;
        }
    }
    if let Some(since) = state.suspended_since.take()
        && let Some(wait) = &mut state.wait
    {
        wait.since = wait
            .since
            .checked_add(now.duration_since(since))
            .unwrap_or(now)
            .min(now);
    }
    state
}

impl State {
    pub(crate) fn observe_revision(&mut self, observation: &Observation) {
        if let Some(template) = &observation.candidate.template {
            self.observed_revision = Some(ObservedRevision::next(self.observed_revision.as_ref(), template));
        }
    }
}

/// What a stage returns.
pub(crate) enum Next {
    /// The decision is complete, and this stage is stored.
    Stay(Stage),
    /// Run this stage now, and discard the previous stage's desired state.
    Go(Stage),
}

/// The decision so far.
pub(crate) struct DecisionBuilder<'a> {
    pub observation: &'a Observation,
    pub state: State,
    pub desired: DesiredState,
    pub check: Option<CheckId>,
    gate: Option<GateId>,
    diagnose: Option<DiagnosisId>,
    abort: Option<u32>,
    wake: Option<Timestamp>,
    events: Vec<ReleaseEvent>,
    /// The wait that was stored. A stage that waits for the same thing carries it on.
    earlier_wait: Option<Wait>,
}

impl<'a> DecisionBuilder<'a> {
    fn new(mut state: State, observation: &'a Observation) -> Self {
        state.observe_revision(observation);
        let may_have_hooks = observation.hooks.outcome || observation.invalid;
        state
            .pending_reports
            .retain(|report| may_have_hooks && Some(report) != observation.reported.as_ref());
        let earlier_wait = state.wait.take();
        let events = Vec::from_iter(state.answer_request(observation));
        Self {
            observation,
            state,
            desired: DesiredState::default(),
            check: None,
            gate: None,
            diagnose: None,
            abort: None,
            wake: None,
            events,
            earlier_wait,
        }
    }

    /// Resets the desired state to the default for `stage`: the promoted revision exists, and nothing else is touched.
    fn begin_stage(&mut self, stage: &Stage) {
        self.observe_route(stage);
        if !matches!(stage, Stage::Analysing { .. }) {
            self.state.vote = None;
        }
        if !matches!(stage, Stage::Queued { .. }) {
            self.state.arrived = None;
        }
        let size = self.state.size.max(1);
        let stable = self
            .state
            .promoted
            .clone()
            .map(|revision| DesiredStable::Exist { revision, size });
        let reserve = reserve(stage, self.state.split(), self.observation.candidate.sizing);
        self.desired = DesiredState {
            stable: stable.unwrap_or_default(),
            reserve,
            ..DesiredState::default()
        };
        self.lower_reserve_by_moved_replicas(stage);
        self.check = None;
        self.gate = None;
        self.diagnose = None;
        self.abort = None;
        self.wake = None;
        self.state.wait = None;
    }

    fn finish(mut self, mut stage: Stage) -> Decision {
        self.desired.reserve = reserve(&stage, self.state.split(), self.observation.candidate.sizing);
        self.finish_shares(&mut stage);
        self.request_rotation(&stage);
        self.state.stage = stage;
        if !matches!(self.state.stage, Stage::Analysing { .. }) {
            for finding in &mut self.state.findings.checks {
                finding.gathered = None;
                finding.passed_step = None;
            }
        }
        if self.state.stage != Stage::Terminating {
            self.desired.split = self.writable_split();
            if self.state.wait.is_none() && self.state.route.is_some_and(|route| route.since.is_none()) {
                self.wait(self.route_wait_reason());
            }
        }
        let report = if self.observation.hooks.outcome {
            self.state.pending_reports.first().cloned()
        } else {
            None
        };
        let Self {
            state,
            desired,
            events,
            check,
            gate,
            diagnose,
            abort,
            wake,
            ..
        } = self;
        Decision {
            state,
            desired,
            events,
            check,
            gate,
            diagnose,
            abort,
            report,
            wake,
        }
    }

    pub fn emit(&mut self, event: ReleaseEvent) {
        self.events.push(event);
    }

    /// The revision that the user has applied, unless their workload is gone.
    pub fn latest(&self) -> Option<&Revision> {
        self.observation.candidate.template.as_ref().and(self.state.latest())
    }

    /// Increments the run number, and clears the last run's findings, commands and wait. Returns the new number.
    pub fn begin_run(&mut self, revision: &Revision) -> u32 {
        self.state.runs = self.state.runs.wrapping_add(1);
        self.state.applied = Some(revision.clone());
        self.state.findings = Findings::default();
        self.state.commands.clear();
        self.earlier_wait = None;
        self.state.runs
    }

    /// Records that the stable side serves the run's revision, with its current size and template.
    pub fn accept_stable(&mut self, run: &Run) {
        self.state.promote(&run.revision);
        self.state.called_off = None;
        self.state.size = self.observation.stable.capacity.size;
        self.state.fingerprint = self.observation.stable.fingerprint.clone();
    }

    /// Whether the stored state was waiting `on` this.
    pub fn was_waiting(&self, on: &WaitReason) -> bool {
        self.waiting_since(on).is_some()
    }

    /// When the stored wait began, if it was `on` this.
    pub fn waiting_since(&self, on: &WaitReason) -> Option<Timestamp> {
        self.earlier_wait
            .as_ref()
            .filter(|wait| wait.on == *on)
            .map(|wait| wait.since)
    }

    /// Records what the release waits for, and returns when that wait began.
    pub fn wait(&mut self, on: WaitReason) -> Timestamp {
        let since = self.waiting_since(&on).unwrap_or(self.observation.now);
        self.state.wait = Some(Wait { on, since });
        since
    }

    /// Whether `span` has passed since `since`. If not, schedules a wake-up for when it has.
    pub fn elapsed(&mut self, since: Timestamp, span: Duration) -> bool {
        let due = since.checked_add(span).unwrap_or(Timestamp::MAX);
        if self.observation.now < due {
            self.wake_at(due);
        }
        self.observation.now >= due
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    /// Asks for a history entry for `run` with this `outcome`, and returns whether it has been written.
    pub fn request_history_entry(&mut self, run: &Run, outcome: Option<Outcome>) -> bool {
        self.desired.history = Some(Entry {
            run: run.number,
            revision: run.revision.clone(),
            outcome,
        });
        self.observation.written_entry == self.desired.history
    }

    /// Asks for the run's template to be saved in the history, and returns whether it has been.
    ///
    /// `later_waits` are those that can only begin after the save. After a restart, a stored one proves that the
    /// template was saved. Waiting for the history again would lose that wait's start time.
    pub fn save_template(&mut self, run: &Run, later_waits: &[WaitReason]) -> bool {
        if self.observation.written_entry.is_none() && later_waits.iter().any(|wait| self.was_waiting(wait)) {
            return true;
        }
        self.request_history_entry(run, None)
    }

    /// The cause, if one of this run's writes was permanently refused.
    pub fn denial(&self, run: &Run) -> Option<Cause> {
        let denial = self
            .observation
            .denial
            .as_ref()
            .filter(|denial| denial.run == run.number)?;
        Some(Cause::Denied(denial.message.clone()))
    }

    /// The cause, if a person or a hook has asked to roll back run `number`. Unless a person has, polls the hooks.
    pub fn abort_cause(&mut self, number: u32) -> Option<Cause> {
        if self.state.has_command(Command::Abort) {
            return Some(Cause::Requested);
        }
        self.abort = (self.observation.hooks.abort && !self.state.has_command(Command::Skip)).then_some(number);
        let (_, by) = self
            .observation
            .abort
            .as_ref()
            .filter(|(run, _)| Some(*run) == self.abort)?;
        Some(Cause::Aborted(by.clone()))
    }

    /// Queues the outcome of `run` for the hooks, and requests the Jobs that follow a run.
    pub fn queue_report(&mut self, run: &Run, succeeded: bool) {
        self.request_jobs_after(run, succeeded);
        if (self.observation.hooks.outcome || self.observation.invalid)
            && self.state.pending_reports.len() < MAX_PENDING_REPORTS
        {
            self.state.pending_reports.push(PendingReport {
                run: run.number,
                revision: run.revision.clone(),
                succeeded,
            });
        }
    }

    /// The digest of the config that the user's workload now has.
    pub fn config(&self) -> Option<Revision> {
        self.observation.candidate.template.as_ref()?.config.clone()
    }

    /// Whether the release may go through this gate. If not, waits for the approval or polls the hooks.
    pub fn may_pass_gate(&mut self, id: GateId) -> bool {
        // The person is asked first, so that the hooks' answer is recent when it is acted on.
        self.has_approval(id.gate) && self.hooks_allow(id)
    }

    /// Whether `gate` needs no person's approval, or has it. If not, records the wait.
    pub fn has_approval(&mut self, gate: Gate) -> bool {
        let command = match gate {
            Gate::Start => self.observation.rules.approvals.start.then_some(Command::Start),
            Gate::Increase => None,
            Gate::Promotion => self.observation.rules.approvals.promotion.then_some(Command::Promotion),
        };
        command.is_none_or(|command| self.is_approved(gate, command))
    }

    /// Whether the hooks at this gate have opened it. If not, polls them.
    pub fn hooks_allow(&mut self, id: GateId) -> bool {
        if !self.observation.gates.contains(&id.gate) || self.state.has_command(Command::Skip) {
            return true;
        }
        let earlier = match &self.earlier_wait {
            Some(Wait {
                on: WaitReason::Gate { gate, by },
                ..
            }) if *gate == id.gate => Some(by.clone()),
            _ => None,
        };
        let by = match self.observation.gate.as_ref().filter(|(answered, _)| *answered == id) {
            Some((_, GateState::Open)) => return true,
            Some((_, GateState::Closed(by))) => Some(by.clone()),
            None => earlier.clone(),
        };
        self.gate = Some(id);
        if let Some(by) = by {
            if earlier.as_ref() != Some(&by) {
                self.emit(ReleaseEvent::Held(id.gate, by.clone()));
            }
            self.wait(WaitReason::Gate { gate: id.gate, by });
        }
        false
    }

    /// Whether the stored state was waiting for a hook.
    pub fn was_waiting_for_hook(&self) -> bool {
        matches!(
            self.earlier_wait,
            Some(Wait {
                on: WaitReason::Gate { .. },
                ..
            })
        )
    }

    /// Whether this decision found `gate` closed.
    pub fn is_waiting_at_gate(&self, gate: Gate) -> bool {
        matches!(self.state.wait, Some(Wait { on: WaitReason::Gate { gate: at, .. } | WaitReason::Approval(at), .. }) if at == gate)
    }
}
