//! Outages, restarts and compactions of the control plane. Each affects every site, so a test that does one runs alone.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Cluster, ETCD, programs, start_traefik};

/// How long a Go client can go without watch events once the API server is back.
///
/// client-go's pauses double up to a minute, and start small again only every two minutes. It can pause twice: after the
/// last refused watch, and before it lists.
pub const LONGEST_RECONNECT: Duration = Duration::from_secs(120);

impl Cluster {
    /// Kills the API server, and the controller manager, which is quicker to start than to reconnect.
    pub async fn stop_control_plane(&self) -> Result<()> {
        self.control_plane.kill_api_server().await?;
        match self.controller_manager.lock().await.take() {
            Some(process) => process.kill().await,
            None => Ok(()),
        }
    }

    /// Kills both if they run, and starts them again, the API server with `flags` added. Traefik keeps serving what it
    /// knew, for up to [`LONGEST_RECONNECT`].
    ///
    /// The watch cache starts empty, so a client that was behind etcd's latest revision has to list again.
    pub async fn restart_control_plane(&self, flags: &[&str]) -> Result<()> {
        self.stop_control_plane().await?;
        self.control_plane.restart_api_server(flags).await?;
        *self.controller_manager.lock().await = Some(programs::controller_manager()?);
        Ok(())
    }

    /// The same with a new Traefik, so that there is nothing to wait for. It drops any traffic that is flowing.
    pub async fn restart_with_traefik(&self, flags: &[&str]) -> Result<()> {
        let mut traefik = self.traefik.lock().await;
        if let Some(old) = traefik.take() {
            old.kill().await?;
        }
        self.restart_control_plane(flags).await?;
        *traefik = Some(start_traefik(&self.http).await?);
        Ok(())
    }
}

/// Discards all of etcd's history.
///
/// The API server's watch cache has a history of its own, so this expires watches only under
/// `--watch-cache=false`, and only those that resume afterwards.
pub async fn compact_etcd(http: &reqwest::Client) -> Result<()> {
    // Any key will do: each reply has the latest revision in its header.
    let reply = etcd(http, "kv/range", json!({"key": "AA=="})).await?;
    let revision = reply["header"]["revision"].as_str().context("etcd named no revision")?;
    etcd(http, "kv/compaction", json!({"revision": revision, "physical": true}))
        .await
        .map(drop)
}

async fn etcd(http: &reqwest::Client, method: &str, request: Value) -> Result<Value> {
    let reply = http
        .post(format!("{ETCD}/v3/{method}"))
        .body(request.to_string())
        .send()
        .await?;
    Ok(serde_json::from_slice(&reply.error_for_status()?.bytes().await?)?)
}
