//! Reading any router's objects. It shares nothing with the code that writes them.

use serde_json::Value;

use crate::api::{items, text};

/// The percentage of requests that `object` sends to the candidate, or of the matching requests in an A/B test.
/// `None` if it leads to neither side: it is then no route, or leads to the main Service, whose selector decides.
pub fn candidate_share(object: &Value) -> Option<u8> {
    let (name, spec) = (text(&object["metadata"]["name"]), &object["spec"]);
    match text(&object["kind"]) {
        "Ingress" => by_annotations(&object["metadata"]["annotations"]),
        // Of App Mesh's two, this one is for calls that ask for the candidate by name.
        "VirtualRouter" if name.ends_with("-canary") => None,
        "Service" => by_revisions(items(&spec["traffic"])),
        _ => by_weights(spec),
    }
}

/// Uses the last list of backends that has the candidate, since rules for cookies come before the one for everyone.
fn by_weights(spec: &Value) -> Option<u8> {
    let mut lists = Vec::new();
    weighted_lists(spec, &mut lists);
    let weight = |list: &[Value], side: &str| {
        let backends = list.iter().filter(|backend| backend.to_string().contains(side));
        backends
            .map(|it| it["weight"].as_u64().or(text(&it["weight"]).parse().ok()).unwrap_or(1))
            .reduce(|a, b| a + b)
    };
    let weights: Vec<_> = lists
        .iter()
        .map(|list| (weight(list, "-primary"), weight(list, "-canary")))
        .collect();
    match weights.iter().rfind(|(_, candidate)| candidate.is_some()) {
        Some((stable, candidate)) => percent(stable.unwrap_or(0), (*candidate)?),
        None => weights.iter().any(|(stable, _)| stable.is_some()).then_some(0),
    }
}

fn weighted_lists<'a>(value: &'a Value, found: &mut Vec<&'a [Value]>) {
    match value {
        Value::Array(list) if list.iter().any(|item| item.get("weight").is_some()) => found.push(list),
        Value::Array(list) => list.iter().for_each(|item| weighted_lists(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| weighted_lists(field, found)),
        _ => {}
    }
}

fn by_annotations(annotations: &Value) -> Option<u8> {
    let entries = || {
        annotations
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, text(value)))
    };
    let find = |fragment: &str| {
        entries()
            .find(|(key, _)| key.contains(fragment))
            .map(|(_, value)| value)
    };
    let parse = |fragment: &str| serde_json::from_str::<Value>(find(fragment)?).ok();
    if let Some(action) = parse("alb.ingress.kubernetes.io/actions.") {
        return by_weights(&action);
    }
    if let Some(Value::Object(weights)) = parse("zalando.org/backend-weights") {
        let weight = |side: &str| weights.iter().find(|(name, _)| name.ends_with(side))?.1.as_u64();
        let is_disabled = find("zalando.org/skipper-predicate")?.contains("False()");
        return if is_disabled {
            Some(0)
        } else {
            percent(weight("-primary")?, weight("-canary")?)
        };
    }
    if find("/canary-by-").is_some() {
        Some(100)
    } else {
        find("/canary-weight")?.parse().ok()
    }
}

/// Knative's entries name revisions, and the candidate's comes first.
fn by_revisions(traffic: &[Value]) -> Option<u8> {
    let [candidate, stable, ..] = traffic else { return None };
    percent(stable["percent"].as_u64()?, candidate["percent"].as_u64()?)
}

fn percent(stable: u64, candidate: u64) -> Option<u8> {
    (candidate * 100).checked_div(stable + candidate)?.try_into().ok()
}
