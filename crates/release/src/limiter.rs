//! The limit on concurrent releases, first come first served.
//!
//! It stores nothing of its own. Each [`SlotClaim`] is read from a stored status, so a restart finds the same queue.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use jiff::Timestamp;

/// Whether a release holds slots or waits for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotClaim {
    /// It is under way.
    Held,
    /// It waits.
    Queued {
        /// When its change arrived.
        arrived: Timestamp,
        /// It is skipped until then.
        from: Option<Timestamp>,
    },
}

/// Which releases hold slots, and which are next. A release takes a slot for each of its Canaries. One with more
/// Canaries than there are slots runs alone.
#[derive(Debug)]
pub struct ConcurrencyLimiter<Id> {
    slots: NonZeroUsize,
    running: BTreeMap<Id, Vec<Id>>,
    /// Admitted, although no status says so yet.
    reserved: BTreeMap<Id, Vec<Id>>,
    queue: BTreeMap<(Timestamp, Id), Waiter<Id>>,
    arrivals: BTreeMap<Id, Timestamp>,
}

#[derive(Debug)]
struct Waiter<Id> {
    from: Option<Timestamp>,
    canaries: Vec<Id>,
}

impl<Id: Clone + Ord> ConcurrencyLimiter<Id> {
    /// With all slots free.
    pub fn new(slots: NonZeroUsize) -> Self {
        let (running, reserved, queue, arrivals) = Default::default();
        Self {
            slots,
            running,
            reserved,
            queue,
            arrivals,
        }
    }

    /// Records the [`SlotClaim`] from the status of `release`, and returns whether another release may now be admitted.
    pub fn record(&mut self, release: &Id, slot_claim: Option<SlotClaim>, canaries: Vec<Id>) -> bool {
        let was_running = self.running.remove(release).is_some();
        let was_queued = self
            .arrivals
            .remove(release)
            .and_then(|at| self.queue.remove(&(at, release.clone())))
            .is_some();
        match slot_claim {
            Some(SlotClaim::Held) => drop(self.running.insert(release.clone(), canaries)),
            Some(SlotClaim::Queued { arrived, from }) => {
                self.arrivals.insert(release.clone(), arrived);
                self.queue.insert((arrived, release.clone()), Waiter { from, canaries });
            }
            None => {}
        }
        was_running || was_queued || slot_claim.is_some()
    }

    /// Whether `release`, which `arrived` with a change to `canaries`, may take its slots now.
    pub fn admits(
        &self,
        release: &Id,
        arrived: Timestamp,
        canaries: &[Id],
        now: Timestamp,
        is_frozen: impl Fn(&Id) -> bool,
    ) -> bool {
        if self.reserved.contains_key(release) {
            return true;
        }
        let mut taken = self.taken(Some(release));
        let mut ahead = self
            .waiters(now, is_frozen)
            .take_while(|(at, other, _)| (*at, *other) < (arrived, release));
        let all_ahead_fit = ahead.all(|(_, other, theirs)| other == release || self.take_slots(&mut taken, theirs));
        all_ahead_fit && self.take_slots(&mut taken, canaries)
    }

    /// Reserves slots for `release` until [`Self::end_reservation`] is called.
    pub fn reserve(&mut self, release: Id, canaries: Vec<Id>) {
        self.reserved.insert(release, canaries);
    }

    /// Ends the reservation: its status has been [recorded](Self::record), or never will be. Returns whether it had
    /// one.
    pub fn end_reservation(&mut self, release: &Id) -> bool {
        self.reserved.remove(release).is_some()
    }

    /// The waiting releases that may start now.
    pub fn next(&self, now: Timestamp, is_frozen: impl Fn(&Id) -> bool) -> Vec<Id> {
        let mut taken = self.taken(None);
        let admitted = self
            .waiters(now, is_frozen)
            .take_while(|(_, _, canaries)| self.take_slots(&mut taken, canaries));
        admitted.map(|(_, release, _)| release.clone()).collect()
    }

    /// How many slots are taken, and how many releases wait for a slot, a window or the end of a freeze.
    pub fn counts(&self) -> (usize, usize) {
        (self.taken(None).len(), self.queue.len())
    }

    /// The Canaries that hold slots, apart from those of release `except`: one that asks for slots has given up its old
    /// ones.
    fn taken(&self, except: Option<&Id>) -> BTreeSet<&Id> {
        let others = self
            .running
            .iter()
            .chain(&self.reserved)
            .filter(|(release, _)| Some(*release) != except);
        others.flat_map(|(_, canaries)| canaries).collect()
    }

    fn waiters(
        &self,
        now: Timestamp,
        is_frozen: impl Fn(&Id) -> bool,
    ) -> impl Iterator<Item = (Timestamp, &Id, &[Id])> {
        let ready = self
            .queue
            .iter()
            .filter(move |((_, id), waiter)| waiter.from <= Some(now) && !is_frozen(id));
        ready.map(|((arrived, release), waiter)| (*arrived, release, waiter.canaries.as_slice()))
    }

    /// Adds `canaries` to those that have `taken` a slot, and returns whether there was room.
    fn take_slots<'a>(&self, taken: &mut BTreeSet<&'a Id>, canaries: &'a [Id]) -> bool {
        taken.extend(canaries);
        taken.len() <= self.slots.get().max(canaries.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn queued(second: i64) -> Option<SlotClaim> {
        Some(SlotClaim::Queued {
            arrived: at(second),
            from: None,
        })
    }

    fn with_two_slots(slot_claims: &[(char, Option<SlotClaim>)]) -> ConcurrencyLimiter<char> {
        let mut limiter = ConcurrencyLimiter::new(2.try_into().unwrap());
        for (id, slot_claim) in slot_claims {
            limiter.record(id, *slot_claim, vec![*id]);
        }
        limiter
    }

    fn admits(limiter: &ConcurrencyLimiter<char>, id: char, arrived: i64) -> bool {
        limiter.admits(&id, at(arrived), &[id], at(100), |_| false)
    }

    fn next(limiter: &ConcurrencyLimiter<char>) -> String {
        limiter.next(at(100), |_| false).into_iter().collect()
    }

    #[test]
    fn a_free_slot_goes_to_the_earliest_arrival_and_to_nobody_else() {
        let limiter = with_two_slots(&[('a', Some(SlotClaim::Held)), ('b', queued(7)), ('c', queued(5))]);
        assert_eq!(next(&limiter), "c");
        assert_eq!(
            [('b', 7), ('c', 5), ('d', 100)].map(|(id, at)| admits(&limiter, id, at)),
            [false, true, false]
        );
    }

    #[test]
    fn a_slot_is_reserved_from_the_decision_until_the_status_shows_it() {
        let mut limiter = with_two_slots(&[('a', Some(SlotClaim::Held))]);
        limiter.reserve('b', vec!['b']);
        assert!(admits(&limiter, 'b', 100) && !admits(&limiter, 'c', 1));
        limiter.end_reservation(&'b');
        assert!(admits(&limiter, 'c', 1));
    }

    #[test]
    fn a_new_revision_gives_up_its_slot_and_goes_to_the_back() {
        let mut limiter = with_two_slots(&[('a', Some(SlotClaim::Held)), ('b', Some(SlotClaim::Held))]);
        assert!(admits(&limiter, 'a', 100));
        limiter.record(&'c', queued(5), vec!['c']);
        assert!(!admits(&limiter, 'a', 100));
    }

    #[test]
    fn one_that_is_frozen_or_outside_its_window_keeps_its_place_and_holds_nobody_up() {
        let early = Some(SlotClaim::Queued {
            arrived: at(1),
            from: Some(at(200)),
        });
        let limiter = with_two_slots(&[('a', early), ('b', queued(2)), ('c', queued(3)), ('d', queued(4))]);
        assert_eq!(limiter.next(at(100), |id| *id == 'b'), ['c', 'd']);
        assert_eq!(limiter.next(at(200), |_| false), ['a', 'b']);
    }

    #[test]
    fn a_group_that_is_larger_than_the_limit_is_not_overtaken_and_runs_alone() {
        let mut limiter = with_two_slots(&[('a', Some(SlotClaim::Held)), ('b', queued(9))]);
        limiter.record(&'R', queued(5), vec!['x', 'y', 'z']);
        assert_eq!(next(&limiter), "");
        limiter.record(&'a', None, Vec::new());
        assert_eq!(next(&limiter), "R");
        limiter.record(&'R', Some(SlotClaim::Held), vec!['x', 'y', 'z']);
        limiter.record(&'x', Some(SlotClaim::Held), vec!['x']);
        assert_eq!((next(&limiter).as_str(), limiter.counts()), ("", (3, 1)));
    }
}
