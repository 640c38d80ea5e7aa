//! How many pods each side should have.

use serin_api::{Percent, Readiness, Sizing, Split, TrafficMode};

use super::DecisionBuilder;
use crate::{Run, Stage};

impl DecisionBuilder<'_> {
    /// The pods that all of the traffic needs as a run begins. `declared` is the replica count that came with the
    /// user's template. A run never shrinks the stable side, since someone else may have scaled it up.
    pub fn full_size(&self, declared: Option<u32>) -> u32 {
        let declared = match (self.observation.candidate.sizing, declared) {
            (Sizing::Replicas, Some(declared)) => declared,
            _ => 0,
        };
        let size = declared.max(self.observation.stable.capacity.size);
        if size == 0 && self.observation.stable.fingerprint.is_none() {
            // The stable side is missing, so use its last known size.
            return self.state.size.max(1);
        }
        size.max(1)
    }

    /// Updates the run's full size to follow the number of nodes, or the load that the autoscalers see.
    pub(super) fn update_full_size(&self, stage: &mut Stage) {
        let follows_stable_size = self.traffic_mode().is_by_pods() && self.may_move_replicas(stage);
        let (Stage::Starting { run }
        | Stage::Analysing { run, .. }
        | Stage::Promoting { run }
        | Stage::Stalled { run, .. }
        | Stage::Restoring { run, .. }
        | Stage::Returning { run }) = stage
        else {
            return;
        };
        let (stable, candidate) = (&self.observation.stable.capacity, &self.observation.candidate.capacity);
        match self.observation.candidate.sizing {
            _ if follows_stable_size => self.update_full_size_from_stable(run),
            Sizing::DaemonSet if candidate.size > 0 && candidate.readiness != Readiness::GenerationNotObserved => {
                run.size = candidate.size;
            }
            // Whoever has scaled the stable side up needs those pods after the promotion too.
            Sizing::Replicas if !self.traffic_mode().is_by_pods() => run.size = run.size.max(stable.size),
            Sizing::Scaled { max, .. } => {
                if stable.size > run.size.max(run.reserve) {
                    run.size = stable.size;
                }
                // Pods that the candidate's autoscaler adds show load that a rollback would move to the stable side.
                let added = candidate.size.saturating_sub(self.candidate_size(run));
                if added > 0
                    && !self.traffic_mode().is_by_pods()
                    && self.state.split().is_some_and(Split::exposes_candidate)
                {
                    run.reserve = run.reserve.max(run.size.saturating_add(added).min(max));
                }
            }
            _ => {}
        }
    }

    /// The pods that the candidate is asked to run.
    pub fn candidate_size(&self, run: &Run) -> u32 {
        let size = match (self.traffic_mode(), self.observation.candidate.sizing) {
            (TrafficMode::Routes, Sizing::Scaled { min, .. }) => run.pods.max(min).max(1),
            (TrafficMode::Routes, _) => run.size,
            // One pod can be tested, through its own Service, before the main one selects it.
            (TrafficMode::Endpoints, _) => run.pods.max(1),
            (TrafficMode::Workers, _) => run.pods.max(self.skips_analysis().into()),
            (TrafficMode::StatefulSet, _) => run.pods.max(self.needs_a_test_pod(run).into()),
        };
        self.observation
            .rules
            .ceiling
            .map_or(size, |ceiling| size.min(ceiling.get()))
    }

    /// Requests the pods that `share` needs. The request never shrinks during a run.
    pub fn size_for(&mut self, run: &mut Run, share: Percent) {
        if self.traffic_mode().is_by_pods() || matches!(self.observation.candidate.sizing, Sizing::Scaled { .. }) {
            run.pods = run.pods.max(self.pods_for(run, share));
        }
        self.keep_candidate(run);
    }

    /// The largest share that the candidate may ever have the pods for.
    pub fn largest_share(&self, run: &Run) -> Percent {
        if self.traffic_mode().is_by_pods() {
            // The stable side always keeps a pod. The ceiling is applied to the pod count, to avoid rounding errors.
            return 99.into();
        }
        // At least 1%: a router cannot send less, and a candidate with no traffic cannot be analysed.
        self.observation.rules.ceiling.map_or(Percent::ALL, |ceiling| {
            Percent::ratio(ceiling.get(), run.size).max(1.into())
        })
    }

    /// The pods that the candidate needs for `share`.
    pub fn pods_for(&self, run: &Run, share: Percent) -> u32 {
        let pods = if self.traffic_mode().is_by_pods() && share > Percent::NONE && share < Percent::ALL {
            share.of_nearest(run.size).min(run.size.saturating_sub(1)).max(1)
        } else {
            share.of_rounded_up(run.size)
        };
        match self.observation.rules.ceiling {
            Some(ceiling) if share <= self.largest_share(run) => pods.min(ceiling.get()),
            _ => pods,
        }
    }

    /// The share that `weight` really gives, after rounding to pods and applying the ceiling.
    pub fn share_at(&self, run: &Run, weight: Percent) -> Percent {
        let weight = weight.min(self.largest_share(run));
        let pods = self.pods_for(run, weight);
        // A stable side of one pod keeps it, so the candidate's pod is a second one.
        if self.traffic_mode().is_by_pods() {
            Percent::ratio(pods, run.size.max(2)).max(1.into())
        } else {
            weight
        }
    }

    /// The size that the user has given their workload, if it has one.
    pub fn declared_size(&self) -> Option<u32> {
        let candidate = &self.observation.candidate;
        (candidate.capacity.size > 0 && !candidate.is_sized_by_serin).then_some(candidate.capacity.size)
    }

    /// The stable side's size after an update that asks for `size`, which an autoscaler overrules.
    pub(super) fn size_after_update(&self, size: u32) -> u32 {
        let stable = &self.observation.stable;
        let scaled = matches!(self.observation.candidate.sizing, Sizing::Scaled { .. }) && stable.fingerprint.is_some();
        if scaled { stable.capacity.size } else { size }
    }

    /// Whether the stable side has no pods because its autoscaler sees no need for any.
    pub fn stable_is_idle(&self) -> bool {
        let stable = &self.observation.stable;
        matches!(self.observation.candidate.sizing, Sizing::Scaled { may_idle: true, .. })
            && stable.fingerprint.is_some()
            && stable.capacity.size == 0
    }

    /// Whether the candidate has been asked to run pods that could be stopped.
    pub fn candidate_is_up(&self) -> bool {
        self.observation.candidate.capacity.size > 0 && self.observation.candidate.sizing != Sizing::Service
    }
}

/// The minimum for the stable side's autoscaler, which would otherwise shrink it as its traffic leaves.
pub(super) fn reserve(stage: &Stage, split: Option<Split>, sizing: Sizing) -> u32 {
    let Sizing::Scaled { max, .. } = sizing else { return 0 };
    let pods = match stage {
        Stage::HandingBack { size } if !matches!(split, None | Some(Split::AT_REST | Split::HandedBack)) => *size,
        _ => stage.run().map_or(0, |run| run.size.max(run.reserve)),
    };
    pods.min(max)
}
