//! The objects of one watch, kept right although its events and the replies to calls arrive in any order.

use std::{collections::BTreeMap, sync::Arc};

use smol_str::SmolStr;
use tokio::time::Instant;

use crate::{ErrorClass, Name, Version};

/// One object as last known.
#[derive(Debug)]
pub struct Cached<View> {
    /// Its `resourceVersion`.
    pub version: Version,
    /// What is kept of it.
    pub view: Arc<View>,
}

impl<View> Clone for Cached<View> {
    fn clone(&self) -> Self {
        Self {
            version: self.version.clone(),
            view: self.view.clone(),
        }
    }
}

/// Why something cannot be read. This is never the same as an absent object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// It is on its way, and will wake the reader.
    Listing,
    /// It cannot be had, for this reason.
    Blocked(String),
}

/// A watch that keeps failing.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The last error.
    pub reason: String,
    /// The class of that error.
    pub class: ErrorClass,
    /// Whether readers are told. An outage of the API server would only have each of them try to report it.
    pub blocks_readers: bool,
}

/// What one direct read covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Part {
    /// One object, present or absent.
    Object(Name),
    /// All the objects in a namespace.
    Namespace(SmolStr),
}

/// Counts the lists that have ended. A reply to a call from an earlier epoch may be of an object that a list has
/// since found to be gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ListEpoch(u32);

/// How an entry has been seen since the last list began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    NotAtAll,
    InReply,
    InWatch,
}

/// How a direct read has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadState {
    Awaited,
    Failed,
    Done,
}

/// The objects of one kind, in one namespace or in all.
pub struct Store<View> {
    entries: BTreeMap<Name, (Cached<View>, Seen)>,
    is_synced: bool,
    epoch: ListEpoch,
    /// The watch has delivered everything up to here. It is `None` during a list, which has no order.
    delivered: Option<Version>,
    failure: Option<Failure>,
    /// When a list or a failure last interrupted the watch.
    interrupted_at: Instant,
    direct_reads: BTreeMap<Part, ReadState>,
}

impl<View> Store<View> {
    /// The object, if it is known.
    pub fn get(&self, name: &Name) -> Option<&Cached<View>> {
        self.entries.get(name).map(|(cached, _)| cached)
    }

    /// The known objects, by namespace and name.
    pub fn all(&self) -> impl Iterator<Item = (&Name, &Cached<View>)> {
        self.entries.iter().map(|(name, (cached, _))| (name, cached))
    }

    /// The known objects in `namespace`, by name.
    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Name, &'a Cached<View>)> {
        let entries = self.entries.range(Name::new(namespace, "")..);
        entries
            .take_while(move |(name, _)| name.namespace == namespace)
            .map(|(name, (cached, _))| (name, cached))
    }

    /// Whether a list has ended, so that an object that is not here does not exist.
    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Why the list or the watch keeps failing.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// The failure that readers are told of.
    pub fn blocked(&self) -> Option<&str> {
        self.failure()
            .filter(|failure| failure.blocks_readers)
            .map(|failure| failure.reason.as_str())
    }

    /// Whether a list is under way, so that any object may be out of date.
    pub fn is_listing(&self) -> bool {
        self.delivered.is_none()
    }

    /// Since when changes have not been arriving, if that is so.
    pub fn behind_since(&self) -> Option<Instant> {
        (self.is_listing() || self.failure.is_some()).then_some(self.interrupted_at)
    }

    /// Succeeds if it is synced.
    pub fn known(&self) -> Result<(), Unknown> {
        match self.blocked() {
            _ if self.is_synced => Ok(()),
            Some(reason) => Err(Unknown::Blocked(reason.to_owned())),
            None => Err(Unknown::Listing),
        }
    }

    /// Whether a direct read, or the list under way, has brought `part`.
    pub(super) fn has_recent(&self, part: &Part) -> bool {
        let is_listed = match part {
            Part::Object(name) => self.entries.get(name).is_some_and(|(_, seen)| *seen != Seen::NotAtAll),
            Part::Namespace(_) => false,
        };
        (is_listed && self.is_listing()) || self.direct_reads.get(part) == Some(&ReadState::Done)
    }

    /// Succeeds if it is synced, or [has](Self::has_recent) `part` all the same.
    pub(super) fn knows(&self, part: &Part) -> Result<(), Unknown> {
        match self.direct_reads.get(part) {
            _ if self.is_synced || self.has_recent(part) => Ok(()),
            Some(ReadState::Awaited) => Err(Unknown::Listing),
            Some(ReadState::Failed | ReadState::Done) | None => self.known(),
        }
    }

    /// The view of exactly this version. One from before the last list began does not count, since a restore of etcd
    /// can use a version again.
    pub(super) fn view_at(&self, name: &Name, version: &Version) -> Option<Arc<View>> {
        let (cached, seen) = self.entries.get(name)?;
        (cached.version == *version && *seen != Seen::NotAtAll).then(|| cached.view.clone())
    }

    pub(super) fn epoch(&self) -> ListEpoch {
        self.epoch
    }
}

/// Each method that returns a `bool` here says whether a reader could tell the difference.
impl<View: PartialEq> Store<View> {
    pub(super) fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            is_synced: false,
            epoch: ListEpoch::default(),
            delivered: None,
            failure: None,
            interrupted_at: Instant::now(),
            direct_reads: BTreeMap::new(),
        }
    }

    pub(super) fn watched(&mut self, name: &Name, cached: Cached<View>) -> bool {
        self.deliver(&cached.version);
        self.put(name, cached, Seen::InWatch)
    }

    pub(super) fn replied(&mut self, name: &Name, cached: Cached<View>, asked: ListEpoch) -> bool {
        // The object may then have been deleted since the reply was sent.
        let watch_has_passed_it = self
            .delivered
            .as_ref()
            .is_some_and(|delivered| cached.version <= *delivered);
        !watch_has_passed_it && self.replied_unwatched(name, cached, asked)
    }

    /// As [`Self::replied`], for an object whose earlier events were dropped and that has had none since the call.
    pub(super) fn replied_unwatched(&mut self, name: &Name, cached: Cached<View>, asked: ListEpoch) -> bool {
        let later_list_lacked_it = asked != self.epoch && !self.entries.contains_key(name);
        !later_list_lacked_it && self.put(name, cached, Seen::InReply)
    }

    pub(super) fn deleted(&mut self, name: &Name, version: &Version) -> bool {
        self.deliver(version);
        self.remove(name, version)
    }

    /// Removes the entry unless it is newer than `version`.
    pub(super) fn remove(&mut self, name: &Name, version: &Version) -> bool {
        self.get(name).is_some_and(|cached| cached.version <= *version) && self.entries.remove(name).is_some()
    }

    pub(super) fn list_began(&mut self) {
        self.note_interruption();
        for (_, seen) in self.entries.values_mut() {
            *seen = Seen::NotAtAll;
        }
        self.delivered = None;
    }

    /// Removes, and returns the names of, the objects that were not listed. A reply saves only one that is newer than
    /// the list, for which an event will follow. None would for one that was deleted before the list was drawn up.
    pub(super) fn list_ended(&mut self, version: Option<&Version>) -> Vec<Name> {
        self.is_synced = true;
        self.delivered = Some(Version::default());
        self.epoch = ListEpoch(self.epoch.0.wrapping_add(1));
        let is_gone = |cached: &Cached<View>, seen: Seen| match seen {
            Seen::NotAtAll => true,
            Seen::InReply => version.is_none_or(|list| cached.version <= *list),
            Seen::InWatch => false,
        };
        let gone = self.entries.extract_if(.., |_, (cached, seen)| is_gone(cached, *seen));
        let gone = gone.map(|(name, _)| name).collect();
        // A list inserts in order, which leaves the tree's nodes half empty. Collecting fills them.
        self.entries = std::mem::take(&mut self.entries).into_iter().collect();
        gone
    }

    pub(super) fn set_failure(&mut self, failure: Option<Failure>) {
        self.note_interruption();
        self.failure = failure;
    }

    fn note_interruption(&mut self) {
        self.interrupted_at = self.behind_since().unwrap_or_else(Instant::now);
    }

    fn deliver(&mut self, version: &Version) {
        if let Some(delivered) = &mut self.delivered {
            delivered.clone_from(version);
        }
    }

    fn put(&mut self, name: &Name, new: Cached<View>, source: Seen) -> bool {
        let Some((old, seen)) = self.entries.get_mut(name) else {
            self.entries.insert(name.clone(), (new, source));
            return true;
        };
        // A list replaces whatever no reply has updated since it began, even if etcd was restored to lower versions.
        let relisted = *seen == Seen::NotAtAll && source == Seen::InWatch;
        if source == Seen::InWatch || new.version > old.version {
            *seen = source.max(*seen);
        }
        if new.version <= old.version && !relisted {
            return false;
        }
        let changed = new.view != old.view;
        *old = new;
        changed
    }
}

/// Direct reads.
impl<View> Store<View> {
    /// Returns false if it is under way already.
    pub(super) fn begin_direct_read(&mut self, part: &Part) -> bool {
        !self.direct_reads.contains_key(part) && self.direct_reads.insert(part.clone(), ReadState::Awaited).is_none()
    }

    /// What was read once stays known when a later read fails, as it would under a watch that fails.
    pub(super) fn note_direct_read(&mut self, part: &Part, has_succeeded: bool) {
        if let Some(last) = self.direct_reads.get_mut(part).filter(|last| **last != ReadState::Done) {
            *last = if has_succeeded {
                ReadState::Done
            } else {
                ReadState::Failed
            };
        }
    }

    pub(super) fn end_direct_read(&mut self, part: &Part) {
        self.direct_reads.remove(part);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service(version: u32, spec: &'static str) -> Cached<&'static str> {
        let object = json!({"metadata": {"resourceVersion": version.to_string()}});
        Cached {
            version: Version::of(&object),
            view: Arc::new(spec),
        }
    }

    fn synced() -> (Store<&'static str>, Name) {
        let mut store = Store::new();
        store.list_began();
        store.list_ended(None);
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
        assert_eq!(store.list_ended(Some(&Version::new("10"))), [name]);
    }

    #[test]
    fn an_object_that_was_created_after_a_list_was_drawn_up_outlasts_its_end() {
        let (mut store, name) = synced();
        store.list_began();
        store.replied(&name, service(9, "a"), store.epoch);
        assert_eq!(store.list_ended(Some(&Version::new("8"))), []);
    }

    #[test]
    fn a_list_does_not_undo_a_write_that_overtook_it() {
        let (mut store, name) = synced();
        store.watched(&name, service(5, "a"));
        store.list_began();
        store.replied(&name, service(9, "b"), store.epoch);
        store.watched(&name, service(5, "a"));
        assert_eq!(
            (store.list_ended(None), store.get(&name).unwrap().version.as_str()),
            (Vec::new(), "9")
        );
    }

    #[test]
    fn a_reply_from_before_a_relist_does_not_bring_a_deleted_object_back() {
        let (mut store, name) = synced();
        let asked = store.epoch;
        store.list_began();
        store.list_ended(None);
        assert!(!store.replied(&name, service(9, "a"), asked));
        assert!(store.replied(&name, service(12, "a"), store.epoch));
    }
}
