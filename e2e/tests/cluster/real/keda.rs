//! serin beside KEDA's operator and webhooks, and the real HPAs that they make.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    autoscaling::{Demand, KEDA_PAUSE, KEDA_PAUSE_AT_CURRENT_SIZE},
    cluster::PROMETHEUS,
    fixtures::{self, App, PRIMARY, WEB, merge},
    real::keda::Keda,
    wait,
};

use crate::{
    autoscalers::{bounds, never_overloaded},
    runner::{Skipped, Test, ensure_eq},
    webhook::until_it_denies,
};

pub fn table() -> Vec<Test> {
    macro_rules! scenarios {
        ($($name:ident),* $(,)?) => { [$(Test::new(stringify!($name), |site| Box::pin($name(site)))),*] };
    }
    let tests = scenarios![
        a_release_a_rollback_and_a_deletion_drop_no_request,
        the_users_pauses_hold_the_primary_through_a_release,
        the_longest_name_has_a_copy_whose_deletion_takes_no_pods,
        a_primary_that_keda_has_stopped_is_released_and_woken,
        a_scaler_that_came_after_the_canary_restores_no_zero,
    ];
    tests.map(|test| test.within("keda")).into()
}

/// KEDA, serin with its own webhook, and v1 under traffic with no Canary.
async fn start_with_sample(site: &mut Site) -> Result<Keda> {
    let keda = Keda::start(site)
        .await?
        .context(Skipped("SERIN_KEDA_OPERATOR or SERIN_KEDA_WEBHOOKS is not set"))?;
    // KEDA's webhook admits a memory trigger only for containers that ask for memory.
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"memory": "1Mi"}}]});
    site.api
        .apply(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": WEB}, "spec": limits}))
        .await?;
    site.operator.set(json!({"webhook": {"enabled": true}}));
    site.operator.start().await?;
    until_it_denies(site).await?;
    site.deploy(&App::version("v1")).await?;
    Ok(keda)
}

/// A ScaledObject of 2 to 8 pods that follows a [`Demand::measured`], with `spec` merged into its own.
fn scaled_object(name: &str, spec: Value) -> Value {
    let memory = json!({"type": "memory", "metricType": "AverageValue", "metadata": {"value": "1000"}});
    let mut scaler = json!({
        "apiVersion": kind::SCALED_OBJECT.0,
        "kind": kind::SCALED_OBJECT.1,
        "metadata": {"name": name},
        "spec": {"scaleTargetRef": {"name": WEB}, "minReplicaCount": 2, "maxReplicaCount": 8, "triggers": [memory]},
    });
    merge(&mut scaler["spec"], spec);
    scaler
}

/// Applies `scaler`, and then a Canary that has to find it.
async fn initialize(site: &mut Site, scaler: &Value, analysis: Value) -> Result<()> {
    site.api.apply(scaler).await?;
    hpa_of(site, WEB).await?;
    site.apply(&fixtures::canary(json!({"analysis": analysis}))?).await?;
    site.finish_initialization().await.map(drop)
}

/// The objects of the two kinds of autoscaler that scale `workload`.
async fn scalers_of(site: &Site, workload: &str) -> Result<[Option<Value>; 2]> {
    let lists = [
        site.api.list(kind::SCALED_OBJECT, "").await?,
        site.api.list(kind::HPA, "").await?,
    ];
    Ok(lists.map(|list| {
        list.into_iter()
            .find(|it| it["spec"]["scaleTargetRef"]["name"] == workload)
    }))
}

async fn hpa_of(site: &Site, workload: &str) -> Result<Value> {
    wait::until_some(&format!("an HPA of {workload}"), async || {
        Ok(scalers_of(site, workload).await?[1].clone())
    })
    .await
}

async fn has_no_hpa(site: &Site, workload: &str) -> Result<()> {
    wait::until(&format!("{workload} to have no HPA"), async || {
        Ok(scalers_of(site, workload).await?[1].is_none())
    })
    .await
}

async fn primary_has(site: &Site, pods: u32) -> Result<()> {
    site.until(&format!("{pods} primary pods, and no others"), |state| {
        (state.stable.wanted, state.stable.ready, state.candidate.wanted) == (pods, pods, 0)
    })
    .await
}

/// Waits for the target to have no HPA, and the primary one with the user's bounds.
async fn scalers_rest(site: &Site) -> Result<()> {
    has_no_hpa(site, WEB).await?;
    wait::until("the user's bounds", async || {
        Ok(bounds(&hpa_of(site, PRIMARY).await?) == [2, 8])
    })
    .await
}

async fn annotate(site: &Site, key: &str, value: Option<&str>) -> Result<()> {
    site.api
        .patch(
            kind::SCALED_OBJECT,
            WEB,
            json!({"metadata": {"annotations": {key: value}}}),
        )
        .await
        .map(drop)
}

fn nothing_was_refused(keda: &Keda) -> Result<()> {
    ensure_eq!(keda.denials(), Vec::<String>::new());
    Ok(())
}

async fn a_release_a_rollback_and_a_deletion_drop_no_request(site: &mut Site) -> Result<()> {
    let keda = start_with_sample(site).await?;
    // KEDA's default name for the HPA of this one's copy is too long for its webhook.
    let name = "w".repeat(50);
    let demand = Demand::measured(&site.api, 4);
    initialize(
        site,
        &scaled_object(&name, json!({})),
        json!({"stepWeight": 30, "maxWeight": 60, "threshold": 1}),
    )
    .await?;
    scalers_rest(site).await?;
    demand.set(6);
    primary_has(site, 6).await?;

    let release = site.release(&App::version("v2")).await?;
    let has_grown = async || Ok(hpa_of(site, WEB).await?["spec"]["minReplicas"].as_u64() >= Some(4));
    wait::until("the target's HPA to have the floor of the second step", has_grown).await?;
    site.runs_to("Succeeded").await?;
    scalers_rest(site).await?;
    site.release(&App::version("v3").errors(50)).await?;
    site.runs_to("Failed").await?;
    scalers_rest(site).await?;
    primary_has(site, 6).await?;
    ensure_eq!(site.timeline()?.shares(), [0, 30, 60, 0, 30, 0]);
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1", "demo:v2"]);
    never_overloaded(site, &release, 6)?;

    site.api.delete(kind::CANARY, WEB).await?;
    site.api
        .wait_for(kind::CANARY, WEB, "to be gone", Value::is_null)
        .await?;
    wait::until("the primary's autoscalers to go", async || {
        Ok(scalers_of(site, PRIMARY).await? == [None, None])
    })
    .await?;
    wait::until("the target's autoscalers to be as the user wrote them", async || {
        let [Some(scaler), Some(hpa)] = scalers_of(site, WEB).await? else {
            return Ok(false);
        };
        let marks = [&scaler, &hpa].map(|it| json!([it["metadata"]["labels"], it["metadata"]["annotations"]]));
        let is_marked = |marks: &Value| {
            ["serin.dev", KEDA_PAUSE]
                .iter()
                .any(|it| marks.to_string().contains(it))
        };
        Ok(bounds(&hpa) == [2, 8] && !marks.iter().any(is_marked))
    })
    .await?;
    demand.set(7);
    site.until("KEDA to scale the target again", |state| state.candidate.ready == 7)
        .await?;
    nothing_was_refused(&keda)
}

async fn the_users_pauses_hold_the_primary_through_a_release(site: &mut Site) -> Result<()> {
    let keda = start_with_sample(site).await?;
    let demand = Demand::measured(&site.api, 4);
    initialize(site, &scaled_object(WEB, json!({})), json!({"stepWeight": 60})).await?;
    scalers_rest(site).await?;

    annotate(site, KEDA_PAUSE_AT_CURRENT_SIZE, Some("true")).await?;
    has_no_hpa(site, PRIMARY).await?;
    demand.set(2);
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    primary_has(site, 4).await?;

    annotate(site, KEDA_PAUSE, Some("5")).await?;
    annotate(site, KEDA_PAUSE_AT_CURRENT_SIZE, None).await?;
    primary_has(site, 5).await?;
    site.wait_for_events(&["holds the primary at 5 pods"]).await?;
    let release = site.release(&App::version("v3")).await?;
    site.runs_to("Succeeded").await?;
    primary_has(site, 5).await?;
    never_overloaded(site, &release, 5)?;

    annotate(site, "autoscaling.keda.sh/paused-scale-in", Some("true")).await?;
    annotate(site, KEDA_PAUSE, None).await?;
    ensure_eq!(
        hpa_of(site, PRIMARY).await?["spec"]["behavior"]["scaleDown"]["selectPolicy"],
        "Disabled"
    );
    annotate(site, "autoscaling.keda.sh/paused-scale-in", None).await?;
    primary_has(site, 2).await?;
    nothing_was_refused(&keda)
}

async fn the_longest_name_has_a_copy_whose_deletion_takes_no_pods(site: &mut Site) -> Result<()> {
    let keda = start_with_sample(site).await?;
    let demand = Demand::measured(&site.api, 4);
    let advanced =
        json!({"restoreToOriginalReplicaCount": true, "horizontalPodAutoscalerConfig": {"name": "h".repeat(63)}});
    initialize(
        site,
        &scaled_object(&"w".repeat(63), json!({"advanced": advanced})),
        json!({}),
    )
    .await?;
    scalers_rest(site).await?;
    demand.set(6);
    primary_has(site, 6).await?;

    let [copy, _] = scalers_of(site, PRIMARY).await?;
    let copy = copy.context("the primary has no ScaledObject")?;
    ensure_eq!(copy["status"]["originalReplicaCount"], 4);
    let (name, grown) = (text(&copy["metadata"]["name"]), site.timeline()?.moments.len());
    site.api.delete(kind::SCALED_OBJECT, name).await?;
    let is_new = |it: &Value| it["metadata"]["uid"] != copy["metadata"]["uid"] && it["status"]["hpaName"].is_string();
    site.api
        .wait_for(kind::SCALED_OBJECT, name, "to be made again", is_new)
        .await?;
    demand.set(7);
    primary_has(site, 7).await?;
    ensure!(
        site.timeline()?.moments[grown..]
            .iter()
            .all(|it| it.state.stable.wanted >= 6),
        "the primary lost pods"
    );
    nothing_was_refused(&keda)
}

async fn a_primary_that_keda_has_stopped_is_released_and_woken(site: &mut Site) -> Result<()> {
    let keda = start_with_sample(site).await?;
    let with_load = |load: u32| {
        let metadata = json!({"serverAddress": PROMETHEUS, "query": format!("vector({load})"), "threshold": "1"});
        let triggers = json!([{"type": "prometheus", "metadata": metadata}]);
        scaled_object(
            WEB,
            json!({"idleReplicaCount": 0, "pollingInterval": 1, "cooldownPeriod": 1, "triggers": triggers}),
        )
    };
    initialize(site, &with_load(1), json!({"stepWeight": 60, "metrics": []})).await?;
    // KEDA is about to stop the last pod, so the traffic is verified and stopped first.
    site.verify().await?;
    site.traffic.clear();
    site.api.apply(&with_load(0)).await?;
    primary_has(site, 0).await?;

    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    primary_has(site, 0).await?;
    site.api.apply(&with_load(1)).await?;
    primary_has(site, 2).await?;
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1", "demo:v2"]);
    nothing_was_refused(&keda)
}

async fn a_scaler_that_came_after_the_canary_restores_no_zero(site: &mut Site) -> Result<()> {
    let keda = start_with_sample(site).await?;
    let _demand = Demand::measured(&site.api, 4);
    site.apply(&fixtures::canary(json!({}))?).await?;
    site.finish_initialization().await?;
    site.api
        .apply(&scaled_object(
            WEB,
            json!({"advanced": {"restoreToOriginalReplicaCount": true}}),
        ))
        .await?;
    let has_noted_zero = |it: &Value| it["status"]["originalReplicaCount"] == 0;
    site.api
        .wait_for(
            kind::SCALED_OBJECT,
            WEB,
            "to note the resting target's size",
            has_noted_zero,
        )
        .await?;
    scalers_rest(site).await?;

    site.api.delete(kind::CANARY, WEB).await?;
    site.api
        .wait_for(kind::CANARY, WEB, "to be gone", Value::is_null)
        .await?;
    site.api.delete(kind::SCALED_OBJECT, WEB).await?;
    site.api
        .wait_for(kind::SCALED_OBJECT, WEB, "to be gone", Value::is_null)
        .await?;
    ensure_eq!(site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["replicas"], 4);
    nothing_was_refused(&keda)
}
