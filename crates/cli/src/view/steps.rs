//! The steps of a release, and how far the latest one has come.

use jiff::SignedDuration;
use serde::Serialize;
use serin_api::{Pause, Progression, Rules};
use serin_release::{Ending, Gate, Stage, WaitReason};

use crate::{canary::Canary, output::Tone};

#[derive(Debug, PartialEq, Serialize)]
pub struct Step {
    pub name: String,
    pub state: StepState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    Done,
    Current,
    Failed,
    Skipped,
    /// Not reached yet.
    Ahead,
}

impl Step {
    pub fn is_current_or_failed(&self) -> bool {
        matches!(self.state, StepState::Current | StepState::Failed)
    }

    pub fn symbol(&self) -> (&'static str, Tone) {
        match self.state {
            StepState::Done => ("✔", Tone::Good),
            StepState::Current => ("▶", Tone::Busy),
            StepState::Failed => ("✖", Tone::Bad),
            StepState::Skipped => ("–", Tone::Faint),
            StepState::Ahead => ("·", Tone::Faint),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Gate(Gate),
    /// A step as `status.step` numbers it. At 0 the pods start.
    Numbered(i64),
    Promotion,
}

/// Iterations beyond this many are shown as one step.
const MAX_ITERATIONS_SHOWN: u32 = 100;

pub(super) fn of(canary: &Canary) -> Vec<Step> {
    let Ok(plan) = &canary.plan else { return Vec::new() };
    let all_steps = all_steps(&plan.rules);
    let last_begun = |number: i64| {
        all_steps
            .iter()
            .rposition(|(it, _)| matches!(it, Position::Numbered(it) if *it <= number))
    };
    let index_of = |position| all_steps.iter().position(|(it, _)| *it == position);
    let analysed = canary.status.step.and_then(last_begun);
    let awaited = canary.state.wait.as_ref().and_then(|wait| match wait.on {
        WaitReason::Approval(gate) => index_of(Position::Gate(gate)),
        WaitReason::Verdict(_) => index_of(Position::Promotion),
        _ => None,
    });
    let promotion = index_of(Position::Promotion);
    let (at, state_there) = match &canary.state.stage {
        Stage::Queued(_) => (awaited, StepState::Current),
        Stage::Starting { .. } => (last_begun(0), StepState::Current),
        Stage::Analysing { .. } => (awaited.or(analysed), StepState::Current),
        Stage::Resting {
            ending: Ending::Promoted | Ending::Skipped,
            ..
        } => (promotion, StepState::Done),
        Stage::Promoting { .. }
        | Stage::Returning { .. }
        | Stage::Withdrawing {
            ending: Ending::Promoted | Ending::Skipped,
            ..
        } => (promotion, StepState::Current),
        Stage::Stalled { .. } | Stage::Restoring { .. } => (promotion, StepState::Failed),
        Stage::Resting {
            ending: Ending::Failed(_),
            ..
        }
        | Stage::Withdrawing {
            ending: Ending::Failed(_),
            ..
        } => (analysed.or(Some(0)), StepState::Failed),
        _ => (None, StepState::Ahead),
    };
    let begun = analysed.max(last_begun(0));
    let state = |index: usize, position: Position| match at {
        Some(at) if index == at => state_there,
        Some(at) if index < at => {
            let is_next_gate = matches!(position, Position::Gate(_)) && begun.map(|begun| begun + 1) == Some(index);
            if Some(index) <= begun || is_next_gate {
                StepState::Done
            } else {
                StepState::Skipped
            }
        }
        _ => StepState::Ahead,
    };
    all_steps
        .iter()
        .enumerate()
        .map(|(index, (position, name))| Step {
            name: name.clone(),
            state: state(index, *position),
        })
        .collect()
}

fn all_steps(rules: &Rules) -> Vec<(Position, String)> {
    let mut names = vec!["start the canary's pods".to_owned()];
    let mirror = rules.mirror.map(|share| format!("mirror {}% of requests", share.get()));
    let rounds = |what: &str, count: u32| {
        let more = (count > MAX_ITERATIONS_SHOWN).then(|| format!("{what}, the other rounds"));
        Vec::from_iter(
            (1..=count.min(MAX_ITERATIONS_SHOWN))
                .map(|round| format!("{what}, round {round} of {count}"))
                .chain(more),
        )
    };
    match &rules.progression {
        _ if rules.skip_analysis => {}
        Progression::Weighted(steps) => names.extend(mirror.into_iter().chain(steps.weights().map(|weight| {
            let share = weight.get();
            match steps.pause_at(weight) {
                Some(Pause::For(pause)) => {
                    format!("{share}% for {:#}", SignedDuration::try_from(pause).unwrap_or_default())
                }
                Some(Pause::Manual) => format!("{share}% until approved"),
                None => format!("{share}%"),
            }
        }))),
        Progression::AbTest(count) => names.extend(rounds("matching requests", count.get())),
        Progression::BlueGreen(count) => names.extend(rounds(mirror.as_deref().unwrap_or("checks"), count.get())),
    }
    let mut all_steps = Vec::from_iter((0..).map(Position::Numbered).zip(names));
    if rules.approvals.start {
        all_steps.insert(0, (Position::Gate(Gate::Start), "approval to start".into()));
    }
    if rules.approvals.promotion && !rules.skip_analysis {
        all_steps.push((Position::Gate(Gate::Promotion), "approval to promote".into()));
    }
    if let (Progression::BlueGreen(count), false) = (&rules.progression, rules.skip_analysis) {
        let name = if rules.weights { "100%" } else { "last checks" };
        all_steps.push((Position::Numbered(i64::from(count.get()) + 1), name.into()));
    }
    all_steps.push((Position::Promotion, "promote".into()));
    all_steps
}
