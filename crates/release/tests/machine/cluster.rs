//! The cluster: two Deployments, a route and the main Service, watched by the monitors of the promises
//! P1 to P3 (see `docs/architecture.md`).

use std::time::Duration;

use serin_api::{Candidate, Hold, Percent, Revision, Rules, Side, Sizing, Split, Stable, Template};
use serin_promises::{self as promises, Breach, Monitor, Pods, TrafficAndPods};
use serin_release::{Checksums, DesiredHold, DesiredSize, DesiredStable, DesiredState, Part, PrimaryChange};

use crate::{
    autoscaler::Autoscaler,
    deployment::{Deployment, RolloutBehaviour, Time},
    vault::SecretStore,
};

pub fn v(number: u32) -> Revision {
    Revision::stored(format!("v{number}"))
}

pub fn config(number: u32) -> Revision {
    Revision::stored(format!("c{number}"))
}

/// What decides the workload's size.
#[derive(Clone, Debug)]
pub enum Kind {
    Replicas,
    Scaled(Autoscaler),
    /// One pod on each of [`Cluster::replicas`] nodes, and no way to hold them.
    DaemonSet,
    Service,
}

/// One write that a [`DesiredState`] can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    Route,
    Service,
    Stable,
    Reserve,
    /// The candidate's size, together with its autoscaler's bounds.
    Size,
    Hold,
    History,
    /// The candidate's template, in a hand-back.
    Revert,
}

impl WriteKind {
    pub const ALL: [Self; 8] = [
        Self::Route,
        Self::Service,
        Self::Stable,
        Self::Reserve,
        Self::Size,
        Self::Hold,
        Self::History,
        Self::Revert,
    ];

    pub fn is_made_by(self, part: Part) -> bool {
        match part {
            Part::Routes(_) => self == Self::Route,
            Part::Services(_) => self == Self::Service,
            Part::HandedBackTraffic => matches!(self, Self::Route | Self::Service),
            Part::Primary(PrimaryChange::Revision { .. } | PrimaryChange::Delete) => self == Self::Stable,
            Part::Primary(PrimaryChange::Grow) | Part::PrimaryAutoscaler => self == Self::Reserve,
            Part::Target => matches!(self, Self::Size | Self::Hold),
            Part::History => self == Self::History,
            Part::Revert => self == Self::Revert,
            _ => false,
        }
    }
}

pub struct Cluster {
    pub now: Time,
    pub behaviour: RolloutBehaviour,
    /// The replica count in the user's manifest.
    pub replicas: u32,
    pub kind: Kind,
    pub lacks: Option<String>,
    pub stable: Option<Deployment>,
    pub candidate: Option<Deployment>,
    /// The candidate's weight, once there is a route.
    pub routed: Option<Percent>,
    pub service: Side,
    /// A digest that the target's template has taken on with no edit, as through a new server default.
    pub changed_digest: Option<Revision>,
    pub monitor: Monitor<Revision>,
    /// Whether someone else has edited the route, and serin has not written it since.
    pub drifted: bool,
    /// Whether the user has asked for a release to go on past a dead stable side, which waives P1 and P3.
    pub waives_p1_and_p3: bool,
    /// Whether the candidate's pods were last asked for by the user.
    pub scaled_by_user: bool,
    /// Whether the stable side has ever had traffic.
    pub adopted: bool,
    pub secret_store: SecretStore,
    config: Option<Revision>,
    weights: bool,
    /// Until when new pods do not start, by `Side as usize`.
    stuck_until: [Time; 2],
    uid: u32,
    own_write: bool,
    /// Whether serin has held this target, and so is responsible for what an edit does to its traffic.
    has_been_held: bool,
}

impl Cluster {
    /// A cluster in which the user's own workload serves `v1`.
    pub fn new(rules: &Rules, behaviour: RolloutBehaviour, replicas: u32) -> Self {
        let now = 100;
        let mut target = Deployment::new(v(1), replicas, 0);
        target.sync(now / 2, behaviour, 0);
        let mut cluster = Self {
            now,
            behaviour,
            replicas,
            kind: Kind::Replicas,
            lacks: None,
            adopted: false,
            scaled_by_user: true,
            secret_store: SecretStore::default(),
            config: None,
            stable: None,
            candidate: Some(target),
            routed: None,
            service: Side::Candidate,
            changed_digest: None,
            monitor: Monitor::new(rules.lag.drain),
            drifted: false,
            waives_p1_and_p3: false,
            weights: rules.weights,
            stuck_until: [0; 2],
            uid: 0,
            own_write: false,
            has_been_held: false,
        };
        cluster.accept_external_change();
        cluster
    }

    pub fn tick(&mut self) {
        self.now += 1;
        self.autoscale();
        for side in [Side::Stable, Side::Candidate] {
            let (now, behaviour, stuck_until) = (self.now, self.behaviour, self.stuck_until[side as usize]);
            if let Some(deployment) = self.side(side) {
                deployment.sync(now, behaviour, stuck_until);
            }
        }
        self.break_revoked_pods();
    }

    fn break_revoked_pods(&mut self) {
        for deployment in [&mut self.stable, &mut self.candidate].into_iter().flatten() {
            deployment.break_pods(|revision| self.secret_store.is_revoked(revision));
        }
        self.accept_external_change();
    }

    /// Pods start with these Secrets, and no other config, from the outset.
    pub fn start_with_secrets(&mut self, secrets: Checksums) {
        self.secret_store.current = secrets;
        self.secret_store.register_template(&v(1));
        self.start_with_config(self.secret_store.digest());
    }

    /// The user changes a Secret.
    pub fn set_secret(&mut self, key: &str, content: u32) {
        self.secret_store.current.insert(key.into(), content.to_string());
        for template in self
            .candidate
            .iter()
            .flat_map(|target| [&target.template, target.version()])
        {
            self.secret_store.register_template(template);
        }
        self.set_config(self.secret_store.digest());
    }

    /// That content of the Secret stops working.
    pub fn revoke(&mut self, key: &str, content: u32) {
        self.secret_store.revoked.push((key.into(), content.to_string()));
        self.break_revoked_pods();
    }

    fn autoscale(&mut self) {
        let Kind::Scaled(scaler) = self.kind.clone() else {
            return;
        };
        let now = self.now;
        for side in [Side::Stable, Side::Candidate] {
            let share = self.snapshot().share(monitor_side(side));
            let size = scaler.wants(side, u32::from(share).into());
            // The stable side gets its autoscaler with its traffic, and none starts a workload from zero.
            let active = side == Side::Candidate || self.adopted;
            if let Some(it) = self.side(side).filter(|it| active && it.size > 0 && it.size != size) {
                it.write(now, |it| it.size = size);
                self.own_write &= side == Side::Stable;
            }
        }
    }

    pub fn autoscaler(&mut self) -> Option<&mut Autoscaler> {
        if let Kind::Scaled(scaler) = &mut self.kind {
            Some(scaler)
        } else {
            None
        }
    }

    pub fn size(&self, side: Side) -> u32 {
        self.snapshot().pods(monitor_side(side)).wanted
    }

    /// What the user has applied.
    pub fn revision(&self) -> Revision {
        self.candidate.as_ref().unwrap().revision()
    }

    /// The user changes the config that the target refers to.
    pub fn set_config(&mut self, config: Revision) {
        self.config = Some(config);
        if let Some(target) = &mut self.candidate {
            target.config = self.config.clone();
        }
    }

    /// Pods start with `config` from the outset.
    pub fn start_with_config(&mut self, config: Revision) {
        self.set_config(config);
        let target = self.candidate.as_mut().unwrap();
        target.delete_pods();
        target.sync(self.now / 2, self.behaviour, 0);
    }

    /// The finalizer removes the stable side, which must drop nothing if the traffic was `handed_back`.
    pub fn remove_stable_side(&mut self, handed_back: bool) {
        self.stable = None;
        let violations = self.monitor.observe(self.snapshot());
        if handed_back && self.adopted && self.candidate.is_some() {
            assert_eq!(violations, [], "the stable side went too early");
            assert!(self.matches(Split::HandedBack), "the traffic was not handed back");
        }
        // Whatever follows is the user's own rollout.
        (self.waives_p1_and_p3, self.has_been_held) = (true, false);
    }

    fn side(&mut self, side: Side) -> Option<&mut Deployment> {
        match side {
            Side::Stable => self.stable.as_mut(),
            Side::Candidate => self.candidate.as_mut(),
        }
    }

    /// The user applies a template, and creates the target if it is gone.
    pub fn edit(&mut self, template: Revision) {
        (self.own_write, self.changed_digest) = (false, None);
        self.secret_store.register_template(&template);
        match &mut self.candidate {
            Some(target) => target.write(self.now, |target| target.template = template),
            None => {
                (self.candidate, self.scaled_by_user) = (Some(Deployment::new(template, self.replicas, self.now)), true)
            }
        }
        self.candidate.as_mut().unwrap().config = self.config.clone();
        let mut violations = self.monitor.observe(self.snapshot());
        // Users may stop pods that have no traffic. Only the hold keeps an edit from those that have.
        violations.retain(|found| self.has_been_held && found.breach != Breach::LastCopyStopped);
        assert_eq!(violations, [], "an edit reached pods that serve");
    }

    /// The user sets the target's replica count.
    pub fn scale(&mut self, size: u32) {
        if let Some(target) = self.candidate.as_mut().filter(|target| target.size != size) {
            target.write(self.now, |target| target.size = size);
            // The user asked for these pods to go, so the monitor must not blame serin for stopping them.
            if size == 0 {
                target.delete_pods();
            }
            (self.own_write, self.scaled_by_user) = (false, true);
        }
        self.accept_external_change();
    }

    pub fn delete_target(&mut self) {
        (self.candidate, self.has_been_held) = (None, false);
        self.uid += 1;
        self.accept_external_change();
    }

    pub fn crash_pods(&mut self, side: Side, pods: usize, until: Time) {
        if let Some(deployment) = self.side(side) {
            deployment.crash(pods, until);
        }
        self.accept_external_change();
    }

    /// The side's new pods do not start before `until`.
    pub fn block_new_pods_until(&mut self, side: Side, until: Time) {
        self.stuck_until[side as usize] = until;
    }

    pub fn heal(&mut self, side: Side) {
        self.block_new_pods_until(side, 0);
        let now = self.now;
        if let Some(deployment) = self.side(side) {
            deployment.heal(now);
        }
        self.accept_external_change();
    }

    /// Someone else edits the route.
    pub fn drift(&mut self, weight: Percent) {
        self.routed = self.routed.map(|_| weight);
        self.drifted = true;
        // serin is not responsible for traffic that it did not send.
        self.has_been_held &= self.candidate.as_ref().is_some_and(|target| target.hold.is_some());
        self.accept_external_change();
    }

    pub fn matches(&self, split: Split) -> bool {
        let desired = DesiredState {
            split: Some(split),
            ..DesiredState::default()
        };
        !self.differs(&desired, WriteKind::Route) && !self.differs(&desired, WriteKind::Service)
    }

    pub fn differs(&self, desired: &DesiredState, write_kind: WriteKind) -> bool {
        let target = self.candidate.as_ref();
        match write_kind {
            WriteKind::Route => desired
                .split
                .is_some_and(|split| self.weights && self.routed != Some(weight(split))),
            WriteKind::Service => desired.split.is_some_and(|split| self.service != selected(split)),
            WriteKind::Stable => match &desired.stable {
                DesiredStable::Leave => false,
                DesiredStable::Gone => unreachable!("this cluster has no workers"),
                DesiredStable::Exist { .. } => self.stable.is_none(),
                DesiredStable::Rotate { revision, .. } => {
                    self.stable.as_ref().is_some_and(|it| it.template != *revision)
                }
                DesiredStable::Run { revision, .. } => {
                    self.stable.as_ref().is_none_or(|stable| stable.template != *revision)
                }
            },
            WriteKind::Reserve => {
                matches!(&self.kind, Kind::Scaled(scaler) if scaler.reserve != desired.reserve)
                    || self.stable.as_ref().is_some_and(|stable| stable.size < desired.reserve)
            }
            WriteKind::Size => {
                matches!(&self.kind, Kind::Scaled(scaler) if scaler.candidate_bounds != scaler.candidate_bounds_after(desired))
                    || target.is_some_and(|target| target.size != self.candidate_size_after(desired, target.size))
            }
            WriteKind::Hold if matches!(self.kind, Kind::DaemonSet) => false,
            WriteKind::Hold => target.is_some_and(|target| match &desired.hold {
                DesiredHold::Leave => false,
                DesiredHold::On(revision) => target.hold.as_ref() != Some(revision),
                DesiredHold::Lift => target.hold.is_some(),
            }),
            WriteKind::History | WriteKind::Revert => false,
        }
    }

    /// The size of a candidate of `size` once `desired` is applied.
    fn candidate_size_after(&self, desired: &DesiredState, size: u32) -> u32 {
        match (desired.size, &self.kind) {
            (DesiredSize::Leave | DesiredSize::Idle | DesiredSize::Free, _) | (_, Kind::Service) => size,
            (DesiredSize::Zero, _) => 0,
            (DesiredSize::Exactly(share), _) => share,
            (DesiredSize::AtLeast(_), Kind::DaemonSet) => self.replicas,
            (DesiredSize::AtLeast(floor), _) => size.max(floor).min(desired.ceiling.unwrap_or(u32::MAX)),
        }
    }

    /// Makes one write of the operator's, which must change something, and checks P1 to P3.
    pub fn write(&mut self, desired: &DesiredState, write_kind: WriteKind) {
        let now = self.now;
        self.drifted &= write_kind != WriteKind::Route;
        match (write_kind, &desired.stable) {
            (WriteKind::Route, _) => self.routed = desired.split.map(weight),
            (WriteKind::Service, _) => self.service = selected(desired.split.unwrap()),
            (WriteKind::Stable, DesiredStable::Exist { revision, size } | DesiredStable::Run { revision, size }) => {
                let scaled = self.stable.as_ref().filter(|_| matches!(self.kind, Kind::Scaled(_)));
                let size = scaled.map_or(*size, |stable| stable.size);
                let stable = self
                    .stable
                    .get_or_insert_with(|| Deployment::new(revision.clone(), 0, now));
                stable.write(now, |it| {
                    (it.template, it.size, it.surges) = (revision.clone(), size, false)
                });
            }
            (WriteKind::Stable, DesiredStable::Rotate { revision, .. }) => {
                let stable = self.stable.as_mut().unwrap();
                stable.write(now, |it| {
                    (it.template, it.surges) = (revision.clone(), it.ready(now) > 0)
                });
            }
            (WriteKind::Reserve, _) => {
                self.autoscaler().unwrap().reserve = desired.reserve;
                if let Some(stable) = self.stable.as_mut().filter(|stable| stable.size < desired.reserve) {
                    stable.write(now, |it| it.size = desired.reserve);
                }
            }
            (WriteKind::Size, _) => {
                if let Some(scaler) = self.autoscaler() {
                    scaler.candidate_bounds = scaler.candidate_bounds_after(desired);
                }
                let (was, size) = (
                    self.size(Side::Candidate),
                    self.candidate_size_after(desired, self.size(Side::Candidate)),
                );
                if self.candidate.is_some() && was != size {
                    self.write_target(|target| target.size = size);
                    self.scaled_by_user = false;
                }
                // Pods that someone else added above the ceiling are removed because the user set that ceiling.
                if was > size && Some(size) == desired.ceiling {
                    self.accept_external_change();
                }
            }
            (WriteKind::Hold, _) => {
                let hold = if let DesiredHold::On(on) = &desired.hold {
                    Some(on.clone())
                } else {
                    None
                };
                self.has_been_held |= hold.is_some();
                self.write_target(|target| target.hold = hold);
            }
            (WriteKind::Stable | WriteKind::History | WriteKind::Revert, _) => {}
        }
        let snapshot = self.snapshot();
        self.adopted |= snapshot.has_traffic(promises::Side::Stable);
        if desired.split == Some(Split::HandedBack) {
            self.has_been_held &= self.candidate.as_ref().is_some_and(|target| target.hold.is_some());
            // With no target, the route and the Service are being deleted.
            if self.candidate.is_none() {
                self.accept_external_change();
            }
        }
        let mut violations = self.monitor.observe(snapshot.clone());
        violations.retain(|found| !self.waives_p1_and_p3 || matches!(found.breach, Breach::Unanalysed(_)));
        assert_eq!(violations, [], "writing {write_kind:?} gave {snapshot:?}");
    }

    /// Gives the candidate `revision`, whose config is then part of its template.
    pub fn revert(&mut self, revision: &Revision) {
        let is_service = matches!(self.kind, Kind::Service);
        assert!(
            is_service || self.size(Side::Candidate) == 0,
            "its pods would be replaced, or keep their config"
        );
        self.write_target(|target| (target.template, target.config) = (revision.clone(), None));
        (self.own_write, self.changed_digest) = (false, None);
        self.accept_external_change();
    }

    fn write_target(&mut self, change: impl FnOnce(&mut Deployment)) {
        self.candidate.as_mut().unwrap().write(self.now, change);
        self.own_write = true;
    }

    pub fn observe_stable(&self) -> Stable {
        self.stable.as_ref().map_or_else(Stable::default, |stable| Stable {
            capacity: stable.capacity(self.now),
            revision: Some(stable.template.clone()),
            fingerprint: Some(stable.template.clone()),
        })
    }

    pub fn observe_candidate(&self) -> Candidate {
        let sizing = match &self.kind {
            Kind::Replicas => Sizing::Replicas,
            Kind::Scaled(scaler) => scaler.sizing(),
            Kind::DaemonSet | Kind::Service => Sizing::Controller,
        };
        let has_no_pods = matches!(self.kind, Kind::Service);
        let unheld = if matches!(self.kind, Kind::DaemonSet) {
            Hold::Impossible
        } else {
            Hold::Off
        };
        self.candidate.as_ref().map_or(
            Candidate {
                sizing,
                has_no_pods,
                ..Candidate::default()
            },
            |target| Candidate {
                capacity: target.capacity(self.now),
                template: Some(Template {
                    digest: self.changed_digest.as_ref().unwrap_or(&target.template).clone(),
                    generation: (self.uid.to_string(), target.generation),
                    own_write: self.own_write,
                    config: target.config.clone(),
                }),
                hold: target.hold.clone().map_or(unheld, Hold::On),
                dip: self.behaviour.dip,
                sizing,
                has_no_pods,
                is_sized_by_serin: false,
                has_new_size: false,
                is_undone: false,
                is_held_down: false,
                pooled: false,
                lacks: self.lacks.clone(),
            },
        )
    }

    /// Shows the monitor a change that serin is not responsible for.
    fn accept_external_change(&mut self) {
        self.monitor.accept(self.snapshot());
    }

    fn snapshot(&self) -> TrafficAndPods<Revision> {
        let pods = |deployment: &Option<Deployment>| {
            deployment.as_ref().map_or_else(Pods::default, |deployment| Pods {
                wanted: deployment.size,
                ready: deployment.ready(self.now),
                version: Some(deployment.version().clone()),
                guaranteed: deployment.guaranteed(self.behaviour),
            })
        };
        TrafficAndPods {
            at: Duration::from_secs(self.now),
            routed: self.routed.map(|weight| weight.get().try_into().unwrap()),
            service: Some(monitor_side(self.service)),
            pool: None,
            stable: pods(&self.stable),
            candidate: pods(&self.candidate),
        }
    }
}

/// The route's weight. Matched and mirrored requests count as 1%, since they need a pod and must drain like any others.
fn weight(split: Split) -> Percent {
    if matches!(split, Split::Matched(_) | Split::Mirrored) {
        1.into()
    } else {
        split.share(Side::Candidate)
    }
}

fn selected(split: Split) -> Side {
    if matches!(split, Split::Evacuated | Split::HandedBack) {
        Side::Candidate
    } else {
        Side::Stable
    }
}

fn monitor_side(side: Side) -> promises::Side {
    match side {
        Side::Stable => promises::Side::Stable,
        Side::Candidate => promises::Side::Candidate,
    }
}
