//! Runs reconciliations: when a key is woken, never two at once for the same key, and many side by side.
//!
//! The order depends on nothing but the wakes and the clock, so that a simulation can be replayed.

mod heartbeat;
mod priority_queue;
#[cfg(test)]
mod tests;
mod waker;

use std::{cmp::Reverse, collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    task::{Id, JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tracing::{Instrument, Span};

use self::priority_queue::PriorityQueue;
pub use self::{
    heartbeat::Heartbeat,
    waker::{Waker, Wakes},
};
use crate::{Permit, Priority, RateLimiter, rate_limiter::Position};

/// A reconciliation waits only on the API server, so this bounds the calls in flight. Urgent keys go beyond it.
const MAX_CONCURRENT_RECONCILES: usize = 64;

const AFTER_A_PANIC: Duration = Duration::from_secs(30);

/// Names what is reconciled.
pub trait Key: Clone + Ord + Send + Sync + 'static {}

impl<T: Clone + Ord + Send + Sync + 'static> Key for T {}

/// A controller.
pub trait Reconcile: Send + Sync + 'static {
    /// Names what is reconciled.
    type Key: Key;
    /// What is kept in memory for one key between its reconciliations. A panic loses it.
    type State: Default + Send + 'static;

    /// Does all that can be done for `key` now, and asks the [`Waker`] for any timer that it needs.
    ///
    /// If the rate limit has no token for its first call, it is dropped there, and run afresh when a token comes.
    fn reconcile(
        &self,
        key: &Self::Key,
        state: &mut Self::State,
        permit: &Permit,
    ) -> impl Future<Output = Retention> + Send;

    /// Whether `key` starts even when the queue is full, as when an admission webhook makes other keys' calls hang. It
    /// also gets a token before the others.
    fn is_urgent(&self, _key: &Self::Key) -> bool {
        false
    }

    /// Returns when this process may act. Keys that were [postponed](Retention::Postpone) are reconciled from then on.
    fn elected(&self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Names `key` in the log.
    fn span(&self, _key: &Self::Key) -> Span {
        Span::none()
    }
}

/// What becomes of a key's state after a reconciliation.
pub enum Retention {
    /// The next reconciliation gets it.
    Keep,
    /// As `Keep`, for a standby that has only read. Once it is [elected](Reconcile::elected), these keys are reconciled
    /// when no other is due. The latest go first, since the last leader is least likely to have dealt with them.
    Postpone,
    /// The object is gone.
    Drop,
}

/// Runs until `stop`, and then lets the reconciliations under way finish.
pub async fn run<R: Reconcile>(
    controller: R,
    rate_limiter: &RateLimiter,
    heartbeat: &Heartbeat,
    mut wakes: Wakes<R::Key>,
    stop: impl Future<Output = ()>,
) {
    let mut stop = pin!(stop);
    let controller = Arc::new(controller);
    let mut elected = pin!(controller.elected());
    let mut queue = WorkQueue::new(controller.clone());
    loop {
        heartbeat.set(queue.running.values().map(|(_, began)| *began).min());
        let its_token = queue.next_rate_limited().map(async |(position, key)| {
            rate_limiter.take(position).await;
            key
        });
        let its_time = queue.next_due().map(async |(time, key)| {
            // A timer would round up to the next millisecond.
            if time > Instant::now() {
                sleep_until(time).await;
            }
            key
        });
        let postponed = queue.next_postponed().map(std::future::ready);
        tokio::select! {
            biased;
            () = &mut stop => break,
            () = &mut elected, if !queue.is_elected => queue.is_elected = true,
            Some((key, time)) = wakes.next() => queue.add(key, time),
            Some(ended) = queue.reconciles.join_next_with_id() => queue.end(ended),
            Some(key) = OptionFuture::from(its_token) => queue.start(key, Permit::prepaid),
            Some(key) = OptionFuture::from(its_time) => queue.start(key, Permit::now_or_never),
            Some(key) = OptionFuture::from(postponed) => queue.start(key, Permit::now_or_never),
        }
    }
    while queue.reconciles.join_next().await.is_some() {}
}

struct WorkQueue<R: Reconcile> {
    controller: Arc<R>,
    due: PriorityQueue<Instant, R::Key>,
    /// Those of `due` that are urgent.
    due_urgently: PriorityQueue<Instant, R::Key>,
    /// Those that found no token for their first call.
    rate_limited: PriorityQueue<Position, R::Key>,
    postponed: PriorityQueue<Reverse<Instant>, R::Key>,
    is_elected: bool,
    reconciles: JoinSet<Ended<R::State>>,
    running: BTreeMap<R::Key, (Id, Instant)>,
    idle: BTreeMap<R::Key, Box<R::State>>,
}

enum Ended<State> {
    Done(Box<State>, Retention),
    RateLimited(Box<State>, Priority),
}

impl<R: Reconcile> WorkQueue<R> {
    fn new(controller: Arc<R>) -> Self {
        Self {
            controller,
            due: PriorityQueue::new(),
            due_urgently: PriorityQueue::new(),
            rate_limited: PriorityQueue::new(),
            postponed: PriorityQueue::new(),
            is_elected: false,
            reconciles: JoinSet::new(),
            running: BTreeMap::new(),
            idle: BTreeMap::new(),
        }
    }

    fn add(&mut self, key: R::Key, time: Instant) {
        if self.controller.is_urgent(&key) {
            self.due_urgently.add(key.clone(), time);
        }
        self.due.add(key, time);
    }

    fn has_room(&self) -> bool {
        self.running.len() < MAX_CONCURRENT_RECONCILES
    }

    fn next_due(&self) -> Option<(Instant, R::Key)> {
        let queue = if self.has_room() { &self.due } else { &self.due_urgently };
        queue.first(|key| !self.running.contains_key(key))
    }

    fn next_rate_limited(&self) -> Option<(Position, R::Key)> {
        let first = self.rate_limited.first(|key| !self.running.contains_key(key));
        first.filter(|((priority, _), _)| self.has_room() || *priority == Priority::Urgent)
    }

    fn next_postponed(&self) -> Option<R::Key> {
        // Under the rate limit they would otherwise all line up ahead of the next change.
        if !self.is_elected || !self.has_room() || !self.rate_limited.is_empty() {
            return None;
        }
        // None of these is running, since a start takes a key out.
        self.postponed.first(|_| true).map(|(_, key)| key)
    }

    fn start(&mut self, key: R::Key, permit: fn(Priority) -> Permit) {
        // After a start, thousands of other keys may be waiting for a token.
        let is_urgent = self.controller.is_urgent(&key);
        let permit = permit(if is_urgent { Priority::Underway } else { Priority::Fresh });
        // The reconciliation sees all that was asked for so far, and asks again for the timers that it still needs.
        self.due.remove(&key);
        self.due_urgently.remove(&key);
        self.postponed.remove(&key);
        let state = self.idle.remove(&key).unwrap_or_default();
        let span = self.controller.span(&key);
        let task = self
            .reconciles
            .spawn(reconcile(self.controller.clone(), key.clone(), state, permit).instrument(span));
        self.running.insert(key, (task.id(), Instant::now()));
    }

    fn end(&mut self, ended: Result<(Id, Ended<R::State>), JoinError>) {
        let id = ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id);
        let Some((key, _)) = self.running.extract_if(.., |_, (running, _)| *running == id).next() else {
            return;
        };
        match ended {
            Ok((_, Ended::RateLimited(state, priority))) => {
                self.rate_limited.add(key.clone(), (priority, Instant::now()));
                self.idle.insert(key, state);
            }
            Ok((_, Ended::Done(state, retention))) => {
                self.rate_limited.remove(&key);
                if let Retention::Postpone = retention {
                    self.postponed.add(key.clone(), Reverse(Instant::now()));
                }
                if let Retention::Keep | Retention::Postpone = retention {
                    self.idle.insert(key, state);
                }
            }
            Err(error) => {
                let _span = self.controller.span(&key).entered();
                tracing::error!("a reconciliation failed, which is a bug: {error}");
                self.rate_limited.remove(&key);
                self.add(key, Instant::now() + AFTER_A_PANIC);
            }
        }
    }
}

async fn reconcile<R: Reconcile>(
    controller: Arc<R>,
    key: R::Key,
    mut state: Box<R::State>,
    permit: Permit,
) -> Ended<R::State> {
    tokio::select! {
        biased;
        retention = controller.reconcile(&key, &mut state, &permit) => Ended::Done(state, retention),
        priority = permit.rate_limited() => Ended::RateLimited(state, priority),
    }
}
