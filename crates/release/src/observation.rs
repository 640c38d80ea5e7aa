//! The state machine's input.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{
    Candidate, Capacity, Job, JobId, JobState, Objection, Readiness, Request, Revision, Rules, Side, Sizing, Split,
    Stable,
};

use crate::{Cause, Delay, Entry, Limits, Membership, Run, Secrets, TaskResult};

/// What was read of a Canary and all that it depends on.
#[derive(Clone, Debug)]
pub struct Observation {
    /// When it was read. The state machine has no other clock.
    pub now: Timestamp,
    /// What the Canary asks for.
    pub rules: Rules,
    /// The Canary's generation.
    pub generation: i64,
    /// Whether the Canary is being deleted.
    pub deleting: bool,
    /// Whether a deletion must first give the traffic back to the user's workload.
    pub hands_back: bool,
    /// Whether `spec.suspend` stops everything but a deletion.
    pub suspended: bool,
    /// Whether the spec is invalid, so that `rules` comes from the last good spec. No release begins or advances then.
    pub invalid: bool,
    /// Whether a write to a workload is failing with a transient error. Its pods' deadline is then not enforced.
    pub write_is_failing: bool,
    /// Whether the last decision was another process's, or was not stored. What is seen now may have been so for long.
    pub was_interrupted: bool,
    /// Whether serin may not confirm the tracked config, on which a promotion would rest.
    pub cannot_confirm_config: bool,
    /// The gates that the Canary has. The others are always open.
    pub gates: Vec<Gate>,
    /// What the administrators allow.
    pub limits: Limits,
    /// The group that it belongs to.
    pub membership: Option<Membership>,
    /// A request that has yet to be answered.
    pub request: Option<Request>,
    /// The kinds of hook that it has, other than gates.
    pub hooks: ConfiguredHooks,
    /// The stable side.
    pub stable: Stable,
    /// The candidate side.
    pub candidate: Candidate,
    /// The Secrets of which the stable side has copies, if there are any.
    pub secrets: Option<Secrets>,
    /// The split that the Services and routes are known to match in full.
    pub route: Option<Split>,
    /// The router's report of why it does not follow that split, if it makes such reports.
    pub objection: Option<Objection>,
    /// Whether a Service or route leads to the stable side before any split is wanted, as an earlier Canary may leave it.
    pub stable_serves_early: bool,
    /// The history entry last written. It may be forgotten at any time, and is then written again.
    pub written_entry: Option<Entry>,
    /// A write of the last decision that the API server will never accept.
    pub denial: Option<Denial>,
    /// The latest answer of each kind of task. It may stay after its task is no longer asked for.
    pub results: Vec<TaskResult>,
    /// The Jobs that each run has.
    pub jobs: Vec<Job>,
    /// What has become of [`State::jobs`](crate::State::jobs). One that is left out is unknown.
    pub job_states: Vec<(JobId, JobState)>,
}

impl Observation {
    pub(crate) fn capacity(&self, side: Side) -> &Capacity {
        match side {
            Side::Stable => &self.stable.capacity,
            Side::Candidate => &self.candidate.capacity,
        }
    }

    pub(crate) fn stable_exists(&self) -> bool {
        self.stable.fingerprint.is_some()
    }

    pub(crate) fn stable_is_at(&self, revision: &Revision) -> bool {
        self.stable.revision.as_ref() == Some(revision)
    }

    /// Whether the stable side has finished any update, with enough pods.
    pub(crate) fn stable_is_ready(&self) -> bool {
        let capacity = &self.stable.capacity;
        let needed = self.rules.stable_ready.of(capacity.size).max(1);
        capacity.readiness == Readiness::Updated && capacity.ready >= needed
    }

    /// Whether the stable side has no pods because its autoscaler sees no need for any.
    pub(crate) fn stable_is_idle(&self) -> bool {
        let may_idle = matches!(self.candidate.sizing, Sizing::Scaled { may_idle: true, .. });
        may_idle && self.stable_exists() && self.stable.capacity.size == 0
    }

    /// The ready pods with which the stable side would serve everything at least as well as the user's workload does.
    pub(crate) fn pods_to_take_over(&self) -> u32 {
        let users_pods = self.candidate.capacity.ready;
        // A missing stable side has a size of zero, which does not mean that it needs no pods.
        if self.stable_exists() {
            users_pods.min(self.stable.capacity.size)
        } else {
            users_pods
        }
    }

    /// Whether `side` has ready pods, and no other side has.
    pub(crate) fn has_the_only_ready_pods(&self, side: Side) -> bool {
        Side::ALL
            .into_iter()
            .all(|it| (self.capacity(it).ready > 0) == (it == side))
    }

    /// Whether the candidate has been asked to run pods that could be stopped.
    pub(crate) fn candidate_is_up(&self) -> bool {
        self.candidate.capacity.size > 0 && !self.candidate.has_no_pods
    }

    pub(crate) fn is_autoscaled(&self) -> bool {
        matches!(self.candidate.sizing, Sizing::Scaled { .. })
    }

    /// The size that the user has given their workload, if it has one.
    pub(crate) fn declared_size(&self) -> Option<u32> {
        let size = self.candidate.capacity.size;
        (size > 0 && !self.candidate.is_sized_by_serin).then_some(size)
    }

    /// The digest of the config that the user's workload now has.
    pub(crate) fn config(&self) -> Option<&Revision> {
        self.candidate.template.as_ref()?.config.as_ref()
    }

    /// The cause, if one of this run's writes was permanently refused.
    pub(crate) fn denial_of(&self, run: &Run) -> Option<Cause> {
        let denial = self.denial.as_ref().filter(|denial| denial.run == run.number)?;
        Some(Cause::Denied(denial.message.clone()))
    }

    /// The last good spec is stored without its hooks, so an invalid one may have any.
    pub(crate) fn may_have_outcome_hooks(&self) -> bool {
        self.hooks.outcome || self.invalid
    }

    /// Why no release may start now, even with a free slot.
    pub(crate) fn freeze_or_window_delay(&self) -> Option<Delay> {
        self.limits.freeze_or_window_delay(&self.rules.windows, self.now)
    }
}

/// Which kinds of hook a run has, other than gates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConfiguredHooks {
    /// A hook checks the candidate before it gets any traffic.
    pub before_traffic: bool,
    /// A hook can ask for a rollback.
    pub abort: bool,
    /// A hook is told how each run ended.
    pub outcome: bool,
}

/// A write that was permanently refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// The run that wanted it.
    pub run: u32,
    /// The API server's message.
    pub message: String,
}

/// A point at which a run needs a yes from a hook or a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Gate {
    /// Before the candidate's pods start.
    Start,
    /// Before its share grows.
    Increase,
    /// Before it is promoted.
    Promotion,
}
