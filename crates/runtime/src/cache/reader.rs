//! One reconciliation's access to the cache, which remembers what was read.

use std::sync::Arc;

use serin_object::Kind;

use super::{
    Cache, Cached, Dependency, Indexer, Labels, Part, State, Unknown,
    dependents::{DERIVED, StoreId},
    labels,
};
use crate::{Address, Name, Priority};

/// Reads for one key. Any change to an answer that it gave wakes that key.
pub struct Reader<'a, I: Indexer> {
    cache: &'a Cache<I>,
    key: Arc<I::Key>,
    read: &'a mut Vec<Dependency>,
    /// That of its direct reads.
    priority: Priority,
}

type Found<I> = Vec<(Name, Cached<<I as Indexer>::View>)>;

impl<'a, I: Indexer> Reader<'a, I> {
    pub(super) fn new(cache: &'a Cache<I>, key: I::Key, read: &'a mut Vec<Dependency>) -> Self {
        let (key, mut state) = (Arc::new(key), cache.lock());
        for dependency in read.drain(..) {
            state.dependents.remove(dependency, &key);
        }
        Self {
            cache,
            key,
            read,
            priority: Priority::Fresh,
        }
    }

    /// From now on, what [`Self::get`] and [`Self::namespace`] ask for is [read directly](crate::direct_reads) if its
    /// watch is behind. It is then unknown for about one call, however long the list takes.
    pub fn set_urgent(&mut self) {
        self.priority = self.priority.min(Priority::Underway);
    }

    /// As [`Self::set_urgent`], and its direct reads go ahead of every other call, lists included. If many readers did
    /// this, they would hold up the lists and each other.
    pub fn set_most_urgent(&mut self) {
        self.priority = Priority::Urgent;
    }

    /// Whether [`Self::set_urgent`] was called.
    pub fn is_urgent(&self) -> bool {
        self.priority <= Priority::Underway
    }

    /// The cache that it reads.
    pub fn cache(&self) -> &'a Cache<I> {
        self.cache
    }

    /// The object, or `None` if it does not exist.
    pub fn get(&mut self, Address { kind, name }: &Address) -> Result<Option<Cached<I::View>>, Unknown> {
        let mut state = self.cache.lock();
        let id = state.open(self.cache.scope.watch_key(*kind, &name.namespace));
        self.depend_on(&mut state, Dependency::new(id, name));
        if state.may_have_dropped(*kind, name) {
            state.want(*kind, name);
        }
        let part = Part::Object(name.clone());
        self.require(&mut state, id, *kind, part.clone())?;
        if state.may_have_dropped(*kind, name) {
            self.depend_on(&mut state, Dependency::new(id, &part));
            return Err(state.read_dropped(id, *kind, name, self.priority));
        }
        Ok(state.stores[id].get(name).cloned())
    }

    /// Succeeds if the cache knows every object of `kind` in `namespace`.
    pub fn namespace(&mut self, kind: Kind, namespace: &str) -> Result<(), Unknown> {
        let namespace = if kind.namespaced { namespace } else { "" };
        let mut state = self.cache.lock();
        let id = state.open(self.cache.scope.watch_key(kind, namespace));
        let known = self.require(&mut state, id, kind, Part::Namespace(namespace.into()));
        if known.is_err() {
            self.depend_on(&mut state, Dependency::new(id, &()));
        }
        known
    }

    /// Succeeds if the watch of `kind` in `namespace` has listed it and is not blocked.
    pub fn watch(&mut self, kind: Kind, namespace: &str) -> Result<(), Unknown> {
        let mut state = self.cache.lock();
        let id = state.open(self.cache.scope.watch_key(kind, namespace));
        let working = match state.stores[id].blocked() {
            Some(reason) => Err(Unknown::Blocked(reason.to_owned())),
            None => state.stores[id].known(),
        };
        if working.is_err() {
            self.depend_on(&mut state, Dependency::new(id, &()));
        }
        working
    }

    /// The objects in `namespace` that are [indexed](Indexer::labels) under all of `labels`.
    ///
    /// This asks for no direct read, since a namespace can be large. Call [`Self::namespace`] first for one.
    pub fn with_labels(&mut self, kind: Kind, namespace: &str, labels: &Labels) -> Result<Found<I>, Unknown> {
        let namespace = if kind.namespaced { namespace } else { "" };
        let mut state = self.cache.lock();
        let id = state.open(self.cache.scope.watch_key(kind, namespace));
        let wanted = labels::dependencies::<I>(id, namespace, labels);
        let Some((first, rest)) = wanted.split_first() else {
            return Ok(Vec::new());
        };

        let store = &state.stores[id];
        let current = |name: &Name| Some((name.clone(), store.get(name)?.clone()));
        let mut found = Vec::from_iter(state.labels.with_all(*first, rest).filter_map(current));
        // The index holds hashes, and may be out of date.
        found.retain(|(_, cached)| {
            let has = I::labels(kind, &cached.view);
            labels.iter().all(|(label, value)| has.get(label) == Some(value))
        });
        for dependency in found.iter().map(|(name, _)| Dependency::new(id, name)).chain([*first]) {
            self.depend_on(&mut state, dependency);
        }
        if self.is_urgent() {
            state.stores[id].knows(&Part::Namespace(namespace.into()))?;
        } else {
            state.stores[id].known()?;
        }
        Ok(found)
    }

    /// Reads the controller's own indexes. [`State::wake_readers_of_derived`] with the same `key` wakes the reader.
    pub fn derived<T>(&mut self, key: u64, read: impl FnOnce(&State<I>) -> T) -> T {
        let mut state = self.cache.lock();
        self.depend_on(&mut state, Dependency::new(DERIVED, &key));
        read(&state)
    }

    /// Why something that was read may be out of date.
    pub fn blocked_watch(&self) -> Option<String> {
        let state = self.cache.lock();
        self.read
            .iter()
            .find_map(|dependency| Some(state.stores.get(dependency.store)?.blocked()?.to_owned()))
    }

    fn require(&mut self, state: &mut State<I>, id: StoreId, kind: Kind, part: Part) -> Result<(), Unknown> {
        match state.stores[id].behind_since() {
            Some(_) if self.is_urgent() => {
                self.depend_on(state, Dependency::new(id, &part));
                state.read_while_behind(id, kind, &part, self.priority);
                state.stores[id].knows(&part)
            }
            _ => state.stores[id].known(),
        }
    }

    fn depend_on(&mut self, state: &mut State<I>, dependency: Dependency) {
        if !self.read.contains(&dependency) {
            self.read.push(dependency);
            state.dependents.add(dependency, &self.key);
        }
    }
}
