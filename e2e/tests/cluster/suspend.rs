//! Releases that stand still, because they are suspended or the primary is broken, and how they go on.

use anyhow::Result;
use serde_json::json;
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{self, App, PRIMARY, WEB},
    node::PodFault,
    receiver::{Receiver, Reply},
    site::Status,
    traffic::Traffic,
    wait,
};

use crate::runner::ensure_eq;

/// Suspends the Canary, calls `meanwhile`, and fails if anything moves in the next `seconds`. Then resumes it.
async fn suspend_for(site: &mut Site, seconds: usize, hooks: &Receiver, meanwhile: impl FnOnce()) -> Result<()> {
    const EVENT: &str = "skipping canary run as object is suspended";
    let events = site.count_events(EVENT).await? + 1;
    let canary = site
        .api
        .patch(kind::CANARY, WEB, json!({"spec": {"suspend": true}}))
        .await?;
    let seen = |it: &Status| *it.field("observedGeneration") == canary["metadata"]["generation"];
    site.status("the suspension", seen).await?.says(&["Suspended since"])?;
    site.wait_for_events(&vec![EVENT; events]).await?;

    let activity = |site: &Site| {
        anyhow::Ok((
            site.operator_calls()?
                .iter()
                .filter(|it| it.resource != "events")
                .count(),
            hooks.all().len(),
        ))
    };
    // A call that was already on its way may still arrive.
    site.serve_for(1).await?;
    let before = activity(site)?;
    meanwhile();
    site.serve_for(seconds).await?;
    ensure_eq!(activity(site)?, before);
    ensure_eq!(site.count_events(EVENT).await?, events);
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"suspend": false}}))
        .await
        .map(drop)
}

pub async fn a_suspended_release_uses_no_deadline_and_resumes_where_it_was(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    hooks.set("confirm-promotion", Reply::No);
    hooks.set("rollback", Reply::No);
    let analysis = json!({"webhooks": hooks.hooks(&["pre-rollout", "rollout", "confirm-promotion", "rollback"])});
    site.initialized_as(
        &App::version("v1"),
        json!({"progressDeadlineSeconds": 12, "analysis": analysis}),
    )
    .await?;

    let unready = site.inject_fault(WEB, "v2", PodFault::Unready);
    site.release(&App::version("v2")).await?;
    site.until("the canary's pods to be asked for", |state| state.candidate.wanted > 0)
        .await?;
    suspend_for(site, 13, &hooks, || {}).await?;
    let resumed = site
        .status("the release to resume", |it| !it.message().contains("Suspended"))
        .await?;
    resumed.says(&["Waiting since", "the canary's pods"])?;
    drop(unready);

    site.phase("WaitingPromotion").await?;
    suspend_for(site, 3, &hooks, || hooks.set("confirm-promotion", Reply::Yes)).await?;
    site.ends_in("Succeeded").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 50, 0]);
    ensure_eq!(hooks.of("pre-rollout").len(), 1);
    Ok(())
}

pub async fn a_fix_ships_past_a_broken_primary_once_its_threshold_allows(site: &mut Site) -> Result<()> {
    site.initialized_as(&App::version("v1"), json!({})).await?;
    // The crash drops requests, and no operator could prevent that.
    let host = site.user_traffic()?.host.clone();
    site.verify().await?;
    site.traffic.clear();
    let _crash = site.inject_fault(PRIMARY, "v1", PodFault::Killed);
    wait::until("the primary to report its crash", async || {
        Ok(site.api.get(kind::DEPLOYMENT, PRIMARY).await?["status"]["unavailableReplicas"] == 4)
    })
    .await?;

    site.release(&App::version("v2")).await?;
    site.phase("Waiting").await?.says(&["the primary's pods to be ready"])?;
    site.wait_for_events(&[&format!("{PRIMARY}.{} not ready", site.name)])
        .await?;
    ensure_eq!(site.versions_started_by(WEB)?, ["v1"]);

    site.apply(&fixtures::one_step(json!({"analysis": {"primaryReadyThreshold": 0}}))?)
        .await?;
    site.runs_to("Succeeded").await?;
    site.wait_for_events(&[
        "Starting canary analysis",
        "Advance {} canary weight 50",
        "Promotion completed!",
    ])
    .await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &host).await?);
    site.rests_on("v2").await
}
