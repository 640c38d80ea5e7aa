//! One pass over one Rollout. All that it writes is its own status, which its members then act on.

mod survey;

use serde::Deserialize;
use serde_json::json;
use serin_api::{Kind, resources::RolloutStatus};
use serin_release::{Group, GroupDecision, GroupEvent, decide_group};

use self::survey::{Survey, survey};
use super::{LocalState, Presence, Reconciler};
use crate::{
    cache::{Cached, RELEASE_FINALIZER, Rollout, SlotRequest, StatusLag, Version},
    cluster::{ApiError, Call, ErrorClass},
    report::{Blocker, EventMessage, GroupReport, group_event},
    work_queue::QueueKey,
};

pub(super) async fn run(reconciler: Reconciler<'_>, local: &mut LocalState) -> Result<Presence, ApiError> {
    let Ok(all) = reconciler.context.cache.rollouts(&reconciler.name.namespace) else { return Ok(Presence::Unsynced) };
    let cached = all.iter().find(|(name, _)| name == reconciler.name).map(|(_, cached)| cached);
    let Some((cached, rollout)) = cached.and_then(|it| Some((it, it.view.rollout().filter(|it| it.is_ours)?))) else {
        return Ok(Presence::Gone);
    };
    if reconciler.context.terminating.covers(&reconciler.name.namespace) {
        return Ok(Presence::Present);
    }
    let survey = survey(reconciler, rollout, &all);
    // A wait that only a restart has caused is not worth a write.
    if survey.canaries.iter().any(|(name, _)| reconciler.context.cache.lag(name) == Some(StatusLag::Unvisited)) {
        return Ok(Presence::Unsynced);
    }
    let outcome = advance(reconciler, cached, rollout, survey, local).await;
    if let Some(api_error) = local.complaint(&outcome) {
        publish(reconciler, rollout, EventMessage::warning(format!("The Rollout cannot be written: {api_error}")));
    }
    outcome.map(|()| Presence::Present)
}

async fn advance(
    reconciler: Reconciler<'_>,
    cached: &Cached,
    rollout: &Rollout,
    mut survey: Survey,
    local: &mut LocalState,
) -> Result<(), ApiError> {
    let decision = rollout.group.as_ref().ok().map(|group| decide(reconciler, group, &mut survey));
    let is_guarded = rollout.finalizers.iter().any(|it| it == RELEASE_FINALIZER);
    let needs_guard = decision.as_ref().map_or(is_guarded, |it| it.group.is_under_way());
    let mut version = cached.version.clone();
    if needs_guard && !is_guarded && !rollout.deleting {
        version = guard(reconciler, rollout, &version, true).await?;
    }
    if let Some(decision) = decision.as_ref().filter(|it| it.events.contains(&GroupEvent::Committed)) {
        confirm_members(reconciler, &decision.group, &survey).await?;
    }

    let old = RolloutStatus::deserialize(rollout.status.parse()).unwrap_or_default();
    let report = GroupReport {
        decision: decision.as_ref(),
        members: &survey.observation.members,
        waves: &rollout.waves,
        blocker: survey.blocker.as_ref(),
        kstatus: rollout.spec.parse()["kstatus"].as_bool().unwrap_or(reconciler.context.defaults.kstatus),
    };
    if let Some(status) = report.status(&old, rollout.generation, reconciler.now) {
        version = reconciler.put_status(Kind::ROLLOUT, &version, status).await?.version;
    }
    if let Some(blocker) = report.blocker.filter(|it| Some(&it.message) != Blocker::of(&old.conditions).as_ref()) {
        reconciler.context.metrics.count_error(ErrorClass::Blocked);
        publish(reconciler, rollout, EventMessage::warning(&blocker.message));
    }
    let series = local.rollout.get_or_insert_with(|| Box::new(reconciler.context.metrics.rollout(reconciler.name)));
    series.show(report.phase(), report.blocker.is_some());
    for reached in decision.iter().flat_map(|decision| &decision.events) {
        series.count(reached);
        publish(reconciler, rollout, group_event(reached));
    }
    if let Some(wake) = decision.and_then(|decision| decision.wake) {
        reconciler.context.waker.wake(QueueKey::Rollout(reconciler.name.clone()), reconciler.time_until(wake));
    }
    if is_guarded && !needs_guard {
        guard(reconciler, rollout, &version, false).await?;
    }
    Ok(())
}

/// How many places a release needs is known only once it has been decided on.
fn decide(reconciler: Reconciler, group: &Group, survey: &mut Survey) -> GroupDecision {
    let decision = decide_group(group, &survey.observation);
    let slot_request =
        || SlotRequest::rollout(reconciler.name, &decision.group, group.arrived().unwrap_or(reconciler.now));
    if !decision.events.contains(&GroupEvent::Started) || reconciler.context.cache.enter(slot_request(), reconciler.now)
    {
        return decision;
    }
    survey.observation.limits.is_full = true;
    decide_group(group, &survey.observation)
}

/// A commit would overrule a member that has objected since, so none is made on a view that may be old.
async fn confirm_members(reconciler: Reconciler<'_>, group: &Group, survey: &Survey) -> Result<(), ApiError> {
    for (name, cached) in survey.canaries.iter().filter(|(name, _)| group.participant_names().any(|it| it == name.name))
    {
        let address = name.at(Kind::CANARY);
        let live =
            reconciler.api.fetch(&address).await?.map(|live| reconciler.context.cache.cached(Kind::CANARY, &live));
        if live.as_ref().and_then(|live| live.view.canary_summary()) != cached.view.canary_summary() {
            return Err(ApiError::overtaken(&address));
        }
    }
    Ok(())
}

/// Adds or removes the finalizer. Without it, a deletion could take the commit away before every member had read it.
async fn guard(
    reconciler: Reconciler<'_>,
    rollout: &Rollout,
    version: &Version,
    is_wanted: bool,
) -> Result<Version, ApiError> {
    let others = rollout.finalizers.iter().map(String::as_str).filter(|it| *it != RELEASE_FINALIZER);
    let patch =
        json!({"metadata": {"finalizers": Vec::from_iter(others.chain(is_wanted.then_some(RELEASE_FINALIZER)))}});
    let address = reconciler.name.at(Kind::ROLLOUT);
    let reply = reconciler.api.write(&address, Call::guarded_patch(&address, version.as_str(), patch)).await?;
    Ok(Version::of(&reply))
}

fn publish(reconciler: Reconciler, rollout: &Rollout, event_message: EventMessage) {
    reconciler.context.events.record(&Kind::ROLLOUT, reconciler.name.clone(), &rollout.uid, event_message);
}
