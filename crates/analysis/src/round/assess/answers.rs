//! Assesses a backend's answers to a user's query.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{Bounds, Check, CheckFailure, Comparison, Criterion, Percent, RunningTotals};

use super::{Assessment, Outcome, comparison, statistic, values::Value};
use crate::{
    Period, Reading, Round, Time,
    compare::values::{self, Pair},
    number::number,
    round::measure::{Answers, Window},
};

struct Assessor<'a> {
    round: &'a Round,
    check: &'a Check,
    answers: &'a Answers,
    /// No bucket may start before this.
    floor: Timestamp,
}

pub(super) fn assess(round: &Round, check: &Check, answers: &Answers, gathered: &mut RunningTotals) -> Assessment {
    let assessor = Assessor {
        round,
        check,
        answers,
        floor: round.floor(Some(gathered)),
    };
    let mut assessment = match check.criterion {
        Criterion::Bounds(bounds) => assessor.assess_bounds(bounds, gathered),
        Criterion::Comparison(comparison) => assessor.assess_comparison(comparison, gathered),
        Criterion::Traffic(_) => assessor.assess_bounds(Bounds::default(), gathered),
    };
    if let Some(warning) = answers.windows.iter().find_map(|window| window.canary.warning.as_ref()) {
        assessment.message = Some(
            assessment
                .message
                .map_or(warning.clone(), |it| format!("{it}; {warning}")),
        );
    }
    assessment
}

impl<'a> Assessor<'a> {
    fn assess_bounds(&self, bounds: Bounds, gathered: &mut RunningTotals) -> Assessment {
        let values = Vec::from_iter(
            self.answers
                .windows
                .iter()
                .flat_map(|it| self.new_values(it.period, &it.canary)),
        );
        let newest = values.iter().map(|value| value.until).max();
        let Some(((scaled, worst), newest)) =
            statistic::worst(bounds, values.iter().map(|it| (it.scaled(), it))).zip(newest)
        else {
            return self.assess_no_new_values(gathered);
        };
        gathered.has_data = true;
        let is_one_of_several = values.iter().any(|value| value.series != worst.series);
        let mut notes = Vec::new();
        if is_one_of_several {
            notes.push(format!("the worst series is {}", worst.series));
        }
        if worst
            .interval_fraction
            .is_some_and(|interval_fraction| (interval_fraction - 1.0).abs() > 0.1)
        {
            notes.push(format!("scaled from a count of {}", number(worst.number)));
        }
        let origin = (!notes.is_empty()).then(|| notes.join(", "));
        match bounds.crossed_by(scaled) {
            Some(bound) if worst.may_be_chance(bound) => {
                let message = format!("a count of {} in so short a window may be chance", number(worst.number));
                Assessment {
                    value: Some(scaled),
                    ..Assessment::new(Outcome::NeedsMoreData, message)
                }
            }
            Some(bound) => {
                gathered.until = newest;
                gathered.floor = Some(newest);
                let failure = CheckFailure::OutOfBounds {
                    metric: self.check.signal(),
                    value: scaled,
                    bound,
                    origin,
                };
                Assessment::of_value(Outcome::Fail(failure), scaled)
            }
            None if self.round.is_in_step(newest, self.answers.min_time_in_step) => {
                gathered.until = newest;
                Assessment {
                    outcome: Outcome::Pass,
                    value: Some(scaled),
                    message: origin,
                }
            }
            None => self.assess_values_before_step(),
        }
    }

    fn assess_comparison(&self, comparison: Comparison, gathered: &mut RunningTotals) -> Assessment {
        let weight = self
            .round
            .step
            .share
            .filter(|share| *share > Percent::NONE)
            .map(|it| f64::from(it.get()) / 100.0);
        if comparison.per_traffic && weight.is_none() {
            return Assessment::no_data(
                self.check,
                "perTraffic needs a weight that says what share each side has",
            );
        }
        let (pairs, ends): (Vec<_>, Vec<_>) = self
            .answers
            .windows
            .iter()
            .filter_map(|it| self.pair(it, weight))
            .unzip();
        let Some(newest) = ends.into_iter().max() else {
            return self.assess_no_new_values(gathered);
        };
        comparison::update_wait(self.round, comparison, gathered);
        let Some(result) = values::fold(&mut gathered.evidence, comparison, &pairs) else {
            return Assessment::no_data(self.check, "the primary has had no value to compare with");
        };
        gathered.until = newest;
        gathered.has_data = true;
        let assessment = match comparison::assess_if_worse(self.check, &result) {
            Some(worse) => worse,
            None if !self.round.is_in_step(newest, self.answers.min_time_in_step) => self.assess_values_before_step(),
            None => comparison::verdict(self.round, comparison, &result, gathered),
        };
        Assessment {
            value: pairs.last().map(|pair| pair.canary),
            ..assessment
        }
    }

    /// The mean of each side's new values in `window`, and the end of the time that the canary's cover.
    fn pair(&self, window: &'a Window, weight: Option<f64>) -> Option<(Pair, Timestamp)> {
        let mean = |reading: &'a Reading| {
            let values = self.new_values(window.period, reading);
            let until = values.iter().map(|value| value.until).max()?;
            let mean = values.iter().map(Value::scaled).sum::<f64>() / values.len() as f64;
            (!mean.is_nan()).then_some((mean, until))
        };
        let (canary, until) = mean(&window.canary)?;
        let primary = match &window.primary {
            Some(reading) => Some(mean(reading)?.0),
            None => None,
        };
        Some((
            Pair {
                canary,
                primary,
                weight,
                is_cold: window.period.from < self.round.cold_until(),
            },
            until,
        ))
    }

    fn new_values(&self, window: Period, reading: &'a Reading) -> Vec<Value<'a>> {
        super::values::new_values(self.answers, window, reading, self.floor)
    }

    /// How long new data may take. It allows for two buckets: one that began before the period is left out, and the
    /// next must be complete.
    fn grace(&self) -> Duration {
        let points = self.answers.windows.iter().flat_map(|window| &window.canary.points);
        let widths = points.filter_map(|point| match point.time {
            Time::Bucket(from, to) => Some(Period { from, to }.length()),
            _ => None,
        });
        self.answers
            .grace
            .saturating_add(widths.max().unwrap_or_default().saturating_mul(2))
    }

    fn assess_no_new_values(&self, gathered: &mut RunningTotals) -> Assessment {
        let period = self.answers.period;
        let grace = self.grace();
        if period.length() < grace {
            return Assessment::too_early();
        }
        // Skip the time that had no data, or it would dilute a later failure.
        gathered.until = Period::ending(period.to, grace).from;
        let is_stale = self
            .answers
            .windows
            .iter()
            .all(|window| !window.canary.points.is_empty() && window.primary.is_none());
        Assessment::no_data(
            self.check,
            if is_stale {
                "no data: its values are old, or judged already"
            } else {
                "no data"
            },
        )
    }

    /// The assessment when the values show nothing wrong, but are too old to pass this step.
    fn assess_values_before_step(&self) -> Assessment {
        let waited = Period {
            from: self.round.step.since,
            to: self.answers.period.to,
        }
        .length();
        match waited < self.grace().saturating_add(self.round.interval) {
            true => Assessment::too_early(),
            false => Assessment::no_data(self.check, "no data: its values are from before this step"),
        }
    }
}
