//! Istio's ports, DestinationRules, waypoints and status.

use serde_json::{Value, json};
use serin_api::{Kind, Objection, Percent, Split, items, without_nulls};

use super::{Fixture, weighted};
use crate::App;

const PRIMARY: &str = "DestinationRule/web-primary";
const WAYPOINT: &str = "istio.io/use-waypoint";

fn istio(service: Value, analysis: Value) -> Fixture {
    let mut spec = json!({"provider": "istio", "service": service, "analysis": analysis});
    spec["service"]["port"] = json!(80);
    Fixture::new(without_nulls(&spec))
}

fn with_service(mut fixture: Fixture, metadata: Value, ports: &[u16]) -> Fixture {
    let ports = Vec::from_iter(
        ports
            .iter()
            .map(|port| json!({"name": format!("http-{port}"), "port": port})),
    );
    fixture.services.main = Some(json!({"metadata": metadata, "spec": {"selector": {"app": "web"}, "ports": ports}}));
    fixture
}

fn ab_test(entry: Value) -> Value {
    json!({"iterations": 1, "match": [entry]})
}

/// The matches of each route, and the port that it leads to.
fn ports_by_match(fixture: &mut Fixture, split: Split) -> Value {
    fixture.route(split);
    let spec = &fixture.objects["VirtualService/web"]["spec"];
    let routes = items(&spec["http"]).chain(items(&spec["tcp"]));
    routes
        .map(|route| json!([route["match"], route["route"][0]["destination"]["port"]["number"]]))
        .collect()
}

#[test]
fn a_gateway_is_told_the_main_port_and_the_mesh_keeps_the_one_that_it_called() {
    let shared = json!([[[{"gateways": ["mesh"], "port": 9090}], null], [null, 80]]);
    for (service, expected) in [
        (
            json!({"gateways": ["mesh", "public"], "portDiscovery": true}),
            shared.clone(),
        ),
        (
            json!({"gateways": ["public", "mesh"], "portDiscovery": true}),
            shared.clone(),
        ),
        (json!({"gateways": ["public", "mesh"]}), shared.clone()),
        (json!({"gateways": ["public", "mesh"], "appProtocol": "TCP"}), shared),
        (json!({"gateways": ["public"]}), json!([[null, 80]])),
        (json!({"delegation": true}), json!([[null, 80]])),
        (json!({}), json!([[null, null]])),
    ] {
        let mut fixture = with_service(istio(service.clone(), Value::Null), json!({}), &[80, 9090]);
        for split in [Split::AT_REST, weighted(20), Split::HandedBack] {
            assert_eq!(ports_by_match(&mut fixture, split), expected, "{service} at {split:?}");
        }
    }
}

#[test]
fn a_route_for_other_ports_widens_no_match() {
    let both = |matches: Value| json!({"gateways": ["public", "mesh"], "match": matches});
    let mut fixture = with_service(
        istio(both(Value::Null), ab_test(json!({"sourceLabels": {"app": "a"}}))),
        json!({}),
        &[80, 9090],
    );
    let expected = json!([
        [[{"sourceLabels": {"app": "a"}, "port": 9090}], null],
        [[{"sourceLabels": {"app": "a"}}], 80],
        [[{"gateways": ["mesh"], "port": 9090}], null],
        [null, 80],
    ]);
    assert_eq!(ports_by_match(&mut fixture, Split::Matched(Percent::ALL)), expected);

    let elsewhere = json!([{"gateways": ["public"]}, {"port": 80}]);
    let mut fixture = with_service(istio(both(elsewhere.clone()), Value::Null), json!({}), &[80, 9090]);
    assert_eq!(ports_by_match(&mut fixture, weighted(20)), json!([[elsewhere, 80]]));
}

fn put_rule(fixture: &mut Fixture, name: &str, spec: Value) {
    fixture.put(
        &format!("DestinationRule/{name}"),
        json!({"metadata": {}, "spec": spec}),
    );
}

/// The specs of the rules for `host`, in the order of their names.
fn rules(fixture: &mut Fixture, host: &str) -> Vec<Value> {
    fixture.route(Split::AT_REST);
    let rules = fixture
        .objects
        .iter()
        .filter(|(key, it)| key.starts_with("DestinationRule/") && it["spec"]["host"] == host);
    rules.map(|(_, rule)| rule["spec"].clone()).collect()
}

fn consistent_hash_policy() -> Value {
    json!({"loadBalancer": {"consistentHash": {"httpHeaderName": "user"}}})
}

fn mutual_tls_policy() -> Value {
    json!({"tls": {"mode": "ISTIO_MUTUAL"}})
}

#[test]
fn no_rule_hides_a_wider_one_and_an_earlier_versions_empty_rules_go() {
    let mut fixture = istio(json!({}), Value::Null);
    let ours = json!({"labels": {"serin.dev/canary": "release"}});
    fixture.put(PRIMARY, json!({"metadata": ours, "spec": {"host": "web-primary"}}));
    for (name, host) in [
        ("all", "*.shop.svc.cluster.local"),
        ("other", "web.other.svc.cluster.local"),
        ("dud", "web.shop"),
    ] {
        put_rule(
            &mut fixture,
            name,
            json!({"host": host, "trafficPolicy": mutual_tls_policy()}),
        );
    }
    assert_eq!(
        [rules(&mut fixture, "web-primary"), rules(&mut fixture, "web-canary")].concat(),
        [Value::Null; 0]
    );
}

#[test]
fn both_sides_follow_the_users_rule_for_the_main_service() {
    for mut fixture in [istio(json!({}), Value::Null), Fixture::sample("istio-existing")] {
        put_rule(&mut fixture, "a", json!({"host": "web", "subsets": [{"name": "v1"}]}));
        for policy in [consistent_hash_policy(), mutual_tls_policy()] {
            put_rule(
                &mut fixture,
                "b",
                json!({"host": "web.shop.svc.cluster.local", "trafficPolicy": policy}),
            );
            for side in ["web-primary", "web-canary"] {
                assert_eq!(
                    rules(&mut fixture, side),
                    [json!({"host": side, "trafficPolicy": policy})]
                );
            }
        }
        let users = fixture.objects["DestinationRule/b"].clone();
        fixture.route(Split::HandedBack);
        assert_eq!(fixture.objects["DestinationRule/b"], users);
        assert!(
            fixture.objects.contains_key(PRIMARY),
            "the primary may yet have to serve again"
        );

        fixture
            .objects
            .retain(|key, _| key != "DestinationRule/a" && key != "DestinationRule/b");
        assert_eq!(rules(&mut fixture, "web-primary"), [Value::Null; 0]);
    }
}

#[test]
fn the_meshs_own_rules_still_apply_to_the_sides() {
    let random = json!({"loadBalancer": {"simple": "RANDOM"}});
    let both = json!({"loadBalancer": random["loadBalancer"], "tls": mutual_tls_policy()["tls"]});
    for (host, canary_policy, expected) in [
        ("*.local", &random, Some(both.clone())),
        ("*.local", &Value::Null, None),
        ("web.shop.svc.cluster.local", &random, Some(both)),
        ("web.shop.svc.cluster.local", &Value::Null, Some(mutual_tls_policy())),
        ("web", &Value::Null, None),
    ] {
        let mut fixture = istio(json!({"trafficPolicy": canary_policy}), Value::Null);
        let spec = json!({"host": host, "trafficPolicy": mutual_tls_policy()});
        fixture.put(
            "DestinationRule/default",
            json!({"metadata": {"namespace": "istio-system"}, "spec": spec}),
        );
        let policy = rules(&mut fixture, "web-primary")
            .first()
            .map(|rule| rule["trafficPolicy"].clone());
        assert_eq!(policy, expected, "{host} under {canary_policy}");
    }
}

#[test]
fn the_meshs_rules_for_the_main_service_are_merged_and_one_for_its_gateway_needs_an_equivalent_for_each_side() {
    let mut fixture = istio(json!({}), Value::Null);
    let put = |fixture: &mut Fixture, name: &str, service: &str, mut spec: Value| {
        spec["host"] = json!(format!("{service}.shop.svc.cluster.local"));
        fixture.put(
            &format!("DestinationRule/{name}"),
            json!({"metadata": {"namespace": "istio-system"}, "spec": spec}),
        );
    };
    put(&mut fixture, "a", "web", json!({"subsets": [{"name": "v1"}]}));
    put(&mut fixture, "b", "web", json!({"trafficPolicy": mutual_tls_policy()}));
    assert_eq!(
        rules(&mut fixture, "web-primary")[0]["trafficPolicy"],
        mutual_tls_policy()
    );

    let for_gateway = json!({"exportTo": ["."], "trafficPolicy": consistent_hash_policy()});
    for (name, service) in [("c", "web"), ("d", "web-primary")] {
        put(&mut fixture, name, service, for_gateway.clone());
        assert!(
            fixture
                .routing_problem()
                .unwrap()
                .starts_with("DestinationRule istio-system/c is for Service web")
        );
    }
    put(&mut fixture, "e", "web-canary", for_gateway);
    assert_eq!(fixture.routing_problem(), None);
}

#[test]
fn the_canarys_policy_replaces_only_its_own_sections() {
    let canary_policy = json!({"loadBalancer": {"simple": "RANDOM"}, "connectionPool": {"http": {"maxRetries": 1}}});
    let port = |number: u16| json!({"port": {"number": number}, "tls": {"mode": "DISABLE"}});
    let mut users =
        json!({"connectionPool": {"tcp": {"maxConnections": 7}}, "portLevelSettings": [port(80), port(90)]});
    (users["loadBalancer"], users["tls"]) = (
        consistent_hash_policy()["loadBalancer"].take(),
        mutual_tls_policy()["tls"].take(),
    );
    let mut expected = users.clone();
    for policy in ["", "/portLevelSettings/0"] {
        let policy = expected.pointer_mut(policy).unwrap();
        policy["loadBalancer"] = json!({"simple": "RANDOM"});
        policy["connectionPool"]["http"] = json!({"maxRetries": 1});
    }
    for host in [
        "web",
        "*.shop.svc.cluster.local",
        "*.shop.svc.example.org",
        "*.cluster.local",
    ] {
        let mut fixture = istio(json!({"trafficPolicy": canary_policy}), Value::Null);
        put_rule(
            &mut fixture,
            "a-wider",
            json!({"host": "*.local", "trafficPolicy": {"outlierDetection": {}}}),
        );
        put_rule(
            &mut fixture,
            "b-elsewhere",
            json!({"host": "*.a-longer-name.svc.cluster.local"}),
        );
        put_rule(&mut fixture, "nearest", json!({"host": host, "trafficPolicy": users}));
        assert_eq!(
            rules(&mut fixture, "web-canary"),
            [json!({"host": "web-canary", "trafficPolicy": expected})],
            "{host}"
        );
    }
}

#[test]
fn a_rule_for_some_callers_reaches_no_others() {
    let private = json!({"host": "web", "exportTo": ["."], "trafficPolicy": consistent_hash_policy()});
    let selective =
        json!({"host": "web", "workloadSelector": {"matchLabels": {"app": "a"}}, "trafficPolicy": mutual_tls_policy()});
    let mut fixture = istio(json!({}), Value::Null);
    put_rule(&mut fixture, "private", private.clone());
    put_rule(&mut fixture, "selective", selective.clone());
    let mut copies = rules(&mut fixture, "web-primary");
    copies.iter_mut().for_each(|copy| copy["host"] = json!("web"));
    assert!(
        copies.len() == 2 && copies.contains(&private) && copies.contains(&selective),
        "{copies:?}"
    );

    // The Canary's policy is for everyone, and the narrower rules must be newer to win.
    fixture.plan = istio(json!({"trafficPolicy": mutual_tls_policy()}), Value::Null).plan;
    let patches = fixture.route(Split::AT_REST);
    assert_eq!(
        patches[PRIMARY]["spec"],
        json!({"host": "web-primary", "trafficPolicy": mutual_tls_policy()})
    );
    let narrower = patches
        .iter()
        .filter(|(key, _)| key.starts_with(&format!("{PRIMARY}-")));
    assert_eq!(
        narrower.filter(|(_, patch)| patch["kind"] == "DestinationRule").count(),
        2
    );
    assert_eq!(rules(&mut fixture, "web-primary").len(), 3);
}

#[test]
fn a_rule_that_the_user_wrote_for_a_side_is_left_to_it() {
    let own = json!({"host": "web-primary", "trafficPolicy": consistent_hash_policy()});
    let mut fixture = istio(json!({"trafficPolicy": mutual_tls_policy()}), Value::Null);
    put_rule(&mut fixture, "web", json!({"host": "web"}));
    put_rule(&mut fixture, "web-primary", own.clone());
    assert_eq!(
        rules(&mut fixture, "web-primary"),
        [json!({"host": "web-primary", "trafficPolicy": mutual_tls_policy()})]
    );
    fixture.plan = istio(json!({}), Value::Null).plan;
    assert_eq!(rules(&mut fixture, "web-primary"), [own]);
    assert_eq!(rules(&mut fixture, "web-canary"), [json!({"host": "web-canary"})]);
}

#[test]
fn flaggers_empty_rule_in_another_cluster_goes_after_a_takeover() {
    let mut fixture = istio(json!({}), Value::Null);
    fixture.settings.remote_mesh = true;
    put_rule(&mut fixture, "web-primary", json!({"host": "web-primary"}));
    let side_object = fixture
        .with_app(|app| app.side_objects())
        .into_iter()
        .find(|it| it.kind != Kind::SERVICE)
        .unwrap();
    fixture.put(
        PRIMARY,
        without_nulls(&side_object.inherited(&fixture.objects[PRIMARY], &fixture.owner)),
    );
    assert_eq!(rules(&mut fixture, "web-primary"), [Value::Null; 0]);
}

#[test]
fn two_policies_for_the_same_callers_are_refused() {
    let mut fixture = Fixture::sample("istio-existing");
    put_rule(
        &mut fixture,
        "a",
        json!({"host": "web", "trafficPolicy": consistent_hash_policy()}),
    );
    put_rule(
        &mut fixture,
        "b",
        json!({"host": "web", "trafficPolicy": consistent_hash_policy()}),
    );
    assert_eq!(fixture.routing_problem(), None);
    put_rule(
        &mut fixture,
        "c",
        json!({"host": "web", "trafficPolicy": mutual_tls_policy()}),
    );
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("DestinationRules a and c both have a trafficPolicy for Service web")
    );
}

fn metadata_of_sides(fixture: &Fixture) -> Vec<Value> {
    let services = fixture
        .with_app(|app| app.side_objects())
        .into_iter()
        .filter(|it| it.kind == Kind::SERVICE);
    services
        .map(|service| service.applied_to(None, &fixture.owner)["metadata"].take())
        .collect()
}

#[test]
fn the_sides_have_the_main_services_waypoint_and_visibility() {
    const EXPORT_TO: &str = "networking.istio.io/exportTo";
    let labels = json!({WAYPOINT: "shared", "istio.io/ingress-use-waypoint": "true", "team": "shop"});
    let from_gateway = || istio(json!({"gateways": ["istio-system/public"]}), Value::Null);
    for (fixture, exported, expected) in [
        (istio(json!({}), Value::Null), ".", json!(".")),
        (Fixture::sample("istio-existing"), "*", json!("*")),
        (from_gateway(), "., frontend", Value::Null),
        (from_gateway(), ".", Value::Null),
    ] {
        let fixture = with_service(
            fixture,
            json!({"labels": labels, "annotations": {EXPORT_TO: exported}}),
            &[80],
        );
        let sides = metadata_of_sides(&fixture);
        assert_eq!(sides.len(), 2);
        for side in sides {
            assert_eq!(side["labels"][WAYPOINT], "shared");
            assert_eq!(side["labels"]["istio.io/ingress-use-waypoint"], "true");
            assert_eq!(
                (&side["labels"]["team"], &side["annotations"][EXPORT_TO]),
                (&Value::Null, &expected)
            );
        }
    }
}

#[test]
fn a_match_on_the_caller_is_refused_behind_a_waypoint() {
    let routing_problem = |service: Value, analysis: Value, labels: [Option<&str>; 2]| {
        let [of_service, mut of_namespace] = labels.map(|name| without_nulls(&json!({"labels": {WAYPOINT: name}})));
        let mut fixture = with_service(istio(service, analysis), of_service, &[80]);
        of_namespace["labels"]["kubernetes.io/metadata.name"] = json!("shop");
        fixture.put("Namespace/shop", json!({"metadata": of_namespace}));
        fixture.routing_problem().unwrap_or_default()
    };
    let by_labels = || ab_test(json!({"sourceLabels": {"app": "a"}}));
    let refusal = "spec.analysis.match[0].sourceLabels.app cannot be tested behind waypoint";
    assert!(
        routing_problem(json!({}), by_labels(), [Some("own"), Some("shared")]).starts_with(&format!("{refusal} own"))
    );
    assert!(routing_problem(json!({}), by_labels(), [None, Some("shared")]).starts_with(&format!("{refusal} shared")));
    let by_namespace = json!({"match": [{"sourceNamespace": "a"}]});
    assert!(
        routing_problem(by_namespace, Value::Null, [Some("own"), None])
            .starts_with("spec.service.match[0].sourceNamespace")
    );

    assert_eq!(
        routing_problem(json!({}), by_labels(), [Some("none"), Some("shared")]),
        ""
    );
    assert_eq!(
        routing_problem(json!({"gateways": ["public"]}), by_labels(), [Some("own"), None]),
        ""
    );
    assert_eq!(
        routing_problem(
            json!({}),
            ab_test(json!({"headers": {"a": {"exact": "b"}}})),
            [Some("own"), None]
        ),
        ""
    );

    let mut fixture = istio(json!({}), by_labels());
    fixture.settings.is_namespaced = true;
    assert!(
        fixture
            .with_app(|app| app.lookups())
            .iter()
            .all(|lookup| lookup.kind.namespaced)
    );
}

#[test]
fn a_waypoints_policy_for_the_main_service_must_cover_both_sides() {
    let policy = |services: &[&str]| {
        let targets = Vec::from_iter(services.iter().map(|name| json!({"kind": "Service", "name": name})));
        json!({"metadata": {}, "spec": {"targetRefs": targets, "rules": [{}]}})
    };
    let mut fixture = istio(json!({}), Value::Null);
    fixture.put("AuthorizationPolicy/staff", policy(&["web", "web-primary"]));
    let when_new = |fixture: &Fixture| {
        let new = App {
            revisions: Default::default(),
            ..fixture.app(&[])
        };
        let answer = |lookup: crate::Lookup| {
            let policy = &fixture.objects["AuthorizationPolicy/staff"];
            let is_found = lookup.kind.name == "AuthorizationPolicy" && lookup.key == "web";
            (
                lookup,
                Vec::from_iter(is_found.then(|| ("staff".to_owned(), policy.clone()))),
            )
        };
        App {
            looked_up: &Vec::from_iter(new.lookups().into_iter().map(answer)),
            ..new
        }
        .routing_problem()
    };
    assert!(
        when_new(&fixture)
            .unwrap()
            .starts_with("AuthorizationPolicy staff targets Service web, and requests to")
    );

    let mut fixture = with_service(fixture, json!({"labels": {WAYPOINT: "shared"}}), &[80]);
    assert!(fixture.routing_problem().is_some());
    fixture.annotations = json!({"serin.dev/ignore-policies": "Sidecar, AuthorizationPolicy/staff"});
    assert_eq!(fixture.routing_problem(), None);
    fixture.annotations = Value::Null;
    fixture.put("AuthorizationPolicy/twin", policy(&["web-canary"]));
    assert_eq!(fixture.routing_problem(), None);
}

#[test]
fn istios_errors_object_only_to_the_generation_that_they_are_about() {
    let objection = |sample: &str, kind: &str, status: Value| {
        let report = json!({"kind": kind, "generation": 2, "status": status});
        match Fixture::sample(sample)
            .with_app(|app| app.objection(weighted(20), &app.routing(weighted(20))[0], &report))
        {
            Some(Objection::Refused(_)) => "refused",
            Some(Objection::Pending(_)) => "pending",
            None => "",
        }
    };
    let reported = |level: &str, codes: &[&str], generation: &str| {
        let messages = Vec::from_iter(codes.iter().map(|code| json!({"level": level, "type": {"code": code}})));
        json!({"observedGeneration": generation, "validationMessages": messages})
    };
    let reconciled =
        |status: &str| json!({"observedGeneration": 2, "conditions": [{"type": "Reconciled", "status": status}]});
    for (status, to_ours, to_users) in [
        (reported("ERROR", &["IST0101", "IST0106"], "2"), "refused", ""),
        (reported("ERROR", &["IST0106"], "1"), "", ""),
        (reported("ERROR", &["IST0101"], "2"), "pending", ""),
        (reported("ERROR", &["IST0109"], "2"), "pending", ""),
        (reported("ERROR", &["IST0112", "IST0173"], "2"), "", ""),
        (reported("WARNING", &["IST0132"], "2"), "", ""),
        (reported("ERROR", &[], "1"), "", ""),
        (reconciled("False"), "pending", "pending"),
        (reconciled("True"), "", ""),
    ] {
        assert_eq!(
            objection("istio", "VirtualService", status.clone()),
            to_ours,
            "{status}"
        );
        assert_eq!(
            objection("istio-existing", "DestinationRule", status.clone()),
            to_ours,
            "{status}"
        );
        assert_eq!(
            objection("istio-existing", "VirtualService", status.clone()),
            to_users,
            "{status}"
        );
    }
}

#[test]
fn a_rule_that_is_refused_changes_nothing_for_the_sides() {
    let rule = |mode: &str| json!({"spec": {"host": "web", "trafficPolicy": {"tls": {"mode": mode}}}});
    let mut fixture = istio(json!({}), Value::Null);
    fixture.put("DestinationRule/web", rule("ISTIO_MUTUAL"));
    fixture.route(Split::AT_REST);
    fixture.put("DestinationRule/a-web", rule("DISABLE"));
    assert!(fixture.routing_problem().is_some() && fixture.route(Split::AT_REST).is_empty());

    let mut fixture = istio(json!({}), Value::Null);
    fixture.put("DestinationRule/web-canary", rule("DISABLE"));
    assert!(fixture.routing_problem().unwrap().contains("rename it"));
    assert!(
        fixture
            .route(Split::AT_REST)
            .keys()
            .all(|key| !key.starts_with("DestinationRule"))
    );
}
