use std::{future::pending, num::NonZeroU32};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{sleep, timeout},
};

use super::*;
use crate::Rate;

const URGENT: usize = 1000;
const PATIENT: usize = 1001;

/// Makes one call for each key. Those of the keys below [`URGENT`] hang, and the others are reported.
struct Controller {
    rate_limiter: Arc<RateLimiter>,
    called: UnboundedSender<usize>,
}

impl Reconcile for Controller {
    type Key = usize;
    type State = ();

    async fn reconcile(&self, key: &usize, (): &mut (), permit: &Permit) -> Retention {
        permit.set_urgent(*key == URGENT);
        permit.acquire(&self.rate_limiter).await;
        if *key < URGENT {
            pending().await
        }
        self.called.send(*key).unwrap();
        Retention::Drop
    }

    fn is_urgent(&self, key: &usize) -> bool {
        *key == URGENT
    }
}

async fn full_queue(rate: Option<Rate>) -> (Waker<usize>, Arc<RateLimiter>, UnboundedReceiver<usize>) {
    let (waker, wakes) = Waker::new();
    let (called, calls) = unbounded_channel();
    let rate_limiter = Arc::new(RateLimiter::new(rate));
    let (controller, shared) = (
        Controller {
            rate_limiter: rate_limiter.clone(),
            called,
        },
        rate_limiter.clone(),
    );
    tokio::spawn(async move { run(controller, &shared, &Heartbeat::default(), wakes, pending()).await });
    (0..3 * MAX_CONCURRENT_RECONCILES).for_each(|key| waker.now(key));
    sleep(Duration::from_secs(300)).await;
    (waker, rate_limiter, calls)
}

#[tokio::test(start_paused = true)]
async fn an_urgent_key_starts_at_once_in_a_queue_that_is_full_of_calls_that_hang() {
    let (waker, _, mut calls) = full_queue(None).await;
    waker.now(PATIENT);
    waker.now(URGENT);
    assert_eq!(timeout(Duration::from_millis(1), calls.recv()).await, Ok(Some(URGENT)));
    assert!(timeout(Duration::from_secs(60), calls.recv()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_urgent_key_that_found_no_token_gets_the_next_one_although_the_queue_is_full() {
    let (waker, rate_limiter, mut calls) = full_queue(Some(Rate {
        per_second: NonZeroU32::MIN,
        burst: NonZeroU32::MIN,
    }))
    .await;
    assert!(rate_limiter.try_take(Priority::Fresh));
    waker.now(URGENT);
    assert_eq!(timeout(Duration::from_secs(2), calls.recv()).await, Ok(Some(URGENT)));
}

/// Postpones every key until it is elected, and then reports each.
struct Standby {
    won: Arc<tokio::sync::SetOnce<()>>,
    acted: UnboundedSender<usize>,
}

impl Reconcile for Standby {
    type Key = usize;
    type State = ();

    async fn reconcile(&self, key: &usize, (): &mut (), _: &Permit) -> Retention {
        if !self.won.initialized() {
            return Retention::Postpone;
        }
        self.acted.send(*key).unwrap();
        Retention::Keep
    }

    async fn elected(&self) {
        self.won.wait().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_takes_what_is_due_and_then_each_postponed_key_once_from_the_latest_change_back() {
    let (waker, wakes) = Waker::<usize>::new();
    let (acted, mut actions) = unbounded_channel();
    let won = Arc::new(tokio::sync::SetOnce::new());
    let standby = Standby {
        won: won.clone(),
        acted,
    };
    tokio::spawn(async move {
        run(
            standby,
            &RateLimiter::new(None),
            &Heartbeat::default(),
            wakes,
            pending(),
        )
        .await
    });
    for key in [1_usize, 2, 3, 4, 2] {
        waker.now(key);
        sleep(Duration::from_secs(1)).await;
    }
    assert!(actions.is_empty());

    won.set(()).unwrap();
    waker.now(3_usize);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(
        Vec::from_iter(std::iter::from_fn(|| actions.try_recv().ok())),
        [3, 2, 4, 1]
    );
}
