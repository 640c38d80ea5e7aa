//! One scenario for every router, on the real API server. The rows are the files of `config/samples/routers`.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    fixtures::WEB,
    receiver::Reply,
    routes::candidate_share,
    site::{RouterSample, Routes},
    tools, wait,
};
use tokio::sync::{Mutex, MutexGuard};

use crate::runner::{Test, ensure_eq};

/// Providers that differ from a sample's only in the version that they ask for. No upstream CRD serves the last one's.
const VARIANTS: [(&str, &str); 3] = [("appmesh", "appmesh"), ("linkerd", "osm"), ("linkerd", "smi:v1alpha3")];

#[derive(Clone)]
struct Row {
    sample: String,
    provider: Option<&'static str>,
}

pub fn table() -> Result<Vec<Test>> {
    let mut rows = Vec::from(VARIANTS.map(|(sample, provider)| Row {
        sample: sample.into(),
        provider: Some(provider),
    }));
    for file in fs::read_dir(tools::repo("config/samples/routers"))? {
        let sample = file?
            .path()
            .file_stem()
            .context("no name")?
            .to_string_lossy()
            .into_owned();
        rows.push(Row { sample, provider: None });
    }
    rows.sort_by_key(Row::name);
    let test = |row: &Row, name: &str, is_plain: bool| {
        let row = row.clone();
        Test::new(
            &format!("routers::{}::{name}", row.name()),
            move |site| match is_plain {
                true => Box::pin(a_plain_deletion(site, row.clone())),
                false => Box::pin(a_whole_lifecycle(site, row.clone())),
            },
        )
    };
    let lifecycles = rows
        .iter()
        .map(|row| test(row, "steps_drift_promotion_rollback_rest_and_hand_back", false));
    Ok(lifecycles
        .chain(
            rows.iter()
                .map(|row| test(row, "a_plain_deletion_leaves_nothing", true)),
        )
        .collect())
}

impl Row {
    fn name(&self) -> String {
        self.provider
            .map_or(self.sample.clone(), |provider| format!("{}-as-{provider}", self.sample))
    }

    async fn load(&self, site: &Site) -> Result<RouterSample> {
        let provider = self
            .provider
            .map_or(json!({}), |provider| json!({"provider": provider}));
        Ok(site.sample(&self.sample).await?.with(provider))
    }
}

/// Kuma's route is in no namespace, so only one site at a time can have the sample's.
pub async fn lock_kuma_route(sample: &str) -> Option<MutexGuard<'static, ()>> {
    static KUMA: Mutex<()> = Mutex::const_new(());
    if sample == "kuma" {
        Some(KUMA.lock().await)
    } else {
        None
    }
}

/// Gives `mesh` the TrafficRoute from * to * that Kuma's sample has.
pub async fn route_all_of_kuma_mesh(site: &Site, mesh: &str) -> Result<()> {
    let mut route = site.sample("kuma").await?.objects.remove(0);
    (route["mesh"], route["metadata"]["name"]) = (json!(mesh), json!(format!("route-all-{mesh}")));
    site.api.apply(&route).await.map(drop)
}

/// Whether this object of a sample is among a site's `routes`. Kuma's is for the whole mesh.
fn is_a_sites_route(object: &Value) -> bool {
    object["kind"] != kind::INGRESS_ROUTE.1 && object["kind"] != "TrafficRoute"
}

async fn a_whole_lifecycle(site: &mut Site, row: Row) -> Result<()> {
    let _kuma_lock = lock_kuma_route(&row.sample).await;
    let sample = row.load(site).await?;
    site.initialized_from(&sample).await?;
    let at_rest = site.routes()?;

    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    let analysis = &sample.canary["spec"]["analysis"];
    let steps: &[u8] = if analysis["match"].is_null() {
        &[0, 20, 40, 60]
    } else {
        &[0, 100]
    };
    ensure_eq!(site.candidate_shares()?, steps);
    ensure_eq!(was_mirrored(site)?, analysis["mirror"] == true);
    drift_is_repaired(site, &at_rest).await?;

    sample.gate(Reply::Yes);
    site.ends_in("Succeeded").await?;
    ensure_eq!(site.candidate_shares()?.last(), Some(&0));
    if row.sample == "alb" {
        ensure!(
            site.candidate_shares()?.contains(&100),
            "with no readiness gate, the primary was updated under traffic"
        );
    }

    sample.gate(Reply::No);
    site.release_image(&sample, "demo:v3").await?;
    site.until("v3 to have traffic", |state| state.routed > Some(0)).await?;
    sample.fail_checks();
    site.ends_in("Failed").await?;
    ensure_eq!(site.candidate_shares()?.last(), Some(&0));
    let mut routes = site.routes()?;
    // An annotation on the user's own object would be written to its copy, which would count as a write.
    let is_ours = |object: &Value| object["metadata"]["labels"]["serin.dev/canary"].is_string();
    if routes.values().any(is_ours) {
        routes.retain(|_, object| is_ours(object));
    }
    site.a_restart_writes_nothing(&routes).await?;

    delete_canary(site).await?;
    for (key, object) in site.routes()? {
        ensure!(
            !object["spec"].to_string().contains("-primary"),
            "{key} still leads to the primary: {object}"
        );
        ensure!(
            !object["metadata"].to_string().contains("serin.dev"),
            "{key} is still marked: {object}"
        );
    }
    users_objects_are_as_written(site, &sample)?;
    every_write_was_strict_and_valid(site)
}

async fn a_plain_deletion(site: &mut Site, row: Row) -> Result<()> {
    let _kuma_lock = lock_kuma_route(&row.sample).await;
    let sample = row.load(site).await?.with(json!({"revertOnDeletion": false}));
    site.initialized_from(&sample).await?;
    delete_canary(site).await?;
    let is_users = |it: &Value| sample.objects.iter().any(|users| is_same_object(users, it));
    wait::until("all that was made to be gone", async || {
        Ok(site.routes()?.values().all(is_users))
    })
    .await?;
    let users = sample.objects.iter().filter(|it| is_a_sites_route(it));
    ensure_eq!(site.routes()?.len(), users.count());
    if row.sample == "knative" {
        let traffic = site.api.get(kind::KNATIVE_SERVICE, WEB).await?["spec"]["traffic"].take();
        ensure_eq!(traffic, json!([{"latestRevision": true, "percent": 100}]));
    }
    users_objects_are_as_written(site, &sample)
}

pub async fn delete_canary(site: &Site) -> Result<()> {
    site.api.delete(kind::CANARY, WEB).await?;
    site.api
        .wait_for(kind::CANARY, WEB, "to be gone", Value::is_null)
        .await
        .map(drop)
}

fn is_same_object(a: &Value, b: &Value) -> bool {
    a["kind"] == b["kind"] && a["metadata"]["name"] == b["metadata"]["name"]
}

/// All that a router reads of an object.
pub fn routing(object: &Value) -> Value {
    let mut annotations = object["metadata"]["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    annotations.remove("example.com/note");
    json!({"spec": object["spec"], "annotations": annotations})
}

fn was_mirrored(site: &Site) -> Result<bool> {
    let mut writes = site
        .cluster
        .audit
        .writes(&site.name)?
        .into_iter()
        .filter(|write| write.is_to_route());
    Ok(writes.any(|write| write.object["spec"].to_string().to_lowercase().contains("mirror")))
}

/// Puts each object that splits traffic back as it was at rest, and then deletes it if it is serin's.
async fn drift_is_repaired(site: &mut Site, at_rest: &Routes) -> Result<()> {
    let mut splitting = site.routes()?;
    splitting.retain(|_, object| candidate_share(object) > Some(0));
    ensure_eq!(splitting.len(), 1);
    site.a_restart_writes_nothing(&splitting).await?;
    for (key, before) in &splitting {
        let (kind, name) = (Kind::of(before), text(&before["metadata"]["name"]));
        let mut reset = site.api.get(kind, name).await?;
        reset["metadata"]["annotations"] = at_rest[key]["metadata"]["annotations"].clone();
        for (field, value) in at_rest[key]["spec"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|it| it.0 != "template")
        {
            reset["spec"][field] = value.clone();
        }
        ensure!(
            routing(&site.api.replace(&reset).await?) != routing(before),
            "the reset changed nothing"
        );
        site.api
            .wait_for(kind, name, "to be repaired", |live| routing(live) == routing(before))
            .await?;
        if before["metadata"]["labels"]["serin.dev/canary"].is_string() {
            site.api.delete(kind, name).await?;
            site.api
                .wait_for(kind, name, "to be made again", |live| routing(live) == routing(before))
                .await?;
        }
    }
    Ok(())
}

/// Compares with each as the server first stored it. A Knative Service keeps a list of traffic.
fn users_objects_are_as_written(site: &Site, sample: &RouterSample) -> Result<()> {
    let writes = site.cluster.audit.writes(&site.name)?;
    for users in sample
        .objects
        .iter()
        .filter(|it| it["kind"] != "Service" && is_a_sites_route(it))
    {
        let mut versions = writes.iter().filter(|write| is_same_object(users, &write.object));
        let first = routing(&versions.clone().next().context("never written")?.object);
        ensure_eq!(routing(&versions.next_back().context("never written")?.object), first);
    }
    Ok(())
}

fn every_write_was_strict_and_valid(site: &Site) -> Result<()> {
    for call in site
        .operator_calls()?
        .iter()
        .filter(|call| matches!(call.verb.as_str(), "create" | "patch"))
    {
        ensure!(![400, 422].contains(&call.code), "the server refused {}", call.uri);
        ensure!(
            !call.is_to_route() || call.uri.contains("fieldValidation=Strict"),
            "{} was not strict",
            call.uri
        );
    }
    Ok(())
}
