//! The 2×2 contingency table of one slice, for one kind of bad request.

use serin_api::Tally;

/// How many times the canary's requests a baseline stands for. The more, the more a bet against it can gain.
const BASELINE_WEIGHT: f64 = 9.0;

/// Each side's requests and bad requests. Both sides have some requests, and no more bad ones than that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Table {
    pub canary: f64,
    pub primary: f64,
    pub canary_bad: f64,
    pub primary_bad: f64,
    /// The highest ratio of the two sides' rates that is tolerated.
    pub limit: f64,
    pub seconds: f64,
    /// Whether the primary's numbers are of the same seconds.
    pub is_concurrent: bool,
}

impl Table {
    /// Each side's requests, and the bad ones among them, with no tolerance.
    pub fn of([canary, canary_bad]: [f64; 2], [primary, primary_bad]: [f64; 2]) -> Self {
        Self {
            canary,
            primary,
            canary_bad,
            primary_bad,
            limit: 1.0,
            seconds: 0.0,
            is_concurrent: true,
        }
    }

    /// This table, with the primary's side replaced by a baseline whose share of bad requests is `rate`.
    pub fn against_baseline(self, rate: f64) -> Self {
        let primary = BASELINE_WEIGHT * self.canary;
        Self {
            primary,
            primary_bad: primary * rate.min(1.0),
            is_concurrent: false,
            ..self
        }
    }

    pub fn bad(self) -> f64 {
        self.canary_bad + self.primary_bad
    }

    /// The canary's expected share of the bad requests, if its rate is `ratio` times the primary's.
    pub fn expected_share(self, ratio: f64) -> f64 {
        let canary = ratio * self.canary;
        canary / (canary + self.primary)
    }

    pub fn swapped(self) -> Self {
        Self {
            canary: self.primary,
            primary: self.canary,
            canary_bad: self.primary_bad,
            primary_bad: self.canary_bad,
            ..self
        }
    }

    /// Adds its counts to those of `tally`.
    pub fn add_to(self, tally: &mut Tally) {
        let add = |sum: &mut u64, more: f64| *sum = sum.saturating_add(more.round() as u64);
        add(&mut tally.canary, self.canary);
        add(&mut tally.bad, self.canary_bad);
        add(
            &mut tally.expected,
            1000.0 * self.canary * self.primary_bad / self.primary,
        );
        if self.is_concurrent {
            add(&mut tally.primary, self.primary);
            // With most of the traffic, the primary's pods are about as busy as the canary's will be with all of it.
            if self.primary >= self.canary || tally.baseline[0] == 0 {
                add(&mut tally.baseline[0], self.primary);
                add(&mut tally.baseline[1], self.primary_bad);
            }
        }
    }
}
