//! What is behind the cache's lock: the stores, and who has read what.

use std::collections::{BTreeMap, BTreeSet};

use serin_object::Kind;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

use super::{
    Cached, Change, Dependency, Failure, Indexer, Part, Store,
    dependents::{DERIVED, Dependents, StoreId},
    labels::{self, LabelIndex},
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
    ids: BTreeMap<WatchKey, StoreId>,
    scope: Scope,
    ask_for_watch: UnboundedSender<WatchKey>,
    ask_for_read: UnboundedSender<DirectRead>,
}

/// Part of a store, to be read from the API server because the store's watch is behind.
#[derive(Debug)]
pub struct DirectRead {
    store: StoreId,
    pub(crate) kind: Kind,
    pub(crate) part: Part,
    pub(crate) behind_since: Instant,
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

    /// Wakes those that [read](super::Reader::derived) the derived state under `key`.
    pub fn wake_readers_of_derived(&self, key: u64) {
        self.wake(self.dependents.of(Dependency::new(DERIVED, &key)));
    }

    /// Wakes those that read the derived state under any key.
    pub fn wake_all_readers_of_derived(&self) {
        self.wake(BTreeSet::from_iter(self.dependents.of_store(DERIVED)));
    }

    fn wake<'a>(&self, keys: impl IntoIterator<Item = &'a I::Key>) {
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
            ids: BTreeMap::new(),
            scope,
            ask_for_watch,
            ask_for_read,
        }
    }

    /// The store of `watch_key`. The first call makes it, and asks for its watch.
    pub(super) fn open(&mut self, watch_key: WatchKey) -> StoreId {
        *self.ids.entry(watch_key).or_insert_with_key(|watch_key| {
            // The receiver is gone only when the process is stopping.
            let _ = self.ask_for_watch.send(watch_key.clone());
            self.stores.push(Store::new());
            self.stores.len() - 1
        })
    }

    /// Applies `change`, which says whether a reader could tell the difference, to the store that would hold `name`.
    pub(super) fn change(&mut self, kind: Kind, name: &Name, change: impl FnOnce(&mut Store<I::View>) -> bool) {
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
    }

    pub(super) fn list_ended(&mut self, watch_key: &WatchKey, version: Option<&Version>) {
        let (id, kind) = (self.open(watch_key.clone()), watch_key.kind);
        let was_synced = self.stores[id].is_synced();
        for name in self.stores[id].list_ended(version) {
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
        // Until the first list ends, readers are told that the store is unknown. Its end wakes them all.
        if change.is_synced {
            self.wake(
                affected
                    .into_iter()
                    .flat_map(|dependency| self.dependents.of(dependency)),
            );
        }
        I::changed(self, change);
    }
}

/// Direct reads.
impl<I: Indexer> State<I> {
    /// Asks for `part` to be read, unless that has been asked already.
    pub(super) fn read_directly(&mut self, id: StoreId, kind: Kind, part: &Part, behind_since: Instant) {
        if self.stores[id].begin_direct_read(part) {
            let _ = self.ask_for_read.send(DirectRead {
                store: id,
                kind,
                part: part.clone(),
                behind_since,
            });
        }
    }

    pub(super) fn keep_reading(&mut self, DirectRead { store, part, .. }: &DirectRead) -> bool {
        let has_readers = self.dependents.of(Dependency::new(*store, part)).next().is_some();
        let is_needed = has_readers && self.stores[*store].behind_since().is_some();
        if !is_needed {
            self.stores[*store].end_direct_read(part);
        }
        is_needed
    }

    pub(super) fn was_read(&mut self, DirectRead { store, part, .. }: &DirectRead, has_succeeded: bool) {
        self.stores[*store].note_direct_read(part, has_succeeded);
        self.wake(self.dependents.of(Dependency::new(*store, part)));
    }
}
