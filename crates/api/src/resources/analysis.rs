//! `spec.analysis`: the steps of a release, and what is checked, called and announced along the way.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AnalysisMatch, NamespacedRef,
    wire::{self, string_enum},
};

/// How a new version is tried out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("oneOf" = [
    { "required": ["interval", "iterations"] },
    { "required": ["interval", "stepWeight"] },
    { "required": ["interval", "stepWeights"] },
]))]
pub struct Analysis {
    /// How long each step lasts before it is checked, such as `30s` or `2m`. A value below the operator's
    /// `--min-interval` is raised to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::MINUTES_OR_SECONDS))]
    pub interval: Option<String>,
    /// How many failed checks roll a release back. They add up over the whole release; a pass does not clear them.
    /// Defaults to 1.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub threshold: Option<i64>,
    /// How many rounds of checks a blue/green release or an A/B test must pass.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub iterations: Option<i64>,
    /// The percentage of traffic from which a release that grows by `stepWeight` is promoted. Defaults to 100.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub max_weight: Option<i64>,
    /// How many percentage points of traffic the canary gains at each step.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub step_weight: Option<i64>,
    /// The canary's percentage of traffic at each step, in rising order, such as `[1, 10, 50]`. Promotion follows
    /// the last.
    #[serde(default, deserialize_with = "wire::optional_wholes", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<f64>>")]
    pub step_weights: Option<Vec<i64>>,
    /// How many percentage points of traffic return to the updated primary at each step after promotion. By default
    /// all of it returns at once.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub step_weight_promotion: Option<i64>,
    /// How long pods keep running after traffic has been moved off them, so that routers catch up and requests
    /// finish. A duration in any unit, such as `500ms` or `1m30s`. Defaults to the operator's `--drain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub drain: Option<String>,
    /// The most pods that the canary may run, for quotas and connection pools. Its traffic is capped to match, and
    /// the primary is then updated by surging, with no pod unavailable.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>", range(min = 1))]
    pub max_canary_replicas: Option<i64>,
    /// Send the canary copies of live requests, and throw its responses away. The app must be able to handle a
    /// request twice. For Istio and Gateway API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<bool>,
    /// The percentage of requests that `mirror` copies. Defaults to all of them.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub mirror_weight: Option<i64>,
    /// The percentage of the primary's pods that must be available for it to count as ready. Defaults to 100.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub primary_ready_threshold: Option<i64>,
    /// The percentage of the canary's pods that must be available for it to count as ready. Defaults to 100.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub canary_ready_threshold: Option<i64>,
    /// With `iterations`, makes the release an A/B test: requests that meet any one entry go to the canary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#match: Option<Vec<AnalysisMatch>>,
    /// The measurements that must stay within bounds at each step. The first that does not fails the check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Vec<Metric>>,
    /// Where news of a release is sent, in place of the operator's own chat settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alerts: Option<Vec<Alert>>,
    /// HTTP endpoints that approve, test or hear about a release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhooks: Option<Vec<Webhook>>,
    /// Keeps a client on the canary, by cookie, once it has been sent there. For weighted releases on Istio and
    /// Gateway API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_affinity: Option<SessionAffinity>,
}

/// A measurement and its bounds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metric {
    /// `request-success-rate` (in percent) and `request-duration` (in milliseconds) are built in. Any other name
    /// needs `templateRef` or `query`.
    pub name: String,
    /// How far back the query looks. This is not how often it runs. Defaults to `1m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::MINUTES_OR_SECONDS))]
    pub interval: Option<String>,
    /// Deprecated, and not read when `thresholdRange` is set. The minimum for `request-success-rate`, and the
    /// maximum for any other metric.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
    /// The values that pass, both ends included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold_range: Option<ThresholdRange>,
    /// Deprecated in favour of `templateRef`. A PromQL template for the Canary's metrics server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The MetricTemplate that gives the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_ref: Option<NamespacedRef>,
    /// Values that the query can use as `{{ variables.<key> }}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_variables: Option<BTreeMap<String, String>>,
}

/// An inclusive range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ThresholdRange {
    /// The lowest value that passes. Without it, no value is too low.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    /// The highest value that passes. Without it, no value is too high.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
}

/// A recipient of news about a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    /// A name for this entry, for people to read.
    pub name: String,
    /// The least severe news to send. Defaults to `info`, which is all of it.
    #[serde(default, deserialize_with = "wire::blank_as_none", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::or_blank::<Severity>")]
    pub severity: Option<Severity>,
    /// The AlertProvider that delivers it.
    pub provider_ref: NamespacedRef,
}

string_enum! {
    /// How much an alert matters, from least to most.
    #[derive(Default)]
    pub enum Severity {
        /// Ordinary progress.
        #[default]
        Info = "info",
        /// Something that may need a person.
        Warn = "warn",
        /// A failure.
        Error = "error",
    }
}

/// An HTTP endpoint that takes part in a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// The name by which events and the status refer to this hook.
    pub name: String,
    /// When the hook is called. The `confirm-` types hold the release until they succeed. `pre-rollout` runs before
    /// the first traffic and `rollout`, the default, at each step; their failures count as failed checks. `rollback`
    /// ends the release when it succeeds. `post-rollout` hears the outcome, and `event` hears every event.
    #[serde(default, deserialize_with = "wire::blank_as_none", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::or_blank::<WebhookType>")]
    pub r#type: Option<WebhookType>,
    /// Send no alert when this hook holds a release for approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mute_alert: Option<bool>,
    /// Where to POST the Canary's name, namespace and phase, as JSON.
    pub url: String,
    /// How long each attempt may take. Defaults to `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::MINUTES_OR_SECONDS))]
    pub timeout: Option<String>,
    /// How many more attempts follow a failed one before the call counts as failed. Defaults to 0.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub retries: Option<i64>,
    /// Accept any certificate from the endpoint. The connection is still encrypted.
    #[serde(rename = "disableTLS", skip_serializing_if = "Option::is_none")]
    pub disable_tls: Option<bool>,
    /// Keys and values that the endpoint receives as `metadata`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<BTreeMap<String, String>>,
}

string_enum! {
    /// The point in a release at which a hook is called.
    #[derive(Default)]
    pub enum WebhookType {
        /// Approves the start.
        ConfirmRollout = "confirm-rollout",
        /// Tests the canary before it has traffic.
        PreRollout = "pre-rollout",
        /// Tests the canary at each step.
        #[default]
        Rollout = "rollout",
        /// Approves the promotion.
        ConfirmPromotion = "confirm-promotion",
        /// Hears the outcome.
        PostRollout = "post-rollout",
        /// Hears every event.
        Event = "event",
        /// Orders a rollback by succeeding.
        Rollback = "rollback",
        /// Approves each rise in weight.
        ConfirmTrafficIncrease = "confirm-traffic-increase",
    }
}

/// The cookies that keep a client on one side.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionAffinity {
    /// What the cookie that keeps a client on the canary is called. Each release gives it a new value.
    pub cookie_name: String,
    /// If set, a cookie of this name keeps a client on the primary for one step. It must differ from `cookieName`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_cookie_name: Option<String>,
    /// The domain to which browsers send the cookies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// Hide the cookies from scripts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_only: Option<bool>,
    /// How many seconds the canary's cookie lasts.
    #[serde(default, deserialize_with = "wire::optional_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>", extend("default" = 86400))]
    pub max_age: Option<i64>,
    /// Have browsers store the cookies separately for each top-level site.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitioned: Option<bool>,
    /// The URL path under which browsers send the cookies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Whether browsers send the cookies with requests that start on another site.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_site: Option<SameSite>,
    /// Have browsers send the cookies over HTTPS only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secure: Option<bool>,
}

string_enum! {
    /// When a cookie accompanies a request from another site.
    pub enum SameSite {
        /// Never.
        Strict = "Strict",
        /// When the user follows a link.
        Lax = "Lax",
        /// Always.
        None = "None",
    }
}
