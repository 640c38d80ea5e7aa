//! A child process with a log file.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::{Child, Command};

use crate::wait;

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, with all its output appended to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .kill_on_drop(true);
        let child = command.spawn().with_context(|| format!("starting {command:?}"))?;
        Ok(Self { child, log })
    }

    /// Waits for `ready`, and gives up at once if the process exits.
    pub async fn until(&mut self, ready: impl AsyncFnMut() -> bool) -> Result<()> {
        self.until_within(wait::DEFAULT_TIMEOUT, ready).await
    }

    /// The same, for at most `limit`.
    pub async fn until_within(&mut self, limit: Duration, mut ready: impl AsyncFnMut() -> bool) -> Result<()> {
        let outcome = wait::until_some_within(limit, "it to be ready", async || {
            if let Some(status) = self.child.try_wait()? {
                bail!("it ended with {status}");
            }
            Ok(ready().await.then_some(()))
        })
        .await;
        outcome.with_context(|| format!("{}:\n{}", self.log.display(), tail(&self.log, 15)))
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(mut self) -> Result<ExitStatus> {
        self.signal("TERM").await?;
        wait::until_some("the process to end", async || Ok(self.child.try_wait()?)).await
    }

    /// Sends the signal of that name.
    pub async fn signal(&self, name: &str) -> Result<()> {
        let id = self.child.id().context("the process has already ended")?;
        // The shell's built-in, because a `kill` program is not always installed.
        let sent = Command::new("sh")
            .arg("-c")
            .arg(format!("kill -{name} {id}"))
            .status()
            .await?;
        ensure!(sent.success(), "could not signal process {id}");
        Ok(())
    }

    /// Its id, until it has ended.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Its resident memory, in kilobytes.
    pub fn resident_kb(&self) -> Result<u64> {
        let id = self.child.id().context("the process has ended")?;
        let status = fs::read_to_string(format!("/proc/{id}/status"))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))
            .context("no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    }

    /// How the process ended, if it has.
    pub fn ended(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }
}

/// The last lines of a log.
pub fn tail(log: &Path, count: usize) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
