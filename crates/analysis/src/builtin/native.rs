//! Native histograms, read as classic ones with fixed edges, so that sides and periods can be compared.

use crate::{
    compare::{Counts, InvalidCounts},
    providers::Series,
};

/// The edges are `2^(n/4)` for these `n`: from about a millisecond to four minutes if the unit is a second. Each is an
/// edge of any native histogram that is at least that fine.
const EDGES: std::ops::RangeInclusive<i32> = -40..=32;
const EDGES_PER_DOUBLING: f64 = 4.0;

/// Expressions for the histograms of `series` now, and `offset` ago for those that have not been reset since. They are
/// subtracted here, because Prometheus could not do that at first.
pub(super) fn now_and_before(series: &str, offset: &str) -> [String; 2] {
    let before = format!("{series} offset {offset}");
    [
        series.to_owned(),
        format!("{before} and histogram_count({series}) >= histogram_count({before})"),
    ]
}

/// The requests that `now` has beyond `before`. `millis` is the milliseconds in their unit.
pub(super) fn growth<'a>(
    now: impl Iterator<Item = &'a Series> + Clone,
    before: impl Iterator<Item = &'a Series> + Clone,
    millis: f64,
) -> Result<Counts, InvalidCounts> {
    let edges = EDGES.map(|index| (f64::from(index) / EDGES_PER_DOUBLING).exp2() * 1000.0 / millis);
    let grown = |edge: f64| within(now.clone(), edge) - within(before.clone(), edge);
    let all = grown(f64::INFINITY);
    // If the histogram's resolution has dropped in between, its two ends are interpolated differently. The cumulative
    // counts must still never decrease.
    let rising = edges.scan(0.0_f64, |most, edge| {
        *most = grown(edge).max(*most).min(all);
        Some((edge * millis, *most))
    });
    Counts::latency(rising.chain([(f64::INFINITY, all)]))
}

/// The observations that are no greater than `edge`. Within a bucket they are taken to be spread evenly.
fn within<'a>(histograms: impl Iterator<Item = &'a Series>, edge: f64) -> f64 {
    let buckets = histograms.flat_map(|series| series.buckets.iter().flatten());
    let part = |&[lower, upper, count]: &[f64; 3]| match edge {
        _ if edge >= upper => count,
        _ if edge <= lower => 0.0,
        _ => count * (edge - lower) / (upper - lower),
    };
    buckets.map(part).sum()
}
