//! The real client and watch against a scripted server, in virtual time.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response, header::RETRY_AFTER};
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::*;
use crate::{
    Address, Call, Cluster, Connection, Name, RateLimiter, Scope,
    cache::{Cache, Change, State},
    work_queue::Waker,
};

const WIDGET: Kind = Kind {
    fallbacks: &["v1beta1"],
    ..Kind::new("example.com", "v1", "Widget", "widgets")
};

struct Specs;

impl Indexer for Specs {
    type Key = ();
    type View = Value;
    type Derived = ();

    fn view(&self, _: Kind, object: &Value) -> Value {
        object["spec"].clone()
    }

    fn changed(_: &mut State<Self>, _: Change<'_, Value>) {}
}

/// One request, as a script sees it.
struct Asked {
    path: String,
    query: String,
    /// How many times the client has been made anew.
    connection: u32,
    since_start: Duration,
}

impl Asked {
    fn parameter(&self, name: &str) -> Option<u32> {
        self.query
            .split('&')
            .find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }

    fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    /// What a sound server with `count` widgets at `version` answers.
    fn usual(&self, version: &str, count: u32) -> Answer {
        let group = format!("example.com/{version}");
        if self.path == "/apis" {
            return Answer::Text(json!({"groups": [{"versions": [{"groupVersion": group}]}]}).to_string());
        }
        if self.path == format!("/apis/{group}") {
            return Answer::Text(json!({"resources": [{"name": "widgets"}]}).to_string());
        }
        if !self.path.starts_with(&format!("/apis/{group}/")) {
            return Answer::Code(404);
        }
        if self.is_watch() {
            return Answer::Watch(String::new(), self.parameter("timeoutSeconds"));
        }
        let from = self.parameter("continue").unwrap_or(0);
        let to = count.min(from + self.parameter("limit").unwrap_or(count));
        let metadata = json!({"resourceVersion": "9", "continue": if to < count { to.to_string() } else { "".into() }});
        let items = Vec::from_iter((from..to).map(|number| widget(number, "1"))).join(",");
        Answer::Text(format!(r#"{{"metadata":{metadata},"items":[{items}]}}"#))
    }
}

enum Answer {
    Text(String),
    /// Events, and then silence for so many seconds, or for ever.
    Watch(String, Option<u32>),
    Code(u16),
    After(Duration, String),
    Never,
}

fn widget(number: u32, spec: &str) -> String {
    format!(
        r#"{{"metadata":{{"namespace":"shop","name":"{number}","resourceVersion":"1{}"}},"spec":{spec}}}"#,
        spec.len()
    )
}

fn modified(number: u32, spec: &str) -> String {
    format!("{{\"type\":\"MODIFIED\",\"object\":{}}}\n", widget(number, spec))
}

fn address(number: u32) -> Address {
    Name::new("shop", &number.to_string()).at(WIDGET)
}

fn server(script: impl FnMut(Asked) -> Answer + Send + 'static) -> ApiServer {
    let (script, began, connections) = (Arc::new(Mutex::new(script)), Instant::now(), AtomicU32::new(0));
    let connect = move || {
        let (script, connection) = (script.clone(), connections.fetch_add(1, SeqCst));
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (path, query) = (
                request.uri().path().into(),
                request.uri().query().unwrap_or_default().into(),
            );
            respond(script.lock().unwrap()(Asked {
                path,
                query,
                connection,
                since_start: began.elapsed(),
            }))
        });
        kube::Client::new(service, "shop")
    };
    let connection = Connection::new(connect(), Box::new(move || std::future::ready(Ok(connect())).boxed()));
    ApiServer::new(connection, "test")
}

type Body = StreamBody<stream::BoxStream<'static, Result<http_body::Frame<bytes::Bytes>, Infallible>>>;

async fn respond(answer: Answer) -> Result<Response<Body>, http::Error> {
    let (code, text, silence) = match answer {
        Answer::Text(text) => (200, text, Some(0)),
        Answer::Watch(events, silence) => (200, events, silence),
        Answer::Code(code) => (code, "no".to_owned(), Some(0)),
        Answer::After(delay, text) => sleep(delay).map(|()| (200, text, Some(0))).await,
        Answer::Never => std::future::pending().await,
    };
    let end = sleep(Duration::from_secs(silence.unwrap_or(u32::MAX).into())).map(|()| String::new());
    let chunks = stream::iter([text])
        .chain(stream::once(end))
        .map(|it| Ok(http_body::Frame::data(it.into())));
    Response::builder()
        .status(code)
        .header(RETRY_AFTER, 2)
        .body(StreamBody::new(chunks.boxed()))
}

struct Watched(Arc<Cache<Specs>>);

impl Watched {
    fn new(script: impl FnMut(Asked) -> Answer + Send + 'static) -> Self {
        let (cache, needs) = Cache::new(Specs, (), Scope::default(), Waker::new().0);
        let (cache, server) = (Arc::new(cache), server(script));
        cache.watch(WIDGET);
        let handle = Handle {
            cluster: Box::new(server.clone()),
            cache: cache.clone(),
            rate_limiter: RateLimiter::new(None),
            lease: None,
            observer: Arc::new(()),
        };
        let config = Config {
            empty_without_crd: vec![WIDGET],
            ..Config::default()
        };
        tokio::spawn(serve(server, Arc::new(handle), config, needs.watches));
        Self(cache)
    }

    /// `None` until it is synced.
    fn count(&self) -> Option<usize> {
        let state = self.0.lock();
        state
            .store(WIDGET, "")
            .filter(|store| store.is_synced())
            .map(|store| store.all().count())
    }

    fn spec(&self, number: u32) -> Option<Value> {
        Some((*self.0.lock().store(WIDGET, "")?.get(&address(number).name)?.view).clone())
    }

    fn is_failing(&self) -> bool {
        self.0
            .lock()
            .store(WIDGET, "")
            .is_some_and(|store| store.failure().is_some())
    }

    /// Returns the seconds that it took.
    async fn until(&self, holds: impl Fn(&Self) -> bool) -> u64 {
        let began = Instant::now();
        while !holds(self) {
            assert!(began.elapsed() < Duration::from_secs(600));
            sleep(Duration::from_millis(50)).await;
        }
        began.elapsed().as_secs()
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_gets_a_429_is_asked_for_again_after_its_retry_after_and_the_list_goes_on() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let noted = requests.clone();
    let watched = Watched::new(move |asked| {
        let mut noted = noted.lock().unwrap();
        noted.push((asked.parameter("continue"), asked.since_start));
        if noted.len() == 2 {
            Answer::Code(429)
        } else {
            asked.usual("v1", 1200)
        }
    });
    watched.until(|it| it.count() == Some(1200)).await;
    let (pages, times): (Vec<_>, Vec<_>) = requests.lock().unwrap()[..4].iter().copied().unzip();
    assert_eq!(pages, [None, Some(500), Some(500), Some(1000)]);
    assert!(times[2] - times[1] >= Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_never_answered_is_reported_and_asked_for_again_in_smaller_pieces() {
    let watched = Watched::new(|asked| match (asked.parameter("continue"), asked.parameter("limit")) {
        (Some(500), Some(limit)) if limit > 200 => Answer::Never,
        _ => asked.usual("v1", 700),
    });
    assert_eq!(watched.until(Watched::is_failing).await, 20);
    watched.until(|it| it.count() == Some(700) && !it.is_failing()).await;
}

#[tokio::test(start_paused = true)]
async fn a_list_that_keeps_expiring_is_reported() {
    let watched = Watched::new(|asked| match asked.parameter("continue") {
        Some(_) if asked.since_start < Duration::from_secs(30) => Answer::Code(410),
        _ => asked.usual("v1", 501),
    });
    assert!(watched.until(Watched::is_failing).await < 10);
    watched.until(|it| it.count() == Some(501) && !it.is_failing()).await;
}

#[tokio::test(start_paused = true)]
async fn connections_that_die_with_no_reset_are_replaced_within_45_seconds() {
    let watched = Watched::new(|asked| match asked.connection {
        _ if !asked.is_watch() => asked.usual("v1", 1),
        0 if asked.since_start.is_zero() => Answer::Watch(String::new(), None),
        0 => Answer::Never,
        _ => Answer::Watch(modified(0, "22"), Some(25)),
    });
    assert!(watched.until(|it| it.spec(0) == Some(json!(22))).await < 45);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_is_resumed_with_no_list_and_is_never_reported() {
    let watched = Watched::new(|asked| {
        assert!(asked.since_start.is_zero() || asked.parameter("resourceVersion") == Some(9));
        assert_eq!(asked.connection, 0);
        asked.usual("v1", 1)
    });
    for _ in 0..300 {
        sleep(Duration::from_secs(1)).await;
        assert_eq!((watched.count(), watched.is_failing()), (Some(1), false));
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_watch_is_followed_by_a_list() {
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}});
    let watched = Watched::new(move |asked| match asked.since_start.is_zero() {
        true if asked.is_watch() => Answer::Watch(format!("{expired}\n"), Some(0)),
        true => asked.usual("v1", 2),
        false => asked.usual("v1", 1),
    });
    assert_eq!(watched.until(|it| it.count() == Some(1)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_opens_and_then_fails_each_time_is_reported_and_followed_by_a_list() {
    let watched = Watched::new(|asked| match asked.since_start.is_zero() {
        _ if asked.is_watch() => Answer::Watch("not JSON\n".into(), Some(0)),
        true => asked.usual("v1", 2),
        false => asked.usual("v1", 1),
    });
    assert!(watched.until(Watched::is_failing).await < 15);
    watched.until(|it| it.count() == Some(1)).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_nested_too_deep_stops_neither_the_list_nor_the_watch() {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let watched = Watched::new(move |asked| {
        if asked.is_watch() {
            return Answer::Watch(modified(0, &deep) + &modified(1, "22"), Some(25));
        }
        Answer::Text(format!(
            r#"{{"items":[{},{}],"metadata":{{"resourceVersion":"9"}}}}"#,
            widget(0, &deep),
            widget(1, "1")
        ))
    });
    assert_eq!(
        watched
            .until(|it| it.count() == Some(2) && it.spec(1) == Some(json!(22)))
            .await,
        0
    );
}

#[tokio::test(start_paused = true)]
async fn a_404_empties_no_store_unless_discovery_agrees() {
    for fails_discovery_too in [false, true] {
        let watched = Watched::new(move |asked| {
            let is_hit = fails_discovery_too || asked.path.ends_with("widgets");
            let is_bad_time = matches!(asked.since_start.as_secs(), 0..3 | 20..90);
            if is_hit && is_bad_time {
                Answer::Code(404)
            } else {
                asked.usual("v1", 1)
            }
        });
        for _ in 0..120 {
            sleep(Duration::from_secs(1)).await;
            assert_ne!(watched.count(), Some(0));
        }
        assert_eq!((watched.count(), watched.is_failing()), (Some(1), false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_crd_that_is_deleted_empties_its_store_and_one_that_returns_is_listed_again() {
    let watched = Watched::new(|asked| {
        let is_deleted = (20..100).contains(&asked.since_start.as_secs());
        asked.usual(if is_deleted { "v0" } else { "v1" }, 1)
    });
    for count in [1, 0, 1] {
        watched.until(|it| it.count() == Some(count) && !it.is_failing()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn watches_and_calls_use_the_version_that_discovery_names() {
    let watched = Watched::new(|asked| asked.usual("v1beta1", 3));
    assert_eq!(watched.until(|it| it.count() == Some(3)).await, 0);

    let list = Call::List {
        kind: WIDGET,
        namespace: None,
        labels: String::new(),
        limit: 2,
    };
    let reply = server(|asked| asked.usual("v1beta1", 3)).call(list).await.unwrap();
    assert_eq!(reply["items"].as_array().unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_outlasts_the_slowest_admission_that_the_api_server_allows() {
    let server = server(|_| Answer::After(Duration::from_secs(34), widget(0, "1")));
    server.call(Call::Patch(address(0), json!({}))).await.unwrap();
    server.call(Call::Get(address(0))).await.unwrap_err();
}
