//! The demo app. Its image is `demo:<version>`; no other image can be pulled.
//!
//! | Variable | Effect |
//! |---|---|
//! | `ERROR_PERCENT` | Answers that share of requests with 500 |
//! | `LATENCY_MS` | Delays each answer |
//! | `CAPACITY` | Answers with 500 while it has had more than that many requests in the last second |
//! | `GRPC_STATUS` | Speaks gRPC in place of HTTP/1, and ends each call with that status |
//! | `STARTUP_MS` | Neither listens nor is ready for that long |
//! | `OUT_OF_MEMORY` | Unless 0, is OOMKilled whenever it starts |
//!
//! It listens on every TCP port that its container declares, or else on 9898.
//! It reads its ConfigMaps and Secrets once, when it starts, and shows their values in every answer.

use std::{
    collections::{BTreeSet, VecDeque},
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{Router, extract::State, http::StatusCode, response::IntoResponse};
use k8s_openapi::api::core::v1::Container;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use super::{grpc, metrics::Histogram};
use crate::config;

/// On every answer of the app, deliberate errors included. An answer without it is the proxy's.
pub const VERSION_HEADER: &str = "x-demo-version";
/// The pod that answered.
pub const POD_HEADER: &str = "x-demo-pod";
/// The port on which it did.
pub const PORT_HEADER: &str = "x-demo-port";

#[derive(Clone)]
pub struct Settings {
    pub version: String,
    pub startup: Duration,
    pub out_of_memory: bool,
    /// For a Job's pod, the code with which it ends once its startup is over.
    pub exit_code: Option<u64>,
    /// `None` until it has been read.
    pub config: Option<String>,
    ports: BTreeSet<u16>,
    error_percent: u64,
    latency: Duration,
    capacity: Option<u64>,
    grpc_status: Option<u64>,
}

impl Settings {
    /// `None` if the container's image is not the demo app.
    pub fn of(container: &Container) -> Option<Self> {
        let number = |name: &str| {
            let variable = container.env.iter().flatten().find(|variable| variable.name == name);
            variable.and_then(|it| it.value.as_ref()?.parse().ok()).unwrap_or(0)
        };
        let optional = |name: &str| {
            container
                .env
                .iter()
                .flatten()
                .any(|it| it.name == name)
                .then(|| number(name))
        };
        let tcp = container
            .ports
            .iter()
            .flatten()
            .filter(|it| it.protocol.as_deref().is_none_or(|it| it == "TCP"));
        let ports = BTreeSet::from_iter(tcp.filter_map(|it| it.container_port.try_into().ok()));
        Some(Self {
            version: container.image.as_ref()?.strip_prefix("demo:")?.into(),
            startup: Duration::from_millis(number("STARTUP_MS")),
            out_of_memory: number("OUT_OF_MEMORY") > 0,
            exit_code: optional("EXIT_CODE"),
            config: None,
            ports: if ports.is_empty() { [9898].into() } else { ports },
            error_percent: number("ERROR_PERCENT").min(100),
            latency: Duration::from_millis(number("LATENCY_MS")),
            capacity: optional("CAPACITY"),
            grpc_status: optional("GRPC_STATUS"),
        })
    }
}

struct App {
    settings: Settings,
    pod: String,
    requests: AtomicU64,
    /// When each request of the last second arrived.
    arrivals: Mutex<VecDeque<Instant>>,
    histogram: Arc<Histogram>,
}

impl App {
    /// Counts one more request, and says whether the last second had more than `CAPACITY`.
    fn is_overloaded(&self) -> bool {
        let mut arrivals = self.arrivals.lock().unwrap_or_else(PoisonError::into_inner);
        arrivals.retain(|arrival| arrival.elapsed() < Duration::from_secs(1));
        arrivals.push_back(Instant::now());
        self.settings
            .capacity
            .is_some_and(|capacity| arrivals.len() as u64 > capacity)
    }
}

/// The app, listening. Dropping it closes the ports and every idle connection.
pub struct Server {
    stop: watch::Sender<()>,
    tasks: Vec<JoinHandle<std::io::Result<()>>>,
}

impl Server {
    pub async fn start(settings: Settings, address: Ipv4Addr, pod: String, histogram: Arc<Histogram>) -> Result<Self> {
        let app = Arc::new(App {
            settings,
            pod,
            requests: AtomicU64::new(0),
            arrivals: Mutex::default(),
            histogram,
        });
        let (stop, mut tasks) = (watch::Sender::new(()), Vec::new());
        for &port in &app.settings.ports {
            let listener = TcpListener::bind(SocketAddr::from((address, port))).await?;
            if let Some(status) = app.settings.grpc_status {
                let (version, histogram) = (app.settings.version.clone(), app.histogram.clone());
                tasks.push(tokio::spawn(grpc::serve(
                    listener,
                    grpc::Answer {
                        status,
                        version,
                        histogram,
                    },
                    stop.subscribe(),
                )));
                continue;
            }
            let serve = axum::serve(listener, Router::new().fallback(answer).with_state((app.clone(), port)));
            let mut stopped = stop.subscribe();
            let serve = serve.with_graceful_shutdown(async move { stopped.changed().await.unwrap_or(()) });
            tasks.push(tokio::spawn(serve.into_future()));
        }
        Ok(Self { stop, tasks })
    }

    /// Returns once the requests under way are answered.
    pub async fn stop(self) -> Result<()> {
        drop(self.stop);
        for task in self.tasks {
            task.await??;
        }
        Ok(())
    }
}

async fn answer(State((app, port)): State<(Arc<App>, u16)>) -> impl IntoResponse {
    let Settings {
        version,
        error_percent,
        latency,
        config,
        ..
    } = &app.settings;
    // Evenly spread, not random, so that a short window already shows the rate.
    let count = app.requests.fetch_add(1, Ordering::Relaxed);
    let fails = app.is_overloaded() || count * error_percent % 100 < *error_percent;
    tokio::time::sleep(*latency).await;
    app.histogram.observe(fails, *latency);
    let status = if fails {
        StatusCode::INTERNAL_SERVER_ERROR
    } else {
        StatusCode::OK
    };
    let config = config.clone().unwrap_or_default();
    let headers = [
        (VERSION_HEADER, version.clone()),
        (POD_HEADER, app.pod.clone()),
        (PORT_HEADER, port.to_string()),
        (config::HEADER, config),
    ];
    (status, headers, format!("{status}: {version} from {}\n", app.pod))
}
