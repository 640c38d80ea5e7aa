//! Metric checks and their verdicts.

use std::{fmt, time::Duration};

/// One metric and the bounds that it must stay within.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// What is measured.
    pub metric: Builtin,
    /// How far back the query looks.
    pub window: Duration,
    /// The values that pass, in the metric's unit.
    pub bounds: Bounds,
}

/// A metric that needs no query from the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// The share of requests without a server error, in percent.
    SuccessRate,
    /// The 99th percentile of request duration, in milliseconds.
    RequestDuration,
}

impl Builtin {
    /// The name that selects this metric in `analysis.metrics`.
    pub fn name(self) -> &'static str {
        match self {
            Self::SuccessRate => "request-success-rate",
            Self::RequestDuration => "request-duration",
        }
    }

    /// The metric of that name, if it is built in.
    pub fn named(name: &str) -> Option<Self> {
        [Self::SuccessRate, Self::RequestDuration].into_iter().find(|metric| metric.name() == name)
    }
}

/// An inclusive range that may be open at either end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// The highest value that passes.
    pub max: Option<f64>,
}

impl Bounds {
    /// The bound that `value` lies beyond, if any.
    pub fn crossed_by(self, value: f64) -> Option<Bound> {
        let below = self.min.filter(|min| value < *min).map(Bound::Min);
        below.or(self.max.filter(|max| value > *max).map(Bound::Max))
    }
}

/// One end of a range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    /// The lower end.
    Min(f64),
    /// The upper end.
    Max(f64),
}

/// The result of one round of checks.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Every check passed.
    Pass,
    /// A check had no data in a window that was cut short. That neither passes nor fails.
    TooEarly,
    /// The first check that failed.
    Fail(CheckFailure),
}

/// Why a check failed. It displays as the measured value and the bound, or the lack of a value.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckFailure {
    /// The value lay beyond a bound.
    OutOfBounds {
        /// What was measured.
        metric: Builtin,
        /// The value, in the metric's unit.
        value: f64,
        /// The bound that it crossed.
        bound: Bound,
    },
    /// The backend had no value, which is never read as zero.
    NoData {
        /// What was asked for.
        metric: Builtin,
    },
    /// A webhook that stands in for a check said no.
    Hook {
        /// Its name.
        name: String,
        /// Whether it runs before any traffic, and not at each round.
        before_traffic: bool,
        /// Its answer, in one line.
        error: String,
    },
    /// The backend could not be asked, or its answer could not be read.
    Backend {
        /// What was asked for.
        metric: Builtin,
        /// The cause, in one line.
        error: String,
    },
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfBounds { metric, value, bound } => {
                let (sign, bound) = match bound {
                    Bound::Min(min) => ('<', *min),
                    Bound::Max(max) => ('>', *max),
                };
                match metric {
                    Builtin::SuccessRate => write!(f, "success rate {value:.2}% {sign} {bound}%"),
                    Builtin::RequestDuration => {
                        write!(f, "request duration {} {sign} {}", Millis(*value), Millis(bound))
                    }
                }
            }
            Self::Hook { name, before_traffic, error } => {
                write!(f, "{} check {name} failed {error}", if *before_traffic { "pre-rollout" } else { "external" })
            }
            Self::NoData { metric } => write!(f, "no values found for metric {}", metric.name()),
            Self::Backend { metric, error } => {
                write!(f, "Prometheus query failed for {}: {error}", metric.name())
            }
        }
    }
}

struct Millis(f64);

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 >= 1000.0 {
            write!(f, "{}s", self.0.round() / 1000.0)
        } else {
            write!(f, "{}ms", (self.0 * 100.0).round() / 100.0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_inclusive() {
        let bounds = Bounds { min: Some(1.0), max: Some(2.0) };
        let crossed = [0.9, 1.0, 2.0, 2.1].map(|value| bounds.crossed_by(value));
        assert_eq!(crossed, [Some(Bound::Min(1.0)), None, None, Some(Bound::Max(2.0))]);
    }

    #[test]
    fn a_failure_shows_the_value_and_the_bound_in_the_metrics_unit() {
        let shown = |metric, value, bound| CheckFailure::OutOfBounds { metric, value, bound }.to_string();
        assert_eq!(shown(Builtin::SuccessRate, 98.689, Bound::Min(99.0)), "success rate 98.69% < 99%");
        assert_eq!(shown(Builtin::RequestDuration, 1515.2, Bound::Max(500.0)), "request duration 1.515s > 500ms");
    }
}
