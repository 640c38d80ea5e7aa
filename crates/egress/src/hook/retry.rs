//! Which failures of a hook are tried again, and when.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;

use super::Failure;
use crate::RequestError;

const FIRST_WAIT: Duration = Duration::from_secs(1);
/// Also caps `Retry-After`, or a receiver could delay a release for as long as it liked.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The wait after `failure`, when `retried` retries have been made. `None` if another attempt would end the same way.
pub(super) fn wait(failure: &Failure, retried: u32) -> Option<Duration> {
    let retry_after = match failure {
        Failure::Reply {
            status: StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE,
            retry_after,
            ..
        } => *retry_after,
        Failure::Reply { status, .. } if status.is_server_error() && *status != StatusCode::NOT_IMPLEMENTED => None,
        Failure::Timeout(_) | Failure::Send(RequestError::Transport(_)) => None,
        Failure::Reply { .. } | Failure::Send(_) => return None,
    };
    Some(
        retry_after
            .unwrap_or(FIRST_WAIT.saturating_mul(2u32.saturating_pow(retried)))
            .min(LONGEST_WAIT),
    )
}

/// Reads a `Retry-After`, which is either seconds or a date.
pub fn retry_after(header: &str) -> Option<Duration> {
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    header
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| httpdate::parse_http_date(header).map(until))
        .ok()
}
