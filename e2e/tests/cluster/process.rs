//! The operator as a program: starting, serving and stopping.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    cluster::{API_SERVER, kubectl},
    fixtures::{self, App},
    wait::{self, PATIENCE},
};

use crate::runner::ensure_eq;

/// Runs an operator that cannot start, and returns its one line.
async fn last_words(site: &Site) -> Result<String> {
    let output = tokio::time::timeout(PATIENCE, site.operator.command()?.output()).await;
    let output = output.context("the operator kept running")??;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.code().is_some_and(|code| code != 0), "{}: {said}", output.status);
    ensure!(said.lines().count() == 1, "not one line: {said}");
    Ok(said)
}

pub async fn a_missing_crd_gives_one_line(site: &mut Site) -> Result<()> {
    kubectl(&["delete", "crd", "canaries.flagger.app"]).await?;
    let line = last_words(site).await;
    site.cluster.install_crds().await?;
    let line = line?;
    ensure!(line.contains("canaries.flagger.app"), "{line}");
    Ok(())
}

pub async fn an_unreachable_api_server_gives_one_line(site: &mut Site) -> Result<()> {
    // Nothing in the sandbox listens there.
    let config = fs::read_to_string(&site.operator.kubeconfig)?;
    fs::write(&site.operator.kubeconfig, config.replace(API_SERVER, "https://127.0.0.1:9"))?;
    let line = last_words(site).await?;
    ensure!(line.contains("127.0.0.1:9"), "{line}");
    Ok(())
}

pub async fn one_operator_serves_every_namespace(site: &mut Site) -> Result<()> {
    async fn ship(site: &mut Site, app: App, outcome: &str, rest: &str) -> Result<()> {
        site.deploy(&App::version("v1")).await?;
        site.apply(&fixtures::canary(json!({"provider": null, "analysis": {"stepWeight": 60}}))?).await?;
        site.finish_initialization().await?;
        site.release(&app).await?;
        site.runs_to(outcome).await?;
        site.rests_on(rest).await
    }

    let mut other = Site::open(&site.cluster, &format!("{}-other", site.name)).await?;
    site.operator.start_cluster_wide().await?;
    let (good, bad) = tokio::join!(
        ship(site, App::version("v2"), "Succeeded", "v2"),
        ship(&mut other, App::version("v2").errors(50), "Failed", "v1"),
    );
    let verdict = other.verify().await;
    other.close().await?;
    good.and(bad.and(verdict).context("in the other namespace"))
}

pub async fn it_serves_health_and_metrics_and_stops_cleanly(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60}})).await?;
    ensure_eq!(site.operator.get("/healthz").await?.trim(), "OK");
    site.operator.get("/readyz").await?;

    site.release(&App::version("v2")).await?;
    exports(site, "flagger_canary_weight", "workload=\"web\"", |it| it == 60.0).await?;
    site.runs_to("Succeeded").await?;
    exports(site, "flagger_info", "mesh_provider=\"traefik\"", |it| it == 1.0).await?;
    exports(site, "flagger_canary_total", &site.name, |it| it == 1.0).await?;
    exports(site, "flagger_canary_status", "name=\"web\"", |it| it == 1.0).await?;
    exports(site, "flagger_canary_weight", "workload=\"web-primary\"", |it| it == 100.0).await?;
    exports(site, "flagger_canary_successes_total", "\"completed\"", |it| it == 1.0).await?;
    exports(site, "flagger_canary_metric_analysis", "success-rate", |it| it == 100.0).await?;
    exports(site, "flagger_canary_duration_seconds_count", "", |it| it > 0.0).await?;
    exports(site, "serin_", "reconcile", |it| it > 0.0).await?;
    exports(site, "serin_", "api_", |it| it > 0.0).await?;
    exports(site, "serin_", "class=", |it| it >= 0.0).await?;

    ensure_eq!(site.operator.terminate().await?.code(), Some(0));
    Ok(())
}

async fn exports(site: &Site, prefix: &str, part: &str, good: fn(f64) -> bool) -> Result<()> {
    wait::until(&format!("a series {prefix} with {part} and the right value"), async || {
        let page = site.operator.get("/metrics").await?;
        let series = page.lines().filter(|line| line.starts_with(prefix) && line.contains(part));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).any(good))
    })
    .await
}
