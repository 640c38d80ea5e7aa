//! etcd and the API server. Their files are on the sandbox's tmpfs.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    api::GetParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use tokio::sync::Mutex;

use super::{
    ETCD, answers, http_client,
    pki::{self, Pki},
    programs,
};
use crate::{process::Process, wait};

/// Its members are exempt from authorisation and from the server's own queues.
const ADMINISTRATORS: &str = "system:masters";

/// How the two programs are started.
pub struct Options {
    /// Added to etcd's usual flags.
    pub etcd_flags: Vec<String>,
    /// Added to the API server's, which they override.
    pub api_server_flags: Vec<String>,
    /// How long the API server may take to start. It first reads every object.
    pub start_deadline: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            etcd_flags: Vec::new(),
            // No test is about the server's own queues, and they cost processor time on each call.
            api_server_flags: vec!["--enable-priority-and-fairness=false".into()],
            start_deadline: wait::DEFAULT_TIMEOUT,
        }
    }
}

/// A running control plane with no controllers. Its ports are fixed, so a sandbox holds one at a time.
pub struct ControlPlane {
    /// The administrator's.
    pub client: Client,
    /// The same, as a file.
    pub kubeconfig: PathBuf,
    options: Options,
    pki: Pki,
    api_server: Mutex<Option<Process>>,
    etcd: Process,
}

impl ControlPlane {
    /// Starts both programs, and waits until they answer.
    pub async fn start(options: Options) -> Result<Self> {
        let http = http_client()?;
        let pki = Pki::create()?;
        let kubeconfig = pki::admin_kubeconfig()?;
        let mut etcd = programs::etcd(&options.etcd_flags)?;
        etcd.until(async || answers(&http, &format!("{ETCD}/health")).await)
            .await?;
        let plane = Self {
            client: client_of(&kubeconfig).await?,
            kubeconfig,
            options,
            pki,
            api_server: Mutex::default(),
            etcd,
        };
        plane.restart_api_server(&[]).await?;
        Ok(plane)
    }

    /// Kills the API server, if it runs.
    pub async fn kill_api_server(&self) -> Result<()> {
        match self.api_server.lock().await.take() {
            Some(server) => server.kill().await,
            None => Ok(()),
        }
    }

    /// Kills the API server and starts it again, with `flags` added. Its watch cache starts empty.
    pub async fn restart_api_server(&self, flags: &[&str]) -> Result<()> {
        self.kill_api_server().await?;
        let server = self.spawn_api_server(&self.client, flags).await?;
        *self.api_server.lock().await = Some(server);
        Ok(())
    }

    /// Starts an API server on this etcd, and waits until `client` finds it ready.
    pub(super) async fn spawn_api_server(&self, client: &Client, flags: &[&str]) -> Result<Process> {
        let usual = self.options.api_server_flags.iter().map(String::as_str);
        let mut server = programs::api_server(&Vec::from_iter(usual.chain(flags.iter().copied())))?;
        server
            .until_within(self.options.start_deadline, async || is_ready(client).await.is_ok())
            .await?;
        Ok(server)
    }

    /// Writes a kubeconfig with every permission on `server`, whose calls are logged under `user`.
    pub fn administrator(&self, server: &str, user: &str) -> Result<PathBuf> {
        self.pki.kubeconfig(server, user, ADMINISTRATORS)
    }

    /// The process ids of the API server and of etcd.
    pub async fn process_ids(&self) -> Result<[u32; 2]> {
        let api_server = self.api_server.lock().await.as_ref().and_then(Process::id);
        let ids = api_server.zip(self.etcd.id()).context("the control plane has ended")?;
        Ok(ids.into())
    }

    /// Ends both programs, and waits until their ports are free.
    pub async fn stop(self) -> Result<()> {
        self.kill_api_server().await?;
        self.etcd.kill().await
    }
}

/// A client with the credentials in `kubeconfig`.
pub async fn client_of(kubeconfig: &Path) -> Result<Client> {
    Ok(Client::try_from(read_config(kubeconfig).await?)?)
}

pub(crate) async fn read_config(kubeconfig: &Path) -> Result<Config> {
    Ok(Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default()).await?)
}

async fn is_ready(client: &Client) -> Result<String> {
    let request = Request::new("").get("readyz", &GetParams::default())?;
    Ok(client.request_text(request).await?)
}
