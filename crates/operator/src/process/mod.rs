//! The process: from its command line to its exit code.

mod alert_flags;
mod connect;
mod flags;
mod go_syntax;
mod http;
mod logs;
mod metric_flags;
mod preflight;
mod webhook_flags;

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use serin_egress::Egress;
use serin_notify::{Alerts, EventHooks};
use serin_runtime::{ApiError, ApiServer, Clock, Lease, Supervisor, TaskEnded, direct_reads, watch, work_queue::Wakes};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use self::flags::Flags;
use crate::{
    admission,
    backends::HttpBackends,
    cache::watch_config,
    context::{Context, Queues, Setup},
    dry_run,
    metric_apis::MetricApis,
    queue_key::QueueKey,
    reconcile, removal,
    report::Outbox,
    sources::CanarySources,
};

/// Within Kubernetes' default of 30 seconds. Whatever is cut off is picked up from the status.
const GRACE: Duration = Duration::from_secs(20);

/// The next leader is waiting, and takes up to a second to notice.
const LEADERS_GRACE: Duration = Duration::from_secs(3);

/// The work is nearly all waiting. A thread for each of a large node's cores would only give each a heap of its own.
const THREADS: usize = 2;

/// Why the operator cannot run.
#[derive(Debug, thiserror::Error)]
enum Fatal {
    #[error(transparent)]
    Connect(#[from] connect::Error),
    #[error(transparent)]
    Preflight(#[from] preflight::Error),
    #[error("cannot print the CRDs: {0}")]
    Print(String),
    #[error("cannot listen on port {port} (--{flag}): {source}")]
    Listen {
        flag: &'static str,
        port: u16,
        source: io::Error,
    },
    #[error(transparent)]
    Egress(#[from] serin_egress::SetupError),
    #[error("cannot register metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot start: {0}")]
    Runtime(#[from] io::Error),
    #[error("cannot take part in the leader election: {0}")]
    Election(ApiError),
    #[error(transparent)]
    DryRun(dry_run::Error),
    #[error("cannot take the finalizers off: {0}")]
    Uninstall(ApiError),
    #[error(transparent)]
    Task(#[from] TaskEnded),
    #[error("Leadership lost")]
    LeadershipLost,
    #[error("stopped at once by a second signal")]
    SecondSignal,
}

/// Runs the operator with this process's arguments and environment.
pub fn main() -> ExitCode {
    let flags = Flags::read(std::env::args_os(), |name| std::env::var_os(name)).unwrap_or_else(|error| error.exit());
    logs::install(flags.log_level, flags.zap_encoding);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(THREADS)
        .enable_all()
        .build();
    let outcome = match runtime {
        _ if flags.print_crds => print_crds().map_err(Fatal::Print),
        Ok(runtime) => runtime.block_on(operate(flags)),
        Err(error) => Err(error.into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(fatal) => {
            tracing::error!("{fatal}");
            ExitCode::FAILURE
        }
    }
}

fn print_crds() -> Result<(), String> {
    let yaml = serin_api::crd::yaml().map_err(|error| error.to_string())?;
    io::stdout()
        .write_all(yaml.as_bytes())
        .map_err(|error| error.to_string())
}

async fn operate(flags: Flags) -> Result<(), Fatal> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };

    // This also installs the TLS provider that kube's client uses.
    let egress = Egress::new(flags.allow_destinations.clone())?;
    let (server, metric_apis, url) = connect::client(&flags).await?;
    if flags.uninstall {
        let selection = flags.selection();
        return tokio::select! {
            removed = removal::uninstall(&server, &selection) => removed.map_err(Fatal::Uninstall),
            () = stop_signal() => Err(Fatal::Uninstall(ApiError::retriable("it was interrupted"))),
        };
    }
    let setup = build_setup(&flags, &server, metric_apis, egress);
    if flags.dry_run {
        // It works under Flagger's CRDs too, since it writes no status.
        preflight::schemas(&server)
            .await
            .unwrap_or_else(|outdated| tracing::warn!("{outdated}"));
        return tokio::select! {
            finished = dry_run::run(server, setup) => finished.map_err(Fatal::DryRun),
            () = stop_signal() => Ok(()),
        };
    }
    let (context, Queues { wakes, outbox, needs }) = Context::new(setup)?;
    let context = Arc::new(context);
    let (handle, mut tasks) = (&context.handle, Supervisor::default());

    // Health checks are served from the start, but a failure to listen is reported only after the preflight.
    let webhook = flags
        .webhook
        .settings()
        .map(|(port, issuer)| (port, issuer, Arc::default()));
    let identity = webhook.as_ref().map(|(_, _, identity)| Arc::clone(identity));
    let serving = http::listen(flags.port)
        .await
        .map(|it| tasks.spawn("the HTTP server", http::serve(it, context.clone(), identity)));
    tokio::select! {
        checked = preflight::check(&server, &url, &flags, &handle.rate_limiter) => checked?,
        () = stop_signal() => return Ok(()),
    }
    serving.map_err(|source| Fatal::Listen {
        flag: "port",
        port: flags.port,
        source,
    })?;
    if let Some((port, issuer, identity)) = webhook {
        let listener = http::listen(port).await.map_err(|source| Fatal::Listen {
            flag: "webhook-port",
            port,
            source,
        })?;
        tasks.spawn(
            "the admission webhook",
            admission::serve(listener, issuer, identity, server.clone(), context.clone()),
        );
    }
    tracing::info!(
        "serin {} started against {url}, with provider {}",
        env!("CARGO_PKG_VERSION"),
        flags.provider()
    );
    flags
        .without_effect()
        .for_each(|flag| tracing::info!("--{flag} has no effect: serin neither polls nor uses klog"));
    flags
        .chat
        .iter()
        .for_each(|chat| tracing::info!("the alerts of Canaries that list no provider go to {chat}"));
    tokio::spawn(check_metrics_server(context.clone()));

    let config = watch_config(context.rediscover.clone());
    tasks.spawn(
        "the cache",
        watch::serve(server.clone(), handle.clone(), config, needs.watches),
    );
    tasks.spawn("direct reads", direct_reads::serve(handle.clone(), needs.reads));
    let shared = context.clone();
    tasks.spawn("the watch of namespaces", async move {
        if let Some(lease) = &shared.handle.lease {
            lease.won().await;
        }
        removal::watch_namespaces(server, shared).await
    });
    let outcome = tokio::select! {
        stopped = run(&context, wakes, outbox, stop_signal) => Ok(stopped?),
        ended = tasks.ended() => Err(ended.into()),
        fatal = take_part_in_election(&context) => return Err(fatal),
    };
    if let Some(lease) = &handle.lease {
        lease.release(&*handle.cluster).await;
    }
    outcome
}

/// Wins the lease and keeps it. It returns only if this process can no longer lead.
async fn take_part_in_election(context: &Context) -> Fatal {
    let Some(lease) = &context.handle.lease else {
        return std::future::pending().await;
    };
    let cluster = &*context.handle.cluster;
    tracing::info!("standing by for the lease");
    if let Err(api_error) = lease.acquire(cluster).await {
        return Fatal::Election(api_error);
    }
    tracing::info!("now leading");
    lease.keep(cluster, || context.cache.wake_releasing()).await;
    Fatal::LeadershipLost
}

fn build_setup(flags: &Flags, server: &ApiServer, metric_apis: MetricApis, egress: Egress) -> Setup {
    let selection = flags.selection();
    let lease = flags.lease().map(|name| match &selection.shard {
        Some(shard) => shard.lease(&name),
        None => name,
    });
    Setup {
        cluster: Box::new(server.clone()),
        backends: Box::new(HttpBackends::new(egress.clone())),
        metric_apis: Some(Box::new(metric_apis)),
        default_prometheus: flags.metrics.default_prometheus(),
        clock: Clock::new(Timestamp::now),
        lease: lease.map(|name| Lease::new(&name, lease_holder_identity())),
        rate: flags.rate(),
        selection,
        cap: NonZeroUsize::new(flags.max_concurrent_releases),
        defaults: flags.defaults(),
        workloads: flags.workloads(),
        routers: flags.routers(server.has_remote_mesh),
        cross_namespace_refs: !flags.no_cross_namespace_refs,
        alerts: Some(Alerts::new(
            egress.clone(),
            flags.chat.clone(),
            flags.alerts.cluster_name.clone(),
        )),
        event_hooks: Some(EventHooks::new(egress)),
        global_event_hook: flags.event_hook.clone(),
    }
}

/// Works until a signal, and then finishes the reconciliations and Events under way.
async fn run(
    context: &Arc<Context>,
    wakes: Wakes<QueueKey>,
    outbox: Outbox,
    mut stop_signal: impl AsyncFnMut(),
) -> Result<(), Fatal> {
    let grace = if context.handle.lease.is_some() {
        LEADERS_GRACE
    } else {
        GRACE
    };
    let ((stop, stopped), (reconciles_running, reconciles_ended)) =
        (oneshot::channel::<()>(), oneshot::channel::<()>());
    let reconciles = reconcile::serve(context.clone(), wakes, stopped.map(drop)).map(|()| drop(reconciles_running));
    let mut running = std::pin::pin!(futures::future::join(
        reconciles,
        outbox.deliver(
            &context.handle,
            &context.events,
            context.alerts.as_ref(),
            reconciles_ended.map(drop)
        )
    ));
    tokio::select! {
        _ = &mut running => return Ok(()),
        () = stop_signal() => drop(stop),
    }
    tracing::info!("stopping");
    tokio::select! {
        _ = tokio::time::timeout(grace, running) => Ok(()),
        () = stop_signal() => Err(Fatal::SecondSignal),
    }
}

/// A pod that restarts keeps its name, and must not take the lease for its own.
fn lease_holder_identity() -> String {
    format!(
        "{}_{:016x}",
        std::env::var("HOSTNAME").unwrap_or_else(|_| "serin".to_owned()),
        fastrand::u64(..)
    )
}

async fn check_metrics_server(context: Arc<Context>) {
    if let Err(error) = context
        .backends
        .check_reachable(&CanarySources::of_operator(&context), &[])
        .await
    {
        tracing::warn!("--metrics-server does not answer, so checks that use it will fail: {error}");
    }
}
