//! A control plane with no nodes, the stand-ins that make up for that, and the apps in it.

mod bare;
mod canaries;
mod deployments;
mod failures;
mod network;
mod plane;
mod prometheus;
mod requests;
mod watch;
mod webhook;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use serin_e2e::{
    cluster::{API_SERVER, PROMETHEUS, http_client},
    oracle::Oracle,
    sandbox::scratch,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

pub use self::plane::AUDIT_LOG;
use self::{canaries::Canaries, failures::Failures, plane::ControlPlane, webhook::HangingWebhook};
use crate::{
    apps::{App, Manifest, NAMESPACES},
    audit::AuditLog,
    subject::Program,
};

const AUTOSCALERS: (&str, &str) = ("apis/autoscaling/v2", "horizontalpodautoscalers");
const CONFIG_MAPS: (&str, &str) = ("api/v1", "configmaps");
const SECRETS: (&str, &str) = ("api/v1", "secrets");
const CANARIES: (&str, &str) = ("apis/flagger.app/v1beta1", "canaries");
const DEPLOYMENTS: (&str, &str) = ("apis/apps/v1", "deployments");
const ROUTES: (&str, &str) = ("apis/traefik.io/v1alpha1", "traefikservices");

/// Enough to keep the API server busy.
const CREATED_AT_ONCE: usize = 16;

pub struct Cluster {
    pub audit: AuditLog,
    pub canaries: Canaries,
    /// For serin alone.
    pub failures: Failures,
    /// The subject's credentials.
    pub kubeconfig: PathBuf,
    pub plane: ControlPlane,
    developer: Client,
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
        let plane = ControlPlane::start(program.crds.as_deref()).await?;
        for app in (0..NAMESPACES).map(App) {
            let namespace = json!({"metadata": {"name": app.namespace()}});
            requests::create(&plane.admin, "/api/v1/namespaces", namespace.to_string()).await?;
        }
        let (canaries, mut stand_ins) = (Canaries::default(), JoinSet::new());
        stand_ins.spawn(canaries.clone().follow(plane.admin.clone()));
        stand_ins.spawn(deployments::control(plane.admin.clone()));
        stand_ins.spawn(prometheus::listen().await?);
        let (distant_server, delay) = network::delayed(round_trip).await?;
        stand_ins.spawn(delay);
        let failures = Failures::default();
        let shared = failures.clone();
        Ok(Self {
            audit: AuditLog::open(&scratch(AUDIT_LOG))?,
            kubeconfig: plane.kubeconfig(&distant_server, "subject")?,
            developer: plane.client(API_SERVER, "developer").await?,
            distant_server,
            failures,
            canaries,
            plane,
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
        for (kind, manifest) in [
            (CONFIG_MAPS, Manifest::config_map()?),
            (SECRETS, Manifest::secret()?),
            (DEPLOYMENTS, Manifest::deployment()?),
            (AUTOSCALERS, Manifest::autoscaler()?),
        ] {
            self.create(kind, &manifest, apps.iter().copied()).await?;
        }
        Ok(())
    }

    pub async fn create_unrelated_secrets(&self, count: u32) -> Result<()> {
        self.create(SECRETS, &Manifest::unrelated_secret()?, (0..count).map(App))
            .await
    }

    pub async fn create_deployments(&self, apps: impl Iterator<Item = App>) -> Result<()> {
        self.create(DEPLOYMENTS, &Manifest::deployment()?, apps).await
    }

    pub async fn create_canaries(&self, apps: impl Iterator<Item = App>, interval: Duration) -> Result<()> {
        self.create(CANARIES, &Manifest::canary(interval)?, apps).await
    }

    async fn create(&self, kind: (&str, &str), manifest: &Manifest, apps: impl Iterator<Item = App>) -> Result<()> {
        let admin = &self.plane.admin;
        let creations =
            apps.map(|app| async move { requests::create(admin, &app.collection(kind), manifest.of(app)).await });
        stream::iter(creations)
            .buffer_unordered(CREATED_AT_ONCE)
            .try_collect()
            .await
    }

    /// Gives each of `apps` a release that lasts, and that ends soon after its first failed check.
    pub async fn make_slow_and_strict(&self, apps: &[App]) -> Result<()> {
        let patch = json!({"spec": {"analysis": {"stepWeight": 1, "threshold": 1, "drain": "1s"}}});
        for app in apps {
            requests::merge_patch(&self.plane.admin, &app.object(CANARIES), &patch).await?;
        }
        Ok(())
    }

    pub async fn abort(&self, app: App) -> Result<()> {
        let (admin, path) = (&self.plane.admin, app.object(CANARIES));
        let canary: Value = serde_json::from_str(&requests::text(admin, &path).await?)?;
        let revision = canary["status"]["lastAppliedSpec"]
            .as_str()
            .context("there is no release to abort")?;
        let patch = json!({"metadata": {"annotations": {"serin.dev/request": format!("abort {revision}")}}});
        requests::merge_patch(admin, &path, &patch).await
    }

    pub async fn hang_admission_for(&self, apps: &[App]) -> Result<HangingWebhook> {
        let namespaces = BTreeSet::from_iter(apps.iter().map(|app| app.namespace()));
        HangingWebhook::register(self.plane.admin.clone(), namespaces.into_iter().collect()).await
    }

    pub async fn delete_route(&self, app: App) -> Result<()> {
        requests::delete(&self.plane.admin, &app.object(ROUTES)).await
    }

    /// Starts a bare watch-then-write for the next [`Self::release`]. It runs until the result is dropped.
    pub async fn bare_reactor(&self) -> Result<JoinSet<()>> {
        let mut task = JoinSet::new();
        task.spawn(bare::prepare(self.plane.client(&self.distant_server, "bare").await?, self.version + 1).await?);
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
            requests::patch(developer, &app.object(DEPLOYMENTS), &patch).await
        });
        stream::iter(changes).buffer_unordered(100).try_collect().await
    }

    pub async fn expire_watches(&mut self) -> Result<()> {
        self.plane.expire_watches().await
    }

    /// Frees the ports and the scratch folder for the next one.
    pub async fn stop(mut self) -> Result<()> {
        self.stand_ins.shutdown().await;
        self.plane.stop().await
    }
}
