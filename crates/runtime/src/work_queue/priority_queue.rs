//! Keys in order of rank.

use std::collections::{BTreeMap, BTreeSet};

/// A queue that holds each key once, at the lowest `Rank` that it has been given.
pub(super) struct PriorityQueue<Rank, Key> {
    order: BTreeSet<(Rank, Key)>,
    ranks: BTreeMap<Key, Rank>,
}

impl<Rank: Copy + Ord, Key: Clone + Ord> PriorityQueue<Rank, Key> {
    pub fn new() -> Self {
        Self {
            order: BTreeSet::new(),
            ranks: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, key: Key, rank: Rank) {
        if self.ranks.get(&key).is_none_or(|old| rank < *old) {
            self.remove(&key);
            self.ranks.insert(key.clone(), rank);
            self.order.insert((rank, key));
        }
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some((key, rank)) = self.ranks.remove_entry(key) {
            self.order.remove(&(rank, key));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// The first that `is_free` accepts.
    pub fn first(&self, is_free: impl Fn(&Key) -> bool) -> Option<(Rank, Key)> {
        self.order.iter().find(|(_, key)| is_free(key)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_held_once_at_its_best_rank_and_is_skipped_while_busy() {
        let mut queue = PriorityQueue::new();
        for (key, rank) in [("a", 5), ("b", 3), ("a", 1), ("a", 9)] {
            queue.add(key, rank);
        }
        assert_eq!(queue.first(|_| true), Some((1, "a")));
        assert_eq!(queue.first(|key| *key != "a"), Some((3, "b")));
        queue.remove(&"a");
        assert_eq!(queue.first(|key| *key != "b"), None);
    }
}
