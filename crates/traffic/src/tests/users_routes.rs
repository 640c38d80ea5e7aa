//! Splitting inside routes that stay their users'.

use serde_json::{Value, json};
use serin_api::Split;

use super::{Fixture, weighted};

const KEY: &str = "HTTPRoute/shop";

fn fixture_for(service: &str, backends: Value) -> Fixture {
    let routes = json!([{"kind": "HTTPRoute", "name": "shop"}]);
    let mut fixture = Fixture::new(
        json!({"provider": "gatewayapi:v1", "existingRoutes": routes, "service": {"port": 80, "name": service}}),
    );
    let metadata = json!({"name": "shop", "annotations": {"team": "shop"}});
    fixture.put(
        KEY,
        json!({"metadata": metadata, "spec": {"rules": [{"backendRefs": backends}]}}),
    );
    fixture
}

fn backend(name: &str, weight: u64) -> Value {
    json!({"name": name, "port": 80, "weight": weight})
}

fn backends(fixture: &mut Fixture) -> &mut Value {
    &mut fixture.objects.get_mut(KEY).unwrap()["spec"]["rules"][0]["backendRefs"]
}

fn weights(fixture: &mut Fixture) -> Vec<String> {
    backends(fixture)
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}={}", it["name"].as_str().unwrap(), it["weight"]))
        .collect()
}

#[test]
fn other_backends_keep_their_part_and_the_rule_comes_back_as_it_was_written() {
    let users = json!([backend("web", 30), backend("old", 10)]);
    let mut fixture = fixture_for("web", users.clone());
    assert_eq!(fixture.route(Split::AT_REST).len(), 0);
    fixture.route(weighted(20));
    fixture.route(weighted(40));
    assert_eq!(weights(&mut fixture), ["web-primary=180", "web-canary=120", "old=100"]);
    fixture.route(Split::AT_REST);
    assert_eq!(*backends(&mut fixture), users);
    assert!(fixture.objects[KEY]["metadata"]["annotations"]["serin.dev/was-web"].is_null());
}

#[test]
fn a_route_leads_to_the_main_service_again_only_once_that_selects_the_stable_side() {
    let users = json!([backend("web", 1)]);
    for main in [Some(json!({"spec": {"selector": {"app": "web"}}})), None] {
        let mut fixture = fixture_for("web", users.clone());
        let repaired = std::mem::replace(&mut fixture.services.main, main);
        assert_eq!(fixture.route(Split::AT_REST).len(), 0, "no pair is made at rest");
        fixture.route(weighted(20));
        fixture.route(Split::AT_REST);
        assert_eq!(weights(&mut fixture), ["web-primary=100", "web-canary=0"]);
        fixture.services.main = repaired;
        fixture.route(Split::AT_REST);
        assert_eq!(*backends(&mut fixture), users);
    }
}

#[test]
fn an_edit_of_the_backends_in_mid_release_is_kept_but_not_one_of_the_split() {
    let mut fixture = fixture_for("web", json!([backend("web", 1)]));
    fixture.route(weighted(20));
    *backends(&mut fixture) = json!([
        backend("web-primary", 10),
        backend("web-canary", 90),
        backend("new", 100)
    ]);
    fixture.route(weighted(20));
    assert_eq!(weights(&mut fixture), ["web-primary=80", "web-canary=20", "new=100"]);
    fixture.route(Split::AT_REST);
    assert_eq!(weights(&mut fixture), ["web=100", "new=100"]);
}

#[test]
fn two_canaries_share_one_rule_without_a_fight() {
    let (mut web, mut api) = (
        fixture_for("web", json!([backend("web", 1), backend("api", 1)])),
        fixture_for("api", Value::Null),
    );
    web.route(weighted(20));
    api.objects = web.objects.clone();
    api.route(weighted(33));
    web.objects = api.objects.clone();
    assert_eq!(
        web.route(weighted(20))
            .values()
            .filter(|patch| !patch["spec"].is_null())
            .count(),
        0
    );
    web.route(Split::AT_REST);
    api.objects = web.objects;
    api.route(Split::AT_REST);
    assert_eq!(weights(&mut api), ["web=500", "api=500"]);
}

#[test]
fn a_pair_that_the_user_wrote_stays_a_pair_and_a_lone_side_is_left_alone() {
    let mut fixture = fixture_for("web", json!([backend("web-primary", 100), backend("web-canary", 0)]));
    let preview = json!({"backendRefs": [backend("web-canary", 1)]});
    fixture.objects.get_mut(KEY).unwrap()["spec"]["rules"]
        .as_array_mut()
        .unwrap()
        .push(preview);
    let users = fixture.objects.clone();
    fixture.route(weighted(20));
    assert_eq!(weights(&mut fixture), ["web-primary=80", "web-canary=20"]);
    fixture.route(Split::AT_REST);
    assert_eq!(fixture.objects, users);
}

#[test]
fn the_heaviest_weights_stay_within_the_limit() {
    let mut fixture = fixture_for("web", json!([backend("web", 1_000_000), backend("old", 7)]));
    fixture.route(weighted(20));
    assert_eq!(
        weights(&mut fixture),
        ["web-primary=800000", "web-canary=200000", "old=7"]
    );
}

#[test]
fn a_route_that_cannot_be_split_is_named_and_not_touched() {
    let cases = [
        (
            json!({"name": "web", "namespace": "bank", "port": 80}),
            "has no rule that leads to Service web",
        ),
        (
            json!({"name": "web", "kind": "Bucket"}),
            "has no rule that leads to Service web",
        ),
        (
            json!({"name": "web", "port": 9090}),
            "uses port 9090, which is not spec.service.port; see spec.service.portDiscovery",
        ),
    ];
    for (backend, problem) in cases {
        let mut fixture = fixture_for("web", json!([backend]));
        assert_eq!(
            fixture.routing_problem().unwrap(),
            format!("HTTPRoute shop, named in spec.existingRoutes, {problem}")
        );
        assert_eq!(fixture.route(weighted(20)).len(), 0);
    }
}

#[test]
fn a_destination_keeps_its_full_host_name_and_a_subset_or_a_missing_rule_is_named() {
    let mut fixture = Fixture::sample("istio-existing");
    let mut with = |name: &str, destination: Value| {
        let http = json!([{"name": name, "route": [{"destination": destination}]}]);
        fixture.put(
            "VirtualService/web-shop",
            json!({"metadata": {}, "spec": {"http": http}}),
        );
        fixture.route(weighted(20));
        fixture
            .routing_problem()
            .unwrap_or(fixture.objects["VirtualService/web-shop"]["spec"]["http"][0]["route"][1].to_string())
    };
    assert!(
        with("main", json!({"host": "web.shop.svc.cluster.local"})).contains("\"web-canary.shop.svc.cluster.local\"")
    );
    assert!(
        with("main", json!({"host": "web.shop.example.com"}))
            .ends_with("has no rule \"main\" that leads to Service web")
    );
    assert!(with("other", json!({"host": "web"})).ends_with("has no rule \"main\" that leads to Service web"));
    assert!(with("main", json!({"host": "web", "subset": "v1"})).contains("leads to a subset of web"));
}

#[test]
fn a_load_balancers_own_action_keeps_its_settings_and_comes_back() {
    let key = "alb.ingress.kubernetes.io/actions.web";
    let mut fixture = Fixture::sample("alb");
    let ingress = fixture.objects.get_mut("Ingress/web").unwrap();
    ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "use-annotation"});
    ingress["metadata"]["annotations"][key] =
        json!(r#"{"type": "forward", "forwardConfig": {"targetGroupStickinessConfig": {}}}"#);
    let users = fixture.objects.clone();
    let patch = &fixture.route(weighted(20))["Ingress/web"];
    assert!(
        patch["spec"].is_null()
            && patch["metadata"]["annotations"][key]
                .as_str()
                .unwrap()
                .contains("Stickiness")
    );
    fixture.route(Split::HandedBack);
    assert_eq!(fixture.objects, users);
}

#[test]
fn a_backend_that_its_user_has_switched_off_stays_off() {
    let mut fixture = fixture_for("web", json!([backend("web", 0)]));
    fixture.route(weighted(20));
    assert_eq!(weights(&mut fixture), ["web-primary=0", "web-canary=0"]);
}

#[test]
fn a_load_balancer_that_could_not_split_is_named_and_not_touched() {
    for (key, value, problem) in [
        ("target-type", "instance", "target-type: ip"),
        (
            "target-group-attributes",
            "stickiness.enabled=true",
            "targetGroupStickinessConfig",
        ),
    ] {
        let mut fixture = Fixture::sample("alb");
        let annotations = &mut fixture.objects.get_mut("Ingress/web").unwrap()["metadata"]["annotations"];
        annotations[format!("alb.ingress.kubernetes.io/{key}")] = json!(value);
        assert!(fixture.routing_problem().unwrap().contains(problem) && fixture.route(Split::AT_REST).is_empty());
    }
}

#[test]
fn pairs_that_the_user_wrote_outlast_the_split_of_another_rule() {
    let routes = json!([{"kind": "HTTPRoute", "name": "shop", "rules": ["main", "paired"]}]);
    let mut fixture = Fixture::new(json!({"provider": "gatewayapi:v1", "existingRoutes": routes}));
    let pair = |candidates| {
        json!([
            backend("web-primary", 100 - candidates),
            backend("web-canary", candidates)
        ])
    };
    let rules = json!([
        {"name": "main", "backendRefs": [backend("web", 1)]},
        {"name": "paired", "backendRefs": pair(0)},
        {"name": "preview", "backendRefs": pair(100)},
    ]);
    fixture.put(KEY, json!({"metadata": {"name": "shop"}, "spec": {"rules": rules}}));
    fixture.route(weighted(20));
    let split = [0, 1, 2].map(|at| fixture.objects[KEY]["spec"]["rules"][at]["backendRefs"].clone());
    assert_eq!(split, [pair(20), pair(20), pair(100)]);
    fixture.route(Split::AT_REST);
    assert_eq!(fixture.objects[KEY]["spec"]["rules"], rules);
}

#[test]
fn a_load_balancer_with_no_target_type_is_taken_to_use_the_node_ports_that_there_are() {
    let mut fixture = Fixture::sample("alb");
    fixture.objects.get_mut("Ingress/web").unwrap()["metadata"]["annotations"] = json!({});
    assert_eq!(fixture.routing_problem(), None);
    fixture.put("Service/web", json!({"spec": {"type": "NodePort"}}));
    assert!(fixture.routing_problem().unwrap().contains("target-type: ip"));
}
