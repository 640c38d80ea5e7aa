//! The admission webhooks. One refuses at `kubectl apply` a spec that would be blocked, and one keeps serin's
//! changes to users' objects through their edits.
//!
//! Every replica serves them, from its flags alone: a review makes no call and reads no cache.

mod certificates;
mod hold;
mod keeper;
mod request;
mod review;
mod tls;

use std::{path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{self, Body},
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::post,
};
use jiff::Timestamp;
use kube::core::admission::AdmissionResponse;
use serde_json::{Value, json};
use serin_api::{GroupPlan, crd};
use serin_plan::Source;
use serin_runtime::ApiServer;
use tokio::{net::TcpListener, time::timeout};

use self::request::Request;
pub(crate) use self::tls::Identity;
use crate::{context::Context, queue_key::QueueKey, shard::Selection};

/// A review holds the object twice, and the API server takes none above 3 MB.
const LARGEST_REVIEW: usize = 7 << 20;

/// The time limit for a TLS handshake, and then for reading a request's body.
const DEADLINE: Duration = Duration::from_secs(10);

/// Where the webhook's certificate comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Issuer {
    /// serin itself, for the Service of this name in its own namespace. A Secret and the webhook configurations share
    /// the name.
    Own(String),
    /// Something else, such as cert-manager, which keeps `tls.crt` and `tls.key` in this folder.
    Folder(PathBuf),
}

/// Answers reviews, and keeps `identity` current, for as long as the process runs.
pub(crate) async fn serve(
    listener: TcpListener,
    issuer: Issuer,
    identity: Arc<Identity>,
    server: ApiServer,
    context: Arc<Context>,
) -> String {
    let keep = async {
        match issuer {
            Issuer::Own(name) => keeper::issue(&server, &context.clock, &name, &identity).await,
            Issuer::Folder(folder) => keeper::serve_from_folder(&folder, &identity).await,
        }
    };
    let routes = Router::new()
        .route("/validate", post(validate))
        .route("/hold", post(hold))
        .with_state(context.clone());
    let answering = axum::serve(tls::Listener::new(listener, identity.clone()), routes);
    tokio::select! {
        stopped = answering.into_future() => format!("{stopped:?}"),
        () = keep => "its certificate is no longer renewed".to_owned(),
    }
}

async fn read(body: Body) -> Result<Request, StatusCode> {
    let body = timeout(DEADLINE, body::to_bytes(body, LARGEST_REVIEW)).await;
    let body = body
        .map_err(|_| StatusCode::REQUEST_TIMEOUT)?
        .map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    Request::parse(&body).ok_or(StatusCode::BAD_REQUEST)
}

fn reply(response: AdmissionResponse) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/json")],
        json!(response.into_review()).to_string(),
    )
}

async fn hold(State(context): State<Arc<Context>>, body: Body) -> Result<impl IntoResponse, StatusCode> {
    let response = hold::response(&read(body).await?, context.clock.now());
    response.map(reply).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// What `/hold` answers to `body`, or `None` where it fails.
pub(crate) fn answer_hold(body: &[u8], now: Timestamp) -> Option<Value> {
    let response = hold::response(&Request::parse(body)?, now).ok()?;
    Some(json!(response.into_review()))
}

async fn validate(State(context): State<Arc<Context>>, body: Body) -> Result<impl IntoResponse, StatusCode> {
    let review = review::Review::of(read(body).await?);
    let is_group = review.kind == Some(crd::ROLLOUT);
    let validate = |spec: &Value| match is_group {
        true => GroupPlan::new(spec).map(|_| Vec::new()),
        false => {
            let plan = Source::read(spec)?.plan(&review.name.namespace, context.plan_settings())?;
            Ok(plan.warnings.into_iter().map(|warning| warning.message).collect())
        }
    };
    let selection = Selection {
        scope: context.cache.scope.clone(),
        shard: context.shard.clone(),
    };
    let validation = review.judge(&selection, validate);
    if let Err(error) = &validation {
        let key = if is_group { QueueKey::Group } else { QueueKey::Canary };
        let _span = key(review.name.clone()).span().entered();
        tracing::warn!("denied {review}: {error}");
    }
    Ok(reply(review.response(validation)))
}
