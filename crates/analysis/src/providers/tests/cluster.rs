//! Keptn and external metrics, which go through the API server.

use std::sync::Mutex;

use tokio::time::{sleep, timeout};

use super::*;

const ANALYSES: &str = "/apis/metrics.keptn.sh/v1beta1/namespaces/shop/analyses";
/// On the paused clock: longer than an analysis and every attempt to delete it.
const CLEANUP_TIME: Duration = Duration::from_secs(600);

/// Takes two seconds to create an object, gives each status in turn and then none, and fails its first deletion.
#[derive(Default)]
struct Keptn {
    create_error_status: Option<u16>,
    statuses: Mutex<Vec<Value>>,
    created: Mutex<Vec<Value>>,
    deleted: Mutex<Vec<String>>,
}

impl KubeApi for Keptn {
    fn get<'a>(&'a self, path: &'a str, _: Option<&'a str>) -> BoxFuture<'a, Result<String, KubeError>> {
        assert_eq!(path, self.path());
        let mut statuses = self.statuses.lock().unwrap();
        let status = (!statuses.is_empty()).then(|| statuses.remove(0));
        async move { Ok(json!({ "status": status }).to_string()) }.boxed()
    }

    fn create<'a>(&'a self, path: &'a str, object: &'a Value) -> BoxFuture<'a, Result<(), KubeError>> {
        assert_eq!(path, ANALYSES);
        async {
            sleep(Duration::from_secs(2)).await;
            self.created.lock().unwrap().push(object.clone());
            self.create_error_status.map_or(Ok(()), |status| {
                Err(KubeError {
                    status: Some(status),
                    message: "no".into(),
                })
            })
        }
        .boxed()
    }

    fn delete<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<(), KubeError>> {
        assert_eq!(path, self.path());
        let mut deleted = self.deleted.lock().unwrap();
        deleted.push(path.into());
        let outcome = if deleted.len() > 1 {
            Ok(())
        } else {
            Err(KubeError {
                status: Some(503),
                message: "".into(),
            })
        };
        async { outcome }.boxed()
    }
}

impl Keptn {
    fn path(&self) -> String {
        format!(
            "{ANALYSES}/{}",
            self.created.lock().unwrap()[0]["metadata"]["name"].as_str().unwrap()
        )
    }

    async fn ask(self: &Arc<Self>, query: &str) -> Result<Option<f64>, String> {
        let (providers, kube) = (
            Providers::new(egress()).with_retries(&[]),
            self.clone() as Arc<dyn KubeApi>,
        );
        let reading = providers
            .query(&source(Type::Keptn, None, &[]), &question(query), &kube)
            .await;
        reading
            .map(|reading| values(reading).pop())
            .map_err(|error| error.to_string())
    }

    async fn is_cleaned_up(&self) -> bool {
        sleep(CLEANUP_TIME).await;
        self.deleted.lock().unwrap().len() == 2
    }
}

#[tokio::test(start_paused = true)]
async fn an_analysis_gives_one_if_it_passes_and_zero_if_not_and_is_always_deleted() {
    for (last, outcome) in [
        (json!({ "state": "Completed", "pass": true }), Ok(Some(1.0))),
        (json!({ "state": "Completed" }), Ok(Some(0.0))),
        (
            json!({ "state": "Progressing", "pass": true }),
            Err("keptn: no answer within 25s"),
        ),
        (
            json!({ "state": "Completed", "pass": "yes" }),
            Err("keptn: the reply is not from the provider's query API"),
        ),
    ] {
        let keptn = Arc::new(Keptn {
            statuses: vec![Value::Null, last].into(),
            ..Keptn::default()
        });
        assert_eq!(keptn.ask("analysis/shop/slo").await, outcome.map_err(String::from));
        assert!(keptn.is_cleaned_up().await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_analysis_is_deleted_though_its_query_is_dropped_during_or_after_creation() {
    for seconds in [1, 4] {
        let keptn = Arc::new(Keptn::default());
        timeout(Duration::from_secs(seconds), keptn.ask("analysis/shop/slo"))
            .await
            .unwrap_err();
        assert!(keptn.is_cleaned_up().await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_creation_is_undone_only_if_it_may_have_happened() {
    for (status, deleted) in [(409, false), (504, true)] {
        let keptn = Arc::new(Keptn {
            create_error_status: Some(status),
            ..Keptn::default()
        });
        assert!(
            keptn
                .ask("analysis/shop/slo")
                .await
                .unwrap_err()
                .starts_with(&format!("keptn: HTTP {status}"))
        );
        assert_eq!(keptn.is_cleaned_up().await, deleted);
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_analysiss_arguments_keep_their_case() {
    for (query, recent, args) in [
        (
            "Analyses/Shop/SLO/5M/App=Web;path=/a/B;odd;a=b=c",
            "5m",
            json!({ "App": "Web", "path": "/a/B" }),
        ),
        ("analysis/shop/slo", "1m", json!({})),
    ] {
        let keptn = Arc::new(Keptn::default());
        keptn.ask(query).await.unwrap_err();
        let spec = json!({ "analysisDefinition": { "name": "slo" }, "timeframe": { "recent": recent }, "args": args });
        assert_eq!(keptn.created.lock().unwrap()[0]["spec"], spec);
        assert_eq!(keptn.path().strip_prefix(ANALYSES).unwrap().len(), "/slo-123abc".len());
    }
}

#[tokio::test]
async fn a_keptn_metric_with_an_error_has_no_value() {
    let body = json!({ "status": { "value": "1", "errMsg": "the provider is down" } });
    assert_eq!(
        Fixture::answering(Type::Keptn, body).await.outcome().await,
        "the provider is down"
    );
}

#[tokio::test]
async fn a_query_that_is_malformed_or_leaves_its_namespace_is_not_sent() {
    let (form, confined) = ("is not of the form", "cross-namespace references are off: use shop");
    for (r#type, query, problem) in [
        (Type::Keptn, "keptnmetric/bank/a", confined),
        (Type::Keptn, "analysis/bank/a", confined),
        (Type::Keptn, "keptnmetric/shop", form),
        (Type::Keptn, "keptnmetric/shop/..", form),
        (Type::Keptn, "secrets/shop/a", "not keptnmetric or analysis"),
        (Type::Keptn, "analysis/shop/a/soon", "is not a duration"),
        (Type::ExternalMetrics, "bank/a", confined),
        (Type::ExternalMetrics, "a", "names the namespace default"),
        (Type::ExternalMetrics, "../a", "is not a namespace"),
        (Type::ExternalMetrics, "shop/a/b", form),
        (Type::ExternalMetrics, "shop/%2e%2e", form),
        (Type::ExternalMetrics, "shop/?labelSelector=a", form),
    ] {
        let mut fixture = Fixture::new(&vendors::of(r#type), []).await;
        fixture.question = Question {
            allowed_namespace: Some("shop".into()),
            ..question(query)
        };
        let error = fixture.query().await.unwrap_err();
        assert!(
            error.to_string().contains(problem) && error.is_misconfigured(),
            "{query}: {error}"
        );
        assert!(fixture.mock.requests().is_empty());
    }
}

#[tokio::test]
async fn the_operators_token_goes_to_the_api_server_and_never_to_an_address() {
    for (has_address, sent) in [(false, &["Bearer operator"][..]), (true, &[])] {
        let vendor = Vendor {
            has_address,
            secret: &[],
            ..vendors::of(Type::ExternalMetrics)
        };
        let body = json!({ "items": [{ "value": "1500m" }, { "value": "2" }] });
        let mut fixture = Fixture::new(&vendor, [reply(200, &body.to_string())]).await;
        fixture.question.allowed_namespace = Some("shop".into());
        assert_eq!(fixture.outcome().await, "[1.5, 2.0]");
        assert_eq!(fixture.header("authorization"), sent);
    }
}
