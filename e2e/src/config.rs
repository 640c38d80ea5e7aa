//! ConfigMaps and Secrets, as a pod reads them.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::api::{Api, Kind, items, text};

/// On every answer of the app: the values that its pod read when it started, such as `mode=a token=1`.
pub const HEADER: &str = "x-demo-config";
/// On every pod that has started: the same values.
pub const ANNOTATION: &str = "demo/config";

#[expect(missing_docs, reason = "it is its own description")]
pub const CONFIG_MAP: Kind = Kind("v1", "ConfigMap");
#[expect(missing_docs, reason = "it is its own description")]
pub const SECRET: Kind = Kind("v1", "Secret");

/// The references that the node follows: a list in the pod spec, the path within its items, and the name's field.
const REFERENCES: [(&str, &str, &str, Kind); 6] = [
    ("/volumes", "/configMap", "name", CONFIG_MAP),
    ("/volumes", "/secret", "secretName", SECRET),
    ("/containers/0/envFrom", "/configMapRef", "name", CONFIG_MAP),
    ("/containers/0/envFrom", "/secretRef", "name", SECRET),
    ("/containers/0/env", "/valueFrom/configMapKeyRef", "name", CONFIG_MAP),
    ("/containers/0/env", "/valueFrom/secretKeyRef", "name", SECRET),
];

/// A ConfigMap with one value.
pub fn config_map(name: &str, key: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {key: value}})
}

/// A Secret with one value.
pub fn secret(name: &str, key: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {key: base64(value)}})
}

/// Bytes as the API carries them.
pub fn base64(bytes: impl AsRef<[u8]>) -> Value {
    json!(ByteString(bytes.as_ref().to_vec()))
}

/// The values that a pod with this spec would start with now, or `None` if a required source or key is missing.
pub(crate) async fn read(api: &Api, spec: &Value) -> Result<Option<String>> {
    let mut values = BTreeMap::new();
    for (list, path, field, kind) in REFERENCES {
        for reference in spec
            .pointer(list)
            .into_iter()
            .flat_map(items)
            .filter_map(|item| item.pointer(path))
        {
            let source = api.get(kind, text(&reference[field])).await?;
            let mut found = entries(&source)?;
            let key = reference["key"].as_str();
            found.retain(|name, _| key.is_none_or(|key| key == name));
            if (source.is_null() || (key.is_some() && found.is_empty())) && reference["optional"] != true {
                return Ok(None);
            }
            values.extend(found);
        }
    }
    let values: Vec<_> = values
        .iter()
        .map(|(key, value)| format!("{key}={}", value.escape_ascii()))
        .collect();
    Ok(Some(values.join(" ")))
}

/// The values of a ConfigMap or Secret, decoded.
pub fn entries(source: &Value) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut entries = BTreeMap::new();
    for (field, encoded) in [("data", source["kind"] == "Secret"), ("binaryData", true)] {
        for (key, value) in source[field].as_object().into_iter().flatten() {
            let bytes = match encoded {
                true => serde_json::from_value::<ByteString>(value.clone())?.0,
                false => text(value).into(),
            };
            entries.insert(key.clone(), bytes);
        }
    }
    Ok(entries)
}

/// A pod spec with the name of each copy put back to its source's, so that a primary's equals its target's.
pub fn with_sources(spec: &Value) -> Value {
    let mut spec = spec.clone();
    for (list, path, field, _) in REFERENCES {
        let items = spec
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for reference in items.filter_map(|item| item.pointer_mut(path)) {
            if let Some(source) = source_of(text(&reference[field])) {
                reference[field] = source.into();
            }
        }
    }
    spec
}

/// The source of the copy `<source>-<target>-<digest>`, or of Flagger's `<source>-primary`. No target of a test has a
/// dash in its name.
pub fn source_of(copy: &str) -> Option<&str> {
    if let Some(source) = copy.strip_suffix("-primary") {
        return Some(source);
    }
    let (rest, digest) = copy.rsplit_once('-')?;
    let is_digest = digest.len() == 10 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some(rest.rsplit_once('-').filter(|_| is_digest)?.0)
}
