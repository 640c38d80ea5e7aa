//! The health checks.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use serin_api::{Revision, WorkloadKind, hold::Marks, resources::AutoscalerKind, without_nulls};
use serin_release::QueuedRun;
use serin_release::Stage;
use serin_workload::{
    Settings, View, observed_generation,
    scaler::{Scaler, Steer},
};

use super::{canary, patched, recorded, reported, run, script};
use crate::record::Blocker;

fn health(name: &str, object: &Value) -> String {
    let answer = run(&script(name), object, &Value::Null);
    answer["status"]
        .as_str()
        .unwrap_or_else(|| panic!("{answer}"))
        .to_owned()
}

#[test]
fn a_canary_is_healthy_or_degraded_only_with_a_verdict() {
    let files = [
        "at_rest",
        "failed",
        "mid_release",
        "mid_promotion",
        "in_a_group",
        "stateful_set",
    ];
    let written = files
        .into_iter()
        .flat_map(|file| recorded(&format!("{file}.statuses"), "Canary"));
    let queued = Stage::Queued(QueuedRun {
        number: 9,
        revision: Revision::stored("next"),
        size: None,
        progress: None,
    });
    let unrecorded = [queued, Stage::HandingBack { size: 1 }].map(|stage| reported(Some(stage), None));
    let mut seen = BTreeSet::new();
    for mut canary in written.chain(unrecorded) {
        canary["metadata"] = json!({"generation": canary["status"]["observedGeneration"]});
        seen.insert(format!(
            "{} is {}",
            canary["status"]["phase"].as_str().unwrap(),
            health("canary", &canary)
        ));
    }
    let expected = [
        "Failed is Degraded",
        "Finalising is Progressing",
        "Initialized is Healthy",
        "Initializing is Progressing",
        "Progressing is Progressing",
        "Promoting is Progressing",
        "Succeeded is Healthy",
        "Terminating is Progressing",
        "Waiting is Progressing",
        "WaitingPromotion is Progressing",
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[test]
fn no_status_and_a_status_of_an_earlier_spec_are_no_verdict() {
    let group = recorded("in_a_group", "Rollout").remove(0);
    let failed = patched(&group, json!({"status": {"phase": "Failed"}}));
    for (name, object) in [
        ("canary", canary("at_rest")),
        ("canary", canary("failed")),
        ("rollout", failed),
    ] {
        for patch in [json!({"status": null}), json!({"metadata": {"generation": 99}})] {
            assert_eq!(
                health(name, &patched(&object, patch.clone())),
                "Progressing",
                "{name} with {patch}"
            );
        }
    }
}

#[test]
fn a_blocked_canary_is_degraded_and_says_why() {
    let blocked = reported(
        None,
        Some(Blocker::new(Blocker::INVALID, "spec.service.port: is required")),
    );
    let expected = json!({"status": "Degraded", "message": "spec.service.port: is required"});
    assert_eq!(run(&script("canary"), &blocked, &Value::Null), expected);
}

#[test]
fn a_suspended_canary_is_not_healthy_unless_the_suspension_is_meant_for_flagger() {
    let with = |suspend: bool, takeover: Option<&str>| {
        let patch = json!({"metadata": {"labels": {"serin.dev/takeover": takeover}}, "spec": {"suspend": suspend}});
        health("canary", &patched(&canary("at_rest"), patch))
    };
    assert_eq!([with(true, None), with(false, Some("suspended"))], ["Suspended"; 2]);
    assert_eq!([with(false, None), with(true, Some("true"))], ["Healthy"; 2]);
}

#[test]
fn a_canary_that_flagger_still_runs_goes_by_its_phase() {
    let in_phase = |phase| {
        health(
            "canary",
            &json!({"metadata": {"generation": 3}, "status": {"phase": phase}}),
        )
    };
    assert_eq!(
        ["Succeeded", "Waiting", "Failed"].map(in_phase),
        ["Healthy", "Progressing", "Degraded"]
    );
}

#[test]
fn a_rollout_is_healthy_only_while_every_member_is_current() {
    let group = recorded("in_a_group", "Rollout").remove(0);
    assert_eq!(health("rollout", &group), "Progressing");
    let with = |phase: &str, state: &str, blocked: &str| {
        let members = json!([{"name": "api", "state": "Current"}, {"name": "web", "state": state}]);
        let status =
            json!({"phase": phase, "members": members, "conditions": [{"type": "Blocked", "status": blocked}]});
        health("rollout", &patched(&group, json!({"status": status})))
    };
    assert_eq!(with("Succeeded", "Current", "False"), "Healthy");
    assert_eq!(with("Succeeded", "Waiting", "False"), "Progressing");
    assert_eq!(with("Promoting", "Current", "False"), "Progressing");
    assert_eq!(with("Succeeded", "Failed", "False"), "Degraded");
    assert_eq!(with("Failed", "Current", "False"), "Degraded");
    assert_eq!(with("Succeeded", "Current", "True"), "Degraded");
}

fn deployment(spec: Value, status: Value) -> Value {
    let deployment = json!({"metadata": {"generation": 2}, "spec": spec, "status": {"observedGeneration": 2}});
    patched(&deployment, json!({"status": status}))
}

#[test]
fn an_edit_of_a_target_is_not_healthy_until_serin_has_seen_it_even_if_no_webhook_has() {
    for (name, kind) in [
        ("deployment", WorkloadKind::Deployment),
        ("daemon_set", WorkloadKind::DaemonSet),
    ] {
        let at = |target: &Value, generation: i64| {
            patched(
                target,
                json!({"metadata": {"generation": generation}, "status": {"observedGeneration": generation}}),
            )
        };
        let held = patched(
            &at(&json!({"spec": {"replicas": 0}}), 2),
            Marks::default().patch(Some("web")).unwrap(),
        );
        let mut patch = json!({"spec": {}});
        observed_generation::annotate(&mut patch, &View::of(kind, &held, &Settings::default()));
        let idle = at(&patched(&held, patch), 3);
        assert_eq!(health(name, &idle), "Healthy");
        let edited = at(&idle, 4);
        assert_eq!(health(name, &edited), "Progressing");
        assert_eq!(
            health(name, &patched(&edited, Marks::of(&edited).patch(None).unwrap())),
            "Healthy"
        );
    }
}

#[test]
fn a_stateful_set_is_not_healthy_while_serins_partition_holds_a_revision_back() {
    let set = recorded("stateful_set", "StatefulSet").remove(0);
    let status = json!({
        "observedGeneration": 2, "readyReplicas": 3, "updatedReplicas": 0, "currentRevision": "a", "updateRevision": "b",
    });
    let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": i32::MAX}}});
    let held = patched(
        &set,
        json!({"metadata": {"generation": 2}, "spec": spec, "status": status}),
    );
    let others = patched(&held, json!({"metadata": {"annotations": null}}));
    let with_strategy = |strategy: Value| patched(&others, json!({"spec": {"updateStrategy": strategy}}));
    for (set, expected) in [
        (held.clone(), "Progressing"),
        (patched(&held, json!({"status": {"currentRevision": "b"}})), "Healthy"),
        (others.clone(), "Healthy"),
        (patched(&others, json!({"status": {"readyReplicas": 2}})), "Progressing"),
        (patched(&others, json!({"metadata": {"generation": 3}})), "Progressing"),
        (with_strategy(json!({"rollingUpdate": {"partition": 2}})), "Progressing"),
        (with_strategy(json!({"rollingUpdate": null})), "Progressing"),
        (
            with_strategy(json!({"type": "OnDelete", "rollingUpdate": null})),
            "Healthy",
        ),
    ] {
        assert_eq!(health("stateful_set", &set), expected, "{set}");
    }
}

#[test]
fn a_knative_service_is_healthy_only_once_its_latest_revision_is_promoted() {
    let annotations = json!({"serin.dev/held-by": "web", serin_api::PRIMARY_REVISION: "web-1"});
    let ready = |status: &str| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    let status = json!({"observedGeneration": 2, "latestCreatedRevisionName": "web-1"});
    let service = json!({"metadata": {"generation": 2, "annotations": annotations}, "status": status});
    let promoted = patched(&service, ready("True"));
    let edited = patched(&promoted, json!({"status": {"latestCreatedRevisionName": "web-2"}}));
    for (service, expected) in [
        (
            patched(&promoted, json!({"metadata": {"generation": 3}})),
            "Progressing",
        ),
        (patched(&edited, json!({"metadata": {"annotations": null}})), "Healthy"),
        (patched(&promoted, ready("Unknown")), "Progressing"),
        (patched(&promoted, ready("False")), "Degraded"),
        (edited, "Progressing"),
        (promoted, "Healthy"),
    ] {
        assert_eq!(health("knative_service", &service), expected, "{service}");
    }
}

#[test]
fn any_other_daemon_set_has_its_usual_health() {
    let with = |updated: u32, available: u32, strategy: &str| {
        let status =
            json!({"desiredNumberScheduled": 2, "updatedNumberScheduled": updated, "numberAvailable": available});
        health(
            "daemon_set",
            &deployment(json!({"updateStrategy": {"type": strategy}}), status),
        )
    };
    assert_eq!(
        [with(1, 2, "RollingUpdate"), with(2, 1, "RollingUpdate")],
        ["Progressing"; 2]
    );
    assert_eq!([with(2, 2, "RollingUpdate"), with(1, 1, "OnDelete")], ["Healthy"; 2]);
}

#[test]
fn a_target_that_serin_has_paused_is_not_suspended() {
    let mut deployments = recorded("mid_release", "Deployment").into_iter();
    let target = deployments.find(|it| it["metadata"]["name"] == "web").unwrap();
    assert_eq!(
        health("deployment", &patched(&target, json!({"spec": {"paused": true}}))),
        "Progressing"
    );
}

#[test]
fn any_other_deployment_has_its_usual_health() {
    let with_pods = |running: u32, updated: u32, available: u32| {
        let status = json!({"replicas": running, "updatedReplicas": updated, "availableReplicas": available});
        deployment(json!({"replicas": 2}), status)
    };
    let ready = with_pods(2, 2, 2);
    let gave_up = json!({"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]});
    let cases = [
        (with_pods(1, 1, 1), "Progressing"),
        (with_pods(3, 2, 3), "Progressing"),
        (with_pods(2, 2, 1), "Progressing"),
        (patched(&ready, json!({"status": null})), "Progressing"),
        (patched(&ready, json!({"metadata": {"generation": 3}})), "Progressing"),
        (patched(&ready, json!({"status": gave_up})), "Degraded"),
        (patched(&ready, json!({"spec": {"paused": true}})), "Suspended"),
        (ready, "Healthy"),
    ];
    for (deployment, expected) in cases {
        assert_eq!(health("deployment", &deployment), expected, "{deployment}");
    }
}

#[test]
fn only_serins_own_pause_makes_a_paused_scaled_object_healthy() {
    let users = json!({"metadata": {"name": "web"}, "spec": {"minReplicaCount": 1}});
    let idle = without_nulls(
        &Scaler {
            kind: AutoscalerKind::ScaledObject,
            source: &users,
        }
        .steered(Steer::Idle, "web"),
    );
    let stopped = patched(
        &idle,
        json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}}),
    );
    let with = |scaler: &Value, ready: &str, also: &str| {
        let conditions = json!([{"type": "Ready", "status": ready}, {"type": also, "status": "True"}]);
        health(
            "scaled_object",
            &patched(scaler, json!({"status": {"conditions": conditions}})),
        )
    };
    assert_eq!(with(&idle, "True", "Paused"), "Healthy");
    assert_eq!(with(&idle, "False", "Paused"), "Degraded");
    assert_eq!(with(&stopped, "True", "Paused"), "Suspended");
    assert_eq!(with(&users, "True", "Paused"), "Suspended");
    assert_eq!(with(&users, "True", "Active"), "Healthy");
    assert_eq!(with(&users, "True", "Fallback"), "Degraded");
    assert_eq!(health("scaled_object", &users), "Progressing");
}
