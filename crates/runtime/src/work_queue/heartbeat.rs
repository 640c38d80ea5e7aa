//! Whether work is getting done, for `/healthz`.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// A reconciliation waits only for API calls, each with a deadline of at most 40 seconds. They never add up to this.
const STALLED_AFTER: Duration = Duration::from_secs(1800);

/// When the oldest of the reconciliations under way began.
#[derive(Default)]
pub struct Heartbeat(Mutex<Option<Instant>>);

impl Heartbeat {
    pub(super) fn set(&self, oldest: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = oldest;
    }

    /// For how long a reconciliation has been stuck, if one is. Only a restart would free its key.
    pub fn stuck_for(&self) -> Option<Duration> {
        let oldest = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        oldest.map(|began| began.elapsed()).filter(|age| *age >= STALLED_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reconciliation_that_never_ends_is_a_stall_and_a_long_rest_is_none() {
        let heartbeat = Heartbeat::default();
        heartbeat.set(Some(Instant::now()));
        assert_eq!(heartbeat.stuck_for(), None);
        tokio::time::advance(STALLED_AFTER).await;
        assert_eq!(heartbeat.stuck_for(), Some(STALLED_AFTER));
        heartbeat.set(None);
        tokio::time::advance(STALLED_AFTER).await;
        assert_eq!(heartbeat.stuck_for(), None);
    }
}
