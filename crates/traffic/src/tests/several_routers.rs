//! A plan with more than one router.

use serde_json::json;
use serin_api::{Kind, Split};

use super::{Fixture, plan, weighted};

fn fixture(provider: &str) -> Fixture {
    Fixture::new(json!({"provider": provider, "service": {"port": 80, "gatewayRefs": [{"name": "public"}]}}))
}

fn with_both(first: &str, second: &str) -> Fixture {
    let mut both = fixture(first);
    both.plan.routers.extend(fixture(second).plan.routers);
    both
}

#[test]
fn each_router_renders_what_it_would_alone_and_the_services_are_rendered_once() {
    let mut both = with_both("traefik", "gatewayapi:v1");
    let mut alone = fixture("traefik").route(weighted(20));
    alone.extend(fixture("gatewayapi:v1").route(weighted(20)));
    assert_eq!(alone.len(), 2);
    assert_eq!(both.route(weighted(20)), alone);

    let objects = both.with_app(|app| app.routing(Split::AT_REST));
    assert_eq!(objects.iter().filter(|it| it.kind == Kind::SERVICE).count(), 1);
}

#[test]
fn only_the_router_that_rendered_a_route_reads_its_status() {
    let parent = json!({
        "parentRef": {"name": "public"},
        "conditions": [{"type": "Accepted", "status": "False", "reason": "NotAllowedByListeners", "observedGeneration": 1}],
    });
    let report = json!({
        "kind": "HTTPRoute", "generation": 1, "spec": {"parentRefs": [{"name": "public"}]}, "status": {"parents": [parent]},
    });
    let objections = with_both("traefik", "gatewayapi:v1").with_app(|app| {
        let routes = app.routing(weighted(20));
        [0, 1].map(|route| app.objection(weighted(20), &routes[route], &report).is_some())
    });
    assert_eq!(objections, [false, true]);
}

#[test]
fn the_slowest_router_sets_the_lag_and_any_can_be_in_the_way() {
    let ingress = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "web"});
    let alb = plan(json!({"provider": "alb", "ingressRef": ingress})).unwrap();
    let mut both = fixture("traefik");
    let drain = |fixture: &Fixture| fixture.with_app(|app| app.lag().drain);
    let fast = drain(&both);
    assert_eq!(both.routing_problem(), None);

    both.plan.routers.extend(alb.routers);
    assert!(drain(&both) > fast);
    assert!(both.routing_problem().unwrap().contains("Ingress web"));
}
