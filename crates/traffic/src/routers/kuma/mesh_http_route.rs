//! The MeshHTTPRoute. A proxy to which any applies follows no TrafficRoute for HTTP.

use serde_json::{Value, json};
use serin_api::{Capabilities, Clause, Field, Kind, Part, Side, Split, items};

use super::{LOOKUP_KEYS, MESH, TRAFFIC_ROUTE, mesh, modes, namespaced, policies, side_metadata, traffic_route};
use crate::{
    Lookup, Object, RoutedApp,
    lanes::{Backend, RenderedClause, render_match},
    object::Body,
    routers::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY, gateway::named_test},
    services,
};

pub(in crate::routers) const ROUTER: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::AUDIENCE],
        validate: |routing| routing.expressible(render_clause),
        ..WEIGHTS_ONLY
    },
    kinds: &[MESH_HTTP_ROUTE],
    references: |app| {
        vec![
            app.reference(Kind::SERVICE, app.main()),
            app.reference(MESH_HTTP_ROUTE, app.main()),
        ]
    },
    lookups,
    lookup_keys: LOOKUP_KEYS,
    side_metadata,
    validate_references,
    render,
    ..ROUTER_DEFAULTS
};

const MESH_HTTP_ROUTE: Kind = namespaced("MeshHTTPRoute", "meshhttproutes");

const HTTP_PROTOCOLS: [&str; 3] = ["http", "http2", "grpc"];

fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let mut lookups = policies::lookups(app);
    lookups.push(modes::lookup(modes::WITHOUT_MESH_SERVICES));
    // The mesh's TrafficRoutes only matter before our route exists, since it has displaced them by then.
    if app
        .find(&app.reference(MESH_HTTP_ROUTE, app.main()), "service")
        .is_err()
    {
        lookups.push(traffic_route::lookup(mesh(app)));
    }
    // This provider needs no ClusterRole.
    lookups.retain(|lookup| lookup.kind.namespaced || !app.settings.is_namespaced);
    lookups
}

fn validate_references(app: &RoutedApp) -> Result<(), String> {
    if modes::mesh_has_mode(app, mesh(app), modes::WITHOUT_MESH_SERVICES) {
        let mesh = mesh(app);
        return Err(format!(
            "mesh {mesh} has no MeshServices to split; set its meshServices.mode, or use provider kuma"
        ));
    }
    validate_traffic_routes(app)?;
    validate_protocol(app)?;
    policies::validate(app)
}

fn validate_traffic_routes(app: &RoutedApp) -> Result<(), String> {
    let mut routes = app.looked_up(TRAFFIC_ROUTE, mesh(app)).iter();
    match routes.find(|(_, route)| traffic_route::has_effect(route)) {
        Some((name, _)) => Err(format!(
            "with a MeshHTTPRoute, the proxies of mesh {} would stop following TrafficRoute {name}; use provider \
             kuma, or first replace that route",
            mesh(app)
        )),
        None => Ok(()),
    }
}

/// Kuma silently skips a backend that it takes for TCP. A MeshService's protocol comes from `appProtocol` alone.
fn validate_protocol(app: &RoutedApp) -> Result<(), String> {
    let is_http = |side| {
        HTTP_PROTOCOLS
            .iter()
            .any(|it| services::main_port_of(app, side)["appProtocol"] == *it)
    };
    if !app.has_services() || [Side::Stable, Side::Candidate].into_iter().all(is_http) {
        return Ok(());
    }
    Err(format!(
        "Kuma takes port {} of Service {} for TCP, which no MeshHTTPRoute splits; set spec.service.appProtocol to \
         http, http2 or grpc",
        app.port(),
        app.main()
    ))
}

fn render_clause(Clause { part, test, .. }: &Clause) -> Option<RenderedClause> {
    match part {
        Part::Header(name) => Some(RenderedClause::Item("headers", named_test(&name.to_lowercase(), test))),
        Part::Query(name) => Some(RenderedClause::Item("queryParams", named_test(name, test))),
        _ => None,
    }
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    if split == Split::HandedBack || validate_traffic_routes(app).is_err() {
        return vec![app.object(MESH_HTTP_ROUTE, app.main(), Body::Absent)];
    }
    let namespace = &app.owner.namespace;
    let backend = |it: &Backend| json!({"kind": "MeshService", "name": it.service, "namespace": namespace, "port": it.port, "weight": it.weight});
    let rules = app.lanes(split).into_iter().map(|lane| {
        let match_all = || json!({"path": {"type": "PathPrefix", "value": "/"}});
        json!({
            "matches": Vec::from_iter(lane.matches.iter().filter_map(|entry| render_match(entry, match_all(), render_clause))),
            "default": {"backendRefs": Vec::from_iter(lane.backends.iter().map(backend))},
        })
    });
    let target =
        json!({"kind": "MeshService", "name": app.main(), "namespace": namespace, "sectionName": section(app)});
    let spec =
        json!({"targetRef": {"kind": "Mesh"}, "to": [{"targetRef": target, "rules": rules.collect::<Vec<_>>()}]});
    let mut metadata = app.plan.service.apex.clone();
    metadata.labels.insert(MESH.to_owned(), mesh(app).to_owned());
    vec![app.main_route(MESH_HTTP_ROUTE, spec).with_metadata(metadata)]
}

/// Kuma knows a port by its name, which an adopted Service keeps, or by its number if it has none.
fn section(app: &RoutedApp) -> String {
    let service = app
        .find(&app.reference(Kind::SERVICE, app.main()), "service")
        .unwrap_or(&Value::Null);
    match items(&service["spec"]["ports"]).find(|port| port["port"] == app.port()) {
        Some(port) => port["name"].as_str().map_or(app.port().to_string(), str::to_owned),
        None => app.plan.service.port.name.clone().unwrap_or("http".to_owned()),
    }
}
