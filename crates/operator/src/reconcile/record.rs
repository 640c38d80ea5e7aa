//! Storing a decision in the status. Its Events and alerts are sent only afterwards.

use std::time::Duration;

use jiff::SignedDuration;
use serin_api::{
    Recipients, crd,
    resources::{CanaryStatus, Phase},
};
use serin_release::{Decision, ReleaseEvent};
use serin_runtime::{ApiError, ErrorClass};

use super::{
    Reconciler, canary::Canary, deferred_status::DeferredStatus, local::LocalState, snapshot::Snapshot,
    tasks::hook_kind,
};
use crate::{
    alert_providers::AlertProviders,
    record::Blocker,
    report::{AlertSource, EventMessage, ProtectedCondition, Report, event_messages, is_about_to_write_route},
};

/// How often a CRD that prunes our status is tried again.
const PRUNED_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// At first the status does not mention a wait for the route. If no write has ended the wait after this long, the
/// Canary is reconciled again, and the status then does.
const ROUTE_IS_LATE: Duration = Duration::from_secs(1);

fn pruned_message() -> String {
    format!(
        "the Canary CRD drops status.release, so it is not serin's; run `{}`",
        serin_api::crd::APPLY
    )
}

/// Writes the status if it has changed, unless the write can be deferred. After an error, `report` must not be acted
/// on.
pub(super) async fn status(
    reconciler: Reconciler<'_>,
    canary: &mut Canary,
    report: &Report<'_>,
    local: &mut LocalState,
) -> Result<(), ApiError> {
    fail_if_recently_pruned(reconciler, local)?;
    if report
        .state
        .is_some_and(|state| is_about_to_write_route(state, reconciler.now))
    {
        reconciler.context.waker.after(reconciler.name, ROUTE_IS_LATE);
    }
    let new_generation = canary.status.observed_generation != Some(canary.generation);
    if let Some(plan) = report.plan
        && report.observation.is_some()
    {
        // Some warnings follow from other objects, and so appear with no edit of the Canary.
        let new_warnings = local.new_warnings(&plan.warnings);
        if !new_generation {
            for warning in new_warnings {
                reconciler.publish(canary, EventMessage::warning(&warning.message));
            }
        }
    }
    let old_blocker = Blocker::of(&canary.status.conditions);
    let old_warning = ProtectedCondition::warning(&canary.status.conditions);
    let old_scaling_problem = scaling_problem(canary);
    let Some(status) = report.status(&canary.status, canary.generation, reconciler.now) else {
        if let Some(deferred_status) = &mut local.deferred_status {
            deferred_status.clear();
        }
        return Ok(());
    };
    if let Some(deferred_status) = &mut local.deferred_status
        && deferred_status.defer(report, &canary.status, &status, reconciler.now)
    {
        reconciler.wake_at(deferred_status.due);
        return Ok(());
    }
    store(reconciler, canary, report, status, local).await?;
    local.deferred_status = DeferredStatus::after(report, reconciler.now);
    if new_generation && let Some(plan) = report.plan {
        for warning in &plan.warnings {
            reconciler.publish(canary, EventMessage::warning(&warning.message));
        }
    }
    if let Some(problem) = scaling_problem(canary)
        && old_scaling_problem.as_ref() != Some(&problem)
    {
        reconciler.publish(canary, EventMessage::warning(problem));
    }
    if let Some(blocker) = report
        .blocker
        .as_ref()
        .filter(|blocker| Some(blocker.message.as_str()) != old_blocker.as_deref())
    {
        reconciler.context.metrics.count_error(ErrorClass::Blocked);
        reconciler.publish(canary, EventMessage::warning(&blocker.message));
    }
    let warning = ProtectedCondition::warning(&canary.status.conditions);
    // A warning that is also the blocker has just had its Event.
    let is_new = warning != old_warning && warning != Blocker::of(&canary.status.conditions);
    if let Some(warning) = warning
        && is_new
    {
        reconciler.publish(canary, EventMessage::warning(warning));
    }
    Ok(())
}

fn scaling_problem(canary: &Canary) -> Option<String> {
    canary
        .status
        .conditions
        .iter()
        .find(|it| it.r#type == Report::AUTOSCALED)?
        .message
        .clone()
}

/// Fails for a while after a status has come back pruned.
pub(super) fn fail_if_recently_pruned(reconciler: Reconciler, local: &LocalState) -> Result<(), ApiError> {
    let is_recent = local
        .pruned_at
        .is_some_and(|at| reconciler.now.duration_since(at) < PRUNED_RETRY);
    if is_recent {
        Err(ApiError::new(ErrorClass::Blocked, pruned_message()))
    } else {
        Ok(())
    }
}

/// Writes `status`, and blocks the Canary if its record does not come back.
pub(super) async fn store(
    reconciler: Reconciler<'_>,
    canary: &mut Canary,
    report: &Report<'_>,
    status: CanaryStatus,
    local: &mut LocalState,
) -> Result<(), ApiError> {
    let has_record = status.release.is_some();
    put(reconciler, canary, status).await?;
    local.pruned_at = (has_record && canary.status.release.is_none()).then_some(reconciler.now);
    if local.pruned_at.is_some() {
        let report = Report {
            blocker: Some(Blocker::new(Blocker::CLUSTER, pruned_message())),
            state: None,
            ..report.clone()
        };
        if let Some(status) = report.status(&canary.status, canary.generation, reconciler.now) {
            put(reconciler, canary, status).await?;
        }
    }
    fail_if_recently_pruned(reconciler, local)
}

async fn put(reconciler: Reconciler<'_>, canary: &mut Canary, status: CanaryStatus) -> Result<(), ApiError> {
    let stored = reconciler
        .put_status(crd::CANARY, &canary.cached.version, status)
        .await?;
    *canary = Canary::new(reconciler.name, stored);
    canary.confirmed = true;
    Ok(())
}

/// Sends the Events and alerts of a decision that has been stored.
pub(super) fn send_events_and_alerts(
    reconciler: Reconciler,
    canary: &Canary,
    snapshot: &Snapshot,
    decision: &Decision,
    earlier_phase: Phase,
    local: &mut LocalState,
) {
    events(reconciler, canary, snapshot, decision, local);
    alerts(reconciler, canary, snapshot, decision, earlier_phase);
}

fn events(reconciler: Reconciler, canary: &Canary, snapshot: &Snapshot, decision: &Decision, local: &mut LocalState) {
    let series = local.series(reconciler.context, reconciler.name, &snapshot.plan);
    series.show(&decision.state, snapshot.config.stale.len());
    for event in &decision.events {
        series.count(event);
        for message in event_messages(event, reconciler.name, &snapshot.plan) {
            reconciler.publish(canary, message);
        }
        if *event == ReleaseEvent::Promoting {
            for caveat in decision.state.findings.caveats() {
                reconciler.publish(canary, EventMessage::warning(caveat));
            }
        }
    }
}

fn alerts(reconciler: Reconciler, canary: &Canary, snapshot: &Snapshot, decision: &Decision, earlier_phase: Phase) {
    let Some(alerts) = &reconciler.context.alerts else {
        return;
    };
    let (plan, events) = (&snapshot.plan, &decision.events);
    let source = AlertSource {
        canary: reconciler.name,
        plan,
        is_valid: snapshot.invalid.is_none(),
        earlier_phase,
        events,
    };
    for alert in source.alerts(|gate, by| plan.hooks.is_muted(hook_kind(gate), by)) {
        let providers = AlertProviders {
            context: reconciler.context.clone(),
            event_destination: canary.event_destination(),
        };
        alerts.post(
            alert,
            Recipients::of(&canary.spec, &reconciler.name.namespace),
            providers,
        );
    }
}
