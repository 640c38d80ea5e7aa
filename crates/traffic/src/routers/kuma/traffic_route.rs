//! The TrafficRoute. Once a mesh has any, its proxies reach only the services that some TrafficRoute leads to.

use serde_json::{Map, Value, json};
use serin_api::{Claim, Split, items};

use super::{LOOKUP_KEYS, SERVICE_TAG, TRAFFIC_ROUTE, modes, policies, service_tag, side_metadata};
use crate::{
    Lookup, Object, RoutedApp,
    object::{Body, without_nulls_or_empty_lists},
    routers::{ROUTER_DEFAULTS, Router},
};

pub(in crate::routers) const ROUTER: Router = Router {
    kinds: &[TRAFFIC_ROUTE],
    references: |app| vec![app.reference(TRAFFIC_ROUTE, app.main())],
    lookups: |app| {
        [
            vec![lookup(mesh(app)), modes::lookup(modes::WITH_MESH_SERVICES)],
            policies::lookups(app),
        ]
        .concat()
    },
    lookup_keys: LOOKUP_KEYS,
    side_metadata,
    validate_references,
    render,
    ..ROUTER_DEFAULTS
};

/// Users' routes are found by their mesh. Canaries' are not, or each step would wake every Canary in the mesh.
pub(super) fn keys(route: &Value) -> Vec<String> {
    if Claim::of(route).is_some() {
        return Vec::new();
    }
    vec![route["mesh"].as_str().unwrap_or("default").to_owned()]
}

pub(super) fn lookup(mesh: &str) -> Lookup {
    Lookup::new(TRAFFIC_ROUTE, mesh.to_owned())
}

/// Whether `route` does anything that a mesh with no TrafficRoute would not do.
pub(super) fn has_effect(route: &Value) -> bool {
    let conf = &route["spec"]["conf"];
    let is_balanced_otherwise = !conf["loadBalancer"].is_null() && conf["loadBalancer"]["roundRobin"].is_null();
    let mut destinations = items(&conf["split"])
        .map(|share| &share["destination"])
        .chain(conf.get("destination"));
    let is_redirected = destinations.any(|tags| !is_wildcard(tags));
    is_balanced_otherwise || is_redirected || items(&conf["http"]).next().is_some()
}

fn is_wildcard(tags: &Value) -> bool {
    *tags == json!({SERVICE_TAG: "*"})
}

fn matches_everything(selectors: &Value) -> bool {
    items(selectors).any(|selector| is_wildcard(&selector["match"]))
}

fn live<'a>(app: &'a RoutedApp) -> Option<&'a Value> {
    app.find(&app.reference(TRAFFIC_ROUTE, app.main()), "service").ok()
}

/// A route stays in the mesh in which it was made.
fn mesh<'a>(app: &'a RoutedApp) -> &'a str {
    live(app)
        .and_then(|route| route["mesh"].as_str())
        .unwrap_or(super::mesh(app))
}

fn users_routes<'a>(app: &'a RoutedApp) -> &'a [(String, Value)] {
    app.looked_up(TRAFFIC_ROUTE, mesh(app))
}

fn validate_references(app: &RoutedApp) -> Result<(), String> {
    validate_route_of_same_name(app)?;
    if modes::mesh_has_mode(app, mesh(app), modes::WITH_MESH_SERVICES) {
        let mesh = mesh(app);
        return Err(format!(
            "mesh {mesh} routes by MeshServices, and no TrafficRoute splits one; use provider kuma:meshhttproute"
        ));
    }
    validate_mesh(app)?;
    policies::validate(app)
}

/// A route of this name that nobody has claimed may still be for a Service in another namespace.
fn validate_route_of_same_name(app: &RoutedApp) -> Result<(), String> {
    let Some(live) = live(app).filter(|live| !app.owner.owns(live)) else {
        return Ok(());
    };
    let ours = format!("{}_{}_svc_", app.main(), app.owner.namespace);
    match destinations(live).find(|service| !service.starts_with(&ours)) {
        Some(other) => Err(format!(
            "TrafficRoute {} is for {other}; use provider kuma:meshhttproute",
            app.main()
        )),
        None => Ok(()),
    }
}

/// Fails if our route would harm the mesh's other routing.
fn validate_mesh(app: &RoutedApp) -> Result<(), String> {
    if users_routes(app).is_empty() {
        return Err(format!(
            "mesh {} has no TrafficRoute but Canaries', and those cut off every other service in it; add one from * to *, \
             or turn MeshServices on and use provider kuma:meshhttproute",
            mesh(app)
        ));
    }
    let main = service_tag(app, app.main());
    // Only one route applies to a pair of services. Of two that are as specific, it is the newer.
    let is_displaced = |(name, route): &&(String, Value)| {
        name != app.main() && matches_everything(&route["spec"]["sources"]) && destinations(route).any(|it| it == main)
    };
    match users_routes(app).iter().find(is_displaced) {
        Some((name, _)) => Err(format!(
            "TrafficRoute {name} also routes all callers of {main}, and Kuma follows only one; delete it, or limit \
             its sources"
        )),
        None => Ok(()),
    }
}

fn destinations(route: &Value) -> impl Iterator<Item = &str> {
    items(&route["spec"]["destinations"]).filter_map(|selector| selector["match"][SERVICE_TAG].as_str())
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let no_change = || vec![app.object(TRAFFIC_ROUTE, app.main(), Body::edit([]))];
    if validate_route_of_same_name(app).is_err() {
        return no_change();
    }
    let body = match split {
        // A mesh needs no route to reach the main Service.
        Split::HandedBack => Body::Absent,
        // One that exists stays: while another Canary's is in the mesh, it is the only way to this Service.
        _ if live(app).is_none() && validate_mesh(app).is_err() => return no_change(),
        _ => route(app, split),
    };
    let route = app
        .object(TRAFFIC_ROUTE, app.main(), body)
        .with_metadata(app.plan.service.apex.clone());
    vec![Object {
        sides: Some(app.sides().map(|side| service_tag(app, &side))),
        ..route
    }]
}

fn route(app: &RoutedApp, split: Split) -> Body {
    let tags = |service: &str| json!({SERVICE_TAG: service_tag(app, service)});
    let shares = app
        .backends(split)
        .into_iter()
        .map(|it| json!({"weight": it.weight, "destination": tags(&it.service)}));
    let spec = json!({
        "sources": [{"match": {SERVICE_TAG: "*"}}],
        "destinations": [{"match": tags(app.main())}],
        "conf": {"split": Vec::from_iter(shares), "loadBalancer": catch_all_load_balancer(app)},
    });
    Body::Route {
        spec: without_nulls_or_empty_lists(spec),
        controller_fields: &[],
        at_creation: Map::from_iter([("mesh".to_owned(), json!(mesh(app)))]),
    }
}

/// Our route takes the place of the one from * to *, and Kuma merges nothing. Round robin is its default.
fn catch_all_load_balancer<'a>(app: &'a RoutedApp) -> Option<&'a Value> {
    let mut specs = users_routes(app).iter().map(|(_, route)| &route["spec"]);
    let catch_all =
        specs.find(|spec| matches_everything(&spec["sources"]) && matches_everything(&spec["destinations"]))?;
    catch_all["conf"]
        .get("loadBalancer")
        .filter(|balancer| balancer["roundRobin"].is_null())
}
