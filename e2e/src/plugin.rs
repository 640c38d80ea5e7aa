//! `kubectl serin`, as a user runs it.

use std::{path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::{process::Command, time::timeout};

use crate::{Site, process::Process, sandbox::scratch, tools, wait};

/// The plugin, with one user's credentials and one namespace.
#[derive(Clone)]
pub struct Plugin {
    /// At first, the administrator's.
    pub kubeconfig: PathBuf,
    namespace: String,
}

/// How a command ended.
#[derive(Debug)]
pub struct CommandOutput {
    /// Its exit code.
    pub code: Option<i32>,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

impl Site {
    /// The plugin, in this site's namespace.
    pub fn plugin(&self) -> Plugin {
        Plugin {
            kubeconfig: self.cluster.kubeconfig.clone(),
            namespace: self.name.clone(),
        }
    }
}

impl Plugin {
    /// The command with these arguments, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(tools::built("kubectl-serin")?);
        command
            .args(["-n", &self.namespace])
            .args(arguments.split(' '))
            .env("KUBECONFIG", &self.kubeconfig);
        command.stdin(Stdio::null()).kill_on_drop(true);
        Ok(command)
    }

    /// Runs it to its end.
    pub async fn run(&self, arguments: &str) -> Result<CommandOutput> {
        let output = timeout(wait::DEFAULT_TIMEOUT, self.command(arguments)?.output())
            .await
            .context(arguments.to_owned())??;
        Ok(CommandOutput {
            code: output.status.code(),
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8(output.stderr)?,
        })
    }

    /// Runs it, and fails unless it exits with `code` having said all of `texts`. Runs of spaces count as one.
    pub async fn says(&self, arguments: &str, code: i32, texts: &[&str]) -> Result<CommandOutput> {
        let result = self.run(arguments).await?;
        let all = Vec::from_iter(result.out.split_whitespace().chain(result.err.split_whitespace())).join(" ");
        let lacking = texts.iter().find(|text| !all.contains(**text));
        ensure!(
            result.code == Some(code) && lacking.is_none(),
            "`{arguments}` gave {:?}, and lacks {lacking:?}:\n{}{}",
            result.code,
            result.out,
            result.err
        );
        Ok(result)
    }

    /// What it prints under `-o json`.
    pub async fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.says(&format!("{arguments} -o json"), 0, &[]).await?.out,
        )?)
    }

    /// Starts a command that does not end, and returns it with the file that holds all it prints.
    pub fn start(&self, arguments: &str) -> Result<(Process, PathBuf)> {
        let log = scratch(&format!("{}-{}.log", self.namespace, arguments.replace(' ', "-")));
        Ok((Process::spawn(&mut self.command(arguments)?, log.clone())?, log))
    }

    /// Starts the dashboard, and returns it with its address.
    pub async fn dashboard(&self) -> Result<(Process, String)> {
        let (mut process, log) = self.start("dashboard")?;
        let address = || Some(std::fs::read_to_string(&log).ok()?.split_once('\n')?.0.to_owned());
        process
            .until(async || address().is_some_and(|line| line.starts_with("http")))
            .await?;
        Ok((process, address().context("no address")?))
    }
}
