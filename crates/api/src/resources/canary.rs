//! The Canary resource.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Analysis, AutoscalerRef, CanaryStatus, ExistingRoute, IngressRef, MetricsAccess, Provider, RouteRef, ServiceSpec,
    TargetRef, UpstreamRef, Window, window::MOST_WINDOWS, wire,
};

/// Which workload to release, how its traffic is routed, and how a new version is judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "flagger.app",
    version = "v1beta1",
    kind = "Canary",
    plural = "canaries",
    namespaced
)]
#[kube(
    status = "CanaryStatus",
    schema = "disabled",
    derive = "Default",
    derive = "PartialEq"
)]
#[kube(doc = "A workload whose new versions are released step by step.")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = super::validations::spec()))]
pub struct CanarySpec {
    /// The mesh or ingress controller that splits traffic. `kubernetes` uses Services alone, so each release is
    /// blue/green. Defaults to the operator's `--mesh-provider`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
    /// URL of the Prometheus that answers built-in metrics and inline queries; a MetricTemplate names its own.
    /// Defaults to the operator's `--metrics-server`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics_server: Option<String>,
    /// Credentials, headers and label matchers for that Prometheus, as a shared Thanos or Mimir needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics_access: Option<MetricsAccess>,
    /// How many seconds pods may take to become ready before the release fails. Defaults to 600.
    #[serde(
        default,
        deserialize_with = "wire::optional_whole",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub progress_deadline_seconds: Option<i64>,
    /// The workload to release, in the Canary's namespace. A change to its pod template starts a release.
    pub target_ref: TargetRef,
    /// The target's autoscaler. The primary gets a copy of it, and promotion then leaves replica counts to that copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaler_ref: Option<AutoscalerRef>,
    /// The Ingress that exposes the app. Providers `nginx`, `skipper` and `alb` need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress_ref: Option<IngressRef>,
    /// The ApisixRoute that exposes the app. Provider `apisix` needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route_ref: Option<RouteRef>,
    /// A Gloo Upstream from which the generated Upstreams take their settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_ref: Option<UpstreamRef>,
    /// Routes of your own that lead to the main Service. A release splits traffic inside them, and no route is
    /// generated. For Gateway API and Istio.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing_routes: Option<Vec<ExistingRoute>>,
    /// The Services and routes to generate. A Deployment or DaemonSet target needs at least `port`, unless it is a
    /// worker that is released with `analysis.split: pods`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceSpec>,
    /// The steps of a release and the checks between them. It needs `interval`, and exactly one of
    /// `iterations`, `stepWeight`, `stepWeights` and `steps`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub analysis: Option<Analysis>,
    /// An older name for `analysis`, read only when that is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary_analysis: Option<Analysis>,
    /// Promote a new version as soon as its pods are ready, with no checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_analysis: Option<bool>,
    /// Going back to one of this many revisions before the promoted one skips the analysis and every gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 10))]
    pub rollback_window: Option<i64>,
    /// When a release may start. With none, at any time. One that has started goes on, and rollbacks never wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MOST_WINDOWS))]
    pub windows: Option<Vec<Window>>,
    /// When the Canary is deleted, scale the target back up and hand the traffic back to it first. Defaults to true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revert_on_deletion: Option<bool>,
    /// Stop this Canary where it is, even in the middle of a release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
    /// Also report the conditions `Ready`, `Reconciling` and `Stalled`, which make Flux and `helm --wait` wait for
    /// the end of a release. Defaults to the operator's `--kstatus`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kstatus: Option<bool>,
}
