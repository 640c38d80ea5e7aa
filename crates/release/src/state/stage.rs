//! Where a release is.

use serde::{Deserialize, Serialize};
use serin_api::{Revision, Stable};

use super::{Cause, Ending, Run, Step};
use crate::Delay;

/// The stages of a release, each with the data that exists only in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "the fields are described by their types and their stage")]
pub enum Stage {
    /// Nothing has been decided yet.
    #[default]
    Unseen,
    /// The stable side is being made from the user's workload, which still serves.
    Adopting { run: Run, stall: Option<Stall> },
    /// No release is under way. `contested` is set once someone has scaled the idle candidate up.
    Resting { ending: Ending, contested: bool },
    /// A new revision waits to begin.
    Queued(QueuedRun),
    /// The candidate's pods are starting.
    Starting { run: Run },
    /// The candidate is checked, step by step.
    Analysing { run: Run, step: Step },
    /// The stable side is updated, after traffic has left it if need be.
    Promoting { run: Run },
    /// The updated stable side missed its deadline, and the candidate carries the traffic.
    Stalled { run: Run, cause: Cause },
    /// The stalled stable side goes back to the promoted revision, which frees the candidate for a fix.
    Restoring { run: Run, cause: Cause },
    /// Traffic returns in steps to the updated stable side.
    Returning { run: Run },
    /// The last traffic leaves the candidate and drains, and its pods stop. Every run ends here.
    Withdrawing {
        run: Run,
        ending: Ending,
        next_size: Option<u32>,
    },
    /// The Canary is being deleted, and the user's workload is brought up to `size` to take the traffic back.
    HandingBack { size: u32 },
    /// The Canary is being deleted, and nothing that it made is needed any more.
    Terminating,
}

impl Stage {
    /// At rest after a run with this `ending`.
    pub fn resting(ending: Ending) -> Self {
        Self::Resting {
            ending,
            contested: false,
        }
    }

    /// The start of the withdrawal of `run`.
    pub fn withdrawing(run: Run, ending: Ending) -> Self {
        Self::Withdrawing {
            run,
            ending,
            next_size: None,
        }
    }

    /// Whether the stable side has yet to take over from the user's workload for the first time.
    pub(crate) fn is_initializing(&self) -> bool {
        match self {
            Self::Adopting { .. } => true,
            Self::Withdrawing { ending, .. } => *ending == Ending::Initialized,
            _ => false,
        }
    }

    /// Whether the last run has been rejected, and is over or ending.
    pub(crate) fn has_failed(&self) -> bool {
        match self {
            Self::Withdrawing { ending, .. } | Self::Resting { ending, .. } => matches!(ending, Ending::Failed(_)),
            _ => false,
        }
    }

    /// Whether a run has started that can still be rolled back, which it cannot once `stable` has its revision.
    pub(crate) fn can_roll_back(&self, stable: &Stable) -> bool {
        match self {
            Self::Starting { .. } | Self::Analysing { .. } => true,
            Self::Promoting { run } => stable.revision.as_ref() != Some(&run.revision),
            _ => false,
        }
    }

    /// The run, from the start of its candidate's pods until its withdrawal.
    pub(crate) fn run_with_candidate_mut(&mut self) -> Option<&mut Run> {
        match self {
            Self::Starting { run }
            | Self::Analysing { run, .. }
            | Self::Promoting { run }
            | Self::Stalled { run, .. }
            | Self::Restoring { run, .. }
            | Self::Returning { run } => Some(run),
            _ => None,
        }
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        match self {
            Self::Unseen | Self::Resting { .. } | Self::Queued(_) | Self::HandingBack { .. } | Self::Terminating => {
                None
            }
            Self::Adopting { run, .. }
            | Self::Starting { run }
            | Self::Analysing { run, .. }
            | Self::Promoting { run }
            | Self::Stalled { run, .. }
            | Self::Restoring { run, .. }
            | Self::Returning { run }
            | Self::Withdrawing { run, .. } => Some(run),
        }
    }
}

/// A run that has yet to start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuedRun {
    /// Its number among the Canary's runs.
    pub number: u32,
    /// What it releases.
    pub revision: Revision,
    /// The size that the user asked for along with that.
    pub size: Option<u32>,
    /// How far it has got, once nothing about the workloads themselves holds it up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<StartProgress>,
}

/// How far a queued run has got towards its start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StartProgress {
    /// It has a place in the queue for a slot.
    Delayed(Delay),
    /// Its start hooks have said no, so it has no place in that queue.
    Refused,
    /// Its gate has opened, and pods with older config are being stopped.
    StoppingPods,
}

/// Why initialization has stalled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stall {
    /// What went wrong.
    pub cause: Cause,
    /// The Canary's generation at the time. An edit is a reason to try again.
    pub generation: i64,
}
