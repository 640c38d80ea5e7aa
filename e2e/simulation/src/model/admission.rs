//! The API server's calls to serin's mutating webhook.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use serin_api::Kind;

/// What is stored when a user updates `old` to `new`, or why the webhook denies that.
pub(crate) fn admit(kind: Kind, old: &Value, new: &Value, now: Timestamp) -> Result<Value, String> {
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1",
        "operation": "UPDATE",
        "userInfo": {},
        "kind": {"group": kind.group, "version": kind.version, "kind": kind.name},
        "resource": {"group": kind.group, "version": kind.version, "resource": kind.plural},
        "oldObject": old,
        "object": new,
    }});
    let answer = serin::in_process::admit(review.to_string().as_bytes(), now).expect("the review is well formed");
    let response = &answer["response"];
    if response["allowed"] != true {
        return Err(response["status"]["message"].to_string());
    }
    let mut admitted = new.clone();
    if let Some(patch) = Option::<Vec<u8>>::deserialize(&response["patch"]).unwrap() {
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        json_patch::patch(&mut admitted, &patch).expect("the webhook's patch applies");
    }
    Ok(admitted)
}
