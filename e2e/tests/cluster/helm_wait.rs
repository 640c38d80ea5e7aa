//! `helm upgrade --wait` of an application's chart.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    cluster::helm,
    fixtures::{self, App, WEB},
    receiver::{Receiver, Reply},
    sandbox::scratch,
    traffic::Traffic,
};

use crate::{runner::ensure_eq, takeover::start_flagger};

const GATE: &str = "confirm-promotion";

struct Chart {
    namespace: String,
    canary: Value,
    hooks: Receiver,
}

impl Chart {
    /// Installs v1, whose promotions then wait at a closed gate.
    async fn install(site: &mut Site, spec: Value) -> Result<Self> {
        let hooks = Receiver::start().await?;
        hooks.set(GATE, Reply::No);
        let mut canary = fixtures::one_step(spec)?;
        canary["spec"]["analysis"]["webhooks"] = hooks.hooks(&[GATE, "rollout"]).into();
        let chart = Self {
            namespace: site.name.clone(),
            canary,
            hooks,
        };
        chart.upgrade(&App::version("v1"), "watcher").await?;
        site.phase("Initialized").await?;
        let host = site.expose(WEB, json!({"kind": "TraefikService", "name": WEB})).await?;
        site.traffic
            .push(Traffic::once_served(&site.cluster.http, &host).await?);
        Ok(chart)
    }

    async fn upgrade(&self, app: &App, strategy: &str) -> Result<()> {
        let folder = scratch(&format!("{}-chart", self.namespace));
        let mut deployment = fixtures::deployment(app, Default::default())?;
        fixtures::merge(&mut deployment, json!({"spec": {"replicas": null}}));
        fs::create_dir_all(folder.join("templates"))?;
        fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}")?;
        // Helm is still waiting for this one when the analysis begins.
        let mut slower = fixtures::deployment_named("worker", &app.clone().startup_ms(3000))?;
        slower["spec"]["replicas"] = 1.into();
        for (file, object) in [
            ("web.yaml", &deployment),
            ("worker.yaml", &slower),
            ("canary.yaml", &self.canary),
        ] {
            fs::write(folder.join("templates").join(file), serde_saphyr::to_string(object)?)?;
        }
        let (folder, wait) = (folder.to_string_lossy(), format!("--wait={strategy}"));
        helm(&[
            "upgrade",
            "--install",
            WEB,
            &folder,
            "-n",
            &self.namespace,
            &wait,
            "--timeout=30s",
        ])
        .await
        .map(drop)
    }
}

async fn primary_image(site: &Site) -> Result<String> {
    Ok((*site.timeline()?.primary_images().last().context("no primary")?).into())
}

/// Each upgrade but the first finds a release under way. Helm 3 waits as `legacy` does.
async fn returns_before_the_verdict(site: &mut Site) -> Result<()> {
    let chart = Chart::install(site, json!({})).await?;
    for (version, strategy) in [("v2", "watcher"), ("v3", "watcher"), ("v4", "legacy")] {
        chart.upgrade(&App::version(version), strategy).await?;
        site.candidate_answers(version).await?;
    }
    // An upgrade that changes nothing finds the target paused for the analysis.
    for strategy in ["watcher", "legacy"] {
        chart.upgrade(&App::version("v4"), strategy).await?;
    }
    ensure_eq!(primary_image(site).await?, "demo:v1");
    Ok(())
}

pub async fn it_returns_before_the_verdict(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    returns_before_the_verdict(site).await
}

pub async fn so_it_does_under_flagger(site: &mut Site) -> Result<()> {
    let _flagger = start_flagger(site).await?;
    returns_before_the_verdict(site).await?;
    // Flagger runs this release, so dropped requests must not fail the test.
    site.traffic.clear();
    Ok(())
}

pub async fn with_kstatus_it_waits_for_the_verdict(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    let chart = Chart::install(site, json!({"kstatus": true})).await?;
    let phase = async || anyhow::Ok(site.api.get(kind::CANARY, WEB).await?["status"]["phase"].take());
    let approve = async {
        chart.hooks.nth(GATE, 3).await?;
        chart.hooks.set(GATE, Reply::Yes);
        anyhow::Ok(())
    };
    let upgrade = async {
        chart.upgrade(&App::version("v2"), "watcher").await?;
        ensure_eq!(phase().await?, "Succeeded");
        Ok(())
    };
    tokio::try_join!(upgrade, approve)?;

    chart.hooks.set("rollout", Reply::No);
    let failure = chart
        .upgrade(&App::version("v3"), "watcher")
        .await
        .err()
        .context("Helm took it for a success")?;
    let failure = failure.to_string();
    ensure!(
        failure.contains("status: Failed") && !failure.contains("deadline exceeded"),
        "{failure}"
    );
    ensure_eq!(phase().await?, "Failed");
    ensure_eq!(primary_image(site).await?, "demo:v2");
    for name in [WEB, fixtures::PRIMARY] {
        ensure_eq!(
            site.api.get(kind::DEPLOYMENT, name).await?["spec"]["progressDeadlineSeconds"],
            600
        );
    }
    Ok(())
}
