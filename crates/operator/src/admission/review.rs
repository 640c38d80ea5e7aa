//! From an AdmissionReview to its answer.

use std::fmt;

use serde_json::{Value, json};
use serin_api::{Kind, SpecError, crd};
use serin_runtime::Name;

use crate::shard::Selection;

/// The warnings with which a request is admitted, or why it is not.
pub(super) type Verdict = Result<Vec<String>, SpecError>;

pub(super) struct Request<'a> {
    pub name: Name,
    /// With none, it is about something that is not judged.
    pub kind: Option<Kind>,
    fields: &'a Value,
}

impl<'a> Request<'a> {
    pub fn of(review: &'a Value) -> Option<Self> {
        let fields = review.get("request").filter(|request| request["uid"].is_string())?;
        let text = |field: &str| fields[field].as_str().unwrap_or_default();
        let is_asked =
            |kind: &Kind| fields["resource"]["group"] == kind.group && fields["resource"]["resource"] == kind.plural;
        let kind = [crd::CANARY, crd::ROLLOUT].into_iter().find(is_asked).filter(|_| text("subResource").is_empty());
        Some(Self { name: Name::new(text("namespace"), text("name")), kind, fields })
    }

    pub fn judge(&self, selection: &Selection, validate: impl Fn(&Value) -> Verdict) -> Verdict {
        if !self.is_ours(selection) {
            return Ok(Vec::new());
        }
        let old = &self.fields["oldObject"];
        // A fault that is stored already must not stand in the way of `suspend`, or of any other edit.
        let is_known = |refusal: &SpecError| !old.is_null() && validate(&old["spec"]).err().as_ref() == Some(refusal);
        match validate(&self.fields["object"]["spec"]) {
            Err(refusal) if is_known(&refusal) => Ok(vec![format!("the {} stays blocked: {refusal}", self.noun())]),
            verdict => verdict,
        }
    }

    /// The registration asks about nothing else, but it may have been written by hand.
    fn is_ours(&self, selection: &Selection) -> bool {
        let (fields, new) = (self.fields, &self.fields["object"]);
        let changes_spec =
            !new.is_null() && (fields["oldObject"].is_null() || new["spec"] != fields["oldObject"]["spec"]);
        self.kind.is_some()
            && changes_spec
            && new["metadata"]["deletionTimestamp"].is_null()
            && selection.scope.covers(&self.name.namespace)
            && selection.picks(new)
    }

    fn noun(&self) -> &str {
        self.kind.map_or("object", |kind| kind.name)
    }

    pub fn response(&self, verdict: Verdict) -> Value {
        let mut response = json!({"uid": self.fields["uid"], "allowed": verdict.is_ok()});
        match verdict {
            Ok(warnings) => response["warnings"] = warnings.into(),
            Err(refusal) => response["status"] = json!({"code": 400, "message": refusal.to_string()}),
        }
        response
    }
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let act = if self.fields["oldObject"].is_null() { "the creation" } else { "an update" };
        let user = self.fields["userInfo"]["username"].as_str().unwrap_or("an unknown user");
        let dry_run = if self.fields["dryRun"] == true { ", in a dry run" } else { "" };
        write!(f, "{act} of {} {} by {user}{dry_run}", self.noun(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use serin_api::apply_patch;

    use super::*;

    /// Judges the creation of a Canary whose spec has the fault `a`, with `change` merged into the request.
    fn judged(change: Value) -> Result<Vec<String>, String> {
        let object = json!({"metadata": {"labels": {"shard": "a"}}, "spec": {"fault": "a"}});
        let resource = json!({"group": "flagger.app", "resource": "canaries"});
        let mut request = json!({"uid": "1", "namespace": "shop", "resource": resource, "object": object});
        apply_patch(&mut request, change);
        let selection = Selection {
            scope: serin_runtime::Scope { namespaces: ["shop".into()].into() },
            shard: "shard=a".parse().ok(),
        };
        let validate = |spec: &Value| match spec["fault"].as_str() {
            Some(api_error) => Err(SpecError::invalid("spec.fault", api_error)),
            None => Ok(vec!["ignored".into()]),
        };
        Request::of(&json!({"request": request})).unwrap().judge(&selection, validate).map_err(|it| it.to_string())
    }

    #[test]
    fn a_new_fault_is_refused_and_a_stored_one_only_warned_of() {
        let was = |spec: Value| judged(json!({"oldObject": {"spec": spec}}));
        for verdict in [judged(json!({})), was(json!({})), was(json!({"fault": "b"}))] {
            assert_eq!(verdict, Err("spec.fault: a".into()));
        }
        assert_eq!(
            was(json!({"fault": "a", "suspend": true})),
            Ok(vec!["the Canary stays blocked: spec.fault: a".into()])
        );
        assert_eq!(judged(json!({"object": {"spec": {"fault": null}}})), Ok(vec!["ignored".into()]));
    }

    #[test]
    fn a_registration_that_is_too_wide_refuses_nothing_more() {
        for change in [
            json!({"resource": {"resource": "metrictemplates"}}),
            json!({"subResource": "status"}),
            json!({"object": null, "oldObject": {"spec": {}}}),
            json!({"oldObject": {"spec": {"fault": "a"}}}),
            json!({"object": {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}}),
            json!({"namespace": "other"}),
            json!({"object": {"metadata": {"labels": {"shard": "b"}}}}),
        ] {
            assert_eq!(judged(change.clone()), Ok(vec![]), "{change}");
        }
    }
}
