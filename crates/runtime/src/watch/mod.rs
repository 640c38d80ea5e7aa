//! One task for each watch, which lists, then watches, and puts what it gets into the cache.

mod health;
mod optional;
mod reflector;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, sync::Arc};

use serin_object::Kind;
use tokio::sync::{Notify, mpsc::UnboundedReceiver};

use self::reflector::{Reflector, Sink};
use crate::{
    ApiServer, Handle, Supervisor, TaskEnded, Version, WatchKey,
    api_server::Collection,
    cache::{Failure, Indexer},
};

/// How particular kinds are watched.
#[derive(Default)]
pub struct Config {
    /// Kinds of which only the metadata is wanted, so that their content never leaves the server.
    pub metadata_only: Vec<Kind>,
    /// Kinds that most clusters lack. Each is watched only while discovery lists it, and has no objects otherwise.
    pub optional: Vec<Kind>,
    /// Kinds that have no objects while their CRD is missing. For any other, a missing CRD blocks the readers.
    pub empty_without_crd: Vec<Kind>,
    /// Makes discovery look for the optional kinds again. It is needed only where CRDs cannot be watched.
    pub rediscover: Arc<Notify>,
}

/// Starts each watch that the cache asks for. Each has its own backoff, so one that fails holds up no other.
///
/// It returns only if one has panicked, which would leave the cache frozen.
pub async fn serve<I: Indexer>(
    server: ApiServer,
    handle: Arc<Handle<I>>,
    config: Config,
    mut asked: UnboundedReceiver<WatchKey>,
) -> TaskEnded {
    let watches = Arc::new(Watches { server, handle, config });
    let (found, served) = tokio::sync::watch::channel(optional::Served::new());
    let mut tasks = Supervisor::default();
    tasks.spawn("discovery", watches.clone().discover(found));
    loop {
        tokio::select! {
            ended = tasks.ended() => return ended,
            Some(watch_key) = asked.recv() => {
                let name = format!("the watch of {}", watch_key.kind.resource());
                if watches.config.optional.contains(&watch_key.kind) {
                    tasks.spawn(name, watches.clone().watch_while_served(watch_key, served.clone()));
                } else {
                    tasks.spawn(name, watches.clone().watch(watch_key));
                }
            }
        }
    }
}

/// What all watches share.
struct Watches<I: Indexer> {
    server: ApiServer,
    handle: Arc<Handle<I>>,
    config: Config,
}

impl<I: Indexer> Watches<I> {
    async fn watch(self: Arc<Self>, watch_key: WatchKey) -> Infallible {
        let sink = IntoCache {
            watches: &self,
            watch_key: watch_key.clone(),
        };
        let reflector = Reflector {
            server: &self.server,
            rate_limiter: &self.handle.rate_limiter,
            is_empty_without_crd: self.config.empty_without_crd.contains(&watch_key.kind),
            collection: Collection {
                metadata_only: self.config.metadata_only.contains(&watch_key.kind),
                watch_key,
            },
            sink,
        };
        reflector.run().await
    }
}

struct IntoCache<'a, I: Indexer> {
    watches: &'a Watches<I>,
    watch_key: WatchKey,
}

impl<I: Indexer> Sink for IntoCache<'_, I> {
    fn list_began(&self) {
        self.watches.handle.cache.list_began(&self.watch_key);
    }

    fn list_ended(&self, version: Option<&Version>) {
        self.watches.handle.cache.list_ended(&self.watch_key, version);
    }

    fn applied(&self, object: &serde_json::Value) {
        self.watches.handle.cache.watched(self.watch_key.kind, object);
    }

    fn deleted(&self, object: &serde_json::Value) {
        self.watches.handle.cache.deleted(self.watch_key.kind, object);
    }

    fn failed(&self, failure: &Failure, is_first: bool) {
        self.watches.handle.observer.watch_failed(failure.class);
        if is_first {
            tracing::warn!("{}", failure.reason);
        } else {
            tracing::debug!("{}", failure.reason);
        }
    }

    fn keeps_failing(&self, failure: Option<Failure>) {
        self.watches.handle.cache.set_failure(&self.watch_key, failure);
    }

    fn not_served(&self) {
        if self.watches.config.optional.contains(&self.watch_key.kind) {
            self.watches.config.rediscover.notify_one();
        }
    }
}
