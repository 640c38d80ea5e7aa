//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};

use tokio::net::TcpListener;

use crate::{admission::Identity, context::Context};

/// Listens on every interface, with both IP families where the host has them.
pub(super) async fn listen(port: u16) -> io::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
        }
        result => result,
    }
}

/// `identity` is the admission webhook's, if that is served.
pub(super) async fn serve(listener: TcpListener, context: Arc<Context>, identity: Option<Arc<Identity>>) -> String {
    let ready = get(async move |State(context): State<Arc<Context>>| ready(&context, identity.as_deref()));
    let routes = Router::new()
        .route("/healthz", get(healthy))
        .route("/readyz", ready)
        .route("/metrics", get(metrics));
    format!("{:?}", axum::serve(listener, routes.with_state(context)).await)
}

async fn healthy(State(context): State<Arc<Context>>) -> impl IntoResponse {
    let Some(age) = context.heartbeat.stuck_for() else {
        return (StatusCode::OK, "OK".to_owned());
    };
    let message = format!(
        "a reconciliation has been stuck for {} seconds, which is a bug in serin",
        age.as_secs()
    );
    tracing::error!("{message}");
    (StatusCode::SERVICE_UNAVAILABLE, message)
}

fn ready(context: &Context, identity: Option<&Identity>) -> (StatusCode, String) {
    let unready = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, why.to_owned());
    if identity.is_some_and(|identity| !identity.has_certificate()) {
        return unready("the admission webhook has no certificate");
    }
    if !context.is_standby() && !context.handle.leads() {
        return unready("the lease cannot be renewed, so nothing is written");
    }
    // A standby is ready once it could take over, so that a rolling update stops the leader no sooner.
    let is_filled = context.cache.is_ready() && !(context.is_standby() && context.cache.is_listing());
    let failing = context.cache.failing_watches().join("; ");
    match (is_filled, failing.is_empty()) {
        (true, true) => (StatusCode::OK, "OK".to_owned()),
        (false, true) => unready("the caches are filling"),
        // An unready pod leaves the webhook's Service, and users' edits would then go through unheld.
        (true, false) if identity.is_some() => (StatusCode::OK, failing),
        (_, false) => unready(&failing),
    }
}

async fn metrics(State(context): State<Arc<Context>>) -> impl IntoResponse {
    if !context.is_standby() {
        context
            .metrics
            .show_limits(context.cache.slot_counts(), context.cache.frozen_namespaces());
    }
    context
        .metrics
        .show_health(context.handle.leads(), &context.cache.watch_health());
    let text = context
        .metrics
        .text()
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
