//! Damage to the operator, and to what it made.

use anyhow::Result;
use serde_json::json;
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{App, PRIMARY, WEB},
    site::Status,
    wait,
};

use crate::runner::ensure_eq;

pub async fn a_deleted_primary_is_rebuilt_as_promoted(site: &mut Site) -> Result<()> {
    rest_after_a_failure(site).await?;
    primary_comes_back_as_promoted(site).await
}

pub async fn a_deleted_history_is_made_up_for_by_the_targets_replica_sets(site: &mut Site) -> Result<()> {
    rest_after_a_failure(site).await?;
    site.api.delete_all(kind::REVISION).await?;
    primary_comes_back_as_promoted(site).await
}

async fn rest_after_a_failure(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    site.initialized(json!({"analysis": {"threshold": 1}})).await?;
    site.release(&App::version("v2").errors(50)).await?;
    site.runs_to("Failed").await?;
    site.rests_on("v1").await?;
    // The operator is restarted, to show that the rebuild needs no local state.
    site.operator.kill().await?;
    site.verify().await?;
    site.traffic.clear();
    site.operator.start().await
}

async fn primary_comes_back_as_promoted(site: &mut Site) -> Result<()> {
    let old = site.api.get(kind::DEPLOYMENT, PRIMARY).await?;
    site.api.delete(kind::DEPLOYMENT, PRIMARY).await?;
    let new = wait::until_some("a new primary with 4 pods", async || {
        let new = site.api.get(kind::DEPLOYMENT, PRIMARY).await?;
        let rebuilt = new["metadata"]["uid"] != old["metadata"]["uid"];
        Ok((rebuilt && new["status"]["availableReplicas"] == 4).then_some(new))
    })
    .await?;
    ensure_eq!(new["spec"]["template"]["spec"], old["spec"]["template"]["spec"]);
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1"]);
    Ok(())
}

pub async fn drifted_routes_and_services_are_repaired(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"interval": "10m"}})).await?;
    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;

    let even = [PRIMARY, "web-canary"].map(|name| json!({"name": name, "port": 80, "weight": 50}));
    for (kind, drift) in [
        (kind::ROUTE, json!({"spec": {"weighted": {"services": even}}})),
        (kind::SERVICE, json!({"spec": {"selector": {"app": WEB}}})),
    ] {
        let before = site.api.get(kind, WEB).await?;
        site.api.patch(kind, WEB, drift).await?;
        wait::until(&format!("the {} to be repaired", kind.1), async || {
            Ok(site.api.get(kind, WEB).await?["spec"] == before["spec"])
        })
        .await?;
    }
    ensure_eq!(site.timeline()?.shares(), [0, 20, 50, 20]);
    // The wanted weight comes from the status, never from the route.
    ensure_eq!(site.statuses(WEB)?.iter().map(Status::weight).max(), Some(20));
    Ok(())
}
