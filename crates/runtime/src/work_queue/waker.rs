//! Asking for a reconciliation.

use std::time::Duration;

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::Instant,
};

/// Timers are limited in length. A key that is woken early makes no call, and sleeps again.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Asks for reconciliations. Of several requests for one key, the earliest counts.
#[derive(Clone)]
pub struct Waker<Key>(UnboundedSender<(Key, Instant)>);

/// The requests of a [`Waker`], for the work queue.
pub struct Wakes<Key>(UnboundedReceiver<(Key, Instant)>);

impl<Key> Waker<Key> {
    /// A waker, and where its requests arrive.
    pub fn new() -> (Self, Wakes<Key>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), Wakes(receiver))
    }

    /// Asks for a reconciliation as soon as can be.
    pub fn now(&self, key: impl Into<Key>) {
        self.after(key, Duration::ZERO);
    }

    /// Asks for a reconciliation after `delay`. One that starts sooner cancels this.
    pub fn after(&self, key: impl Into<Key>, delay: Duration) {
        // The receiver is gone only when the process is stopping.
        let _ = self.0.send((key.into(), Instant::now() + delay.min(LONGEST_SLEEP)));
    }
}

impl<Key> Wakes<Key> {
    /// The keys that have been woken since the last call. It is for tests, which run no queue.
    pub fn take(&mut self) -> Vec<Key> {
        std::iter::from_fn(|| self.0.try_recv().ok())
            .map(|(key, _)| key)
            .collect()
    }

    pub(crate) async fn next(&mut self) -> Option<(Key, Instant)> {
        self.0.recv().await
    }
}
