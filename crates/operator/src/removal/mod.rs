//! Taking serin's finalizers off when serin will not be there to do so later.
//!
//! No spec changes, so applications go on serving from their primaries. An operator that comes back adds them again.

mod namespaces;
mod services;

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use serin_api::{FINALIZER, Kind, crd, items};
use serin_runtime::{ApiError, Call, Cluster, ErrorClass, Name};

pub(crate) use self::namespaces::watch_namespaces;
use crate::{cache::RELEASE_FINALIZER, shard::Selection};

/// A namespace gives five seconds' notice, which is no time to write one by one.
const WRITES_AT_ONCE: usize = 16;

/// Between two rounds, in which a pass that was under way may add one again.
const PAUSE: Duration = Duration::from_secs(1);

const ROUNDS: u32 = 60;

/// All that `--uninstall` does.
pub(crate) async fn uninstall(cluster: &dyn Cluster, selection: &Selection) -> Result<(), ApiError> {
    remove_finalizers(cluster, selection).await?;
    until_clear(|| claim_services(cluster, selection)).await
}

/// Takes them off everything in `selection`.
async fn remove_finalizers(cluster: &dyn Cluster, selection: &Selection) -> Result<(), ApiError> {
    until_clear(|| round(cluster, selection)).await
}

/// Repeats `round`, which says how much it found to do, until a second look finds nothing.
async fn until_clear<F: Future<Output = Result<usize, ApiError>>>(round: impl Fn() -> F) -> Result<(), ApiError> {
    let (mut was_clear, mut last) = (false, ApiError::retriable("they keep coming back; stop the operator first"));
    for _ in 0..ROUNDS {
        match round().await {
            Ok(0) if was_clear => return Ok(()),
            Ok(removed) => was_clear = removed == 0,
            // That includes a refusal, since a role that has only just been made takes a moment.
            Err(api_error) => (was_clear, last) = (false, api_error),
        }
        tokio::time::sleep(PAUSE).await;
    }
    Err(last)
}

/// Returns how many were found. One that cannot be written holds up no other.
async fn round(cluster: &dyn Cluster, selection: &Selection) -> Result<usize, ApiError> {
    let (mut patches, mut faults) = (Vec::new(), Vec::new());
    for (kind, finalizer) in [(crd::CANARY, FINALIZER), (crd::ROLLOUT, RELEASE_FINALIZER)] {
        for watch_key in selection.scope.watch_keys(kind) {
            match list(cluster, kind, watch_key.namespace, String::new()).await {
                Ok(objects) => {
                    let ours = objects.iter().filter(|object| is_ours(selection, object));
                    patches.extend(ours.filter_map(|object| without(finalizer, kind, object)));
                }
                Err(api_error) => faults.push(api_error),
            }
        }
    }
    let found = patches.len();
    faults
        .extend(write(cluster, patches).await.into_iter().filter(|api_error| api_error.class != ErrorClass::Conflict));
    faults.pop().map_or(Ok(found), Err)
}

async fn claim_services(cluster: &dyn Cluster, selection: &Selection) -> Result<usize, ApiError> {
    let claims = services::claims(cluster, selection).await?;
    let found = claims.len();
    write(cluster, claims).await.pop().map_or(Ok(found), Err)
}

/// Returns what went wrong.
async fn write(cluster: &dyn Cluster, patches: Vec<Call>) -> Vec<ApiError> {
    let writes = Vec::from_iter(patches.into_iter().map(|patch| cluster.call(patch)));
    let replies: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    replies.into_iter().filter_map(Result::err).collect()
}

async fn list(
    cluster: &dyn Cluster,
    kind: Kind,
    namespace: Option<String>,
    labels: String,
) -> Result<Vec<Value>, ApiError> {
    // To the API server, a limit of zero is none.
    match cluster.call(Call::List { kind, namespace, labels, limit: 0 }).await {
        Err(api_error) if api_error == ApiError::not_served(kind) => Ok(Vec::new()),
        list => Ok(list?["items"].as_array_mut().map(std::mem::take).unwrap_or_default()),
    }
}

/// Flagger's finalizer has the same name, and Flagger may still be running.
fn is_ours(selection: &Selection, object: &Value) -> bool {
    let is_flaggers = object["status"]["release"].is_null() && object["status"]["lastAppliedSpec"].is_string();
    !is_flaggers && selection.picks(object)
}

fn without(finalizer: &str, kind: Kind, object: &Value) -> Option<Call> {
    let (metadata, address) = (&object["metadata"], Name::of(object)?.at(kind));
    let (ours, others): (Vec<_>, Vec<_>) = items(&metadata["finalizers"]).partition(|it| *it == finalizer);
    let (version, patch) = (metadata["resourceVersion"].as_str()?, json!({"metadata": {"finalizers": others}}));
    (!ours.is_empty()).then(|| Call::guarded_patch(&address, version, patch))
}
