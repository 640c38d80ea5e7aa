//! Kuma: a TrafficRoute, which is in no namespace, or the newer MeshHTTPRoute.

use serde_json::{Map, Value, json};
use serin_api::{Capabilities, Clause, Field, Kind, Part, Split, items};

use super::{PLAIN, Router, WEIGHTS, gateway::named_test};
use crate::{
    App, Object,
    lanes::{Backend, Term, phrased},
    object::Body,
};

/// On a Canary it names the mesh. On a MeshHTTPRoute it is a label.
pub(super) const MESH: &str = "kuma.io/mesh";

const MESH_HTTP_ROUTE: Kind = Kind::mesh("kuma.io", "v1alpha1", "MeshHTTPRoute", "meshhttproutes");
const TRAFFIC_ROUTE: Kind =
    Kind { name: "TrafficRoute", plural: "trafficroutes", namespaced: false, ..MESH_HTTP_ROUTE };

pub(super) const TRAFFIC_ROUTES: Router = Router {
    kinds: &[TRAFFIC_ROUTE],
    references: |app| vec![app.reference(TRAFFIC_ROUTE, app.main())],
    vet_references: vet_namesake,
    render: traffic_route,
    ..PLAIN
};

pub(super) const MESH_HTTP_ROUTES: Router = Router {
    capabilities: Capabilities { reads: &[Field::AUDIENCE], vet: |routing| routing.expressible(term), ..WEIGHTS },
    kinds: &[MESH_HTTP_ROUTE],
    references: |app| vec![app.reference(Kind::SERVICE, app.main())],
    render: mesh_http_route,
    ..PLAIN
};

fn mesh<'a>(app: &App<'a>) -> &'a str {
    app.annotations[MESH].as_str().unwrap_or("default")
}

/// A route of this name that nobody has claimed may still be for a Service in another namespace.
fn vet_namesake(app: &App) -> Result<(), String> {
    let Ok(live) = app.find(&app.reference(TRAFFIC_ROUTE, app.main()), "service") else { return Ok(()) };
    let ours = format!("{}_{}_svc_", app.main(), app.owner.namespace);
    let mut services = items(&live["spec"]["destinations"]).filter_map(|it| it["match"]["kuma.io/service"].as_str());
    match services.find(|service| !service.starts_with(&ours)).filter(|_| !app.owner.owns(live)) {
        Some(other) => Err(format!("TrafficRoute {} is for {other}; use provider kuma:meshhttproute", app.main())),
        None => Ok(()),
    }
}

fn traffic_route(app: &App, split: Split) -> Vec<Object> {
    if vet_namesake(app).is_err() {
        return vec![app.object(TRAFFIC_ROUTE, app.main(), Body::edit([]))];
    }
    let tag = |service: &str| format!("{service}_{}_svc_{}", app.owner.namespace, app.port());
    let tags = |tag: String| json!({"kuma.io/service": tag});
    let shares =
        app.backends(split).into_iter().map(|it| json!({"weight": it.weight, "destination": tags(tag(&it.service))}));
    let spec = json!({
        "sources": [{"match": tags("*".to_owned())}],
        "destinations": [{"match": tags(tag(app.main()))}],
        "conf": {"split": shares.collect::<Vec<_>>()},
    });
    let body = match split {
        // A mesh needs no route to reach the main Service.
        Split::HandedBack => Body::Absent,
        _ => Body::Route { spec, theirs: &[], at_creation: Map::from_iter([("mesh".to_owned(), json!(mesh(app)))]) },
    };
    let route = app.object(TRAFFIC_ROUTE, app.main(), body).labelled(app.plan.service.apex.clone());
    vec![Object { sides: Some(app.sides().map(|side| tag(&side))), ..route }]
}

fn term(Clause { part, test, .. }: &Clause) -> Option<Term> {
    match part {
        Part::Header(name) => Some(Term::Item("headers", named_test(&name.to_lowercase(), test))),
        Part::Query(name) => Some(Term::Item("queryParams", named_test(name, test))),
        _ => None,
    }
}

fn mesh_http_route(app: &App, split: Split) -> Vec<Object> {
    if split == Split::HandedBack {
        return vec![app.object(MESH_HTTP_ROUTE, app.main(), Body::Absent)];
    }
    let namespace = &app.owner.namespace;
    let backend = |it: &Backend| json!({"kind": "MeshService", "name": it.service, "namespace": namespace, "port": it.port, "weight": it.weight});
    let rules = app.lanes(split).into_iter().map(|lane| {
        let everything = || json!({"path": {"type": "PathPrefix", "value": "/"}});
        json!({
            "matches": Vec::from_iter(lane.matches.iter().filter_map(|entry| phrased(entry, everything(), term))),
            "default": {"backendRefs": Vec::from_iter(lane.backends.iter().map(backend))},
        })
    });
    let target =
        json!({"kind": "MeshService", "name": app.main(), "namespace": namespace, "sectionName": section(app)});
    let spec =
        json!({"targetRef": {"kind": "Mesh"}, "to": [{"targetRef": target, "rules": rules.collect::<Vec<_>>()}]});
    let mut metadata = app.plan.service.apex.clone();
    metadata.labels.insert(MESH.to_owned(), mesh(app).to_owned());
    vec![app.apex(MESH_HTTP_ROUTE, spec).labelled(metadata)]
}

/// Kuma knows a port by its name, which an adopted Service keeps, or by its number if it has none.
fn section(app: &App) -> String {
    let service = app.find(&app.reference(Kind::SERVICE, app.main()), "service").unwrap_or(&Value::Null);
    match items(&service["spec"]["ports"]).find(|port| port["port"] == app.port()) {
        Some(port) => port["name"].as_str().map_or(app.port().to_string(), str::to_owned),
        None => app.plan.service.port.name.clone().unwrap_or("http".to_owned()),
    }
}
