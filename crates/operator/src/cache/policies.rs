//! An index of policies by what they select. A reconciliation reads a few keys, and only a policy under one of those wakes it.

use std::collections::{BTreeMap, BTreeSet};

use serin_api::Kind;
use serin_runtime::{
    Name,
    cache::{Change, Unknown, hash},
};
use serin_workload::protections::{Anchor, Key, Policy, PolicyKind, policy_kinds};

use super::{Cache, Cached, PackedJson, Reader, State, View};

/// When a policy's least used key is chosen, counting a key's policies stops here.
const MAX_COUNTED_PER_KEY: usize = 16;

/// A policy: the index of its kind in `policy_kinds()`, and its name.
type PolicyId = (usize, Name);

#[derive(Default)]
pub(super) struct Index {
    by_key: BTreeSet<(u64, PolicyId)>,
    keys: BTreeMap<PolicyId, Box<[u64]>>,
}

impl Index {
    /// Returns the keys that `entry` had, and those that it has now.
    fn replace(&mut self, entry: PolicyId, anchors: Vec<Anchor>) -> BTreeSet<u64> {
        let old = self.keys.remove(&entry).unwrap_or_default();
        for key in &old {
            self.by_key.remove(&(*key, entry.clone()));
        }
        // Thousands of installs may share a chart's name, so each policy goes under its least used label.
        let policies_per_key = |keys: &Vec<Key>| {
            keys.iter()
                .map(|key| self.under(hash(key)).take(MAX_COUNTED_PER_KEY).count())
                .max()
        };
        let chosen = anchors
            .into_iter()
            .filter_map(|choices| choices.into_iter().min_by_key(policies_per_key));
        let mut keys = BTreeSet::from_iter(chosen.flatten().map(|key| hash(&key)));
        if !keys.is_empty() {
            self.by_key.extend(keys.iter().map(|key| (*key, entry.clone())));
            self.keys.insert(entry, keys.iter().copied().collect());
        }
        keys.extend(old);
        keys
    }

    fn under(&self, key: u64) -> impl Iterator<Item = &PolicyId> {
        self.by_key
            .range((key, PolicyId::default())..)
            .take_while(move |(it, _)| *it == key)
            .map(|(_, entry)| entry)
    }
}

pub(crate) fn policy(kind: &'static PolicyKind, view: &View) -> Policy {
    Policy {
        kind,
        object: view.compact().map(PackedJson::parse).unwrap_or_default(),
    }
}

/// Updates the index, if the object is a policy.
pub(super) fn changed(state: &mut State, change: &Change<View>) {
    let Some((kind_index, kind)) = policy_kinds().enumerate().find(|(_, it)| it.kind == change.kind) else {
        return;
    };
    let anchors = change
        .after
        .as_ref()
        .map(|view| policy(kind, view).anchors())
        .unwrap_or_default();
    for key in state
        .derived
        .policies
        .replace((kind_index, change.name.clone()), anchors)
    {
        if change.is_synced {
            state.wake_readers_of_derived(key);
        }
    }
}

impl Cache {
    /// The kinds of policy of which there may be objects in `namespace`.
    pub fn policy_kinds_in(&self, namespace: &str) -> Vec<Kind> {
        policy_kinds()
            .map(|it| it.kind)
            .filter(|kind| self.may_have(*kind, namespace))
            .collect()
    }
}

impl Reader<'_> {
    /// The kinds of policy that cannot be watched in `namespace`, each with the reason. `None` while any other is being
    /// listed. The Canary is woken when that changes.
    pub fn unreadable_policies(&mut self, namespace: &str) -> Option<Vec<(Kind, String)>> {
        let mut unreadable = Vec::new();
        for kind in policy_kinds().map(|it| it.kind) {
            match self.watch(kind, namespace) {
                Ok(()) => {}
                Err(Unknown::Listing) => return None,
                Err(Unknown::Blocked(reason)) => unreadable.push((kind, reason)),
            }
        }
        Some(unreadable)
    }

    /// The policies under `key`. Any change to the answer wakes the Canary.
    pub fn policies(&mut self, key: &Key) -> Vec<Policy> {
        let key = hash(key);
        let found: Vec<(_, Cached)> = self.derived(key, |state| {
            let read = |(kind_index, name): &PolicyId| {
                let kind = policy_kinds().nth(*kind_index)?;
                Some((kind, state.store(kind.kind, &name.namespace)?.get(name)?.clone()))
            };
            state.derived.policies.under(key).filter_map(read).collect()
        });
        found.iter().map(|(kind, cached)| policy(kind, &cached.view)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use serin_runtime::WatchKey;

    use super::*;
    use crate::{cache::for_test, queue_key::QueueKey};

    fn budget(instance: u32, version: u32) -> Value {
        let selector = json!({"matchLabels": {"chart": "web", "instance": instance.to_string()}});
        let metadata =
            json!({"namespace": "shop", "name": instance.to_string(), "resourceVersion": version.to_string()});
        json!({"metadata": metadata, "spec": {"selector": selector, "minAvailable": version}})
    }

    #[test]
    fn among_many_installs_of_a_chart_a_policy_is_read_by_and_wakes_only_its_own() {
        let (cache, mut wakes) = for_test();
        let kind = PolicyKind::of(Kind::DISRUPTION_BUDGET).unwrap();
        (0..100).for_each(|instance| cache.watched(kind.kind, &budget(instance, 1)));
        cache.list_ended(
            &WatchKey {
                kind: kind.kind,
                namespace: None,
            },
            None,
        );
        for instance in 0..100 {
            let keys = Policy {
                kind,
                object: budget(instance, 1),
            }
            .anchors()
            .concat()
            .concat();
            let (canary, mut read) = (Name::new("shop", &instance.to_string()), Vec::new());
            let mut reader = cache.reader(&canary, &mut read);
            // The first had no reason to avoid the label that all of them share.
            assert!(matches!(
                keys.iter().flat_map(|key| reader.policies(key)).count(),
                1 | 2
            ));
        }
        let seventh = [QueueKey::Canary(Name::new("shop", "7"))];
        cache.watched(kind.kind, &budget(7, 2));
        assert_eq!(wakes.take(), seventh);
        cache.deleted(kind.kind, &budget(7, 3));
        assert_eq!(wakes.take(), seventh);
    }
}
