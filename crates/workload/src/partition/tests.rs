use serin_api::{WorkloadKind, apply_patch};

use super::*;
use crate::Settings;

/// Four available pods on `v1`, with the merge patch `edits` applied.
fn stateful_set(edits: Value) -> Value {
    let mut stateful_set = json!({
        "metadata": {"uid": "u", "generation": 1},
        "spec": {"replicas": 4, "template": {"version": 1}, "updateStrategy": {"type": "RollingUpdate"}},
        "status": {
            "observedGeneration": 1, "currentRevision": "v1", "updateRevision": "v1",
            "replicas": 4, "currentReplicas": 4, "updatedReplicas": 4, "availableReplicas": 4,
        },
    });
    apply_patch(&mut stateful_set, edits);
    stateful_set
}

fn patched(mut stateful_set: Value, edits: Value) -> Value {
    apply_patch(&mut stateful_set, edits);
    stateful_set
}

fn view(stateful_set: &Value) -> View {
    View::of(WorkloadKind::StatefulSet, stateful_set, &Settings::default())
}

fn partitioned_at(partition: u32) -> Value {
    json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": partition}}}})
}

fn with_updated_pods(stateful_set: Value, pods: u32) -> Value {
    let patch = update_pods(&view(&stateful_set), "web", pods).unwrap();
    patched(stateful_set, patch)
}

fn partition_of(stateful_set: &Value) -> Option<u32> {
    view(stateful_set).ordinals.unwrap().partition
}

fn handed_back(stateful_set: Value) -> Value {
    let patch = hand_back(&view(&stateful_set)).unwrap();
    patched(stateful_set, patch)["spec"]["updateStrategy"].clone()
}

#[test]
fn the_last_pods_are_released_and_a_partition_that_is_in_place_is_not_written_again() {
    for (pods, partition) in [(0, HOLDING_PARTITION), (1, 3), (4, 0), (9, 0)] {
        let stateful_set = with_updated_pods(stateful_set(json!({})), pods);
        assert_eq!(
            (
                partition_of(&stateful_set),
                update_pods(&view(&stateful_set), "web", pods)
            ),
            (Some(partition), None)
        );
    }
}

#[test]
fn the_users_update_strategy_is_handed_back_as_it_was() {
    for users in [json!({}), partitioned_at(0), partitioned_at(2)] {
        let users = stateful_set(users);
        assert_eq!(hand_back(&view(&users)), None);
        assert_eq!(
            handed_back(with_updated_pods(with_updated_pods(users.clone(), 0), 1)),
            users["spec"]["updateStrategy"]
        );
    }
}

#[test]
fn a_hold_that_has_lost_its_marks_is_not_taken_for_the_users_partition() {
    assert_eq!(
        handed_back(with_updated_pods(stateful_set(partitioned_at(HOLDING_PARTITION)), 0))["rollingUpdate"],
        json!({"partition": 0})
    );
}

#[test]
fn a_new_template_is_held_even_if_the_same_edit_resets_the_partition_and_drops_the_marks() {
    let old = with_updated_pods(stateful_set(partitioned_at(0)), 2);
    let admitted = admit(
        &old,
        &patched(
            stateful_set(partitioned_at(0)),
            json!({"spec": {"template": {"version": 2}}}),
        ),
    )
    .unwrap();
    assert_eq!(
        (partition_of(&admitted), &admitted["spec"]["template"]),
        (Some(HOLDING_PARTITION), &json!({"version": 2}))
    );
    assert_eq!(admitted["metadata"], old["metadata"]);
}

#[test]
fn a_new_first_ordinal_is_held_like_a_new_template() {
    let old = with_updated_pods(stateful_set(partitioned_at(0)), 2);
    let admitted = admit(&old, &patched(old.clone(), json!({"spec": {"ordinals": {"start": 2}}}))).unwrap();
    assert_eq!(partition_of(&admitted), Some(HOLDING_PARTITION));
}

#[test]
fn a_pod_that_fails_before_it_is_available_changes_the_view() {
    let [before, after] = [4, 3].map(|ready| {
        view(&stateful_set(
            json!({"status": {"readyReplicas": ready, "availableReplicas": 3}}),
        ))
    });
    assert_ne!(before, after);
}

#[test]
fn a_partition_that_the_user_sets_waits_for_the_hand_back() {
    let old = with_updated_pods(stateful_set(partitioned_at(0)), 1);
    let admitted = admit(&old, &patched(old.clone(), partitioned_at(1))).unwrap();
    assert_eq!(partition_of(&admitted), Some(3));
    assert_eq!(handed_back(admitted)["rollingUpdate"], json!({"partition": 1}));
}

#[test]
fn other_edits_and_other_stateful_sets_are_admitted_as_they_are() {
    let (free, held) = (
        stateful_set(partitioned_at(0)),
        with_updated_pods(stateful_set(partitioned_at(0)), 1),
    );
    for (old, edit) in [
        (&free, json!({"spec": {"template": {"version": 2}}})),
        (
            &held,
            json!({"spec": {"replicas": 9}, "metadata": {"labels": {"team": "a"}}}),
        ),
    ] {
        let new = patched(old.clone(), edit);
        assert_eq!(admit(old, &new), Ok(new));
    }
}

#[test]
fn a_change_to_on_delete_is_refused_with_the_reason() {
    let old = with_updated_pods(stateful_set(json!({})), 0);
    let new = patched(
        old.clone(),
        json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}),
    );
    assert!(
        admit(&old, &new)
            .unwrap_err()
            .starts_with("Canary web releases this StatefulSet, and without the partition")
    );
}

/// What is done about `pods`, each a revision and whether it is ready, whose ordinals start at 10.
fn describe_replacement(partition: u32, pods: [(&str, bool); 4], status: Value) -> String {
    let count = |revision| pods.iter().filter(|pod| pod.0 == revision).count();
    let counts = json!({
        "updateRevision": "v2", "currentReplicas": count("v1"), "updatedReplicas": count("v2"),
        "availableReplicas": pods.iter().filter(|pod| pod.1).count(),
    });
    let stateful_set = patched(
        stateful_set(partitioned_at(partition)),
        json!({"spec": {"ordinals": {"start": 10}}, "status": patched(counts, status)}),
    );
    let pod = |name: String, owner: &str, (revision, ready): (&str, bool)| {
        json!({
            "metadata": {"name": name, "ownerReferences": [{"uid": owner}], "labels": {REVISION_LABEL: revision}},
            "status": {"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]},
        })
    };
    let ours = (10..)
        .zip(pods)
        .map(|(ordinal, it)| pod(format!("web-{ordinal}"), "u", it));
    let pods = Vec::from_iter(ours.chain([pod("other-10".into(), "another", ("v9", false))]));
    let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
    match replacement(&view(&stateful_set), &pods) {
        Replacement::Delete(pods) => format!("delete {:?}", Vec::from_iter(pods.into_iter().map(name))),
        Replacement::Evict(pod) => format!("evict {}", name(pod)),
        Replacement::PollAgain => "look again".into(),
    }
}

const OLD: (&str, bool) = ("v1", true);
const NEW: (&str, bool) = ("v2", true);

#[test]
fn pods_that_serve_are_taken_back_one_at_a_time_by_eviction() {
    assert_eq!(
        describe_replacement(HOLDING_PARTITION, [OLD, OLD, NEW, NEW], json!({})),
        "evict web-12"
    );
    assert_eq!(describe_replacement(2, [OLD, OLD, NEW, NEW], json!({})), "delete []");
}

#[test]
fn an_outdated_pod_that_is_not_ready_goes_at_once_on_either_side_of_the_partition() {
    assert_eq!(
        describe_replacement(HOLDING_PARTITION, [OLD, OLD, NEW, ("v2", false)], json!({})),
        r#"delete ["web-13"]"#
    );
    assert_eq!(
        describe_replacement(3, [OLD, OLD, OLD, ("superseded", false)], json!({})),
        r#"delete ["web-13"]"#
    );
}

#[test]
fn no_pod_that_serves_is_taken_while_another_is_down_or_not_yet_available() {
    assert_eq!(
        describe_replacement(HOLDING_PARTITION, [("v1", false), OLD, NEW, NEW], json!({})),
        "delete []"
    );
    assert_eq!(
        describe_replacement(HOLDING_PARTITION, [OLD, OLD, OLD, NEW], json!({"availableReplicas": 3})),
        "delete []"
    );
    assert_eq!(
        describe_replacement(
            HOLDING_PARTITION,
            [("v1", false), OLD, NEW, NEW],
            json!({"availableReplicas": 4})
        ),
        "look again"
    );
}

#[test]
fn pods_are_found_by_the_whole_selector() {
    let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": [
        {"key": "a", "operator": "In", "values": ["1", "2"]}, {"key": "b", "operator": "NotIn", "values": ["3"]},
        {"key": "c", "operator": "Exists"}, {"key": "d", "operator": "DoesNotExist"},
    ]});
    assert_eq!(
        pod_selector(&json!({"spec": {"selector": selector}})),
        "app=web,a in (1,2),b notin (3),c,!d"
    );
}

#[test]
fn a_max_unavailable_that_the_user_adds_outlasts_the_hand_back() {
    let handed_back = |pods: u32| {
        let edit = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": pods}}}});
        let held = patched(with_updated_pods(stateful_set(json!({})), 0), edit);
        let patch = hand_back(&view(&held)).unwrap();
        patched(held, patch)["spec"]["updateStrategy"]["rollingUpdate"].clone()
    };
    assert_eq!(handed_back(2), json!({"maxUnavailable": 2, "partition": 0}));
    assert_eq!(handed_back(1), Value::Null, "the server's default is not the user's");
}

#[test]
fn recreate_has_no_partition_to_hold_pods_with() {
    let recreate = json!({"spec": {"updateStrategy": {"type": "Recreate", "rollingUpdate": null}}});
    assert!(
        view(&stateful_set(recreate.clone()))
            .unsupported_reason
            .unwrap()
            .contains("strategy Recreate")
    );
    let held = with_updated_pods(stateful_set(json!({})), 0);
    assert!(admit(&held, &patched(held.clone(), recreate)).is_err());
}
