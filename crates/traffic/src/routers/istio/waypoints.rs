//! What does not work behind a waypoint, the proxy that routes a Service's requests in ambient mode.

use serde_json::Value;
use serin_api::{Clause, Kind, items};

use super::callers::{admits_mesh, is_about_caller, serves_mesh};
use crate::{Lookup, RoutedApp, services::inherited_by_sides};

const USE_WAYPOINT: &str = "istio.io/use-waypoint";

const fn security(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        fallbacks: &["v1"],
        ..Kind::mesh("security.istio.io", "v1beta1", name, plural)
    }
}

/// The kinds that a waypoint enforces for the Services that they target.
pub(super) const POLICIES: [Kind; 2] = [
    security("AuthorizationPolicy", "authorizationpolicies"),
    security("RequestAuthentication", "requestauthentications"),
];

pub(in crate::routers) fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    // An operator for some namespaces may not read Namespaces.
    let needs_namespace = clause_about_caller(app).is_some() && !app.settings.is_namespaced;
    let namespace = needs_namespace.then(|| Lookup::new(Kind::NAMESPACE, app.owner.namespace.clone()));
    namespace.into_iter().chain(policy_lookups(app)).collect()
}

/// The name of a Namespace that has a waypoint.
pub(super) fn enrolled_namespace(namespace: &Value) -> Vec<String> {
    let labels = &namespace["metadata"]["labels"];
    if !labels[USE_WAYPOINT].is_string() {
        return Vec::new();
    }
    Vec::from_iter(labels["kubernetes.io/metadata.name"].as_str().map(str::to_owned))
}

/// A Canary that already serves goes on without permission to read policies, unless it is known to have a waypoint.
fn policy_lookups(app: &RoutedApp) -> Vec<Lookup> {
    if !app.is_new() && waypoint(app).is_none() {
        return Vec::new();
    }
    let services = [&[app.main().to_owned()], &app.sides()[..]].concat();
    let kinds = POLICIES.into_iter().filter(|kind| !app.ignores(kind.name));
    kinds
        .flat_map(|kind| services.iter().map(move |key| Lookup::new(kind, key.clone())))
        .collect()
}

/// The names of the Services that `policy` is attached to.
pub(super) fn targeted_services(policy: &Value) -> Vec<String> {
    let targets = items(&policy["spec"]["targetRefs"]).chain([&policy["spec"]["targetRef"]]);
    let services = targets.filter(|target| target["kind"] == Kind::SERVICE.name);
    services
        .filter_map(|target| Some(target["name"].as_str()?.to_owned()))
        .collect()
}

pub(in crate::routers) fn validate(app: &RoutedApp) -> Result<(), String> {
    if let Some((clause, waypoint)) = clause_about_caller(app).zip(waypoint(app)) {
        return Err(format!(
            "{} cannot be tested behind waypoint {waypoint}, which does not know the calling pod; match on a header",
            clause.field
        ));
    }
    POLICIES.into_iter().try_for_each(|kind| validate_policies(app, kind))
}

/// A gateway's requests, and anyone's call to a side by name, never pass the main Service's policies.
fn validate_policies(app: &RoutedApp, kind: Kind) -> Result<(), String> {
    let [stable, candidate] = app.sides();
    let without_targets = |policy: &Value| {
        let mut spec = policy["spec"].as_object().cloned().unwrap_or_default();
        spec.retain(|field, _| field != "targetRef" && field != "targetRefs");
        spec
    };
    for (name, policy) in app.looked_up(kind, app.main()) {
        let is_same = |(_, other): &(String, Value)| without_targets(other) == without_targets(policy);
        let covers = |side: &str| app.looked_up(kind, side).iter().any(is_same);
        let is_covered = covers(&stable) && covers(&candidate);
        if !is_covered && !app.ignores(&format!("{}/{name}", kind.name)) {
            return Err(format!(
                "{} {name} targets Service {}, and requests to {stable} and {candidate} would skip it; add both \
                 Services to its targetRefs",
                kind.name,
                app.main()
            ));
        }
    }
    Ok(())
}

/// The first condition on a caller in the mesh. A waypoint drops a match on labels, and takes its own namespace for
/// the caller's.
fn clause_about_caller<'a>(app: &'a RoutedApp) -> Option<&'a Clause> {
    let routing = app.routing;
    let entries = routing
        .requests
        .iter()
        .chain(&routing.audience)
        .filter(|entry| serves_mesh(app) && admits_mesh(entry));
    entries
        .flat_map(|entry| &entry.clauses)
        .find(|clause| is_about_caller(clause))
}

/// The main Service's label overrides its namespace's.
fn waypoint(app: &RoutedApp) -> Option<String> {
    let namespace = app.looked_up(Kind::NAMESPACE, &app.owner.namespace).first();
    let of_namespace = namespace.and_then(|(_, namespace)| namespace["metadata"]["labels"][USE_WAYPOINT].as_str());
    let name = inherited_by_sides(app)
        .labels
        .remove(USE_WAYPOINT)
        .or(of_namespace.map(str::to_owned));
    name.filter(|name| !["", "none"].contains(&name.as_str()))
}
