//! What istiod writes on a VirtualService or a DestinationRule. By default that is nothing.
//!
//! With `PILOT_ENABLE_ANALYSIS` it writes `validationMessages`, which have a code and no text. Versions that track
//! distribution write the condition `Reconciled`.

use serde_json::Value;
use serin_api::{Objection, Split, items};

use super::VIRTUAL_SERVICE;
use crate::{
    RoutedApp,
    acceptance::{explanation, is_older_generation},
};

/// The object fails the webhook's checks, and was stored all the same.
const INVALID: &str = "IST0106";

/// Errors that stop no route. serin leaves a destination's port out on purpose, so that a call in the mesh keeps its
/// port. A subset with no pods can only be in a rule of the user's.
const HARMLESS_CODES: [&str; 2] = ["IST0112", "IST0173"];

pub(super) fn objection(_: &RoutedApp, _: Split, report: &Value) -> Option<Objection> {
    let status = current_status(report)?;
    let errors = items(&status["validationMessages"]).filter(|message| message["level"] == "ERROR");
    let codes = errors
        .filter_map(|message| message["type"]["code"].as_str())
        .filter(|code| !HARMLESS_CODES.contains(code));
    Objection::most_serious(codes.map(error).chain(distribution_objection(status)))
}

/// An error on a VirtualService of the user's does not say which rule it is about, and most are not ours.
pub(in crate::routers) fn objection_to_users(app: &RoutedApp, split: Split, report: &Value) -> Option<Objection> {
    if report["kind"] == VIRTUAL_SERVICE.name {
        distribution_objection(current_status(report)?)
    } else {
        objection(app, split, report)
    }
}

/// istiod rewrites a status only when it has a message, so one for an old generation may stay for ever.
fn current_status(report: &Value) -> Option<&Value> {
    let observed = &report["status"]["observedGeneration"];
    // Protobuf's JSON has 64-bit numbers as strings.
    let observed = observed
        .as_str()
        .and_then(|text| text.parse::<i64>().ok())
        .map_or(observed.clone(), Value::from);
    (!is_older_generation(&observed, &report["generation"])).then_some(&report["status"])
}

/// Only [`INVALID`] is a refusal. Any other error may be about an object that Istio's analysis has yet to see.
fn error(code: &str) -> Objection {
    let meaning = match code {
        INVALID => "it is invalid",
        "IST0101" => "a gateway, host or port that it names does not exist",
        "IST0109" => "another VirtualService has the same host in the mesh",
        _ => "see the code in Istio's docs",
    };
    let why = format!("has Istio's error {code}: {meaning}, and `istioctl analyze` says more");
    if code == INVALID {
        Objection::Refused(why)
    } else {
        Objection::Pending(why)
    }
}

fn distribution_objection(status: &Value) -> Option<Objection> {
    let condition = items(&status["conditions"]).find(|it| it["type"] == "Reconciled" && it["status"] == "False")?;
    Some(Objection::Pending(format!(
        "has not reached every proxy{}",
        explanation(condition)
    )))
}
