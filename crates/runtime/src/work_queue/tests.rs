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
    rate_limiter: Arc<RateLimiter>,
    acted: UnboundedSender<usize>,
}

impl Reconcile for Standby {
    type Key = usize;
    type State = ();

    async fn reconcile(&self, key: &usize, (): &mut (), permit: &Permit) -> Retention {
        if !self.won.initialized() {
            return Retention::Postpone;
        }
        permit.acquire(&self.rate_limiter).await;
        self.acted.send(*key).unwrap();
        Retention::Keep
    }

    async fn elected(&self) {
        self.won.wait().await;
    }
}

/// Wakes each of `keys`, a second apart, and then wins the election.
async fn elected_after(keys: &[usize], rate: Option<Rate>) -> (Waker<usize>, UnboundedReceiver<usize>) {
    let (waker, wakes) = Waker::new();
    let (acted, actions) = unbounded_channel();
    let (won, rate_limiter) = (Arc::new(tokio::sync::SetOnce::new()), Arc::new(RateLimiter::new(rate)));
    let standby = Standby {
        won: won.clone(),
        rate_limiter: rate_limiter.clone(),
        acted,
    };
    tokio::spawn(async move { run(standby, &rate_limiter, &Heartbeat::default(), wakes, pending()).await });
    for key in keys {
        waker.now(*key);
        sleep(Duration::from_secs(1)).await;
    }
    assert!(actions.is_empty());
    won.set(()).unwrap();
    (waker, actions)
}

async fn actions_within(seconds: u64, actions: &mut UnboundedReceiver<usize>) -> Vec<usize> {
    sleep(Duration::from_secs(seconds)).await;
    std::iter::from_fn(|| actions.try_recv().ok()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_takes_what_is_due_and_then_each_postponed_key_once_from_the_latest_change_back() {
    let (waker, mut actions) = elected_after(&[1, 2, 3, 4, 2], None).await;
    waker.now(3_usize);
    assert_eq!(actions_within(60, &mut actions).await, [3, 2, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn under_the_rate_limit_a_new_change_does_not_wait_for_all_postponed_keys() {
    let rate = Rate {
        per_second: NonZeroU32::new(100).unwrap(),
        burst: NonZeroU32::MIN,
    };
    let (waker, mut actions) = elected_after(&Vec::from_iter(0..1000), Some(rate)).await;
    let mut count = actions_within(1, &mut actions).await.len();
    waker.now(5000_usize);
    let soon = actions_within(1, &mut actions).await;
    assert!(soon.contains(&5000));
    count += soon.len() + actions_within(60, &mut actions).await.len();
    assert_eq!(count, 1001);
}
