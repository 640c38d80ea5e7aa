//! Flux's kustomize-controller, named by `SERIN_KUSTOMIZE_CONTROLLER`. The test stands in for source-controller.

use std::{env, fs, future::IntoFuture, io, net::Ipv4Addr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use axum::{Router, extract::Path};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command, task::JoinHandle};

use crate::{
    Site,
    api::{Api, Kind, items, text},
    cluster::{crds::CRD, fetch, shell},
    fixtures::merge,
    operator::free_port,
    process::Process,
    sandbox::scratch,
    wait,
};

const KUSTOMIZATION: Kind = Kind("kustomize.toolkit.fluxcd.io/v1", "Kustomization");
const REPOSITORY: Kind = Kind("source.toolkit.fluxcd.io/v1", "GitRepository");
/// The controller watches these too.
const OTHER_SOURCES: [Kind; 2] = [Kind(REPOSITORY.0, "OCIRepository"), Kind(REPOSITORY.0, "Bucket")];
const SOURCE: &str = "apps";

/// A kustomize-controller process that watches one site, and is killed when dropped.
pub struct Flux {
    log: PathBuf,
    api: Api,
    folder: PathBuf,
    url: String,
    commits: u32,
    server: JoinHandle<io::Result<()>>,
    _process: Process,
}

impl Flux {
    /// Starts it, or returns `None` if the environment does not name the program.
    pub async fn start(site: &Site) -> Result<Option<Self>> {
        let Some(program) = env::var_os("SERIN_KUSTOMIZE_CONTROLLER") else {
            return Ok(None);
        };
        for kind in [KUSTOMIZATION, REPOSITORY].into_iter().chain(OTHER_SOURCES) {
            site.cluster.api.apply(&crd(kind)).await?;
            wait::until("Flux's CRD to be served", async || {
                Ok(site.api.list(kind, "").await.is_ok())
            })
            .await?;
        }
        let (user, health) = (format!("flux-{}", site.name), format!("127.0.0.1:{}", free_port()));
        let mut command = Command::new(program);
        command
            .env("KUBECONFIG", site.cluster.administrator(&user)?)
            .env("RUNTIME_NAMESPACE", &site.name);
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command.args([
            "--watch-all-namespaces=false",
            "--no-remote-bases",
            "--requeue-dependency=1s",
        ]);
        command.args(["--metrics-addr=0", "--health-addr", &health]);
        let log = scratch(&format!("{user}.log"));
        let mut process = Process::spawn(&mut command, log.clone())?;
        process
            .until(async || {
                fetch(&site.cluster.http, &format!("http://{health}/readyz"))
                    .await
                    .is_ok()
            })
            .await?;

        let (folder, listener) = (scratch(&user), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
        let (served, url) = (folder.clone(), format!("http://{}", listener.local_addr()?));
        let archive =
            async move |Path(commit): Path<u32>| fs::read(served.join(format!("{commit}.tgz"))).unwrap_or_default();
        let routes = Router::new().route("/{commit}", axum::routing::get(archive));
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        site.api
            .apply(&object(REPOSITORY, SOURCE, json!({"url": url, "interval": "1h"})))
            .await?;
        Ok(Some(Self {
            log,
            api: site.api.clone(),
            folder,
            url,
            commits: 0,
            server,
            _process: process,
        }))
    }

    /// Applies a Kustomization that prunes, for the folder `name`. `spec` is merged into its own.
    pub async fn apply_kustomization(&self, name: &str, spec: Value) -> Result<()> {
        let namespace = self.api.get(REPOSITORY, SOURCE).await?["metadata"]["namespace"].take();
        let mut whole = json!({
            "sourceRef": {"kind": REPOSITORY.1, "name": SOURCE}, "path": name, "targetNamespace": namespace,
            "prune": true, "interval": "1s", "timeout": "1m",
        });
        merge(&mut whole, spec);
        self.api.apply(&object(KUSTOMIZATION, name, whole)).await.map(drop)
    }

    /// Publishes a commit that has these folders of manifests.
    pub async fn commit(&mut self, folders: &[(&str, &[Value])]) -> Result<()> {
        self.commits += 1;
        let tree = self.folder.join(self.commits.to_string());
        for (name, manifests) in folders {
            fs::create_dir_all(tree.join(name))?;
            let files = Vec::from_iter((0..manifests.len()).map(|index| format!("{index}.yaml")));
            for (file, manifest) in files.iter().zip(*manifests) {
                fs::write(tree.join(name).join(file), manifest.to_string())?;
            }
            fs::write(
                tree.join(name).join("kustomization.yaml"),
                json!({"resources": files}).to_string(),
            )?;
        }
        let sum = shell(&format!(
            "tar -czf '{0}.tgz' -C '{0}' . && sha256sum <'{0}.tgz'",
            tree.display()
        ))
        .await?;
        let artifact = json!({
            "url": format!("{}/{}", self.url, self.commits),
            "path": self.commits.to_string(),
            "revision": self.revision(),
            "digest": format!("sha256:{}", sum.split_whitespace().next().context("no digest")?),
            "lastUpdateTime": format!("{:.0}", Timestamp::now()),
        });
        self.api
            .patch_status(REPOSITORY, SOURCE, json!({"artifact": artifact}))
            .await
            .map(drop)
    }

    fn revision(&self) -> String {
        format!("main@sha1:{:040x}", self.commits)
    }

    /// Waits until the Kustomization `name` has applied the last commit and checked its health. Returns why it failed, if it did.
    pub async fn outcome(&self, name: &str) -> Result<Option<String>> {
        let outcome = async || {
            let status = self.api.get(KUSTOMIZATION, name).await?["status"].take();
            let ready = items(&status["conditions"]).iter().find(|it| it["type"] == "Ready");
            let is_over = |ready: &&Value| ready["status"] != "Unknown" && ready["reason"] != "DependencyNotReady";
            Ok(ready
                .filter(is_over)
                .filter(|_| status["lastAttemptedRevision"] == self.revision())
                .cloned())
        };
        let ready = wait::until_some(&format!("Kustomization {name} to have an outcome"), outcome).await?;
        Ok((ready["status"] == "False").then(|| text(&ready["message"]).to_owned()))
    }

    /// What each apply so far has changed, as in `Deployment configured`. Most change nothing.
    pub fn changes_of_each_apply(&self) -> Result<Vec<Vec<String>>> {
        let log = fs::read_to_string(&self.log)?;
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let changes = |entry: Value| {
            let actions = entry["output"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, it)| *it != "unchanged");
            actions
                .map(|(id, action)| format!("{} {}", id.split('/').next().unwrap_or_default(), text(action)))
                .collect()
        };
        Ok(entries
            .filter(|entry| entry["msg"] == "server-side apply completed")
            .map(changes)
            .collect())
    }

    /// Fails if the Kustomization `name` has begun on the last commit.
    pub async fn has_yet_to_attempt(&self, name: &str) -> Result<()> {
        let status = self.api.get(KUSTOMIZATION, name).await?["status"].take();
        ensure!(
            status["lastAttemptedRevision"] != self.revision(),
            "Kustomization {name} went ahead: {status}"
        );
        Ok(())
    }
}

impl Drop for Flux {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn object(kind: Kind, name: &str, spec: Value) -> Value {
    json!({"apiVersion": kind.0, "kind": kind.1, "metadata": {"name": name}, "spec": spec})
}

/// A CRD whose schema admits anything.
fn crd(kind: Kind) -> Value {
    let ((group, version), plural) = (kind.0.split_once('/').unwrap_or_default(), kind.plural());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind.1, "plural": plural}, "versions": [version]});
    object(CRD, &format!("{plural}.{group}"), spec)
}
