//! Runs passes: when a Canary or a Rollout is woken, never two at once for the same one, and many side by side.
//!
//! The order depends on nothing but the wakes and the clock, so that a simulation can be replayed.

mod heartbeat;
mod priority_queue;

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::{Id, JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tracing::{Instrument, Span};

pub(crate) use self::heartbeat::Heartbeat;
use self::priority_queue::PriorityQueue;
use crate::{
    cluster::{Name, Permit, Position},
    context::Context,
    reconcile::{self, Ended, LocalState},
};

/// A pass waits only on the API server, so this bounds the calls in flight.
const MAX_CONCURRENT_RECONCILES: usize = 64;

/// Timers are limited in length. A pass that is woken early makes no call, and sleeps again.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

const AFTER_A_PANIC: Duration = Duration::from_secs(30);

/// What a pass is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QueueKey {
    Canary(Name),
    Group(Name),
}

impl QueueKey {
    pub fn name(&self) -> &Name {
        let (Self::Canary(name) | Self::Group(name)) = self;
        name
    }

    /// Names it in the log.
    pub fn span(&self) -> Span {
        match self {
            Self::Canary(name) => tracing::error_span!("pass", canary = %name),
            Self::Group(name) => tracing::error_span!("pass", rollout = %name),
        }
    }
}

/// Asks for passes. Of several requests for one subject, the earliest counts.
#[derive(Clone)]
pub(crate) struct Waker(UnboundedSender<(QueueKey, Instant)>);

pub(crate) struct Wakes(UnboundedReceiver<(QueueKey, Instant)>);

#[cfg(test)]
impl Wakes {
    /// Those that have been woken since the last call.
    pub fn take(&mut self) -> Vec<QueueKey> {
        std::iter::from_fn(|| self.0.try_recv().ok()).map(|(key, _)| key).collect()
    }
}

impl Waker {
    pub fn new() -> (Self, Wakes) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), Wakes(receiver))
    }

    pub fn now(&self, canary: &Name) {
        self.after(canary, Duration::ZERO);
    }

    pub fn after(&self, canary: &Name, delay: Duration) {
        self.wake(QueueKey::Canary(canary.clone()), delay);
    }

    pub fn wake(&self, key: QueueKey, delay: Duration) {
        // The receiver is gone only when the operator is stopping.
        let _ = self.0.send((key, Instant::now() + delay.min(LONGEST_SLEEP)));
    }
}

struct WorkQueue {
    context: Arc<Context>,
    due: PriorityQueue<Instant>,
    /// Those that the rate limit has turned away.
    waiting_list: PriorityQueue<Position>,
    reconciles: JoinSet<Ended>,
    running: BTreeMap<QueueKey, (Id, Instant)>,
    idle: BTreeMap<QueueKey, Box<LocalState>>,
}

/// Runs until `stop`, and then lets the passes under way finish.
pub(crate) async fn run(context: Arc<Context>, Wakes(mut wakes): Wakes, stop: impl Future<Output = ()>) {
    let mut stop = pin!(stop);
    let mut queue = WorkQueue::new(context.clone());
    loop {
        context.heartbeat.set(queue.running.values().map(|(_, began)| *began).min());
        let (due, next_waiting) = (queue.next(&queue.due), queue.next(&queue.waiting_list));
        let its_token = next_waiting.map(async |(position, key)| {
            context.rate_limiter.take(position).await;
            key
        });
        let its_time = due.map(async |(time, key)| {
            // A timer would round up to the next millisecond.
            if time > Instant::now() {
                sleep_until(time).await;
            }
            key
        });
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some((key, time)) = wakes.recv() => queue.due.add(key, time),
            Some(ended) = queue.reconciles.join_next_with_id() => queue.end(ended),
            Some(key) = OptionFuture::from(its_token) => queue.start(key, Permit::prepaid()),
            Some(key) = OptionFuture::from(its_time) => queue.start(key, Permit::fresh()),
        }
    }
    while queue.reconciles.join_next().await.is_some() {}
}

impl WorkQueue {
    fn new(context: Arc<Context>) -> Self {
        let (running, idle) = Default::default();
        Self {
            context,
            due: PriorityQueue::new(),
            waiting_list: PriorityQueue::new(),
            reconciles: JoinSet::new(),
            running,
            idle,
        }
    }

    fn next<Rank: Copy + Ord>(&self, priority_queue: &PriorityQueue<Rank>) -> Option<(Rank, QueueKey)> {
        let has_room = self.running.len() < MAX_CONCURRENT_RECONCILES;
        has_room.then(|| priority_queue.first(|key| !self.running.contains_key(key)))?
    }

    fn start(&mut self, key: QueueKey, permit: Permit) {
        // The pass sees all that was asked for so far, and asks again for the timers that it still needs.
        self.due.remove(&key);
        let local = self.idle.remove(&key).unwrap_or_default();
        let span = key.span();
        let reconciler = reconcile::run(self.context.clone(), key.clone(), local, permit);
        self.running.insert(key, (self.reconciles.spawn(reconciler.instrument(span)).id(), Instant::now()));
    }

    fn end(&mut self, ended: Result<(Id, Ended), JoinError>) {
        let id = ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id);
        let Some((key, _)) = self.running.extract_if(.., |_, (running, _)| *running == id).next() else { return };
        match ended {
            Ok((_, Ended::RateLimited(local, priority))) => {
                self.waiting_list.add(key.clone(), (priority, Instant::now()));
                self.idle.insert(key, local);
            }
            Ok((_, Ended::Done(local))) => {
                self.waiting_list.remove(&key);
                self.idle.extend(local.map(|local| (key, local)));
            }
            Err(error) => {
                key.span().in_scope(|| tracing::error!("a pass failed, which is a bug in serin: {error}"));
                self.waiting_list.remove(&key);
                self.context.waker.wake(key, AFTER_A_PANIC);
            }
        }
    }
}
