//! A control plane with no nodes, the stand-ins that make up for that, and the apps in it.

mod bare;
mod canaries;
mod deployments;
mod failures;
mod network;
mod plane;
mod prometheus;
mod webhook;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::json;
use serin_e2e::{
    api::{Api, is_not_found, kind},
    cluster::{API_SERVER, PROMETHEUS, control_plane::ControlPlane, http_client},
    oracle::Oracle,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use self::{canaries::Canaries, failures::Failures, webhook::HangingWebhook};
use crate::{
    apps::{App, Manifest, NAMESPACES},
    audit::AuditLog,
    subject::Program,
    usage::Usage,
};

/// Enough to keep the API server busy.
const CREATED_AT_ONCE: usize = 16;

pub struct Cluster {
    pub audit: AuditLog,
    pub canaries: Canaries,
    /// For serin alone.
    pub failures: Failures,
    /// The subject's credentials.
    pub kubeconfig: PathBuf,
    plane: ControlPlane,
    /// Its calls are not logged.
    admin: Api,
    developer: Api,
    /// The API server's URL, behind the delay.
    distant_server: String,
    stand_ins: JoinSet<()>,
    /// For serin alone.
    oracle: Option<Oracle>,
    version: u32,
}

impl Cluster {
    /// Starts an empty one, with the CRDs that `program` needs. A sandbox holds one at a time.
    pub async fn start(program: &Program, round_trip: Duration) -> Result<Self> {
        let (plane, admin) = plane::start(program.crds.as_deref()).await?;
        for app in (0..NAMESPACES).map(App) {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": app.namespace()}});
            admin.create(&namespace).await?;
        }
        let (canaries, mut stand_ins) = (Canaries::default(), JoinSet::new());
        stand_ins.spawn(canaries.clone().follow(admin.clone()));
        stand_ins.spawn(deployments::control(admin.clone()));
        stand_ins.spawn(prometheus::listen().await?);
        let (distant_server, delay) = network::delayed(round_trip).await?;
        stand_ins.spawn(delay);
        let failures = Failures::default();
        let shared = failures.clone();
        Ok(Self {
            audit: AuditLog::open()?,
            kubeconfig: plane.administrator(&distant_server, "subject")?,
            developer: plane::api(&plane, API_SERVER, "developer").await?,
            distant_server,
            failures,
            canaries,
            plane,
            admin,
            stand_ins,
            oracle: if program.is_ours {
                Some(Oracle::failing_where(&http_client()?, move |query| shared.answer(query)).await?)
            } else {
                None
            },
            version: 0,
        })
    }

    /// The stand-in for Prometheus that answers the subject's kind of query.
    pub fn metrics_server(&self) -> &str {
        self.oracle.as_ref().map_or(PROMETHEUS, |oracle| &oracle.url)
    }

    /// Creates all of each app but its Canary.
    pub async fn create_apps(&self, apps: &[App]) -> Result<()> {
        for manifest in [
            Manifest::config_map()?,
            Manifest::secret()?,
            Manifest::deployment()?,
            Manifest::autoscaler()?,
        ] {
            self.create(&manifest, apps.iter().copied()).await?;
        }
        Ok(())
    }

    pub async fn create_unrelated_secrets(&self, count: u32) -> Result<()> {
        self.create(&Manifest::unrelated_secret()?, (0..count).map(App)).await
    }

    pub async fn create_deployments(&self, apps: impl Iterator<Item = App>) -> Result<()> {
        self.create(&Manifest::deployment()?, apps).await
    }

    pub async fn create_canaries(&self, apps: impl Iterator<Item = App>, interval: Duration) -> Result<()> {
        self.create(&Manifest::canary(interval)?, apps).await
    }

    fn admin_of(&self, app: App) -> Api {
        self.admin.within(&app.namespace())
    }

    async fn create(&self, manifest: &Manifest, apps: impl Iterator<Item = App>) -> Result<()> {
        let create = async |app| self.admin_of(app).create(&manifest.of(app)?).await.map(drop);
        stream::iter(apps)
            .map(&create)
            .buffer_unordered(CREATED_AT_ONCE)
            .try_collect()
            .await
    }

    /// Gives each of `apps` a release that lasts, and that ends soon after its first failed check.
    pub async fn make_slow_and_strict(&self, apps: &[App]) -> Result<()> {
        let patch = json!({"spec": {"analysis": {"stepWeight": 1, "threshold": 1, "drain": "1s"}}});
        for app in apps {
            self.admin_of(*app)
                .patch(kind::CANARY, &app.name(), patch.clone())
                .await?;
        }
        Ok(())
    }

    pub async fn abort(&self, app: App) -> Result<()> {
        let (admin, name) = (self.admin_of(app), app.name());
        let canary = admin.get(kind::CANARY, &name).await?;
        let revision = canary["status"]["lastAppliedSpec"]
            .as_str()
            .context("there is no release to abort")?;
        let patch = json!({"metadata": {"annotations": {"serin.dev/request": format!("abort {revision}")}}});
        admin.patch(kind::CANARY, &name, patch).await.map(drop)
    }

    pub async fn hang_admission_for(&self, apps: &[App]) -> Result<HangingWebhook> {
        let namespaces = BTreeSet::from_iter(apps.iter().map(|app| app.namespace()));
        HangingWebhook::register(self.admin.clone(), namespaces.into_iter().collect()).await
    }

    pub async fn delete_route(&self, app: App) -> Result<()> {
        match self.admin_of(app).delete(kind::ROUTE, &app.name()).await {
            Err(error) if is_not_found(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// Starts a bare watch-then-write for the next [`Self::release`]. It runs until the result is dropped.
    pub async fn bare_reactor(&self) -> Result<JoinSet<()>> {
        let mut task = JoinSet::new();
        let api = plane::api(&self.plane, &self.distant_server, "bare").await?;
        task.spawn(bare::prepare(api, self.version + 1).await?);
        Ok(task)
    }

    /// Gives each app a new image, at even distances over `spread`.
    pub async fn release(&mut self, apps: &[App], spread: Duration) -> Result<()> {
        self.version += 1;
        self.canaries.expect_releases(apps);
        let (began, developer, version) = (Instant::now(), &self.developer, self.version);
        let changes = apps.iter().enumerate().map(|(index, app)| async move {
            sleep_until(began + spread.mul_f64(index as f64 / apps.len() as f64)).await;
            let containers = json!([{"name": "app", "image": app.image(version)}]);
            let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
            let developer = developer.within(&app.namespace());
            developer
                .patch_strategic(kind::DEPLOYMENT, &app.name(), patch)
                .await
                .map(drop)
        });
        stream::iter(changes).buffer_unordered(100).try_collect().await
    }

    /// Restarts the API server. Its caches then begin after every version that a client has seen.
    pub async fn expire_watches(&mut self) -> Result<()> {
        // No subject watches namespaces, so none is up to date with this write.
        let touch = json!({"metadata": {"annotations": {"touched": Timestamp::now()}}});
        self.admin.patch(kind::NAMESPACE, "default", touch).await?;
        self.plane.restart_api_server(&[]).await
    }

    /// The processor time that the API server and etcd have used.
    pub async fn control_plane_cpu_seconds(&self) -> Result<[f64; 2]> {
        let [mut api_server, mut etcd] = self.plane.process_ids().await?.map(Usage::of);
        Ok([api_server.cpu_seconds()?, etcd.cpu_seconds()?])
    }

    /// Frees the ports and the scratch folder for the next one.
    pub async fn stop(mut self) -> Result<()> {
        self.stand_ins.shutdown().await;
        self.plane.stop().await
    }
}
