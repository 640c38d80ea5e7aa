//! What an adopted object was, kept in an annotation on the object itself. This is a stored format.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use serin_api::{go_json, items_mut, short_hash};

/// The spec fields and annotations that serin replaced, and for a Service a digest of what it wrote.
pub(crate) const ORIGINAL: &str = "serin.dev/original";

#[derive(Default, PartialEq)]
pub(crate) struct Original(Map<String, Value>);

impl Original {
    /// Reads the sections of an object's annotation. Anything in it that is not a JSON object is corrupt, and is
    /// dropped.
    pub fn of(object: &Value) -> Self {
        let text = object["metadata"]["annotations"][ORIGINAL].as_str().unwrap_or_default();
        let mut sections: Map<_, _> = serde_json::from_str(text).unwrap_or_default();
        sections.retain(|_, section| section.is_object());
        Self(sections)
    }

    /// The spec that Flagger would have given back.
    pub fn left_by_flagger(object: &Value) -> Option<Value> {
        let read = |key| serde_json::from_str::<Value>(object["metadata"]["annotations"][key].as_str()?).ok();
        let applied = read("kubectl.kubernetes.io/last-applied-configuration").map(|applied| applied["spec"].clone());
        applied
            .or_else(|| read("flagger.kubernetes.io/original-configuration"))
            .filter(Value::is_object)
    }

    /// The whole spec of a route, or null.
    pub fn spec(&self) -> &Value {
        self.0.get("spec").unwrap_or(&Value::Null)
    }

    pub fn save_spec(&mut self, spec: &Value) {
        self.0.insert(
            "spec".to_owned(),
            if spec.is_object() { spec.clone() } else { json!({}) },
        );
    }

    /// Saves the top-level fields that a write replaces. A value that we wrote ourselves is not saved, but a later one
    /// of the user's is. One that was absent is saved as null.
    pub fn save_fields(&mut self, before: &Value, after: &Value) {
        let keys: BTreeSet<_> = [before, after]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .collect();
        for field in keys.into_iter().filter(|field| before[field] != after[field]) {
            let users = if self.is_written(field, &before[field]) {
                &self.spec()[field]
            } else {
                &before[field]
            };
            self.save_field(field, users.clone(), &after[field]);
        }
    }

    /// Saves the user's value of a field, and a digest of the value `written` in its place.
    pub fn save_field(&mut self, field: &str, users: Value, written: &Value) {
        self.section("spec")[field] = users;
        self.section("written")[field] = json!(digest(&without_node_ports(written)));
    }

    pub fn has_written(&self, field: &str) -> bool {
        self.written(field).is_some()
    }

    fn written(&self, field: &str) -> Option<&str> {
        self.0.get("written")?[field].as_str()
    }

    /// Whether `value` is what serin wrote. The cluster adds node ports afterwards, and older digests include them.
    fn is_written(&self, field: &str, value: &Value) -> bool {
        self.written(field)
            .is_some_and(|it| it == digest(&without_node_ports(value)) || it == digest(value))
    }

    /// A field of a Service's spec as its user last had it.
    pub fn users_field(service: &Value, field: &str) -> Value {
        let original = Self::of(service);
        let live = &service["spec"][field];
        if original.is_written(field, live) {
            &original.spec()[field]
        } else {
            live
        }
        .clone()
    }

    /// Saves these annotations as `object` first had them.
    pub fn save_annotations<'a>(&mut self, object: &Value, keys: impl Iterator<Item = &'a str>) {
        for key in keys {
            if self.section("annotations").get(key).is_none() {
                self.section("annotations")[key] = object["metadata"]["annotations"][key].clone();
            }
        }
    }

    /// Restores those of these annotations that were saved, and forgets them.
    pub fn restore_annotations<'a>(object: &mut Value, keys: impl Iterator<Item = &'a str>) {
        for key in keys {
            let mut original = Self::of(object);
            if let Some(users) = original
                .section("annotations")
                .as_object_mut()
                .and_then(|noted| noted.remove(key))
            {
                object["metadata"]["annotations"][key] = users;
                original.store_on(object);
            }
        }
    }

    pub fn store_on(self, object: &mut Value) {
        object["metadata"]["annotations"][ORIGINAL] = json!(Value::from(self.0).to_string());
    }

    /// Restores the saved fields and annotations, and removes the annotation that held them.
    pub fn restore(&self, object: &mut Value) {
        let entries = |section: &str| self.0.get(section).and_then(Value::as_object).into_iter().flatten();
        for (field, value) in entries("spec") {
            // A field that the user has edited since serin's last write keeps their value.
            if !self.has_written(field) || self.is_written(field, &object["spec"][field]) {
                object["spec"][field] = value.clone();
            }
        }
        entries("annotations").for_each(|(key, value)| object["metadata"]["annotations"][key] = value.clone());
        object["metadata"]["annotations"][ORIGINAL] = Value::Null;
    }

    fn section(&mut self, name: &str) -> &mut Value {
        self.0.entry(name).or_insert_with(|| json!({}))
    }
}

fn digest(value: &Value) -> String {
    short_hash(&go_json(value))
}

fn without_node_ports(field: &Value) -> Value {
    let mut field = field.clone();
    items_mut(Some(&mut field))
        .filter_map(Value::as_object_mut)
        .for_each(|port| drop(port.remove("nodePort")));
    field
}

/// Whether serin has changed this object of a user's.
pub fn is_adopted(object: &Value) -> bool {
    object["metadata"]["annotations"][ORIGINAL].is_string()
}

/// The selector of a Service as its user last had it.
pub fn users_selector(service: &Value) -> Value {
    Original::users_field(service, "selector")
}

/// Whether someone has replaced the selector that serin gave an adopted Service.
pub fn is_selector_reset(service: &Value) -> bool {
    let original = Original::of(service);
    original.has_written("selector") && !original.is_written("selector", &service["spec"]["selector"])
}
