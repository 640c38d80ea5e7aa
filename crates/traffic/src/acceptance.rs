//! Reading from a route's status whether the router has accepted it.

use serde_json::Value;
use serin_api::{Objection, items};

/// The objection, if the condition `kind` is not `True` for this `generation` of a route. `False` is a refusal. An
/// absent condition is no objection, since many routers never write a status.
pub(crate) fn condition(conditions: &Value, kind: &str, generation: &Value) -> Option<Objection> {
    let condition = items(conditions).find(|condition| condition["type"] == kind)?;
    if is_older_generation(&condition["observedGeneration"], generation) {
        return Some(not_yet_observed());
    }
    let why = format!("is not {kind}{}", explanation(condition));
    match condition["status"].as_str() {
        Some("True") => None,
        Some("False") => Some(Objection::Refused(why)),
        _ => Some(Objection::Pending(why)),
    }
}

/// The reason and the message of a condition, each after a colon.
pub(crate) fn explanation(condition: &Value) -> String {
    let text = ["reason", "message"].map(|field| condition[field].as_str().filter(|text| !text.is_empty()));
    text.into_iter().flatten().map(|text| format!(": {text}")).collect()
}

/// The objection while a router has yet to observe the latest generation of a route.
pub(crate) fn not_yet_observed() -> Objection {
    Objection::Pending("has a change that its router has not taken up".to_owned())
}

/// Whether a router that reports an `observedGeneration` has yet to see this `generation`.
pub(crate) fn is_older_generation(observed: &Value, generation: &Value) -> bool {
    observed
        .as_i64()
        .is_some_and(|observed| Some(observed) < generation.as_i64())
}
