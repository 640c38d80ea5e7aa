//! The test for harm: a bet on which side each slice's bad requests fall.
//!
//! Failures that do not depend on the version hit the canary in proportion to its traffic. So whatever a slice's rate
//! of failure, and however many requests each incident takes with it, the canary's expected share of the bad requests
//! is its share of all requests. A bet on a larger share is then at best fair, and by Ville's inequality its stake ever
//! grows `1/α`-fold with a chance of at most `α`.
//!
//! Conditioning on the total follows Lindon and Malek (arXiv 2011.03567), and a stratum for each slice follows Turner
//! and Grünwald (arXiv 2302.11401). Their likelihood ratios need independent requests. This pays linearly in the
//! share, as a bet on a bounded mean does, and needs only independent slices.

use serin_api::Tally;

use super::table::Table;

/// Bets are sized for a canary with this many times the primary's bad requests. Any size is valid.
const TARGET_RATIO: f64 = 3.0;
/// The most of its wealth that one slice may lose.
const MAX_LOSS: f64 = 0.9;
/// Seconds, and the most that a slice of that length may multiply wealth by, so that a few bursts on a small canary
/// alone do not fail it. A burst is less of a longer slice, which may gain more.
const GREATEST_GAIN: (f64, f64) = (15.0, 2.0);
/// The fraction of the total stake that is bet from the start. The rest is added with each bet, so that a healthy start
/// does not hide a late regression.
const INITIAL_STAKE: f64 = 0.8;
/// The number of bets after which half of that rest has been added.
const BETS_TO_HALF_STAKE: f64 = 20.0;
/// Scores in one unit of natural logarithm.
const SCALE: f64 = 1000.0;
/// Beyond any false-alarm rate that can be set.
const HIGHEST_SCORE: f64 = 20.0 * SCALE;

/// The bet that the canary has more than `ratio` times the primary's bad requests, as the factor by which it multiplies
/// wealth.
fn bet(table: Table, ratio: f64) -> f64 {
    // What a likelihood ratio would lose if the canary had none of them. It depends only on the table's margins.
    let size = (1.0 - (1.0 + (TARGET_RATIO - 1.0) * table.expected_share(1.0)).powf(-table.bad())).min(MAX_LOSS);
    let (seconds, gain) = GREATEST_GAIN;
    let greatest = gain * (table.seconds / seconds).sqrt().max(1.0);
    (1.0 + size * (table.canary_bad / table.bad() / table.expected_share(ratio) - 1.0)).min(greatest)
}

/// Adds one slice to `tally`.
pub(super) fn add_slice(tally: &mut Tally, table: Table) {
    if table.bad() == 0.0 {
        return;
    }
    let apply = start_bet(&mut tally.bets);
    apply(&mut tally.beyond, bet(table, table.limit));
    for ((above, below), ratio) in tally.above.iter_mut().zip(&mut tally.below).zip(Tally::RATIOS) {
        apply(above, bet(table, ratio));
        if table.is_concurrent {
            apply(below, bet(table.swapped(), 1.0 / ratio));
        }
    }
}

/// Counts one more of `bets`. Returns a function that adds this bet's part of the stake to a score's wealth, and
/// multiplies that by the bet's factor.
pub(super) fn start_bet(bets: &mut u32) -> impl Fn(&mut i32, f64) + use<> {
    // Over all bets, these add up to the rest of the stake.
    let position = BETS_TO_HALF_STAKE + f64::from(*bets);
    let added = (1.0 - INITIAL_STAKE) / INITIAL_STAKE * BETS_TO_HALF_STAKE / (position * (position + 1.0));
    *bets = bets.saturating_add(1);
    move |it, factor| *it = score(((log_wealth(*it).exp() + added) * factor).ln())
}

/// The natural logarithm of the wealth that has this `score`.
pub(super) fn log_wealth(score: i32) -> f64 {
    f64::from(score) / SCALE
}

/// Rounding down and capping only throw wealth away, which keeps the guarantee.
pub(super) fn score(log_wealth: f64) -> i32 {
    (log_wealth * SCALE).floor().min(HIGHEST_SCORE) as i32
}

/// Whether this `score` proves its hypothesis, at a chance `alpha` of ever being wrong.
pub(super) fn proves(score: i32, alpha: f64) -> bool {
    log_wealth(score) >= -(alpha * INITIAL_STAKE).ln()
}

/// Whether `tables` alone would be beyond their limits if requests failed independently, by the Chernoff bound.
pub(super) fn looks_beyond_limit(tables: &[Table], alpha: f64) -> bool {
    let sum = |of: &dyn Fn(&Table) -> f64| tables.iter().map(of).sum::<f64>();
    let (all, seen) = (sum(&|table| table.bad()), sum(&|table| table.canary_bad));
    let expected = sum(&|table| table.bad() * table.expected_share(table.limit));
    let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
    seen > expected && term(seen, expected) + term(all - seen, all - expected) >= -alpha.ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bet_gains_on_average_whatever_the_sizes_of_the_incidents() {
        let incidents: [&[f64]; 4] = [&[1.0], &[50.0], &[1.0; 6], &[1.0, 2.0, 7.0, 40.0]];
        for (canary, ratio) in [(100.0, 1.0), (1000.0, 1.25), (5000.0, 3.0), (9000.0, 0.5)] {
            let primary = 10_000.0 - canary;
            let canary_chance: f64 = ratio * canary / (ratio * canary + primary);
            for sizes in incidents {
                let outcomes = (0..1u32 << sizes.len()).map(|on_canary| {
                    let canary_bad = sizes
                        .iter()
                        .zip(0..)
                        .map(|(size, bit)| size * f64::from(on_canary >> bit & 1))
                        .sum();
                    let primary_bad = sizes.iter().sum::<f64>() - canary_bad;
                    let table = Table {
                        seconds: 1e9,
                        ..Table::of([canary, canary_bad], [primary, primary_bad])
                    };
                    let hits = on_canary.count_ones() as i32;
                    canary_chance.powi(hits) * (1.0 - canary_chance).powi(sizes.len() as i32 - hits) * bet(table, ratio)
                });
                let mean: f64 = outcomes.sum();
                assert!(mean <= 1.0 + 1e-12, "{mean} for {sizes:?} at {canary}");
            }
        }
    }

    #[test]
    fn the_stake_that_is_added_never_exceeds_one_in_all() {
        let (mut tally, even) = (Tally::default(), Table::of([10.0, 1.0], [10.0, 1.0]));
        for _ in 0..1000 {
            add_slice(&mut tally, even);
            assert!(!proves(tally.beyond, 1.0));
        }
    }
}
