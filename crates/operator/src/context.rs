//! What every reconciliation shares.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use serin_analysis::KubeApi;
use serin_api::{Defaults, Hook};
use serin_notify::{Alerts, EventHooks};
use serin_runtime::{
    Clock, Cluster, Lease, Rate, RateLimiter,
    cache::Needs,
    work_queue::{Heartbeat, Wakes},
};
use tokio::sync::Notify;

use crate::{
    backends::Backends,
    cache::{Cache, Handle, Views},
    queue_key::{QueueKey, Waker},
    report::{Events, Metrics, Outbox},
    shard::{Selection, Shard},
};

pub(crate) struct Context {
    /// The cluster, the rate limit and the lease.
    pub handle: Arc<Handle>,
    pub backends: Box<dyn Backends>,
    /// For the metric backends that are behind the API server. A simulation has none.
    pub metric_apis: Option<Box<dyn KubeApi>>,
    pub default_prometheus: DefaultPrometheus,
    pub clock: Clock,
    pub cache: Cache,
    pub shard: Option<Shard>,
    pub waker: Waker,
    pub heartbeat: Heartbeat,
    /// Triggers API discovery of the optional kinds again, for when no watch would report a new CRD.
    pub rediscover: Arc<Notify>,
    pub terminating: TerminatingNamespaces,
    pub defaults: Defaults,
    pub workloads: serin_workload::Settings,
    pub routers: serin_traffic::Settings,
    /// Whether a Canary may refer to objects in other namespaces.
    pub cross_namespace_refs: bool,
    pub events: Events,
    pub alerts: Option<Alerts>,
    pub metrics: Arc<Metrics>,
}

/// What an operator is made from. A simulation brings a cluster, backends and a clock of its own.
pub(crate) struct Setup {
    pub cluster: Box<dyn Cluster>,
    pub backends: Box<dyn Backends>,
    /// For the metric backends that are behind the API server. A simulation has none.
    pub metric_apis: Option<Box<dyn KubeApi>>,
    pub default_prometheus: DefaultPrometheus,
    pub clock: Clock,
    pub lease: Option<Lease>,
    /// With none, calls are not limited.
    pub rate: Option<Rate>,
    pub selection: Selection,
    /// The most Canaries that may release at once.
    pub cap: Option<NonZeroUsize>,
    pub defaults: Defaults,
    pub workloads: serin_workload::Settings,
    pub routers: serin_traffic::Settings,
    /// Whether a Canary may refer to objects in other namespaces.
    pub cross_namespace_refs: bool,
    /// With none, Events go to the cluster alone.
    pub event_hooks: Option<EventHooks>,
    /// For Canaries with no event hook of their own.
    pub global_event_hook: Option<Hook>,
    /// With none, no alert is sent.
    pub alerts: Option<Alerts>,
}

/// The receiving ends of a context's queues, each for a task to serve.
pub(crate) struct Queues {
    pub wakes: Wakes<QueueKey>,
    pub outbox: Outbox,
    pub needs: Needs,
}

/// How the Prometheus of `--metrics-server` is queried. No other server is ever sent any of this.
#[derive(Clone, Debug, Default)]
pub(crate) struct DefaultPrometheus {
    pub credentials: Option<PathBuf>,
    pub headers: BTreeMap<String, Vec<String>>,
    pub labels: BTreeMap<String, String>,
    /// Taken to be that of every Prometheus.
    pub scrape_interval: Duration,
    /// How long a sample may take to be stored. This too is taken to be that of every Prometheus.
    pub delay: Duration,
}

/// The namespaces whose Canaries and groups have had their finalizers removed. `None` stands for all.
#[derive(Default)]
pub(crate) struct TerminatingNamespaces(Mutex<BTreeSet<Option<String>>>);

impl TerminatingNamespaces {
    pub fn covers(&self, namespace: &str) -> bool {
        self.lock()
            .iter()
            .any(|it| it.as_ref().is_none_or(|it| it == namespace))
    }

    pub fn lock(&self) -> MutexGuard<'_, BTreeSet<Option<String>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Context {
    /// Whether this process has yet to win the election. Until then it only fills its cache.
    pub fn is_standby(&self) -> bool {
        self.handle.lease.as_ref().is_some_and(Lease::is_standby)
    }

    pub fn plan_settings(&self) -> serin_plan::Settings<'_> {
        serin_plan::Settings {
            defaults: &self.defaults,
            holds_edits: self.workloads.holds_edits,
            cross_namespace_refs: self.cross_namespace_refs,
        }
    }

    pub fn new(setup: Setup) -> prometheus::Result<(Self, Queues)> {
        let Setup {
            cluster,
            backends,
            clock,
            lease,
            defaults,
            workloads,
            routers,
            cross_namespace_refs,
            ..
        } = setup;
        let (waker, wakes) = Waker::new();
        let (events, outbox) = Events::new(clock.clone(), setup.event_hooks, setup.global_event_hook);
        let Selection { scope, shard } = setup.selection;
        let views = Views {
            settings: workloads.clone(),
            shard: shard.clone(),
        };
        let (cache, needs) = Cache::new(scope, views, setup.cap, waker.clone());
        let metrics = Arc::new(Metrics::new(defaults.provider)?);
        let rate_limiter = RateLimiter::new(setup.rate);
        let handle = Handle {
            cluster,
            cache: cache.0.clone(),
            rate_limiter,
            lease,
            observer: metrics.clone(),
        };
        let context = Self {
            handle: Arc::new(handle),
            backends,
            metric_apis: setup.metric_apis,
            default_prometheus: setup.default_prometheus,
            clock,
            cache,
            shard,
            waker,
            heartbeat: Heartbeat::default(),
            rediscover: Arc::default(),
            terminating: TerminatingNamespaces::default(),
            defaults,
            workloads,
            routers,
            cross_namespace_refs,
            events,
            alerts: setup.alerts,
            metrics,
        };
        Ok((context, Queues { wakes, outbox, needs }))
    }
}
