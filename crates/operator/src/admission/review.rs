//! The validating webhook: whether to admit a Canary or a Rollout.

use std::fmt;

use kube::core::admission::AdmissionResponse;
use serde_json::Value;
use serin_api::{Kind, SpecError, crd};
use serin_runtime::Name;

use super::request::Request;
use crate::shard::Selection;

/// The warnings with which a request is admitted, or why it is not.
pub(super) type Validation = Result<Vec<String>, SpecError>;

pub(super) struct Review {
    pub name: Name,
    /// `None` if the request is for a subresource, or for neither a Canary nor a Rollout.
    pub kind: Option<Kind>,
    request: Request,
}

impl Review {
    pub fn of(request: Request) -> Self {
        let name = Name::new(
            request.header.namespace.as_deref().unwrap_or_default(),
            &request.header.name,
        );
        let kind = if request.is_for_subresource() {
            None
        } else {
            request.kind_among(&[crd::CANARY, crd::ROLLOUT])
        };
        Self { name, kind, request }
    }

    pub fn judge(&self, selection: &Selection, validate: impl Fn(&Value) -> Validation) -> Validation {
        if !self.needs_validation(selection) {
            return Ok(Vec::new());
        }
        let old = &self.request.old_object;
        // An error that the stored spec already has must not stand in the way of `suspend`, or of any other edit.
        let has_certificate =
            |error: &SpecError| !old.is_null() && validate(&old["spec"]).err().as_ref() == Some(error);
        match validate(&self.request.object["spec"]) {
            Err(error) if has_certificate(&error) => Ok(vec![format!("the {} stays blocked: {error}", self.noun())]),
            validation => validation,
        }
    }

    /// Whether the request changes the spec of one of this operator's Canaries or Rollouts. The chart's webhook
    /// configuration sends no other requests, but one that was written by hand may.
    fn needs_validation(&self, selection: &Selection) -> bool {
        let Request {
            object: new,
            old_object: old,
            ..
        } = &self.request;
        let changes_spec = !new.is_null() && (old.is_null() || new["spec"] != old["spec"]);
        self.kind.is_some()
            && changes_spec
            && new["metadata"]["deletionTimestamp"].is_null()
            && selection.scope.covers(&self.name.namespace)
            && selection.picks(new)
    }

    fn noun(&self) -> &str {
        self.kind.map_or("object", |kind| kind.name)
    }

    pub fn response(&self, validation: Validation) -> AdmissionResponse {
        match validation {
            Ok(warnings) => {
                let mut response = self.request.allow();
                response.warnings = Some(warnings);
                response
            }
            Err(error) => self.request.deny(error),
        }
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { header, old_object, .. } = &self.request;
        let operation = if old_object.is_null() {
            "the creation"
        } else {
            "an update"
        };
        let user = header.user_info.username.as_deref().unwrap_or("an unknown user");
        let dry_run = if header.dry_run { ", in a dry run" } else { "" };
        write!(f, "{operation} of {} {} by {user}{dry_run}", self.noun(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serin_api::apply_patch;

    use super::*;

    /// Judges the creation of a Canary whose spec has the error `a`, with `change` merged into the request.
    fn judged(change: Value) -> Result<Vec<String>, String> {
        let object = json!({"metadata": {"labels": {"shard": "a"}}, "spec": {"error": "a"}});
        let resource = json!({"group": "flagger.app", "resource": "canaries"});
        let mut request = json!({"namespace": "shop", "resource": resource, "object": object});
        apply_patch(&mut request, change);
        let selection = Selection {
            scope: serin_runtime::Scope {
                namespaces: ["shop".into()].into(),
            },
            shard: "shard=a".parse().ok(),
        };
        let validate = |spec: &Value| match spec["error"].as_str() {
            Some(problem) => Err(SpecError::invalid("spec.error", problem)),
            None => Ok(vec!["ignored".into()]),
        };
        Review::of(Request::with(request))
            .judge(&selection, validate)
            .map_err(|it| it.to_string())
    }

    #[test]
    fn a_new_error_is_refused_and_a_stored_one_only_warned_of() {
        let was = |spec: Value| judged(json!({"oldObject": {"spec": spec}}));
        for validation in [judged(json!({})), was(json!({})), was(json!({"error": "b"}))] {
            assert_eq!(validation, Err("spec.error: a".into()));
        }
        assert_eq!(
            was(json!({"error": "a", "suspend": true})),
            Ok(vec!["the Canary stays blocked: spec.error: a".into()])
        );
        assert_eq!(
            judged(json!({"object": {"spec": {"error": null}}})),
            Ok(vec!["ignored".into()])
        );
    }

    #[test]
    fn a_registration_that_is_too_wide_refuses_nothing_more() {
        for change in [
            json!({"resource": {"resource": "metrictemplates"}}),
            json!({"subResource": "status"}),
            json!({"object": null, "oldObject": {"spec": {}}}),
            json!({"oldObject": {"spec": {"error": "a"}}}),
            json!({"object": {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}}),
            json!({"namespace": "other"}),
            json!({"object": {"metadata": {"labels": {"shard": "b"}}}}),
        ] {
            assert_eq!(judged(change.clone()), Ok(vec![]), "{change}");
        }
    }
}
