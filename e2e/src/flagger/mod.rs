//! A real Flagger, to take over from and to compare with. It is built elsewhere, and named by `SERIN_FLAGGER`.

pub mod recording;

use std::env;

use anyhow::Result;
use tokio::process::Command;

use crate::{
    Site,
    cluster::{PROMETHEUS, fetch},
    operator::free_port,
    process::Process,
    sandbox::scratch,
};

pub(crate) const USER_PREFIX: &str = "flagger-";

/// A Flagger process that watches one site, and is killed when dropped.
pub struct Flagger {
    process: Process,
    url: String,
    http: reqwest::Client,
}

impl Flagger {
    /// Starts it, or returns `None` if the environment does not name the program. Whatever a Canary says, its steps
    /// take at least ten seconds.
    pub async fn start(site: &Site) -> Result<Option<Self>> {
        let Some(program) = env::var_os("SERIN_FLAGGER") else {
            return Ok(None);
        };
        let (user, port) = (format!("{USER_PREFIX}{}", site.name), free_port());
        let mut command = Command::new(program);
        // Its name as a field manager comes from that of its program.
        command
            .arg0("flagger")
            .arg("-kubeconfig")
            .arg(site.cluster.administrator(&user)?);
        command.args([
            "-namespace",
            &site.name,
            "-port",
            &port.to_string(),
            "-control-loop-interval=1s",
        ]);
        command
            .args(["-mesh-provider=traefik", "-metrics-server", PROMETHEUS])
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = Process::spawn(&mut command, scratch(&format!("{user}.log")))?;
        let (url, http) = (format!("http://127.0.0.1:{port}"), site.cluster.http.clone());
        process
            .until(async || fetch(&http, &format!("{url}/healthz")).await.is_ok())
            .await?;
        Ok(Some(Self { process, url, http }))
    }

    /// Its page of metrics.
    pub async fn metrics(&self) -> Result<String> {
        fetch(&self.http, &format!("{}/metrics", self.url)).await
    }

    /// Ends it as a kubelet would.
    pub async fn stop(self) -> Result<()> {
        self.process.terminate().await.map(drop)
    }
}
