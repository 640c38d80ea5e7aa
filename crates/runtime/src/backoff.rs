//! How long to wait before a call is tried again.

use std::time::Duration;

/// For a call that is given up in the end. Together they outlast a restart of the API server.
pub fn bounded() -> impl Iterator<Item = Duration> {
    [1, 2, 4, 8, 16].into_iter().map(Duration::from_secs)
}

/// `first`, doubled so many `times`. It is up to a quarter shorter at random,
/// so that those who failed together do not retry together.
pub fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first
        .saturating_mul(2u32.saturating_pow(times))
        .min(longest)
        .mul_f64(0.75 + fastrand::f64() / 4.0)
}
