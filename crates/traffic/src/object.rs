//! One object that carries traffic, and how it is laid over whatever the cluster has.

use serde_json::{Map, Value, json};
use serin_api::{Kind, Metadata, Owner, ServicePlan, go_json, short_hash};

use crate::services::Shape;

/// On an adopted object: the spec fields and annotations that serin replaced, and a digest of what it wrote.
/// This is a stored format.
const ORIGINAL: &str = "serin.dev/original";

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
    /// Set when the object is to be given back.
    pub(crate) parting: Option<Parting>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    /// The whole spec is ours.
    Route(Value),
    /// Only the selector and ports are. The rest is allocated by the cluster or chosen by the user.
    Service(Box<Shape>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parting {
    /// The owner reference for an object that we made. With none it stays ours, and is deleted.
    pub heir: Option<Value>,
    /// The names that nothing may refer to any more.
    pub doomed: [String; 2],
}

impl Object {
    pub(crate) fn new(kind: Kind, name: String, metadata: Metadata, body: Body) -> Self {
        Self { kind, name, metadata: Some(metadata), body, parting: None }
    }

    /// The part of this object that decides where traffic goes.
    pub fn routing_only(&self) -> Self {
        Self { metadata: None, ..self.clone() }
    }

    /// The object as it should be: `live` with our parts replaced, or a new one.
    ///
    /// One that was there before `owner` is adopted. It gets no owner, and what it loses is saved on it.
    pub fn laid_over(&self, live: Option<&Value>, owner: &Owner) -> Value {
        let before = live.cloned().unwrap_or_else(|| owner.new_object(self.kind, &self.name));
        let owned = owner.owns(&before);
        match &self.parting {
            // It may yet be needed as it is, if the target fails before it is deleted.
            Some(Parting { heir: None, .. }) if owned => return before,
            Some(parting) => return self.given_back(before, parting, owned.then_some(owner)),
            None => {}
        }
        let mut object = before.clone();
        match &self.body {
            Body::Route(spec) => {
                object["spec"] = spec.clone();
                self.metadata.iter().for_each(|metadata| metadata.apply_to(&mut object));
            }
            Body::Service(shape) => {
                shape.apply_to(&mut object["spec"], owned, live.is_none());
                if let Some(metadata) = self.metadata.as_ref().filter(|_| owned) {
                    metadata.apply_to(&mut object);
                    keep_unmanaged(&before, &mut object, &shape.plan);
                }
            }
        }
        let replaced = replaced_fields(&before["spec"], &object["spec"]);
        if (owned && self.metadata.is_some()) || !replaced.is_empty() {
            if !owned {
                let original = with_replaced(saved(&before), &before, &object, replaced);
                object["metadata"]["annotations"][ORIGINAL] = json!(original.to_string());
            }
            FLUX_MARKERS.into_iter().for_each(|marker| object["metadata"]["annotations"][marker] = json!("disabled"));
        }
        object
    }

    /// Undoes our changes to an adopted object, and points one that is `ours` at the target, which then owns it.
    fn given_back(&self, mut object: Value, parting: &Parting, ours: Option<&Owner>) -> Value {
        let original = if ours.is_none() { saved(&object).into() } else { Value::Null };
        restore(&mut object, &original, "spec");
        restore(&mut object["metadata"], &original, "annotations");
        object["metadata"]["annotations"][ORIGINAL] = Value::Null;
        match &self.body {
            Body::Service(shape) => shape.give_back(&mut object["spec"], ours.is_some()),
            Body::Route(spec) if parting.doomed.iter().any(|name| mentions(&object["spec"], name)) => {
                object["spec"] = spec.clone()
            }
            Body::Route(_) => {}
        }
        match ours {
            Some(owner) => {
                owner.bequeath(&mut object, parting.heir.clone());
                FLUX_MARKERS.into_iter().for_each(|marker| object["metadata"]["annotations"][marker] = Value::Null);
                Metadata::forget(&mut object);
            }
            None => Metadata::default().apply_to(&mut object),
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

/// `original` with what a write replaces. A value that we wrote ourselves is not saved, but a later one of the user's is.
fn with_replaced(
    mut original: Map<String, Value>,
    before: &Value,
    after: &Value,
    replaced: Map<String, Value>,
) -> Value {
    let markers = FLUX_MARKERS.map(|key| (key.to_owned(), before["metadata"]["annotations"][key].clone()));
    original.entry("annotations").or_insert_with(|| Value::Object(markers.into_iter().collect()));
    let mut original = Value::Object(original);
    for (field, old) in replaced {
        if original["written"][&field] != short_hash(&go_json(&old)) {
            original["spec"][&field] = old;
        }
        original["written"][&field] = json!(short_hash(&go_json(&after["spec"][&field])));
    }
    original
}

/// The sections of an object's record of what we replaced. Anything else there is someone's damage.
fn saved(object: &Value) -> Map<String, Value> {
    let text = object["metadata"]["annotations"][ORIGINAL].as_str().unwrap_or_default();
    let mut sections: Map<_, _> = serde_json::from_str(text).unwrap_or_default();
    sections.retain(|_, section| section.is_object());
    sections
}

/// Copies each entry of one `section` of `original` into `object`.
fn restore(object: &mut Value, original: &Value, section: &str) {
    for (key, value) in original[section].as_object().into_iter().flatten() {
        object[section][key] = value.clone();
    }
}

/// The port of the main Service that will lead to the application once the Service has been given back.
pub fn port_after_hand_back(service: &Value, plan: &ServicePlan) -> Option<u64> {
    let mut restored = service.clone();
    restore(&mut restored, &saved(service).into(), "spec");
    let ports = restored["spec"]["ports"].as_array()?;
    let with = |field: &str, value: Value| ports.iter().find(|port| port[field] == value);
    with("port", json!(plan.port.number)).or(with("targetPort", json!(plan.port.target))).or(ports.first())?["port"]
        .as_u64()
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, name)),
        other => other == name,
    }
}
