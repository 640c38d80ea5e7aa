//! A load balancer that is slow, reports nothing, and reads its settings from Services too.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Kind, Split, items};

use super::{Bench, weighted};
use crate::LiveServices;

const INGRESS: &str = "Ingress/web";
const ACTION: &str = "alb.ingress.kubernetes.io/actions.web";

fn key(name: &str) -> String {
    format!("alb.ingress.kubernetes.io/{name}")
}

/// The sample with its three Services and a clock. The main Service has `annotations`.
fn bench(annotations: &[(&str, &str)]) -> Bench {
    let mut bench = Bench::sample("alb");
    let annotations = Value::from_iter(annotations.iter().map(|(name, value)| (key(name), *value)));
    let spec = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": 9898}]});
    let main = json!({"metadata": {"annotations": annotations}, "spec": spec});
    bench.put("Service/web", main.clone());
    bench.services = LiveServices {
        main: Some(main),
        stable: Some(json!({})),
        candidate: Some(json!({})),
        others: vec![],
    };
    bench.now = Some(Timestamp::UNIX_EPOCH);
    bench
}

fn ingress(bench: &mut Bench) -> &mut Value {
    bench.objects.get_mut(INGRESS).unwrap()
}

/// Writes `split`. Gives the action's groups, and the pods that the main Service then selects.
fn step(bench: &mut Bench, split: Split) -> String {
    let main = bench
        .ask(|app| app.routing(split))
        .into_iter()
        .find(|it| it.kind == Kind::SERVICE && it.name == "web");
    let main = main.unwrap().applied_to(bench.services.main.as_ref(), &bench.owner);
    bench.route(split);
    let action = ingress(bench)["metadata"]["annotations"][ACTION]
        .as_str()
        .unwrap_or("null");
    let action: Value = serde_json::from_str(action).unwrap();
    let groups = items(&action["forwardConfig"]["targetGroups"]);
    let groups = groups.map(|it| format!("{}:{}={} ", it["serviceName"], it["servicePort"], it["weight"]));
    let text = format!("{}pods {}", String::from_iter(groups), main["spec"]["selector"]["app"]).replace('"', "");
    bench.services.main = Some(main);
    text
}

/// Each step to `split`, with the second at which it is written. None may be cut short.
fn steps(bench: &mut Bench, split: Split) -> Vec<(i64, String)> {
    let (start, mut steps) = (bench.now.unwrap(), Vec::new());
    loop {
        let written = step(bench, split);
        steps.push((bench.now.unwrap().duration_since(start).as_secs(), written.clone()));
        let Some(next) = bench.ask(|app| app.next_step(split)) else {
            return steps;
        };
        bench.now = Some(next - Duration::from_secs(1));
        assert_eq!(step(bench, split), written);
        bench.now = Some(next);
    }
}

fn owned<const N: usize>(steps: [(i64, &str); N]) -> Vec<(i64, String)> {
    steps.map(|(time, text)| (time, text.to_owned())).to_vec()
}

#[test]
fn a_target_group_gets_weight_only_once_its_pods_are_registered_and_keeps_them_until_the_rule_has_let_go() {
    let mut bench = bench(&[]);
    let users = bench.objects[INGRESS].clone();
    let adoption = [
        (0, "web:80=100 web-primary:80=0 web-canary:80=0 pods web"),
        (45, "web-primary:80=100 web-canary:80=0 web:80=0 pods web"),
        (60, "web-primary:80=100 web-canary:80=0 pods web-primary"),
    ];
    assert_eq!(steps(&mut bench, Split::AT_REST), owned(adoption));
    assert_eq!(
        steps(&mut bench, weighted(20)),
        owned([(0, "web-primary:80=80 web-canary:80=20 pods web-primary")])
    );
    let hand_back = [
        (0, "web-primary:80=0 web-canary:80=100 web:80=0 pods web"),
        (45, "web:80=100 web-primary:80=0 web-canary:80=0 pods web"),
        (60, "pods web"),
    ];
    assert_eq!(steps(&mut bench, Split::HandedBack), owned(hand_back));
    assert_eq!(bench.objects[INGRESS], users);
}

#[test]
fn a_hand_back_during_the_adoption_waits_for_no_group_that_has_pods() {
    let mut bench = bench(&[]);
    step(&mut bench, Split::AT_REST);
    assert_eq!(steps(&mut bench, Split::HandedBack), owned([(0, "pods web")]));

    step(&mut bench, Split::AT_REST);
    bench.now = bench.ask(|app| app.next_step(Split::AT_REST));
    step(&mut bench, Split::AT_REST);
    let hand_back = [
        (0, "web:80=100 web-primary:80=0 web-canary:80=0 pods web"),
        (15, "pods web"),
    ];
    assert_eq!(steps(&mut bench, Split::HandedBack), owned(hand_back));
}

#[test]
fn the_main_services_group_keeps_the_spelling_of_its_port_and_the_default_backend_is_split_too() {
    let mut bench = bench(&[]);
    let backend = json!({"service": {"name": "web", "port": {"name": "http"}}});
    ingress(&mut bench)["spec"]["rules"][0]["http"]["paths"][0]["backend"] = backend.clone();
    ingress(&mut bench)["spec"]["defaultBackend"] = backend;
    let users = bench.objects[INGRESS].clone();
    assert_eq!(
        step(&mut bench, Split::AT_REST),
        "web:http=100 web-primary:80=0 web-canary:80=0 pods web"
    );
    assert_eq!(
        ingress(&mut bench)["spec"]["defaultBackend"]["service"]["port"],
        json!({"name": "use-annotation"})
    );
    steps(&mut bench, Split::HandedBack);
    assert_eq!(bench.objects[INGRESS], users);
}

#[test]
fn its_waits_come_from_the_health_checks_unless_a_short_drain_is_chosen() {
    let seconds =
        |bench: &Bench| bench.ask(|app| [app.lag().route, app.lag().endpoints, app.lag().drain].map(|it| it.as_secs()));
    assert_eq!(seconds(&bench(&[])), [15, 45, 75]);
    let mut slow = bench(&[("healthcheck-interval-seconds", "30"), ("healthy-threshold-count", "5")]);
    assert_eq!(seconds(&slow), [15, 165, 75]);
    slow.plan.rules.chosen_drain = Some(Duration::from_secs(20));
    assert_eq!(seconds(&slow), [15, 165, 20]);
    slow.plan.rules.chosen_drain = Some(Duration::from_secs(5));
    assert_eq!(seconds(&slow), [5, 5, 5]);
}

#[test]
fn the_sides_take_the_main_services_settings_but_for_its_login() {
    let bench = bench(&[
        ("backend-protocol", "HTTPS"),
        ("healthcheck-path", "/ready"),
        ("auth-scope", "email"),
    ]);
    for side in bench.ask(|app| app.side_objects()) {
        let annotations = &side.applied_to(None, &bench.owner)["metadata"]["annotations"];
        let found = ["backend-protocol", "healthcheck-path", "auth-scope"].map(|name| annotations[key(name)].as_str());
        assert_eq!(found, [Some("HTTPS"), Some("/ready"), None]);
    }
}

#[test]
fn a_login_on_the_service_is_never_weighted_away() {
    let mut new = bench(&[("auth-type", "oidc")]);
    assert!(
        new.lacks()
            .unwrap()
            .contains("lacks the alb.ingress.kubernetes.io/auth-type of Service web")
    );
    assert!(new.route(Split::AT_REST).is_empty());
    ingress(&mut new)["metadata"]["annotations"][key("auth-type")] = json!("oidc");
    assert_eq!(new.lacks(), None);

    // One that comes later, or that an earlier version dropped, gets the Ingress back.
    let mut running = bench(&[]);
    let users = running.objects[INGRESS].clone();
    steps(&mut running, Split::AT_REST);
    running.put("Service/web", new.objects["Service/web"].clone());
    assert_eq!(
        steps(&mut running, Split::AT_REST).last().unwrap().1,
        "pods web-primary"
    );
    assert_eq!(running.objects[INGRESS], users);
}

#[test]
fn settings_on_the_service_are_validated_as_those_on_the_ingress_are() {
    assert!(
        bench(&[("target-type", "instance")])
            .lacks()
            .unwrap()
            .contains("target-type: ip")
    );
    assert!(
        bench(&[("target-group-attributes", "stickiness.enabled=true")])
            .lacks()
            .unwrap()
            .contains("sticky")
    );
}

#[test]
fn an_action_that_also_serves_something_else_is_not_replaced() {
    let groups =
        json!([{"serviceName": "web", "servicePort": 80, "weight": 9}, {"targetGroupARN": "arn", "weight": 1}]);
    for action in [
        json!({"type": "forward", "forwardConfig": {"targetGroups": groups}}),
        json!({"type": "redirect"}),
    ] {
        let mut bench = bench(&[]);
        ingress(&mut bench)["metadata"]["annotations"][ACTION] = json!(action.to_string());
        assert!(bench.lacks().unwrap().contains("does more than forward") && bench.route(Split::AT_REST).is_empty());
    }
}

#[test]
fn a_reset_or_a_main_service_with_no_pods_is_repaired_in_one_step() {
    let at_rest = owned([(0, "web-primary:80=100 web-canary:80=0 pods web-primary")]);
    let mut bench = bench(&[]);
    let (users, service) = (bench.objects[INGRESS].clone(), bench.services.main.clone());
    steps(&mut bench, Split::AT_REST);
    bench.is_adopting = false;
    ingress(&mut bench)["metadata"]["annotations"][ACTION] = Value::Null;
    assert_eq!(steps(&mut bench, Split::AT_REST), at_rest);

    bench.put(INGRESS, users);
    bench.services.main = service;
    assert_eq!(steps(&mut bench, Split::AT_REST), at_rest);

    step(&mut bench, Split::HandedBack);
    bench.now = bench.ask(|app| app.next_step(Split::HandedBack));
    step(&mut bench, Split::HandedBack);
    bench.has_pods = [true, false];
    assert_eq!(steps(&mut bench, Split::AT_REST), at_rest);
}

#[test]
fn a_step_that_could_not_be_written_is_the_same_one_when_it_is_tried_again() {
    let mut bench = bench(&[]);
    let first = bench.ask(|app| app.routing(Split::AT_REST)).remove(0);
    bench.now = bench.now.map(|now| now + Duration::from_secs(1));
    let second = bench.ask(|app| app.routing(Split::AT_REST)).remove(0);
    assert!(first != second && first.without_times() == second.without_times());
}

#[test]
fn an_ingress_that_the_spec_no_longer_names_is_given_back() {
    let mut bench = bench(&[]);
    let users = bench.objects[INGRESS].clone();
    steps(&mut bench, Split::AT_REST);
    bench.put("Ingress/other", users.clone());
    bench.plan.binding.source = Some("other".into());
    assert_eq!(
        steps(&mut bench, Split::AT_REST)[0].1,
        "web-primary:80=100 web-canary:80=0 web:80=0 pods web-primary"
    );
    assert_eq!(bench.objects[INGRESS], users);
    assert_ne!(bench.objects["Ingress/other"], users);
}

#[test]
fn a_setting_that_is_refused_does_not_reach_sides_that_serve() {
    let mut bench = bench(&[("target-type", "instance")]);
    bench.services.stable = Some(json!({"metadata": {"annotations": {key("backend-protocol"): "HTTPS"}}}));
    let stable = bench
        .ask(|app| app.side_objects())
        .into_iter()
        .find(|it| it.name == "web-primary")
        .unwrap();
    let annotations = &stable.applied_to(None, &bench.owner)["metadata"]["annotations"];
    assert_eq!(
        ["target-type", "backend-protocol"].map(|name| annotations[key(name)].as_str()),
        [None, Some("HTTPS")]
    );
}

#[test]
fn an_ingress_is_given_back_in_steps_before_another_provider_takes_over() {
    let mut bench = bench(&[]);
    let users = bench.objects[INGRESS].clone();
    steps(&mut bench, Split::AT_REST);
    (bench.is_adopting, bench.is_leaving) = (false, true);
    let expected = [
        (0, "web-primary:80=100 web-canary:80=0 web:80=0 pods web-primary"),
        (45, "web:80=100 web-primary:80=0 web-canary:80=0 pods web-primary"),
        (60, "pods web-primary"),
    ];
    let mut seen = Vec::new();
    // The operator goes on to the new spec once the Ingress has no record.
    while bench.objects[INGRESS]["metadata"]["annotations"]["serin.dev/was-web"].is_string() {
        seen.push((bench.now.unwrap().as_second() - 60, step(&mut bench, Split::AT_REST)));
        bench.now = bench.ask(|app| app.next_step(Split::AT_REST));
    }
    assert_eq!(seen, owned(expected));
    assert_eq!(bench.objects[INGRESS], users);
}

#[test]
fn a_new_canary_is_refused_for_a_target_group_whose_pods_would_be_swapped_at_once() {
    let to = |port: u16| json!({"service": {"name": "web", "port": {"number": port}}});
    let other = |class: &str| json!({"metadata": {}, "spec": {"ingressClassName": class, "defaultBackend": to(80)}});
    let mut bench = bench(&[]);
    bench.has_primary = false;
    bench.put("Ingress/internal", other("nginx"));
    assert_eq!(bench.lacks(), None);
    bench.put("Ingress/internal", other("alb"));
    assert!(
        bench
            .lacks()
            .unwrap()
            .starts_with("Ingress internal has a backend on Service web that")
    );
    bench.annotations = json!({"serin.dev/ignore-policies": "Ingress/internal"});
    assert_eq!(bench.lacks(), None);
    let action = json!({"forwardConfig": {"targetGroups": [{"serviceName": "web"}]}}).to_string();
    bench.put(
        "Ingress/weighted",
        json!({"metadata": {"annotations": {key("actions.both"): action}}}),
    );
    assert!(bench.lacks().unwrap().starts_with("Ingress weighted has a backend"));
    bench.objects.remove("Ingress/weighted");
    ingress(&mut bench)["spec"]["defaultBackend"] = to(9090);
    assert!(bench.lacks().unwrap().starts_with("Ingress web has a backend"));
    bench.has_primary = true;
    assert_eq!(bench.lacks(), None);
}
