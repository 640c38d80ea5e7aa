//! What Gateway API's controllers report on a route, the filters that each lacks, and the policies on its backends.

use serde_json::{Value, json};
use serin_api::{Lag, Objection, Split, items};

use super::{Bench, weighted};
use crate::{Cookies, LiveServices};

const ROUTE: &str = "HTTPRoute/web";

fn reported(kind: &str, status: &str, generation: i64) -> Value {
    json!({"type": kind, "status": status, "reason": "Why", "observedGeneration": generation})
}

/// Has `controllers` report on the route `key`, for its first parent.
fn report(bench: &mut Bench, key: &str, controllers: &[(&str, Vec<Value>)]) {
    let route = bench.objects.get_mut(key).unwrap();
    let parent = route["spec"]["parentRefs"][0].clone();
    let entry =
        |(name, conditions): &(&str, _)| json!({"parentRef": parent, "controllerName": name, "conditions": conditions});
    route["status"] = json!({"parents": Vec::from_iter(controllers.iter().map(entry))});
}

/// To the second generation of the route `key`.
fn objection(bench: &Bench, key: &str, split: Split) -> Option<Objection> {
    let mut report = bench.objects[key].clone();
    report["generation"] = json!(2);
    bench.ask(|app| app.objection(split, &app.routing(split)[0], &report))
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
    let mut bench = Bench::sample("gatewayapi");
    bench.route(weighted(20));
    for (condition, expected) in cases {
        report(
            &mut bench,
            ROUTE,
            &[("example.com/gateway", vec![reported("Accepted", "True", 2), condition])],
        );
        assert_eq!(objection(&bench, ROUTE, weighted(20)), expected);
    }
}

#[test]
fn the_stale_status_of_a_removed_controller_holds_nothing_up() {
    let mut bench = Bench::sample("gatewayapi");
    bench.route(weighted(20));
    let removed = ("traefik.io/gateway-controller", vec![reported("Accepted", "False", 1)]);
    report(
        &mut bench,
        ROUTE,
        &[
            removed.clone(),
            ("example.com/new", vec![reported("Accepted", "True", 2)]),
        ],
    );
    assert_eq!(objection(&bench, ROUTE, weighted(20)), None);
    report(&mut bench, ROUTE, &[removed]);
    assert!(matches!(
        objection(&bench, ROUTE, weighted(20)),
        Some(Objection::Pending(_))
    ));
}

#[test]
fn a_flaw_of_the_users_route_counts_only_if_it_came_with_the_split_or_names_a_side() {
    const USERS: &str = "HTTPRoute/web-shop";
    let flawed = |bench: &mut Bench, message: &str| {
        let mut flaw = reported("ResolvedRefs", "False", 2);
        flaw["message"] = json!(message);
        report(bench, USERS, &[("example.com/gateway", vec![flaw])]);
    };
    let mut bench = Bench::sample("gatewayapi-existing");
    bench.route(weighted(20));
    flawed(&mut bench, "no legacy");
    bench.route(weighted(40));
    assert!(matches!(
        objection(&bench, USERS, weighted(40)),
        Some(Objection::Refused(_))
    ));

    bench.route(Split::AT_REST);
    assert_eq!(objection(&bench, USERS, Split::AT_REST), None);
    for share in [20, 40] {
        bench.route(weighted(share));
        assert_eq!(objection(&bench, USERS, weighted(share)), None);
    }
    flawed(&mut bench, "no shop/web-canary");
    assert!(matches!(
        objection(&bench, USERS, weighted(40)),
        Some(Objection::Refused(_))
    ));
}

#[test]
fn a_filter_that_the_routes_controller_cannot_take_holds_releases_and_is_never_written() {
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
        let mut bench = Bench::sample(sample);
        bench.cookies = Cookies::Pin(1);
        for (controller, can_take_it) in [("example.com/gateway", true), (controller, false)] {
            bench.route(Split::AT_REST);
            report(
                &mut bench,
                ROUTE,
                &[(controller, vec![reported("Accepted", "True", 1)])],
            );
            bench.route(Split::Mirrored);
            assert_eq!(
                bench.objects[ROUTE]["spec"].to_string().contains(filter),
                can_take_it,
                "{controller}"
            );
            assert_eq!(bench.lacks().is_none(), can_take_it, "{controller}");
        }
        assert!(
            bench
                .lacks()
                .unwrap()
                .starts_with(&format!("spec.{field} must be removed"))
        );
    }
}

#[test]
fn a_gateway_that_is_a_clouds_load_balancer_is_given_its_time() {
    let mut bench = Bench::sample("gatewayapi");
    bench.route(Split::AT_REST);
    assert_eq!(bench.ask(|app| app.lag()), Lag::WATCHING);
    report(&mut bench, ROUTE, &[("networking.gke.io/gateway", vec![])]);
    assert_eq!(bench.ask(|app| app.lag()), Lag::LOAD_BALANCER);
}

#[test]
fn a_parent_in_the_core_group_is_spelled_as_every_mesh_reads_it() {
    let service = json!({"port": 80, "gatewayRefs": [{"group": "core", "kind": "Service", "name": "web"}]});
    let mut bench = Bench::new(json!({"provider": "gatewayapi:v1", "service": service}));
    assert_eq!(bench.route(Split::AT_REST)[ROUTE]["spec"]["parentRefs"][0]["group"], "");
}

#[test]
fn a_policy_on_the_main_service_is_copied_for_each_side_that_has_none_for_as_long_as_it_exists() {
    let target = |name: &str| json!({"group": "", "kind": "Service", "name": name});
    let tls = |targets: Value| json!({"targetRefs": targets, "validation": {"hostname": "web.internal"}});
    let armor = |name: &str| json!({"targetRef": target(name), "default": {"securityPolicy": "strict"}});
    for sample in ["gatewayapi", "gatewayapi-existing"] {
        let mut bench = Bench::sample(sample);
        bench.put(
            "BackendTLSPolicy/tls",
            json!({"spec": tls(json!([target("other"), target("web")]))}),
        );
        bench.put("GCPBackendPolicy/armor", json!({"spec": armor("web")}));
        bench.put("GCPBackendPolicy/own", json!({"spec": armor("web-canary")}));
        let copies = |bench: &Bench| {
            let copies = bench
                .objects
                .iter()
                .filter(|(key, it)| key.contains("Policy/") && bench.owner.owns(it));
            Value::from_iter(copies.map(|(key, copy)| (key.clone(), copy["spec"].clone())))
        };
        bench.route(Split::AT_REST);
        let expected = json!({
            "BackendTLSPolicy/tls-web-primary": tls(json!([target("web-primary")])),
            "BackendTLSPolicy/tls-web-canary": tls(json!([target("web-canary")])),
            "GCPBackendPolicy/armor-web-primary": armor("web-primary"),
        });
        assert_eq!(copies(&bench), expected);

        bench.objects.remove("BackendTLSPolicy/tls");
        bench.route(Split::AT_REST);
        assert_eq!(
            copies(&bench),
            json!({"GCPBackendPolicy/armor-web-primary": armor("web-primary")})
        );
    }
}

#[test]
fn a_load_balancers_route_gives_no_weight_to_a_target_group_that_has_only_just_joined_it() {
    for (sample, key) in [("gatewayapi", ROUTE), ("gatewayapi-existing", "HTTPRoute/web-shop")] {
        let mut bench = Bench::sample(sample);
        let rules = json!([{"backendRefs": [{"name": "web", "port": 80}]}]);
        bench.put(
            key,
            json!({"metadata": {}, "spec": {"parentRefs": [{"name": "public"}], "rules": rules}}),
        );
        report(
            &mut bench,
            key,
            &[("gateway.k8s.aws/alb", vec![reported("Accepted", "True", 1)])],
        );
        let users = bench.objects[key]["spec"].clone();
        let service = || Some(json!({}));
        bench.services = LiveServices {
            main: service(),
            stable: service(),
            candidate: service(),
            others: vec![],
        };
        bench.now = Some(jiff::Timestamp::UNIX_EPOCH);

        let mut steps = Vec::new();
        for split in [Split::AT_REST, weighted(20), Split::AT_REST, Split::HandedBack] {
            loop {
                bench.route(split);
                let backends = items(&bench.objects[key]["spec"]["rules"][0]["backendRefs"]);
                let backends = String::from_iter(backends.map(|it| format!(" {}={}", it["name"], it["weight"])));
                steps.push(format!("{}s{backends}", bench.now.unwrap().as_second()).replace('"', ""));
                let Some(next) = bench.ask(|app| app.next_step(split)) else {
                    break;
                };
                bench.now = Some(next);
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
        assert_eq!(bench.objects[key]["spec"], users);
        assert!(
            !bench.objects[key]["metadata"].to_string().contains("serin.dev"),
            "{sample}"
        );
    }
}

const SHOP: &str = "HTTPRoute/shop";

/// The application `service` behind a route that AWS serves, with a clock.
fn behind_aws(service: &str, backends: Value) -> Bench {
    let routes = json!([{"kind": "HTTPRoute", "name": "shop"}]);
    let spec = json!({"provider": "gatewayapi:v1", "existingRoutes": routes, "service": {"name": service, "port": 80}});
    let mut bench = Bench::new(spec);
    let spec = json!({"parentRefs": [{"name": "public"}], "rules": [{"backendRefs": backends}]});
    bench.put(SHOP, json!({"metadata": {"name": "shop"}, "spec": spec}));
    report(
        &mut bench,
        SHOP,
        &[("gateway.k8s.aws/alb", vec![reported("Accepted", "True", 1)])],
    );
    let service = || Some(json!({}));
    bench.services = LiveServices {
        main: service(),
        stable: service(),
        candidate: service(),
        others: vec![],
    };
    bench.now = Some(jiff::Timestamp::UNIX_EPOCH);
    bench
}

fn weights(bench: &Bench) -> String {
    let backends = items(&bench.objects[SHOP]["spec"]["rules"][0]["backendRefs"]);
    Vec::from_iter(backends.map(|it| format!("{}={}", it["name"], it["weight"])))
        .join(" ")
        .replace('"', "")
}

fn reach(bench: &mut Bench, split: Split) {
    bench.route(split);
    while let Some(next) = bench.ask(|app| app.next_step(split)) {
        bench.now = Some(next);
        bench.route(split);
    }
}

#[test]
fn no_weight_is_beyond_what_aws_takes_and_a_route_that_is_dropped_from_the_spec_is_given_back() {
    let mut bench = behind_aws(
        "web",
        json!([{"name": "web", "weight": 95}, {"name": "legacy", "weight": 5}]),
    );
    reach(&mut bench, weighted(20));
    assert_eq!(weights(&bench), "web-primary=744 web-canary=187 legacy=49");
    reach(&mut bench, Split::AT_REST);
    bench.plan.binding.routes[0].name = "other".into();
    reach(&mut bench, Split::AT_REST);
    assert_eq!(weights(&bench), "web=95 legacy=5");
    assert!(!bench.objects[SHOP]["metadata"].to_string().contains("serin.dev"));
}

#[test]
fn a_route_that_a_load_balancer_serves_is_given_back_before_another_provider_takes_over() {
    let mut bench = behind_aws("web", json!([{"name": "web"}]));
    reach(&mut bench, Split::AT_REST);
    bench.is_leaving = true;
    reach(&mut bench, Split::AT_REST);
    assert_eq!(weights(&bench), "web=null");
}

#[test]
fn a_new_canary_is_refused_for_a_load_balancers_route_that_it_does_not_name() {
    let mut bench = behind_aws("web", json!([{"name": "web"}]));
    bench.has_primary = false;
    assert_eq!(bench.lacks(), None);
    bench.put("HTTPRoute/internal", bench.objects[SHOP].clone());
    assert!(
        bench
            .lacks()
            .unwrap()
            .starts_with("HTTPRoute internal has a backend on Service web that")
    );
    report(
        &mut bench,
        "HTTPRoute/internal",
        &[("traefik.io/gateway-controller", vec![])],
    );
    assert_eq!(bench.lacks(), None);

    let mut elsewhere = bench.objects[SHOP].clone();
    elsewhere["metadata"]["namespace"] = json!("edge");
    elsewhere["spec"]["rules"][0]["backendRefs"][0]["namespace"] = json!("shop");
    bench.put("HTTPRoute/far", elsewhere);
    assert!(bench.lacks().unwrap().starts_with("HTTPRoute edge/far has a backend"));
}

#[test]
fn two_canaries_overlap_in_one_rule_without_adding_to_it() {
    let backends = json!([{"name": "web", "weight": 1}, {"name": "cart", "weight": 1}]);
    let mut benches = ["web", "cart"].map(|service| behind_aws(service, backends.clone()));
    let mut route = benches[0].objects[SHOP].clone();
    for seconds in [0, 1, 45, 46, 60, 61] {
        for bench in &mut benches {
            bench.now = jiff::Timestamp::from_second(seconds).ok();
            bench.put(SHOP, route);
            bench.route(Split::AT_REST);
            route = bench.objects[SHOP].clone();
            assert!(weights(bench).split(' ').count() <= 6, "{}", weights(bench));
        }
    }
    assert_eq!(
        weights(&benches[1]),
        "web-primary=100 web-canary=0 cart-primary=100 cart-canary=0"
    );
}

#[test]
fn a_step_of_an_overlap_lasts_while_the_router_is_behind_but_not_past_the_deadline() {
    let mut bench = behind_aws("web", json!([{"name": "web"}]));
    bench.route(Split::AT_REST);
    bench.objects.get_mut(SHOP).unwrap()["generation"] = json!(2);
    assert_eq!(
        bench.ask(|app| app.next_step(Split::AT_REST)).unwrap().as_second(),
        45 + 600
    );
}

#[test]
fn aws_is_given_no_side_while_it_goes_by_node_ports_and_no_copy_repeats_a_groups_name() {
    let mut bench = behind_aws("web", json!([{"name": "web", "weight": 1}]));
    bench.services.main = Some(json!({"spec": {"type": "NodePort"}}));
    assert!(bench.lacks().unwrap().contains("targetType: ip") && bench.route(Split::AT_REST).is_empty());
    let settings = json!({"targetType": "ip", "targetGroupName": "shop"});
    let spec = json!({"targetReference": {"name": "web"}, "defaultConfiguration": settings});
    bench.put("TargetGroupConfiguration/ip", json!({"spec": spec}));
    assert_eq!(bench.lacks(), None);
    let copy = &bench.route(Split::AT_REST)["TargetGroupConfiguration/ip-web-canary"];
    assert_eq!(copy["spec"]["defaultConfiguration"], json!({"targetType": "ip"}));
}

#[test]
fn a_copy_of_a_policy_that_is_turned_down_is_a_refusal_of_the_step() {
    let mut bench = Bench::sample("gatewayapi");
    let status = json!({"ancestors": [{"conditions": [reported("Accepted", "False", 2)]}]});
    bench.put("BackendTLSPolicy/copy", json!({"status": status}));
    assert!(matches!(
        objection(&bench, "BackendTLSPolicy/copy", weighted(20)),
        Some(Objection::Refused(_))
    ));
    assert_eq!(objection(&bench, "BackendTLSPolicy/copy", Split::AT_REST), None);
}

#[test]
fn under_istio_the_sides_keep_the_main_services_waypoint_and_traffic_policy() {
    let mut bench = Bench::sample("gatewayapi");
    bench.services.main = Some(json!({"metadata": {"labels": {"istio.io/use-waypoint": "inner"}}}));
    let policy = json!({"tls": {"mode": "SIMPLE"}});
    bench.put(
        "DestinationRule/own",
        json!({"spec": {"host": "web", "trafficPolicy": policy}}),
    );
    assert!(!bench.route(Split::AT_REST).contains_key("DestinationRule/web-primary"));
    report(
        &mut bench,
        ROUTE,
        &[("istio.io/gateway-controller", vec![reported("Accepted", "True", 1)])],
    );
    assert_eq!(
        bench.route(Split::AT_REST)["DestinationRule/web-primary"]["spec"]["trafficPolicy"],
        policy
    );
    let side = bench.ask(|app| app.side_objects())[0].applied_to(None, &bench.owner);
    assert_eq!(side["metadata"]["labels"]["istio.io/use-waypoint"], "inner");
}

#[test]
fn a_lone_side_in_the_users_route_is_not_taken_for_an_overlap() {
    let mut bench = behind_aws("web", json!([{"name": "web", "weight": 1}]));
    let rules = &mut bench.objects.get_mut(SHOP).unwrap()["spec"]["rules"];
    rules
        .as_array_mut()
        .unwrap()
        .push(json!({"backendRefs": [{"name": "web-primary"}]}));
    bench.route(Split::AT_REST);
    assert_eq!(weights(&bench), "web-primary=0 web-canary=0 web=100");
    bench.route(Split::HandedBack);
    assert_eq!(
        (weights(&bench), bench.ask(|app| app.next_step(Split::HandedBack))),
        ("web=1".into(), None)
    );
}

#[test]
fn a_route_that_cannot_be_split_any_more_leaves_the_sides_in_steps() {
    let mut bench = behind_aws("web", json!([{"name": "web", "weight": 1}]));
    reach(&mut bench, Split::AT_REST);
    let other_port = json!({"backendRefs": [{"name": "web", "port": 9090}]});
    bench.objects.get_mut(SHOP).unwrap()["spec"]["rules"]
        .as_array_mut()
        .unwrap()
        .push(other_port.clone());
    bench.route(Split::AT_REST);
    assert_eq!(weights(&bench), "web-primary=100 web-canary=0 web=0");
    assert_eq!(bench.objects[SHOP]["spec"]["rules"][1], other_port);
    reach(&mut bench, Split::AT_REST);
    assert_eq!(weights(&bench), "web=1");
}

#[test]
fn a_generated_route_leaves_sides_that_aws_cannot_reach() {
    let mut bench = Bench::sample("gatewayapi");
    bench.services.main = Some(json!({"spec": {"type": "NodePort"}}));
    bench.route(Split::AT_REST);
    report(&mut bench, ROUTE, &[("gateway.k8s.aws/alb", vec![])]);
    bench.route(Split::AT_REST);
    assert!(bench.lacks().is_some() && !bench.objects[ROUTE]["spec"].to_string().contains("web-primary"));
}

#[test]
fn a_waypoints_policy_is_found_before_there_is_a_route() {
    let mut bench = Bench::sample("gatewayapi");
    bench.services.main = Some(json!({"metadata": {"labels": {"istio.io/use-waypoint": "inner"}}}));
    bench.put(
        "AuthorizationPolicy/staff",
        json!({"spec": {"targetRefs": [{"kind": "Service", "name": "web"}]}}),
    );
    assert!(
        bench
            .lacks()
            .unwrap()
            .starts_with("AuthorizationPolicy staff targets Service web")
    );
}
