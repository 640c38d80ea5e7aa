//! Kuma, Knative, Gloo, Contour, App Mesh and SMI, tested against what their controllers do with our objects.

use serde_json::{Value, json};
use serin_api::{Kind, Objection, Split, items};

use super::{Fixture, weighted};

const CATCH_ALL: &str = "TrafficRoute/route-all-shop";

impl Fixture {
    fn with_main_service(mut self, metadata: Value, port: Value) -> Self {
        self.services.main = Some(json!({"metadata": metadata, "spec": {"ports": [port]}}));
        self
    }

    fn sides_services(&self) -> Vec<Value> {
        let services = self
            .with_app(|app| app.side_objects())
            .into_iter()
            .filter(|object| object.kind == Kind::SERVICE);
        services.map(|service| service.applied_to(None, &self.owner)).collect()
    }

    fn objection_to(&self, status: Value) -> Option<Objection> {
        let report = json!({"generation": 2, "status": status});
        self.with_app(|app| app.objection(weighted(20), &app.routing(weighted(20))[0], &report))
    }
}

fn traffic_route(source: &str, destination: &str, conf: Value) -> Value {
    let selectors = |service| json!([{"match": {"kuma.io/service": service}}]);
    let spec = json!({"sources": selectors(source), "destinations": selectors(destination), "conf": conf});
    json!({"metadata": {}, "mesh": "shop", "spec": spec})
}

#[test]
fn kuma_never_gets_a_meshs_first_traffic_route() {
    let mut fixture = Fixture::sample("kuma");
    // A TrafficRoute in another mesh does not count, and nor does another Canary's.
    fixture.objects.get_mut(CATCH_ALL).unwrap()["mesh"] = json!("bank");
    let mut neighbours = traffic_route("*", "cart_shop_svc_80", json!({}));
    neighbours["metadata"]["labels"] = json!({"serin.dev/canary": "cart"});
    fixture.put("TrafficRoute/cart", neighbours);
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("mesh shop has no TrafficRoute")
    );
    assert!(fixture.route(Split::AT_REST).is_empty() && fixture.route(weighted(20)).is_empty());
}

#[test]
fn a_traffic_route_that_exists_stays_when_its_mesh_has_no_other() {
    let mut fixture = Fixture::sample("kuma");
    fixture.route(weighted(20));
    fixture.objects.remove(CATCH_ALL);
    assert!(fixture.routing_problem().is_some() && fixture.route(Split::AT_REST)["TrafficRoute/web"].is_object());
}

#[test]
fn a_route_of_the_style_that_the_mesh_ignores_is_refused() {
    for (mode, refused) in [(Value::Null, "kuma-meshhttproute"), (json!("Exclusive"), "kuma")] {
        for sample in ["kuma", "kuma-meshhttproute"] {
            let mut fixture = Fixture::sample(sample);
            fixture.put("Mesh/shop", json!({"spec": {"meshServices": {"mode": mode}}}));
            assert_eq!(
                fixture
                    .routing_problem()
                    .is_some_and(|why| why.contains("MeshServices")),
                sample == refused
            );
        }
    }
}

#[test]
fn a_kuma_policy_in_the_system_namespace_counts_if_it_is_for_this_mesh() {
    for (mesh, counts) in [("shop", true), ("bank", false)] {
        let metadata = json!({"namespace": "kuma-system", "labels": {"kuma.io/mesh": mesh}});
        let spec = json!({"targetRef": {"kind": "Dataplane", "labels": {"app": "web"}}});
        let mut fixture = Fixture::sample("kuma-meshhttproute");
        fixture.put(
            "MeshTrafficPermission/guard",
            json!({"metadata": metadata, "spec": spec}),
        );
        assert_eq!(fixture.routing_problem().is_some(), counts);
    }
}

#[test]
fn each_kuma_policy_needs_its_own_equivalent_for_the_side() {
    let allowing = |callee: &str, caller: &str| {
        let from = json!([{"targetRef": {"kind": "MeshSubset", "tags": {"app": caller}}}]);
        json!({"spec": {"targetRef": {"kind": "Dataplane", "labels": {"app": callee}}, "from": from}})
    };
    let mut fixture = Fixture::sample("kuma");
    fixture.put("MeshTrafficPermission/cache", allowing("cache", "web"));
    fixture.put("MeshTrafficPermission/cache-twin", allowing("cache", "web-primary"));
    fixture.put("MeshTrafficPermission/db", allowing("db", "web"));
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("MeshTrafficPermission db selects")
    );
}

#[test]
fn a_traffic_route_displaces_no_other_and_keeps_the_meshs_load_balancer() {
    let mut fixture = Fixture::sample("kuma");
    fixture.put("TrafficRoute/paths", traffic_route("*", "web_shop_svc_80", json!({})));
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("TrafficRoute paths also routes")
    );
    assert!(fixture.route(Split::AT_REST).is_empty());

    fixture.put(
        "TrafficRoute/paths",
        traffic_route("cart_shop_svc_80", "web_shop_svc_80", json!({})),
    );
    fixture.put(
        CATCH_ALL,
        traffic_route("*", "*", json!({"loadBalancer": {"leastRequest": {}}})),
    );
    let route = &fixture.route(Split::AT_REST)["TrafficRoute/web"];
    assert_eq!(route["spec"]["conf"]["loadBalancer"], json!({"leastRequest": {}}));
}

#[test]
fn no_mesh_http_route_is_made_where_it_would_switch_off_a_traffic_route() {
    let mut fixture = Fixture::sample("kuma-meshhttproute");
    fixture.put(CATCH_ALL, Fixture::sample("kuma").objects[CATCH_ALL].clone());
    assert_eq!(fixture.routing_problem(), None);
    let elsewhere = json!({"destination": {"kuma.io/service": "cart-v2_shop_svc_80"}});
    fixture.put("TrafficRoute/cart", traffic_route("*", "cart_shop_svc_80", elsewhere));
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .contains("would stop following TrafficRoute cart")
    );
    assert!(fixture.route(Split::AT_REST).is_empty());

    // An operator with Roles alone cannot list TrafficRoutes, and a route that exists is never taken away.
    fixture.settings.is_namespaced = true;
    assert!(
        fixture
            .with_app(|app| app.lookups())
            .iter()
            .all(|lookup| lookup.kind.namespaced)
    );
    fixture.route(weighted(20));
    fixture.settings.is_namespaced = false;
    assert!(fixture.routing_problem().is_none() && fixture.route(weighted(20)).is_empty());
}

#[test]
fn a_mesh_http_route_needs_a_port_that_kuma_takes_for_http() {
    let fixture = |annotations: Value, protocol: Value| {
        Fixture::new(json!({"provider": "kuma:meshhttproute"})).with_main_service(
            json!({"annotations": annotations}),
            json!({"port": 80, "appProtocol": protocol}),
        )
    };
    assert!(
        fixture(json!({}), Value::Null)
            .routing_problem()
            .unwrap()
            .contains("set spec.service.appProtocol")
    );
    assert_eq!(fixture(json!({}), json!("grpc")).routing_problem(), None);
    assert!(
        fixture(json!({"80.service.kuma.io/protocol": "http"}), Value::Null)
            .routing_problem()
            .is_some()
    );
}

#[test]
fn a_kuma_policy_that_would_miss_a_side_is_named_until_the_side_has_one() {
    type SpecFor = fn(&str) -> Value;
    let cases: [(&str, &str, SpecFor); 5] = [
        (
            "MeshTrafficPermission",
            "web-primary",
            |app| json!({"targetRef": {"kind": "Dataplane", "labels": {"app": app}}}),
        ),
        (
            "MeshTrafficPermission",
            "web-primary",
            |app| json!({"from": [{"targetRef": {"kind": "MeshSubset", "tags": {"app": app}}}]}),
        ),
        (
            "MeshRateLimit",
            "web-canary",
            |service| json!({"targetRef": {"kind": "MeshService", "name": format!("{service}_shop_svc_80")}}),
        ),
        (
            "MeshCircuitBreaker",
            "web-primary",
            |service| json!({"to": [{"targetRef": {"kind": "MeshService", "name": service}}]}),
        ),
        (
            "TrafficPermission",
            "web-canary",
            |service| json!({"destinations": [{"match": {"kuma.io/service": format!("{service}_shop_svc_80")}}]}),
        ),
    ];
    for sample in ["kuma", "kuma-meshhttproute"] {
        for (kind, side, spec) in cases {
            let mut fixture = Fixture::sample(sample);
            fixture.put(&format!("{kind}/guard"), json!({"spec": spec("web")}));
            let why = fixture.routing_problem().unwrap();
            assert!(
                why.starts_with(&format!("{kind} guard selects")) && why.contains(side),
                "{why}"
            );
            fixture.put(&format!("{kind}/second"), json!({"spec": spec(side)}));
            assert_eq!(fixture.routing_problem(), None);
        }
    }
}

#[test]
fn a_kuma_policy_for_a_namesake_in_another_namespace_is_passed_over() {
    let mut fixture = Fixture::sample("kuma");
    let destinations = json!([
        {"match": {"kuma.io/service": "web_bank_svc_80"}},
        {"match": {"kuma.io/service": "*", "app": "web", "k8s.kuma.io/namespace": "bank"}},
    ]);
    fixture.put(
        "TrafficPermission/bank",
        json!({"spec": {"destinations": destinations}}),
    );
    assert_eq!(fixture.routing_problem(), None);
}

#[test]
fn the_sides_keep_the_protocol_and_limits_that_the_main_service_gives_its_router() {
    for (sample, section, key) in [
        ("kuma", "annotations", "80.service.kuma.io/protocol"),
        ("kuma-meshhttproute", "labels", "kuma.io/mesh"),
        ("contour", "annotations", "projectcontour.io/upstream-protocol.tls"),
        ("contour", "annotations", "projectcontour.io/max-connections"),
    ] {
        let fixture = Fixture::sample(sample).with_main_service(json!({section: {key: "80"}}), json!({"port": 80}));
        let values = Vec::from_iter(
            fixture
                .sides_services()
                .into_iter()
                .map(|it| it["metadata"][section][key].clone()),
        );
        assert_eq!(values, ["80", "80"], "{key}");
    }
}

/// A Knative Service with these tagged entries, whose canary Knative has once found ready.
fn knative(tags: Value, is_ready: &str) -> Fixture {
    let mut fixture = Fixture::sample("knative");
    let service = fixture.objects.get_mut("Service/web").unwrap();
    (service["spec"]["traffic"], service["status"]) = (tags, json!({"latestReadyRevisionName": "web-00002"}));
    set_canary_ready(&mut fixture, is_ready);
    fixture
}

fn set_canary_ready(fixture: &mut Fixture, status: &str) {
    fixture.put(
        "Revision/web-00002",
        json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}),
    );
}

/// The revision behind each entry.
fn revisions(fixture: &Fixture) -> Vec<&str> {
    let traffic = items(&fixture.objects["Service/web"]["spec"]["traffic"]);
    traffic
        .map(|entry| entry["revisionName"].as_str().unwrap_or("latest"))
        .collect()
}

#[test]
fn a_knative_rollback_has_no_entry_for_a_canary_that_is_not_ready() {
    let tags = json!([
        {"tag": "next", "latestRevision": true, "percent": 0},
        {"tag": "two", "revisionName": "web-00002", "percent": 0},
        {"tag": "old", "revisionName": "web-00000", "percent": 0},
    ]);
    let mut fixture = knative(tags.clone(), "False");
    fixture.route(weighted(20));
    fixture.route(Split::AT_REST);
    assert_eq!(
        revisions(&fixture),
        ["web-00001", "web-00001", "web-00001", "web-00000"]
    );

    set_canary_ready(&mut fixture, "True");
    fixture.route(Split::AT_REST);
    let service = &fixture.objects["Service/web"];
    assert_eq!(
        service["spec"]["traffic"].as_array().unwrap()[2..],
        tags.as_array().unwrap()[..]
    );
    assert!(service["metadata"]["annotations"]["serin.dev/moved-tags"].is_null());
}

#[test]
fn a_knative_rollback_stays_in_force_while_the_fix_is_not_yet_ready() {
    let mut fixture = knative(json!([]), "False");
    fixture.revisions[1] = serin_api::Revision::stored("web-00003");
    fixture.route(Split::AT_REST);
    assert_eq!(revisions(&fixture), ["web-00001"]);
}

#[test]
fn a_knative_tag_that_is_edited_while_it_is_moved_stays_as_edited() {
    let mut fixture = knative(json!([{"tag": "next", "latestRevision": true, "percent": 0}]), "False");
    fixture.route(Split::AT_REST);
    fixture.objects.get_mut("Service/web").unwrap()["spec"]["traffic"][1]["revisionName"] = json!("web-00000");
    set_canary_ready(&mut fixture, "True");
    fixture.route(Split::AT_REST);
    assert_eq!(revisions(&fixture), ["latest", "web-00001", "web-00000"]);
}

#[test]
fn only_a_permanent_error_about_this_generation_is_a_refusal() {
    let contour = |generation: i64, kind: &str, reason: &str| {
        let errors = json!([{"type": kind, "reason": reason, "message": "Details"}]);
        json!({"conditions": [{"type": "Valid", "status": "False", "observedGeneration": generation, "errors": errors}]})
    };
    let knative = |generation: i64, status: &str, reason: &str| json!({"observedGeneration": generation, "conditions": [{"type": "RoutesReady", "status": status, "reason": reason}]});
    let gloo = |state: Value| json!({"statuses": {"gloo-system": {"state": state, "reason": "Details"}}});
    let app_mesh = json!({"observedGeneration": 2, "conditions": [{"type": "VirtualRouterActive", "status": "False"}]});
    let cases = [
        (
            "contour",
            contour(2, "RouteError", "HeaderMatchConditionsNotValid"),
            true,
        ),
        (
            "contour",
            contour(1, "RouteError", "HeaderMatchConditionsNotValid"),
            false,
        ),
        ("contour", contour(2, "Orphaned", "Orphaned"), false),
        (
            "contour",
            contour(2, "ServiceError", "ServiceUnresolvedReference"),
            false,
        ),
        ("knative", knative(2, "False", "DomainConflict"), true),
        ("knative", knative(1, "False", "DomainConflict"), false),
        ("knative", knative(2, "False", "RevisionMissing"), false),
        ("knative", knative(2, "Unknown", "RolloutInProgress"), false),
        ("gloo", gloo(json!("Rejected")), true),
        ("gloo", gloo(json!("Warning")), false),
        ("gloo", gloo(json!(0)), false),
        ("appmesh", app_mesh, false),
    ];
    for (sample, status, is_refusal) in cases {
        let objection = Fixture::sample(sample).objection_to(status.clone());
        assert_eq!(
            objection.map(|it| matches!(it, Objection::Refused(_))),
            Some(is_refusal),
            "{status}"
        );
    }
    assert_eq!(Fixture::sample("gloo").objection_to(gloo(json!("Accepted"))), None);
    let why = Fixture::sample("contour")
        .objection_to(contour(2, "RouteError", "Why"))
        .unwrap();
    assert!(why.to_string().ends_with(": Details"), "{why}");
}

#[test]
fn gloos_routes_take_the_conditions_of_the_route_that_delegates_to_them() {
    let table = &Fixture::sample("gloo-ab").route(weighted(20))["RouteTable/web"];
    assert_eq!(
        Vec::from_iter(items(&table["spec"]["routes"]).map(|route| &route["inheritableMatchers"])),
        [true, true]
    );
}

#[test]
fn gloo_reaches_the_sides_as_it_would_the_main_service() {
    let fixture = |annotations: Value, port: Value| {
        Fixture::new(json!({"provider": "gloo"})).with_main_service(json!({"annotations": annotations}), port)
    };
    for (annotations, port, is_http2) in [
        (json!({}), json!({"port": 80, "name": "http"}), false),
        (json!({}), json!({"port": 80, "name": "grpc-api"}), true),
        (json!({}), json!({"port": 80, "appProtocol": "kubernetes.io/h2c"}), true),
        (json!({"gloo.solo.io/h2_service": "true"}), json!({"port": 80}), true),
        (
            json!({"gloo.solo.io/h2_service": "false"}),
            json!({"port": 80, "name": "grpc"}),
            false,
        ),
    ] {
        let upstream =
            &fixture(annotations, port.clone()).route(Split::AT_REST)["Upstream/shop-web-primaryupstream-80"];
        assert_eq!(upstream["spec"]["useHttp2"] == true, is_http2, "{port}");
    }
    let with_tls = fixture(json!({"gloo.solo.io/sslService.secret": "tls"}), json!({"port": 80}));
    assert!(
        with_tls
            .routing_problem()
            .unwrap()
            .ends_with("such as the discovered shop-web-80")
    );
}

#[test]
fn a_service_gets_no_second_traffic_split() {
    for provider in ["linkerd", "osm", "smi:v1alpha3"] {
        let mut fixture = Fixture::new(json!({"provider": provider, "service": {"port": 80, "hosts": ["shop-front"]}}));
        fixture.put(
            "TrafficSplit/other",
            json!({"spec": {"service": "shop-front.example.com"}}),
        );
        assert_eq!(fixture.routing_problem(), None);
        fixture.put(
            "TrafficSplit/other",
            json!({"spec": {"service": "shop-front.shop.svc.cluster.local"}}),
        );
        assert!(
            fixture
                .routing_problem()
                .unwrap()
                .starts_with("TrafficSplit other already splits Service shop-front")
        );
        assert!(fixture.route(Split::AT_REST).is_empty());

        // One that is there is still rolled back.
        let other = fixture.objects.remove("TrafficSplit/other").unwrap();
        fixture.route(weighted(20));
        fixture.put("TrafficSplit/other", other);
        assert_eq!(fixture.route(Split::AT_REST).len(), 1);
    }
}

#[test]
fn the_targets_pods_get_no_second_virtual_node() {
    let mut fixture = Fixture::sample("appmesh");
    fixture.put(
        "VirtualNode/web",
        json!({"spec": {"podSelector": {"matchLabels": {"app": "web"}}}}),
    );
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("VirtualNode web selects the target's pods")
    );
    assert!(!fixture.route(Split::AT_REST).contains_key("VirtualNode/web-canary"));
}
