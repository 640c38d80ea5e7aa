//! The whole status, derived in one place.

use jiff::Timestamp;
use serin_api::{
    Owner, Plan, Revision, Side, WorkloadKind,
    resources::{CanaryStatus, ProbeStatus, RequestStatus},
};
use serin_release::{Cause, Ending, Observation, Pinning, Stage, State};
use serin_workload::config::Checksums;

use super::{
    ProtectedCondition,
    conditions::{ConditionInput, Conditions, stored_time},
    rounds, summary,
};
use crate::record::{Blocker, Record};

/// What one reconciliation has found out. A blocked reconciliation may have found out little.
#[derive(Clone, Default)]
pub(crate) struct Report<'a> {
    pub plan: Option<&'a Plan>,
    /// `None` leaves the cookies in the status as they are.
    pub owner: Option<&'a Owner>,
    /// `None` if the stored state must be left as it is.
    pub state: Option<&'a State>,
    /// What to store. `None` leaves the stored record as it is.
    pub record: Option<&'a Record>,
    pub observation: Option<&'a Observation>,
    /// The target's config, if it is tracked.
    pub tracked: Option<&'a Checksums>,
    /// The config of which the primary has an older copy.
    pub stale: &'a [String],
    /// Whether the admission webhook is served.
    pub holds_edits: bool,
    /// The answer to a request that was new in this reconciliation.
    pub answer: Option<RequestStatus>,
    /// The result of a probe that has ended.
    pub probe: Option<ProbeStatus>,
    /// `None` leaves the condition `Protected` as it is.
    pub protection: Option<&'a ProtectedCondition>,
    pub blocker: Option<Blocker>,
    /// A write that is being retried.
    pub write_error: Option<String>,
}

impl Report<'_> {
    /// The condition that holds [`Plan::scaler_problem`].
    pub const AUTOSCALED: &'static str = "PrimaryAutoscaled";

    /// The status to write, or `None` if `old` is up to date.
    pub fn status(&self, old: &CanaryStatus, generation: i64, now: Timestamp) -> Option<CanaryStatus> {
        let now = stored_time(now);
        let mut status = CanaryStatus {
            observed_generation: Some(generation),
            ..old.clone()
        };
        if let Some(state) = self.state {
            rounds::update(&mut status, state, self.observation, &now);
            self.show_progress(state, &mut status);
        }
        status.request = self.answer.clone().or(status.request);
        status.probe = self.probe.clone().or(status.probe);
        let mut conditions = Conditions {
            list: &mut status.conditions,
            generation,
            now: &now,
        };
        let describe = |state| {
            (
                summary::headline(state, self.plan.map(|plan| &plan.binding)),
                summary::detail(state, self.observation, self.stale, self.write_error.as_deref()),
            )
        };
        let (headline, detail) = self.state.map(describe).unwrap_or_default();
        status.message = Some(conditions.show(ConditionInput {
            noun: "Canary",
            phase: self.state.map(State::phase),
            headline,
            detail,
            failure: self.state.map_or("Failed", failure_reason),
            blocker: self.blocker.as_ref(),
            kstatus: self.plan.map_or(conditions.has("Ready"), |plan| plan.kstatus),
            scaling_down: self.observation.is_some_and(|observation| {
                serin_workload::of(self.kind()).is_scaling_down(&observation.candidate.capacity)
            }),
        }));
        if self.observation.is_some() {
            match serin_workload::of(self.kind()).properties().risk_without_webhook {
                Some(_) if self.holds_edits => {
                    conditions.set("EditsHeld", Some(true), "WebhookServed", "Edits are held at admission.")
                }
                Some(risk) => conditions.set("EditsHeld", Some(false), "NoWebhook", risk),
                None => conditions.remove("EditsHeld"),
            }
        }
        match self.plan.and_then(|plan| plan.scaler_problem.as_ref()) {
            Some(problem) => conditions.set(Self::AUTOSCALED, Some(false), "FieldRequired", problem),
            None if self.observation.is_some() => conditions.remove(Self::AUTOSCALED),
            None => {}
        }
        if let Some(protection) = self.protection {
            protection.show(&mut conditions);
        }
        // Until the takeover, that time says when Flagger last looked, and so which edits it has not seen.
        let is_flaggers = status.release.is_none() && status.last_applied_spec.is_some();
        let last_transition_time = match &old.last_transition_time {
            Some(time) if is_flaggers => Some(time.clone()),
            _ => Some(now),
        };
        let old_checksums = old.release.as_ref().and_then(|record| record.get(Record::CHECKSUMS));
        let checksums = Record::replace_checksums(&mut status.release, old_checksums.cloned());
        if status == *old {
            return None;
        }
        Record::replace_checksums(&mut status.release, checksums);
        Some(CanaryStatus {
            last_transition_time,
            ..status
        })
    }

    fn show_progress(&self, state: &State, status: &mut CanaryStatus) {
        status.phase = Some(state.phase());
        status.canary_weight = state.shown_weight().get().into();
        let inheritance = self.record.and_then(|record| record.inheritance.as_ref());
        let shown = |it: &Revision| {
            inheritance
                .and_then(|from| from.hash_of(it))
                .cloned()
                .unwrap_or(it.to_string())
        };
        if self.record.is_some() {
            status.last_applied_spec = state.applied.as_ref().map(shown);
            status.last_promoted_spec = state.promoted.as_ref().map(shown);
        }
        status.release = self.record.and_then(Record::write).or(status.release.take());
        status.checks = state
            .findings
            .checks
            .iter()
            .map(|finding| finding.shown.clone())
            .collect();
        status.iterations = match &state.stage {
            Stage::Analysing { run, .. } | Stage::Promoting { run } | Stage::Returning { run } => run.iterations.into(),
            _ => 0,
        };
        status.failed_checks = match (&state.stage, state.run()) {
            (_, Some(run)) => run.failed_checks.into(),
            (
                Stage::Resting {
                    ending: Ending::Promoted,
                    ..
                },
                _,
            ) => status.failed_checks,
            _ => 0,
        };
        let template = self
            .observation
            .and_then(|observation| observation.candidate.template.as_ref());
        if let Some(template) = template
            && state.is_current()
        {
            let has_generation = serin_workload::of(self.kind()).properties().has_pod_template;
            status.observed_target_generation = has_generation.then_some(template.generation.1);

            if inheritance.is_none_or(|from| !from.has_last_run(state)) {
                status.tracked_configs = self.tracked.cloned();
            }
        }
        if let Some((plan, owner)) = self.plan.zip(self.owner) {
            let cookie = |run, side| plan.affinity()?.cookie(owner, run, side);
            (
                status.session_affinity_cookie,
                status.primary_session_affinity_cookie,
                status.previous_session_affinity_cookie,
            ) = match state.pinning() {
                Some(Pinning::Active(run)) => (cookie(run, Side::Candidate), cookie(run, Side::Stable), None),
                Some(Pinning::Over(run)) => (None, None, cookie(run, Side::Candidate)),
                None => (None, None, None),
            };
        }
        if self.observation.is_some() {
            status.stale_configs = self.stale.to_vec();
        }
    }

    fn kind(&self) -> WorkloadKind {
        self.plan.map(|plan| plan.binding.kind).unwrap_or_default()
    }
}

fn failure_reason(state: &State) -> &'static str {
    match &state.stage {
        Stage::Stalled { .. } => "PromotionStalled",
        Stage::Resting {
            ending: Ending::Failed(cause),
            ..
        } => match cause {
            Cause::Checks { .. } | Cause::Rejected(_) => "ChecksFailed",
            Cause::Deadline { .. } => "ProgressDeadlineExceeded",
            Cause::Denied(_) => Blocker::DENIED,
            Cause::Unaccepted(_) => "RouteNotAccepted",
            Cause::Aborted(_) | Cause::Requested => "Aborted",
            Cause::TargetDeleted => Blocker::NO_TARGET,
            Cause::Bypassed => "AnalysisBypassed",
            Cause::TooFewPods => Blocker::INVALID_TARGET,
            Cause::Group { .. } | Cause::Deleted | Cause::Overtaken => "RolloutFailed",
        },
        _ => "InitializationFailed",
    }
}
