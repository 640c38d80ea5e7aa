//! A gateway in front of Prometheus, such as a multi-tenant Prometheus has. It records each request, and can be told to
//! answer 429.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::cluster::{PROMETHEUS, fetch};

/// The seconds in the `Retry-After` of a 429.
pub const RETRY_AFTER: i64 = 3;

/// One request.
#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    /// When it came.
    pub at: Timestamp,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its query string, as it was sent.
    pub query: String,
    /// Whether it got a 429.
    pub was_throttled: bool,
}

#[derive(Default)]
struct GatewayState {
    throttles: bool,
    requests: Vec<ReceivedRequest>,
}

/// A server, which stops listening when dropped.
pub struct PrometheusGateway {
    /// Its address.
    pub url: String,
    state: Arc<watch::Sender<GatewayState>>,
    task: JoinHandle<std::io::Result<()>>,
}

impl PrometheusGateway {
    /// Starts it, not throttling.
    pub async fn start(http: &reqwest::Client) -> Result<Self> {
        let (listener, state) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, Arc::default());
        let url = format!("http://{}", listener.local_addr()?);
        let router = Router::new()
            .fallback(answer)
            .with_state((http.clone(), Arc::clone(&state)));
        Ok(Self {
            url,
            state,
            task: tokio::spawn(axum::serve(listener, router).into_future()),
        })
    }

    /// While it throttles, it answers 429 with an error that repeats the caller's credentials.
    pub fn throttle(&self, throttles: bool) {
        self.state.send_modify(|state| state.throttles = throttles);
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<ReceivedRequest> {
        self.state.borrow().requests.clone()
    }
}

impl Drop for PrometheusGateway {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(
    State((http, state)): State<(reqwest::Client, Arc<watch::Sender<GatewayState>>)>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let (was_throttled, query) = (state.borrow().throttles, uri.query().unwrap_or_default().to_owned());
    let error =
        serde_json::json!({"status": "error", "error": format!("slow down, {:?}", headers.get("authorization"))});
    state.send_modify(|state| {
        state.requests.push(ReceivedRequest {
            at: Timestamp::now(),
            headers,
            query,
            was_throttled,
        })
    });
    if was_throttled {
        return (
            StatusCode::TOO_MANY_REQUESTS,
            [("retry-after", RETRY_AFTER.to_string())],
            error.to_string(),
        )
            .into_response();
    }
    let reply = fetch(&http, &format!("{PROMETHEUS}{uri}")).await;
    reply
        .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
        .into_response()
}
