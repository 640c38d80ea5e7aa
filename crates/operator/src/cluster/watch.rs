//! One watch for each feed, folded into the cache.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    Api,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serin_api::{Kind, crd};
use serin_workload::protections::PolicyKind;
use tokio::{sync::mpsc::UnboundedReceiver, task::JoinSet, time::Instant};

use super::{
    Access, Address, ApiError, ApiServer, Call, Cluster, ErrorClass, Permit, Priority, WatchKey, discovery,
    object::Object,
};
use crate::context::Context;

/// A page is held whole while it is folded in, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 50;

/// Services are small, and there are three for each Canary.
const SERVICE_PAGE_SIZE: u32 = 200;

/// `kubectl apply` repeats the whole of a ConfigMap or Secret in its metadata, up to 256 KB, and the allocator
/// keeps several times a page for good.
const CONFIG_PAGE_SIZE: u32 = 5;

/// A list that fails this many times in a row is reported on the Canaries that wait for it.
const PATIENCE: u32 = 3;

/// Longer than the longest backoff between two errors of a watch.
const RECOVERED_AFTER: Duration = Duration::from_secs(90);

/// Watches each feed from the first time that the cache is asked about it.
///
/// Each watch has its own task and backoff, so a missing CRD holds up only the Canaries that need it.
pub(crate) async fn watch_on_demand(
    server: ApiServer,
    context: Arc<Context>,
    mut watch_keys: UnboundedReceiver<WatchKey>,
) {
    let mut watches = JoinSet::new();
    let (found, served) = tokio::sync::watch::channel(discovery::Served::new());
    watches.spawn(discovery::discover(server.clone(), context.clone(), found));
    while let Some(watch_key) = watch_keys.recv().await {
        let (server, context) = (server.clone(), context.clone());
        match watch_key.kind {
            // Their content never crosses the wire unless a Canary tracks it.
            Kind::CONFIG_MAP | Kind::SECRET => watches.spawn(watch::<true>(server, watch_key, context)),
            kind if discovery::optional_kinds().any(|optional| optional == kind) => {
                watches.spawn(discovery::watch_if_served(server, watch_key, context, served.clone()))
            }
            _ => watches.spawn(watch::<false>(server, watch_key, context)),
        };
    }
}

impl ApiServer {
    /// Yields whenever the object at `address` may have changed. It is for the few that are in no cache.
    pub fn changes(&self, Address { kind, name }: &Address) -> impl Stream<Item = ()> + use<> {
        let api: Api<Object<true>> = match kind.namespaced {
            true => Api::namespaced_with(self.client_for(*kind), &name.namespace, kind),
            false => Api::all_with(self.client_for(*kind), kind),
        };
        // Whoever reads the object meets the same errors, and reports them.
        watcher::watch_object(api, &name.name).default_backoff().filter_map(async |change| change.ok().map(drop))
    }
}

pub(super) async fn watch<const METADATA_ONLY: bool>(server: ApiServer, watch_key: WatchKey, context: Arc<Context>) {
    let (cache, kind) = (&context.cache, watch_key.kind);
    let page_size = match kind {
        _ if METADATA_ONLY => CONFIG_PAGE_SIZE,
        Kind::SERVICE => SERVICE_PAGE_SIZE,
        _ => PAGE_SIZE,
    };
    let per_token = page_size.max(PAGE_SIZE);
    let open = |served: Kind| {
        let api: Api<Object<METADATA_ONLY>> = match &watch_key.namespace {
            Some(namespace) => Api::namespaced_with(server.client_for(kind), namespace, &served),
            None => Api::all_with(server.client_for(kind), &served),
        };
        (served, Box::pin(watcher::watcher(api, watcher::Config::default().page_size(page_size))))
    };
    let (mut served, mut events) = open(server.served(kind));
    let mut listed = None;
    let mut health = Health { failures: 0, access: Access::Unproven };
    loop {
        // The watcher asks for a page only when it is asked for the object after the last one. Small pages share a
        // token, or a cluster with many Secrets would spend them all on its list.
        if listed.take_if(|count| *count == per_token).is_some() {
            Permit::waiting(Priority::Underway).acquire(&context.rate_limiter).await;
            listed = Some(0);
        }
        // A watch that comes back has nothing to say, so only the absence of errors shows that it has.
        let event = match tokio::time::timeout(RECOVERED_AFTER, events.next()).await {
            Ok(Some(event)) => event.map(Some),
            Ok(None) => return,
            Err(_) => Ok(None),
        };
        match event {
            Ok(Some(Event::Init)) => {
                cache.list_began(&watch_key);
                listed = Some(per_token);
                continue;
            }
            Ok(Some(Event::InitApply(object))) => {
                listed = listed.map(|count| count + 1);
                cache.watched(kind, &object.json);
                continue;
            }
            Ok(Some(Event::Apply(object))) => cache.watched(kind, &object.json),
            Ok(Some(Event::Delete(object))) => cache.deleted(kind, &object.json),
            Ok(Some(Event::InitDone)) => cache.list_ended(&watch_key),
            Ok(None) => {}
            Err(error) => {
                let api_error = sort(kind, &error);
                if api_error == ApiError::not_served(kind)
                    && let Some(other) = other_version(&server, &watch_key, served).await
                {
                    (served, events) = open(other);
                    continue;
                }
                // Then there are none. A dry run comes before the CRDs, and no release must stop because one was deleted.
                if api_error == ApiError::not_served(kind) && kind.group == crd::ROLLOUT.group {
                    cache.list_began(&watch_key);
                    cache.list_ended(&watch_key);
                    tokio::time::sleep(pause(api_error.class, u32::MAX)).await;
                    continue;
                }
                if api_error == ApiError::not_served(kind) && PolicyKind::of(kind).is_some() {
                    context.rediscover.notify_one();
                }
                let is_list = matches!(error, watcher::Error::InitialListFailed(_));
                tokio::time::sleep(health.failed(&context, &watch_key, api_error, is_list)).await;
                continue;
            }
        }
        health.worked(&context, &watch_key);
    }
}

/// The kind of `watch_key` at the version that the cluster serves, if that is not the one that was `tried`.
async fn other_version(server: &ApiServer, watch_key: &WatchKey, tried: Kind) -> Option<Kind> {
    let kind = watch_key.kind;
    let probe = Call::List { kind, namespace: watch_key.namespace.clone(), labels: String::new(), limit: 1 };
    if kind.fallbacks.is_empty() || server.call(probe).await.is_err() {
        return None;
    }
    let served = Some(server.served(kind)).filter(|served| *served != tried)?;
    tracing::info!("{} is served as {}, and not as {}", kind.resource(), served.version, kind.version);
    Some(served)
}

/// How one watch has fared of late.
struct Health {
    failures: u32,
    access: Access,
}

impl Health {
    /// Reports `api_error`, and returns how long to wait before the next try.
    fn failed(&mut self, context: &Context, watch_key: &WatchKey, api_error: ApiError, is_list: bool) -> Duration {
        let class = self.access.weigh(api_error.class, Instant::now());
        let reason = format!("{} cannot be watched: {api_error}", watch_key.kind.resource());
        context.metrics.count_error(class);
        // A watch that has expired is routine. A list that expires before its last page may do so every time.
        let is_failure = is_list || class != ErrorClass::Conflict;
        self.failures += u32::from(is_failure);
        if self.failures == 1 && is_failure {
            tracing::warn!("{reason}");
        } else {
            tracing::debug!("{reason}");
        }
        if class == ErrorClass::Blocked || (self.failures >= PATIENCE && is_list) {
            context.cache.watch_broken(watch_key, Some(reason));
        }
        pause(class, self.failures)
    }

    fn worked(&mut self, context: &Context, watch_key: &WatchKey) {
        self.access = Access::Granted;
        if std::mem::take(&mut self.failures) > 0 {
            context.cache.watch_broken(watch_key, None);
        }
    }
}

/// No Canary sees a change until its watches are back, so an outage is probed often. A missing CRD or permission can
/// last for good.
fn pause(class: ErrorClass, failures: u32) -> Duration {
    let longest = Duration::from_secs(if class == ErrorClass::Blocked { 30 } else { 4 });
    crate::backoff::doubled(Duration::from_millis(250), failures, longest)
}

pub(super) fn sort(kind: Kind, error: &watcher::Error) -> ApiError {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => ApiError::of(kind, error),
        WatchError(status) => ApiError::of_status(kind, status),
        NoResourceVersion => ApiError::retriable(error.to_string()),
    }
}
