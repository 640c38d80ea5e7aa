//! What is kept of Canaries and Rollouts for each other's passes. A shard keeps this of the others' too.

use serde::Deserialize;
use serde_json::Value;
use serin_api::{Labels, Waves, is_suspended};
use serin_release::{Group, Standing, State, Ticket};

use super::Compact;
use crate::{
    cluster::Name,
    report::{Blocker, GroupRecord},
};

/// The finalizer that a Rollout has while its members depend on its status.
pub(crate) const RELEASE_FINALIZER: &str = "serin.dev/release";

#[derive(Debug, PartialEq)]
pub(crate) struct Card {
    pub uid: Box<str>,
    /// The target's kind and name.
    pub target: Box<str>,
    /// In RFC 3339 and UTC, which sorts as text.
    pub created: Box<str>,
    pub labels: Labels,
    pub standing: Standing,
    pub ticket: Option<Ticket>,
    pub is_suspended: bool,
    pub is_blocked: bool,
    pub deleting: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Rollout {
    /// Whether this shard decides for it.
    pub is_ours: bool,
    pub uid: Box<str>,
    pub created: Box<str>,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub waves: Waves,
    pub group: Result<Group, Blocker>,
    pub spec: Compact,
    pub status: Compact,
}

impl Card {
    pub(super) fn of(canary: &Value) -> Box<Self> {
        let (metadata, status, target) = (&canary["metadata"], &canary["status"], &canary["spec"]["targetRef"]);
        let state = State::deserialize(&status["release"]["state"]).unwrap_or_default();
        let (is_blocked, is_suspended) = (Blocker::is_in(status), is_suspended(&metadata["labels"], &canary["spec"]));
        Box::new(Self {
            uid: text(&metadata["uid"]),
            target: format!("{}/{}", target["kind"], target["name"]).into(),
            created: text(&metadata["creationTimestamp"]),
            labels: Labels::of(&metadata["labels"]),
            standing: state.standing(),
            // One that could not take its turn must not hold up the queue.
            ticket: state.ticket().filter(|ticket| *ticket == Ticket::Inside || !(is_blocked || is_suspended)),
            is_suspended,
            is_blocked,
            deleting: !metadata["deletionTimestamp"].is_null(),
        })
    }
}

impl Rollout {
    pub(super) fn of(rollout: &Value, is_ours: bool) -> Box<Self> {
        let metadata = &rollout["metadata"];
        Box::new(Self {
            is_ours,
            uid: text(&metadata["uid"]),
            created: text(&metadata["creationTimestamp"]),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
            waves: Waves::of(&rollout["spec"]),
            group: GroupRecord::read(&rollout["status"]["release"]),
            spec: Compact::of(&rollout["spec"]),
            status: Compact::of(&rollout["status"]),
        })
    }

    /// The Canary's wave, if it is a member.
    pub fn wave_of(&self, canary: &Name, card: &Card) -> Option<u32> {
        self.waves.find(&canary.name, &card.labels)
    }

    /// Whether the Canary is part of a release that is under way.
    pub fn has_seated(&self, card: &Card) -> bool {
        let has_seat = |group: &Group| group.seats.iter().any(|seat| *seat.uid == *card.uid);
        self.group.as_ref().is_ok_and(|group| group.is_under_way() && has_seat(group))
    }

    pub fn concerns(&self, canary: &Name, card: &Card) -> bool {
        self.wave_of(canary, card).is_some() || self.has_seated(card)
    }
}

fn text(value: &Value) -> Box<str> {
    value.as_str().unwrap_or_default().into()
}
