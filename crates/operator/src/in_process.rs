//! The operator as a library, on a cluster, backends and a clock that the caller brings.
//!
//! The reconciler, the cache, the work queue and the election are those of the program. It opens no socket and reads no
//! flag. The caller lists and watches, and tells the [`Stores`] what it sees.

use std::{future::pending, num::NonZeroUsize, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use serde_json::Value;
use serin_api::{Defaults, Kind};
use serin_runtime::{ApiError, Clock, Cluster, Lease, Name, Rate, Version, WatchKey, cache::Failure, direct_reads};
use tokio::task::JoinSet;

use crate::{
    admission,
    context::{Context, Queues, Setup},
    reconcile,
    shard::Selection,
};
pub use crate::{
    backends::{Backends, HookFailure},
    shard::{BadRequirement, Shard},
};

/// What an operator is made from.
pub struct Config {
    /// Answers every call to the API server.
    pub cluster: Box<dyn Cluster>,
    /// Answers checks and hooks.
    pub backends: Box<dyn Backends>,
    /// The time of day. Timers are tokio's.
    pub clock: Clock,
    /// With none, it leads from the start.
    pub election: Option<Election>,
    /// With none, calls are not limited.
    pub rate: Option<Rate>,
    /// With none, every Canary is this operator's.
    pub shard: Option<Shard>,
    /// The most Canaries that may release at once.
    pub cap: Option<NonZeroUsize>,
    /// For what a Canary leaves out.
    pub defaults: Defaults,
    /// How workloads are copied and held.
    pub workloads: serin_workload::Settings,
    /// How routes are written.
    pub routers: serin_traffic::Settings,
}

/// One process's part in the leader election.
pub struct Election {
    /// The Lease. A shard adds a suffix of its own to the name.
    pub lease: Name,
    /// It must differ from that of every other process.
    pub identity: String,
}

/// Why an operator stopped.
#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    /// Its metrics could not be registered.
    #[error("cannot start: {0}")]
    Setup(String),
    /// It may not read or write the Lease.
    #[error("cannot take part in the leader election: {0}")]
    Election(ApiError),
    /// Another process has the Lease.
    #[error("leadership was lost")]
    LeadershipLost,
}

/// Runs an operator until it can no longer lead. Dropping the future ends it at once, as a kill does.
///
/// `watch` is called once for each watch that the operator needs, and the future that it returns is spawned.
pub async fn run(
    config: Config,
    watch: impl Fn(Stores, WatchKey) -> BoxFuture<'static, ()> + Send + 'static,
) -> Stopped {
    let (context, Queues { wakes, outbox, needs }) = match Context::new(config.into()) {
        Ok(parts) => parts,
        Err(error) => return Stopped::Setup(error.to_string()),
    };
    let context = Arc::new(context);
    let mut tasks = JoinSet::new();
    tasks.spawn(reconcile::serve(context.clone(), wakes, pending()));
    tasks.spawn(direct_reads::serve(context.handle.clone(), needs.reads).map(drop));
    let shared = context.clone();
    tasks.spawn(async move { outbox.deliver(&shared.handle, &shared.events, None, pending()).await });
    let stores = Stores(context.clone());
    let mut watch_keys = needs.watches;
    tasks.spawn(async move {
        let mut watches = JoinSet::new();
        while let Some(watch_key) = watch_keys.recv().await {
            watches.spawn(watch(stores.clone(), watch_key));
        }
    });

    let Some(lease) = &context.handle.lease else {
        return pending().await;
    };
    let cluster = &*context.handle.cluster;
    if let Err(api_error) = lease.acquire(cluster).await {
        return Stopped::Election(api_error);
    }
    lease.keep(cluster, || context.cache.wake_releasing()).await;
    Stopped::LeadershipLost
}

/// The mutating webhook's answer to `review`. Both are AdmissionReviews. `None` stands for an HTTP error.
pub fn admit(review: &[u8], now: Timestamp) -> Option<Value> {
    admission::answer_hold(review, now)
}

/// Where lists and watches deliver their objects.
#[derive(Clone)]
pub struct Stores(Arc<Context>);

impl Stores {
    /// A list begins. What it does not bring will be dropped when it ends.
    pub fn list_began(&self, watch_key: &WatchKey) {
        self.0.cache.list_began(watch_key);
    }

    /// A list or a watch has brought `object`.
    pub fn watched(&self, kind: Kind, object: &Value) {
        self.0.cache.watched(kind, object);
    }

    /// A watch has brought the deletion of `object`.
    pub fn deleted(&self, kind: Kind, object: &Value) {
        self.0.cache.deleted(kind, object);
    }

    /// A list is complete. `version` is the list's own.
    pub fn list_ended(&self, watch_key: &WatchKey, version: Option<&Version>) {
        self.0.cache.list_ended(watch_key, version);
    }

    /// Says why a watch keeps failing, or that it no longer does.
    pub fn set_failure(&self, watch_key: &WatchKey, failure: Option<Failure>) {
        self.0.cache.set_failure(watch_key, failure);
    }
}

impl From<Config> for Setup {
    fn from(config: Config) -> Self {
        let lease = config.election.map(|Election { lease, identity }| match &config.shard {
            Some(shard) => Lease::new(&shard.lease(&lease), identity),
            None => Lease::new(&lease, identity),
        });
        Self {
            cluster: config.cluster,
            backends: config.backends,
            metric_apis: None,
            default_prometheus: Default::default(),
            clock: config.clock,
            lease,
            rate: config.rate,
            selection: Selection {
                scope: Default::default(),
                shard: config.shard,
            },
            cap: config.cap,
            defaults: config.defaults,
            workloads: config.workloads,
            routers: config.routers,
            cross_namespace_refs: true,
            event_hooks: None,
            global_event_hook: None,
            alerts: None,
        }
    }
}
