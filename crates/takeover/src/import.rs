//! Building a state from the status that Flagger left.

use serin_api::{Percent, Revision, Rules, Side, Sizing, Split, resources::Phase};

use serin_release::{Cause, Ending, Observation, Run, Stage, State, Step};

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
        // The first run would have been the initialization.
        let mut state = State::with_stable(self.stable.clone(), 2, observation);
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
        state.resume_at(stage, split, &observation.rules);
        state
    }

    fn run(&self, number: u32, revision: Revision, observation: &Observation) -> Run {
        let (stable, candidate) = (observation.stable.capacity.size, observation.candidate.capacity.size);
        let (size, pods) = match observation.candidate.sizing {
            Sizing::Scaled { .. } => (stable, candidate),
            _ => (if candidate > 0 { candidate } else { stable }, 0),
        };
        let mut run = Run::new(number, revision, size.max(1));
        run.pods = pods;
        run.failed_checks = self.failed_checks;
        run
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
        let split = step.split(&observation.rules);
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
        match rules.steps.iterations() {
            None => {
                let weight = match rules.steps.weights().last() {
                    Some(last) if is_at_gate => last,
                    _ => self.weight,
                };
                let earlier = rules
                    .steps
                    .weights()
                    .filter(|earlier| *earlier < weight)
                    .count()
                    .try_into()
                    .unwrap_or(0_u32);
                (if weight == Percent::NONE { 0 } else { earlier + 1 }, weight, 0)
            }
            Some(of) => {
                let iterations = if is_at_gate { of } else { self.iterations };
                let has_switched = iterations > of && rules.weights;
                (
                    iterations,
                    if has_switched { Percent::ALL } else { Percent::NONE },
                    iterations,
                )
            }
        }
    }
}
