//! Taking an operator to each stop point, and recording what it has stored.

use anyhow::Result;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    autoscaling::hpa,
    config,
    fixtures::{self, App, PRIMARY, SHOP, WEB, merge},
    receiver::{Receiver, Reply},
    recording::stored,
};

use super::{API, CHECK, LAST_GATE, STEP_GATE, StopPoint, app, start_operator};
use crate::autoscalers::with_hpa;

pub async fn record(site: &mut Site, release: &str, stop_point: StopPoint) -> Result<()> {
    // A site of its own, which is not verified: an earlier release need not keep today's promises.
    let mut site = Site::open(&site.cluster, &format!("{}-earlier", site.name)).await?;
    let hooks = Receiver::start().await?;
    start_operator(&mut site).await?;
    let _fault = (stop_point == StopPoint::MidPromotion).then(|| stop_point.keep_waiting(&site, &hooks));
    match stop_point {
        StopPoint::InAGroup => release_group(&site, &hooks).await?,
        StopPoint::StatefulSet => release_stateful_set(&mut site, &hooks).await?,
        _ => release_deployment(&mut site, &hooks, stop_point).await?,
    }
    site.operator.terminate().await?;
    stored::save(&site, release, stop_point.name(), &hooks).await?;
    site.close().await
}

fn analysis(hooks: &Receiver, weights: &[u8]) -> Value {
    let webhooks = hooks.hooks(&[CHECK, STEP_GATE, LAST_GATE]);
    json!({"interval": "2s", "threshold": 1, "stepWeights": weights, "webhooks": webhooks})
}

/// Closes the gate for the next step, and waits until the release stands at it.
async fn stop_at_step(site: &mut Site, hooks: &Receiver, weight: u64) -> Result<()> {
    site.status("the first step", |it| it.weight() == weight).await?;
    hooks.set(STEP_GATE, Reply::No);
    site.status("the gate", |it| {
        it.weight() == weight && it.message().contains(STEP_GATE)
    })
    .await
    .map(drop)
}

/// The user's objects. The selector has a label that is not among serin's `--selector-labels`, and the Service a port
/// that the Canary lacks.
fn manifests(stop_point: StopPoint) -> Result<Vec<Value>> {
    let labels = json!({"app": WEB, "tier": "front"});
    let mut deployment = fixtures::deployment(&app("v1"), Default::default())?;
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    merge(
        &mut deployment,
        json!({"metadata": {"annotations": {"example.com/team": "shop"}}, "spec": spec}),
    );
    let mut service = fixtures::service()?;
    let ports = json!([service["spec"]["ports"][0], {"name": "metrics", "port": 9100, "targetPort": 9100}]);
    merge(&mut service["spec"], json!({"selector": labels, "ports": ports}));

    let mut objects = vec![
        config::config_map("settings", "mode", "a"),
        config::secret("token", "TOKEN", "1"),
        deployment,
        service,
    ];
    if matches!(stop_point, StopPoint::AtRest | StopPoint::MidRelease) {
        objects.push(hpa(2, 12));
    }
    if stop_point == StopPoint::AtRest {
        let object =
            |version, kind, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": WEB}, "spec": spec});
        let pods = json!({"matchLabels": labels});
        objects.push(object(
            "policy/v1",
            "PodDisruptionBudget",
            json!({"selector": pods, "minAvailable": 2}),
        ));
        let policy = json!({"podSelector": pods, "ingress": [{"ports": [{"port": 9898}]}]});
        objects.push(object("networking.k8s.io/v1", "NetworkPolicy", policy));
    }
    Ok(objects)
}

async fn release_deployment(site: &mut Site, hooks: &Receiver, stop_point: StopPoint) -> Result<()> {
    let mut canary = fixtures::canary(json!({"revertOnDeletion": (stop_point == StopPoint::AtRest).then_some(true)}))?;
    canary["spec"]["analysis"] = analysis(
        hooks,
        if stop_point == StopPoint::MidRelease {
            &[20, 40, 60]
        } else {
            &[20]
        },
    );
    for object in manifests(stop_point)? {
        site.api.apply(&object).await?;
        if object["kind"] == kind::HPA.1 {
            canary["spec"] = with_hpa(canary["spec"].take());
        }
    }
    site.until("the app's pods", |state| state.candidate.ready == 4).await?;
    site.apply(&canary).await?;
    site.phase("Initialized").await?;

    // With the operator stopped, the new config and the new template make one revision.
    site.operator.terminate().await?;
    site.api.apply(&config::config_map("settings", "mode", "b")).await?;
    site.release(&app("v2")).await?;
    hooks.set(
        CHECK,
        if stop_point == StopPoint::Failed {
            Reply::No
        } else {
            Reply::Yes
        },
    );
    site.operator.start().await?;
    match stop_point {
        StopPoint::AtRest => drop(site.runs_to("Succeeded").await?),
        StopPoint::Failed => drop(site.runs_to("Failed").await?),
        StopPoint::MidRelease => return stop_at_step(site, hooks, 20).await,
        _ => {
            site.phase("Promoting").await?;
            let has_stuck = |it: &Value| it["status"]["updatedReplicas"] == 2;
            site.api
                .wait_for(kind::DEPLOYMENT, PRIMARY, "to be half updated", has_stuck)
                .await?;
            return site
                .says(kind::CANARY, WEB, "the primary's pods to be ready")
                .await
                .map(drop);
        }
    }
    let is_settled = |it: &Value| it["status"]["release"]["state"]["owed"].is_null();
    site.api
        .wait_for(kind::CANARY, WEB, "to owe nothing", is_settled)
        .await
        .map(drop)
}

async fn release_group(site: &Site, hooks: &Receiver) -> Result<()> {
    StopPoint::InAGroup.keep_waiting(site, hooks);
    let judged = json!({"analysis": {"webhooks": hooks.hooks(&[CHECK, LAST_GATE])}});
    site.add_neighbour(API, fixtures::one_step(json!({}))?).await?;
    site.add_neighbour(WEB, fixtures::one_step(judged)?).await?;
    for member in [API, WEB] {
        site.neighbour_is(member, "Initialized").await?;
    }
    site.api.apply(&fixtures::rollout(json!({}))?).await?;
    site.says(kind::ROLLOUT, SHOP, "Waiting for a member to change").await?;
    for member in [API, WEB] {
        site.release_neighbour(member).await?;
    }
    site.neighbour_is(WEB, "WaitingPromotion").await?;
    site.says(kind::ROLLOUT, SHOP, "for web to pass").await.map(drop)
}

async fn release_stateful_set(site: &mut Site, hooks: &Receiver) -> Result<()> {
    crate::webhook::until_it_denies(site).await?;
    let [set, mut canary] = fixtures::stateful_set(&App::version("v1"))?;
    canary["spec"]["analysis"] = analysis(hooks, &[25, 50]);
    site.api.apply(&set).await?;
    site.has_pods(&[("v1", 4)]).await?;
    site.apply(&canary).await?;
    site.phase("Initialized").await?;
    site.apply(&fixtures::stateful_set(&App::version("v2"))?[0]).await?;
    stop_at_step(site, hooks, 25).await
}
