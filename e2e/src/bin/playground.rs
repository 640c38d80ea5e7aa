//! A shell on the test cluster, with the operator running and the sample app under traffic.

use std::env;

use anyhow::Result;
use serin_e2e::{Cluster, Site, cluster::kubectl, sandbox, tools, traffic::Traffic};
use tokio::process::Command;

const HINTS: &str = "
The app `web` is under serin, and gets steady traffic for the next hour. Try:

  kubectl set image deployment/web web=demo:v2       release a good version
  kubectl set env deployment/web ERROR_PERCENT=50    or a bad one (also LATENCY_MS, STARTUP_MS)
  kubectl serin get web --watch                      follow it
  kubectl serin abort web                            stop it (also promote, retry, undo, history, doctor)
  curl web.localhost                                 ask the app, through Traefik
  curl localhost:8080/metrics                        the operator's metrics
  tail -f $SERIN_LOG                                 the operator's log

This shell has no other network. `exit` removes the cluster.
";

fn main() -> Result<()> {
    sandbox::enter()?;
    tokio::runtime::Runtime::new()?.block_on(run_shell())
}

async fn run_shell() -> Result<()> {
    println!("Starting the cluster...");
    let cluster = Cluster::start().await?;
    let mut site = Site::open(&cluster, "default").await?;
    site.operator.start_cluster_wide().await?;
    kubectl(&["apply", "-k", "config/samples"]).await?;
    site.phase("Initialized").await?;
    let _traffic = Traffic::once_served(&cluster.http, "web.localhost").await?;

    // Only kubectl and the plugin go on the PATH: kubectl's folder also holds a kubelet, which must not run here.
    let bin = sandbox::scratch("bin");
    std::fs::create_dir(&bin)?;
    std::os::unix::fs::symlink(tools::program("kubectl"), bin.join("kubectl"))?;
    std::os::unix::fs::symlink(tools::built("kubectl-serin")?, bin.join("kubectl-serin"))?;
    println!("{HINTS}");
    Command::new("bash")
        .arg("--norc")
        .env("PATH", format!("{}:{}", bin.display(), env::var("PATH")?))
        .env("PS1", "serin playground$ ")
        .env("HISTFILE", sandbox::scratch("history"))
        .env("KUBECONFIG", &cluster.kubeconfig)
        .env("KUBECACHEDIR", sandbox::scratch("cache"))
        .env("SERIN_LOG", &site.operator.log)
        .status()
        .await?;
    Ok(())
}
