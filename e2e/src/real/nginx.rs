//! ingress-nginx's own code that turns Ingresses into backends and servers, behind a driver named by
//! `SERIN_INGRESS_NGINX`.

use std::{env, ffi::OsString, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use crate::{
    Site,
    api::{items, kind, text},
    sandbox::scratch,
    wait::DEFAULT_TIMEOUT,
};

/// It reads `{ingresses, services, endpointSlices}`, and prints `{backends, servers, denials}`.
pub struct Driver(OsString);

/// What the controller would give NGINX.
pub struct Config(Value);

impl Driver {
    /// The driver, if there is one.
    pub fn find() -> Option<Self> {
        env::var_os("SERIN_INGRESS_NGINX").map(Self)
    }

    /// Runs it on `ingresses`, with the site's Services. It fails if the controller would crash, or its webhook would
    /// find that two overlap.
    pub async fn run(&self, site: &Site, ingresses: &[Value]) -> Result<Config> {
        let services = site.api.list(kind::SERVICE, "").await?;
        let slices = site.api.list(kind::ENDPOINT_SLICE, "").await?;
        let input = scratch(&format!("ingress-nginx-{}.json", site.name));
        fs::write(
            &input,
            json!({"ingresses": ingresses, "services": services, "endpointSlices": slices}).to_string(),
        )?;
        let mut command = Command::new(&self.0);
        let output = timeout(
            DEFAULT_TIMEOUT,
            command.stdin(fs::File::open(input)?).kill_on_drop(true).output(),
        )
        .await??;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let config: Value = serde_json::from_slice(&output.stdout)?;
        ensure!(
            items(&config["denials"]).is_empty(),
            "the webhook would deny: {}",
            config["denials"]
        );
        Ok(Config(config))
    }
}

impl Config {
    /// The backend of a location. It fails unless that has pods.
    pub fn backend(&self, host: &str, path: &str) -> Result<&Value> {
        let server = items(&self.0["servers"])
            .iter()
            .find(|server| server["hostname"] == host);
        let locations = items(&server.with_context(|| format!("{host} has no server"))?["locations"]);
        let location = locations.iter().find(|it| it["path"] == path);
        self.serving(&location.with_context(|| format!("{host}{path} has no location"))?["backend"])
    }

    /// The backend to which its canary leads, if it has one. It fails unless that has pods.
    pub fn alternative(&self, host: &str, path: &str) -> Result<Option<&Value>> {
        let names = items(&self.backend(host, path)?["alternativeBackends"]);
        ensure!(names.len() <= 1, "NGINX uses only the first of {names:?}");
        names.first().map(|name| self.serving(name)).transpose()
    }

    fn serving(&self, name: &Value) -> Result<&Value> {
        let backend = items(&self.0["backends"])
            .iter()
            .find(|backend| backend["name"] == *name);
        let backend = backend.with_context(|| format!("backend {} was deleted", text(name)))?;
        ensure!(
            !items(&backend["endpoints"]).is_empty(),
            "backend {} has no pods",
            text(name)
        );
        Ok(backend)
    }
}
