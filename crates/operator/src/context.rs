//! What every pass shares.

use std::num::NonZeroUsize;

use serin_analysis::KubeApi;
use serin_api::{Defaults, Hook};
use serin_notify::{Alerts, EventHooks};
use tokio::sync::{
    Notify,
    mpsc::{UnboundedReceiver, unbounded_channel},
};

use crate::{
    backends::Backends,
    cache::Cache,
    clock::Clock,
    cluster::{Cluster, Lease, Rate, RateLimiter, Scope, WatchKey},
    removal::Terminating,
    report::{Events, Metrics, Outbox},
    sources::OwnServer,
    work_queue::{Heartbeat, Waker, Wakes},
};

pub(crate) struct Context {
    pub cluster: Box<dyn Cluster>,
    pub backends: Box<dyn Backends>,
    /// For the metric backends that are behind the API server. A simulation has none.
    pub other_apis: Option<Box<dyn KubeApi>>,
    pub own_server: OwnServer,
    pub clock: Clock,
    /// With none, there is no election and this operator always acts.
    pub lease: Option<Lease>,
    pub rate_limiter: RateLimiter,
    pub cache: Cache,
    pub waker: Waker,
    pub heartbeat: Heartbeat,
    /// Asks again which kinds of policy the cluster serves, where no watch would tell.
    pub rediscover: Notify,
    pub terminating: Terminating,
    pub defaults: Defaults,
    pub workloads: serin_workload::Settings,
    pub routers: serin_traffic::Settings,
    /// Whether a Canary may refer to objects in other namespaces.
    pub cross_namespace_refs: bool,
    pub events: Events,
    pub alerts: Option<Alerts>,
    pub metrics: Metrics,
}

/// What an operator is made from. A simulation brings a cluster, backends and a clock of its own.
pub(crate) struct Setup {
    pub cluster: Box<dyn Cluster>,
    pub backends: Box<dyn Backends>,
    /// For the metric backends that are behind the API server. A simulation has none.
    pub other_apis: Option<Box<dyn KubeApi>>,
    pub own_server: OwnServer,
    pub clock: Clock,
    pub lease: Option<Lease>,
    /// With none, calls are not limited.
    pub rate: Option<Rate>,
    pub scope: Scope,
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

/// The far ends of a context's queues, each for a task to serve.
pub(crate) struct Queues {
    pub wakes: Wakes,
    pub outbox: Outbox,
    /// Each feed, the first time that the cache needs it.
    pub watch_keys: UnboundedReceiver<WatchKey>,
}

impl Context {
    pub fn new(setup: Setup) -> prometheus::Result<(Self, Queues)> {
        let Setup { cluster, backends, clock, lease, defaults, workloads, routers, cross_namespace_refs, .. } = setup;
        let (waker, wakes) = Waker::new();
        let (events, outbox) = Events::new(clock.clone(), setup.event_hooks, setup.global_event_hook);
        let (needed, watch_keys) = unbounded_channel();
        let cache = Cache::new(setup.scope, workloads.clone(), setup.cap, waker.clone(), needed);
        let (rate_limiter, metrics) = (RateLimiter::new(setup.rate), Metrics::new(defaults.provider)?);
        let context = Self {
            cluster,
            backends,
            other_apis: setup.other_apis,
            own_server: setup.own_server,
            clock,
            lease,
            rate_limiter,
            cache,
            waker,
            heartbeat: Heartbeat::default(),
            rediscover: Notify::new(),
            terminating: Terminating::default(),
            defaults,
            workloads,
            routers,
            cross_namespace_refs,
            events,
            alerts: setup.alerts,
            metrics,
        };
        Ok((context, Queues { wakes, outbox, watch_keys }))
    }
}
