//! An object as a watch delivers it.

use std::borrow::Cow;

use kube::{Resource, api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use serin_object::Kind;
use smol_str::SmolStr;

/// Untyped, so that one which cannot be decoded is its own problem and not the list's. What no view reads is skipped
/// as it is parsed, and `managedFields` is often half of the text.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub(super) struct Object {
    /// Just the version, from which the watcher resumes.
    meta: ObjectMeta,
    pub json: Value,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
    /// Such as the `data` of a ConfigMap. These are buffered as they are parsed, so the usual ones are named above.
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default, rename = "managedFields")]
    managers: Option<Vec<Manager>>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

/// Of an entry in `managedFields`, only who it belongs to is read.
#[derive(Deserialize, Serialize)]
struct Manager {
    #[serde(default)]
    manager: SmolStr,
}

impl From<Wire> for Object {
    fn from(
        Wire {
            metadata: Metadata { mut fields, managers },
            spec,
            status,
            others,
        }: Wire,
    ) -> Self {
        fields.insert("managedFields".to_owned(), json!(managers));
        let resource_version = fields.get("resourceVersion").and_then(Value::as_str).map(str::to_owned);
        let json = [("metadata", fields.into()), ("spec", spec), ("status", status)]
            .into_iter()
            .map(|(field, value): (&str, Value)| (field.to_owned(), value))
            .chain(others)
            .collect();
        Self {
            meta: ObjectMeta {
                resource_version,
                ..ObjectMeta::default()
            },
            json,
        }
    }
}

impl Object {
    /// For a kind whose content must not be kept. `kubectl apply` repeats all of an object in an annotation.
    pub fn bare_metadata(mut self) -> Value {
        if let Some(metadata) = self.json["metadata"].as_object_mut() {
            metadata.remove("annotations");
            metadata.remove("managedFields");
        }
        self.json
    }
}

impl Resource for Object {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name.into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.version.into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.into()
    }

    /// kube's watcher is used only to learn that an object has changed.
    fn metadata_api() -> bool {
        true
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_names_of_field_managers_are_kept_and_no_annotation_of_config() {
        let metadata = json!({"resourceVersion": "7", "annotations": {"a": "b"}, "managedFields": [{"manager": "helm", "fieldsV1": {}}]});
        let sent = json!({"metadata": metadata, "spec": {"unheardOf": 2.5}, "data": {"a": "b"}});
        let whole = Object::deserialize(&sent).unwrap();
        assert_eq!(whole.json["data"], sent["data"]);
        assert_eq!(
            whole.json["metadata"],
            json!({"resourceVersion": "7", "annotations": {"a": "b"}, "managedFields": [{"manager": "helm"}]})
        );
        assert_eq!(
            (&whole.json["spec"], whole.meta.resource_version.as_deref()),
            (&sent["spec"], Some("7"))
        );
        assert_eq!(whole.bare_metadata()["metadata"], json!({"resourceVersion": "7"}));
    }
}
