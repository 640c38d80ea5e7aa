//! What is known of the cluster, and which Canaries to wake when that changes.
//!
//! There is no table of what a Canary depends on. A pass reads through a [`Reader`], and whatever it read,
//! present or absent, wakes it next time.

mod coordination;
mod dependents;
mod labels;
mod policies;
mod store;
mod summaries;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    num::NonZeroUsize,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;
use serin_api::{Kind, crd};
use serin_release::ConcurrencyLimiter;
use serin_workload::{
    Settings,
    protections::{PolicyKind, policy_kinds},
};
use tokio::sync::mpsc::UnboundedSender;

use self::{
    coordination::COORDINATED,
    dependents::Dependents,
    labels::LabelIndex,
    store::{Store, SyncState},
};
pub(crate) use self::{
    coordination::{SlotRequest, StatusLag},
    dependents::Dependency,
    policies::policy,
    store::{Cached, ListEpoch, Version},
    summaries::{CanarySummary, GroupSummary, RELEASE_FINALIZER},
    view::{Compact, View},
};
use crate::{
    cluster::{Address, Name, Scope, WatchKey},
    work_queue::{QueueKey, Waker},
};

pub(crate) const ALWAYS_WATCHED: [Kind; 5] = [crd::CANARY, Kind::DEPLOYMENT, Kind::SERVICE, crd::ROLLOUT, crd::FREEZE];

/// Stands in for a value that is only ever compared. It is the same in every run, and is never stored.
pub(crate) fn hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

pub(crate) struct Cache {
    inner: Mutex<Inner>,
    pub scope: Scope,
    settings: Settings,
    waker: Waker,
    /// Told of each feed the first time that it is needed.
    needed: UnboundedSender<WatchKey>,
}

#[derive(Default)]
struct Inner {
    /// Where each feed's shelf is. None is ever removed.
    index: BTreeMap<WatchKey, usize>,
    stores: Vec<Store>,
    dependents: Dependents,
    policies: policies::Index,
    labels: LabelIndex,
    /// Whether the kinds that tie releases together can be relied on, once that is known.
    coordination: Option<Result<(), Unknown>>,
    limiter: Option<ConcurrencyLimiter<QueueKey>>,
    lags: BTreeMap<Name, StatusLag>,
}

/// A kind that cannot be read yet. This is not the same as an absent object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Unknown {
    Listing,
    Blocked(String),
}

impl Cache {
    pub fn new(
        scope: Scope,
        settings: Settings,
        cap: Option<NonZeroUsize>,
        waker: Waker,
        needed: UnboundedSender<WatchKey>,
    ) -> Self {
        let inner = Mutex::new(Inner { limiter: cap.map(ConcurrencyLimiter::new), ..Inner::default() });
        let cache = Self { inner, scope, settings, waker, needed };
        // Only the autoscaler itself can show that a Canary which was deleted while we were down still holds it.
        let others = [Kind::HPA].into_iter().chain(policy_kinds().map(|it| it.kind));
        for watch_key in cache.always_watched().chain(others.flat_map(|kind| cache.scope.watch_keys(kind))) {
            cache.open(&mut cache.lock(), watch_key);
        }
        cache
    }

    /// Whether the kinds that every Canary needs have been listed, and are being watched.
    pub fn is_ready(&self) -> bool {
        let inner = self.lock();
        let is_sound = |store: &Store| store.sync_state == SyncState::Synced && store.broken.is_none();
        self.always_watched()
            .all(|watch_key| inner.index.get(&watch_key).is_some_and(|at| is_sound(&inner.stores[*at])))
    }

    /// Whether some kind is being listed for the first time.
    pub fn is_filling(&self) -> bool {
        self.lock().stores.iter().any(|store| store.sync_state == SyncState::Listing && store.broken.is_none())
    }

    /// Why each kind that is needed cannot be watched.
    pub fn broken_watches(&self) -> Vec<String> {
        self.lock().stores.iter().filter_map(|store| store.broken.clone()).collect()
    }

    pub fn version(&self, address: &Address) -> Option<Version> {
        self.peek(address.kind, &address.name.namespace, |store| Some(store.get(&address.name)?.version.clone()))?
    }

    /// Whether the object is known not to exist.
    pub fn is_absent(&self, address: &Address) -> bool {
        let lacks_it = |store: &Store| store.sync_state == SyncState::Synced && store.get(&address.name).is_none();
        self.peek(address.kind, &address.name.namespace, lacks_it) == Some(true)
    }

    /// Whether there may be objects of `kind` in `namespace`.
    pub fn may_have(&self, kind: Kind, namespace: &str) -> bool {
        let is_empty =
            |store: &Store| store.sync_state == SyncState::Synced && store.within(namespace).next().is_none();
        self.peek(kind, namespace, is_empty) != Some(true)
    }

    /// The objects in `namespace` that `wanted` picks. This wakes nobody later.
    pub fn find(&self, kind: Kind, namespace: &str, wanted: impl Fn(&Name, &View) -> bool) -> Vec<(Name, Cached)> {
        let found = self.peek(kind, namespace, |store| {
            let picked = store.within(namespace).filter(|(name, cached)| wanted(name, &cached.view));
            picked.map(|(name, cached)| (name.clone(), cached.clone())).collect()
        });
        found.unwrap_or_default()
    }

    /// Begins a pass over `canary`. `read` holds what its last pass read, and then what this one does.
    pub fn reader<'a>(&'a self, canary: &Name, read: &'a mut Vec<Dependency>) -> Reader<'a> {
        let (canary, mut inner) = (Arc::new(canary.clone()), self.lock());
        read.drain(..).for_each(|dependency| inner.dependents.remove(dependency, &canary));
        Reader { cache: self, canary, read }
    }

    pub fn watched(&self, kind: Kind, object: &Value) {
        let Some(name) = Name::of(object) else { return };
        let cached = self.cached(kind, object);
        self.change(kind, &name, |store| store.watched(&name, cached));
    }

    /// To be noted before a call whose reply is for the cache.
    pub fn epoch(&self, address: &Address) -> ListEpoch {
        self.peek(address.kind, &address.name.namespace, |store| store.epoch).unwrap_or_default()
    }

    pub fn replied(&self, Address { kind, name }: &Address, object: &Value, asked: ListEpoch) {
        let cached = self.cached(*kind, object);
        self.change(*kind, name, |store| store.replied(name, cached, asked));
    }

    pub fn deleted(&self, kind: Kind, object: &Value) {
        let Some(name) = Name::of(object) else { return };
        self.change(kind, &name, |store| store.deleted(&name, &Version::of(object)));
    }

    /// The API server did not find an object that was `known` before it was asked.
    pub fn vanished(&self, Address { kind, name }: &Address, known: Option<Version>) {
        self.change(*kind, name, |store| known.is_some_and(|known| store.remove(name, &known)));
    }

    pub fn list_began(&self, watch_key: &WatchKey) {
        let mut inner = self.lock();
        let at = self.open(&mut inner, watch_key.clone());
        inner.stores[at].list_began();
    }

    pub fn list_ended(&self, watch_key: &WatchKey) {
        let mut inner = self.lock();
        let at = self.open(&mut inner, watch_key.clone());
        let was_synced = inner.stores[at].sync_state == SyncState::Synced;
        for name in inner.stores[at].list_ended() {
            self.wake_for(&mut inner, at, watch_key.kind, &name, None);
        }
        self.review_coordination(&mut inner);
        if !was_synced {
            inner.dependents.of_store(at).for_each(|reader| self.waker.now(reader));
        }
    }

    /// Notes why the watch of `watch_key` keeps failing, or that it no longer does.
    pub fn watch_broken(&self, watch_key: &WatchKey, reason: Option<String>) {
        let mut inner = self.lock();
        let at = self.open(&mut inner, watch_key.clone());
        if inner.stores[at].broken.is_some() != reason.is_some() {
            inner.stores[at].broken = reason;
            self.review_coordination(&mut inner);
            if PolicyKind::of(watch_key.kind).is_some() {
                // Each of them has read several keys.
                let dependents = BTreeSet::from_iter(inner.dependents.of_store(policies::INDEX));
                dependents.into_iter().for_each(|reader| self.waker.now(reader));
            }
            inner.dependents.of_store(at).for_each(|reader| self.waker.now(reader));
        }
    }

    pub fn cached(&self, kind: Kind, object: &Value) -> Cached {
        let is_ours = || self.scope.shard.as_ref().is_none_or(|shard| shard.holds(&object["metadata"]["labels"]));
        let view = match kind {
            crd::CANARY if !is_ours() => View::Elsewhere(CanarySummary::of(object)),
            crd::ROLLOUT => View::Group(GroupSummary::of(object, is_ours())),
            _ => View::of(kind, object, &self.settings),
        };
        Cached { version: Version::of(object), view: Arc::new(view) }
    }

    fn always_watched(&self) -> impl Iterator<Item = WatchKey> {
        ALWAYS_WATCHED.into_iter().flat_map(|kind| self.scope.watch_keys(kind))
    }

    /// Looks at a shelf without asking for its watch.
    fn peek<T>(&self, kind: Kind, namespace: &str, look: impl FnOnce(&Store) -> T) -> Option<T> {
        let inner = self.lock();
        inner.index.get(&self.scope.watch_key(kind, namespace)).map(|at| look(&inner.stores[*at]))
    }

    fn change(&self, kind: Kind, name: &Name, change: impl FnOnce(&mut Store) -> bool) {
        let mut inner = self.lock();
        let Some(&at) = inner.index.get(&self.scope.watch_key(kind, &name.namespace)) else { return };
        let before = inner.stores[at].get(name).map(|cached| cached.view.clone());
        if change(&mut inner.stores[at]) {
            self.wake_for(&mut inner, at, kind, name, before);
        }
    }

    fn wake_for(&self, inner: &mut Inner, store: usize, kind: Kind, name: &Name, before: Option<Arc<View>>) {
        let after = inner.stores[store].get(name).map(|cached| &cached.view);
        let [was, is] = [before.as_ref(), after].map(|view| view.map(|it| it.indexed_labels(kind)).unwrap_or_default());
        let gained = inner.labels.update(store, name, &was, &is);
        if COORDINATED.contains(&kind) {
            self.coordinate(inner, store, kind, name, before);
        }
        self.index_policy(inner, store, kind, name);
        // No object changes what a reader is told before the first list has ended, and that end wakes them all.
        if inner.stores[store].sync_state == SyncState::Synced {
            let dependencies = gained.into_iter().chain([Dependency::new(store, name)]);
            dependencies
                .flat_map(|dependency| inner.dependents.of(dependency))
                .for_each(|reader| self.waker.now(reader));
        }
        if kind == crd::CANARY {
            self.waker.now(name);
        }
        // The Canary that paused a workload may be gone, and then has read nothing.
        if let Some(holder) = inner.stores[store].get(name).and_then(|cached| cached.view.held_by()) {
            self.waker.now(&Name::new(&name.namespace, holder));
        }
    }

    /// Where the shelf of `watch_key` is. The first call asks for its watch.
    fn open(&self, inner: &mut Inner, watch_key: WatchKey) -> usize {
        *inner.index.entry(watch_key).or_insert_with_key(|watch_key| {
            // The receiver is gone only when the operator is stopping.
            let _ = self.needed.send(watch_key.clone());
            inner.stores.push(Store::default());
            inner.stores.len() - 1
        })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One pass's access to the cache.
pub(crate) struct Reader<'a> {
    cache: &'a Cache,
    canary: Arc<Name>,
    read: &'a mut Vec<Dependency>,
}

impl Reader<'_> {
    /// The object, or `None` if it does not exist. Any change to the answer wakes the Canary.
    pub fn get(&mut self, Address { kind, name }: &Address) -> Result<Option<Cached>, Unknown> {
        let mut inner = self.cache.lock();
        let at = self.cache.open(&mut inner, self.cache.scope.watch_key(*kind, &name.namespace));
        self.note(&mut inner, Dependency::new(at, name));
        let store = &inner.stores[at];
        match store.sync_state {
            SyncState::Listing => Err(store.broken.clone().map_or(Unknown::Listing, Unknown::Blocked)),
            SyncState::Synced => Ok(store.get(name).cloned()),
        }
    }

    /// Why something that was read may be out of date.
    pub fn broken_watch(&self) -> Option<String> {
        let inner = self.cache.lock();
        self.read.iter().find_map(|dependency| inner.stores.get(dependency.store)?.broken.clone())
    }

    fn note(&mut self, inner: &mut Inner, dependency: Dependency) {
        if !self.read.contains(&dependency) {
            self.read.push(dependency);
            inner.dependents.add(dependency, &self.canary);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::work_queue::Wakes;

    const SERVICES: WatchKey = WatchKey { kind: Kind::SERVICE, namespace: None };

    fn listing() -> (Cache, Wakes) {
        let (waker, wakes) = Waker::new();
        let cache = Cache::new(Scope::default(), Settings::default(), None, waker, unbounded_channel().0);
        cache.list_began(&SERVICES);
        (cache, wakes)
    }

    fn reconciler(
        cache: &Cache,
        canary: &str,
        service: &str,
        read: &mut Vec<Dependency>,
    ) -> Result<Option<Cached>, Unknown> {
        let canary = Name::new("shop", canary);
        cache.reader(&canary, read).get(&canary.sibling(Kind::SERVICE, service))
    }

    fn change(cache: &Cache, service: &str, version: u32) {
        let metadata = json!({"namespace": "shop", "name": service, "resourceVersion": version.to_string()});
        cache.watched(Kind::SERVICE, &json!({"metadata": metadata, "spec": {"ports": [{"port": version}]}}));
    }

    fn canaries<const N: usize>(names: [&str; N]) -> [QueueKey; N] {
        names.map(|name| QueueKey::Canary(Name::new("shop", name)))
    }

    #[test]
    fn a_first_list_wakes_its_readers_only_as_it_ends_and_a_later_one_at_once() {
        let (cache, mut wakes) = listing();
        assert_eq!(reconciler(&cache, "web", "web", &mut Vec::new()).unwrap_err(), Unknown::Listing);
        change(&cache, "web", 1);
        assert_eq!(wakes.take(), []);
        cache.list_ended(&SERVICES);
        assert_eq!(wakes.take(), canaries(["web"]));

        cache.list_began(&SERVICES);
        change(&cache, "web", 2);
        assert_eq!(wakes.take(), canaries(["web"]));
    }

    #[test]
    fn a_first_list_that_fails_wakes_its_readers_to_say_why_and_again_once_it_has_ended() {
        let (cache, mut wakes) = listing();
        let mut read = Vec::new();
        reconciler(&cache, "web", "web", &mut read).unwrap_err();
        cache.watch_broken(&SERVICES, Some("forbidden".into()));
        assert_eq!(wakes.take(), canaries(["web"]));
        assert_eq!(reconciler(&cache, "web", "web", &mut read).unwrap_err(), Unknown::Blocked("forbidden".into()));

        change(&cache, "web", 1);
        cache.list_ended(&SERVICES);
        assert_eq!(wakes.take(), canaries(["web"]));
        assert!(reconciler(&cache, "web", "web", &mut read).unwrap().is_some());
    }

    #[test]
    fn a_route_for_the_same_host_is_found_in_another_namespace_and_wakes_the_canary() {
        let (cache, mut wakes) = listing();
        let (canary, mut read) = (Name::new("shop", "web"), Vec::new());
        let rules = json!([{"host": "shop.example.com", "http": {"paths": [{"path": "/"}]}}]);
        let ingress = json!({"metadata": {"namespace": "blog", "name": "a"}, "spec": {"rules": rules}});
        let mut keys = serin_traffic::lookup_keys(Kind::INGRESS, || ingress.clone()).into_iter();
        let key = keys.find(|key| key.ends_with("shop.example.com")).unwrap();
        let lookup = serin_traffic::Lookup { kind: Kind::INGRESS, key, namespace: None };
        cache.list_ended(&WatchKey { kind: Kind::INGRESS, namespace: None });
        assert!(cache.reader(&canary, &mut read).look_up(&lookup).unwrap().is_empty());

        cache.watched(Kind::INGRESS, &ingress);
        assert_eq!(wakes.take(), canaries(["web"]));
        assert_eq!(cache.reader(&canary, &mut read).look_up(&lookup).unwrap()[0].0, Name::new("blog", "a"));
    }

    #[test]
    fn a_change_wakes_those_whose_last_pass_read_it_and_no_other() {
        let (cache, mut wakes) = listing();
        cache.list_ended(&SERVICES);
        let mut read = Vec::new();
        reconciler(&cache, "a", "shared", &mut read).unwrap();
        reconciler(&cache, "b", "shared", &mut Vec::new()).unwrap();
        reconciler(&cache, "c", "other", &mut Vec::new()).unwrap();
        change(&cache, "shared", 1);
        assert_eq!(wakes.take(), canaries(["a", "b"]));

        reconciler(&cache, "a", "other", &mut read).unwrap();
        change(&cache, "shared", 2);
        assert_eq!(wakes.take(), canaries(["b"]));
        change(&cache, "other", 3);
        assert_eq!(wakes.take(), canaries(["a", "c"]));
    }
}
