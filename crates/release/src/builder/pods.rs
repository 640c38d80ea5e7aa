//! Whether a side has the pods for what is asked of it, and how long it may take to get them.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{Capacity, Hold, Percent, Readiness, Side, Sizing, TrafficMode};

use super::DecisionBuilder;
use crate::{Cause, DesiredHold, DesiredSize, DiagnosisId, Run, Wait, WaitReason};

/// Whether a wait for pods or for a router is over. `Err` is a missed deadline, or a route that was refused.
pub(crate) type WaitResult = Result<bool, Cause>;

impl DecisionBuilder<'_> {
    fn capacity(&self, side: Side) -> &Capacity {
        match side {
            Side::Stable => &self.observation.stable.capacity,
            Side::Candidate => &self.observation.candidate.capacity,
        }
    }

    /// Keeps the candidate at its size, and its pods on the run's revision once they all run it.
    pub fn keep_candidate(&mut self, run: &Run) {
        let size = self.candidate_size(run);
        let by_pods = self.traffic_mode().is_by_pods();
        self.desired.size = if by_pods {
            self.share_of_pods(run, size)
        } else {
            DesiredSize::AtLeast(size)
        };
        self.desired.ceiling = self.observation.rules.ceiling.map(Into::into);
        let capacity = &self.observation.candidate.capacity;
        self.desired.hold = if self.is_held_on(run) || self.latest() != Some(&run.revision) {
            DesiredHold::Leave
        } else if capacity.readiness == Readiness::Updated
            && capacity.size >= size
            && (!by_pods || self.candidate_is_scaled_to_share(run))
        {
            DesiredHold::On(run.revision.clone())
        } else {
            DesiredHold::Lift
        };
    }

    /// In a split by pods, whether the candidate has been scaled and labelled as its share requires.
    fn candidate_is_scaled_to_share(&self, run: &Run) -> bool {
        let candidate = &self.observation.candidate;
        candidate.is_sized_by_serin
            && candidate.capacity.size == self.candidate_size(run)
            && (candidate.pooled || self.traffic_mode() != TrafficMode::Endpoints)
    }

    /// Whether edits are kept from the candidate's pods, which run this run's revision.
    pub fn is_held_on(&self, run: &Run) -> bool {
        match &self.observation.candidate.hold {
            Hold::On(revision) => *revision == run.revision,
            Hold::Impossible => {
                self.latest() == Some(&run.revision)
                    && self.observation.candidate.capacity.readiness == Readiness::Updated
            }
            Hold::Off | Hold::ByOwner => false,
        }
    }

    /// The candidate's ready pods, if they can be trusted to run this run's revision.
    pub fn candidate_pods(&self, run: &Run) -> u32 {
        let capacity = &self.observation.candidate.capacity;
        let unchanged = self.latest() == Some(&run.revision)
            && matches!(
                capacity.readiness,
                Readiness::Updated | Readiness::GenerationNotObserved
            );
        if self.is_held_on(run) || unchanged {
            capacity.ready
        } else {
            0
        }
    }

    /// Whether the candidate is held on the run's revision with the pods for `share`.
    pub fn candidate_can_take(&self, run: &Run, share: Percent) -> bool {
        match self.traffic_mode() {
            _ if self.candidate_size(run) == 0 && self.traffic_mode().is_by_pods() => return true,
            TrafficMode::StatefulSet => return self.candidate_is_scaled_to_share(run) && self.all_pods_are_ready(),
            TrafficMode::Routes | TrafficMode::Endpoints | TrafficMode::Workers => {}
        }
        let needed = self
            .pods_for(run, share)
            .max(self.observation.rules.candidate_ready.of(self.candidate_size(run)))
            .max(1);
        let capacity = &self.observation.candidate.capacity;
        self.is_held_on(run) && capacity.readiness != Readiness::GenerationNotObserved && capacity.ready >= needed
    }

    /// Waits until the candidate can be given `share`.
    pub fn await_candidate(&mut self, run: &mut Run, share: Percent) -> WaitResult {
        let pods = WaitReason::Pods(Side::Candidate);
        self.size_for(run, share);
        if !self.candidate_can_take(run, share) {
            // Each pod that is replaced has a deadline of its own.
            if let Some(replacement) = self.next_replacement() {
                run.time_without_pods = Duration::ZERO;
                self.wait(replacement);
                return Ok(false);
            }
            return self.await_pods(
                run,
                Side::Candidate,
                self.observation.rules.deadline.saturating_sub(run.time_without_pods),
            );
        }
        if let Some(wait) = self.earlier_wait.as_mut().filter(|wait| wait.on == pods) {
            let spent = Duration::try_from(self.observation.now.duration_since(wait.since)).unwrap_or_default();
            run.time_without_pods = run.time_without_pods.saturating_add(spent);
            wait.since = self.observation.now;
        }
        Ok(self.endpoints_have_propagated(Side::Candidate))
    }

    /// Whether the stable side is healthy enough for an analysis to run beside it.
    pub fn stable_is_healthy(&self) -> bool {
        // A threshold of zero is how users say that a fix must ship although the stable side is down.
        self.observation.rules.stable_ready == Percent::NONE || self.stable_is_ready() || self.secrets_may_fix_stable()
    }

    /// Whether the stable side has finished any update, with enough pods.
    pub fn stable_is_ready(&self) -> bool {
        let capacity = &self.observation.stable.capacity;
        let needed = self.observation.rules.stable_ready.of(capacity.size).max(1);
        capacity.readiness == Readiness::Updated && capacity.ready >= needed
    }

    /// Waits for `side`'s pods, which are not ready. After `deadline`, requests a diagnosis and fails with it.
    pub fn await_pods(&mut self, run: &Run, side: Side, deadline: Duration) -> WaitResult {
        let is_requested = self.pods_are_requested(run, side);
        let since = if is_requested {
            self.wait(WaitReason::Pods(side))
        } else {
            self.await_unrequested_pods(side)
        };
        // If the workload's controller gave up before this wait began, that was on an earlier template.
        let gave_up = matches!(self.capacity(side).readiness, Readiness::GaveUp(at) if at > since);
        let is_delayed_by_serin = !is_requested
            || self.observation.write_is_failing
            || (side == Side::Candidate && self.awaits_only_our_hold(run));
        if is_delayed_by_serin {
            return Ok(false);
        }
        if !gave_up && !self.elapsed(since, deadline) {
            return Ok(false);
        }
        let id = DiagnosisId { run: run.number, side };
        let Some((_, pod_status_reason)) = self
            .observation
            .diagnosis
            .as_ref()
            .filter(|(answered, _)| *answered == id)
        else {
            self.diagnose = Some(id);
            return Ok(false);
        };
        let counted_side = if self.traffic_mode() == TrafficMode::StatefulSet {
            Side::Stable
        } else {
            side
        };
        let Capacity {
            ready,
            size,
            readiness,
            creation_error,
            ..
        } = self.capacity(counted_side);
        let mut detail = format!(
            "{ready} of {} pods are ready",
            if *size == 0 { run.size } else { *size }
        );
        if *readiness != Readiness::Updated && *ready > 0 {
            detail.push_str(", and not all are updated");
        }
        for reason in [creation_error, pod_status_reason].into_iter().flatten() {
            detail = format!("{detail}; {reason}");
        }
        Err(Cause::Deadline { side, detail })
    }

    /// Whether `side`'s workload has been told to run the pods that `run` needs of it.
    fn pods_are_requested(&self, run: &Run, side: Side) -> bool {
        let size = self.observation.candidate.capacity.size;
        match (side, self.observation.candidate.sizing) {
            _ if self.traffic_mode() == TrafficMode::StatefulSet => true,
            (Side::Stable, _) => self.observation.stable.revision.as_ref() == Some(&run.revision),
            (Side::Candidate, _) if self.traffic_mode().is_by_pods() => self.candidate_is_scaled_to_share(run),
            (Side::Candidate, Sizing::Replicas | Sizing::Scaled { .. }) => size >= self.candidate_size(run),
            // A DaemonSet is only enabled once its old pods have gone. One that never goes must not stop the deadline.
            (Side::Candidate, Sizing::DaemonSet) => !self.observation.candidate.capacity.is_empty(),
            (Side::Candidate, Sizing::Service) => size > 0,
        }
    }

    /// Waits for pods that have not been requested yet. The wait is stored before the write that requests them, and a
    /// crash between the two must not use up their deadline. So the wait restarts, but only once it has lasted a tenth
    /// of the deadline, since each restart costs a status write.
    pub fn await_unrequested_pods(&mut self, side: Side) -> Timestamp {
        let on = WaitReason::Pods(side);
        let observation = self.observation;
        let is_overdue = |wait: &Wait| {
            wait.since
                .checked_add(observation.rules.deadline / 10)
                .is_ok_and(|due| due < observation.now)
        };
        self.earlier_wait
            .take_if(|wait| wait.on == on && !observation.write_is_failing && is_overdue(wait));
        self.wait(on)
    }

    /// Whether the candidate's pods are all ready, and only our own hold has yet to be written or observed.
    fn awaits_only_our_hold(&self, run: &Run) -> bool {
        let capacity = &self.observation.candidate.capacity;
        let pending = match &self.observation.candidate.hold {
            Hold::Off => matches!(self.desired.hold, DesiredHold::On(_)),
            Hold::On(_) => self.is_held_on(run) && capacity.readiness == Readiness::GenerationNotObserved,
            Hold::ByOwner | Hold::Impossible => false,
        };
        pending && capacity.ready >= self.candidate_size(run)
    }

    pub(super) fn endpoint_lag(&self) -> Duration {
        if self.traffic_mode().has_services() {
            self.observation.rules.lag.endpoints
        } else {
            Duration::ZERO
        }
    }

    /// Whether routers have had time to learn of `side`'s pods, if those have only just become ready.
    pub fn endpoints_have_propagated(&mut self, side: Side) -> bool {
        if !self.was_waiting(&WaitReason::Pods(side)) && !self.was_waiting(&WaitReason::Endpoints(side)) {
            return true;
        }
        let since = self.wait(WaitReason::Endpoints(side));
        let known = self.elapsed(since, self.endpoint_lag());
        if known {
            self.state.wait = None;
        }
        known
    }
}
