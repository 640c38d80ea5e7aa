//! Metric checks and their verdicts.

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::{Comparison, FailureCodes, resources::NamespacedRef};

/// One thing that each round measures and judges.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// What is measured.
    pub measure: Measure,
    /// How the measurement is judged.
    pub criterion: Criterion,
    /// What a lack of data means.
    pub on_no_data: OnNoData,
    /// How far its queries stay behind the clock. `None` is the default for its backend.
    pub delay: Option<Duration>,
    /// Whether its verdict is only reported.
    pub dry_run: bool,
}

/// Where a check's numbers come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Measure {
    /// The counters of a router or an application.
    Builtin(BuiltinMeasure),
    /// The user's own query.
    Custom(CustomMeasure),
}

/// A metric that is worked out from counts of requests.
#[derive(Clone, Debug, PartialEq)]
pub struct BuiltinMeasure {
    /// Which one.
    pub metric: Builtin,
    /// The time that one value sums up.
    pub window: Duration,
    /// The fewest requests that the canary must have served before a promotion. Zero turns that check off.
    pub min_requests: u64,
    /// The response statuses that count as failures, besides server errors.
    pub failure_codes: FailureCodes,
}

/// A metric that the user's query gives.
#[derive(Clone, Debug, PartialEq)]
pub struct CustomMeasure {
    /// The check's name.
    pub name: String,
    /// Where the query is.
    pub query: Query,
    /// The window as it was written, which need not be a duration that we can read.
    pub interval: String,
    /// For `{{ variables }}`.
    pub variables: BTreeMap<String, String>,
}

/// The ways to judge a metric.
#[derive(Clone, Debug, PartialEq)]
pub enum Criterion {
    /// Against bounds, in the metric's unit.
    Bounds(Bounds),
    /// Against the primary's value.
    Comparison(Comparison),
    /// By the number of requests alone: there must be enough for the user's query of this name to be meaningful.
    Traffic(String),
}

impl BuiltinMeasure {
    /// The default of `minRequests`.
    pub const MIN_REQUESTS: u64 = 100;

    /// `metric` over `window`, with the defaults.
    pub fn new(metric: Builtin, window: Duration) -> Self {
        Self {
            metric,
            window,
            min_requests: Self::MIN_REQUESTS,
            failure_codes: FailureCodes::default(),
        }
    }
}

/// A query that has yet to be rendered.
#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// This text, for the Canary's Prometheus.
    Inline(String),
    /// That of a MetricTemplate, for its provider.
    Template(NamespacedRef),
}

/// What becomes of a check that has no data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnNoData {
    /// It fails.
    Fail,
    /// It passes.
    Pass,
    /// The step waits for data for this long, and then the check fails.
    Wait(Duration),
}

/// The metric that a check measures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MetricName {
    /// A built-in metric.
    Builtin(Builtin),
    /// The user's query of this name.
    Custom(String),
}

impl Check {
    /// The metric that it is about.
    pub fn signal(&self) -> MetricName {
        match (&self.measure, &self.criterion) {
            (_, Criterion::Traffic(name)) | (Measure::Custom(CustomMeasure { name, .. }), _) => {
                MetricName::Custom(name.clone())
            }
            (Measure::Builtin(builtin), _) => MetricName::Builtin(builtin.metric),
        }
    }

    /// Its name in the status. One metric may have a check for each criterion.
    pub fn label(&self) -> String {
        let suffix = match self.criterion {
            Criterion::Bounds(_) => "",
            Criterion::Comparison(_) => " against the primary",
            Criterion::Traffic(_) => " requests",
        };
        format!("{}{suffix}", self.signal().name())
    }

    /// The MetricTemplate that it uses, if any.
    pub fn template(&self) -> Option<&NamespacedRef> {
        match &self.measure {
            Measure::Custom(CustomMeasure {
                query: Query::Template(reference),
                ..
            }) => Some(reference),
            _ => None,
        }
    }
}

impl OnNoData {
    /// The default of `maxWait`.
    pub const MAX_WAIT: Duration = Duration::from_secs(300);
}

impl MetricName {
    /// Its name in `analysis.metrics`.
    pub fn name(&self) -> &str {
        match self {
            Self::Builtin(metric) => metric.name(),
            Self::Custom(name) => name,
        }
    }
}

/// A metric that needs no query from the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// The share of requests that were answered without a server error, in percent.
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
        [Self::SuccessRate, Self::RequestDuration]
            .into_iter()
            .find(|metric| metric.name() == name)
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
    /// Nothing is wrong, but there was too little traffic to tell. The canary may go on to the next step, but may not
    /// be promoted.
    Provisional,
    /// A check cannot tell yet, so the step waits. That neither passes nor fails.
    Undecided,
    /// The first check that failed.
    Fail(CheckFailure),
    /// A failure that ends the release, whatever its threshold.
    Fatal(CheckFailure),
}

/// Why a check failed. It displays as the measured value and the bound, or the lack of a value.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckFailure {
    /// The value lay beyond a bound.
    OutOfBounds {
        /// What was measured.
        metric: MetricName,
        /// The value, in the metric's unit.
        value: f64,
        /// The bound that it crossed.
        bound: Bound,
        /// Which value of several it was, or how it was worked out.
        origin: Option<String>,
    },
    /// The backend had no value, which is never read as zero.
    NoData {
        /// What was asked for.
        metric: MetricName,
    },
    /// The candidate did worse than the primary or got too few requests, or the comparison was not decided in time.
    Compared {
        /// What was compared.
        metric: MetricName,
        /// What was found, with the estimate and its interval.
        finding: String,
    },
    /// A webhook that acts as a check failed.
    Hook {
        /// Its name.
        name: String,
        /// Whether it runs before any traffic, and not at each round.
        before_traffic: bool,
        /// Its error, in one line.
        error: String,
    },
    /// The backend could not be asked, or its answer could not be read.
    Backend {
        /// What was asked for.
        metric: MetricName,
        /// The cause, in one line.
        error: String,
    },
    /// The task that ran the round panicked.
    Panicked,
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfBounds {
                metric,
                value,
                bound,
                origin,
            } => {
                let (sign, bound) = match bound {
                    Bound::Min(min) => ('<', *min),
                    Bound::Max(max) => ('>', *max),
                };
                match metric {
                    MetricName::Custom(name) => write!(f, "{name} {value:.2} {sign} {bound}"),
                    MetricName::Builtin(Builtin::SuccessRate) => write!(f, "success rate {value:.2}% {sign} {bound}%"),
                    MetricName::Builtin(Builtin::RequestDuration) => {
                        write!(f, "request duration {} {sign} {}", Millis(*value), Millis(bound))
                    }
                }?;
                origin.iter().try_for_each(|origin| write!(f, " ({origin})"))
            }
            Self::Hook {
                name,
                before_traffic,
                error,
            } => {
                write!(
                    f,
                    "{} check {name} failed {error}",
                    if *before_traffic { "pre-rollout" } else { "external" }
                )
            }
            Self::Panicked => f.write_str("the checks crashed, which is a bug in serin; see its log"),
            Self::NoData { metric } => write!(f, "no values found for metric {}", metric.name()),
            Self::Compared { metric, finding } => write!(f, "{}: {finding}", metric.name()),
            Self::Backend {
                metric: MetricName::Custom(name),
                error,
            } => {
                write!(f, "Metric query failed for {name}: {error}")
            }
            Self::Backend { metric, error } => write!(f, "Prometheus query failed for {}: {error}", metric.name()),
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
        let bounds = Bounds {
            min: Some(1.0),
            max: Some(2.0),
        };
        let crossed = [0.9, 1.0, 2.0, 2.1].map(|value| bounds.crossed_by(value));
        assert_eq!(crossed, [Some(Bound::Min(1.0)), None, None, Some(Bound::Max(2.0))]);
    }

    #[test]
    fn a_failure_shows_the_value_and_the_bound_in_the_metrics_unit() {
        let shown = |metric, value, bound| {
            CheckFailure::OutOfBounds {
                metric: MetricName::Builtin(metric),
                value,
                bound,
                origin: None,
            }
            .to_string()
        };
        assert_eq!(
            shown(Builtin::SuccessRate, 98.689, Bound::Min(99.0)),
            "success rate 98.69% < 99%"
        );
        assert_eq!(
            shown(Builtin::RequestDuration, 1515.2, Bound::Max(500.0)),
            "request duration 1.515s > 500ms"
        );
    }
}
