//! [`Cluster`] for a real API server.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use kube::{
    Client, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};
use serin_api::{Kind, go_json, hold::FIELD_MANAGER};

use super::{ApiError, Call, Cluster, object::Object};

/// Long enough for an admission webhook to use up its default 10 seconds and be reported as down.
const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct ApiServer {
    local: Client,
    /// For routers' objects.
    mesh: Client,
    /// Whether that is another cluster.
    pub has_remote_mesh: bool,
    /// The version that last answered, for kinds that have several.
    versions: Arc<Mutex<BTreeMap<Kind, &'static str>>>,
}

impl ApiServer {
    pub fn new(local: Client, mesh: Client, has_remote_mesh: bool) -> Self {
        Self { local, mesh, has_remote_mesh, versions: Arc::default() }
    }

    pub fn client_for(&self, kind: Kind) -> Client {
        if kind.in_mesh { &self.mesh } else { &self.local }.clone()
    }

    /// The pod's namespace, or that of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.local.default_namespace()
    }

    /// The OpenAPI document of the group and version of `kind`, which every client may read.
    pub async fn schemas(&self, kind: Kind) -> Result<Value, ApiError> {
        self.document(kind, &format!("openapi/v3/apis/{}/{}", kind.group, kind.version)).await
    }

    /// What the cluster that has `kind` says of itself at `path`.
    pub async fn document(&self, kind: Kind, path: &str) -> Result<Value, ApiError> {
        let request = http::Request::get(format!("/{path}")).body(Vec::new());
        let reply = async { self.client_for(kind).request(request.map_err(kube::Error::HttpError)?).await };
        within_deadline(reply.map_err(|error| ApiError::of(kind, &error))).await
    }

    /// `kind` at the version that the cluster was last found to serve.
    pub fn served(&self, kind: Kind) -> Kind {
        let versions = self.versions.lock().unwrap_or_else(PoisonError::into_inner);
        Kind { version: versions.get(&kind).unwrap_or(&kind.version), ..kind }
    }

    /// A call for a version that is not served has no effect, so each of the same shape is tried in turn.
    async fn call_any_version(&self, call: Call) -> Result<Value, ApiError> {
        let kind = call.kind();
        let likeliest = self.served(kind).version;
        let others = [kind.version].into_iter().chain(kind.fallbacks.iter().copied()).filter(|it| *it != likeliest);
        for version in [likeliest].into_iter().chain(others.collect::<Vec<_>>()) {
            let request = request(&call, Kind { version, ..kind }).map_err(kube::Error::BuildRequest);
            let reply = async { self.client_for(kind).request(request?).await };
            match reply.await.map_err(|error| ApiError::of(kind, &error)) {
                Err(api_error) if api_error == ApiError::not_served(kind) => {}
                reply => {
                    if reply.is_ok() && version != likeliest {
                        self.versions.lock().unwrap_or_else(PoisonError::into_inner).insert(kind, version);
                    }
                    return reply;
                }
            }
        }
        Err(ApiError::not_served(kind))
    }
}

impl Cluster for ApiServer {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        within_deadline(self.call_any_version(call)).boxed()
    }
}

async fn within_deadline(reply: impl Future<Output = Result<Value, ApiError>>) -> Result<Value, ApiError> {
    let late = |_| Err(ApiError::retriable(format!("the API server did not answer within {DEADLINE:?}")));
    tokio::time::timeout(DEADLINE, reply).await.unwrap_or_else(late)
}

fn request(call: &Call, kind: Kind) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let mut request = plain_request(call, kind)?;
    // An older CRD would otherwise drop a field that it lacks in silence, and with it perhaps a condition of a match.
    if (kind.reports() || kind == Kind::INGRESS) && matches!(call, Call::Create(..) | Call::Patch(..)) {
        let strict = format!("{}&fieldValidation=Strict", request.uri());
        *request.uri_mut() =
            strict.parse().map_err(|error| kube::core::request::Error::BuildRequest(http::Error::from(error)))?;
    }
    Ok(request)
}

fn plain_request(call: &Call, kind: Kind) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let within =
        |namespace: Option<&str>| Request::new(Object::<false>::url_path(&kind, namespace.filter(|_| kind.namespaced)));
    let field_manager = Some(FIELD_MANAGER.to_owned());
    match call {
        Call::Get(to) => within(Some(&to.name.namespace)).get(&to.name.name, &GetParams::default()),
        Call::List { namespace, labels, limit, .. } => {
            within(namespace.as_deref()).list(&ListParams::default().labels(labels).limit(*limit))
        }
        Call::ListEvents { namespace, fields } => within(Some(namespace)).list(&ListParams::default().fields(fields)),
        Call::Create(to, object) => {
            let mut object = object.clone();
            object["apiVersion"] = kind.api_version().into();
            within(Some(&to.name.namespace)).create(&PostParams { field_manager, dry_run: false }, encode(&object))
        }
        Call::Patch(to, patch) => {
            let params = PatchParams { field_manager, ..PatchParams::default() };
            within(Some(&to.name.namespace)).patch(&to.name.name, &params, &Patch::Merge(patch))
        }
        Call::PutStatus(to, object) => {
            let params = PostParams { field_manager, dry_run: false };
            within(Some(&to.name.namespace)).replace_subresource("status", &to.name.name, &params, encode(object))
        }
        Call::Evict { pod, uid } => {
            let options = uid.as_ref().map(|uid| json!({"preconditions": {"uid": uid}}));
            let eviction = json!({
                "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name.name}, "deleteOptions": options,
            });
            let params = PostParams { field_manager, dry_run: uid.is_none() };
            within(Some(&pod.name.namespace)).create_subresource("eviction", &pod.name.name, &params, encode(&eviction))
        }
        Call::Delete(to, uid, version) => {
            let only = Preconditions { uid: Some(uid.clone()), resource_version: Some(version.as_str().to_owned()) };
            // A Job's pods would otherwise be orphaned, and run on.
            let how = if kind == Kind::JOB { DeleteParams::background() } else { DeleteParams::default() };
            within(Some(&to.name.namespace)).delete(&to.name.name, &how.preconditions(only))
        }
    }
}

/// JSON as Go writes it. The server compares a ControllerRevision's data byte for byte with its own
/// re-encoding, so one stored in any other spelling could never be annotated.
fn encode(object: &Value) -> Vec<u8> {
    go_json(object).into_bytes()
}
