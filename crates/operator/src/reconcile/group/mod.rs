//! One reconciliation of a group. All that it writes is its own status, which its members then act on.

mod confirm;
mod snapshot;

use serde::Deserialize;
use serde_json::json;
use serin_api::{crd, resources::RolloutStatus};
use serin_release::{GroupDecision, GroupStage, GroupState, decide_group};
use serin_runtime::{ApiError, Call, ErrorClass, Version};

use self::snapshot::{GroupSnapshot, read_snapshot};
use super::{LocalState, Presence, Reconciler};
use crate::{
    cache::{Cached, GroupSummary, RELEASE_FINALIZER, SlotRequest, StaleStatus},
    queue_key::QueueKey,
    record::Blocker,
    report::{EventMessage, GroupReport, group_event},
};

pub(super) async fn run(reconciler: Reconciler<'_>, local: &mut LocalState) -> Result<Presence, ApiError> {
    let Ok(all) = reconciler.context.cache.groups(&reconciler.name.namespace) else {
        return Ok(Presence::Unsynced);
    };
    let cached = all
        .iter()
        .find(|(name, _)| name == reconciler.name)
        .map(|(_, cached)| cached);
    let Some((cached, group)) = cached.and_then(|it| Some((it, it.view.group().filter(|it| it.is_ours)?))) else {
        return Ok(Presence::Gone);
    };
    if reconciler.context.terminating.covers(&reconciler.name.namespace) {
        return Ok(Presence::Present);
    }
    let snapshot = read_snapshot(reconciler, group, &all);
    let outcome = advance(reconciler, cached, group, snapshot, local).await;
    if let Some(api_error) = local.error_to_report(&outcome) {
        publish(
            reconciler,
            group,
            EventMessage::warning(format!("The Rollout cannot be written: {api_error}")),
        );
    }
    outcome.map(|()| Presence::Present)
}

async fn advance(
    reconciler: Reconciler<'_>,
    cached: &Cached,
    group: &GroupSummary,
    mut snapshot: GroupSnapshot,
    local: &mut LocalState,
) -> Result<(), ApiError> {
    let stored = group.group_state.as_ref().ok();
    let decision = stored.map(|stored| decide_group(stored, &snapshot.observation));
    let is_rolling_back = decision
        .as_ref()
        .is_some_and(|it| matches!(it.group_state.stage, GroupStage::RollingBack { .. }));
    reconciler.api.permit.set_urgent(is_rolling_back);
    // After a restart or a list, wait until every member has been reconciled, and do not write a status that only says
    // so. A rollback follows from a failure that is stored already, and waits for no other member.
    let cache = &reconciler.context.cache;
    let is_unreconciled = |(name, _): &(_, _)| cache.stale_status(name) == Some(StaleStatus::NotReconciled);
    let is_behind =
        cache.may_miss_revisions(&reconciler.name.namespace) || snapshot.canaries.iter().any(is_unreconciled);
    if is_behind && !is_rolling_back {
        return Ok(());
    }
    let decision = stored
        .zip(decision)
        .map(|(stored, decision)| reserve_slots(reconciler, stored, decision, &mut snapshot));
    let has_finalizer = group.finalizers.iter().any(|it| it == RELEASE_FINALIZER);
    let needs_finalizer = decision
        .as_ref()
        .map_or(has_finalizer, |it| it.group_state.is_under_way());
    let mut version = cached.version.clone();
    if needs_finalizer && !has_finalizer && !group.deleting {
        version = set_finalizer(reconciler, group, &version, true).await?;
    }
    if let Some(decision) = decision.as_ref().filter(|it| it.commits) {
        confirm::members(reconciler, &decision.group_state, &snapshot).await?;
    }

    let old = RolloutStatus::deserialize(group.status.parse()).unwrap_or_default();
    let report = GroupReport {
        decision: decision.as_ref(),
        members: &snapshot.observation.members,
        waves: &group.waves,
        blocker: snapshot.blocker.as_ref(),
        kstatus: group.spec.parse()["kstatus"]
            .as_bool()
            .unwrap_or(reconciler.context.defaults.kstatus),
    };
    if let Some(status) = report.status(&old, group.generation, reconciler.now) {
        version = reconciler.put_status(crd::ROLLOUT, &version, status).await?.version;
    }
    if let Some(blocker) = report
        .blocker
        .filter(|it| Some(&it.message) != Blocker::of(&old.conditions).as_ref())
    {
        reconciler.context.metrics.count_error(ErrorClass::Blocked);
        publish(reconciler, group, EventMessage::warning(&blocker.message));
    }
    let series = local
        .group
        .get_or_insert_with(|| Box::new(reconciler.context.metrics.group(reconciler.name)));
    series.show(report.phase(), report.blocker.is_some());
    for event in decision.iter().flat_map(|decision| &decision.events) {
        series.count(event);
        publish(reconciler, group, group_event(event));
    }
    if let Some(wake) = decision.and_then(|decision| decision.wake) {
        reconciler
            .context
            .waker
            .after(QueueKey::Group(reconciler.name.clone()), reconciler.time_until(wake));
    }
    if has_finalizer && !needs_finalizer {
        set_finalizer(reconciler, group, &version, false).await?;
    }
    Ok(())
}

/// Reserves slots for a release that starts. How many it needs is known only after the decision, so if there are too
/// few it decides again.
fn reserve_slots(
    reconciler: Reconciler,
    group_state: &GroupState,
    decision: GroupDecision,
    snapshot: &mut GroupSnapshot,
) -> GroupDecision {
    if !decision.takes_slots {
        return decision;
    }
    let slot_request = SlotRequest::group(
        reconciler.name,
        &decision.group_state,
        group_state.arrived().unwrap_or(reconciler.now),
    );
    if reconciler.context.cache.reserve(slot_request, reconciler.now) {
        return decision;
    }
    snapshot.observation.limits.has_no_free_slot = true;
    decide_group(group_state, &snapshot.observation)
}

/// Adds or removes the finalizer. Without it, a deletion could take the commit away before every member had read it.
async fn set_finalizer(
    reconciler: Reconciler<'_>,
    group: &GroupSummary,
    version: &Version,
    is_wanted: bool,
) -> Result<Version, ApiError> {
    let others = group
        .finalizers
        .iter()
        .map(String::as_str)
        .filter(|it| *it != RELEASE_FINALIZER);
    let patch =
        json!({"metadata": {"finalizers": Vec::from_iter(others.chain(is_wanted.then_some(RELEASE_FINALIZER)))}});
    let address = reconciler.name.at(crd::ROLLOUT);
    let reply = reconciler
        .api
        .write(&address, Call::guarded_patch(&address, version.as_str(), patch))
        .await?;
    Ok(Version::of(&reply))
}

fn publish(reconciler: Reconciler, group: &GroupSummary, message: EventMessage) {
    reconciler
        .context
        .events
        .record(&crd::ROLLOUT, reconciler.name.clone(), &group.uid, message);
}
