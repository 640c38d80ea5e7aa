//! Problems that a person must put right.

use serde_json::Value;
use serin_api::{items, resources::Condition};

/// The content of the `Blocked` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Blocker {
    pub reason: &'static str,
    pub message: String,
}

impl Blocker {
    pub const CLUSTER: &str = "ClusterSetup";
    pub const CONFLICT: &str = "AlreadyOwned";
    pub const CONTESTED: &str = "Contested";
    pub const DENIED: &str = "WriteDenied";
    pub const INVALID: &str = "InvalidSpec";
    pub const INVALID_TARGET: &str = "InvalidTarget";
    pub const MISSING: &str = "ReferenceNotFound";
    pub const NO_TARGET: &str = "TargetNotFound";
    pub const RESTORING: &str = "AwaitingRestore";
    pub const UNPROTECTED: &str = "PolicyMissesPrimary";
    pub const UNREADABLE: &str = "UnreadableStatus";

    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: truncated(message.into()),
        }
    }

    /// Whether `status` has the condition `Blocked`.
    pub fn is_in(status: &Value) -> bool {
        items(&status["conditions"]).any(|it| it["type"] == "Blocked" && it["status"] == "True")
    }

    /// The message of the `Blocked` condition, if that is true.
    pub fn of(conditions: &[Condition]) -> Option<String> {
        conditions.iter().find(|it| it.blocks())?.message.clone()
    }
}

/// The API server refuses longer Event messages, and a backend's error can be of any length.
const LONGEST_MESSAGE: usize = 1000;

pub(crate) fn truncated(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        message.push('…');
    }
    message
}
