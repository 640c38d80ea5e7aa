//! A pod that is not stored as an object.

use std::time::Duration;

/// A pod that was made from a template `T`. `S` is whatever else the caller keeps for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod<T, S> {
    /// What it was made from.
    pub template: T,
    /// When it becomes ready. `None` for never.
    pub ready_at: Option<Duration>,
    /// Whether it was ready when its controller last looked.
    pub is_ready: bool,
    /// The caller's own data.
    pub state: S,
}

impl<T, S> Pod<T, S> {
    /// A pod that its controller has yet to see ready.
    pub fn new(template: T, ready_at: Option<Duration>, state: S) -> Self {
        Self {
            template,
            ready_at,
            is_ready: false,
            state,
        }
    }

    /// Whether it is ready at `now`, whatever its controller has seen.
    pub fn is_ready_at(&self, now: Duration) -> bool {
        self.ready_at.is_some_and(|time| time <= now)
    }

    pub(crate) fn observe(&mut self, now: Duration) {
        self.is_ready = self.is_ready_at(now);
    }
}
