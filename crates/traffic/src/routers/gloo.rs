//! Gloo Edge: an Upstream for each side, and a RouteTable to which the user's VirtualService delegates.

use serde_json::{Value, json};
use serin_api::{Capabilities, Clause, Field, Kind, Objection, Part, Side, Split, Test, set};

use super::{PLAIN, Router, WEIGHTS};
use crate::{
    App, Object, Reference,
    lanes::{Backend, Term, phrased},
    object::Body,
};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::UPSTREAM_REF, Field::AUDIENCE],
        vet: |routing| routing.expressible(term),
        ..WEIGHTS
    },
    kinds: &[ROUTE_TABLE, UPSTREAM],
    references,
    vet_references: |app| model(app).map_or(Ok(()), |model| app.find(&model, "upstreamRef").map(drop)),
    fixtures,
    render,
    objection,
    ..PLAIN
};

const ROUTE_TABLE: Kind = Kind::mesh("gateway.solo.io", "v1", "RouteTable", "routetables");
const UPSTREAM: Kind = Kind::mesh("gloo.solo.io", "v1", "Upstream", "upstreams");

/// The fields that say what an Upstream leads to, and not how.
const NOT_SETTINGS: [&str; 12] = [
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

fn term(Clause { part, test, .. }: &Clause) -> Option<Term> {
    // To Gloo an empty value means any.
    let named = |name: &str| match test {
        Test::Exact(text) if !text.is_empty() => json!({"name": name, "value": text}),
        _ => json!({"name": name, "value": test.to_regex(), "regex": true}),
    };
    match part {
        Part::Header(name) => Some(Term::Item("headers", named(name))),
        Part::Query(name) => Some(Term::Item("queryParameters", named(name))),
        _ => None,
    }
}

fn model(app: &App) -> Option<Reference> {
    let upstream = app.plan.routing.upstream.as_ref()?;
    let namespace = set(&upstream.namespace).unwrap_or(&app.owner.namespace).to_owned();
    Some(Reference { namespace, ..app.reference(UPSTREAM, &upstream.name) })
}

fn references(app: &App) -> Vec<Reference> {
    model(app).map(|model| vec![model, app.reference(UPSTREAM, &name(app, Side::Stable))]).unwrap_or_default()
}

fn name(app: &App, side: Side) -> String {
    let role = if side == Side::Stable { "primary" } else { "canary" };
    format!("{}-{}-{role}upstream-{}", app.owner.namespace, app.main(), app.port())
}

fn upstream(app: &App, side: Side, Backend { service, port, .. }: &Backend) -> Object {
    // While the model is missing, what was last copied from it stands.
    let model = references(app).iter().find_map(|reference| app.find(reference, "upstreamRef").ok());
    let mut spec = model.and_then(|model| model["spec"].as_object().cloned()).unwrap_or_default();
    spec.retain(|field, _| !NOT_SETTINGS.contains(&field.as_str()));
    let mut kube = json!({"serviceName": service, "serviceNamespace": app.owner.namespace, "servicePort": port});
    if let Some(selector) = app.selector {
        kube["selector"] = json!(selector.labels(side));
    }
    spec.insert("kube".to_owned(), kube);
    app.object(UPSTREAM, name(app, side), Body::copied(spec.into()))
}

fn fixtures(app: &App) -> Vec<Object> {
    let sides = [Side::Stable, Side::Candidate].into_iter().zip(app.backends(Split::AT_REST));
    sides.map(|(side, backend)| upstream(app, side, &backend)).collect()
}

fn render(app: &App, split: Split) -> Vec<Object> {
    let [stable, _] = app.sides();
    let destination = |backend: &Backend| {
        let side = if backend.service == stable { Side::Stable } else { Side::Candidate };
        let upstream = json!({"name": name(app, side), "namespace": app.owner.namespace});
        json!({"destination": {"upstream": upstream}, "weight": backend.weight})
    };
    let routes = app.lanes(split).into_iter().map(|lane| {
        let entries = lane.matches.iter().filter(|entry| !entry.clauses.is_empty());
        json!({
            "inheritablePathMatchers": true,
            "matchers": Vec::from_iter(entries.filter_map(|entry| phrased(entry, json!({}), term))),
            "routeAction": {"multi": {"destinations": Vec::from_iter(lane.backends.iter().map(destination))}},
        })
    });
    let table = app.apex(ROUTE_TABLE, json!({"routes": routes.collect::<Vec<_>>()}));
    let table = Object { sides: Some([Side::Stable, Side::Candidate].map(|side| name(app, side))), ..table };
    // The candidate's Upstream lives on, for the main Service and with the settings that it has.
    let heirs = app.backends(split).into_iter().filter(|_| split == Split::HandedBack);
    heirs.map(|main| upstream(app, Side::Candidate, &main)).chain([table]).collect()
}

/// Each Gloo installation reports under its own namespace, by name or by number.
fn objection(_: &App, _: Split, report: &Value) -> Option<Objection> {
    let mut verdicts = report["status"]["statuses"].as_object()?.values();
    let rejection = verdicts.find(|verdict| verdict["state"] == "Rejected" || verdict["state"] == 2)?;
    Some(Objection::Pending(format!("is Rejected: {}", rejection["reason"].as_str().unwrap_or("no reason was given"))))
}
