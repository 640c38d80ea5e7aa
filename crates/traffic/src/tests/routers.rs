//! What routers refuse, and how their objects coexist with other people's.

use serde_json::{Value, json};
use serin_api::{Percent, Split, items};

use super::{Fixture, plan, weighted};
use crate::Cookies;

const MATCHED: Split = Split::Matched(Percent::ALL);

/// A spec for `provider`, with whatever that needs.
fn spec(provider: &str, service: Value, analysis: Value) -> Value {
    let ingress = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "web"});
    let route = json!({"apiVersion": "apisix.apache.org/v2", "kind": "ApisixRoute", "name": "web"});
    let mut spec = json!({"provider": provider, "ingressRef": ingress, "routeRef": route, "service": service, "analysis": analysis});
    spec["service"]["port"] = json!(80);
    spec["service"]["gatewayRefs"] = json!([{"name": "public"}]);
    spec
}

fn ab_test(entries: Value) -> Value {
    json!({"iterations": 1, "match": entries})
}

#[test]
fn a_match_that_a_router_cannot_express_is_refused_by_its_field() {
    let refusal = |spec| plan(spec).unwrap_err().to_string();
    let header = |name: &str| json!({"headers": {name: {"exact": "1"}}});
    for provider in [
        "alb",
        "apisix",
        "kuma",
        "linkerd",
        "osm",
        "skipper",
        "smi:v1alpha3",
        "traefik",
    ] {
        let refusal = refusal(spec(provider, json!({}), ab_test(json!([header("a")]))));
        assert_eq!(
            refusal,
            format!("spec.analysis.match: requests cannot be matched with provider {provider}")
        );
    }
    for provider in [
        "appmesh",
        "contour",
        "gatewayapi:grpc",
        "gatewayapi:v1",
        "gloo",
        "kuma:meshhttproute",
        "nginx",
    ] {
        let refusal = refusal(spec(
            provider,
            json!({}),
            ab_test(json!([header("a"), {"sourceLabels": {"app": "b"}}])),
        ));
        assert_eq!(
            refusal,
            format!("spec.analysis.match[1].sourceLabels.app: provider {provider} cannot express this condition")
        );
    }
    let query = json!([{"queryParams": {"q": {"prefix": "a"}}}]);
    let both = json!([{"headers": {"a": {"exact": "1"}, "cookie": {"exact": "c"}}}]);
    let (steps, only) = (json!({"stepWeight": 5}), |entry: Value| json!({"match": [entry]}));
    let cases = [
        (
            "appmesh",
            json!({}),
            ab_test(query.clone()),
            "spec.analysis.match[0].queryParams.q: ",
        ),
        (
            "gatewayapi:grpc",
            json!({}),
            ab_test(query),
            "spec.analysis.match[0].queryParams.q: ",
        ),
        (
            "nginx",
            json!({}),
            ab_test(both),
            "spec.analysis.match[0].headers.cookie: provider nginx cannot require two",
        ),
        (
            "nginx",
            json!({}),
            ab_test(json!([header("a"), header("b")])),
            "spec.analysis.match[1].headers.b: ",
        ),
        (
            "nginx",
            json!({}),
            json!({"stepWeight": 5, "match": [header("a")]}),
            "spec.analysis.match: needs iterations",
        ),
        (
            "istio",
            json!({"appProtocol": "TCP"}),
            ab_test(json!([header("a")])),
            "spec.analysis.match: requests cannot",
        ),
        (
            "istio",
            json!({"appProtocol": "tcp", "match": [header("a")]}),
            steps.clone(),
            "spec.service.match[0].headers.a: ",
        ),
        (
            "gatewayapi:v1",
            only(json!({"authority": {"exact": "a"}})),
            steps.clone(),
            "spec.service.match[0].authority: ",
        ),
        (
            "gatewayapi:v1",
            only(json!({"method": {"prefix": "P"}})),
            steps.clone(),
            "spec.service.match[0].method: ",
        ),
        (
            "gatewayapi:grpc",
            only(json!({"uri": {"prefix": "/shop.Ca"}})),
            steps.clone(),
            "spec.service.match[0].uri: ",
        ),
        (
            "contour",
            only(json!({"method": {"exact": "GET"}})),
            steps.clone(),
            "spec.service.match[0].method: ",
        ),
        (
            "contour",
            only(json!({"uri": {"regex": ".*/a"}})),
            steps.clone(),
            "spec.service.match[0].uri: ",
        ),
        (
            "istio",
            only(json!({"gateways": ["mesh"]})),
            ab_test(json!([{"sourceLabels": {"app": "b"}}])),
            "spec.analysis.match[0].sourceLabels.app: Istio would ignore",
        ),
        (
            "istio",
            json!({"delegation": true, "hosts": ["a"]}),
            steps.clone(),
            "spec.service.delegation: rules out",
        ),
        (
            "gatewayapi:v1",
            json!({"timeout": "soon"}),
            steps,
            "spec.service.timeout: ",
        ),
    ];
    for (provider, service, analysis, expected) in cases {
        let refusal = refusal(spec(provider, service, analysis));
        assert!(
            refusal.starts_with(expected),
            "{refusal:?} should start with {expected:?}"
        );
    }
}

#[test]
fn the_conditions_of_both_matches_apply_and_their_text_stays_text() {
    let service = json!({"match": [{"headers": {"tenant": {"exact": "a"}}}, {"uri": {"exact": "/b"}}]});
    let mut fixture = Fixture::new(spec(
        "gatewayapi:v1",
        service,
        ab_test(json!([{"headers": {"agent": {"prefix": "a.b|"}}}])),
    ));
    let agent = json!({"name": "agent", "type": "RegularExpression", "value": r"^a\.b\|.*$"});
    let tenant = json!({"name": "tenant", "type": "Exact", "value": "a"});
    assert_eq!(
        fixture.route(MATCHED)["HTTPRoute/web"]["spec"]["rules"][0]["matches"],
        json!([
            {"path": {"type": "PathPrefix", "value": "/"}, "headers": [tenant, agent]},
            {"path": {"type": "Exact", "value": "/b"}, "headers": [agent]},
        ])
    );
}

#[test]
fn weights_beside_a_match_reach_no_other_request() {
    let analysis = json!({"stepWeight": 5, "match": [{"queryParams": {"q": {"exact": "1"}}}]});
    let mut fixture = Fixture::new(spec("istio", json!({"match": [{"uri": {"prefix": "/a"}}]}), analysis));
    let routes = &fixture.route(Split::Matched(5.into()))["VirtualService/web"]["spec"]["http"];
    assert_eq!(
        routes[0]["match"],
        json!([{"uri": {"prefix": "/a"}, "queryParams": {"q": {"exact": "1"}}}])
    );
    assert_eq!(
        routes[0]["route"][1],
        json!({"destination": {"host": "web-canary"}, "weight": 5})
    );
    assert_eq!(
        routes[1]["route"],
        json!([{"destination": {"host": "web-primary"}, "weight": 100}])
    );
}

#[test]
fn a_timeout_is_respelled_only_if_gateway_api_could_not_read_it() {
    let mut fixture = Fixture::new(spec(
        "gatewayapi:v1",
        json!({"timeout": "1m30s", "backendTimeout": "1.5s"}),
        Value::Null,
    ));
    let timeouts = &fixture.route(Split::AT_REST)["HTTPRoute/web"]["spec"]["rules"][0]["timeouts"];
    assert_eq!(*timeouts, json!({"request": "1m30s", "backendRequest": "0h1s500ms"}));
}

#[test]
fn an_adopted_route_comes_back_as_its_user_last_had_it_however_it_drifted() {
    let users =
        |host: &str| json!({"metadata": {}, "spec": {"hosts": [host], "exportTo": ["."], "http": [{"route": []}]}});
    let mut fixture = Fixture::new(json!({"provider": "istio"}));
    for host in ["first", "applied again"] {
        fixture.put("VirtualService/web", json!({"metadata": fixture.objects.get("VirtualService/web").map_or(json!({}), |it| it["metadata"].clone()), "spec": users(host)["spec"]}));
        fixture.route(weighted(20));
    }
    let drifted = fixture.objects.get_mut("VirtualService/web").unwrap();
    (drifted["spec"]["hosts"], drifted["spec"]["tcp"]) = (json!(["drift"]), json!([{}]));
    fixture.route(weighted(20));
    fixture.route(Split::HandedBack);
    assert_eq!(
        fixture.objects["VirtualService/web"]["spec"],
        users("applied again")["spec"]
    );
}

#[test]
fn other_peoples_keys_and_fields_are_no_drift() {
    let service = json!({"apex": {"labels": {"a": "ours"}}, "unmanagedMetadata": {"labels": ["a"]}});
    let mut fixture = Fixture::new(spec("appmesh", service, Value::Null));
    fixture.route(weighted(20));
    for object in fixture.objects.values_mut() {
        (object["spec"]["awsName"], object["spec"]["meshRef"]) = (json!("web_shop"), json!({"name": "mesh"}));
        (
            object["metadata"]["labels"]["a"],
            object["metadata"]["annotations"]["b"],
        ) = (json!("live"), json!("theirs"));
    }
    assert_eq!(fixture.route(weighted(20)).len(), 0);
}

#[test]
fn a_copy_follows_its_source_at_the_same_weight_and_goes_with_it() {
    for name in ["nginx", "skipper", "apisix"] {
        let mut fixture = Fixture::sample(name);
        let key = fixture.objects.keys().next().unwrap().clone();
        fixture.route(weighted(20));
        fixture.objects.get_mut(&key).unwrap()["metadata"]["annotations"]["auth"] = json!("basic");
        let patch = fixture.route(weighted(20)).into_values().next().unwrap();
        let annotations: Vec<_> = patch["metadata"]["annotations"].as_object().unwrap().keys().collect();
        assert!(
            annotations.len() == 2 && patch["metadata"]["annotations"]["auth"] == "basic" && patch["spec"].is_null(),
            "{patch}"
        );

        fixture.objects.remove(&key);
        fixture.route(weighted(20));
        assert!(
            fixture.objects.is_empty() && fixture.routing_problem().unwrap().ends_with("does not exist"),
            "{name}"
        );
    }
}

#[test]
fn an_ingress_with_odd_rules_is_read_and_one_that_misses_the_service_is_named() {
    for name in ["nginx", "skipper", "alb"] {
        let mut fixture = Fixture::sample(name);
        let rule = fixture.objects["Ingress/web"]["spec"]["rules"][0].clone();
        fixture.put(
            "Ingress/web",
            json!({"metadata": {}, "spec": {"rules": [{"host": "bare"}, rule]}}),
        );
        assert_eq!(
            (fixture.route(weighted(20)).len(), fixture.routing_problem()),
            (1, None)
        );
        fixture.put(
            "Ingress/web",
            json!({"metadata": {}, "spec": {"rules": [{"host": "bare"}]}}),
        );
        fixture.route(weighted(20));
        assert_eq!(
            fixture.routing_problem().unwrap(),
            "Ingress web, named in spec.ingressRef, has no path to Service web"
        );
    }
}

#[test]
fn gloos_upstreams_copy_the_referenced_one_and_keep_its_settings_while_it_is_missing() {
    let mut fixture = Fixture::sample("gloo");
    fixture.route(Split::AT_REST);
    fixture.objects.get_mut("Upstream/settings").unwrap()["spec"]["useHttp2"] = json!(true);
    assert_eq!(
        Vec::from_iter(fixture.route(Split::AT_REST).into_values()),
        vec![json!({"spec": {"useHttp2": true}}); 2]
    );
    fixture.objects.remove("Upstream/settings");
    assert_eq!(fixture.route(Split::AT_REST).len(), 0);
    assert_eq!(
        fixture.routing_problem().unwrap(),
        "Upstream settings, named in spec.upstreamRef, does not exist"
    );
}

#[test]
fn a_route_in_another_cluster_has_no_owner_reference_but_an_ingress_keeps_its_own() {
    let metadata = |name, key: &str, split| {
        let mut fixture = Fixture::sample(name);
        (fixture.settings.remote_mesh, fixture.owner.by_label) = (true, false);
        fixture.route(Split::AT_REST);
        fixture.route(split);
        fixture.objects[key]["metadata"].clone()
    };
    let remote = metadata("istio", "VirtualService/web", Split::AT_REST);
    assert!(remote["ownerReferences"].is_null() && remote["labels"]["serin.dev/canary"] == "release");
    let transferred = metadata("istio", "VirtualService/web", Split::HandedBack);
    assert!(transferred["ownerReferences"].is_null() && transferred["labels"]["serin.dev/canary"].is_null());
    assert_eq!(
        metadata("nginx", "Ingress/web-canary", Split::AT_REST)["ownerReferences"][0]["uid"],
        "1"
    );
}

#[test]
fn traffic_can_be_taken_back_by_weights_alone_even_from_clients_with_an_affinity_cookie() {
    let mut fixture = Fixture::sample("istio");
    fixture.cookies = Cookies::Pin(2);
    fixture.route(weighted(40));
    let live = &fixture.objects["VirtualService/web"];
    let withdrawn = fixture.app(&[]).routing(Split::AT_REST)[0]
        .weights_only_rollback(live)
        .unwrap()
        .applied_to(Some(live), &fixture.owner);
    let routes = withdrawn["spec"]["http"].as_array().unwrap().iter();
    let weights: Vec<_> = routes
        .map(|it| [0, 1].map(|at| it["route"][at]["weight"].as_u64().unwrap()))
        .collect();
    assert_eq!(weights, [[100, 0]; 3]);
}

#[test]
fn a_router_objects_only_when_it_says_so_of_a_parent_that_the_route_names() {
    let objection = |name, status: Value| {
        let fixture = Fixture::sample(name);
        let found = fixture.found();
        let report = json!({"generation": 2, "spec": {"parentRefs": [{"name": "public"}]}, "status": status});
        let app = fixture.app(&found);
        app.objection(weighted(20), &app.routing(weighted(20))[0], &report)
            .map(|it| it.to_string())
            .unwrap_or_default()
    };
    let reported = |kind: &str, status: &str, generation: i64| json!([{"type": kind, "status": status, "reason": "Why", "observedGeneration": generation}]);
    let parent = |name: &str, conditions| json!({"parents": [{"parentRef": {"name": name, "namespace": "shop"}, "conditions": conditions}]});
    let unseen = "has a change that its router has not taken up";
    let traffic = |canary: u32| json!({"traffic": [{"revisionName": "web-00002", "percent": canary}, {"revisionName": "web-00001", "percent": 100 - canary}]});
    let cases = [
        ("gatewayapi", json!({}), String::new()),
        (
            "gatewayapi",
            parent("public", reported("Accepted", "True", 2)),
            String::new(),
        ),
        (
            "gatewayapi",
            parent("former", reported("Accepted", "False", 1)),
            String::new(),
        ),
        (
            "gatewayapi",
            parent("public", reported("Accepted", "True", 1)),
            format!("HTTPRoute web {unseen}"),
        ),
        (
            "gatewayapi",
            parent("public", reported("Accepted", "False", 2)),
            "HTTPRoute web is not Accepted: Why".into(),
        ),
        ("contour", json!({"currentStatus": "NotReconciled"}), String::new()),
        (
            "contour",
            json!({"conditions": reported("Valid", "False", 2)}),
            "HTTPProxy web is not Valid: Why".into(),
        ),
        (
            "gloo",
            json!({"statuses": {"gloo": {"state": "Rejected", "reason": "Why"}}}),
            "RouteTable web has the state Rejected: Why".into(),
        ),
        (
            "appmesh",
            json!({"observedGeneration": 1}),
            format!("VirtualRouter web {unseen}"),
        ),
        ("knative", traffic(20), String::new()),
        (
            "knative",
            json!({"traffic": traffic(20)["traffic"], "conditions": reported("RoutesReady", "Unknown", 2)}),
            "Service web is not RoutesReady: Why".into(),
        ),
        (
            "apisix",
            json!({"conditions": reported("ResourcesAvailable", "False", 2)}),
            "ApisixRoute web-web-canary is not ResourcesAvailable: Why".into(),
        ),
        ("knative", traffic(0), format!("Service web {unseen}")),
    ];
    for (name, status, expected) in cases {
        assert_eq!(objection(name, status), expected);
    }
}

#[test]
fn linkerd_does_not_follow_a_route_that_mirrors_or_rewrites_although_it_accepts_it() {
    let fixture = Fixture::sample("gatewayapi-mesh");
    let found = fixture.found();
    let app = fixture.app(&found);
    let objection = |controller: &str, filter: &str| {
        let (parent, accepted) = (json!({"name": "web"}), json!([{"type": "Accepted", "status": "True"}]));
        let report = json!({
            "generation": 2,
            "spec": {"parentRefs": [parent], "rules": [{"filters": [{"type": filter}]}]},
            "status": {"parents": [{"parentRef": parent, "controllerName": controller, "conditions": accepted}]},
        });
        app.objection(weighted(20), &app.routing(weighted(20))[0], &report)
            .map(|it| it.to_string())
    };
    for filter in ["RequestMirror", "URLRewrite"] {
        let why = format!("HTTPRoute web has a {filter} filter, for which Linkerd ignores the whole route");
        assert_eq!(objection("linkerd.io/policy-controller", filter), Some(why));
        assert_eq!(objection("istio.io/mesh-controller", filter), None);
    }
    assert_eq!(objection("linkerd.io/policy-controller", "RequestHeaderModifier"), None);
}

#[test]
fn knative_keeps_tags_and_releases_its_traffic_only_to_a_revision_that_was_promoted() {
    let mut fixture = Fixture::sample("knative");
    let tag = |percent: u32| json!({"tag": "old", "revisionName": "web-00000", "percent": percent});
    fixture.objects.get_mut("Service/web").unwrap()["spec"]["traffic"] = json!([tag(100)]);
    fixture.revisions[0] = fixture.revisions[1].clone();
    let traffic = &fixture.route(Split::HandedBack)["Service/web"]["spec"]["traffic"];
    assert_eq!(*traffic, json!([{"latestRevision": true, "percent": 100}, tag(0)]));
}

#[test]
fn a_copy_gives_the_number_of_a_port_whose_name_the_sides_lack() {
    let ingress = "/spec/rules/0/http/paths/0/backend/service/port";
    for (name, key, pointer, named, expected) in [
        (
            "nginx",
            "Ingress/web",
            ingress,
            json!({"name": "web"}),
            json!({"number": 80}),
        ),
        (
            "nginx",
            "Ingress/web",
            ingress,
            json!({"name": "http"}),
            json!({"name": "http"}),
        ),
        (
            "skipper",
            "Ingress/web",
            ingress,
            json!({"name": "web"}),
            json!({"number": 80}),
        ),
        (
            "apisix",
            "ApisixRoute/web",
            "/spec/http/0/backends/0/servicePort",
            json!("web"),
            json!(80),
        ),
    ] {
        let mut fixture = Fixture::sample(name);
        *fixture.objects.get_mut(key).unwrap().pointer_mut(pointer).unwrap() = named;
        assert_eq!(
            fixture.route(weighted(20)).values().next().unwrap().pointer(pointer),
            Some(&expected),
            "{name}"
        );
    }
}

#[test]
fn contour_gets_the_path_last_and_unanchored() {
    let service = json!({"match": [{"uri": {"regex": "^/a.*"}, "headers": {"b": {"exact": "1"}}}]});
    let mut fixture = Fixture::new(spec("contour", service, Value::Null));
    let conditions = &fixture.route(Split::AT_REST)["HTTPProxy/web"]["spec"]["routes"][0]["conditions"];
    assert_eq!(
        *conditions,
        json!([{"header": {"name": "b", "exact": "1"}}, {"regex": "/a.*"}])
    );
}

#[test]
fn a_rule_that_replaces_a_prefix_has_one_match() {
    let prefixes = json!([{"uri": {"prefix": "/a"}}, {"uri": {"prefix": "/b"}}]);
    let service = json!({"match": prefixes, "rewrite": {"uri": "/", "type": "ReplacePrefixMatch"}});
    let route = &Fixture::new(spec("gatewayapi:v1", service, Value::Null)).route(Split::AT_REST)["HTTPRoute/web"];
    let matches = items(&route["spec"]["rules"]).map(|rule| items(&rule["matches"]).count());
    assert_eq!(Vec::from_iter(matches), [1, 1]);
}

#[test]
fn skipper_takes_no_traffic_from_another_backend_on_the_same_path() {
    let mut fixture = Fixture::sample("skipper");
    let paths = &mut fixture.objects.get_mut("Ingress/web").unwrap()["spec"]["rules"][0]["http"]["paths"];
    let mut legacy = paths[0].clone();
    legacy["backend"]["service"]["name"] = json!("legacy");
    paths.as_array_mut().unwrap().push(legacy);
    assert!(fixture.routing_problem().unwrap().contains("shares a path") && fixture.route(weighted(20)).is_empty());
}

#[test]
fn a_kuma_route_for_another_namespace_is_not_adopted() {
    let mut fixture = Fixture::sample("kuma");
    let destinations = json!([{"match": {"kuma.io/service": "web_bank_svc_80"}}]);
    fixture.put(
        "TrafficRoute/web",
        json!({"metadata": {"name": "web"}, "spec": {"destinations": destinations}}),
    );
    assert!(
        fixture.routing_problem().unwrap().contains("is for web_bank_svc_80") && fixture.route(weighted(20)).is_empty()
    );
}
