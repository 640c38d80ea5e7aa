//! When to believe that a permission is missing.

use std::time::Duration;

use tokio::time::Instant;

use crate::ErrorClass;

/// An API server that is starting refuses everyone until it has read its roles and CRDs.
const REFUSAL_DOUBTED_FOR: Duration = Duration::from_secs(10);

/// Whether a resource could be used, which decides how soon a refusal is believed.
#[derive(Clone, Copy)]
pub enum Access {
    /// It has never been used.
    Unproven,
    /// It has been used.
    Granted,
    /// It has been used, and has been refused since this time.
    RefusedSince(Instant),
}

impl Access {
    /// The class by which to handle an error of `class`.
    pub fn weigh(&mut self, class: ErrorClass, now: Instant) -> ErrorClass {
        *self = match (*self, class) {
            (Self::Granted, ErrorClass::Blocked) => Self::RefusedSince(now),
            (Self::RefusedSince(_), other) if other != ErrorClass::Blocked => Self::Granted,
            (unchanged, _) => unchanged,
        };
        match *self {
            Self::RefusedSince(since) if now - since < REFUSAL_DOUBTED_FOR => ErrorClass::Retriable,
            _ => class,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_of_what_was_granted_blocks_only_once_it_has_lasted() {
        let (now, mut access) = (Instant::now(), Access::Granted);
        assert_eq!(Access::Unproven.weigh(ErrorClass::Blocked, now), ErrorClass::Blocked);
        assert_eq!(access.weigh(ErrorClass::Blocked, now), ErrorClass::Retriable);
        assert_eq!(
            access.weigh(ErrorClass::Blocked, now + REFUSAL_DOUBTED_FOR),
            ErrorClass::Blocked
        );

        // Each outage starts the count again.
        access.weigh(ErrorClass::Retriable, now + REFUSAL_DOUBTED_FOR);
        assert_eq!(
            access.weigh(ErrorClass::Blocked, now + 2 * REFUSAL_DOUBTED_FOR),
            ErrorClass::Retriable
        );
    }
}
