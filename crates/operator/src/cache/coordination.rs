//! What makes one release wait for others: groups, Freezes, and the cap that `--max-concurrent-releases` sets.
//!
//! These are shared by thousands of Canaries, so reading them records no dependency, and the rules here say whom a
//! change wakes. A Canary with nothing to release is not woken.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serin_api::{
    Kind, crd,
    resources::{CLUSTER_FREEZE, CLUSTER_FREEZE_NAMESPACE},
};
use serin_release::{GroupState, Limits, SlotClaim};
use serin_runtime::{
    Name,
    cache::{Change, Unknown},
};

use super::{Cache, Cached, Reader, State, View};
use crate::queue_key::QueueKey;

/// No release starts until all of these have been listed.
const COORDINATION_KINDS: [Kind; 3] = [crd::CANARY, crd::ROLLOUT, crd::FREEZE];

/// Why a Canary's status may not show a change that this process can see. Its group waits until it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StaleStatus {
    /// The reconciliation that will store it has yet to run.
    NotReconciled,
    /// Its last reconciliation failed.
    WriteFailed,
}

/// A release that may want a slot under the cap for each of its `canaries`.
pub(crate) struct SlotRequest {
    pub key: QueueKey,
    pub arrived: Timestamp,
    pub canaries: Vec<QueueKey>,
}

impl SlotRequest {
    pub fn canary(name: &Name, arrived: Timestamp) -> Self {
        let key = QueueKey::Canary(name.clone());
        Self {
            canaries: vec![key.clone()],
            key,
            arrived,
        }
    }

    pub fn group(name: &Name, group_state: &GroupState, arrived: Timestamp) -> Self {
        Self {
            key: QueueKey::Group(name.clone()),
            arrived,
            canaries: members(name, group_state),
        }
    }
}

fn members(group: &Name, group_state: &GroupState) -> Vec<QueueKey> {
    group_state
        .participant_names()
        .map(|member| QueueKey::Canary(Name::new(&group.namespace, member)))
        .collect()
}

impl Reader<'_> {
    /// The groups in the Canary's namespace, oldest first. Once this succeeds, its freezes are known too.
    pub fn groups(&mut self) -> Result<Vec<(Name, Cached)>, Unknown> {
        let namespace = self.namespace;
        if !self.is_urgent() || self.cache().lock().derived.coordination == Some(Ok(())) {
            return groups(&self.cache().lock(), namespace);
        }
        // A release that is under way has its slot, and so needs no list of all Canaries.
        let mut needed = vec![(crd::ROLLOUT, namespace), (crd::FREEZE, namespace)];
        if self.cache().scope.covers(CLUSTER_FREEZE_NAMESPACE) {
            needed.push((crd::FREEZE, CLUSTER_FREEZE_NAMESPACE));
        }
        let known = Vec::from_iter(
            needed
                .into_iter()
                .map(|(kind, namespace)| self.namespace(kind, namespace)),
        );
        known.into_iter().collect::<Result<(), _>>()?;
        Ok(known_groups(&self.cache().lock(), namespace))
    }
}

impl Cache {
    /// The groups in `namespace`, oldest first.
    pub fn groups(&self, namespace: &str) -> Result<Vec<(Name, Cached)>, Unknown> {
        groups(&self.lock(), namespace)
    }

    /// The freeze in `namespace`. The cap is taken to have room: see [`Self::reserve`].
    pub fn limits(&self, namespace: &str) -> Limits {
        Limits {
            freeze: freeze(&self.lock(), namespace).map(str::to_owned),
            has_no_free_slot: false,
        }
    }

    /// Whether the release would have to wait for a slot.
    pub fn has_no_free_slot(&self, slot_request: &SlotRequest, now: Timestamp) -> bool {
        !admits(&self.lock(), slot_request, now)
    }

    /// Takes the release's slots if they are free for it, and keeps them until [`Self::end_reservation`].
    pub fn reserve(&self, slot_request: SlotRequest, now: Timestamp) -> bool {
        let mut state = self.lock();
        if !admits(&state, &slot_request, now) {
            return false;
        }
        if let Some(limiter) = &mut state.derived.limiter {
            limiter.reserve(slot_request.key, slot_request.canaries);
        }
        true
    }

    /// Ends what [`Self::reserve`] began. From now on, only the status of `key` says whether it has a slot.
    pub fn end_reservation(&self, key: &QueueKey) {
        let mut state = self.lock();
        if state
            .derived
            .limiter
            .as_mut()
            .is_some_and(|limiter| limiter.end_reservation(key))
        {
            // If its write has failed, `key` is next again, and must sit out its backoff.
            next_in_queue(&state)
                .filter(|next| next != key)
                .for_each(|next| state.waker.now(next));
        }
    }

    /// Notes how a reconciliation has left a Canary's status.
    pub fn set_stale_status(&self, canary: &Name, stale_status: Option<StaleStatus>) {
        let mut state = self.lock();
        let before = match stale_status {
            Some(stale_status) => state.derived.stale_statuses.insert(canary.clone(), stale_status),
            None => state.derived.stale_statuses.remove(canary),
        };
        if before.is_some() && before != stale_status {
            wake_where(&state, state.within(crd::ROLLOUT, &canary.namespace), |_| true);
        }
    }

    /// Whether a list is under way that may bring a Canary in `namespace` a revision. One that is refused blocks the
    /// Canaries that need it instead.
    pub fn may_miss_revisions(&self, namespace: &str) -> bool {
        let state = self.lock();
        let watched = state.stores().map(|(watch_key, _)| watch_key.kind);
        let kinds = BTreeSet::from_iter(watched.filter(|kind| brings_revisions(*kind)));
        kinds
            .into_iter()
            .filter_map(|kind| state.store(kind, namespace))
            .any(|store| store.is_listing() && store.blocked().is_none())
    }

    pub fn stale_status(&self, canary: &Name) -> Option<StaleStatus> {
        self.lock().derived.stale_statuses.get(canary).copied()
    }

    /// The slots that are taken and the releases that wait, if there is a cap.
    pub fn slot_counts(&self) -> Option<(usize, usize)> {
        self.lock().derived.limiter.as_ref().map(|limiter| limiter.counts())
    }

    /// The namespaces that have a Freeze.
    pub fn frozen_namespaces(&self) -> BTreeSet<String> {
        self.lock()
            .all(crd::FREEZE)
            .map(|(name, _)| name.namespace.to_string())
            .collect()
    }
}

/// Updates the slots, and wakes whatever a change to an object affects.
pub(super) fn changed(state: &mut State, change: &Change<View>) {
    match change.kind {
        crd::CANARY => canary_changed(state, change),
        crd::ROLLOUT => group_changed(state, change),
        crd::FREEZE => {
            let namespace = change.name.namespace.as_str();
            wake_groups_and_busy_canaries(state, Some(namespace).filter(|it| *it != CLUSTER_FREEZE_NAMESPACE));
            wake_next(state);
        }
        _ => {}
    }
}

fn canary_changed(
    state: &mut State,
    Change {
        name, before, after, ..
    }: &Change<View>,
) {
    let [was_ours, is_ours] = [before, after].map(|view| matches!(view.as_deref(), Some(View::Canary { .. })));
    let [old, new] = [before, after].map(|view| view.as_deref().and_then(View::canary_summary));
    if new.is_some() && old == new && was_ours == is_ours {
        return;
    }
    let is_affected = |view: &View| {
        let mut summaries = [old, new].into_iter().flatten();
        new.is_none()
            || view
                .group()
                .is_some_and(|group| summaries.any(|summary| group.has_member_or_participant(name, summary)))
    };
    wake_where(state, state.within(crd::ROLLOUT, &name.namespace), is_affected);
    let slot_claim = if is_ours {
        new.and_then(|summary| summary.slot_claim)
    } else {
        None
    };
    update_slot_claim(state, QueueKey::from(*name), slot_claim, vec![QueueKey::from(*name)]);
}

fn group_changed(state: &mut State, Change { name, after, .. }: &Change<View>) {
    let key = QueueKey::Group((*name).clone());
    wake_groups_and_busy_canaries(state, Some(&name.namespace));
    state.waker.now(key.clone());
    let ours = after.as_deref().and_then(View::group).filter(|group| group.is_ours);
    match ours.and_then(|group| group.group_state.as_ref().ok()) {
        Some(group_state) => update_slot_claim(state, key, group_state.slot_claim(), members(name, group_state)),
        None => update_slot_claim(state, key, None, Vec::new()),
    }
}

fn update_slot_claim(state: &mut State, key: QueueKey, slot_claim: Option<SlotClaim>, canaries: Vec<QueueKey>) {
    if state
        .derived
        .limiter
        .as_mut()
        .is_some_and(|limiter| limiter.record(&key, slot_claim, canaries))
    {
        wake_next(state);
    }
}

/// Works out again whether all of [`COORDINATION_KINDS`] have been listed, and wakes every Canary and group if that has
/// changed. Called when a list ends or fails.
pub(super) fn update_sync_state(state: &mut State) {
    let stores = state
        .stores()
        .filter(|(watch_key, _)| COORDINATION_KINDS.contains(&watch_key.kind))
        .map(|(_, store)| store);
    let unlisted = Vec::from_iter(stores.filter(|store| !store.is_synced()));
    let coordination = match unlisted.iter().filter_map(|store| store.blocked()).max() {
        Some(reason) => Some(Err(Unknown::Blocked(reason.to_owned()))),
        None if unlisted.is_empty() => Some(Ok(())),
        None => None,
    };
    if state.derived.coordination == coordination {
        return;
    }
    state.derived.coordination = coordination;
    state.derived.stale_statuses = possible_members(state)
        .map(|name| (name.clone(), StaleStatus::NotReconciled))
        .collect();
    wake_where(state, state.all(crd::CANARY).chain(state.all(crd::ROLLOUT)), |_| true);
}

/// The list may have brought a member a revision, which its group must hear of before it goes on.
pub(super) fn reconcile_members_after_list(state: &mut State, kind: Kind) {
    if !brings_revisions(kind) {
        return;
    }
    for name in Vec::from_iter(possible_members(state).cloned()) {
        state.waker.now(QueueKey::Canary(name.clone()));
        state.derived.stale_statuses.insert(name, StaleStatus::NotReconciled);
    }
    wake_where(state, state.all(crd::ROLLOUT), |_| true);
}

fn brings_revisions(kind: Kind) -> bool {
    serin_workload::is_target_kind(kind) || [Kind::CONFIG_MAP, Kind::SECRET].contains(&kind)
}

/// This shard's Canaries that share a namespace with a group.
fn possible_members(state: &State) -> impl Iterator<Item = &Name> {
    let has_groups = |name: &&Name| state.within(crd::ROLLOUT, &name.namespace).next().is_some();
    let ours = state
        .all(crd::CANARY)
        .filter(|(_, cached)| matches!(*cached.view, View::Canary { .. }));
    ours.map(|(name, _)| name).filter(has_groups)
}

fn groups(state: &State, namespace: &str) -> Result<Vec<(Name, Cached)>, Unknown> {
    state.derived.coordination.clone().unwrap_or(Err(Unknown::Listing))?;
    Ok(known_groups(state, namespace))
}

fn known_groups(state: &State, namespace: &str) -> Vec<(Name, Cached)> {
    let mut all = Vec::from_iter(
        state
            .within(crd::ROLLOUT, namespace)
            .map(|(name, it)| (name.clone(), it.clone())),
    );
    all.sort_by_cached_key(|(_, cached)| cached.view.group().map(|group| group.created.clone()));
    all
}

/// Wakes the groups, and the Canaries that have something to release, in one namespace or in all.
fn wake_groups_and_busy_canaries(state: &State, namespace: Option<&str>) {
    let is_affected = |view: &View| {
        view.canary_summary()
            .is_none_or(|summary| !summary.run_summary.is_idle())
    };
    for kind in [crd::CANARY, crd::ROLLOUT] {
        match namespace {
            Some(namespace) => wake_where(state, state.within(kind, namespace), is_affected),
            None => wake_where(state, state.all(kind), is_affected),
        }
    }
}

pub(super) fn wake_where<'a>(
    state: &State,
    objects: impl Iterator<Item = (&'a Name, &'a Cached)>,
    picked: impl Fn(&View) -> bool,
) {
    for (name, cached) in objects.filter(|(_, cached)| picked(&cached.view)) {
        match &*cached.view {
            View::Canary { .. } => state.waker.now(name),
            View::Group(_) => state.waker.now(QueueKey::Group(name.clone())),
            _ => {}
        }
    }
}

/// Wakes the releases that are next for a slot. Those that wait for a release window have a timer of their own.
fn wake_next(state: &State) {
    next_in_queue(state).for_each(|key| state.waker.now(key));
}

fn next_in_queue(state: &State) -> impl Iterator<Item = QueueKey> {
    let limiter = state.derived.limiter.iter();
    limiter.flat_map(|limiter| limiter.next(Timestamp::MIN, |key| is_frozen(state, key)))
}

fn admits(state: &State, SlotRequest { key, arrived, canaries }: &SlotRequest, now: Timestamp) -> bool {
    let Some(limiter) = &state.derived.limiter else {
        return true;
    };
    // Until every Canary has been listed, some slots that are taken would look free.
    state.derived.coordination == Some(Ok(()))
        && limiter.admits(key, *arrived, canaries, now, |key| is_frozen(state, key))
}

fn is_frozen(state: &State, key: &QueueKey) -> bool {
    freeze(state, &key.name().namespace).is_some()
}

fn freeze<'a>(state: &'a State, namespace: &'a str) -> Option<&'a str> {
    let everywhere = state
        .within(crd::FREEZE, CLUSTER_FREEZE_NAMESPACE)
        .filter(|(name, _)| name.name == CLUSTER_FREEZE);
    everywhere
        .chain(state.within(crd::FREEZE, namespace))
        .find_map(|(_, cached)| match &*cached.view {
            View::Freeze(description) => Some(&**description),
            _ => None,
        })
}
