//! Where one Canary's checks find their metric backends, and the credentials for them.

use std::{collections::BTreeMap, io, path::Path, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::Deserialize;
use serde_json::Value;
use serin_analysis::{Blame, CheckError, KubeApi, KubeError, KubeletProbe, Pod, Source, Sources};
use serin_api::{
    Kind, OPT_IN, Plan, Side, crd, items, non_empty, opts_in,
    resources::{MetricProvider, MetricTemplateSpec, MetricsAccess, NamespacedRef, SecretRef},
};
use serin_runtime::{Call, Name, Permit, Priority};
use tokio::sync::OnceCell;
use url::Url;

use crate::{
    context::{Context, DefaultPrometheus},
    references::{SecretData, data_of, get_referenced},
};

/// The files of a mounted Secret that a Prometheus can use.
const CREDENTIAL_FILES: [&str; 10] = [
    "token",
    "username",
    "password",
    "ca.crt",
    "tokenUrl",
    "clientId",
    "clientSecret",
    "scopes",
    "tenantId",
    "serviceAccountKey",
];

/// Kubernetes' default for a probe's `periodSeconds`.
const PROBE_SECONDS: u64 = 10;

/// Made for one round, so that a rotated credential is in use by the next.
pub(crate) struct CanarySources {
    context: Arc<Context>,
    canary: Name,
    url: Url,
    access: MetricsAccess,
    server: OnceCell<Source>,
    /// The stable side's, and the candidate's.
    pods: [PodList; 2],
}

/// A list that is made at most once in a round, and only if a check needs it.
#[derive(Default)]
struct PodList {
    call: Option<Call>,
    pods: OnceCell<Vec<Pod>>,
}

impl CanarySources {
    pub fn new(context: &Arc<Context>, canary: &Name, plan: &Plan) -> Self {
        let (url, access) = (plan.metrics_server.clone(), plan.metrics_access.clone());
        Self {
            canary: canary.clone(),
            url,
            access,
            ..Self::of_operator(context)
        }
    }

    pub fn of_operator(context: &Arc<Context>) -> Self {
        let (url, access) = (context.defaults.metrics_server.clone(), MetricsAccess::default());
        Self {
            context: context.clone(),
            canary: Name::new("", ""),
            url,
            access,
            server: OnceCell::new(),
            pods: Default::default(),
        }
    }

    /// The same, with the calls that list the stable side's pods and the candidate's.
    pub fn with_pods(self, calls: [Option<Call>; 2]) -> Self {
        Self {
            pods: calls.map(|call| PodList {
                call,
                pods: OnceCell::new(),
            }),
            ..self
        }
    }

    async fn list_pods(&self, call: Option<Call>) -> Result<Vec<Pod>, CheckError> {
        let Some(call) = call else { return Ok(Vec::new()) };
        let permit = Permit::waiting(Priority::Underway);
        let api = self.context.handle.api(&permit);
        let unread = |api_error| CheckError::new(Blame::Cluster, format!("the pods cannot be listed: {api_error}"));
        Ok(items(&api.call(call).await.map_err(unread)?["items"])
            .map(pod)
            .collect())
    }

    /// The labels that every built-in query must match.
    pub fn matchers(&self) -> BTreeMap<String, String> {
        let ours = self.default_prometheus().into_iter().flat_map(|own| own.labels.clone());
        self.access.labels.clone().into_iter().flatten().chain(ours).collect()
    }

    fn default_prometheus(&self) -> Option<&DefaultPrometheus> {
        (self.url == self.context.defaults.metrics_server).then_some(&self.context.default_prometheus)
    }

    async fn read_server(&self) -> Result<Source, CheckError> {
        let mut url = self.url.clone();
        let may_sign_in_as_operator =
            may_use_operators_identity(&self.url, &self.context.defaults.metrics_server, &self.access);
        let (secret, headers) = match self.default_prometheus() {
            Some(own) if may_sign_in_as_operator => (
                own.credentials.as_deref().map(read_folder).transpose()?,
                Some(own.headers.clone()),
            ),
            own => {
                if own.is_some() {
                    // This fails only for a URL that cannot hold a login.
                    let _ = url.set_username("").and(url.set_password(None));
                }
                (self.opted_in_secret().await?, self.access.headers.clone())
            }
        };
        let provider = MetricProvider {
            address: Some(url.into()),
            headers,
            ..MetricProvider::default()
        };
        Ok(Source {
            provider,
            secret,
            may_sign_in_as_operator,
        })
    }

    async fn opted_in_secret(&self) -> Result<Option<SecretData>, CheckError> {
        let Some(SecretRef { name }) = &self.access.secret_ref else {
            return Ok(None);
        };
        let secret = self.get(Kind::SECRET, &Name::new(&self.canary.namespace, name)).await?;
        let canary = &self.canary.name;
        if !opts_in(&secret["metadata"]["annotations"][OPT_IN], canary) {
            return Err(CheckError::permanent(format!(
                "Secret {name} does not list {canary} in its annotation {OPT_IN}"
            )));
        }
        Ok(Some(data_of(&secret)))
    }

    async fn read_template(&self, reference: &NamespacedRef) -> Result<(Source, String), CheckError> {
        let name = Name::new(
            non_empty(&reference.namespace).unwrap_or(&self.canary.namespace),
            &reference.name,
        );
        let template = self.get(crd::METRIC_TEMPLATE, &name).await?;
        // The decoder's error could quote a header.
        let MetricTemplateSpec { provider, query } =
            MetricTemplateSpec::deserialize(&template["spec"]).map_err(|_| {
                CheckError::permanent(format!(
                    "MetricTemplate {name} needs a query and a provider of a known type"
                ))
            })?;
        let mut source = Source {
            provider,
            secret: None,
            may_sign_in_as_operator: true,
        };
        if let Some(secret) = &source.provider.secret_ref {
            source.secret = Some(data_of(
                &self
                    .get(Kind::SECRET, &Name::new(&name.namespace, &secret.name))
                    .await?,
            ));
        }
        Ok((source, query))
    }

    async fn get(&self, kind: Kind, name: &Name) -> Result<Value, CheckError> {
        get_referenced(
            &self.context,
            &Permit::waiting(Priority::Underway),
            &self.canary.namespace,
            kind,
            name,
        )
        .await
    }
}

impl Sources for CanarySources {
    fn server(&self) -> BoxFuture<'_, Result<Source, CheckError>> {
        async { self.server.get_or_try_init(|| self.read_server()).await.cloned() }.boxed()
    }

    fn template<'a>(&'a self, reference: &'a NamespacedRef) -> BoxFuture<'a, Result<(Source, String), CheckError>> {
        self.read_template(reference).boxed()
    }

    fn pods(&self, side: Side) -> BoxFuture<'_, Result<Vec<Pod>, CheckError>> {
        let [stable, candidate] = &self.pods;
        let list = if side == Side::Stable { stable } else { candidate };
        async {
            list.pods
                .get_or_try_init(|| self.list_pods(list.call.clone()))
                .await
                .cloned()
        }
        .boxed()
    }

    fn cluster(&self) -> Arc<dyn KubeApi> {
        Arc::new(RateLimitedApis(self.context.clone()))
    }
}

/// The operator's credentials and cloud identity go only to its `own` server, and never with a tenant's headers, which
/// could name another tenant.
fn may_use_operators_identity(server: &Url, own: &Url, access: &MetricsAccess) -> bool {
    server == own && access.secret_ref.is_none() && access.headers.is_none()
}

fn pod(object: &Value) -> Pod {
    let probes = items(&object["spec"]["containers"]).flat_map(|it| [&it["livenessProbe"], &it["readinessProbe"]]);
    let probe = |probe: &Value| KubeletProbe {
        path: probe["httpGet"]["path"].as_str().unwrap_or("/").to_owned(),
        period: Duration::from_secs(probe["periodSeconds"].as_u64().unwrap_or(PROBE_SECONDS)),
    };
    Pod {
        address: object["status"]["podIP"].as_str().map(str::to_owned),
        probes: probes.filter(|probe| probe["httpGet"].is_object()).map(probe).collect(),
    }
}

/// A mounted Secret is in memory, so reading it blocks nothing.
fn read_folder(folder: &Path) -> Result<SecretData, CheckError> {
    let mut data = SecretData::new();
    for key in CREDENTIAL_FILES {
        match std::fs::read(folder.join(key)) {
            Ok(content) => drop(data.insert(key.to_owned(), content)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                return Err(CheckError::permanent(format!(
                    "{key} of --metrics-credentials cannot be read: {error}"
                )));
            }
        }
    }
    if data.is_empty() {
        let files = CREDENTIAL_FILES.join(", ");
        return Err(CheckError::permanent(format!(
            "--metrics-credentials has none of {files}"
        )));
    }
    Ok(data)
}

/// Keptn's API and that of external metrics, under the operator's rate limit.
struct RateLimitedApis(Arc<Context>);

impl RateLimitedApis {
    async fn acquire(&self) -> Result<&dyn KubeApi, KubeError> {
        Permit::waiting(Priority::Underway)
            .acquire(&self.0.handle.rate_limiter)
            .await;
        self.0.metric_apis.as_deref().ok_or(KubeError {
            status: None,
            message: "there is no API server".to_owned(),
        })
    }
}

impl KubeApi for RateLimitedApis {
    fn get<'a>(&'a self, path: &'a str, token: Option<&'a str>) -> BoxFuture<'a, Result<String, KubeError>> {
        async move { self.acquire().await?.get(path, token).await }.boxed()
    }

    fn create<'a>(&'a self, path: &'a str, object: &'a Value) -> BoxFuture<'a, Result<(), KubeError>> {
        async move { self.acquire().await?.create(path, object).await }.boxed()
    }

    fn delete<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<(), KubeError>> {
        async move { self.acquire().await?.delete(path).await }.boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_with_a_server_secret_or_headers_of_its_own_does_not_get_the_operators_identity() {
        let [own, other] = ["https://own.test", "https://own.test/other"].map(|url| Url::parse(url).unwrap());
        let labels = MetricsAccess {
            labels: Some(BTreeMap::new()),
            ..Default::default()
        };
        let secret = MetricsAccess {
            secret_ref: Some(SecretRef { name: "mine".into() }),
            ..Default::default()
        };
        let headers = MetricsAccess {
            headers: Some([("a".into(), vec!["b".into()])].into()),
            ..Default::default()
        };
        let cases = [(&own, &labels), (&other, &labels), (&own, &secret), (&own, &headers)];
        assert_eq!(
            cases.map(|(server, access)| may_use_operators_identity(server, &own, access)),
            [true, false, false, false]
        );
    }
}
