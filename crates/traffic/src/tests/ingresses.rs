//! The routers that work through a copy of the user's route: NGINX, Skipper and APISIX.

use regex_lite::Regex;
use serde_json::{Value, json};
use serin_api::{Objection, Percent, Split, items};

use super::{Fixture, plan, weighted};

const PREDICATE: &str = "zalando.org/skipper-predicate";
const REGEX: &str = "ImplementationSpecific";

fn path(path: &str, kind: &str, service: &str) -> Value {
    json!({"path": path, "pathType": kind, "backend": {"service": {"name": service, "port": {"number": 80}}}})
}

fn ingress(paths: &[Value]) -> Value {
    json!({"metadata": {}, "spec": {"rules": [{"host": "shop", "http": {"paths": paths}}]}})
}

fn annotated(mut ingress: Value, key: &str, value: &str) -> Value {
    ingress["metadata"]["annotations"][key] = json!(value);
    ingress
}

/// Each path of an Ingress and its Service, as in `/ web`.
fn paths(ingress: &Value) -> Vec<String> {
    let paths = items(&ingress["spec"]["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
    paths
        .map(|it| format!("{} {}", it["path"], it["backend"]["service"]["name"]).replace('"', ""))
        .collect()
}

/// The Canary `name`, for the Deployment and Service of that name, behind the route `shop`.
fn canary(provider: &str, name: &str) -> Fixture {
    let mut fixture = Fixture::new(json!({
        "provider": provider,
        "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "ingressRef": {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "shop"},
        "routeRef": {"apiVersion": "apisix.apache.org/v2", "kind": "ApisixRoute", "name": "shop"},
    }));
    (fixture.owner.name, fixture.owner.uid) = (name.to_owned(), name.to_owned());
    fixture
}

/// Has `other` route `split` in the cluster of `fixture`.
fn route_beside(fixture: &mut Fixture, other: &mut Fixture, split: Split) {
    other.objects = fixture.objects.clone();
    other.route(split);
    fixture.objects = other.objects.clone();
}

/// `web` and `api` on one Ingress, of which `web` came first.
fn two_canaries_on_one_ingress(provider: &str) -> [Fixture; 2] {
    let [mut web, mut api] = ["web", "api"].map(|name| canary(provider, name));
    web.put(
        "Ingress/shop",
        ingress(&[path("/", "Prefix", "web"), path("/api", "Prefix", "api")]),
    );
    web.route(weighted(20));
    route_beside(&mut web, &mut api, weighted(40));
    [web, api]
}

fn names(fixture: &Fixture) -> Vec<&str> {
    fixture
        .objects
        .keys()
        .filter_map(|key| Some(key.split_once('/')?.1))
        .collect()
}

#[test]
fn a_copy_has_only_the_paths_to_its_own_service() {
    for (provider, expected) in [
        ("nginx", &["/ web-canary"][..]),
        ("skipper", &["/ web-primary", "/ web-canary"]),
    ] {
        let mut fixture = canary(provider, "web");
        let rules = json!([
            {"host": "bare"},
            {"host": "shop", "http": {"paths": [path("/help", "Prefix", "help"), path("/", "Prefix", "web")]}},
            {"host": "help", "http": {"paths": [path("/", "Prefix", "help")]}},
        ]);
        let (default, tls) = (
            &path("/", "Prefix", "web")["backend"],
            json!([{"hosts": ["shop"]}, {"hosts": ["help"]}]),
        );
        fixture.put(
            "Ingress/shop",
            json!({"spec": {"defaultBackend": default, "rules": rules, "tls": tls}}),
        );
        let copy = &fixture.route(weighted(20))["Ingress/shop-canary"];
        assert_eq!(paths(copy), expected);
        assert_eq!(
            (items(&copy["spec"]["rules"]).count(), &copy["spec"]["defaultBackend"]),
            (1, &Value::Null)
        );
        assert_eq!(copy["spec"]["tls"], json!([{"hosts": ["shop"]}]));
    }
}

#[test]
fn a_second_canary_on_an_ingress_gets_a_copy_of_its_own() {
    for provider in ["nginx", "skipper"] {
        let [mut web, api] = two_canaries_on_one_ingress(provider);
        assert_eq!(names(&web), ["shop", "shop-api-canary", "shop-canary"]);
        assert_eq!(
            paths(&web.objects["Ingress/shop-canary"]).last().unwrap(),
            "/ web-canary"
        );
        assert_eq!(
            paths(&web.objects["Ingress/shop-api-canary"]).last().unwrap(),
            "/api api-canary"
        );
        assert_eq!(
            (
                web.route(weighted(20)).len(),
                web.routing_problem(),
                api.routing_problem()
            ),
            (0, None, None)
        );
    }
}

#[test]
fn a_copy_keeps_its_name_when_the_other_canary_goes() {
    for provider in ["nginx", "skipper"] {
        let [mut web, mut api] = two_canaries_on_one_ingress(provider);
        route_beside(&mut api, &mut web, Split::HandedBack);
        assert_eq!(
            (api.route(weighted(40)).len(), names(&api)),
            (0, vec!["shop", "shop-api-canary"])
        );

        let [mut web, mut api] = two_canaries_on_one_ingress(provider);
        route_beside(&mut web, &mut api, Split::HandedBack);
        assert_eq!(
            (web.route(weighted(20)).len(), names(&web)),
            (0, vec!["shop", "shop-canary"])
        );
    }
}

#[test]
fn copies_that_a_restore_has_left_with_no_owner_are_not_mixed_up() {
    let [mut web, mut api] = two_canaries_on_one_ingress("nginx");
    web.objects
        .values_mut()
        .for_each(|object| object["metadata"]["labels"] = Value::Null);
    api.objects = web.objects.clone();
    let name = |fixture: &Fixture| fixture.with_app(|app| app.routing(Split::AT_REST)[0].name.clone());
    assert_eq!([name(&web), name(&api)], ["shop-canary", "shop-api-canary"]);
}

#[test]
fn a_canary_that_has_both_names_deletes_the_longer() {
    let [mut web, _] = two_canaries_on_one_ingress("nginx");
    web.put("Ingress/shop-web-canary", web.objects["Ingress/shop-canary"].clone());
    assert_eq!(
        Vec::from_iter(web.route(weighted(20))),
        [("Ingress/shop-web-canary".to_owned(), Value::Null)]
    );
}

#[test]
fn nginx_has_no_way_to_the_candidate_while_that_has_no_share() {
    let mut fixture = Fixture::sample("nginx");
    for (split, expected) in [(weighted(20), "/ web-canary"), (Split::AT_REST, "/ web-primary")] {
        fixture.route(split);
        assert_eq!(paths(&fixture.objects["Ingress/web-canary"]), [expected]);
    }
}

#[test]
fn nginx_shares_no_upstream_with_another_ingress_to_a_side() {
    for (side, split) in [("web-canary", weighted(20)), ("web-primary", Split::AT_REST)] {
        let mut fixture = canary("nginx", "web");
        fixture.put("Ingress/shop", ingress(&[path("/", "Prefix", "web")]));
        // It has the name that a second Canary's copy would have.
        fixture.put("Ingress/shop-web-canary", ingress(&[path("/preview", "Prefix", side)]));
        let port = "/spec/rules/0/http/paths/0/backend/service/port";
        assert_eq!(
            fixture.route(split)["Ingress/shop-canary"].pointer(port),
            Some(&json!({"name": "http"}))
        );

        let mut by_name = ingress(&[path("/named", "Prefix", side)]);
        *by_name.pointer_mut(port).unwrap() = json!({"name": "http"});
        fixture.put("Ingress/named", by_name);
        assert!(
            fixture
                .routing_problem()
                .unwrap()
                .starts_with(&format!("Ingress shop-web-canary leads to Service {side}, "))
        );
        assert_eq!(fixture.route(split)["Ingress/shop-canary"], Value::Null);
    }
}

fn ab_test(header: &str, test: &Value) -> Value {
    let ingress = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "web"});
    let analysis = json!({"iterations": 1, "match": [{"headers": {header: test}}]});
    json!({"provider": "nginx", "ingressRef": ingress, "analysis": analysis})
}

fn pattern(test: &Value) -> String {
    let mut fixture = Fixture::new(ab_test("user", test));
    fixture.objects = Fixture::sample("nginx").objects;
    let annotations = &fixture.route(Split::Matched(Percent::ALL))["Ingress/web-canary"]["metadata"]["annotations"];
    let pattern = annotations["nginx.ingress.kubernetes.io/canary-by-header-pattern"]
        .as_str()
        .unwrap();
    let is_admitted = |it: char| it.is_ascii_alphanumeric() || r"-._~/:^$[](){}*+?|&=\".contains(it);
    assert!(pattern.chars().all(is_admitted), "{pattern}");
    pattern.to_owned()
}

#[test]
fn nginx_gets_codes_for_the_punctuation_that_it_refuses_in_an_annotation() {
    for (test, expected) in [
        (json!({"exact": "a@b.c"}), r"^a\x40b\.c$"),
        (json!({"prefix": "Mozilla/5.0 ("}), r"^Mozilla/5\.0\x20\(.*$"),
        (json!({"regex": r"a{1,2};\@\\@"}), r"a{1}(?:a)?\x3b\x40\\\x40"),
    ] {
        assert_eq!(pattern(&test), expected);
    }
}

#[test]
fn a_pattern_for_nginx_matches_what_the_users_expression_does() {
    let alphabet = ["", "a", "b", "1", ",", " ", "]", "!"];
    let grow = |texts: Vec<String>, _| {
        texts
            .iter()
            .flat_map(|it| alphabet.map(|more| format!("{it}{more}")))
            .collect()
    };
    let texts = (0..4).fold(vec![String::new()], grow);
    for regex in [
        r"^\d{1,3}$",
        r"^(a|b,){2,}$",
        r"^[^], ]{0,2}?!$",
        r"^[[:alpha:]{1,2}]{2,3}$",
        r"^(?P<word>a{1,2} ){1,2}$",
        r"^(?i)\x41{2,3}\,$",
        r"^[ -,]+'?#?<?>?$",
    ] {
        let [users, ours] = [regex, &pattern(&json!({"regex": regex}))].map(|it| Regex::new(it).unwrap());
        assert!(texts.iter().any(|text| users.is_match(text)), "{regex}");
        assert_eq!(
            texts.iter().find(|text| users.is_match(text) != ours.is_match(text)),
            None,
            "{regex} as {ours}"
        );
    }
}

#[test]
fn a_match_that_nginx_would_ignore_is_refused() {
    for (header, test, expected) in [
        (
            "user",
            json!({"regex": "^(?!bot)"}),
            "cannot express a group that starts with (?!",
        ),
        ("user", json!({"regex": r"\Qa b\E"}), r"cannot express \Q"),
        (
            "user",
            json!({"regex": "a{1,500}"}),
            "cannot express a range of more than 100",
        ),
        (
            "user",
            json!({"regex": "((a{0,99}){0,99}){0,99}"}),
            "cannot express so long",
        ),
        ("user", json!({"regex": "[a"}), "cannot express an unfinished class"),
        ("user", json!({"exact": "é"}), "cannot express a character beyond ASCII"),
        (
            "cookie",
            json!({"exact": "group=beta"}),
            r#"takes "group=beta" as a name"#,
        ),
    ] {
        let refusal = plan(ab_test(header, &test)).unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("headers.{header}: provider nginx {expected}")),
            "{refusal}"
        );
    }
}

/// Routes 20%, and returns the predicates of Skipper's copy.
fn predicates(fixture: &mut Fixture) -> String {
    fixture.route(weighted(20));
    fixture.objects["Ingress/shop-canary"]["metadata"]["annotations"][PREDICATE]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn skipper_leaves_longer_paths_to_the_routes_that_have_them() {
    let mut fixture = canary("skipper", "web");
    let own = [
        path("/", REGEX, "web"),
        path("/api/v2", REGEX, "web"),
        path("/.well-known", REGEX, "acme"),
    ];
    fixture.put("Ingress/shop", ingress(&own));
    let other = ingress(&[
        path("/api(/|$)", REGEX, "api"),
        path("/a-bc?", REGEX, "api"),
        path("/b", "Prefix", "b"),
    ]);
    fixture.put("Ingress/other", annotated(other, PREDICATE, "Weight(1)"));
    fixture.objects.get_mut("Ingress/other").unwrap()["spec"]["rules"][0]["host"] = Value::Null;
    let predicates = predicates(&mut fixture);
    assert_eq!(fixture.routing_problem(), None);
    let taken = Regex::new(
        predicates
            .strip_prefix("PathRegexp(\"")
            .unwrap()
            .strip_suffix("\")")
            .unwrap(),
    )
    .unwrap();
    for path in [
        "/",
        "/a",
        "/ap",
        "/apx",
        "/a-",
        "/b",
        "/.git",
        "/x/api",
        "/api/v2",
        "/api/v2/x",
    ] {
        assert!(taken.is_match(path), "{path} by {taken}");
    }
    for path in ["/api", "/api/", "/api/v1", "/api/v", "/a-b", "/a-bc", "/.well-known/x"] {
        assert!(!taken.is_match(path), "{path} by {taken}");
    }
}

#[test]
fn skipper_refuses_to_overtake_a_route_on_the_same_path() {
    let users = ingress(&[path("/", "Prefix", "web")]);
    let beta = |predicates| annotated(ingress(&[path("/", "Prefix", "beta")]), PREDICATE, predicates);
    let extra = |routes| annotated(users.clone(), "zalando.org/skipper-routes", routes);
    let mut elsewhere = beta("True()");
    elsewhere["spec"]["rules"][0]["host"] = json!("elsewhere");
    for (name, other, is_refused) in [
        ("beta", beta(r#"Cookie("a && b()", /&& c() && d()/)"#), true),
        ("beta", beta(r#"Method("GET") && Weight(1)"#), true),
        ("beta", beta(r#"Method("GET") && Weight(2)"#), false),
        ("beta", beta(r#"Method("GET") && Path("/beta")"#), false),
        ("beta", elsewhere, false),
        (
            "shop",
            extra("a: * -> <shunt>; // b: Weight(9);\n b: Method(\"PUT\") -> status(403) -> <shunt>;"),
            true,
        ),
        (
            "shop",
            extra(r#"b: Weight(2) && Method("PUT") -> status(403) -> <shunt>"#),
            false,
        ),
    ] {
        let mut fixture = canary("skipper", "web");
        fixture.put("Ingress/shop", users.clone());
        fixture.put(&format!("Ingress/{name}"), other.clone());
        let refusal = fixture
            .routing_problem()
            .filter(|why| why.starts_with(&format!("a route of Ingress {name} only just")));
        assert_eq!(refusal.is_some(), is_refused, "{other}");
        assert_eq!(
            predicates(&mut fixture),
            if is_refused { "False()" } else { "Weight(1)" },
            "{other}"
        );
    }
}

#[test]
fn skipper_takes_no_requests_from_a_route_group_or_from_another_namespace() {
    let group =
        |route: Value| json!({"metadata": {"namespace": "blog"}, "spec": {"hosts": ["shop"], "routes": [route]}});
    let beside = |kind: &str, key: &str, other: Value| {
        let mut fixture = canary("skipper", "web");
        fixture.put("Ingress/shop", ingress(&[path("/", kind, "web")]));
        fixture.put(key, other);
        (fixture.routing_problem().unwrap_or_default(), predicates(&mut fixture))
    };
    let (why, _) = beside(
        "Prefix",
        "RouteGroup/a",
        group(json!({"pathSubtree": "/", "methods": ["PUT"]})),
    );
    assert!(
        why.starts_with("a route of RouteGroup blog/a only just outranks"),
        "{why}"
    );
    for harmless in [
        json!({"pathSubtree": "/blog", "methods": ["PUT"]}),
        json!({"path": "/", "predicates": ["Weight(3)"]}),
    ] {
        assert_eq!(
            beside("Prefix", "RouteGroup/a", group(harmless)),
            (String::new(), "Weight(1)".to_owned())
        );
    }

    let mut in_other_namespace = ingress(&[path("/b", REGEX, "web")]);
    in_other_namespace["metadata"]["namespace"] = json!("blog");
    let all_but_b = (String::new(), r#"PathRegexp("^(([^/]|$)|/([^b]|$))")"#.to_owned());
    assert_eq!(
        beside(REGEX, "RouteGroup/a", group(json!({"pathRegexp": "^/b"}))),
        all_but_b
    );
    let mut fixture = canary("skipper", "web");
    fixture.put("Ingress/shop", ingress(&[path("/", REGEX, "web")]));
    fixture.put("Ingress/other", in_other_namespace);
    assert_eq!(predicates(&mut fixture), all_but_b.1);
}

#[test]
fn skippers_copy_keeps_every_predicate_of_the_users_and_draws_no_second_share() {
    let mut fixture = canary("skipper", "web");
    let users = |predicates| annotated(ingress(&[path("/", "Prefix", "web")]), PREDICATE, predicates);
    fixture.put("Ingress/shop", users("Weight(100) && False()"));
    assert_eq!(predicates(&mut fixture), "Weight(1) && Weight(100) && False()");
    fixture.put("Ingress/shop", users("Traffic(0.1)"));
    assert!(fixture.routing_problem().unwrap().contains("has a Traffic predicate"));
}

fn rule(name: &str, priority: i64, path: &str, services: &[&str]) -> Value {
    let backends = Vec::from_iter(
        services
            .iter()
            .map(|name| json!({"serviceName": name, "servicePort": 80})),
    );
    json!({"name": name, "priority": priority, "match": {"hosts": ["shop"], "paths": [path]}, "backends": backends})
}

fn route(rules: &[Value]) -> Value {
    json!({"metadata": {}, "spec": {"http": rules}})
}

#[test]
fn apisix_splits_every_rule_and_keeps_other_backends_their_part() {
    let mut rules = [
        rule("a", 2, "/*", &["web"]),
        rule("b", 0, "/*", &["help"]),
        rule("c", 0, "/*", &["web"]),
        rule("d", 1, "/*", &["admin"]),
        rule("e", 1, "/admin/*", &["admin"]),
    ];
    rules[2]["backends"][0]["weight"] = json!(3);
    rules[2]["upstreams"] = json!([{"name": "old", "weight": 1}]);
    rules[2]["plugins"] = json!([{"config": {"list": []}}]);
    let mut fixture = canary("apisix", "web");
    fixture.put("ApisixRoute/shop", route(&rules));
    let copy = &fixture.route(weighted(20))["ApisixRoute/shop-web-canary"]["spec"]["http"];
    let weights = |rule: &Value| [0, 1].map(|at| rule["backends"][at]["weight"].as_u64().unwrap());
    assert_eq!(
        Vec::from_iter(items(copy).map(|rule| &rule["priority"])),
        [10_004, 10_000, 10_001]
    );
    assert_eq!(weights(&copy[0]), [80, 20]);
    assert_eq!(
        (weights(&copy[1]), &copy[1]["upstreams"][0]["weight"]),
        ([240, 60], &json!(100))
    );
    assert_eq!(
        (&copy[1]["plugins"], &copy[2]["backends"]),
        (&rules[2]["plugins"], &rules[3]["backends"])
    );
}

#[test]
fn on_a_shared_apisix_route_each_rule_is_served_by_the_copy_that_splits_it() {
    let [mut web, mut api] = ["web", "api"].map(|name| canary("apisix", name));
    web.put(
        "ApisixRoute/shop",
        route(&[rule("web", 0, "/*", &["web"]), rule("api", 1, "/*", &["api"])]),
    );
    web.route(weighted(20));
    route_beside(&mut web, &mut api, weighted(40));
    let priority = |copy: &str, at: usize| web.objects[copy]["spec"]["http"][at]["priority"].as_i64().unwrap();
    assert!(priority("ApisixRoute/shop-api-canary", 0) > priority("ApisixRoute/shop-web-canary", 1));
    assert_eq!((web.routing_problem(), api.routing_problem()), (None, None));
}

#[test]
fn a_second_canary_on_one_apisix_rule_is_refused() {
    let [mut web, mut api] = ["web", "api"].map(|name| canary("apisix", name));
    web.put("ApisixRoute/shop", route(&[rule("both", 0, "/*", &["web", "api"])]));
    web.route(Split::AT_REST);
    api.objects = web.objects.clone();
    assert!(
        api.routing_problem()
            .unwrap()
            .starts_with("Canary web splits rule both")
            && web.routing_problem().is_none()
    );
}

#[test]
fn apisix_takes_no_requests_from_a_rule_of_another_route() {
    for (other, is_refused) in [
        (rule("beta", 1, "/*", &["beta"]), true),
        (rule("beta", 10_001, "/*", &["beta"]), false),
        (rule("beta", -1, "/*", &["beta"]), false),
        (rule("beta", 1, "/beta/*", &["beta"]), false),
    ] {
        let mut fixture = canary("apisix", "web");
        fixture.put("ApisixRoute/shop", route(&[rule("web", 0, "/*", &["web"])]));
        fixture.route(weighted(20));
        fixture.put("ApisixRoute/other", route(std::slice::from_ref(&other)));
        fixture.route(weighted(20));
        let remedy = "move it into shop, or give it a priority above 10000";
        assert_eq!(
            fixture.routing_problem().is_some_and(|why| why.ends_with(remedy)),
            is_refused,
            "{other}"
        );
        assert_eq!(
            fixture.objects.contains_key("ApisixRoute/shop-web-canary"),
            !is_refused,
            "{other}"
        );
    }
}

#[test]
fn apisix_takes_no_requests_from_a_route_in_another_namespace() {
    let mut fixture = canary("apisix", "web");
    fixture.put("ApisixRoute/shop", route(&[rule("web", 0, "/*", &["web"])]));
    let mut other = route(&[rule("beta", 1, "/*", &["web"])]);
    other["metadata"]["namespace"] = json!("blog");
    fixture.put("ApisixRoute/other", other);
    assert!(
        fixture
            .routing_problem()
            .unwrap()
            .starts_with("rule beta of ApisixRoute blog/other outranks")
    );
}

#[test]
fn the_copy_of_an_apisix_rule_has_a_name_of_its_own_that_apisix_takes() {
    let mut fixture = canary("apisix", "web");
    let rules = ["a", "b"].map(|end| rule(&format!("{}{end}", "é".repeat(42)), 0, &format!("/{end}"), &["web"]));
    fixture.put("ApisixRoute/shop", route(&rules));
    let copy = &fixture.route(weighted(20))["ApisixRoute/shop-web-canary"]["spec"]["http"];
    let names = [0, 1].map(|at| format!("shop_shop-web-canary_{}", copy[at]["name"].as_str().unwrap()));
    assert!(
        names[0] != names[1] && names.iter().all(|name| name.len() <= 100),
        "{names:?}"
    );
}

#[test]
fn a_rule_whose_copy_apisix_would_refuse_or_not_weigh_gets_none() {
    let mut with_plugin = rule("web", 0, "/*", &["web"]);
    with_plugin["plugins"] = json!([{"name": "traffic-split", "enable": true}]);
    let with_side = rule("web", 0, "/*", &["web", "web-canary"]);
    for (rule, expected) in [
        (with_plugin, "has the plugin traffic-split"),
        (with_side, "both web and web-canary"),
    ] {
        let mut fixture = canary("apisix", "web");
        fixture.put("ApisixRoute/shop", route(&[rule]));
        assert!(fixture.routing_problem().unwrap().contains(expected) && fixture.route(Split::AT_REST).is_empty());
    }
}

#[test]
fn each_side_follows_the_main_services_apisix_upstream_unless_it_has_its_own() {
    let mut fixture = Fixture::sample("apisix");
    fixture.put(
        "ApisixUpstream/web",
        json!({"metadata": {}, "spec": {"scheme": "grpcs"}}),
    );
    fixture.put(
        "ApisixUpstream/web-canary",
        json!({"metadata": {}, "spec": {"scheme": "grpc"}}),
    );
    let patches = fixture.route(Split::AT_REST);
    assert_eq!(
        Vec::from_iter(patches.keys()),
        ["ApisixRoute/web-web-canary", "ApisixUpstream/web-primary"]
    );
    assert_eq!(
        patches["ApisixUpstream/web-primary"]["spec"],
        json!({"scheme": "grpcs"})
    );
    fixture.objects.remove("ApisixUpstream/web");
    assert_eq!(
        Vec::from_iter(fixture.route(Split::AT_REST)),
        [("ApisixUpstream/web-primary".to_owned(), Value::Null)]
    );
}

#[test]
fn apisix_refuses_only_an_invalid_spec_and_its_first_controller_names_no_generation() {
    let objection = |kind: &str, status: &str, reason: &str, generation: i64| {
        let condition = json!({"type": kind, "status": status, "reason": reason, "observedGeneration": generation});
        let report = json!({"generation": 2, "status": {"conditions": [condition]}});
        Fixture::sample("apisix").with_app(|app| app.objection(weighted(20), &app.routing(weighted(20))[0], &report))
    };
    assert_eq!(objection("ResourcesAvailable", "True", "ResourcesSynced", 1), None);
    assert!(matches!(
        objection("ResourcesAvailable", "False", "ResourceSyncAborted", 1),
        Some(Objection::Pending(_))
    ));
    assert!(matches!(
        objection("Accepted", "True", "Accepted", 1),
        Some(Objection::Pending(_))
    ));
    assert!(matches!(
        objection("Accepted", "False", "SyncFailed", 2),
        Some(Objection::Pending(_))
    ));
    assert!(matches!(
        objection("Accepted", "False", "InvalidSpec", 2),
        Some(Objection::Refused(_))
    ));
}

#[test]
fn apisix_copies_whatever_outranks_a_copied_rule_and_minds_no_rule_for_other_requests() {
    let rule = |name: &str, priority: u32, paths: &[&str], method: &str| {
        let backends = json!([{"serviceName": name, "servicePort": 80}]);
        json!({"name": name, "priority": priority, "match": {"paths": paths, "methods": [method]}, "backends": backends})
    };
    let mut fixture = Fixture::sample("apisix");
    let rules = [
        rule("login", 2, &["/admin/*"], "POST"),
        rule("web", 0, &["/*", "/u/:id/a"], "GET"),
        rule("writes", 1, &["/*", "/admin/*"], "POST"),
    ];
    fixture.put("ApisixRoute/web", json!({"spec": {"http": rules}}));
    let disjoint = [
        rule("posts", 1, &["/u/:id/a"], "POST"),
        rule("b", 1, &["/u/:id/b"], "GET"),
    ];
    fixture.put("ApisixRoute/other", json!({"spec": {"http": disjoint}}));
    assert_eq!(fixture.routing_problem(), None);
    let copy = &fixture.route(weighted(20))["ApisixRoute/web-web-canary"];
    assert_eq!(
        Vec::from_iter(items(&copy["spec"]["http"]).map(|rule| &rule["name"])),
        ["login", "web", "writes"]
    );
}
