//! Checking a group's members with the API server before a commit, which cannot be taken back.

use serin_api::crd;
use serin_release::GroupState;
use serin_runtime::{ApiError, Name};

use super::snapshot::GroupSnapshot;
use crate::{
    cache::{Cached, StaleStatus},
    reconcile::{Reconciler, canary::Canary},
    record::Record,
};

/// Fails with a conflict if a watch has hidden something that the commit would overrule.
pub(super) async fn members(
    reconciler: Reconciler<'_>,
    group_state: &GroupState,
    snapshot: &GroupSnapshot,
) -> Result<(), ApiError> {
    let is_participant = |name: &Name| group_state.participant_names().any(|it| it == name.name);
    let (participants, others): (Vec<_>, Vec<_>) = snapshot.canaries.iter().partition(|(name, _)| is_participant(name));
    for (name, cached) in others {
        has_no_unseen_template(reconciler, name, cached).await?;
    }
    for (name, cached) in participants {
        has_same_vote(reconciler, name, cached).await?;
    }
    Ok(())
}

async fn has_same_vote(reconciler: Reconciler<'_>, name: &Name, cached: &Cached) -> Result<(), ApiError> {
    let address = name.at(crd::CANARY);
    let live = reconciler.api.fetch(&address).await?;
    let live = live.map(|live| reconciler.context.cache.cached(crd::CANARY, &live));
    if live.as_ref().and_then(|live| live.view.canary_summary()) != cached.view.canary_summary() {
        return Err(ApiError::overtaken(&address));
    }
    Ok(())
}

/// A member that seems to have no change may have been given one along with the others.
async fn has_no_unseen_template(reconciler: Reconciler<'_>, name: &Name, cached: &Cached) -> Result<(), ApiError> {
    let (cache, canary) = (&reconciler.context.cache, Canary::new(name, cached.clone()));
    // Of another shard's Canary, no record is cached.
    let Some(Record { binding, .. }) = canary.readable_record() else {
        return Ok(());
    };
    let target = name.sibling(binding.target_kind(), &binding.target);
    let digest = |cached: Cached| Some(cached.view.workload()?.digest);
    let Some(seen) = cache.peek(&target).and_then(digest) else {
        return Ok(());
    };
    let live = reconciler.api.fetch(&target).await?;
    if live.and_then(|live| digest(cache.cached(target.kind, &live))) == Some(seen) {
        return Ok(());
    }
    // The cache has the template now, and the group waits until the member has stored it.
    cache.set_stale_status(name, Some(StaleStatus::NotReconciled));
    reconciler.context.waker.now(name);
    Err(ApiError::overtaken(&target))
}
