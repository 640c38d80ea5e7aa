//! AWS App Mesh: a VirtualNode for each side, and a VirtualRouter behind a VirtualService for the main Service and for
//! the candidate alone.

use std::time::Duration;

use serde_json::{Map, Value, json};
use serin_api::{
    Capabilities, Clause, Field, Kind, Metadata, Objection, Part, Percent, Routing, Side, SpecError, Split, Test,
    label_map, non_empty,
};

use super::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY, comma_separated};
use crate::{
    Lookup, Object, RoutedApp, acceptance,
    lanes::{Backend, Lane, RenderedClause, render_match},
    object::{Body, without_nulls_or_empty_lists},
    services,
};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        reads: &[
            Field::BACKENDS,
            Field::HOSTS,
            Field::MATCH,
            Field::TIMEOUT,
            Field::RETRIES,
            Field::AUDIENCE,
        ],
        validate,
        ..WEIGHTS_ONLY
    },
    kinds: &[VIRTUAL_SERVICE, VIRTUAL_ROUTER, VIRTUAL_NODE],
    references: |app| vec![app.reference(VIRTUAL_NODE, &app.plan.binding.service_of(Side::Candidate))],
    lookups: |app| Vec::from_iter(node_key(app).map(|key| Lookup::new(VIRTUAL_NODE, key))),
    lookup_keys: &[(VIRTUAL_NODE, node_keys)],
    validate_references: validate_nodes,
    side_objects,
    render,
    objection,
    ..ROUTER_DEFAULTS
};

/// On a Canary, `enabled` makes its proxies log requests.
pub(super) const ACCESS_LOG: &str = "appmesh.flagger.app/accesslog";

const VIRTUAL_NODE: Kind = Kind::mesh("appmesh.k8s.aws", "v1beta2", "VirtualNode", "virtualnodes");
const VIRTUAL_ROUTER: Kind = Kind {
    name: "VirtualRouter",
    plural: "virtualrouters",
    ..VIRTUAL_NODE
};
const VIRTUAL_SERVICE: Kind = Kind {
    name: "VirtualService",
    plural: "virtualservices",
    ..VIRTUAL_NODE
};

const DEFAULT_PER_TRY_TIMEOUT: Duration = Duration::from_millis(250);

fn validate(routing: &Routing) -> Result<(), SpecError> {
    Routing::duration("timeout", &routing.service.timeout)?;
    Routing::duration(
        "retries.perTryTimeout",
        &routing.service.retries.clone().unwrap_or_default().per_try_timeout,
    )?;
    routing.expressible(render_clause)
}

/// A node is found by each label that it selects.
fn node_keys(node: &Value) -> Vec<String> {
    label_map(&node["spec"]["podSelector"]["matchLabels"])
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect()
}

fn node_key(app: &RoutedApp) -> Option<String> {
    app.selector
        .map(|selector| format!("{}={}", selector.key, selector.value))
}

/// App Mesh's webhook refuses a pod that two nodes select.
fn validate_nodes(app: &RoutedApp) -> Result<(), String> {
    let Some((selector, key)) = app.selector.zip(node_key(app)) else {
        return Ok(());
    };
    let ours = app.plan.binding.service_of(Side::Candidate);
    let labels = selector.labels(Side::Candidate);
    let overlaps = |node: &Value| {
        let selected = label_map(&node["spec"]["podSelector"]["matchLabels"]);
        selected
            .iter()
            .all(|(key, value)| labels.get(key).is_none_or(|ours| ours == value))
    };
    match app
        .looked_up(VIRTUAL_NODE, &key)
        .iter()
        .find(|(name, node)| *name != ours && overlaps(node))
    {
        Some((name, _)) => Err(format!(
            "VirtualNode {name} selects the target's pods, and App Mesh refuses a pod that two select; name it {ours}"
        )),
        None => Ok(()),
    }
}

fn render_clause(Clause { part, test, .. }: &Clause) -> Option<RenderedClause> {
    let header_test = match test {
        Test::Exact(text) if !text.is_empty() => json!({"exact": text}),
        Test::Prefix(text) if !text.is_empty() => json!({"prefix": text}),
        Test::Suffix(text) if !text.is_empty() => json!({"suffix": text}),
        _ => json!({"regex": test.to_regex()}),
    };
    Some(match (part, test) {
        (Part::Path, Test::Prefix(text)) => RenderedClause::Field("prefix", json!(text)),
        (Part::Path, Test::Exact(_) | Test::Regex(_)) => RenderedClause::Field("path", header_test),
        (Part::Method, Test::Exact(text)) => RenderedClause::Field("method", json!(text)),
        (Part::Scheme, Test::Exact(text)) => RenderedClause::Field("scheme", json!(text)),
        (Part::Header(name), _) => RenderedClause::Item("headers", json!({"name": name, "match": header_test})),
        (Part::Query(name), Test::Exact(text)) if !text.is_empty() => {
            RenderedClause::Item("queryParameters", json!({"name": name, "match": {"exact": text}}))
        }
        _ => return None,
    })
}

fn object(app: &RoutedApp, kind: Kind, name: &str, spec: Value) -> Object {
    app.object(
        kind,
        name,
        Body::Route {
            spec: without_nulls_or_empty_lists(spec),
            controller_fields: &["awsName", "meshRef"],
            at_creation: Map::new(),
        },
    )
}

fn side_objects(app: &RoutedApp) -> Vec<Object> {
    let [stable, candidate] = app.sides();
    let alone = Lane {
        backends: vec![all_to(app, &candidate)],
        ..app.lanes(Split::HandedBack).remove(0)
    };
    vec![
        node(app, Side::Stable, &stable),
        node(app, Side::Candidate, &candidate),
        router(app, &candidate, &[alone]),
        service(app, &candidate),
        // A node is not made until its backends exist, and two Canaries may be each other's.
        main_service(app),
    ]
}

fn main_service(app: &RoutedApp) -> Object {
    service(app, app.main()).with_metadata(gateway_annotations(app))
}

fn all_to(app: &RoutedApp, node: &str) -> Backend {
    Backend {
        service: node.to_owned(),
        port: app.port(),
        weight: Percent::ALL,
        cookie: None,
    }
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let mut lanes = app.lanes(split);
    let mut objects = Vec::new();
    // The target's proxies belong to the candidate's node, so that node is kept, at the main Service's address.
    if split == Split::HandedBack {
        lanes[0].backends = vec![all_to(app, &app.plan.binding.service_of(Side::Candidate))];
        objects.extend([node(app, Side::Candidate, app.main()), main_service(app)]);
    }
    objects.push(router(app, app.main(), &lanes));
    objects
}

fn port_mapping(app: &RoutedApp) -> Value {
    let port = &app.plan.service.port;
    let protocol = if port.name.as_deref().is_some_and(|name| name.contains("grpc")) {
        "grpc"
    } else {
        "http"
    };
    let target = services::main_port_of(app, Side::Stable)["targetPort"].as_u64();
    json!({"port": target.unwrap_or(app.port()), "protocol": protocol})
}

fn millis(span: Duration) -> Value {
    json!({"unit": "ms", "value": u64::try_from(span.as_millis()).unwrap_or(u64::MAX)})
}

fn parse_duration(text: &Option<String>) -> Option<Duration> {
    serin_api::duration::parse(non_empty(text)?).ok()
}

fn timeout(app: &RoutedApp) -> Option<Value> {
    parse_duration(&app.routing.service.timeout).map(|timeout| json!({"perRequest": millis(timeout)}))
}

fn node(app: &RoutedApp, side: Side, service: &str) -> Object {
    let name = app.plan.binding.service_of(side);
    let is_new = || app.find(&app.reference(VIRTUAL_NODE, &name), "service").is_err();
    if side == Side::Candidate && is_new() && validate_nodes(app).is_err() {
        return app.object(VIRTUAL_NODE, name, Body::Absent);
    }
    let backends = app
        .routing
        .service
        .backends
        .iter()
        .flatten()
        .map(|name| match name.starts_with("arn:aws") {
            true => json!({"virtualService": {"virtualServiceARN": name}}),
            false => json!({"virtualService": {"virtualServiceRef": {"name": name}}}),
        });
    let logs = app.annotations[ACCESS_LOG] == "enabled";
    let spec = json!({
        "podSelector": app.selector.map(|selector| json!({"matchLabels": selector.labels(side)})),
        "listeners": [{"portMapping": port_mapping(app), "timeout": timeout(app).map(|timeout| json!({"http": timeout}))}],
        "serviceDiscovery": {"dns": {"hostname": format!("{service}.{}.svc.cluster.local.", app.owner.namespace)}},
        "backends": backends.collect::<Vec<_>>(),
        "logging": logs.then(|| json!({"accessLog": {"file": {"path": "/dev/stdout"}}})),
    });
    object(app, VIRTUAL_NODE, &name, spec).with_metadata(app.plan.service.apex.clone())
}

/// Each alternative of a lane is a route of its own.
fn router(app: &RoutedApp, name: &str, lanes: &[Lane]) -> Object {
    let mut routes = Vec::new();
    for (lane, (letter, priority)) in lanes.iter().zip([("-a", 10), ("-b", 20)]) {
        let (letter, priority) = if lanes.len() > 1 {
            (letter, Some(priority))
        } else {
            ("", None)
        };
        for (index, entry) in lane.matches.iter().enumerate() {
            let Some(mut conditions) = render_match(entry, json!({}), render_clause) else {
                continue;
            };
            if conditions["path"].is_null() && conditions["prefix"].is_null() {
                conditions["prefix"] = json!("/");
            }
            let number = if index == 0 {
                String::new()
            } else {
                format!("-{}", index + 1)
            };
            let route = http_route(app, lane, conditions);
            routes.push(json!({"name": format!("{name}{letter}{number}"), "priority": priority, "httpRoute": route}));
        }
    }
    object(
        app,
        VIRTUAL_ROUTER,
        name,
        json!({"listeners": [{"portMapping": port_mapping(app)}], "routes": routes}),
    )
}

fn http_route(app: &RoutedApp, lane: &Lane, conditions: Value) -> Value {
    let targets = lane
        .backends
        .iter()
        .rev()
        .map(|it| json!({"virtualNodeRef": {"name": it.service}, "weight": it.weight}));
    let retries = app.routing.service.retries.as_ref().map(|retries| {
        let events = Some(comma_separated(&retries.retry_on)).filter(|events| !events.is_empty());
        json!({
            "maxRetries": retries.attempts.filter(|attempts| *attempts > 0).unwrap_or(1),
            "perRetryTimeout": millis(parse_duration(&retries.per_try_timeout).unwrap_or(DEFAULT_PER_TRY_TIMEOUT)),
            "httpRetryEvents": events.unwrap_or(vec!["gateway-error"]),
        })
    });
    json!({
        "match": conditions,
        "action": {"weightedTargets": targets.collect::<Vec<_>>()},
        "retryPolicy": retries,
        "timeout": timeout(app),
    })
}

fn service(app: &RoutedApp, name: &str) -> Object {
    object(
        app,
        VIRTUAL_SERVICE,
        name,
        json!({"provider": {"virtualRouter": {"virtualRouterRef": {"name": name}}}}),
    )
}

/// Read by the gateway that exposes a mesh's services.
fn gateway_annotations(app: &RoutedApp) -> Metadata {
    let service = &app.routing.service;
    let Some(hosts) = service.hosts.as_ref().filter(|hosts| !hosts.is_empty()) else {
        return Metadata::default();
    };
    let attempts = service
        .retries
        .as_ref()
        .and_then(|retries| retries.attempts)
        .filter(|attempts| *attempts > 0);
    let annotations = [
        ("expose", Some("true".to_owned())),
        ("domain", Some(hosts.iter().map(|host| format!("{host},")).collect())),
        ("timeout", non_empty(&service.timeout).map(str::to_owned)),
        ("retries", attempts.map(|attempts| attempts.to_string())),
    ];
    let annotations = annotations
        .into_iter()
        .filter_map(|(key, value)| Some((format!("gateway.appmesh.k8s.aws/{key}"), value?)));
    Metadata {
        annotations: annotations.collect(),
        ..Metadata::default()
    }
}

/// Its controller reports an error only as an Event, and then does not advance `observedGeneration`. Its conditions
/// give the state of the object at AWS, and do not say whether a route was accepted.
fn objection(_: &RoutedApp, _: Split, report: &Value) -> Option<Objection> {
    let (status, generation) = (&report["status"], &report["generation"]);
    if acceptance::is_older_generation(&status["observedGeneration"], generation) {
        return Some(acceptance::not_yet_observed());
    }
    let kinds = ["VirtualRouterActive", "VirtualNodeActive", "VirtualServiceActive"];
    let inactive = kinds
        .into_iter()
        .find_map(|kind| acceptance::condition(&status["conditions"], kind, generation))?;
    Some(Objection::Pending(inactive.to_string()))
}
