//! Bounded queues that exist only while they have work.

use std::collections::{BTreeMap, VecDeque};

use tokio::sync::watch;

/// A queue for each key. A key is present exactly as long as one worker is taking from it.
#[derive(Debug)]
pub(crate) struct Queues<K, T> {
    /// A watch channel serves as both the lock and the change notification. It is never locked across an await.
    queues: watch::Sender<BTreeMap<K, VecDeque<T>>>,
    capacity: usize,
}

/// The result of adding an item.
#[derive(Debug, PartialEq)]
pub(crate) enum Pushed {
    /// The queue is new, and the caller must start its worker.
    First,
    /// The queue's worker is running, and will take it.
    Queued,
    /// The queue was full. The oldest item was dropped, since the newest has the release's outcome.
    DroppedOldest,
}

impl<K: Ord, T> Queues<K, T> {
    pub fn new(capacity: usize) -> Self {
        Self {
            queues: watch::Sender::new(BTreeMap::new()),
            capacity,
        }
    }

    pub fn push(&self, key: K, item: T) -> Pushed {
        let mut pushed = Pushed::Queued;
        self.queues.send_modify(|queues| {
            let queue = queues.entry(key).or_insert_with(|| {
                pushed = Pushed::First;
                VecDeque::new()
            });
            if queue.len() == self.capacity {
                queue.pop_front();
                pushed = Pushed::DroppedOldest;
            }
            queue.push_back(item);
        });
        pushed
    }

    /// The worker's next item. On `None` the queue is gone, and the worker must stop.
    pub fn next(&self, key: &K) -> Option<T> {
        let mut item = None;
        self.queues.send_modify(|queues| {
            item = queues.get_mut(key).and_then(VecDeque::pop_front);
            if item.is_none() {
                queues.remove(key);
            }
        });
        item
    }

    /// Waits until the queue of `key` has an item for which `is_wanted` is true.
    pub async fn wait_for_item(&self, key: &K, is_wanted: impl Fn(&T) -> bool) {
        let has_one = |queues: &BTreeMap<K, VecDeque<T>>| queues.get(key).is_some_and(|it| it.iter().any(&is_wanted));
        // This fails only without a sender, and `self` is one.
        let _ = self.queues.subscribe().wait_for(has_one).await;
    }

    /// Waits until every worker has stopped.
    pub async fn wait_until_idle(&self) {
        // This fails only without a sender, and `self` is one.
        let _ = self.queues.subscribe().wait_for(BTreeMap::is_empty).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::{Pushed::*, *};

    #[test]
    fn a_full_queue_drops_its_own_oldest_item() {
        let queues = Queues::new(2);
        assert_eq!(queues.push("b", 0), First);
        assert_eq!(
            [1, 2, 3].map(|item| queues.push("a", item)),
            [First, Queued, DroppedOldest]
        );
        assert_eq!(
            ["a", "a", "a", "b"].map(|key| queues.next(&key)),
            [Some(2), Some(3), None, Some(0)]
        );
    }

    #[test]
    fn a_queue_lasts_until_its_last_item_is_done_and_no_longer() {
        let queues = Queues::new(2);
        queues.push("a", 1);
        queues.next(&"a");
        assert_eq!(queues.wait_until_idle().now_or_never(), None);
        assert_eq!(queues.push("a", 2), Queued);
        assert_eq!([queues.next(&"a"), queues.next(&"a")], [Some(2), None]);
        assert_eq!(queues.wait_until_idle().now_or_never(), Some(()));
        assert_eq!(queues.push("a", 3), First);
    }
}
