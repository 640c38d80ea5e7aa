//! Each running app's `http_request_duration_seconds` and `grpc_server_handled_total`, served for all pods at once.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{Router, routing::get};
use jiff::Timestamp;
use tokio::net::TcpListener;

const NAME: &str = "http_request_duration_seconds";
const BOUNDS: [(f64, &str); 5] = [
    (0.01, "0.01"),
    (0.25, "0.25"),
    (0.5, "0.5"),
    (1.0, "1"),
    (f64::INFINITY, "+Inf"),
];

#[derive(Default)]
struct Series {
    buckets: [AtomicU64; BOUNDS.len()],
    sum_ms: AtomicU64,
}

/// One pod's requests.
#[derive(Default)]
pub struct Histogram {
    labels: String,
    good: Series,
    failed: Series,
    /// Its gRPC calls that went well, and the others.
    calls: [AtomicU64; 2],
    /// Unless the pod is a primary's, where the times of its answers go.
    answers: Option<Answers>,
}

type Answers = Arc<Mutex<Vec<Timestamp>>>;

impl Histogram {
    pub fn observe(&self, failed: bool, took: Duration) {
        if let Some(mut answers) = self.answers.as_deref().map(lock) {
            let now = Timestamp::now();
            if answers
                .last()
                .is_none_or(|last| now.duration_since(*last).as_millis() >= 100)
            {
                answers.push(now);
            }
        }
        let series = if failed { &self.failed } else { &self.good };
        series.sum_ms.fetch_add(took.as_millis() as u64, Relaxed);
        for ((bound, _), bucket) in BOUNDS.iter().zip(&series.buckets) {
            bucket.fetch_add((took.as_secs_f64() <= *bound).into(), Relaxed);
        }
    }

    /// To HTTP, a failed call is a success too.
    pub fn observe_call(&self, failed: bool) {
        self.observe(false, Duration::ZERO);
        self.calls[usize::from(failed)].fetch_add(1, Relaxed);
    }

    fn render(&self) -> String {
        let mut text = String::new();
        let calls = ["OK", "Unknown"]
            .into_iter()
            .zip(self.calls.iter().map(|it| it.load(Relaxed)));
        for (code, count) in calls.filter(|(_, count)| *count > 0) {
            text += &format!(
                "grpc_server_handled_total{{{},grpc_code=\"{code}\"}} {count}\n",
                self.labels
            );
        }
        for (status, series) in [(200, &self.good), (500, &self.failed)] {
            let labels = format!("{},status=\"{status}\"", self.labels);
            let mut count = 0;
            for ((_, bound), bucket) in BOUNDS.iter().zip(&series.buckets) {
                count = bucket.load(Relaxed);
                text += &format!("{NAME}_bucket{{{labels},le=\"{bound}\"}} {count}\n");
            }
            let sum = series.sum_ms.load(Relaxed) as f64 / 1000.0;
            text += &format!("{NAME}_sum{{{labels}}} {sum}\n{NAME}_count{{{labels}}} {count}\n");
        }
        text
    }
}

/// The histograms of the apps that are running.
#[derive(Clone, Default)]
pub struct Registry {
    histograms: Arc<Mutex<Vec<Weak<Histogram>>>>,
    /// By namespace. They outlast the pods.
    answers: Arc<Mutex<BTreeMap<String, Answers>>>,
}

impl Registry {
    pub async fn serve() -> Result<Self> {
        let registry = Self::default();
        let scraped = registry.clone();
        let routes = Router::new().route("/metrics", get(async move || scraped.render()));
        tokio::spawn(axum::serve(TcpListener::bind("127.0.0.1:9100").await?, routes).into_future());
        Ok(registry)
    }

    /// A histogram that is served until it is dropped.
    pub fn register(&self, namespace: &str, pod: &str) -> Arc<Histogram> {
        let labels = format!("kubernetes_namespace=\"{namespace}\",kubernetes_pod_name=\"{pod}\"");
        let answers =
            (!pod.contains("-primary-")).then(|| lock(&self.answers).entry(namespace.into()).or_default().clone());
        let histogram = Arc::new(Histogram {
            labels,
            answers,
            ..Histogram::default()
        });
        lock(&self.histograms).push(Arc::downgrade(&histogram));
        histogram
    }

    pub fn candidate_answer_times(&self, namespace: &str) -> Vec<Timestamp> {
        lock(&self.answers)
            .get(namespace)
            .map(|answers| lock(answers).clone())
            .unwrap_or_default()
    }

    fn render(&self) -> String {
        let mut all = lock(&self.histograms);
        all.retain(|histogram| histogram.strong_count() > 0);
        all.iter()
            .filter_map(Weak::upgrade)
            .map(|histogram| histogram.render())
            .collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
