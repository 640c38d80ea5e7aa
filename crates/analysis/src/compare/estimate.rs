//! Each side's share of bad requests, and an interval for their ratio.

use std::fmt;

use serin_api::Tally;

use super::bet::proves;

/// The run so far. It displays as "errors 0.52% against the primary's 0.10%: 2 to 8 times as many".
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Estimate {
    /// The canary's bad requests, in percent.
    pub canary: f64,
    /// The primary's, with each moment weighted by the canary's traffic, so that a change of weight cannot skew it.
    pub primary: f64,
    /// The lowest ratio of the two that the evidence allows. However often it is read, the chance that it is ever
    /// wrong is at most the false-alarm rate.
    pub at_least: Option<f64>,
    /// The highest, likewise.
    pub at_most: Option<f64>,
    /// For latency, the microseconds beyond which a request is bad.
    edge: Option<u64>,
}

impl Estimate {
    pub(super) fn of(tally: &Tally, limit: f64, alpha: f64) -> Self {
        let proven = |scores: [i32; Tally::RATIOS.len()]| {
            Tally::RATIOS
                .into_iter()
                .zip(scores)
                .filter(|(_, score)| proves(*score, alpha))
                .map(|(ratio, _)| ratio)
        };
        let at_least = proven(tally.above)
            .chain(proves(tally.beyond, alpha).then_some(limit))
            .reduce(f64::max);
        // The ends can cross when the ratio has changed during the run.
        let at_most = proven(tally.below).find(|ratio| Some(*ratio) > at_least);
        let percent = |bad: f64| 100.0 * bad / tally.canary.max(1) as f64;
        let (canary, primary) = (percent(tally.bad as f64), percent(tally.expected as f64 / 1000.0));
        Self {
            canary,
            primary,
            at_least,
            at_most,
            edge: tally.edge,
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.edge {
            None => write!(f, "errors")?,
            Some(micros) => write!(f, "requests over {}ms", micros as f64 / 1000.0)?,
        }
        write!(
            f,
            " {} against the primary's {}",
            Share(self.canary),
            Share(self.primary)
        )?;
        let short = |ratio: f64| (ratio * 1000.0).round() / 1000.0;
        match (self.at_least.map(short), self.at_most) {
            (Some(least), Some(most)) => write!(f, ": {least} to {most} times as many"),
            (Some(least), None) => write!(f, ": at least {least} times as many"),
            (None, Some(most)) => write!(f, ": at most {most} times as many"),
            (None, None) if self.canary == 0.0 && self.primary == 0.0 => Ok(()),
            (None, None) => write!(f, ": too few so far to bound the ratio"),
        }
    }
}

struct Share(f64);

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0.0 => write!(f, "0%"),
            ..0.01 => write!(f, "{:.4}%", self.0),
            percent => write!(f, "{percent:.2}%"),
        }
    }
}
