//! Whether work is getting done, for `/healthz`.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// A pass waits only for API calls, and each of those has a deadline of seconds. An outage never adds up to this.
const STALLED_AFTER: Duration = Duration::from_secs(600);

/// When the oldest of the passes under way began.
#[derive(Default)]
pub(crate) struct Heartbeat(Mutex<Option<Instant>>);

impl Heartbeat {
    pub(super) fn set(&self, oldest: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = oldest;
    }

    /// For how long a pass has been stuck, if one is. Only a restart would free its Canary.
    pub fn stall(&self) -> Option<Duration> {
        let oldest = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        oldest.map(|began| began.elapsed()).filter(|age| *age >= STALLED_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pass_that_never_ends_is_a_stall_and_a_long_rest_is_none() {
        let heartbeat = Heartbeat::default();
        heartbeat.set(Some(Instant::now()));
        assert_eq!(heartbeat.stall(), None);
        tokio::time::advance(STALLED_AFTER).await;
        assert_eq!(heartbeat.stall(), Some(STALLED_AFTER));
        heartbeat.set(None);
        tokio::time::advance(STALLED_AFTER).await;
        assert_eq!(heartbeat.stall(), None);
    }
}
