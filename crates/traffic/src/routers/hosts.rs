//! Finding the other routes, in any namespace, that may get the same requests. An empty host stands for every host.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use serin_api::Kind;

use crate::{IN_ANY_NAMESPACE, Lookup, RoutedApp};

/// The key that every route has.
fn every_route_key() -> String {
    format!("{IN_ANY_NAMESPACE}host")
}

fn key(host: &str) -> String {
    format!("{}/{host}", every_route_key())
}

/// The keys of a route that has these hosts.
pub(super) fn keys<'a>(hosts: impl Iterator<Item = &'a str>) -> Vec<String> {
    hosts.map(key).chain([every_route_key()]).collect()
}

/// Asks for the routes that have one of `hosts`, or no host.
pub(super) fn lookups<'a>(kind: Kind, hosts: impl Iterator<Item = &'a str>) -> Vec<Lookup> {
    let keys = hosts.flat_map(|host| {
        if host.is_empty() {
            vec![every_route_key()]
        } else {
            vec![key(host), key("")]
        }
    });
    BTreeSet::from_iter(keys)
        .into_iter()
        .map(|key| Lookup::new(kind, key))
        .collect()
}

/// The routes that the lookups found, by name.
pub(super) fn found<'a>(app: &RoutedApp<'a>, kind: Kind) -> BTreeMap<&'a str, &'a Value> {
    let answers = app.looked_up.iter().filter(|(lookup, _)| lookup.kind == kind);
    answers
        .flat_map(|(_, routes)| routes)
        .map(|(name, route)| (name.as_str(), route))
        .collect()
}
