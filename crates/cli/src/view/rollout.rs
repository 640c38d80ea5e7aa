//! What there is to show of a group, and of a Freeze.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use serin_api::{
    Action,
    resources::{MemberState, Phase},
};

use super::{Summary, summary};
use crate::{
    cluster::{Cluster, name_of, text},
    error::Result,
    output::Tone,
    rollout::Rollout,
};

/// A group in one row.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSummary {
    pub namespace: String,
    pub name: String,
    pub phase: Option<Phase>,
    pub blocked: bool,
    /// The wave under analysis.
    pub wave: Option<i64>,
    pub wave_count: usize,
    pub message: String,
    pub changed_at: Option<Timestamp>,
}

#[derive(PartialEq, Serialize)]
pub struct RolloutDetails {
    #[serde(flatten)]
    pub summary: RolloutSummary,
    pub members: Vec<Member>,
}

#[derive(PartialEq, Serialize)]
pub struct Member {
    pub wave: u32,
    pub name: String,
    pub state: MemberState,
    pub canary: Option<Summary>,
}

impl RolloutSummary {
    pub fn of(rollout: &Rollout) -> Self {
        let status = &rollout.status;
        let message = match &status.message {
            None => "No serin operator has taken this Rollout up.".to_owned(),
            Some(reported) if rollout.is_observed() => reported.clone(),
            Some(reported) => format!("The operator has yet to see the latest spec. Before that: {reported}"),
        };
        Self {
            namespace: text(&rollout.json["metadata"]["namespace"]).into(),
            name: rollout.name().into(),
            phase: status.phase,
            blocked: status.conditions.iter().any(|it| it.blocks()),
            wave: status.wave,
            wave_count: serin_api::items(&rollout.json["spec"]["waves"]).count(),
            message,
            changed_at: status.last_transition_time.as_ref().map(|time| time.0),
        }
    }

    pub fn status_word(&self) -> String {
        summary::status_word(self.phase, false, self.blocked)
    }

    pub fn tone(&self) -> Tone {
        summary::tone(self.phase, false, self.blocked)
    }

    pub fn progress(&self) -> String {
        self.wave
            .map_or("-".into(), |wave| format!("{wave}/{}", self.wave_count))
    }
}

impl RolloutDetails {
    pub async fn read(cluster: &Cluster, rollout: &Rollout) -> Result<Self> {
        let mut members = Vec::from_iter(rollout.members(cluster).await?.iter().map(|(wave, canary)| Member {
            wave: *wave,
            name: canary.name().into(),
            state: canary.summary.member_state,
            canary: Some(Summary::of(canary)),
        }));
        for (name, wave) in rollout.waves().named() {
            if members.iter().all(|member| member.name != name) {
                members.push(Member {
                    wave,
                    name: name.into(),
                    state: MemberState::Missing,
                    canary: None,
                });
            }
        }
        members.sort_by_key(|member| member.wave);
        Ok(Self {
            summary: RolloutSummary::of(rollout),
            members,
        })
    }

    /// The members to send `action` to. An abort or a retry of one member applies to the whole group.
    pub fn members_to_ask(&self, action: Action) -> Vec<&Summary> {
        use MemberState::*;
        let fitting = self.members.iter().filter_map(|member| {
            let canary = member.canary.as_ref()?;
            let fits = match action {
                Action::Abort | Action::Promote => matches!(member.state, Waiting | Analysing | Passed),
                Action::Retry => member.state == Failed,
                Action::Approve => canary.awaits_approval,
            };
            fits.then_some(canary)
        });
        match action {
            Action::Abort | Action::Retry => Vec::from_iter(fitting.min_by_key(|it| it.suspended || it.blocked)),
            Action::Approve | Action::Promote => fitting.collect(),
        }
    }
}

impl Member {
    pub fn tone(&self) -> Tone {
        match self.state {
            MemberState::Missing | MemberState::Stalled | MemberState::RollingBack | MemberState::Failed => Tone::Bad,
            MemberState::Waiting => Tone::Held,
            MemberState::Analysing | MemberState::Promoting => Tone::Busy,
            MemberState::Passed => Tone::Good,
            MemberState::Current => Tone::Faint,
        }
    }

    /// Its Canary's step, weight and message.
    pub fn details(&self) -> [String; 3] {
        let details = |it: &Summary| [it.progress(), format!("{}%", it.weight), it.message.clone()];
        self.canary.as_ref().map(details).unwrap_or_default()
    }
}

#[derive(Clone, Serialize)]
pub struct Freeze {
    pub namespace: String,
    pub name: String,
    pub reason: String,
}

impl Freeze {
    pub fn of(json: &Value) -> Self {
        let (namespace, reason) = (text(&json["metadata"]["namespace"]), text(&json["spec"]["reason"]));
        Self {
            namespace: namespace.into(),
            name: name_of(json).into(),
            reason: reason.into(),
        }
    }

    /// One line about all of them, if there are any.
    pub fn notice(all: &[Self]) -> Option<String> {
        let Self {
            namespace,
            name,
            reason,
        } = all.first()?;
        let elsewhere = if all.iter().any(|it| it.namespace != *namespace) {
            " and elsewhere"
        } else {
            ""
        };
        let reason = if reason.is_empty() {
            String::new()
        } else {
            format!(": {reason}")
        };
        Some(format!(
            "Releases are frozen in namespace {namespace}{elsewhere}, by Freeze {name}{reason}"
        ))
    }
}
