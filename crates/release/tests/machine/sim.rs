//! The operator: it stores, converges, runs errands, and decides only when it has a reason to.

use std::{collections::VecDeque, mem, num::NonZeroU32, thread, time::Duration};

use serin_api::{
    Builtin, Capabilities, CheckFailure, Dip, Percent, Revision, Rules, Side, Split, Steps, Strategy, Verdict,
    resources::Phase,
};
use serin_release::{
    Announcement, Cause, CheckId, Decision, Denial, DiagnosisId, Ending, Entry, Gate, GateId, GateState, Observation,
    Obstacle, Outcome, Stage, State, World, decide,
};

use crate::{
    cluster::{Cluster, Part, v},
    deployment::{NEVER, Pace, Time, timestamp},
};

pub const INTERVAL: Time = 10;
pub const DRAIN: Time = 5;
pub const DEADLINE: Time = 60;
pub const ROLLING: Pace = Pace { lag: 1, startup: 3, dip: Dip::Pods(0) };
pub const RECREATE: Pace = Pace { dip: Dip::All, ..ROLLING };
pub const NO_DATA: CheckFailure = CheckFailure::NoData { metric: Builtin::SuccessRate };

/// Longer than any release that has nothing in its way.
const HANG: Time = 1000;

pub fn weighted(weights: &[i64]) -> Rules {
    Rules {
        strategy: Strategy::Weighted(Steps::new(weights).unwrap()),
        skip_analysis: false,
        router: Capabilities { weights: true },
        interval: Duration::from_secs(INTERVAL),
        threshold: NonZeroU32::new(2).unwrap(),
        return_step: Percent::ALL,
        drain: Duration::from_secs(DRAIN),
        deadline: Duration::from_secs(DEADLINE),
        stable_ready: Percent::ALL,
        candidate_ready: Percent::ALL,
        ceiling: None,
    }
}

pub fn blue_green(iterations: u32) -> Rules {
    Rules { strategy: Strategy::BlueGreen(iterations.try_into().unwrap()), ..weighted(&[100]) }
}

/// Writes of one part that do not go through.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub part: Part,
    pub until: Time,
    /// Whether it is a denial, and not an error that may pass.
    pub denied: bool,
}

/// Work done aside from the pass. Its answer stays in view after the question has moved on.
struct Errand<Id, Answer> {
    asked: Option<(Id, Time)>,
    answer: Option<(Id, Answer)>,
}

impl<Id, Answer> Default for Errand<Id, Answer> {
    fn default() -> Self {
        Self { asked: None, answer: None }
    }
}

impl<Id: Copy + PartialEq, Answer> Errand<Id, Answer> {
    fn ask(&mut self, id: Option<Id>, due: Time) {
        self.asked = id.map(|id| self.asked.filter(|asked| asked.0 == id).unwrap_or((id, due)));
    }

    fn answer(&mut self, now: Time, answer: impl FnOnce(Id) -> Answer) {
        if let Some((id, _)) = self.asked.filter(|(_, due)| *due <= now) {
            self.answer = Some((id, answer(id)));
        }
    }
}

/// All that a restart loses.
#[derive(Default)]
struct Memory {
    check: Errand<CheckId, Verdict>,
    gate: Errand<GateId, GateState>,
    diagnosis: Errand<DiagnosisId, Option<String>>,
    recorded: Option<Entry>,
    denial: Option<Denial>,
    seen: Option<Observation>,
    wake: Option<jiff::Timestamp>,
    retry_at: Option<Time>,
}

pub struct Sim {
    pub cluster: Cluster,
    pub rules: Rules,
    pub generation: i64,
    pub deleting: bool,
    pub invalid: bool,
    pub gates: Vec<Gate>,
    pub closed: Vec<Gate>,
    /// The rounds of checks fail from this one on.
    pub failing_from: Option<u32>,
    /// How long an errand takes.
    pub latency: Time,
    /// The order of a pass's writes, which turns by one with every pass.
    pub order: [Part; 6],
    pub refusals: Vec<Refusal>,
    /// For each coming crash, the writes that go through first and the time until the restart.
    pub crashes: VecDeque<(u32, Time)>,
    pub state: State,
    /// Every state that was stored.
    pub stored: Vec<(Time, State)>,
    pub said: Vec<(Time, Announcement)>,
    memory: Memory,
    down_until: Time,
    /// The run whose last round passed, and what its pods were told to run at the time.
    evidence: Option<(u32, Revision)>,
    trace: Vec<(Time, Observation, Decision)>,
}

impl Sim {
    /// A Canary that has just been created.
    pub fn new(rules: Rules, pace: Pace, replicas: u32) -> Self {
        Self {
            cluster: Cluster::new(&rules, pace, replicas),
            rules,
            generation: 1,
            deleting: false,
            invalid: false,
            gates: vec![],
            closed: vec![],
            failing_from: None,
            latency: 1,
            order: Part::ALL,
            refusals: vec![],
            crashes: VecDeque::new(),
            state: State::default(),
            stored: vec![],
            said: vec![],
            memory: Memory::default(),
            down_until: 0,
            evidence: None,
            trace: vec![],
        }
    }

    /// Four pods serve `v1`, and nothing has been said yet.
    pub fn initialized(rules: Rules, pace: Pace) -> Self {
        let mut sim = Self::new(rules, pace, 4);
        sim.settle();
        assert_eq!(sim.state.phase(), Phase::Initialized);
        sim.stored.clear();
        sim.said.clear();
        sim
    }

    /// As `initialized`, with `v2` just applied.
    pub fn releasing(rules: Rules, pace: Pace) -> Self {
        let mut sim = Self::initialized(rules, pace);
        sim.cluster.edit(v(2));
        sim
    }

    /// `v2` has passed, and the stable side's pods for it do not start.
    pub fn stalled(pace: Pace) -> Self {
        let mut sim = Self::releasing(weighted(&[50]), pace);
        sim.cluster.stick(Side::Stable, NEVER);
        sim.reach("Stalled");
        sim
    }

    /// Writes of `part` fail until the refusals are cleared.
    pub fn refuse(&mut self, part: Part, denied: bool) {
        self.refusals.push(Refusal { part, until: NEVER, denied });
    }

    pub fn restart(&mut self, downtime: Time) {
        self.memory = Memory::default();
        self.down_until = self.cluster.now + downtime;
    }

    /// Lets the operator act, and then moves the clock on by a second.
    pub fn tick(&mut self) {
        self.answer_errands();
        for passes in 0.. {
            let seen = self.observe();
            if !self.has_reason_to_decide(&seen) {
                break;
            }
            assert!(passes < 40, "the operator never stops writing");
            self.pass(seen);
        }
        self.cluster.tick();
    }

    pub fn run_for(&mut self, seconds: Time) {
        (0..seconds).for_each(|_| self.tick());
    }

    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let limit = self.cluster.now + HANG;
        while !done(self) {
            assert!(self.cluster.now < limit, "hangs in {:?}", self.state);
            self.tick();
        }
    }

    #[track_caller]
    pub fn reach_weight(&mut self, weight: u32) {
        self.run_until(|sim| sim.cluster.routed == Some(weight.into()));
    }

    #[track_caller]
    pub fn reach(&mut self, stage: &str) {
        self.run_until(|sim| stage_name(&sim.state.stage) == stage);
    }

    /// Runs until the release is at rest and the operator has nothing left to do.
    #[track_caller]
    pub fn settle(&mut self) {
        self.run_until(|sim| {
            matches!(sim.state.stage, Stage::Resting { .. })
                && sim.memory.retry_at.is_none()
                && sim.memory.seen.as_ref().is_some_and(|last| is_same(last, &sim.observe()))
        });
    }

    pub fn observe(&self) -> Observation {
        Observation {
            now: timestamp(self.cluster.now),
            rules: self.rules.clone(),
            generation: self.generation,
            deleting: self.deleting,
            hands_back: false,
            suspended: false,
            listeners: Default::default(),
            abort: None,
            reported: None,
            invalid: self.invalid,
            hindered: self.refusals.iter().any(|it| !it.denied && it.until == NEVER),
            gates: self.gates.clone(),
            stable: self.cluster.stable_view(),
            candidate: self.cluster.candidate_view(),
            route: self.state.split().filter(|split| self.cluster.matches(*split)),
            recorded: self.memory.recorded.clone(),
            denial: self.memory.denial.clone(),
            verdict: self.memory.check.answer.clone(),
            gate: self.memory.gate.answer.clone(),
            diagnosis: self.memory.diagnosis.answer.clone(),
        }
    }

    pub fn announcements(&self) -> Vec<Announcement> {
        self.said.iter().map(|(_, said)| said.clone()).collect()
    }

    pub fn endings(&self) -> Vec<Ending> {
        let ending = |said| if let Announcement::Ended(it) = said { Some(it) } else { None };
        self.announcements().into_iter().filter_map(ending).collect()
    }

    pub fn waits_on(&self) -> Option<Obstacle> {
        self.state.wait.clone().map(|wait| wait.on)
    }

    /// When `announcement` was made, which must have been once.
    #[track_caller]
    pub fn time_of(&self, announcement: &Announcement) -> Time {
        let times: Vec<_> = self.said.iter().filter(|(_, said)| said == announcement).collect();
        assert_eq!(times.len(), 1, "{announcement:?} in {:?}", self.said);
        times[0].0
    }

    /// The phases and weights that users saw, without repeats.
    pub fn statuses(&self) -> Vec<(Phase, u32)> {
        let mut statuses: Vec<_> = self.stored.iter().map(|(_, state)| (state.phase(), state.weight().get())).collect();
        statuses.dedup();
        statuses
    }

    /// Settles, and requires that `version` alone serves, with the candidate at zero and released.
    #[track_caller]
    pub fn ends(&mut self, phase: Phase, version: &Revision) {
        self.settle();
        let (stable, target) = (self.cluster.stable.as_ref(), self.cluster.candidate.as_ref());
        assert_eq!((self.state.phase(), self.state.promoted.as_ref()), (phase, Some(version)));
        assert!(stable.is_some_and(|stable| stable.runs_only(version)));
        assert!(target.is_none_or(|target| target.size == 0 && target.hold.is_none()));
        assert!(self.cluster.matches(Split::AT_REST));
    }

    fn answer_errands(&mut self) {
        let (now, memory) = (self.cluster.now, &mut self.memory);
        memory.check.answer(now, |id| match self.failing_from {
            Some(round) if id.round >= round => Verdict::Fail(NO_DATA),
            _ => Verdict::Pass,
        });
        memory.gate.answer(now, |id| match self.closed.contains(&id.gate) {
            true => GateState::Closed("hook".into()),
            false => GateState::Open,
        });
        memory.diagnosis.answer(now, |_| Some("ImagePullBackOff".into()));
    }

    fn has_reason_to_decide(&self, seen: &Observation) -> bool {
        let memory = &self.memory;
        self.cluster.now >= self.down_until
            && (memory.seen.as_ref().is_none_or(|last| !is_same(last, seen))
                || memory.wake.is_some_and(|wake| wake <= seen.now)
                || memory.retry_at.is_some_and(|retry| retry <= self.cluster.now))
    }

    fn pass(&mut self, seen: Observation) {
        let decision = decide(&self.state, &seen);
        self.trace.push((self.cluster.now, seen.clone(), decision.clone()));
        self.check_decision(&seen, &decision);
        if decision.state != self.state {
            self.weigh_evidence(&seen, &decision);
            self.store(&decision);
            if self.crashes_now() {
                return;
            }
        }
        let (due, memory) = (self.cluster.now + self.latency, &mut self.memory);
        memory.check.ask(decision.check, due);
        memory.gate.ask(decision.gate, due);
        memory.diagnosis.ask(decision.diagnose, due);
        (memory.seen, memory.wake) = (Some(seen), decision.wake);
        self.cluster.waived = self.goes_on_past_a_dead_stable_side();
        self.converge(&decision.world);
    }

    /// With a ready threshold of zero, two things may send traffic to a stable side that is down:
    /// making way for a fix, and repairing a step's route.
    fn goes_on_past_a_dead_stable_side(&self) -> bool {
        let stable = self.cluster.stable_view();
        let goes_on = match (&self.state.stage, &self.cluster.candidate) {
            (Stage::Withdrawing { run, ending, .. }, Some(target)) => {
                Outcome::from(ending) != Outcome::Promoted
                    && target.template != run.revision
                    && Some(&target.template) != stable.revision.as_ref()
            }
            (Stage::Analysing { .. }, _) => self.cluster.drifted,
            _ => false,
        };
        goes_on && self.rules.stable_ready == Percent::NONE && stable.capacity.ready == 0
    }

    fn check_decision(&self, seen: &Observation, decision: &Decision) {
        let Decision { state, world, announcements, check, gate, diagnose, wake, .. } = decision;
        let finished = match &state.stage {
            Stage::Adopting { stall: Some(stall), .. } => matches!(stall.cause, Cause::Denied(_)),
            stage => matches!(stage, Stage::Resting { .. } | Stage::Terminating),
        };
        let errand = check.is_some() || gate.is_some() || diagnose.is_some();
        let wish = Part::ALL.into_iter().any(|part| self.differs(world, part));
        assert!(finished || wake.is_some() || errand || wish || state.wait.is_some(), "P4: silent");
        assert!(wake.is_none_or(|wake| wake > seen.now), "a wake that is due is a busy loop");
        assert!(*state != self.state || announcements.is_empty(), "it would be announced again");
        let quiet = Decision { announcements: vec![], ..decision.clone() };
        assert_eq!(decide(state, seen), quiet, "deciding again is not stable");
        if let (Phase::Succeeded, Some(target)) = (state.phase(), &self.cluster.candidate) {
            assert!(state.is_current(), "success is claimed for an earlier template");
            assert_eq!(seen.stable.revision.as_ref(), Some(&target.template), "a false success");
        }
    }

    /// Tells the monitor what passed, from the verdicts and the pods and not from what the state claims.
    fn weigh_evidence(&mut self, seen: &Observation, decision: &Decision) {
        let target = self.cluster.candidate.as_ref();
        let version = target.map(|target| target.version().clone());
        if let (Some(run), Some((id, verdict))) = (self.state.run(), &seen.verdict)
            && *id == (CheckId { run: run.number, round: run.rounds })
        {
            let passed = version.clone().filter(|_| *verdict == Verdict::Pass);
            self.evidence = passed.map(|version| (id.run, version));
        }
        if decision.announcements.contains(&Announcement::Promoting) {
            let analysed = self.evidence.clone().filter(|(run, _)| *run == self.state.runs);
            let excused = version.filter(|_| self.rules.skip_analysis);
            if let Some(version) = analysed.map(|(_, version)| version).or(excused) {
                self.cluster.monitor.passed(version);
            }
        }
    }

    fn store(&mut self, decision: &Decision) {
        let now = self.cluster.now;
        self.state = serde_json::from_str(&serde_json::to_string(&decision.state).unwrap()).unwrap();
        assert_eq!(self.state, decision.state, "the stored form loses something");
        self.stored.push((now, self.state.clone()));
        self.said.extend(decision.announcements.iter().map(|said| (now, said.clone())));
    }

    fn differs(&self, world: &World, part: Part) -> bool {
        match part {
            Part::History => world.history.is_some() && world.history != self.memory.recorded,
            _ => self.cluster.differs(world, part),
        }
    }

    fn converge(&mut self, world: &World) {
        let now = self.cluster.now;
        (self.memory.denial, self.memory.retry_at) = (None, None);
        self.order.rotate_left(1);
        for part in self.order {
            if !self.differs(world, part) {
                continue;
            }
            if let Some(refusal) = self.refusals.iter().find(|it| it.part == part && now < it.until) {
                self.memory.retry_at = Some(now + 2);
                if let Some(run) = self.state.run().filter(|_| refusal.denied) {
                    self.memory.denial = Some(Denial { run: run.number, message: "denied".into() });
                }
                continue;
            }
            match part {
                Part::History => self.memory.recorded = world.history.clone(),
                _ => self.cluster.write(world, part),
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

    /// Ends every fault, and opens every gate.
    pub fn calm(&mut self) {
        self.cluster.heal(Side::Stable);
        self.cluster.heal(Side::Candidate);
        self.refusals.clear();
        self.crashes.clear();
        self.closed.clear();
        self.failing_from = None;
    }
}

/// A failing test shows the passes that led up to it.
impl Drop for Sim {
    fn drop(&mut self) {
        if thread::panicking() {
            let trace = mem::take(&mut self.trace);
            for (now, seen, decision) in &trace[trace.len().saturating_sub(6)..] {
                let Observation { stable, candidate, route, .. } = seen;
                let Decision { state, world, announcements, .. } = decision;
                let state = serde_json::to_string(state).unwrap();
                eprintln!("{now}: saw {stable:?} {candidate:?} {route:?}");
                eprintln!("  {state}\n  {world:?} {announcements:?}");
            }
        }
    }
}

pub fn stage_name(stage: &Stage) -> &'static str {
    match stage {
        Stage::Unseen => "Unseen",
        Stage::Adopting { .. } => "Adopting",
        Stage::Resting { .. } => "Resting",
        Stage::Queued { .. } => "Queued",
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
fn is_same(a: &Observation, b: &Observation) -> bool {
    (&a.rules, a.generation, a.deleting, &a.gates) == (&b.rules, b.generation, b.deleting, &b.gates)
        && (a.invalid, a.hindered) == (b.invalid, b.hindered)
        && (&a.stable, &a.candidate, a.route) == (&b.stable, &b.candidate, b.route)
        && (&a.recorded, &a.denial) == (&b.recorded, &b.denial)
        && (&a.verdict, &a.gate, &a.diagnosis) == (&b.verdict, &b.gate, &b.diagnosis)
}
