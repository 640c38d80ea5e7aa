//! Rounds of checks against a stand-in for Prometheus on loopback.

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
    AllowList, Blame, Egress, Judgement, KubeApi, KubeError, Providers, Round, Scope, Source, Sources, Subject, Trouble,
};
use serin_api::{
    Bound, Bounds, Builtin, Check, CheckFailure, Comparison, Findings, Measure, OnNoData, Query, Signal, Verdict,
    resources::{CheckVerdict, MetricProvider, NamespacedRef, Provider, TargetKind},
};
use tokio::net::{TcpListener, TcpSocket};
use url::Url;

mod policies;

const UNREADABLE: &str = "unreadable";
const SUCCESS: Signal = Signal::Builtin(Builtin::SuccessRate);
const DURATION: Signal = Signal::Builtin(Builtin::RequestDuration);
const RATE: Check = builtin(Builtin::SuccessRate, Bounds { min: Some(99.0), max: None });
const LATENCY: Check = builtin(Builtin::RequestDuration, Bounds { min: None, max: Some(500.0) });

const fn builtin(metric: Builtin, bounds: Bounds) -> Check {
    let measure = Measure::Builtin { metric, window: Duration::from_secs(60), bounds };
    Check { measure, on_no_data: OnNoData::Fail, dry_run: false }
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
        let mock = Self { url: url.clone(), requests: Arc::default() };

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
        judge(&prometheus(), &self.url, &subject(), checks).await
    }

    fn requests(&self) -> Vec<Url> {
        self.requests.lock().unwrap().clone()
    }
}

/// One Prometheus for everything, where a MetricTemplate's name is its query.
#[derive(Clone)]
struct Server(Url);

impl Sources for Server {
    fn server(&self) -> BoxFuture<'_, Result<Source, Trouble>> {
        let provider = MetricProvider { address: Some(self.0.to_string()), ..Default::default() };
        async { Ok(Source { provider, secret: None }) }.boxed()
    }

    fn template<'a>(&'a self, reference: &'a NamespacedRef) -> BoxFuture<'a, Result<(Source, String), Trouble>> {
        if reference.name == UNREADABLE {
            return async { Err(Trouble::new(Blame::Cluster, "the API server is down")) }.boxed();
        }
        async { Ok((self.server().await?, reference.name.clone())) }.boxed()
    }

    fn cluster(&self) -> Arc<dyn KubeApi> {
        Arc::new(self.clone())
    }
}

impl KubeApi for Server {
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
}

fn round(checks: &[Check]) -> Round {
    let now = Timestamp::from_second(1_000_000).unwrap();
    Round {
        checks: checks.to_vec(),
        subject: subject(),
        scope: Scope { target: "web".into(), ..Scope::default() },
        earlier: Findings::default(),
        now,
        horizon: None,
        split_since: now - SignedDuration::from_secs(65),
        primary_serves: true,
        scrape_interval: Duration::from_secs(15),
        delay: Duration::from_secs(5),
        interval: Duration::from_secs(120),
        error_tolerance: None,
        patience: Duration::from_secs(600),
        is_confined: false,
    }
}

async fn judge(providers: &Providers, url: &Url, subject: &Subject, checks: &[Check]) -> Judgement {
    serin_analysis::judge(providers, &Server(url.clone()), &Round { subject: subject.clone(), ..round(checks) }).await
}

async fn probe(url: &Url) -> Result<(), String> {
    serin_analysis::probe(&prometheus(), &Server(url.clone()), &[]).await.map_err(|trouble| trouble.message)
}

fn gist(judgement: Judgement) -> (Verdict, Vec<(Signal, f64)>) {
    (judgement.verdict, judgement.values)
}

fn subject() -> Subject {
    Subject {
        provider: Provider::Traefik,
        namespace: "shop".into(),
        kind: TargetKind::Deployment,
        target: "web".into(),
        ordinals: Default::default(),
        side: serin_api::Side::Candidate,
        service: "web".into(),
        port: 80,
        route: String::new(),
        matchers: Default::default(),
    }
}

fn result(r#type: &str, result: Value) -> Reply {
    (StatusCode::OK, json!({ "status": "success", "data": { "resultType": r#type, "result": result } }).to_string())
}

fn vector(values: &[&str]) -> Reply {
    result("vector", values.iter().map(|value| json!({ "metric": {}, "value": [1.5, value] })).collect())
}

fn refusal(error: &str) -> Reply {
    (StatusCode::BAD_REQUEST, json!({ "status": "error", "errorType": "bad_data", "error": error }).to_string())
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
    let error = backend_error(mock.judge(&[RATE]).await);
    error.strip_prefix(&format!("{}: ", mock.url.origin().ascii_serialization())).expect(&error).to_owned()
}

#[tokio::test]
async fn no_checks_pass_without_a_query() {
    let mock = Mock::start([]).await;
    assert_eq!(gist(mock.judge(&[]).await), (Verdict::Pass, vec![]));
    assert_eq!(mock.requests(), []);
}

#[tokio::test]
async fn values_on_their_bounds_pass_and_are_reported_in_order() {
    let mock = Mock::start([vector(&["99"]), vector(&["500"])]).await;
    let values = vec![(SUCCESS, 99.0), (DURATION, 500.0)];
    assert_eq!(gist(mock.judge(&[RATE, LATENCY]).await), (Verdict::Pass, values));
}

#[tokio::test]
async fn the_first_failure_ends_the_round_and_keeps_its_value() {
    let mock = Mock::start([vector(&["0"]), vector(&["1"])]).await;
    let failure = CheckFailure::OutOfBounds { metric: SUCCESS, value: 0.0, bound: Bound::Min(99.0) };
    let expected = (Verdict::Fail(failure), vec![(SUCCESS, 0.0)]);
    assert_eq!(gist(mock.judge(&[RATE, LATENCY]).await), expected);
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn fractions_and_infinity_are_compared_as_numbers() {
    for (text, value) in [("500.4", 500.4), ("+Inf", f64::INFINITY)] {
        let failure = CheckFailure::OutOfBounds { metric: DURATION, value, bound: Bound::Max(500.0) };
        assert_eq!(Mock::start([vector(&[text])]).await.judge(&[LATENCY]).await.verdict, Verdict::Fail(failure));
    }
}

#[tokio::test]
async fn empty_and_nan_are_no_data_and_never_zero() {
    for reply in [vector(&[]), vector(&["NaN"]), result("vector", Value::Null), result("scalar", json!([1.5, "NaN"]))] {
        let verdict = Verdict::Fail(CheckFailure::NoData { metric: DURATION });
        assert_eq!(gist(Mock::start([reply]).await.judge(&[LATENCY]).await), (verdict, vec![]));
    }
}

#[tokio::test]
async fn a_scalar_or_the_last_of_several_series_is_the_value() {
    for reply in [result("scalar", json!([1.5, "7"])), vector(&["900", "7"])] {
        assert_eq!(Mock::start([reply]).await.judge(&[LATENCY]).await.values, [(DURATION, 7.0)]);
    }
}

#[tokio::test]
async fn a_reply_that_is_not_a_number_says_what_it_is() {
    let unreadable = "the reply is not from the provider's query API";
    for (reply, cause) in [
        (result("matrix", json!([])), "the result is a range, not a number"),
        (result("string", json!([1.5, "100"])), "the result is a string, not a number"),
        (result("vector", json!([{ "histogram": [1.5, {}] }])), "the result is a histogram, not a number"),
        (result("vector", json!([7])), unreadable),
        (vector(&["many"]), unreadable),
        ((StatusCode::OK, "<html>Sign in</html>".into()), unreadable),
        ((StatusCode::BAD_GATEWAY, "<html>Oops</html>".into()), "HTTP 502 Bad Gateway"),
        ((StatusCode::INTERNAL_SERVER_ERROR, vector(&["100"]).1), "HTTP 500 Internal Server Error"),
        (refusal("parse error:\n\tunexpected end"), "HTTP 400 Bad Request: parse error: unexpected end"),
    ] {
        assert_eq!(cause_of(reply).await, cause);
    }
}

#[tokio::test]
async fn a_long_error_is_cut_short() {
    let cause = cause_of(refusal(&"é".repeat(5000))).await;
    assert!(cause.chars().count() < 200 && cause.ends_with("é..."), "{cause}");
}

#[tokio::test]
async fn an_oversized_reply_is_refused() {
    let (status, body) = vector(&["100"]);
    assert_eq!(cause_of((status, body + &" ".repeat(2 << 20))).await, "the reply is over 1 MiB");
}

#[tokio::test]
async fn a_server_that_hangs_fails_at_the_deadline() {
    let mock = Mock::start([]).await;
    let prometheus = prometheus().with_deadline(Duration::from_millis(50));
    let error = backend_error(judge(&prometheus, &mock.url, &subject(), &[RATE]).await);
    assert!(error.ends_with(": no answer within 50ms"), "{error}");
}

#[tokio::test]
async fn an_error_names_the_root_cause_and_hides_all_of_the_url_but_its_origin() {
    // Bound but not listening, so that the port is ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let server = format!("http://secret:secret@{address}/secret?secret#secret").parse().unwrap();

    let error = probe(&server).await.unwrap_err();
    assert!(error.starts_with(&format!("http://{address}: Connection refused")), "{error}");
    assert!(!format!("{error} {error:?}").contains("secret"), "{error:?}");
}

#[tokio::test]
async fn an_address_without_a_scheme_is_explained() {
    let error = probe(&"prometheus:9090".parse().unwrap()).await.unwrap_err();
    assert_eq!(error, "prometheus: not an http or https URL");
}

#[tokio::test]
async fn the_servers_path_is_a_prefix_and_its_query_is_dropped() {
    let mock = Mock::start([vector(&["1"])]).await;
    probe(&mock.url.join("/prom//?a=b").unwrap()).await.unwrap();
    assert_eq!(
        mock.requests(),
        [mock.url.join("/prom/api/v1/query?query=vector%281%29&partial_response=false").unwrap()]
    );
}

#[tokio::test]
async fn a_server_outside_the_allow_list_is_not_asked() {
    let mock = Mock::start([vector(&["100"])]).await;
    let prometheus = Providers::new(Egress::new("prometheus.test".parse().unwrap()).unwrap());
    let error = backend_error(judge(&prometheus, &mock.url, &subject(), &[RATE]).await);
    assert!(error.ends_with(": 127.0.0.1 is not on the operator's allow-list"), "{error}");
    assert_eq!(mock.requests(), []);
}

#[tokio::test]
async fn a_probe_needs_the_right_answer() {
    let mock = Mock::start([vector(&[])]).await;
    let error = probe(&mock.url).await.unwrap_err();
    assert!(error.ends_with("did not give 1"), "{error}");
}

#[tokio::test]
async fn names_reach_the_server_escaped() {
    let mock = Mock::start([vector(&["100"])]).await;
    let subject =
        Subject { provider: Provider::Kubernetes, namespace: "a\"&b".into(), target: "c.d+".into(), ..subject() };
    judge(&prometheus(), &mock.url, &subject, &[RATE]).await;

    let request = &mock.requests()[0];
    let (_, query) = request.query_pairs().next().unwrap();
    assert!(query.contains(r#"{kubernetes_namespace="a\"&b",kubernetes_pod_name=~"c\\.d\\+-["#), "{query}");
}

#[tokio::test]
async fn a_canary_that_no_query_can_pick_out_fails_with_the_reason() {
    let mock = Mock::start([]).await;
    let subject = Subject { provider: Provider::Kubernetes, target: "a".repeat(60), ..subject() };
    let judgement = judge(&prometheus(), &mock.url, &subject, &[RATE]).await;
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
