//! What is behind the cache's lock: the stores, and who has read what.

use std::collections::{BTreeMap, BTreeSet};

use serin_object::Kind;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    Cached, Change, Dependency, Failure, Indexer, ListEpoch, Part, Store,
    dependents::{DERIVED, Dependents, StoreId},
    direct_reads::{DirectRead, DirectReads},
    labels::{self, LabelIndex},
    wanted::{Knowledge, Wanted},
};
use crate::{Name, Scope, Version, WatchKey, work_queue::Waker};

/// The stores, and the controller's own indexes. Reading here starts no watch, and wakes nobody later.
pub struct State<I: Indexer> {
    /// The controller's own indexes.
    pub derived: I::Derived,
    /// For waking what no [`Reader`](super::Reader) would.
    pub waker: Waker<I::Key>,
    /// None is ever removed, so an id stays valid.
    pub(super) stores: Vec<Store<I::View>>,
    pub(super) dependents: Dependents<I::Key>,
    pub(super) labels: LabelIndex,
    pub(super) wanted: Wanted,
    pub(super) reads: DirectReads,
    /// The watches of partial kinds that [may not begin](Indexer::has_wanted_all) yet.
    waiting_watches: Vec<WatchKey>,
    ids: BTreeMap<WatchKey, StoreId>,
    scope: Scope,
    ask_for_watch: UnboundedSender<WatchKey>,
}

impl<I: Indexer> State<I> {
    /// The store for the objects of `kind` in `namespace`, if that is watched.
    pub fn store(&self, kind: Kind, namespace: &str) -> Option<&Store<I::View>> {
        self.ids
            .get(&self.scope.watch_key(kind, namespace))
            .map(|id| &self.stores[*id])
    }

    /// Every store, with its watch.
    pub fn stores(&self) -> impl Iterator<Item = (&WatchKey, &Store<I::View>)> {
        self.ids.iter().map(|(watch_key, id)| (watch_key, &self.stores[*id]))
    }

    /// The known objects of `kind` in `namespace`.
    pub fn within<'a>(
        &'a self,
        kind: Kind,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Name, &'a Cached<I::View>)> {
        self.store(kind, namespace)
            .into_iter()
            .flat_map(move |store| store.within(namespace))
    }

    /// The known objects of `kind`.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Name, &Cached<I::View>)> {
        self.stores()
            .filter(move |(watch_key, _)| watch_key.kind == kind)
            .flat_map(|(_, store)| store.all())
    }

    /// Has a [partial](Indexer::is_partial) store keep this object from now on. Asked before the list, that saves its
    /// reader a direct read.
    pub fn want(&mut self, kind: Kind, name: &Name) {
        if I::is_partial(kind) {
            self.wanted.add(kind, name);
        }
    }

    /// Wakes those that [read](super::Reader::derived) the derived state under `key`.
    pub fn wake_readers_of_derived(&self, key: u64) {
        self.wake(self.dependents.of(Dependency::new(DERIVED, &key)));
    }

    /// Wakes those that read the derived state under any key.
    pub fn wake_all_readers_of_derived(&self) {
        self.wake(BTreeSet::from_iter(self.dependents.of_store(DERIVED)));
    }

    pub(super) fn wake<'a>(&self, keys: impl IntoIterator<Item = &'a I::Key>) {
        for key in keys {
            self.waker.now(key.clone());
        }
    }
}

/// Changes to the stores.
impl<I: Indexer> State<I> {
    pub(super) fn new(
        derived: I::Derived,
        scope: Scope,
        waker: Waker<I::Key>,
        ask_for_watch: UnboundedSender<WatchKey>,
        ask_for_read: UnboundedSender<DirectRead>,
    ) -> Self {
        Self {
            derived,
            waker,
            stores: Vec::new(),
            dependents: Dependents::new(),
            labels: LabelIndex::default(),
            wanted: Wanted::default(),
            ids: BTreeMap::new(),
            scope,
            ask_for_watch,
            reads: DirectReads::new(ask_for_read),
            waiting_watches: Vec::new(),
        }
    }

    /// The store of `watch_key`. The first call makes it, and asks for its watch.
    pub(super) fn open(&mut self, watch_key: WatchKey) -> StoreId {
        if let Some(id) = self.ids.get(&watch_key) {
            return *id;
        }
        let id = self.stores.len();
        self.stores.push(Store::new());
        self.ids.insert(watch_key.clone(), id);
        self.waiting_watches.push(watch_key);
        self.start_watches();
        id
    }

    fn start_watches(&mut self) {
        for watch_key in std::mem::take(&mut self.waiting_watches) {
            if I::is_partial(watch_key.kind) && !I::has_wanted_all(self, &watch_key) {
                self.waiting_watches.push(watch_key);
            } else {
                // The receiver is gone only when the process is stopping.
                let _ = self.ask_for_watch.send(watch_key);
            }
        }
    }

    pub(super) fn watched(&mut self, kind: Kind, name: &Name, cached: Cached<I::View>) {
        let is_kept = !I::is_partial(kind)
            || I::always_keeps(&cached.view)
            || self.wanted.get(kind, name).is_some()
            || self.has_entry(kind, name);
        if is_kept {
            self.change(kind, name, |store| store.watched(name, cached));
            self.wanted.set(kind, name, Knowledge::Complete);
        }
    }

    pub(super) fn replied(&mut self, kind: Kind, name: &Name, cached: Cached<I::View>, asked: ListEpoch) {
        if self.may_have_dropped(kind, name) {
            self.change(kind, name, |store| store.replied_unwatched(name, cached, asked));
        } else {
            self.change(kind, name, |store| store.replied(name, cached, asked));
        }
        if self.has_entry(kind, name) {
            self.wanted.set(kind, name, Knowledge::Complete);
        }
    }

    /// The API server says that `name` does not exist. `remove` takes its entry out, unless that is newer.
    pub(super) fn remove(&mut self, kind: Kind, name: &Name, remove: impl FnOnce(&mut Store<I::View>) -> bool) {
        self.change(kind, name, remove);
        self.wanted.set(kind, name, Knowledge::Complete);
    }

    /// Whether the object may exist although its store, being partial, has no entry for it.
    pub(super) fn may_have_dropped(&self, kind: Kind, name: &Name) -> bool {
        if !I::is_partial(kind) || self.has_entry(kind, name) {
            return false;
        }
        let id = self.ids.get(&self.scope.watch_key(kind, &name.namespace));
        id.is_none_or(|id| !self.wanted.is_tracked(*id, kind, name))
    }

    fn has_entry(&self, kind: Kind, name: &Name) -> bool {
        self.store(kind, &name.namespace)
            .is_some_and(|store| store.get(name).is_some())
    }

    /// Applies `change`, which says whether a reader could tell the difference, to the store that would hold `name`.
    fn change(&mut self, kind: Kind, name: &Name, change: impl FnOnce(&mut Store<I::View>) -> bool) {
        let Some(&id) = self.ids.get(&self.scope.watch_key(kind, &name.namespace)) else {
            return;
        };
        let store = &mut self.stores[id];
        let before = store.get(name).map(|cached| cached.view.clone());
        if change(store) {
            let after = store.get(name).map(|cached| cached.view.clone());
            let is_synced = store.is_synced();
            self.changed(
                id,
                Change {
                    kind,
                    name,
                    before,
                    after,
                    is_synced,
                },
            );
        }
    }

    pub(super) fn list_began(&mut self, watch_key: &WatchKey) {
        let id = self.open(watch_key.clone());
        self.stores[id].list_began();
        self.wanted.list_began(id);
    }

    pub(super) fn list_ended(&mut self, watch_key: &WatchKey, version: Option<&Version>) {
        let (id, kind) = (self.open(watch_key.clone()), watch_key.kind);
        let was_synced = self.stores[id].is_synced();
        self.wanted.list_ended(id);
        for name in self.stores[id].list_ended(version) {
            // The list may have brought it before it was wanted.
            self.wanted.set(kind, &name, Knowledge::None);
            self.changed(
                id,
                Change {
                    kind,
                    name: &name,
                    before: None,
                    after: None,
                    is_synced: true,
                },
            );
        }
        I::listed(self, kind);
        self.start_watches();
        if !was_synced {
            self.wake(self.dependents.of_store(id));
        }
    }

    pub(super) fn set_failure(&mut self, watch_key: &WatchKey, failure: Option<Failure>) {
        let id = self.open(watch_key.clone());
        let was_blocked = self.stores[id].blocked().is_some();
        self.stores[id].set_failure(failure);
        if was_blocked != self.stores[id].blocked().is_some() {
            I::blocked_changed(self, watch_key.kind);
            self.wake(self.dependents.of_store(id));
        }
    }

    fn changed(&mut self, id: StoreId, change: Change<'_, I::View>) {
        let indexed = |view: Option<&I::View>| match view {
            Some(view) => labels::dependencies::<I>(id, &change.name.namespace, &I::labels(change.kind, view)),
            None => Vec::new(),
        };
        let (before, after) = (indexed(change.before.as_deref()), indexed(change.after.as_deref()));
        let mut affected = vec![Dependency::new(id, change.name)];
        if before != after {
            self.labels.update(change.name, &before, &after);
            affected.extend(after);
        }
        // Until the first list ends, only urgent readers are given an object. Its end wakes the others.
        if change.is_synced {
            self.wake(
                affected
                    .into_iter()
                    .flat_map(|dependency| self.dependents.of(dependency)),
            );
        } else {
            self.wake(
                self.dependents
                    .of(Dependency::new(id, &Part::Object(change.name.clone()))),
            );
        }
        I::changed(self, change);
    }
}
