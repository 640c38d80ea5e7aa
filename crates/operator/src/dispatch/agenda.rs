//! Canaries and Rollouts in the order of their claims.

use std::collections::{BTreeMap, BTreeSet};

use super::Subject;

/// A queue in which each stands once, by the best `Rank` that it has been given.
pub(super) struct Agenda<Rank> {
    order: BTreeSet<(Rank, Subject)>,
    ranks: BTreeMap<Subject, Rank>,
}

impl<Rank: Copy + Ord> Agenda<Rank> {
    pub fn new() -> Self {
        Self { order: BTreeSet::new(), ranks: BTreeMap::new() }
    }

    pub fn add(&mut self, subject: Subject, rank: Rank) {
        if self.ranks.get(&subject).is_none_or(|old| rank < *old) {
            self.remove(&subject);
            self.ranks.insert(subject.clone(), rank);
            self.order.insert((rank, subject));
        }
    }

    pub fn remove(&mut self, subject: &Subject) {
        if let Some((subject, rank)) = self.ranks.remove_entry(subject) {
            self.order.remove(&(rank, subject));
        }
    }

    /// The first that `is_free` accepts.
    pub fn first(&self, is_free: impl Fn(&Subject) -> bool) -> Option<(Rank, Subject)> {
        self.order.iter().find(|(_, subject)| is_free(subject)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_stands_once_by_its_best_rank_and_is_passed_over_while_busy() {
        let (mut agenda, [a, b]) =
            (Agenda::new(), ["a", "b"].map(|name| Subject::Canary(crate::cluster::Name::new("shop", name))));
        [(&a, 5), (&b, 3), (&a, 1), (&a, 9)].into_iter().for_each(|(name, rank)| agenda.add(name.clone(), rank));
        assert_eq!(agenda.first(|_| true), Some((1, a.clone())));
        assert_eq!(agenda.first(|name| *name != a), Some((3, b.clone())));
        agenda.remove(&a);
        assert_eq!(agenda.first(|name| *name != b), None);
    }
}
