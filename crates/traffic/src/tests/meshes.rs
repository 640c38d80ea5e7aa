//! Kuma, Knative, Gloo, Contour, App Mesh and SMI, tested against what their controllers do with our objects.

use serde_json::{Value, json};
use serin_api::{Kind, Objection, Split, items};

use super::{Bench, weighted};

const CATCH_ALL: &str = "TrafficRoute/route-all-shop";

impl Bench {
    fn with_main_service(mut self, metadata: Value, port: Value) -> Self {
        self.services.main = Some(json!({"metadata": metadata, "spec": {"ports": [port]}}));
        self
    }

    fn sides_services(&self) -> Vec<Value> {
        let services = self
            .ask(|app| app.side_objects())
            .into_iter()
            .filter(|object| object.kind == Kind::SERVICE);
        services.map(|service| service.applied_to(None, &self.owner)).collect()
    }

    fn objection_to(&self, status: Value) -> Option<Objection> {
        let report = json!({"generation": 2, "status": status});
        self.ask(|app| app.objection(weighted(20), &app.routing(weighted(20))[0], &report))
    }
}

fn traffic_route(source: &str, destination: &str, conf: Value) -> Value {
    let selectors = |service| json!([{"match": {"kuma.io/service": service}}]);
    let spec = json!({"sources": selectors(source), "destinations": selectors(destination), "conf": conf});
    json!({"metadata": {}, "mesh": "shop", "spec": spec})
}

#[test]
fn kuma_never_gets_a_meshs_first_traffic_route() {
    let mut bench = Bench::sample("kuma");
    // Neither one in another mesh counts, nor another Canary's.
    bench.objects.get_mut(CATCH_ALL).unwrap()["mesh"] = json!("bank");
    let mut neighbours = traffic_route("*", "cart_shop_svc_80", json!({}));
    neighbours["metadata"]["labels"] = json!({"serin.dev/canary": "cart"});
    bench.put("TrafficRoute/cart", neighbours);
    assert!(bench.lacks().unwrap().starts_with("mesh shop has no TrafficRoute"));
    assert!(bench.route(Split::AT_REST).is_empty() && bench.route(weighted(20)).is_empty());
}

#[test]
fn a_traffic_route_that_exists_stays_when_its_mesh_has_no_other() {
    let mut bench = Bench::sample("kuma");
    bench.route(weighted(20));
    bench.objects.remove(CATCH_ALL);
    assert!(bench.lacks().is_some() && bench.route(Split::AT_REST)["TrafficRoute/web"].is_object());
}

#[test]
fn a_route_of_the_style_that_the_mesh_ignores_is_refused() {
    for (mode, refused) in [(Value::Null, "kuma-meshhttproute"), (json!("Exclusive"), "kuma")] {
        for sample in ["kuma", "kuma-meshhttproute"] {
            let mut bench = Bench::sample(sample);
            bench.put("Mesh/shop", json!({"spec": {"meshServices": {"mode": mode}}}));
            assert_eq!(
                bench.lacks().is_some_and(|why| why.contains("MeshServices")),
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
        let mut bench = Bench::sample("kuma-meshhttproute");
        bench.put(
            "MeshTrafficPermission/guard",
            json!({"metadata": metadata, "spec": spec}),
        );
        assert_eq!(bench.lacks().is_some(), counts);
    }
}

#[test]
fn each_kuma_policy_needs_a_twin_of_its_own() {
    let allowing = |callee: &str, caller: &str| {
        let from = json!([{"targetRef": {"kind": "MeshSubset", "tags": {"app": caller}}}]);
        json!({"spec": {"targetRef": {"kind": "Dataplane", "labels": {"app": callee}}, "from": from}})
    };
    let mut bench = Bench::sample("kuma");
    bench.put("MeshTrafficPermission/cache", allowing("cache", "web"));
    bench.put("MeshTrafficPermission/cache-twin", allowing("cache", "web-primary"));
    bench.put("MeshTrafficPermission/db", allowing("db", "web"));
    assert!(bench.lacks().unwrap().starts_with("MeshTrafficPermission db selects"));
}

#[test]
fn a_traffic_route_displaces_no_other_and_keeps_the_meshs_load_balancer() {
    let mut bench = Bench::sample("kuma");
    bench.put("TrafficRoute/paths", traffic_route("*", "web_shop_svc_80", json!({})));
    assert!(bench.lacks().unwrap().starts_with("TrafficRoute paths also routes"));
    assert!(bench.route(Split::AT_REST).is_empty());

    bench.put(
        "TrafficRoute/paths",
        traffic_route("cart_shop_svc_80", "web_shop_svc_80", json!({})),
    );
    bench.put(
        CATCH_ALL,
        traffic_route("*", "*", json!({"loadBalancer": {"leastRequest": {}}})),
    );
    let route = &bench.route(Split::AT_REST)["TrafficRoute/web"];
    assert_eq!(route["spec"]["conf"]["loadBalancer"], json!({"leastRequest": {}}));
}

#[test]
fn no_mesh_http_route_is_made_where_it_would_switch_off_a_traffic_route() {
    let mut bench = Bench::sample("kuma-meshhttproute");
    bench.put(CATCH_ALL, Bench::sample("kuma").objects[CATCH_ALL].clone());
    assert_eq!(bench.lacks(), None);
    let elsewhere = json!({"destination": {"kuma.io/service": "cart-v2_shop_svc_80"}});
    bench.put("TrafficRoute/cart", traffic_route("*", "cart_shop_svc_80", elsewhere));
    assert!(
        bench
            .lacks()
            .unwrap()
            .contains("would stop following TrafficRoute cart")
    );
    assert!(bench.route(Split::AT_REST).is_empty());

    // An operator with Roles alone cannot ask, and a route that exists is never taken away.
    bench.settings.is_namespaced = true;
    assert!(
        bench
            .ask(|app| app.lookups())
            .iter()
            .all(|lookup| lookup.kind.namespaced)
    );
    bench.route(weighted(20));
    bench.settings.is_namespaced = false;
    assert!(bench.lacks().is_none() && bench.route(weighted(20)).is_empty());
}

#[test]
fn a_mesh_http_route_needs_a_port_that_kuma_takes_for_http() {
    let bench = |annotations: Value, protocol: Value| {
        Bench::new(json!({"provider": "kuma:meshhttproute"})).with_main_service(
            json!({"annotations": annotations}),
            json!({"port": 80, "appProtocol": protocol}),
        )
    };
    assert!(
        bench(json!({}), Value::Null)
            .lacks()
            .unwrap()
            .contains("set spec.service.appProtocol")
    );
    assert_eq!(bench(json!({}), json!("grpc")).lacks(), None);
    assert!(
        bench(json!({"80.service.kuma.io/protocol": "http"}), Value::Null)
            .lacks()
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
            let mut bench = Bench::sample(sample);
            bench.put(&format!("{kind}/guard"), json!({"spec": spec("web")}));
            let why = bench.lacks().unwrap();
            assert!(
                why.starts_with(&format!("{kind} guard selects")) && why.contains(side),
                "{why}"
            );
            bench.put(&format!("{kind}/second"), json!({"spec": spec(side)}));
            assert_eq!(bench.lacks(), None);
        }
    }
}

#[test]
fn a_kuma_policy_for_a_namesake_in_another_namespace_is_passed_over() {
    let mut bench = Bench::sample("kuma");
    let destinations = json!([
        {"match": {"kuma.io/service": "web_bank_svc_80"}},
        {"match": {"kuma.io/service": "*", "app": "web", "k8s.kuma.io/namespace": "bank"}},
    ]);
    bench.put(
        "TrafficPermission/bank",
        json!({"spec": {"destinations": destinations}}),
    );
    assert_eq!(bench.lacks(), None);
}

#[test]
fn the_sides_keep_the_protocol_and_limits_that_the_main_service_gives_its_router() {
    for (sample, section, key) in [
        ("kuma", "annotations", "80.service.kuma.io/protocol"),
        ("kuma-meshhttproute", "labels", "kuma.io/mesh"),
        ("contour", "annotations", "projectcontour.io/upstream-protocol.tls"),
        ("contour", "annotations", "projectcontour.io/max-connections"),
    ] {
        let bench = Bench::sample(sample).with_main_service(json!({section: {key: "80"}}), json!({"port": 80}));
        let values = Vec::from_iter(
            bench
                .sides_services()
                .into_iter()
                .map(|it| it["metadata"][section][key].clone()),
        );
        assert_eq!(values, ["80", "80"], "{key}");
    }
}

/// A Knative Service with these tagged entries, whose canary Knative has once found ready.
fn knative(tags: Value, is_ready: &str) -> Bench {
    let mut bench = Bench::sample("knative");
    let service = bench.objects.get_mut("Service/web").unwrap();
    (service["spec"]["traffic"], service["status"]) = (tags, json!({"latestReadyRevisionName": "web-00002"}));
    set_canary_ready(&mut bench, is_ready);
    bench
}

fn set_canary_ready(bench: &mut Bench, status: &str) {
    bench.put(
        "Revision/web-00002",
        json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}),
    );
}

/// The revision behind each entry.
fn revisions(bench: &Bench) -> Vec<&str> {
    let traffic = items(&bench.objects["Service/web"]["spec"]["traffic"]);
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
    let mut bench = knative(tags.clone(), "False");
    bench.route(weighted(20));
    bench.route(Split::AT_REST);
    assert_eq!(revisions(&bench), ["web-00001", "web-00001", "web-00001", "web-00000"]);

    set_canary_ready(&mut bench, "True");
    bench.route(Split::AT_REST);
    let service = &bench.objects["Service/web"];
    assert_eq!(
        service["spec"]["traffic"].as_array().unwrap()[2..],
        tags.as_array().unwrap()[..]
    );
    assert!(service["metadata"]["annotations"]["serin.dev/moved-tags"].is_null());
}

#[test]
fn a_knative_rollback_holds_while_the_fix_is_not_yet_ready() {
    let mut bench = knative(json!([]), "False");
    bench.revisions[1] = serin_api::Revision::stored("web-00003");
    bench.route(Split::AT_REST);
    assert_eq!(revisions(&bench), ["web-00001"]);
}

#[test]
fn a_knative_tag_that_is_edited_while_it_is_moved_stays_as_edited() {
    let mut bench = knative(json!([{"tag": "next", "latestRevision": true, "percent": 0}]), "False");
    bench.route(Split::AT_REST);
    bench.objects.get_mut("Service/web").unwrap()["spec"]["traffic"][1]["revisionName"] = json!("web-00000");
    set_canary_ready(&mut bench, "True");
    bench.route(Split::AT_REST);
    assert_eq!(revisions(&bench), ["latest", "web-00001", "web-00000"]);
}

#[test]
fn only_what_is_about_this_generation_and_will_not_pass_is_a_refusal() {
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
        let objection = Bench::sample(sample).objection_to(status.clone());
        assert_eq!(
            objection.map(|it| matches!(it, Objection::Refused(_))),
            Some(is_refusal),
            "{status}"
        );
    }
    assert_eq!(Bench::sample("gloo").objection_to(gloo(json!("Accepted"))), None);
    let why = Bench::sample("contour")
        .objection_to(contour(2, "RouteError", "Why"))
        .unwrap();
    assert!(why.to_string().ends_with(": Details"), "{why}");
}

#[test]
fn gloos_routes_take_the_conditions_of_the_route_that_delegates_to_them() {
    let table = &Bench::sample("gloo-ab").route(weighted(20))["RouteTable/web"];
    assert_eq!(
        Vec::from_iter(items(&table["spec"]["routes"]).map(|route| &route["inheritableMatchers"])),
        [true, true]
    );
}

#[test]
fn gloo_reaches_the_sides_as_it_would_the_main_service() {
    let bench = |annotations: Value, port: Value| {
        Bench::new(json!({"provider": "gloo"})).with_main_service(json!({"annotations": annotations}), port)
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
        let upstream = &bench(annotations, port.clone()).route(Split::AT_REST)["Upstream/shop-web-primaryupstream-80"];
        assert_eq!(upstream["spec"]["useHttp2"] == true, is_http2, "{port}");
    }
    let with_tls = bench(json!({"gloo.solo.io/sslService.secret": "tls"}), json!({"port": 80}));
    assert!(
        with_tls
            .lacks()
            .unwrap()
            .ends_with("such as the discovered shop-web-80")
    );
}

#[test]
fn a_service_gets_no_second_traffic_split() {
    for provider in ["linkerd", "osm", "smi:v1alpha3"] {
        let mut bench = Bench::new(json!({"provider": provider, "service": {"port": 80, "hosts": ["shop-front"]}}));
        bench.put(
            "TrafficSplit/other",
            json!({"spec": {"service": "shop-front.example.com"}}),
        );
        assert_eq!(bench.lacks(), None);
        bench.put(
            "TrafficSplit/other",
            json!({"spec": {"service": "shop-front.shop.svc.cluster.local"}}),
        );
        assert!(
            bench
                .lacks()
                .unwrap()
                .starts_with("TrafficSplit other already splits Service shop-front")
        );
        assert!(bench.route(Split::AT_REST).is_empty());

        // One that is there is still rolled back.
        let other = bench.objects.remove("TrafficSplit/other").unwrap();
        bench.route(weighted(20));
        bench.put("TrafficSplit/other", other);
        assert_eq!(bench.route(Split::AT_REST).len(), 1);
    }
}

#[test]
fn the_targets_pods_get_no_second_virtual_node() {
    let mut bench = Bench::sample("appmesh");
    bench.put(
        "VirtualNode/web",
        json!({"spec": {"podSelector": {"matchLabels": {"app": "web"}}}}),
    );
    assert!(
        bench
            .lacks()
            .unwrap()
            .starts_with("VirtualNode web selects the target's pods")
    );
    assert!(!bench.route(Split::AT_REST).contains_key("VirtualNode/web-canary"));
}
