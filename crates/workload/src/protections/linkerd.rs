//! What refers to a Linkerd Server. A Server denies whatever nothing allows, so a copy of one needs copies of these.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use serin_api::{SelectorExt, copyable_object_labels, items, label_map, label_selector};

use super::{
    copy::{PolicyCopy, Role},
    keys::Key,
    kinds::{LINKERD, SERVER, SERVER_AUTHORIZATION, SERVER_ROUTE},
    policy::Policy,
};

/// Used in a key in place of a name, for policies that choose Servers by their labels.
const BY_LABELS: &str = "*";
/// Used in a key in place of a kind, for policies that refer to a route of the Gateway API.
const GATEWAY_ROUTE: &str = "gateway.networking.k8s.io";

/// The kind and name of what a `targetRef` or a `parentRef` names.
fn referent(reference: &Value) -> Option<(&str, &str)> {
    if reference["group"] == GATEWAY_ROUTE {
        return Some((GATEWAY_ROUTE, ""));
    }
    reference["kind"].as_str().zip(reference["name"].as_str())
}

pub(super) fn keys(policy: &Policy) -> Vec<Key> {
    let spec = &policy.object["spec"];
    let referents: Vec<_> = match policy.kind.kind {
        kind if kind.group != LINKERD || policy.source().is_some() => Vec::new(),
        SERVER_AUTHORIZATION => vec![(SERVER.name, spec["server"]["name"].as_str().unwrap_or(BY_LABELS))],
        _ => items(&spec["parentRefs"])
            .chain([&spec["targetRef"]])
            .filter_map(referent)
            .collect(),
    };
    referents
        .into_iter()
        .map(|(kind, name)| Key::referrers(policy.namespace(), kind, name))
        .collect()
}

/// Where to find policies for routes whose Server serin cannot tell.
pub(super) fn gateway_route_policies(namespace: &str) -> Key {
    Key::referrers(namespace, GATEWAY_ROUTE, "")
}

/// Copies of the policies and routes that refer to `servers`, directly or through a route.
pub(super) fn copies_of_referrers(
    servers: &[&Policy],
    primary: &str,
    is_for_running: bool,
    mut find: impl FnMut(&Key) -> Vec<Policy>,
) -> Vec<PolicyCopy> {
    let mut referrers = BTreeMap::new();
    let mut copied = Vec::from_iter(servers.iter().map(|server| (*server).clone()));
    let mut next = 0;
    while let Some(referent) = copied.get(next).cloned() {
        next += 1;
        let keys =
            [referent.name(), BY_LABELS].map(|it| Key::referrers(referent.namespace(), referent.kind.kind.name, it));
        for policy in keys.iter().flat_map(&mut find) {
            let is_new = referrers
                .insert((policy.kind.kind, policy.name().to_owned()), policy.clone())
                .is_none();
            if is_new && policy.kind.kind == SERVER_ROUTE {
                copied.push(policy);
            }
        }
    }
    let copy = |policy: &Policy| {
        let spec = repointed(policy, &copied, primary)?;
        Some(PolicyCopy::new(
            policy,
            Role::Subject,
            primary,
            vec![spec],
            is_for_running,
        ))
    };
    let mut copies = Vec::from_iter(referrers.values().filter_map(copy));
    copies.sort_by_key(|copy| copy.kind.kind != SERVER_ROUTE);
    copies
}

/// The spec of `policy`, made to refer to the copies of what is `copied`.
fn repointed(policy: &Policy, copied: &[Policy], primary: &str) -> Option<Value> {
    let mut spec = policy.object["spec"].clone();
    let renamed = |reference: &Value| {
        let source = copied
            .iter()
            .find(|it| referent(reference) == Some((it.kind.kind.name, it.name())))?;
        let mut reference = reference.clone();
        reference["name"] = json!(Role::Subject.name(source.name(), primary));
        Some(reference)
    };
    match policy.kind.kind {
        SERVER_ROUTE => spec["parentRefs"] = items(&spec["parentRefs"]).filter_map(renamed).collect(),
        SERVER_AUTHORIZATION => {
            let server = copied
                .iter()
                .find(|it| it.kind.kind == SERVER && selects_server_but_not_copy(&spec["server"], it))?;
            spec["server"] = json!({"name": Role::Subject.name(server.name(), primary)});
        }
        _ => spec["targetRef"] = renamed(&spec["targetRef"])?,
    }
    Some(spec)
}

/// Whether a ServerAuthorization's `choice` picks `server` and not its copy, which has nearly all of its labels.
fn selects_server_but_not_copy(choice: &Value, server: &Policy) -> bool {
    let labels = &server.object["metadata"]["labels"];
    let picks = |labels| label_selector(&choice["selector"]).is_some_and(|selector| selector.matches(&labels));
    choice["name"] == server.name() || (picks(label_map(labels)) && !picks(copyable_object_labels(labels)))
}
