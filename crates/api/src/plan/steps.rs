//! The steps of a weighted release, whichever fields give them.

use std::time::Duration;

use super::{SpecError, non_empty};
use crate::{Percent, duration, resources::Analysis};

/// Rising weights, at least one, and none of them zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Steps(Vec<(Percent, Option<Pause>)>);

/// What a step waits for besides a round of checks that passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// This much time since the step's split was put in place.
    For(Duration),
    /// A person's approval.
    Manual,
}

impl Steps {
    /// The steps with these weights, if they rise from above zero. Weights above 100 count as 100.
    pub fn new(weights: &[i64]) -> Option<Self> {
        let rising = weights.first().is_some_and(|first| *first > 0) && weights.is_sorted_by(|a, b| a < b);
        rising.then(|| Self(weights.iter().map(|weight| (Percent::clamped(*weight), None)).collect()))
    }

    /// The same weights with these pauses.
    pub fn with_pauses(self, pauses: impl IntoIterator<Item = Option<Pause>>) -> Self {
        let pauses = pauses.into_iter().chain(std::iter::repeat(None));
        Self(self.0.into_iter().map(|(weight, _)| weight).zip(pauses).collect())
    }

    /// The first step above `weight`, which need not be a step itself: the list can be edited mid-release.
    pub fn after(&self, weight: Percent) -> Option<Percent> {
        self.0.iter().map(|(step, _)| *step).find(|step| *step > weight)
    }

    /// The weights that are taken, in order.
    pub fn weights(&self) -> impl Iterator<Item = Percent> {
        std::iter::successors(self.after(Percent::NONE), |weight| self.after(*weight))
    }

    /// The pause of the step with this weight.
    pub fn pause_at(&self, weight: Percent) -> Option<Pause> {
        self.0.iter().find(|(step, _)| *step == weight)?.1
    }

    pub(super) fn only(weight: Percent) -> Self {
        Self(vec![(weight, None)])
    }

    /// Reads the steps of `analysis`. No pause is shorter than `min_interval`.
    pub(super) fn read(
        analysis: &Analysis,
        min_interval: Duration,
        warnings: &mut Vec<String>,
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
        let steps = Self::new(&weights).ok_or_else(|| SpecError::invalid(format!("spec.analysis.{field}"), problem))?;
        let pauses = analysis.steps.iter().flatten().enumerate().map(|(index, step)| {
            let field = format!("spec.analysis.steps[{index}].pause");
            non_empty(&step.pause)
                .map(|text| Pause::read(&field, text, min_interval, warnings))
                .transpose()
        });
        Ok(steps.with_pauses(pauses.collect::<Result<Vec<_>, _>>()?))
    }
}

impl Pause {
    fn read(field: &str, text: &str, min_interval: Duration, warnings: &mut Vec<String>) -> Result<Self, SpecError> {
        if text == "manual" {
            return Ok(Self::Manual);
        }
        let span =
            duration::parse(text).map_err(|error| SpecError::invalid(field, format!("{error}, nor is it manual")))?;
        if span < min_interval {
            warnings.push(format!(
                "{field}: {span:?} is below --min-interval; using {min_interval:?}"
            ));
        }
        Ok(Self::For(span.max(min_interval)))
    }
}
