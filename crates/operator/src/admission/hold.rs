//! From an update of a StatefulSet to the patch that keeps it from the pods.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use serin_api::Kind;
use serin_workload::partition;

use crate::cluster::FIELD_MANAGER;

/// All that [`partition::admit`] may change.
const PATCHED: [&str; 3] = ["/metadata/labels", "/metadata/annotations", "/spec/updateStrategy"];

/// The answer to `request`, if it is one.
pub(super) fn response(request: &Value) -> Option<Value> {
    let mut response = json!({"uid": request["uid"].as_str()?, "allowed": true});
    // The registration asks about nothing else, but it may have been written by hand.
    let is_edit = request["resource"]["resource"] == Kind::STATEFUL_SET.plural
        && request["operation"] == "UPDATE"
        && request["subResource"].as_str().is_none_or(str::is_empty)
        && request["options"]["fieldManager"] != FIELD_MANAGER;
    let asked = &request["object"];
    match is_edit.then(|| partition::admit(&request["oldObject"], asked)) {
        Some(Ok(admitted)) if admitted != *asked => {
            let patch = PATCHED.map(|path| json!({"op": "add", "path": path, "value": admitted.pointer(path)}));
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
        }
        Some(Err(refusal)) => {
            response["allowed"] = false.into();
            response["status"] = json!({"code": 400, "message": format!("spec.updateStrategy.type: {refusal}")});
        }
        Some(Ok(_)) | None => {}
    }
    Some(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(manager: &str) -> Value {
        let set = |image: &str| {
            json!({
                "metadata": {"labels": {"serin.dev/held": "true"}, "annotations": {"serin.dev/paused-by": "db"}},
                "spec": {"template": image, "updateStrategy": {"rollingUpdate": {"partition": 2}}},
            })
        };
        json!({
            "uid": "1", "resource": {"resource": "statefulsets"}, "operation": "UPDATE",
            "options": {"fieldManager": manager}, "oldObject": set("v1"), "object": set("v2"),
        })
    }

    #[test]
    fn a_users_edit_is_answered_with_a_patch_that_raises_the_partition() {
        let response = response(&edit("helm")).unwrap();
        let patch: Value =
            serde_json::from_slice(&BASE64_STANDARD.decode(response["patch"].as_str().unwrap()).unwrap()).unwrap();
        assert_eq!(
            patch[2],
            json!({"op": "add", "path": "/spec/updateStrategy", "value": {"rollingUpdate": {"partition": i32::MAX}}})
        );
    }

    #[test]
    fn serins_own_writes_and_requests_of_another_sort_pass_unchanged() {
        let mut scale = edit("helm");
        scale["subResource"] = "scale".into();
        for request in [edit("serin"), scale] {
            assert_eq!(response(&request), Some(json!({"uid": "1", "allowed": true})));
        }
        assert_eq!(response(&json!([])), None);
    }
}
