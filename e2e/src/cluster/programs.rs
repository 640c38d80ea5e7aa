//! How each of the real programs is started. Relative paths are in the scratch folder.

use std::fs;

use anyhow::Result;
use tokio::process::Command;

use super::ETCD;
use crate::{audit, autoscaling::DOWNSCALE_WINDOW, process::Process, sandbox::scratch, tools};

fn command(name: &str, args: &[&str]) -> Command {
    let mut command = Command::new(tools::program(name));
    command.args(args).current_dir(scratch("")).env("HOME", scratch(""));
    // Memory is cheaper than processor time on a small machine.
    command.env("GOGC", "400");
    command
}

fn start(name: &str, args: &[&str]) -> Result<Process> {
    Process::spawn(&mut command(name, args), scratch(&format!("{name}.log")))
}

fn setup(flag: &str, file: &str) -> String {
    format!("{flag}={}", tools::repo("e2e/setup").join(file).display())
}

/// Starts etcd, with `more` flags.
pub(super) fn etcd(more: &[String]) -> Result<Process> {
    let mut command = command(
        "etcd",
        &[
            "--data-dir=etcd",
            "--listen-client-urls",
            ETCD,
            "--advertise-client-urls",
            ETCD,
        ],
    );
    Process::spawn(command.args(more), scratch("etcd.log"))
}

/// Starts the API server. A flag in `more` overrides the usual one.
pub(super) fn api_server(more: &[&str]) -> Result<Process> {
    let mut command = command(
        "kube-apiserver",
        &[
            &format!("--etcd-servers={ETCD}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=198.18.0.1",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=serin",
            "--service-account-key-file=server.crt",
            "--service-account-signing-key-file=server.key",
            // No pod calls the API, and no controller would lift the node's first taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            &format!("--audit-log-path={}", audit::FILE_NAME),
            // In megabytes. Large, because `AuditLog` cannot follow the log to a new file.
            "--audit-log-maxsize=100000",
            &setup("--audit-policy-file", "audit-policy.yaml"),
        ],
    );
    Process::spawn(command.args(more), scratch("kube-apiserver.log"))
}

pub(super) fn controller_manager() -> Result<Process> {
    start(
        "kube-controller-manager",
        &[
            "--kubeconfig=admin.kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            // No controller that would notice that the nodes send no heartbeats.
            "--controllers=deployment,replicaset,endpointslice,garbagecollector,namespace,daemonset,job,horizontalpodautoscaling,statefulset,disruption",
            "--horizontal-pod-autoscaler-sync-period=1s",
            &format!("--horizontal-pod-autoscaler-downscale-stabilization={DOWNSCALE_WINDOW:?}"),
            "--horizontal-pod-autoscaler-tolerance=0.01",
        ],
    )
}

pub(super) fn traefik() -> Result<Process> {
    fs::copy(tools::repo("e2e/setup/traefik-tls.yaml"), scratch("traefik-tls.yaml"))?;
    let mut command = command("traefik", &[&setup("--configfile", "traefik.yaml")]);
    Process::spawn(command.env("KUBECONFIG", "admin.kubeconfig"), scratch("traefik.log"))
}

pub(super) fn prometheus() -> Result<Process> {
    let config = setup("--config.file", "prometheus.yaml");
    start("prometheus", &[&config, "--web.listen-address=127.0.0.1:9090"])
}

/// Starts another Prometheus, on `port`, with this file of the repository.
pub fn other_prometheus(config: &str, port: u16) -> Result<Process> {
    let config = format!("--config.file={}", tools::repo(config).display());
    let flags = [
        format!("--web.listen-address=127.0.0.1:{port}"),
        format!("--storage.tsdb.path=prometheus-{port}"),
    ];
    Process::spawn(
        command("prometheus", &[&config]).args(flags),
        scratch(&format!("prometheus-{port}.log")),
    )
}

pub(super) fn client(name: &str, args: &[&str]) -> Command {
    as_administrator(command(name, args))
}

pub(super) fn shell(line: &str) -> Result<Command> {
    // The folder of these programs also holds a kubelet, so it is kept off the PATH.
    let functions = r#"kubectl() { "$KUBECTL" "$@"; }; helm() { "$HELM" "$@"; }; serin() { "$SERIN" "$@"; }"#;
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(format!("{functions}; {line}"))
        .env("HOME", scratch(""));
    shell.envs([
        ("KUBECTL", tools::program("kubectl")),
        ("HELM", tools::program("helm")),
        ("SERIN", tools::operator()?),
    ]);
    Ok(as_administrator(shell))
}

fn as_administrator(mut command: Command) -> Command {
    command
        .env("KUBECONFIG", scratch("admin.kubeconfig"))
        .current_dir(tools::repo(""))
        .kill_on_drop(true);
    command
}
