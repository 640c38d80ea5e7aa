//! `--kubeconfig-qps` and `--kubeconfig-burst`, and who goes first under them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;
use serin_e2e::{
    Site,
    audit::Call,
    fixtures::{self, App},
    receiver::{Receiver, Reply},
};

use crate::runner::ensure_eq;

const QPS: usize = 5;
const BURST: usize = 15;

/// Canaries with no target. Each costs one write of its status, and one Event.
const BACKLOG: usize = 80;
/// The check that fails the release hangs for this long, while other calls queue up.
const HOOK_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn under_the_limit_a_rollback_goes_first_and_events_go_last(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    hooks.set("rollout", Reply::Hang);
    let mut hook = hooks.hook("rollout", "rollout");
    hook["timeout"] = format!("{HOOK_TIMEOUT:?}").into();
    site.operator
        .set(json!({"kubeconfigQPS": QPS, "kubeconfigBurst": BURST}));
    site.operator.enable_leader_election();
    // The interval is long enough to fill the rate limiter's token bucket.
    site.initialized_as(
        &App::version("v1"),
        json!({"analysis": {"interval": "5s", "webhooks": [hook]}}),
    )
    .await?;
    site.release(&App::version("v2")).await?;
    let failed = hooks.nth("rollout", 1).await?.at + HOOK_TIMEOUT;

    let began = Timestamp::now();
    try_join_all((0..BACKLOG).map(|number| add_to_backlog(site, number))).await?;
    site.ends_in("Failed").await?;
    site.wait_for_events(&["Rolling back {}"]).await?;
    let mut calls = site.operator_calls()?;
    calls.retain(|call| call.at > began && call.resource != "leases");
    calls.sort_by_key(|call| call.at);
    keeps_to_the_rate(began, &calls.iter().map(|call| call.at).collect::<Vec<_>>())?;

    let is_backlog = |call: &Call| call.resource == "canaries" && call.name.starts_with("backlog");
    let count =
        |from, to, is: &dyn Fn(&Call) -> bool| calls.iter().filter(|it| it.at > from && it.at < to && is(it)).count();
    let withdrawn = calls
        .iter()
        .find(|call| call.resource == "traefikservices")
        .context("no rollback")?
        .at;
    let cleared = calls.iter().rfind(|call| is_backlog(call)).context("no backlog")?.at;
    let (ahead, overtaken) = (
        count(failed, withdrawn, &is_backlog),
        count(withdrawn, Timestamp::MAX, &is_backlog),
    );
    // A token that comes while one of the rollback's calls is in flight goes to someone else.
    ensure!(
        ahead <= QPS && overtaken > 3 * QPS,
        "{ahead} calls went ahead of the rollback, and {overtaken} behind it"
    );
    ensure_eq!(count(failed, cleared, &|call| call.resource == "events"), 0);
    println!(
        "At {QPS} calls a second: traffic left {:.2} s after the failed check, behind {ahead} waiting calls and ahead of \
         {overtaken}",
        withdrawn.duration_since(failed).as_secs_f64()
    );
    site.rests_on("v1").await
}

async fn add_to_backlog(site: &Site, number: usize) -> Result<()> {
    let name = format!("backlog{number}");
    let mut canary = fixtures::canary(json!({"targetRef": {"name": name}}))?;
    canary["metadata"]["name"] = name.into();
    site.api.apply(&canary).await.map(drop)
}

/// Counts from a fixed start, so that a call which is slow to arrive cannot make the next ones look early.
fn keeps_to_the_rate(began: Timestamp, calls: &[Timestamp]) -> Result<()> {
    let mut most_ahead = 0.0_f64;
    for (before, at) in calls.iter().enumerate() {
        let earned = at.duration_since(began).as_secs_f64() * QPS as f64;
        most_ahead = most_ahead.max((before + 1) as f64 - earned);
    }
    // One more may have been on its way at the start.
    ensure!(
        most_ahead <= (BURST + 1) as f64,
        "it got {most_ahead:.1} calls ahead of its rate"
    );
    ensure!(
        most_ahead > (BURST / 3) as f64,
        "it got only {most_ahead:.1} calls ahead, so it had no burst"
    );
    Ok(())
}
