//! A gRPC client that takes its routes from istiod, with no proxy. It is named by `SERIN_XDS_CLIENT`.
//!
//! The program is given an `xds:///` target and the name of a response header, and gRPC's bootstrap in
//! `GRPC_XDS_BOOTSTRAP_CONFIG`. It calls any method with empty messages, without pause or retry, and prints a line for
//! each call: `ok` and that header's value, or `error` and the cause.

use std::{env, fs, path::PathBuf};

use anyhow::Result;
use serde_json::json;
use tokio::process::Command;

use super::Istiod;
use crate::{node::VERSION_HEADER, process::Process, sandbox::scratch, wait};

/// The client's process, which is killed when dropped.
pub struct GrpcClient {
    _process: Process,
    log: PathBuf,
}

impl GrpcClient {
    /// The program, if there is one.
    pub fn program() -> Option<PathBuf> {
        env::var_os("SERIN_XDS_CLIENT").map(PathBuf::from)
    }

    /// Starts calling port 80 of the Service `web` in `namespace`.
    pub fn start(program: PathBuf, istiod: &Istiod, namespace: &str) -> Result<Self> {
        let server = json!({
            "server_uri": format!("127.0.0.1:{}", istiod.xds_port),
            "channel_creds": [{"type": "insecure"}],
            "server_features": ["xds_v3"],
        });
        let node = json!({
            "id": format!("sidecar~198.18.254.1~grpc-client.{namespace}~{namespace}.svc.cluster.local"),
            "metadata": {"GENERATOR": "grpc", "NAMESPACE": namespace, "CLUSTER_ID": "Kubernetes"},
        });
        let mut command = Command::new(program);
        command
            .arg(format!("xds:///web.{namespace}.svc.cluster.local:80"))
            .arg(VERSION_HEADER);
        command.env(
            "GRPC_XDS_BOOTSTRAP_CONFIG",
            json!({"xds_servers": [server], "node": node}).to_string(),
        );
        let log = scratch(&format!("grpc-client-{namespace}.log"));
        Ok(Self {
            _process: Process::spawn(&mut command, log.clone())?,
            log,
        })
    }

    /// The line of each call so far.
    pub fn calls(&self) -> Result<Vec<String>> {
        let output = fs::read_to_string(&self.log)?;
        Ok(output
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(str::to_owned)
            .collect())
    }

    /// How many of the next `count` calls `version` answers.
    pub async fn answered_by(&self, version: &str, count: usize) -> Result<usize> {
        let (first, answer) = (self.calls()?.len(), format!("ok {version}"));
        let count_answers = |calls: &[String]| calls.iter().filter(|line| **line == answer).count();
        wait::until_some("more calls", async || {
            Ok(self.calls()?.get(first..first + count).map(count_answers))
        })
        .await
    }
}
