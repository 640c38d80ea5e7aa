//! What ties releases to each other: Rollouts, freezes and the cap.
//!
//! These are shared by thousands of Canaries, so passes read them without a [`Reader`](super::Reader), and the rules
//! here say whom a change wakes. A Canary with nothing to release is left asleep.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use serin_api::{
    Kind, crd,
    resources::{CLUSTER_FREEZE, CLUSTER_FREEZE_NAMESPACE},
};
use serin_release::{GroupState, Limits};

use super::{Cache, Cached, Inner, Unknown, View, store::SyncState};
use crate::{cluster::Name, work_queue::QueueKey};

/// No release is decided on until all of these have been listed.
pub(super) const COORDINATED: [Kind; 3] = [crd::CANARY, crd::ROLLOUT, crd::FREEZE];

/// Why a Canary's status may not show a change that this process can see. No Rollout goes on without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StatusLag {
    /// The pass that will store it is about to come.
    Unvisited,
    /// Its last pass failed.
    Unwritten,
}

/// A release that may want to start.
pub(crate) struct SlotRequest {
    pub key: QueueKey,
    pub arrived: Timestamp,
    pub canaries: Vec<QueueKey>,
}

impl SlotRequest {
    pub fn canary(name: &Name, arrived: Timestamp) -> Self {
        let key = QueueKey::Canary(name.clone());
        Self { canaries: vec![key.clone()], key, arrived }
    }

    pub fn group(name: &Name, group_state: &GroupState, arrived: Timestamp) -> Self {
        Self { key: QueueKey::Group(name.clone()), arrived, canaries: members(name, group_state) }
    }
}

fn members(group: &Name, group_state: &GroupState) -> Vec<QueueKey> {
    group_state.participant_names().map(|member| QueueKey::Canary(Name::new(&group.namespace, member))).collect()
}

impl Cache {
    /// The Rollouts in `namespace`, oldest first.
    pub fn groups(&self, namespace: &str) -> Result<Vec<(Name, Cached)>, Unknown> {
        let inner = self.lock();
        inner.coordination.clone().unwrap_or(Err(Unknown::Listing))?;
        let mut all = Vec::from_iter(self.within(&inner, crd::ROLLOUT, namespace).map(|(a, b)| (a.clone(), b.clone())));
        all.sort_by_cached_key(|(_, cached)| cached.view.group().map(|group| group.created.clone()));
        Ok(all)
    }

    /// The freeze in `namespace`. The cap is taken to have room: see [`Self::enter`].
    pub fn limits(&self, namespace: &str) -> Limits {
        Limits { freeze: self.freeze(&self.lock(), namespace).map(str::to_owned), is_full: false }
    }

    /// Whether it is not the applicant's turn.
    pub fn is_full(&self, slot_request: &SlotRequest, now: Timestamp) -> bool {
        !self.admits(&self.lock(), slot_request, now)
    }

    /// Takes the applicant's places if it is its turn, and keeps them until [`Self::entered`].
    pub fn enter(&self, slot_request: SlotRequest, now: Timestamp) -> bool {
        let mut inner = self.lock();
        let is_admitted = self.admits(&inner, &slot_request, now);
        if let Some(limiter) = inner.limiter.as_mut().filter(|_| is_admitted) {
            limiter.enter(slot_request.key, slot_request.canaries);
        }
        is_admitted
    }

    /// The subject's status now says whether it has a place.
    pub fn entered(&self, key: &QueueKey) {
        let mut inner = self.lock();
        if inner.limiter.as_mut().is_some_and(|limiter| limiter.entered(key)) {
            self.wake_next(&inner);
        }
    }

    /// Notes how a pass has left a Canary's status.
    pub fn set_status_lag(&self, canary: &Name, lag: Option<StatusLag>) {
        let mut inner = self.lock();
        let before = match lag {
            Some(lag) => inner.lags.insert(canary.clone(), lag),
            None => inner.lags.remove(canary),
        };
        if before.is_some() && before != lag {
            self.wake_where(self.within(&inner, crd::ROLLOUT, &canary.namespace), |_| true);
        }
    }

    pub fn lag(&self, canary: &Name) -> Option<StatusLag> {
        self.lock().lags.get(canary).copied()
    }

    /// The places that are taken and the releases that wait, if there is a cap.
    pub fn queue(&self) -> Option<(usize, usize)> {
        self.lock().limiter.as_ref().map(|limiter| limiter.counts())
    }

    /// The namespaces that have a Freeze.
    pub fn frozen(&self) -> BTreeSet<String> {
        self.all(&self.lock(), crd::FREEZE).map(|(name, _)| name.namespace.to_string()).collect()
    }

    /// Follows a change to an object, which was as `before` if that is known.
    pub(super) fn coordinate(&self, inner: &mut Inner, at: usize, kind: Kind, name: &Name, before: Option<Arc<View>>) {
        let after = inner.stores[at].get(name).map(|cached| cached.view.clone());
        let (old, new) =
            (before.as_deref().and_then(View::canary_summary), after.as_deref().and_then(View::canary_summary));
        let (key, slot_claim, canaries) = match (kind, after.as_deref()) {
            (crd::CANARY, _) if new.is_some() && old == new && is_ours(&before) == is_ours(&after) => return,
            (crd::CANARY, _) => {
                let concerns = |view: &View| {
                    let mut summaries = [old, new].into_iter().flatten();
                    new.is_none()
                        || view
                            .group()
                            .is_some_and(|it| summaries.any(|canary_summary| it.concerns(name, canary_summary)))
                };
                self.wake_where(self.within(inner, crd::ROLLOUT, &name.namespace), concerns);
                let key = QueueKey::Canary(name.clone());
                (
                    key.clone(),
                    new.filter(|_| is_ours(&after)).and_then(|canary_summary| canary_summary.slot_claim),
                    vec![key],
                )
            }
            (crd::ROLLOUT, view) => {
                self.wake_concerned(inner, Some(&name.namespace));
                let key = QueueKey::Group(name.clone());
                self.waker.wake(key.clone(), Duration::ZERO);
                let ours = view.and_then(View::group).filter(|group| group.is_ours);
                let group_state = ours.and_then(|group| group.group_state.as_ref().ok());
                (
                    key,
                    group_state.and_then(GroupState::slot_claim),
                    group_state.map(|group_state| members(name, group_state)).unwrap_or_default(),
                )
            }
            _ => {
                self.wake_concerned(inner, Some(name.namespace.as_str()).filter(|it| *it != CLUSTER_FREEZE_NAMESPACE));
                return self.wake_next(inner);
            }
        };
        if inner.limiter.as_mut().is_some_and(|limiter| limiter.file(&key, slot_claim, canaries)) {
            self.wake_next(inner);
        }
    }

    /// Follows the end of a list, or a failure of one.
    pub(super) fn review_coordination(&self, inner: &mut Inner) {
        let watch_keys = COORDINATED.into_iter().flat_map(|kind| self.scope.watch_keys(kind));
        let stores = watch_keys.filter_map(|watch_key| inner.index.get(&watch_key).map(|at| &inner.stores[*at]));
        let unlisted =
            stores.filter(|store| store.sync_state == SyncState::Listing).map(|store| store.broken.clone()).max();
        let known = match unlisted {
            None => Some(Ok(())),
            Some(broken) => broken.map(|reason| Err(Unknown::Blocked(reason))),
        };
        if std::mem::replace(&mut inner.coordination, known) != inner.coordination {
            let has_groups = |name: &Name| self.within(inner, crd::ROLLOUT, &name.namespace).next().is_some();
            let ours = self.all(inner, crd::CANARY).filter(|(_, cached)| matches!(*cached.view, View::Canary { .. }));
            let members = ours.map(|(name, _)| name).filter(|name| has_groups(name));
            inner.lags = members.map(|name| (name.clone(), StatusLag::Unvisited)).collect();
            self.wake_where(self.all(inner, crd::CANARY).chain(self.all(inner, crd::ROLLOUT)), |_| true);
        }
    }

    /// Wakes the Rollouts, and the Canaries that have something to release, in one namespace or in all.
    fn wake_concerned(&self, inner: &Inner, namespace: Option<&str>) {
        let is_concerned =
            |view: &View| view.canary_summary().is_none_or(|canary_summary| !canary_summary.run_summary.is_idle());
        for kind in [crd::CANARY, crd::ROLLOUT] {
            match namespace {
                Some(namespace) => self.wake_where(self.within(inner, kind, namespace), is_concerned),
                None => self.wake_where(self.all(inner, kind), is_concerned),
            }
        }
    }

    fn wake_where<'a>(&self, objects: impl Iterator<Item = (&'a Name, &'a Cached)>, picked: impl Fn(&View) -> bool) {
        for (name, cached) in objects.filter(|(_, cached)| picked(&cached.view)) {
            match &*cached.view {
                View::Canary { .. } => self.waker.now(name),
                View::Group(_) => self.waker.wake(QueueKey::Group(name.clone()), Duration::ZERO),
                _ => {}
            }
        }
    }

    /// Those that wait for a window have a timer of their own.
    fn wake_next(&self, inner: &Inner) {
        let next = inner.limiter.iter().flat_map(|it| it.next(Timestamp::MIN, |it| self.is_frozen(inner, it)));
        next.for_each(|key| self.waker.wake(key, Duration::ZERO));
    }

    fn admits(&self, inner: &Inner, SlotRequest { key, arrived, canaries }: &SlotRequest, now: Timestamp) -> bool {
        let is_frozen = |key: &QueueKey| self.is_frozen(inner, key);
        inner.limiter.as_ref().is_none_or(|limiter| limiter.admits(key, *arrived, canaries, now, is_frozen))
    }

    fn is_frozen(&self, inner: &Inner, key: &QueueKey) -> bool {
        self.freeze(inner, &key.name().namespace).is_some()
    }

    fn freeze<'a>(&self, inner: &'a Inner, namespace: &'a str) -> Option<&'a str> {
        let everywhere = self.within(inner, crd::FREEZE, CLUSTER_FREEZE_NAMESPACE);
        let mut all = everywhere.filter(|(name, _)| name.name == CLUSTER_FREEZE).chain(self.within(
            inner,
            crd::FREEZE,
            namespace,
        ));
        all.find_map(|(_, cached)| if let View::Freeze(words) = &*cached.view { Some(&**words) } else { None })
    }

    fn within<'a>(
        &self,
        inner: &'a Inner,
        kind: Kind,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Name, &'a Cached)> + use<'a> {
        let store = inner.index.get(&self.scope.watch_key(kind, namespace)).map(|at| &inner.stores[*at]);
        store.into_iter().flat_map(move |store| store.within(namespace))
    }

    fn all<'a>(&self, inner: &'a Inner, kind: Kind) -> impl Iterator<Item = (&'a Name, &'a Cached)> + use<'a> {
        inner
            .index
            .iter()
            .filter(move |(watch_key, _)| watch_key.kind == kind)
            .flat_map(|(_, at)| inner.stores[*at].all())
    }
}

fn is_ours(canary: &Option<Arc<View>>) -> bool {
    matches!(canary.as_deref(), Some(View::Canary { .. }))
}
