//! The steps of a release, and how far the latest one has come.

use jiff::SignedDuration;
use serde::Serialize;
use serin_api::{Activity, Awaits, Pause, Percent, PlannedStep, Rules, RunResult};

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
    Gate(Awaits),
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
    let awaited = canary.summary.awaits.and_then(|awaits| match awaits {
        Awaits::Group => index_of(Position::Promotion),
        awaits => index_of(Position::Gate(awaits)),
    });
    let promotion = index_of(Position::Promotion);
    let (at, state_there) = match (canary.summary.activity, canary.summary.result) {
        (Activity::Queued, _) => (awaited, StepState::Current),
        (Activity::Starting, _) => (last_begun(0), StepState::Current),
        (Activity::Analysing, _) => (awaited.or(analysed), StepState::Current),
        (Activity::Promoting, _) => (promotion, StepState::Current),
        (Activity::Stalled, _) => (promotion, StepState::Failed),
        (_, Some(RunResult::Promoted)) => (promotion, StepState::Done),
        (_, Some(RunResult::Failed)) => (analysed.or(Some(0)), StepState::Failed),
        (_, None) => (None, StepState::Ahead),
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
    let mut switch = None;
    let mirror = rules.mirror.map(|share| format!("mirror {share}% of requests"));
    let planned = if rules.skip_analysis {
        Vec::new()
    } else {
        Vec::from_iter(rules.steps.iter())
    };
    for step in planned {
        match step {
            PlannedStep::Mirror => names.extend(mirror.clone()),
            PlannedStep::Weight { weight, pause } => names.push(weight_name(weight, pause)),
            PlannedStep::Iterations {
                count,
                is_ab_test: true,
            } => names.extend(rounds("matching requests", count)),
            PlannedStep::Iterations { count, .. } => names.extend(rounds(mirror.as_deref().unwrap_or("checks"), count)),
            PlannedStep::Switch { after, weight } => {
                let name = if weight == Percent::NONE {
                    "last checks".to_owned()
                } else {
                    format!("{weight}%")
                };
                switch = Some((Position::Numbered(i64::from(after) + 1), name));
            }
        }
    }

    let mut all_steps = Vec::from_iter((0..).map(Position::Numbered).zip(names));
    if rules.approvals.start {
        all_steps.insert(0, (Position::Gate(Awaits::StartApproval), "approval to start".into()));
    }
    // A switch of all traffic is the start of the promotion, and so comes after its gate.
    if rules.approvals.promotion && !rules.skip_analysis {
        all_steps.push((Position::Gate(Awaits::PromotionApproval), "approval to promote".into()));
    }
    all_steps.extend(switch);
    all_steps.push((Position::Promotion, "promote".into()));
    all_steps
}

fn weight_name(weight: Percent, pause: Option<Pause>) -> String {
    match pause {
        Some(Pause::For(pause)) => format!(
            "{weight}% for {:#}",
            SignedDuration::try_from(pause).unwrap_or_default()
        ),
        Some(Pause::Manual) => format!("{weight}% until approved"),
        None => format!("{weight}%"),
    }
}

fn rounds(what: &str, count: u32) -> Vec<String> {
    let mut names =
        Vec::from_iter((1..=count.min(MAX_ITERATIONS_SHOWN)).map(|round| format!("{what}, round {round} of {count}")));
    if count > MAX_ITERATIONS_SHOWN {
        names.push(format!("{what}, the other rounds"));
    }
    names
}
