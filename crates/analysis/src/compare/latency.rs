//! Which edges of a histogram are judged, and how much slower unequal pods can make a canary at each.
//!
//! All of it reads only both sides' requests together. That does not show which side was slow, so the tests stay valid.

use serin_api::{Evidence, Tally};

use super::counts::{BadKind, Counts};

/// For each of these shares, some judged edge should have about that share of requests beyond it: the tail, the far
/// tail, and the median.
const TARGET_SHARES: [f64; 3] = [0.1, 0.01, 0.5];
/// An edge covers a target share if its own share is within this factor of it.
const NEAR_FACTOR: f64 = 1.5;
/// The most edges that one run judges. They share the false-alarm rate.
pub(crate) const MOST_EDGES: usize = 6;
/// The standard deviations of the difference between two sets of pods that are put down to chance. That is 1% of cases.
const DEVIATIONS: f64 = 2.33;

/// Starts a tally for the nearest edge to each of [`TARGET_SHARES`]. An edge is never dropped, or a regression could
/// hide by moving the percentiles.
pub(super) fn add_edges(evidence: &mut Evidence, pooled: &Counts) {
    let edges = Vec::from_iter(edges(pooled));
    for target_share in TARGET_SHARES {
        // An edge with every request on one side of it shows nothing. If there is no other, the lowest that no request
        // exceeds is chosen.
        let distance = |slower: u64| match slower as f64 / pooled.requests as f64 {
            0.0 => f64::MAX,
            1.0 => f64::INFINITY,
            share => (share / target_share).ln().abs(),
        };
        let has_tally = |micros: u64| evidence.tallies.iter().any(|tally| tally.edge == Some(micros));
        let is_covered = edges
            .iter()
            .any(|&(micros, slower)| has_tally(micros) && distance(slower) <= NEAR_FACTOR.ln());
        let nearest = edges
            .iter()
            .min_by(|one, other| distance(one.1).total_cmp(&distance(other.1)));
        let Some(&(micros, _)) = nearest else { continue };
        if is_covered || has_tally(micros) {
            continue;
        }
        let has_room = evidence.tallies.len() < MOST_EDGES;
        match evidence.tallies.iter_mut().find(|tally| tally.edge.is_none()) {
            Some(tally) => tally.edge = Some(micros),
            None if has_room => evidence.tallies.push(Tally {
                edge: Some(micros),
                ..Tally::default()
            }),
            None => {}
        }
    }
}

/// Each edge in microseconds, and the requests that were slower.
fn edges(counts: &Counts) -> impl Iterator<Item = (u64, u64)> {
    counts.bad.iter().filter_map(|(kind, slower)| match kind {
        BadKind::SlowerThan { micros } => Some((*micros, *slower)),
        BadKind::Failed => None,
    })
}

/// The logarithm of how many times slower one side can be by chance, when its `pods` differ by `spread` percent.
pub(super) fn chance_slowdown(spread: f64, pods: [u32; 2]) -> f64 {
    let variance: f64 = pods.into_iter().map(|count| 1.0 / f64::from(count.max(1))).sum();
    DEVIATIONS * spread / 100.0 * variance.sqrt()
}

/// How many times the primary's requests beyond `micros` a canary has that is slower by `chance_slowdown`, and has
/// the share `weight` of the requests. Between edges, the log-odds of being slower are taken to be linear in the log of
/// time.
pub(super) fn ratio(pooled: &Counts, micros: u64, weight: f64, chance_slowdown: f64) -> f64 {
    let share = |slower: u64| (slower as f64 + 0.5) / (pooled.requests as f64 + 1.0);
    let point = |(micros, slower): (u64, u64)| ((micros as f64).ln(), (share(slower) / (1.0 - share(slower))).ln());
    let Some(own) = edges(pooled).find(|edge| edge.0 == micros) else {
        return 1.0;
    };
    let neighbours = [
        edges(pooled).filter(|edge| edge.0 < micros).last(),
        edges(pooled).find(|edge| edge.0 > micros),
    ];
    let slope = |other| ((point(other).1 - point(own).1) / (point(other).0 - point(own).0)).abs();
    let odds = (neighbours.into_iter().flatten().map(slope).fold(0.0, f64::max) * chance_slowdown).exp();
    // The ratio depends on the primary's share, and that on the ratio.
    (0..4).fold(1.0, |ratio: f64, _| {
        let primary = (share(own.1) / (1.0 - weight + weight * ratio)).min(1.0);
        1.0 / (primary + (1.0 - primary) / odds)
    })
}
