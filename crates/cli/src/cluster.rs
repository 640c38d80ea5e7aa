//! The API server, in plain JSON, with a deadline on every call and one line for every error.

use std::time::Duration;

use futures::AsyncBufRead;
use kube::{
    Api, Client, Config,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams,
        Preconditions,
    },
    config::{KubeConfigOptions, Kubeconfig},
    core::{Request, Resource},
};
use serde_json::Value;
use serin_api::Kind;

use crate::{
    args::{Connection, Scope},
    error::{Error, Result},
    spelling::did_you_mean,
};

const FIELD_MANAGER: &str = "kubectl-serin";
const PAGE_SIZE: u32 = 500;

/// The user's access to one namespace, or to all.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    url: String,
    pub namespace: Option<String>,
    /// How long an answer may take.
    pub timeout: Duration,
    is_dry_run: bool,
}

impl Cluster {
    pub async fn connect(options: &Connection) -> Result<Self> {
        let choice = KubeConfigOptions {
            context: options.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = match &options.kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path).map_err(kubeconfig_error)?, &choice).await
            }
            None if choice.context.is_some() => Config::from_kubeconfig(&choice).await,
            None => Ok(Config::infer().await.map_err(kubeconfig_error)?),
        };
        let mut config = config.map_err(kubeconfig_error)?;
        config.default_retry = false;
        Ok(Self {
            url: config.cluster_url.to_string(),
            namespace: Some(
                options
                    .namespace
                    .clone()
                    .unwrap_or_else(|| config.default_namespace.clone()),
            ),
            client: Client::try_from(config).map_err(kubeconfig_error)?,
            timeout: options.request_timeout,
            is_dry_run: false,
        })
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.to_owned()),
            ..self.clone()
        }
    }

    pub fn scoped_to(&self, scope: &Scope) -> Self {
        if scope.all_namespaces {
            self.in_all_namespaces()
        } else {
            self.clone()
        }
    }

    pub fn in_all_namespaces(&self) -> Self {
        Self {
            namespace: None,
            ..self.clone()
        }
    }

    /// A copy with writes that are checked and not made.
    pub fn dry_run(&self) -> Self {
        Self {
            is_dry_run: true,
            ..self.clone()
        }
    }

    /// "in namespace …", or "in any namespace".
    pub fn scope_phrase(&self) -> String {
        self.namespace.as_ref().map_or("in any namespace".into(), |namespace| {
            format!("in namespace {namespace}")
        })
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        match self
            .send(
                self.request_builder(kind)?
                    .get(validated_name(name)?, &GetParams::default()),
            )
            .await
        {
            Err(Error::Missing(_)) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// An object that the user has named, perhaps as kubectl prints it: `deployment.apps/web`.
    pub async fn named(&self, kind: Kind, name: &str) -> Result<Value> {
        let is_kind = |prefix: &str| {
            prefix
                .split('.')
                .next()
                .is_some_and(|it| it.eq_ignore_ascii_case(kind.name) || it == kind.plural)
        };
        let name = name
            .split_once('/')
            .filter(|(prefix, _)| is_kind(prefix))
            .map_or(name, |(_, name)| name);
        if let Some(object) = self.get(kind, name).await? {
            return Ok(object);
        }
        let others = match self.list(kind, "").await {
            Err(unserved @ Error::Missing(_)) => return Err(unserved),
            others => others.unwrap_or_default(),
        };
        let hint = did_you_mean(name, others.iter().map(name_of));
        Err(Error::Missing(format!(
            "there is no {} {name} {}{hint}",
            kind.name,
            self.scope_phrase()
        )))
    }

    pub async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<Value>> {
        self.list_by(kind, ListParams::default().labels(labels)).await
    }

    pub async fn list_by(&self, kind: Kind, mut params: ListParams) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        params.limit = Some(PAGE_SIZE);
        loop {
            let mut page = self
                .send(self.request_builder(kind)?.list(&params))
                .await
                .map_err(|error| match error {
                    Error::Missing(_) => {
                        Error::Missing(format!("this cluster has no {}: install its CRD", kind.resource()))
                    }
                    other => other,
                })?;
            objects.extend(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            params.continue_token = page["metadata"]["continue"]
                .as_str()
                .filter(|it| !it.is_empty())
                .map(Into::into);
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Whether the cluster has `kind`, in any version that serin can use.
    pub async fn serves(&self, kind: Kind) -> Result<bool> {
        for version in [kind.version].iter().chain(kind.fallbacks) {
            let group = match self.read(&format!("/apis/{}", kind.group), version).await {
                Err(Error::Missing(_)) => continue,
                group => group?,
            };
            if serin_api::items(&group["resources"]).any(|resource| resource["name"] == kind.plural) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads a path that is no object, such as a discovery or OpenAPI document.
    pub async fn read(&self, folder: &str, name: &str) -> Result<Value> {
        self.send(Request::new(folder).get(name, &GetParams::default())).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, kind: Kind, name: &str, patch: &Value) -> Result<Value> {
        let params = PatchParams {
            dry_run: self.is_dry_run,
            field_manager: Some(FIELD_MANAGER.into()),
            ..Default::default()
        };
        self.send(
            self.request_builder(kind)?
                .patch(validated_name(name)?, &params, &Patch::Merge(patch)),
        )
        .await
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Value> {
        let params = PostParams {
            dry_run: self.is_dry_run,
            field_manager: Some(FIELD_MANAGER.into()),
        };
        self.send(self.request_builder(kind)?.create(&params, object.to_string().into()))
            .await
    }

    /// Deletes `object`, and no later one of its name.
    pub async fn delete(&self, kind: Kind, object: &Value) -> Result<()> {
        let same_uid = Preconditions {
            uid: object["metadata"]["uid"].as_str().map(Into::into),
            resource_version: None,
        };
        let params = DeleteParams {
            dry_run: self.is_dry_run,
            ..DeleteParams::background().preconditions(same_uid)
        };
        self.send(
            self.request_builder(kind)?
                .delete(validated_name(name_of(object))?, &params),
        )
        .await
        .map(drop)
    }

    /// A pod's log. The deadline is for the start of the answer, since a log that is followed has no end.
    pub async fn log(&self, pod: &str, params: &LogParams) -> Result<impl AsyncBufRead + use<>> {
        let request = self
            .request_builder(Kind::POD)?
            .logs(validated_name(pod)?, params)
            .map_err(|error| Error::Failed(error.to_string()))?;
        self.await_reply(self.client.request_stream(request)).await
    }

    /// For a watcher, which has deadlines of its own.
    pub fn dynamic_api(&self, kind: Kind) -> Api<DynamicObject> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource(kind)),
            None => Api::all_with(self.client.clone(), &resource(kind)),
        }
    }

    fn request_builder(&self, kind: Kind) -> Result<Request> {
        let namespace = match &self.namespace {
            Some(namespace) if kind.namespaced => Some(validated_name(namespace)?),
            _ => None,
        };
        Ok(Request::new(DynamicObject::url_path(&resource(kind), namespace)))
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Result<Value> {
        let request = request.map_err(|error| Error::Failed(error.to_string()))?;
        self.await_reply(self.client.request(request)).await
    }

    async fn await_reply<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let Ok(reply) = tokio::time::timeout(self.timeout, call).await else {
            return Err(Error::Unavailable(format!(
                "{} did not answer within {:?}",
                self.url, self.timeout
            )));
        };
        reply.map_err(|error| match error {
            kube::Error::Api(status) => match status.code {
                401 => Error::Forbidden(format!("{} does not accept your credentials", self.url)),
                403 => Error::Forbidden(status.message),
                404 => Error::Missing(status.message),
                409 | 429 | 500.. => Error::Unavailable(status.message),
                _ => Error::Failed(status.message),
            },
            other => Error::Unavailable(format!("cannot reach {}: {}", self.url, root_cause(&other))),
        })
    }
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// A string field, or "" for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn resource(kind: Kind) -> ApiResource {
    let (group, version, plural) = (kind.group.into(), kind.version.into(), kind.plural.into());
    ApiResource {
        group,
        version,
        api_version: kind.api_version(),
        kind: kind.name.into(),
        plural,
    }
}

/// Checks a name, which goes into a URL unescaped.
fn validated_name(name: &str) -> Result<&str> {
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if is_valid {
        Ok(name)
    } else {
        Err(Error::Missing(format!("nothing can have the name {name:?}")))
    }
}

/// Keeps only the first line. The rest of a YAML error quotes the kubeconfig, credentials included.
fn kubeconfig_error(error: impl ToString) -> Error {
    Error::Unavailable(format!(
        "found no cluster: {}",
        error.to_string().lines().next().unwrap_or_default()
    ))
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
