//! The rules that place a pod relative to other pods: spread constraints, affinity and anti-affinity.
//!
//! The primary's pods differ from the target's in one label, so only tests of that label change. A rule that spreads
//! the target's own pods spreads the primary's instead. Any other rule is about the application, and covers both sides.

#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use serin_api::{Expression, LabelMap, Selector, SelectorExt, Side, expressions, items, items_mut};

/// Lists of rules, each with the path from an entry to its term.
type Lists = [(&'static str, &'static str)];

const SPREADS: &Lists = &[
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

const AFFINITIES: &Lists = &[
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
pub(crate) fn for_primary(spec: &mut Value, ours: &Selector, namespace: &str, labels: &LabelMap) {
    let primary = ours.value_for(Side::Stable);
    for_each_term(spec, SPREADS, |term| {
        let spreads_itself = looks_in(term, namespace) && selects(&term["labelSelector"], labels);
        let Some(selector) = term.get_mut("labelSelector") else {
            return;
        };
        if !spreads_itself {
            return cover_both_sides(selector, ours);
        }
        if selector["matchLabels"][&ours.key] == *ours.value {
            selector["matchLabels"][&ours.key] = json!(primary);
        }
        for values in values_without_primary(selector, ours) {
            values
                .iter_mut()
                .filter(|value| **value == *ours.value)
                .for_each(|value| *value = json!(primary));
        }
    });
    // The scheduler leaves a pod pending if its required affinity matches neither another pod nor the pod itself.
    for_each_term(spec, AFFINITIES, |term| {
        term.get_mut("labelSelector")
            .into_iter()
            .for_each(|selector| cover_both_sides(selector, ours));
    });
}

/// Takes the primary out of the rules that [`for_primary`] has made cover both sides.
pub(crate) fn cover_target_only(spec: &mut Value, ours: &Selector) {
    let primary = json!(ours.value_for(Side::Stable));
    let converted = either_side(ours);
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
            .filter_map(|expression| values_naming_target(expression, ours))
        {
            values.pop_if(|last| *last == primary);
        }
        if was_label {
            selector["matchLabels"][&ours.key] = json!(ours.value);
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

fn for_each_term(spec: &mut Value, lists: &Lists, mut visit: impl FnMut(&mut Value)) {
    for (list, term) in lists {
        items_mut(spec.pointer_mut(list))
            .filter_map(|entry| entry.pointer_mut(term))
            .for_each(&mut visit);
    }
}

/// A namespace's labels are not known here, so a term that selects namespaces is taken to select its own.
fn looks_in(term: &Value, namespace: &str) -> bool {
    let mut named = items(&term["namespaces"]).peekable();
    term["namespaceSelector"].is_object() || named.peek().is_none() || named.any(|name| name == namespace)
}

fn selects(selector: &Value, labels: &LabelMap) -> bool {
    // Controllers and webhooks add labels that the template lacks, so `Exists` is assumed to hold.
    let holds = |expression: &Expression| matches!(expression, Expression::Exists(_)) || expression.matches(labels);
    expressions(selector).is_some_and(|expressions| expressions.iter().all(holds))
}

/// Has `selector` treat the primary's pods as it does the target's, whether it picks them or leaves them out.
fn cover_both_sides(selector: &mut Value, ours: &Selector) {
    for values in values_without_primary(selector, ours) {
        values.push(json!(ours.value_for(Side::Stable)));
    }
    if selector["matchLabels"][&ours.key] == *ours.value {
        selector["matchLabels"]
            .as_object_mut()
            .and_then(|labels| labels.remove(&ours.key));
        remove_if_empty(selector, "matchLabels");
        selector["matchExpressions"] = items(&selector["matchExpressions"])
            .cloned()
            .chain([either_side(ours)])
            .collect();
    }
}

/// What takes the place of an entry of `matchLabels`. The primary comes first, which tells it from an extended list.
fn either_side(ours: &Selector) -> Value {
    json!({"key": ours.key, "operator": "In", "values": [ours.value_for(Side::Stable), ours.value]})
}

/// The lists of values that name the target alone. One that names both sides is as its author wants it.
fn values_without_primary<'a>(selector: &'a mut Value, ours: &'a Selector) -> impl Iterator<Item = &'a mut Vec<Value>> {
    let primary = json!(ours.value_for(Side::Stable));
    items_mut(selector.get_mut("matchExpressions"))
        .filter_map(|expression| values_naming_target(expression, ours))
        .filter(move |values| !values.contains(&primary))
}

fn values_naming_target<'a>(expression: &'a mut Value, ours: &Selector) -> Option<&'a mut Vec<Value>> {
    if expression["key"] != *ours.key {
        return None;
    }
    expression
        .get_mut("values")?
        .as_array_mut()
        .filter(|values| values.contains(&json!(ours.value)))
}

fn remove_if_empty(selector: &mut Value, field: &str) {
    if let Some(fields) = selector.as_object_mut() {
        fields.retain(|key, value| key != field || ![json!({}), json!([])].contains(value));
    }
}
