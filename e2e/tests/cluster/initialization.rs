//! Adding a Canary to an app that is serving.

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{self, App, PRIMARY, WEB},
    node::PodFault,
    site::DenyPolicy,
    timeline::Moment,
};
use serin_promises::Side;

use crate::runner::ensure_eq;

pub async fn traffic_moves_only_to_a_ready_primary(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.deploy(&App::version("v1").startup_ms(1500)).await?;
    let slow = site.inject_fault(PRIMARY, "v1", PodFault::Unready);
    site.apply(&fixtures::canary(json!({}))?).await?;
    site.phase("Initializing").await?;
    site.until("the primary", |state| state.stable.wanted == 4).await?;
    site.serve_for(3).await?;
    ensure_eq!(
        site.api.get(kind::SERVICE, WEB).await?["spec"]["selector"],
        json!({"app": WEB})
    );
    drop(slow);

    let status = site.finish_initialization().await?;
    ensure!(status.is("Promoted") && !status.is("Blocked"));
    site.rests_on("v1").await?;
    site.wait_for_events(&["Initialization done! {}"]).await?;
    for moment in &site.timeline()?.moments {
        let Moment { state, .. } = moment;
        let short = |side| state.has_traffic(side) && state.pods(side).ready < 4;
        let managed = state.stable.wanted > 0;
        ensure!(
            !(managed && (short(Side::Stable) || short(Side::Candidate))),
            "{moment}"
        );
        let moved = state.routed == Some(0) && state.service == Some(Side::Stable);
        ensure!(!managed || state.candidate.wanted == 4 || moved, "too early: {moment}");
    }

    for (service, app) in [(WEB, PRIMARY), (PRIMARY, PRIMARY), ("web-canary", WEB)] {
        let selector = &site.api.get(kind::SERVICE, service).await?["spec"]["selector"];
        ensure_eq!(*selector, json!({"app": app}));
    }
    for (kind, name) in [
        (kind::DEPLOYMENT, PRIMARY),
        (kind::SERVICE, PRIMARY),
        (kind::ROUTE, WEB),
    ] {
        let object = site.api.get(kind, name).await?;
        ensure_eq!(object["metadata"]["labels"]["serin.dev/canary"], WEB);
    }
    let users_own = site.api.get(kind::SERVICE, WEB).await?;
    let claims = [
        &users_own["metadata"]["ownerReferences"],
        &users_own["metadata"]["labels"]["serin.dev/canary"],
    ];
    ensure!(
        claims.iter().all(|claim| claim.is_null()),
        "the user's Service was seized"
    );
    Ok(())
}

pub async fn a_refused_service_write_leaves_the_target_up(site: &mut Site) -> Result<()> {
    a_denial_leaves_the_target_up(site, "services", WEB).await
}

pub async fn a_refused_route_write_leaves_the_target_up(site: &mut Site) -> Result<()> {
    a_denial_leaves_the_target_up(site, "traefikservices", WEB).await
}

pub async fn no_route_leads_to_a_refused_service(site: &mut Site) -> Result<()> {
    a_denial_leaves_the_target_up(site, "services", PRIMARY).await?;
    let timeline = site.timeline()?;
    let mut before = timeline
        .moments
        .iter()
        .take_while(|it| !it.write.is("services", PRIMARY));
    ensure!(
        before.all(|it| it.state.routed.is_none()),
        "the route came before its Service"
    );
    Ok(())
}

async fn a_denial_leaves_the_target_up(site: &mut Site, resource: &str, name: &str) -> Result<()> {
    site.operator.start().await?;
    site.deploy(&App::version("v1")).await?;
    let policy = site.deny_writes(resource, name).await?;
    site.apply(&fixtures::canary(json!({}))?).await?;
    site.status("the denial in the status", |it| {
        it.message().contains(DenyPolicy::MESSAGE)
    })
    .await?;
    site.serve_for(3).await?;
    let timeline = site.timeline()?;
    let mut managed = timeline.moments.iter().filter(|it| it.state.stable.wanted > 0);
    ensure!(managed.all(|it| it.state.candidate.ready == 4), "the target lost pods");
    ensure!(
        site.statuses(WEB)?.iter().all(|it| !it.is("Promoted")),
        "it claimed to be done"
    );

    // A denial need not be retried until something changes.
    policy.remove().await?;
    site.apply(&fixtures::canary(json!({"progressDeadlineSeconds": 90}))?)
        .await?;
    site.finish_initialization().await?;
    site.rests_on("v1").await
}
