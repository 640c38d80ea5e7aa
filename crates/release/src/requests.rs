//! What people ask of a release. A request that is accepted becomes a [`Command`], which lasts as long as its run.

use serde::{Deserialize, Serialize};

use crate::State;

/// A request that has been accepted for the latest run. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Roll it back.
    Abort,
    /// Run its revision again once it has failed.
    Retry,
    /// It may start.
    Start,
    /// It may go on from the step of this number.
    Step(u32),
    /// It may be promoted.
    Promotion,
    /// It needs no analysis, and passes every gate but its group.
    Skip,
    /// It returns to a revision within the rollback window, and so bypasses its group too.
    #[serde(rename = "Back")]
    WithinRollbackWindow,
    /// Its pods are updated in place although some are down.
    Force,
}

/// What comes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It is carried out now.
    Accepted,
    /// It is carried out when the Canary is resumed.
    Deferred,
    /// It is carried out as far as its group allows.
    Grouped,
    /// The same for an abort of a run that has voted, which its group may have committed to unseen.
    UnlessCommitted,
    /// It names another revision than the latest.
    OtherRevision,
    /// No release is under way.
    NoRelease,
    /// The promotion has begun.
    Promoting,
    /// The release is being ended without promotion.
    Withdrawing,
    /// The revision has not failed.
    NotFailed,
    /// There is nothing to release again: the target is gone, or every pod runs the revision.
    NothingToRetry,
    /// Nothing waits for a person's approval.
    NotAwaited,
}

impl Answer {
    /// Whether the request is carried out, now or later.
    pub fn is_accepted(self) -> bool {
        matches!(
            self,
            Self::Accepted | Self::Deferred | Self::Grouped | Self::UnlessCommitted
        )
    }
}

impl State {
    pub(crate) fn has_command(&self, command: Command) -> bool {
        self.commands.contains(&command)
    }

    pub(crate) fn drop_command(&mut self, command: Command) {
        self.commands.retain(|kept| *kept != command);
    }

    pub(crate) fn add_commands(&mut self, commands: impl IntoIterator<Item = Command>) {
        for command in commands {
            if !self.has_command(command) {
                self.commands.push(command);
            }
        }
    }
}
