//! A load balancer that is slow, reports nothing, and reads its settings from Services too.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Kind, Split, items};

use super::{Fixture, weighted};
use crate::LiveServices;

const INGRESS: &str = "Ingress/web";
const ACTION: &str = "alb.ingress.kubernetes.io/actions.web";

fn key(name: &str) -> String {
    format!("alb.ingress.kubernetes.io/{name}")
}

/// The sample with its three Services and a clock. The main Service has `annotations`.
fn fixture(annotations: &[(&str, &str)]) -> Fixture {
    let mut fixture = Fixture::sample("alb");
    let annotations = Value::from_iter(annotations.iter().map(|(name, value)| (key(name), *value)));
    let spec = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": 9898}]});
    let main = json!({"metadata": {"annotations": annotations}, "spec": spec});
    fixture.put("Service/web", main.clone());
    fixture.services = LiveServices {
        main: Some(main),
        stable: Some(json!({})),
        candidate: Some(json!({})),
        others: vec![],
    };
    fixture.now = Some(Timestamp::UNIX_EPOCH);
    fixture
}

fn ingress(fixture: &mut Fixture) -> &mut Value {
    fixture.objects.get_mut(INGRESS).unwrap()
}

/// Writes `split`. Gives the action's groups, and the pods that the main Service then selects.
fn step(fixture: &mut Fixture, split: Split) -> String {
    let main = fixture
        .with_app(|app| app.routing(split))
        .into_iter()
        .find(|it| it.kind == Kind::SERVICE && it.name == "web");
    let main = main.unwrap().applied_to(fixture.services.main.as_ref(), &fixture.owner);
    fixture.route(split);
    let action = ingress(fixture)["metadata"]["annotations"][ACTION]
        .as_str()
        .unwrap_or("null");
    let action: Value = serde_json::from_str(action).unwrap();
    let groups = items(&action["forwardConfig"]["targetGroups"]);
    let groups = groups.map(|it| format!("{}:{}={} ", it["serviceName"], it["servicePort"], it["weight"]));
    let text = format!("{}pods {}", String::from_iter(groups), main["spec"]["selector"]["app"]).replace('"', "");
    fixture.services.main = Some(main);
    text
}

/// Each step to `split`, with the second at which it is written. None may be cut short.
fn steps(fixture: &mut Fixture, split: Split) -> Vec<(i64, String)> {
    let (start, mut steps) = (fixture.now.unwrap(), Vec::new());
    loop {
        let written = step(fixture, split);
        steps.push((fixture.now.unwrap().duration_since(start).as_secs(), written.clone()));
        let Some(next) = fixture.with_app(|app| app.next_overlap_change(split)) else {
            return steps;
        };
        fixture.now = Some(next - Duration::from_secs(1));
        assert_eq!(step(fixture, split), written);
        fixture.now = Some(next);
    }
}

fn owned_steps<const N: usize>(steps: [(i64, &str); N]) -> Vec<(i64, String)> {
    steps.map(|(time, text)| (time, text.to_owned())).to_vec()
}

#[test]
fn a_target_group_gets_weight_only_once_its_pods_are_registered_and_keeps_them_until_the_rule_has_let_go() {
    let mut fixture = fixture(&[]);
    let users = fixture.objects[INGRESS].clone();
    let adoption = [
        (0, "web:80=100 web-primary:80=0 web-canary:80=0 pods web"),
        (45, "web-primary:80=100 web-canary:80=0 web:80=0 pods web"),
        (60, "web-primary:80=100 web-canary:80=0 pods web-primary"),
    ];
    assert_eq!(steps(&mut fixture, Split::AT_REST), owned_steps(adoption));
    assert_eq!(
        steps(&mut fixture, weighted(20)),
        owned_steps([(0, "web-primary:80=80 web-canary:80=20 pods web-primary")])
    );
    let hand_back = [
        (0, "web-primary:80=0 web-canary:80=100 web:80=0 pods web"),
        (45, "web:80=100 web-primary:80=0 web-canary:80=0 pods web"),
        (60, "pods web"),
    ];
    assert_eq!(steps(&mut fixture, Split::HandedBack), owned_steps(hand_back));
    assert_eq!(fixture.objects[INGRESS], users);
}

#[test]
fn a_hand_back_during_the_adoption_waits_for_no_group_that_has_pods() {
    let mut fixture = fixture(&[]);
    step(&mut fixture, Split::AT_REST);
    assert_eq!(steps(&mut fixture, Split::HandedBack), owned_steps([(0, "pods web")]));

    step(&mut fixture, Split::AT_REST);
    fixture.now = fixture.with_app(|app| app.next_overlap_change(Split::AT_REST));
    step(&mut fixture, Split::AT_REST);
    let hand_back = [
        (0, "web:80=100 web-primary:80=0 web-canary:80=0 pods web"),
        (15, "pods web"),
    ];
    assert_eq!(steps(&mut fixture, Split::HandedBack), owned_steps(hand_back));
}

#[test]
fn the_main_services_group_keeps_the_spelling_of_its_port_and_the_default_backend_is_split_too() {
    let mut fixture = fixture(&[]);
    let backend = json!({"service": {"name": "web", "port": {"name": "http"}}});
    ingress(&mut fixture)["spec"]["rules"][0]["http"]["paths"][0]["backend"] = backend.clone();
    ingress(&mut fixture)["spec"]["defaultBackend"] = backend;
    let users = fixture.objects[INGRESS].clone();
    assert_eq!(
        step(&mut fixture, Split::AT_REST),
        "web:http=100 web-primary:80=0 web-canary:80=0 pods web"
    );
    assert_eq!(
        ingress(&mut fixture)["spec"]["defaultBackend"]["service"]["port"],
        json!({"name": "use-annotation"})
    );
    steps(&mut fixture, Split::HandedBack);
    assert_eq!(fixture.objects[INGRESS], users);
}

#[test]
fn its_waits_come_from_the_health_checks_unless_a_short_drain_is_chosen() {
    let seconds = |fixture: &Fixture| {
        fixture.with_app(|app| [app.lag().route, app.lag().endpoints, app.lag().drain].map(|it| it.as_secs()))
    };
    assert_eq!(seconds(&fixture(&[])), [15, 45, 75]);
    let mut slow = fixture(&[("healthcheck-interval-seconds", "30"), ("healthy-threshold-count", "5")]);
    assert_eq!(seconds(&slow), [15, 165, 75]);
    slow.plan.rules.chosen_drain = Some(Duration::from_secs(20));
    assert_eq!(seconds(&slow), [15, 165, 20]);
    slow.plan.rules.chosen_drain = Some(Duration::from_secs(5));
    assert_eq!(seconds(&slow), [5, 5, 5]);
}

#[test]
fn the_sides_take_the_main_services_settings_but_for_its_login() {
    let fixture = fixture(&[
        ("backend-protocol", "HTTPS"),
        ("healthcheck-path", "/ready"),
        ("auth-scope", "email"),
    ]);
    for side in fixture.with_app(|app| app.side_objects()) {
        let annotations = &side.applied_to(None, &fixture.owner)["metadata"]["annotations"];
        let found = ["backend-protocol", "healthcheck-path", "auth-scope"].map(|name| annotations[key(name)].as_str());
        assert_eq!(found, [Some("HTTPS"), Some("/ready"), None]);
    }
}

#[test]
fn no_weighted_action_is_written_that_would_drop_a_services_login() {
    let mut new = fixture(&[("auth-type", "oidc")]);
    assert!(
        new.routing_problem()
            .unwrap()
            .contains("lacks the alb.ingress.kubernetes.io/auth-type of Service web")
    );
    assert!(new.route(Split::AT_REST).is_empty());
    ingress(&mut new)["metadata"]["annotations"][key("auth-type")] = json!("oidc");
    assert_eq!(new.routing_problem(), None);

    // If the login is added later, or an earlier version of serin dropped it, the Ingress is handed back.
    let mut running = fixture(&[]);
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
        fixture(&[("target-type", "instance")])
            .routing_problem()
            .unwrap()
            .contains("target-type: ip")
    );
    assert!(
        fixture(&[("target-group-attributes", "stickiness.enabled=true")])
            .routing_problem()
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
        let mut fixture = fixture(&[]);
        ingress(&mut fixture)["metadata"]["annotations"][ACTION] = json!(action.to_string());
        assert!(
            fixture.routing_problem().unwrap().contains("does more than forward")
                && fixture.route(Split::AT_REST).is_empty()
        );
    }
}

#[test]
fn a_reset_or_a_main_service_with_no_pods_is_repaired_in_one_step() {
    let at_rest = owned_steps([(0, "web-primary:80=100 web-canary:80=0 pods web-primary")]);
    let mut fixture = fixture(&[]);
    let (users, service) = (fixture.objects[INGRESS].clone(), fixture.services.main.clone());
    steps(&mut fixture, Split::AT_REST);
    fixture.is_adopting = false;
    ingress(&mut fixture)["metadata"]["annotations"][ACTION] = Value::Null;
    assert_eq!(steps(&mut fixture, Split::AT_REST), at_rest);

    fixture.put(INGRESS, users);
    fixture.services.main = service;
    assert_eq!(steps(&mut fixture, Split::AT_REST), at_rest);

    step(&mut fixture, Split::HandedBack);
    fixture.now = fixture.with_app(|app| app.next_overlap_change(Split::HandedBack));
    step(&mut fixture, Split::HandedBack);
    fixture.has_pods = serin_api::PerSide {
        stable: true,
        candidate: false,
    };
    assert_eq!(steps(&mut fixture, Split::AT_REST), at_rest);
}

#[test]
fn a_step_that_could_not_be_written_is_the_same_one_when_it_is_tried_again() {
    let mut fixture = fixture(&[]);
    let first = fixture.with_app(|app| app.routing(Split::AT_REST)).remove(0);
    fixture.now = fixture.now.map(|now| now + Duration::from_secs(1));
    let second = fixture.with_app(|app| app.routing(Split::AT_REST)).remove(0);
    assert!(first != second && first.without_times() == second.without_times());
}

#[test]
fn an_ingress_that_the_spec_no_longer_names_is_given_back() {
    let mut fixture = fixture(&[]);
    let users = fixture.objects[INGRESS].clone();
    steps(&mut fixture, Split::AT_REST);
    fixture.put("Ingress/other", users.clone());
    fixture.plan.routers[0].source = Some("other".into());
    assert_eq!(
        steps(&mut fixture, Split::AT_REST)[0].1,
        "web-primary:80=100 web-canary:80=0 web:80=0 pods web-primary"
    );
    assert_eq!(fixture.objects[INGRESS], users);
    assert_ne!(fixture.objects["Ingress/other"], users);
}

#[test]
fn a_setting_that_is_refused_does_not_reach_sides_that_serve() {
    let mut fixture = fixture(&[("target-type", "instance")]);
    fixture.services.stable = Some(json!({"metadata": {"annotations": {key("backend-protocol"): "HTTPS"}}}));
    let stable = fixture
        .with_app(|app| app.side_objects())
        .into_iter()
        .find(|it| it.name == "web-primary")
        .unwrap();
    let annotations = &stable.applied_to(None, &fixture.owner)["metadata"]["annotations"];
    assert_eq!(
        ["target-type", "backend-protocol"].map(|name| annotations[key(name)].as_str()),
        [None, Some("HTTPS")]
    );
}

#[test]
fn an_ingress_is_given_back_in_steps_before_another_provider_takes_over() {
    let mut fixture = fixture(&[]);
    let users = fixture.objects[INGRESS].clone();
    steps(&mut fixture, Split::AT_REST);
    (fixture.is_adopting, fixture.is_giving_routes_back) = (false, true);
    let expected = [
        (0, "web-primary:80=100 web-canary:80=0 web:80=0 pods web-primary"),
        (45, "web:80=100 web-primary:80=0 web-canary:80=0 pods web-primary"),
        (60, "pods web-primary"),
    ];
    let mut seen = Vec::new();
    // The operator goes on to the new spec once the Ingress has lost this annotation.
    while fixture.objects[INGRESS]["metadata"]["annotations"]["serin.dev/was-web"].is_string() {
        seen.push((
            fixture.now.unwrap().as_second() - 60,
            step(&mut fixture, Split::AT_REST),
        ));
        fixture.now = fixture.with_app(|app| app.next_overlap_change(Split::AT_REST));
    }
    assert_eq!(seen, owned_steps(expected));
    assert_eq!(fixture.objects[INGRESS], users);
}

#[test]
fn a_new_canary_is_refused_for_a_target_group_whose_pods_would_be_swapped_at_once() {
    let to = |port: u16| json!({"service": {"name": "web", "port": {"number": port}}});
    let other = |class: &str| json!({"metadata": {}, "spec": {"ingressClassName": class, "defaultBackend": to(80)}});
    let mut fixture = fixture(&[]);
    fixture.has_primary = false;
    fixture.put("Ingress/internal", other("nginx"));
    assert_eq!(fixture.routing_problem(), None);
    fixture.put("Ingress/internal", other("alb"));
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("Ingress internal has a backend on Service web that")
    );
    fixture.annotations = json!({"serin.dev/ignore-policies": "Ingress/internal"});
    assert_eq!(fixture.routing_problem(), None);
    let action = json!({"forwardConfig": {"targetGroups": [{"serviceName": "web"}]}}).to_string();
    fixture.put(
        "Ingress/weighted",
        json!({"metadata": {"annotations": {key("actions.both"): action}}}),
    );
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("Ingress weighted has a backend")
    );
    fixture.objects.remove("Ingress/weighted");
    ingress(&mut fixture)["spec"]["defaultBackend"] = to(9090);
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("Ingress web has a backend")
    );
    fixture.has_primary = true;
    assert_eq!(fixture.routing_problem(), None);
}
