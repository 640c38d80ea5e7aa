//! Routes that the user owns. Between releases they are as the user wrote them, and lead to the main Service. During
//! one, each backend that is the main Service becomes a pair, with one half for each side.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{
    Capabilities, Field, Kind, Objection, Percent, Side, Split, UsersRoute, go_json, items, items_mut,
    resources::RouteKind,
};

use super::{
    ROUTER_DEFAULTS, Router, WEIGHTS_ONLY,
    gateway::{self, load_balancers},
    istio,
    overlap::{RouteGoal, ServingGroups, TargetGroups},
};
use crate::{
    Lookup, Object, Reference, RoutedApp,
    object::Body,
    replaced::{ReplacedAnnotation, digest},
    services::sides_have_port,
};

pub(super) const GATEWAY: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::EXISTING_ROUTES],
        route_kinds: &GATEWAY_KINDS,
        ..WEIGHTS_ONLY
    },
    references: |app| app.routing.routes.iter().map(|route| reference(app, route)).collect(),
    validate_references: |app| {
        app.routing
            .routes
            .iter()
            .try_for_each(|route| validate(app, route))
            .and(gateway::backends::validate(app))
    },
    render: render_all,
    lookups: |app| [gateway::backends::lookups(app), lookups(app)].concat(),
    lookup_keys: &[
        (gateway::HTTP_ROUTE, ReplacedAnnotation::keys),
        (gateway::GRPC_ROUTE, ReplacedAnnotation::keys),
        (gateway::HTTP_ROUTE, load_balancers::backend_keys),
        (gateway::GRPC_ROUTE, load_balancers::backend_keys),
    ],
    side_metadata: gateway::backends::is_read_on_a_service,
    side_objects: gateway::backends::side_objects,
    objection,
    lag: load_balancers::lag,
    next_overlap_change,
    edits_users_objects: true,
    ..ROUTER_DEFAULTS
};

pub(super) const ISTIO: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::EXISTING_ROUTES, Field::TRAFFIC_POLICY],
        route_kinds: &[RouteKind::VirtualService],
        ..WEIGHTS_ONLY
    },
    kinds: istio::HTTP.kinds,
    lookups: istio::HTTP.lookups,
    lookup_keys: istio::HTTP.lookup_keys,
    side_metadata: istio::HTTP.side_metadata,
    validate_references: |app| (GATEWAY.validate_references)(app).and((istio::HTTP.validate_references)(app)),
    side_objects: istio::HTTP.side_objects,
    objection: istio::objection_to_users,
    lag: istio::HTTP.lag,
    ..GATEWAY
};

/// A key in a split route's [`ReplacedAnnotation`]: the conditions that reported a flaw before it was split.
const FLAWS: &str = "flaws";

/// Gateway API's limit.
const MAX_WEIGHT: u64 = 1_000_000;

/// Where one kind of route has its rules and backends. `service` and `port` are JSON pointers into a backend.
pub(crate) struct RouteSchema {
    kind: Kind,
    pub rule_lists: &'static [&'static str],
    pub backends: &'static str,
    pub service: &'static str,
    port: &'static str,
    /// A backend's weight if it has none.
    default_weight: u64,
}

impl RouteSchema {
    pub fn of(kind: RouteKind) -> Self {
        let gateway = |kind| Self {
            kind,
            rule_lists: &["rules"],
            backends: "backendRefs",
            service: "/name",
            port: "/port",
            default_weight: 1,
        };
        match kind {
            RouteKind::HttpRoute => gateway(gateway::HTTP_ROUTE),
            RouteKind::GrpcRoute => gateway(gateway::GRPC_ROUTE),
            RouteKind::VirtualService => Self {
                kind: istio::VIRTUAL_SERVICE,
                rule_lists: &["http", "tcp", "tls"],
                backends: "route",
                service: "/destination/host",
                port: "/destination/port/number",
                default_weight: 0,
            },
        }
    }

    /// What follows the name, if `backend` is the Service `name` of the Canary's namespace. Istio's may be a full host.
    fn domain<'a>(&self, app: &RoutedApp, backend: &'a Value, name: &str) -> Option<&'a str> {
        let namespace = app.owner.namespace.as_str();
        let is = |field: &str, value: &str| backend[field].is_null() || backend[field] == value;
        let domain = backend.pointer(self.service)?.as_str()?.strip_prefix(name)?;
        let is_ours = match domain
            .strip_prefix('.')
            .and_then(|domain| domain.strip_prefix(namespace))
        {
            Some(rest) => rest.is_empty() || rest == ".svc" || rest.starts_with(".svc."),
            None => domain.is_empty(),
        };
        (is_ours && is("kind", "Service") && is("group", "") && is("namespace", namespace)).then_some(domain)
    }

    /// `backend`, leading to `to` if it led to `from`.
    fn redirected(&self, app: &RoutedApp, backend: &Value, from: &str, to: &str) -> Option<Value> {
        let name = format!("{to}{}", self.domain(app, backend, from)?);
        let mut redirected = backend.clone();
        *redirected.pointer_mut(self.service)? = json!(name);
        Some(redirected)
    }

    fn weight(&self, backend: &Value) -> u64 {
        backend["weight"]
            .as_u64()
            .unwrap_or(self.default_weight)
            .min(MAX_WEIGHT.pow(2))
    }

    /// Each distinct backend, as text and without its weight, and its weight in the lowest terms.
    pub fn proportions(&self, backends: &[Value]) -> BTreeMap<String, u64> {
        // To Istio a lone destination gets everything, whatever its weight.
        let takes_all = backends.len() == 1 && self.kind == istio::VIRTUAL_SERVICE;
        let mut weights = BTreeMap::<String, u64>::new();
        for backend in backends {
            let mut fields = backend.as_object().cloned().unwrap_or_default();
            fields.remove("weight");
            let weight = weights.entry(go_json(&fields.into())).or_default();
            *weight = weight.saturating_add(if takes_all { 1 } else { self.weight(backend) });
        }
        let unit = weights.values().copied().fold(0, greatest_common_divisor).max(1);
        weights
            .into_iter()
            .map(|(backend, weight)| (backend, weight / unit))
            .collect()
    }

    /// `backends` with each pair made one backend again, or `None` if there is no pair. A backend that names one side
    /// without the other is the user's own.
    fn joined(&self, app: &RoutedApp, backends: &[Value]) -> Option<Vec<Value>> {
        let [stable, candidate] = app.sides();
        let mut joined = backends.to_vec();
        let pair = |backends: &[Value]| {
            backends.iter().enumerate().find_map(|(at, first)| {
                let main = self.redirected(app, first, &stable, app.main())?;
                let is_candidate_half = |it: &Value| {
                    self.domain(app, it, &candidate).is_some() && it.pointer(self.port) == first.pointer(self.port)
                };
                Some((at, backends.iter().position(is_candidate_half)?, main))
            })
        };
        while let Some((at, candidate_at, mut main)) = pair(&joined) {
            main["weight"] = json!(self.weight(&joined[at]) + self.weight(&joined[candidate_at]));
            joined[at] = main;
            joined.remove(candidate_at);
        }
        (joined.len() < backends.len()).then_some(joined)
    }

    /// `backends` with the main Service made a pair. The others keep their part of the whole.
    fn split_backends(&self, app: &RoutedApp, backends: &[Value], share: Percent, max_weight: u64) -> Vec<Value> {
        // To Istio a lone destination gets everything, whatever its weight.
        let takes_all = backends.len() == 1 && self.kind == istio::VIRTUAL_SERVICE;
        let weights: Vec<_> = backends
            .iter()
            .map(|it| if takes_all { 1 } else { self.weight(it) })
            .collect();
        let unit = weights.iter().copied().fold(0, greatest_common_divisor).max(1);
        let total: u64 = weights.iter().map(|weight| weight / unit).sum();
        // Scale by 100, so that every percentage is exact, or by less if the total would exceed the limit.
        let scale = (max_weight / total.max(1)).clamp(1, 100);
        let mut split_backends = Vec::new();
        for (backend, weight) in backends.iter().zip(weights) {
            let weight = weight / unit * scale;
            let candidates = (weight * u64::from(share.get())).div_ceil(100);
            let halves = app.sides().map(|side| self.redirected(app, backend, app.main(), &side));
            let weighed = match halves {
                [Some(stable), Some(candidate)] => vec![(stable, weight - candidates), (candidate, candidates)],
                _ => vec![(backend.clone(), weight)],
            };
            split_backends.extend(weighed.into_iter().map(|(mut backend, weight)| {
                backend["weight"] = json!(weight);
                backend
            }));
        }
        split_backends
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

fn reference(app: &RoutedApp, route: &UsersRoute) -> Reference {
    app.reference(RouteSchema::of(route.kind).kind, &route.name)
}

fn is_chosen(route: &UsersRoute, rule: &Value) -> bool {
    route.rules.is_empty() || route.rules.iter().any(|name| rule["name"] == **name)
}

fn validate(app: &RoutedApp, route: &UsersRoute) -> Result<(), String> {
    let schema = RouteSchema::of(route.kind);
    let main = app.main();
    let spec = &app.find(&reference(app, route), "existingRoutes")?["spec"];
    let problem = |problem: String| {
        Err(format!(
            "{} {}, named in spec.existingRoutes, {problem}",
            route.kind, route.name
        ))
    };
    let mut ours = Vec::new();
    for rule in schema
        .rule_lists
        .iter()
        .flat_map(|list| items(&spec[list]))
        .filter(|rule| is_chosen(route, rule))
    {
        let backends: Vec<_> = items(&rule[schema.backends]).cloned().collect();
        let backends = schema.joined(app, &backends).unwrap_or(backends).into_iter();
        ours.extend(
            backends
                .filter(|it| schema.domain(app, it, main).is_some())
                .map(|it| (&rule["name"], it)),
        );
    }
    if let Some(name) = route
        .rules
        .iter()
        .find(|name| !ours.iter().any(|(rule, _)| *rule == *name))
    {
        return problem(format!("has no rule {name:?} that leads to Service {main}"));
    }
    if ours.is_empty() {
        return problem(format!("has no rule that leads to Service {main}"));
    }
    if ours
        .iter()
        .any(|(_, backend)| !backend["destination"]["subset"].is_null())
    {
        return problem(format!("leads to a subset of {main}, which the two sides do not have"));
    }
    let mut ports = ours
        .iter()
        .filter_map(|(_, backend)| backend.pointer(schema.port)?.as_u64());
    match ports.find(|port| !sides_have_port(app, *port)) {
        Some(port) => problem(format!(
            "uses port {port}, which is not spec.service.port; see spec.service.portDiscovery"
        )),
        None => Ok(()),
    }
}

const GATEWAY_KINDS: [RouteKind; 2] = [RouteKind::HttpRoute, RouteKind::GrpcRoute];

pub(crate) fn gateway_kind(kind: RouteKind) -> Option<Kind> {
    GATEWAY_KINDS.contains(&kind).then(|| RouteSchema::of(kind).kind)
}

/// The rules of a route of `kind` that lead to the main Service, and that the Canary would not split.
pub(super) fn unsplit_rules<'a>(app: &RoutedApp, kind: Kind, name: &str, route: &'a Value) -> Vec<&'a Value> {
    let named = app
        .routing
        .routes
        .iter()
        .find(|it| gateway_kind(it.kind) == Some(kind) && it.name == name);
    let schema = RouteSchema::of(RouteKind::HttpRoute);
    let leads_to_main =
        |rule: &&Value| items(&rule[schema.backends]).any(|it| schema.domain(app, it, app.main()).is_some());
    let rules = items(&route["spec"]["rules"]).filter(leads_to_main);
    rules
        .filter(|rule| named.is_none_or(|named| !is_chosen(named, rule)))
        .collect()
}

/// Asks for the routes that serin has changed, of the kinds that are known to be served.
pub(super) fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let is_used = |kind: &Kind| app.references().iter().any(|reference| reference.kind == *kind);
    GATEWAY_KINDS
        .map(|kind| RouteSchema::of(kind).kind)
        .into_iter()
        .filter(is_used)
        .map(|kind| ReplacedAnnotation::lookup(app, kind))
        .collect()
}

/// A route of the user's, and where it is to lead.
struct Route<'a> {
    named: UsersRoute,
    live: &'a Value,
    goal: RouteGoal,
    /// Its target groups, if a cloud's load balancer serves it.
    groups: Option<TargetGroups>,
    /// Whether a rule that has no pair yet may be given one.
    can_split: bool,
}

/// The routes that the spec names, and those that it used to.
fn routes<'a>(app: &'a RoutedApp, split: Split) -> Vec<Route<'a>> {
    let mut routes = Vec::new();
    for named in &app.routing.routes {
        let Ok(live) = app.find(&reference(app, named), "existingRoutes") else {
            continue;
        };
        let has_pods_as_targets = load_balancers::validate(app).is_ok();
        let can_split = has_pods_as_targets && !app.is_giving_routes_back && validate(app, named).is_ok();
        // A route that cannot be split any more is left leading to the main Service.
        let goal = match split {
            _ if can_split => RouteGoal::Split(split),
            Split::HandedBack => RouteGoal::Main(split),
            _ => RouteGoal::Main(Split::AT_REST),
        };
        let groups = if has_pods_as_targets {
            load_balancers::target_groups(app, live, goal)
        } else {
            None
        };
        routes.push(Route {
            named: named.clone(),
            live,
            goal,
            groups,
            can_split,
        });
    }
    for kind in GATEWAY_KINDS {
        for (name, live) in ReplacedAnnotation::annotated_routes(app, RouteSchema::of(kind).kind) {
            let named = UsersRoute {
                kind,
                name: name.clone(),
                rules: Vec::new(),
            };
            let goal = RouteGoal::Main(split);
            if !app.references().contains(&reference(app, &named)) {
                routes.push(Route {
                    named,
                    live,
                    goal,
                    groups: load_balancers::target_groups(app, live, goal),
                    can_split: true,
                });
            }
        }
    }
    routes
}

pub(super) fn next_overlap_change(app: &RoutedApp, split: Split) -> Option<Timestamp> {
    routes(app, split)
        .iter()
        .filter_map(|route| route.groups?.until())
        .min()
}

pub(super) fn render_all(app: &RoutedApp, split: Split) -> Vec<Object> {
    let missing = app.routing.routes.iter().map(|route| reference(app, route));
    let missing = missing.filter(|route| app.find(route, "existingRoutes").is_err());
    // Someone's apply may have pointed the main Service at the candidate, which is about to stop.
    let awaits_main_service = split == Split::AT_REST && !app.main_selects_stable();
    let no_change = missing.map(|route| app.object(route.kind, route.name, Body::edit([])));
    routes(app, split)
        .into_iter()
        .map(|route| render(app, route, awaits_main_service))
        .chain(no_change)
        .collect()
}

fn render(
    app: &RoutedApp,
    Route {
        named,
        live,
        goal,
        groups,
        can_split,
    }: Route,
    awaits_main_service: bool,
) -> Object {
    let route = &named;
    let schema = RouteSchema::of(named.kind);
    let edit = |body| app.object(schema.kind, &route.name, body);
    let split = match (goal, groups) {
        (_, Some(groups)) => goal.split_at(groups),
        (RouteGoal::Split(split) | RouteGoal::Main(split @ Split::HandedBack), None) => split,
        (RouteGoal::Main(_), None) => Split::AT_REST,
    };
    let share = if split == Split::HandedBack {
        Percent::NONE
    } else {
        split.share(Side::Candidate)
    };
    let needs_pairs =
        share > Percent::NONE || groups.is_some_and(|groups| groups != TargetGroups::Only(ServingGroups::Main));
    let keeps_pairs = awaits_main_service && groups.is_none();
    let max_weight = if groups.is_some() {
        load_balancers::MAX_WEIGHT
    } else {
        MAX_WEIGHT
    };
    let earlier = ReplacedAnnotation::of(app, live);
    let mut replaced = ReplacedAnnotation::default();

    let mut lists: Vec<_> = schema
        .rule_lists
        .iter()
        .map(|list| (*list, live["spec"][list].clone()))
        .collect();
    for (list, rules) in &mut lists {
        for (index, rule) in items_mut(Some(rules))
            .enumerate()
            .filter(|(_, rule)| rule[schema.backends].is_array())
        {
            let backends: Vec<_> = items(&rule[schema.backends]).cloned().collect();
            let place = format!("{list}/{index}");
            let is_chosen = is_chosen(route, rule);
            let mut entries = earlier.0.get(&place).into_iter().chain(earlier.0.values());
            let entry = entries.find(|entry| entry["written"] == digest(&backends));
            let backends = if groups.is_some() {
                load_balancers::without_overlap(app, backends)
            } else {
                backends
            };
            let may_join = is_chosen || entry.is_some() || split == Split::HandedBack;
            let joined = if may_join { schema.joined(app, &backends) } else { None };
            // The saved entry restores the backends as the user wrote them. It does not apply once they have been
            // edited.
            let original = match entry {
                Some(entry) if joined.is_some() => entry["backends"].as_array().cloned(),
                _ => None,
            };
            let unsplit = original.or(joined.clone()).unwrap_or(backends.clone());
            let has_main = unsplit
                .iter()
                .any(|backend| schema.domain(app, backend, app.main()).is_some());

            // A pair that the user wrote stays a pair. Its saved entry has no backends.
            let was_a_pair = match entry.or(earlier.0.get(&place)) {
                Some(entry) => entry["backends"].is_null(),
                None => earlier.0.is_empty(),
            };
            let stays_a_pair = joined.is_some() && was_a_pair && split != Split::HandedBack;
            let needs_pairs = needs_pairs || (keeps_pairs && joined.is_some() && !stays_a_pair);
            let may_split = if can_split { is_chosen } else { joined.is_some() };
            if !(has_main && may_split && (needs_pairs || stays_a_pair)) {
                rule[schema.backends] = unsplit.into();
                continue;
            }
            let split_backends = schema.split_backends(app, &unsplit, share, max_weight);
            // Another Canary in this rule may have scaled every weight.
            let split_again = joined.map(|joined| schema.split_backends(app, &joined, share, max_weight));
            let is_up_to_date =
                split_again.is_some_and(|split_again| same_proportions(&schema, &split_again, &backends));
            let written =
                load_balancers::overlapped(app, if is_up_to_date { backends } else { split_backends }, groups);
            if needs_pairs {
                let original = (!stays_a_pair).then_some(unsplit);
                replaced
                    .0
                    .insert(place, json!({"backends": original, "written": digest(&written)}));
            }
            rule[schema.backends] = written.into();
        }
    }
    if !replaced.0.is_empty() {
        if let Some(groups) = groups {
            groups.annotate(&mut replaced);
        }
        let flaws_predate_split = earlier.0.is_empty() || share == Percent::NONE;
        let flaws_now = || {
            gateway::status::flaws(app, live)
                .iter()
                .map(|(flaw, _)| flaw.condition)
                .collect()
        };
        let flaws: Value = if flaws_predate_split {
            flaws_now()
        } else {
            earlier.0.get(FLAWS).cloned().into()
        };
        if items(&flaws).next().is_some() {
            replaced.0.insert(FLAWS.to_owned(), flaws);
        }
    }
    replaced.stored_on(app, edit(Body::edit(lists)))
}

/// The user's other rules and backends may have flaws of their own. A flaw is an objection only if it appeared after
/// the split, or if its message names a side.
fn objection(app: &RoutedApp, split: Split, report: &Value) -> Option<Objection> {
    let replaced = ReplacedAnnotation::of(app, report);
    gateway::objection(app, split, report, |flaw, condition| {
        let is_older = replaced
            .0
            .get(FLAWS)
            .into_iter()
            .flat_map(items)
            .any(|older| older == flaw.condition);
        let message = condition["message"].as_str().unwrap_or_default();
        let names_a_side = message
            .split(|it: char| !it.is_ascii_alphanumeric() && it != '-')
            .any(|word| app.sides().iter().any(|side| side == word));
        split == Split::AT_REST || (is_older && !names_a_side)
    })
}

fn same_proportions(schema: &RouteSchema, ours: &[Value], theirs: &[Value]) -> bool {
    let reduced = |backends: &[Value]| {
        let unit = backends
            .iter()
            .map(|it| schema.weight(it))
            .fold(0, greatest_common_divisor)
            .max(1);
        let mut weights: Vec<_> = backends
            .iter()
            .map(|it| {
                (
                    it.pointer(schema.service).map(Value::to_string),
                    schema.weight(it) / unit,
                )
            })
            .collect();
        weights.sort();
        weights
    };
    reduced(ours) == reduced(theirs)
}
