//! Helpers that set a test up, advance it and query what happened.

use serin_api::{Revision, Rules, Side, Split, resources::Phase};
use serin_release::{Ending, ReleaseEvent, Stage, WaitReason};

use super::{Sim, differs_only_in_time, stage_name, weighted};
use crate::{
    cluster::{Kind, v},
    deployment::{NEVER, RolloutBehaviour, Time},
};

/// Longer than any release that has nothing in its way.
const RUN_TIMEOUT: Time = 1000;

impl Sim {
    /// Four pods serve `v1`, and no event has been emitted yet.
    pub fn initialized(rules: Rules, behaviour: RolloutBehaviour) -> Self {
        Self::of_kind(Kind::Replicas, rules, behaviour, 4)
    }

    /// As `initialized`, for any kind and size of workload.
    pub fn of_kind(kind: Kind, rules: Rules, behaviour: RolloutBehaviour, replicas: u32) -> Self {
        let mut sim = Self::new(rules, behaviour, replicas);
        sim.cluster.kind = kind;
        sim.run_until_at_rest();
        assert_eq!(sim.state.phase(), Phase::Initialized);
        sim.stored.clear();
        sim.emitted.clear();
        sim
    }

    /// As `initialized`, with `v2` just applied.
    pub fn releasing(rules: Rules, behaviour: RolloutBehaviour) -> Self {
        let mut sim = Self::initialized(rules, behaviour);
        sim.cluster.edit(v(2));
        sim
    }

    /// `v2` has passed, and the stable side's pods for it do not start.
    pub fn stalled(behaviour: RolloutBehaviour) -> Self {
        let mut sim = Self::releasing(weighted(&[50]), behaviour);
        sim.cluster.block_new_pods_until(Side::Stable, NEVER);
        sim.reach("Stalled");
        sim
    }

    pub fn run_for(&mut self, seconds: Time) {
        (0..seconds).for_each(|_| self.tick());
    }

    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let limit = self.cluster.now + RUN_TIMEOUT;
        while !done(self) {
            assert!(self.cluster.now < limit, "hangs in {:?}", self.state);
            self.tick();
        }
    }

    #[track_caller]
    pub fn reach_weight(&mut self, weight: u32) {
        self.run_until(|sim| sim.cluster.routed == Some(weight.into()));
    }

    #[track_caller]
    pub fn reach(&mut self, stage: &str) {
        self.run_until(|sim| stage_name(&sim.state.stage) == stage);
    }

    /// Runs until the release is at rest and the operator has nothing left to do.
    #[track_caller]
    pub fn run_until_at_rest(&mut self) {
        self.run_until(|sim| {
            matches!(sim.state.stage, Stage::Resting { .. })
                && sim.state.pending_reports.is_empty()
                && sim.state.rotation().is_none()
                && sim.local.retry_at.is_none()
                && sim
                    .local
                    .observation
                    .as_ref()
                    .is_some_and(|last| differs_only_in_time(last, &sim.observe()))
        });
    }

    pub fn events(&self) -> Vec<ReleaseEvent> {
        self.emitted.iter().map(|(_, event)| event.clone()).collect()
    }

    pub fn endings(&self) -> Vec<Ending> {
        let ending = |event| {
            if let ReleaseEvent::Ended(it) = event {
                Some(it)
            } else {
                None
            }
        };
        self.events().into_iter().filter_map(ending).collect()
    }

    pub fn waits_on(&self) -> Option<WaitReason> {
        self.state.wait.clone().map(|wait| wait.on)
    }

    /// When `event` was emitted, which must have been once.
    #[track_caller]
    pub fn time_of(&self, event: &ReleaseEvent) -> Time {
        let times: Vec<_> = self.emitted.iter().filter(|(_, it)| it == event).collect();
        assert_eq!(times.len(), 1, "{event:?} in {:?}", self.emitted);
        times[0].0
    }

    /// The phases and weights that users saw, without repeats.
    pub fn statuses(&self) -> Vec<(Phase, u32)> {
        let mut statuses: Vec<_> = self
            .stored
            .iter()
            .map(|(_, state)| (state.phase(), state.weight().get()))
            .collect();
        statuses.dedup();
        statuses
    }

    /// Runs until at rest, and requires that `version` alone serves, with the candidate at zero and not held.
    #[track_caller]
    pub fn assert_ends(&mut self, phase: Phase, version: &Revision) {
        self.run_until_at_rest();
        let (stable, target) = (self.cluster.stable.as_ref(), self.cluster.candidate.as_ref());
        assert_eq!(
            (self.state.phase(), self.state.promoted.as_ref()),
            (phase, Some(version))
        );
        assert!(stable.is_some_and(|stable| stable.runs_only(version)));
        assert!(target.is_none_or(|target| target.size == 0 && target.hold.is_none()));
        assert!(self.cluster.matches(Split::AT_REST));
    }
}
