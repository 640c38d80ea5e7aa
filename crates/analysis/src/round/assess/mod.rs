//! What one measurement shows. Each assessment moves the check's [`RunningTotals`] past what it has judged.

mod answers;
mod comparison;
mod requests;
mod statistic;
mod traffic;
mod values;

use serin_api::{Check, CheckFailure, Measure, RunningTotals};

use super::{Measurement, Round};

/// What a measurement shows, before any policy is applied to it.
#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Pass,
    /// It passes, though the harm that this text names was not ruled out.
    PassWithCaveat(String),
    /// Nothing is wrong, but there has been too little traffic to tell.
    TooFewRequests,
    /// There is nothing new, as is to be expected with so little traffic.
    NoNewRequests,
    /// There has been no time for samples, which says nothing about the canary.
    TooEarly,
    /// There is data, but not enough to decide.
    NeedsMoreData,
    NoData(CheckFailure),
    /// The canary gets far fewer requests than its weight implies.
    Starved(CheckFailure),
    /// It looks worse than the primary, without proof.
    Suspect(CheckFailure),
    /// It fails most of its requests and the primary does not. After an earlier suspect period, this is proof.
    MostlyFailing(CheckFailure),
    Fail(CheckFailure),
    Fatal(CheckFailure),
}

pub(super) struct Assessment {
    pub outcome: Outcome,
    pub value: Option<f64>,
    pub message: Option<String>,
}

impl Assessment {
    fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self {
            outcome,
            value: None,
            message: Some(message.into()),
        }
    }

    fn of_value(outcome: Outcome, value: f64) -> Self {
        Self {
            outcome,
            value: Some(value),
            message: None,
        }
    }

    fn too_early() -> Self {
        Self::new(Outcome::TooEarly, "too early for new samples")
    }

    fn no_data(check: &Check, message: impl Into<String>) -> Self {
        Self::new(
            Outcome::NoData(CheckFailure::NoData { metric: check.signal() }),
            message,
        )
    }
}

pub(super) fn assess(
    round: &Round,
    check: &Check,
    measurement: &Measurement,
    gathered: &mut RunningTotals,
) -> Assessment {
    match (measurement, &check.measure) {
        (Measurement::Traffic(traffic), Measure::Builtin(measure)) => {
            requests::assess(round, check, measure, traffic, gathered)
        }
        (Measurement::Answers(answers), _) => answers::assess(round, check, answers, gathered),
        _ => Assessment::too_early(),
    }
}
