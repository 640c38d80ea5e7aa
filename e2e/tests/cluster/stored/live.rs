//! An earlier release's own operator and chart, replaced by today's in the middle of a release and under traffic.

use std::{collections::BTreeMap, env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::{kind, text},
    fixtures::{PRIMARY, Strategy, WEB},
    node::PodFault,
    receiver::Reply,
    wait,
};

use super::LAST_GATE;
use crate::{
    runner::{Skipped, Test, ensure_eq},
    scenario::{FIRST_STEP, Scenario},
};

/// When the operator is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Moment {
    /// The canary's pods are not yet ready.
    Starting,
    /// The canary has a share of the traffic.
    AtAStep,
    /// The primary's new pods are not yet ready.
    Promoting,
    /// The promotion is over, and the canary's traffic is draining.
    Finalising,
    /// The canary has failed, and its traffic is draining.
    RollingBack,
}

pub fn table() -> Vec<Test> {
    let moments = [
        ("starting", Moment::Starting, Strategy::RollingUpdate),
        ("at_a_step", Moment::AtAStep, Strategy::RollingUpdate),
        ("promoting", Moment::Promoting, Strategy::RollingUpdate),
        ("promoting_with_no_primary_pods", Moment::Promoting, Strategy::Recreate),
        ("finalising", Moment::Finalising, Strategy::RollingUpdate),
        ("rolling_back", Moment::RollingBack, Strategy::RollingUpdate),
    ];
    let test = |(name, moment, strategy)| {
        let name = format!("stored::live::{name}_ends_with_no_dropped_request_or_restarted_pod");
        Test::new(&name, move |site| Box::pin(is_replaced(site, moment, strategy)))
    };
    moments.map(test).into()
}

async fn is_replaced(site: &mut Site, moment: Moment, strategy: Strategy) -> Result<()> {
    let earlier = env::var_os("SERIN_EARLIER").context(Skipped("SERIN_EARLIER is not set"))?;
    site.strategy = strategy;
    site.operator.use_checkout(Some(PathBuf::from(earlier)));
    site.operator.set(json!({"webhook": {"enabled": true}}));
    let (scenario, verdict) = match moment {
        Moment::RollingBack => (Scenario::Rollback, "Failed"),
        _ => (Scenario::Promotion, "Succeeded"),
    };
    let backends = scenario.prepare(site).await?;
    let hooks = &backends.hooks;
    // Long enough to stop the operator within it.
    site.patch(kind::CANARY, json!({"spec": {"analysis": {"drain": "10s"}}}))
        .await?;
    let fault = match moment {
        Moment::Starting => Some(site.inject_fault(WEB, "v2", PodFault::Unready)),
        Moment::Promoting => Some(site.inject_fault(PRIMARY, "v2", PodFault::Unready)),
        Moment::AtAStep | Moment::Finalising | Moment::RollingBack => None,
    };
    if moment == Moment::AtAStep {
        hooks.set(LAST_GATE, Reply::No);
    }

    scenario.begin(site).await?;
    reach(site, moment).await?;
    site.operator.terminate().await?;
    let left = site.api.get(kind::CANARY, WEB).await?["status"].take();
    ensure!(left["phase"] != verdict, "the earlier operator has ended the release");
    ensure!(left["release"]["summary"].is_null(), "that was today's operator");

    site.operator.use_checkout(None);
    site.operator.start().await?;
    drop(fault);
    hooks.set(LAST_GATE, Reply::Yes);
    site.ends_in(verdict).await?;
    wait::until("the release to end", async || scenario.is_over(site).await).await?;
    ensure_eq!(site.api.get(kind::CANARY, WEB).await?["status"]["run"], left["run"]);
    each_pod_started_once(site, scenario).await?;
    site.verify().await?;
    let requests = site.user_traffic()?.requests().len();
    ensure!(requests > 0, "there was no traffic");
    println!("{moment:?}, {strategy:?}: {requests} requests, none dropped");
    Ok(())
}

async fn reach(site: &mut Site, moment: Moment) -> Result<()> {
    let has_share = |weight| weight == u64::from(FIRST_STEP);
    match moment {
        Moment::Starting => wait::until("the canary's pods", async || Ok(pods_started(site, WEB)?.len() == 2)).await?,
        Moment::AtAStep => drop(site.status("the first step", |it| has_share(it.weight())).await?),
        Moment::Promoting => {
            wait::until("the primary's new pods", async || {
                Ok(pods_started(site, PRIMARY)?.len() == 2)
            })
            .await?;
        }
        Moment::Finalising => drop(site.phase("Finalising").await?),
        Moment::RollingBack => {
            site.status("the first step", |it| has_share(it.weight())).await?;
            site.status("the rollback", |it| it.weight() == 0).await?;
        }
    }
    Ok(())
}

/// The target has run both versions, and the primary those that were promoted, each with one set of pods.
async fn each_pod_started_once(site: &Site, scenario: Scenario) -> Result<()> {
    let primary = site.api.get(kind::DEPLOYMENT, PRIMARY).await?;
    let size = primary["spec"]["replicas"].as_u64().context("no primary")?;
    let promoted = if matches!(scenario, Scenario::Promotion) { 2 } else { 1 };
    for (workload, templates) in [(WEB, 2), (PRIMARY, promoted)] {
        let started = Vec::from_iter(pods_started(site, workload)?.into_values());
        ensure!(started == vec![size; templates], "{workload} started {started:?} pods");
    }
    Ok(())
}

/// How many pods the Deployment `name` has created from each of its templates.
fn pods_started(site: &Site, name: &str) -> Result<BTreeMap<String, u64>> {
    let mut started = BTreeMap::new();
    for write in site.cluster.audit.writes(&site.name)? {
        let labels = &write.object["metadata"]["labels"];
        if write.verb == "create" && write.resource == "pods" && labels["app"] == name {
            *started
                .entry(text(&labels["pod-template-hash"]).to_owned())
                .or_default() += 1;
        }
    }
    Ok(started)
}
