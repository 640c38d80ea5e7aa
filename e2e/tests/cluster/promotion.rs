//! Releases that pass.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{App, PRIMARY, Strategy, WEB},
    node::PodFault,
};
use serin_promises::Side;

use crate::runner::ensure_eq;

pub fn blue_green(provider: &str) -> Value {
    let analysis = json!({"iterations": 2, "stepWeight": null, "maxWeight": null});
    json!({"provider": provider, "analysis": analysis})
}

pub async fn a_good_version_is_promoted_step_by_step(site: &mut Site) -> Result<()> {
    site.initialized(json!({})).await?;
    site.release(&App::version("v2").startup_ms(1000)).await?;
    let end = site.runs_to("Succeeded").await?;
    ensure!(end.is("Promoted"));
    ensure_eq!(end.weight(), 0);
    ensure_eq!(end.field("lastPromotedSpec"), end.field("lastAppliedSpec"));
    site.rests_on("v2").await?;

    let shares: &[u8] = match site.strategy {
        Strategy::RollingUpdate => &[0, 20, 40, 60, 0],
        Strategy::Recreate => &[0, 20, 40, 60, 100, 0],
    };
    ensure_eq!(site.timeline()?.shares(), shares);
    let statuses = site.statuses(WEB)?;
    let mut phases: Vec<_> = statuses.iter().map(|status| status.phase()).collect();
    phases.dedup();
    ensure_eq!(
        phases,
        [
            "Initializing",
            "Initialized",
            "Progressing",
            "Promoting",
            "Finalising",
            "Succeeded"
        ]
    );
    site.wait_for_events(&[
        "New revision detected! Scaling up {}",
        "Starting canary analysis for {}",
        "Advance {} canary weight 20",
        "Advance {} canary weight 40",
        "Advance {} canary weight 60",
        "Copying {} template spec to web-primary",
        "Promotion completed! Scaling down {}",
    ])
    .await
}

pub async fn traffic_returns_in_steps(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60, "stepWeightPromotion": 25}}))
        .await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 60, 35, 10, 0]);
    site.wait_for_events(&["Advance {} primary weight 65", "Advance {} primary weight 90"])
        .await?;
    site.rests_on("v2").await
}

pub async fn blue_green_switches_all_at_once(site: &mut Site) -> Result<()> {
    site.initialized(blue_green("traefik")).await?;
    let _load = site.preview().await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 100, 0]);
    site.wait_for_events(&[
        "Advance {} canary iteration 1/2",
        "Advance {} canary iteration 2/2",
        "Routing all traffic to canary",
        "Promotion completed!",
    ])
    .await?;
    site.rests_on("v2").await
}

pub async fn blue_green_needs_no_router(site: &mut Site) -> Result<()> {
    site.initialized(blue_green("kubernetes")).await?;
    let _load = site.preview().await?;
    site.release(&App::version("v2")).await?;
    let promoting = site.phase("Promoting").await?;
    site.ends_in("Succeeded").await?;
    let analysis = site
        .user_traffic()?
        .requests()
        .into_iter()
        .filter(|it| it.at < promoting.0.at);
    let leaked = analysis.flat_map(|it| it.outcome).any(|answer| answer.version != "v1");
    ensure!(!leaked, "users met v2 during its analysis");
    ensure_eq!(site.api.list(kind::ROUTE, "").await?.len(), 0);
    site.wait_for_events(&["Advance {} canary iteration 1/2", "Advance {} canary iteration 2/2"])
        .await?;
    site.rests_on("v2").await
}

pub async fn skipping_analysis_still_waits_for_pods(site: &mut Site) -> Result<()> {
    site.initialized(json!({"skipAnalysis": true})).await?;
    // Any analysis would fail this version.
    site.release(&App::version("v2").errors(50).startup_ms(1000)).await?;
    let end = site.runs_to("Succeeded").await?;
    let timeline = site.timeline()?;
    let then = timeline
        .moments
        .iter()
        .find(|it| it.write.resource_version == end.0.resource_version);
    ensure!(
        then.is_some_and(|it| it.state.stable.ready >= 4),
        "it did not wait for the primary"
    );
    ensure_eq!(*end.field("failedChecks"), 0);
    site.wait_for_events(&["Promotion completed! Canary analysis was skipped for {}"])
        .await?;
    site.rests_on("v2").await
}

pub async fn a_stalled_promotion_keeps_the_healthy_pods(site: &mut Site) -> Result<()> {
    const DEADLINE: i64 = 12;
    site.strategy = Strategy::Recreate;
    site.initialized(json!({"progressDeadlineSeconds": DEADLINE, "analysis": {"stepWeight": 60}}))
        .await?;
    let stuck = site.inject_fault(PRIMARY, "v2", PodFault::Unready);
    site.release(&App::version("v2")).await?;
    let promoting = site.phase("Promoting").await?;

    let stalled = site.ends_in("Failed").await?;
    stalled.says(&["stalled", "primary", "0 of 4"])?;
    ensure_eq!(stalled.weight(), 100);
    // Times in a status are whole seconds.
    let waited = stalled.0.at.duration_since(promoting.0.at).as_secs();
    ensure!(
        (DEADLINE - 1..2 * DEADLINE).contains(&waited),
        "it stalled after {waited}s"
    );
    site.until("the candidate alone to serve", |state| {
        (state.candidate.ready, state.stable.ready) == (4, 0) && !state.has_traffic(Side::Stable)
    })
    .await?;
    for stream in &site.traffic {
        let mut answers = stream.next(60).await?.into_iter().map(|sent| sent.outcome);
        ensure!(answers.all(|it| it.is_ok_and(|it| !it.from_primary && it.version == "v2")));
    }

    drop(stuck);
    site.phase("Succeeded").await?;
    site.rests_on("v2").await
}
