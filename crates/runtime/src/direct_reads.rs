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
    time::{sleep, sleep_until},
};

use crate::{
    ApiError, Call, Handle, Name, Permit, Priority, backoff,
    cache::{DirectRead, Indexer, Need, Part},
};

/// Most lists end sooner, and then cost no other call.
const GRACE: Duration = Duration::from_millis(500);

/// How out of date an object that is read in this way can be.
const REFRESH: Duration = Duration::from_secs(5);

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
    if let Need::Behind(since) = read.need {
        sleep_until(since + GRACE).await;
    }
    // Not urgent, since hundreds of these would then hold up both the lists that end them and the rollbacks that they serve.
    let mut priority = Priority::Underway;
    let mut failures = 0;
    while handle.cache.keep_reading(&read) {
        let permit = Permit::waiting(priority);
        let outcome = match &read.part {
            Part::Object(name) => handle.api(&permit).fetch(&name.at(read.kind)).await.map(drop),
            Part::Namespace(namespace) => list(handle, &permit, read.kind, namespace).await,
        };
        handle.cache.was_read(&read, outcome.as_ref().err());
        match outcome {
            Ok(()) if matches!(read.need, Need::Dropped) => return,
            Ok(()) => {
                // Nobody waits for a refresh, and many of them must not starve other work.
                priority = Priority::Fresh;

                sleep(REFRESH).await;
            }
            Err(error) => {
                tracing::debug!("{} cannot be read directly: {error}", read.kind.resource());

                sleep(backoff::doubled(RETRY, failures, REFRESH)).await;
                failures = failures.saturating_add(1);
            }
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
