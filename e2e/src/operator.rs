//! The operator under test, as a process with an identity of its own.

use std::{
    fs,
    path::PathBuf,
    process::ExitStatus,
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::{
    Cluster,
    cluster::{PROMETHEUS, fetch},
    process::{self, Process},
    sandbox::scratch,
    tools,
};

/// How long pods outlive their traffic.
pub const DRAIN: Duration = Duration::from_secs(1);

pub(crate) const USER_PREFIX: &str = "serin-";

/// One operator, across its restarts.
pub struct Operator {
    /// Its name in the audit log.
    pub user: String,
    /// Its credentials.
    pub kubeconfig: PathBuf,
    /// The file that holds all its output.
    pub log: PathBuf,
    /// More flags, for its next start.
    pub flags: Vec<&'static str>,
    namespace: String,
    port: u16,
    http: reqwest::Client,
    process: Option<Process>,
    stopped: Vec<Process>,
}

fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(10_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Operator {
    pub(crate) fn new(cluster: &Cluster, namespace: &str) -> Result<Self> {
        Self::as_user(cluster, namespace, format!("{USER_PREFIX}{namespace}"))
    }

    /// Another one for the same namespace and with the same flags, not yet started.
    pub fn twin(&self, cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            flags: self.flags.clone(),
            ..Self::as_user(cluster, &self.namespace, format!("{}-twin", self.user))?
        })
    }

    fn as_user(cluster: &Cluster, namespace: &str, user: String) -> Result<Self> {
        Ok(Self {
            kubeconfig: cluster.operator_kubeconfig(&user)?,
            log: scratch(&format!("{user}.log")),
            user,
            flags: Vec::new(),
            namespace: namespace.into(),
            port: free_port(),
            http: cluster.http.clone(),
            process: None,
            stopped: Vec::new(),
        })
    }

    /// The command line that the README gives, and nothing more.
    pub fn command(&self) -> Result<Command> {
        let mut command = Command::new(tools::operator()?);
        command.arg("--kubeconfig").arg(&self.kubeconfig).kill_on_drop(true);
        command.args(["--mesh-provider", "traefik", "--metrics-server", PROMETHEUS]);
        command.args(["--min-interval", "1s", "--drain", &format!("{}s", DRAIN.as_secs())]);
        Ok(command)
    }

    /// Starts it for its own namespace, and waits until it is ready.
    pub async fn start(&mut self) -> Result<()> {
        let mut command = self.command()?;
        command.args(["--namespace", &self.namespace, "--port", &self.port.to_string()]);
        self.launch(command.args(["--log-level", "debug"]).args(&self.flags)).await
    }

    /// Starts it for all namespaces, on its default port. No other operator may be running.
    pub async fn start_cluster_wide(&mut self) -> Result<()> {
        self.port = 8080;
        self.launch(&mut self.command()?).await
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

    /// Stops it dead, if it is running. It never runs again, and gets its SIGKILL when the test ends.
    ///
    /// Until then its connections stay open. A write that lands after its client has hung up is
    /// missing from the audit log, and the monitors would judge a history with a hole in it.
    pub async fn kill(&mut self) -> Result<()> {
        if let Some(process) = self.process.take() {
            process.signal("STOP").await?;
            self.stopped.push(process);
            self.port = free_port();
        }
        Ok(())
    }

    /// Sends it the signal of that name.
    pub async fn signal(&self, name: &str) -> Result<()> {
        self.process.as_ref().context("the operator is not running")?.signal(name).await
    }

    /// Ends all its processes.
    pub(crate) async fn bury(&mut self) -> Result<()> {
        for process in self.stopped.drain(..).chain(self.process.take()) {
            process.kill().await?;
        }
        Ok(())
    }

    /// Ends it with SIGTERM.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.process.take().context("the operator is not running")?.terminate().await
    }

    /// How it ended, if it did so unasked.
    pub fn crashed(&mut self) -> Result<Option<ExitStatus>> {
        self.process.as_mut().map_or(Ok(None), Process::ended)
    }

    /// Its resident memory, in kilobytes.
    pub fn resident_kb(&self) -> Result<u64> {
        self.process.as_ref().context("the operator is not running")?.resident_kb()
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
