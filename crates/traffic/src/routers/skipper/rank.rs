//! How the copy outranks the user's Ingress and no other.
//!
//! Skipper first finds a request's path in a tree of `Exact` and `Prefix` paths, and failing that tries all regular
//! expressions. Within either, the matching route with the highest weight wins, and a tie goes to any.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use serin_api::{Kind, items};

use super::{PREDICATE, ROUTE_GROUP, ROUTES, eskip::Predicates};
use crate::{
    RoutedApp,
    routers::{hosts, ingress, ingress_copy},
};

const PATH_MODE: &str = "zalando.org/skipper-ingress-path-mode";

const CLASSES: [&str; 2] = ["kubernetes.io/ingress.class", "zalando.org/routegroup.class"];

/// The most that a route of the copy weighs above the user's: one for our predicate, and one for Skipper's `Traffic`.
const MAX_EXTRA_WEIGHT: i64 = 2;

/// How much of a path is compared. The size of our predicate grows with its square.
const LONGEST_PREFIX: usize = 64;

/// One route that Skipper makes of an Ingress or a RouteGroup.
struct Route<'a> {
    /// That object's name.
    name: &'a str,
    origin: Origin,
    host: &'a str,
    path: Path<'a>,
    weight: i64,
    is_ours: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    IngressPath,
    /// An Ingress's annotation with further routes.
    IngressAnnotation,
    RouteGroup,
}

#[derive(Clone, Copy)]
enum Path<'a> {
    Tree(&'a str),
    /// Every path that matches starts with `prefix`. With `is_prefix_only`, every path that starts with it matches.
    Regex {
        prefix: &'a str,
        is_prefix_only: bool,
    },
}

/// The predicate that puts the copy ahead of `source`, or why it would take another route's requests.
pub(super) fn leading_predicate(app: &RoutedApp, source: &Value) -> Result<String, String> {
    let name = ingress::name(app);
    if Predicates::parse(annotation(source, PREDICATE)).has_traffic_predicate {
        return Err(format!(
            "Ingress {name} has a Traffic predicate, and a copy would draw a second share; use TrafficSegment"
        ));
    }
    let (ours, mut others): (Vec<_>, Vec<_>) = routes(app, name, source).into_iter().partition(|it| it.is_ours);
    for (other, live) in hosts::found(app, Kind::INGRESS) {
        if other != name && !ingress_copy::is_copy(app, other, live) && shares_a_class(source, live) {
            others.extend(routes(app, other, live));
        }
    }

    for (other, group) in hosts::found(app, ROUTE_GROUP) {
        if shares_a_class(source, group) {
            others.extend(routes_of_group(other, group));
        }
    }

    let mut excluded = BTreeSet::new();
    for (our, other) in ours.iter().flat_map(|our| others.iter().map(move |other| (our, other))) {
        let shares_a_host = our.host == other.host || our.host.is_empty() || other.host.is_empty();
        let ahead = other.weight.saturating_sub(our.weight);
        if !shares_a_host || !(0..=MAX_EXTRA_WEIGHT).contains(&ahead) {
            continue;
        }
        let overlaps = match (our.path, other.path) {
            (Path::Tree(our), Path::Tree(other)) => our.trim_end_matches('/') == other.trim_end_matches('/'),
            (Path::Regex { prefix: our, .. }, Path::Regex { prefix: other, .. }) => {
                if other.len() > our.len() && other.starts_with(our) {
                    excluded.insert(other);
                }
                our.starts_with(other)
            }
            _ => false,
        };
        if overlaps && ahead > 0 {
            return Err(conflict_message(app, other));
        }
    }
    // Like any other predicate, this one weighs 1.
    Ok(if excluded.is_empty() {
        "Weight(1)".to_owned()
    } else {
        format!("PathRegexp(\"{}\")", regex_excluding(&excluded, &ours))
    })
}

fn conflict_message(app: &RoutedApp, other: &Route) -> String {
    let name = other.name;
    let add = format!("add Weight({MAX_EXTRA_WEIGHT}) to the predicates");
    let (kind, remedy) = match other.origin {
        // That annotation would raise our own paths just as much.
        Origin::IngressPath if name == ingress::name(app) => (
            Kind::INGRESS,
            format!("move it to an Ingress of its own, and {add} in its annotation {PREDICATE}"),
        ),
        Origin::IngressPath => (Kind::INGRESS, format!("{add} in its annotation {PREDICATE}")),
        Origin::IngressAnnotation => (Kind::INGRESS, format!("{add} in its annotation {ROUTES}")),
        Origin::RouteGroup => (ROUTE_GROUP, format!("{add} of that route")),
    };
    format!(
        "a route of {} {name} only just outranks a path to Service {}, and the canary would take its requests; {remedy}",
        kind.name,
        app.main()
    )
}

fn annotation<'a>(ingress: &'a Value, key: &str) -> &'a str {
    ingress["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

/// Skipper also serves an object with no class.
fn shares_a_class(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(|object| {
        let annotations = &object["metadata"]["annotations"];
        let annotated = CLASSES.into_iter().find_map(|key| annotations[key].as_str());
        object["spec"]["ingressClassName"]
            .as_str()
            .or(annotated)
            .unwrap_or_default()
    });
    one == other || one.is_empty() || other.is_empty()
}

fn routes<'a>(app: &RoutedApp, name: &'a str, live: &'a Value) -> Vec<Route<'a>> {
    let own = Predicates::parse(annotation(live, PREDICATE));
    let extras = Vec::from_iter(Predicates::of_routes(annotation(live, ROUTES)));
    let is_all_prefixes = annotation(live, PATH_MODE) == "path-prefix";
    let mut routes = Vec::new();
    for (host, entry) in ingress_copy::paths(live) {
        let text = entry["path"].as_str().unwrap_or_default();
        let is_in_tree = is_all_prefixes || entry["pathType"] == "Exact" || entry["pathType"] == "Prefix";
        let is_regex = !is_in_tree && !text.is_empty();
        let route = |predicates: &Predicates<'a>, origin: Origin| Route {
            name,
            origin,
            host,
            path: match predicates.path {
                Some(path) => Path::Tree(path),
                None if is_in_tree && !text.is_empty() => Path::Tree(text),
                None => regex(text),
            },
            weight: predicates
                .weight
                .saturating_add(i64::from(!host.is_empty()) + i64::from(is_regex)),
            is_ours: origin == Origin::IngressPath && ingress::leads_to_main(app, entry),
        };
        routes.push(route(&own, Origin::IngressPath));
        routes.extend(extras.iter().map(|extra| route(extra, Origin::IngressAnnotation)));
    }
    routes
}

/// Its hosts, or an empty one if it is for all.
pub(super) fn hosts_of_group(group: &Value) -> Vec<&str> {
    let hosts = Vec::from_iter(items(&group["spec"]["hosts"]).filter_map(Value::as_str));
    if hosts.is_empty() { vec![""] } else { hosts }
}

/// A group that lists no routes has one with no path, which outranks nothing.
fn routes_of_group<'a>(name: &'a str, group: &'a Value) -> Vec<Route<'a>> {
    let mut routes = Vec::new();
    for entry in items(&group["spec"]["routes"]) {
        let predicates = Vec::from_iter(
            items(&entry["predicates"])
                .filter_map(Value::as_str)
                .map(Predicates::parse),
        );
        let in_tree = entry["path"].as_str().or(entry["pathSubtree"].as_str());
        let in_tree = in_tree.or(predicates.iter().find_map(|it| it.path));
        let expression = entry["pathRegexp"].as_str();
        let path = match (in_tree, expression.and_then(|it| it.strip_prefix('^'))) {
            (Some(path), _) => Path::Tree(path),
            (None, Some(anchored)) => regex(anchored),
            (None, None) => Path::Regex {
                prefix: "",
                is_prefix_only: expression.is_none(),
            },
        };
        let has_methods = items(&entry["methods"]).next().is_some();
        let weight = predicates.iter().map(|it| it.weight).fold(0, i64::saturating_add);
        let weight = weight.saturating_add(i64::from(expression.is_some()) + i64::from(has_methods));
        for host in hosts_of_group(group) {
            let weight = weight.saturating_add(i64::from(!host.is_empty()));
            routes.push(Route {
                name,
                origin: Origin::RouteGroup,
                host,
                path,
                weight,
                is_ours: false,
            });
        }
    }
    routes
}

/// A dot is taken to mean itself, as in `/.well-known`.
fn regex(text: &str) -> Path<'_> {
    let is_literal = |byte: &u8| byte.is_ascii_alphanumeric() || b"/-_~.".contains(byte);
    let (prefix, rest) = text.split_at(text.bytes().take(LONGEST_PREFIX).take_while(is_literal).count());
    let prefix = if has_alternatives(rest) {
        ""
    } else if rest.starts_with(['*', '?', '{', '+']) {
        &prefix[..prefix.len().saturating_sub(1)]
    } else {
        prefix
    };
    Path::Regex {
        prefix,
        is_prefix_only: rest.is_empty(),
    }
}

/// Whether it has a `|` outside all groups.
fn has_alternatives(regex: &str) -> bool {
    let mut depth = 0;
    regex.chars().any(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == '|' && depth == 0
    })
}

/// A regular expression for the paths that start with none of `excluded`, or with a longer path of ours. Requests for
/// the others stay with the user's routes. Go's expressions have no negation, so it lists each way of differing.
fn regex_excluding(excluded: &BTreeSet<&str>, ours: &[Route]) -> String {
    // The predicate applies on every host, so a longer path of ours is included only if it is ours on all.
    let is_ours_on = |host: &str, path: &str| {
        ours.iter().any(|it| {
            it.host == host && matches!(it.path, Path::Regex { prefix, is_prefix_only: true } if prefix == path)
        })
    };
    let prefixes = ours.iter().filter_map(|it| {
        if let Path::Regex { prefix, .. } = it.path {
            Some(prefix)
        } else {
            None
        }
    });
    let kept = prefixes.filter(|prefix| ours.iter().all(|it| is_ours_on(it.host, prefix)));
    let is_taken: BTreeMap<_, _> = kept
        .map(|it| (it, true))
        .chain(excluded.iter().map(|it| (*it, false)))
        .collect();

    let starts = BTreeSet::from_iter(
        is_taken
            .keys()
            .flat_map(|prefix| (0..=prefix.len()).map(|end| &prefix[..end])),
    );
    let mut alternatives = Vec::new();
    for start in starts {
        let longest_prefix = is_taken.iter().rfind(|(prefix, _)| start.starts_with(**prefix));
        if longest_prefix.is_some_and(|(_, is_taken)| !is_taken) {
            continue;
        }
        // In this order a dash comes first, and so is no range.
        let next = BTreeSet::from_iter(
            is_taken
                .keys()
                .filter_map(|prefix| prefix.strip_prefix(start)?.chars().next()),
        );
        let end = if next.is_empty() {
            String::new()
        } else {
            format!("([^{}]|$)", String::from_iter(next))
        };
        alternatives.push(start.replace('.', "[.]") + &end);
    }
    format!("^({})", alternatives.join("|"))
}
