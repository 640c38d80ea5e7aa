//! Holds that no release would lift: those of a Canary that was deleted without a finalizer, and of a former target.

use serin_api::{Kind, WorkloadKind, crd, merge_patch, resources::AutoscalerKind};
use serin_runtime::{ApiError, Call};
use serin_workload::scaler::{Scaler, Steer};

use crate::{
    cache::View,
    reconcile::{Reconciler, canary::Canary, snapshot::Snapshot},
};

/// Resumes the workloads that the deleted Canary paused or held, and gives autoscalers their bounds back.
pub(in crate::reconcile) async fn lift_holds_of_deleted_canary(reconciler: Reconciler<'_>) -> Result<(), ApiError> {
    let canary = &reconciler.name.name;
    // A Service may be held too, and is among the kinds of target.
    let targets = WorkloadKind::ALL.map(WorkloadKind::object_kind);
    for kind in targets.into_iter().chain([Kind::HPA, Kind::SCALED_OBJECT]) {
        let unmark = |view: &View| match AutoscalerKind::named(kind.name) {
            None => {
                // The marks go last, since they are how the object is found.
                let undone = view
                    .workload()
                    .and_then(|it| serin_workload::of(it.kind).end_hold(&it, reconciler.now));
                undone.or_else(|| serin_api::hold::unmark(&view.marks()?))
            }
            Some(kind) => {
                let source = view.compact()?.parse();
                merge_patch(
                    &source,
                    &Scaler { kind, source: &source }.steered(Steer::RestoreButKeepPause, canary),
                )
            }
        };
        for (name, cached) in reconciler
            .context
            .cache
            .find(kind, &reconciler.name.namespace, |_, view| {
                view.held_by() == Some(canary)
            })
        {
            let Some(patch) = unmark(&cached.view) else { continue };
            // The Canary may exist after all: it may belong to another shard, and be too new for our watch to have it.
            let canarys_address = reconciler.name.at(crd::CANARY);
            if reconciler.api.fetch(&canarys_address).await?.is_some() {
                return Err(ApiError::overtaken(&canarys_address));
            }
            let address = name.at(kind);
            reconciler
                .api
                .write(&address, Call::guarded_patch(&address, cached.version.as_str(), patch))
                .await?;
            tracing::info!("let go of {address}, whose Canary has been deleted");
        }
    }
    Ok(())
}

/// Lets go of a workload that is no longer the target, while the record still names it. One that has the usual marks
/// of a hold is found by those, and is left to the release's own writes.
pub(in crate::reconcile) async fn hand_back_former_target(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    snapshot: &Snapshot,
) -> Result<(), ApiError> {
    let Some(former) = canary.readable_record().map(|record| &record.binding) else {
        return Ok(());
    };
    let workload = serin_workload::of(former.kind);
    let address = reconciler.name.sibling(former.target_kind(), &former.target);

    if !workload.properties().has_own_hold() || address == snapshot.workloads.target.address {
        return Ok(());
    }
    let Some(live) = reconciler.api.fetch(&address).await? else {
        return Ok(());
    };
    let view = reconciler.context.cache.cached(address.kind, &live).view.workload();
    let held = view.filter(|view| view.held_by.as_deref() == Some(&reconciler.name.name));
    let Some(patch) = held.and_then(|view| workload.end_hold(&view, reconciler.now)) else {
        return Ok(());
    };
    reconciler.confirm_canary(canary).await?;
    reconciler.api.patch(&address, &live, patch).await.map(drop)
}
