//! A stand-in for Knative's controllers: a revision for each template, and a status that follows the spec. No pod runs.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};

use crate::{
    api::{Api, items, kind, text},
    autoscaling::log_error,
    fixtures::WEB,
};

const PERIOD: Duration = Duration::from_millis(100);

/// Why a revision of any image but the demo app's never becomes ready.
pub const UNPULLABLE: &str = "Unable to fetch image";

/// Stands in for Knative for the Service `web`, until it is dropped.
pub struct Knative(JoinHandle<()>);

impl Knative {
    /// Starts in the namespace of `api`.
    pub fn start(api: &Api) -> Self {
        let api = api.clone();
        Self(tokio::spawn(async move {
            let mut templates = Vec::new();
            loop {
                log_error("Knative", reconcile(&api, &mut templates).await);
                sleep(PERIOD).await;
            }
        }))
    }
}

impl Drop for Knative {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn revision_name(number: usize) -> String {
    format!("{WEB}-{number:05}")
}

fn is_pullable(template: &Value) -> bool {
    text(&template["spec"]["containers"][0]["image"]).starts_with("demo:")
}

/// Without the empty objects that a Go client adds, which make no new revision.
fn without_empty_objects(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_empty_objects).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, it)| (key, without_empty_objects(it)))
            .filter(|it| it.1 != json!({}))
            .collect(),
        other => other.clone(),
    }
}

async fn reconcile(api: &Api, templates: &mut Vec<Value>) -> Result<()> {
    let service = api.get(kind::KNATIVE_SERVICE, WEB).await?;
    let (generation, template) = (&service["metadata"]["generation"], &service["spec"]["template"]);
    if service["status"]["observedGeneration"] == *generation {
        return Ok(());
    }
    if templates.last().map(without_empty_objects) != Some(without_empty_objects(template)) {
        make_revision(api, &revision_name(templates.len() + 1), template).await?;
        templates.push(template.clone());
    }
    let ready = templates
        .iter()
        .rposition(is_pullable)
        .map(|index| revision_name(index + 1));
    let everything = [json!({"latestRevision": true, "percent": 100})];
    let entries = Some(items(&service["spec"]["traffic"]))
        .filter(|it| !it.is_empty())
        .unwrap_or(&everything);
    let traffic = entries.iter().cloned().map(|mut entry| {
        if entry["latestRevision"] == true {
            entry["revisionName"] = json!(ready);
        }
        entry
    });
    let status = json!({
        "observedGeneration": generation,
        "latestCreatedRevisionName": revision_name(templates.len()),
        "latestReadyRevisionName": ready,
        "traffic": traffic.collect::<Vec<_>>(),
        "conditions": [{"type": "RoutesReady", "status": "True"}],
    });
    api.patch_status(kind::KNATIVE_SERVICE, WEB, status).await.map(drop)
}

async fn make_revision(api: &Api, name: &str, template: &Value) -> Result<()> {
    let kind = kind::KNATIVE_REVISION;
    api.apply(&json!({"apiVersion": kind.0, "kind": kind.1, "metadata": {"name": name}, "spec": template["spec"]}))
        .await?;
    let (status, message) = if is_pullable(template) {
        ("True", "")
    } else {
        ("False", UNPULLABLE)
    };
    let since = Timestamp::now().strftime("%FT%TZ").to_string();
    let ready = json!({"type": "Ready", "status": status, "message": message, "lastTransitionTime": since});
    api.patch_status(kind, name, json!({"observedGeneration": 1, "conditions": [ready]}))
        .await
        .map(drop)
}
