//! What a Canary without a finalizer leaves behind when it is deleted in the middle of a release.

use serin_api::{Kind, crd, merge_patch, resources::AutoscalerKind};
use serin_runtime::{ApiError, Call};
use serin_workload::{
    partition,
    scaler::{Scaler, Steer},
    target::{Change, Pause},
};

use crate::{cache::View, reconcile::Reconciler};

/// Resumes the workloads that the deleted Canary paused or held, and gives autoscalers their bounds back.
pub(in crate::reconcile) async fn lift_holds_of_deleted_canary(reconciler: Reconciler<'_>) -> Result<(), ApiError> {
    let canary = &reconciler.name.name;
    let targets = [
        Kind::DEPLOYMENT,
        Kind::DAEMON_SET,
        Kind::STATEFUL_SET,
        Kind::KNATIVE_SERVICE,
    ];
    for kind in targets
        .into_iter()
        .chain([Kind::SERVICE, Kind::HPA, Kind::SCALED_OBJECT])
    {
        let unmark = |view: &View| match AutoscalerKind::named(kind.name) {
            None if kind == Kind::STATEFUL_SET => partition::hand_back(&view.workload()?),
            None => {
                // A workload at zero keeps the mark with its user's replica count, for a later Canary.
                let resume = |it: &serin_workload::View| Change {
                    pause: Some(Pause::End),
                    returns_size_to_user: it.capacity.size > 0,
                    ..Change::default()
                };
                // The marks go last, since they are how the object is found.
                let undone = view
                    .workload()
                    .and_then(|workload| resume(&workload).patch(&workload, reconciler.now));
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
            if reconciler.api.fetch(&reconciler.name.at(crd::CANARY)).await?.is_some() {
                return Ok(());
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
