//! serin beside Argo CD's own diff and health code, with the settings of `config/argocd`.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use serin_e2e::{
    Site, api::kind, autoscaling::Demand, cluster::kubectl, fixtures::WEB, proxy::Interference, real::argocd::ArgoCd,
    sandbox::scratch, wait,
};

use super::manifests;
use crate::{
    applying::start_with_webhook,
    runner::{Skipped, Test, ensure_eq, tests},
};

pub fn table() -> Vec<Test> {
    use super::argocd;
    tests![argocd::it_stays_in_sync_and_is_healthy_only_with_a_verdict].into()
}

/// Argo CD syncs with kubectl's code, on the client by default.
async fn sync(site: &Site, manifests: &[Value]) -> Result<()> {
    let file = scratch(&format!("{}.manifests.json", site.name));
    fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string(),
    )?;
    let arguments = [
        "apply",
        "--field-manager=argocd-controller",
        "-n",
        &site.name,
        "-f",
        &file.to_string_lossy(),
    ];
    kubectl(&arguments).await.map(drop)
}

/// Waits until the objects that are not healthy are these, and none is out of sync.
async fn settles_on(argo: &ArgoCd, manifests: &[Value], unhealthy: &[&str]) -> Result<()> {
    let mut last = None;
    let outcome = wait::until(
        &format!("Argo CD to find no difference, and {unhealthy:?}"),
        async || {
            let (differences, found) = last.insert((
                argo.differences(manifests, true).await?,
                argo.unhealthy(manifests).await?,
            ));
            Ok(differences.is_empty() && found == unhealthy)
        },
    )
    .await;
    outcome.with_context(|| format!("it last found {last:?}"))
}

/// A diff reads an object and then applies it as a dry run, so a status that is written in between shows as a
/// difference in that one diff.
async fn differs_in(argo: &ArgoCd, manifests: &[Value], server_side: bool, kinds: &[&str]) -> Result<()> {
    let mut last = Vec::new();
    let outcome = wait::until(&format!("Argo CD to find differences in {kinds:?}"), async || {
        last = argo.differences(manifests, server_side).await?;
        Ok(last.iter().map(|(kind, _)| kind).eq(kinds))
    })
    .await;
    outcome.with_context(|| format!("it last found {last:?}"))
}

pub async fn it_stays_in_sync_and_is_healthy_only_with_a_verdict(site: &mut Site) -> Result<()> {
    let argo = ArgoCd::find(site)?.context(Skipped("SERIN_ARGOCD_DRIVER is not set"))?;
    let proxy = site.operator.behind_proxy().await?;
    start_with_webhook(site).await?;
    let _demand = Demand::measured(&site.api, 2);
    let canary = manifests::canary(json!({"approvals": {"start": true, "promotion": true}}))?;
    let with_canary = |version| anyhow::Ok([manifests::app(site, version)?, vec![canary.clone()]].concat());
    let (v1, v2, v3) = (with_canary("v1")?, with_canary("v2")?, with_canary("v3")?);
    sync(site, &manifests::app(site, "v1")?).await?;
    manifests::serve(site).await?;
    sync(site, &v1).await?;
    site.phase("Initialized").await?;
    // Under an autoscaler, the manifest's replica count is noted only by its next apply.
    sync(site, &v1).await?;
    settles_on(&argo, &v1, &[]).await?;

    // An edit of a field that serin holds still counts as a difference.
    let mut resized = v1.clone();
    resized[1]["spec"]["replicas"] = 3.into();
    differs_in(&argo, &resized, true, &["Deployment"]).await?;

    proxy.set(Interference::DelayWritesTo("canaries"));
    sync(site, &v2).await?;
    site.api
        .wait_for(kind::DEPLOYMENT, WEB, "to be observed", is_observed)
        .await?;
    ensure_eq!(argo.unhealthy(&v2).await?, ["Deployment is Progressing"]);
    proxy.set(Interference::None);
    site.phase("Waiting").await?;
    settles_on(&argo, &v2, &["Canary is Progressing"]).await?;
    argo.run_action("approve", &canary).await?;

    site.phase("WaitingPromotion").await?;
    settles_on(&argo, &v2, &["Deployment is Progressing", "Canary is Progressing"]).await?;
    differs_in(&argo, &v2, false, &["Service", "HorizontalPodAutoscaler", "HTTPRoute"]).await?;
    let mut raised = v2.clone();
    raised[2]["spec"]["maxReplicas"] = 6.into();
    differs_in(&argo, &raised, true, &["HorizontalPodAutoscaler"]).await?;
    sync(site, &raised).await?;
    manifests::is_held(site).await?;
    argo.run_action("approve", &canary).await?;
    site.ends_in("Succeeded").await?;
    settles_on(&argo, &raised, &[]).await?;

    // serin's webhook is down with it, so the Service cannot be applied. Only the Deployment is synced.
    site.operator.kill().await?;
    sync(site, &v3[1..2]).await?;
    site.api
        .wait_for(kind::DEPLOYMENT, WEB, "to be observed", is_observed)
        .await?;
    ensure_eq!(argo.unhealthy(&v3).await?, ["Deployment is Progressing"]);
    site.operator.start().await?;
    site.phase("Waiting").await?;
    wait::until("the webhook to admit a sync", async || {
        Ok(sync(site, &v3).await.is_ok())
    })
    .await?;
    argo.run_action("abort", &canary).await?;
    site.ends_in("Failed").await?;
    settles_on(&argo, &v3, &["Canary is Degraded"]).await?;
    argo.run_action("retry", &canary).await?;
    site.phase("Waiting").await?;
    argo.run_action("promote", &canary).await?;
    site.ends_in("Succeeded").await?;
    settles_on(&argo, &v3, &[]).await
}

fn is_observed(workload: &Value) -> bool {
    workload["status"]["observedGeneration"] == workload["metadata"]["generation"]
}
