//! Backends that accept a call and never answer it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::text,
    fixtures::{self, WEB},
    operator::DRAIN,
    pace::Pace,
    receiver::Reply,
    traffic::Traffic,
};

use crate::{
    runner::ensure_eq,
    scenario::{Backends, FIRST_STEP, Scenario},
};

const NEIGHBOUR: &str = "shop";

/// Longer than Prometheus needs to see a new Service's first requests, so that no check of the neighbour's fails.
const PACE: Pace = Pace {
    interval: Duration::from_secs(4),
    drain: DRAIN,
};

/// Well under the 5 seconds for which each hung call lasts.
const MOST_LATENESS: f64 = 2.0;

pub async fn a_hung_prometheus_holds_only_the_release_that_asks_it(site: &mut Site) -> Result<()> {
    delays_only_its_own_release(site, "Prometheus", |backends, hangs| backends.prometheus.hang(hangs)).await
}

pub async fn a_hung_hook_holds_only_the_release_that_calls_it(site: &mut Site) -> Result<()> {
    let hang = |backends: &Backends, hangs| {
        backends
            .hooks
            .set("rollout", if hangs { Reply::Hang } else { Reply::Yes })
    };
    delays_only_its_own_release(site, "rollout", hang).await
}

async fn delays_only_its_own_release(site: &mut Site, backend: &str, hang: fn(&Backends, bool)) -> Result<()> {
    let scenario = Scenario::Promotion;
    let backends = scenario.prepare(site).await?;
    add_neighbour_under_traffic(site, &backends).await?;

    hang(&backends, true);
    scenario.begin(site).await?;
    site.status("the first step", |it| it.weight() == u64::from(FIRST_STEP))
        .await?;
    let changed = site.release_neighbour(NEIGHBOUR).await?;
    site.neighbour_is(NEIGHBOUR, "Succeeded").await?;
    let waiting = site
        .status("a second hung check", |it| it.field("failedChecks") == 2)
        .await?;
    let why = text(&waiting.field("release")["state"]["stage"]["step"]["failure"]);
    ensure!(why.contains(backend) && why.contains("5s"), "{why}");
    waiting.says(&[why])?;
    ensure_eq!(site.timeline()?.shares(), [0, FIRST_STEP]);
    let steps = PACE.lateness(&site.timeline_of(NEIGHBOUR)?, changed, &[50])?;
    let worst = steps.iter().max().context("no steps")?;
    // The calls hang without a break, so they would delay step after step. A busy machine may delay any one.
    let late_steps = steps.iter().filter(|step| step.by.as_secs_f64() >= MOST_LATENESS);
    ensure!(late_steps.count() <= 1, "the neighbour was hindered: {steps:?}");

    hang(&backends, false);
    site.ends_in("Succeeded").await?;
    let failed = site
        .statuses(WEB)?
        .iter()
        .filter_map(|it| it.field("failedChecks").as_u64())
        .max()
        .unwrap_or(0);
    let late = worst.by.as_secs_f64();
    let figures = format!("{backend} hung for {failed} checks, and the neighbour was at most {late:.2} s late");
    scenario.ends_as_without_faults(site, &figures).await
}

/// Its checks need the same things: a Prometheus, and a hook on the same server.
async fn add_neighbour_under_traffic(site: &mut Site, backends: &Backends) -> Result<()> {
    let hook = backends.hooks.hook("rollout", NEIGHBOUR);
    let interval = format!("{:?}", PACE.interval);
    let analysis = json!({"interval": interval, "stepWeight": 50, "maxWeight": 50, "webhooks": [hook]});
    site.add_neighbour(NEIGHBOUR, fixtures::canary(json!({"analysis": analysis}))?)
        .await?;
    site.neighbour_is(NEIGHBOUR, "Initialized").await?;
    let host = site
        .expose(NEIGHBOUR, json!({"kind": "TraefikService", "name": NEIGHBOUR}))
        .await?;
    site.traffic
        .insert(0, Traffic::once_served(&site.cluster.http, &host).await?);
    Ok(())
}
