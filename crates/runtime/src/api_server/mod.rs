//! A real API server: calls, lists and watches, each with a deadline.

mod connection;
mod discovery;
mod json;
mod list_watch;
mod namespace;
mod object;
mod request;
mod retry_after;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use serin_object::Kind;

pub use self::{
    connection::{Connect, Connection},
    json::parse_json,
};
pub(crate) use self::{
    discovery::Discovery,
    list_watch::{Collection, Event},
};
use crate::{ApiError, Call, Cluster};

const READ_DEADLINE: Duration = Duration::from_secs(15);

/// Admission webhooks may take all of the 34 seconds that the API server allows a write. With a shorter deadline, no
/// write would ever land behind two dead webhooks whose failures are ignored.
pub const WRITE_DEADLINE: Duration = Duration::from_secs(40);

/// The [`Cluster`] of a running controller.
#[derive(Clone)]
pub struct ApiServer {
    local: Connection,
    /// For the kinds that are [`Kind::in_mesh`].
    mesh: Connection,
    /// Whether those kinds are in another cluster.
    pub has_remote_mesh: bool,
    field_manager: &'static str,
    /// What discovery last said, for kinds that have several versions.
    versions: Arc<Mutex<BTreeMap<Kind, &'static str>>>,
}

impl ApiServer {
    /// Writes are made in the name of `field_manager`.
    pub fn new(connection: Connection, field_manager: &'static str) -> Self {
        let mesh = connection.clone();
        Self {
            local: connection,
            mesh,
            has_remote_mesh: false,
            field_manager,
            versions: Arc::default(),
        }
    }

    /// Sends the kinds that are [`Kind::in_mesh`] through `mesh`, which may lead to another cluster.
    pub fn with_mesh(self, mesh: Connection, is_remote: bool) -> Self {
        Self {
            mesh,
            has_remote_mesh: is_remote,
            ..self
        }
    }

    /// The kube client for the cluster that has `kind`.
    pub fn client_for(&self, kind: Kind) -> kube::Client {
        self.connection(kind).client().clone()
    }

    /// The pod's namespace, or that of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.local.client().default_namespace()
    }

    /// The OpenAPI document of the group and version of `kind`, which every client may read.
    pub async fn schemas(&self, kind: Kind) -> Result<Value, ApiError> {
        self.document(kind, &format!("openapi/v3/apis/{}/{}", kind.group, kind.version))
            .await
    }

    /// The JSON at `path` in the cluster that has `kind`.
    async fn document(&self, kind: Kind, path: &str) -> Result<Value, ApiError> {
        let request = http::Request::get(format!("/{path}"))
            .body(Vec::new())
            .map_err(kube::Error::HttpError);
        within(READ_DEADLINE, self.send(kind, request, 0)).await
    }

    fn connection(&self, kind: Kind) -> &Connection {
        if kind.in_mesh { &self.mesh } else { &self.local }
    }

    /// A call at a version that is not served has no effect, so it can be made again at the one that is.
    async fn call_served_version(&self, call: Call) -> Result<Value, ApiError> {
        let kind = call.kind();
        let tried = self.last_served(kind);
        let reply = self.call_at(&call, tried).await;
        if kind.fallbacks.is_empty() || reply != Err(ApiError::not_served(kind)) {
            return reply;
        }
        match Discovery::new(self).served(kind).await? {
            Some(served) if served != tried => self.call_at(&call, served).await,
            _ => reply,
        }
    }

    async fn call_at(&self, call: &Call, served: Kind) -> Result<Value, ApiError> {
        let request = request::of(call, served, self.field_manager).map_err(kube::Error::BuildRequest);
        let is_list = matches!(call, Call::List { .. } | Call::ListEvents { .. });
        self.send(call.kind(), request, if is_list { 2 } else { 0 }).await
    }

    /// The reply has its objects `wrapping` levels down.
    async fn send(
        &self,
        kind: Kind,
        request: kube::Result<http::Request<Vec<u8>>>,
        wrapping: usize,
    ) -> Result<Value, ApiError> {
        let text = async { self.connection(kind).client().request_text(request?).await };
        let text = text.await.map_err(|error| ApiError::of(kind, &error))?;
        parse_json(text.as_bytes(), wrapping).map_err(undecodable)
    }
}

impl Cluster for ApiServer {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        let deadline = if call.is_write() { WRITE_DEADLINE } else { READ_DEADLINE };
        within(deadline, self.call_served_version(call)).boxed()
    }
}

async fn within<T>(deadline: Duration, reply: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let late = |_| {
        Err(ApiError::retriable(format!(
            "the API server did not answer within {deadline:?}"
        )))
    };
    tokio::time::timeout(deadline, reply).await.unwrap_or_else(late)
}

/// The decoder's own message could quote a Secret.
fn undecodable(error: serde_json::Error) -> ApiError {
    ApiError::retriable(format!(
        "the API server's reply cannot be decoded ({:?})",
        error.classify()
    ))
}
