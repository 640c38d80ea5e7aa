//! The repairs that a strategy needs before the state machine can be trusted with its workload. This file is the only
//! one in a reconciliation that names strategies. Others ask for their properties.

mod set_aside;

use serin_api::TrafficMode;
use serin_release::RestoredHistory;
use serin_runtime::ApiError;

use super::{Reconciler, canary::Canary, snapshot::Snapshot};
use crate::{cache::Reader, record::Blocker};

/// Comes before all else. Returns why the Canary is blocked until the repair is over.
pub(super) async fn before_observing(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    reader: &mut Reader<'_>,
) -> Result<Option<Blocker>, ApiError> {
    let Some(record) = canary.readable_record() else {
        return Ok(None);
    };
    match record.binding.traffic_mode {
        TrafficMode::StatefulSet => set_aside::after_scale_to_zero(reconciler, canary, record, reader).await,
        TrafficMode::Routes | TrafficMode::Endpoints | TrafficMode::Workers => Ok(None),
    }
}

/// For a Canary that may have been restored from a backup. Returns what is waited for, until the repair is over.
pub(super) async fn after_restore(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    snapshot: &Snapshot,
    restored: &RestoredHistory,
) -> Result<Option<String>, ApiError> {
    match snapshot.plan.binding.traffic_mode {
        TrafficMode::StatefulSet => set_aside::after_restore(reconciler, canary, snapshot, restored).await,
        TrafficMode::Routes | TrafficMode::Endpoints | TrafficMode::Workers => Ok(None),
    }
}
