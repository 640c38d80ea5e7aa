//! A paused Deployment's progress deadline.
//!
//! With a deadline, its controller marks it as not progressing, and Helm and Flux wait until it is resumed. So serin
//! lifts the deadline for the length of its pause. One that the user chose is left alone: a server-side apply of it
//! would then meet a conflict.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::mark;

const FIELD: &str = "progressDeadlineSeconds";
const DEFAULT_SECONDS: i32 = 600;
/// What Kubernetes takes to mean no deadline.
const NO_DEADLINE: i32 = i32::MAX;

/// Who set a workload's `progressDeadlineSeconds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deadline {
    /// The API server, by default.
    Default,
    /// serin, which has replaced the default with no deadline.
    Lifted,
    /// The user, or the workload has no such field.
    Chosen,
}

impl Deadline {
    pub(crate) fn of(workload: &Value) -> Self {
        let is_marked = workload["metadata"]["annotations"][mark::DEADLINE_LIFTED].is_string();
        match &workload["spec"][FIELD] {
            seconds if *seconds == NO_DEADLINE && is_marked => Self::Lifted,
            seconds if *seconds == DEFAULT_SECONDS => Self::Default,
            _ => Self::Chosen,
        }
    }

    /// Makes the merge patch that begins a pause also remove a default deadline.
    pub(crate) fn lift(self, patch: &mut Value) {
        if self == Self::Default {
            patch["spec"][FIELD] = json!(NO_DEADLINE);
            patch["metadata"]["annotations"][mark::DEADLINE_LIFTED] = json!("true");
        }
    }

    /// Makes the merge patch that ends a pause also put the default deadline back.
    pub(crate) fn restore(self, patch: &mut Value) {
        patch["metadata"]["annotations"][mark::DEADLINE_LIFTED] = Value::Null;
        self.restore_default_in(patch);
    }

    /// Puts the default back into `copy`, which has taken the workload's deadline.
    pub(crate) fn restore_default_in(self, copy: &mut Value) {
        if self == Self::Lifted {
            copy["spec"][FIELD] = json!(DEFAULT_SECONDS);
        }
    }
}
