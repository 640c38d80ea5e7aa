//! What the checks read of a Canary's status. They go by the stored format, which changes less than the operator's types.

use serde::Deserialize;
use serde_json::Value;
use serin_release::{Stage, WaitReason};

/// Part of `status.release.state`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    pub stage: Stage,
    /// How many runs there have been.
    pub runs: u32,
    pub wait: Option<Wait>,
    #[serde(rename = "pledge")]
    pub vote: Option<Vote>,
    pub route: Option<Route>,
    applied: Option<String>,
    #[serde(rename = "sighting")]
    last_seen: Option<LastSeen>,
    /// That of `stage`.
    #[serde(skip)]
    pub run: Option<Run>,
}

#[derive(Deserialize)]
pub(crate) struct Run {
    pub number: u32,
    pub revision: String,
    pub size: u32,
    #[serde(default)]
    pub reserve: u32,
    pub rounds: u32,
}

#[derive(Deserialize)]
pub(crate) struct Wait {
    pub on: WaitReason,
}

#[derive(Deserialize)]
pub(crate) struct Vote {
    #[serde(rename = "dissent")]
    pub abort_vote: Option<Value>,
}

#[derive(Deserialize, PartialEq)]
pub(crate) struct Route {
    split: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LastSeen {
    revision: String,
    with_config: Option<String>,
}

impl State {
    /// Whether the target has moved on from the revision of the latest run.
    pub fn is_superseded(&self) -> bool {
        let latest = self
            .last_seen
            .as_ref()
            .map(|it| it.with_config.as_ref().unwrap_or(&it.revision));
        latest != self.applied.as_ref()
    }

    pub fn is_under_test(&self) -> bool {
        matches!(self.stage, Stage::Starting { .. } | Stage::Analysing { .. })
    }
}

pub(crate) fn stored_state(canary: &Value) -> State {
    let Some(stored) = canary.pointer("/status/release/state") else {
        return State::default();
    };
    State {
        run: Option::deserialize(&stored["stage"]["run"]).expect("a run"),
        ..State::deserialize(stored).expect("a state")
    }
}

pub(crate) fn stage_name(canary: &Value) -> &str {
    canary["status"]["release"]["state"]["stage"]["name"]
        .as_str()
        .unwrap_or("Unseen")
}
