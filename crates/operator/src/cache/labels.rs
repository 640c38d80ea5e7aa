//! Finding objects by label, without a walk through their namespace.

use std::{collections::BTreeSet, sync::Arc};

use serin_api::{Kind, LabelMap};
use serin_traffic::{IN_ANY_NAMESPACE, Lookup};

use super::{Cached, Dependency, Reader, Unknown, View, hash, store::SyncState};
use crate::cluster::Name;

/// For each label, the objects that [go by it](super::View::indexed_labels). An entry may outlive its object.
#[derive(Default)]
pub(super) struct LabelIndex(BTreeSet<(Dependency, Arc<Name>)>);

fn dependencies<'a>(store: usize, namespace: &'a str, labels: &'a LabelMap) -> impl Iterator<Item = Dependency> + 'a {
    labels.iter().map(move |label| {
        let namespace = if View::is_in_any_namespace(label.0) { "" } else { namespace };
        Dependency::hashed(store, hash(&(namespace, label)))
    })
}

impl LabelIndex {
    /// Notes a change of an object's labels. Returns the labels whose readers may now get another answer.
    pub fn update(&mut self, store: usize, name: &Name, before: &LabelMap, after: &LabelMap) -> Vec<Dependency> {
        if before == after {
            return Vec::new();
        }
        let name = Arc::new(name.clone());
        for dependency in dependencies(store, &name.namespace, before) {
            self.0.remove(&(dependency, name.clone()));
        }
        let added = Vec::from_iter(dependencies(store, &name.namespace, after));
        self.0.extend(added.iter().map(|dependency| (*dependency, name.clone())));
        added
    }

    fn with_all(&self, first: Dependency, rest: &[Dependency]) -> impl Iterator<Item = &Name> {
        let with_first =
            self.0.range((first, Arc::default())..).take_while(move |(dependency, _)| *dependency == first);
        let has_rest = move |name: &&Arc<Name>| rest.iter().all(|it| self.0.contains(&(*it, Arc::clone(name))));
        with_first.map(|(_, name)| name).filter(has_rest).map(Arc::as_ref)
    }
}

impl Reader<'_> {
    /// The objects of the Canary's namespace, or of none, that go by all of `labels`. Any change to the answer wakes the
    /// Canary.
    pub fn with_labels(&mut self, kind: Kind, labels: &LabelMap) -> Result<Vec<(Name, Cached)>, Unknown> {
        self.with_labels_in(kind, &self.canary.namespace.clone(), labels)
    }

    /// The answer to a router's `lookup`.
    pub fn look_up(&mut self, Lookup { kind, key, namespace }: &Lookup) -> Result<Vec<(Name, Cached)>, Unknown> {
        let labels = View::looked_up_by(key);
        if !key.starts_with(IN_ANY_NAMESPACE) {
            return self.with_labels_in(*kind, namespace.unwrap_or(&self.canary.namespace.clone()), &labels);
        }
        let mut found = Vec::new();
        for watch_key in self.cache.scope.watch_keys(*kind) {
            found.extend(self.with_labels_in(*kind, &watch_key.namespace.unwrap_or_default(), &labels)?);
        }
        Ok(found)
    }

    fn with_labels_in(
        &mut self,
        kind: Kind,
        namespace: &str,
        labels: &LabelMap,
    ) -> Result<Vec<(Name, Cached)>, Unknown> {
        let namespace = if kind.namespaced { namespace } else { "" };
        let mut inner = self.cache.lock();
        let at = self.cache.open(&mut inner, self.cache.scope.watch_key(kind, namespace));
        let wanted = Vec::from_iter(dependencies(at, namespace, labels));
        let Some((first, rest)) = wanted.split_first() else { return Ok(Vec::new()) };

        let store = &inner.stores[at];
        let current = |name: &Name| Some((name.clone(), store.get(name)?.clone()));
        let mut found = Vec::from_iter(inner.labels.with_all(*first, rest).filter_map(current));
        found.retain(|(_, cached)| serin_api::has_labels(&cached.view.indexed_labels(kind), labels));
        let answer = match store.sync_state {
            SyncState::Listing => Err(store.broken.clone().map_or(Unknown::Listing, Unknown::Blocked)),
            SyncState::Synced => Ok(()),
        };
        for dependency in found.iter().map(|(name, _)| Dependency::new(at, name)).chain([*first]) {
            if !self.read.contains(&dependency) {
                self.read.push(dependency);
                inner.dependents.add(dependency, &self.canary);
            }
        }
        answer.map(|()| found)
    }
}
