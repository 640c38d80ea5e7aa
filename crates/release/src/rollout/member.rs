//! A member's side of the commit.

use serde::{Deserialize, Serialize};
use serin_api::Revision;

use super::Attempt;
use crate::{Ending, Observation, Obstacle, Order, Run, State, pass::Pass};

/// The Rollout that a Canary answers to.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    /// Its name.
    pub rollout: String,
    /// What it asks, if it has a release under way that this Canary is part of.
    pub call: Option<Call>,
}

/// What a Rollout asks of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The run.
    pub attempt: Attempt,
    /// What it is to do.
    pub cue: Cue,
}

/// What a member's run is to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Cue {
    /// Its wave has not come.
    Wait,
    /// It may be analysed.
    Start,
    /// It must be promoted.
    Promote,
    /// It will never be promoted.
    Recall {
        /// How it ends.
        ending: Ending,
        /// Whether the waves after its own have gone.
        is_due: bool,
    },
}

/// A run's promise to do as its Rollout decides. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pledge {
    /// The Rollout's name.
    pub rollout: String,
    /// How the run would have ended since, had it been free to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dissent: Option<Ending>,
}

impl State {
    /// What the Rollout asks of run `number`, which releases `revision`.
    fn cue<'a>(&self, seen: &'a Observation, number: u32, revision: &Revision) -> Option<&'a Cue> {
        let Membership { rollout, call } = seen.membership.as_ref()?;
        let Call { attempt, cue } = call.as_ref()?;
        let is_pledged_elsewhere = self.pledge.as_ref().is_some_and(|pledge| pledge.rollout != *rollout);
        (attempt.run == number && attempt.revision == *revision && !is_pledged_elsewhere).then_some(cue)
    }

    /// Whether the Rollout has decided on the promotion of `run`.
    pub(crate) fn is_committed(&self, seen: &Observation, run: &Run) -> bool {
        self.cue(seen, run.number, &run.revision) == Some(&Cue::Promote)
    }

    /// The Rollout that the run is pledged to, if that no longer knows of it. The run then ends, so a caller whose view
    /// may be old must confirm this.
    pub fn forsaken_by(&self, seen: &Observation) -> Option<&str> {
        let (pledge, run) = self.pledge.as_ref().zip(self.run())?;
        self.cue(seen, run.number, &run.revision).is_none().then_some(&pledge.rollout)
    }

    /// Whether it has the pods and the route with which it passed, and nothing is in store for when it is resumed.
    pub(super) fn awaits_only_the_verdict(&self) -> bool {
        self.suspended_since.is_none() && self.wait.as_ref().is_some_and(|wait| matches!(wait.on, Obstacle::Verdict(_)))
    }

    pub(crate) fn dissent(&self) -> Option<&Ending> {
        self.pledge.as_ref()?.dissent.as_ref()
    }
}

impl<'a> Pass<'a> {
    /// The Rollout that has a say in the latest run. A return within the rollback window waits for none.
    pub fn rollout(&self) -> Option<&'a String> {
        self.seen.membership.as_ref().filter(|_| !self.state.has(Order::Back)).map(|membership| &membership.rollout)
    }

    pub fn cue(&self, number: u32, revision: &Revision) -> Option<&'a Cue> {
        self.rollout().and(self.state.cue(self.seen, number, revision))
    }

    /// Whether a release of the Rollout includes `revision`, which has failed here before.
    pub fn is_summoned(&self, revision: &Revision) -> bool {
        self.cue(self.state.runs.wrapping_add(1), revision).is_some()
    }

    /// How run `number` must end now, by its Rollout's decision or for want of one.
    pub fn recalled(&self, number: u32, revision: &Revision) -> Option<Ending> {
        let dissent = self.state.dissent().cloned();
        match self.cue(number, revision) {
            Some(Cue::Recall { ending, is_due }) => dissent.or(is_due.then(|| ending.clone())),
            None if self.state.pledge.is_some() => dissent.or(Some(Ending::Superseded)),
            _ => None,
        }
    }

    /// Whether the run has a Rollout that has yet to take it in. If so, that is waited for.
    pub fn awaits_seat(&mut self, run: &Run) -> bool {
        let absent = self.rollout().filter(|_| self.cue(run.number, &run.revision).is_none());
        absent.map(|rollout| self.wait(Obstacle::Wave(rollout.clone()))).is_some()
    }
}
