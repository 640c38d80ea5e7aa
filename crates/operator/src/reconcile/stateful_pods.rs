//! A StatefulSet's pods, which are not cached.

use serde_json::Value;
use serin_api::{Kind, items};
use serin_runtime::{ApiError, Call};
use serin_workload::partition;

use super::Reconciler;

/// The limit for a list: far more pods than a StatefulSet ever has.
const PODS_LISTED: u32 = 5000;

/// Lists the pods that `workload` selects.
pub(super) async fn list(reconciler: Reconciler<'_>, workload: &Value) -> Result<Vec<Value>, ApiError> {
    let call = Call::List {
        kind: Kind::POD,
        namespace: Some(reconciler.name.namespace.to_string()),
        labels: partition::pod_selector(workload),
        limit: PODS_LISTED,
    };
    let list = reconciler.api.call(call).await?;
    Ok(items(&list["items"]).cloned().collect())
}
