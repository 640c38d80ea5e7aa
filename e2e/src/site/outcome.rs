//! What a test left behind, in a form that can be compared between sites.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};

use super::Site;
use crate::{
    api::{Kind, items, kind, text},
    config::{self, CONFIG_MAP},
    fixtures::{self, PRIMARY, WEB},
};

const KINDS: [Kind; 5] = [kind::DEPLOYMENT, kind::SERVICE, kind::ROUTE, kind::REVISION, CONFIG_MAP];

/// Every field of the sample app's objects that does not depend on the time or the namespace, by its path.
#[derive(Clone, Debug, Default)]
pub struct ObservedFields(BTreeMap<String, Value>);

impl ObservedFields {
    /// The fields in which this is not as `expected`.
    pub fn differences(&self, expected: &Self) -> Vec<String> {
        let show = |value: Option<&Value>| value.map_or_else(|| "absent".into(), Value::to_string);
        let paths: BTreeSet<_> = self.0.keys().chain(expected.0.keys()).collect();
        let fields = paths
            .into_iter()
            .map(|path| (path, self.0.get(path), expected.0.get(path)));
        let differing = fields.filter(|(_, found, expected)| found != expected);
        differing
            .map(|(path, found, expected)| format!("{path} is {}, not {}", show(found), show(expected)))
            .collect()
    }

    /// The fields of `earlier` that this lacks, or has changed although they are not `expected_to_change`.
    pub fn losses(&self, earlier: &Self, expected_to_change: impl Fn(&str) -> bool) -> Vec<String> {
        let loss = |(path, was): (&String, &Value)| match self.0.get(path) {
            None => Some(format!("{path} was {was}, and is absent")),
            Some(is) if is != was && !expected_to_change(path) => Some(format!("{path} was {was}, and is {is}")),
            Some(_) => None,
        };
        earlier.0.iter().filter_map(loss).collect()
    }

    /// Records each field of `value`, under `path`.
    pub fn add(&mut self, path: String, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, value)| self.add(format!("{path}.{key}"), value)),
            Value::Array(items) if items.iter().all(Value::is_object) => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| self.add(format!("{path}[{index}]"), item));
            }
            _ => drop(self.0.insert(path, value.clone())),
        }
    }
}

impl Site {
    /// The sample app as it is now, and the traffic shares and primary images that it has had.
    pub async fn observed_fields(&self) -> Result<ObservedFields> {
        let mut observed = ObservedFields::default();
        for kind in KINDS {
            for object in self.sample_app_objects(kind).await? {
                self.add_observed(&mut observed, kind.1, object)?;
            }
        }
        let describe = |pod: &Value| {
            let (metadata, image) = (&pod["metadata"], &pod["spec"]["containers"][0]["image"]);
            json!([
                metadata["labels"]["app"],
                image,
                metadata["annotations"][config::ANNOTATION]
            ])
        };
        observed.add(
            "pods".into(),
            &self.sample_app_objects(kind::POD).await?.iter().map(describe).collect(),
        );
        observed.add(
            "Canary".into(),
            &canary_summary(&self.api.get(kind::CANARY, WEB).await?),
        );
        // Each write to the primary's spec is a change to production, so not even their number may differ.
        let primary = self.api.get(kind::DEPLOYMENT, PRIMARY).await?;
        observed.add("primary's generation".into(), &primary["metadata"]["generation"]);
        let timeline = self.timeline()?;
        observed.add(
            "course".into(),
            &json!({"shares": timeline.shares(), "primary": timeline.primary_images()}),
        );
        Ok(observed)
    }

    /// Adds `object` to `observed`, under `prefix` and its name.
    pub fn add_observed(&self, observed: &mut ObservedFields, prefix: &str, object: Value) -> Result<()> {
        let path = format!("{prefix}/{}", text(&object["metadata"]["name"]));
        let without_namespace = |text: String| text.replace(&self.name, "NAMESPACE");
        observed.add(
            without_namespace(path),
            &serde_json::from_str(&without_namespace(without_noise(object).to_string()))?,
        );
        Ok(())
    }

    /// The sample app's objects of one kind, without its neighbours'.
    pub async fn sample_app_objects(&self, kind: Kind<'_>) -> Result<Vec<Value>> {
        let mut objects = self.api.list(kind, "").await?;
        objects.retain(|object| text(&object["metadata"]["name"]).starts_with(WEB));
        Ok(objects)
    }
}

fn without_noise(mut object: Value) -> Value {
    let mut metadata = object["metadata"].take();
    let owners: Vec<_> = items(&metadata["ownerReferences"])
        .iter()
        .map(|it| json!([it["kind"], it["name"]]))
        .collect();
    metadata["ownerReferences"] = owners.into();
    object["metadata"] = metadata;
    let incidental = json!({
        "metadata": {
            "uid": null,
            "resourceVersion": null,
            "generation": null,
            "creationTimestamp": null,
            "managedFields": null,
            "annotations": {"serin.dev/recalled-for": null, "serin.dev/last-share": null, "serin.dev/admitted": null, "serin.dev/observed-generation": null},
        },
        "spec": {"clusterIP": null, "clusterIPs": null},
        "status": null,
    });
    fixtures::merge(&mut object, incidental);
    object
}

fn canary_summary(canary: &Value) -> Value {
    let status = &canary["status"];
    // `Blocked: False` counts as no condition, since an API server that is starting blocks any Canary for a moment.
    let is_past_block = |it: &Value| it["type"] == "Blocked" && it["status"] == "False";
    let conditions = items(&status["conditions"]).iter().filter(|it| !is_past_block(it));
    let conditions = conditions.map(|it| json!([it["type"], it["status"], it["reason"]]));
    json!({
        "finalizers": canary["metadata"]["finalizers"],
        "phase": status["phase"],
        "canaryWeight": status["canaryWeight"],
        "lastAppliedSpec": status["lastAppliedSpec"],
        "lastPromotedSpec": status["lastPromotedSpec"],
        "trackedConfigs": status["trackedConfigs"],
        "conditions": conditions.collect::<Value>(),
        "runs": status["release"]["state"]["runs"],
        "owed": status["release"]["state"]["owed"],
    })
}
