//! Moving traffic: pods are ready before they get any, and it drains before they are stopped.

use std::time::Duration;

use serin_api::{Objection, Percent, Readiness, Side, Sizing, Split};

use super::{DecisionBuilder, pods::WaitResult};
use crate::{Cause, Ending, Outcome, ReleaseEvent, Route, Run, Stage, WaitReason};

/// Whether `split` is in place only once the router has accepted it. A rollback never waits for that.
fn needs_acceptance(stage: &Stage, split: Split, candidate_has_pods: bool) -> bool {
    match stage {
        Stage::Analysing { .. } | Stage::Promoting { .. } | Stage::Returning { .. } => split != Split::AT_REST,
        Stage::Withdrawing { ending, .. } => candidate_has_pods && matches!(ending, Ending::Promoted | Ending::Skipped),
        _ => false,
    }
}

impl DecisionBuilder<'_> {
    /// Records since when the wanted split has been in place. `stage` decides whether a router's objection counts.
    pub(super) fn observe_route(&mut self, stage: &Stage) {
        let observation = self.observation;
        let Some(route) = &mut self.state.route else { return };
        let candidate_has_pods =
            observation.candidate.sizing == Sizing::Service || observation.candidate.capacity.ready > 0;
        let is_accepted = observation.objection.is_none() || !needs_acceptance(stage, route.split, candidate_has_pods);
        let is_written = observation
            .rules
            .traffic_mode
            .routes_alike(observation.route, route.split);
        if !is_written {
            route.since = None;
        } else if is_accepted && route.since.is_none() {
            route.since = Some(observation.now);
        }
    }

    /// Sets the wanted split, and returns whether that is a change.
    pub fn route(&mut self, split: Split) -> bool {
        let changed = self.state.split() != Some(split);
        if changed {
            self.state.route = Some(Route { split, since: None });
        }
        changed
    }

    /// Whether the wanted split is in place.
    pub fn route_in_place(&self) -> bool {
        self.state.route.is_some_and(|route| route.since.is_some())
    }

    /// The router's objection, if it is to the wanted split and not to an earlier one.
    fn objection(&self) -> Option<&Objection> {
        if self.observation.route == self.state.split() {
            self.observation.objection.as_ref()
        } else {
            None
        }
    }

    /// What keeps the wanted split from being in place.
    pub(super) fn route_wait_reason(&self) -> WaitReason {
        if self.objection().is_some() {
            WaitReason::Acceptance
        } else {
            WaitReason::Route
        }
    }

    /// Fails if the router has refused a split that exposes the candidate to requests.
    pub fn fail_if_route_refused(&self) -> Result<(), Cause> {
        let exposes_candidate = self.state.split().is_some_and(Split::exposes_candidate);
        match self.objection() {
            Some(Objection::Refused(why)) if exposes_candidate => Err(Cause::Unaccepted(why.clone())),
            _ => Ok(()),
        }
    }

    /// Waits while the router objects to the wanted split. A refusal fails at once if the split exposes the candidate.
    pub fn await_acceptance(&mut self) -> WaitResult {
        self.fail_if_route_refused()?;
        let Some(cause) = self.objection().map(|it| Cause::Unaccepted(it.to_string())) else {
            return Ok(true);
        };
        let since = self.wait(WaitReason::Acceptance);
        if self.elapsed(since, self.observation.rules.deadline) {
            Err(cause)
        } else {
            Ok(false)
        }
    }

    /// How long requests may still reach pods that traffic has left.
    pub(super) fn drain(&self) -> Duration {
        if self.traffic_mode().has_services() {
            self.observation.rules.lag.drain
        } else {
            Duration::ZERO
        }
    }

    /// Whether the wanted split has been in place for long enough to stop the pods that lost traffic. If not, waits.
    pub fn drained(&mut self) -> bool {
        let Some(since) = self.state.route.and_then(|route| route.since) else {
            self.wait(self.route_wait_reason());
            return false;
        };
        let drained = self.elapsed(since, self.drain());
        if !drained {
            self.wait(WaitReason::Drain);
        }
        drained
    }

    /// The share of traffic that the stable side's ready pods can carry.
    pub fn stable_can_carry(&self) -> Percent {
        let capacity = &self.observation.stable.capacity;
        // Until its controller has observed the last resize, its status may still count a pod that was removed.
        let status_may_be_stale =
            self.traffic_mode().shares_replicas() && capacity.readiness == Readiness::GenerationNotObserved;
        let ready = if status_may_be_stale {
            capacity.ready.min(capacity.size.saturating_sub(1))
        } else {
            capacity.ready
        };
        // An autoscaler that acted before the reserve was written has sized it for its share, not for all traffic.
        Percent::ratio(ready, capacity.size.max(self.desired.reserve))
    }

    /// Whether a share can be changed without a change of pods.
    pub fn routes_weights(&self) -> bool {
        self.observation.rules.weights && !self.traffic_mode().is_by_pods()
    }

    /// Cuts the share of a candidate that has lost pods, as far as the stable side can make up for it.
    pub fn reduce_candidate_share(&mut self, run: &Run) {
        let pods = self.candidate_pods(run);
        let candidate_share = Percent::ratio(pods, run.size);
        let stable_has_capacity = candidate_share.rest() <= self.stable_can_carry() && self.routes_weights();
        if pods == 0 {
            self.withdraw_from_candidate(run);
        } else if candidate_share < self.state.weight() && stable_has_capacity {
            self.route(Split::Weighted(candidate_share));
            self.emit(ReleaseEvent::ShareReduced(candidate_share));
        }
    }

    /// Takes all traffic from a candidate with no pods, if the stable side has any.
    pub fn withdraw_from_candidate(&mut self, run: &Run) {
        // In a split by pods, a pod that is not ready gets no traffic anyway.
        let has_routes = !self.traffic_mode().is_by_pods() || self.state.split() == Some(Split::Evacuated);
        let has_no_pods = has_routes && self.candidate_pods(run) == 0 && self.observation.stable.capacity.ready > 0;
        if has_no_pods && self.route(Split::AT_REST) {
            self.emit(ReleaseEvent::ShareReduced(Percent::NONE));
        }
    }

    /// Sends all traffic to the candidate, the main Service's included.
    pub fn evacuate(&mut self) {
        let had_all = self.state.weight() == Percent::ALL;
        if self.route(Split::Evacuated) && !had_all {
            self.emit(ReleaseEvent::AllToCandidate);
        }
    }

    /// Whether an update of the stable side to `size` would leave it too few pods for its share.
    pub fn update_would_dip(&self, size: u32) -> bool {
        let updated = self.size_after_update(size);
        let floor = self
            .observation
            .candidate
            .dip
            .floor(updated)
            .min(self.observation.stable.capacity.ready);
        // The main Service has clients of its own, whatever the router's weights.
        floor < self.state.weight().rest().of_rounded_up(size.max(updated)).max(1)
    }

    /// Whether an update of the stable side to `size` could leave it fewer ready pods than it has.
    pub fn update_would_stop_pods(&self, size: u32) -> bool {
        self.observation.candidate.dip.floor(self.size_after_update(size)) < self.observation.stable.capacity.ready
    }

    /// Whether the stable side would serve everything at least as well as the user's workload does.
    pub fn stable_can_take_over(&self) -> bool {
        let stable = &self.observation.stable;
        let serving = self.observation.candidate.capacity.ready;
        // A missing stable side has a size of zero, which does not mean that it needs no pods.
        let size = if stable.fingerprint.is_some() {
            stable.capacity.size
        } else {
            serving
        };
        stable.capacity.ready >= size.min(serving)
    }

    /// With a ready threshold of zero, a newer revision may replace a rejected one even though the stable side is down.
    pub fn fix_may_replace_candidate(&self, run: &Run, ending: &Ending) -> bool {
        self.observation.rules.stable_ready == Percent::NONE
            && Outcome::from(ending) != Outcome::Promoted
            && self
                .latest()
                .is_some_and(|latest| *latest != run.revision && Some(latest) != self.state.promoted.as_ref())
    }

    /// The split to write now. One that was safe when it was chosen may have waited, through a crash or a
    /// refused write, until a side that it counts on has lost its pods.
    pub(super) fn writable_split(&self) -> Option<Split> {
        let Route { split, since } = self.state.route?;
        let (stable, candidate) = (
            self.observation.stable.capacity.ready,
            self.observation.candidate.capacity.ready,
        );
        let share = split.share(Side::Candidate);
        let needed = match &self.state.stage {
            Stage::HandingBack { .. }
                if self.latest().is_none() || self.observation.candidate.sizing == Sizing::Service =>
            {
                0
            }
            Stage::HandingBack { size } => share.of_rounded_up(*size),
            _ if matches!(split, Split::Matched(_) | Split::Mirrored) => 1,
            stage => stage
                .run()
                .map_or(share.of_rounded_up(1), |run| self.pods_for(run, share)),
        };
        let candidate_has_capacity =
            candidate >= needed || stable == 0 || (share == Percent::ALL && candidate >= stable);
        let stable_has_capacity = match &self.state.stage {
            _ if share == Percent::ALL => true,
            Stage::Withdrawing {
                ending: Ending::Initialized,
                ..
            } => self.stable_can_take_over(),
            Stage::Withdrawing { run, ending, .. } if self.fix_may_replace_candidate(run, ending) => true,
            // An autoscaler may have shrunk it since the candidate's traffic was taken away.
            Stage::Analysing { step, .. }
                if self.traffic_mode().shares_replicas() && step.number > 0 && split == Split::AT_REST =>
            {
                candidate == 0 || self.stable_can_carry() == Percent::ALL
            }
            // A step only takes traffic from the stable side, which a threshold of zero allows to be down.
            Stage::Analysing { step, .. } if share <= step.weight && split != Split::AT_REST => {
                stable > 0 || self.observation.rules.stable_ready == Percent::NONE
            }
            _ => stable > 0 || candidate == 0,
        };
        // An edit can send the user's workload into an update when only some of a hand-back has been written.
        let awaits_pods = self
            .state
            .wait
            .as_ref()
            .is_some_and(|wait| matches!(wait.on, WaitReason::Pods(_)));
        let is_restoring_replicas =
            self.traffic_mode().shares_replicas() && matches!(self.state.stage, Stage::Withdrawing { .. });
        let must_wait_for_pods = awaits_pods
            && (split == Split::HandedBack || (split == Split::AT_REST && is_restoring_replicas && candidate > 0));
        let is_in_place = since.is_some();
        let is_safe = candidate_has_capacity && stable_has_capacity && !must_wait_for_pods;
        (is_in_place || is_safe).then_some(split)
    }
}
