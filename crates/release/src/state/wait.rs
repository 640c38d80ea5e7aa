//! What a release waits for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::Side;

use crate::{Delay, Gate};

/// What deadlines and short delays count from. At most one runs at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    /// What it runs for.
    pub on: Awaited,
    /// When it started.
    pub since: Timestamp,
}

/// Something that has a [`Timer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    /// A side's pods to be ready.
    Pods(Side),
    /// Routers to learn of a side's newly ready pods.
    Endpoints(Side),
    /// The router to accept a split.
    Acceptance,
    /// Pods that were updated in place to be put back on the promoted revision.
    Return,
}

impl From<Awaited> for WaitReason {
    fn from(awaited: Awaited) -> Self {
        match awaited {
            Awaited::Pods(side) => Self::Pods(side),
            Awaited::Endpoints(side) => Self::Endpoints(side),
            Awaited::Acceptance => Self::Acceptance,
            Awaited::Return => Self::Return,
        }
    }
}

/// What users are told that a release waits for, and since when. No stage or write depends on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    /// What for.
    pub on: WaitReason,
    /// Since when.
    pub since: Timestamp,
}

/// Something that a release can wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum WaitReason {
    /// A side's pods to be ready.
    Pods(Side),
    /// Routers to learn of a side's newly ready pods.
    Endpoints(Side),
    /// The Services and routes to be written.
    Route,
    /// The router to accept them.
    Acceptance,
    /// Requests in flight to finish.
    Drain,
    /// The candidate to be scaled to zero.
    ScaleDown,
    /// The stable side to be given the size that goes with the candidate's.
    Resize,
    /// The partition of a workload that is updated in place to be moved.
    Partition,
    /// Its pods to be put back on the promoted revision.
    Return,
    /// An update that it was in the middle of, before it had a Canary, to end.
    OwnUpdate,
    /// Autoscalers to see the load that has moved.
    Autoscalers,
    /// The revision's history to be written.
    History,
    /// The promoted revision to be put back on the user's workload.
    Revert,
    /// The user's workload to exist.
    Target,
    /// An object that the user's workload refers to, described here, to exist.
    Missing(String),
    /// The Canary's spec to be valid.
    Spec,
    /// The user to resume their workload.
    OwnersPause,
    /// The named Job to succeed.
    Job(String),
    /// The step's pause to end, at this time.
    Pause(Timestamp),
    /// A freeze to end, a window to open or a slot to become free.
    Schedule(Delay),
    /// The named group to reach its wave.
    Wave(String),
    /// The named group to promote it or roll it back.
    Verdict(String),
    /// A person to open a gate.
    Approval(Gate),
    /// A gate to open.
    Gate {
        /// Which one.
        gate: Gate,
        /// Who keeps it closed.
        by: String,
    },
}
