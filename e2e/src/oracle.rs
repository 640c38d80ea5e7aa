//! A Prometheus for routers that do not run here. The real one must accept each query, and a test chooses the value.

use std::{
    collections::HashSet,
    net::Ipv4Addr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, Uri},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::cluster::PROMETHEUS;

const ANSWER: &str = "oracle_answers_";

/// A server, which stops listening when dropped.
pub struct Oracle {
    /// The value for `metricsServer`.
    pub url: String,
    healthy: Arc<AtomicBool>,
    task: JoinHandle<std::io::Result<()>>,
}

impl Oracle {
    /// At first, both sides have plenty of requests, all quick and good.
    pub async fn start(http: &reqwest::Client) -> Result<Self> {
        Self::failing_where(http, |_| false).await
    }

    /// The same, except that every request has failed for a query that `fails` picks.
    pub async fn failing_where(
        http: &reqwest::Client,
        fails: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let healthy = Arc::new(AtomicBool::new(true));
        let all_healthy = healthy.clone();
        let is_healthy: IsHealthy = Arc::new(move |query| all_healthy.load(Ordering::Relaxed) && !fails(query));
        let url = format!("http://{}", listener.local_addr()?);
        let router = Router::new()
            .fallback(answer)
            .with_state((http.clone(), is_healthy, Accepted::default()));
        Ok(Self {
            url,
            healthy,
            task: tokio::spawn(axum::serve(listener, router).into_future()),
        })
    }

    /// `query`, with a comment that has the oracle answer `value`.
    pub fn answering(query: &str, value: f64) -> String {
        format!("{query}\n# {ANSWER}{value}")
    }

    /// Reports every request as failed from now on.
    pub fn fail_checks(&self) {
        self.healthy.store(false, Ordering::Relaxed);
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Takes a query.
type IsHealthy = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// The queries that Prometheus has accepted, without their digits. Most differ only in their times, and are costly.
type Accepted = Arc<Mutex<HashSet<String>>>;

async fn answer(
    State((http, is_healthy, accepted)): State<(reqwest::Client, IsHealthy, Accepted)>,
    uri: Uri,
    form: String,
) -> (StatusCode, String) {
    let form = if form.is_empty() {
        uri.query().unwrap_or_default().to_owned()
    } else {
        form
    };
    let field = |name: &str| {
        url::form_urlencoded::parse(form.as_bytes())
            .find(|it| it.0 == name)
            .unwrap_or_default()
            .1
    };
    let query = field("query");
    let shape = query.replace(|it: char| it.is_ascii_digit(), "");
    if !accepted.lock().is_ok_and(|accepted| accepted.contains(&shape)) {
        let checked = http
            .post(format!("{PROMETHEUS}{}", uri.path()))
            .header("content-type", "application/x-www-form-urlencoded");
        if let Err(error) = checked
            .body(form.clone())
            .send()
            .await
            .and_then(|reply| reply.error_for_status())
        {
            return (StatusCode::BAD_REQUEST, error.to_string());
        }
        if let Ok(mut accepted) = accepted.lock() {
            accepted.insert(shape);
        }
    }
    let result = match query.split_once(ANSWER) {
        Some((_, value)) => vec![json!({"value": [0, value]})],
        None if query.contains(PART) => counts(&query, &field("time"), is_healthy(&query)),
        // Flagger asks for the success rate itself.
        None if query.trim_end().ends_with("* 100") => {
            vec![json!({"value": [0, if is_healthy(&query) { "100" } else { "0" }]})]
        }
        None => vec![json!({"value": [0, "1"]})],
    };
    (
        StatusCode::OK,
        json!({"status": "success", "data": {"resultType": "vector", "result": result}}).to_string(),
    )
}

/// The label that names the parts of a built-in metric's query.
const PART: &str = "serin_part";

/// What a router would have counted until `time`, under every router's labels for an outcome.
fn counts(query: &str, time: &str, is_healthy: bool) -> Vec<Value> {
    let (status, class) = if is_healthy {
        ("200", "success")
    } else {
        ("500", "failure")
    };
    let series = |part: &str, edge: &str, value: &str| {
        let labels = json!({
            PART: part, "le": edge, "classification": class,
            "status": status, "code": status, "response_code": status, "envoy_response_code": status,
        });
        json!({"metric": labels, "value": [0, value]})
    };
    // At no weight is the canary short of requests.
    let requests = if query.contains("primary") || query.contains(r#"canary="""#) {
        "1000"
    } else {
        "100000"
    };
    let mut all = vec![
        series("0.0", "", "1"),
        series("0.1", "", "1"),
        series("taken", "", time),
        series("time", "", "1"),
    ];
    all.push(series("requests", "+Inf", requests));
    all.extend(query.contains("le) (").then(|| series("requests", "0.001", requests)));
    all
}
