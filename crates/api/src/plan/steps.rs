//! The steps of a release as a list, whichever fields give them.

use std::{num::NonZeroU32, time::Duration};

use super::{SpecError, Warning, non_empty};
use crate::{Percent, duration, resources::Analysis};

/// What a release does once its candidate has pods, in order. The promotion follows the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Steps(Vec<PlannedStep>);

/// One of [`Steps`]. Each ends with a round of checks that passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum PlannedStep {
    /// The candidate gets copies of requests.
    Mirror,
    /// It gets `weight`, which is above that of any earlier step, and keeps it through `pause`.
    Weight { weight: Percent, pause: Option<Pause> },
    /// It is checked `count` times: on all requests that meet a match if this `is_ab_test`, and else on no live ones.
    Iterations { count: u32, is_ab_test: bool },
    /// The end of blue/green: one more iteration `after` so many, at `weight`.
    Switch { after: u32, weight: Percent },
}

/// What a step waits for besides a round of checks that passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// This much time since the step's split was put in place.
    For(Duration),
    /// A person's approval.
    Manual,
}

/// How far a run has got. It is no index, since the list can be edited mid-release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// How many steps it has taken, with each iteration as one.
    pub number: u32,
    /// The weight of the last of them.
    pub weight: Percent,
    /// The iterations among them.
    pub iterations: u32,
}

/// What users call a list of steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A growing share of traffic.
    Weighted,
    /// Checks with no live traffic, and then all of it.
    BlueGreen,
    /// Checks on the requests that meet a match.
    AbTest,
}

impl PlannedStep {
    /// The candidate's share of live traffic at this step.
    pub fn weight(self) -> Percent {
        match self {
            Self::Weight { weight, .. } | Self::Switch { weight, .. } => weight,
            Self::Mirror | Self::Iterations { .. } => Percent::NONE,
        }
    }

    fn is_ahead_of(self, position: Position) -> bool {
        match self {
            Self::Mirror => position.number == 0,
            Self::Weight { weight, .. } => weight > position.weight,
            Self::Iterations { count, .. } => position.iterations < count,
            Self::Switch { after, .. } => position.iterations <= after,
        }
    }
}

impl Steps {
    /// Steps with these weights and pauses, if the weights rise from above zero. Those above 100 count as 100.
    pub fn weighted(weights: &[i64], pauses: &[Option<Pause>]) -> Option<Self> {
        let is_rising = weights.first().is_some_and(|first| *first > 0) && weights.is_sorted_by(|a, b| a < b);
        if !is_rising {
            return None;
        }
        let step = |(index, weight): (usize, &i64)| PlannedStep::Weight {
            weight: Percent::clamped(*weight),
            pause: pauses.get(index).copied().flatten(),
        };
        let mut steps = Vec::from_iter(weights.iter().enumerate().map(step));
        steps.dedup_by_key(|step| step.weight());
        Some(Self(steps))
    }

    /// `count` iterations with no live traffic, and then one at `last_weight`.
    pub fn blue_green(count: NonZeroU32, last_weight: Percent) -> Self {
        let count = count.get();
        Self(vec![
            PlannedStep::Iterations {
                count,
                is_ab_test: false,
            },
            PlannedStep::Switch {
                after: count,
                weight: last_weight,
            },
        ])
    }

    /// `count` iterations on the requests that meet a match.
    pub fn ab_test(count: NonZeroU32) -> Self {
        Self(vec![PlannedStep::Iterations {
            count: count.get(),
            is_ab_test: true,
        }])
    }

    /// The same steps after one that mirrors.
    pub fn after_mirror(mut self) -> Self {
        self.0.insert(0, PlannedStep::Mirror);
        self
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl Iterator<Item = PlannedStep> {
        self.0.iter().copied()
    }

    /// The step that a run at `position` takes next, or `None` if only the promotion is left.
    pub fn after(&self, position: Position) -> Option<PlannedStep> {
        self.iter().find(|step| step.is_ahead_of(position))
    }

    /// The rising weights, if it has any.
    pub fn weights(&self) -> impl Iterator<Item = Percent> {
        self.iter().filter_map(|step| match step {
            PlannedStep::Weight { weight, .. } => Some(weight),
            _ => None,
        })
    }

    /// The pause of the step with this weight.
    pub fn pause_at(&self, wanted: Percent) -> Option<Pause> {
        self.iter().find_map(|step| match step {
            PlannedStep::Weight { weight, pause } if weight == wanted => pause,
            _ => None,
        })
    }

    /// How many iterations it has, before any switch.
    pub fn iterations(&self) -> Option<u32> {
        self.iter().find_map(|step| match step {
            PlannedStep::Iterations { count, .. } => Some(count),
            _ => None,
        })
    }

    /// What users call it.
    pub fn style(&self) -> Style {
        let style = self.iter().find_map(|step| match step {
            PlannedStep::Iterations { is_ab_test: true, .. } => Some(Style::AbTest),
            PlannedStep::Iterations { .. } => Some(Style::BlueGreen),
            _ => None,
        });
        style.unwrap_or(Style::Weighted)
    }

    pub(super) fn all_at_once() -> Self {
        Self(vec![PlannedStep::Weight {
            weight: Percent::ALL,
            pause: None,
        }])
    }

    /// Reads the steps of `analysis`. No pause is shorter than `min_interval`.
    pub(super) fn read(
        analysis: &Analysis,
        min_interval: Duration,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, SpecError> {
        let (field, weights) = match (analysis.step_weight, &analysis.step_weights, &analysis.steps) {
            (.., Some(steps)) => ("steps", steps.iter().map(|step| step.weight).collect()),
            (Some(step), list, _) if step > 0 => {
                let max = list
                    .as_ref()
                    .and_then(|list| list.last().copied())
                    .or(analysis.max_weight);
                let max = max.filter(|max| *max > 0).map_or(100, |max| max.min(100));
                (
                    "stepWeight",
                    (1..max).filter(|weight| weight % step == 0).chain([max]).collect(),
                )
            }
            (_, Some(list), _) => ("stepWeights", list.clone()),
            (None, None, _) if analysis.iterations.is_some() => ("iterations", Vec::new()),
            _ => ("stepWeight", Vec::new()),
        };
        let is_list = matches!(field, "stepWeights" | "steps");
        let problem = if is_list {
            "must be a rising list of weights above 0"
        } else {
            "must be above 0"
        };

        let pauses = analysis.steps.iter().flatten().enumerate().map(|(index, step)| {
            let field = format!("spec.analysis.steps[{index}].pause");
            non_empty(&step.pause)
                .map(|text| Pause::read(&field, text, min_interval, warnings))
                .transpose()
        });
        let pauses = pauses.collect::<Result<Vec<_>, _>>()?;
        Self::weighted(&weights, &pauses).ok_or_else(|| SpecError::invalid(format!("spec.analysis.{field}"), problem))
    }
}

impl Pause {
    fn read(field: &str, text: &str, min_interval: Duration, warnings: &mut Vec<Warning>) -> Result<Self, SpecError> {
        if text == "manual" {
            return Ok(Self::Manual);
        }
        let span =
            duration::parse(text).map_err(|error| SpecError::invalid(field, format!("{error}, nor is it manual")))?;
        if span < min_interval {
            warnings.push(Warning::about(
                field,
                format_args!(": {span:?} is below --min-interval; using {min_interval:?}"),
            ));
        }
        Ok(Self::For(span.max(min_interval)))
    }
}
