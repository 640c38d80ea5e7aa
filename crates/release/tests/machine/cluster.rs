//! The cluster: two Deployments, a route and the main Service, watched by the monitors of P1 to P3.

use std::time::Duration;

use serin_api::{Candidate, Hold, Percent, Revision, Rules, Side, Split, Stable, Template};
use serin_promises::{self as promises, Breach, Monitor, Pods, Snapshot};
use serin_release::{HoldWish, SizeWish, StableWish, World};

use crate::deployment::{Deployment, Pace, Time};

pub fn v(number: u32) -> Revision {
    Revision::stored(format!("v{number}"))
}

/// One write that a [`World`] can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Route,
    Service,
    Stable,
    Size,
    Hold,
    History,
}

impl Part {
    pub const ALL: [Self; 6] = [Self::Route, Self::Service, Self::Stable, Self::Size, Self::Hold, Self::History];
}

pub struct Cluster {
    pub now: Time,
    pub pace: Pace,
    /// The replica count in the user's manifest.
    pub replicas: u32,
    pub stable: Option<Deployment>,
    pub candidate: Option<Deployment>,
    /// The candidate's weight, once there is a route.
    pub routed: Option<Percent>,
    pub service: Side,
    /// A digest that the target's template has taken on with no edit.
    pub respelled: Option<Revision>,
    pub monitor: Monitor<Revision>,
    /// Whether the route is as someone else left it.
    pub drifted: bool,
    /// Whether the user has asked for a release to go on past a dead stable side, which waives P1 and P3.
    pub waived: bool,
    weights: bool,
    /// Until when new pods do not start, by `Side as usize`.
    stuck_until: [Time; 2],
    uid: u32,
    own_write: bool,
    /// Whether serin has held this target, and so answers for what an edit does to its traffic.
    guarded: bool,
}

impl Cluster {
    /// A cluster in which the user's own workload serves `v1`.
    pub fn new(rules: &Rules, pace: Pace, replicas: u32) -> Self {
        let now = 100;
        let mut target = Deployment::new(v(1), replicas, 0);
        target.sync(now / 2, pace, 0);
        let mut cluster = Self {
            now,
            pace,
            replicas,
            stable: None,
            candidate: Some(target),
            routed: None,
            service: Side::Candidate,
            respelled: None,
            monitor: Monitor::new(rules.drain),
            drifted: false,
            waived: false,
            weights: rules.router.weights,
            stuck_until: [0; 2],
            uid: 0,
            own_write: false,
            guarded: false,
        };
        cluster.excuse();
        cluster
    }

    pub fn tick(&mut self) {
        self.now += 1;
        for side in [Side::Stable, Side::Candidate] {
            let (now, pace, stuck_until) = (self.now, self.pace, self.stuck_until[side as usize]);
            if let Some(deployment) = self.side(side) {
                deployment.sync(now, pace, stuck_until);
            }
        }
        self.excuse();
    }

    fn side(&mut self, side: Side) -> Option<&mut Deployment> {
        match side {
            Side::Stable => self.stable.as_mut(),
            Side::Candidate => self.candidate.as_mut(),
        }
    }

    /// The user applies a template, and creates the target if it is gone.
    pub fn edit(&mut self, template: Revision) {
        (self.own_write, self.respelled) = (false, None);
        match &mut self.candidate {
            Some(target) => target.write(self.now, |target| target.template = template),
            None => self.candidate = Some(Deployment::new(template, self.replicas, self.now)),
        }
        let mut violations = self.monitor.observe(self.snapshot());
        // Users may stop pods that have no traffic. Only the hold keeps an edit from those that have.
        violations.retain(|found| self.guarded && found.breach != Breach::LastCopyStopped);
        assert_eq!(violations, [], "an edit reached pods that serve");
    }

    /// The user sets the target's replica count.
    pub fn scale(&mut self, size: u32) {
        if let Some(target) = self.candidate.as_mut().filter(|target| target.size != size) {
            target.write(self.now, |target| target.size = size);
            // The user ordered these pods to go, so they must not come back as serin's to stop.
            if size == 0 {
                target.delete_pods();
            }
            self.own_write = false;
        }
        self.excuse();
    }

    pub fn delete_target(&mut self) {
        (self.candidate, self.guarded) = (None, false);
        self.uid += 1;
        self.excuse();
    }

    pub fn crash_pods(&mut self, side: Side, pods: usize, until: Time) {
        if let Some(deployment) = self.side(side) {
            deployment.crash(pods, until);
        }
        self.excuse();
    }

    /// The side's new pods do not start before `until`.
    pub fn stick(&mut self, side: Side, until: Time) {
        self.stuck_until[side as usize] = until;
    }

    pub fn heal(&mut self, side: Side) {
        self.stick(side, 0);
        let now = self.now;
        if let Some(deployment) = self.side(side) {
            deployment.heal(now);
        }
        self.excuse();
    }

    /// Someone else edits the route.
    pub fn drift(&mut self, weight: Percent) {
        self.routed = self.routed.map(|_| weight);
        self.drifted = true;
        // Traffic that serin did not send is not its to guard.
        self.guarded &= self.candidate.as_ref().is_some_and(|target| target.hold.is_some());
        self.excuse();
    }

    pub fn matches(&self, split: Split) -> bool {
        let world = World { split: Some(split), ..World::default() };
        !self.differs(&world, Part::Route) && !self.differs(&world, Part::Service)
    }

    pub fn differs(&self, world: &World, part: Part) -> bool {
        let target = self.candidate.as_ref();
        match part {
            Part::Route => {
                world.split.is_some_and(|split| self.weights && self.routed != Some(split.share(Side::Candidate)))
            }
            Part::Service => world.split.is_some_and(|split| self.service != selected(split)),
            Part::Stable => match &world.stable {
                StableWish::Leave => false,
                StableWish::Exist { .. } => self.stable.is_none(),
                StableWish::Run { revision, .. } => {
                    self.stable.as_ref().is_none_or(|stable| stable.template != *revision)
                }
            },
            Part::Size => target.is_some_and(|target| match world.size {
                SizeWish::Leave | SizeWish::Idle | SizeWish::Free => false,
                SizeWish::AtLeast(size) => target.size < size,
                SizeWish::Zero => target.size > 0,
            }),
            Part::Hold => target.is_some_and(|target| match &world.hold {
                HoldWish::Leave => false,
                HoldWish::On(revision) => target.hold.as_ref() != Some(revision),
                HoldWish::Release => target.hold.is_some(),
            }),
            Part::History => false,
        }
    }

    /// Makes one write of the operator's, which must differ, and holds it to P1 to P3.
    pub fn write(&mut self, world: &World, part: Part) {
        let now = self.now;
        self.drifted &= part != Part::Route;
        match (part, &world.stable) {
            (Part::Route, _) => self.routed = world.split.map(|split| split.share(Side::Candidate)),
            (Part::Service, _) => self.service = selected(world.split.unwrap()),
            (Part::Stable, StableWish::Exist { revision, size } | StableWish::Run { revision, size }) => {
                let stable = self.stable.get_or_insert_with(|| Deployment::new(revision.clone(), 0, now));
                stable.write(now, |it| (it.template, it.size) = (revision.clone(), *size));
            }
            (Part::Size, _) => {
                let size = if let SizeWish::AtLeast(size) = world.size { size } else { 0 };
                self.write_target(|target| target.size = size);
            }
            (Part::Hold, _) => {
                let hold = if let HoldWish::On(on) = &world.hold { Some(on.clone()) } else { None };
                self.guarded |= hold.is_some();
                self.write_target(|target| target.hold = hold);
            }
            (Part::Stable | Part::History, _) => {}
        }
        let snapshot = self.snapshot();
        let mut violations = self.monitor.observe(snapshot.clone());
        violations.retain(|found| !self.waived || matches!(found.breach, Breach::Unanalysed(_)));
        assert_eq!(violations, [], "writing {part:?} gave {snapshot:?}");
    }

    fn write_target(&mut self, change: impl FnOnce(&mut Deployment)) {
        self.candidate.as_mut().unwrap().write(self.now, change);
        self.own_write = true;
    }

    pub fn stable_view(&self) -> Stable {
        self.stable.as_ref().map_or_else(Stable::default, |stable| Stable {
            capacity: stable.capacity(self.now),
            revision: Some(stable.template.clone()),
            fingerprint: Some(stable.template.clone()),
        })
    }

    pub fn candidate_view(&self) -> Candidate {
        self.candidate.as_ref().map_or_else(Candidate::default, |target| Candidate {
            capacity: target.capacity(self.now),
            template: Some(Template {
                digest: self.respelled.as_ref().unwrap_or(&target.template).clone(),
                generation: (self.uid.to_string(), target.generation),
                own_write: self.own_write,
                config: None,
            }),
            hold: target.hold.clone().map_or(Hold::Released, Hold::On),
            dip: self.pace.dip,
            ..Candidate::default()
        })
    }

    fn excuse(&mut self) {
        self.monitor.accept(self.snapshot());
    }

    fn snapshot(&self) -> Snapshot<Revision> {
        let pods = |deployment: &Option<Deployment>| {
            deployment.as_ref().map_or_else(Pods::default, |deployment| Pods {
                wanted: deployment.size,
                ready: deployment.ready(self.now),
                version: Some(deployment.version().clone()),
                guaranteed: self.pace.dip.floor(deployment.size),
            })
        };
        Snapshot {
            at: Duration::from_secs(self.now),
            routed: self.routed.map(|weight| weight.get().try_into().unwrap()),
            service: Some(match self.service {
                Side::Stable => promises::Side::Stable,
                Side::Candidate => promises::Side::Candidate,
            }),
            stable: pods(&self.stable),
            candidate: pods(&self.candidate),
        }
    }
}

fn selected(split: Split) -> Side {
    if split == Split::Evacuated { Side::Candidate } else { Side::Stable }
}
