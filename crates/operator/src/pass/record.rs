//! Storing a decision, and only then telling anyone about it.

use std::time::Duration;

use jiff::SignedDuration;
use serin_api::{
    Kind, Recipients,
    resources::{CanaryStatus, Phase},
};
use serin_release::{Announcement, Decision};

use super::{Pass, backlog::Backlog, canary::Canary, errands::hook_kind, notes::Notes, scene::Scene};
use crate::{
    cluster::{ApiError, ErrorClass},
    report::{AlertProviders, Blocker, News, Notice, Protection, Report, has_just_routed, notices},
};

/// How often a CRD that prunes our status is tried again.
const PRUNED_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// A wait for the route is not put into words at first. If no write ends it, this brings the pass that does so.
const ROUTE_IS_LATE: Duration = Duration::from_secs(1);

fn pruned() -> String {
    format!("the Canary CRD drops status.release, so it is not serin's; run `{}`", serin_api::crd::APPLY)
}

/// Writes the status if it has changed, in more than detail that can wait. After an error, nothing may be done on the strength of `report`.
pub(super) async fn status(
    pass: Pass<'_>,
    canary: &mut Canary,
    report: &Report<'_>,
    notes: &mut Notes,
) -> Result<(), ApiError> {
    await_crd(pass, notes)?;
    if report.state.is_some_and(|state| has_just_routed(state, pass.now)) {
        pass.context.waker.after(pass.name, ROUTE_IS_LATE);
    }
    let new_generation = canary.status.observed_generation != Some(canary.generation);
    if let Some(plan) = report.plan.filter(|_| report.seen.is_some()) {
        // Some follow from other objects, and so come with no edit of the Canary.
        let news = notes.new_warnings(&plan.warnings).into_iter().filter(|_| !new_generation);
        news.for_each(|it| pass.publish(canary, Notice::warning(it)));
    }
    let old_blocker = Blocker::of(&canary.status.conditions);
    let old_warning = Protection::warning(&canary.status.conditions);
    let old_scaling_problem = scaling_problem(canary);
    let Some(status) = report.status(&canary.status, canary.generation, pass.now) else {
        notes.backlog.iter_mut().for_each(|backlog| backlog.clear());
        return Ok(());
    };
    if let Some(backlog) = &mut notes.backlog
        && backlog.holds(report, &canary.status, &status, pass.now)
    {
        pass.wake_at(backlog.due);
        return Ok(());
    }
    store(pass, canary, report, status, notes).await?;
    notes.backlog = Backlog::after(report, pass.now);
    if new_generation {
        report
            .plan
            .into_iter()
            .flat_map(|plan| &plan.warnings)
            .for_each(|it| pass.publish(canary, Notice::warning(it)));
    }
    if let Some(problem) = scaling_problem(canary)
        && old_scaling_problem.as_ref() != Some(&problem)
    {
        pass.publish(canary, Notice::warning(problem));
    }
    if let Some(blocker) =
        report.blocker.as_ref().filter(|blocker| Some(blocker.message.as_str()) != old_blocker.as_deref())
    {
        pass.context.metrics.count_error(ErrorClass::Blocked);
        pass.publish(canary, Notice::warning(&blocker.message));
    }
    let warning = Protection::warning(&canary.status.conditions);
    // What blocks it has just been said.
    let is_news = warning != old_warning && warning != Blocker::of(&canary.status.conditions);
    if let Some(warning) = warning.filter(|_| is_news) {
        pass.publish(canary, Notice::warning(warning));
    }
    Ok(())
}

fn scaling_problem(canary: &Canary) -> Option<String> {
    canary.status.conditions.iter().find(|it| it.r#type == Report::AUTOSCALED)?.message.clone()
}

/// Fails for a while after a status has come back pruned.
pub(super) fn await_crd(pass: Pass, notes: &Notes) -> Result<(), ApiError> {
    let is_recent = notes.pruned_at.is_some_and(|at| pass.now.duration_since(at) < PRUNED_RETRY);
    if is_recent { Err(ApiError::new(ErrorClass::Blocked, pruned())) } else { Ok(()) }
}

/// Writes `status`, and blocks the Canary if its record does not come back.
pub(super) async fn store(
    pass: Pass<'_>,
    canary: &mut Canary,
    report: &Report<'_>,
    status: CanaryStatus,
    notes: &mut Notes,
) -> Result<(), ApiError> {
    let has_record = status.release.is_some();
    put(pass, canary, status).await?;
    notes.pruned_at = (has_record && canary.status.release.is_none()).then_some(pass.now);
    if notes.pruned_at.is_some() {
        let report = Report { blocker: Some(Blocker::new(Blocker::CLUSTER, pruned())), state: None, ..report.clone() };
        if let Some(status) = report.status(&canary.status, canary.generation, pass.now) {
            put(pass, canary, status).await?;
        }
    }
    await_crd(pass, notes)
}

async fn put(pass: Pass<'_>, canary: &mut Canary, status: CanaryStatus) -> Result<(), ApiError> {
    let stored = pass.put_status(Kind::CANARY, &canary.cached.version, status).await?;
    *canary = Canary { confirmed: true, ..Canary::new(pass.name, stored) };
    Ok(())
}

/// Sends the Events and alerts of a decision that has been stored.
pub(super) fn tell(
    pass: Pass,
    canary: &Canary,
    scene: &Scene,
    decision: &Decision,
    earlier_phase: Phase,
    notes: &mut Notes,
) {
    announcements(pass, canary, scene, decision, notes);
    alerts(pass, canary, scene, decision, earlier_phase);
}

fn announcements(pass: Pass, canary: &Canary, scene: &Scene, decision: &Decision, notes: &mut Notes) {
    let series = notes.series(pass.context, pass.name, &scene.plan);
    series.show(&decision.state, scene.config.stale.len());
    for announcement in &decision.announcements {
        series.count(announcement);
        for notice in notices(announcement, pass.name, &scene.plan) {
            pass.publish(canary, notice);
        }
        if *announcement == Announcement::Promoting {
            decision.state.findings.caveats().for_each(|caveat| pass.publish(canary, Notice::warning(caveat)));
        }
    }
}

fn alerts(pass: Pass, canary: &Canary, scene: &Scene, decision: &Decision, earlier_phase: Phase) {
    let Some(alerts) = &pass.context.alerts else { return };
    let (plan, announcements) = (&scene.plan, &decision.announcements);
    let news = News { canary: pass.name, plan, is_valid: scene.invalid.is_none(), earlier_phase, announcements };
    for alert in news.alerts(|gate, by| plan.hooks.is_muted(hook_kind(gate), by)) {
        let home = AlertProviders { context: pass.context.clone(), audience: canary.audience() };
        alerts.post(alert, Recipients::of(&canary.spec, &pass.name.namespace), home);
    }
}
