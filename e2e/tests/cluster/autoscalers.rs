//! Releases under the real HPA controller, with a load that follows the traffic.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind, resource_version, text},
    autoscaling::{DOWNSCALE_WINDOW, Demand, hpa},
    fixtures::{self, App, PRIMARY, WEB, merge},
    timeline::{Moment, Timeline},
};
use serin_promises::Side;

use crate::{promotion::blue_green, runner::ensure_eq};

/// `spec`, for a Canary whose target has the sample HPA.
pub fn with_hpa(mut spec: Value) -> Value {
    merge(
        &mut spec,
        json!({"autoscalerRef": {"apiVersion": kind::HPA.0, "kind": kind::HPA.1, "name": WEB}}),
    );
    spec
}

/// v1, initialized under an HPA of 2 to 12 pods and a load that needs `pods`.
async fn initialized_at(site: &mut Site, pods: u32, spec: Value) -> Result<Demand> {
    site.operator.start().await?;
    site.deploy(&App::version("v1")).await?;
    let demand = Demand::measured(&site.api, pods.into());
    site.api.apply(&hpa(2, 12)).await?;
    site.until("the HPA to follow the load", |state| state.candidate.ready == pods)
        .await?;
    site.apply(&fixtures::canary(with_hpa(spec))?).await?;
    site.finish_initialization().await?;
    users_hpa_rests(site).await?;
    Ok(demand)
}

/// Waits until the user's HPA has stopped scaling the idle target, and its stabilization window has passed.
pub async fn users_hpa_rests(site: &Site) -> Result<()> {
    site.api
        .wait_for(kind::HPA, WEB, "to find the target at zero", |it| {
            gives_reason(it, "ScalingDisabled")
        })
        .await?;
    site.serve_for(DOWNSCALE_WINDOW.as_secs().try_into()?).await
}

fn gives_reason(hpa: &Value, reason: &str) -> bool {
    items(&hpa["status"]["conditions"])
        .iter()
        .any(|it| it["reason"] == reason)
}

/// Waits for the primary to have all traffic on `pods`, and for both HPAs to be as the user wants them.
async fn rests_at(site: &Site, pods: u32, image: &str) -> Result<()> {
    site.until("the primary to have its pods and all traffic", |state| {
        (state.stable.ready, state.candidate.wanted, state.routed) == (pods, 0, Some(0))
    })
    .await?;
    ensure_eq!(site.timeline()?.primary_images().last(), Some(&image));
    site.api
        .wait_for(kind::HPA, PRIMARY, "to have the user's bounds", |it| {
            bounds(it) == [2, 12]
        })
        .await?;
    let users = site
        .api
        .wait_for(kind::HPA, WEB, "to have the user's bounds", |it| bounds(it) == [2, 12])
        .await?;
    ensure_eq!(users["metadata"]["annotations"], Value::Null);
    Ok(())
}

pub fn bounds(hpa: &Value) -> [u64; 2] {
    ["minReplicas", "maxReplicas"].map(|field| hpa["spec"][field].as_u64().unwrap_or(0))
}

/// The moments from the write that left `object` as it is.
pub fn since<'a>(timeline: &'a Timeline, object: &Value) -> impl Iterator<Item = &'a Moment> + use<'a> {
    let from = resource_version(object);
    timeline
        .moments
        .iter()
        .filter(move |it| it.write.resource_version >= from)
}

/// Fails if either side ever had more traffic than its ready pods can carry, when all of it needs `full`.
pub fn never_overloaded(site: &Site, release: &Value, full: u32) -> Result<()> {
    for moment in since(&site.timeline()?, release) {
        let carries = |side| u32::from(moment.state.share(side)) * full <= moment.state.pods(side).ready * 100;
        ensure!(
            carries(Side::Stable) && carries(Side::Candidate),
            "too few pods at {}: {moment}",
            moment.write.at
        );
    }
    Ok(())
}

/// The sizes that the target was given, in order.
pub fn candidate_sizes(site: &Site, release: &Value) -> Result<Vec<u32>> {
    let mut sizes: Vec<_> = since(&site.timeline()?, release)
        .map(|it| it.state.candidate.wanted)
        .collect();
    sizes.dedup();
    Ok(sizes)
}

pub async fn the_canary_grows_from_the_minimum_ahead_of_each_step(site: &mut Site) -> Result<()> {
    let _demand = initialized_at(
        site,
        10,
        json!({"analysis": {"stepWeights": [20, 50], "stepWeight": null}}),
    )
    .await?;
    let release = site.release(&App::version("v2").startup_ms(500)).await?;
    site.runs_to("Succeeded").await?;
    rests_at(site, 10, "demo:v2").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 20, 50, 0]);
    ensure_eq!(candidate_sizes(site, &release)?, [0, 2, 5, 0]);
    never_overloaded(site, &release, 10)
}

pub async fn blue_green_has_every_pod_before_the_switch(site: &mut Site) -> Result<()> {
    let _demand = initialized_at(site, 10, blue_green("traefik")).await?;
    let _load = site.preview().await?;
    let release = site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    rests_at(site, 10, "demo:v2").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 100, 0]);
    ensure_eq!(candidate_sizes(site, &release)?, [0, 2, 10, 0]);
    never_overloaded(site, &release, 10)
}

pub async fn a_rollback_does_not_flood_the_primary(site: &mut Site) -> Result<()> {
    let analysis = json!({"interval": "10m", "stepWeight": 60, "threshold": 1});
    let _demand = initialized_at(site, 10, json!({"analysis": analysis})).await?;
    let release = site.release(&App::version("v2").errors(50)).await?;
    site.candidate_answers("v2").await?;
    // The controller says so only once its downscale window has passed.
    site.api
        .wait_for(kind::HPA, PRIMARY, "to want fewer pods", |it| {
            gives_reason(it, "TooFewReplicas")
        })
        .await?;

    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"analysis": {"interval": "2s"}}}))
        .await?;
    site.ends_in("Failed").await?;
    rests_at(site, 10, "demo:v1").await?;
    // The HPA has its bounds back, and must not act on what it measured while the traffic was away.
    site.serve_for(2).await?;
    ensure_eq!(site.timeline()?.shares(), [0, 60, 0]);
    never_overloaded(site, &release, 10)
}

pub async fn a_ceiling_caps_pods_and_traffic_even_under_recreate(site: &mut Site) -> Result<()> {
    let analysis = json!({"stepWeights": [20, 80], "stepWeight": null, "maxCanaryReplicas": 3});
    let _demand = initialized_at(site, 5, json!({"analysis": analysis})).await?;
    // The pods keep their `preStop` sleep: a canary that cannot take everything means a rolling update all the same.
    let recreate = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
    site.api.patch(kind::DEPLOYMENT, WEB, recreate).await?;
    let release = site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    rests_at(site, 5, "demo:v2").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 20, 60, 0]);
    ensure_eq!(candidate_sizes(site, &release)?, [0, 2, 3, 0]);
    never_overloaded(site, &release, 5)
}

pub async fn a_ceiling_without_an_autoscaler_leaves_the_primary_at_full_size(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60, "maxCanaryReplicas": 1}}))
        .await?;
    let release = site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    site.rests_on("v2").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 25, 0]);
    ensure_eq!(candidate_sizes(site, &release)?, [0, 1, 0]);
    never_overloaded(site, &release, 4)
}

pub async fn the_primarys_scaler_follows_the_users_without_a_release(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.deploy(&App::version("v1")).await?;
    let demand = Demand::measured(&site.api, 4);
    // Nothing here may wait for an interval.
    site.apply(&fixtures::canary(with_hpa(json!({"analysis": {"interval": "10m"}})))?)
        .await?;
    site.status("the missing HPA to be named", |it| {
        it.blocked_by("HorizontalPodAutoscaler") && it.blocked_by(WEB)
    })
    .await?;
    let mut anothers = hpa(2, 4);
    anothers["spec"]["scaleTargetRef"]["name"] = "api".into();
    site.api.apply(&anothers).await?;
    site.status("another workload's HPA to be refused", |it| {
        it.blocked_by("scales another workload")
    })
    .await?;
    site.api.apply(&hpa(2, 4)).await?;
    site.finish_initialization().await?;
    site.wait_for_events(&["Initialization done!"]).await?;
    let copy = site
        .api
        .wait_for(kind::HPA, PRIMARY, "to be made", |it| bounds(it) == [2, 4])
        .await?;
    ensure_eq!(copy["spec"]["scaleTargetRef"]["name"], PRIMARY);
    site.rests_on("v1").await?;

    // The controller rewrites the HPA's status and scales the primary, and neither may cause a call by the operator.
    let before = site.operator_calls()?.len();
    demand.set(2);
    site.until("the HPA to shrink the primary", |state| state.stable.ready == 2)
        .await?;
    site.serve_for(1).await?;
    let calls: Vec<_> = site
        .operator_calls()?
        .split_off(before)
        .iter()
        .map(|it| it.uri.clone())
        .collect();
    ensure!(calls.is_empty(), "a working HPA caused {calls:?}");

    let pods = serving_pods(site).await?;
    let mut edited = hpa(3, 8);
    edited["metadata"]["labels"] = json!({"team": "shop", "kustomize.toolkit.fluxcd.io/name": "apps"});
    site.api.apply(&edited).await?;
    let copy = site
        .api
        .wait_for(kind::HPA, PRIMARY, "to follow", |it| bounds(it) == [3, 8])
        .await?;
    ensure_eq!(
        copy["metadata"]["labels"],
        json!({"team": "shop", "serin.dev/canary": WEB})
    );
    site.until("a third pod", |state| state.stable.ready == 3).await?;

    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"autoscalerRef": null}}))
        .await?;
    site.api.apply(&hpa(3, 9)).await?;
    site.api
        .wait_for(kind::HPA, PRIMARY, "to follow with no reference", |it| {
            bounds(it) == [3, 9]
        })
        .await?;
    site.api.delete(kind::HPA, WEB).await?;
    site.api
        .wait_for(kind::HPA, PRIMARY, "to be deleted", Value::is_null)
        .await?;
    let now = serving_pods(site).await?;
    ensure!(
        now.len() == 3 && pods.iter().all(|pod| now.contains(pod)),
        "{pods:?} became {now:?}"
    );
    ensure!(
        site.statuses(WEB)?.iter().all(|it| it.phase().starts_with("Initializ")),
        "a release started"
    );
    Ok(())
}

async fn serving_pods(site: &Site) -> Result<Vec<String>> {
    let pods = site.api.list(kind::POD, "app=web-primary").await?;
    let staying = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    Ok(staying.map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect())
}
