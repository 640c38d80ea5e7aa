//! `spec.service`: the generated Services, and the routing that applies to all of an app's traffic.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CorsPolicy, GatewayRef, Headers, HttpMatch, RequestMirror, Retries, Rewrite, TrafficPolicy,
    wire::{self, string_enum},
};

/// The Services and routes in front of a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSpec {
    /// The name of the main Service; the other two add `-primary` and `-canary`. Defaults to the target's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The TCP port on which the Services listen.
    #[serde(deserialize_with = "wire::whole")]
    #[schemars(with = "f64")]
    pub port: i64,
    /// The name of that port, from which some meshes infer the protocol (`grpc`, for one). Defaults to `http`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_name: Option<String>,
    /// The application protocol to declare on that port. With Istio, `tcp` selects TCP routes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<String>,
    /// Which endpoints the Services prefer, by their closeness to the client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_distribution: Option<TrafficDistribution>,
    /// The container port that receives the traffic, by number or name. Defaults to `port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::int_or_string")]
    pub target_port: Option<IntOrString>,
    /// Expose the pod's other container ports as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_discovery: Option<bool>,
    /// Create the Services without a cluster IP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headless: Option<bool>,
    /// How long a whole request may take, retries included, such as `30s`. For Istio, Gateway API v1, Contour and
    /// App Mesh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// How long one request from the gateway to a pod may take. For Gateway API v1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_timeout: Option<String>,
    /// Has no effect: App Mesh finds an app's mesh by its namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mesh_name: Option<String>,
    /// The App Mesh virtual services that the app calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<Vec<String>>,
    /// The host names under which the app is routed. For Istio, Gateway API, App Mesh and SMI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<String>>,
    /// Generate an Istio VirtualService for another one to delegate to. Rules out `hosts` and `gateways`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegation: Option<bool>,
    /// Which requests reach the app at all: those that meet any one entry. To choose the requests that reach the
    /// canary, use `analysis.match`. For Istio, Gateway API, Contour and App Mesh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#match: Option<Vec<HttpMatch>>,
    /// When and how often a failed request is sent again. For Istio, Contour and App Mesh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<Retries>,
    /// Changes to a request's path and host on its way to the app. For Istio and Gateway API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewrite: Option<Rewrite>,
    /// Backends that always get a copy of each request, with or without a release. For Gateway API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Vec<RequestMirror>>,
    /// Changes to the headers of requests and responses. For Istio and Gateway API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Headers>,
    /// The Istio gateways that serve the route. Defaults to `mesh`, which stands for all sidecars; list it yourself
    /// if you name others and still want it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateways: Option<Vec<String>>,
    /// The parents to which the generated route attaches. Gateway API needs at least one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub gateway_refs: Option<Vec<GatewayRef>>,
    /// What browsers may request from other origins. For Istio and Gateway API v1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cors_policy: Option<CorsPolicy>,
    /// Istio's connection settings, applied to the primary and the canary alike.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_policy: Option<TrafficPolicy>,
    /// Extra labels and annotations for the main Service and, with most providers, the routing object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apex: Option<CustomMetadata>,
    /// Extra labels and annotations for the `-primary` Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<CustomMetadata>,
    /// Extra labels and annotations for the `-canary` Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<CustomMetadata>,
    /// Labels and annotations of the three Services that belong to someone else, and are left as they are found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmanaged_metadata: Option<UnmanagedMetadata>,
}

string_enum! {
    /// A Service's preference among its endpoints.
    pub enum TrafficDistribution {
        /// The older name for `PreferSameZone`.
        PreferClose = "PreferClose",
        /// Endpoints in the client's zone.
        PreferSameZone = "PreferSameZone",
        /// Endpoints on the client's node.
        PreferSameNode = "PreferSameNode",
    }
}

/// Metadata for a generated object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomMetadata {
    /// Labels to put on the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations to put on the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

/// Metadata keys that the operator leaves alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnmanagedMetadata {
    /// Label keys, spelled in full: there are no wildcards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Vec<String>>,
    /// Annotation keys, spelled in full: there are no wildcards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Vec<String>>,
}
