//! `spec.analysis`: the steps of a release, and what is checked, called and announced along the way.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AnalysisJob, AnalysisMatch, NamespacedRef,
    wire::{self, string_enum},
};

/// How a new version is tried out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("oneOf" = [
    { "required": ["interval", "iterations"] },
    { "required": ["interval", "stepWeight"] },
    { "required": ["interval", "stepWeights"] },
    { "required": ["interval", "steps"] },
]))]
pub struct Analysis {
    /// How long each step lasts before it is checked, such as `30s` or `2m`. A value below the operator's
    /// `--min-interval` is raised to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::MINUTES_OR_SECONDS))]
    pub interval: Option<String>,
    /// How many failed checks roll a release back. They add up over the whole release; a pass does not clear them.
    /// Defaults to 1.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub threshold: Option<i64>,
    /// How many rounds of checks a blue/green release or an A/B test must pass.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub iterations: Option<i64>,
    /// The percentage of traffic from which a release that grows by `stepWeight` is promoted. Defaults to 100.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub max_weight: Option<i64>,
    /// How many percentage points of traffic the canary gains at each step.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub step_weight: Option<i64>,
    /// The canary's percentage of traffic at each step, in rising order, such as `[1, 10, 50]`. Promotion follows
    /// the last.
    #[serde(
        default,
        deserialize_with = "wire::optional_wholes",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<Vec<f64>>")]
    pub step_weights: Option<Vec<i64>>,
    /// The canary's percentage of traffic at each step, in rising order, and how long each lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100))]
    pub steps: Option<Vec<AnalysisStep>>,
    /// Where a release waits until someone runs `kubectl serin approve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Approvals>,
    /// How many percentage points of traffic return to the updated primary at each step after promotion. By default
    /// all of it returns at once.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub step_weight_promotion: Option<i64>,
    /// With `pods`, a weight is a share of a Deployment's pods, and no router is needed. With `spec.service`, both
    /// versions serve behind that Service. Without it they are workers. A StatefulSet is always split so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<SplitBy>,
    /// How long pods keep running after traffic has been moved off them, so that routers catch up and requests
    /// finish. A duration in any unit, such as `500ms` or `1m30s`. Defaults to the operator's `--drain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub drain: Option<String>,
    /// The most pods that the canary may run, for quotas and connection pools. Its traffic is capped to match, and
    /// the primary is then updated by surging, with no pod unavailable.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<i64>", range(min = 1))]
    pub max_canary_replicas: Option<i64>,
    /// Send the canary copies of live requests, and throw its responses away. The app must be able to handle a
    /// request twice. For Istio and Gateway API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<bool>,
    /// The percentage of requests that `mirror` copies. Defaults to all of them.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub mirror_weight: Option<i64>,
    /// The percentage of the primary's pods that must be available for it to count as ready. Defaults to 100.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub primary_ready_threshold: Option<i64>,
    /// The percentage of the canary's pods that must be available for it to count as ready. Defaults to 100.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub canary_ready_threshold: Option<i64>,
    /// With `iterations`, makes the release an A/B test: requests that meet any one entry go to the canary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#match: Option<Vec<AnalysisMatch>>,
    /// The measurements that must stay within bounds at each step. The first that does not fails the check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Vec<Metric>>,
    /// How long the canary has its first traffic before the first interval begins. Nothing from that time is judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub warm_up: Option<String>,
    /// How long a metric backend may fail to answer before the release is rolled back. Meanwhile the step holds, and no
    /// failed check is counted. Without it, each error is a failed check.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub tolerate_errors_for: Option<String>,
    /// Where news of a release is sent, in place of the operator's own chat settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alerts: Option<Vec<Alert>>,
    /// HTTP endpoints that approve, test or hear about a release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhooks: Option<Vec<Webhook>>,
    /// Tests and load that run as Jobs before, during or after a release.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = super::MOST_JOBS), extend("x-kubernetes-validations" = super::validations::jobs()))]
    pub jobs: Option<Vec<AnalysisJob>>,
    /// Keeps a client on the canary, by cookie, once it has been sent there. For weighted releases on Istio and
    /// Gateway API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_affinity: Option<SessionAffinity>,
}

/// One step of a weighted release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AnalysisStep {
    /// The canary's percentage of traffic.
    #[schemars(range(min = 1, max = 100))]
    pub weight: i64,
    /// How long the step lasts, such as `10m`, or `manual` to wait for approval. Checks go on meanwhile. Defaults to one
    /// `interval`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<String>,
}

/// The gates that a person opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Approvals {
    /// Wait before the canary's pods are started.
    #[serde(default)]
    #[schemars(with = "Option<bool>", !default)]
    pub start: bool,
    /// Wait after the analysis has passed. Checks go on meanwhile.
    #[serde(default)]
    #[schemars(with = "Option<bool>", !default)]
    pub promotion: bool,
}

string_enum! {
    /// What a weight is a share of, where that is not a router's traffic.
    pub enum SplitBy {
        /// The workload's pods.
        Pods = "pods",
    }
}

/// A measurement and its bounds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metric {
    /// `request-success-rate` (in percent) and `request-duration` (in milliseconds) are built in. Any other name
    /// needs `templateRef` or `query`.
    pub name: String,
    /// The time that one value sums up. This is not how often it is checked. Defaults to `1m`.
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
    /// Judges the metric against the primary's over the same period. Any bounds apply as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compare: Option<Compare>,
    /// What an empty answer means. Defaults to `fail`, and for `compare` to `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_no_data: Option<NoDataPolicy>,
    /// How long `onNoData: wait` holds the step before the check fails. Defaults to `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub max_wait: Option<String>,
    /// The fewest requests that the canary must have served before it is promoted. Defaults to 100 for a built-in
    /// metric, and to none for a query. With 0, a canary may also get far fewer requests than its weight implies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub min_requests: Option<i64>,
    /// For `request-success-rate`, more answers that are failures: HTTP statuses such as 404, classes such as `4xx`,
    /// and gRPC statuses such as `NOT_FOUND`. Server errors and requests with no answer always are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::ints_or_strings")]
    pub failure_codes: Option<Vec<IntOrString>>,
    /// How far the check stays behind the clock, for data that arrives late. Defaults to the operator's
    /// `--metrics-delay` for Prometheus, to `2m` for CloudWatch, and to `1m` for the other vendors' services.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub delay: Option<String>,
    /// Report the result, and let it decide nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
}

/// How much worse than the primary the canary may be, and how much evidence its promotion needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Compare {
    /// How many percent more failed or slow requests than the primary it may have, or how many percent worse a
    /// query's value may be, from 0 to 1000. Defaults to 25.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1000))]
    pub tolerance: Option<f64>,
    /// The highest chance, in percent, that a canary within the tolerance is rolled back, from 0.01 to 20. Defaults to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0.01, max = 20))]
    pub false_alarm_rate: Option<f64>,
    /// For a built-in metric, the harm to rule out before a promotion: failed or slow requests beyond the tolerance,
    /// in percent of all requests. Defaults to 0.3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0.001, max = 100))]
    pub harm: Option<f64>,
    /// The longest that a release is held to rule that harm out. Defaults to `15m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub limit: Option<String>,
    /// What happens at the limit. Defaults to `promote`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_limit: Option<AtLimit>,
    /// For `request-duration`, by how many percent one pod's speed usually differs from the mean. The canary may be
    /// as much slower as that explains with so few pods. Defaults to 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub pod_spread: Option<f64>,
    /// For a query, which values are bad. Defaults to `higher`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worse: Option<Worse>,
    /// For a query whose value grows with traffic, such as a number of orders: divide each side's by its weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_traffic: Option<bool>,
}

string_enum! {
    /// What becomes of a release whose harm is neither found nor ruled out in time.
    pub enum AtLimit {
        /// It is promoted, and says what was not ruled out.
        Promote = "promote",
        /// It is held until the evidence is there, or a person decides.
        Hold = "hold",
    }
}

string_enum! {
    /// The direction in which a metric is bad.
    pub enum Worse {
        /// As with memory or failures.
        Higher = "higher",
        /// As with orders.
        Lower = "lower",
    }
}

string_enum! {
    /// What becomes of a check that has no data.
    pub enum NoDataPolicy {
        /// It fails.
        Fail = "fail",
        /// It passes.
        Pass = "pass",
        /// It holds the step for up to `maxWait`.
        Wait = "wait",
    }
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
    #[serde(
        default,
        deserialize_with = "wire::blank_as_none",
        skip_serializing_if = "Option::is_none"
    )]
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
    #[serde(
        default,
        deserialize_with = "wire::blank_as_none",
        skip_serializing_if = "Option::is_none"
    )]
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
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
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
#[schemars(extend("x-kubernetes-validations" = super::validations::affinity()))]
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
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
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
