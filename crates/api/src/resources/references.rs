//! References from one object to another.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{TargetKind, wire::string_enum};

/// The workload that a Canary releases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// The workload's API version, such as `apps/v1`. With kind `Service`, `serving.knative.dev/v1` means a Knative
    /// Service.
    pub api_version: String,
    /// What sort of workload it is.
    pub kind: TargetKind,
    /// The workload's name. Its stable copy is called `<name>-primary`. A StatefulSet has none.
    pub name: String,
}

/// The autoscaler of a target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoscalerRef {
    /// Required, but not read: the kind decides the API version.
    pub api_version: String,
    /// What sort of autoscaler it is.
    pub kind: AutoscalerKind,
    /// The autoscaler's name, in the Canary's namespace.
    pub name: String,
    /// For KEDA, the query that the primary uses for each trigger, by trigger name. In the other triggers' queries, the
    /// primary's names take the place of the target's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_scaler_queries: Option<BTreeMap<String, String>>,
    /// The primary's value for any field of a trigger's metadata, or any name or label of a metric, by its path, such
    /// as `triggers[load].metadata.url`. A trigger with no name, and a metric, go by their index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_scaler_fields: Option<BTreeMap<String, String>>,
    /// Replica limits for the primary, where they should differ from the target's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_scaler_replicas: Option<ScalerReplicas>,
}

string_enum! {
    /// The kinds of autoscaler that can be copied for a primary.
    #[derive(Default)]
    pub enum AutoscalerKind {
        /// Kubernetes' own autoscaler.
        #[default]
        HorizontalPodAutoscaler = "HorizontalPodAutoscaler",
        /// KEDA's autoscaler.
        ScaledObject = "ScaledObject",
    }
}

/// The limits of an autoscaler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalerReplicas {
    /// The fewest pods that the primary may have. Defaults to the minimum of the target's autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub min_replicas: Option<i64>,
    /// The most pods that the primary may have. Defaults to the maximum of the target's autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_replicas: Option<i64>,
}

/// An Ingress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressRef {
    /// Required, but not read. Usually `networking.k8s.io/v1`.
    pub api_version: String,
    /// Always `Ingress`.
    #[schemars(extend("enum" = ["Ingress"]))]
    pub kind: String,
    /// The name of the Ingress, in the Canary's namespace.
    pub name: String,
}

/// An APISIX route.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteRef {
    /// Required, but not read. Usually `apisix.apache.org/v2`.
    pub api_version: String,
    /// Always `ApisixRoute`.
    #[schemars(extend("enum" = ["ApisixRoute"]))]
    pub kind: String,
    /// The route's name, in the Canary's namespace.
    pub name: String,
}

/// A route that its user owns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExistingRoute {
    /// What sort of route it is.
    pub kind: RouteKind,
    /// The route's name, in the Canary's namespace.
    pub name: String,
    /// The names of the rules to split. Defaults to every rule that leads to the main Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<String>>,
}

string_enum! {
    /// The kinds of route inside which traffic can be split.
    pub enum RouteKind {
        /// Gateway API's route for gRPC.
        GrpcRoute = "GRPCRoute",
        /// Gateway API's route for HTTP.
        HttpRoute = "HTTPRoute",
        /// Istio's route.
        VirtualService = "VirtualService",
    }
}

/// A Gloo Upstream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpstreamRef {
    /// The Upstream's API version, usually `gloo.solo.io/v1`.
    pub api_version: String,
    /// Always `Upstream`.
    #[schemars(extend("enum" = ["Upstream"]))]
    pub kind: String,
    /// The Upstream's name.
    pub name: String,
    /// The namespace that holds the Upstream. Defaults to the Canary's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// An object whose kind is implied, in any namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamespacedRef {
    /// The object's name.
    pub name: String,
    /// The namespace that holds it. Defaults to the Canary's, and must be that under `--no-cross-namespace-refs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// A Secret beside the object that names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// The Secret's name, in this object's namespace.
    pub name: String,
}
