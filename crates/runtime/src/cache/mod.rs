//! What is known of the cluster, and whom to wake when that changes.
//!
//! There is no table of what an object depends on. A reconciliation reads through a [`Reader`], and whatever it read,
//! present or absent, wakes it next time. The first read of a kind starts its watch.

mod dependents;
mod direct_reads;
mod indexer;
mod labels;
mod reader;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod wanted;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use serin_object::Kind;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub(crate) use self::direct_reads::{Due, REFRESH, Reason};
pub use self::{
    dependents::{Dependency, hash},
    direct_reads::DirectRead,
    indexer::{Change, Indexer, Labels},
    reader::Reader,
    state::State,
    store::{Cached, Failure, ListEpoch, Part, Store, Unknown},
};
use crate::{Address, ApiError, Name, Scope, Version, WatchKey, work_queue::Waker};

/// One store for each watch, behind one lock.
pub struct Cache<I: Indexer> {
    state: Mutex<State<I>>,
    indexer: I,
    /// The namespaces that it covers.
    pub scope: Scope,
}

/// The I/O that a cache needs done.
pub struct Needs {
    /// Each watch, the first time that it is needed. For [`crate::watch::serve`].
    pub watches: UnboundedReceiver<WatchKey>,
    /// For [`crate::direct_reads::serve`].
    pub reads: UnboundedReceiver<DirectRead>,
}

/// For a controller.
impl<I: Indexer> Cache<I> {
    /// An empty cache, which has asked for no watch yet.
    pub fn new(indexer: I, derived: I::Derived, scope: Scope, waker: Waker<I::Key>) -> (Self, Needs) {
        let (ask_for_watch, watches) = unbounded_channel();
        let (ask_for_read, reads) = unbounded_channel();
        let state = Mutex::new(State::new(derived, scope.clone(), waker, ask_for_watch, ask_for_read));
        (Self { state, indexer, scope }, Needs { watches, reads })
    }

    /// Starts to watch `kind` before anything has read it.
    pub fn watch(&self, kind: Kind) {
        for watch_key in self.scope.watch_keys(kind) {
            self.lock().open(watch_key);
        }
    }

    /// Begins a reconciliation of `key`. `read` holds what its last one read, and then what this one does.
    pub fn reader<'a>(&'a self, key: I::Key, read: &'a mut Vec<Dependency>) -> Reader<'a, I> {
        Reader::new(self, key, read)
    }

    /// The object, if it is cached. This wakes nobody later.
    pub fn peek(&self, Address { kind, name }: &Address) -> Option<Cached<I::View>> {
        self.lock().store(*kind, &name.namespace)?.get(name).cloned()
    }

    /// The `resourceVersion` that is cached.
    pub fn version(&self, address: &Address) -> Option<Version> {
        self.peek(address).map(|cached| cached.version)
    }

    /// Whether the object is known not to exist.
    pub fn is_absent(&self, Address { kind, name }: &Address) -> bool {
        let state = self.lock();
        let has_no_entry = state
            .store(*kind, &name.namespace)
            .is_some_and(|store| store.is_synced() && store.get(name).is_none());
        has_no_entry && !state.may_have_dropped(*kind, name)
    }

    /// Whether there may be objects of `kind` in `namespace`.
    pub fn may_have(&self, kind: Kind, namespace: &str) -> bool {
        let state = self.lock();
        state
            .store(kind, namespace)
            .is_none_or(|store| !store.is_synced() || store.within(namespace).next().is_some())
    }

    /// The objects in `namespace` that `wanted` picks, as far as they are known. This wakes nobody later.
    pub fn find(
        &self,
        kind: Kind,
        namespace: &str,
        wanted: impl Fn(&Name, &I::View) -> bool,
    ) -> Vec<(Name, Cached<I::View>)> {
        let state = self.lock();
        let picked = state
            .within(kind, namespace)
            .filter(|(name, cached)| wanted(name, &cached.view));
        picked.map(|(name, cached)| (name.clone(), cached.clone())).collect()
    }

    /// `object` as the cache would hold it.
    pub fn cached(&self, kind: Kind, object: &Value) -> Cached<I::View> {
        let version = Version::of(object);
        // Each write comes back twice, in its reply and in the watch, and a view is costly to make.
        let known =
            Name::of(object).and_then(|name| self.lock().store(kind, &name.namespace)?.view_at(&name, &version));
        let view = known.unwrap_or_else(|| Arc::new(self.indexer.view(kind, object)));
        Cached { version, view }
    }

    /// The stores and the derived state. Every other use of the cache waits until the guard is dropped.
    pub fn lock(&self) -> MutexGuard<'_, State<I>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For replies to calls.
impl<I: Indexer> Cache<I> {
    /// To be called before a call whose reply is for [`Self::replied`] or [`Self::vanished`].
    pub fn expect_reply(&self, Address { kind, name }: &Address) -> ListEpoch {
        let mut state = self.lock();
        state.want(*kind, name);
        state
            .store(*kind, &name.namespace)
            .map(Store::epoch)
            .unwrap_or_default()
    }

    /// A call that was made in the epoch `asked` has returned `object`.
    pub fn replied(&self, Address { kind, name }: &Address, object: &Value, asked: ListEpoch) {
        let cached = self.cached(*kind, object);
        self.lock().replied(*kind, name, cached, asked);
    }

    /// The API server did not find an object that was `known` before it was asked.
    pub fn vanished(&self, Address { kind, name }: &Address, known: Option<Version>) {
        self.lock().remove(*kind, name, |store| {
            known.is_some_and(|known| store.remove(name, &known))
        });
    }

    /// `None` if `read` is no longer needed. It is then forgotten, and the next reader to need it asks again.
    pub(crate) fn next_call(&self, read: &DirectRead) -> Option<Due> {
        self.lock().next_call(read)
    }

    pub(crate) fn was_read(&self, read: &DirectRead, error: Option<&ApiError>) {
        self.lock().was_read(read, error);
    }
}

/// For watches.
impl<I: Indexer> Cache<I> {
    /// A list begins. What it does not bring will be dropped when it ends.
    pub fn list_began(&self, watch_key: &WatchKey) {
        self.lock().list_began(watch_key);
    }

    /// A list or a watch has brought `object`.
    pub fn watched(&self, kind: Kind, object: &Value) {
        let Some(name) = Name::of(object) else { return };
        let cached = self.cached(kind, object);
        self.lock().watched(kind, &name, cached);
    }

    /// A watch has brought the deletion of `object`.
    pub fn deleted(&self, kind: Kind, object: &Value) {
        let Some(name) = Name::of(object) else { return };
        self.lock()
            .remove(kind, &name, |store| store.deleted(&name, &Version::of(object)));
    }

    /// The last page of a list has come. `version` is the list's own, if the server gave it.
    pub fn list_ended(&self, watch_key: &WatchKey, version: Option<&Version>) {
        self.lock().list_ended(watch_key, version);
    }

    /// Notes why a watch keeps failing, or that it no longer does.
    pub fn set_failure(&self, watch_key: &WatchKey, failure: Option<Failure>) {
        self.lock().set_failure(watch_key, failure);
    }
}
