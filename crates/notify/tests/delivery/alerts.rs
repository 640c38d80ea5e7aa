//! Alerts delivered to receivers on loopback.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use serin_api::{
    Recipient, Recipients,
    resources::{AlertProviderType, Severity},
};
use serin_egress::Egress;
use serin_notify::{Alert, AlertContext, Alerts, Chat, ChatSettings, Loss};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::timeout,
};

const TIMEOUT: Duration = Duration::from_secs(30);

struct Call {
    path: String,
    headers: HeaderMap,
    attachment: Value,
    at: Instant,
    /// Dropping it answers `ok`.
    reply: oneshot::Sender<Response>,
}

/// One server for every provider, each at the path of its name. Each call waits until the test answers it.
#[derive(Clone)]
struct Cluster {
    origin: String,
    reads: Arc<Mutex<Vec<String>>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

struct Calls(mpsc::UnboundedReceiver<Call>);

impl Cluster {
    async fn start() -> (Self, Calls) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let (sender, calls) = mpsc::unbounded_channel();
        let app = Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: String| async move {
            let (reply, answer) = oneshot::channel();
            let attachment = serde_json::from_str::<Value>(&body).unwrap()["attachments"][0].take();
            sender
                .send(Call {
                    path: uri.path().into(),
                    headers,
                    attachment,
                    at: Instant::now(),
                    reply,
                })
                .unwrap();
            answer.await.unwrap_or("ok".into_response())
        });
        tokio::spawn(axum::serve(listener, app).into_future());
        (
            Self {
                origin,
                reads: Arc::default(),
                warnings: Arc::default(),
            },
            Calls(calls),
        )
    }

    fn slack(&self, path: &str) -> Option<Chat> {
        let address = &format!("{}/{path}", self.origin);
        Chat::new(
            AlertProviderType::Slack,
            ChatSettings {
                address,
                token: "xoxb-1",
                ..Default::default()
            },
        )
        .unwrap()
    }

    fn alerts(&self, allowed: &str) -> Alerts {
        let egress = Egress::new(allowed.parse().unwrap()).unwrap();
        Alerts::with_spacing(
            egress,
            self.slack("global"),
            Some("east".into()),
            Duration::from_millis(1),
        )
    }

    async fn warnings_after(&self, alerts: &Alerts) -> Vec<String> {
        timeout(TIMEOUT, alerts.flush()).await.unwrap();
        self.warnings.lock().unwrap().clone()
    }
}

impl AlertContext for Cluster {
    fn chat<'a>(&'a self, recipient: &'a Recipient) -> BoxFuture<'a, Result<Option<Chat>, String>> {
        self.reads.lock().unwrap().push(recipient.provider.clone());
        let found = (recipient.provider != "missing").then(|| self.slack(&recipient.provider));
        async { found.ok_or("it does not exist".into()) }.boxed()
    }

    fn report_loss(&self, loss: Loss, problem: String) {
        self.warnings
            .lock()
            .unwrap()
            .push(format!("{}: {problem}", loss.label()));
    }
}

impl Calls {
    async fn next(&mut self) -> Call {
        timeout(TIMEOUT, self.0.recv()).await.unwrap().unwrap()
    }
}

fn alert(name: &str, severity: Severity, detail: impl ToString) -> Alert {
    let (detail, fields) = (Some(detail.to_string()), vec![("Target", name.into())]);
    Alert {
        namespace: "shop".into(),
        name: name.into(),
        severity,
        headline: "News",
        detail,
        fields,
    }
}

fn listed(entries: &[(&str, Severity)]) -> Recipients {
    let recipient = |&(name, severity): &(&str, _)| Recipient {
        label: "team".into(),
        severity,
        namespace: "shop".into(),
        provider: name.into(),
    };
    Recipients::Listed(entries.iter().map(recipient).collect())
}

#[tokio::test]
async fn the_global_receiver_gets_its_token_and_the_cluster_first() {
    let (cluster, mut calls) = Cluster::start().await;
    cluster
        .alerts("")
        .post(alert("web", Severity::Info, ""), Recipients::Global, cluster.clone());
    let Call {
        path,
        headers,
        attachment,
        ..
    } = calls.next().await;
    assert_eq!(
        (path.as_str(), headers["authorization"].to_str().unwrap()),
        ("/global", "Bearer xoxb-1")
    );
    let fields = &attachment["fields"];
    assert_eq!(
        [&fields[0]["title"], &fields[0]["value"], &fields[1]["title"]],
        ["Cluster", "`east`", "Target"]
    );
}

#[tokio::test]
async fn each_provider_gets_what_is_severe_enough_once_and_is_not_read_for_the_rest() {
    use Severity::*;
    let (cluster, mut calls) = Cluster::start().await;
    let (alerts, recipients) = (cluster.alerts(""), listed(&[("a", Error), ("a", Warn), ("b", Error)]));
    for severity in Severity::ALL {
        alerts.post(alert("web", severity, severity), recipients.clone(), cluster.clone());
    }
    let mut received = Vec::new();
    for _ in 0..3 {
        let call = calls.next().await;
        received.push(format!("{} {}", call.path, call.attachment["color"].as_str().unwrap()));
    }
    received.sort_by_key(|it| it.starts_with("/b"));
    assert_eq!(received, ["/a warning", "/a danger", "/b danger"]);
    assert_eq!(cluster.warnings_after(&alerts).await, [""; 0]);
    let mut reads = cluster.reads.lock().unwrap().clone();
    reads.sort();
    assert_eq!(reads, ["a", "a", "b"]);
}

#[tokio::test]
async fn each_failed_delivery_is_one_warning_without_secrets() {
    let (cluster, mut calls) = Cluster::start().await;
    let (alerts, recipients) = (
        cluster.alerts(""),
        listed(&[("missing", Severity::Info), ("s3cret", Severity::Info)]),
    );
    alerts.post(alert("web", Severity::Error, ""), recipients, cluster.clone());
    let mut both = [calls.next().await, calls.next().await];
    both.sort_by_key(|call| call.path.clone());
    let [global, listed] = both;
    listed
        .reply
        .send(r#"{"ok":false,"error":"xoxb-1 at /s3cret"}"#.into_response())
        .unwrap();
    assert_eq!(global.path, "/global");
    drop(global);
    let refusal = format!(
        r#"slack at {} answered 200 {{"ok":false,"error":"*** at ***"}}"#,
        cluster.origin
    );
    assert_eq!(
        cluster.warnings_after(&alerts).await,
        [("unaddressed", "it does not exist"), ("undelivered", &refusal)]
            .map(|(loss, problem)| format!("{loss}: Alert to team failed: {problem}"))
    );
    assert!(calls.0.try_recv().is_err(), "the global receiver heard it twice");
}

#[tokio::test]
async fn a_failing_receiver_does_not_delay_a_rollback_to_a_healthy_one() {
    let (cluster, mut calls) = Cluster::start().await;
    let (alerts, recipients) = (
        cluster.alerts(""),
        listed(&[("ill", Severity::Info), ("well", Severity::Error)]),
    );
    alerts.post(
        alert("web", Severity::Info, "started"),
        recipients.clone(),
        cluster.clone(),
    );
    calls
        .next()
        .await
        .reply
        .send((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "100")]).into_response())
        .unwrap();
    alerts.post(
        alert("web", Severity::Error, "rolled back"),
        recipients,
        cluster.clone(),
    );
    let Call { path, attachment, .. } = calls.next().await;
    assert_eq!(
        (path.as_str(), attachment["text"].as_str()),
        ("/well", Some("News: `rolled back`"))
    );
}

#[tokio::test]
async fn a_rollback_reaches_the_global_receiver_when_its_provider_is_mistyped() {
    let (cluster, mut calls) = Cluster::start().await;
    let alerts = cluster.alerts("");
    alerts.post(
        alert("web", Severity::Error, "why"),
        listed(&[("missing", Severity::Error)]),
        cluster.clone(),
    );
    let Call { path, attachment, .. } = calls.next().await;
    assert_eq!(
        (path.as_str(), attachment["text"].as_str()),
        ("/global", Some("News: `why`"))
    );
}

#[tokio::test]
async fn an_alert_survives_a_429_and_a_5xx_and_comes_no_sooner_than_asked() {
    let (cluster, mut calls) = Cluster::start().await;
    let alerts = cluster.alerts("");
    alerts.post(alert("web", Severity::Error, ""), Recipients::Global, cluster.clone());
    let Call {
        at: throttled, reply, ..
    } = calls.next().await;
    reply
        .send((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response())
        .unwrap();
    let Call { at, reply, .. } = calls.next().await;
    assert!(at - throttled >= Duration::from_secs(1));
    reply.send(StatusCode::BAD_GATEWAY.into_response()).unwrap();
    drop(calls.next().await);
    assert_eq!(cluster.warnings_after(&alerts).await, [""; 0]);
}

#[tokio::test]
async fn a_receiver_that_keeps_failing_is_given_up_after_six_attempts() {
    let (cluster, mut calls) = Cluster::start().await;
    let alerts = cluster.alerts("");
    alerts.post(alert("web", Severity::Error, ""), Recipients::Global, cluster.clone());
    for _ in 0..6 {
        calls
            .next()
            .await
            .reply
            .send(StatusCode::SERVICE_UNAVAILABLE.into_response())
            .unwrap();
    }
    let warnings = cluster.warnings_after(&alerts).await;
    assert!(
        matches!(&warnings[..], [it] if it.starts_with("undelivered") && it.ends_with("503")),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn canaries_that_fail_together_post_to_one_address_a_second_apart() {
    let (cluster, mut calls) = Cluster::start().await;
    let alerts = Alerts::new(Egress::new(Default::default()).unwrap(), cluster.slack("global"), None);
    let posted = Instant::now();
    for name in ["api", "web"] {
        alerts.post(alert(name, Severity::Error, ""), Recipients::Global, cluster.clone());
    }
    drop(calls.next().await);
    assert!(calls.next().await.at - posted >= Duration::from_secs(1));
}

#[tokio::test]
async fn the_global_receiver_is_subject_to_the_allow_list() {
    let (cluster, mut calls) = Cluster::start().await;
    let alerts = cluster.alerts("127.0.0.2");
    alerts.post(alert("web", Severity::Error, ""), Recipients::Global, cluster.clone());
    let warnings = cluster.warnings_after(&alerts).await;
    assert!(
        matches!(&warnings[..], [it] if it.contains("allow-list") && !it.contains("/global")),
        "{warnings:?}"
    );
    assert!(calls.0.try_recv().is_err());
}

#[tokio::test]
async fn a_stuck_receiver_delays_no_other_canary_and_then_gets_the_newest_in_order() {
    let (cluster, mut calls) = Cluster::start().await;
    let alerts = cluster.alerts("");
    let post = |name, number| alerts.post(alert(name, Severity::Info, number), Recipients::Global, cluster.clone());
    post("stuck", 0);
    let stuck = calls.next().await;
    (1..=34).for_each(|number| post("stuck", number));
    post("other", 0);
    assert_eq!(calls.next().await.attachment["author_name"], "other.shop");
    assert_eq!(alerts.flush().now_or_never(), None);

    drop(stuck);
    for number in 3..=34 {
        assert_eq!(calls.next().await.attachment["text"], format!("News: `{number}`"));
    }
    assert_eq!(
        cluster.warnings_after(&alerts).await,
        ["dropped: An alert was dropped: its receiver is too far behind"; 2]
    );
}
