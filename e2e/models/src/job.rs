//! The Job controller, for a Job of one pod that is not tried again.

use std::time::Duration;

use serde_json::{Value, json};

/// How a Job's pod ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// How long after the Job's start.
    pub after: Duration,
    /// Whether its code is 0.
    pub is_success: bool,
}

/// The status of a Job with this `spec` that started `age` ago, and how soon that will change.
///
/// `exit` is `None` for a pod that never ends.
pub fn status(spec: &Value, exit: Option<Exit>, age: Duration) -> (Value, Option<Duration>) {
    let failed = |reason| json!({"failed": 1, "conditions": [{"type": "Failed", "status": "True", "reason": reason}]});
    let by_exit = exit.map(|exit| match exit.is_success {
        true => (
            exit.after,
            json!({"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}),
        ),
        false => (exit.after, failed("BackoffLimitExceeded")),
    });
    let deadline = spec["activeDeadlineSeconds"].as_u64().map(Duration::from_secs);
    let by_deadline = deadline.map(|deadline| (deadline, failed("DeadlineExceeded")));
    match by_exit.into_iter().chain(by_deadline).min_by_key(|(end, _)| *end) {
        Some((end, status)) if end <= age => (status, None),
        first => (json!({"active": 1}), first.map(|(end, _)| end - age)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Under a deadline of 10 seconds.
    fn condition(exit: Option<(u32, bool)>, age: u32) -> (Value, Option<Duration>) {
        let exit = exit.map(|(seconds, is_success)| Exit {
            after: seconds * SECOND,
            is_success,
        });
        let (status, next) = status(&json!({"activeDeadlineSeconds": 10}), exit, age * SECOND);
        let condition = &status["conditions"][0];
        (json!([condition["type"], condition["reason"]]), next)
    }

    #[test]
    fn a_job_ends_as_its_pod_does() {
        assert_eq!(condition(Some((5, true)), 2), (json!([null, null]), Some(3 * SECOND)));
        assert_eq!(condition(Some((5, true)), 20), (json!(["Complete", null]), None));
        assert_eq!(
            condition(Some((5, false)), 5).0,
            json!(["Failed", "BackoffLimitExceeded"])
        );
    }

    #[test]
    fn a_pod_that_outlasts_the_deadline_fails_its_job() {
        for exit in [None, Some((11, true))] {
            assert_eq!(condition(exit, 20).0, json!(["Failed", "DeadlineExceeded"]));
        }
    }

    #[test]
    fn an_endless_job_with_no_deadline_never_changes() {
        assert_eq!(status(&json!({}), None, SECOND), (json!({"active": 1}), None));
    }
}
