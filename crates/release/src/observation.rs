//! What the state machine is told.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Candidate, Findings, Job, JobId, JobState, Objection, Request, Rules, Side, Split, Stable, Verdict};

use crate::{Entry, Limits, Membership, PendingReport, Secrets};

/// One look at a Canary and all that it depends on.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The time.
    pub now: Timestamp,
    /// What the Canary asks for.
    pub rules: Rules,
    /// The Canary's generation.
    pub generation: i64,
    /// Whether the Canary is being deleted.
    pub deleting: bool,
    /// Whether a deletion must first give the traffic back to the user's workload.
    pub hands_back: bool,
    /// Whether everything but a deletion is frozen.
    pub suspended: bool,
    /// Whether the spec is invalid, so that `rules` is only an outline. No release begins or advances on that.
    pub invalid: bool,
    /// Whether a write to a workload is failing for a reason that may pass. Its pods are then not to blame.
    pub hindered: bool,
    /// The gates that the Canary has. The others are always open.
    pub gates: Vec<Gate>,
    /// What the administrators allow.
    pub limits: Limits,
    /// The Rollout that it answers to.
    pub membership: Option<Membership>,
    /// A request that has yet to be answered.
    pub request: Option<Request>,
    /// Who else has a say in a run, or wants to hear of it.
    pub listeners: Listeners,
    /// The stable side.
    pub stable: Stable,
    /// The candidate side.
    pub candidate: Candidate,
    /// The Secrets of which the stable side has copies, if there are any.
    pub secrets: Option<Secrets>,
    /// The split that the Services and routes are known to match in full.
    pub route: Option<Split>,
    /// Why the router does not follow that split, in its words, if it reports such things.
    pub objection: Option<Objection>,
    /// Whether a Service or route leads to the stable side before any split is wanted, as an earlier Canary may leave it.
    pub stable_serves_early: bool,
    /// The history entry last written. It may be forgotten at any time, and is then written again.
    pub recorded: Option<Entry>,
    /// A write of the last decision that the API server will never accept.
    pub denial: Option<Denial>,
    /// The answer to [`Decision::check`](crate::Decision::check).
    pub verdict: Option<(CheckId, Verdict)>,
    /// What that round found.
    pub findings: Findings,
    /// The latest answer to [`Decision::gate`](crate::Decision::gate).
    pub gate: Option<(GateId, GateState)>,
    /// The answer to [`Decision::diagnose`](crate::Decision::diagnose): what the pods say, if anything.
    pub diagnosis: Option<(DiagnosisId, Option<String>)>,
    /// The answer to [`Decision::abort`](crate::Decision::abort), once it is yes: the run, and who said so.
    pub abort: Option<(u32, String)>,
    /// The outcome that [`Decision::report`](crate::Decision::report) has been done for.
    pub reported: Option<PendingReport>,
    /// The Jobs that each run has.
    pub jobs: Vec<Job>,
    /// What has become of [`State::jobs`](crate::State::jobs). One that is left out is unknown.
    pub job_states: Vec<(JobId, JobState)>,
}

/// The parties to a run, other than its gates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listeners {
    /// Someone checks the candidate before it gets any traffic.
    pub before_traffic: bool,
    /// Someone can ask for a rollback.
    pub abort: bool,
    /// Someone is told how each run ended.
    pub outcome: bool,
}

/// A write that was refused for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// The run that wanted it.
    pub run: u32,
    /// The server's words.
    pub message: String,
}

/// A point at which a release asks for leave to go on.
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
    /// Not yet, says the named party.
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

/// Names one passage through a gate, so that leave to take one step covers no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateId {
    /// The run.
    pub run: u32,
    /// The step within it.
    pub step: u32,
    /// The gate.
    pub gate: Gate,
}

/// Names one look at pods that missed their deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiagnosisId {
    /// The run.
    pub run: u32,
    /// Whose pods.
    pub side: Side,
}
