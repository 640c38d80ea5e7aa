//! Rounds of checks, against stand-ins and real servers on loopback.

#![cfg(test)]

use std::{
    collections::VecDeque,
    env,
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use futures::{FutureExt, future::BoxFuture};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use serin_analysis::{
    Blame, CheckError, Judgement, KubeApi, KubeError, MeasuredCanary, Pod, Providers, Round, Source, Sources, Step,
};
use serin_api::{
    Bounds, Builtin, BuiltinMeasure, Check, CheckFailure, Comparison, Criterion, CustomMeasure, Findings, Measure,
    OnNoData, Percent, Query, Side, Verdict,
    resources::{CheckVerdict, MetricProvider, MetricProviderType, NamespacedRef, Provider},
};
use serin_egress::{AllowList, Egress};
use serin_gotemplate::Scope;
use tokio::net::{TcpListener, TcpSocket};
use url::Url;

mod counting;
mod freshness;
mod policies;
mod routers;
mod server;
mod store;
mod stored;

/// The name of a MetricTemplate that the API server fails to give.
const UNREADABLE: &str = "unreadable";
const MINUTE: Duration = Duration::from_secs(60);

fn check(measure: Measure, min: Option<f64>, max: Option<f64>) -> Check {
    let criterion = Criterion::Bounds(Bounds { min, max });
    Check {
        measure,
        criterion,
        on_no_data: OnNoData::Fail,
        delay: None,
        dry_run: false,
    }
}

/// At least 99% of requests succeed.
fn success_rate() -> Check {
    check(
        Measure::Builtin(BuiltinMeasure::new(Builtin::SuccessRate, MINUTE)),
        Some(99.0),
        None,
    )
}

/// They take at most 500ms.
fn latency() -> Check {
    check(
        Measure::Builtin(BuiltinMeasure::new(Builtin::RequestDuration, MINUTE)),
        None,
        Some(500.0),
    )
}

/// A template that gives at most 1.
fn custom(query: &str) -> Check {
    let query = Query::Template(NamespacedRef {
        name: query.into(),
        namespace: None,
    });
    let variables = [("code".into(), "5..".into())].into();
    check(
        Measure::Custom(CustomMeasure {
            name: "errors".into(),
            query,
            interval: "1m".into(),
            variables,
        }),
        None,
        Some(1.0),
    )
}

fn at_least(min: f64, check: Check) -> Check {
    Check {
        criterion: Criterion::Bounds(Bounds {
            min: Some(min),
            max: None,
        }),
        ..check
    }
}

fn compared(check: Check) -> Check {
    Check {
        criterion: Criterion::Comparison(Comparison::default()),
        on_no_data: OnNoData::Wait(OnNoData::MAX_WAIT),
        ..check
    }
}

/// The verdict, with the cause of a failure, and else the first check's message or value.
fn describe(judgement: &Judgement) -> String {
    let shown = &judgement.findings.checks[0].shown;
    match &judgement.verdict {
        Verdict::Fail(failure) => format!("Fail: {failure}"),
        Verdict::Fatal(failure) => format!("Fatal: {failure}"),
        other => format!(
            "{other:?}: {}",
            shown
                .message
                .as_ref()
                .or(shown.value.as_ref())
                .map_or("", String::as_str)
        ),
    }
}

/// A run's rounds. Times are seconds from its first traffic.
struct Run {
    backend: Backend,
    round: Round,
    /// A real metric server, which runs for as long as this is kept.
    server: Option<Arc<server::Server>>,
}

impl Run {
    fn new(url: &Url, checks: &[Check]) -> Self {
        Self {
            backend: Backend::at(url),
            round: round(checks),
            server: None,
        }
    }

    fn time(&self, second: i64) -> Timestamp {
        self.round.horizon + SignedDuration::from_secs(second)
    }

    fn step(&mut self, second: i64, weight: i64, is_last: bool) {
        let (since, share) = (self.time(second), Some(Percent::clamped(weight)));
        self.round.step = Step {
            since,
            split_since: since,
            share,
            primary_serves: weight < 100,
            is_last,
        };
    }

    async fn judge(&mut self, second: i64) -> Judgement {
        self.round.now = self.time(second);
        let judgement = serin_analysis::judge(&prometheus(), &self.backend, &self.round).await;
        self.round.earlier = serde_json::from_value(json!(judgement.findings)).unwrap();
        judgement
    }

    async fn verdict_at(&mut self, second: i64) -> String {
        describe(&self.judge(second).await)
    }
}

type Reply = (StatusCode, String);

/// Gives its replies in order, and then hangs.
struct Mock {
    url: Url,
    requests: Arc<Mutex<Vec<Url>>>,
}

impl Mock {
    async fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let mock = Self {
            url: url.clone(),
            requests: Arc::default(),
        };

        let requests = mock.requests.clone();
        let replies = Arc::new(Mutex::new(VecDeque::from_iter(replies)));
        let app = Router::new().fallback(move |uri: Uri| async move {
            requests.lock().unwrap().push(url.join(&uri.to_string()).unwrap());
            let reply = replies.lock().unwrap().pop_front();
            match reply {
                Some(reply) => ([("retry-after", if reply.0 == 429 { "30" } else { "" })], reply),
                None => std::future::pending().await,
            }
        });
        tokio::spawn(axum::serve(listener, app).into_future());
        mock
    }

    async fn judge(&self, checks: &[Check]) -> Judgement {
        judge(&prometheus(), &self.url, &measured_canary(), checks).await
    }

    fn requests(&self) -> Vec<Url> {
        self.requests.lock().unwrap().clone()
    }

    fn asked(&self, parameter: &str) -> Vec<String> {
        let of = |url: Url| Some(url.query_pairs().find(|(name, _)| name == parameter)?.1.into_owned());
        self.requests().into_iter().filter_map(of).collect()
    }
}

/// One server for everything, where a MetricTemplate's name is its query.
#[derive(Clone)]
struct Backend {
    source: Source,
    /// The candidate's, and the stable side's.
    pods: [Vec<Pod>; 2],
}

impl Backend {
    fn at(url: &Url) -> Self {
        let provider = MetricProvider {
            address: Some(url.to_string()),
            ..Default::default()
        };
        let pods = ["10.0.0.1", "10.0.0.2"].map(|it| {
            vec![Pod {
                address: Some(it.into()),
                probes: Vec::new(),
            }]
        });
        Self {
            source: Source {
                provider,
                secret: None,
                may_sign_in_as_operator: false,
            },
            pods,
        }
    }
}

impl Sources for Backend {
    fn server(&self) -> BoxFuture<'_, Result<Source, CheckError>> {
        async { Ok(self.source.clone()) }.boxed()
    }

    fn pods(&self, side: Side) -> BoxFuture<'_, Result<Vec<Pod>, CheckError>> {
        async move { Ok(self.pods[usize::from(side == Side::Stable)].clone()) }.boxed()
    }

    fn template<'a>(&'a self, reference: &'a NamespacedRef) -> BoxFuture<'a, Result<(Source, String), CheckError>> {
        if reference.name == UNREADABLE {
            return async { Err(CheckError::new(Blame::Cluster, "the API server is down")) }.boxed();
        }
        async { Ok((self.server().await?, reference.name.clone())) }.boxed()
    }

    fn cluster(&self) -> Arc<dyn KubeApi> {
        Arc::new(self.clone())
    }
}

impl KubeApi for Backend {
    fn get<'a>(&'a self, path: &'a str, _: Option<&'a str>) -> BoxFuture<'a, Result<String, KubeError>> {
        panic!("a Prometheus check asked the cluster for {path}")
    }

    fn create<'a>(&'a self, path: &'a str, _: &'a Value) -> BoxFuture<'a, Result<(), KubeError>> {
        panic!("a Prometheus check created {path}")
    }

    fn delete<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<(), KubeError>> {
        panic!("a Prometheus check deleted {path}")
    }
}

fn prometheus() -> Providers {
    Providers::new(Egress::new(AllowList::default()).unwrap())
        .with_retries(&[])
        .with_deadline(MINUTE)
}

/// The first round, a minute after the first traffic.
fn round(checks: &[Check]) -> Round {
    let since = Timestamp::from_second(1_000_020).unwrap();
    Round {
        checks: checks.to_vec(),
        has_tests: false,
        measured_canary: measured_canary(),
        scope: Scope::default(),
        earlier: Findings::default(),
        now: since + MINUTE,
        horizon: since,
        is_warmed_up: false,
        quiet_since: None,
        step: Step {
            since,
            split_since: since,
            share: None,
            primary_serves: true,
            is_last: false,
        },
        pods: [1, 1],
        scrape_interval: Duration::from_secs(15),
        delay: Duration::from_secs(5),
        interval: MINUTE,
        error_tolerance: None,
        api_server_error_limit: Duration::from_secs(600),
        own_namespace_only: false,
    }
}

async fn judge(providers: &Providers, url: &Url, measured_canary: &MeasuredCanary, checks: &[Check]) -> Judgement {
    serin_analysis::judge(
        providers,
        &Backend::at(url),
        &Round {
            measured_canary: measured_canary.clone(),
            ..round(checks)
        },
    )
    .await
}

async fn ping(url: &Url) -> Result<(), String> {
    serin_analysis::check_reachable(&prometheus(), &Backend::at(url), &[])
        .await
        .map_err(|error| error.message)
}

fn measured_canary() -> MeasuredCanary {
    MeasuredCanary {
        provider: Provider::Traefik,
        namespace: "shop".into(),
        workload_kind: "Deployment",
        has_primary: true,
        target: "web".into(),
        pod_names: Default::default(),
        side: Side::Candidate,
        service: "web".into(),
        port: 80,
        route: "web-2".into(),
        service_addresses: Default::default(),
        stable_route: "web-1".into(),
        matchers: Default::default(),
    }
}

fn result(r#type: &str, result: Value) -> Reply {
    (
        StatusCode::OK,
        json!({ "status": "success", "data": { "resultType": r#type, "result": result } }).to_string(),
    )
}

fn vector(values: &[&str]) -> Reply {
    result(
        "vector",
        values
            .iter()
            .map(|value| json!({ "metric": {}, "value": [1.5, value] }))
            .collect(),
    )
}

fn bad_request(error: &str) -> Reply {
    (
        StatusCode::BAD_REQUEST,
        json!({ "status": "error", "errorType": "bad_data", "error": error }).to_string(),
    )
}

fn backend_error(judgement: Judgement) -> String {
    match judgement.verdict {
        Verdict::Fail(CheckFailure::Backend { error, .. }) => error,
        other => panic!("expected a backend error, got {other:?}"),
    }
}

/// The error that `reply` causes, after the server's address.
async fn cause_of(reply: Reply) -> String {
    let mock = Mock::start([reply]).await;
    let error = backend_error(mock.judge(&[custom("up")]).await);
    error
        .strip_prefix(&format!("{}: ", mock.url.origin().ascii_serialization()))
        .expect(&error)
        .to_owned()
}

#[tokio::test]
async fn a_round_that_no_check_can_fail_or_has_had_data_for_is_unchecked() {
    let (dry, optional) = (
        Check {
            dry_run: true,
            ..custom("up")
        },
        Check {
            on_no_data: OnNoData::Pass,
            ..custom("up")
        },
    );
    for (checks, has_tests, value, is_unchecked) in [
        (vec![], false, "1", true),
        (vec![], true, "1", false),
        (vec![dry], false, "1", true),
        (vec![optional.clone()], false, "NaN", true),
        (vec![optional], false, "1", false),
    ] {
        let mock = Mock::start(vec![vector(&[value]); 4]).await;
        let mut run = Run::new(&mock.url, &checks);
        run.round.has_tests = has_tests;
        let judgement = run.judge(180).await;
        assert_eq!(
            (judgement.verdict, judgement.findings.is_unchecked),
            (Verdict::Pass, is_unchecked),
            "{checks:?}"
        );
    }
}

#[tokio::test]
async fn values_on_their_bounds_pass_and_are_reported_in_order() {
    let mock = Mock::start([vector(&["99"]), result("scalar", json!([1.5, "1"]))]).await;
    let judgement = mock.judge(&[at_least(99.0, custom("a")), custom("b")]).await;
    assert_eq!(
        (
            judgement.verdict,
            Vec::from_iter(judgement.values.iter().map(|it| it.1))
        ),
        (Verdict::Pass, vec![99.0, 1.0])
    );
}

#[tokio::test]
async fn the_first_failure_ends_the_round_and_fractions_and_infinity_are_numbers() {
    for (text, shown) in [("1.4", "Fail: errors 1.40 > 1"), ("+Inf", "Fail: errors inf > 1")] {
        let mock = Mock::start([vector(&[text]), vector(&["1"])]).await;
        assert_eq!(describe(&mock.judge(&[custom("a"), custom("b")]).await), shown);
        assert_eq!(mock.requests().len(), 1);
    }
}

#[tokio::test]
async fn empty_and_nan_are_no_data_and_never_zero() {
    for reply in [
        vector(&[]),
        vector(&["NaN"]),
        result("vector", Value::Null),
        result("scalar", json!([1.5, "NaN"])),
    ] {
        let mock = Mock::start(vec![reply; 4]).await;
        assert_eq!(
            Run::new(&mock.url, &[custom("up")]).verdict_at(180).await,
            "Fail: no values found for metric errors"
        );
    }
}

#[tokio::test]
async fn a_reply_that_is_not_a_number_says_what_it_is() {
    let unreadable = "the reply is not from the provider's query API";
    for (reply, cause) in [
        (result("matrix", json!([])), "the result is a range, not a number"),
        (
            result("string", json!([1.5, "100"])),
            "the result is a string, not a number",
        ),
        (
            result("vector", json!([{ "histogram": [1.5, {"count": "1", "sum": "1"}] }])),
            "the result is a histogram, not a number",
        ),
        (result("vector", json!([7])), unreadable),
        (vector(&["many"]), unreadable),
        ((StatusCode::OK, "<html>Sign in</html>".into()), unreadable),
        (
            (StatusCode::BAD_GATEWAY, "<html>Oops</html>".into()),
            "HTTP 502 Bad Gateway",
        ),
        (
            (StatusCode::INTERNAL_SERVER_ERROR, vector(&["100"]).1),
            "HTTP 500 Internal Server Error",
        ),
        (
            bad_request("parse error:\n\tunexpected end"),
            "HTTP 400 Bad Request: parse error: unexpected end",
        ),
    ] {
        assert_eq!(cause_of(reply).await, cause);
    }
}

#[tokio::test]
async fn a_long_error_is_cut_short() {
    let cause = cause_of(bad_request(&"é".repeat(5000))).await;
    assert!(cause.chars().count() < 200 && cause.ends_with("é..."), "{cause}");
}

#[tokio::test]
async fn an_oversized_reply_is_refused() {
    let (status, body) = vector(&["100"]);
    assert_eq!(
        cause_of((status, body + &" ".repeat(2 << 20))).await,
        "the reply is over 1 MiB"
    );
}

#[tokio::test]
async fn a_server_that_hangs_fails_at_the_deadline() {
    let mock = Mock::start([]).await;
    let prometheus = prometheus().with_deadline(Duration::from_millis(50));
    let error = backend_error(judge(&prometheus, &mock.url, &measured_canary(), &[custom("up")]).await);
    assert!(error.ends_with(": no answer within 50ms"), "{error}");
}

#[tokio::test]
async fn an_error_names_the_root_cause_and_hides_all_of_the_url_but_its_origin() {
    // Bound but not listening, so that the port is ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let server = format!("http://secret:secret@{address}/secret?secret#secret")
        .parse()
        .unwrap();

    let error = ping(&server).await.unwrap_err();
    assert!(
        error.starts_with(&format!("http://{address}: Connection refused")),
        "{error}"
    );
    assert!(!format!("{error} {error:?}").contains("secret"), "{error:?}");
}

#[tokio::test]
async fn an_address_without_a_scheme_is_explained() {
    let error = ping(&"prometheus:9090".parse().unwrap()).await.unwrap_err();
    assert_eq!(error, "prometheus: not an http or https URL");
}

#[tokio::test]
async fn the_servers_path_is_a_prefix_and_its_query_is_dropped() {
    let mock = Mock::start([vector(&["1"])]).await;
    ping(&mock.url.join("/prom//?a=b").unwrap()).await.unwrap();
    assert_eq!(
        mock.requests(),
        [mock
            .url
            .join("/prom/api/v1/query?query=vector%281%29&partial_response=false&nocache=1")
            .unwrap()]
    );
}

#[tokio::test]
async fn a_server_outside_the_allow_list_is_not_asked() {
    let mock = Mock::start([vector(&["100"])]).await;
    let prometheus = Providers::new(Egress::new("prometheus.test".parse().unwrap()).unwrap());
    let error = backend_error(judge(&prometheus, &mock.url, &measured_canary(), &[custom("up")]).await);
    assert!(
        error.ends_with(": 127.0.0.1 is not on the operator's allow-list"),
        "{error}"
    );
    assert_eq!(mock.requests(), []);
}

#[tokio::test]
async fn a_ping_needs_the_right_answer() {
    let mock = Mock::start([vector(&[])]).await;
    let error = ping(&mock.url).await.unwrap_err();
    assert!(error.ends_with("did not give 1"), "{error}");
}

#[tokio::test]
async fn names_reach_the_server_escaped() {
    let mock = Mock::start([vector(&["100"])]).await;
    let measured_canary = MeasuredCanary {
        provider: Provider::Linkerd,
        namespace: "a\"&b".into(),
        target: "c.d+".into(),
        ..measured_canary()
    };
    judge(&prometheus(), &mock.url, &measured_canary, &[success_rate()]).await;

    let query = &mock.asked("query")[0];
    assert!(query.contains(r#"{namespace="a\"&b",deployment="c.d+","#), "{query}");
}

#[tokio::test]
async fn a_canary_that_no_query_can_pick_out_fails_with_the_reason() {
    let mock = Mock::start([]).await;
    let measured_canary = MeasuredCanary {
        provider: Provider::Kubernetes,
        target: "a".repeat(60),
        ..measured_canary()
    };
    let judgement = judge(&prometheus(), &mock.url, &measured_canary, &[success_rate()]).await;
    assert!(backend_error(judgement).ends_with("its pods are named like the primary's"));
}

/// Runs another test in a process of its own, since the roots are found through the environment.
#[test]
fn plain_http_needs_no_ca_roots() {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "values_on_their_bounds_pass_and_are_reported_in_order"])
        .envs([("SSL_CERT_FILE", "/nonexistent"), ("SSL_CERT_DIR", "/nonexistent")])
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
