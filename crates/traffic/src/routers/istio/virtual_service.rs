//! Lanes as the routes of a VirtualService.

use serde_json::{Value, json};
use serin_api::{Clause, Match, Part, Routing, Side, SpecError, Split, Test, non_empty};

use super::{
    VIRTUAL_SERVICE,
    callers::{MESH, field, is_delegate},
    ports::{Port, by_port},
};
use crate::{
    Object, RoutedApp,
    lanes::{Backend, Lane, RenderedClause, render_match},
};

pub(super) fn validate_delegation(Routing { service, .. }: &Routing) -> Result<(), SpecError> {
    let has_its_own = [&service.hosts, &service.gateways]
        .into_iter()
        .flatten()
        .any(|list| !list.is_empty());
    if service.delegation == Some(true) && has_its_own {
        return Err(SpecError::invalid(
            "spec.service.delegation",
            "rules out spec.service.hosts and spec.service.gateways",
        ));
    }
    Ok(())
}

/// Istio ignores the caller's labels in a match that names gateways.
pub(super) fn validate_audience(routing: &Routing) -> Result<(), SpecError> {
    let names_gateways = |entry: &&Match| field(entry, "gateways").is_some();
    let is_inherited = |clause: &Clause| routing.requests.iter().any(|request| request.clauses.contains(clause));
    let mut clauses = routing
        .audience
        .iter()
        .filter(names_gateways)
        .flat_map(|entry| &entry.clauses);
    clauses
        .find(|it| matches!(it.part, Part::SourceLabel(_)) && !is_inherited(it))
        .map_or(Ok(()), |clause| {
            Err(SpecError::invalid(
                &clause.field,
                "Istio would ignore it beside the gateways of spec.service.match",
            ))
        })
}

pub(super) fn render_http_clause(clause: &Clause) -> Option<RenderedClause> {
    let test = match &clause.test {
        Test::Exact(text) => json!({"exact": text}),
        Test::Prefix(text) => json!({"prefix": text}),
        Test::Suffix(_) | Test::Regex(_) => json!({"regex": clause.test.to_regex()}),
        Test::Present => json!({}),
    };
    Some(match &clause.part {
        Part::Path => RenderedClause::Field("uri", test),
        Part::Method => RenderedClause::Field("method", test),
        Part::Scheme => RenderedClause::Field("scheme", test),
        Part::Authority => RenderedClause::Field("authority", test),
        // Istio knows headers by their lower-case names.
        Part::Header(name) => RenderedClause::Entry("headers", name.to_lowercase(), test),
        Part::WithoutHeader(name) => RenderedClause::Entry("withoutHeaders", name.to_lowercase(), test),
        Part::Query(name) => RenderedClause::Entry("queryParams", name.clone(), test),
        Part::SourceLabel(_) | Part::Other(..) => return render_connection_clause(clause),
    })
}

pub(super) fn render_tcp_clause(clause: &Clause) -> Option<RenderedClause> {
    render_connection_clause(clause).filter(|rendered| !matches!(rendered, RenderedClause::Field("ignoreUriCase", _)))
}

fn render_connection_clause(Clause { part, test, .. }: &Clause) -> Option<RenderedClause> {
    match (part, test) {
        (Part::SourceLabel(key), Test::Exact(value)) => {
            Some(RenderedClause::Entry("sourceLabels", key.clone(), json!(value)))
        }
        (Part::Other(field, value), _) => Some(RenderedClause::Field(field, value.clone())),
        _ => None,
    }
}

pub(super) fn render(
    app: &RoutedApp,
    split: Split,
    protocol: &str,
    route: fn(&RoutedApp, &Lane, Port) -> Value,
) -> Vec<Object> {
    let service = &app.routing.service;
    let lanes = app.lanes(split).into_iter().flat_map(|lane| by_port(app, lane));
    let mut spec = json!({protocol: Vec::from_iter(lanes.map(|(lane, port)| route(app, &lane, port)))});
    if !is_delegate(app) {
        let mut hosts = service.hosts.clone().unwrap_or_default();
        if !hosts.iter().any(|host| host == "*" || host == app.main()) {
            hosts.push(app.main().to_owned());
        }
        spec["hosts"] = json!(hosts);
        spec["gateways"] = service
            .gateways
            .as_ref()
            .filter(|it| !it.is_empty())
            .map_or(json!([MESH]), |it| json!(it));
    }
    vec![app.main_route(VIRTUAL_SERVICE, spec)]
}

pub(super) fn http_route(app: &RoutedApp, lane: &Lane, port: Port) -> Value {
    let routing = app.routing;
    let service = &routing.service;
    let mut route = json!({
        "match": matches(lane, |name| json!({"name": name}), render_http_clause),
        "route": destinations(lane, port),
        "timeout": non_empty(&service.timeout),
        "retries": service.retries,
        "corsPolicy": service.cors_policy,
        "headers": service.headers,
        "rewrite": service.rewrite.as_ref().map(|it| json!({"uri": non_empty(&it.uri), "authority": non_empty(&it.authority)})),
    });
    if let Some(cookie) = &lane.cookie {
        route["headers"]["response"]["add"]["Set-Cookie"] = json!(cookie);
    }
    if lane.mirrored {
        route["mirror"] = port.destination(&app.plan.binding.service_of(Side::Candidate), app.port());
        route["mirrorPercentage"] = json!(routing.mirror_share.map(|share| json!({"value": share})));
    }
    route
}

pub(super) fn tcp_route(_: &RoutedApp, lane: &Lane, port: Port) -> Value {
    json!({"match": matches(lane, |_| json!({}), render_tcp_clause), "route": destinations(lane, port)})
}

/// Empty if any alternative matches every request, since Istio refuses an empty match.
fn matches(
    lane: &Lane,
    initial: fn(&Option<String>) -> Value,
    render_clause: fn(&Clause) -> Option<RenderedClause>,
) -> Vec<Value> {
    if lane.matches.iter().any(|entry| entry.clauses.is_empty()) {
        return Vec::new();
    }
    lane.matches
        .iter()
        .filter_map(|entry| render_match(entry, initial(&entry.name), render_clause))
        .collect()
}

fn destinations(lane: &Lane, port: Port) -> Vec<Value> {
    let weighted = |backend: &Backend| {
        let headers = backend
            .cookie
            .as_ref()
            .map(|cookie| json!({"response": {"add": {"Set-Cookie": cookie}}}));
        json!({"destination": port.destination(&backend.service, backend.port), "weight": backend.weight, "headers": headers})
    };
    lane.backends.iter().map(weighted).collect()
}
