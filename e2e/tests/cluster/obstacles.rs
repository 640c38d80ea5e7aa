//! Things that are missing or wrong, each of which must be named and harm nothing else.

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{self, App, PRIMARY, WEB},
    wait,
};

use crate::runner::ensure_eq;

pub async fn a_late_target_is_waited_for(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.apply(&fixtures::canary(json!({"analysis": {"interval": "10m"}}))?)
        .await?;
    site.status("the target to be missed", |it| {
        it.blocked_by(WEB) && it.blocked_by("Deployment")
    })
    .await?;
    // No Service either: the operator has to make it.
    site.apply(&fixtures::deployment(&App::version("v1"), site.strategy)?)
        .await?;
    ensure!(!site.finish_initialization().await?.is("Blocked"));
    site.rests_on("v1").await
}

pub async fn a_port_that_cannot_exist_is_named(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.deploy(&App::version("v1")).await?;
    site.apply(&fixtures::canary(json!({"service": {"targetPort": 70_000}}))?)
        .await?;
    site.status("the port to be refused", |it| it.blocked_by("service.targetPort"))
        .await?;
    site.wait_for_events(&["service.targetPort"]).await?;
    ensure!(site.api.get(kind::DEPLOYMENT, PRIMARY).await?.is_null());
    ensure_eq!(site.api.get(kind::DEPLOYMENT, WEB).await?["metadata"]["generation"], 1);

    site.apply(&fixtures::canary(json!({}))?).await?;
    ensure!(!site.finish_initialization().await?.is("Blocked"));
    site.rests_on("v1").await
}

pub async fn an_unreachable_prometheus_is_named(site: &mut Site) -> Result<()> {
    // Nothing in the sandbox listens there.
    site.initialized(json!({"metricsServer": "http://127.0.0.1:9"})).await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Failed").await?.says(&["Prometheus"])?;
    site.wait_for_events(&["Prometheus query failed"]).await?;
    ensure_eq!(site.timeline()?.shares(), [0, 20, 0]);
    site.rests_on("v1").await
}

pub async fn an_undecodable_canary_harms_no_other(site: &mut Site) -> Result<()> {
    let broken = |name: &str| {
        let spec = json!({"targetRef": {"name": name}, "analysis": {"stepWeight": 2.5}});
        let mut canary = fixtures::canary(spec)?;
        canary["metadata"]["name"] = name.into();
        anyhow::Ok(canary)
    };
    // One is met in the operator's first list, the other in its watch.
    site.api.apply(&broken("listed")?).await?;
    site.initialized(json!({"analysis": {"stepWeight": 60}})).await?;
    site.api.apply(&broken("watched")?).await?;
    for name in ["listed", "watched"] {
        wait::until(&format!("{name} to name its field"), async || {
            Ok(site
                .statuses(name)?
                .last()
                .is_some_and(|it| it.blocked_by("stepWeight")))
        })
        .await?;
    }
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    site.rests_on("v2").await
}

pub async fn an_invalid_edit_holds_a_release_without_traffic(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"interval": "10m"}})).await?;
    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;
    site.apply(&fixtures::canary(json!({"analysis": {"stepWeight": 0}}))?)
        .await?;
    site.status("the field to be named", |it| it.blocked_by("stepWeight"))
        .await?;
    site.until("the traffic to leave", |state| state.routed == Some(0))
        .await?;

    site.apply(&fixtures::canary(json!({"analysis": {"stepWeight": 60}}))?)
        .await?;
    ensure!(!site.ends_in("Succeeded").await?.is("Blocked"));
    site.rests_on("v2").await
}

pub async fn an_invalid_label_does_not_stop_a_rollback(site: &mut Site) -> Result<()> {
    site.initialized(json!({})).await?;
    site.release(&App::version("v2").errors(50)).await?;
    site.candidate_answers("v2").await?;
    site.apply(&fixtures::canary(
        json!({"service": {"apex": {"labels": {"team": "not a label!"}}}}),
    )?)
    .await?;
    site.ends_in("Failed").await?;
    site.rests_on("v1").await
}
