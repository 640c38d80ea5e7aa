//! The custom resources that the cluster serves.

use std::{env, path::Path};

use anyhow::Result;
use serde_json::{Value, json};

use super::kubectl;
use crate::{
    api::{Api, Kind, items},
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
            api.apply(&permissive(kind)).await?;
        }
    }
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

fn permissive(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": CRD.0,
        "kind": CRD.1,
        "metadata": {"name": format!("{plural}.traefik.io")},
        "spec": {
            "group": "traefik.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
