//! The custom resources that the cluster serves.

use std::{env, path::PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::kubectl_at;
use crate::{
    api::{Api, Kind, items, kind},
    wait,
};

/// The kind of a CRD.
pub const CRD: Kind = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition");

/// Another project's CRDs: the name of its file in `SERIN_UPSTREAM_CRDS`, and the kinds to make permissive CRDs for if
/// that file is missing.
#[derive(Clone, Copy)]
pub struct Project {
    file: &'static str,
    /// Groups, each with its kinds.
    kinds: &'static [(&'static str, &'static str)],
    versions: &'static str,
    has_status: bool,
}

const fn project(file: &'static str, versions: &'static str, kinds: &'static [(&str, &str)]) -> Project {
    Project {
        file,
        kinds,
        versions,
        has_status: true,
    }
}

/// Contour's.
pub const CONTOUR: Project = project("contour", "v1", &[("projectcontour.io", "HTTPProxy")]);
/// Istio's.
pub const ISTIO: Project = project(
    "istio",
    "v1 v1beta1",
    &[("networking.istio.io", "VirtualService DestinationRule")],
);
/// The rest of Istio's, which a real istiod reads. The cluster starts without them.
pub const ISTIO_MESH: Project = project(
    "istio-mesh",
    "v1 v1beta1 v1alpha3 v1alpha1",
    &[
        (
            "networking.istio.io",
            "Gateway Sidecar EnvoyFilter ProxyConfig ServiceEntry WorkloadEntry WorkloadGroup",
        ),
        (
            "security.istio.io",
            "AuthorizationPolicy PeerAuthentication RequestAuthentication",
        ),
        ("telemetry.istio.io", "Telemetry"),
        ("extensions.istio.io", "WasmPlugin"),
    ],
);
/// KEDA's.
pub const KEDA: Project = project("keda", "v1alpha1", &[("keda.sh", "ScaledObject")]);
/// The Prometheus Operator's. The cluster starts without them.
pub const PROMETHEUS: Project = project(
    "prometheus-operator",
    "v1",
    &[("monitoring.coreos.com", "PodMonitor ServiceMonitor PrometheusRule")],
);
/// Traefik's. It routes nothing until it can list all of them.
pub const TRAEFIK: Project = project(
    "traefik",
    "v1alpha1",
    &[
        (
            "traefik.io",
            "IngressRoute IngressRouteTCP IngressRouteUDP Middleware MiddlewareTCP",
        ),
        (
            "traefik.io",
            "ServersTransport ServersTransportTCP TLSOption TLSStore TraefikService",
        ),
    ],
);

/// Every router's.
pub const ROUTERS: [Project; 11] = [
    project("apisix", "v2", &[("apisix.apache.org", "ApisixRoute")]),
    project("apisix-upstream", "v2", &[("apisix.apache.org", "ApisixUpstream")]),
    project(
        "appmesh",
        "v1beta2",
        &[("appmesh.k8s.aws", "VirtualNode VirtualRouter VirtualService")],
    ),
    CONTOUR,
    project(
        "gateway-api",
        "v1 v1beta1",
        &[
            ("gateway.networking.k8s.io", "GatewayClass Gateway HTTPRoute GRPCRoute"),
            ("gateway.networking.k8s.io", "TLSRoute BackendTLSPolicy ReferenceGrant"),
        ],
    ),
    Project {
        has_status: false,
        ..project(
            "gloo",
            "v1",
            &[("gateway.solo.io", "RouteTable"), ("gloo.solo.io", "Upstream")],
        )
    },
    ISTIO,
    project("knative-serving", "v1", &[("serving.knative.dev", "Service Revision")]),
    project("kuma", "v1alpha1", &[("kuma.io", "TrafficRoute MeshHTTPRoute")]),
    project("smi", "v1alpha1 v1alpha2", &[("split.smi-spec.io", "TrafficSplit")]),
    TRAEFIK,
];

impl Project {
    /// The project's own file, if `SERIN_UPSTREAM_CRDS` has it.
    pub fn upstream(self) -> Option<PathBuf> {
        let folder = PathBuf::from(env::var_os("SERIN_UPSTREAM_CRDS")?);
        Some(folder.join(self.file).with_extension("yaml")).filter(|file| file.exists())
    }

    fn permissive(self) -> impl Iterator<Item = Value> {
        let kinds = self
            .kinds
            .iter()
            .flat_map(|(group, kinds)| kinds.split(' ').map(move |kind| (group, kind)));
        kinds.map(move |(group, kind)| permissive(group, self.versions, kind, self.has_status))
    }
}

/// Installs each project's own CRDs on `server`, or else ones that admit anything.
pub async fn install(api: &Api, server: &str, projects: &[Project]) -> Result<()> {
    let files: Vec<_> = projects
        .iter()
        .filter_map(|it| it.upstream())
        .map(|it| format!("-f={}", it.display()))
        .collect();
    if !files.is_empty() {
        let command = ["apply", "--server-side", "--validate=false"]
            .into_iter()
            .chain(files.iter().map(String::as_str));
        kubectl_at(server, &command.collect::<Vec<_>>()).await?;
    }
    for crd in projects
        .iter()
        .filter(|project| project.upstream().is_none())
        .flat_map(|it| it.permissive())
    {
        api.apply(&crd).await?;
    }
    established(api).await
}

/// Says which of `projects` are tested against no schema, if any are.
pub fn disclaimer(projects: &[Project]) -> Option<String> {
    let files: Vec<_> = projects
        .iter()
        .filter(|it| it.upstream().is_none())
        .map(|it| it.file)
        .collect();
    let notice = "SERIN_UPSTREAM_CRDS lacks these, so permissive CRDs stand in and their schemas are not checked";
    (!files.is_empty()).then(|| format!("{notice}: {}", files.join(", ")))
}

/// Installs the API from which the HPA controller reads usage.
pub async fn pod_metrics(api: &Api) -> Result<()> {
    // The controller only lists these by label, so stored objects do as well as a metrics server.
    api.apply(&permissive("metrics.k8s.io", "v1beta1", kind::POD_METRICS.1, false))
        .await?;
    established(api).await
}

/// Installs serin's CRDs as a user would.
pub async fn serin(api: &Api) -> Result<()> {
    super::kubectl(&["apply", "--server-side", "-k", "config/crd"]).await?;
    established(api).await
}

async fn established(api: &Api) -> Result<()> {
    let served = |crd: &Value| {
        let conditions = items(&crd["status"]["conditions"]);
        conditions
            .iter()
            .any(|it| it["type"] == "Established" && it["status"] == "True")
    };
    wait::until("the CRDs to be served", async || {
        Ok(api.list(CRD, "").await?.iter().all(served))
    })
    .await
}

fn permissive(group: &str, versions: &str, kind: &str, has_status: bool) -> Value {
    let plural = Kind("", kind).plural();
    let versions = versions.split(' ').enumerate().map(|(index, version)| {
        json!({
            "name": version,
            "served": true,
            "storage": index == 0,
            "subresources": if has_status { json!({"status": {}}) } else { json!({}) },
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        })
    });
    json!({
        "apiVersion": CRD.0,
        "kind": CRD.1,
        "metadata": {
            "name": format!("{plural}.{group}"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests only"},
        },
        "spec": {
            "group": group,
            "scope": if Kind("", kind).is_namespaced() { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "plural": plural},
            "versions": versions.collect::<Vec<_>>(),
        },
    })
}
