//! Starting today's operator on a recording.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    fixtures::{PRIMARY, SHOP, WEB, merge},
    receiver::{Receiver, Reply},
    recording::stored,
    site::ObservedFields,
    traffic::Traffic,
    wait,
};

use super::{API, CHECK, LAST_GATE, STEP_GATE, StopPoint, start_operator};
use crate::{routers::delete_canary, runner::ensure_eq};

pub async fn opens_whole_and_goes_on(site: &mut Site, release: &str, stop_point: StopPoint) -> Result<()> {
    let hooks = Receiver::start().await?;
    let fault = stop_point.keep_waiting(site, &hooks);
    let recorded = stored::replay(site, release, stop_point.name(), &hooks).await?;
    match stop_point {
        StopPoint::StatefulSet => site.has_pods(&[("v1", 3), ("v2", 1)]).await?,
        StopPoint::MidPromotion => {
            let has_stuck = |it: &Value| it["status"]["updatedReplicas"] == 2 && it["status"]["replicas"] == 5;
            site.api
                .wait_for(kind::DEPLOYMENT, PRIMARY, "to be half updated", has_stuck)
                .await?;
        }
        _ => {}
    }
    if stop_point.has_traffic() {
        let host = site.expose("direct", json!({"name": WEB, "port": 80})).await?;
        site.traffic
            .push(Traffic::once_served_at(10, &site.cluster.http, &host).await?);
        let host = site.expose(WEB, json!({"kind": "TraefikService", "name": WEB})).await?;
        site.traffic
            .push(Traffic::once_served(&site.cluster.http, &host).await?);
    }

    let before = pods(site).await?;
    start_operator(site).await?;
    wait::until("the operator to look", async || {
        Ok(site.operator.reconciliation_count().await? > 0)
    })
    .await?;
    if stop_point.has_traffic() {
        site.serve_for(3).await?;
    } else {
        hooks.more(CHECK, 2).await?;
    }
    ensure_eq!(pods(site).await?, before);
    nothing_is_lost(
        site,
        &recorded,
        matches!(stop_point, StopPoint::AtRest | StopPoint::Failed),
    )
    .await?;

    drop(fault);
    [STEP_GATE, LAST_GATE]
        .into_iter()
        .for_each(|gate| hooks.set(gate, Reply::Yes));
    match stop_point {
        StopPoint::AtRest => is_handed_back(site).await?,
        StopPoint::Failed => is_rebuilt_as_promoted(site, &recorded).await?,
        StopPoint::MidRelease => {
            site.ends_in("Succeeded").await?;
            ensure_eq!(site.timeline()?.shares(), [20, 40, 60, 0]);
            ensure_eq!(
                site.versions_started_by(PRIMARY)?,
                ["v1 TOKEN=1 mode=a", "v2 TOKEN=1 mode=b"]
            );
            let scaler = site.api.get(kind::HPA, WEB).await?;
            ensure_eq!(crate::autoscalers::bounds(&scaler), [2, 12]);
        }
        StopPoint::MidPromotion => {
            site.ends_in("Succeeded").await?;
            ensure_eq!(
                primary_template(site).await?,
                find(&recorded, kind::DEPLOYMENT, PRIMARY)?["spec"]["template"]
            );
            site.rests_on("v2").await?;
        }
        StopPoint::InAGroup => {
            site.says(kind::ROLLOUT, SHOP, "Every member that changed was promoted")
                .await?;
            for member in [API, WEB] {
                ensure_eq!(site.timeline_of(member)?.primary_images(), ["demo:v1", "demo:v2"]);
            }
        }
        StopPoint::StatefulSet => {
            site.ends_in("Succeeded").await?;
            site.has_pods(&[("v2", 4)]).await?;
            let made = site
                .cluster
                .audit
                .writes(&site.name)?
                .into_iter()
                .filter(|it| it.verb == "create");
            ensure_eq!(made.filter(|it| it.is("pods", "web-3")).count(), 2);
        }
    }
    no_run_began(site, &recorded)
}

fn find<'a>(recorded: &'a [Value], kind: Kind, name: &str) -> Result<&'a Value> {
    let found = recorded
        .iter()
        .find(|it| it["kind"] == kind.1 && it["metadata"]["name"] == name);
    found.with_context(|| format!("{} {name} was not recorded", kind.1))
}

async fn pods(site: &Site) -> Result<BTreeSet<String>> {
    let mut pods = site.api.list(kind::POD, "").await?;
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    Ok(pods
        .iter()
        .map(|pod| format!("{} {}", text(&pod["metadata"]["name"]), text(&pod["metadata"]["uid"])))
        .collect())
}

async fn primary_template(site: &Site) -> Result<Value> {
    Ok(site.api.get(kind::DEPLOYMENT, PRIMARY).await?["spec"]["template"].take())
}

/// A later version may add to what was stored. In a release, clocks, counts and messages also move on.
async fn nothing_is_lost(site: &Site, recorded: &[Value], is_at_rest: bool) -> Result<()> {
    // What a release waits for changes for a moment while its Services are brought up to date.
    let settled = wait::until("the statuses", async || {
        Ok(losses(site, recorded, is_at_rest).await?.is_empty())
    })
    .await;
    if settled.is_err() {
        ensure_eq!(losses(site, recorded, is_at_rest).await?, [""; 0]);
    }
    let policies = site.api.list(Kind("networking.k8s.io/v1", "NetworkPolicy"), "").await?;
    ensure_eq!(
        policies.len(),
        recorded.iter().filter(|it| it["kind"] == "NetworkPolicy").count()
    );
    settled
}

async fn losses(site: &Site, recorded: &[Value], is_at_rest: bool) -> Result<Vec<String>> {
    let (mut was, mut is) = (ObservedFields::default(), ObservedFields::default());
    for object in recorded {
        let name = text(&object["metadata"]["name"]);
        let path = format!("{}/{name}", text(&object["kind"]));
        was.add(path.clone(), &stored_part(object.clone()));
        let live = site.api.get(Kind::of(object), name).await?;
        ensure!(
            live["metadata"]["uid"] == object["metadata"]["uid"],
            "{path} has been deleted"
        );
        is.add(path, &stored_part(live));
    }
    // These say what serin last wrote, and a later version may write more.
    let bookkeeping = [
        "/original",
        "/managed-labels",
        "/managed-annotations",
        "observedTargetGeneration",
        "sighting.generation",
    ];
    let changing_in_a_release = [
        ".since",
        ".rounds",
        ".message",
        ".lastTransitionTime",
        ".lastUpdateTime",
    ];
    let may_change = |path: &str| {
        bookkeeping.iter().any(|end| path.ends_with(end))
            || (!is_at_rest && changing_in_a_release.iter().any(|end| path.ends_with(end)))
    };
    // With the webhook, Flux may apply the user's Service again.
    let is_flux_annotation = |loss: &String| loss.starts_with("Service/web.") && loss.contains("toolkit.fluxcd.io/");
    Ok(is
        .losses(&was, may_change)
        .into_iter()
        .filter(|loss| !is_flux_annotation(loss))
        .collect())
}

fn stored_part(mut object: Value) -> Value {
    let metadata = &object["metadata"];
    let finalizers = items(&metadata["finalizers"]).iter().map(|it| (text(it), true));
    let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
    object["metadata"] =
        json!({"labels": labels, "annotations": annotations, "finalizers": Value::from_iter(finalizers)});
    if object["status"]["release"].is_object() {
        let conditions = items(&object["status"]["conditions"])
            .iter()
            .map(|it| (text(&it["type"]), it.clone()));
        object["status"]["conditions"] = Value::from_iter(conditions);
        // Giving a Service its ports back is a write of the route, which resets its `since`.
        let route = json!({"state": {"route": {"since": null}}});
        merge(
            &mut object["status"],
            json!({"lastTransitionTime": null, "release": route}),
        );
    } else {
        merge(&mut object, json!({"status": null}));
    }
    object
}

fn no_run_began(site: &Site, recorded: &[Value]) -> Result<()> {
    let runs = |canary: &Value| canary["status"]["release"]["state"]["runs"].clone();
    for canary in recorded.iter().filter(|it| it["kind"] == kind::CANARY.1) {
        for status in site.statuses(text(&canary["metadata"]["name"]))? {
            ensure_eq!(runs(&status.0.object), runs(canary));
            ensure!(!status.is("Blocked"), "it was blocked: {status}");
        }
    }
    Ok(())
}

/// The Service's second port is stored only in the original that serin saved on it.
async fn is_handed_back(site: &mut Site) -> Result<()> {
    for name in [WEB, PRIMARY] {
        let has_both = |service: &Value| items(&service["spec"]["ports"]).len() == 2;
        site.api
            .wait_for(kind::SERVICE, name, "to have the lost port again", has_both)
            .await?;
    }
    // The route goes with the Canary.
    site.traffic.pop();
    delete_canary(site).await?;
    let spec = site.api.get(kind::SERVICE, WEB).await?["spec"].take();
    ensure_eq!(spec["selector"], json!({"app": WEB, "tier": "front"}));
    ensure_eq!(
        Vec::from_iter(items(&spec["ports"]).iter().map(|it| text(&it["name"]))),
        ["http", "metrics"]
    );
    site.until("the target to serve alone", |it| {
        it.stable.wanted == 0 && it.candidate.ready >= 2
    })
    .await
}

/// The promoted revision is then stored only in the history and the copies of config.
async fn is_rebuilt_as_promoted(site: &mut Site, recorded: &[Value]) -> Result<()> {
    site.rests_on("v1").await?;
    for stream in &mut site.traffic {
        stream.stop().await?;
    }
    site.api.delete(kind::DEPLOYMENT, PRIMARY).await?;
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to be rebuilt", |it| {
            it["status"]["readyReplicas"] == 4
        })
        .await?;
    ensure_eq!(
        primary_template(site).await?["spec"],
        find(recorded, kind::DEPLOYMENT, PRIMARY)?["spec"]["template"]["spec"]
    );
    ensure_eq!(site.versions_started_by(PRIMARY)?, ["v1 TOKEN=1 mode=a"]);
    Ok(())
}
