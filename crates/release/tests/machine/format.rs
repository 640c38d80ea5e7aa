//! The stored format. Clusters hold these documents: add to them, and never change one.

use std::collections::BTreeSet;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use serin_release::{Awaited, Cause, Ending, GroupState, Stage, State, WaitReason};

use crate::sim::stage_name;

#[track_caller]
fn assert_round_trips<T: Serialize + DeserializeOwned>(documents: Value) -> Vec<T> {
    let decoded: Vec<T> = serde_json::from_value(documents.clone()).unwrap();
    assert_eq!(serde_json::to_value(&decoded).unwrap(), documents);
    decoded
}

#[test]
fn every_stage_keeps_its_stored_form() {
    let run = json!({
        "number": 2, "revision": "v2", "size": 4, "failedChecks": 1, "iterations": 0, "rounds": 3,
    });
    let stages = assert_round_trips::<Stage>(json!([
        {"name": "Unseen"},
        {"name": "Adopting", "run": run, "stall": null},
        {"name": "Adopting", "run": run, "stall": {"cause": {"Denied": "no"}, "generation": 1}},
        {"name": "Resting", "ending": "Promoted", "contested": true},
        {"name": "Queued", "number": 2, "revision": "v2", "size": 4},
        {"name": "Queued", "number": 2, "revision": "v2", "size": null},
        {"name": "Queued", "number": 2, "revision": "v2", "size": 4, "progress": {"Delayed": "Turn"}},
        {"name": "Queued", "number": 2, "revision": "v2", "size": 4, "progress": "Refused"},
        {"name": "Queued", "number": 2, "revision": "v2", "size": 4, "progress": "StoppingPods"},
        {"name": "Starting", "run": {
            "number": 2, "revision": "v2", "size": 4, "failedChecks": 0, "iterations": 0,
            "rounds": 0, "lost": {"secs": 7, "nanos": 5},
        }},
        {"name": "Analysing", "run": run, "step": {
            "number": 1, "weight": 20, "since": "2026-01-02T03:04:05.678Z", "passed": false,
            "failure": "success rate 98.69% < 99%", "atPromotionGate": false,
        }},
        {"name": "Promoting", "run": run},
        {"name": "Stalled", "run": run, "cause": {"Deadline": {"side": "stable", "detail": "0 of 4"}}},
        {"name": "Restoring", "run": run, "cause": {"Deadline": {"side": "stable", "detail": "0 of 4"}}},
        {"name": "Returning", "run": run},
        {"name": "Withdrawing", "run": run, "ending": "Superseded", "nextSize": 4},
        {"name": "Promoting", "run": {
            "number": 2, "revision": "v2", "size": 10, "pods": 5, "reserve": 12, "failedChecks": 0,
            "iterations": 0, "rounds": 3,
        }},
        {"name": "Promoting", "run": {
            "number": 2, "revision": "v2", "size": 10, "pods": 3, "kept": 7, "failedChecks": 0,
            "iterations": 0, "rounds": 3,
        }},
        {"name": "HandingBack", "size": 5},
        {"name": "Terminating"},
    ]));
    assert_eq!(BTreeSet::from_iter(stages.iter().map(stage_name)).len(), 13);
}

#[test]
fn the_state_keeps_its_stored_form() {
    let states = assert_round_trips::<State>(json!([
        {"stage": {"name": "Unseen"}, "runs": 0, "size": 0},
        {"stage": {"name": "Terminating"}, "runs": 1, "size": 4, "route": {"split": "evacuated"}},
        {"stage": {"name": "Terminating"}, "runs": 1, "size": 5, "route": {"split": {"weighted": 50}}, "reached": 40},
        {
            "stage": {"name": "Resting", "ending": "Initialized", "contested": false},
            "runs": 1, "applied": "v1", "promoted": "v1", "size": 4, "fingerprint": "f1",
            "route": {"split": {"weighted": 0}, "since": "2026-01-02T03:04:05Z"},
            "wait": {"on": "Route", "since": "2026-01-02T03:04:05Z"},
            "quietSince": "2026-01-02T03:04:05Z",
            "sighting": {"generation": ["uid", 3], "digest": "d1", "revision": "v1"},
        },
        {
            "stage": {"name": "HandingBack", "size": 5}, "runs": 3, "size": 5, "route": {"split": "handedBack"},
            "suspendedSince": "2026-01-02T03:04:05Z",
            "owed": [{"run": 2, "revision": "v2", "succeeded": false}, {"run": 3, "revision": "v3", "succeeded": true}],
            "jobs": [
                {"run": 2, "name": "a", "cronJob": "b", "when": "after", "revision": "v2", "succeeded": false,
                    "progress": "Started", "due": "2026-01-02T03:04:05Z"},
                {"run": 3, "name": "a", "cronJob": "b", "when": "before", "revision": "v3", "progress": {"Failed": "no"}},
            ],
            "revert": {"revision": "v1", "replaces": "d3", "failedSecrets": {"secret/a": "2"}},
            "calledOff": "v3", "config": "c1", "former": ["v1", "v0"],
            "orders": ["Abort", "Retry", "Start", {"Step": 2}, "Promotion", "Skip", "Back", "Force"],
            "arrived": "2026-01-02T03:04:05Z", "pledge": {"rollout": "shop", "dissent": "Superseded"},
            "sighting": {"generation": ["uid", 3], "digest": "d1", "revision": "v1", "withConfig": "v1c1"},
        },
        {
            "stage": {"name": "Terminating"}, "runs": 1, "size": 4,
            "timer": {"on": {"Pods": "stable"}, "since": "2026-01-02T03:04:05Z"},
            "pledge": {"rollout": "shop", "awaitsOnlyDecision": true},
        },
    ]));
    assert_eq!(states[0], State::default());
}

#[test]
fn endings_causes_and_wait_reasons_keep_their_stored_form() {
    assert_round_trips::<Ending>(json!([
        "Initialized", "Promoted", "Skipped", {"Failed": "TargetDeleted"}, "Superseded", "Reverted",
    ]));
    assert_round_trips::<Cause>(json!([
        {"Checks": {"failed": 2, "last": "no values"}},
        {"Deadline": {"side": "candidate", "detail": "0 of 4"}},
        {"Denied": "no"},
        "TargetDeleted",
        {"Aborted": "hook"},
        "TooFewPods",
        "Bypassed",
        "Requested",
        {"Rollout": {"name": "shop", "blame": {"member": "api", "cause": "Deleted"}}},
        "Overtaken",
    ]));
    assert_round_trips::<Awaited>(json!([{"Pods": "stable"}, {"Endpoints": "candidate"}, "Acceptance", "Return"]));
    assert_round_trips::<WaitReason>(json!([
        {"Pods": "stable"}, {"Endpoints": "candidate"},
        "Route", "Drain", "ScaleDown", "Autoscalers", "History", "Target", "OwnersPause", "Spec",
        "Resize", "Partition", "Return", "OwnUpdate",
        {"Job": "smoke"}, {"Pause": "2026-01-02T03:04:05Z"}, {"Approval": "Promotion"},
        {"Wave": "shop"}, {"Verdict": "shop"}, {"Schedule": "Turn"}, {"Schedule": {"Freeze": "cluster"}},
        {"Schedule": {"Window": ["2026-01-05T08:00:00Z", "Mon 2026-01-05 09:00 Europe/Berlin"]}},
        {"Missing": "Secret token does not exist"},
        {"Gate": {"gate": "Start", "by": "hook"}},
        {"Gate": {"gate": "Increase", "by": "hook"}},
        {"Gate": {"gate": "Promotion", "by": "hook"}},
    ]));
}

#[test]
fn a_groups_state_keeps_its_stored_form() {
    let (at, failure) = ("2026-01-02T03:04:05Z", json!({"member": "api", "cause": "Requested"}));
    let participants = json!([
        {"name": "api", "uid": "1", "wave": 1, "run": 2, "revision": "v2"},
        {"name": "web", "uid": "2", "wave": 2, "run": 5, "revision": "v3", "promoted": true},
    ]);
    let groups = assert_round_trips::<GroupState>(json!([
        {"stage": {"name": "Resting", "ending": "Initialized"}},
        {"stage": {"name": "Resting", "ending": {"Failed": failure}}, "wait": ["Repair", at]},
        {"stage": {"name": "Resting", "ending": {"Incomplete": failure}}, "wait": ["Statuses", at]},
        {"stage": {"name": "Resting", "ending": "Reverted"}, "wait": [{"Member": "api"}, at]},
        {"stage": {"name": "Gathering", "arrived": at, "changed": at, "last": "Promoted"}, "wait": ["Quiet", at]},
        {"stage": {"name": "Analysing", "wave": 1, "changed": at}, "seats": participants, "wait": ["Analyses", at]},
        {"stage": {"name": "Promoting", "stalled": null}, "wait": ["Promotions", at]},
        {"stage": {"name": "Promoting", "stalled": failure}, "wait": [{"Schedule": "Turn"}, at]},
        {"stage": {"name": "RollingBack", "wave": 2, "since": at, "blame": failure}, "wait": ["Rollbacks", at]},
    ]));
    assert_eq!(groups[0], GroupState::default());
}
