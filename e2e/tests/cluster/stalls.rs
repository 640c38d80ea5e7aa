//! A rollback waits for nothing that it does not need: no list, no dead leader, and no more of an outage than it lasts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::{kind, text},
    audit::Call,
    config::secret,
    fixtures::App,
    proxy::Interference,
    wait,
};

use crate::{election::LEASE, runner::ensure_eq};

/// Leaves `app` at its first step for longer than a test lasts, and returns its revision.
async fn hold_at_first_step(site: &mut Site, app: fn(&str) -> App) -> Result<String> {
    site.initialized_as(&app("v1"), json!({"analysis": {"interval": "10m"}}))
        .await?;
    site.release(&app("v2")).await?;
    let status = site.status("the first step", |it| it.weight() == 50).await?;
    shares_become(site, &[0, 50]).await?;
    Ok(text(status.field("lastAppliedSpec")).to_owned())
}

async fn abort(site: &mut Site, revision: &str) -> Result<()> {
    let request = json!({"metadata": {"annotations": {"serin.dev/request": format!("abort {revision}")}}});
    site.patch(kind::CANARY, request).await.map(drop)
}

/// Returns how long that took.
async fn shares_become(site: &Site, shares: &[u8]) -> Result<Duration> {
    let began = Instant::now();
    wait::until(&format!("the shares to be {shares:?}"), async || {
        Ok(site.timeline()?.shares() == shares)
    })
    .await?;
    Ok(began.elapsed())
}

async fn exports(site: &Site, line: &str) -> Result<()> {
    wait::until(line, async || {
        Ok(site.operator.get("/metrics").await?.lines().any(|it| it == line))
    })
    .await
}

pub async fn an_abort_waits_for_no_list_of_secrets_and_the_hung_list_is_reported(site: &mut Site) -> Result<()> {
    let proxy = site.operator.behind_proxy().await?;
    site.api.apply(&secret("token", "TOKEN", "a")).await?;
    let revision = hold_at_first_step(site, |version| App::version(version).secret("token", "TOKEN")).await?;
    site.operator.kill().await?;
    proxy.set(Interference::DelayListsOf("secrets"));
    abort(site, &revision).await?;
    site.operator.start().await?;
    let took = shares_become(site, &[0, 50, 0]).await?;
    println!("Hung list: the route was written {took:.1?} after the restart");

    exports(site, r#"serin_watch_healthy{resource="secrets"} 0"#).await?;
    wait::until("it to be unready", async || {
        Ok(site.operator.get("/readyz").await.is_err())
    })
    .await?;
    site.operator.get("/healthz").await?;
    proxy.set(Interference::None);
    exports(site, r#"serin_watch_healthy{resource="secrets"} 1"#).await?;
    site.operator.get("/readyz").await?;
    site.rests_on("v1").await
}

pub async fn a_start_and_an_abort_wait_for_no_list_of_deployments(site: &mut Site) -> Result<()> {
    let proxy = site.operator.behind_proxy().await?;
    let revision = hold_at_first_step(site, App::version).await?;
    site.operator.kill().await?;
    proxy.set(Interference::DelayListsOf("deployments"));
    abort(site, &revision).await?;
    // A start ends when it is ready, which is only after the list.
    let (cluster, name) = (site.cluster.clone(), site.name.clone());
    let killed = jiff::Timestamp::now();
    let rollback = async {
        let is_the_route = |call: &Call| call.namespace == name && call.resource == "traefikservices";
        let written = async || {
            Ok(!cluster
                .audit
                .calls(|it| is_the_route(it) && it.is_write() && it.at > killed)?
                .is_empty())
        };
        let outcome = wait::until("the route to be written", written).await;
        proxy.set(Interference::None);
        outcome
    };
    tokio::try_join!(site.operator.start(), rollback)?;
    shares_become(site, &[0, 50, 0]).await?;
    site.rests_on("v1").await
}

pub async fn a_leader_outlasts_an_outage_says_so_meanwhile_and_then_rolls_back(site: &mut Site) -> Result<()> {
    let proxy = site.operator.behind_proxy().await?;
    site.operator.enable_leader_election();
    let revision = hold_at_first_step(site, App::version).await?;
    exports(site, "serin_leader 1").await?;

    proxy.set(Interference::Outage);
    abort(site, &revision).await?;
    exports(site, "serin_leader 0").await?;
    ensure!(
        site.operator.get("/readyz").await.is_err(),
        "it is ready, and cannot write"
    );
    site.serve_for(15).await?;
    exports(site, r#"serin_watch_healthy{resource="canaries.flagger.app"} 0"#).await?;

    proxy.set(Interference::None);
    let took = shares_become(site, &[0, 50, 0]).await?;
    ensure!(took.as_secs() < 30, "the rollback took {took:?}");
    println!("Outage: the route was written {took:.1?} after the API server's return");
    ensure_eq!(site.api.get(kind::LEASE, LEASE).await?["spec"]["leaseTransitions"], 0);
    site.rests_on("v1").await
}

pub async fn a_standby_rolls_back_within_25_seconds_of_a_kill_of_the_leader(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    site.operator.enable_leader_election();
    let revision = hold_at_first_step(site, App::version).await?;
    let mut standby = site.operator.another_instance(&site.cluster);
    standby.start().await?;
    std::mem::replace(&mut site.operator, standby).kill().await?;
    abort(site, &revision).await?;
    let took = shares_become(site, &[0, 50, 0]).await?;
    ensure!(took.as_secs() < 25, "the rollback took {took:?}");
    println!("Killed leader: the route was written {took:.1?} after the kill");
    site.rests_on("v1").await
}
