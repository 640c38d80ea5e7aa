//! Edits to the target, at awkward times.

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use serde_json::json;
use serin_e2e::{
    Site,
    api::{kind, resource_version, text},
    fixtures::{self, App, PRIMARY, WEB},
    node::PodFault,
    timeline::image,
};

use crate::runner::ensure_eq;

pub async fn a_newer_version_restarts_the_release(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 30}})).await?;
    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;
    site.release(&App::version("v3")).await?;
    site.ends_in("Succeeded").await?;

    let timeline = site.timeline()?;
    ensure_eq!(timeline.primary_images(), ["demo:v1", "demo:v3"]);
    let on_v3 = timeline
        .moments
        .iter()
        .filter(|it| image(&it.state.candidate) == Some("demo:v3"));
    let mut shares: Vec<_> = on_v3.filter_map(|it| it.state.routed).collect();
    shares.dedup();
    ensure!(shares.starts_with(&[0, 30, 60]), "v3 got the shares {shares:?}");
    site.wait_for_events(&["New revision detected! Restarting analysis for {}"])
        .await?;
    site.rests_on("v3").await
}

pub async fn a_revert_ends_the_release(site: &mut Site) -> Result<()> {
    let before = site.initialized(json!({"analysis": {"interval": "10m"}})).await?;
    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;
    site.release(&App::version("v1")).await?;
    let end = site.ends_in("Succeeded").await?;
    ensure_eq!(end.field("lastPromotedSpec"), before.field("lastPromotedSpec"));
    site.rests_on("v1").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 20, 0]);
    ensure_eq!(
        site.api.get(kind::DEPLOYMENT, PRIMARY).await?["metadata"]["generation"],
        1
    );
    Ok(())
}

pub async fn an_edit_during_promotion_waits_its_turn(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60}})).await?;
    let slow = site.inject_fault(PRIMARY, "v2", PodFault::Unready);
    site.release(&App::version("v2")).await?;
    let v2 = site.phase("Promoting").await?.field("lastAppliedSpec").clone();
    site.release(&App::version("v3")).await?;
    site.serve_for(2).await?;
    let mut answers = site
        .user_traffic()?
        .requests()
        .into_iter()
        .flat_map(|sent| sent.outcome);
    ensure!(
        answers.all(|answer| answer.version != "v3"),
        "users met v3 before its turn"
    );
    drop(slow);

    // A `Succeeded` for v2 would end the wait of whoever applied v3, so the next one must be v3's.
    site.status("v2 to be on record as promoted", |it| {
        *it.field("lastPromotedSpec") == v2
    })
    .await?;
    let end = site.ends_in("Succeeded").await?;
    ensure!(*end.field("lastPromotedSpec") != v2, "v2's success passed for v3's");
    let mut successes = site.statuses(WEB)?.into_iter().filter(|it| it.phase() == "Succeeded");
    ensure_eq!(
        successes.next().map(|it| it.0.resource_version),
        Some(end.0.resource_version)
    );
    site.wait_for_events(&["Promotion completed!", "New revision detected!", "Promotion completed!"])
        .await?;
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1", "demo:v2", "demo:v3"]);
    site.rests_on("v3").await
}

pub async fn a_change_is_acted_on_at_once_whatever_the_interval(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"interval": "10m"}})).await?;
    site.rests_on("v1").await?;
    let edit = resource_version(&site.release(&App::version("v2")).await?);
    site.until("the target to be scaled up", |state| state.candidate.wanted == 4)
        .await?;

    let timeline = site.timeline()?;
    let mut since = timeline
        .moments
        .iter()
        .skip_while(|it| it.write.resource_version < edit);
    let edited = since.next().context("the edit is not in the audit log")?.write.at;
    let acted = since
        .find(|it| it.state.candidate.wanted == 4)
        .context("no scale-up")?
        .write
        .at;
    let took = acted.duration_since(edited);
    ensure!(took < SignedDuration::from_secs(1), "it took {took:#}");
    Ok(())
}

pub async fn reapplied_replicas_are_harmless(site: &mut Site) -> Result<()> {
    site.initialized(json!({})).await?;
    site.rests_on("v1").await?;
    let primary = site.api.get(kind::DEPLOYMENT, PRIMARY).await?;
    let (calls, requests) = (site.operator_calls()?.len(), site.user_traffic()?.requests().len());

    let in_git = fixtures::deployment(&App::version("v1"), site.strategy)?;
    for _ in 0..3 {
        site.apply(&in_git).await?;
        site.until("the target's pods", |state| state.candidate.ready == 4)
            .await?;
        site.serve_for(1).await?;
    }
    site.wait_for_events(&["contested"]).await?;

    let events = site.events().await?;
    let said: Vec<_> = events
        .iter()
        .filter(|it| text(&it["message"]).contains("contested"))
        .collect();
    ensure_eq!(said.len(), 1);
    ensure_eq!(said[0]["type"], "Warning");
    ensure!(said[0]["count"].as_u64().unwrap_or(1) == 1 && text(&said[0]["message"]).contains("replicas"));
    let since = site.operator_calls()?.split_off(calls);
    let fought = since
        .iter()
        .find(|call| call.is_write() && call.resource == "deployments");
    ensure!(fought.is_none(), "the operator fought back: {fought:?}");
    ensure!(site.statuses(WEB)?.iter().all(|it| it.phase().starts_with("Initializ")));
    ensure_eq!(site.api.get(kind::DEPLOYMENT, PRIMARY).await?["spec"], primary["spec"]);
    let mut answers = site
        .user_traffic()?
        .requests()
        .into_iter()
        .skip(requests)
        .flat_map(|it| it.outcome);
    ensure!(
        answers.all(|answer| answer.from_primary),
        "the target's pods got traffic"
    );
    Ok(())
}
