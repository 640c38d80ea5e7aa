//! The values of the built-in metrics, and which of several values is the worst.

use serin_api::{Bounds, Builtin, RequestTotals};

use super::traffic::{SIGNIFICANT_LOG_ODDS, log_likelihood_ratio};
use crate::compare::{Counts, Slice, counts::BadKind};

const QUANTILE: f64 = 0.99;
/// The largest share of requests that clients are taken to give up on in normal use, as when they leave a page.
const MOST_ABANDONED: f64 = 0.1;

/// The canary's `metric` in `window`, as if its `ignored` worst requests had not been made.
pub(super) fn value(metric: Builtin, window: &Slice, totals: RequestTotals, ignored: u64) -> Option<f64> {
    let canary = &window.canary;
    match (metric, canary.millis) {
        (Builtin::SuccessRate, _) => {
            let left_out = (abandoned(window, totals) + ignored).min(canary.failed());
            let requests = canary.requests - left_out;
            (requests > 0).then(|| 100.0 * (canary.requests - canary.failed()) as f64 / requests as f64)
        }
        (Builtin::RequestDuration, _) if canary.requests <= ignored => None,
        (Builtin::RequestDuration, Some(millis)) => Some(millis / canary.requests as f64),
        (Builtin::RequestDuration, None) => quantile(canary, canary.requests - ignored),
    }
}

/// The canary's unanswered requests, if the primary's rate of clients that give up explains them. Otherwise 0.
fn abandoned(Slice { canary, primary, .. }: &Slice, totals: RequestTotals) -> u64 {
    let share = |unanswered: u64, requests: u64| unanswered as f64 / requests.max(1) as f64;
    let usual = share(primary.unanswered, primary.requests).max(share(totals.primary_unanswered, totals.primary));
    let expected = usual.min(MOST_ABANDONED) * canary.requests as f64;
    let seen = canary.unanswered as f64;
    let is_chance = seen <= expected || log_likelihood_ratio(seen, expected) < SIGNIFICANT_LOG_ODDS;
    let is_usual = is_chance && canary.unanswered < canary.requests;
    if is_usual { canary.unanswered } else { 0 }
}

/// The milliseconds at [`QUANTILE`] of the fastest `requests`, as `histogram_quantile` works it out: spread evenly
/// within a bucket, and never beyond the last edge.
fn quantile(counts: &Counts, requests: u64) -> Option<f64> {
    let (rank, mut lower) = (QUANTILE * requests as f64, None::<(f64, f64)>);
    for (kind, slower) in &counts.bad {
        let BadKind::SlowerThan { micros } = kind else { continue };
        let (edge, within) = (*micros as f64 / 1000.0, (counts.requests - slower) as f64);
        if within >= rank {
            let (start, before) = lower.unwrap_or_default();
            return Some(start + (edge - start) * (rank - before) / (within - before));
        }
        lower = Some((edge, within));
    }
    lower.map(|(edge, _)| edge)
}

/// Of `values`, the one that is furthest beyond `bounds`, or else nearest to them.
pub(super) fn worst<T>(bounds: Bounds, values: impl Iterator<Item = (f64, T)>) -> Option<(f64, T)> {
    let excess = |value: f64| match bounds {
        Bounds {
            min: Some(min),
            max: Some(max),
        } => (min - value).max(value - max),
        Bounds {
            min: Some(_),
            max: None,
        } => -value,
        Bounds { min: None, .. } => value,
    };
    values.max_by(|one, other| excess(one.0).total_cmp(&excess(other.0)))
}
