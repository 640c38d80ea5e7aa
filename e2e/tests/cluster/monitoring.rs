//! The dashboard and the alert rules of `config/monitoring`, against what Prometheus has scraped from serin.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind, text},
    cluster::{PROMETHEUS, fetch},
    config::config_map,
    fixtures::{self, App},
    tools, wait,
};

/// Whether `promql` finds anything. One that Prometheus refuses is an error.
async fn has_results(site: &Site, promql: &str) -> Result<bool> {
    let request = site
        .cluster
        .http
        .get(format!("{PROMETHEUS}/api/v1/query"))
        .query(&[("query", promql)]);
    let reply: Value = serde_json::from_str(&request.send().await?.text().await?)?;
    ensure!(reply["status"] == "success", "{promql}: {reply}");
    Ok(!items(&reply["data"]["result"]).is_empty())
}

/// The rules as Prometheus has loaded them, each with its name and query.
async fn rules(site: &Site) -> Result<Vec<(String, String)>> {
    let reply: Value = serde_json::from_str(&fetch(&site.cluster.http, &format!("{PROMETHEUS}/api/v1/rules")).await?)?;
    let rules = items(&reply["data"]["groups"][0]["rules"]).iter();
    Ok(rules
        .map(|rule| (text(&rule["name"]).into(), text(&rule["query"]).into()))
        .collect())
}

async fn alerts_become(site: &Site, expected: &[&str]) -> Result<()> {
    wait::until(&format!("exactly {expected:?} to hold"), async || {
        let mut firing = BTreeSet::new();
        for (name, query) in rules(site).await? {
            firing.extend(has_results(site, &query.replace("[5m]", "[3s]")).await?.then_some(name));
        }
        Ok(firing.iter().eq(BTreeSet::from_iter(expected)))
    })
    .await
}

pub async fn every_panel_has_data_and_every_alert_holds_only_when_it_should(site: &mut Site) -> Result<()> {
    alerts_become(site, &["SerinIsDown"]).await?;
    site.operator.set(json!({"maxConcurrentReleases": 5}));
    site.operator.start_cluster_wide().await?;
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    site.deploy(&App::version("v1").config_map("settings")).await?;
    site.apply(&fixtures::canary(json!({"analysis": {"threshold": 2}}))?)
        .await?;
    site.finish_initialization().await?;
    alerts_become(site, &[]).await?;

    let mut stray = fixtures::canary(json!({"targetRef": {"name": "stray"}, "service": {"targetPort": 70_000}}))?;
    stray["metadata"]["name"] = "stray".into();
    site.api.apply(&stray).await?;
    site.release(&App::version("v2").config_map("settings").errors(50))
        .await?;
    alerts_become(site, &["CanaryIsBlocked", "CanaryIsSlow"]).await?;
    site.ends_in("Failed").await?;
    site.api.delete(kind::CANARY, "stray").await?;
    alerts_become(site, &["CanaryWasRolledBack"]).await?;

    site.api
        .apply(&fixtures::rollout(json!({"waves": [{"canaries": ["absent"]}]}))?)
        .await?;
    site.plugin().says("freeze", 0, &[]).await?;
    alerts_become(site, &["CanaryWasRolledBack", "ReleasesAreFrozen", "RolloutIsBlocked"]).await?;
    site.plugin().says("unfreeze", 0, &[]).await?;

    let dashboard: Value = serde_json::from_str(&fs::read_to_string(tools::repo("config/monitoring/dashboard.json"))?)?;
    let targets = items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| items(&panel["targets"]));
    for query in targets.map(|target| text(&target["expr"]).replace("$__rate_interval", "5s")) {
        let ever = format!("count_over_time(({query})[1m:500ms])");
        wait::until(&format!("{query} to have had data"), async || {
            has_results(site, &ever).await
        })
        .await?;
    }

    site.api.delete(kind::ROLLOUT, fixtures::SHOP).await?;

    // A webhook that is down has the next run's first write fail again and again.
    let mut webhook = serin_e2e::admission::Webhook::register_for(site, fixtures::WEB).await?;
    webhook.stop().await?;
    site.api.apply(&config_map("settings", "mode", "b")).await?;
    let outcome = alerts_become(site, &["CanaryIsSlow", "CanaryRunsOldConfig", "SerinCallsAreFailing"]).await;
    webhook.start().await.context("restarting the webhook").and(outcome)
}
