//! Kinds that the cluster may not serve. One that it lacks has no watch, and costs no call.

use std::{collections::BTreeMap, convert::Infallible, future::pending, sync::Arc, time::Duration};

use serde_json::Value;
use serin_object::Kind;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{Reflector, Sink, Watches};
use crate::{
    ErrorClass, Version, WatchKey,
    api_server::{Collection, Discovery},
    backoff,
    cache::{Failure, Indexer},
};

/// A kind is in discovery a moment after its CRD says that it is served. This also spaces out the calls.
const SETTLE: Duration = Duration::from_secs(1);

/// Discovery that fails this many times in a row is reported to the readers that wait for it.
const FAILURES_BEFORE_REPORT: u32 = 3;

/// Whether each kind is served, or why that cannot be told. One that is left out has yet to be asked about.
pub(super) type Served = BTreeMap<Kind, Result<bool, String>>;

impl<I: Indexer> Watches<I> {
    /// Keeps `served` up to date.
    pub(super) async fn discover(self: Arc<Self>, served: watch::Sender<Served>) -> Infallible {
        if self.config.optional.is_empty() {
            return pending().await;
        }
        let changed = Notify::new();
        let prompt = async {
            if self.handle.cache.scope.namespaces.is_empty() && !self.server.has_remote_mesh {
                self.watch_crds(&changed).await;
            }
            loop {
                self.config.rediscover.notified().await;
                changed.notify_one();
            }
        };
        let ask = async {
            loop {
                self.ask_until_answered(&served).await;
                changed.notified().await;
                sleep(SETTLE).await;
            }
        };
        tokio::select! { never = prompt => never, never = ask => never }
    }

    /// Watches `watch_key` for as long as its kind is served. At other times it has no objects.
    pub(super) async fn watch_while_served(
        self: Arc<Self>,
        watch_key: WatchKey,
        mut served: watch::Receiver<Served>,
    ) -> &'static str {
        let (cache, kind) = (&self.handle.cache, watch_key.kind);
        let mut last = None;
        loop {
            let change = async {
                Some(
                    served
                        .wait_for(|all| all.get(&kind) != last.as_ref())
                        .await
                        .ok()?
                        .get(&kind)?
                        .clone(),
                )
            };
            let next = tokio::select! {
                next = change => next,
                never = self.clone().watch(watch_key.clone()), if last == Some(Ok(true)) => match never {},
            };
            let Some(next) = next else {
                return "discovery has stopped";
            };
            if next == Ok(false) {
                cache.list_began(&watch_key);
                cache.list_ended(&watch_key, None);
            }
            let failure = |reason| Failure {
                reason,
                class: ErrorClass::Retriable,
                blocks_readers: true,
            };
            cache.set_failure(&watch_key, next.clone().err().map(failure));
            last = Some(next);
        }
    }

    /// Returns only if the role does not allow it.
    async fn watch_crds(&self, changed: &Notify) {
        let refused = Notify::new();
        let reflector = Reflector {
            server: &self.server,
            rate_limiter: &self.handle.rate_limiter,
            collection: Collection {
                watch_key: WatchKey {
                    kind: Kind::CRD,
                    namespace: None,
                },
                metadata_only: true,
            },
            is_empty_without_crd: false,
            sink: Crds {
                optional: &self.config.optional,
                changed,
                refused: &refused,
            },
        };
        tokio::select! { never = reflector.run() => match never {}, () = refused.notified() => {} }
    }

    /// An earlier answer stands through an outage.
    async fn ask_until_answered(&self, served: &watch::Sender<Served>) {
        for failures in 1.. {
            let mut discovery = Discovery::new(&self.server);
            let mut is_complete = true;
            for kind in self.config.optional.iter().copied() {
                match discovery.served(kind).await {
                    Ok(version) => served.send_modify(|all| drop(all.insert(kind, Ok(version.is_some())))),
                    Err(error) => {
                        is_complete = false;
                        let reason = format!("it is not known whether the cluster has {}: {error}", kind.resource());
                        if failures >= FAILURES_BEFORE_REPORT {
                            served.send_modify(|all| _ = all.entry(kind).or_insert(Err(reason)));
                        }
                    }
                }
            }
            if is_complete {
                return;
            }
            sleep(backoff::doubled(SETTLE / 4, failures, SETTLE * 30)).await;
        }
    }
}

/// Notices changes to the CRDs of the optional kinds.
struct Crds<'a> {
    optional: &'a [Kind],
    changed: &'a Notify,
    refused: &'a Notify,
}

impl Sink for Crds<'_> {
    fn list_ended(&self, _: Option<&Version>) {
        self.changed.notify_one();
    }

    fn applied(&self, crd: &Value) {
        if self
            .optional
            .iter()
            .any(|kind| crd["metadata"]["name"] == kind.resource())
        {
            self.changed.notify_one();
        }
    }

    fn deleted(&self, crd: &Value) {
        self.applied(crd);
    }

    fn failed(&self, failure: &Failure, _: bool) {
        if failure.class == ErrorClass::Blocked {
            self.refused.notify_one();
        }
    }
}
