//! A member's side of the two-phase commit.

use serde::{Deserialize, Serialize};
use serin_api::Revision;

use super::RunId;
use crate::{Command, Ending, Observation, Run, State, WaitReason, draft::Draft, flow::Waiting};

/// The group that a Canary belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    /// Its name.
    pub group: String,
    /// What it asks, if it has a release under way that this Canary is part of.
    pub assignment: Option<Assignment>,
}

/// What a group asks of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// The run.
    pub run_id: RunId,
    /// What it is to do.
    pub directive: Directive,
}

/// What a member's run is to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Directive {
    /// Its wave has not come.
    Wait,
    /// It may be analysed.
    Start,
    /// It must be promoted.
    Promote,
    /// It will never be promoted.
    Abort {
        /// How it ends.
        ending: Ending,
        /// Whether the later waves have rolled back, so that it may too.
        is_due: bool,
    },
}

/// A run's promise to do as its group decides. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    /// The group's name.
    #[serde(rename = "rollout")]
    pub group: String,
    /// How the run asks to end, if it has failed or been edited since it voted.
    #[serde(rename = "dissent", default, skip_serializing_if = "Option::is_none")]
    pub abort_vote: Option<Ending>,
    /// Whether it has the pods and the route with which it passed, and so waits for nothing but the group.
    #[serde(rename = "awaitsOnlyDecision", default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_only_decision: bool,
}

impl State {
    /// What the group asks of run `number`, which releases `revision`.
    fn directive<'a>(&self, observation: &'a Observation, number: u32, revision: &Revision) -> Option<&'a Directive> {
        let Membership { group, assignment } = observation.membership.as_ref()?;
        let Assignment { run_id, directive } = assignment.as_ref()?;
        let has_voted_elsewhere = self.vote.as_ref().is_some_and(|vote| vote.group != *group);
        (run_id.run == number && run_id.revision == *revision && !has_voted_elsewhere).then_some(directive)
    }

    /// Whether the group has decided on the promotion of `run`.
    pub(crate) fn is_committed(&self, observation: &Observation, run: &Run) -> bool {
        self.directive(observation, run.number, &run.revision) == Some(&Directive::Promote)
    }

    /// The group that the run has voted in, if that group no longer lists it. The run then ends, so a caller whose
    /// cache may be stale must confirm this.
    pub fn dropped_by(&self, observation: &Observation) -> Option<&str> {
        let (vote, run) = self.vote.as_ref().zip(self.run())?;
        self.directive(observation, run.number, &run.revision)
            .is_none()
            .then_some(&vote.group)
    }

    /// Whether the run only waits for its group. A suspended run may still have an edit or a request to act on.
    pub(super) fn awaits_only_group_decision(&self) -> bool {
        self.suspended_since.is_none() && self.vote.as_ref().is_some_and(|vote| vote.awaits_only_decision)
    }

    pub(crate) fn abort_vote(&self) -> Option<&Ending> {
        self.vote.as_ref()?.abort_vote.as_ref()
    }
}

/// The group that decides on the latest run. A return within the rollback window bypasses the group.
pub(crate) fn group<'a>(draft: &Draft<'a>) -> Option<&'a String> {
    if draft.state.has_command(Command::WithinRollbackWindow) {
        return None;
    }
    draft
        .observation
        .membership
        .as_ref()
        .map(|membership| &membership.group)
}

/// What that group asks of run `number`, which releases `revision`.
pub(crate) fn directive<'a>(draft: &Draft<'a>, number: u32, revision: &Revision) -> Option<&'a Directive> {
    group(draft).and(draft.state.directive(draft.observation, number, revision))
}

/// Whether a release of the group includes `revision`, which has failed here before.
pub(crate) fn is_in_group_release(draft: &Draft, revision: &Revision) -> bool {
    directive(draft, draft.state.runs.wrapping_add(1), revision).is_some()
}

/// How run `number` must end now, because its group has aborted it or no longer lists it.
pub(crate) fn ending_by_group(draft: &Draft, number: u32, revision: &Revision) -> Option<Ending> {
    let abort_vote = draft.state.abort_vote().cloned();
    match directive(draft, number, revision) {
        Some(Directive::Abort { ending, is_due }) => abort_vote.or(is_due.then(|| ending.clone())),
        None if draft.state.vote.is_some() => abort_vote.or(Some(Ending::Superseded)),
        _ => None,
    }
}

/// Done once the run's group, if it has one, lists it as a participant.
pub(crate) fn await_participation(draft: &Draft, run: &Run) -> Result<(), Waiting> {
    match group(draft) {
        Some(group) if directive(draft, run.number, &run.revision).is_none() => {
            Err(WaitReason::Wave(group.clone()).into())
        }
        _ => Ok(()),
    }
}
