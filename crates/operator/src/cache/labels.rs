//! Finding objects by label, without a walk through their namespace.

use std::{collections::BTreeSet, sync::Arc};

use serin_api::{Kind, LabelMap};
use serin_traffic::{IN_ANY_NAMESPACE, Lookup};

use super::{Cached, Interest, Reader, Unknown, View, hash, shelf::Trust};
use crate::cluster::Name;

/// For each label, the objects that [go by it](super::View::indexed_labels). An entry may outlive its object.
#[derive(Default)]
pub(super) struct LabelIndex(BTreeSet<(Interest, Arc<Name>)>);

fn interests<'a>(shelf: usize, namespace: &'a str, labels: &'a LabelMap) -> impl Iterator<Item = Interest> + 'a {
    labels.iter().map(move |label| {
        let namespace = if View::is_in_any_namespace(label.0) { "" } else { namespace };
        Interest::hashed(shelf, hash(&(namespace, label)))
    })
}

impl LabelIndex {
    /// Notes a change of an object's labels. Returns the labels whose readers may now get another answer.
    pub fn update(&mut self, shelf: usize, name: &Name, before: &LabelMap, after: &LabelMap) -> Vec<Interest> {
        if before == after {
            return Vec::new();
        }
        let name = Arc::new(name.clone());
        for interest in interests(shelf, &name.namespace, before) {
            self.0.remove(&(interest, name.clone()));
        }
        let added = Vec::from_iter(interests(shelf, &name.namespace, after));
        self.0.extend(added.iter().map(|interest| (*interest, name.clone())));
        added
    }

    fn with_all(&self, first: Interest, rest: &[Interest]) -> impl Iterator<Item = &Name> {
        let with_first = self.0.range((first, Arc::default())..).take_while(move |(interest, _)| *interest == first);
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
        for feed in self.cache.scope.feeds(*kind) {
            found.extend(self.with_labels_in(*kind, &feed.namespace.unwrap_or_default(), &labels)?);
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
        let at = self.cache.open(&mut inner, self.cache.scope.feed(kind, namespace));
        let wanted = Vec::from_iter(interests(at, namespace, labels));
        let Some((first, rest)) = wanted.split_first() else { return Ok(Vec::new()) };

        let shelf = &inner.shelves[at];
        let current = |name: &Name| Some((name.clone(), shelf.get(name)?.clone()));
        let mut found = Vec::from_iter(inner.labels.with_all(*first, rest).filter_map(current));
        found.retain(|(_, cached)| serin_api::has_labels(&cached.view.indexed_labels(kind), labels));
        let answer = match shelf.trust {
            Trust::Listing => Err(shelf.broken.clone().map_or(Unknown::Listing, Unknown::Blocked)),
            Trust::Synced => Ok(()),
        };
        for interest in found.iter().map(|(name, _)| Interest::new(at, name)).chain([*first]) {
            if !self.read.contains(&interest) {
                self.read.push(interest);
                inner.readers.add(interest, &self.canary);
            }
        }
        answer.map(|()| found)
    }
}
