//! For each object, the keys whose last reconciliation read it.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

/// Stands in for a value that is only ever compared. It is the same in every run, and must never be stored.
pub fn hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A store's index in the cache.
pub(super) type StoreId = usize;

/// In place of a store, for a controller's own indexes.
pub(super) const DERIVED: StoreId = StoreId::MAX;

/// Something that was read, in a tenth of the memory of an address. Two things with the same hash cost a needless
/// reconciliation, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    pub(super) store: StoreId,
    hash: u64,
}

impl Dependency {
    /// `what` is an object's name, a label, or anything else that readers of `store` ask about.
    pub(super) fn new(store: StoreId, what: &impl Hash) -> Self {
        Self {
            store,
            hash: hash(what),
        }
    }
}

/// The key is always `Some`. `None` sorts before every key, and so begins a range.
pub(super) struct Dependents<Key>(BTreeSet<(Dependency, Option<Arc<Key>>)>);

impl<Key: Ord> Dependents<Key> {
    pub fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub fn add(&mut self, dependency: Dependency, key: &Arc<Key>) {
        self.0.insert((dependency, Some(key.clone())));
    }

    pub fn remove(&mut self, dependency: Dependency, key: &Arc<Key>) {
        self.0.remove(&(dependency, Some(key.clone())));
    }

    pub fn of(&self, dependency: Dependency) -> impl Iterator<Item = &Key> {
        self.between(dependency, dependency)
    }

    pub fn of_store(&self, store: StoreId) -> impl Iterator<Item = &Key> {
        self.between(Dependency { store, hash: 0 }, Dependency { store, hash: u64::MAX })
    }

    fn between(&self, first: Dependency, last: Dependency) -> impl Iterator<Item = &Key> {
        let onwards = self.0.range((first, None)..);
        onwards
            .take_while(move |(dependency, _)| *dependency <= last)
            .filter_map(|(_, key)| key.as_deref())
    }
}
