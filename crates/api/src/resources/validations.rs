//! The CEL rules of the CRDs, which apply even while the admission webhook is down.
//!
//! Each is about a field that is serin's alone, or refuses only what Flagger cannot run either. None depends on the
//! operator's flags, which the API server cannot see.

use serde_json::{Value, json};

const IS_KNATIVE: &str = "self.targetRef.kind == 'Service' && self.targetRef.apiVersion == 'serving.knative.dev/v1'";

const IS_BY_PODS: &str = "self.targetRef.kind == 'StatefulSet' || self.?analysis.?split.hasValue() || self.?canaryAnalysis.?split.hasValue()";

fn rule(field: &str, message: &str, expression: &str) -> Value {
    json!({"fieldPath": format!(".{field}"), "message": message, "rule": expression})
}

/// A rule for one of Flagger's fields. An object that already breaks it may be stored, and must stay writable, so the
/// rule applies only if the old object met it.
fn ratcheting_rule(field: &str, message: &str, expression: &str) -> Value {
    let on_old_object = expression.replace("self", "oldSelf.value()");
    let mut rule = rule(
        field,
        message,
        &format!("({expression}) || (oldSelf.hasValue() && !({on_old_object}))"),
    );
    rule["optionalOldSelf"] = true.into();
    rule
}

pub(super) fn spec() -> Value {
    let rule = ratcheting_rule;
    let provider = "self.?provider.orValue('')";
    let has_port = "has(self.service) && self.service.port >= 1.0 && self.service.port <= 65535.0";
    let is_delegate = format!("{provider} == 'istio' && self.?service.?delegation.orValue(false)");
    json!([
        rule(
            "service.port",
            "is required for a Deployment or DaemonSet, and must be from 1 to 65535",
            &format!("self.targetRef.kind == 'Service' || ({has_port}) || (!has(self.service) && ({IS_BY_PODS}))"),
        ),
        rule(
            "ingressRef",
            "is required with the providers nginx, skipper and alb",
            &format!("has(self.ingressRef) || !({provider} in ['nginx', 'skipper', 'alb']) || {IS_BY_PODS}"),
        ),
        rule(
            "routeRef",
            "is required with provider apisix",
            &format!("has(self.routeRef) || {provider} != 'apisix' || {IS_BY_PODS}")
        ),
        rule(
            "provider",
            "must be knative if the target is a Knative Service, and only then",
            &format!("({provider} == 'knative') == ({IS_KNATIVE})"),
        ),
        rule(
            "autoscalerRef",
            "must be removed: Knative scales its own revisions",
            &format!("!has(self.autoscalerRef) || !({IS_KNATIVE})"),
        ),
        rule(
            "existingRoutes",
            "needs Gateway API or Istio",
            &format!(
                "size(self.?existingRoutes.orValue([])) == 0 || {provider} in ['', 'istio'] || \
                 {provider}.startsWith('gatewayapi')"
            ),
        ),
        rule(
            "service.delegation",
            "rules out spec.service.hosts and spec.service.gateways",
            &format!(
                "!({is_delegate}) || \
                 size(self.service.?hosts.orValue([])) + size(self.service.?gateways.orValue([])) == 0"
            ),
        ),
    ])
}

pub(super) fn jobs() -> Value {
    let expression = "self.all(job, self.exists_one(other, other.name == job.name))";
    json!([{"message": "must each have a name of their own", "rule": expression}])
}

pub(super) fn affinity() -> Value {
    let expression = "!has(self.primaryCookieName) || self.primaryCookieName != self.cookieName";
    json!([ratcheting_rule(
        "primaryCookieName",
        "must differ from cookieName",
        expression
    )])
}

pub(super) fn wave() -> Value {
    json!([{"message": "needs canaries or a selector", "rule": "has(self.canaries) || has(self.selector)"}])
}
