//! The runtime's cache, with serin's views of objects and serin's own indexes.

mod coordination;
mod packed_json;
mod policies;
mod reader;
mod summaries;
mod view;

use std::{collections::BTreeMap, num::NonZeroUsize, ops::Deref, sync::Arc};

use serde_json::Value;
use serin_api::{Kind, LabelMap, crd};
use serin_release::{ConcurrencyLimiter, SlotClaim};
use serin_runtime::{
    ErrorClass, Name, Scope, WatchKey,
    cache::{Change, Dependency, Indexer, Needs, Unknown},
    watch,
};
use serin_workload::{
    Settings,
    config::Source,
    protections::{PolicyKind, policy_kinds},
};

pub(crate) use self::{
    coordination::{SlotRequest, StaleStatus},
    packed_json::PackedJson,
    policies::policy,
    reader::Reader,
    summaries::{CanarySummary, GroupSummary, RELEASE_FINALIZER},
    view::View,
};
use crate::{
    queue_key::{QueueKey, Waker},
    shard::Shard,
};

pub(crate) const ALWAYS_WATCHED: [Kind; 5] = [crd::CANARY, Kind::DEPLOYMENT, Kind::SERVICE, crd::ROLLOUT, crd::FREEZE];

pub(crate) type Cached = serin_runtime::cache::Cached<View>;
pub(crate) type ApiClient<'a> = serin_runtime::ApiClient<'a, Views>;
pub(crate) type Handle = serin_runtime::Handle<Views>;
type State = serin_runtime::cache::State<Views>;

/// The runtime's cache, and serin's own queries.
pub(crate) struct Cache(pub Arc<serin_runtime::cache::Cache<Views>>);

impl Deref for Cache {
    type Target = serin_runtime::cache::Cache<Views>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Makes the [`View`] of each object.
pub(crate) struct Views {
    pub settings: Settings,
    pub shard: Option<Shard>,
}

/// What is derived from the stores.
#[derive(Default)]
pub(crate) struct Indexes {
    policies: policies::Index,
    /// Whether the kinds that tie releases together can be relied on, once that is known.
    coordination: Option<Result<(), Unknown>>,
    limiter: Option<ConcurrencyLimiter<QueueKey>>,
    stale_statuses: BTreeMap<Name, StaleStatus>,
}

impl Cache {
    /// `cap` is the most Canaries that may release at once.
    pub fn new(scope: Scope, views: Views, cap: Option<NonZeroUsize>, waker: Waker) -> (Self, Needs) {
        let indexes = Indexes {
            limiter: cap.map(ConcurrencyLimiter::new),
            ..Indexes::default()
        };
        let (cache, needs) = serin_runtime::cache::Cache::new(views, indexes, scope, waker);
        // Only an object itself can show that a Canary which was deleted while we were down still holds it.
        let held = serin_workload::with_pod_template().filter(|kind| {
            let properties = serin_workload::of(*kind).properties();
            properties.is_built_in && properties.takes_hold_marks
        });
        for kind in ALWAYS_WATCHED
            .into_iter()
            .chain(held.map(|kind| kind.object_kind()))
            .chain([Kind::HPA])
            .chain(policy_kinds().map(|it| it.kind))
        {
            cache.watch(kind);
        }
        (Self(Arc::new(cache)), needs)
    }

    /// Begins a reconciliation of `canary`. `read` holds what its last one read, and then what this one does.
    pub fn reader<'a>(&'a self, canary: &'a Name, read: &'a mut Vec<Dependency>) -> Reader<'a> {
        Reader::new(self.0.reader(canary.into(), read), &canary.namespace)
    }

    /// Whether the kinds that every Canary needs have been listed, and are being watched.
    pub fn is_ready(&self) -> bool {
        let state = self.lock();
        let mut needed = state
            .stores()
            .filter(|(watch_key, _)| ALWAYS_WATCHED.contains(&watch_key.kind));
        needed.all(|(_, store)| store.is_synced() && store.failure().is_none())
    }

    /// Whether `kind` is watched in `namespace` and has yet to be listed, so that `find` may miss objects.
    pub fn is_incomplete(&self, kind: Kind, namespace: &str) -> bool {
        self.lock()
            .store(kind, namespace)
            .is_some_and(|store| !store.is_synced())
    }

    /// Whether some kind is being listed for the first time.
    pub fn is_listing(&self) -> bool {
        self.lock()
            .stores()
            .any(|(_, store)| store.known() == Err(Unknown::Listing))
    }

    /// Why each kind that is needed cannot be watched.
    pub fn blocked_watches(&self) -> Vec<String> {
        self.lock()
            .stores()
            .filter_map(|(_, store)| Some(store.blocked()?.to_owned()))
            .collect()
    }

    /// Why each watch keeps failing, unless a person has to install a CRD or grant a permission first.
    pub fn failing_watches(&self) -> Vec<String> {
        let state = self.lock();
        let failures = state.stores().filter_map(|(_, store)| store.failure());
        failures
            .filter(|it| it.class != ErrorClass::Blocked)
            .map(|it| it.reason.clone())
            .collect()
    }

    /// Each resource that is watched, and whether all of its watches have listed it and are working.
    pub fn watch_health(&self) -> Vec<(String, bool)> {
        let mut health = BTreeMap::new();
        for (watch_key, store) in self.lock().stores() {
            *health.entry(watch_key.kind.resource()).or_insert(true) &= store.is_synced() && store.failure().is_none();
        }
        health.into_iter().collect()
    }

    /// Whether a release of `key` is under way, and so may have to be rolled back at any moment.
    pub fn is_releasing(&self, key: &QueueKey) -> bool {
        let kind = if let QueueKey::Canary(_) = key {
            crd::CANARY
        } else {
            crd::ROLLOUT
        };
        let (state, name) = (self.lock(), key.name());
        state
            .store(kind, &name.namespace)
            .and_then(|store| store.get(name))
            .is_some_and(|it| is_releasing(&it.view))
    }

    /// Wakes each Canary and group whose release is under way.
    pub fn wake_releasing(&self) {
        let state = self.lock();
        coordination::wake_where(
            &state,
            state.all(crd::CANARY).chain(state.all(crd::ROLLOUT)),
            is_releasing,
        );
    }

    /// Wakes each deleted Canary that still holds an object.
    pub fn wake_deleted_holders(&self) {
        let state = self.lock();
        for (name, cached) in state.stores().flat_map(|(_, store)| store.all()) {
            let Some(holder) = cached.view.held_by() else { continue };
            let holder = Name::new(&name.namespace, holder);
            let canaries = state.store(crd::CANARY, &name.namespace);
            if canaries.is_none_or(|store| store.get(&holder).is_none()) {
                state.waker.now(&holder);
            }
        }
    }
}

fn is_releasing(view: &View) -> bool {
    match view {
        View::Canary { canary_summary, .. } => canary_summary.slot_claim == Some(SlotClaim::Held),
        View::Group(group) => group.group_state.as_ref().is_ok_and(|state| state.is_under_way()),
        _ => false,
    }
}

/// How serin's kinds are watched.
pub(crate) fn watch_config(rediscover: Arc<tokio::sync::Notify>) -> watch::Config {
    let optional_policies = policy_kinds().filter(|it| it.is_optional).map(|it| it.kind);
    watch::Config {
        // Their content is read only for a Canary that tracks it.
        metadata_only: vec![Kind::CONFIG_MAP, Kind::SECRET],
        optional: optional_policies.chain(serin_traffic::optional_kinds()).collect(),
        // A dry run comes before the CRDs, and no release must stop because one was deleted.
        empty_without_crd: vec![crd::ROLLOUT, crd::FREEZE],
        rediscover,
    }
}

impl Indexer for Views {
    type Key = QueueKey;
    type View = View;
    type Derived = Indexes;

    fn view(&self, kind: Kind, object: &Value) -> View {
        let is_ours = || {
            self.shard
                .as_ref()
                .is_none_or(|shard| shard.matches(&object["metadata"]["labels"]))
        };
        match kind {
            crd::CANARY if !is_ours() => View::OtherShardsCanary(CanarySummary::of(object)),
            crd::ROLLOUT => View::Group(GroupSummary::of(object, is_ours())),
            _ => View::of(kind, object, &self.settings),
        }
    }

    /// A cluster may have a hundred Secrets for each one that a Canary uses.
    fn is_partial(kind: Kind) -> bool {
        matches!(kind, Kind::CONFIG_MAP | Kind::SECRET)
    }

    fn always_keeps(view: &View) -> bool {
        view.claim().is_some()
    }

    /// The statuses name the config that is wanted.
    fn has_wanted_all(state: &State, watch_key: &WatchKey) -> bool {
        let canaries = state.store(crd::CANARY, watch_key.namespace.as_deref().unwrap_or_default());
        canaries.is_none_or(|store| store.is_synced())
    }

    fn labels(kind: Kind, view: &View) -> LabelMap {
        view.indexed_labels(kind)
    }

    fn spans_namespaces(label: &str) -> bool {
        View::is_in_any_namespace(label)
    }

    fn changed(state: &mut State, change: Change<'_, View>) {
        coordination::changed(state, &change);
        policies::changed(state, &change);
        if change.kind == crd::CANARY {
            state.waker.now(change.name);
            want_tracked_config(state, &change);
        }
        // The Canary that paused a workload may be gone, and then has read nothing.
        if let Some(holder) = change.after.as_deref().and_then(View::held_by) {
            state.waker.now(&Name::new(&change.name.namespace, holder));
        }
    }

    fn listed(state: &mut State, kind: Kind) {
        coordination::update_sync_state(state);
        coordination::reconcile_members_after_list(state, kind);
    }

    fn blocked_changed(state: &mut State, kind: Kind) {
        coordination::update_sync_state(state);
        coordination::reconcile_members_after_list(state, kind);
        if PolicyKind::of(kind).is_some() {
            state.wake_all_readers_of_derived();
        }
    }
}

/// Has the lists of ConfigMaps and Secrets, which come after that of Canaries, keep those that a status names.
fn want_tracked_config(state: &mut State, change: &Change<View>) {
    if change.is_synced {
        return;
    }
    let Some(canary) = change.after.as_deref().and_then(View::compact).map(PackedJson::parse) else {
        return;
    };
    let tracked = canary["status"]["trackedConfigs"].as_object().into_iter().flatten();
    for source in tracked.filter_map(|(key, _)| Source::of_key(key)) {
        state.want(source.kind(), &Name::new(&change.name.namespace, &source.name));
    }
}

/// An empty cache for the whole cluster.
#[cfg(test)]
pub(crate) fn for_test() -> (Cache, serin_runtime::work_queue::Wakes<QueueKey>) {
    let (waker, wakes) = Waker::new();
    let (cache, _) = Cache::new(
        Scope::default(),
        Views {
            settings: Settings::default(),
            shard: None,
        },
        None,
        waker,
    );
    (cache, wakes)
}
