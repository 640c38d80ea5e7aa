//! What is known of the cluster, and which Canaries to wake when that changes.
//!
//! There is no table of what a Canary depends on. A pass reads through a [`Reader`], and whatever it read,
//! present or absent, wakes it next time.

mod shelf;
mod view;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;
use serin_api::Kind;
use serin_workload::Settings;
use tokio::sync::mpsc::UnboundedSender;

use self::shelf::{Shelf, Trust};
pub(crate) use self::{
    shelf::{Cached, Version},
    view::{Compact, View},
};
use crate::{
    cluster::{Address, Name},
    dispatch::Waker,
};

pub(crate) const ALWAYS_WATCHED: [Kind; 3] = [Kind::CANARY, Kind::DEPLOYMENT, Kind::SERVICE];

pub(crate) struct Cache {
    inner: Mutex<Inner>,
    settings: Settings,
    waker: Waker,
    /// Told of each kind the first time that it is needed.
    needed: UnboundedSender<Kind>,
}

#[derive(Default)]
struct Inner {
    shelves: HashMap<Kind, Shelf>,
    /// For each object, the Canaries whose last pass read it.
    readers: HashMap<Address, Vec<Name>>,
}

/// A kind that cannot be read yet. This is not the same as an absent object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Unknown {
    Listing,
    Blocked(String),
}

impl Cache {
    pub fn new(settings: Settings, waker: Waker, needed: UnboundedSender<Kind>) -> Self {
        let cache = Self { inner: Mutex::default(), settings, waker, needed };
        for kind in ALWAYS_WATCHED {
            cache.shelf(&mut cache.lock(), kind);
        }
        cache
    }

    /// Whether the kinds that every Canary needs have been listed, and are being watched.
    pub fn is_ready(&self) -> bool {
        let mut inner = self.lock();
        ALWAYS_WATCHED.into_iter().all(|kind| {
            let shelf = self.shelf(&mut inner, kind);
            shelf.trust == Trust::Synced && shelf.broken.is_none()
        })
    }

    pub fn version(&self, address: &Address) -> Option<Version> {
        Some(self.lock().shelves.get(&address.kind)?.get(&address.name)?.version.clone())
    }

    /// Whether the object is known not to exist.
    pub fn is_absent(&self, address: &Address) -> bool {
        self.lock()
            .shelves
            .get(&address.kind)
            .is_some_and(|it| it.trust == Trust::Synced && it.get(&address.name).is_none())
    }

    /// The objects in `namespace` that `wanted` picks. This wakes nobody later.
    pub fn find(&self, kind: Kind, namespace: &str, wanted: impl Fn(&View) -> bool) -> Vec<(Name, Cached)> {
        let inner = self.lock();
        let all = inner.shelves.get(&kind).into_iter().flat_map(|shelf| shelf.within(namespace));
        all.filter(|(_, cached)| wanted(&cached.view)).map(|(name, cached)| (name.clone(), cached.clone())).collect()
    }

    /// Begins a pass over `canary`. `read` holds what its last pass read, and then what this one does.
    pub fn reader<'a>(&'a self, canary: &'a Name, read: &'a mut Vec<Address>) -> Reader<'a> {
        let mut inner = self.lock();
        for address in read.drain(..) {
            if let Some(readers) = inner.readers.get_mut(&address) {
                readers.retain(|reader| reader != canary);
                if readers.is_empty() {
                    inner.readers.remove(&address);
                }
            }
        }
        Reader { cache: self, canary, read }
    }

    pub fn watched(&self, kind: Kind, object: &Value) {
        let Some(name) = Name::of(object) else { return };
        let cached = self.cached(kind, object);
        self.change(&name.at(kind), |shelf| shelf.watched(&name, cached));
    }

    pub fn replied(&self, address: &Address, object: &Value) {
        let cached = self.cached(address.kind, object);
        self.change(address, |shelf| shelf.replied(&address.name, cached));
    }

    pub fn deleted(&self, kind: Kind, object: &Value) {
        let Some(name) = Name::of(object) else { return };
        self.change(&name.at(kind), |shelf| shelf.deleted(&name, &Version::of(object)));
    }

    /// The API server did not find an object that was `known` before it was asked.
    pub fn vanished(&self, address: &Address, known: Option<Version>) {
        self.change(address, |shelf| known.is_some_and(|known| shelf.remove(&address.name, &known)));
    }

    pub fn list_began(&self, kind: Kind) {
        self.shelf(&mut self.lock(), kind).list_began();
    }

    pub fn list_ended(&self, kind: Kind) {
        let mut inner = self.lock();
        let shelf = self.shelf(&mut inner, kind);
        let was_synced = shelf.trust == Trust::Synced;
        for name in shelf.list_ended() {
            self.wake_for(&inner, &name.at(kind));
        }
        if !was_synced {
            self.wake_readers_of(&inner, kind);
        }
    }

    /// Notes why the watch of `kind` keeps failing, or that it no longer does.
    pub fn watch_broken(&self, kind: Kind, reason: Option<String>) {
        let mut inner = self.lock();
        let shelf = self.shelf(&mut inner, kind);
        if shelf.broken.is_some() != reason.is_some() {
            shelf.broken = reason;
            self.wake_readers_of(&inner, kind);
        }
    }

    pub fn cached(&self, kind: Kind, object: &Value) -> Cached {
        Cached { version: Version::of(object), view: Arc::new(View::of(kind, object, &self.settings)) }
    }

    fn change(&self, address: &Address, change: impl FnOnce(&mut Shelf) -> bool) {
        let mut inner = self.lock();
        if inner.shelves.get_mut(&address.kind).is_some_and(change) {
            self.wake_for(&inner, address);
        }
    }

    fn wake_for(&self, inner: &Inner, address: &Address) {
        inner.readers.get(address).into_iter().flatten().for_each(|reader| self.waker.now(reader));
        if address.kind == Kind::CANARY {
            self.waker.now(&address.name);
        }
        // The Canary that paused a workload may be gone, and then has read nothing.
        let cached = inner.shelves.get(&address.kind).and_then(|shelf| shelf.get(&address.name));
        if let Some(holder) = cached.and_then(|cached| cached.view.held_by()) {
            self.waker.now(&Name::new(&address.name.namespace, holder));
        }
    }

    fn wake_readers_of(&self, inner: &Inner, kind: Kind) {
        let readers = inner.readers.iter().filter(|(address, _)| address.kind == kind);
        readers.flat_map(|(_, readers)| readers).for_each(|reader| self.waker.now(reader));
    }

    fn shelf<'a>(&self, inner: &'a mut Inner, kind: Kind) -> &'a mut Shelf {
        inner.shelves.entry(kind).or_insert_with(|| {
            // The receiver is gone only when the operator is stopping.
            let _ = self.needed.send(kind);
            Shelf::default()
        })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One pass's access to the cache.
pub(crate) struct Reader<'a> {
    cache: &'a Cache,
    canary: &'a Name,
    read: &'a mut Vec<Address>,
}

impl Reader<'_> {
    /// The object, or `None` if it does not exist. Any change to the answer wakes the Canary.
    pub fn get(&mut self, address: &Address) -> Result<Option<Cached>, Unknown> {
        let mut inner = self.cache.lock();
        if !self.read.contains(address) {
            self.read.push(address.clone());
            inner.readers.entry(address.clone()).or_default().push(self.canary.clone());
        }
        let shelf = self.cache.shelf(&mut inner, address.kind);
        match shelf.trust {
            Trust::Listing => Err(shelf.broken.clone().map_or(Unknown::Listing, Unknown::Blocked)),
            Trust::Synced => Ok(shelf.get(&address.name).cloned()),
        }
    }

    /// Why something that was read may be out of date.
    pub fn broken_watch(&self) -> Option<String> {
        let inner = self.cache.lock();
        self.read.iter().find_map(|address| inner.shelves.get(&address.kind)?.broken.clone())
    }
}
