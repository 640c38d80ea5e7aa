//! The custom resources that the cluster serves.

use std::{env, path::Path};

use anyhow::Result;
use serde_json::{Value, json};

use super::kubectl;
use crate::{
    api::{Api, Kind, items, kind},
    wait,
};

const CRD: Kind = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition");

/// Traefik routes nothing until it can list all of these.
const TRAEFIK_KINDS: [&str; 10] = [
    "IngressRoute",
    "IngressRouteTCP",
    "IngressRouteUDP",
    "Middleware",
    "MiddlewareTCP",
    "ServersTransport",
    "ServersTransportTCP",
    "TLSOption",
    "TLSStore",
    "TraefikService",
];

/// Installs Traefik's own CRDs if `SERIN_UPSTREAM_CRDS` has them, or else ones that admit anything.
pub async fn traefik(api: &Api) -> Result<()> {
    if let Some(folder) = env::var_os("SERIN_UPSTREAM_CRDS") {
        let file = Path::new(&folder).join("traefik.yaml");
        kubectl(&["apply", "--server-side", "-f", &file.to_string_lossy()]).await?;
    } else {
        for kind in TRAEFIK_KINDS {
            api.apply(&permissive(Kind("traefik.io/v1alpha1", kind), &format!("{}s", kind.to_lowercase()))).await?;
        }
    }
    established(api).await
}

/// Installs KEDA's ScaledObject in the same way, and the API from which the HPA controller reads usage.
pub async fn autoscaling(api: &Api) -> Result<()> {
    let upstream = env::var_os("SERIN_UPSTREAM_CRDS").map(|folder| Path::new(&folder).join("keda.yaml"));
    if let Some(file) = upstream.filter(|file| file.exists()) {
        kubectl(&["apply", "--server-side", "-f", &file.to_string_lossy()]).await?;
    } else {
        api.apply(&permissive(kind::SCALED_OBJECT, "scaledobjects")).await?;
    }
    // The controller only lists these by label, so stored objects do as well as a metrics server.
    let mut metrics = permissive(kind::POD_METRICS, "pods");
    metrics["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for tests only"});
    api.apply(&metrics).await?;
    established(api).await
}

/// Installs serin's CRDs as a user would.
pub async fn serin(api: &Api) -> Result<()> {
    kubectl(&["apply", "--server-side", "-k", "config/crd"]).await?;
    established(api).await
}

async fn established(api: &Api) -> Result<()> {
    let served = |crd: &Value| {
        let conditions = items(&crd["status"]["conditions"]);
        conditions.iter().any(|it| it["type"] == "Established" && it["status"] == "True")
    };
    wait::until("the CRDs to be served", async || Ok(api.list(CRD, "").await?.iter().all(served))).await
}

fn permissive(Kind(api_version, kind): Kind, plural: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": CRD.0,
        "kind": CRD.1,
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
