//! The limit on the rate of calls, and who goes first under it.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// Calls a second, and how many may be made at once after an idle time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The steady rate.
    pub per_second: NonZeroU32,
    /// The size of the bucket.
    pub burst: NonZeroU32,
}

/// Which call gets the next token. The first here goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Limits damage, as a rollback does.
    Urgent,
    /// A page of a list, for which many reconciliations may be waiting.
    List,
    /// Has begun, and holds a decision that is growing old.
    Underway,
    /// Has yet to make its first call.
    Fresh,
    /// Only informs people, as an Event does.
    Background,
}

/// A place in the waiting list: by priority, and then by when the work began.
pub(crate) type Position = (Priority, Instant);

/// A token bucket with a waiting list.
pub struct RateLimiter(Option<Mutex<Bucket>>);

struct Bucket {
    /// The time that one token takes to come.
    period: Duration,
    /// The time that the rest of a burst takes to come.
    slack: Duration,
    /// When the bucket will be full, if nothing more is taken.
    full_at: Instant,
    /// Each waiter has a number, which tells equal positions apart.
    waiting_list: BTreeMap<(Position, u64), Arc<Notify>>,
    waiters: u64,
}

impl RateLimiter {
    /// `None` sets no limit.
    pub fn new(rate: Option<Rate>) -> Self {
        Self(rate.map(|Rate { per_second, burst }| {
            let period = Duration::from_secs(1) / per_second.get();
            let slack = period * (burst.get() - 1);
            Mutex::new(Bucket {
                period,
                slack,
                full_at: Instant::now(),
                waiting_list: BTreeMap::new(),
                waiters: 0,
            })
        }))
    }

    /// Takes a token if there is one, and no waiter has the same priority or a higher one.
    pub fn try_take(&self, priority: Priority) -> bool {
        let Some(mut bucket) = self.0.as_ref().map(lock) else {
            return true;
        };
        let goes_first = bucket
            .waiting_list
            .keys()
            .next()
            .is_none_or(|((first, _), _)| priority < *first);
        goes_first && bucket.take().is_ok()
    }

    /// Waits for a token. Dropping the future leaves the waiting list, and costs nothing.
    pub async fn take(&self, position: (Priority, Instant)) {
        let Some(bucket) = &self.0 else { return };
        let waiter = Waiter::join(bucket, position);
        loop {
            match waiter.take_if_first() {
                Some(Ok(())) => return,
                Some(Err(next_token)) => drop(timeout_at(next_token, waiter.is_first.notified()).await),
                None => waiter.is_first.notified().await,
            }
        }
    }
}

impl Bucket {
    /// Fails with the time of the next token.
    fn take(&mut self) -> Result<(), Instant> {
        let now = Instant::now();
        match self
            .full_at
            .duration_since(now)
            .checked_sub(self.slack)
            .filter(|wait| !wait.is_zero())
        {
            Some(wait) => Err(now + wait),
            None => {
                self.full_at = self.full_at.max(now) + self.period;
                Ok(())
            }
        }
    }
}

struct Waiter<'a> {
    bucket: &'a Mutex<Bucket>,
    key: (Position, u64),
    is_first: Arc<Notify>,
}

impl<'a> Waiter<'a> {
    fn join(bucket: &'a Mutex<Bucket>, position: Position) -> Self {
        let (mut locked, is_first) = (lock(bucket), Arc::new(Notify::new()));
        locked.waiters += 1;
        let key = (position, locked.waiters);
        locked.waiting_list.insert(key, is_first.clone());
        Self { bucket, key, is_first }
    }

    fn take_if_first(&self) -> Option<Result<(), Instant>> {
        let mut bucket = lock(self.bucket);
        (bucket.waiting_list.keys().next() == Some(&self.key)).then(|| bucket.take())
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut bucket = lock(self.bucket);
        bucket.waiting_list.remove(&self.key);
        if let Some(next) = bucket.waiting_list.values().next() {
            next.notify_one();
        }
    }
}

fn lock(bucket: &Mutex<Bucket>) -> MutexGuard<'_, Bucket> {
    bucket.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{advance, timeout};

    use super::{Priority::*, *};

    fn rate_limiter(per_second: u32, burst: u32) -> RateLimiter {
        RateLimiter::new(Some(Rate {
            per_second: per_second.try_into().unwrap(),
            burst: burst.try_into().unwrap(),
        }))
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_rate_however_long_the_quiet_was() {
        let rate_limiter = rate_limiter(10, 3);
        advance(Duration::from_secs(60)).await;
        let (began, mut times) = (Instant::now(), Vec::new());
        for _ in 0..6 {
            rate_limiter.take((Fresh, began)).await;
            times.push(began.elapsed().as_millis());
        }
        assert_eq!(times, [0, 0, 0, 100, 200, 300]);
    }

    #[tokio::test(start_paused = true)]
    async fn urgent_calls_go_first_and_background_ones_last_whoever_came_first() {
        let (rate_limiter, began) = (&rate_limiter(1, 1), Instant::now());
        assert!(rate_limiter.try_take(Fresh));
        let served = join_all([Background, Fresh, Underway, Urgent].map(async |priority| {
            rate_limiter.take((priority, began)).await;
            began.elapsed().as_secs()
        }));
        assert_eq!(served.await, [4, 3, 2, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_that_gives_up_holds_nobody_up() {
        let (rate_limiter, began) = (rate_limiter(1, 1), Instant::now());
        assert!(rate_limiter.try_take(Fresh));
        let impatient = timeout(Duration::from_millis(10), rate_limiter.take((Urgent, began)));
        let (gave_up, ()) = tokio::join!(impatient, rate_limiter.take((Background, began)));
        assert_eq!((gave_up.is_err(), began.elapsed().as_secs()), (true, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_higher_priority_takes_the_token_that_another_waits_for() {
        let rate_limiter = rate_limiter(1, 1);
        assert!(rate_limiter.try_take(Fresh));
        let mut waiting = std::pin::pin!(rate_limiter.take((Fresh, Instant::now())));
        assert!(futures::poll!(&mut waiting).is_pending());
        advance(Duration::from_secs(1)).await;
        assert_eq!(
            [Background, Fresh, Urgent].map(|priority| rate_limiter.try_take(priority)),
            [false, false, true]
        );
    }
}
