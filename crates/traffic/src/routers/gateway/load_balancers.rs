//! Gateways that are a cloud's load balancer. Their routes [overlap](crate::routers::overlap), and lead to the sides at
//! rest too, so that no release begins on target groups that are empty.

use serde_json::{Value, json};
use serin_api::{Kind, Lag, items};

use super::{GRPC_ROUTE, HTTP_ROUTE, policies::TARGET_GROUP_CONFIGURATION, status};
use crate::{
    IN_ANY_NAMESPACE, Lookup, RoutedApp,
    replaced::ReplacedAnnotation,
    routers::{
        existing,
        overlap::{self, LiveRoute, RouteGoal, ServingGroups, TargetGroups},
    },
};

const AWS: &str = "gateway.k8s.aws/alb";
const GKE: &str = "networking.gke.io/gateway";

/// AWS refuses the whole Gateway for a greater weight.
pub(in crate::routers) const MAX_WEIGHT: u64 = 999;

fn is_served_by(app: &RoutedApp, route: &Value, controller: &str) -> bool {
    status::parents(app, route)
        .iter()
        .any(|parent| parent["controllerName"] == controller)
}

fn serves_any(app: &RoutedApp, controller: &str) -> bool {
    let named = app.found.iter().filter_map(|(_, route)| route.as_ref().ok());
    let former = [HTTP_ROUTE, GRPC_ROUTE]
        .into_iter()
        .flat_map(|kind| ReplacedAnnotation::annotated_routes(app, kind))
        .map(|(_, route)| route);
    named.chain(former).any(|route| is_served_by(app, route, controller))
}

/// They apply new routes and pods some time after they report them. GKE gives every pod a readiness gate.
pub(in crate::routers) fn lag(app: &RoutedApp) -> Option<Lag> {
    [(AWS, Lag::AWS), (GKE, Lag::LOAD_BALANCER)]
        .into_iter()
        .find(|(name, _)| serves_any(app, name))
        .map(|(_, lag)| lag)
}

/// By default AWS's controller targets node ports, and fails the whole Gateway for a Service that has none.
pub(in crate::routers) fn validate(app: &RoutedApp) -> Result<(), String> {
    let has_node_ports = app
        .services
        .main
        .iter()
        .any(|it| it["spec"]["type"] == "NodePort" || it["spec"]["type"] == "LoadBalancer");
    let mut configurations = app.looked_up(TARGET_GROUP_CONFIGURATION, app.main()).iter();
    let goes_by_pods = configurations.any(|(_, it)| it["spec"]["defaultConfiguration"]["targetType"] == "ip");
    if has_node_ports && !goes_by_pods && serves_any(app, AWS) {
        return Err(format!(
            "Service {} needs a TargetGroupConfiguration with defaultConfiguration.targetType: ip, since the two sides' \
             Services have no node ports",
            app.main()
        ));
    }
    Ok(())
}

/// A lookup key for each of a route's backends.
pub(in crate::routers) fn backend_keys(route: &Value) -> Vec<String> {
    let backends = items(&route["spec"]["rules"]).flat_map(|rule| items(&rule["backendRefs"]));
    backends
        .filter_map(|backend| Some(backend_key(backend["namespace"].as_str(), backend["name"].as_str()?)))
        .collect()
}

fn backend_key(namespace: Option<&str>, service: &str) -> String {
    let key = overlap::backend_key(service);
    namespace.map_or(key.clone(), |namespace| format!("{IN_ANY_NAMESPACE}{namespace}/{key}"))
}

/// Asks for the routes to the main Service, of the kinds that are known to be served.
pub(in crate::routers) fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let is_used = |kind: &Kind| {
        app.references()
            .iter()
            .any(|reference| reference.kind.plural == kind.plural)
    };
    let kinds = [HTTP_ROUTE, GRPC_ROUTE]
        .into_iter()
        .filter(|kind| overlap::would_switch_main_selector(app) && is_used(kind));
    let keys = [None, Some(app.owner.namespace.as_str())].map(|namespace| backend_key(namespace, app.main()));
    kinds
        .flat_map(|kind| keys.clone().map(|key| Lookup::new(kind, key)))
        .collect()
}

/// Fails if a load balancer has a rule for the main Service that would get no overlap.
pub(in crate::routers) fn validate_other_routes(app: &RoutedApp) -> Result<(), String> {
    for lookup in lookups(app) {
        for (name, route) in app.answer_to(&lookup) {
            let is_generated = app.routing.routes.is_empty() && name == app.main();
            let is_served = is_served_by(app, route, AWS) || is_served_by(app, route, GKE);
            if is_served && !is_generated && !existing::unsplit_rules(app, lookup.kind, name, route).is_empty() {
                overlap::refuse_route_without_overlap(
                    app,
                    lookup.kind,
                    name,
                    "list all its rules in spec.existingRoutes",
                )?;
            }
        }
    }
    Ok(())
}

/// The target groups that `route` is to have now, if a load balancer serves it.
pub(in crate::routers) fn target_groups(app: &RoutedApp, route: &Value, goal: RouteGoal) -> Option<TargetGroups> {
    if !is_served_by(app, route, AWS) && !is_served_by(app, route, GKE) {
        return None;
    }
    // A backend that names one side without the other is the user's own.
    let has_pair = |rule: &Value| {
        app.sides()
            .iter()
            .all(|side| items(&rule["backendRefs"]).any(|it| it["name"] == *side))
    };
    let names_sides = items(&route["spec"]["rules"]).any(has_pair);
    let is_applied = status::objection(app, route, |_, _| true).is_none();
    Some(TargetGroups::next(
        app,
        LiveRoute {
            route,
            names_sides,
            is_applied,
        },
        goal,
    ))
}

fn weight(backend: &Value) -> u64 {
    backend["weight"].as_u64().unwrap_or(1)
}

fn is_pair_at(app: &RoutedApp, backends: &[Value], at: usize) -> bool {
    let [stable, candidate] = app.sides();
    matches!(backends.get(at..at + 2), Some([first, second]) if first["name"] == stable && second["name"] == candidate)
}

/// `backends`, with the main Service after each pair of sides if `groups` has both.
pub(in crate::routers) fn overlapped(
    app: &RoutedApp,
    mut backends: Vec<Value>,
    groups: Option<TargetGroups>,
) -> Vec<Value> {
    let Some(TargetGroups::Both { serving, .. }) = groups else {
        return backends;
    };
    for at in (0..backends.len()).rev() {
        if !is_pair_at(app, &backends, at) {
            continue;
        }
        let mut main = backends[at].clone();
        main["name"] = json!(app.main());
        main["weight"] = json!(0);
        if serving == ServingGroups::Main {
            main["weight"] = json!(weight(&backends[at]).saturating_add(weight(&backends[at + 1])));
            backends[at]["weight"] = json!(0);
            backends[at + 1]["weight"] = json!(0);
        }
        backends.insert(at + 2, main);
    }
    backends
}

/// `backends` without such an overlap. The stable side gets any weight that the main Service had.
pub(in crate::routers) fn without_overlap(app: &RoutedApp, mut backends: Vec<Value>) -> Vec<Value> {
    for at in (0..backends.len()).rev() {
        if is_pair_at(app, &backends, at) && backends.get(at + 2).is_some_and(|it| it["name"] == app.main()) {
            let main = backends.remove(at + 2);
            backends[at]["weight"] = json!(weight(&backends[at]).saturating_add(weight(&main)));
        }
    }
    backends
}
