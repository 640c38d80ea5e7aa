//! What KEDA's operator and webhook ask of the two ScaledObjects.

use serin_api::apply_patch;

use super::{
    tests::{keda, render_primary},
    *,
};

fn reference_to(name: &str) -> AutoscalerRef {
    AutoscalerRef {
        kind: AutoscalerKind::ScaledObject,
        name: name.into(),
        ..Default::default()
    }
}

fn copy(source: &Value, reserve: u32, live: Option<&Value>) -> Value {
    render_primary(keda(source), reference_to("web"), reserve, live)
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}, "spec": {"minReplicaCount": 2}})
}

fn paused_at(scaler: &Value) -> Option<&str> {
    scaler["metadata"]["annotations"][PAUSED_REPLICAS].as_str()
}

/// The names that the webhook checks.
fn names(copy: &Value) -> [String; 2] {
    let name = copy["metadata"]["name"].as_str().unwrap();
    let hpa = copy["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["name"].as_str();
    [name.to_owned(), hpa.map_or(format!("keda-hpa-{name}"), str::to_owned)]
}

#[test]
fn the_users_pauses_reach_the_primary_and_leave_it() {
    for pause in ["paused", "paused-scale-in", "paused-scale-out"] {
        let key = format!("autoscaling.keda.sh/{pause}");
        let paused = copy(
            &keda(&annotated(json!({&key: "true"}))).steered(Steer::Idle, "web"),
            0,
            None,
        );
        assert_eq!(
            (paused["metadata"]["annotations"][&key].as_str(), paused_at(&paused)),
            (Some("true"), None)
        );
        assert_eq!(
            copy(&annotated(json!({})), 0, Some(&paused))["metadata"]["annotations"][&key],
            Value::Null
        );
    }
}

#[test]
fn a_pause_at_a_count_holds_the_primary_there_but_never_below_its_reserve() {
    let users = annotated(json!({PAUSED_REPLICAS: "6"}));
    let idle = keda(&users).steered(Steer::Idle, "web");
    let running = keda(&idle).steered(Steer::Between(3, None), "web");
    assert_eq!([paused_at(&idle), paused_at(&running)], [Some("0"), Some("3")]);
    for mut source in [users, idle, running] {
        let paused = copy(&source, 0, None);
        assert_eq!(
            [paused_at(&paused), paused_at(&copy(&source, 7, None))],
            [Some("6"), Some("7")]
        );

        source["metadata"]["annotations"][PAUSED_REPLICAS] = Value::Null;
        assert_eq!(paused_at(&copy(&source, 0, Some(&paused))), None);
    }
}

#[test]
fn a_saved_pause_that_never_reached_the_primary_takes_no_pods_from_it() {
    let stored = annotated(json!({PAUSED_REPLICAS: "0", pause::SAVED_PAUSE: r#"{"held":"0","user":"1"}"#}));
    let idle = keda(&stored).steered(Steer::Idle, "web");
    assert_eq!(
        idle["metadata"]["annotations"][pause::SAVED_PAUSE],
        stored["metadata"]["annotations"][pause::SAVED_PAUSE]
    );
    let running = keda(&idle).steered(Steer::Between(3, None), "web");
    assert_eq!(
        [paused_at(&copy(&idle, 0, None)), paused_at(&copy(&running, 0, None))],
        [None, None]
    );
    assert_eq!(paused_at(&keda(&running).steered(Steer::RestoreAll, "web")), Some("1"));

    let mut applied_again = idle;
    applied_again["metadata"]["annotations"][PAUSED_REPLICAS] = json!("1");
    assert_eq!(paused_at(&copy(&applied_again, 0, None)), None);
}

#[test]
fn deleting_the_copy_does_not_reset_the_primarys_size() {
    let users = json!({"spec": {"advanced": {"restoreToOriginalReplicaCount": true, "scalingModifiers": {}}}});
    assert_eq!(
        copy(&users, 0, None)["spec"]["advanced"],
        json!({"scalingModifiers": {}})
    );
}

#[test]
fn every_name_that_keda_admits_has_a_copy_that_it_admits() {
    let mut seen = std::collections::HashSet::new();
    for length in 1..=63 {
        let (name, hpa) = ("a".repeat(length), "h".repeat(length));
        let own_hpa = json!({"spec": {"advanced": {"horizontalPodAutoscalerConfig": {"name": hpa}}}});
        let copies =
            [json!({"spec": {}}), own_hpa].map(|source| render_primary(keda(&source), reference_to(&name), 0, None));
        let [[scaler, default], [_, custom]] = copies.each_ref().map(names);
        assert_eq!(scaler == format!("{name}-primary"), length <= 55);
        assert_eq!(custom == format!("{hpa}-primary"), length <= 55);
        assert_eq!(copies[0]["spec"]["advanced"].is_null(), length <= 46);
        assert_eq!(source_name(&scaler, &copies[0]), Some(name.as_str()));
        for made in [scaler, default, custom] {
            assert!(made.len() <= 63 && seen.insert(made.clone()), "{made}");
        }
    }
}

#[test]
fn a_name_that_is_cut_short_is_a_stored_format() {
    let name = "checkout-service-payments-worker-europe-west-production-blue";
    let expected = "checkout-service-payments-worker-europe-west-p-4d48bc4d-primary";
    assert_eq!(primary_name(AutoscalerKind::ScaledObject, name), expected);
}

#[test]
fn a_long_hpa_name_that_works_is_kept_until_the_copy_has_to_be_written() {
    let (users, reference) = (json!({"spec": {"minReplicaCount": 2}}), reference_to(&"a".repeat(50)));
    let mut live = render_primary(keda(&users), reference.clone(), 0, None);
    apply_patch(&mut live, json!({"spec": {"advanced": null}}));
    assert_eq!(render_primary(keda(&users), reference.clone(), 0, Some(&live)), live);
    assert_eq!(
        names(&render_primary(keda(&users), reference, 4, Some(&live)))[1].len(),
        63
    );
}

#[test]
fn only_a_ceiling_or_a_pause_at_zero_holds_the_target_down() {
    let source = annotated(json!({}));
    let steers = [
        Steer::Idle,
        Steer::Between(1, Some(3)),
        Steer::Between(200, None),
        Steer::RestoreAll,
    ];
    let is_held_down = |steer| keda(&keda(&source).steered(steer, "web")).is_held_down();
    assert_eq!(steers.map(is_held_down), [true, true, false, false]);
}
