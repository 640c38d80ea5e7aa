//! What differs between two revisions.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use serin_workload::{config::Checksums, template_of};

use super::{RelatedObjects, history};
use crate::canary::Canary;

#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    /// A path in the pod template, or a ConfigMap or Secret. Of those only checksums are shown.
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Change {
    pub fn description(&self) -> String {
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => format!("{from} → {to}"),
            (None, Some(to)) => format!("added: {to}"),
            (Some(from), None) => format!("removed: {from}"),
            (None, None) => String::new(),
        }
    }
}

pub(super) fn in_latest(canary: &Canary, related: &RelatedObjects) -> Vec<Change> {
    let applied = canary.summary.applied.as_ref();
    let Some(before) = history::last_promoted_except(&related.history, applied) else {
        return Vec::new();
    };
    let latest = match (
        history::find(&related.history, applied),
        &related.target,
        canary.binding(),
    ) {
        (Some(entry), ..) => (entry.template.clone(), entry.config.clone()),
        // A release that has yet to start has saved nothing.
        (None, Some(target), Ok(binding)) => (
            template_of(binding.kind, target),
            canary.status.tracked_configs.clone().unwrap_or_default(),
        ),
        _ => return Vec::new(),
    };
    between((&before.template, &before.config), (&latest.0, &latest.1))
}

pub(super) fn between(old: (&Value, &Checksums), new: (&Value, &Checksums)) -> Vec<Change> {
    let [old, new] = [old, new].map(|(template, config)| {
        let mut leaves = config.clone();
        flatten("", &template["spec"], &mut leaves);
        flatten("metadata", &template["metadata"], &mut leaves);
        leaves
    });
    let fields = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let change = |field: &String| Change {
        field: field.clone(),
        from: old.get(field).cloned(),
        to: new.get(field).cloned(),
    };
    fields
        .into_iter()
        .map(change)
        .filter(|change| change.from != change.to)
        .collect()
}

/// List items are keyed by name where they have them, so that one which is inserted does not shift the rest.
fn flatten(path: &str, value: &Value, leaves: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::String(text) => drop(leaves.insert(path.to_owned(), text.clone())),
        Value::Object(fields) if !fields.is_empty() => {
            let is_named_by_path = |key: &str| key == "name" && path.ends_with(']') && fields.len() > 1;
            for (key, field) in fields.iter().filter(|(key, _)| !is_named_by_path(key)) {
                flatten(format!("{path}.{key}").trim_start_matches('.'), field, leaves);
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            for (index, item) in items.iter().enumerate() {
                let label = match item["name"].as_str() {
                    Some(name) if items.iter().filter(|other| other["name"] == name).count() == 1 => name.to_owned(),
                    Some(name) => format!("{name} {index}"),
                    None => index.to_string(),
                };
                flatten(&format!("{path}[{label}]"), item, leaves);
            }
        }
        other => drop(leaves.insert(path.to_owned(), other.to_string())),
    }
}
