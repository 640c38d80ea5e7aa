//! Objects that Flagger's users wrote, under our CRDs.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    autoscaling::hpa,
    fixtures::{self, App},
    oracle::Oracle,
    receiver::Receiver,
    site::Status,
    wait,
};

use crate::runner::{Skipped, Test, ensure_eq};

/// Files are numbered, and those after this one are wrong on purpose.
const LAST_VALID: u32 = 23;

const NO_FOLDER: Skipped = Skipped("SERIN_MANIFESTS does not name a folder of manifests");

/// The valid files, by number.
fn files() -> Result<Vec<(u32, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(env::var_os("SERIN_MANIFESTS").context(NO_FOLDER)?)? {
        let entry = entry?;
        let number = entry
            .file_name()
            .to_string_lossy()
            .get(..2)
            .and_then(|it| it.parse().ok());
        files.extend(
            number
                .filter(|number| *number <= LAST_VALID)
                .map(|number| (number, entry.path())),
        );
    }
    files.sort();
    ensure_eq!(files.len(), LAST_VALID as usize);
    Ok(files)
}

fn objects(file: &Path) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&fs::read_to_string(file)?)?)
}

pub async fn real_ones_read_back_whole(site: &mut Site) -> Result<()> {
    for (number, file) in files()? {
        round_trip(site, &file).await.context(number)?;
    }
    Ok(())
}

/// No operator runs at this site, so nothing that a manifest names is ever contacted.
async fn round_trip(site: &Site, file: &Path) -> Result<()> {
    let mut objects = objects(file)?;
    objects.retain(|object| text(&object["apiVersion"]).starts_with("flagger.app/"));
    ensure!(!objects.is_empty(), "it holds none of Flagger's objects");
    for mut object in objects {
        object["metadata"]["namespace"] = site.name.as_str().into();
        let kind = Kind::of(&object);
        let name = text(&object["metadata"]["name"]);
        site.api.apply(&object).await?;
        let stored = site.api.get(kind, name).await?;
        site.api.delete(kind, name).await?;
        has_every_written_field(&stored, &object, name)?;
    }
    Ok(())
}

/// The server may add fields, but must keep every one that was written.
fn has_every_written_field(stored: &Value, written: &Value, path: &str) -> Result<()> {
    match (stored, written) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .try_for_each(|(key, value)| has_every_written_field(&stored[key], value, &format!("{path}.{key}"))),
        (Value::Array(kept), Value::Array(items)) if kept.len() == items.len() => kept
            .iter()
            .zip(items)
            .try_for_each(|(kept, item)| has_every_written_field(kept, item, path)),
        (Value::Number(kept), Value::Number(number)) if kept.as_f64() == number.as_f64() => Ok(()),
        _ => {
            ensure!(
                stored == written,
                "{path} was written as {written} and read as {stored}"
            );
            Ok(())
        }
    }
}

/// A test for each file that has Canaries.
pub fn releases() -> Result<Vec<Test>> {
    const NAME: &str = "is_released";
    if env::var_os("SERIN_MANIFESTS").is_none() {
        let skipped = Test::new(&format!("manifests::each_canary_{NAME}"), |_| {
            Box::pin(async { None.context(NO_FOLDER) })
        });
        return Ok(vec![skipped]);
    }
    let mut tests = Vec::new();
    for (number, file) in files()? {
        let canaries = Vec::from_iter(objects(&file)?.into_iter().filter(|object| object["kind"] == "Canary"));
        if !canaries.is_empty() {
            let name = format!("manifests::file_{number:02}_{NAME}");
            tests.push(Test::new(&name, move |site| {
                Box::pin(release_all(site, canaries.clone()))
            }));
        }
    }
    Ok(tests)
}

async fn release_all(site: &mut Site, canaries: Vec<Value>) -> Result<()> {
    // The flag that its author would have run with.
    let kuma_mesh = canaries
        .iter()
        .find_map(|it| it["metadata"]["annotations"]["kuma.io/mesh"].as_str());
    site.operator.flags = vec!["--mesh-provider", if kuma_mesh.is_some() { "kuma" } else { "istio" }];
    if let Some(mesh) = kuma_mesh {
        crate::routers::route_all_of_kuma_mesh(site, mesh).await?;
    }
    site.operator.start().await?;
    try_join_all(canaries.into_iter().map(|canary| release(site, canary)))
        .await
        .map(drop)
}

/// Only its namespace, its interval and its addresses are changed. Its queries are given a value that passes.
async fn release(site: &Site, mut canary: Value) -> Result<()> {
    let (oracle, receiver) = (Oracle::start(&site.cluster.http).await?, Receiver::start().await?);
    let spec = json!({"metricsServer": oracle.url, "analysis": {"interval": "1s"}});
    fixtures::merge(&mut canary, json!({"metadata": {"namespace": site.name}, "spec": spec}));
    for hook in canary["spec"]["analysis"]
        .get_mut("webhooks")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        hook["url"] = receiver.hook("", "any")["url"].take();
    }
    for metric in canary["spec"]["analysis"]
        .get_mut("metrics")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        answer_within_bounds(site, &oracle, metric).await?;
    }
    let (name, spec) = (text(&canary["metadata"]["name"]).to_owned(), canary["spec"].clone());
    for object in referenced_objects(site, &spec, "v1")? {
        site.api.apply(&object).await?;
    }

    let next = async |what: &str, predicate: &dyn Fn(&Status) -> bool| {
        wait::until_some(&format!("{name} {what}"), async || {
            Ok(site.statuses(&name)?.into_iter().find(predicate))
        })
        .await
    };
    site.api.apply(&canary).await?;
    let answer = next("to be initialized or refused", &|it| {
        it.is("Blocked") || it.is("Promoted")
    })
    .await?;
    ensure!(!answer.is("Blocked"), "{name}: {answer}");

    let target = &referenced_objects(site, &spec, "v2")?[0];
    let template = json!({"spec": {"template": target["spec"]["template"]}});
    site.api
        .patch(kind::DEPLOYMENT, text(&target["metadata"]["name"]), template)
        .await?;
    let end = next("to end its release", &|it| matches!(it.phase(), "Succeeded" | "Failed")).await?;
    ensure!(end.phase() == "Succeeded", "{name}: {end}");
    ensure_eq!(
        site.timeline_of(text(&spec["targetRef"]["name"]))?.primary_images(),
        ["demo:v1", "demo:v2"]
    );
    Ok(())
}

async fn answer_within_bounds(site: &Site, oracle: &Oracle, metric: &mut Value) -> Result<()> {
    let bounds = [
        &metric["thresholdRange"]["min"],
        &metric["thresholdRange"]["max"],
        &metric["threshold"],
    ];
    let value = bounds.into_iter().find_map(Value::as_f64).unwrap_or(0.0);
    if let Some(query) = metric["query"].as_str() {
        metric["query"] = Oracle::answering(query, value).into();
    }
    if let Some(reference) = metric.get_mut("templateRef") {
        reference["namespace"] = site.name.as_str().into();
        let spec =
            json!({"provider": {"type": "prometheus", "address": oracle.url}, "query": Oracle::answering("up", value)});
        let metadata = json!({"name": reference["name"]});
        let template =
            json!({"apiVersion": kind::CANARY.0, "kind": "MetricTemplate", "metadata": metadata, "spec": spec});
        site.api.apply(&template).await?;
    }
    Ok(())
}

/// The target, running `version`, and then whatever else `spec` names.
fn referenced_objects(site: &Site, spec: &Value, version: &str) -> Result<Vec<Value>> {
    let (name, service) = (&spec["targetRef"]["name"], &spec["service"]);
    let mut target = fixtures::deployment_named(text(name), &App::version(version))?;
    target["spec"]["replicas"] = 1.into();
    let port = service["targetPort"].as_u64().or(service["port"].as_u64());
    target["spec"]["template"]["spec"]["containers"][0]["ports"][0]["containerPort"] = json!(port);

    let object = |Kind(api_version, kind), reference: &str, body: Value| {
        let metadata = json!({"name": spec[reference]["name"]});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": body})
    };
    let mut objects = vec![target];
    let mut scaler = hpa(1, 2)["spec"].take();
    scaler["scaleTargetRef"]["name"] = name.clone();
    let triggers = json!([{"type": "cpu", "metadata": {"value": "80"}}]);
    let keda = json!({"scaleTargetRef": {"name": name}, "minReplicaCount": 1, "triggers": triggers});
    match text(&spec["autoscalerRef"]["kind"]) {
        "HorizontalPodAutoscaler" => objects.push(object(kind::HPA, "autoscalerRef", scaler)),
        "ScaledObject" => objects.push(object(kind::SCALED_OBJECT, "autoscalerRef", keda)),
        _ => {}
    }
    if spec["ingressRef"].is_object() {
        let backend = json!({"service": {"name": name, "port": {"number": service["port"]}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        let rule = json!({"host": format!("{}.localhost", site.name), "http": {"paths": paths}});
        objects.push(object(kind::INGRESS, "ingressRef", json!({"rules": [rule]})));
    }
    Ok(objects)
}
