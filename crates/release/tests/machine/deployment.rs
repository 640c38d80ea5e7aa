//! A Deployment and its controller.

use jiff::Timestamp;
use serin_api::{Capacity, Dip, Readiness, Revision};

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

#[derive(Clone, Debug)]
struct Pod {
    version: Revision,
    /// Pods read their config once, when they start.
    config: Option<Revision>,
    ready_at: Time,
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
    pods: Vec<Pod>,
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
            pods: vec![],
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
        let config = self.pods.first().map_or(&self.config, |pod| &pod.config);
        self.pods
            .iter()
            .all(|pod| pod.config == *config)
            .then(|| revision_with_config(self.version(), config.as_ref()))
    }

    pub fn runs_only(&self, version: &Revision) -> bool {
        self.pods.iter().all(|pod| pod.version == *version)
    }

    pub fn ready(&self, now: Time) -> u32 {
        self.count(|pod| pod.ready_at <= now).min(self.size)
    }

    fn count(&self, which: impl Fn(&Pod) -> bool) -> u32 {
        self.pods.iter().filter(|pod| which(pod)).count().try_into().unwrap()
    }

    /// One reconciliation by the controller. Pods that it creates are not ready before `stuck_until`.
    pub fn sync(&mut self, now: Time, behaviour: RolloutBehaviour, stuck_until: Time) {
        if now < self.written_at + behaviour.lag {
            return;
        }
        self.observed = self.generation;
        let version = self.version().clone();
        for _ in self.count(|pod| pod.version == version)..self.size {
            let ready_at = (now + behaviour.startup).max(stuck_until);
            self.pods.push(Pod {
                version: version.clone(),
                config: self.config.clone(),
                ready_at,
            });
        }
        let new_and_ready = self.count(|pod| pod.version == version && pod.ready_at <= now);
        let mut old_to_keep = self.guaranteed(behaviour).saturating_sub(new_and_ready);
        let mut new_to_keep = self.size;
        self.pods.retain(|pod| {
            let quota = if pod.version == version {
                &mut new_to_keep
            } else {
                &mut old_to_keep
            };
            let keep = *quota > 0 && (pod.version == version || pod.ready_at <= now);
            *quota -= u32::from(keep);
            keep
        });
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
        let pods = self
            .pods
            .iter_mut()
            .filter(|pod| broken(&revision_with_config(&pod.version, pod.config.as_ref())));
        pods.for_each(|pod| pod.ready_at = NEVER);
    }

    pub fn crash(&mut self, pods: usize, until: Time) {
        self.pods
            .iter_mut()
            .take(pods)
            .for_each(|pod| pod.ready_at = pod.ready_at.max(until));
    }

    pub fn delete_pods(&mut self) {
        self.pods.clear();
    }

    pub fn heal(&mut self, now: Time) {
        self.pods
            .iter_mut()
            .for_each(|pod| pod.ready_at = pod.ready_at.min(now));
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
        let running = self.pods.len().try_into().unwrap();
        Capacity {
            size: self.size,
            ready: self.ready(now),
            running,
            readiness,
            creation_error: None,
        }
    }
}
