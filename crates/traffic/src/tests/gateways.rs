//! What Gateway API's controllers report on a route, the filters that each lacks, and the policies on its backends.

use serde_json::{Value, json};
use serin_api::{Lag, Objection, Split, items};

use super::{Fixture, weighted};
use crate::{Cookies, LiveServices};

const ROUTE: &str = "HTTPRoute/web";

fn reported(kind: &str, status: &str, generation: i64) -> Value {
    json!({"type": kind, "status": status, "reason": "Why", "observedGeneration": generation})
}

/// Has `controllers` report on the route `key`, for its first parent.
fn report(fixture: &mut Fixture, key: &str, controllers: &[(&str, Vec<Value>)]) {
    let route = fixture.objects.get_mut(key).unwrap();
    let parent = route["spec"]["parentRefs"][0].clone();
    let entry =
        |(name, conditions): &(&str, _)| json!({"parentRef": parent, "controllerName": name, "conditions": conditions});
    route["status"] = json!({"parents": Vec::from_iter(controllers.iter().map(entry))});
}

/// The objection to the second generation of the route `key`.
fn objection(fixture: &Fixture, key: &str, split: Split) -> Option<Objection> {
    let mut report = fixture.objects[key].clone();
    report["generation"] = json!(2);
    fixture.with_app(|app| app.objection(split, &app.routing(split)[0], &report))
}

#[test]
fn every_condition_counts_and_one_that_fails_requests_is_a_refusal() {
    let refused = |why: &str| Some(Objection::Refused(format!("HTTPRoute web {why}: Why")));
    let pending = |why: &str| Some(Objection::Pending(format!("HTTPRoute web {why}: Why")));
    let cases = [
        (reported("ResolvedRefs", "True", 2), None),
        (reported("ResolvedRefs", "False", 1), None),
        (reported("ResolvedRefs", "False", 2), refused("has ResolvedRefs=False")),
        (
            reported("PartiallyInvalid", "True", 2),
            refused("has PartiallyInvalid=True"),
        ),
        (
            reported("kgateway.dev/Programmed", "False", 2),
            refused("has kgateway.dev/Programmed=False"),
        ),
        (
            reported("BackendsAvailable", "False", 2),
            pending("has BackendsAvailable=False"),
        ),
        (reported("Reconciled", "False", 2), pending("is not Reconciled")),
    ];
    let mut fixture = Fixture::sample("gatewayapi");
    fixture.route(weighted(20));
    for (condition, expected) in cases {
        report(
            &mut fixture,
            ROUTE,
            &[("example.com/gateway", vec![reported("Accepted", "True", 2), condition])],
        );
        assert_eq!(objection(&fixture, ROUTE, weighted(20)), expected);
    }
}

#[test]
fn the_stale_status_of_a_removed_controller_is_no_objection() {
    let mut fixture = Fixture::sample("gatewayapi");
    fixture.route(weighted(20));
    let removed = ("traefik.io/gateway-controller", vec![reported("Accepted", "False", 1)]);
    report(
        &mut fixture,
        ROUTE,
        &[
            removed.clone(),
            ("example.com/new", vec![reported("Accepted", "True", 2)]),
        ],
    );
    assert_eq!(objection(&fixture, ROUTE, weighted(20)), None);
    report(&mut fixture, ROUTE, &[removed]);
    assert!(matches!(
        objection(&fixture, ROUTE, weighted(20)),
        Some(Objection::Pending(_))
    ));
}

#[test]
fn a_flaw_of_the_users_route_counts_only_if_it_came_with_the_split_or_names_a_side() {
    const USERS: &str = "HTTPRoute/web-shop";
    let flawed = |fixture: &mut Fixture, message: &str| {
        let mut flaw = reported("ResolvedRefs", "False", 2);
        flaw["message"] = json!(message);
        report(fixture, USERS, &[("example.com/gateway", vec![flaw])]);
    };
    let mut fixture = Fixture::sample("gatewayapi-existing");
    fixture.route(weighted(20));
    flawed(&mut fixture, "no legacy");
    fixture.route(weighted(40));
    assert!(matches!(
        objection(&fixture, USERS, weighted(40)),
        Some(Objection::Refused(_))
    ));

    fixture.route(Split::AT_REST);
    assert_eq!(objection(&fixture, USERS, Split::AT_REST), None);
    for share in [20, 40] {
        fixture.route(weighted(share));
        assert_eq!(objection(&fixture, USERS, weighted(share)), None);
    }
    flawed(&mut fixture, "no shop/web-canary");
    assert!(matches!(
        objection(&fixture, USERS, weighted(40)),
        Some(Objection::Refused(_))
    ));
}

#[test]
fn a_filter_that_the_routes_controller_does_not_support_blocks_releases_and_is_never_written() {
    let cases = [
        (
            "gatewayapi-affinity",
            "gateway.nginx.org/nginx-gateway-controller",
            "analysis.sessionAffinity",
            "Set-Cookie",
        ),
        (
            "gatewayapi-mirror",
            "traefik.io/gateway-controller",
            "analysis.mirror",
            "RequestMirror",
        ),
    ];
    for (sample, controller, field, filter) in cases {
        let mut fixture = Fixture::sample(sample);
        fixture.cookies = Cookies::Pin(1);
        for (controller, can_take_it) in [("example.com/gateway", true), (controller, false)] {
            fixture.route(Split::AT_REST);
            report(
                &mut fixture,
                ROUTE,
                &[(controller, vec![reported("Accepted", "True", 1)])],
            );
            fixture.route(Split::Mirrored);
            assert_eq!(
                fixture.objects[ROUTE]["spec"].to_string().contains(filter),
                can_take_it,
                "{controller}"
            );
            assert_eq!(fixture.routing_problem().is_none(), can_take_it, "{controller}");
        }
        assert!(
            fixture
                .routing_problem()
                .unwrap()
                .starts_with(&format!("spec.{field} must be removed"))
        );
    }
}

#[test]
fn a_gateway_that_is_a_clouds_load_balancer_is_given_its_time() {
    let mut fixture = Fixture::sample("gatewayapi");
    fixture.route(Split::AT_REST);
    assert_eq!(fixture.with_app(|app| app.lag()), Lag::WATCHING);
    report(&mut fixture, ROUTE, &[("networking.gke.io/gateway", vec![])]);
    assert_eq!(fixture.with_app(|app| app.lag()), Lag::LOAD_BALANCER);
}

#[test]
fn a_parent_in_the_core_group_is_spelled_as_every_mesh_reads_it() {
    let service = json!({"port": 80, "gatewayRefs": [{"group": "core", "kind": "Service", "name": "web"}]});
    let mut fixture = Fixture::new(json!({"provider": "gatewayapi:v1", "service": service}));
    assert_eq!(
        fixture.route(Split::AT_REST)[ROUTE]["spec"]["parentRefs"][0]["group"],
        ""
    );
}

#[test]
fn a_policy_on_the_main_service_is_copied_for_each_side_that_has_none_for_as_long_as_it_exists() {
    let target = |name: &str| json!({"group": "", "kind": "Service", "name": name});
    let tls = |targets: Value| json!({"targetRefs": targets, "validation": {"hostname": "web.internal"}});
    let cloud_armor_policy = |name: &str| json!({"targetRef": target(name), "default": {"securityPolicy": "strict"}});
    for sample in ["gatewayapi", "gatewayapi-existing"] {
        let mut fixture = Fixture::sample(sample);
        fixture.put(
            "BackendTLSPolicy/tls",
            json!({"spec": tls(json!([target("other"), target("web")]))}),
        );
        fixture.put("GCPBackendPolicy/armor", json!({"spec": cloud_armor_policy("web")}));
        fixture.put(
            "GCPBackendPolicy/own",
            json!({"spec": cloud_armor_policy("web-canary")}),
        );
        let copies = |fixture: &Fixture| {
            let copies = fixture
                .objects
                .iter()
                .filter(|(key, it)| key.contains("Policy/") && fixture.owner.owns(it));
            Value::from_iter(copies.map(|(key, copy)| (key.clone(), copy["spec"].clone())))
        };
        fixture.route(Split::AT_REST);
        let expected = json!({
            "BackendTLSPolicy/tls-web-primary": tls(json!([target("web-primary")])),
            "BackendTLSPolicy/tls-web-canary": tls(json!([target("web-canary")])),
            "GCPBackendPolicy/armor-web-primary": cloud_armor_policy("web-primary"),
        });
        assert_eq!(copies(&fixture), expected);

        fixture.objects.remove("BackendTLSPolicy/tls");
        fixture.route(Split::AT_REST);
        assert_eq!(
            copies(&fixture),
            json!({"GCPBackendPolicy/armor-web-primary": cloud_armor_policy("web-primary")})
        );
    }
}

#[test]
fn a_load_balancers_route_gives_no_weight_to_a_target_group_that_has_only_just_joined_it() {
    for (sample, key) in [("gatewayapi", ROUTE), ("gatewayapi-existing", "HTTPRoute/web-shop")] {
        let mut fixture = Fixture::sample(sample);
        let rules = json!([{"backendRefs": [{"name": "web", "port": 80}]}]);
        fixture.put(
            key,
            json!({"metadata": {}, "spec": {"parentRefs": [{"name": "public"}], "rules": rules}}),
        );
        report(
            &mut fixture,
            key,
            &[("gateway.k8s.aws/alb", vec![reported("Accepted", "True", 1)])],
        );
        let users = fixture.objects[key]["spec"].clone();
        let service = || Some(json!({}));
        fixture.services = LiveServices {
            main: service(),
            stable: service(),
            candidate: service(),
            others: vec![],
        };
        fixture.now = Some(jiff::Timestamp::UNIX_EPOCH);

        let mut steps = Vec::new();
        for split in [Split::AT_REST, weighted(20), Split::AT_REST, Split::HandedBack] {
            loop {
                fixture.route(split);
                let backends = items(&fixture.objects[key]["spec"]["rules"][0]["backendRefs"]);
                let backends = String::from_iter(backends.map(|it| format!(" {}={}", it["name"], it["weight"])));
                steps.push(format!("{}s{backends}", fixture.now.unwrap().as_second()).replace('"', ""));
                let Some(next) = fixture.with_app(|app| app.next_overlap_change(split)) else {
                    break;
                };
                fixture.now = Some(next);
            }
        }
        let expected = [
            "0s web-primary=0 web-canary=0 web=100",
            "45s web-primary=100 web-canary=0 web=0",
            "60s web-primary=100 web-canary=0",
            "60s web-primary=80 web-canary=20",
            "60s web-primary=100 web-canary=0",
            "60s web-primary=0 web-canary=100 web=0",
            "105s web-primary=0 web-canary=0 web=100",
            "120s web=null",
        ];
        assert_eq!(steps, expected, "{sample}");
        assert_eq!(fixture.objects[key]["spec"], users);
        assert!(
            !fixture.objects[key]["metadata"].to_string().contains("serin.dev"),
            "{sample}"
        );
    }
}

const SHOP: &str = "HTTPRoute/shop";

/// The application `service` behind a route that AWS serves, with a clock.
fn behind_aws(service: &str, backends: Value) -> Fixture {
    let routes = json!([{"kind": "HTTPRoute", "name": "shop"}]);
    let spec = json!({"provider": "gatewayapi:v1", "existingRoutes": routes, "service": {"name": service, "port": 80}});
    let mut fixture = Fixture::new(spec);
    let spec = json!({"parentRefs": [{"name": "public"}], "rules": [{"backendRefs": backends}]});
    fixture.put(SHOP, json!({"metadata": {"name": "shop"}, "spec": spec}));
    report(
        &mut fixture,
        SHOP,
        &[("gateway.k8s.aws/alb", vec![reported("Accepted", "True", 1)])],
    );
    let service = || Some(json!({}));
    fixture.services = LiveServices {
        main: service(),
        stable: service(),
        candidate: service(),
        others: vec![],
    };
    fixture.now = Some(jiff::Timestamp::UNIX_EPOCH);
    fixture
}

fn weights(fixture: &Fixture) -> String {
    let backends = items(&fixture.objects[SHOP]["spec"]["rules"][0]["backendRefs"]);
    Vec::from_iter(backends.map(|it| format!("{}={}", it["name"], it["weight"])))
        .join(" ")
        .replace('"', "")
}

fn route_until_done(fixture: &mut Fixture, split: Split) {
    fixture.route(split);
    while let Some(next) = fixture.with_app(|app| app.next_overlap_change(split)) {
        fixture.now = Some(next);
        fixture.route(split);
    }
}

#[test]
fn no_weight_is_beyond_what_aws_takes_and_a_route_that_is_dropped_from_the_spec_is_given_back() {
    let mut fixture = behind_aws(
        "web",
        json!([{"name": "web", "weight": 95}, {"name": "legacy", "weight": 5}]),
    );
    route_until_done(&mut fixture, weighted(20));
    assert_eq!(weights(&fixture), "web-primary=744 web-canary=187 legacy=49");
    route_until_done(&mut fixture, Split::AT_REST);
    fixture.plan.routers[0].routes[0].name = "other".into();
    route_until_done(&mut fixture, Split::AT_REST);
    assert_eq!(weights(&fixture), "web=95 legacy=5");
    assert!(!fixture.objects[SHOP]["metadata"].to_string().contains("serin.dev"));
}

#[test]
fn a_route_that_a_load_balancer_serves_is_given_back_before_another_provider_takes_over() {
    let mut fixture = behind_aws("web", json!([{"name": "web"}]));
    route_until_done(&mut fixture, Split::AT_REST);
    fixture.is_giving_routes_back = true;
    route_until_done(&mut fixture, Split::AT_REST);
    assert_eq!(weights(&fixture), "web=null");
}

#[test]
fn a_new_canary_is_refused_for_a_load_balancers_route_that_it_does_not_name() {
    let mut fixture = behind_aws("web", json!([{"name": "web"}]));
    fixture.has_primary = false;
    assert_eq!(fixture.routing_problem(), None);
    fixture.put("HTTPRoute/internal", fixture.objects[SHOP].clone());
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("HTTPRoute internal has a backend on Service web that")
    );
    report(
        &mut fixture,
        "HTTPRoute/internal",
        &[("traefik.io/gateway-controller", vec![])],
    );
    assert_eq!(fixture.routing_problem(), None);

    let mut elsewhere = fixture.objects[SHOP].clone();
    elsewhere["metadata"]["namespace"] = json!("edge");
    elsewhere["spec"]["rules"][0]["backendRefs"][0]["namespace"] = json!("shop");
    fixture.put("HTTPRoute/far", elsewhere);
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("HTTPRoute edge/far has a backend")
    );
}

#[test]
fn two_canaries_overlap_in_one_rule_without_adding_to_it() {
    let backends = json!([{"name": "web", "weight": 1}, {"name": "cart", "weight": 1}]);
    let mut fixtures = ["web", "cart"].map(|service| behind_aws(service, backends.clone()));
    let mut route = fixtures[0].objects[SHOP].clone();
    for seconds in [0, 1, 45, 46, 60, 61] {
        for fixture in &mut fixtures {
            fixture.now = jiff::Timestamp::from_second(seconds).ok();
            fixture.put(SHOP, route);
            fixture.route(Split::AT_REST);
            route = fixture.objects[SHOP].clone();
            assert!(weights(fixture).split(' ').count() <= 6, "{}", weights(fixture));
        }
    }
    assert_eq!(
        weights(&fixtures[1]),
        "web-primary=100 web-canary=0 cart-primary=100 cart-canary=0"
    );
}

#[test]
fn a_step_of_an_overlap_lasts_until_the_router_has_applied_it_but_not_past_the_deadline() {
    let mut fixture = behind_aws("web", json!([{"name": "web"}]));
    fixture.route(Split::AT_REST);
    fixture.objects.get_mut(SHOP).unwrap()["generation"] = json!(2);
    assert_eq!(
        fixture
            .with_app(|app| app.next_overlap_change(Split::AT_REST))
            .unwrap()
            .as_second(),
        45 + 600
    );
}

#[test]
fn aws_is_given_no_side_while_it_goes_by_node_ports_and_no_copy_repeats_a_groups_name() {
    let mut fixture = behind_aws("web", json!([{"name": "web", "weight": 1}]));
    fixture.services.main = Some(json!({"spec": {"type": "NodePort"}}));
    assert!(fixture.routing_problem().unwrap().contains("targetType: ip") && fixture.route(Split::AT_REST).is_empty());
    let settings = json!({"targetType": "ip", "targetGroupName": "shop"});
    let spec = json!({"targetReference": {"name": "web"}, "defaultConfiguration": settings});
    fixture.put("TargetGroupConfiguration/ip", json!({"spec": spec}));
    assert_eq!(fixture.routing_problem(), None);
    let copy = &fixture.route(Split::AT_REST)["TargetGroupConfiguration/ip-web-canary"];
    assert_eq!(copy["spec"]["defaultConfiguration"], json!({"targetType": "ip"}));
}

#[test]
fn a_copy_of_a_policy_that_is_turned_down_is_a_refusal_of_the_step() {
    let mut fixture = Fixture::sample("gatewayapi");
    let status = json!({"ancestors": [{"conditions": [reported("Accepted", "False", 2)]}]});
    fixture.put("BackendTLSPolicy/copy", json!({"status": status}));
    assert!(matches!(
        objection(&fixture, "BackendTLSPolicy/copy", weighted(20)),
        Some(Objection::Refused(_))
    ));
    assert_eq!(objection(&fixture, "BackendTLSPolicy/copy", Split::AT_REST), None);
}

#[test]
fn under_istio_the_sides_keep_the_main_services_waypoint_and_traffic_policy() {
    let mut fixture = Fixture::sample("gatewayapi");
    fixture.services.main = Some(json!({"metadata": {"labels": {"istio.io/use-waypoint": "inner"}}}));
    let policy = json!({"tls": {"mode": "SIMPLE"}});
    fixture.put(
        "DestinationRule/own",
        json!({"spec": {"host": "web", "trafficPolicy": policy}}),
    );
    assert!(
        !fixture
            .route(Split::AT_REST)
            .contains_key("DestinationRule/web-primary")
    );
    report(
        &mut fixture,
        ROUTE,
        &[("istio.io/gateway-controller", vec![reported("Accepted", "True", 1)])],
    );
    assert_eq!(
        fixture.route(Split::AT_REST)["DestinationRule/web-primary"]["spec"]["trafficPolicy"],
        policy
    );
    let side = fixture.with_app(|app| app.side_objects())[0].applied_to(None, &fixture.owner);
    assert_eq!(side["metadata"]["labels"]["istio.io/use-waypoint"], "inner");
}

#[test]
fn a_lone_side_in_the_users_route_is_not_taken_for_an_overlap() {
    let mut fixture = behind_aws("web", json!([{"name": "web", "weight": 1}]));
    let rules = &mut fixture.objects.get_mut(SHOP).unwrap()["spec"]["rules"];
    rules
        .as_array_mut()
        .unwrap()
        .push(json!({"backendRefs": [{"name": "web-primary"}]}));
    fixture.route(Split::AT_REST);
    assert_eq!(weights(&fixture), "web-primary=0 web-canary=0 web=100");
    fixture.route(Split::HandedBack);
    assert_eq!(
        (
            weights(&fixture),
            fixture.with_app(|app| app.next_overlap_change(Split::HandedBack))
        ),
        ("web=1".into(), None)
    );
}

#[test]
fn a_route_that_cannot_be_split_any_more_leaves_the_sides_in_steps() {
    let mut fixture = behind_aws("web", json!([{"name": "web", "weight": 1}]));
    route_until_done(&mut fixture, Split::AT_REST);
    let other_port = json!({"backendRefs": [{"name": "web", "port": 9090}]});
    fixture.objects.get_mut(SHOP).unwrap()["spec"]["rules"]
        .as_array_mut()
        .unwrap()
        .push(other_port.clone());
    fixture.route(Split::AT_REST);
    assert_eq!(weights(&fixture), "web-primary=100 web-canary=0 web=0");
    assert_eq!(fixture.objects[SHOP]["spec"]["rules"][1], other_port);
    route_until_done(&mut fixture, Split::AT_REST);
    assert_eq!(weights(&fixture), "web=1");
}

#[test]
fn a_generated_route_leaves_sides_that_aws_cannot_reach() {
    let mut fixture = Fixture::sample("gatewayapi");
    fixture.services.main = Some(json!({"spec": {"type": "NodePort"}}));
    fixture.route(Split::AT_REST);
    report(&mut fixture, ROUTE, &[("gateway.k8s.aws/alb", vec![])]);
    fixture.route(Split::AT_REST);
    assert!(fixture.routing_problem().is_some() && !fixture.objects[ROUTE]["spec"].to_string().contains("web-primary"));
}

#[test]
fn a_waypoints_policy_is_found_before_there_is_a_route() {
    let mut fixture = Fixture::sample("gatewayapi");
    fixture.services.main = Some(json!({"metadata": {"labels": {"istio.io/use-waypoint": "inner"}}}));
    fixture.put(
        "AuthorizationPolicy/staff",
        json!({"spec": {"targetRefs": [{"kind": "Service", "name": "web"}]}}),
    );
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("AuthorizationPolicy staff targets Service web")
    );
}
