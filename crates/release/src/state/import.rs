//! Making a state for a release that something other than serin has begun.

use serin_api::{Exposure, Percent, Revision, Rules, Split};

use crate::{Observation, Route, Stage, State, Step, progression};

impl State {
    /// The state of a Canary that has had `runs`, and whose stable side serves `promoted` just as it is observed.
    pub fn with_stable(promoted: Revision, runs: u32, observation: &Observation) -> Self {
        let mut state = Self {
            runs,
            promoted: Some(promoted),
            size: observation.stable.capacity.size,
            fingerprint: observation.stable.fingerprint.clone(),
            config: observation.config().cloned(),
            ..Self::default()
        };
        state.observe_revision(observation);
        state
    }

    /// Puts the last run at `stage`, with a `split` that is not yet known to be in place.
    pub fn resume_at(&mut self, stage: Stage, split: Split, rules: &Rules) {
        self.stage = stage;
        self.route = Some(Route { split, since: None });
        if rules.exposure == Exposure::Sticky && split.exposes_candidate() {
            self.pinned = Some(self.runs);
        }
    }
}

impl Step {
    /// Where traffic goes at this step, if the candidate has the pods for it.
    pub fn split(&self, rules: &Rules) -> Split {
        progression::split_at(rules, self, Percent::ALL)
    }
}
