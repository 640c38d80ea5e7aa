//! The objects of one kind, kept right although watches and replies arrive in any order.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use serde_json::Value;
use smol_str::SmolStr;

use super::View;
use crate::cluster::Name;

/// A `resourceVersion`. Within one resource they are decimal numbers that only grow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(SmolStr);

impl Version {
    pub fn of(object: &Value) -> Self {
        Self(object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// One object as last known.
#[derive(Clone, Debug)]
pub(crate) struct Cached {
    pub version: Version,
    pub view: Arc<View>,
}

/// Whether a shelf can be trusted to say that an object is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum SyncState {
    #[default]
    Listing,
    Synced,
}

/// Counts the lists that have ended. A reply to a call from an earlier era may be of an object that a list has since
/// found to be gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ListEpoch(u32);

/// How an entry has been heard of since the last list began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heard {
    NotAtAll,
    ByReply,
    ByWatch,
}

#[derive(Default)]
pub(super) struct Store {
    pub sync_state: SyncState,
    /// Why the list or the watch keeps failing.
    pub broken: Option<String>,
    entries: BTreeMap<Name, (Cached, Heard)>,
    pub epoch: ListEpoch,
    /// The watch has delivered everything up to here. It is `None` during a list, which has no order.
    delivered: Option<Version>,
}

/// Each method that takes in news says whether a reader could tell the difference.
impl Store {
    pub fn get(&self, name: &Name) -> Option<&Cached> {
        self.entries.get(name).map(|(cached, _)| cached)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Name, &Cached)> {
        self.entries.iter().map(|(name, (cached, _))| (name, cached))
    }

    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Name, &'a Cached)> {
        let entries = self.entries.range(Name::new(namespace, "")..);
        entries.take_while(move |(name, _)| name.namespace == namespace).map(|(name, (cached, _))| (name, cached))
    }

    pub fn watched(&mut self, name: &Name, cached: Cached) -> bool {
        self.deliver(&cached.version);
        self.put(name, cached, Heard::ByWatch)
    }

    /// A reply that the watch has already passed is ignored: the object may have been deleted since.
    pub fn replied(&mut self, name: &Name, cached: Cached, asked: ListEpoch) -> bool {
        let is_ahead = self.delivered.as_ref().is_none_or(|delivered| cached.version > *delivered);
        is_ahead && (asked == self.epoch || self.entries.contains_key(name)) && self.put(name, cached, Heard::ByReply)
    }

    pub fn deleted(&mut self, name: &Name, version: &Version) -> bool {
        self.deliver(version);
        self.remove(name, version)
    }

    /// Removes the entry unless it is newer than `version`.
    pub fn remove(&mut self, name: &Name, version: &Version) -> bool {
        self.get(name).is_some_and(|cached| cached.version <= *version) && self.entries.remove(name).is_some()
    }

    pub fn list_began(&mut self) {
        self.entries.values_mut().for_each(|(_, heard)| *heard = Heard::NotAtAll);
        self.delivered = None;
    }

    /// Removes, and returns the names of, the objects that were not listed. A reply saves none: no event would follow
    /// if it was deleted before the list was drawn up, while one does if it was created after.
    pub fn list_ended(&mut self) -> Vec<Name> {
        self.sync_state = SyncState::Synced;
        self.delivered = Some(Version::default());
        self.epoch = ListEpoch(self.epoch.0.wrapping_add(1));
        self.entries.extract_if(.., |_, (_, heard)| *heard != Heard::ByWatch).map(|(name, _)| name).collect()
    }

    fn deliver(&mut self, version: &Version) {
        if let Some(delivered) = &mut self.delivered {
            delivered.clone_from(version);
        }
    }

    fn put(&mut self, name: &Name, new: Cached, by: Heard) -> bool {
        let Some((old, heard)) = self.entries.get_mut(name) else {
            self.entries.insert(name.clone(), (new, by));
            return true;
        };
        // A list is the truth about whatever it has not been overtaken on, even if etcd was restored to lower versions.
        let relisted = *heard == Heard::NotAtAll && by == Heard::ByWatch;
        if by == Heard::ByWatch || new.version > old.version {
            *heard = by.max(*heard);
        }
        if new.version <= old.version && !relisted {
            return false;
        }
        let changed = new.view != old.view;
        *old = new;
        changed
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serin_api::Kind;

    use super::*;

    fn service(version: u32, spec: &str) -> Cached {
        let object = json!({"metadata": {"resourceVersion": version.to_string()}, "spec": spec});
        Cached { version: Version::of(&object), view: Arc::new(View::of(Kind::SERVICE, &object, &Default::default())) }
    }

    fn synced() -> (Store, Name) {
        let mut store = Store::default();
        store.list_began();
        store.list_ended();
        (store, Name::new("shop", "web"))
    }

    #[test]
    fn an_event_older_than_a_reply_is_ignored() {
        let (mut store, name) = synced();
        assert!(store.replied(&name, service(10, "new"), store.epoch));
        assert!(!store.watched(&name, service(8, "old")));
        assert!(!store.deleted(&name, &service(9, "old").version));
        assert_eq!(store.get(&name).unwrap().version.as_str(), "10");
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_object_back() {
        let (mut store, name) = synced();
        store.watched(&name, service(5, "a"));
        assert!(store.deleted(&name, &service(6, "a").version));
        assert!(!store.replied(&name, service(5, "a"), store.epoch));
        assert!(store.get(&name).is_none());
    }

    #[test]
    fn a_new_version_with_the_same_view_wakes_nobody() {
        let (mut store, name) = synced();
        store.watched(&name, service(5, "a"));
        assert!(!store.watched(&name, service(6, "a")));
        assert_eq!(store.get(&name).unwrap().version.as_str(), "6");
    }

    #[test]
    fn a_relist_drops_what_vanished_even_if_it_was_written_while_the_list_was_awaited() {
        let (mut store, name) = synced();
        store.watched(&name, service(5, "a"));
        store.list_began();
        store.replied(&name, service(9, "b"), store.epoch);
        assert_eq!(store.list_ended(), [name]);
    }

    #[test]
    fn a_list_does_not_undo_a_write_that_overtook_it() {
        let (mut store, name) = synced();
        store.watched(&name, service(5, "a"));
        store.list_began();
        store.replied(&name, service(9, "b"), store.epoch);
        store.watched(&name, service(5, "a"));
        assert_eq!((store.list_ended(), store.get(&name).unwrap().version.as_str()), (Vec::new(), "9"));
    }

    #[test]
    fn a_reply_from_before_a_relist_does_not_bring_a_deleted_object_back() {
        let (mut store, name) = synced();
        let asked = store.epoch;
        store.list_began();
        store.list_ended();
        assert!(!store.replied(&name, service(9, "a"), asked));
        assert!(store.replied(&name, service(12, "a"), store.epoch));
    }
}
