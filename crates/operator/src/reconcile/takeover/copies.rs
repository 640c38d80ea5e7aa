//! Flagger's copies of config, which outlast the takeover until the primary's next update.

use serde_json::json;
use serin_api::{Readiness, canaries_of};
use serin_runtime::ApiError;
use serin_workload::config::Source;

use crate::reconcile::{Reconciler, snapshot::Snapshot};

/// Removes this Canary as an owner of Flagger's copies, once the primary no longer uses them. The last owner
/// deletes the copy.
pub(in crate::reconcile) async fn drop_flaggers_copies(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
) -> Result<(), ApiError> {
    let owner = &snapshot.owner;
    let primary_is_updated = snapshot
        .workloads
        .stable
        .as_ref()
        .is_some_and(|it| it.capacity.readiness == Readiness::Updated);
    if !primary_is_updated || !reconciler.context.workloads.track_config {
        return Ok(());
    }
    for copy in snapshot
        .inheritance
        .iter()
        .flat_map(|from| &from.copies)
        .filter_map(|key| Source::of_key(key))
    {
        let uses_it = |view: &serin_workload::View| view.references.iter().any(|it| it.source == copy);
        let address = reconciler.name.sibling(copy.kind(), &copy.name);
        if snapshot.workloads.stable.iter().any(uses_it) || reconciler.context.cache.is_absent(&address) {
            continue;
        }
        let Some(live) = reconciler.api.fetch(&address).await? else {
            continue;
        };
        let owners = Vec::from_iter(canaries_of(&live));
        let with_primaries =
            serin_workload::with_pod_template().filter(|kind| serin_workload::of(*kind).properties().is_copied());
        let is_used = with_primaries.map(|kind| kind.object_kind()).any(|kind| {
            reconciler.context.cache.is_incomplete(kind, &owner.namespace)
                || !reconciler
                    .context
                    .cache
                    .find(kind, &owner.namespace, |_, it| it.workload().iter().any(uses_it))
                    .is_empty()
        });
        let is_ours = owners.contains(&owner.uid.as_str());
        if is_ours && owners.len() > 1 {
            let mut patch = json!({"metadata": {"ownerReferences": live["metadata"]["ownerReferences"]}});
            owner.transfer(&mut patch, None);
            reconciler.api.patch(&address, &live, patch).await?;
        } else if (is_ours || owner.owns(&live)) && !is_used {
            reconciler.api.delete(address, &live).await?;
        }
    }
    Ok(())
}
