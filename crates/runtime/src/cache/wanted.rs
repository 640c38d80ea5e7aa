//! The objects of [partial](super::Indexer::is_partial) kinds that have been asked for.
//!
//! A partial store drops the other objects as they arrive. So it cannot tell that one is absent unless it was wanted
//! before the API server said so.

use std::collections::BTreeMap;

use serin_object::Kind;

use super::hash;
use crate::Name;

/// How much the store knows of a wanted object.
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

/// An object stays wanted for as long as the process runs, so only a hash of its name is kept.
#[derive(Default)]
pub(super) struct Wanted(BTreeMap<u64, Knowledge>);

impl Wanted {
    pub fn add(&mut self, kind: Kind, name: &Name) {
        self.0.entry(hash(&(kind, name))).or_insert(Knowledge::None);
    }

    /// `None` if the object is not wanted.
    pub fn get(&self, kind: Kind, name: &Name) -> Option<&Knowledge> {
        self.0.get(&hash(&(kind, name)))
    }

    /// Does nothing if the object is not wanted.
    pub fn set(&mut self, kind: Kind, name: &Name, knowledge: Knowledge) {
        if let Some(known) = self.0.get_mut(&hash(&(kind, name))) {
            *known = knowledge;
        }
    }
}
