//! The state machine's input.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Candidate, Findings, Job, JobId, JobState, Objection, Request, Rules, Side, Split, Stable, Verdict};

use crate::{Entry, Limits, Membership, PendingReport, Secrets};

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
    /// The answer to [`Decision::check`](crate::Decision::check).
    pub verdict: Option<(CheckId, Verdict)>,
    /// What that round found.
    pub findings: Findings,
    /// The latest answer to [`Decision::gate`](crate::Decision::gate).
    pub gate: Option<(GateId, GateState)>,
    /// The answer to [`Decision::diagnose`](crate::Decision::diagnose): the reason in the pods' status, if any.
    pub diagnosis: Option<(DiagnosisId, Option<String>)>,
    /// The answer to [`Decision::abort`](crate::Decision::abort), once it is yes: the run, and the hook's name.
    pub abort: Option<(u32, String)>,
    /// The [`Decision::report`](crate::Decision::report) that has been delivered.
    pub reported: Option<PendingReport>,
    /// The Jobs that each run has.
    pub jobs: Vec<Job>,
    /// What has become of [`State::jobs`](crate::State::jobs). One that is left out is unknown.
    pub job_states: Vec<(JobId, JobState)>,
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

/// A gate's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateState {
    /// Go on.
    Open,
    /// The named hook does not allow it yet.
    Closed(String),
}

/// Names one round of checks, so that a late verdict is never taken for a later round's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckId {
    /// The run.
    pub run: u32,
    /// The round within it.
    pub round: u32,
}

/// Names one gate at one step, so that a yes for one step opens no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateId {
    /// The run.
    pub run: u32,
    /// The step within it.
    pub step: u32,
    /// The gate.
    pub gate: Gate,
}

/// Names one diagnosis of pods that missed their deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiagnosisId {
    /// The run.
    pub run: u32,
    /// Whose pods.
    pub side: Side,
}
