//! Where a release is.

use serde::{Deserialize, Serialize};
use serin_api::Revision;

use super::{Cause, Ending, Run, Step};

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
    /// A new revision waits to begin. `size` is the size that the user asked for along with it.
    Queued {
        number: u32,
        revision: Revision,
        size: Option<u32>,
    },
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
    pub(crate) fn run(&self) -> Option<&Run> {
        match self {
            Self::Unseen
            | Self::Resting { .. }
            | Self::Queued { .. }
            | Self::HandingBack { .. }
            | Self::Terminating => None,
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

/// Why initialization has stalled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stall {
    /// What went wrong.
    pub cause: Cause,
    /// The Canary's generation at the time. An edit is a reason to try again.
    pub generation: i64,
}
