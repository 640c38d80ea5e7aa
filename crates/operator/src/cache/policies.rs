//! An index of policies by what they select. A pass reads a few keys, and only a policy under one of those wakes it.

use std::collections::{BTreeMap, BTreeSet};

use serin_api::Kind;
use serin_workload::protections::{Anchor, Key, Policy, PolicyKind, policy_kinds};

use super::{Cache, Cached, Compact, Dependency, Inner, Reader, Unknown, hash, store::SyncState};
use crate::cluster::Name;

/// In an [`Dependency`], in place of a shelf.
pub(super) const INDEX: usize = usize::MAX;

/// A key with this many policies counts as crowded, however many more it has.
const CROWDED: usize = 16;

/// A policy: the place of its kind in the table, and its name.
type Entry = (usize, Name);

#[derive(Default)]
pub(super) struct Index {
    by_key: BTreeSet<(u64, Entry)>,
    keys: BTreeMap<Entry, Box<[u64]>>,
}

impl Index {
    /// Returns the keys that `entry` had, and those that it has now.
    fn replace(&mut self, entry: Entry, anchors: Vec<Anchor>) -> BTreeSet<u64> {
        let old = self.keys.remove(&entry).unwrap_or_default();
        for key in &old {
            self.by_key.remove(&(*key, entry.clone()));
        }
        // Thousands of installs may share a chart's name, so each policy goes under its least used label.
        let crowd = |keys: &Vec<Key>| keys.iter().map(|key| self.under(hash(key)).take(CROWDED).count()).max();
        let chosen = anchors.into_iter().filter_map(|choices| choices.into_iter().min_by_key(crowd));
        let mut keys = BTreeSet::from_iter(chosen.flatten().map(|key| hash(&key)));
        if !keys.is_empty() {
            self.by_key.extend(keys.iter().map(|key| (*key, entry.clone())));
            self.keys.insert(entry, keys.iter().copied().collect());
        }
        keys.extend(old);
        keys
    }

    fn under(&self, key: u64) -> impl Iterator<Item = &Entry> {
        self.by_key.range((key, Entry::default())..).take_while(move |(it, _)| *it == key).map(|(_, entry)| entry)
    }
}

pub(crate) fn policy(kind: &'static PolicyKind, cached: &Cached) -> Policy {
    Policy { kind, object: cached.view.compact().map(Compact::parse).unwrap_or_default() }
}

impl Cache {
    /// Follows a change to an object on the shelf `at`, if it is a policy.
    pub(super) fn index_policy(&self, inner: &mut Inner, at: usize, kind: Kind, name: &Name) {
        let Some((place, kind)) = policy_kinds().enumerate().find(|(_, it)| it.kind == kind) else { return };
        let anchors = inner.stores[at].get(name).map(|cached| policy(kind, cached).anchors()).unwrap_or_default();
        for key in inner.policies.replace((place, name.clone()), anchors) {
            if inner.stores[at].sync_state == SyncState::Synced {
                inner.dependents.of(Dependency::hashed(INDEX, key)).for_each(|reader| self.waker.now(reader));
            }
        }
    }

    /// The kinds of policy of which there may be objects in `namespace`.
    pub fn policy_kinds_in(&self, namespace: &str) -> Vec<Kind> {
        policy_kinds().map(|it| it.kind).filter(|kind| self.may_have(*kind, namespace)).collect()
    }
}

impl Reader<'_> {
    /// The kinds of policy that cannot be watched in `namespace`, each with the reason. `None` while any other is being
    /// listed. The Canary is woken when that changes.
    pub fn unreadable_policies(&mut self, namespace: &str) -> Option<Vec<(Kind, String)>> {
        let (mut inner, mut unreadable) = (self.cache.lock(), Vec::new());
        for kind in policy_kinds().map(|it| it.kind) {
            let at = self.cache.open(&mut inner, self.cache.scope.watch_key(kind, namespace));
            let unknown = match (&inner.stores[at].broken, &inner.stores[at].sync_state) {
                (Some(reason), _) => Unknown::Blocked(reason.clone()),
                (None, SyncState::Listing) => Unknown::Listing,
                (None, SyncState::Synced) => continue,
            };
            self.note(&mut inner, Dependency::hashed(at, 0));
            let Unknown::Blocked(reason) = unknown else { return None };
            unreadable.push((kind, reason));
        }
        Some(unreadable)
    }

    /// The policies under `key`. Any change to the answer wakes the Canary.
    pub fn policies(&mut self, key: &Key) -> Vec<Policy> {
        let (mut inner, key) = (self.cache.lock(), hash(key));
        self.note(&mut inner, Dependency::hashed(INDEX, key));
        let read = |(place, name): &Entry| {
            let kind = policy_kinds().nth(*place)?;
            let at = inner.index.get(&self.cache.scope.watch_key(kind.kind, &name.namespace))?;
            Some((kind, inner.stores[*at].get(name)?.clone()))
        };
        let found = Vec::from_iter(inner.policies.under(key).filter_map(read));
        drop(inner);
        found.iter().map(|(kind, cached)| policy(kind, cached)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use serin_workload::Settings;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::{
        cluster::{Scope, WatchKey},
        work_queue::{QueueKey, Waker},
    };

    fn budget(instance: u32, version: u32) -> Value {
        let selector = json!({"matchLabels": {"chart": "web", "instance": instance.to_string()}});
        let metadata =
            json!({"namespace": "shop", "name": instance.to_string(), "resourceVersion": version.to_string()});
        json!({"metadata": metadata, "spec": {"selector": selector, "minAvailable": version}})
    }

    #[test]
    fn among_many_installs_of_a_chart_a_policy_is_read_by_and_wakes_only_its_own() {
        let (waker, mut wakes) = Waker::new();
        let cache = Cache::new(Scope::default(), Settings::default(), None, waker, unbounded_channel().0);
        let kind = PolicyKind::of(Kind::DISRUPTION_BUDGET).unwrap();
        (0..100).for_each(|instance| cache.watched(kind.kind, &budget(instance, 1)));
        cache.list_ended(&WatchKey { kind: kind.kind, namespace: None });
        for instance in 0..100 {
            let keys = Policy { kind, object: budget(instance, 1) }.anchors().concat().concat();
            let mut read = Vec::new();
            let mut reader = cache.reader(&Name::new("shop", &instance.to_string()), &mut read);
            // The first had no reason to avoid the label that all of them share.
            assert!(matches!(keys.iter().flat_map(|key| reader.policies(key)).count(), 1 | 2));
        }
        let seventh = [QueueKey::Canary(Name::new("shop", "7"))];
        cache.watched(kind.kind, &budget(7, 2));
        assert_eq!(wakes.take(), seventh);
        cache.deleted(kind.kind, &budget(7, 3));
        assert_eq!(wakes.take(), seventh);
    }
}
