//! How a run ends, and why.

use serde::{Deserialize, Serialize};
use serin_api::Side;

use crate::MemberFailure;

/// How a run ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// The stable side took over from the user's workload.
    Initialized,
    /// The revision was promoted.
    Promoted,
    /// The revision was promoted without analysis.
    Skipped,
    /// The revision was rejected.
    Failed(Cause),
    /// A newer revision arrived.
    Superseded,
    /// The user went back to the promoted revision.
    Reverted,
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Cause {
    /// Too many rounds of checks failed.
    Checks {
        /// How many.
        failed: u32,
        /// The last failure, with its value and bound.
        last: String,
    },
    /// A single result failed the run, with this message.
    Rejected(String),
    /// Pods were not ready by the deadline.
    Deadline {
        /// Whose pods.
        side: Side,
        /// Their counts, and the reason in their status.
        detail: String,
    },
    /// The API server refused a write, with this message.
    Denied(String),
    /// The router had not accepted a split by the deadline, with this message.
    Unaccepted(String),
    /// The user's workload was deleted.
    TargetDeleted,
    /// A workload that is updated in place was left with too few pods to keep one on the promoted revision.
    TooFewPods,
    /// Its controller finished an update to a revision that had not passed, so there is nothing to roll back to.
    Bypassed,
    /// The named hook asked for a rollback.
    Aborted(String),
    /// A person asked for a rollback.
    Requested,
    /// Another member of its group failed.
    #[serde(rename = "Rollout")]
    Group {
        /// The group's name.
        name: String,
        /// Which member, and why.
        #[serde(rename = "blame")]
        member_failure: Box<MemberFailure>,
    },
    /// Its Canary was deleted. Only a group reports this.
    Deleted,
    /// It was edited, or taken out of its group, between the group's commit and its own promotion.
    Overtaken,
}
