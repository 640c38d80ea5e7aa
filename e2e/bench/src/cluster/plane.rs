//! etcd and the API server. Their files are on the sandbox's tmpfs, so no disk is measured.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;
use serin_e2e::{
    api::Api,
    cluster::{crds, kubectl, pki::Pki, programs},
    process::{Process, tail},
    sandbox::scratch,
    tools,
};

use super::requests;
use crate::usage::Usage;

/// In the scratch folder.
pub const AUDIT_LOG: &str = "audit.log";

/// Exempt from authorisation and from the server's own queues, so that only the subject limits itself.
const GROUP: &str = "system:masters";

/// Version 1.34 insists on an allocator of Service addresses that costs three times as much, and slows as it fills.
const CHEAP_SERVICES: &[&str] = &[
    "--emulated-version=1.33",
    "--feature-gates=MultiCIDRServiceAllocator=false",
];

/// Longer than the tests allow, because a full server first reads every object.
const START_DEADLINE: Duration = Duration::from_secs(240);

pub struct ControlPlane {
    /// Its calls are not logged.
    pub admin: Client,
    pki: Pki,
    etcd: Process,
    api_server: Option<Process>,
}

impl ControlPlane {
    pub async fn start(other_crds: Option<&Path>) -> Result<Self> {
        clear_scratch()?;
        let pki = Pki::create()?;
        let admin = client(&pki.kubeconfig("admin", GROUP)?).await?;
        let etcd = programs::etcd(&["--quota-backend-bytes=8589934592"])?;
        let mut plane = Self {
            admin,
            pki,
            etcd,
            api_server: None,
        };
        plane.start_api_server().await?;

        let api = Api::new(plane.admin.clone());
        match other_crds {
            Some(file) => drop(kubectl(&["apply", "--server-side", "-f", &file.to_string_lossy()]).await?),
            None => crds::serin(&api).await?,
        }
        crds::install(&api, serin_e2e::cluster::API_SERVER, &[crds::TRAEFIK]).await?;
        Ok(plane)
    }

    async fn start_api_server(&mut self) -> Result<()> {
        let policy = format!(
            "--audit-policy-file={}",
            tools::repo("e2e/bench/setup/audit-policy.yaml").display()
        );
        let server = self
            .api_server
            .insert(programs::api_server(&[&[policy.as_str()], CHEAP_SERVICES].concat())?);
        let began = Instant::now();
        while requests::text(&self.admin, "/readyz").await.is_err() {
            let has_failed = server.ended()?.is_some() || began.elapsed() > START_DEADLINE;
            ensure!(
                !has_failed,
                "the API server did not start: {}",
                tail(&scratch("kube-apiserver.log"), 8)
            );
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    /// Restarts the API server. Its caches then begin after every version that a client has seen.
    pub async fn expire_watches(&mut self) -> Result<()> {
        // No subject watches namespaces, so none is up to date with this write.
        let touch = json!({"metadata": {"annotations": {"touched": Timestamp::now()}}});
        requests::patch(&self.admin, "/api/v1/namespaces/default", &touch).await?;
        self.kill_api_server().await?;
        self.start_api_server().await
    }

    /// The processor time that the API server and etcd have used.
    pub fn cpu_seconds(&self) -> Result<[f64; 2]> {
        let used =
            |process: Option<&Process>| Usage::of(process.and_then(Process::id).context("it has ended")?).cpu_seconds();
        Ok([used(self.api_server.as_ref())?, used(Some(&self.etcd))?])
    }

    pub fn kubeconfig(&self, server: &str, user: &str) -> Result<PathBuf> {
        self.pki.kubeconfig_at(server, user, GROUP)
    }

    pub async fn client(&self, server: &str, user: &str) -> Result<Client> {
        client(&self.kubeconfig(server, user)?).await
    }

    pub async fn stop(mut self) -> Result<()> {
        self.kill_api_server().await?;
        self.etcd.kill().await
    }

    async fn kill_api_server(&mut self) -> Result<()> {
        match self.api_server.take() {
            Some(server) => server.kill().await,
            None => Ok(()),
        }
    }
}

async fn client(kubeconfig: &Path) -> Result<Client> {
    let config = Kubeconfig::read_from(kubeconfig)?;
    Ok(Client::try_from(
        Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await?,
    )?)
}

fn clear_scratch() -> Result<()> {
    for entry in fs::read_dir(scratch(""))? {
        let path = entry?.path();
        if path.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }?;
    }
    Ok(())
}
