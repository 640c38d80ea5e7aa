mod partial;

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::*;
use crate::{
    ApiError, Call, Cluster, ErrorClass, Handle, Lease, Permit, Priority, Rate, RateLimiter, direct_reads,
    work_queue::Wakes,
};

const SERVICES: WatchKey = WatchKey {
    kind: Kind::SERVICE,
    namespace: None,
};

const ALWAYS_KEPT: u32 = 99;

/// Keeps each object's spec.
struct Specs;

impl Indexer for Specs {
    type Key = &'static str;
    type View = Value;
    type Derived = ();

    fn view(&self, _: Kind, object: &Value) -> Value {
        object["spec"].clone()
    }

    fn is_partial(kind: Kind) -> bool {
        kind == Kind::SECRET
    }

    fn always_keeps(spec: &Value) -> bool {
        *spec == ALWAYS_KEPT
    }

    fn changed(_: &mut State<Self>, _: Change<'_, Value>) {}
}

fn listing() -> (Cache<Specs>, Wakes<&'static str>, Needs) {
    let (waker, wakes) = Waker::new();
    let (cache, needs) = Cache::new(Specs, (), Scope::default(), waker);
    cache.list_began(&SERVICES);
    (cache, wakes, needs)
}

fn get(cache: &Cache<Specs>, key: &'static str, name: &str, read: &mut Vec<Dependency>) -> Result<bool, Unknown> {
    cache
        .reader(key, read)
        .get(&Name::new("shop", name).at(Kind::SERVICE))
        .map(|found| found.is_some())
}

fn service(name: &str, version: u32) -> Value {
    json!({"metadata": {"namespace": "shop", "name": name, "resourceVersion": version.to_string()}, "spec": version})
}

fn forbidden() -> Option<Failure> {
    Some(Failure {
        reason: "forbidden".into(),
        class: ErrorClass::Blocked,
        blocks_readers: true,
    })
}

#[test]
fn a_first_list_wakes_its_readers_only_as_it_ends_and_a_later_one_at_once() {
    let (cache, mut wakes, _) = listing();
    assert_eq!(get(&cache, "a", "web", &mut Vec::new()), Err(Unknown::Listing));
    cache.watched(Kind::SERVICE, &service("web", 1));
    assert!(wakes.take().is_empty());
    cache.list_ended(&SERVICES, None);
    assert_eq!(wakes.take(), ["a"]);

    cache.list_began(&SERVICES);
    cache.watched(Kind::SERVICE, &service("web", 2));
    assert_eq!(wakes.take(), ["a"]);
}

#[test]
fn a_first_list_that_fails_wakes_its_readers_to_say_why_and_again_once_it_has_ended() {
    let (cache, mut wakes, _) = listing();
    let mut read = Vec::new();
    get(&cache, "a", "web", &mut read).unwrap_err();
    cache.set_failure(&SERVICES, forbidden());
    assert_eq!(wakes.take(), ["a"]);
    assert_eq!(
        get(&cache, "a", "web", &mut read),
        Err(Unknown::Blocked("forbidden".into()))
    );

    cache.watched(Kind::SERVICE, &service("web", 1));
    cache.list_ended(&SERVICES, None);
    assert_eq!(wakes.take(), ["a"]);
    assert_eq!(get(&cache, "a", "web", &mut read), Ok(true));
}

#[test]
fn a_change_wakes_those_whose_last_reconciliation_read_it_and_no_other() {
    let (cache, mut wakes, _) = listing();
    cache.list_ended(&SERVICES, None);
    let mut read = Vec::new();
    get(&cache, "a", "shared", &mut read).unwrap();
    get(&cache, "b", "shared", &mut Vec::new()).unwrap();
    get(&cache, "c", "other", &mut Vec::new()).unwrap();
    cache.watched(Kind::SERVICE, &service("shared", 1));
    assert_eq!(wakes.take(), ["a", "b"]);

    get(&cache, "a", "other", &mut read).unwrap();
    cache.watched(Kind::SERVICE, &service("shared", 2));
    assert_eq!(wakes.take(), ["b"]);
    cache.watched(Kind::SERVICE, &service("other", 3));
    assert_eq!(wakes.take(), ["a", "c"]);
}

/// An API server with at most one Service. With `None` it refuses every call.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<(Option<Value>, u32)>>);

impl Server {
    fn set(&self, service: Value) {
        self.0.lock().unwrap().0 = Some(service);
    }

    fn calls(&self) -> u32 {
        self.0.lock().unwrap().1
    }
}

impl Cluster for Server {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        let (service, calls) = &mut *self.0.lock().unwrap();
        *calls += 1;
        let reply = match (service.clone(), call) {
            (None, _) => Err(ApiError::retriable("too many requests")),
            (Some(Value::Null), Call::List { .. }) => Ok(json!({"items": []})),
            (Some(service), Call::List { .. }) => Ok(json!({"items": [service]})),
            (Some(Value::Null), _) => Err(ApiError {
                not_found: true,
                ..ApiError::new(ErrorClass::Conflict, "")
            }),
            (Some(service), _) => Ok(service),
        };
        async { reply }.boxed()
    }
}

/// An urgent reader of a store whose list never ends.
struct Urgent {
    cache: Arc<Cache<Specs>>,
    wakes: Wakes<&'static str>,
    server: Server,
    read: Vec<Dependency>,
}

impl Urgent {
    fn new() -> Self {
        Self::under(None)
    }

    fn under(rate: Option<Rate>) -> Self {
        let (cache, wakes, needs) = listing();
        let (cache, server) = (Arc::new(cache), Server::default());
        let handle = Handle {
            cluster: Box::new(server.clone()),
            cache: cache.clone(),
            rate_limiter: RateLimiter::new(rate),
            lease: None,
            observer: Arc::new(()),
        };
        tokio::spawn(direct_reads::serve(Arc::new(handle), needs.reads));
        Self {
            cache,
            wakes,
            server,
            read: Vec::new(),
        }
    }

    fn reader(&mut self) -> Reader<'_, Specs> {
        let mut reader = self.cache.reader("urgent", &mut self.read);
        reader.set_urgent();
        reader
    }

    fn spec(&mut self) -> Result<Option<Value>, Unknown> {
        let found = self.reader().get(&Name::new("shop", "web").at(Kind::SERVICE))?;
        Ok(found.map(|cached| (*cached.view).clone()))
    }

    async fn is_woken(&mut self) -> bool {
        let is_woken = timeout(Duration::from_secs(60), self.wakes.next()).await.is_ok();
        self.wakes.take();
        is_woken
    }
}

#[tokio::test(start_paused = true)]
async fn an_urgent_reader_follows_an_object_whose_list_never_ends_and_no_other_reader_does() {
    let (mut urgent, began) = (Urgent::new(), Instant::now());
    urgent.server.set(service("web", 1));
    assert_eq!(urgent.spec(), Err(Unknown::Listing));
    assert!(urgent.is_woken().await && began.elapsed() < Duration::from_secs(1));
    assert_eq!(urgent.spec(), Ok(Some(json!(1))));
    assert_eq!(
        get(&urgent.cache, "patient", "web", &mut Vec::new()),
        Err(Unknown::Listing)
    );

    for (service, spec) in [(service("web", 2), Some(json!(2))), (Value::Null, None)] {
        urgent.server.set(service);
        assert!(urgent.is_woken().await);
        assert_eq!(urgent.spec(), Ok(spec));
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_read_directly_loses_what_was_deleted() {
    let mut urgent = Urgent::new();
    urgent.reader().namespace(Kind::SERVICE, "shop").unwrap_err();
    for (service, count) in [(service("web", 1), 1), (Value::Null, 0)] {
        urgent.server.set(service);
        assert!(urgent.is_woken().await);
        urgent.reader().namespace(Kind::SERVICE, "shop").unwrap();
        assert_eq!(urgent.cache.find(Kind::SERVICE, "shop", |_, _| true).len(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_direct_read_that_fails_is_soon_made_again_and_is_not_taken_for_an_absent_object() {
    let (mut urgent, began) = (Urgent::new(), Instant::now());
    urgent.spec().unwrap_err();
    assert!(urgent.is_woken().await);
    assert_eq!(urgent.spec(), Err(Unknown::Listing));
    urgent.cache.set_failure(&SERVICES, forbidden());
    assert_eq!(urgent.spec(), Err(Unknown::Blocked("forbidden".into())));

    urgent.wakes.take();
    urgent.server.set(service("web", 1));
    assert!(urgent.is_woken().await && began.elapsed() < Duration::from_secs(1));
    assert_eq!(urgent.spec(), Ok(Some(json!(1))));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_ends_soon_costs_no_direct_read() {
    let mut urgent = Urgent::new();
    urgent.spec().unwrap_err();
    urgent.cache.list_ended(&SERVICES, None);
    assert_eq!(urgent.wakes.take().first(), Some(&"urgent"));
    assert!(!urgent.is_woken().await);
    assert_eq!(urgent.server.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn direct_reads_end_when_nobody_is_urgent_any_more() {
    let mut urgent = Urgent::new();
    urgent.server.set(service("web", 1));
    urgent.spec().unwrap_err();
    assert!(urgent.is_woken().await);
    get(&urgent.cache, "urgent", "web", &mut urgent.read).unwrap_err();
    assert!(!urgent.is_woken().await);
    assert_eq!(urgent.server.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_urgent_reader_is_given_an_object_as_soon_as_the_list_brings_it() {
    let mut urgent = Urgent::new();
    urgent.spec().unwrap_err();
    urgent.cache.watched(Kind::SERVICE, &service("web", 1));
    assert_eq!(urgent.wakes.take(), ["urgent"]);
    assert_eq!(urgent.spec(), Ok(Some(json!(1))));
    tokio::time::sleep(REFRESH / 2).await;
    assert_eq!(urgent.server.calls(), 0);
}

/// A hundred direct reads that wait for a token, of which one comes each second.
async fn with_a_backlog_of_reads() -> Urgent {
    let one = std::num::NonZeroU32::MIN;
    let mut urgent = Urgent::under(Some(Rate {
        per_second: one,
        burst: one,
    }));
    urgent.server.set(Value::Null);
    let mut read = Vec::new();
    let mut reader = urgent.cache.reader("other", &mut read);
    reader.set_urgent();
    for number in 0..100 {
        reader
            .get(&Name::new("shop", &number.to_string()).at(Kind::SERVICE))
            .unwrap_err();
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    urgent.spec().unwrap_err();
    tokio::time::sleep(Duration::from_secs(2)).await;
    urgent
}

#[tokio::test(start_paused = true)]
async fn a_read_that_waits_behind_many_goes_first_once_its_reader_is_most_urgent() {
    let mut urgent = with_a_backlog_of_reads().await;
    let mut reader = urgent.reader();
    reader.set_most_urgent();
    reader.get(&Name::new("shop", "web").at(Kind::SERVICE)).unwrap_err();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(urgent.spec(), Ok(None));
}

#[tokio::test(start_paused = true)]
async fn reads_that_wait_for_a_token_are_dropped_when_their_list_ends() {
    let urgent = with_a_backlog_of_reads().await;
    urgent.cache.list_ended(&SERVICES, None);
    let calls = urgent.server.calls();
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(urgent.server.calls(), calls);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_does_not_hold_its_lease_reads_but_never_writes() {
    struct Verbs(Arc<Mutex<Vec<&'static str>>>);

    impl Cluster for Verbs {
        fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
            self.0.lock().unwrap().push(call.verb());
            std::future::ready(Ok(service("web", 1))).boxed()
        }
    }

    let address = Name::new("shop", "web").at(Kind::SERVICE);
    let never_won = Lease::new(&address.name, "a".into());
    for (lease, expected) in [(Some(never_won), vec!["get"]), (None, vec!["get", "create"])] {
        let verbs = Arc::default();
        let handle = Handle {
            cluster: Box::new(Verbs(Arc::clone(&verbs))),
            cache: Arc::new(listing().0),
            rate_limiter: RateLimiter::new(None),
            lease,
            observer: Arc::new(()),
        };
        let permit = Permit::waiting(Priority::Underway);
        let api = handle.api(&permit);
        assert!(api.fetch(&address).await.is_ok());
        let created = api.call(Call::Create(address.clone(), service("web", 1))).await;
        assert_eq!(created.is_ok(), expected.contains(&"create"));
        assert_eq!(*verbs.lock().unwrap(), expected);
    }
}
