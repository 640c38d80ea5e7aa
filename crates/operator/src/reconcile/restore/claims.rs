//! Claiming a Canary's objects again, after a restore has dropped their owner references.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use serin_api::{Claim, Kind, Side, Split, items, merge_patch};
use serin_runtime::{Address, ApiError, Name};
use serin_workload::{
    config::{Source, SourceChecksum},
    history,
};

use crate::reconcile::{Reconciler, snapshot::Snapshot};

/// Claims what has no owner and shows by its content that serin made it for this target. A name is never enough.
pub(super) async fn reclaim(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    entries: &[&Value],
) -> Result<(), ApiError> {
    let (binding, workloads) = (&snapshot.plan.binding, &snapshot.workloads);
    let has_copy = snapshot.workload().properties().is_copied();
    let primary = workloads
        .stable
        .as_ref()
        .filter(|it| has_copy && it.claim.is_none() && it.revision.is_some());
    if primary.is_none() && !entries.iter().any(|entry| is_unowned(entry)) {
        return Ok(());
    }
    for object in snapshot
        .side_objects(None)
        .into_iter()
        .chain(snapshot.routing(Split::AT_REST))
    {
        if let Some(observed) = snapshot
            .observed(&object)
            .filter(|observed| observed.cached.is_some() && observed.claim().is_none())
        {
            claim_if(reconciler, snapshot, &observed.address, |live| {
                object.was_generated(live)
            })
            .await?;
        }
    }
    if let Some(copy) = &workloads.copy {
        let is_copy = |live: &Value| {
            serin_workload::View::of(binding.kind, live, &reconciler.context.workloads)
                .revision
                .is_some()
        };
        claim_if(reconciler, snapshot, &copy.address, is_copy).await?;
    }
    if let Some(pair) = snapshot.scalers.current.as_ref()
        && primary.is_some()
    {
        let scales_primary = |live: &Value| live["spec"]["scaleTargetRef"]["name"] == binding.workload(Side::Stable);
        claim_if(reconciler, snapshot, &pair.primary.address, scales_primary).await?;
    }
    let mounted = primary.map(|primary| primary.copies.clone());
    let copied = BTreeSet::from_iter(
        entries
            .iter()
            .map(|entry| history::config(entry))
            .chain(mounted)
            .flatten(),
    );
    for (key, checksum) in copied {
        let Some(source) = Source::of_key(&key) else { continue };
        let address = reconciler
            .name
            .sibling(source.kind(), &source.copy_name(&binding.target, &checksum));
        if !reconciler.context.cache.is_absent(&address) {
            claim_if(reconciler, snapshot, &address, |live| {
                SourceChecksum::of(live).checksum == checksum
            })
            .await?;
        }
    }
    // The history and the primary are claimed last, so once they have claims the rest is known to be done.
    for entry in entries {
        if let Some(name) = Name::of(entry) {
            claim(reconciler, snapshot, &name.at(Kind::CONTROLLER_REVISION), entry).await?;
        }
    }
    if primary.is_some() {
        claim_if(reconciler, snapshot, &workloads.primary.address, |_| true).await?;
    }
    Ok(())
}

fn is_unowned(object: &Value) -> bool {
    Claim::of(object).is_none() && items(&object["metadata"]["ownerReferences"]).next().is_none()
}

async fn claim_if(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    address: &Address,
    is_ours: impl Fn(&Value) -> bool,
) -> Result<(), ApiError> {
    match reconciler.api.fetch(address).await? {
        Some(live) if is_ours(&live) => claim(reconciler, snapshot, address, &live).await,
        _ => Ok(()),
    }
}

async fn claim(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    address: &Address,
    object: &Value,
) -> Result<(), ApiError> {
    if !is_unowned(object) || reconciler.context.routers.needs_finalizer(address.kind) {
        return Ok(());
    }
    let live = json!({"metadata": object["metadata"]});
    let mut claimed = live.clone();
    snapshot.owner.claim(&mut claimed);
    reconciler
        .api
        .patch(address, object, merge_patch(&live, &claimed).unwrap_or(json!({})))
        .await
        .map(drop)
}
