//! What APISIX needs beside its route.

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{Site, api::Kind, fixtures::WEB};

use crate::{routers::delete_canary, runner::ensure_eq};

const UPSTREAM: Kind = Kind("apisix.apache.org/v2", "ApisixUpstream");

pub async fn the_sides_get_the_upstream_before_the_route_and_lose_it_with_the_canary(site: &mut Site) -> Result<()> {
    let mut sample = site.sample("apisix").await?;
    let spec = json!({"scheme": "https"});
    sample
        .objects
        .push(json!({"apiVersion": UPSTREAM.0, "kind": UPSTREAM.1, "metadata": {"name": WEB}, "spec": spec}));
    site.initialized_from(&sample).await?;
    let writes = site.cluster.audit.writes(&site.name)?;
    let routed = writes
        .iter()
        .position(|write| write.is("apisixroutes", "web-web-canary"));
    for side in ["web-primary", "web-canary"] {
        ensure_eq!(site.api.get(UPSTREAM, side).await?["spec"]["scheme"], "https");
        ensure!(
            writes.iter().position(|write| write.is("apisixupstreams", side)) < routed,
            "{side} came late"
        );
    }

    delete_canary(site).await?;
    let left = site.api.list(UPSTREAM, "").await?;
    ensure_eq!(
        Vec::from_iter(left.iter().map(|upstream| &upstream["metadata"]["name"])),
        [WEB]
    );
    Ok(())
}
