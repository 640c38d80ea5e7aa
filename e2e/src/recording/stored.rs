//! What a release of serin stored, kept in `e2e/recordings/serin/<release>` for every later one to open.
//!
//! A replay keeps names, generations and field managers. Uids are the new server's, wherever they appear, and the times
//! in a status move forward by the recording's age, so that no deadline has passed in the meantime.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{NAMESPACE, has_operators_status, restore_managers};
use crate::{
    Site,
    api::{Api, Kind, items, kind, text},
    config::{CONFIG_MAP, SECRET},
    fixtures::merge,
    receiver::Receiver,
};

const REPLICA_SET: Kind = Kind("apps/v1", "ReplicaSet");

/// Owners come before what they own, config before the pods that read it, and autoscalers after what they scale.
const KINDS: [Kind; 12] = [
    kind::CANARY,
    kind::ROLLOUT,
    CONFIG_MAP,
    SECRET,
    kind::REVISION,
    kind::DEPLOYMENT,
    kind::STATEFUL_SET,
    kind::SERVICE,
    kind::ROUTE,
    kind::HPA,
    Kind("policy/v1", "PodDisruptionBudget"),
    Kind("networking.k8s.io/v1", "NetworkPolicy"),
];

/// Stands in a file for the start of each hook's URL.
const HOOKS: &str = "HOOKS/";

/// The releases that have been recorded.
pub fn releases() -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for folder in fs::read_dir(super::path("serin"))? {
        names.insert(folder?.file_name().to_string_lossy().into_owned());
    }
    Ok(names.into_iter().collect())
}

fn url_prefix(hooks: &Receiver) -> String {
    text(&hooks.hook("", "")["url"]).to_owned()
}

/// Writes the site's objects as `<release>/<name>`, and beside them a status from each stage that led there.
///
/// The first line holds the time. A workload in the middle of an update also has its `previousTemplate`.
pub async fn save(site: &Site, release: &str, name: &str, hooks: &Receiver) -> Result<()> {
    let mut lines = vec![json!({"recordedAt": Timestamp::now()})];
    for mut object in super::objects(site, &KINDS).await? {
        let is_controllers = items(&object["metadata"]["ownerReferences"])
            .iter()
            .any(|it| it["kind"] == "StatefulSet");
        let is_installations = text(&object["metadata"]["name"]).starts_with(&site.operator.user);
        if is_controllers || is_installations {
            continue;
        }
        if let Some(template) = previous_template(&site.api, &object).await? {
            object["previousTemplate"] = template;
        }
        if let Some(annotations) = object.pointer_mut("/metadata/annotations") {
            merge(annotations, json!({"deployment.kubernetes.io/revision": null}));
        }
        lines.push(object);
    }
    let placeholders = [(&*site.name, NAMESPACE), (&url_prefix(hooks), HOOKS)];
    super::write(&format!("serin/{release}/{name}"), &lines, &placeholders)?;
    super::write(
        &format!("serin/{release}/{name}.statuses"),
        &status_of_each_stage(site)?,
        &placeholders,
    )
}

/// The template that some pods of `workload` still run, if it has been given another.
async fn previous_template(api: &Api, workload: &Value) -> Result<Option<Value>> {
    let mut template = match text(&workload["kind"]) {
        "Deployment" => {
            let mut sets = api.list(REPLICA_SET, "").await?;
            sets.retain(|set| set["metadata"]["ownerReferences"][0]["uid"] == workload["metadata"]["uid"]);
            sets.retain(|set| set["spec"]["replicas"] != 0);
            sets.sort_by_key(|set| text(&set["metadata"]["creationTimestamp"]).to_owned());
            let [older, _newer] = &mut sets[..] else {
                return Ok(None);
            };
            older["spec"]["template"].take()
        }
        "StatefulSet" => {
            let status = api.get(kind::STATEFUL_SET, text(&workload["metadata"]["name"])).await?["status"].take();
            if status["currentRevision"] == status["updateRevision"] {
                return Ok(None);
            }
            api.get(kind::REVISION, text(&status["currentRevision"])).await?["data"]["spec"]["template"].take()
        }
        _ => return Ok(None),
    };
    merge(
        &mut template,
        json!({"$patch": null, "metadata": {"labels": {"pod-template-hash": null}}}),
    );
    Ok(Some(template))
}

fn status_of_each_stage(site: &Site) -> Result<Vec<Value>> {
    let (mut stages, mut statuses) = (BTreeSet::new(), Vec::new());
    for write in site.cluster.audit.writes(&site.name)? {
        let (kind, status) = (&write.object["kind"], &write.object["status"]);
        let stage = json!([kind, status["phase"], status["release"]["state"]["stage"]["name"]]);
        if status["release"].is_object() && stages.insert(stage.to_string()) {
            statuses.push(json!({"kind": kind, "status": status}));
        }
    }
    Ok(statuses)
}

/// Puts a recording back, with hooks that lead to `hooks`, and returns its objects as they now ought to be.
pub async fn replay(site: &Site, release: &str, name: &str, hooks: &Receiver) -> Result<Vec<Value>> {
    let placeholders = [(&*site.name, NAMESPACE), (&url_prefix(hooks), HOOKS)];
    let mut objects = super::read(&format!("serin/{release}/{name}"), &placeholders)?;
    let recorded_at: Timestamp = text(&objects.remove(0)["recordedAt"])
        .parse()
        .context("the recording's time")?;

    for index in 0..objects.len() {
        let old = text(&objects[index]["metadata"]["uid"]).to_owned();
        let created = create(&site.api, &mut objects[index]).await?;
        let new = text(&created["metadata"]["uid"]);
        objects = serde_json::from_str(&json!(objects).to_string().replace(&old, new))?;
    }
    for workload in objects.iter().filter(|it| is_workload(it)) {
        let is_observed = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        let name = text(&workload["metadata"]["name"]);
        site.api
            .wait_for(Kind::of(workload), name, "to be observed", is_observed)
            .await?;
    }

    let age = SignedDuration::from_secs(Timestamp::now().duration_since(recorded_at).as_secs());
    for object in &mut objects {
        if has_operators_status(object) {
            postpone(&mut object["status"], age);
            site.api
                .patch_status(
                    Kind::of(object),
                    text(&object["metadata"]["name"]),
                    object["status"].clone(),
                )
                .await?;
        }
        restore_managers(&site.api, object).await?;
    }
    Ok(objects)
}

fn is_workload(object: &Value) -> bool {
    object["kind"] == kind::DEPLOYMENT.1 || object["kind"] == kind::STATEFUL_SET.1
}

/// Creates `recorded`, and takes its `previousTemplate` out.
async fn create(api: &Api, recorded: &mut Value) -> Result<Value> {
    let previous = recorded
        .as_object_mut()
        .and_then(|fields| fields.remove("previousTemplate"));
    let generation = recorded["metadata"]["generation"].as_u64().unwrap_or(1);
    let mut object = recorded.clone();
    merge(
        &mut object,
        json!({"metadata": {"uid": null, "generation": null, "managedFields": null}, "status": null}),
    );
    if !is_workload(&object) || generation == 1 {
        return api.create(&object).await;
    }

    // A paused Deployment would start no pod. Each change to the history limit adds a generation, and nothing else.
    let (kind, name) = (Kind::of(&object), text(&object["metadata"]["name"]));
    let limit = |generation: u64| json!({"spec": {"paused": null, "revisionHistoryLimit": 100 + generation}});
    let mut first = object.clone();
    merge(&mut first, limit(1));
    if let Some(template) = previous {
        first["spec"]["template"] = template;
    }
    api.create(&first).await?;
    for generation in 2..generation {
        api.patch(kind, name, limit(generation)).await?;
    }
    let count = |number: &Value| number.as_u64().unwrap_or(0);
    let has_pods = |it: &Value| count(&it["status"]["readyReplicas"]) == count(&it["spec"]["replicas"]);
    api.wait_for(kind, name, "to have its pods", has_pods).await?;
    api.replace(&object).await
}

fn postpone(value: &mut Value, by: SignedDuration) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| postpone(field, by)),
        Value::Array(items) => items.iter_mut().for_each(|item| postpone(item, by)),
        Value::String(text) => {
            if let Ok(time) = text.parse::<Timestamp>() {
                *text = (time + by).to_string();
            }
        }
        _ => {}
    }
}
