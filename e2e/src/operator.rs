//! The operator under test: a process with the ServiceAccount, roles and arguments of its own Helm release.

use std::{
    fs,
    path::PathBuf,
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    Cluster,
    api::{Api, Kind, text},
    chart::{CHART, RenderedChart},
    cluster::{API_SERVER, PROMETHEUS, fetch, pki, read_config},
    fixtures,
    process::{self, Process},
    proxy::Proxy,
    sandbox::scratch,
    tools,
};

/// The operator's `--drain`: how long pods keep running after their traffic has left.
pub const DRAIN: Duration = Duration::from_secs(1);

pub(crate) const USER_PREFIX: &str = "serin-";

/// One operator, across its restarts.
pub struct Operator {
    /// The name of its Helm release and its ServiceAccount, and so its name in the audit log.
    pub user: String,
    /// The namespace of its Helm release. At first, its site's.
    pub release_namespace: String,
    /// The file that holds all its output.
    pub log: PathBuf,
    /// More flags, for its next start.
    pub flags: Vec<&'static str>,
    /// The value of `--kubeconfig-service-mesh` at its next start.
    pub mesh_kubeconfig: Option<PathBuf>,
    values: Value,
    /// Where its chart and its program are, unless they are this repository's.
    checkout: Option<PathBuf>,
    /// The chart's arguments, unless the values have changed since it was installed.
    installed: Option<Vec<String>>,
    /// The cluster-scoped objects that its Helm release has made.
    cluster_objects: Vec<Value>,
    port: u16,
    /// The port of its admission webhook, if that is enabled.
    pub webhook_port: u16,
    api: Api,
    http: reqwest::Client,
    process: Option<Process>,
    proxy: Option<Arc<Proxy>>,
}

pub(crate) fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(10_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Operator {
    pub(crate) fn new(cluster: &Cluster, namespace: &str) -> Self {
        let values = json!({
            "namespace": namespace,
            "meshProvider": "traefik",
            "metricsServer": PROMETHEUS,
            "metrics": {"scrapeInterval": "500ms", "delay": "250ms"},
            "minInterval": "1s",
            "drain": format!("{DRAIN:?}"),
            "logLevel": "debug",
            // These would act on every site.
            "crd": {"skip": true, "protect": false},
            "webhook": {"enabled": false},
            "rbac": {"kumaTrafficRoutes": true},
        });
        Self::with_helm_release(cluster, format!("{USER_PREFIX}{namespace}"), namespace, values)
    }

    /// Another one with the same values and flags, not yet started.
    pub fn another_instance(&self, cluster: &Cluster) -> Self {
        let other = Self::with_helm_release(
            cluster,
            format!("{}-twin", self.user),
            &self.release_namespace,
            self.values.clone(),
        );
        Self {
            flags: self.flags.clone(),
            ..other
        }
    }

    fn with_helm_release(cluster: &Cluster, user: String, release_namespace: &str, values: Value) -> Self {
        Self {
            log: scratch(&format!("{user}.log")),
            user,
            release_namespace: release_namespace.into(),
            flags: Vec::new(),
            mesh_kubeconfig: None,
            values,
            checkout: None,
            installed: None,
            cluster_objects: Vec::new(),
            port: free_port(),
            webhook_port: free_port(),
            api: cluster.api.clone(),
            http: cluster.http.clone(),
            process: None,
            proxy: None,
        }
    }

    /// Merges `values` into the chart's, for its next start. A `null` brings back the default.
    pub fn set(&mut self, values: Value) {
        fixtures::merge(&mut self.values, values);
        self.installed = None;
    }

    /// From its next start on, uses the chart and the debug build in another `checkout` of serin, or this one's again.
    pub fn use_checkout(&mut self, checkout: Option<PathBuf>) {
        self.checkout = checkout;
        self.installed = None;
    }

    /// Has it take part in a leader election from its next start on.
    pub fn enable_leader_election(&mut self) {
        self.set(json!({"leaderElection": {"enabled": true}}));
    }

    /// Installs its Helm release if that is new or has changed, and returns the chart's arguments.
    pub async fn install(&mut self) -> Result<Vec<String>> {
        if let Some(arguments) = &self.installed {
            return Ok(arguments.clone());
        }
        let chart = self.checkout.clone().unwrap_or_default().join(CHART);
        let rendered = RenderedChart::of(
            &chart.to_string_lossy(),
            &self.user,
            &self.release_namespace,
            &self.values,
        )
        .await?
        .with_webhook_on(self.webhook_port)?;
        let token = rendered.install(&self.api).await?;
        let is_global = |it: &&Value| it["metadata"]["namespace"].is_null() && it["kind"] != "CustomResourceDefinition";
        self.cluster_objects
            .extend(rendered.0.iter().filter(is_global).cloned());
        pki::write_kubeconfig(API_SERVER, &self.user, &self.release_namespace, json!({"token": token}))?;
        Ok(self.installed.insert(rendered.arguments()?).clone())
    }

    /// Deletes its cluster-wide bindings and webhooks, which the API server would go through on every later call.
    pub(crate) async fn uninstall(&mut self) -> Result<()> {
        for object in std::mem::take(&mut self.cluster_objects) {
            let (kind, name) = (Kind::of(&object), text(&object["metadata"]["name"]));
            if let Err(error) = self.api.delete(kind, name).await {
                anyhow::ensure!(self.api.get(kind, name).await?.is_null(), error);
            }
        }
        Ok(())
    }

    /// Its command line: the chart's, then those needed only outside a pod, then `flags`.
    pub async fn command(&mut self) -> Result<Command> {
        let mut command = Command::new(match &self.checkout {
            Some(checkout) => checkout.join("target/debug/serin"),
            None => tools::operator()?,
        });
        command.args(self.install().await?).kill_on_drop(true);
        // It has no use for the host's CA certificates, and would read them all at each start.
        command.env("SSL_CERT_FILE", scratch("ca.crt"));
        command
            .arg("--kubeconfig")
            .arg(pki::kubeconfig_of(&self.user))
            .args(["--port", &self.port.to_string()]);
        command.args(
            self.mesh_kubeconfig
                .iter()
                .map(|path| format!("--kubeconfig-service-mesh={}", path.display())),
        );
        command
            .args(self.proxy.iter().flat_map(|proxy| ["--master", &proxy.url]))
            .args(&self.flags);
        Ok(command)
    }

    /// Starts it, and waits until it is ready.
    pub async fn start(&mut self) -> Result<()> {
        let mut command = self.command().await?;
        self.launch(&mut command).await
    }

    /// Starts it for all namespaces, on its default port. No other operator may be running.
    pub async fn start_cluster_wide(&mut self) -> Result<()> {
        self.port = 8080;
        self.set(json!({"namespace": null, "logLevel": null}));
        self.start().await
    }

    /// The same, with no shortened wait.
    pub async fn start_with_defaults(&mut self) -> Result<()> {
        self.set(json!({"minInterval": null, "drain": null}));
        self.start_cluster_wide().await
    }

    async fn launch(&mut self, command: &mut Command) -> Result<()> {
        let mut process = Process::spawn(command, self.log.clone())?;
        process.until(async || self.get("/readyz").await.is_ok()).await?;
        self.process = Some(process);
        Ok(())
    }

    /// The body of one of its HTTP endpoints.
    pub async fn get(&self, path: &str) -> Result<String> {
        fetch(&self.http, &format!("http://127.0.0.1:{}{path}", self.port)).await
    }

    /// How many reconciliations it has run since it started.
    pub async fn reconciliation_count(&self) -> Result<u64> {
        let metrics = self.get("/metrics").await?;
        let count = metrics
            .lines()
            .find_map(|line| line.strip_prefix("serin_reconciles_total "));
        Ok(count.context("no count of passes")?.parse()?)
    }

    /// Sends its calls through a proxy from its next start on.
    pub async fn behind_proxy(&mut self) -> Result<Arc<Proxy>> {
        self.install().await?;
        let mut config = read_config(&pki::kubeconfig_of(&self.user)).await?;
        config.default_retry = false;
        Ok(self
            .proxy
            .insert(Proxy::start(config.try_into()?).await?.into())
            .clone())
    }

    /// That proxy.
    pub fn proxy(&self) -> Result<&Proxy> {
        self.proxy.as_deref().context("the operator is not behind a proxy")
    }

    /// Ends it with SIGKILL. It must be behind a proxy, or a write under way could take effect and be missing from the
    /// audit log.
    pub async fn kill(&mut self) -> Result<()> {
        self.end().await?;
        self.proxy()?.settle().await;
        Ok(())
    }

    /// Sends it the signal of that name.
    pub async fn signal(&self, name: &str) -> Result<()> {
        self.process
            .as_ref()
            .context("the operator is not running")?
            .signal(name)
            .await
    }

    pub(crate) async fn end(&mut self) -> Result<()> {
        match self.process.take() {
            Some(process) => process.kill().await,
            None => Ok(()),
        }
    }

    /// Ends it with SIGTERM.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.process
            .take()
            .context("the operator is not running")?
            .terminate()
            .await
    }

    /// Its exit status, if it has exited without being stopped.
    pub fn crashed(&mut self) -> Result<Option<ExitStatus>> {
        self.process.as_mut().map_or(Ok(None), Process::ended)
    }

    /// Its resident memory, in kilobytes.
    pub fn resident_kb(&self) -> Result<u64> {
        self.process
            .as_ref()
            .context("the operator is not running")?
            .resident_kb()
    }

    /// All that it has logged.
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The last lines of its log.
    pub fn tail(&self, lines: usize) -> String {
        process::tail(&self.log, lines)
    }
}
