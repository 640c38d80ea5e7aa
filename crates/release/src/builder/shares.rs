//! A split by pods: a side's share is its number of pods, and both sides together make up the full size.

use serin_api::{Percent, Readiness, Side, Sizing, Split, TrafficMode};

use super::DecisionBuilder;
use crate::{Command, DesiredSize, Ending, Run, Stage, Step, WaitReason};

impl DecisionBuilder<'_> {
    pub fn traffic_mode(&self) -> TrafficMode {
        self.observation.rules.traffic_mode
    }

    /// Updates the run's full size when a person or an autoscaler has resized the stable side.
    pub(super) fn update_full_size_from_stable(&self, run: &mut Run) {
        let size = self.observation.stable.capacity.size;
        if self.traffic_mode() == TrafficMode::StatefulSet {
            if size != run.size && self.latest().is_some() {
                run.size = size;
                run.pods = 0;
            }
            return;
        }
        let added = if run.requested_stable_size > 0 {
            size.saturating_sub(run.requested_stable_size)
        } else {
            0
        };
        run.size = match self.observation.candidate.sizing {
            Sizing::Scaled { max, .. } if added > 0 => {
                // While the stable side had one pod, the candidate's was an extra one, outside the full size.
                run.size = run.size.max(size.min(2));
                run.size
                    .max(size.saturating_add(self.replaceable_stable_pods(run)))
                    .min(max)
            }
            Sizing::Scaled { max, .. } => run.size.min(max).max(1),
            _ => run.size.saturating_add(added),
        };
        run.requested_stable_size = size;
    }

    /// Whether, in this stage, the stable side may give up pods while the candidate's pods replace them.
    pub(super) fn may_move_replicas(&self, stage: &Stage) -> bool {
        match stage {
            Stage::Starting { .. } | Stage::Analysing { .. } => true,
            Stage::Promoting { run } => self.observation.stable.revision.as_ref() != Some(&run.revision),
            _ => false,
        }
    }

    /// The pods that the stable side can give up, because as many of the candidate's are serving.
    fn replaceable_stable_pods(&self, run: &Run) -> u32 {
        let pods_for_weight = self.pods_for(run, self.state.weight()).min(run.size.saturating_sub(1));
        if self.observation.invalid || self.state.abort_vote().is_some() {
            0
        } else {
            pods_for_weight.min(self.candidate_pods(run))
        }
    }

    /// Lowers the stable side's reserve by the pods that it has given up, as far as the candidate still has them.
    pub(super) fn lower_reserve_by_moved_replicas(&mut self, stage: &Stage) {
        if let Some(run) = stage.run()
            && self.traffic_mode().shares_replicas()
            && self.may_move_replicas(stage)
        {
            let given_up = if self.is_autoscaled() {
                u32::MAX
            } else {
                run.size.saturating_sub(self.observation.stable.capacity.size)
            };
            self.desired.moved_replicas = self.replaceable_stable_pods(run).min(given_up);
        }
        self.desired.reserve = self.reserve_less_moved_replicas(stage);
    }

    fn reserve_less_moved_replicas(&self, stage: &Stage) -> u32 {
        let full = match stage {
            _ if !self.traffic_mode().shares_replicas() => return self.desired.reserve,
            Stage::Adopting { .. }
            | Stage::Withdrawing {
                ending: Ending::Initialized,
                ..
            } => {
                return self.desired.reserve;
            }
            Stage::HandingBack { size } if self.state.revert.is_some() => *size,
            Stage::HandingBack { size } if self.state.split().is_some_and(Split::is_shared) => *size,
            // The candidate's pods go on serving until the Service has been written.
            Stage::HandingBack { size }
                if self.traffic_mode() == TrafficMode::Endpoints && self.candidate_replaces_stable_pods() =>
            {
                *size
            }
            stage => stage
                .run()
                .map_or(self.desired.reserve, |run| run.size.max(run.reserve)),
        };
        let max_size = if let Sizing::Scaled { max, .. } = self.observation.candidate.sizing {
            max
        } else {
            u32::MAX
        };
        full.min(max_size).saturating_sub(self.desired.moved_replicas)
    }

    /// Whether the candidate's pods may still be serving in place of the stable side's, whatever the wanted split.
    pub fn candidate_replaces_stable_pods(&self) -> bool {
        match self.traffic_mode() {
            TrafficMode::Endpoints => !self.route_in_place(),
            TrafficMode::Workers => self.candidate_is_up(),
            TrafficMode::Routes | TrafficMode::StatefulSet => false,
        }
    }

    fn is_autoscaled(&self) -> bool {
        matches!(self.observation.candidate.sizing, Sizing::Scaled { .. })
    }

    /// Takes a pod from the stable side for each of the candidate's, and returns whether that is done.
    ///
    /// Under an autoscaler only its minimum is lowered, since it would add back any pod that was removed directly.
    pub fn move_replicas(&mut self, run: &Run) -> bool {
        let replaceable = if self.traffic_mode().shares_replicas() && !self.is_autoscaled() {
            self.replaceable_stable_pods(run)
        } else {
            0
        };
        if replaceable == 0 || self.observation.stable.capacity.size <= run.size.saturating_sub(replaceable) {
            return true;
        }
        let Some(in_place_since) = self.state.route.and_then(|route| route.since) else {
            return false;
        };
        if self.elapsed(in_place_since, self.endpoint_lag()) {
            self.desired.moved_replicas = replaceable;
        }
        self.wait(WaitReason::Resize);
        false
    }

    /// Whether the main Service would select the stable side's pods as well as the candidate's. If not, waits.
    pub fn may_share_service(&mut self) -> bool {
        let stable = &self.observation.stable.capacity;
        let is_first_share =
            self.traffic_mode() == TrafficMode::Endpoints && self.state.split() == Some(Split::AT_REST);
        if is_first_share && stable.readiness != Readiness::Updated && stable.ready > 0 {
            self.wait(WaitReason::Pods(Side::Stable));
            return false;
        }
        true
    }

    /// Whether the stable side has been scaled back up by all the pods that it gave up. If not, waits.
    pub fn replicas_are_restored(&mut self) -> bool {
        let stable = &self.observation.stable;
        if !self.traffic_mode().shares_replicas() || stable.fingerprint.is_none() {
            return true;
        }
        if stable.capacity.size < self.desired.reserve {
            self.wait(WaitReason::Resize);
            return false;
        }
        self.state.size = stable.capacity.size;
        true
    }

    /// Whether a workload that is updated in place has all of its pods, available and on their own side's revision.
    pub fn all_pods_are_ready(&self) -> bool {
        let all = &self.observation.stable.capacity;
        all.readiness == Readiness::Updated && all.ready >= all.size
    }

    /// Whether the user has said that a fix must ship although pods are down.
    pub fn is_forced(&self) -> bool {
        let rules = &self.observation.rules;
        self.state.has_command(Command::Force) || (rules.skip_analysis && rules.stable_ready == Percent::NONE)
    }

    /// Whether one pod must be updated in place although there is no analysis. A group would otherwise commit to a
    /// version that may never start.
    pub(super) fn needs_a_test_pod(&self, run: &Run) -> bool {
        let candidate_may_serve = !self.observation.invalid && self.state.abort_vote().is_none();
        self.skips_analysis() && self.group().is_some() && candidate_may_serve && !self.is_forced() && run.size > 1
    }

    /// In an update in place, what will replace the next pod. `None` if a pod has to start first.
    pub(super) fn next_replacement(&self) -> Option<WaitReason> {
        let (all, candidate) = (&self.observation.stable.capacity, &self.observation.candidate.capacity);
        match self.traffic_mode() {
            TrafficMode::StatefulSet if self.desired.size != DesiredSize::Exactly(candidate.size) => {
                Some(WaitReason::Partition)
            }
            TrafficMode::StatefulSet if candidate.running > candidate.size && all.ready >= all.size => {
                Some(WaitReason::Return)
            }
            _ => None,
        }
    }

    /// Whether pods that were updated in place are serving, with none starting, although `step` is not reached yet.
    pub fn serves_before_step_is_reached(&self, step: &Step) -> bool {
        let is_settled = self.all_pods_are_ready() || self.state.weight() == step.weight.min(99.into());
        self.traffic_mode() == TrafficMode::StatefulSet
            && step.number > 0
            && self.observation.candidate.capacity.ready > 0
            && is_settled
    }

    /// The size to ask of a candidate that is to have `wanted` pods.
    pub(super) fn share_of_pods(&self, run: &Run, wanted: u32) -> DesiredSize {
        let has = self.observation.candidate.capacity.size;
        let stable = &self.observation.stable.capacity;
        match self.traffic_mode() {
            // Updating a pod takes it down for a while, so update one at a time.
            TrafficMode::StatefulSet if wanted > has => {
                let may_update_one = self.all_pods_are_ready() && self.latest() == Some(&run.revision);
                DesiredSize::Exactly(has.saturating_add(may_update_one.into()))
            }
            TrafficMode::Workers if wanted == 0 && stable.ready == 0 => DesiredSize::Leave,
            _ if wanted == 0 => DesiredSize::Zero,
            _ => DesiredSize::Exactly(wanted),
        }
    }

    /// Sets what depends on the final stage: the reserve, the share reached, whether to replace outdated pods, and the
    /// size that the stable side is expected to have.
    pub(super) fn finish_shares(&mut self, stage: &mut Stage) {
        self.desired.reserve = self.reserve_less_moved_replicas(stage);
        self.state.reached = stage.run().and_then(|run| self.reached_share(stage, run));
        if self.traffic_mode() == TrafficMode::StatefulSet {
            let allowed = self.desired.size.updated_pods().unwrap_or(u32::MAX);
            self.desired.replaces_outdated_pods |= self.observation.candidate.capacity.running > allowed;
        } else if self.traffic_mode().shares_replicas()
            && self.observation.stable.fingerprint.is_some()
            && let Stage::Starting { run } | Stage::Analysing { run, .. } | Stage::Promoting { run } = stage
        {
            run.requested_stable_size = run.requested_stable_size.max(self.desired.reserve);
        }
    }

    /// The candidate's share of the pods. It ignores changes within a step, each of which would cost a status write.
    fn reached_share(&self, stage: &Stage, run: &Run) -> Option<Percent> {
        let (stable, candidate) = (&self.observation.stable.capacity, &self.observation.candidate.capacity);
        let share = |pods: u32, all: u32| Percent::ratio(pods, all).max(pods.min(1).into());
        match (self.traffic_mode(), stage) {
            (TrafficMode::Routes, _) => None,
            (TrafficMode::StatefulSet, Stage::Withdrawing { .. }) => self
                .state
                .reached
                .map(|before| before.min(share(candidate.running, stable.size))),
            (TrafficMode::StatefulSet, _) if self.all_pods_are_ready() && candidate.running > 0 => {
                Some(share(candidate.running, stable.size))
            }
            (TrafficMode::StatefulSet, _) => self.state.reached,
            _ if !self.state.split().is_some_and(Split::is_shared) => None,
            (_, Stage::Withdrawing { .. }) => self.state.reached,
            _ => {
                let pods = candidate.ready.min(self.pods_for(run, self.state.weight()));
                Some(share(pods, pods.saturating_add(stable.size)))
            }
        }
    }
}
