//! Releases that fail, and what their status says.

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::text,
    fixtures::{App, PRIMARY, WEB},
    node::PodFault,
    site::{DenyPolicy, Status},
};

use crate::{promotion::blue_green, runner::ensure_eq};

/// Waits for the run to fail, and for v1 to be back as it was.
async fn rolled_back(site: &mut Site) -> Result<Status> {
    let end = site.ends_in("Failed").await?;
    ensure_eq!(end.condition("Promoted")["status"], "False");
    ensure_eq!(end.weight(), 0);
    site.rests_on("v1").await?;
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1"]);
    Ok(end)
}

/// The number that comes just before `bound` in the message.
fn measured(status: &Status, bound: &str) -> Option<f64> {
    let word = status.message().split_once(bound)?.0.split_whitespace().last()?;
    word.trim_end_matches(['%', 'm', 's']).parse().ok()
}

pub async fn errors_roll_a_release_back(site: &mut Site) -> Result<()> {
    site.initialized(json!({})).await?;
    site.release(&App::version("v2").errors(50)).await?;
    let end = rolled_back(site).await?;
    end.says(&["success rate", "< 99%"])?;
    ensure!(
        measured(&end, "< 99%").is_some_and(|rate| (25.0..75.0).contains(&rate)),
        "{end}"
    );
    ensure_eq!(site.timeline()?.shares(), [0, 20, 0]);
    site.wait_for_events(&[
        "Halt {} advancement success rate",
        "Rolling back {} failed checks threshold reached 3",
        "Canary failed! Scaling down {}",
    ])
    .await?;

    site.serve_for(3).await?;
    let retried = |it: &Status| it.0.resource_version > end.0.resource_version && it.phase() != "Failed";
    ensure!(
        !site.statuses(WEB)?.iter().any(retried),
        "the failed version was tried again"
    );
    Ok(())
}

pub async fn latency_rolls_a_release_back(site: &mut Site) -> Result<()> {
    site.initialized(json!({})).await?;
    site.release(&App::version("v2").latency_ms(600)).await?;
    let end = rolled_back(site).await?;
    end.says(&["request duration", "> 500ms"])?;
    ensure!(measured(&end, "> 500ms").is_some(), "{end}");
    Ok(())
}

pub async fn the_apps_own_metrics_roll_blue_green_back(site: &mut Site) -> Result<()> {
    site.initialized(blue_green("kubernetes")).await?;
    let _load = site.preview().await?;
    site.release(&App::version("v2").errors(50)).await?;
    rolled_back(site).await?.says(&["success rate", "< 99%"])?;
    let mut answers = site
        .user_traffic()?
        .requests()
        .into_iter()
        .flat_map(|sent| sent.outcome);
    ensure!(answers.all(|answer| answer.version == "v1"), "users met v2");
    Ok(())
}

pub async fn an_unpullable_image_is_named(site: &mut Site) -> Result<()> {
    pods_that_never_start_are_explained(site, App::unpullable(), "ImagePullBackOff").await
}

pub async fn an_oom_kill_is_named(site: &mut Site) -> Result<()> {
    pods_that_never_start_are_explained(site, App::version("v2").out_of_memory(), "OOMKilled").await
}

async fn pods_that_never_start_are_explained(site: &mut Site, app: App, why: &str) -> Result<()> {
    site.initialized(json!({"progressDeadlineSeconds": 10})).await?;
    site.release(&app).await?;
    rolled_back(site).await?.says(&[why])?;
    ensure_eq!(site.timeline()?.shares(), [0]);
    ensure_eq!(
        site.operator_calls()?
            .iter()
            .filter(|call| call.resource == "pods")
            .count(),
        1
    );
    site.wait_for_events(&["Rolling back {} progress deadline exceeded"])
        .await
}

pub async fn a_dead_candidate_loses_its_traffic_at_once(site: &mut Site) -> Result<()> {
    site.initialized(json!({"progressDeadlineSeconds": 10, "analysis": {"interval": "10m"}}))
        .await?;
    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;

    // The crash itself drops requests, and no operator could prevent that.
    let host = site.user_traffic()?.host.clone();
    site.traffic.pop();
    let _crash = site.inject_fault(WEB, "v2", PodFault::Killed);
    site.until("the traffic to leave", |state| state.routed == Some(0))
        .await?;
    let timeline = site.timeline()?;
    let routed = timeline.moments.iter().filter(|it| it.state.routed == Some(20));
    let dead = routed
        .filter(|it| it.state.candidate.ready == 0)
        .map(|it| it.write.at)
        .min();
    let mut routes = timeline.moments.iter().filter(|it| it.write.is("traefikservices", WEB));
    let withdrawn = routes.next_back().map(|it| it.write.at);
    let late = dead
        .zip(withdrawn)
        .map(|(dead, withdrawn)| withdrawn.duration_since(dead));
    ensure!(
        late.is_none_or(|late| late.as_secs() < 5),
        "traffic stayed for {late:?}"
    );

    site.serve_for(1).await?;
    site.traffic
        .push(serin_e2e::traffic::Traffic::once_served(&site.cluster.http, &host).await?);
    rolled_back(site).await.map(drop)
}

pub async fn a_denied_promotion_fails_with_the_servers_words(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60}})).await?;
    let policy = site.deny_writes("deployments", PRIMARY).await?;
    site.release(&App::version("v2")).await?;
    rolled_back(site).await?.says(&[DenyPolicy::MESSAGE])?;
    let calls = site.operator_calls()?;
    let denied = calls
        .iter()
        .filter(|it| it.is("deployments", PRIMARY) && it.code == 422);
    // The promotion, and the fence that would stop an earlier write which had timed out.
    ensure_eq!(denied.count(), 2);
    let events = site.events().await?;
    ensure!(
        events
            .iter()
            .any(|event| text(&event["message"]).contains(DenyPolicy::MESSAGE))
    );
    policy.remove().await
}
