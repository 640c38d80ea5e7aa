//! A test for harm that is made once, when the time for evidence has run out.
//!
//! The bet is valid at every look and under any bursts, so with few slices it cannot prove much. One look
//! at a fixed time needs less. It sets the canary's excess of bad requests against the scatter of that excess from
//! slice to slice, so a burst widens the scatter as much as it adds to the excess. Its level is approximate.

use std::f64::consts::TAU;

use serin_api::Tally;

use super::table::Table;

const SCALE: f64 = 1000.0;

/// Adds one slice to `tally`.
pub(super) fn add_slice(tally: &mut Tally, table: Table) {
    if table.bad() == 0.0 {
        return;
    }
    let share = table.expected_share(table.limit);
    let excess = (table.canary_bad - share * table.bad()) / table.bad().sqrt();
    // With most of the traffic the canary has a small excess in most slices, and the rare deficit may not have come
    // yet.
    let skew = if excess > 0.0 {
        (share / (1.0 - share)).max(1.0)
    } else {
        1.0
    };
    tally.excess = tally.excess.saturating_add((SCALE * excess).floor() as i64);
    tally.variance = tally
        .variance
        .saturating_add((SCALE * excess * excess * skew).ceil() as u64);
}

/// Whether the canary is beyond the tolerance, at a chance of about `alpha` of being wrong.
pub(super) fn finds_harm(tally: &Tally, alpha: f64) -> bool {
    let deviations = tally.excess as f64 / (SCALE * tally.variance.max(1) as f64).sqrt();
    // Mills' bound on the normal tail.
    deviations > 1.0 && (-deviations * deviations / 2.0).exp() / (deviations * TAU.sqrt()) <= alpha
}
