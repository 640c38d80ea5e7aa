//! A stand-in for Prometheus, to which every canary is healthy.
//!
//! It gives another operator the one number that each of its queries asks for. serin asks for counters, which the end-to-end
//! tests' oracle makes up, once this server has accepted the query.

use anyhow::Result;
use axum::Router;
use http::{Uri, header::CONTENT_TYPE};
use jiff::Timestamp;
use serde_json::json;
use serin_e2e::cluster::PROMETHEUS;
use tokio::net::TcpListener;

/// Binds the port, and returns the server.
pub async fn listen() -> Result<impl Future<Output = ()>> {
    let listener = TcpListener::bind(PROMETHEUS.trim_start_matches("http://")).await?;
    let router = Router::new().fallback(async |uri: Uri, form: String| {
        (
            [(CONTENT_TYPE, "application/json")],
            answer(uri.query().unwrap_or(&form)),
        )
    });
    Ok(async { drop(axum::serve(listener, router).await) })
}

fn answer(query: &str) -> String {
    // Operators test the server with `vector(1)`. 100 passes both as a percentage and as milliseconds.
    let value = if query.contains("query=vector") { "1" } else { "100" };
    let sample = json!({"metric": {}, "value": [Timestamp::now().as_second(), value]});
    json!({"status": "success", "data": {"resultType": "vector", "result": [sample]}}).to_string()
}
