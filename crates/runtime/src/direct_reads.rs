//! Reading objects one by one, where a store cannot answer for them.
//!
//! A list of every Secret in a cluster can take minutes, or never end. An [urgent](crate::cache::Reader::set_urgent)
//! reader needs only a few, so those are fetched into the store, and fetched again until the watch has caught up.
//!
//! An object that a [partial](Indexer::is_partial) store may have dropped is fetched once. The watch then follows it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use serin_object::{Kind, items};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    ApiError, Call, Handle, Name, Permit, backoff,
    cache::{DirectRead, Due, Indexer, Part, REFRESH, Reason},
};

/// How often a read that waits for its turn asks whether it is still needed, and how soon.
const RECHECK: Duration = Duration::from_millis(100);

/// The first pause after a read that failed.
const RETRY: Duration = Duration::from_millis(250);

/// A namespace is read in one call, whose reply is held whole.
const LARGEST_NAMESPACE: u32 = 500;

/// Makes the reads that the cache asks for.
pub async fn serve<I: Indexer>(handle: Arc<Handle<I>>, mut asked: UnboundedReceiver<DirectRead>) -> Infallible {
    let mut reads = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(()) = reads.next() => {}
            Some(read) = asked.recv() => reads.push(repeat(&handle, read)),
            else => std::future::pending().await,
        }
    }
}

async fn repeat<I: Indexer>(handle: &Handle<I>, read: DirectRead) {
    let mut failures = 0;
    while let Some(permit) = wait_for_turn(handle, &read).await {
        let outcome = match &read.part {
            Part::Object(name) => handle.api(&permit).fetch(&name.at(read.kind)).await.map(drop),
            Part::Namespace(namespace) => list(handle, &permit, read.kind, namespace).await,
        };
        handle.cache.was_read(&read, outcome.as_ref().err());
        match outcome {
            Ok(()) if read.reason == Reason::Dropped => return,
            Ok(()) => sleep(REFRESH).await,
            Err(error) => {
                tracing::debug!("{} cannot be read directly: {error}", read.kind.resource());
                sleep(backoff::doubled(RETRY, failures, REFRESH)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// Returns the permit for one call, or `None` once none is needed. A list may end, or a more urgent reader may come,
/// while hundreds of these wait under the rate limit.
async fn wait_for_turn<I: Indexer>(handle: &Handle<I>, read: &DirectRead) -> Option<Permit> {
    let began = Instant::now();
    loop {
        let Due { at, priority } = handle.cache.next_call(read)?;
        if at > Instant::now() {
            sleep_until(at.min(Instant::now() + RECHECK)).await;
        } else if timeout(RECHECK, handle.rate_limiter.take((priority, began)))
            .await
            .is_ok()
        {
            return Some(Permit::prepaid(priority));
        }
    }
}

async fn list<I: Indexer>(handle: &Handle<I>, permit: &Permit, kind: Kind, namespace: &str) -> Result<(), ApiError> {
    let cache = &handle.cache;
    let mut unlisted = cache.find(kind, namespace, |_, _| true);
    let epoch = cache.expect_reply(&Name::new(namespace, "").at(kind));
    let call = Call::List {
        kind,
        namespace: Some(namespace.to_owned()),
        labels: String::new(),
        limit: LARGEST_NAMESPACE,
    };
    let list = handle.api(permit).call(call).await?;
    if list["metadata"]["continue"]
        .as_str()
        .is_some_and(|token| !token.is_empty())
    {
        return Err(ApiError::retriable(format!(
            "the namespace has over {LARGEST_NAMESPACE}, and their list has yet to end"
        )));
    }
    for object in items(&list["items"]) {
        let Some(name) = Name::of(object) else { continue };
        unlisted.retain(|(known, _)| *known != name);
        cache.replied(&name.at(kind), object, epoch);
    }
    for (name, known) in unlisted {
        cache.vanished(&name.at(kind), Some(known.version));
    }
    Ok(())
}
