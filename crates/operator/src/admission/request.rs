//! Reading the request in an AdmissionReview.

use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use serde_json::Value;
use serin_api::Kind;

/// kube's request, with its two objects left as JSON.
///
/// A `DynamicObject` would refuse malformed metadata and drop the fields of it that kube does not know, which a patch
/// of `managedFields` would then erase.
pub(super) struct Request {
    /// All but the objects.
    pub header: AdmissionRequest<DynamicObject>,
    /// Null for a deletion.
    pub object: Value,
    /// Null for a creation.
    pub old_object: Value,
}

impl Request {
    /// Returns `None` unless `body` is an AdmissionReview with a request.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut review: Value = serin_runtime::parse_json(body, 2).ok()?;
        let mut take = |path| review.pointer_mut(path).map(Value::take).unwrap_or_default();
        let (object, old_object) = (take("/request/object"), take("/request/oldObject"));
        let review: AdmissionReview<DynamicObject> = serde_json::from_value(review).ok()?;
        Some(Self {
            header: review.try_into().ok()?,
            object,
            old_object,
        })
    }

    /// Which of `kinds` it is about.
    pub fn kind_among(&self, kinds: &[Kind]) -> Option<Kind> {
        let resource = &self.header.resource;
        kinds
            .iter()
            .copied()
            .find(|kind| resource.group == kind.group && resource.resource == kind.plural)
    }

    pub fn is_for_subresource(&self) -> bool {
        self.header.sub_resource.as_ref().is_some_and(|name| !name.is_empty())
    }

    pub fn allow(&self) -> AdmissionResponse {
        AdmissionResponse::from(&self.header)
    }

    pub fn deny(&self, reason: impl ToString) -> AdmissionResponse {
        let mut response = self.allow().deny(reason);
        response.result.code = 400;
        response
    }
}

#[cfg(test)]
impl Request {
    /// A request with these fields, and with all others that the API server always sends.
    pub fn with(fields: Value) -> Self {
        let mut request = serde_json::json!({
            "uid": "1", "operation": "CREATE", "userInfo": {},
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
        });
        serin_api::apply_patch(&mut request, fields);
        let review =
            serde_json::json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        Self::parse(review.to_string().as_bytes()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_read_whatever_its_metadata_or_its_depth() {
        let object = json!({"metadata": {"labels": 7, "managedFields": [{"manager": "helm", "addedLater": true}]}});
        assert_eq!(Request::with(json!({"object": object})).object, object);

        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        assert_eq!(
            Request::with(json!({"oldObject": {"spec": 1, "status": deep}})).old_object["spec"],
            1
        );
    }

    #[test]
    fn a_body_that_is_no_review_of_a_request_is_refused() {
        let empty = r#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}"#;
        for body in ["", "[]", r#"{"request": []}"#, r#"{"request": {"uid": 1}}"#, empty] {
            assert!(Request::parse(body.as_bytes()).is_none(), "{body}");
        }
    }

    #[test]
    fn a_denial_is_a_review_with_the_requests_uid_and_code_400() {
        let response = json!({"uid": "1", "allowed": false, "status": {"code": 400, "message": "no"}});
        assert_eq!(
            json!(Request::with(json!({})).deny("no").into_review()),
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
        );
    }
}
