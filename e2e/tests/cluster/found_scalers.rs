//! Autoscalers that no Canary names, and what the primary's copy of one measures.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    autoscaling::{KEDA_PAUSE, hpa},
    fixtures::{self, App, PRIMARY, WEB},
};

use crate::{autoscalers::bounds, runner::ensure_eq};

const CONDITION: &str = "PrimaryAutoscaled";

fn named(name: &str, mut object: Value) -> Value {
    object["metadata"]["name"] = name.into();
    object
}

/// A target of two pods, and a Canary that names no autoscaler.
async fn start_with_sample(site: &mut Site) -> Result<()> {
    let mut target = fixtures::deployment(&App::version("v1"), site.strategy)?;
    target["spec"]["replicas"] = 2.into();
    site.api.apply(&target).await?;
    site.operator.start().await?;
    site.apply(&fixtures::one_step(json!({"skipAnalysis": true}))?)
        .await
        .map(drop)
}

async fn is_refused_with_nothing_made(site: &mut Site, words: &str) -> Result<()> {
    site.status(words, |it| it.blocked_by(words)).await?;
    for (kind, name) in [
        (kind::DEPLOYMENT, PRIMARY),
        (kind::SERVICE, WEB),
        (kind::SERVICE, PRIMARY),
    ] {
        ensure!(site.api.get(kind, name).await?.is_null(), "{} {name} was made", kind.1);
    }
    Ok(())
}

/// Waits until the condition's message includes `words`, or, if that is empty, until the condition is gone.
async fn advises(site: &Site, words: &str) -> Result<()> {
    let says = |canary: &Value| match items(&canary["status"]["conditions"])
        .iter()
        .find(|it| it["type"] == CONDITION)
    {
        Some(condition) => !words.is_empty() && text(&condition["message"]).contains(words),
        None => words.is_empty(),
    };
    site.api
        .wait_for(kind::CANARY, WEB, &format!("to advise {words:?}"), says)
        .await
        .map(drop)
}

async fn primary_has_no_scaler(site: &Site, kind: Kind<'_>) -> Result<()> {
    site.api
        .wait_for(kind, PRIMARY, "to be gone", Value::is_null)
        .await
        .map(drop)
}

pub async fn the_targets_hpa_is_copied_unasked_and_measures_the_primary(site: &mut Site) -> Result<()> {
    let mut users = hpa(2, 4);
    let described = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": WEB});
    let object =
        json!({"describedObject": described, "metric": {"name": "load"}, "target": {"type": "Value", "value": "9"}});
    users["spec"]["metrics"] = json!([{"type": "Object", "object": object}]);
    site.api.apply(&users).await?;
    site.api.apply(&named("second", hpa(2, 4))).await?;
    start_with_sample(site).await?;
    is_refused_with_nothing_made(site, "spec.autoscalerRef: must name one of").await?;
    site.api.delete(kind::HPA, "second").await?;
    site.phase("Initialized").await?;
    let copy = site
        .api
        .wait_for(kind::HPA, PRIMARY, "to be made", |it| bounds(it) == [2, 4])
        .await?;
    ensure_eq!(copy["spec"]["metrics"][0]["object"]["describedObject"]["name"], PRIMARY);

    site.api.delete(kind::HPA, WEB).await?;
    primary_has_no_scaler(site, kind::HPA).await?;
    site.api.apply(&hpa(1, 5)).await?;
    site.api
        .wait_for(kind::HPA, PRIMARY, "to be made for one that came later", |it| {
            bounds(it) == [1, 5]
        })
        .await?;

    // As a restore leaves it: the status does not name the autoscaler, and its copy has no owner.
    let without_scaler = json!({"release": {"scaler": null, "followsScalers": null}});
    site.operator.terminate().await?;
    site.api.patch_status(kind::CANARY, WEB, without_scaler.clone()).await?;
    site.api
        .patch(
            kind::HPA,
            PRIMARY,
            json!({"metadata": {"labels": null, "ownerReferences": null}}),
        )
        .await?;
    site.operator.start().await?;
    site.api
        .wait_for(kind::CANARY, WEB, "to know its copy", |it| {
            it["status"]["release"]["scaler"]["name"] == WEB
        })
        .await?;

    // As serin's first version left it: a primary that has run beside the target's autoscaler, and has none.
    site.operator.terminate().await?;
    site.api.patch_status(kind::CANARY, WEB, without_scaler).await?;
    site.api.delete(kind::HPA, PRIMARY).await?;
    site.operator.start().await?;
    advises(site, "spec.autoscalerRef: set it to HorizontalPodAutoscaler web").await?;
    primary_has_no_scaler(site, kind::HPA).await?;
    // That autoscaler may have set the target's size, so that size must not be copied to the primary.
    site.patch(kind::DEPLOYMENT, json!({"spec": {"replicas": 3}})).await?;
    site.status("the target's pods to be noticed", |it| {
        it.message().contains("idle target has pods")
    })
    .await?;
    ensure_eq!(site.api.get(kind::DEPLOYMENT, PRIMARY).await?["spec"]["replicas"], 2);
    site.api.apply(&hpa(2, 5)).await?;
    site.api
        .wait_for(kind::HPA, PRIMARY, "to be made once it can take no pod", |it| {
            bounds(it) == [2, 5]
        })
        .await?;
    advises(site, "").await?;
    ensure!(
        site.statuses(WEB)?.iter().all(|it| it.phase().starts_with("Initializ")),
        "a release started"
    );
    Ok(())
}

pub async fn a_scaled_object_is_found_by_its_hpa_and_never_guessed_at(site: &mut Site) -> Result<()> {
    let triggers = |query: &str, url: &str| {
        json!([
            {"type": "prometheus", "name": "load", "metadata": {"query": query}},
            {"type": "metrics-api", "metadata": {"url": url}},
            {"type": "rabbitmq", "metadata": {"queueName": WEB}},
        ])
    };
    let (unclear, url) = (r#"web_load{component="web"}"#, "http://web-canary/load");
    let spec = json!({"scaleTargetRef": {"name": WEB}, "minReplicaCount": 2, "triggers": triggers(unclear, url)});
    let scaler = json!({"apiVersion": kind::SCALED_OBJECT.0, "kind": kind::SCALED_OBJECT.1, "spec": spec});
    let scaler = site.api.apply(&named(WEB, scaler)).await?;
    let mut kedas = named("keda-hpa-web", hpa(2, 100));
    kedas["metadata"]["ownerReferences"] = json!([{"apiVersion": scaler["apiVersion"], "kind": scaler["kind"], "name": WEB, "uid": scaler["metadata"]["uid"]}]);
    site.api.apply(&kedas).await?;
    start_with_sample(site).await?;
    is_refused_with_nothing_made(site, r#"primaryScalerQueries["load"]"#).await?;

    let edit = |query| json!({"spec": {"triggers": triggers(query, url)}});
    site.patch(
        kind::SCALED_OBJECT,
        edit(r#"web_load{deployment="web",namespace="web"}"#),
    )
    .await?;
    site.phase("Initialized").await?;
    let measured = triggers(
        r#"web_load{deployment="web-primary",namespace="web"}"#,
        "http://web-primary/load",
    );
    site.api
        .wait_for(kind::SCALED_OBJECT, PRIMARY, "to measure the primary", |it| {
            it["spec"]["triggers"] == measured
        })
        .await?;
    site.api
        .wait_for(kind::SCALED_OBJECT, WEB, "to be paused", |it| {
            it["metadata"]["annotations"][KEDA_PAUSE] == "0"
        })
        .await?;
    // KEDA deletes the HPA of a paused ScaledObject.
    site.api.delete(kind::HPA, "keda-hpa-web").await?;

    site.patch(kind::SCALED_OBJECT, edit(unclear)).await?;
    advises(site, r#"primaryScalerQueries["load"]"#).await?;
    site.wait_for_events(&["primaryScalerQueries"]).await?;
    site.release(&App::version("v2")).await?;
    ensure!(
        !site.phase("Succeeded").await?.is("Blocked"),
        "an unclear query blocks a running Canary"
    );
    ensure_eq!(
        site.api.get(kind::SCALED_OBJECT, PRIMARY).await?["spec"]["triggers"],
        measured
    );

    let given = json!({"triggers[load].metadata.query": "own"});
    let reference =
        json!({"apiVersion": scaler["apiVersion"], "kind": scaler["kind"], "name": WEB, "primaryScalerFields": given});
    site.patch(kind::CANARY, json!({"spec": {"autoscalerRef": reference}}))
        .await?;
    let is_given = |it: &Value| it["spec"]["triggers"][0]["metadata"]["query"] == "own";
    site.api
        .wait_for(kind::SCALED_OBJECT, PRIMARY, "to have the given query", is_given)
        .await?;
    advises(site, "").await
}
