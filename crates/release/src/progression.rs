//! What the Canary's steps call for. These follow the rules as they now are, so an edit applies at once.

use serin_api::{Exposure, Pause, Percent, PlannedStep, Position, Rules, Split, Style};

use crate::{Gate, Run, Step};

/// What follows a round that has passed.
#[derive(Clone, Copy)]
pub(crate) enum Move {
    Take(PlannedStep),
    Promote,
}

impl Move {
    pub fn after(rules: &Rules, run: &Run, step: &Step) -> Self {
        let position = Position {
            number: step.number,
            weight: step.weight,
            iterations: run.iterations,
        };
        rules.steps.after(position).map_or(Self::Promote, Self::Take)
    }

    pub fn weight(self) -> Percent {
        match self {
            Self::Take(step) => step.weight(),
            Self::Promote => Percent::NONE,
        }
    }

    pub fn gate(self, from: Option<Split>) -> Option<Gate> {
        match self {
            // The gate that opened for the mirror also covers the first weight.
            Self::Take(PlannedStep::Weight { .. }) if from == Some(Split::Mirrored) => None,
            Self::Take(PlannedStep::Mirror | PlannedStep::Weight { .. }) => Some(Gate::Increase),
            Self::Take(PlannedStep::Iterations { .. }) => None,
            Self::Take(PlannedStep::Switch { .. }) | Self::Promote => Some(Gate::Promotion),
        }
    }
}

/// Whether what follows `step` is the promotion, or blue/green's switch of all traffic.
pub(crate) fn is_last_step(rules: &Rules, run: &Run, step: &Step) -> bool {
    matches!(
        Move::after(rules, run, step),
        Move::Promote | Move::Take(PlannedStep::Switch { .. })
    )
}

/// Where traffic goes at `step`, if the candidate's share may be no more than `cap`.
pub(crate) fn split_at(rules: &Rules, step: &Step, cap: Percent) -> Split {
    match (rules.steps.style(), step.weight.min(cap)) {
        _ if step.number == 0 => Split::AT_REST,
        (Style::AbTest, _) => Split::Matched(Percent::ALL),
        (_, Percent::NONE) if rules.mirror.is_some() => Split::Mirrored,
        (_, weight) if weight > Percent::NONE && rules.exposure == Exposure::Matching => Split::Matched(weight),
        (_, weight) => Split::Weighted(weight),
    }
}

/// The share of the load that the candidate may have to bear at `weight`.
pub(crate) fn load_share(rules: &Rules, weight: Percent) -> Percent {
    let any_request_may_match = rules.steps.style() == Style::AbTest;
    // Each request may pin its client, so busy clients soon all are pinned.
    let pins_clients = rules.exposure == Exposure::Sticky && weight > Percent::NONE;
    if any_request_may_match || pins_clients {
        return Percent::ALL;
    }
    weight.max(rules.mirror.unwrap_or(Percent::NONE))
}

pub(crate) fn pause_of(rules: &Rules, step: &Step) -> Option<Pause> {
    rules.steps.pause_at(step.weight)
}
