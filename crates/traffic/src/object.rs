//! One object that carries traffic, and how it is laid over whatever the cluster has.

use serde_json::{Map, Value, json};
use serin_api::{Kind, Metadata, Owner, ServicePlan};

/// On an adopted object: the parts of its spec that serin replaced, saved once. This is a stored format.
const ORIGINAL: &str = "serin.dev/original-spec";

/// These stop Flux from putting an object back as Git has it.
const FLUX_MARKERS: [&str; 2] = ["kustomize.toolkit.fluxcd.io/reconcile", "helm.toolkit.fluxcd.io/driftDetection"];

/// A Service or route as serin wants it.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// With none, its labels and annotations are left alone.
    pub(crate) metadata: Option<Metadata>,
    pub(crate) body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    /// The whole spec is ours.
    Route(Value),
    /// Only the selector and ports are. The rest is allocated by the cluster or chosen by the user.
    Service { selector: Value, plan: Box<ServicePlan> },
}

impl Object {
    /// The part of this object that decides where traffic goes.
    pub fn routing_only(&self) -> Self {
        Self { metadata: None, ..self.clone() }
    }

    /// The object as it should be: `live` with our parts replaced, or a new one.
    ///
    /// One that was there before `owner` is adopted. It gets no owner, and what it loses is saved on it.
    pub fn laid_over(&self, live: Option<&Value>, owner: &Owner) -> Value {
        let before = live.cloned().unwrap_or_else(|| owner.new_object(self.kind, &self.name));
        let owned = Owner::of(&before).as_ref() == Some(owner);
        let mut object = before.clone();
        match &self.body {
            Body::Route(spec) => {
                object["spec"] = spec.clone();
                self.metadata.iter().for_each(|metadata| metadata.apply_to(&mut object));
            }
            Body::Service { selector, plan } => {
                crate::services::shape(&mut object["spec"], selector, plan, owned);
                if let Some(metadata) = self.metadata.as_ref().filter(|_| owned) {
                    metadata.apply_to(&mut object);
                    keep_unmanaged(&before, &mut object, plan);
                }
            }
        }
        let replaced = replaced_fields(&before["spec"], &object["spec"]);
        if (owned && self.metadata.is_some()) || !replaced.is_empty() {
            let annotations = &mut object["metadata"]["annotations"];
            FLUX_MARKERS.into_iter().for_each(|marker| annotations[marker] = json!("disabled"));
            if !owned {
                annotations[ORIGINAL] = json!(saved(&annotations[ORIGINAL], replaced));
            }
        }
        object
    }
}

fn keep_unmanaged(before: &Value, object: &mut Value, plan: &ServicePlan) {
    for (section, keys) in [("labels", &plan.unmanaged_labels), ("annotations", &plan.unmanaged_annotations)] {
        for key in keys {
            if let Some(live) = before["metadata"][section].get(key) {
                object["metadata"][section][key] = live.clone();
            }
        }
    }
}

/// The top-level fields that differ, as they were. One that was absent is null.
fn replaced_fields(before: &Value, after: &Value) -> Map<String, Value> {
    let keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    keys.filter(|key| before[key] != after[key]).map(|key| (key.clone(), before[key].clone())).collect()
}

/// A field that is already saved stays as saved: its later values were ours.
fn saved(annotation: &Value, mut replaced: Map<String, Value>) -> String {
    let earlier: Option<Map<_, _>> = annotation.as_str().and_then(|text| serde_json::from_str(text).ok());
    replaced.extend(earlier.unwrap_or_default());
    Value::Object(replaced).to_string()
}
