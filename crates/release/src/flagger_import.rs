//! Takeover: building a state from the status that Flagger left.

use serin_api::{Exposure, Percent, Progression, Revision, Rules, Side, Sizing, Split, resources::Phase};

use crate::{Cause, Ending, Observation, Route, Run, Stage, State, Step, progression::split_at};

/// What Flagger's status says, and what was observed of the two sides.
#[derive(Clone, Debug)]
pub struct FlaggerImport {
    /// Its phase.
    pub phase: Phase,
    /// The candidate's share, as the status shows it.
    pub weight: Percent,
    /// The iterations, as the status shows them.
    pub iterations: u32,
    /// The rounds of checks that have failed.
    pub failed_checks: u32,
    /// The revision that the stable side has been given.
    pub stable: Revision,
    /// Flagger's name for the revision that it last started to release.
    pub applied: Revision,
    /// Whether the user's workload still has that revision.
    pub is_current: bool,
}

impl FlaggerImport {
    /// Whether, in this phase and at this weight, Flagger has given the stable side the revision that it last started.
    pub fn has_promoted(phase: Phase, weight: Percent) -> bool {
        matches!(
            phase,
            Phase::Initialized | Phase::Succeeded | Phase::Promoting | Phase::Finalising
        ) || (phase == Phase::Failed && weight == Percent::ALL)
    }

    /// The state that continues from where Flagger stopped, without undoing or repeating a step.
    pub fn state(&self, observation: &Observation) -> State {
        let mut state = State {
            runs: 2,
            promoted: Some(self.stable.clone()),
            size: observation.stable.capacity.size,
            fingerprint: observation.stable.fingerprint.clone(),
            config: observation.config().cloned(),
            ..State::default()
        };
        state.observe_revision(observation);
        // `self.applied` is Flagger's hash, which matches none of serin's revisions. A run of it is therefore
        // superseded, and the user's current template is released.
        let revision = match state.latest() {
            _ if Self::has_promoted(self.phase, self.weight) => &self.stable,
            Some(latest) if self.is_current && *latest != self.stable && self.phase != Phase::Waiting => latest,
            _ => &self.applied,
        };
        let run = self.run(state.runs, revision.clone(), observation);
        state.applied = Some(run.revision.clone());
        let (stage, split) = self.stage(run, observation);
        let is_sticky = observation.rules.exposure == Exposure::Sticky && split.exposes_candidate();
        State {
            stage,
            route: Some(Route { split, since: None }),
            pinned: is_sticky.then_some(state.runs),
            ..state
        }
    }

    fn run(&self, number: u32, revision: Revision, observation: &Observation) -> Run {
        let (stable, candidate) = (observation.stable.capacity.size, observation.candidate.capacity.size);
        let (size, pods) = match observation.candidate.sizing {
            Sizing::Scaled { .. } => (stable, candidate),
            _ => (if candidate > 0 { candidate } else { stable }, 0),
        };
        Run {
            pods,
            failed_checks: self.failed_checks,
            ..Run::new(number, revision, size.max(1))
        }
    }

    fn stage(&self, mut run: Run, observation: &Observation) -> (Stage, Split) {
        let resting = |ending| (Stage::resting(ending), Split::AT_REST);
        let (number, weight, iterations) = self.progress(&observation.rules);
        run.iterations = iterations;
        let step = Step {
            began: None,
            at_promotion_gate: self.phase == Phase::WaitingPromotion,
            ..Step::new(number, weight, observation.now)
        };
        let split = split_at(&observation.rules, &step, Percent::ALL);
        match self.phase {
            Phase::Initialized => resting(Ending::Initialized),
            Phase::Progressing if number == 0 => (Stage::Starting { run }, Split::AT_REST),
            Phase::Progressing | Phase::WaitingPromotion => (Stage::Analysing { run, step }, split),
            Phase::Promoting => (Stage::Promoting { run }, split),
            Phase::Finalising => (Stage::withdrawing(run, Ending::Promoted), Split::AT_REST),
            Phase::Failed if self.weight == Percent::ALL => {
                let cause = Cause::Deadline {
                    side: Side::Stable,
                    detail: "its promotion failed under Flagger".into(),
                };
                (Stage::Stalled { run, cause }, Split::Evacuated)
            }
            Phase::Failed => resting(Ending::Failed(Cause::Rejected("it was rolled back by Flagger".into()))),
            _ => resting(Ending::Promoted),
        }
    }

    /// The step's number and weight, and the iterations. At the promotion gate the status shows less than was reached.
    fn progress(&self, rules: &Rules) -> (u32, Percent, u32) {
        let is_at_gate = self.phase == Phase::WaitingPromotion;
        match &rules.progression {
            Progression::Weighted(steps) => {
                let weights = std::iter::successors(steps.after(Percent::NONE), |weight| steps.after(*weight));
                let weight = if is_at_gate {
                    weights.clone().last().unwrap_or(self.weight)
                } else {
                    self.weight
                };
                let earlier = weights
                    .filter(|earlier| *earlier < weight)
                    .count()
                    .try_into()
                    .unwrap_or(0_u32);
                (if weight == Percent::NONE { 0 } else { earlier + 1 }, weight, 0)
            }
            Progression::BlueGreen(of) | Progression::AbTest(of) => {
                let iterations = if is_at_gate { of.get() } else { self.iterations };
                let has_switched = iterations > of.get() && rules.weights;
                (
                    iterations,
                    if has_switched { Percent::ALL } else { Percent::NONE },
                    iterations,
                )
            }
        }
    }
}
