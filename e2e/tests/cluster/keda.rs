//! Releases under a ScaledObject, with the harness standing in for KEDA.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    autoscaling::{Demand, KEDA_PAUSE},
    fixtures::{self, App, PRIMARY, WEB, merge},
};

use crate::{
    autoscalers::{candidate_sizes, never_overloaded, since},
    runner::ensure_eq,
};

fn scaled_object(min: u32) -> Value {
    let query = r#"sum(rate(requests{service="web-canary"}[1m])) + sum(queued{app="web"})"#;
    json!({
        "apiVersion": kind::SCALED_OBJECT.0,
        "kind": kind::SCALED_OBJECT.1,
        "metadata": {"name": WEB},
        "spec": {
            "scaleTargetRef": {"name": WEB},
            "minReplicaCount": min,
            "maxReplicaCount": 8,
            "advanced": {"scalingModifiers": {"formula": "work / 2", "target": "10"}},
            "triggers": [{"type": "prometheus", "name": "work", "metadata": {"query": query}}],
        },
    })
}

/// v1, initialized under a load that needs 4 pods. Also returns the ScaledObject as the user left it.
async fn initialized(site: &mut Site, min: u32, analysis: Value) -> Result<(Demand, Value)> {
    let users = site.api.apply(&scaled_object(min)).await?;
    let demand = Demand::through_keda(&site.api, 4);
    let reference = json!({"apiVersion": kind::SCALED_OBJECT.0, "kind": kind::SCALED_OBJECT.1, "name": WEB});
    site.operator.start().await?;
    site.deploy(&App::version("v1")).await?;
    site.apply(&fixtures::canary(
        json!({"autoscalerRef": reference, "analysis": analysis}),
    )?)
    .await?;
    site.finish_initialization().await?;
    Ok((demand, users))
}

fn pause(scaler: &Value) -> Option<&str> {
    scaler["metadata"]["annotations"][KEDA_PAUSE].as_str()
}

/// Waits for the user's ScaledObject to be paused, and otherwise as written. Returns the primary's.
async fn at_rest(site: &Site, users: &Value) -> Result<Value> {
    let mut spec = users["spec"].clone();
    let rests = |it: &Value| pause(it) == Some("0") && it["spec"] == spec;
    site.api
        .wait_for(kind::SCALED_OBJECT, WEB, "to be paused and as written", rests)
        .await?;
    merge(&mut spec, json!({"scaleTargetRef": {"name": PRIMARY}}));
    spec["triggers"][0]["metadata"]["query"] =
        r#"sum(rate(requests{service="web-primary"}[1m])) + sum(queued{app="web-primary"})"#.into();
    let copy = site
        .api
        .wait_for(kind::SCALED_OBJECT, PRIMARY, "to be a whole copy", |it| {
            it["spec"] == spec
        })
        .await?;
    ensure_eq!(pause(&copy), None);
    Ok(copy)
}

pub async fn the_targets_scaler_runs_only_in_a_release_and_the_primarys_always(site: &mut Site) -> Result<()> {
    let (_demand, users) = initialized(site, 2, json!({"interval": "10m", "stepWeight": 60})).await?;
    let old = at_rest(site, &users).await?;
    site.api.delete(kind::SCALED_OBJECT, PRIMARY).await?;
    ensure!(
        at_rest(site, &users).await?["metadata"]["uid"] != old["metadata"]["uid"],
        "it was not made again"
    );
    ensure!(
        site.operator.output().contains("web-primary queries sum(rate("),
        "the rewritten query was not logged"
    );

    let release = site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;
    for (name, minimum) in [(WEB, 3), (PRIMARY, 4)] {
        let scaler = site.api.get(kind::SCALED_OBJECT, name).await?;
        ensure_eq!(
            (pause(&scaler), &scaler["spec"]["minReplicaCount"]),
            (None, &json!(minimum))
        );
        ensure_eq!(scaler["spec"]["advanced"], users["spec"]["advanced"]);
    }
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"analysis": {"interval": "2s"}}}))
        .await?;
    site.ends_in("Succeeded").await?;
    at_rest(site, &users).await?;
    site.rests_on("v2").await?;
    ensure_eq!(candidate_sizes(site, &release)?, [0, 2, 3, 0]);
    ensure!(
        since(&site.timeline()?, &old).all(|it| it.state.stable.wanted >= 2),
        "the primary fell below 2 pods"
    );
    never_overloaded(site, &release, 4)
}

pub async fn a_primary_that_is_scaled_to_zero_can_be_released(site: &mut Site) -> Result<()> {
    let (demand, users) = initialized(site, 0, json!({"stepWeight": 60, "metrics": []})).await?;
    // KEDA is about to stop the last pod, so the traffic is verified and stopped first.
    site.verify().await?;
    site.traffic.clear();
    demand.set(0);
    site.until("KEDA to stop the primary", |state| {
        (state.stable.wanted, state.stable.ready) == (0, 0)
    })
    .await?;

    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    at_rest(site, &users).await?;
    site.until("both sides to be idle", |state| {
        (state.stable.wanted, state.candidate.wanted) == (0, 0)
    })
    .await?;
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1", "demo:v2"]);
    ensure!(
        site.statuses(WEB)?.iter().all(|it| !it.is("Blocked")),
        "an idle primary counted as an obstacle"
    );
    let mut warnings: Vec<_> = site
        .events()
        .await?
        .into_iter()
        .filter(|event| event["type"] == "Warning")
        .collect();
    // This Canary has no metrics.
    let is_unchecked = |event: &Value| text(&event["message"]).starts_with("The release is unchecked");
    ensure!(
        warnings.iter().any(is_unchecked),
        "no Event says that the release is unchecked"
    );
    warnings.retain(|event| !is_unchecked(event));
    ensure_eq!(
        warnings.iter().map(|event| &event["message"]).collect::<Vec<_>>(),
        Vec::<&Value>::new()
    );
    Ok(())
}
