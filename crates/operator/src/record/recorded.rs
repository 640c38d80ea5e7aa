//! Tests that what earlier versions of serin stored, as recorded in `e2e/recordings/serin`, is read and written back
//! without loss.

use std::{fs, path::Path};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serin_api::resources::{CanaryStatus, RolloutStatus};
use serin_workload::history;

use super::{GroupRecord, Record};

/// Each recorded object of `kind`, with the path of its file.
fn recorded(kind: &str) -> Vec<(String, Value)> {
    let releases = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/recordings/serin")).unwrap();
    let mut found = Vec::new();
    for file in releases.flat_map(|release| fs::read_dir(release.unwrap().path()).unwrap()) {
        let path = file.unwrap().path();
        for line in fs::read_to_string(&path).unwrap().lines() {
            found.push((path.display().to_string(), serde_json::from_str::<Value>(line).unwrap()));
        }
    }
    found.retain(|(_, object)| object["kind"] == kind);
    assert!(!found.is_empty(), "no {kind} has been recorded");
    found
}

/// A later version may write more, but never less.
fn assert_kept(path: &str, stored: &Value, written: &Value) {
    match (stored, written) {
        (Value::Object(fields), _) => {
            fields
                .iter()
                .for_each(|(key, field)| assert_kept(&format!("{path}.{key}"), field, &written[key]));
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items
                .iter()
                .zip(others)
                .for_each(|(item, other)| assert_kept(&format!("{path}[]"), item, other));
        }
        _ => assert_eq!(written, stored, "{path}"),
    }
}

fn round_trip<T: Serialize + DeserializeOwned>(stored: &Value) -> Value {
    serde_json::to_value(T::deserialize(stored).unwrap()).unwrap()
}

#[test]
fn every_status_of_a_canary_is_kept() {
    for (file, canary) in recorded("Canary") {
        let (status, release) = (&canary["status"], &canary["status"]["release"]);
        assert_kept(&format!("{file}: status"), status, &round_trip::<CanaryStatus>(status));
        assert_kept(
            &format!("{file}: release"),
            release,
            &Record::read(release).unwrap().write().unwrap(),
        );
    }
}

#[test]
fn every_status_of_a_rollout_is_kept() {
    for (file, group) in recorded("Rollout") {
        let (status, release) = (&group["status"], &group["status"]["release"]);
        assert_kept(&format!("{file}: status"), status, &round_trip::<RolloutStatus>(status));
        let written = GroupRecord::write(GroupRecord::read(release).unwrap()).unwrap();
        assert_kept(&format!("{file}: release"), release, &written);
    }
}

#[test]
fn every_revision_keeps_its_digest() {
    // A StatefulSet's revisions have the names that its controller gave them.
    let entries = recorded("ControllerRevision")
        .into_iter()
        .filter(|(file, _)| !file.ends_with("stateful_set.jsonl"));
    for (file, entry) in entries {
        let digest = history::revision(history::template(&entry).unwrap(), &history::config(&entry));
        let name = entry["metadata"]["name"].as_str().unwrap();
        assert!(name.ends_with(digest.as_str()), "{file}: {name} is now {digest}");
    }
}
