//! What a group reads of a member's stored state.

use serde::{Deserialize, Serialize};
use serin_api::{Revision, resources::MemberState};

use super::Vote;
use crate::{Cause, Command, Ending, Stage, State};

/// One run of one revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId {
    /// The run's number.
    pub run: u32,
    /// What it releases.
    pub revision: Revision,
}

/// What a group needs to know of a Canary. It changes far less often than the Canary's state.
#[derive(Clone, Debug, PartialEq)]
pub struct RunSummary {
    /// Its latest run.
    pub latest: Option<RunId>,
    /// How far that has got.
    pub progress: Progress,
    /// The run that is to release what its user has applied, unless nothing is left for a group to decide.
    pub change: Option<RunId>,
    /// The revision that its stable side serves.
    pub promoted: Option<Revision>,
    /// Whether a person has asked for its promotion.
    pub is_promotion_requested: bool,
}

/// How far a run has got.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// It has not started.
    Queued,
    /// It has not passed, or its last round since then did not.
    Analysing,
    /// It has passed, and has voted in the named group.
    Passed(String),
    /// It is being promoted.
    Promoting,
    /// Its promotion has stalled.
    Stalled(Box<Cause>),
    /// It is ending without promotion, or asks to. With no cause, that is for an edit.
    Withdrawing(Option<Box<Cause>>),
    /// It has ended, and failed if there is a cause.
    Over(Option<Box<Cause>>),
}

impl RunSummary {
    /// Whether its change starts a group's release. A revision that failed only joins one that another member starts.
    pub fn has_new_change(&self) -> bool {
        let is_same = || self.latest.as_ref().map(|it| &it.revision) == self.change.as_ref().map(|it| &it.revision);
        self.change.is_some() && !(self.failure().is_some() && is_same())
    }

    /// Why its latest run failed.
    pub fn failure(&self) -> Option<&Cause> {
        match &self.progress {
            Progress::Withdrawing(cause) | Progress::Over(cause) => cause.as_deref(),
            _ => None,
        }
    }

    /// Whether it has no run and no change, so that neither a group nor a freeze affects it.
    pub fn is_idle(&self) -> bool {
        self.change.is_none() && matches!(self.progress, Progress::Over(_))
    }

    /// The state that the group's status shows for this member.
    pub fn shown(&self) -> MemberState {
        match &self.progress {
            Progress::Queued => MemberState::Waiting,
            Progress::Analysing => MemberState::Analysing,
            Progress::Passed(_) => MemberState::Passed,
            Progress::Promoting => MemberState::Promoting,
            Progress::Stalled(_) => MemberState::Stalled,
            Progress::Withdrawing(_) => MemberState::RollingBack,
            Progress::Over(_) if self.has_new_change() => MemberState::Waiting,
            Progress::Over(_) if self.change.is_some() => MemberState::Failed,
            Progress::Over(_) => MemberState::Current,
        }
    }
}

impl State {
    /// The summary that a group reads.
    pub fn run_summary(&self) -> RunSummary {
        let latest = self.applied.clone().map(|revision| RunId {
            run: self.runs,
            revision,
        });
        let progress = self.progress();
        let is_initialized = self.promoted.is_some() && !self.stage.is_initializing();
        let next = self.latest().map(|it| RunId {
            run: self.runs.wrapping_add(1),
            revision: it.clone(),
        });
        let unreleased = next
            .clone()
            .filter(|next| Some(&next.revision) != self.promoted.as_ref());
        let change = match &progress {
            _ if !is_initialized => None,
            Progress::Promoting if !self.is_current() => next,
            _ if !self.is_current() => unreleased,
            Progress::Queued | Progress::Analysing | Progress::Passed(_)
                if self.has_command(Command::WithinRollbackWindow) =>
            {
                None
            }
            Progress::Queued | Progress::Analysing | Progress::Passed(_) => latest.clone(),
            Progress::Withdrawing(_) | Progress::Over(Some(_)) => unreleased,
            Progress::Promoting | Progress::Stalled(_) | Progress::Over(None) => None,
        };
        RunSummary {
            latest,
            progress,
            change,
            promoted: self.promoted.clone(),
            is_promotion_requested: self.has_command(Command::Skip),
        }
    }

    fn progress(&self) -> Progress {
        let cause = |ending: &Ending| {
            if let Ending::Failed(it) = ending {
                Some(Box::new(it.clone()))
            } else {
                None
            }
        };
        match (&self.stage, &self.vote) {
            (Stage::Queued(_), _) => Progress::Queued,
            (
                Stage::Analysing { .. },
                Some(Vote {
                    abort_vote: Some(ending),
                    ..
                }),
            ) => Progress::Withdrawing(cause(ending)),
            (Stage::Analysing { step, .. }, Some(vote)) if step.passed && self.awaits_only_group_decision() => {
                Progress::Passed(vote.group.clone())
            }
            (Stage::Starting { .. } | Stage::Analysing { .. }, _) => Progress::Analysing,
            (Stage::Promoting { .. } | Stage::Returning { .. }, _)
            | (
                Stage::Withdrawing {
                    ending: Ending::Promoted | Ending::Skipped,
                    ..
                },
                _,
            ) => Progress::Promoting,
            (Stage::Stalled { cause, .. } | Stage::Restoring { cause, .. }, _) => {
                Progress::Stalled(Box::new(cause.clone()))
            }
            (Stage::Withdrawing { ending, .. }, _) if *ending != Ending::Initialized => {
                Progress::Withdrawing(cause(ending))
            }
            (Stage::Resting { ending, .. }, _) => Progress::Over(cause(ending)),
            _ => Progress::Over(None),
        }
    }
}
