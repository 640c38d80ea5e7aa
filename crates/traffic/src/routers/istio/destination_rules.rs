//! The DestinationRules of the two sides.
//!
//! Istio follows the rules of the most specific host alone, and inherits nothing from wider ones. So a side gets a rule
//! only if the main Service has one by name, or if the Canary has a `trafficPolicy`.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};
use serin_api::{Claim, go_json, items, items_mut, short_hash};

use super::DESTINATION_RULE;
use crate::{Lookup, Object, RoutedApp, object::Body, original::Original};

/// The key of every host with a wildcard.
const WILDCARD: &str = "*";

/// Istio's default for the namespace whose rules apply to the whole mesh.
const ROOT_NAMESPACE: &str = "istio-system";

/// A rule's name, and the rule.
type Rule = (String, Value);

/// The callers that a rule is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Everyone,
    /// Its `workloadSelector` and `exportTo`, as text.
    Some(String),
}

impl Scope {
    fn of((_, rule): &Rule) -> Self {
        let selector = &rule["spec"]["workloadSelector"];
        let mut namespaces = Vec::from_iter(items(&rule["spec"]["exportTo"]).filter_map(Value::as_str));
        namespaces.sort_unstable();
        if selector.is_null() && (namespaces.is_empty() || namespaces.contains(&"*")) {
            return Self::Everyone;
        }
        Self::Some(go_json(&json!([selector, namespaces])))
    }
}

fn host(rule: &Value) -> &str {
    rule["spec"]["host"].as_str().unwrap_or_default()
}

/// The first label of a rule's host.
pub(super) fn keys(rule: &Value) -> Vec<String> {
    let host = host(rule);
    let key = if host.starts_with('*') {
        WILDCARD
    } else {
        host.split('.').next().unwrap_or_default()
    };
    vec![key.to_owned()]
}

pub(super) fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let keys = app
        .sides()
        .into_iter()
        .chain([app.main().to_owned(), WILDCARD.to_owned()]);
    let mut lookups = Vec::from_iter(keys.map(|key| Lookup::new(DESTINATION_RULE, key)));
    // An operator for some namespaces may not read that one.
    if !app.settings.is_namespaced {
        let [stable, candidate] = app.sides();
        lookups.extend([app.main(), &stable, &candidate, WILDCARD].map(in_root));
    }
    lookups
}

fn in_root(key: &str) -> Lookup {
    Lookup {
        namespace: Some(ROOT_NAMESPACE),
        ..Lookup::new(DESTINATION_RULE, key.to_owned())
    }
}

fn has_policy(app: &RoutedApp) -> bool {
    app.routing.service.traffic_policy.is_some()
}

/// `clusterset.local` is another service.
fn is_full_name(app: &RoutedApp, host: &str, service: &str) -> bool {
    let domain = host.strip_prefix(&format!("{service}.{}.svc.", app.owner.namespace));
    domain.is_some_and(|domain| domain != "clusterset.local")
}

/// The namespace's rules that name `service`. Istio completes only a host with no dot.
fn rules_for<'a>(app: &'a RoutedApp, service: &str) -> Vec<&'a Rule> {
    let rules = app.looked_up(DESTINATION_RULE, service).iter();
    rules
        .filter(|(_, rule)| host(rule) == service || is_full_name(app, host(rule), service))
        .collect()
}

fn root_rules_for<'a>(app: &'a RoutedApp, service: &'a str) -> impl Iterator<Item = &'a Rule> {
    let rules = if app.owner.namespace == ROOT_NAMESPACE {
        &[]
    } else {
        app.answer_to(&in_root(service))
    };
    rules
        .iter()
        .filter(move |(_, rule)| is_full_name(app, host(rule), service))
}

/// Those of these wildcard rules that cover the main Service, the most specific first.
fn covering<'a>(app: &RoutedApp, wildcards: &'a [Rule]) -> Vec<&'a Rule> {
    let covers = |rule: &&Rule| {
        let suffix = host(&rule.1).trim_start_matches('*');
        let domain = suffix.split_once(".svc.").map_or("cluster.local", |(_, domain)| domain);
        format!("{}.{}.svc.{domain}", app.main(), app.owner.namespace).ends_with(suffix)
    };
    let mut rules = Vec::from_iter(wildcards.iter().filter(covers));
    rules.sort_by_key(|(_, rule)| Reverse(host(rule).len()));
    rules
}

/// The user's rules that the sides' are made from, by the callers that they are for.
fn sources<'a>(app: &'a RoutedApp) -> BTreeMap<Scope, Vec<&'a Rule>> {
    let wildcards = covering(app, app.looked_up(DESTINATION_RULE, WILDCARD));
    let mut most_specific = rules_for(app, app.main());
    if most_specific.is_empty()
        && has_policy(app)
        && let Some((_, first)) = wildcards.first()
    {
        most_specific.extend(wildcards.iter().filter(|(_, rule)| host(rule) == host(first)));
    }
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for rule in most_specific {
        sources.entry(Scope::of(rule)).or_default().push(rule);
    }

    // Other callers follow the namespace's wildcards, and failing those the mesh's rules.
    let is_general = |rule: &&Rule| Scope::of(rule) == Scope::Everyone;
    let wildcard = wildcards.into_iter().find(is_general);
    let for_main = Vec::from_iter(root_rules_for(app, app.main()).filter(is_general));
    if wildcard.is_none() && !for_main.is_empty() {
        sources.entry(Scope::Everyone).or_insert(for_main);
    }
    // A wildcard covers the sides as it is, unless the Canary's policy hides it.
    if has_policy(app) {
        let of_mesh = covering(app, app.answer_to(&in_root(WILDCARD)))
            .into_iter()
            .find(is_general);
        sources
            .entry(Scope::Everyone)
            .or_insert(Vec::from_iter(wildcard.or(of_mesh)));
    }
    sources
}

fn policy_of((_, rule): &Rule) -> &Value {
    &rule["spec"]["trafficPolicy"]
}

pub(super) fn validate(app: &RoutedApp) -> Result<(), String> {
    validate_sources(app).and(validate_root_callers(app))
}

/// A rule for some callers of the root namespace, such as its gateway, cannot be copied from this one.
fn validate_root_callers(app: &RoutedApp) -> Result<(), String> {
    let [stable, candidate] = app.sides();
    for rule in root_rules_for(app, app.main()) {
        let has_equivalent = |side: &str| root_rules_for(app, side).any(|other| Scope::of(other) == Scope::of(rule));
        let is_narrow = Scope::of(rule) != Scope::Everyone && !policy_of(rule).is_null();
        if is_narrow && !(has_equivalent(&stable) && has_equivalent(&candidate)) {
            return Err(format!(
                "DestinationRule {} is for Service {}, and requests to {stable} and {candidate} would skip it; add the \
                 same for each of them",
                rule.0,
                app.main()
            ));
        }
    }
    Ok(())
}

fn validate_sources(app: &RoutedApp) -> Result<(), String> {
    let sources = sources(app);
    if let Some((name, _)) = sources.values().flatten().find(|(name, _)| app.sides().contains(name)) {
        return Err(format!(
            "DestinationRule {name} is for Service {}, and has the name of a side's; rename it",
            app.main()
        ));
    }
    // Of several policies for the same callers, Istio follows the oldest and silently ignores the rest.
    for rules in sources.values() {
        let mut with_policy = rules.iter().filter(|rule| !policy_of(rule).is_null());
        let Some(first) = with_policy.next() else { continue };
        if let Some(second) = with_policy.find(|rule| policy_of(rule) != policy_of(first)) {
            return Err(format!(
                "DestinationRules {} and {} both have a trafficPolicy for Service {}, and Istio follows only the older; \
                 merge them, so that the primary and the canary can be given the same",
                first.0,
                second.0,
                app.main()
            ));
        }
    }
    Ok(())
}

pub(super) fn render(app: &RoutedApp) -> Vec<Object> {
    // With conflicting sources nothing is rendered, so the sides keep the rules that they have.
    if validate_sources(app).is_err() {
        return Vec::new();
    }
    app.sides().iter().flat_map(|side| for_side(app, side)).collect()
}

/// The rules to write come before those to delete, so that a side is never without its policy.
fn for_side(app: &RoutedApp, side: &str) -> Vec<Object> {
    let live = rules_for(app, side);
    let host_only = json!({"host": side});
    let is_users = |(_, rule): &&Rule| Claim::of(rule).is_none() && users_spec(rule) != host_only;
    let has_its_own = !has_policy(app) && live.iter().any(is_users);
    let sources = if has_its_own { BTreeMap::new() } else { sources(app) };
    let has_general = sources.contains_key(&Scope::Everyone);
    let mut wanted = Vec::from_iter(
        sources
            .iter()
            .map(|(scope, rules)| (name(side, scope, has_general), spec(app, side, rules))),
    );
    // Flagger could not give an owner reference to a rule in another cluster. A takeover claims it only if it is
    // rendered.
    let is_flaggers = |(name, rule): &&Rule| name == side && Claim::of(rule).is_none() && rule["spec"] == host_only;
    if !has_general && live.iter().any(is_flaggers) {
        wanted.push((side.to_owned(), host_only.clone()));
    }

    let may_be_ours =
        |(name, rule): &&Rule| name.starts_with(side) && (Claim::of(rule).is_none() || app.owner.owns(rule));
    let stale = live
        .into_iter()
        .filter(may_be_ours)
        .filter(|(name, _)| wanted.iter().all(|(it, _)| it != name));
    let stale = Vec::from_iter(stale.map(|(name, _)| app.object(DESTINATION_RULE, name, Body::Absent)));
    wanted
        .into_iter()
        .map(|(name, spec)| app.object(DESTINATION_RULE, name, Body::route(spec)))
        .chain(stale)
        .collect()
}

/// The spec of `rule` before it was adopted.
fn users_spec(rule: &Value) -> Value {
    let original = Original::of(rule);
    if original.spec().is_null() {
        rule["spec"].clone()
    } else {
        original.spec().clone()
    }
}

/// Where a general rule and a narrower one both reach a caller, Istio takes the newer. So a narrower one has another
/// name beside a general one, and is made again after it. This is a stored format.
fn name(side: &str, scope: &Scope, has_general: bool) -> String {
    match scope {
        Scope::Everyone => side.to_owned(),
        Scope::Some(callers) => format!("{side}-{:.10}", short_hash(&format!("{callers}{has_general}"))),
    }
}

/// Subsets are left out, since no route leads to a subset of a side.
fn spec(app: &RoutedApp, side: &str, sources: &[&Rule]) -> Value {
    let source = sources
        .iter()
        .find(|rule| !policy_of(rule).is_null())
        .or(sources.first());
    let source = source.map_or(&Value::Null, |(_, rule)| &rule["spec"]);
    let mut policy = source["trafficPolicy"].clone();
    let canary_policy = json!(app.routing.service.traffic_policy);
    merge_policy(&mut policy, &canary_policy);
    // A port's entry replaces the whole policy for that port.
    for entry in items_mut(policy.get_mut("portLevelSettings")).filter(|entry| entry["port"]["number"] == app.port()) {
        merge_policy(entry, &canary_policy);
    }
    json!({
        "host": side,
        "exportTo": source["exportTo"],
        "workloadSelector": source["workloadSelector"],
        "trafficPolicy": policy,
    })
}

/// Each section replaces the user's whole section, since its fields rule each other out. A Canary cannot set TCP pools.
fn merge_policy(policy: &mut Value, canary_policy: &Value) {
    for (section, settings) in canary_policy.as_object().into_iter().flatten() {
        if section != "connectionPool" {
            policy[section] = settings.clone();
        } else if !settings["http"].is_null() {
            policy[section]["http"] = settings["http"].clone();
        }
    }
}
