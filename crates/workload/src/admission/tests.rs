use serin_api::{Hold, apply_patch, hold::Marks};

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Revision, WorkloadKind};

use crate::mark;
use crate::{
    Settings, View,
    replicas::{ResizeLimits, follow},
    target::{Change, Pause},
};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn view(workload: &Value) -> View {
    View::of(
        WorkloadKind::Deployment,
        workload,
        &Settings {
            holds_edits: true,
            ..Settings::default()
        },
    )
}

fn patched(workload: &Value, patch: Value) -> Value {
    let mut workload = workload.clone();
    apply_patch(&mut workload, patch);
    workload
}

fn changed(target: &Value, change: Change) -> Value {
    patched(target, change.patch(&view(target), at(0)).unwrap())
}

fn scaled(target: &Value, size: u32) -> Value {
    changed(
        target,
        Change {
            size: Some(size),
            users_size: view(target).size_set_by_others(false),
            ..Change::default()
        },
    )
}

fn edited(target: &Value, spec: Value, seconds: i64) -> Value {
    admit(
        WorkloadKind::Deployment,
        target,
        &patched(target, json!({"spec": spec})),
        at(seconds),
    )
    .unwrap()
}

fn image(tag: &str) -> Value {
    json!({"template": {"spec": {"containers": [{"image": tag}]}}})
}

fn serving() -> Value {
    let target = patched(&json!({"spec": image("v1")}), json!({"spec": {"replicas": 4}}));
    patched(&target, Marks::default().patch(Some("web")).unwrap())
}

fn under_test() -> Value {
    let pause = Pause::Begin {
        by: "web".into(),
        on: Revision::stored("one"),
    };
    changed(
        &scaled(&scaled(&serving(), 0), 1),
        Change {
            pause: Some(pause),
            ..Change::default()
        },
    )
}

fn sizes(target: &Value) -> (u32, Option<u32>) {
    (view(target).capacity.size, view(target).counts.users)
}

fn admit(kind: WorkloadKind, old: &Value, new: &Value, now: Timestamp) -> Result<Value, String> {
    crate::of(kind).admit(old, new, now)
}

#[test]
fn a_count_reaches_the_target_only_while_it_still_serves() {
    assert_eq!(sizes(&edited(&serving(), json!({"replicas": 5}), 0)), (5, None));
    assert_eq!(
        sizes(&edited(&scaled(&serving(), 0), json!({"replicas": 5}), 0)),
        (0, Some(5))
    );
}

#[test]
fn applying_the_same_manifest_again_changes_nothing() {
    for target in [scaled(&serving(), 0), under_test()] {
        assert_eq!(edited(&target, json!({"replicas": 4}), 0), target);
    }
}

#[test]
fn a_count_that_is_only_echoed_is_not_the_users() {
    assert_eq!(sizes(&edited(&under_test(), json!({"replicas": 1}), 0)), (1, Some(4)));
    assert_eq!(sizes(&edited(&under_test(), json!({"replicas": 0}), 0)), (1, Some(4)));
    let at_rest = scaled(&under_test(), 0);
    assert_eq!(sizes(&edited(&at_rest, json!({"replicas": 1}), 5)), (0, Some(4)));
    assert_eq!(sizes(&edited(&at_rest, json!({"replicas": 1}), 90)), (0, Some(1)));
}

#[test]
fn going_back_to_the_count_that_serin_scaled_down_from_is_no_echo() {
    let raised = edited(&scaled(&serving(), 0), json!({"replicas": 5}), 1);
    assert_eq!(sizes(&edited(&raised, json!({"replicas": 4}), 2)), (0, Some(4)));
}

#[test]
fn a_rollback_during_a_release_takes_back_the_lower_count_that_came_with_it() {
    let upgraded = edited(&scaled(&serving(), 0), patched(&image("v2"), json!({"replicas": 3})), 0);
    let under_test = scaled(&upgraded, 4);
    assert_eq!(
        sizes(&edited(&under_test, json!({"minReadySeconds": 1}), 0)),
        (4, Some(3))
    );
    assert_eq!(sizes(&edited(&under_test, image("v1"), 0)), (4, Some(4)));
    let next_release = scaled(&scaled(&under_test, 0), 4);
    assert_eq!(sizes(&edited(&next_release, image("v3"), 0)), (4, Some(3)));
}

#[test]
fn a_manifests_count_replaces_an_earlier_one_from_kubectl_scale() {
    let scaled_by_hand = patched(&under_test(), json!({"spec": {"replicas": 7}}));
    assert_eq!(view(&scaled_by_hand).size_set_by_others(true), Some(7));
    let applied = edited(&scaled_by_hand, json!({"replicas": 6}), 0);
    assert_eq!(
        (view(&applied).size_set_by_others(true), sizes(&applied)),
        (None, (7, Some(6)))
    );
}

#[test]
fn a_target_under_test_is_paused_only_by_an_edit_of_its_template() {
    let is_held = |target: &Value| view(target).hold == Hold::On(Revision::stored("one"));
    assert!(is_held(&under_test()) && under_test()["spec"]["paused"].is_null());
    let undone = edited(&under_test(), image("v0"), 0);
    assert!(is_held(&undone) && undone["spec"]["paused"] == true);
    assert_eq!(edited(&undone, json!({"paused": null}), 0), undone);
    let ended = changed(
        &edited(&undone, image("v1"), 0),
        Change {
            pause: Some(Pause::End),
            ..Change::default()
        },
    );
    assert_eq!((view(&ended).hold, &ended["spec"]["paused"]), (Hold::Off, &Value::Null));
}

#[test]
fn an_edit_that_got_past_the_webhook_is_known_to_reach_the_pods() {
    assert_eq!(
        view(&patched(&under_test(), json!({"spec": image("v0")}))).hold,
        Hold::Off
    );
}

#[test]
fn an_owners_pause_during_a_release_outlasts_it() {
    let paused = edited(&under_test(), json!({"paused": true}), 0);
    assert_eq!(
        view(&changed(
            &paused,
            Change {
                pause: Some(Pause::End),
                ..Change::default()
            }
        ))
        .hold,
        Hold::ByOwner
    );
}

#[test]
fn the_primary_follows_each_count_once_and_keeps_what_others_gave_it() {
    let followed = |size: u32, last: Option<u32>, asked, may_shrink| {
        let annotations = json!({mark::REPLICAS: last.map(|it| it.to_string())});
        let primary = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": size}});
        let patch = follow(
            &view(&primary),
            asked,
            ResizeLimits {
                full_size: size,
                may_shrink,
            },
        );
        patch.map(|patch| sizes(&patched(&primary, patch)))
    };
    assert_eq!(followed(2, Some(2), 5, false), Some((5, Some(5))));
    assert_eq!(followed(5, Some(5), 2, true), Some((2, Some(2))));
    assert_eq!(followed(5, Some(5), 2, false), None);
    assert_eq!(followed(8, Some(2), 2, true), None);
    assert_eq!(followed(8, Some(2), 5, true), Some((8, Some(5))));
    assert_eq!(followed(8, None, 5, true), Some((8, Some(5))));
}

fn off_switch() -> Value {
    json!({"spec": {"template": {"spec": {"nodeSelector": {"flagger.app/scale-to-zero": "true"}}}}})
}

#[test]
fn a_daemon_set_stays_off_or_on_whatever_node_selector_is_applied() {
    let with = |selector: Value| json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}});
    let admitted = |old: &Value, new: &Value| admit(WorkloadKind::DaemonSet, old, new, at(0));
    let (on, other) = (with(json!({"os": "linux"})), with(json!({"os": "plan9"})));
    let off = |workload: &Value| patched(workload, off_switch());
    assert_eq!(admitted(&off(&on), &other), Ok(off(&other)));
    assert_eq!(admitted(&on, &off(&other)), Ok(other));
}

#[test]
fn undoing_a_daemon_set_that_is_on_stops_no_pod_and_asks_for_the_promoted_template() {
    let on = json!({"spec": {"template": {"spec": {"nodeSelector": {"os": "linux"}}}}});
    let undone = admit(WorkloadKind::DaemonSet, &on, &patched(&on, off_switch()), at(0)).unwrap();
    assert_eq!(undone["spec"], on["spec"]);
    let view = View::of(WorkloadKind::DaemonSet, &undone, &Settings::default());
    assert_eq!(view.undo, Some(view.digest));
}
