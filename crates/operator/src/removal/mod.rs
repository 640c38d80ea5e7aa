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

/// The namespace controller waits only five seconds, which is too short to write one by one.
const WRITES_AT_ONCE: usize = 16;

/// The time between two attempts, in which a reconciliation that was under way may add a finalizer again.
const PAUSE: Duration = Duration::from_secs(1);

const MAX_ATTEMPTS: u32 = 60;

/// All that `--uninstall` does.
pub(crate) async fn uninstall(cluster: &dyn Cluster, selection: &Selection) -> Result<(), ApiError> {
    remove_finalizers(cluster, selection).await?;
    repeat_until_done(|| own_service_selectors(cluster, selection)).await
}

/// Takes serin's finalizers off everything in `selection`.
async fn remove_finalizers(cluster: &dyn Cluster, selection: &Selection) -> Result<(), ApiError> {
    repeat_until_done(|| remove_finalizers_once(cluster, selection)).await
}

/// Repeats `attempt`, which returns how much it found to do, until it finds nothing twice in a row.
async fn repeat_until_done<F: Future<Output = Result<usize, ApiError>>>(
    attempt: impl Fn() -> F,
) -> Result<(), ApiError> {
    let mut found_nothing = false;
    let mut last = ApiError::retriable("they keep coming back; stop the operator first");
    for _ in 0..MAX_ATTEMPTS {
        match attempt().await {
            Ok(0) if found_nothing => return Ok(()),
            Ok(removed) => found_nothing = removed == 0,
            // A 403 is retried too, since a role that has only just been made takes a moment to apply.
            Err(error) => {
                found_nothing = false;
                last = error;
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
    Err(last)
}

/// Returns how many objects had a finalizer. A failed write does not stop the others.
async fn remove_finalizers_once(cluster: &dyn Cluster, selection: &Selection) -> Result<usize, ApiError> {
    let (mut patches, mut errors) = (Vec::new(), Vec::new());
    for (kind, finalizer) in [(crd::CANARY, FINALIZER), (crd::ROLLOUT, RELEASE_FINALIZER)] {
        for watch_key in selection.scope.watch_keys(kind) {
            match list(cluster, kind, watch_key.namespace, String::new()).await {
                Ok(objects) => {
                    let ours = objects.iter().filter(|object| is_ours(selection, object));
                    patches.extend(ours.filter_map(|object| removal_patch(finalizer, kind, object)));
                }
                Err(error) => errors.push(error),
            }
        }
    }
    let found = patches.len();
    errors.extend(
        write(cluster, patches)
            .await
            .into_iter()
            .filter(|error| error.class != ErrorClass::Conflict),
    );
    errors.pop().map_or(Ok(found), Err)
}

async fn own_service_selectors(cluster: &dyn Cluster, selection: &Selection) -> Result<usize, ApiError> {
    let patches = services::selector_ownership_patches(cluster, selection).await?;
    let found = patches.len();
    write(cluster, patches).await.pop().map_or(Ok(found), Err)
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
    // To the API server, a limit of zero means no limit.
    match cluster
        .call(Call::List {
            kind,
            namespace,
            labels,
            limit: 0,
        })
        .await
    {
        Err(error) if error == ApiError::not_served(kind) => Ok(Vec::new()),
        list => Ok(list?["items"].as_array_mut().map(std::mem::take).unwrap_or_default()),
    }
}

/// Flagger's finalizer has the same name, and Flagger may still be running.
fn is_ours(selection: &Selection, object: &Value) -> bool {
    let is_flaggers = object["status"]["release"].is_null() && object["status"]["lastAppliedSpec"].is_string();
    !is_flaggers && selection.picks(object)
}

fn removal_patch(finalizer: &str, kind: Kind, object: &Value) -> Option<Call> {
    let (metadata, address) = (&object["metadata"], Name::of(object)?.at(kind));
    let (ours, others): (Vec<_>, Vec<_>) = items(&metadata["finalizers"]).partition(|it| *it == finalizer);
    let (version, patch) = (
        metadata["resourceVersion"].as_str()?,
        json!({"metadata": {"finalizers": others}}),
    );
    (!ours.is_empty()).then(|| Call::guarded_patch(&address, version, patch))
}
