//! Starting the control plane, the proxy, the metrics server and the node.

pub mod control_plane;
pub mod crds;
mod disruptions;
mod mesh;
pub mod pki;
pub mod programs;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, sync::Mutex};

pub(crate) use self::control_plane::read_config;
use self::control_plane::{ControlPlane, Options, client_of};
pub use self::{
    disruptions::{LONGEST_RECONNECT, compact_etcd},
    mesh::MeshCluster,
};
use crate::{api::Api, audit::AuditLog, node::Node, process::Process, wait};

/// The API server's address. Like the others, it exists only inside the sandbox.
pub const API_SERVER: &str = "https://127.0.0.1:6443";
/// Prometheus's address.
pub const PROMETHEUS: &str = "http://127.0.0.1:9090";
/// Traefik's entry point.
pub const TRAEFIK: &str = "http://127.0.0.1";
const ETCD: &str = "http://127.0.0.1:2379";

/// A running cluster. Its ports are fixed, so a sandbox holds one.
pub struct Cluster {
    /// Access to cluster-scoped objects.
    pub api: Api,
    /// Every write that tests care about, and every call of an operator.
    pub audit: AuditLog,
    /// A client for plain HTTP.
    pub http: reqwest::Client,
    /// The administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    /// The stand-in that runs pods.
    pub node: Node,
    controller_manager: Mutex<Option<Process>>,
    traefik: Mutex<Option<Process>>,
    _prometheus: Process,
    control_plane: ControlPlane,
}

impl Cluster {
    /// Starts everything, with serin's CRDs installed but no operator.
    pub async fn start() -> Result<Arc<Self>> {
        let http = http_client()?;
        let mut prometheus = programs::prometheus()?;
        let control_plane = ControlPlane::start(Options::default()).await?;
        let api = Api::new(control_plane.client.clone());

        crds::pod_metrics(&api).await?;
        crds::serin(&api).await?;
        crds::install(&api, API_SERVER, &[&crds::ROUTERS[..], &[crds::KEDA]].concat()).await?;
        kubectl(&["apply", "--server-side", "-f", "e2e/setup/classes.yaml"]).await?;
        // After the CRDs, or the garbage collector would take half a minute to find them.
        let controller_manager = programs::controller_manager()?;
        let node = Node::start(control_plane.client.clone()).await?;
        let traefik = Mutex::new(Some(start_traefik(&http).await?));
        let scraped = format!("{PROMETHEUS}/api/v1/query?query=up");
        let scrapes = async || fetch(&http, &scraped).await.is_ok_and(|up| up.contains("traefik"));
        prometheus.until(scrapes).await?;

        Ok(Arc::new(Self {
            api,
            audit: AuditLog::open()?,
            http,
            kubeconfig: control_plane.kubeconfig.clone(),
            node,
            controller_manager: Mutex::new(Some(controller_manager)),
            traefik,
            _prometheus: prometheus,
            control_plane,
        }))
    }

    /// Applies `config/crd` again.
    pub async fn install_crds(&self) -> Result<()> {
        crds::serin(&self.api).await
    }

    /// A kubeconfig with every permission, whose calls are logged under `user`.
    pub fn administrator(&self, user: &str) -> Result<PathBuf> {
        self.control_plane.administrator(API_SERVER, user)
    }
}

async fn start_traefik(http: &reqwest::Client) -> Result<Process> {
    let mut traefik = programs::traefik()?;
    traefik
        .until(async || answers(http, "http://127.0.0.1:8082/ping").await)
        .await?;
    Ok(traefik)
}

/// Runs kubectl as the administrator, from the repository's root, and returns what it prints.
pub async fn kubectl(args: &[&str]) -> Result<String> {
    kubectl_at(API_SERVER, args).await
}

async fn kubectl_at(server: &str, args: &[&str]) -> Result<String> {
    output_of(programs::client("kubectl", &[&["--server", server], args].concat())).await
}

/// The same for Helm.
pub async fn helm(args: &[&str]) -> Result<String> {
    output_of(programs::client("helm", args)).await
}

/// The same for a shell command, which finds `kubectl`, `helm` and `serin`.
pub async fn shell(line: &str) -> Result<String> {
    output_of(programs::shell(line)?).await
}

async fn output_of(mut command: Command) -> Result<String> {
    let arguments = format!("{:?}", Vec::from_iter(command.as_std().get_args()));
    let output = tokio::time::timeout(wait::DEFAULT_TIMEOUT, command.output())
        .await
        .with_context(|| arguments.clone())??;
    ensure!(
        output.status.success(),
        "{arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// The body of a successful GET.
pub async fn fetch(http: &reqwest::Client, url: &str) -> Result<String> {
    Ok(http.get(url).send().await?.error_for_status()?.text().await?)
}

async fn answers(http: &reqwest::Client, url: &str) -> bool {
    fetch(http, url).await.is_ok()
}

/// A client for plain HTTP, with a deadline.
pub fn http_client() -> Result<reqwest::Client> {
    // reqwest wants a provider even for plain HTTP. This fails only if there is one already.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    Ok(builder.timeout(Duration::from_secs(10)).build()?)
}
