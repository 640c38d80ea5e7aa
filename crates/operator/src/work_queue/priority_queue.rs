//! Canaries and Rollouts in the order of their claims.

use std::collections::{BTreeMap, BTreeSet};

use super::QueueKey;

/// A queue in which each stands once, by the best `Rank` that it has been given.
pub(super) struct PriorityQueue<Rank> {
    order: BTreeSet<(Rank, QueueKey)>,
    ranks: BTreeMap<QueueKey, Rank>,
}

impl<Rank: Copy + Ord> PriorityQueue<Rank> {
    pub fn new() -> Self {
        Self { order: BTreeSet::new(), ranks: BTreeMap::new() }
    }

    pub fn add(&mut self, subject: QueueKey, rank: Rank) {
        if self.ranks.get(&subject).is_none_or(|old| rank < *old) {
            self.remove(&subject);
            self.ranks.insert(subject.clone(), rank);
            self.order.insert((rank, subject));
        }
    }

    pub fn remove(&mut self, subject: &QueueKey) {
        if let Some((subject, rank)) = self.ranks.remove_entry(subject) {
            self.order.remove(&(rank, subject));
        }
    }

    /// The first that `is_free` accepts.
    pub fn first(&self, is_free: impl Fn(&QueueKey) -> bool) -> Option<(Rank, QueueKey)> {
        self.order.iter().find(|(_, subject)| is_free(subject)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_stands_once_by_its_best_rank_and_is_passed_over_while_busy() {
        let (mut priority_queue, [a, b]) =
            (PriorityQueue::new(), ["a", "b"].map(|name| QueueKey::Canary(crate::cluster::Name::new("shop", name))));
        [(&a, 5), (&b, 3), (&a, 1), (&a, 9)]
            .into_iter()
            .for_each(|(name, rank)| priority_queue.add(name.clone(), rank));
        assert_eq!(priority_queue.first(|_| true), Some((1, a.clone())));
        assert_eq!(priority_queue.first(|name| *name != a), Some((3, b.clone())));
        priority_queue.remove(&a);
        assert_eq!(priority_queue.first(|name| *name != b), None);
    }
}
