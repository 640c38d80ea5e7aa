//! For each object, the Canaries whose last pass read it.

use std::{collections::BTreeSet, sync::Arc};

use super::hash;
use crate::cluster::Name;

/// Stands for an object, present or absent, in a tenth of the room of its address. Two objects that share one
/// cost a needless pass, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dependency {
    pub(super) store: usize,
    name: u64,
}

impl Dependency {
    pub(super) fn new(store: usize, name: &Name) -> Self {
        Self::hashed(store, hash(name))
    }

    /// Stands for the objects that have something other than a name in common.
    pub(super) fn hashed(store: usize, name: u64) -> Self {
        Self { store, name }
    }
}

#[derive(Default)]
pub(super) struct Dependents(BTreeSet<(Dependency, Arc<Name>)>);

impl Dependents {
    pub fn add(&mut self, dependency: Dependency, canary: &Arc<Name>) {
        self.0.insert((dependency, canary.clone()));
    }

    pub fn remove(&mut self, dependency: Dependency, canary: &Arc<Name>) {
        self.0.remove(&(dependency, canary.clone()));
    }

    pub fn of(&self, dependency: Dependency) -> impl Iterator<Item = &Name> {
        self.between(dependency, dependency)
    }

    pub fn of_store(&self, store: usize) -> impl Iterator<Item = &Name> {
        self.between(Dependency { store, name: 0 }, Dependency { store, name: u64::MAX })
    }

    fn between(&self, first: Dependency, last: Dependency) -> impl Iterator<Item = &Name> {
        let onwards = self.0.range((first, Arc::default())..);
        onwards.take_while(move |(dependency, _)| *dependency <= last).map(|(_, reader)| reader.as_ref())
    }
}
