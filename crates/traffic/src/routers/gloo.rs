//! Gloo Edge: an Upstream for each side, and a RouteTable to which the user's VirtualService delegates.

use serde_json::{Value, json};
use serin_api::{Capabilities, Clause, Field, Kind, Objection, Part, Side, Split, Test, non_empty};

use super::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY};
use crate::{
    Object, Reference, RoutedApp,
    lanes::{Backend, RenderedClause, render_match},
    object::Body,
    services,
};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::UPSTREAM_REF, Field::AUDIENCE],
        validate: |routing| routing.expressible(render_clause),
        ..WEIGHTS_ONLY
    },
    kinds: &[ROUTE_TABLE, UPSTREAM],
    references,
    validate_references,
    side_objects,
    render,
    objection,
    ..ROUTER_DEFAULTS
};

const ROUTE_TABLE: Kind = Kind::mesh("gateway.solo.io", "v1", "RouteTable", "routetables");
const UPSTREAM: Kind = Kind::mesh("gloo.solo.io", "v1", "Upstream", "upstreams");

/// The fields that say what an Upstream leads to, and not how.
const DESTINATION_FIELDS: [&str; 12] = [
    "ai",
    "aws",
    "awsEc2",
    "azure",
    "consul",
    "discoveryMetadata",
    "failover",
    "gcp",
    "kube",
    "namespacedStatuses",
    "pipe",
    "static",
];

/// On a Service, these set TLS and more for the Upstream that Gloo discovers.
const SETTING_ANNOTATIONS: [&str; 2] = ["gloo.solo.io/sslService.", "gloo.solo.io/upstream_config"];

const HTTP2_PROTOCOLS: [&str; 4] = ["grpc", "grpc-web", "http2", "kubernetes.io/h2c"];
const HTTP2_PORT_PREFIXES: [&str; 3] = ["grpc", "h2", "http2"];

/// A route table's states other than `Accepted`, by name and by number. With `Warning`, a route has been dropped.
const OBJECTING_STATES: [(&str, u8); 3] = [("Rejected", 2), ("Warning", 3), ("Pending", 0)];

fn render_clause(Clause { part, test, .. }: &Clause) -> Option<RenderedClause> {
    // To Gloo an empty value means any.
    let named = |name: &str| match test {
        Test::Exact(text) if !text.is_empty() => json!({"name": name, "value": text}),
        _ => json!({"name": name, "value": test.to_regex(), "regex": true}),
    };
    match part {
        Part::Header(name) => Some(RenderedClause::Item("headers", named(name))),
        Part::Query(name) => Some(RenderedClause::Item("queryParameters", named(name))),
        _ => None,
    }
}

fn settings_upstream(app: &RoutedApp) -> Option<Reference> {
    let upstream = app.routing.upstream.as_ref()?;
    let namespace = non_empty(&upstream.namespace)
        .unwrap_or(&app.owner.namespace)
        .to_owned();
    Some(Reference {
        namespace,
        ..app.reference(UPSTREAM, &upstream.name)
    })
}

fn references(app: &RoutedApp) -> Vec<Reference> {
    settings_upstream(app)
        .map(|settings_upstream| vec![settings_upstream, app.reference(UPSTREAM, &name(app, Side::Stable))])
        .unwrap_or_default()
}

fn validate_references(app: &RoutedApp) -> Result<(), String> {
    if let Some(settings_upstream) = settings_upstream(app) {
        return app.find(&settings_upstream, "upstreamRef").map(drop);
    }
    let mut keys = main_annotations(app)
        .as_object()
        .into_iter()
        .flat_map(|annotations| annotations.keys());
    match keys.find(|key| SETTING_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix))) {
        Some(key) => Err(format!(
            "Service {main} has the annotation {key}, which Gloo would not apply to the sides; set spec.upstreamRef \
             to an Upstream with those settings, such as the discovered {}-{main}-{}",
            app.owner.namespace,
            app.port(),
            main = app.main(),
        )),
        None => Ok(()),
    }
}

fn main_annotations<'a>(app: &RoutedApp<'a>) -> &'a Value {
    app.services
        .main
        .as_ref()
        .map_or(&Value::Null, |service| &service["metadata"]["annotations"])
}

/// Gloo works this out only for the Upstreams that it discovers.
fn is_http2(app: &RoutedApp, side: Side) -> bool {
    let annotated = main_annotations(app)["gloo.solo.io/h2_service"]
        .as_str()
        .and_then(|text| text.parse().ok());
    let port = services::main_port_of(app, side);
    let by_protocol = HTTP2_PROTOCOLS.iter().any(|protocol| port["appProtocol"] == *protocol);
    let by_name = HTTP2_PORT_PREFIXES
        .iter()
        .any(|prefix| port["name"].as_str().is_some_and(|it| it.starts_with(prefix)));
    annotated.unwrap_or(by_protocol || by_name)
}

fn name(app: &RoutedApp, side: Side) -> String {
    let role = if side == Side::Stable { "primary" } else { "canary" };
    format!("{}-{}-{role}upstream-{}", app.owner.namespace, app.main(), app.port())
}

fn upstream(app: &RoutedApp, side: Side, Backend { service, port, .. }: &Backend) -> Object {
    // While the Upstream in `spec.upstreamRef` is missing, the settings last copied from it are kept.
    let settings_upstream = references(app)
        .iter()
        .find_map(|reference| app.find(reference, "upstreamRef").ok());
    let mut spec = settings_upstream
        .and_then(|settings_upstream| settings_upstream["spec"].as_object().cloned())
        .unwrap_or_default();
    spec.retain(|field, _| !DESTINATION_FIELDS.contains(&field.as_str()));
    if app.routing.upstream.is_none() && is_http2(app, side) {
        spec.insert("useHttp2".to_owned(), json!(true));
    }
    let mut kube = json!({"serviceName": service, "serviceNamespace": app.owner.namespace, "servicePort": port});
    if let Some(selector) = app.selector {
        kube["selector"] = json!(selector.labels(side));
    }
    spec.insert("kube".to_owned(), kube);
    app.object(UPSTREAM, name(app, side), Body::copied(spec.into()))
}

fn side_objects(app: &RoutedApp) -> Vec<Object> {
    let sides = [Side::Stable, Side::Candidate]
        .into_iter()
        .zip(app.backends(Split::AT_REST));
    sides.map(|(side, backend)| upstream(app, side, &backend)).collect()
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let [stable, _] = app.sides();
    let destination = |backend: &Backend| {
        let side = if backend.service == stable {
            Side::Stable
        } else {
            Side::Candidate
        };
        let upstream = json!({"name": name(app, side), "namespace": app.owner.namespace});
        json!({"destination": {"upstream": upstream}, "weight": backend.weight})
    };
    let routes = app.lanes(split).into_iter().map(|lane| {
        let entries = lane.matches.iter().filter(|entry| !entry.clauses.is_empty());
        json!({
            // Gloo drops a route that lacks a condition of the one that delegates to it.
            "inheritableMatchers": true,
            "inheritablePathMatchers": true,
            "matchers": Vec::from_iter(entries.filter_map(|entry| render_match(entry, json!({}), render_clause))),
            "routeAction": {"multi": {"destinations": Vec::from_iter(lane.backends.iter().map(destination))}},
        })
    });
    let table = app.main_route(ROUTE_TABLE, json!({"routes": routes.collect::<Vec<_>>()}));
    let table = Object {
        sides: Some([Side::Stable, Side::Candidate].map(|side| name(app, side))),
        ..table
    };
    if split != Split::HandedBack {
        return vec![table];
    }
    // The candidate's Upstream is kept, for the main Service and with the settings that it has.
    app.backends(split)
        .iter()
        .map(|main| upstream(app, Side::Candidate, main))
        .chain([table])
        .collect()
}

/// Each Gloo installation reports under its own namespace. None names a generation, so even a rejection may be of an
/// earlier version of the table.
fn objection(_: &RoutedApp, _: Split, report: &Value) -> Option<Objection> {
    let verdicts = report["status"]["statuses"].as_object()?;
    OBJECTING_STATES.into_iter().find_map(|(state, number)| {
        let verdict = verdicts
            .values()
            .find(|verdict| verdict["state"] == state || verdict["state"] == number)?;
        let reason = verdict["reason"].as_str().unwrap_or("no reason was given");
        let why = format!("has the state {state}: {reason}");
        // The status names no generation, but the canary gets traffic only after a status with no objection.
        Some(if state == "Rejected" {
            Objection::Refused(why)
        } else {
            Objection::Pending(why)
        })
    })
}
