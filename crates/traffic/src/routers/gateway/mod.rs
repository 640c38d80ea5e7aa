//! Gateway API: an HTTPRoute or a GRPCRoute. Its schema's defaults are written out, so that they do not look like
//! drift.

pub(super) mod backends;
mod controllers;
pub(super) mod load_balancers;
mod policies;
pub(super) mod status;

use std::time::Duration;

use serde_json::{Value, json};
use serin_api::{
    Capabilities, Clause, Field, Kind, Objection, Part, Routing, Side, SpecError, Split, Test, duration, non_empty,
    resources::{CorsPolicy, HeaderOperations, Rewrite, ServiceSpec},
};

use self::controllers::{Filter, can_write_filter};
use super::{
    ROUTER_DEFAULTS, Router, WEIGHTS_ONLY, existing,
    overlap::{RouteGoal, TargetGroups},
};
use crate::{
    Object, RoutedApp,
    lanes::{Backend, Lane, RenderedClause, render_match},
    replaced::ReplacedAnnotation,
};

const REPLACE_PREFIX: &str = "ReplacePrefixMatch";
const GROUP: &str = "gateway.networking.k8s.io";
pub(super) const HTTP_ROUTE: Kind = Kind {
    fallbacks: &["v1beta1"],
    ..Kind::mesh(GROUP, "v1", "HTTPRoute", "httproutes")
};
const HTTP_ROUTE_V1BETA1: Kind = Kind {
    version: "v1beta1",
    fallbacks: &["v1"],
    ..HTTP_ROUTE
};
pub(super) const GRPC_ROUTE: Kind = Kind {
    fallbacks: &["v1alpha2"],
    ..Kind::mesh(GROUP, "v1", "GRPCRoute", "grpcroutes")
};

/// The spec fields that every kind of route honours, followed by the given ones.
macro_rules! reads {
    ($($field:ident),*) => {
        &[
            Field::HOSTS,
            Field::MATCH,
            Field::HEADERS,
            Field::PERMANENT_MIRROR,
            Field::AUDIENCE,
            Field::MIRROR,
            Field::MIRROR_WEIGHT,
            Field::AFFINITY,
            $(Field::$field),*
        ]
    };
}

pub(super) const V1: Router = Router {
    capabilities: Capabilities {
        reads: reads![REWRITE, TIMEOUT, BACKEND_TIMEOUT, CORS, PRIMARY_COOKIE],
        needs: Some(Field::GATEWAY_REFS),
        validate: validate_http,
        ..WEIGHTS_ONLY
    },
    kinds: &[HTTP_ROUTE],
    references: |app| {
        app.router
            .kinds
            .iter()
            .map(|kind| app.reference(*kind, app.main()))
            .collect()
    },
    lookups: |app| [backends::lookups(app), existing::lookups(app)].concat(),
    lookup_keys: &policies::KEYS,
    validate_references: |app| controllers::validate(app).and(backends::validate(app)),
    side_metadata: backends::is_read_on_a_service,
    side_objects: backends::side_objects,
    render: |app, split| render(app, split, HTTP_ROUTE, &HTTP),
    objection: |app, split, report| objection(app, split, report, |_, _| false),
    lag: load_balancers::lag,
    next_overlap_change: |app, split| {
        target_groups(app, split)
            .and_then(TargetGroups::until)
            .or(existing::next_overlap_change(app, split))
    },
    ..ROUTER_DEFAULTS
};

pub(super) const V1BETA1: Router = Router {
    capabilities: Capabilities {
        reads: reads![REWRITE],
        ..V1.capabilities
    },
    kinds: &[HTTP_ROUTE_V1BETA1],
    render: |app, split| render(app, split, HTTP_ROUTE_V1BETA1, &HTTP),
    ..V1
};

pub(super) const GRPC: Router = Router {
    capabilities: Capabilities {
        reads: reads![PRIMARY_COOKIE],
        validate: |routing| routing.expressible(render_grpc_clause),
        ..V1.capabilities
    },
    kinds: &[GRPC_ROUTE],
    render: |app, split| render(app, split, GRPC_ROUTE, &GRPC_CALLS),
    ..V1
};

/// How one kind of route writes a match.
struct MatchSyntax {
    match_all: fn() -> Value,
    render_clause: fn(&Clause) -> Option<RenderedClause>,
}

const HTTP: MatchSyntax = MatchSyntax {
    match_all: || json!({"path": {"type": "PathPrefix", "value": "/"}}),
    render_clause: render_http_clause,
};
const GRPC_CALLS: MatchSyntax = MatchSyntax {
    match_all: || json!({}),
    render_clause: render_grpc_clause,
};

fn validate_http(routing: &Routing) -> Result<(), SpecError> {
    Routing::duration("timeout", &routing.service.timeout)?;
    Routing::duration("backendTimeout", &routing.service.backend_timeout)?;
    routing.expressible(render_http_clause)
}

fn render_http_clause(Clause { part, test, .. }: &Clause) -> Option<RenderedClause> {
    let path = |kind: &str, value: &str| RenderedClause::Field("path", json!({"type": kind, "value": value}));
    Some(match (part, test) {
        (Part::Path, Test::Exact(text)) => path("Exact", text),
        (Part::Path, Test::Prefix(text)) => path("PathPrefix", text),
        (Part::Path, Test::Regex(text)) => path("RegularExpression", text),
        (Part::Method, Test::Exact(method)) => RenderedClause::Field("method", json!(method)),
        (Part::Header(name), _) => RenderedClause::Item("headers", named_test(name, test)),
        (Part::Query(name), _) => RenderedClause::Item("queryParams", named_test(name, test)),
        _ => return None,
    })
}

/// A gRPC call's path is `/service/method`.
fn render_grpc_clause(Clause { part, test, .. }: &Clause) -> Option<RenderedClause> {
    let (service, method) = match (part, test) {
        (Part::Header(name), _) => return Some(RenderedClause::Item("headers", named_test(name, test))),
        (Part::Path, Test::Prefix(path)) if path == "/" => return Some(RenderedClause::Field("method", Value::Null)),
        (Part::Path, Test::Prefix(path)) => (path.strip_prefix('/')?.strip_suffix('/')?, None),
        (Part::Path, Test::Exact(path)) => path.strip_prefix('/')?.split_once('/').map(|(a, b)| (a, Some(b)))?,
        _ => return None,
    };
    let are_names = [service]
        .into_iter()
        .chain(method)
        .all(|name| !name.is_empty() && !name.contains('/'));
    are_names.then(|| RenderedClause::Field("method", json!({"type": "Exact", "service": service, "method": method})))
}

pub(super) fn named_test(name: &str, test: &Test) -> Value {
    match test {
        Test::Exact(text) if !text.is_empty() => json!({"name": name, "type": "Exact", "value": text}),
        _ => json!({"name": name, "type": "RegularExpression", "value": test.to_regex()}),
    }
}

/// A controller's objection to the route, or the copy of a policy, in `report`.
pub(super) fn objection(
    app: &RoutedApp,
    split: Split,
    report: &Value,
    is_ignored: impl Fn(&status::Flaw, &Value) -> bool,
) -> Option<Objection> {
    let to_policy = if split.exposes_candidate() {
        status::objection_to_policy(report)
    } else {
        None
    };
    status::objection(app, report, is_ignored).or(to_policy)
}

/// The route leads to the sides only if the load balancer can reach them. Otherwise its other routes would fail too.
fn goal(app: &RoutedApp, split: Split) -> RouteGoal {
    if load_balancers::validate(app).is_ok() {
        RouteGoal::Split(split)
    } else {
        RouteGoal::Main(split)
    }
}

fn target_groups(app: &RoutedApp, split: Split) -> Option<TargetGroups> {
    let (_, route) = app.found.first()?;
    load_balancers::target_groups(app, route.as_ref().ok()?, goal(app, split))
}

fn render(app: &RoutedApp, split: Split, kind: Kind, syntax: &MatchSyntax) -> Vec<Object> {
    let route = match target_groups(app, split) {
        None => app.main_route(kind, spec(app, split, None, syntax)),
        Some(groups) => {
            let mut replaced = ReplacedAnnotation::default();
            groups.annotate(&mut replaced);
            let spec = spec(app, goal(app, split).split_at(groups), Some(groups), syntax);
            replaced.stored_on(app, app.main_route(kind, spec))
        }
    };
    [route].into_iter().chain(existing::render_all(app, split)).collect()
}

fn spec(app: &RoutedApp, split: Split, groups: Option<TargetGroups>, syntax: &MatchSyntax) -> Value {
    let service = &app.routing.service;
    let parents = service.gateway_refs.iter().flatten().map(|parent| {
        let mut reference = json!(parent);
        // Every mesh knows the core group by its empty name, and Istio by no other.
        reference["group"] =
            json!(
                parent
                    .group
                    .as_deref()
                    .map_or(GROUP, |group| if group == "core" { "" } else { group })
            );
        reference["kind"] = json!(parent.kind.as_deref().unwrap_or("Gateway"));
        reference
    });
    let rules = app
        .lanes(split)
        .into_iter()
        .flat_map(|lane| as_rules(service, lane))
        .map(|lane| {
            let matches = lane
                .matches
                .iter()
                .filter_map(|entry| render_match(entry, (syntax.match_all)(), syntax.render_clause));
            let backends = lane.backends.iter().map(|it| backend(app, it)).collect();
            json!({
                "matches": matches.collect::<Vec<_>>(),
                "backendRefs": load_balancers::overlapped(app, backends, groups),
                "filters": filters(app, &lane),
                "timeouts": timeouts(service),
            })
        });
    json!({"parentRefs": parents.collect::<Vec<_>>(), "hostnames": service.hosts, "rules": rules.collect::<Vec<_>>()})
}

/// A rule that replaces a prefix may have only one match.
fn as_rules(service: &ServiceSpec, lane: Lane) -> Vec<Lane> {
    if service
        .rewrite
        .as_ref()
        .is_none_or(|rewrite| rewrite.r#type.as_deref() != Some(REPLACE_PREFIX))
    {
        return vec![lane];
    }
    lane.matches
        .iter()
        .map(|entry| Lane {
            matches: vec![entry.clone()],
            ..lane.clone()
        })
        .collect()
}

fn service_ref(name: &str, port: u64) -> Value {
    json!({"group": "", "kind": "Service", "name": name, "port": port})
}

fn backend(app: &RoutedApp, backend: &Backend) -> Value {
    let mut reference = service_ref(&backend.service, backend.port);
    reference["weight"] = json!(backend.weight);
    if can_write_filter(app, Filter::OnBackend) {
        reference["filters"] = response_headers(None, &backend.cookie).into_iter().collect();
    }
    reference
}

fn filters(app: &RoutedApp, lane: &Lane) -> Vec<Value> {
    let routing = app.routing;
    let headers = routing.service.headers.clone().unwrap_or_default();
    let mirror = |settings: Value| json!({"type": "RequestMirror", "requestMirror": settings});
    let permanent = routing
        .service
        .mirror
        .iter()
        .flatten()
        .filter_map(|it| it.backend_ref.as_ref())
        .map(|backend| {
            let mut reference = json!(backend);
            reference["group"] = json!(backend.group.as_deref().unwrap_or(""));
            reference["kind"] = json!(backend.kind.as_deref().unwrap_or("Service"));
            mirror(json!({"backendRef": reference}))
        });
    let candidate = service_ref(&app.plan.binding.service_of(Side::Candidate), app.port());
    let request = header_changes(headers.request.as_ref(), &None)
        .map(|changes| json!({"type": "RequestHeaderModifier", "requestHeaderModifier": changes}));
    let release = lane
        .mirrored
        .then(|| mirror(json!({"backendRef": candidate, "percent": routing.mirror_share})));

    let mut filters = Vec::from_iter(request);
    if can_write_filter(app, Filter::ResponseHeaders) {
        filters.extend(response_headers(headers.response.as_ref(), &lane.cookie));
    }
    filters.extend(routing.service.rewrite.as_ref().and_then(rewrite));
    let can_mirror = can_write_filter(app, Filter::Mirror);
    if can_mirror {
        filters.extend(permanent);
    }
    filters.extend(routing.service.cors_policy.as_ref().map(cors));
    if can_mirror {
        filters.extend(release);
    }
    filters
}

/// The cookie shares a filter with the user's changes, since a rule may have only one.
fn response_headers(changes: Option<&HeaderOperations>, cookie: &Option<String>) -> Option<Value> {
    Some(json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": header_changes(changes, cookie)?}))
}

fn header_changes(changes: Option<&HeaderOperations>, cookie: &Option<String>) -> Option<Value> {
    let HeaderOperations { add, remove, set } = changes.cloned().unwrap_or_default();
    let mut add = add.unwrap_or_default();
    add.extend(cookie.clone().map(|cookie| ("Set-Cookie".to_owned(), cookie)));
    let [add, set] = [add, set.unwrap_or_default()].map(|values| {
        Vec::from_iter(
            values
                .into_iter()
                .map(|(name, value)| json!({"name": name, "value": value})),
        )
    });
    let remove = remove.unwrap_or_default();
    (add.len() + set.len() + remove.len() > 0).then(|| json!({"add": add, "set": set, "remove": remove}))
}

fn rewrite(rewrite: &Rewrite) -> Option<Value> {
    let path = non_empty(&rewrite.uri).map(|uri| match rewrite.r#type.as_deref() {
        Some(REPLACE_PREFIX) => json!({"type": REPLACE_PREFIX, "replacePrefixMatch": uri}),
        _ => json!({"type": "ReplaceFullPath", "replaceFullPath": uri}),
    });
    let hostname = non_empty(&rewrite.authority);
    (path.is_some() || hostname.is_some())
        .then(|| json!({"type": "URLRewrite", "urlRewrite": {"hostname": hostname, "path": path}}))
}

fn cors(policy: &CorsPolicy) -> Value {
    const DEFAULT_MAX_AGE: u64 = 5;
    let max_age = non_empty(&policy.max_age)
        .and_then(|text| duration::parse(text).ok())
        .map(|age| age.as_secs());
    json!({"type": "CORS", "cors": {
        "allowOrigins": policy.allow_origin,
        "allowMethods": policy.allow_methods,
        "allowHeaders": policy.allow_headers,
        "exposeHeaders": policy.expose_headers,
        "allowCredentials": policy.allow_credentials.filter(|allowed| *allowed),
        "maxAge": max_age.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_MAX_AGE),
    }})
}

fn timeouts(service: &ServiceSpec) -> Option<Value> {
    let [request, backend] = [&service.timeout, &service.backend_timeout].map(|text| non_empty(text).and_then(timeout));
    (request.is_some() || backend.is_some()).then(|| json!({"request": request, "backendRequest": backend}))
}

/// Gateway API has no fractions, nothing below a millisecond, and no number over five digits.
fn timeout(text: &str) -> Option<String> {
    let fits = text.bytes().all(|byte| byte.is_ascii_digit() || b"hms".contains(&byte))
        && text.ends_with(['h', 'm', 's'])
        && text.split(['h', 'm', 's']).all(|number| number.len() <= 5);
    let spelled = |span: Duration| {
        format!(
            "{}h{}s{}ms",
            span.as_secs() / 3600,
            span.as_secs() % 3600,
            span.subsec_millis()
        )
    };
    if fits {
        Some(text.to_owned())
    } else {
        duration::parse(text).ok().map(spelled)
    }
}
