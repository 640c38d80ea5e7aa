//! Reading the status that Flagger left.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::resources::{CanaryStatus, Phase};

/// Flagger's hash of the revision that it last began to release, if `status` is still Flagger's.
pub fn flaggers_hash(status: &CanaryStatus) -> Option<&str> {
    if status.release.is_some() {
        return None;
    }
    let is_flaggers = |hash: &&str| !hash.is_empty() && hash.bytes().all(|byte| byte.is_ascii_alphanumeric());
    status.last_applied_spec.as_deref().filter(is_flaggers)
}

/// When Flagger last read the target. In a run it writes its status some time after that.
pub fn last_read_by_flagger(status: &CanaryStatus, interval: Duration) -> Option<Timestamp> {
    let written = status.last_transition_time.as_ref()?.0;
    if is_in_run(status) {
        written.checked_sub(interval / 2).ok()
    } else {
        Some(written)
    }
}

/// Whether Flagger was analysing a revision.
pub fn is_in_run(status: &CanaryStatus) -> bool {
    matches!(status.phase, Some(Phase::Progressing | Phase::WaitingPromotion))
}
