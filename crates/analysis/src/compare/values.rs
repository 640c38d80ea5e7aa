//! Compares any number that can be asked of each side, by a bet on which side is worse in each window.
//!
//! Nothing is known of how such a number is distributed, so only the sign of the difference is used. The bet is at best
//! fair if, whatever came before, the canary is no more likely to be beyond the tolerance than within it.

use std::fmt;

use serin_api::{Comparison, Evidence, Tally, resources::Worse};

use super::{Conclusion, LookResult, bet};
use crate::number::number;

/// The part of its wealth that each bet stakes. Eight wins in a row prove harm at 1%, and five rule it out.
const STAKE: f64 = 0.85;
/// The chance of ruling out a harm that is there.
const BETA: f64 = 0.05;

/// Both sides' values over one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    /// The canary's.
    pub canary: f64,
    /// The primary's, unless it has no traffic by design.
    pub primary: Option<f64>,
    /// The canary's share of the traffic, if that is known.
    pub weight: Option<f64>,
    /// Whether the canary may still be warming up.
    pub is_cold: bool,
}

/// Adds `pairs`, in order, to `evidence`, and says what is known now. With nothing to compare, that is nothing.
pub fn fold(evidence: &mut Evidence, comparison: Comparison, pairs: &[Pair]) -> Option<LookResult> {
    super::drop_outdated_evidence(evidence, comparison);
    evidence.tallies.resize_with(1, Tally::default);
    let mut latest = None;
    for pair in pairs {
        if let Some((window, is_beyond)) = add_pair(evidence, comparison, *pair) {
            latest = Some((window, is_beyond, pair.is_cold));
        }
    }
    let (window, is_beyond, is_cold) = latest?;
    let tally = evidence.tallies.first()?;
    let [harmless, ..] = tally.harmless;
    let missing = ((-BETA.ln() - bet::log_wealth(harmless)) / STAKE.ln_1p()).ceil();
    let conclusion = match is_beyond {
        _ if bet::proves(tally.beyond, comparison.false_alarm_rate / 100.0) => Conclusion::Worse,
        true if is_cold => Conclusion::MaybeColdStart,
        true => Conclusion::Suspect,
        false if missing > 0.0 => Conclusion::Inconclusive(format!(
            "{missing} more {}",
            if missing > 1.0 { "windows" } else { "window" }
        )),
        false => Conclusion::Harmless,
    };
    let estimate = format!(
        "{window}, and beyond the tolerance in {} of {} windows",
        tally.bad, tally.canary
    );
    let harm = format!("a value over {}% worse than the primary's", comparison.tolerance);
    Some(LookResult {
        conclusion,
        estimate,
        harm,
    })
}

/// Returns what was compared, and whether the canary was beyond the tolerance.
fn add_pair(evidence: &mut Evidence, comparison: Comparison, pair: Pair) -> Option<(Window, bool)> {
    let weight = if comparison.per_traffic { pair.weight } else { None };
    let badness = |value: f64| {
        if comparison.worse == Worse::Lower {
            -value
        } else {
            value
        }
    };
    let reference = evidence.reference.as_ref().and_then(|text| text.parse::<f64>().ok());
    // A stored NaN would stay the worst value for good, and nothing is beyond it.
    let reference = reference.filter(|value| !value.is_nan());
    let concurrent = pair
        .primary
        .map(|value| value / weight.map_or(1.0, |weight| 1.0 - weight));
    let worst = [reference, concurrent]
        .into_iter()
        .flatten()
        .max_by(|a, b| badness(*a).total_cmp(&badness(*b)));
    evidence.reference = worst.map(|value| value.to_string());

    let window = Window {
        canary: pair.canary / weight.unwrap_or(1.0),
        primary: concurrent.or(reference)?,
    };
    let (higher, lower) = match comparison.worse {
        Worse::Higher => (window.canary, window.primary),
        Worse::Lower => (window.primary, window.canary),
    };
    let is_beyond = higher > lower + lower.abs() * comparison.tolerance / 100.0;
    if is_beyond && pair.is_cold {
        return Some((window, true));
    }
    let tally = evidence.tallies.first_mut()?;
    tally.canary = tally.canary.saturating_add(1);
    tally.bad = tally.bad.saturating_add(is_beyond.into());
    if higher != lower {
        // One rare event falls on the side that has most of the traffic more often than not.
        let chance = match (weight, concurrent, comparison.worse) {
            (Some(weight), Some(_), Worse::Higher) => weight.max(0.5),
            (Some(weight), Some(_), Worse::Lower) => (1.0 - weight).max(0.5),
            _ => 0.5,
        };
        let factor = 1.0 + STAKE * (f64::from(u8::from(is_beyond)) / chance - 1.0);
        bet::start_bet(&mut tally.bets)(&mut tally.beyond, factor);
    }
    let [harmless, ..] = &mut tally.harmless;
    *harmless = bet::score(bet::log_wealth(*harmless) + (if is_beyond { -STAKE } else { STAKE }).ln_1p());
    Some((window, is_beyond))
}

#[derive(Clone, Copy)]
struct Window {
    canary: f64,
    primary: f64,
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} against the primary's {}",
            number(self.canary),
            number(self.primary)
        )
    }
}
