//! The settings for judging the canary against the primary.

use std::{ops::RangeInclusive, time::Duration};

use crate::{
    duration, non_empty,
    resources::{AtLimit, Compare, Worse},
};

/// How much worse than the primary a canary may be, and how much evidence a rollback and a promotion need.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// How many percent more bad requests than the primary the canary may have, request for request. At 25, a primary
    /// with 2% allows the canary 2.5%. For a query of the user's, how many percent worse its value may be.
    pub tolerance: f64,
    /// The highest chance, in percent, that this check ever fails a canary which is within the tolerance.
    pub false_alarm_rate: f64,
    /// The bad requests beyond the tolerance that a promotion must rule out, in percent of all requests.
    pub harm: f64,
    /// The longest that a release waits for that evidence.
    pub limit: Duration,
    /// What happens when `limit` is reached.
    pub at_limit: AtLimit,
    /// By how many percent the speed of one pod usually differs from the mean.
    pub pod_spread: f64,
    /// For a query of the user's, which way is bad.
    pub worse: Worse,
    /// For a query of the user's, whether each side's value is divided by its share of the traffic.
    pub per_traffic: bool,
}

/// A setting of a [`Comparison`] that cannot work.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadComparison {
    /// The field, its range, and the number as given.
    #[error("{0} must be a percentage from {min} to {max}, not {2}", min = .1.start(), max = .1.end())]
    Percentage(&'static str, RangeInclusive<f64>, f64),
    /// The limit is no duration.
    #[error("limit: {0}")]
    Limit(#[from] duration::NotADuration),
}

impl Default for Comparison {
    fn default() -> Self {
        Self {
            tolerance: 25.0,
            false_alarm_rate: 1.0,
            harm: 0.3,
            limit: Duration::from_secs(15 * 60),
            at_limit: AtLimit::Promote,
            pod_spread: 10.0,
            worse: Worse::Higher,
            per_traffic: false,
        }
    }
}

impl Comparison {
    /// Checks `spec`, and fills in the defaults.
    pub fn new(spec: &Compare) -> Result<Self, BadComparison> {
        let default = Self::default();
        let percentage = |field, given: Option<f64>, default, range: RangeInclusive<f64>| match given {
            Some(given) if !range.contains(&given) => Err(BadComparison::Percentage(field, range, given)),
            _ => Ok(given.unwrap_or(default)),
        };
        Ok(Self {
            tolerance: percentage("tolerance", spec.tolerance, default.tolerance, 0.0..=1000.0)?,
            false_alarm_rate: percentage(
                "falseAlarmRate",
                spec.false_alarm_rate,
                default.false_alarm_rate,
                0.01..=20.0,
            )?,
            harm: percentage("harm", spec.harm, default.harm, 0.001..=100.0)?,
            pod_spread: percentage("podSpread", spec.pod_spread, default.pod_spread, 0.0..=100.0)?,
            limit: non_empty(&spec.limit)
                .map(duration::parse)
                .transpose()?
                .unwrap_or(default.limit),
            at_limit: spec.at_limit.unwrap_or(default.at_limit),
            worse: spec.worse.unwrap_or(default.worse),
            per_traffic: spec.per_traffic.unwrap_or(default.per_traffic),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_out_of_range_are_refused_by_name() {
        let error_of = |spec: Compare| Comparison::new(&spec).unwrap_err().to_string();
        for bad in [-1.0, 1000.1, f64::NAN, f64::INFINITY].map(Some) {
            assert!(
                error_of(Compare {
                    tolerance: bad,
                    ..Compare::default()
                })
                .starts_with("tolerance must be")
            );
            assert!(
                error_of(Compare {
                    harm: bad,
                    ..Compare::default()
                })
                .starts_with("harm must be")
            );
            assert!(
                error_of(Compare {
                    pod_spread: bad,
                    ..Compare::default()
                })
                .starts_with("podSpread must be")
            );
        }
        assert_eq!(
            error_of(Compare {
                false_alarm_rate: Some(0.0),
                ..Compare::default()
            }),
            "falseAlarmRate must be a percentage from 0.01 to 20, not 0"
        );
        assert!(
            error_of(Compare {
                limit: Some("soon".into()),
                ..Compare::default()
            })
            .starts_with("limit: ")
        );
        let strict = Comparison::new(&Compare {
            tolerance: Some(0.0),
            ..Compare::default()
        })
        .unwrap();
        assert_eq!(
            strict,
            Comparison {
                tolerance: 0.0,
                ..Comparison::default()
            }
        );
    }
}
