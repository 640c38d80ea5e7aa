use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::advance;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// An API server with room for one Lease.
#[derive(Default)]
struct Server {
    lease: Mutex<Value>,
    hangs: AtomicBool,
    refuses: AtomicBool,
    conflicts_once: AtomicBool,
    admission_seconds: AtomicU64,
    loses_replies: AtomicBool,
}

impl Server {
    async fn answer(&self, call: Call) -> Result<Value, ApiError> {
        if self.hangs.load(SeqCst) {
            std::future::pending().await
        }
        if call.is_write() {
            sleep(Duration::from_secs(self.admission_seconds.load(SeqCst))).await;
        }
        let mut lease = self.lease.lock().unwrap();
        let conflict = ApiError::new(ErrorClass::Conflict, "");
        match call {
            _ if self.refuses.load(SeqCst) => Err(ApiError::new(ErrorClass::Blocked, "forbidden")),
            Call::Get(_) if lease.is_null() => Err(ApiError {
                not_found: true,
                ..conflict
            }),
            Call::Get(_) => Ok(lease.clone()),
            _ if self.conflicts_once.swap(false, SeqCst) => Err(conflict),
            Call::Create(_, new) | Call::Patch(_, new) if Version::of(&new) == Version::of(&lease) => {
                for (field, value) in new["spec"].as_object().unwrap() {
                    lease["spec"][field] = value.clone();
                }
                lease["metadata"]["resourceVersion"] = json!(format!("{}1", Version::of(&lease).as_str()));
                if self.loses_replies.load(SeqCst) {
                    Err(ApiError::retriable("lost"))
                } else {
                    Ok(lease.clone())
                }
            }
            _ => Err(conflict),
        }
    }
}

impl Cluster for Server {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        self.answer(call).boxed()
    }
}

fn lease(identity: &str) -> Lease {
    Lease::new(&Name::new("system", "lock"), identity.into())
}

async fn leader_and_standby() -> (Server, Lease, Lease) {
    let (server, leader) = (Server::default(), lease("a"));
    leader.acquire(&server).await.unwrap();
    (server, leader, lease("b"))
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_renewed_is_never_taken() {
    let (server, leader, standby) = leader_and_standby().await;
    let election = async {
        tokio::select! { () = leader.keep(&server, || ()) => (), _ = standby.acquire(&server) => () }
    };
    assert!(timeout(60 * DURATION, election).await.is_err());
    assert!(leader.is_held() && standby.is_standby());
}

#[tokio::test(start_paused = true)]
async fn a_silent_leader_stops_trusting_its_lease_before_it_is_taken_within_ten_seconds() {
    let (server, leader, standby) = leader_and_standby().await;
    advance(7 * SECOND).await;
    assert!(!leader.is_held());
    let began = Instant::now();
    standby.acquire(&server).await.unwrap();
    assert_eq!(began.elapsed(), 10 * SECOND);

    leader.keep(&server, || panic!("it resumed")).await;
    leader.release(&server).await;
    assert_eq!(server.lease.lock().unwrap()["spec"]["holderIdentity"], "b");
}

#[tokio::test(start_paused = true)]
async fn a_leader_writes_nothing_during_an_outage_and_leads_again_right_after_it() {
    let (server, leader, _) = leader_and_standby().await;
    let resumed = Arc::new(AtomicBool::new(false));
    let outage = async {
        server.hangs.store(true, SeqCst);
        sleep(7 * SECOND).await;
        assert!(!leader.is_held());
        sleep(120 * SECOND).await;
        server.hangs.store(false, SeqCst);
        sleep(5 * SECOND).await;
    };
    tokio::select! { () = leader.keep(&server, || resumed.store(true, SeqCst)) => panic!("it gave up"), () = outage => {} }
    assert!(leader.is_held() && resumed.load(SeqCst));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_finds_another_holder_gives_up_at_once() {
    let (server, leader, _) = leader_and_standby().await;
    server.lease.lock().unwrap()["spec"]["holderIdentity"] = json!("flagger");
    let began = Instant::now();
    leader.keep(&server, || ()).await;
    assert_eq!((began.elapsed(), leader.is_held()), (RENEW_EVERY, false));
}

#[tokio::test(start_paused = true)]
async fn behind_admission_that_takes_20_seconds_one_process_leads_without_a_gap() {
    let (server, leader, standby) = leader_and_standby().await;
    server.admission_seconds.store(20, SeqCst);
    let observe = async {
        sleep(60 * SECOND).await;
        for _ in 0..600 {
            assert!(leader.is_held());
            sleep(SECOND).await;
        }
    };
    tokio::select! {
        () = leader.keep(&server, || ()) => panic!("it gave up"),
        _ = standby.acquire(&server) => panic!("it was taken"),
        () = observe => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_term_is_not_trusted_once_a_shorter_one_may_have_been_written() {
    let (server, leader, standby) = leader_and_standby().await;
    for admission_seconds in [20, 0] {
        server.admission_seconds.store(admission_seconds, SeqCst);
        assert_eq!(leader.renew(&server).await, Ok(true));
    }
    server.loses_replies.store(true, SeqCst);
    leader.renew(&server).await.unwrap_err();
    server.loses_replies.store(false, SeqCst);
    standby.acquire(&server).await.unwrap();
    assert!(!leader.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_released_lease_is_taken_without_waiting_even_after_a_conflict() {
    let (server, leader, standby) = leader_and_standby().await;
    server.conflicts_once.store(true, SeqCst);
    leader.release(&server).await;
    let began = Instant::now();
    standby.acquire(&server).await.unwrap();
    assert_eq!(
        (began.elapsed(), leader.is_held(), standby.is_held()),
        (Duration::ZERO, false, true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_process_that_may_not_use_the_lease_does_not_stand_by_for_ever() {
    let server = Server {
        refuses: true.into(),
        ..Server::default()
    };
    assert_eq!(lease("a").acquire(&server).await.unwrap_err().message, "forbidden");
}

#[tokio::test(start_paused = true)]
async fn a_standby_outlasts_the_refusals_of_an_api_server_that_is_starting() {
    let (server, _, standby) = leader_and_standby().await;
    let restart = async {
        for refuses in [true, false] {
            sleep(3 * LOOK_EVERY).await;
            server.refuses.store(refuses, SeqCst);
        }
    };
    tokio::join!(standby.acquire(&server), restart).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_deleted_is_not_taken_while_its_holder_trusts_it() {
    let (server, leader, standby) = leader_and_standby().await;
    let deletion = async {
        sleep(2 * SECOND).await;
        server.lease.lock().unwrap().take();
    };
    tokio::join!(standby.acquire(&server), deletion).0.unwrap();
    assert!(!leader.is_held());
}
