//! The Kubernetes API in plain JSON, so that tests see what a user sees and share no type with the
//! operator.

use anyhow::{Context, Result};
use kube::{
    Client,
    api::{ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams, PostParams},
    core::{GroupVersionKind, Request, Resource},
};
use serde_json::Value;
use tokio::time::timeout;

use crate::wait::DEFAULT_TIMEOUT;

/// An `apiVersion` and a `kind`.
#[derive(Clone, Copy, Debug)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

impl<'a> Kind<'a> {
    /// The kind of `object`.
    pub fn of(object: &'a Value) -> Self {
        Self(text(&object["apiVersion"]), text(&object["kind"]))
    }

    pub(crate) fn resource(self) -> ApiResource {
        let (group, version) = self.0.split_once('/').unwrap_or(("", self.0));
        let mut resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.1));
        if self.1 == kind::POD_METRICS.1 {
            resource.plural = "pods".into();
        }
        resource
    }

    pub(crate) fn plural(self) -> String {
        self.resource().plural
    }

    /// Whether it is namespaced. Among custom kinds, only these two are not.
    pub(crate) fn is_namespaced(self) -> bool {
        !matches!(self.1, "GatewayClass" | "TrafficRoute")
    }
}

/// The kinds that tests deal with.
#[expect(missing_docs, reason = "each is its own description")]
pub mod kind {
    use super::Kind;

    pub const CANARY: Kind = Kind("flagger.app/v1beta1", "Canary");
    pub const CRON_JOB: Kind = Kind("batch/v1", "CronJob");
    pub const DAEMON_SET: Kind = Kind("apps/v1", "DaemonSet");
    pub const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment");
    pub const ENDPOINT_SLICE: Kind = Kind("discovery.k8s.io/v1", "EndpointSlice");
    pub const EVENT: Kind = Kind("v1", "Event");
    pub const FREEZE: Kind = Kind("serin.dev/v1alpha1", "Freeze");
    pub const GATEWAY: Kind = Kind("gateway.networking.k8s.io/v1", "Gateway");
    pub const HPA: Kind = Kind("autoscaling/v2", "HorizontalPodAutoscaler");
    pub const HTTP_ROUTE: Kind = Kind("gateway.networking.k8s.io/v1", "HTTPRoute");
    pub const INGRESS: Kind = Kind("networking.k8s.io/v1", "Ingress");
    pub const INGRESS_ROUTE: Kind = Kind("traefik.io/v1alpha1", "IngressRoute");
    pub const JOB: Kind = Kind("batch/v1", "Job");
    pub const KNATIVE_REVISION: Kind = Kind("serving.knative.dev/v1", "Revision");
    pub const KNATIVE_SERVICE: Kind = Kind("serving.knative.dev/v1", "Service");
    pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease");
    pub const NAMESPACE: Kind = Kind("v1", "Namespace");
    pub const POD: Kind = Kind("v1", "Pod");
    pub const POD_METRICS: Kind = Kind("metrics.k8s.io/v1beta1", "PodMetrics");
    pub const REVISION: Kind = Kind("apps/v1", "ControllerRevision");
    pub const ROLLOUT: Kind = Kind("serin.dev/v1alpha1", "Rollout");
    pub const ROUTE: Kind = Kind("traefik.io/v1alpha1", "TraefikService");
    pub const SCALED_OBJECT: Kind = Kind("keda.sh/v1alpha1", "ScaledObject");
    pub const SERVICE: Kind = Kind("v1", "Service");
    pub const STATEFUL_SET: Kind = Kind("apps/v1", "StatefulSet");
    pub const VIRTUAL_SERVICE: Kind = Kind("networking.istio.io/v1", "VirtualService");
}

/// A string field, or "" for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field, or nothing for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An object's `resourceVersion`. With one etcd behind every kind, these order all writes.
pub fn resource_version(object: &Value) -> Option<u64> {
    text(&object["metadata"]["resourceVersion"]).parse().ok()
}

/// Whether `error` says that the object does not exist.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404)
}

/// The administrator's access to one namespace, or to cluster-scoped objects.
#[derive(Clone)]
pub struct Api {
    pub(crate) client: Client,
    namespace: Option<String>,
}

impl Api {
    /// Access to cluster-scoped objects through `client`.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            namespace: None,
        }
    }

    /// The same access, to `namespace`.
    pub fn within(&self, namespace: &str) -> Self {
        Self {
            client: self.client.clone(),
            namespace: Some(namespace.into()),
        }
    }

    fn at(&self, kind: Kind) -> Request {
        let namespace = self.namespace.as_deref().filter(|_| kind.is_namespaced());
        Request::new(DynamicObject::url_path(&kind.resource(), namespace))
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Value> {
        Ok(timeout(DEFAULT_TIMEOUT, self.client.request(request)).await??)
    }

    /// Applies `object` on the server, as a GitOps controller would. Unknown fields are refused.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        self.apply_with(object, PatchParams::apply("gitops")).await
    }

    /// Asks whether the server would accept `object`.
    pub async fn dry_run(&self, object: &Value) -> Result<Value> {
        self.apply_with(object, PatchParams::apply("gitops").dry_run()).await
    }

    async fn apply_with(&self, object: &Value, params: PatchParams) -> Result<Value> {
        let kind = Kind::of(object);
        let name = text(&object["metadata"]["name"]);
        let params = params.force().validation_strict();
        let request = self.at(kind).patch(name, &params, &Patch::Apply(object))?;
        self.send(request)
            .await
            .with_context(|| format!("applying {} {name}", kind.1))
    }

    /// Creates `object`.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let kind = Kind::of(object);
        let request = self
            .at(kind)
            .create(&PostParams::default(), object.to_string().into())?;
        self.send(request)
            .await
            .with_context(|| format!("creating a {}", kind.1))
    }

    /// A token of the ServiceAccount `name`, for a day.
    pub async fn token(&self, name: &str) -> Result<String> {
        let asked = serde_json::json!({"spec": {"expirationSeconds": 86_400}}).to_string();
        let accounts = self.at(Kind("v1", "ServiceAccount"));
        let request = accounts.create_subresource("token", name, &PostParams::default(), asked.into())?;
        let reply: Value = self
            .send(request)
            .await
            .with_context(|| format!("asking for {name}'s token"))?;
        Ok(text(&reply["status"]["token"]).into())
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, kind: Kind<'_>, name: &str, patch: Value) -> Result<Value> {
        let request = self
            .at(kind)
            .patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.send(request)
            .await
            .with_context(|| format!("patching {} {name}", kind.1))
    }

    /// Sends a strategic merge patch, which merges the containers of a pod by name.
    pub async fn patch_strategic(&self, kind: Kind<'_>, name: &str, patch: Value) -> Result<Value> {
        let request = self
            .at(kind)
            .patch(name, &PatchParams::default(), &Patch::Strategic(patch))?;
        self.send(request)
            .await
            .with_context(|| format!("patching {} {name}", kind.1))
    }

    /// Merges `status` into an object's own, as its controller would.
    pub async fn patch_status(&self, kind: Kind<'_>, name: &str, status: Value) -> Result<Value> {
        let patch = Patch::Merge(serde_json::json!({"status": status}));
        let request = self
            .at(kind)
            .patch_subresource("status", name, &PatchParams::default(), &patch)?;
        self.send(request)
            .await
            .with_context(|| format!("reporting on {} {name}", kind.1))
    }

    /// Replaces `object`. It fails if its `resourceVersion` is stale.
    pub async fn replace(&self, object: &Value) -> Result<Value> {
        let (kind, name) = (Kind::of(object), text(&object["metadata"]["name"]));
        let request = self
            .at(kind)
            .replace(name, &PostParams::default(), object.to_string().into())?;
        self.send(request)
            .await
            .with_context(|| format!("replacing {} {name}", kind.1))
    }

    /// Reads an object; `null` if there is none.
    pub async fn get(&self, kind: Kind<'_>, name: &str) -> Result<Value> {
        match self.send(self.at(kind).get(name, &GetParams::default())?).await {
            Err(error) if is_not_found(&error) => Ok(Value::Null),
            reply => reply.with_context(|| format!("reading {} {name}", kind.1)),
        }
    }

    /// Waits until an object satisfies `predicate`, and returns it. A missing object is passed as `null`.
    pub async fn wait_for(
        &self,
        kind: Kind<'_>,
        name: &str,
        what: &str,
        predicate: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let what = format!("{} {name} {what}", kind.1);
        crate::wait::until_some(&what, async || Ok(Some(self.get(kind, name).await?).filter(&predicate))).await
    }

    /// Lists the objects that match a label selector, which may be empty.
    pub async fn list(&self, kind: Kind<'_>, labels: &str) -> Result<Vec<Value>> {
        let request = self.at(kind).list(&ListParams::default().labels(labels))?;
        let list: Value = self.send(request).await?;
        Ok(items(&list["items"]).to_vec())
    }

    /// Deletes an object.
    pub async fn delete(&self, kind: Kind<'_>, name: &str) -> Result<()> {
        self.send(self.at(kind).delete(name, &DeleteParams::default())?).await?;
        Ok(())
    }

    /// Deletes every object of a kind.
    pub async fn delete_all(&self, kind: Kind<'_>) -> Result<()> {
        let (how, which) = (DeleteParams::default(), ListParams::default());
        self.send(self.at(kind).delete_collection(&how, &which)?).await?;
        Ok(())
    }
}
