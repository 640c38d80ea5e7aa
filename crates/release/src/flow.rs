//! What an operation of the state machine returns: done, wait or fail. `?` chains operations, and stops at the first
//! that is not done.

use jiff::Timestamp;

use crate::{Cause, Stage, Timer, WaitReason};

/// The result of an operation that can fail the run. One that cannot returns `Result<T, Waiting>`.
pub(crate) type Flow<T = ()> = Result<T, Halt>;

/// Why an operation is not done.
pub(crate) enum Halt {
    Wait(Waiting),
    Fail(Cause),
}

/// An operation's wait. The default has nothing to report, and lasts until the observation changes.
#[derive(Default)]
#[must_use]
pub(crate) struct Waiting {
    /// What users are told. No stage or write depends on it.
    pub reason: Option<WaitReason>,
    /// The timer that runs meanwhile. Any other is dropped.
    pub timer: Option<Timer>,
    /// When to decide again even if nothing changes.
    pub until: Option<Timestamp>,
}

/// What a stage returns.
#[must_use]
pub(crate) enum Next {
    /// The decision is complete, and this stage is stored.
    Stay(Stage, Waiting),
    /// Run this stage now, and discard the previous stage's desired state.
    Go(Stage),
}

impl Waiting {
    /// The same wait, which also ends at `time`.
    pub fn until(self, time: Option<Timestamp>) -> Self {
        Self {
            until: self.until.into_iter().chain(time).min(),
            ..self
        }
    }

    /// Both waits at once. Where each has a reason or a timer, this one's is kept.
    pub fn or(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        let both = Self {
            reason: self.reason.or(other.reason),
            timer: self.timer.or(other.timer),
            until: self.until,
        };
        both.until(other.until)
    }
}

impl From<WaitReason> for Waiting {
    fn from(reason: WaitReason) -> Self {
        Self {
            reason: Some(reason),
            ..Self::default()
        }
    }
}

impl From<Timer> for Waiting {
    fn from(timer: Timer) -> Self {
        Self {
            reason: Some(timer.on.into()),
            timer: Some(timer),
            until: None,
        }
    }
}

impl<T: Into<Waiting>> From<T> for Halt {
    fn from(waiting: T) -> Self {
        Self::Wait(waiting.into())
    }
}
