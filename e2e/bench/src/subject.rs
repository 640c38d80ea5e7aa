//! The operator that is measured. Every one gets the same flags and the same environment.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serin_e2e::{
    process::{self, Process},
    sandbox::scratch,
};
use tokio::process::Command;

use crate::usage::Usage;

/// All its output, in the scratch folder.
pub const LOG: &str = "subject.log";

pub struct Program {
    pub name: String,
    pub is_ours: bool,
    pub path: PathBuf,
    /// To be installed in place of serin's.
    pub crds: Option<PathBuf>,
}

impl Program {
    pub fn ours(path: &Path) -> Result<Self> {
        Ok(Self {
            name: "serin".into(),
            is_ours: true,
            path: existing(path)?,
            crds: None,
        })
    }

    pub fn peer(path: &Path, crds: Option<PathBuf>) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Self {
            name,
            is_ours: false,
            path: existing(path)?,
            crds: crds.as_deref().map(existing).transpose()?,
        })
    }
}

fn existing(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| path.display().to_string())
}

const METRICS: &str = "http://127.0.0.1:8080/metrics";

/// A running program. Killed when dropped.
pub struct Subject {
    pub started: Timestamp,
    pub usage: Usage,
    process: Process,
}

impl Subject {
    pub fn start(program: &Program, kubeconfig: &Path, metrics: &str, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(&program.path);
        command
            .arg("-kubeconfig")
            .arg(kubeconfig)
            .args(["-mesh-provider", "traefik", "-metrics-server", metrics]);
        // The two programs have different default levels, and both charts set this one.
        command.arg("-log-level=info");
        command
            .args(flags)
            .env("HOME", scratch(""))
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let started = Timestamp::now();
        let process = Process::spawn(&mut command, scratch(LOG))?;
        Ok(Self {
            started,
            usage: Usage::of(process.id().context("the subject ended at once")?),
            process,
        })
    }

    /// Fails, with the end of its log, if it has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.process.ended()? {
            Some(status) => bail!("the subject ended with {status}: {}", process::tail(&scratch(LOG), 8)),
            None => Ok(()),
        }
    }

    /// Reads its metrics, as Prometheus would. What that leaves behind is part of its memory.
    pub async fn scrape(&self) -> Result<()> {
        let page = serin_e2e::cluster::fetch(&serin_e2e::cluster::http_client()?, METRICS).await;
        page.map(drop).context("scraping the subject")
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn terminate(self) -> Result<()> {
        self.process.terminate().await.map(drop)
    }

    pub async fn kill(self) -> Result<()> {
        self.process.kill().await
    }
}
