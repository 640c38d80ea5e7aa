//! What the Canary's steps call for. These follow the rules as they now are, so an edit applies at once.

use serin_api::{Exposure, Pause, Percent, Progression, Rules, Split};

use crate::{Gate, Run, Step};

/// What follows a round that has passed.
#[derive(Clone, Copy)]
pub(crate) enum Move {
    /// The first step of a weighted run that mirrors.
    Mirror,
    Raise(Percent),
    Iterate {
        of: u32,
    },
    /// The end of blue/green: the last round is checked on live traffic, where the router can send it.
    Switch(Percent),
    Promote,
}

impl Move {
    pub fn after(rules: &Rules, run: &Run, step: &Step) -> Self {
        match &rules.progression {
            Progression::Weighted(_) if step.number == 0 && rules.mirror.is_some() => Self::Mirror,
            Progression::Weighted(steps) => steps.after(step.weight).map_or(Self::Promote, Self::Raise),
            Progression::BlueGreen(of) | Progression::AbTest(of) if run.iterations < of.get() => {
                Self::Iterate { of: of.get() }
            }
            Progression::AbTest(_) => Self::Promote,
            Progression::BlueGreen(of) if run.iterations > of.get() => Self::Promote,
            Progression::BlueGreen(_) if rules.weights => Self::Switch(Percent::ALL),
            Progression::BlueGreen(_) => Self::Switch(Percent::NONE),
        }
    }

    pub fn weight(self) -> Percent {
        match self {
            Self::Raise(weight) | Self::Switch(weight) => weight,
            Self::Mirror | Self::Iterate { .. } | Self::Promote => Percent::NONE,
        }
    }

    pub fn gate(self, from: Option<Split>) -> Option<Gate> {
        match self {
            // The gate that opened for the mirror also covers the first weight.
            Self::Raise(_) if from == Some(Split::Mirrored) => None,
            Self::Mirror | Self::Raise(_) => Some(Gate::Increase),
            Self::Iterate { .. } => None,
            Self::Switch(_) | Self::Promote => Some(Gate::Promotion),
        }
    }
}

/// Whether what follows `step` is the promotion, or blue/green's switch of all traffic.
pub(crate) fn is_last_step(rules: &Rules, run: &Run, step: &Step) -> bool {
    matches!(Move::after(rules, run, step), Move::Promote | Move::Switch(_))
}

/// Where traffic goes at `step`, if the candidate's share may be no more than `cap`.
pub(crate) fn split_at(rules: &Rules, step: &Step, cap: Percent) -> Split {
    match (&rules.progression, step.weight.min(cap)) {
        _ if step.number == 0 => Split::AT_REST,
        (Progression::AbTest(_), _) => Split::Matched(Percent::ALL),
        (_, Percent::NONE) if rules.mirror.is_some() => Split::Mirrored,
        (_, weight) if weight > Percent::NONE && rules.exposure == Exposure::Matching => Split::Matched(weight),
        (_, weight) => Split::Weighted(weight),
    }
}

/// The share of the load that the candidate may have to bear at `weight`.
pub(crate) fn load_share(rules: &Rules, weight: Percent) -> Percent {
    let any_request_may_match = matches!(rules.progression, Progression::AbTest(_));
    // Each request may pin its client, so busy clients soon all are pinned.
    let pins_clients = rules.exposure == Exposure::Sticky && weight > Percent::NONE;
    if any_request_may_match || pins_clients {
        return Percent::ALL;
    }
    weight.max(rules.mirror.unwrap_or(Percent::NONE))
}

pub(crate) fn pause_of(rules: &Rules, step: &Step) -> Option<Pause> {
    match &rules.progression {
        Progression::Weighted(steps) => steps.pause_at(step.weight),
        Progression::BlueGreen(_) | Progression::AbTest(_) => None,
    }
}
