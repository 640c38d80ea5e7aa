//! The rules of the promises P1 to P3, for a workload with two sides.

use std::{fmt, time::Duration};

use crate::{Pool, Side, TrafficAndPods};

/// How a promise was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Breach<V> {
    /// P1: traffic came before the pods for it.
    TrafficBeforePods {
        /// The percentage that the side was given.
        share: u8,
        /// Its ready pods.
        ready: u32,
        /// The ready pods that the share needs.
        needed: u32,
    },
    /// P1: pods were stopped or replaced before their traffic had drained.
    Undrained {
        /// How long the side had been without traffic; `None` if it still had some.
        quiet_for: Option<Duration>,
    },
    /// P1: too few pods were left serving.
    Dip {
        /// How many are sure to remain.
        left: u32,
        /// How many should.
        needed: u32,
    },
    /// P2: an edit gave this version to pods before anyone had decided on it.
    Unheld(V),
    /// P2: the stable side was given this version, which never passed analysis.
    Unanalysed(V),
    /// P3: the only side with ready pods was stopped.
    LastCopyStopped,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation<V> {
    /// The time of the snapshot that broke it.
    pub at: Duration,
    /// The side that was affected.
    pub side: Side,
    /// What happened to that side.
    pub breach: Breach<V>,
}

impl<V: fmt::Debug> fmt::Display for Violation<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {:?} the {:?} side ", self.at, self.side)?;
        match &self.breach {
            Breach::TrafficBeforePods { share, ready, needed } => {
                write!(f, "got {share}% with {ready} of {needed} needed pods ready (P1)")
            }
            Breach::Undrained { quiet_for: None } => write!(f, "lost pods under traffic (P1)"),
            Breach::Undrained { quiet_for: Some(quiet) } => {
                write!(f, "lost pods only {quiet:?} after its traffic left (P1)")
            }
            Breach::Dip { left, needed } => write!(f, "lost pods, which left {left} of {needed} at work (P1)"),
            Breach::Unheld(version) => write!(f, "got {version:?} straight from an edit (P2)"),
            Breach::Unanalysed(version) => write!(f, "got the unanalysed {version:?} (P2)"),
            Breach::LastCopyStopped => write!(f, "was stopped as the last healthy copy (P3)"),
        }
    }
}

/// Watches one workload for breaches of P1 to P3.
#[derive(Clone, Debug)]
pub struct Monitor<V> {
    drain: Duration,
    last: Option<TrafficAndPods<V>>,
    /// When traffic last left each side, by `Side as usize`.
    traffic_left: [Option<Duration>; 2],
    /// Versions that passed analysis, or that the stable side has served.
    promotable: Vec<V>,
    /// Initialization has begun to move traffic.
    stable_has_served: bool,
    /// Initialization has moved all of it.
    is_initialized: bool,
    /// The pods that all of the traffic needs, if that is not the candidate's own size.
    full_size: Option<u32>,
}

impl<V: Clone + PartialEq> Monitor<V> {
    /// A monitor that expects pods to outlive their traffic by `drain`.
    pub fn new(drain: Duration) -> Self {
        Self {
            drain,
            last: None,
            traffic_left: [None; 2],
            promotable: Vec::new(),
            stable_has_served: false,
            is_initialized: false,
            full_size: None,
        }
    }

    /// Notes that `version` passed its analysis, or was allowed to skip it.
    pub fn passed(&mut self, version: V) {
        if !self.promotable.contains(&version) {
            self.promotable.push(version);
        }
    }

    /// From now on judges the candidate's share and a pool against `pods`, or with `None` the candidate against its own
    /// size again.
    ///
    /// Under an autoscaler or a ceiling it is sized for its share, so its own size says nothing of the load.
    pub fn set_full_size(&mut self, pods: Option<u32>) {
        self.full_size = pods;
    }

    /// Judges the change from the last snapshot. The first snapshot is taken as given.
    #[must_use]
    pub fn observe(&mut self, now: TrafficAndPods<V>) -> Vec<Violation<V>> {
        let mut violations = Vec::new();
        if let Some(before) = &self.last {
            for side in Side::BOTH {
                let breaches = [
                    self.pods_come_first(before, &now, side),
                    self.traffic_drains_first(before, &now, side),
                    self.pool_keeps_its_size(before, &now, side),
                    self.only_the_analysed_is_promoted(before, &now, side),
                    self.last_copy_stays(before, &now, side),
                ];
                let violation = |breach| Violation {
                    at: now.at,
                    side,
                    breach,
                };
                violations.extend(breaches.into_iter().flatten().map(violation));
            }
        }
        self.accept(now);
        violations
    }

    /// Records a change that is not the operator's doing, such as a deleted primary.
    pub fn accept(&mut self, now: TrafficAndPods<V>) {
        for side in Side::BOTH {
            let had_traffic = self.last.as_ref().is_some_and(|last| last.has_traffic(side));
            if had_traffic && !now.has_traffic(side) {
                self.traffic_left[side as usize] = Some(now.at);
            }
        }
        if now.has_traffic(Side::Stable) {
            self.stable_has_served = true;
            self.is_initialized |= self.last.is_none() || !now.has_traffic(Side::Candidate);
            if let Some(version) = &now.stable.version {
                self.passed(version.clone());
            }
        }
        self.last = Some(now);
    }

    fn pods_come_first(&self, before: &TrafficAndPods<V>, now: &TrafficAndPods<V>, side: Side) -> Option<Breach<V>> {
        let share = if now.pool.is_some() {
            return None;
        } else if now.service == Some(side) && before.service != Some(side) {
            100
        } else if now.share(side) > before.share(side) {
            now.share(side)
        } else {
            return None;
        };
        let pods = now.pods(side);
        let taken_back = side == Side::Stable && self.is_initialized;
        let size = match side {
            Side::Candidate => self.full_size.unwrap_or(pods.wanted),
            Side::Stable => pods.wanted,
        };
        let needed = if taken_back { 1 } else { pods_for(share, size) };
        // Traffic that is badly served where it is may go to a side that serves it no worse.
        let other = now.pods(side.other());
        let elsewhere = other.ready.min(other.wanted);
        let needed = if share == 100 || elsewhere == 0 {
            needed.min(elsewhere)
        } else {
            needed
        };
        let ready = pods.ready;
        (ready < needed).then_some(Breach::TrafficBeforePods { share, ready, needed })
    }

    fn traffic_drains_first(
        &self,
        before: &TrafficAndPods<V>,
        now: &TrafficAndPods<V>,
        side: Side,
    ) -> Option<Breach<V>> {
        let left = self.pods_left(before, now, side)?;
        let is_only_scaled_down = before.pods(side).version == now.pods(side).version && left > 0;
        let needs_no_drain = match (now.pool, side) {
            (None, Side::Stable) => left >= pods_for(now.share(side), now.stable.wanted),
            (None, Side::Candidate) => false,
            (Some(_), Side::Stable) => true,
            (Some(Pool::Endpoints), Side::Candidate) => is_only_scaled_down,
            (Some(Pool::Workers), Side::Candidate) => {
                is_only_scaled_down
                    || now.candidate.wanted == 0
                    || self.full_size.is_some_and(|pods| now.stable.ready >= pods)
            }
        };
        if needs_no_drain {
            return None;
        }
        let quiet_for = if now.has_traffic(side) {
            None
        } else if before.has_traffic(side) {
            Some(Duration::ZERO)
        } else {
            Some(now.at.saturating_sub(self.traffic_left[side as usize]?))
        };
        quiet_for
            .is_none_or(|quiet| quiet < self.drain)
            .then_some(Breach::Undrained { quiet_for })
    }

    fn pool_keeps_its_size(
        &self,
        before: &TrafficAndPods<V>,
        now: &TrafficAndPods<V>,
        side: Side,
    ) -> Option<Breach<V>> {
        before.pool?;
        let serving = |snapshot: &TrafficAndPods<V>, side| {
            let pods = snapshot.pods(side);
            if snapshot.has_traffic(side) {
                pods.ready.min(pods.wanted)
            } else {
                0
            }
        };
        let stays = serving(now, side).min(self.pods_left(before, now, side).unwrap_or(u32::MAX));
        let (left, needed) = (stays + serving(now, side.other()), self.full_size?);
        (stays < serving(before, side) && left < needed).then_some(Breach::Dip { left, needed })
    }

    fn only_the_analysed_is_promoted(
        &self,
        before: &TrafficAndPods<V>,
        now: &TrafficAndPods<V>,
        side: Side,
    ) -> Option<Breach<V>> {
        let version = now.stable.version.as_ref()?;
        let changed = side == Side::Stable && before.stable.version != now.stable.version;
        (changed && self.stable_has_served && !self.promotable.contains(version))
            .then(|| Breach::Unanalysed(version.clone()))
    }

    fn last_copy_stays(&self, before: &TrafficAndPods<V>, now: &TrafficAndPods<V>, side: Side) -> Option<Breach<V>> {
        let other = now.pods(side.other());
        let other_serves = other.ready > 0 && other.wanted > 0;
        (self.pods_left(before, now, side)? == 0 && !other_serves).then_some(Breach::LastCopyStopped)
    }

    /// If ready pods of `side` were just told to stop, how many pods are sure to remain.
    fn pods_left(&self, before: &TrafficAndPods<V>, now: &TrafficAndPods<V>, side: Side) -> Option<u32> {
        let (old, new) = (before.pods(side), now.pods(side));
        // Until initialization moves traffic, an edit to the target is an ordinary rollout.
        let managed = side == Side::Stable || self.stable_has_served;
        if old.ready == 0 || old.wanted == 0 {
            None
        } else if old.version != new.version && managed {
            let left = new.guaranteed.min(new.wanted);
            // A stable side that is already at its strategy's minimum loses no pod to an update.
            (side == Side::Candidate || left < old.ready).then_some(left)
        } else {
            (new.wanted < old.wanted).then_some(new.wanted)
        }
    }
}

/// The pods needed to carry `share` percent of what `size` pods carry. Any traffic at all needs one.
fn pods_for(share: u8, size: u32) -> u32 {
    size.saturating_mul(share.into()).div_ceil(100).max(1)
}
