//! An API server that restarts, and an etcd that is compacted.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use serin_e2e::{
    Site,
    api::kind,
    cluster::{LONGEST_RECONNECT, compact_etcd},
    fixtures::{self, App, WEB},
    proxy::{Interference, Proxy},
    receiver::Reply,
    traffic::request,
    wait,
};

use crate::{
    runner::ensure_eq,
    scenario::{self, FIRST_STEP, Scenario},
};

const WATCHED: [&str; 3] = ["canaries", "deployments", "services"];

pub async fn a_release_outlives_a_restart_of_the_api_server(site: &mut Site) -> Result<()> {
    let scenario = Scenario::Promotion;
    let backends = scenario.prepare(site).await?;
    // Traefik can take minutes to reconnect and follows no change meanwhile, so the promotion waits at a gate.
    backends.hooks.set("confirm-promotion", Reply::No);
    scenario.begin(site).await?;
    site.candidate_answers("v2").await?;

    let stopped = Timestamp::now();
    site.cluster.stop_control_plane().await?;
    let refused = wait::until("a write to meet the outage", async || a_call_has_failed(site).await).await;
    site.cluster.restart_control_plane(&[]).await?;
    let back = Timestamp::now();
    refused?;
    site.status("the next step", |it| it.weight() > u64::from(FIRST_STEP))
        .await?;
    let resumed = wait::until_some("a write", async || {
        Ok(scenario::writes(site, stopped)?.first().map(|it| it.at))
    })
    .await?;
    others_have_caught_up(site).await?;

    backends.hooks.set("confirm-promotion", Reply::Yes);
    site.ends_in("Succeeded").await?;
    let [outage, pause] = [back, resumed].map(|at| at.duration_since(stopped).as_secs_f64());
    let figures = format!("the API server was ready again after {outage:.1} s, and writes resumed after {pause:.1} s");
    scenario.ends_as_without_faults(site, &figures).await
}

async fn a_call_has_failed(site: &Site) -> Result<bool> {
    let page = site.operator.get("/metrics").await?;
    Ok(page
        .lines()
        .any(|line| line.starts_with("serin_api_calls_total") && line.contains("\"retriable\"")))
}

/// Runs a new app as far as its first answer, which takes the new controller manager and Traefik's watches.
async fn others_have_caught_up(site: &Site) -> Result<()> {
    let new_site = Site::open(&site.cluster, &format!("{}-probe", site.name)).await?;
    let spec = json!({"weighted": {"services": [{"name": WEB, "port": 80}]}});
    let route = json!({"apiVersion": kind::ROUTE.0, "kind": kind::ROUTE.1, "metadata": {"name": WEB}, "spec": spec});
    for object in [
        fixtures::deployment(&App::version("v1"), new_site.strategy)?,
        fixtures::service()?,
        route,
    ] {
        new_site.api.apply(&object).await?;
    }
    let host = new_site
        .expose(WEB, json!({"kind": "TraefikService", "name": WEB}))
        .await?;
    let answer = async || Ok(request(&site.cluster.http, &host).await.outcome.ok());
    wait::until_some_within(LONGEST_RECONNECT + wait::DEFAULT_TIMEOUT, "a new app to answer", answer).await?;
    new_site.close().await
}

pub async fn what_expired_watches_missed_is_found_by_a_relist(site: &mut Site) -> Result<()> {
    // With the watch cache, watches never reach etcd, and would not notice its compaction.
    site.cluster.restart_with_traefik(&["--watch-cache=false"]).await?;
    let outcome = promote_across_a_compaction(site).await;
    let outcome = outcome.and(site.operator.kill().await);
    outcome.and(site.cluster.restart_with_traefik(&[]).await)
}

async fn promote_across_a_compaction(site: &mut Site) -> Result<()> {
    let (scenario, proxy) = (Scenario::Promotion, site.operator.behind_proxy().await?);
    // Each has a Canary of its own, so that only the relist can wake it.
    let neighbours = ["robbed", "removed"];
    for name in neighbours {
        site.add_neighbour(name, fixtures::one_step(json!({}))?).await?;
    }
    let _backends = scenario.prepare(site).await?;
    for name in neighbours {
        site.neighbour_is(name, "Initialized").await?;
    }
    let is_exported = async |site: &Site| anyhow::Ok(site.operator.get("/metrics").await?.contains("\"removed\""));
    ensure!(is_exported(site).await?, "a Canary has no series");

    // Cutting the watches causes no list by itself, so the lists below are caused by the compaction.
    let first_cut_at = cut_watches(&proxy).await?;
    proxy.set(Interference::None);
    wait::until("the watches to resume", async || {
        Ok(called(site, "watch", first_cut_at)? == WATCHED.into())
    })
    .await?;

    let cut_at = cut_watches(&proxy).await?;
    scenario.begin(site).await?;
    site.api.delete(kind::SERVICE, "robbed-canary").await?;
    site.api.delete(kind::CANARY, "removed").await?;
    site.serve_for(1).await?;
    compact_etcd(&site.cluster.http).await?;
    ensure_eq!(called(site, "list", first_cut_at)?, BTreeSet::new());
    ensure!(
        scenario::writes(site, cut_at)?.is_empty(),
        "the operator saw into the gap"
    );

    let restored_at = Timestamp::now();
    proxy.set(Interference::None);
    let started = site
        .phase("Progressing")
        .await?
        .0
        .at
        .duration_since(restored_at)
        .as_secs_f64();
    site.api
        .wait_for(kind::SERVICE, "robbed-canary", "to be made again", |it| !it.is_null())
        .await?;
    wait::until("the deleted Canary to be forgotten", async || {
        Ok(!is_exported(site).await?)
    })
    .await?;
    wait::until("every kind to be relisted", async || {
        Ok(called(site, "list", restored_at)? == WATCHED.into())
    })
    .await?;
    site.ends_in("Succeeded").await?;
    let figures = format!("relisted, and started the release {started:.1} s after its watches expired");
    scenario.ends_as_without_faults(site, &figures).await
}

/// Cuts the operator's watches, waits until those of `WATCHED` are kept from resuming, and returns that time.
async fn cut_watches(proxy: &Proxy) -> Result<Timestamp> {
    let earlier = proxy.affected_calls().delayed.len();
    proxy.set(Interference::DelayWatches);
    let is_held = |resource: &&str| {
        proxy.affected_calls().delayed[earlier..]
            .iter()
            .any(|path| path.ends_with(resource))
    };
    wait::until("the watches to be cut", async || Ok(WATCHED.iter().all(is_held))).await?;
    Ok(Timestamp::now())
}

/// Which of those kinds the operator has used `verb` on.
fn called(site: &Site, verb: &str, since: Timestamp) -> Result<BTreeSet<&'static str>> {
    let calls = site
        .cluster
        .audit
        .calls(|it| it.user == site.operator.user && it.verb == verb && it.at > since)?;
    Ok(WATCHED
        .into_iter()
        .filter(|resource| calls.iter().any(|call| call.resource == *resource))
        .collect())
}
