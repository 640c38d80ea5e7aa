//! A namespace that is restored from a backup while a failed revision is on its target.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    config::{CONFIG_MAP, config_map},
    fixtures::{self, App, PRIMARY, WEB},
    receiver::{Receiver, Reply},
};

use crate::runner::ensure_eq;

const CHECKPOINT: &str = "serin.dev/checkpoint";
const LABEL: &str = "serin.dev/canary";

fn app(version: &str) -> App {
    App::version(version).config_map("settings")
}

/// Promotes `v2` and has `v3` fail, and returns the namespace's objects as a backup tool would restore them.
async fn backup_after_a_failure(
    site: &mut Site,
    target: impl Fn(&App) -> Result<Value>,
    mut canary: Value,
) -> Result<Vec<Value>> {
    let hooks = Receiver::start().await?;
    let analysis = json!({"interval": "1s", "threshold": 1, "metrics": null, "webhooks": hooks.hooks(&["rollout"])});
    fixtures::merge(&mut canary["spec"]["analysis"], analysis);
    site.operator.start().await?;
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    let first = site.api.apply(&target(&app("v1"))?).await?;
    site.api
        .wait_for(Kind::of(&first), WEB, "to be up", |it| {
            it["status"]["availableReplicas"] == 4
        })
        .await?;
    site.apply(&canary).await?;
    site.phase("Initialized").await?;
    for (version, reply, end) in [("v2", Reply::Yes, "Succeeded"), ("v3", Reply::No, "Failed")] {
        hooks.set("rollout", reply);
        site.patch(
            Kind::of(&first),
            json!({"spec": {"template": target(&app(version))?["spec"]["template"]}}),
        )
        .await?;
        site.runs_to(end).await?;
    }

    let mut objects = Vec::new();
    for kind in [
        kind::CANARY,
        CONFIG_MAP,
        Kind::of(&first),
        kind::REVISION,
        kind::SERVICE,
        kind::ROUTE,
    ] {
        for mut object in site.api.list(kind, "").await? {
            let [name, labels, annotations] = ["name", "labels", "annotations"].map(|it| object["metadata"][it].take());
            let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
            let cleared = json!({"status": null, "metadata": null, "spec": {"clusterIP": null, "clusterIPs": null}});
            fixtures::merge(&mut object, cleared);
            fixtures::merge(
                &mut object,
                json!({"apiVersion": kind.0, "kind": kind.1, "metadata": metadata}),
            );
            objects.extend((name != "kube-root-ca.crt").then_some(object));
        }
    }
    Ok(objects)
}

async fn deployments_backup(site: &mut Site) -> Result<Vec<Value>> {
    let target = |app: &App| fixtures::deployment(app, fixtures::Strategy::default());
    backup_after_a_failure(site, target, fixtures::one_step(json!({}))?).await
}

/// Runs `scenario` at a second site, whose operator is running.
async fn at_a_second_site(site: &Site, scenario: impl AsyncFnOnce(&mut Site) -> Result<()>) -> Result<()> {
    let mut other = Site::open(&site.cluster, &format!("{}-restored", site.name)).await?;
    other.operator.start().await?;
    let outcome = async {
        scenario(&mut other).await?;
        other.verify().await
    };
    let outcome = outcome.await;
    let failure_report = other.failure_report().await?;
    other.close().await?;
    outcome.map_err(|error| anyhow::anyhow!("{error:#}\n{failure_report}"))
}

/// Creates those that `is_next` picks. As a backup tool does, it skips one that exists.
async fn restore(site: &Site, backup: &[Value], is_next: impl Fn(&Value) -> bool) -> Result<()> {
    for object in backup.iter().filter(|object| is_next(object)) {
        if let Err(error) = site.api.create(object).await {
            ensure!(format!("{error:#}").contains("already exists"), error);
        }
    }
    Ok(())
}

/// The number and outcome of each entry.
fn history<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<(u64, String)> {
    let entries = objects
        .into_iter()
        .filter(|it| it["metadata"]["labels"]["serin.dev/target"] == WEB);
    let entry = |it: &Value| {
        (
            it["revision"].as_u64().unwrap_or(0),
            text(&it["metadata"]["annotations"]["serin.dev/outcome"]).to_owned(),
        )
    };
    let mut entries = Vec::from_iter(entries.map(entry));
    entries.sort();
    entries
}

async fn is_as_it_was(site: &mut Site, backup: &[Value]) -> Result<()> {
    let status = site.phase("Failed").await?;
    ensure_eq!(status.field("release")["state"]["runs"], 3);
    ensure_eq!(history(&site.api.list(kind::REVISION, "").await?), history(backup));
    site.has_pods(&[("v2", 4)]).await?;
    let tried = site
        .statuses(WEB)?
        .into_iter()
        .find(|it| !matches!(it.phase(), "" | "Initializing" | "Failed"));
    ensure_eq!(tried.map(|it| it.to_string()), None::<String>);
    Ok(())
}

pub async fn a_canary_that_comes_first_waits_and_keeps_its_verdicts_and_history(site: &mut Site) -> Result<()> {
    let backup = deployments_backup(site).await?;
    at_a_second_site(site, async |site| {
        restore(site, &backup, |it| it["metadata"]["labels"][LABEL].is_null()).await?;
        let status = site
            .status("it to wait", |it| it.blocked_by("waits for Deployment web-primary"))
            .await?;
        status.says(&["kubectl annotate canary web", CHECKPOINT])?;
        ensure_eq!(site.api.get(kind::DEPLOYMENT, PRIMARY).await?, Value::Null);
        restore(site, &backup, |it| it["metadata"]["labels"][LABEL].is_string()).await?;
        is_as_it_was(site, &backup).await?;
        ensure_eq!(site.versions_started_by(WEB)?, Vec::<String>::new());

        site.release(&App::unpullable()).await?;
        ensure_eq!(site.phase("Progressing").await?.field("release")["state"]["runs"], 4);
        Ok(())
    })
    .await
}

pub async fn the_users_service_is_waited_for_if_it_comes_last(site: &mut Site) -> Result<()> {
    let mut service = fixtures::service()?;
    service["spec"]["ports"] = json!([service["spec"]["ports"][0], {"name": "admin", "port": 81}]);
    let ports = site.api.apply(&service).await?["spec"]["ports"].take();
    let backup = deployments_backup(site).await?;
    at_a_second_site(site, async |site| {
        let is_main = |it: &Value| it["kind"] == kind::SERVICE.1 && it["metadata"]["name"] == WEB;
        restore(site, &backup, |it| !is_main(it)).await?;
        site.status("it to wait", |it| it.blocked_by("waits for Service web"))
            .await?;
        restore(site, &backup, is_main).await?;
        is_as_it_was(site, &backup).await?;
        ensure_eq!(site.api.get(kind::SERVICE, WEB).await?["spec"]["ports"], ports);
        Ok(())
    })
    .await
}

/// As in a backup that was taken while objects had owner references, and a Canary had no checkpoint.
pub async fn objects_that_have_lost_every_tie_are_found_by_their_marks(site: &mut Site) -> Result<()> {
    let mut backup = deployments_backup(site).await?;
    for object in &mut backup {
        for (map, key) in [("labels", LABEL), ("annotations", CHECKPOINT)] {
            object["metadata"][map].as_object_mut().and_then(|map| map.remove(key));
        }
    }
    at_a_second_site(site, async |site| {
        let is_users = |it: &Value| ["settings", WEB].contains(&text(&it["metadata"]["name"]));
        restore(site, &backup, is_users).await?;
        site.status("it to wait", |it| it.blocked_by("restore from backup"))
            .await?;
        restore(site, &backup, |it| !is_users(it)).await?;
        is_as_it_was(site, &backup).await?;

        site.api.delete(kind::CANARY, WEB).await?;
        site.api
            .wait_for(kind::CANARY, WEB, "to be gone", Value::is_null)
            .await?;
        site.has_pods(&[("v2", 4)]).await?;
        for (kind, left) in [(kind::DEPLOYMENT, 1), (kind::SERVICE, 1), (kind::REVISION, 0)] {
            ensure_eq!(site.api.list(kind, "").await?.len(), left);
        }
        ensure_eq!(
            site.api
                .list(CONFIG_MAP, "")
                .await?
                .iter()
                .filter(|it| it["immutable"] == true)
                .count(),
            0
        );

        site.apply(&fixtures::one_step(json!({}))?).await?;
        site.phase("Initialized").await.map(drop)
    })
    .await
}

pub async fn a_stateful_sets_pods_go_back_to_the_promoted_revision(site: &mut Site) -> Result<()> {
    let target = |app: &App| {
        let [mut set, _] = fixtures::stateful_set(app)?;
        fixtures::merge(&mut set["spec"], json!({"replicas": 4, "minReadySeconds": 0}));
        Ok(set)
    };
    let [_, mut canary] = fixtures::stateful_set(&app("v1"))?;
    fixtures::merge(
        &mut canary["spec"]["analysis"],
        json!({"stepWeight": null, "maxWeight": null, "stepWeights": [25]}),
    );
    let backup = backup_after_a_failure(site, target, canary).await?;
    at_a_second_site(site, async |site| {
        restore(site, &backup, |it| it["kind"] == kind::REVISION.1).await?;
        restore(site, &backup, |it| {
            ![kind::REVISION.1, kind::CANARY.1].contains(&text(&it["kind"]))
        })
        .await?;
        site.has_pods(&[("v3", 4)]).await?;
        restore(site, &backup, |it| it["kind"] == kind::CANARY.1).await?;
        is_as_it_was(site, &backup).await?;
        let set = site.api.get(kind::STATEFUL_SET, WEB).await?;
        ensure_eq!(set["spec"]["template"]["spec"]["containers"][0]["image"], "demo:v3");
        Ok(())
    })
    .await
}
