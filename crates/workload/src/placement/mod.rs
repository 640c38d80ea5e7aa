//! The rules that place a pod relative to other pods: spread constraints, affinity and anti-affinity.
//!
//! The primary's pods differ from the target's in one label, so only tests of that label change. A rule that spreads
//! the target's own pods spreads the primary's instead. Any other rule is about the application, and covers both sides.

#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use serin_api::{Expression, LabelMap, Selector, SelectorExt, Side, expressions, items, items_mut};

/// Lists of rules, each with the path from an entry to its term.
type RulePaths = [(&'static str, &'static str)];

const SPREADS: &RulePaths = &[
    ("/topologySpreadConstraints", ""),
    (
        "/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
        "",
    ),
    (
        "/affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution",
        "/podAffinityTerm",
    ),
];

const AFFINITIES: &RulePaths = &[
    (
        "/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution",
        "",
    ),
    (
        "/affinity/podAffinity/preferredDuringSchedulingIgnoredDuringExecution",
        "/podAffinityTerm",
    ),
];

/// Rewrites the rules of a pod `spec` for the primary. The target's pods have `labels`, and run in `namespace`.
pub(crate) fn for_primary(spec: &mut Value, side_label: &Selector, namespace: &str, labels: &LabelMap) {
    let primary = side_label.value_for(Side::Stable);
    for_each_term(spec, SPREADS, |term| {
        let spreads_itself = covers_namespace(term, namespace) && selects(&term["labelSelector"], labels);
        let Some(selector) = term.get_mut("labelSelector") else {
            return;
        };
        if !spreads_itself {
            return cover_both_sides(selector, side_label);
        }
        if selector["matchLabels"][&side_label.key] == *side_label.value {
            selector["matchLabels"][&side_label.key] = json!(primary);
        }
        for values in values_without_primary(selector, side_label) {
            values
                .iter_mut()
                .filter(|value| **value == *side_label.value)
                .for_each(|value| *value = json!(primary));
        }
    });
    // The scheduler leaves a pod pending if its required affinity matches neither another pod nor the pod itself.
    for_each_term(spec, AFFINITIES, |term| {
        term.get_mut("labelSelector")
            .into_iter()
            .for_each(|selector| cover_both_sides(selector, side_label));
    });
}

/// Takes the primary out of the rules that [`for_primary`] has made cover both sides.
pub(crate) fn cover_target_only(spec: &mut Value, side_label: &Selector) {
    let primary = json!(side_label.value_for(Side::Stable));
    let converted = either_side(side_label);
    for_each_term(spec, &[SPREADS, AFFINITIES].concat(), |term| {
        let Some(selector) = term.get_mut("labelSelector") else {
            return;
        };
        let Some(expressions) = selector.get_mut("matchExpressions").and_then(Value::as_array_mut) else {
            return;
        };
        let was_label = expressions.pop_if(|last| *last == converted).is_some();
        for values in expressions
            .iter_mut()
            .filter_map(|expression| values_naming_target(expression, side_label))
        {
            values.pop_if(|last| *last == primary);
        }
        if was_label {
            selector["matchLabels"][&side_label.key] = json!(side_label.value);
            remove_if_empty(selector, "matchExpressions");
        }
    });
}

/// Visits each label value by which a pod `spec` spreads its pods.
pub(crate) fn for_each_spread_value(spec: &mut Value, mut visit: impl FnMut(&mut String)) {
    let mut visit = |value: &mut Value| {
        if let Value::String(value) = value {
            visit(value);
        }
    };
    for_each_term(spec, SPREADS, |term| {
        let labels = term
            .pointer_mut("/labelSelector/matchLabels")
            .and_then(Value::as_object_mut);
        labels
            .into_iter()
            .flat_map(|labels| labels.values_mut())
            .for_each(&mut visit);
        for expression in items_mut(term.pointer_mut("/labelSelector/matchExpressions")) {
            items_mut(expression.get_mut("values")).for_each(&mut visit);
        }
    });
}

fn for_each_term(spec: &mut Value, lists: &RulePaths, mut visit: impl FnMut(&mut Value)) {
    for (list, term) in lists {
        items_mut(spec.pointer_mut(list))
            .filter_map(|entry| entry.pointer_mut(term))
            .for_each(&mut visit);
    }
}

/// A namespace's labels are not known here, so a term that selects namespaces is taken to select its own.
fn covers_namespace(term: &Value, namespace: &str) -> bool {
    let mut named = items(&term["namespaces"]).peekable();
    term["namespaceSelector"].is_object() || named.peek().is_none() || named.any(|name| name == namespace)
}

fn selects(selector: &Value, labels: &LabelMap) -> bool {
    // Controllers and webhooks add labels that the template lacks, so `Exists` is assumed to hold.
    let is_met = |expression: &Expression| matches!(expression, Expression::Exists(_)) || expression.matches(labels);
    expressions(selector).is_some_and(|expressions| expressions.iter().all(is_met))
}

/// Has `selector` treat the primary's pods as it does the target's, whether it picks them or leaves them out.
fn cover_both_sides(selector: &mut Value, side_label: &Selector) {
    for values in values_without_primary(selector, side_label) {
        values.push(json!(side_label.value_for(Side::Stable)));
    }
    if selector["matchLabels"][&side_label.key] == *side_label.value {
        selector["matchLabels"]
            .as_object_mut()
            .and_then(|labels| labels.remove(&side_label.key));
        remove_if_empty(selector, "matchLabels");
        selector["matchExpressions"] = items(&selector["matchExpressions"])
            .cloned()
            .chain([either_side(side_label)])
            .collect();
    }
}

/// The expression that replaces an entry of `matchLabels`. The primary's value comes first, so that it can be told from
/// a user's expression to which that value was appended.
fn either_side(side_label: &Selector) -> Value {
    json!({"key": side_label.key, "operator": "In", "values": [side_label.value_for(Side::Stable), side_label.value]})
}

/// The lists of values that name the target alone. One that names both sides is as its author wants it.
fn values_without_primary<'a>(
    selector: &'a mut Value,
    side_label: &'a Selector,
) -> impl Iterator<Item = &'a mut Vec<Value>> {
    let primary = json!(side_label.value_for(Side::Stable));
    items_mut(selector.get_mut("matchExpressions"))
        .filter_map(|expression| values_naming_target(expression, side_label))
        .filter(move |values| !values.contains(&primary))
}

fn values_naming_target<'a>(expression: &'a mut Value, side_label: &Selector) -> Option<&'a mut Vec<Value>> {
    if expression["key"] != *side_label.key {
        return None;
    }
    expression
        .get_mut("values")?
        .as_array_mut()
        .filter(|values| values.contains(&json!(side_label.value)))
}

fn remove_if_empty(selector: &mut Value, field: &str) {
    if let Some(fields) = selector.as_object_mut() {
        fields.retain(|key, value| key != field || ![json!({}), json!([])].contains(value));
    }
}
