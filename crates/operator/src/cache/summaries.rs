//! What is kept of Canaries and groups for each other's reconciliations. A shard keeps this for other shards' objects
//! too.

use serde::Deserialize;
use serde_json::Value;
use serin_api::{Labels, Waves, is_suspended};
use serin_release::{GroupState, RunSummary, SlotClaim, State};
use serin_runtime::Name;

use super::PackedJson;
use crate::record::{Blocker, GroupRecord, Record};

/// The finalizer that a group has while its members depend on its status.
pub(crate) const RELEASE_FINALIZER: &str = "serin.dev/release";

#[derive(Debug, PartialEq)]
pub(crate) struct CanarySummary {
    pub uid: Box<str>,
    /// The target's kind and name.
    pub target: Box<str>,
    /// In RFC 3339 and UTC, which sorts as text.
    pub created: Box<str>,
    pub labels: Labels,
    pub run_summary: RunSummary,
    pub slot_claim: Option<SlotClaim>,
    pub is_suspended: bool,
    pub is_blocked: bool,
    /// Whether its record cannot be read, as after a downgrade, so that `run_summary` says nothing.
    pub is_unreadable: bool,
    pub deleting: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct GroupSummary {
    /// Whether this shard decides for it.
    pub is_ours: bool,
    pub uid: Box<str>,
    pub created: Box<str>,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub waves: Waves,
    pub group_state: Result<GroupState, Blocker>,
    pub spec: PackedJson,
    pub status: PackedJson,
}

impl CanarySummary {
    pub(super) fn of(canary: &Value) -> Box<Self> {
        let (metadata, status, target) = (&canary["metadata"], &canary["status"], &canary["spec"]["targetRef"]);
        let state = match &status["release"] {
            Value::Null => Some(State::default()),
            stored => Record::read(stored).ok().map(|record| record.state),
        };
        let slot_claim = match &state {
            Some(state) => state.slot_claim(),
            None => may_be_releasing(status).then_some(SlotClaim::Held),
        };
        let (is_blocked, is_suspended) = (
            Blocker::is_in(status),
            is_suspended(&metadata["labels"], &canary["spec"]),
        );
        Box::new(Self {
            uid: text(&metadata["uid"]),
            target: format!("{}/{}", target["kind"], target["name"]).into(),
            created: text(&metadata["creationTimestamp"]),
            labels: Labels::of(&metadata["labels"]),
            is_unreadable: state.is_none(),
            run_summary: state.unwrap_or_default().run_summary(),
            // A Canary that could not start must not hold up the queue for slots.
            slot_claim: slot_claim.filter(|slot_claim| *slot_claim == SlotClaim::Held || !(is_blocked || is_suspended)),
            is_suspended,
            is_blocked,
            deleting: !metadata["deletionTimestamp"].is_null(),
        })
    }
}

impl GroupSummary {
    pub(super) fn of(group: &Value, is_ours: bool) -> Box<Self> {
        let metadata = &group["metadata"];
        Box::new(Self {
            is_ours,
            uid: text(&metadata["uid"]),
            created: text(&metadata["creationTimestamp"]),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
            waves: Waves::of(&group["spec"]),
            group_state: GroupRecord::read(&group["status"]["release"]),
            spec: PackedJson::of(&group["spec"]),
            status: PackedJson::of(&group["status"]),
        })
    }

    /// The Canary's wave, if it is a member.
    pub fn wave_of(&self, canary: &Name, summary: &CanarySummary) -> Option<u32> {
        self.waves.find(&canary.name, &summary.labels)
    }

    /// Whether the Canary is part of a release that is under way.
    pub fn has_participant(&self, summary: &CanarySummary) -> bool {
        let is_participant = |group_state: &GroupState| {
            group_state
                .participants
                .iter()
                .any(|participant| *participant.uid == *summary.uid)
        };
        self.group_state
            .as_ref()
            .is_ok_and(|group_state| group_state.is_under_way() && is_participant(group_state))
    }

    pub fn has_member_or_participant(&self, canary: &Name, summary: &CanarySummary) -> bool {
        self.wave_of(canary, summary).is_some() || self.has_participant(summary)
    }
}

/// Whether a release may be under way, as far as the public fields tell. A stalled or frozen one shows one of the idle
/// phases, but has a weight.
fn may_be_releasing(status: &Value) -> bool {
    let is_idle_phase = matches!(
        status["phase"].as_str(),
        Some("Initializing" | "Initialized" | "Waiting" | "Succeeded" | "Failed")
    );
    !is_idle_phase || status["canaryWeight"].as_u64() > Some(0)
}

fn text(value: &Value) -> Box<str> {
    value.as_str().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_that_cannot_be_read_keeps_its_slot_unless_its_status_is_at_rest() {
        let summary = |release: &Value, phase: &str, weight: u8| {
            let summary =
                CanarySummary::of(&json!({"status": {"phase": phase, "canaryWeight": weight, "release": release}}));
            (summary.is_unreadable, summary.slot_claim)
        };
        let record = |format: u8, stage: &str| {
            let binding = json!({"kind": "Deployment", "target": "web", "service": "web", "provider": "traefik"});
            let state = json!({"stage": {"name": stage}, "runs": 2, "size": 4});
            let outline = json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
            json!({"format": format, "binding": binding, "outline": outline, "state": state})
        };
        for unreadable in [record(1, "FromTheFuture"), record(200, "Unseen")] {
            assert_eq!(summary(&unreadable, "Progressing", 0), (true, Some(SlotClaim::Held)));
            assert_eq!(summary(&unreadable, "Failed", 100), (true, Some(SlotClaim::Held)));
            assert_eq!(summary(&unreadable, "Succeeded", 0), (true, None));
        }
        assert_eq!(summary(&record(1, "Unseen"), "Initializing", 0), (false, None));
        assert_eq!(summary(&Value::Null, "", 0), (false, None));
    }
}
