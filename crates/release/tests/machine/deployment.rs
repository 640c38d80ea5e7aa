//! A Deployment as the state machine sees it, around the shared model of its controller.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{Capacity, Dip, Readiness, Revision};
use serin_models::{
    Strategy,
    deployment::{self, Spec},
};

/// Seconds on the virtual clock.
pub type Time = u64;

pub const NEVER: Time = Time::MAX;

/// The Deployment's own progress deadline.
const PROGRESS_DEADLINE: Time = 90;

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_second(time.try_into().unwrap()).unwrap()
}

pub fn revision_with_config(template: &Revision, config: Option<&Revision>) -> Revision {
    config.map_or_else(|| template.clone(), |config| template.with(config))
}

/// How a side's controller and pods behave.
#[derive(Clone, Copy, Debug)]
pub struct RolloutBehaviour {
    /// From a write until the controller has observed it.
    pub lag: Time,
    /// From a pod's creation until it is ready.
    pub startup: Time,
    pub dip: Dip,
}

/// Its state is the config that it read, which pods do once, when they start.
type Pod = serin_models::Pod<Revision, Option<Revision>>;

fn moment(time: Time) -> Duration {
    Duration::from_secs(time)
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub template: Revision,
    pub size: u32,
    /// The config that its template refers to. A change to it does not write the Deployment, and replaces no pod.
    pub config: Option<Revision>,
    /// The revision that serin says it holds the pods on.
    pub hold: Option<Revision>,
    /// The template that the pods stay on while they are held.
    held_template: Revision,
    /// Whether it is updated with no dip, whatever its [`RolloutBehaviour`] says.
    pub surges: bool,
    pub generation: i64,
    observed: i64,
    written_at: Time,
    controller: deployment::Deployment<Revision, Option<Revision>>,
}

impl Deployment {
    pub fn new(template: Revision, size: u32, now: Time) -> Self {
        let held_template = template.clone();
        Self {
            template,
            size,
            config: None,
            hold: None,
            held_template,
            surges: false,
            generation: 1,
            observed: 0,
            written_at: now,
            controller: Default::default(),
        }
    }

    pub fn write(&mut self, now: Time, change: impl FnOnce(&mut Self)) {
        self.held_template = self.version().clone();
        change(self);
        self.generation += 1;
        self.written_at = now;
    }

    /// What the pods are told to run.
    pub fn version(&self) -> &Revision {
        if self.hold.is_some() {
            &self.held_template
        } else {
            &self.template
        }
    }

    /// What the user has applied.
    pub fn revision(&self) -> Revision {
        revision_with_config(&self.template, self.config.as_ref())
    }

    /// The revision that a check of the pods tests, unless they started with different config.
    pub fn under_test(&self) -> Option<Revision> {
        let config = self.pods().next().map_or(&self.config, |pod| &pod.state);
        self.pods()
            .all(|pod| pod.state == *config)
            .then(|| revision_with_config(self.version(), config.as_ref()))
    }

    pub fn runs_only(&self, version: &Revision) -> bool {
        self.pods().all(|pod| pod.template == *version)
    }

    pub fn ready(&self, now: Time) -> u32 {
        let ready = self.pods().filter(|pod| pod.is_ready_at(moment(now))).count();
        self.size.min(ready.try_into().unwrap())
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.controller.pods.iter()
    }

    /// One reconciliation by the controller. Pods that it creates are not ready before `stuck_until`.
    pub fn sync(&mut self, now: Time, behaviour: RolloutBehaviour, stuck_until: Time) {
        if now < self.written_at + behaviour.lag {
            return;
        }
        self.observed = self.generation;
        let spec = Spec {
            template: &self.version().clone(),
            replicas: self.size,
            is_paused: false,
            strategy: Strategy {
                min_available: self.guaranteed(behaviour),
                max_surge: self.size,
            },
        };
        let ready_at = Some(moment((now + behaviour.startup).max(stuck_until)));
        let create = |template| Pod::new(template, ready_at, self.config.clone());
        self.controller.sync(spec, moment(now), create);
    }

    /// The pods that stay up throughout an update.
    pub fn guaranteed(&self, behaviour: RolloutBehaviour) -> u32 {
        if self.surges {
            self.size
        } else {
            behaviour.dip.floor(self.size)
        }
    }

    /// Pods of the revisions that are `broken` are never ready.
    pub fn break_pods(&mut self, broken: impl Fn(&Revision) -> bool) {
        for pod in &mut self.controller.pods {
            if broken(&revision_with_config(&pod.template, pod.state.as_ref())) {
                pod.ready_at = None;
            }
        }
    }

    pub fn crash(&mut self, pods: usize, until: Time) {
        for pod in self.controller.pods.iter_mut().take(pods) {
            pod.ready_at = pod.ready_at.map(|time| time.max(moment(until)));
        }
    }

    pub fn delete_pods(&mut self) {
        self.controller.pods.clear();
    }

    pub fn heal(&mut self, now: Time) {
        for pod in &mut self.controller.pods {
            if !pod.is_ready_at(moment(now)) {
                pod.ready_at = Some(moment(now));
            }
        }
    }

    pub fn capacity(&self, now: Time) -> Capacity {
        let readiness = if self.observed < self.generation {
            Readiness::GenerationNotObserved
        } else if self.runs_only(&self.template) {
            Readiness::Updated
        } else if self.hold.is_none() && now >= self.written_at + PROGRESS_DEADLINE {
            Readiness::GaveUp(timestamp(self.written_at + PROGRESS_DEADLINE))
        } else {
            Readiness::Updating
        };
        let running = self.pods().count().try_into().unwrap();
        Capacity {
            size: self.size,
            ready: self.ready(now),
            running,
            readiness,
            creation_error: None,
        }
    }
}
