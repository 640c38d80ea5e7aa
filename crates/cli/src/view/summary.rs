//! A Canary in one row.

use jiff::Timestamp;
use serde::Serialize;
use serin_api::{Activity, Awaits, resources::Phase};

use super::steps;
use crate::{canary::Canary, cluster::text, output::Tone};

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub target: String,
    pub phase: Option<Phase>,
    pub suspended: bool,
    pub blocked: bool,
    pub awaits_approval: bool,
    pub weight: i64,
    /// The position of the current step, from 1.
    pub step: Option<usize>,
    pub step_count: usize,
    pub failed_checks: i64,
    pub threshold: Option<u32>,
    /// What it waits for, or how it ended.
    pub message: String,
    pub run: Option<i64>,
    pub revision: Option<String>,
    pub promoted_revision: Option<String>,
    pub changed_at: Option<Timestamp>,
}

impl Summary {
    pub fn of(canary: &Canary) -> Self {
        let status = &canary.status;
        let target = &canary.json["spec"]["targetRef"];
        let steps = steps::of(canary);
        Self {
            namespace: canary.owner.namespace.clone(),
            name: canary.name().into(),
            target: format!("{}/{}", text(&target["kind"]), text(&target["name"])),
            phase: status.phase,
            suspended: canary.is_suspended(),
            blocked: canary.blocker().is_some(),
            awaits_approval: canary.summary.awaits.is_some_and(Awaits::is_approval),
            weight: status.canary_weight,
            step: steps
                .iter()
                .position(|step| step.is_current_or_failed())
                .map(|index| index + 1),
            step_count: steps.len(),
            failed_checks: status.failed_checks,
            threshold: canary.plan.as_ref().ok().map(|plan| plan.rules.threshold.get()),
            message: message(canary),
            run: status.run,
            revision: status.last_applied_spec.clone(),
            promoted_revision: status.last_promoted_spec.clone(),
            changed_at: status.last_transition_time.as_ref().map(|time| time.0),
        }
    }

    pub fn status_word(&self) -> String {
        status_word(self.phase, self.suspended, self.blocked)
    }

    pub fn tone(&self) -> Tone {
        tone(self.phase, self.suspended || self.awaits_approval, self.blocked)
    }

    pub fn progress(&self) -> String {
        self.step
            .map_or("-".into(), |step| format!("{step}/{}", self.step_count))
    }
}

/// The phase, followed by `Suspended` and `Blocked` where they apply.
pub(super) fn status_word(phase: Option<Phase>, is_suspended: bool, is_blocked: bool) -> String {
    let mut text = phase.map_or("Unseen", Phase::as_str).to_owned();
    if is_suspended {
        text += ",Suspended";
    }
    if is_blocked {
        text += ",Blocked";
    }
    text
}

pub(super) fn tone(phase: Option<Phase>, is_waiting: bool, is_blocked: bool) -> Tone {
    match phase {
        Some(Phase::Failed) => Tone::Bad,
        _ if is_blocked => Tone::Bad,
        _ if is_waiting => Tone::Held,
        None | Some(Phase::Waiting | Phase::WaitingPromotion) => Tone::Held,
        Some(Phase::Initialized | Phase::Succeeded) => Tone::Good,
        Some(_) => Tone::Busy,
    }
}

/// The operator's message. It reports no wait between rounds of checks, so that is added here.
fn message(canary: &Canary) -> String {
    let (Some(reported), Some(_)) = (canary.status.message.as_deref(), canary.status.observed_generation) else {
        return "No serin operator has taken this Canary up.".into();
    };
    if !canary.is_observed() {
        return format!("The operator has yet to see the latest spec. Before that: {reported}");
    }
    let has_nothing_to_wait_for =
        canary.summary.awaits.is_none() && !canary.is_suspended() && canary.blocker().is_none();
    if canary.summary.activity != Activity::Analysing {
        return reported.into();
    }
    match (canary.summary.last_round_failed, has_nothing_to_wait_for) {
        (true, true) => format!("{reported} Waiting for the next round of checks."),
        (false, true) if reported.starts_with("New revision") => "Waiting for the next round of checks.".into(),
        _ => reported.into(),
    }
}
