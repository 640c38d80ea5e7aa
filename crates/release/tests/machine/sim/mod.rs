//! A model of the operator: it stores, converges, runs tasks, and decides only when it has a reason to.

mod audit;
mod drive;
mod jobs;
mod tasks;

use std::{collections::VecDeque, mem, num::NonZeroU32, thread, time::Duration};

use serin_api::{Builtin, CheckFailure, Dip, Exposure, MetricName, Percent, Rules, Side, Steps, Style};
use serin_release::{
    ConfiguredHooks, Decision, Denial, DesiredState, Entry, Gate, Limits, Membership, Observation, PendingReport,
    ReleaseEvent, Stage, State, decide,
};

use self::{audit::Audit, jobs::Jobs, tasks::Tasks};
use crate::{
    cluster::{Cluster, WriteKind},
    deployment::{NEVER, RolloutBehaviour, Time, timestamp},
};

pub const INTERVAL: Time = 10;
pub const DRAIN: Time = 5;
pub const DEADLINE: Time = 60;
pub const ROLLING: RolloutBehaviour = RolloutBehaviour {
    lag: 1,
    startup: 3,
    dip: Dip::Pods(0),
};
pub const RECREATE: RolloutBehaviour = RolloutBehaviour {
    dip: Dip::All,
    ..ROLLING
};
pub const NO_DATA: CheckFailure = CheckFailure::NoData {
    metric: MetricName::Builtin(Builtin::SuccessRate),
};

pub fn weighted(weights: &[i64]) -> Rules {
    Rules {
        steps: Steps::weighted(weights, &[]).unwrap(),
        skip_analysis: false,
        weights: true,
        traffic_mode: serin_api::TrafficMode::Routes,
        exposure: Exposure::Everyone,
        mirror: None,
        interval: Duration::from_secs(INTERVAL),
        warm_up: Duration::ZERO,
        threshold: NonZeroU32::new(2).unwrap(),
        return_step: Percent::ALL,
        lag: serin_api::Lag::WATCHING.with_drain(Duration::from_secs(DRAIN)),
        chosen_drain: None,
        deadline: Duration::from_secs(DEADLINE),
        stable_ready: Percent::ALL,
        candidate_ready: Percent::ALL,
        ceiling: None,
        approvals: Default::default(),
        rollback_window: 0,
        windows: Default::default(),
    }
}

pub fn blue_green(iterations: u32) -> Rules {
    Rules {
        steps: Steps::blue_green(iterations.try_into().unwrap(), Percent::ALL),
        ..weighted(&[100])
    }
}

/// Blue/green with no router, so that the last iteration has no traffic either.
pub fn without_weights(iterations: u32) -> Rules {
    Rules {
        steps: Steps::blue_green(iterations.try_into().unwrap(), Percent::NONE),
        weights: false,
        ..weighted(&[100])
    }
}

pub fn ab_test(iterations: u32) -> Rules {
    Rules {
        steps: Steps::ab_test(iterations.try_into().unwrap()),
        exposure: Exposure::Matching,
        ..weighted(&[100])
    }
}

pub fn mirrored(rules: Rules) -> Rules {
    let steps = match rules.steps.style() {
        Style::Weighted => rules.steps.after_mirror(),
        Style::BlueGreen | Style::AbTest => rules.steps,
    };
    Rules {
        mirror: Some(Percent::ALL),
        steps,
        ..rules
    }
}

/// Writes of one kind that do not go through.
#[derive(Clone, Copy, Debug)]
pub struct FailingWrite {
    pub write_kind: WriteKind,
    pub until: Time,
    /// Whether it is a permanent denial, and not a transient error.
    pub denied: bool,
}

/// All that a restart loses.
#[derive(Default)]
struct LocalState {
    tasks: Tasks,
    written_entry: Option<Entry>,
    reverted: bool,
    denial: Option<Denial>,
    observation: Option<Observation>,
    wake: Option<jiff::Timestamp>,
    retry_at: Option<Time>,
}

pub struct Sim {
    pub cluster: Cluster,
    pub rules: Rules,
    pub generation: i64,
    pub deleting: bool,
    pub hands_back: bool,
    pub suspended: bool,
    pub invalid: bool,
    pub hooks: ConfiguredHooks,
    pub limits: Limits,
    pub membership: Option<Membership>,
    /// The router's objection to every route.
    pub objection: Option<serin_api::Objection>,
    /// Whether a rollback is asked for.
    pub aborting: bool,
    /// The request that has yet to be answered.
    pub request: Option<serin_api::Request>,
    /// Whether rounds of checks come too early to tell.
    pub too_early: bool,
    /// Whether rounds that would pass have too little traffic to tell.
    pub has_low_traffic: bool,
    /// What each round finds.
    pub findings: serin_api::Findings,
    /// Every outcome that was delivered.
    pub reports: Vec<PendingReport>,
    pub jobs: Jobs,
    pub gates: Vec<Gate>,
    pub closed_gates: Vec<Gate>,
    /// The rounds of checks fail from this one on.
    pub failing_from: Option<u32>,
    /// How long a task takes.
    pub latency: Time,
    /// The order of a reconciliation's writes, which rotates by one each time.
    pub write_order: [WriteKind; 8],
    pub failing_writes: Vec<FailingWrite>,
    /// For each coming crash, the writes that go through first and the time until the restart.
    pub crashes: VecDeque<(u32, Time)>,
    pub state: State,
    /// Every state that was stored.
    pub stored: Vec<(Time, State)>,
    pub emitted: Vec<(Time, ReleaseEvent)>,
    /// Every entry that was written.
    pub history: Vec<Entry>,
    local: LocalState,
    down_until: Time,
    audit: Audit,
    trace: Vec<(Time, Observation, Decision)>,
}

impl Sim {
    /// A Canary that has just been created.
    pub fn new(rules: Rules, behaviour: RolloutBehaviour, replicas: u32) -> Self {
        Self {
            cluster: Cluster::new(&rules, behaviour, replicas),
            rules,
            generation: 1,
            deleting: false,
            hands_back: false,
            suspended: false,
            invalid: false,
            hooks: ConfiguredHooks::default(),
            limits: Limits::default(),
            membership: None,
            objection: None,
            aborting: false,
            request: None,
            too_early: false,
            has_low_traffic: false,
            findings: Default::default(),
            reports: vec![],
            jobs: Jobs::default(),
            gates: vec![],
            closed_gates: vec![],
            failing_from: None,
            latency: 1,
            write_order: WriteKind::ALL,
            failing_writes: vec![],
            crashes: VecDeque::new(),
            state: State::default(),
            stored: vec![],
            emitted: vec![],
            history: vec![],
            local: LocalState::default(),
            down_until: 0,
            audit: Audit::default(),
            trace: vec![],
        }
    }

    /// Writes of this `write_kind` fail until `failing_writes` is cleared.
    pub fn fail_writes(&mut self, write_kind: WriteKind, denied: bool) {
        self.failing_writes.push(FailingWrite {
            write_kind,
            until: NEVER,
            denied,
        });
    }

    pub fn restart(&mut self, downtime: Time) {
        self.local = LocalState::default();
        self.down_until = self.cluster.now + downtime;
    }

    /// Lets the operator act, and then moves the clock on by a second.
    pub fn tick(&mut self) {
        self.answer_tasks();
        for reconciles in 0.. {
            let observation = self.observe();
            if !self.has_reason_to_decide(&observation) {
                break;
            }
            assert!(reconciles < 40, "the operator never stops writing");
            self.reconcile(observation);
        }
        self.cluster.tick();
        self.check_ceiling();
    }

    pub fn observe(&self) -> Observation {
        Observation {
            now: timestamp(self.cluster.now),
            rules: self.rules.clone(),
            generation: self.generation,
            deleting: self.deleting,
            hands_back: self.hands_back,
            suspended: self.suspended,
            hooks: self.hooks,
            limits: self.limits.clone(),
            membership: self.membership.clone(),
            invalid: self.invalid,
            was_interrupted: false,
            cannot_confirm_config: false,
            write_is_failing: self.failing_writes.iter().any(|it| !it.denied && it.until == NEVER),
            gates: self.gates.clone(),
            request: self.request.clone(),
            stable: self.cluster.observe_stable(),
            candidate: self.cluster.observe_candidate(),
            secrets: self
                .state
                .promoted
                .as_ref()
                .and_then(|promoted| self.cluster.secret_store.observe_secrets(promoted)),
            route: self.state.split().filter(|split| self.cluster.matches(*split)),
            objection: self.objection.clone(),
            stable_serves_early: false,
            written_entry: self.local.written_entry.clone(),
            denial: self.local.denial.clone(),
            results: self.local.tasks.results.clone(),
            jobs: self.jobs.spec.clone(),
            job_states: self.jobs.states(&self.state),
        }
    }

    fn has_reason_to_decide(&self, observation: &Observation) -> bool {
        let local = &self.local;
        self.cluster.now >= self.down_until
            && (local
                .observation
                .as_ref()
                .is_none_or(|last| !differs_only_in_time(last, observation))
                || local.wake.is_some_and(|wake| wake <= observation.now)
                || local.retry_at.is_some_and(|retry| retry <= self.cluster.now))
    }

    /// The stored state, less a revert that has been carried out.
    fn decided_from(&self) -> State {
        let mut state = self.state.clone();
        state.revert.take_if(|_| self.local.reverted);
        state
    }

    fn reconcile(&mut self, observation: Observation) {
        let decision = decide(&self.decided_from(), &observation);
        self.trace
            .push((self.cluster.now, observation.clone(), decision.clone()));
        self.note_full_size(&decision);
        self.check_decision(&observation, &decision);
        if self.request.take().is_some() || decision.state != self.state {
            self.record_verdicts(&observation, &decision);
            self.record_rotations(&decision);
            self.note_outcomes(&observation, &decision);
            if decision.state.stage == Stage::Terminating && self.state.stage != Stage::Terminating {
                self.cluster.remove_stable_side(self.hands_back);
            }
            self.store(&decision);
            if self.crashes_now() {
                return;
            }
        }
        let (due, local) = (self.cluster.now + self.latency, &mut self.local);
        local.tasks.ask(&decision.tasks, due);
        (local.observation, local.wake) = (Some(observation), decision.wake);
        self.cluster.waives_p1_and_p3 =
            self.state.stage == Stage::Terminating || self.goes_on_past_a_dead_stable_side();
        self.jobs.converge(&self.state);
        self.converge(&decision);
    }

    fn store(&mut self, decision: &Decision) {
        let now = self.cluster.now;
        self.state = serde_json::from_str(&serde_json::to_string(&decision.state).unwrap()).unwrap();
        assert_eq!(self.state, decision.state, "the stored form loses something");
        self.stored.push((now, self.state.clone()));
        self.emitted
            .extend(decision.events.iter().map(|event| (now, event.clone())));
    }

    fn differs(&self, desired: &DesiredState, write_kind: WriteKind) -> bool {
        match write_kind {
            WriteKind::History => desired.history.is_some() && desired.history != self.local.written_entry,
            WriteKind::Revert => desired.reverts,
            _ => self.cluster.differs(desired, write_kind),
        }
    }

    /// Makes the planned writes in any order, since the desired state must be safe whichever of them have been made.
    fn converge(&mut self, decision: &Decision) {
        let (now, desired) = (self.cluster.now, &decision.desired);
        (self.local.denial, self.local.retry_at) = (None, None);
        self.write_order.rotate_left(1);
        for write_kind in self.write_order {
            let is_planned = decision.writes.iter().any(|write| write_kind.is_made_by(write.part));
            if !is_planned || !self.differs(desired, write_kind) {
                continue;
            }
            if let Some(failing) = self
                .failing_writes
                .iter()
                .find(|it| it.write_kind == write_kind && now < it.until)
            {
                self.local.retry_at = Some(now + 2);
                if let Some(run) = self.state.run().filter(|_| failing.denied) {
                    self.local.denial = Some(Denial {
                        run: run.number,
                        message: "denied".into(),
                    });
                }
                continue;
            }
            match write_kind {
                WriteKind::History => {
                    self.local.written_entry = desired.history.clone();
                    self.history.extend(desired.history.clone());
                }
                WriteKind::Revert => {
                    self.cluster.revert(&self.state.revert.as_ref().unwrap().revision);
                    (self.local.reverted, self.local.observation) = (true, None);
                }
                _ => self.cluster.write(desired, write_kind),
            }
            if self.crashes_now() {
                return;
            }
        }
    }

    fn crashes_now(&mut self) -> bool {
        match self.crashes.pop_front() {
            Some((0, downtime)) => {
                self.restart(downtime);
                return true;
            }
            Some((writes, downtime)) => self.crashes.push_front((writes - 1, downtime)),
            None => {}
        }
        false
    }

    /// Ends every injected failure, and opens every gate.
    pub fn clear_failures(&mut self) {
        self.cluster.secret_store.revoked.clear();
        self.cluster.heal(Side::Stable);
        self.cluster.heal(Side::Candidate);
        self.failing_writes.clear();
        self.crashes.clear();
        self.closed_gates.clear();
        (self.failing_from, self.cluster.lacks, self.objection) = (None, None, None);
        (
            self.suspended,
            self.invalid,
            self.aborting,
            self.too_early,
            self.has_low_traffic,
        ) = Default::default();
    }
}

/// A failing test prints the reconciliations that led up to it.
impl Drop for Sim {
    fn drop(&mut self) {
        if thread::panicking() {
            let trace = mem::take(&mut self.trace);
            for (now, observation, decision) in &trace[trace.len().saturating_sub(6)..] {
                let Observation {
                    stable,
                    candidate,
                    route,
                    ..
                } = observation;
                let Decision {
                    state, desired, events, ..
                } = decision;
                let state = serde_json::to_string(state).unwrap();
                eprintln!("{now}: saw {stable:?} {candidate:?} {route:?}");
                eprintln!("  {state}\n  {desired:?} {events:?}");
            }
        }
    }
}

pub fn stage_name(stage: &Stage) -> &'static str {
    match stage {
        Stage::Unseen => "Unseen",
        Stage::Adopting { .. } => "Adopting",
        Stage::Resting { .. } => "Resting",
        Stage::Queued(_) => "Queued",
        Stage::Starting { .. } => "Starting",
        Stage::Analysing { .. } => "Analysing",
        Stage::Promoting { .. } => "Promoting",
        Stage::Stalled { .. } => "Stalled",
        Stage::Restoring { .. } => "Restoring",
        Stage::Returning { .. } => "Returning",
        Stage::Withdrawing { .. } => "Withdrawing",
        Stage::HandingBack { .. } => "HandingBack",
        Stage::Terminating => "Terminating",
    }
}

/// Whether nothing but the time differs.
fn differs_only_in_time(a: &Observation, b: &Observation) -> bool {
    (&a.rules, a.generation, a.deleting, &a.gates) == (&b.rules, b.generation, b.deleting, &b.gates)
        && (a.invalid, a.write_is_failing, a.suspended, a.hands_back)
            == (b.invalid, b.write_is_failing, b.suspended, b.hands_back)
        && (a.hooks, &a.results) == (b.hooks, &b.results)
        && (&a.stable, &a.candidate, a.route, &a.objection) == (&b.stable, &b.candidate, b.route, &b.objection)
        && (&a.limits, &a.membership, &a.secrets) == (&b.limits, &b.membership, &b.secrets)
        && (&a.jobs, &a.job_states) == (&b.jobs, &b.job_states)
        && (&a.written_entry, &a.denial, &a.request) == (&b.written_entry, &b.denial, &b.request)
}
