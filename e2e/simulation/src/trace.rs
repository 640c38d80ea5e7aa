//! A readable log of one simulation. It is kept only on request, since a failing seed can be run again.

use std::{fmt::Write, time::Duration};

use serde_json::Value;
use serin_api::{Kind, crd, merge_patch};

use super::model::storage::Change;

pub(crate) struct Trace(Option<String>);

impl Trace {
    pub fn new(is_kept: bool) -> Self {
        Self(is_kept.then(String::new))
    }

    pub fn add(&mut self, at: Duration, line: impl FnOnce() -> String) {
        if let Some(text) = &mut self.0 {
            writeln!(text, "{:>10.3} {}", at.as_secs_f64(), line()).expect("a String takes anything");
        }
    }

    pub fn take(&mut self) -> String {
        self.0.take().unwrap_or_default()
    }
}

/// The object, its new version, and what differs from the one before.
pub(crate) fn describe(change: &Change) -> String {
    let Change {
        kind,
        name,
        before,
        object,
        is_deletion,
    } = change;
    let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    let what = format!("{} {name} @{version}", kind.name);
    if *is_deletion {
        return format!("deletes {what}");
    }
    let old = before
        .as_ref()
        .map(|before| without_noise(*kind, before))
        .unwrap_or_default();
    let difference = merge_patch(&old, &without_noise(*kind, object)).unwrap_or_default();
    format!(
        "{} {what} {difference}",
        if before.is_some() { "writes" } else { "creates" }
    )
}

fn without_noise(kind: Kind, object: &Value) -> Value {
    let mut object = object.clone();
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        object["metadata"][field].take();
    }
    // The rest of the status is derived from the state.
    if kind == crd::CANARY {
        object["state"] = object["status"]["release"]["state"].take();
        object["status"] = object["status"]["message"].take();
    }
    object
}
