//! P5 (a crash changes nothing): the final state of a simulation, without times or counts of writes. Injected faults
//! must not change it.

use serde_json::{Value, json};
use serin_api::{
    Kind, crd,
    hold::{Marks, OBSERVED_GENERATION},
    merge_patch,
};

use super::CheckResult;
use crate::world::World;

const FENCE: &str = "recalled-for";

/// The annotations that depend on timing. Pod counts are compared in the workloads' specs instead.
const TIMED_MARKS: [&str; 7] = [
    FENCE,
    "last-share",
    "admitted",
    "request",
    "replicas",
    "lowered-from",
    "scaled-to",
];

pub(crate) struct FinalState(Value);

impl FinalState {
    pub fn of(world: &World) -> Self {
        let mut all = json!({"reported to hooks": world.hook_servers.reports, "reported by Jobs": world.jobs.reports});
        for (kind, name, object) in world.storage.all() {
            let mut object = Value::clone(object);
            if kind == Kind::DEPLOYMENT {
                normalize_hold(&mut object);
            }
            // Generations count writes, so only whether this annotation is up to date can be compared.
            if let Some(noted) = Marks::of(&object).observed_generation {
                // It may be behind or absent while the target is under test, when tools go by another mark.
                let is_under_test = object["metadata"]["annotations"]["serin.dev/paused-by"].is_string();
                let is_current = object["metadata"]["generation"] == noted;
                object["metadata"]["annotations"][OBSERVED_GENERATION] = json!((!is_under_test).then_some(is_current));
            }
            for field in [
                "resourceVersion",
                "generation",
                "creationTimestamp",
                "deletionTimestamp",
            ] {
                object["metadata"][field].take();
            }
            let timed_marks = match kind {
                Kind::DEPLOYMENT | Kind::DAEMON_SET | crd::CANARY => Some(&TIMED_MARKS[..]),
                Kind::HPA | Kind::SCALED_OBJECT => Some(&[FENCE][..]),
                _ => None,
            };
            if let Some(marks) = timed_marks {
                object["metadata"]["annotations"] = comparable_annotations(&object["metadata"]["annotations"], marks);
            }
            if kind == Kind::POD {
                // How often a pod is replaced depends on how far a run got before the rollback hook ended it.
                object["metadata"]["uid"].take();
            }
            if kind == Kind::HPA && world.app.uses_keda {
                // KEDA makes it again after each pause that it sees.
                object["metadata"]["uid"].take();
            }
            if matches!(kind, Kind::CONFIG_MAP | Kind::SECRET) {
                // The rollback hook races the copying of config, so either this run or a later one may create the copy.
                object["metadata"]["uid"].take();
            }
            object["status"] = if kind == crd::CANARY {
                outcome(&object["status"])
            } else {
                Value::Null
            };
            all[format!("{} {name}", kind.name)] = object;
        }
        Self(all)
    }

    pub fn check_against(&self, without_faults: &Self) -> CheckResult {
        match (
            merge_patch(&without_faults.0, &self.0),
            merge_patch(&self.0, &without_faults.0),
        ) {
            (Some(ours), Some(theirs)) => Err(format!("it ended with {ours}, and undisturbed with {theirs} (P5)")),
            _ => Ok(()),
        }
    }
}

/// serin pauses a target itself, or leaves that to the webhook if the target has its label by then. Either is a hold.
fn normalize_hold(deployment: &mut Value) {
    let annotations = deployment["metadata"]["annotations"].as_object_mut();
    if annotations.is_some_and(|it| it.remove("serin.dev/held-template").is_some()) {
        deployment["spec"]["paused"] = true.into();
    }
}

fn comparable_annotations(annotations: &Value, timed_marks: &[&str]) -> Value {
    let mut annotations = annotations.as_object().cloned().unwrap_or_default();
    for mark in timed_marks {
        annotations.remove(&format!("serin.dev/{mark}"));
    }
    if let Some(checkpoint) = annotations.get_mut(serin_api::CHECKPOINT) {
        *checkpoint = serde_json::from_str(checkpoint.as_str().unwrap_or_default()).unwrap_or_default();
        // They are written only along with a revision.
        for count in ["size", "runs"] {
            checkpoint[count].take();
        }
    }
    annotations.retain(|_, value| !value.is_null());
    annotations.into()
}

fn outcome(status: &Value) -> Value {
    let state = &status["release"]["state"];
    json!({
        "phase": status["phase"],
        "weight": status["canaryWeight"],
        "applied": status["lastAppliedSpec"],
        "promoted": status["lastPromotedSpec"],
        "failedChecks": status["failedChecks"],
        "runs": state["runs"],
        "stage": state["stage"]["name"],
        "wait": state["wait"]["on"],
        "owed": state["owed"],
    })
}
