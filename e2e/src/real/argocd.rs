//! Argo CD's own diff and health code, behind a program that is named by `SERIN_ARGOCD_DRIVER`.
//!
//! docs/gitops.md describes that program's interface.

use std::{env, ffi::OsString, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use crate::{Site, api::text, fixtures::merge, sandbox::scratch, wait::DEFAULT_TIMEOUT};

const SETTINGS: &str = include_str!("../../../config/argocd/argocd-cm.yaml");

/// Runs that program on one site, with the Argo CD settings that serin ships.
pub struct ArgoCd {
    program: OsString,
    kubeconfig: PathBuf,
    namespace: String,
}

impl ArgoCd {
    /// Returns `None` if the environment does not name the program.
    pub fn find(site: &Site) -> Result<Option<Self>> {
        let Some(program) = env::var_os("SERIN_ARGOCD_DRIVER") else {
            return Ok(None);
        };
        let kubeconfig = site.cluster.administrator(&format!("argocd-{}", site.name))?;
        Ok(Some(Self {
            program,
            kubeconfig,
            namespace: site.name.clone(),
        }))
    }

    /// Each manifest's live object that is out of sync, as its kind and the difference.
    pub async fn differences(&self, manifests: &[Value], server_side: bool) -> Result<Vec<(String, Value)>> {
        let mut answers = self
            .ask(json!({"manifests": manifests, "serverSide": server_side}))
            .await?;
        answers.retain(|it| !it["difference"].is_null());
        Ok(answers
            .iter()
            .map(|it| (text(&it["kind"]).to_owned(), it["difference"].clone()))
            .collect())
    }

    /// Each one that is not healthy, as in `Canary is Degraded`.
    pub async fn unhealthy(&self, manifests: &[Value]) -> Result<Vec<String>> {
        let mut answers = self.ask(json!({"manifests": manifests})).await?;
        answers.retain(|it| !it["health"].is_null() && it["health"]["status"] != "Healthy");
        Ok(answers
            .iter()
            .map(|it| format!("{} is {}", text(&it["kind"]), text(&it["health"]["status"])))
            .collect())
    }

    /// Runs an action on the live object of `manifest`.
    pub async fn run_action(&self, action: &str, manifest: &Value) -> Result<()> {
        self.ask(json!({"manifests": [manifest], "action": action}))
            .await
            .map(drop)
    }

    async fn ask(&self, mut request: Value) -> Result<Vec<Value>> {
        let settings: Value = serde_saphyr::from_str(SETTINGS)?;
        merge(
            &mut request,
            json!({"namespace": self.namespace, "settings": settings["data"]}),
        );
        let file = scratch(&format!("{}.argocd.json", self.namespace));
        fs::write(&file, request.to_string())?;
        let mut command = Command::new(&self.program);
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .stdin(fs::File::open(file)?)
            .kill_on_drop(true);
        let output = timeout(DEFAULT_TIMEOUT, command.output())
            .await
            .context("Argo CD's driver gave no answer")??;
        ensure!(
            output.status.success(),
            "Argo CD's driver: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}
