//! How the copy outranks the user's route and no other. APISIX compares priorities only among rules for one host and
//! path.

use serde_json::Value;
use serin_api::{Claim, items};

use super::{APISIX_ROUTE, leads_to_main, reference, rules};
use crate::{RoutedApp, routers::hosts};

const BASE_PRIORITY: i64 = 10_000;

fn priority(rule: &Value) -> i64 {
    rule["priority"].as_i64().unwrap_or(0)
}

/// The priority of `rule` in the copy. Rules keep their order, and one that is copied as it is stays just below the
/// copy of a Canary that splits it.
pub(super) fn raised_priority(app: &RoutedApp, rule: &Value) -> i64 {
    priority(rule)
        .saturating_mul(2)
        .saturating_add(BASE_PRIORITY - i64::from(!leads_to_main(app, rule)))
}

/// The rules that lead to the main Service, and those that outrank a copied rule and would lose their requests to it.
pub(super) fn rules_to_copy<'a>(app: &RoutedApp, source: &'a Value) -> Vec<&'a Value> {
    let mut lowest_first = Vec::from_iter(rules(source));
    lowest_first.sort_by_key(|rule| priority(rule));
    let mut copied: Vec<&Value> = Vec::new();
    for rule in lowest_first {
        let outranks = |lower: &&Value| priority(rule) > priority(lower) && share_a_path(rule, lower);
        if leads_to_main(app, rule) || copied.iter().any(outranks) {
            copied.push(rule);
        }
    }
    rules(source).filter(|rule| copied.contains(rule)).collect()
}

/// A rule's hosts, or an empty one if it is for all.
pub(super) fn hosts_of(rule: &Value) -> Vec<&str> {
    let hosts = Vec::from_iter(items(&rule["match"]["hosts"]).filter_map(Value::as_str));
    if hosts.is_empty() { vec![""] } else { hosts }
}

fn share_a_path(one: &Value, other: &Value) -> bool {
    let [one, other] =
        [one, other].map(|rule| Vec::from_iter(items(&rule["match"]["paths"]).filter_map(Value::as_str)));
    one.iter().any(|one| {
        other
            .iter()
            .any(|other| literal_prefix(one) == literal_prefix(other) && may_both_match(one, other))
    })
}

/// A path up to its first wildcard or parameter, and whether it has one.
fn literal_prefix(path: &str) -> (&str, bool) {
    path.split_once(['*', ':'])
        .map_or((path, false), |(start, _)| (start, true))
}

/// A parameter stands for any one segment, and a wildcard for all the rest.
fn may_both_match(one: &str, other: &str) -> bool {
    let segments = one.split('/').zip(other.split('/'));
    let mut before_wildcard = segments.take_while(|(one, other)| !one.contains('*') && !other.contains('*'));
    before_wildcard.all(|(one, other)| one == other || one.starts_with(':') || other.starts_with(':'))
}

fn share_a_method(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(|rule| Vec::from_iter(items(&rule["match"]["methods"])));
    one.is_empty() || other.is_empty() || one.iter().any(|method| other.contains(method))
}

fn match_same_requests(one: &Value, other: &Value) -> bool {
    share_a_path(one, other)
        && share_a_method(one, other)
        && hosts_of(one).iter().any(|host| hosts_of(other).contains(host))
}

/// Fails if the copy would take the requests of a rule in another route.
///
/// Such a rule is not copied: if the controller rejected it, it would ignore our weights too.
pub(super) fn validate_other_routes(app: &RoutedApp, source: &Value) -> Result<(), String> {
    let mut routes = hosts::found(app, APISIX_ROUTE);
    routes.remove(reference(app).name.as_str());
    routes.remove(super::copy_name(app).as_str());
    // A route with no class has the default one, which may be ours.
    let class = &source["spec"]["ingressClassName"];
    routes.retain(|_, route| class.is_null() || route["spec"].get("ingressClassName").is_none_or(|it| it == class));
    let (copies, users): (Vec<_>, Vec<_>) = routes.into_iter().partition(|(_, route)| Claim::of(route).is_some());

    for our in rules_to_copy(app, source) {
        let top = raised_priority(app, our);
        let is_raised_too = |rule: &Value| {
            let mut copied = copies.iter().flat_map(|(_, copy)| rules(copy));
            copied.any(|it| it["match"] == rule["match"] && priority(it) > top)
        };
        let is_overtaken = |rule: &&Value| {
            priority(our) < priority(rule)
                && priority(rule) <= top
                && match_same_requests(our, rule)
                && !is_raised_too(rule)
        };
        if let Some((name, rule)) = users
            .iter()
            .find_map(|(name, it)| Some((name, rules(it).find(is_overtaken)?)))
        {
            return Err(format!(
                "rule {} of ApisixRoute {name} outranks a rule of ApisixRoute {1}, and the canary would take its requests; \
                 move it into {1}, or give it a priority above {top}",
                rule["name"].as_str().unwrap_or_default(),
                reference(app).name,
            ));
        }
    }
    Ok(())
}

/// Fails if another Canary splits one of our rules too. Only one of the two copies would get its requests.
pub(super) fn validate_other_canaries(app: &RoutedApp, source: &Value) -> Result<(), String> {
    let in_namespace = hosts::found(app, APISIX_ROUTE)
        .into_iter()
        .filter(|(name, _)| !name.contains('/'));
    for (_, copy) in in_namespace {
        let Some(claim) = Claim::of(copy).filter(|claim| !app.owner.is_named_by(claim)) else {
            continue;
        };
        let is_split = |our: &&Value| {
            let is_its_copy = |it: &&Value| it["match"] == our["match"];
            let mut copied = rules(copy).filter(is_its_copy);
            copied.any(|it| leads_to_main(app, it) && items(&it["backends"]).count() > items(&our["backends"]).count())
        };
        if let Some(rule) = rules(source).filter(|rule| leads_to_main(app, rule)).find(is_split) {
            return Err(format!(
                "Canary {} splits rule {} of ApisixRoute {} too; give each Service a rule of its own",
                claim.name(),
                rule["name"].as_str().unwrap_or_default(),
                reference(app).name,
            ));
        }
    }
    Ok(())
}
