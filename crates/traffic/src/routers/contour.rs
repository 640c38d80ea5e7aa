//! Contour: an HTTPProxy, which the user's root proxy includes.

use serde_json::{Value, json};
use serin_api::{
    Capabilities, Clause, Field, Kind, Match, Objection, Part, Split, Test, items, non_empty, resources::Retries,
};

use super::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY, comma_separated};
use crate::{
    Object, RoutedApp, acceptance,
    lanes::{Backend, Lane, RenderedClause, render_match},
};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::MATCH, Field::TIMEOUT, Field::RETRIES, Field::AUDIENCE],
        validate: |routing| routing.expressible(render_clause),
        ..WEIGHTS_ONLY
    },
    kinds: &[HTTP_PROXY],
    // The backend's protocol, TLS included, and its circuit breakers.
    side_metadata: |key| key.starts_with("projectcontour.io/"),
    render,
    objection,
    ..ROUTER_DEFAULTS
};

const HTTP_PROXY: Kind = Kind::mesh("projectcontour.io", "v1", "HTTPProxy", "httpproxies");

fn render_clause(Clause { part, test, .. }: &Clause) -> Option<RenderedClause> {
    let named = |name: &str| match test {
        Test::Exact(text) if !text.is_empty() => json!({"name": name, "exact": text}),
        Test::Present => json!({"name": name, "present": true}),
        _ => json!({"name": name, "regex": test.to_regex()}),
    };
    let path = |kind: &str, text: &str| {
        text.starts_with('/')
            .then(|| RenderedClause::Field("path", json!({kind: text})))
    };
    Some(match (part, test) {
        (Part::Path, Test::Exact(text)) => path("exact", text)?,
        (Part::Path, Test::Prefix(text)) => path("prefix", text)?,
        // It is matched against the whole path, so the anchor is redundant.
        (Part::Path, Test::Regex(text)) => path("regex", text.strip_prefix('^').unwrap_or(text))?,
        (Part::Header(name), _) => RenderedClause::Item("others", json!({"header": named(name)})),
        (Part::Query(name), _) => RenderedClause::Item("others", json!({"queryParameter": named(name)})),
        _ => return None,
    })
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let lanes = app.lanes(split);
    // A route's conditions all apply, so each alternative needs a route of its own.
    let routes = lanes
        .iter()
        .flat_map(|lane| lane.matches.iter().filter_map(|entry| route(app, lane, entry)));
    let spec = json!({"ingressClassName": app.settings.ingress_class, "routes": routes.collect::<Vec<_>>()});
    vec![app.main_route(HTTP_PROXY, spec)]
}

fn route(app: &RoutedApp, lane: &Lane, entry: &Match) -> Option<Value> {
    let service = &app.routing.service;
    let conditions = render_match(entry, json!({"path": {"prefix": "/"}}), render_clause)?;
    Some(json!({
        // Contour takes the kind of a path's test from the last condition.
        "conditions": Vec::from_iter(items(&conditions["others"]).chain([&conditions["path"]])),
        "services": Vec::from_iter(lane.backends.iter().map(|backend| self::service(app, backend))),
        "timeoutPolicy": non_empty(&service.timeout).map(|timeout| json!({"response": timeout, "idle": "5m"})),
        "retryPolicy": service.retries.as_ref().map(retry_policy),
    }))
}

/// The header tells a Linkerd proxy behind Contour where the request was meant to go.
fn service(
    app: &RoutedApp,
    Backend {
        service, port, weight, ..
    }: &Backend,
) -> Value {
    let address = format!("{service}.{}.svc.cluster.local:{port}", app.owner.namespace);
    let headers = json!({"set": [{"name": "l5d-dst-override", "value": address}]});
    json!({"name": service, "port": port, "weight": weight, "requestHeadersPolicy": headers})
}

fn retry_policy(retries: &Retries) -> Value {
    let count = retries.attempts.filter(|attempts| *attempts != 0).unwrap_or(1);
    json!({"count": count, "perTryTimeout": non_empty(&retries.per_try_timeout), "retryOn": comma_separated(&retries.retry_on)})
}

fn objection(_: &RoutedApp, _: Split, report: &Value) -> Option<Objection> {
    let conditions = &report["status"]["conditions"];
    let objection = acceptance::condition(conditions, "Valid", &report["generation"])?;
    if objection == acceptance::not_yet_observed() {
        return Some(objection);
    }
    let valid = items(conditions).find(|condition| condition["type"] == "Valid")?;
    // The condition's own message says only that there are errors.
    let details = items(&valid["errors"]).filter_map(|error| error["message"].as_str());
    let objection = objection.map_message(|why| details.fold(why, |why, detail| format!("{why}: {detail}")));
    if items(&valid["errors"]).all(may_be_transient) {
        Some(Objection::Pending(objection.to_string()))
    } else {
        Some(objection)
    }
}

/// Errors that may be transient, since they are about other objects: the root proxy, a Service that Contour has yet to
/// see, or its client certificate.
fn may_be_transient(error: &Value) -> bool {
    error["type"] == "Orphaned" || error["type"] == "TLSError" || error["reason"] == "ServiceUnresolvedReference"
}
