//! When a watch's errors are worth reporting, and how long to wait after each.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Access, ErrorClass, backoff};

/// Errors that last this long are reported. A restart of the API server, or a few 429s, takes less.
const PATIENCE: Duration = Duration::from_secs(10);

/// How one watch has fared since it last made progress.
pub(super) struct Health {
    errors: u32,
    /// When the first of the attempts that failed began.
    failing_since: Option<Instant>,
    access: Access,
}

impl Health {
    pub fn new() -> Self {
        Self {
            errors: 0,
            failing_since: None,
            access: Access::Unproven,
        }
    }

    /// Notes an error of an attempt that `began` then. Returns the class by which to handle it.
    pub fn failed(&mut self, class: ErrorClass, began: Instant) -> ErrorClass {
        self.errors = self.errors.saturating_add(1);
        self.failing_since.get_or_insert(began);
        self.access.weigh(class, Instant::now())
    }

    /// Returns whether it had been failing.
    pub fn worked(&mut self) -> bool {
        let had_errors = self.errors > 0;
        *self = Self {
            access: Access::Granted,
            ..Self::new()
        };
        had_errors
    }

    pub fn is_first_error(&self) -> bool {
        self.errors == 1
    }

    pub fn has_lasted(&self) -> bool {
        self.failing_since.is_some_and(|since| since.elapsed() >= PATIENCE)
    }

    /// No change is seen until the watch is back, so an outage is probed often. A missing CRD or permission can last
    /// for good.
    pub fn pause(&self, class: ErrorClass) -> Duration {
        let longest = Duration::from_secs(if class == ErrorClass::Blocked { 30 } else { 4 });
        backoff::doubled(Duration::from_millis(250), self.errors, longest)
    }
}
