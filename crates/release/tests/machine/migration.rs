//! States as release 0.1.0 stored them, which had only `wait` to say how far a stage had got.

use serde_json::{Value, json};
use serin_api::Side;
use serin_release::{Awaited, Delay, GroupState, Progress, SlotClaim, Stage, StartProgress, State, Timer};

const SINCE: &str = "2026-01-02T03:04:05Z";

fn run() -> Value {
    json!({"number": 2, "revision": "v2", "size": 4, "failedChecks": 0, "iterations": 0, "rounds": 1})
}

fn analysing() -> Value {
    let step = json!({"number": 1, "weight": 20, "since": SINCE, "passed": true, "atPromotionGate": true});
    json!({"name": "Analysing", "run": run(), "step": step})
}

fn queued() -> Value {
    json!({"name": "Queued", "number": 2, "revision": "v2", "size": null})
}

fn stored(stage: Value, wait: Value) -> Value {
    json!({"stage": stage, "runs": 2, "size": 4, "wait": {"on": wait, "since": SINCE}})
}

fn migrated(stored: Value) -> State {
    let mut state: State = serde_json::from_value(stored).unwrap();
    state.migrate();
    state
}

#[test]
fn a_deadline_goes_on_from_where_it_was_in_every_stage_that_has_one() {
    let with_run = |name| json!({"name": name, "run": run(), "cause": "Requested", "ending": "Promoted"});
    let stable = (json!({"Pods": "stable"}), Awaited::Pods(Side::Stable));
    let candidate = (json!({"Pods": "candidate"}), Awaited::Pods(Side::Candidate));
    let endpoints = (json!({"Endpoints": "stable"}), Awaited::Endpoints(Side::Stable));
    let acceptance = (json!("Acceptance"), Awaited::Acceptance);
    for (stage, (wait, on)) in [
        (with_run("Adopting"), stable.clone()),
        (queued(), stable.clone()),
        (with_run("Starting"), candidate.clone()),
        (analysing(), acceptance.clone()),
        (with_run("Promoting"), endpoints.clone()),
        (with_run("Stalled"), stable.clone()),
        (with_run("Restoring"), endpoints),
        (with_run("Returning"), acceptance),
        (with_run("Withdrawing"), stable),
        (
            json!({"name": "HandingBack", "size": 4}),
            (json!("Return"), Awaited::Return),
        ),
        (json!({"name": "Terminating"}), candidate),
    ] {
        let since = SINCE.parse().unwrap();
        let state = migrated(stored(stage, wait));
        assert_eq!(state.timer, Some(Timer { on, since }), "{:?}", state.stage);
    }
}

#[test]
fn a_state_whose_wait_was_only_a_report_stays_as_it_is() {
    for (stage, wait) in [
        (json!({"name": "Unseen"}), json!("Target")),
        (
            json!({"name": "Resting", "ending": "Promoted", "contested": false}),
            json!("Route"),
        ),
        (queued(), json!({"Approval": "Start"})),
        (analysing(), json!({"Schedule": {"Freeze": "incident"}})),
    ] {
        let stored = stored(stage, wait);
        assert_eq!(serde_json::to_value(migrated(stored.clone())).unwrap(), stored);
    }
}

#[test]
fn a_queued_run_keeps_its_place_and_the_answer_of_its_hooks() {
    let arrived = SINCE.parse().unwrap();
    let in_queue = SlotClaim::Queued { arrived, from: None };
    for (wait, progress, slot_claim) in [
        (
            json!({"Schedule": "Turn"}),
            StartProgress::Delayed(Delay::Slot),
            Some(in_queue),
        ),
        (
            json!({"Gate": {"gate": "Start", "by": "hook"}}),
            StartProgress::Refused,
            None,
        ),
        (json!("ScaleDown"), StartProgress::StoppingPods, None),
    ] {
        let mut stored = stored(queued(), wait);
        stored["arrived"] = SINCE.into();
        let state = migrated(stored);
        assert!(matches!(&state.stage, Stage::Queued(queued) if queued.progress == Some(progress)));
        assert_eq!(state.slot_claim(), slot_claim);
    }
}

#[test]
fn a_member_counts_as_passed_only_if_it_waited_for_nothing_but_its_group() {
    let progress = |wait| {
        let mut stored = stored(analysing(), wait);
        stored["pledge"] = json!({"rollout": "shop"});
        migrated(stored).run_summary().progress
    };
    assert_eq!(progress(json!({"Verdict": "shop"})), Progress::Passed("shop".into()));
    assert_eq!(progress(json!({"Pods": "candidate"})), Progress::Analysing);
}

#[test]
fn pods_that_a_stage_may_have_told_to_stop_are_taken_to_be_stopping() {
    let stopping = |name, kept: Value| {
        let mut stage = analysing();
        stage["name"] = json!(name);
        stage["cause"] = json!("Requested");
        stage["ending"] = json!("Superseded");
        stage["run"]["kept"] = kept;
        serde_json::to_value(migrated(stored(stage, json!("Route")))).unwrap()["stopping"].take()
    };
    for name in ["Promoting", "Stalled", "Restoring"] {
        assert_eq!(stopping(name, Value::Null), json!(["stable"]), "{name}");
    }
    assert_eq!(stopping("Analysing", json!(3)), json!(["stable"]));
    assert_eq!(stopping("Withdrawing", Value::Null), json!(["candidate"]));
    assert_eq!(stopping("Withdrawing", json!(3)), json!(["stable", "candidate"]));
    for name in ["Starting", "Analysing", "Returning"] {
        assert_eq!(stopping(name, Value::Null), Value::Null, "{name}");
    }
}

#[test]
fn a_group_keeps_its_place_in_the_queue() {
    let arrived = SINCE.parse().unwrap();
    let in_queue = SlotClaim::Queued { arrived, from: None };
    for (wait, slot_claim) in [(json!({"Schedule": "Turn"}), Some(in_queue)), (json!("Quiet"), None)] {
        let stage = json!({"name": "Gathering", "arrived": SINCE, "changed": SINCE, "last": "Promoted"});
        let mut state: GroupState = serde_json::from_value(json!({"stage": stage, "wait": [wait, SINCE]})).unwrap();
        state.migrate();
        assert_eq!(state.slot_claim(), slot_claim);
    }
}
