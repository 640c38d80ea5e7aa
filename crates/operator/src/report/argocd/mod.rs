//! The scripts of `config/argocd`, under a real Lua and on the statuses that the operator writes.

mod actions;
mod health;

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use serin_api::{apply_patch, resources::CanaryStatus};
use serin_release::{Stage, State};

use super::Report;
use crate::record::{Blocker, Record};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn script(name: &str) -> String {
    read(&format!("config/argocd/lua/{name}.lua"))
}

/// `value` as a Lua expression.
fn literal(value: &Value) -> String {
    let table = |fields: Vec<String>| format!("{{{}}}", fields.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(text) => format!(
            "\"{}\"",
            String::from_iter(text.bytes().map(|byte| format!("\\{byte:03}")))
        ),
        Value::Array(items) => table(items.iter().map(literal).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(key, field)| format!("[{}]={}", literal(&json!(key)), literal(field)))
                .collect(),
        ),
        other => other.to_string(),
    }
}

/// What `script` returns, or its `error`.
fn run(script: &str, object: &Value, parameters: &Value) -> Value {
    let lua = env::var_os("SERIN_LUA").map_or(root().join(".tools/lua/usr/bin/lua5.1"), PathBuf::from);
    let mut command = Command::new(lua);
    command.arg(root().join("crates/operator/src/report/argocd/sandbox.lua"));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("`make lua` unpacks Lua");
    let input = literal(&json!({"script": script, "obj": object, "actionParams": parameters}));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

/// The objects of `kind` in a recording.
fn recorded(file: &str, kind: &str) -> Vec<Value> {
    let text = read(&format!("e2e/recordings/serin/95916db/{file}.jsonl"));
    let objects = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    objects.filter(|object| object["kind"] == kind).collect()
}

fn canary(recording: &str) -> Value {
    recorded(recording, "Canary").remove(0)
}

fn patched(object: &Value, patch: Value) -> Value {
    let mut object = object.clone();
    apply_patch(&mut object, patch);
    object
}

/// The recorded Canary at rest, once today's operator has reported on it in `stage`.
fn reported(stage: Option<Stage>, blocker: Option<Blocker>) -> Value {
    let mut canary = canary("at_rest");
    let mut state: State = Record::read(&canary["status"]["release"]).unwrap().state;
    state.stage = stage.unwrap_or(state.stage);
    let (old, generation) = (
        CanaryStatus::deserialize(&canary["status"]).unwrap(),
        &canary["metadata"]["generation"],
    );
    let report = Report {
        state: Some(&state),
        blocker,
        ..Report::default()
    };
    canary["status"] = json!(
        report
            .status(&old, generation.as_i64().unwrap(), Timestamp::UNIX_EPOCH)
            .unwrap()
    );
    canary
}

#[test]
fn the_settings_that_users_apply_are_made_from_these_scripts() {
    for name in ["argocd-cm", "values"] {
        let rendered = Command::new(root().join("config/argocd/render.sh"))
            .arg(name)
            .output()
            .unwrap()
            .stdout;
        let is_current = rendered == read(&format!("config/argocd/{name}.yaml")).as_bytes();
        assert!(is_current, "config/argocd/{name}.yaml is stale: run `make manifests`");
    }
}
