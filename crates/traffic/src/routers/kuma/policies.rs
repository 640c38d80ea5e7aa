//! Kuma's policies that protect the application today, and would miss one of its sides.
//!
//! The primary's pods have another label than the target's, and the canary's pods are behind another Service. Kuma
//! then denies their traffic, or lets through what a wider policy allows.

use std::collections::BTreeSet;

use serde_json::Value;
use serin_api::{Kind, LabelMap, Side, items, label_map};

use super::{MESH, SERVICE_TAG, cluster_scoped, mesh, namespaced, service_tag};
use crate::{Lookup, RoutedApp};

pub(super) const KINDS: [Kind; 5] = [
    namespaced("MeshTrafficPermission", "meshtrafficpermissions"),
    namespaced("MeshTLS", "meshtlses"),
    namespaced("MeshRateLimit", "meshratelimits"),
    namespaced("MeshCircuitBreaker", "meshcircuitbreakers"),
    cluster_scoped("TrafficPermission", "trafficpermissions"),
];

/// Where Kuma is installed by default. A policy there applies to the whole mesh.
const SYSTEM_NAMESPACE: &str = "kuma-system";

const NAMESPACE_TAG: &str = "k8s.kuma.io/namespace";

/// What a selector picks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SelectorRole {
    /// The pods whose proxies enforce the policy.
    Subject,
    /// Their callers.
    Source,
    /// The Services that they call.
    Destination,
}

/// A policy that selects by `tag: value` in `role` misses a side, unless an equivalent policy selects
/// `tag: side_value`.
struct RequiredSelector {
    role: SelectorRole,
    tag: String,
    value: String,
    side_value: String,
}

/// A policy is found by the applications that it names.
pub(super) fn keys(policy: &Value) -> Vec<String> {
    let values = selectors(policy).into_iter().flat_map(|(_, tags)| tags.into_values());
    Vec::from_iter(BTreeSet::from_iter(values.map(|value| application(&value).to_owned())))
}

/// `web`, for that name and for `web-primary`, `web-canary` and `web-canary_shop_svc_80`.
fn application(value: &str) -> &str {
    let mut name = value.split('_').next().unwrap_or(value);
    while let Some(shorter) = name.strip_suffix("-primary").or(name.strip_suffix("-canary")) {
        name = shorter;
    }
    name
}

fn own_keys<'a>(app: &'a RoutedApp) -> BTreeSet<&'a str> {
    app.selector
        .map(|selector| selector.value.as_str())
        .into_iter()
        .chain([app.main()])
        .map(application)
        .collect()
}

pub(super) fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let keys = own_keys(app);
    let mut lookups = Vec::new();
    for (kind, key) in KINDS
        .into_iter()
        .flat_map(|kind| keys.iter().map(move |&key| (kind, key)))
    {
        let own = Lookup::new(kind, key.to_owned());
        lookups.push(own.clone());
        if kind.namespaced && !app.settings.is_namespaced {
            lookups.push(Lookup {
                namespace: Some(SYSTEM_NAMESPACE),
                ..own
            });
        }
    }
    lookups
}

pub(super) fn validate(app: &RoutedApp) -> Result<(), String> {
    for kind in KINDS {
        let found = app
            .looked_up
            .iter()
            .filter(|(lookup, _)| lookup.kind == kind)
            .flat_map(|(_, policies)| policies);
        let is_in_our_mesh = |policy: &Value| policy["metadata"]["labels"].get(MESH).is_none_or(|it| it == mesh(app));
        let policies = Vec::from_iter(found.filter(|(_, policy)| is_in_our_mesh(policy)));
        for &RequiredSelector {
            role,
            ref tag,
            ref value,
            ref side_value,
        } in &required_selectors(app)
        {
            let selecting = |value| {
                policies
                    .iter()
                    .filter(move |(_, policy)| selects(app, policy, role, tag, value))
            };
            let has_equivalent = |policy: &Value| {
                selecting(side_value)
                    .any(|(_, equivalent)| other_fields(equivalent, role) == other_fields(policy, role))
            };
            if let Some((name, _)) = selecting(value).find(|(_, policy)| !has_equivalent(policy)) {
                return Err(format!(
                    "{} {name} selects {tag}: {value}, and so misses {side_value}; add the same for {tag}: {side_value}",
                    kind.name
                ));
            }
        }
    }
    Ok(())
}

/// What a policy says besides whom it selects in `role`, which an equivalent policy must say too.
fn other_fields(policy: &Value, role: SelectorRole) -> Vec<&Value> {
    let fields: &[&str] = match role {
        SelectorRole::Subject => &["from", "to", "rules", "default", "sources"],
        SelectorRole::Source | SelectorRole::Destination => &["targetRef", "destinations"],
    };
    fields.iter().map(|field| &policy["spec"][field]).collect()
}

fn required_selectors(app: &RoutedApp) -> Vec<RequiredSelector> {
    let [stable, candidate] = app.sides();
    let require = |role, tag: &str, value: &str, side_value: &str| RequiredSelector {
        role,
        tag: tag.to_owned(),
        value: value.to_owned(),
        side_value: side_value.to_owned(),
    };
    let main_tag = service_tag(app, app.main());
    let mut required = vec![
        require(SelectorRole::Destination, SERVICE_TAG, app.main(), &stable),
        require(
            SelectorRole::Destination,
            SERVICE_TAG,
            &main_tag,
            &service_tag(app, &stable),
        ),
        require(SelectorRole::Destination, "kuma.io/display-name", app.main(), &stable),
    ];
    for role in [SelectorRole::Subject, SelectorRole::Source] {
        required.extend(
            app.selector
                .map(|it| require(role, &it.key, &it.value, &it.value_for(Side::Stable))),
        );
        // The main Service selects the primary, so it is the canary that lacks these.
        required.push(require(role, SERVICE_TAG, &main_tag, &service_tag(app, &candidate)));
        required.push(require(role, "k8s.kuma.io/service-name", app.main(), &candidate));
    }
    required
}

/// Whether `policy` selects by `tag: value`, and by nothing that is known to rule the application out.
fn selects(app: &RoutedApp, policy: &Value, role: SelectorRole, tag: &str, value: &str) -> bool {
    let mut known = app
        .selector
        .map(|selector| selector.labels(Side::Candidate))
        .unwrap_or_default();
    known.insert(NAMESPACE_TAG.to_owned(), app.owner.namespace.clone());
    known.insert(tag.to_owned(), value.to_owned());
    let agrees = |(key, wanted): (&String, &String)| wanted == "*" || known.get(key).is_none_or(|it| it == wanted);
    let mut in_role = selectors(policy).into_iter().filter(|(its_role, _)| *its_role == role);
    in_role.any(|(_, tags)| tags.get(tag).is_some_and(|it| it == value) && tags.iter().all(agrees))
}

fn selectors(policy: &Value) -> Vec<(SelectorRole, LabelMap)> {
    let spec = &policy["spec"];
    let mut selectors = vec![(SelectorRole::Subject, tags_of(&spec["targetRef"]))];
    selectors.extend(items(&spec["from"]).map(|entry| (SelectorRole::Source, tags_of(&entry["targetRef"]))));
    selectors.extend(items(&spec["to"]).map(|entry| (SelectorRole::Destination, tags_of(&entry["targetRef"]))));
    // A TrafficPermission's.
    selectors.extend(items(&spec["destinations"]).map(|entry| (SelectorRole::Subject, label_map(&entry["match"]))));
    selectors.extend(items(&spec["sources"]).map(|entry| (SelectorRole::Source, label_map(&entry["match"]))));
    selectors
}

fn tags_of(target_ref: &Value) -> LabelMap {
    let mut tags = label_map(&target_ref["tags"]);
    tags.extend(label_map(&target_ref["labels"]));
    if matches!(target_ref["kind"].as_str(), Some("MeshService" | "MeshServiceSubset")) {
        for (field, tag) in [("name", SERVICE_TAG), ("namespace", NAMESPACE_TAG)] {
            tags.extend(
                target_ref[field]
                    .as_str()
                    .map(|value| (tag.to_owned(), value.to_owned())),
            );
        }
    }
    tags
}
