//! Whether a Canary is suspended, and how to change that.

use serde_json::{Value, json};

/// The label of a Canary that has been handed over while Flagger runs others. `spec.suspend` is then meant for Flagger.
pub const TAKEOVER: &str = "serin.dev/takeover";

fn suspended_by_label(labels: &Value) -> Option<bool> {
    match labels[TAKEOVER].as_str()? {
        "true" => Some(false),
        "suspended" => Some(true),
        _ => None,
    }
}

/// Whether a Canary is suspended. It reads the raw spec, so that it works while the rest is invalid.
pub fn is_suspended(labels: &Value, spec: &Value) -> bool {
    suspended_by_label(labels).unwrap_or(spec["suspend"] == true)
}

/// The merge patch that suspends or resumes a Canary with these labels.
pub fn suspension(labels: &Value, suspends: bool) -> Value {
    match suspended_by_label(labels) {
        Some(_) => json!({"metadata": {"labels": {TAKEOVER: if suspends { "suspended" } else { "true" }}}}),
        None => json!({"spec": {"suspend": suspends.then_some(true)}}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apply_patch;

    #[test]
    fn a_canary_that_was_handed_over_is_suspended_and_resumed_without_waking_flagger() {
        let mut canary = json!({"metadata": {"labels": {TAKEOVER: "true"}}, "spec": {"suspend": true}});
        for suspends in [true, false] {
            let patch = suspension(&canary["metadata"]["labels"], suspends);
            apply_patch(&mut canary, patch);
            assert_eq!(is_suspended(&canary["metadata"]["labels"], &canary["spec"]), suspends);
            assert_eq!(canary["spec"]["suspend"], true);
        }
    }
}
