//! Limits on stored times and pauses that are so far ahead that the next check would never run.
//!
//! They can come from a leader whose clock ran ahead, or from an edit of the status.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::{Stage, State};

/// How far one leader's clock may be ahead of the next one's.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(300);

/// The longest that a failing backend is left alone, unless the spec tolerates its errors for longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

impl State {
    /// Clamps each stored time and pause to what this spec could have set by `now`.
    pub fn limit_stored_waits(&mut self, now: Timestamp, warm_up: Duration, error_tolerance: Option<Duration>) {
        let limit = |time: &mut Timestamp, latest: Timestamp| {
            if time.duration_since(latest) > MAX_CLOCK_SKEW {
                *time = latest;
            }
        };
        self.findings.pause = self
            .findings
            .pause
            .min(LONGEST_PAUSE.max(error_tolerance.unwrap_or_default()));
        if let Some(since) = self.route.as_mut().and_then(|route| route.since.as_mut()) {
            limit(since, now);
        }
        for since in self.wait_starts() {
            limit(since, now);
        }
        let Stage::Analysing { run, step } = &mut self.stage else {
            return;
        };
        for time in [Some(&mut step.since), step.began.as_mut(), run.exposed_at.as_mut()]
            .into_iter()
            .flatten()
        {
            limit(time, now);
        }
        if let Some(warm_at) = &mut run.warm_at {
            limit(warm_at, now.checked_add(warm_up).unwrap_or(Timestamp::MAX));
        }
    }
}
