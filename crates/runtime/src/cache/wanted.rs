//! The objects of [partial](super::Indexer::is_partial) kinds that have been asked for.
//!
//! A partial store drops the other objects as they arrive. So it cannot tell that one is absent unless it was wanted
//! before the API server said so.

use std::collections::BTreeMap;

use serin_object::Kind;

use super::{dependents::StoreId, hash};
use crate::Name;

/// What has been learnt of a wanted object, apart from lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Knowledge {
    /// It may have been dropped before it was wanted.
    None,
    /// A direct read is under way.
    Awaited,
    /// The last direct read failed with this error, and another will follow.
    Failed(Box<str>),
    /// If the store has no entry for it, it does not exist.
    Complete,
}

/// Lists of all stores are numbered from 1, in the order in which they begin.
type ListNumber = u64;

#[derive(Default)]
pub(super) struct Wanted {
    /// With the last list that had begun by then. An object stays wanted for as long as the process runs, so only a
    /// hash of its name is kept.
    objects: BTreeMap<u64, (ListNumber, Knowledge)>,
    last_list: ListNumber,
    begun: BTreeMap<StoreId, ListNumber>,
    ended: BTreeMap<StoreId, ListNumber>,
}

impl Wanted {
    pub fn add(&mut self, kind: Kind, name: &Name) {
        self.objects
            .entry(hash(&(kind, name)))
            .or_insert((self.last_list, Knowledge::None));
    }

    /// `None` if the object is not wanted.
    pub fn get(&self, kind: Kind, name: &Name) -> Option<&Knowledge> {
        self.objects.get(&hash(&(kind, name))).map(|(_, knowledge)| knowledge)
    }

    /// Does nothing if the object is not wanted.
    pub fn set(&mut self, kind: Kind, name: &Name, knowledge: Knowledge) {
        if let Some((_, known)) = self.objects.get_mut(&hash(&(kind, name))) {
            *known = knowledge;
        }
    }

    /// Whether `store` would have an entry for the object if it existed.
    pub fn is_tracked(&self, store: StoreId, kind: Kind, name: &Name) -> bool {
        let Some((wanted_after, knowledge)) = self.objects.get(&hash(&(kind, name))) else {
            return false;
        };
        let was_wanted_for_a_whole_list = self.ended.get(&store).is_some_and(|list| wanted_after < list);
        *knowledge == Knowledge::Complete || was_wanted_for_a_whole_list
    }

    pub fn list_began(&mut self, store: StoreId) {
        self.last_list += 1;
        self.begun.insert(store, self.last_list);
    }

    pub fn list_ended(&mut self, store: StoreId) {
        self.ended.extend(self.begun.remove_entry(&store));
    }
}
