//! A group's status and Events.

use jiff::Timestamp;
use serin_api::{
    Waves,
    resources::{MemberState, MemberStatus, Phase, RolloutStatus},
};
use serin_release::{GroupDecision, GroupEnding, GroupEvent, GroupStage, GroupWaitReason, Member, MemberFailure};

use super::{
    EventMessage,
    conditions::{ConditionInput, Conditions, stored_time},
    summary::{cause, delay, member_failure},
};
use crate::record::{Blocker, GroupRecord};

const MAX_NAMES_SHOWN: usize = 8;

/// What one reconciliation of a group has found out.
pub(crate) struct GroupReport<'a> {
    /// `None` if the stored state must be left as it is.
    pub decision: Option<&'a GroupDecision>,
    pub members: &'a [Member],
    pub waves: &'a Waves,
    pub blocker: Option<&'a Blocker>,
    pub kstatus: bool,
}

impl GroupReport<'_> {
    pub fn phase(&self) -> Option<Phase> {
        self.decision.map(|decision| decision.group_state.phase())
    }

    /// The status to write, or `None` if `old` is up to date.
    pub fn status(&self, old: &RolloutStatus, generation: i64, now: Timestamp) -> Option<RolloutStatus> {
        let now = stored_time(now);
        let mut status = RolloutStatus {
            observed_generation: Some(generation),
            members: self.members(),
            ..old.clone()
        };
        let stage = self.decision.map(|decision| &decision.group_state.stage);
        if let Some(decision) = self.decision {
            status.phase = self.phase();
            status.release = GroupRecord::write(decision.group_state.clone());
            status.wave = if let Some(GroupStage::Analysing { wave, .. }) = stage {
                Some((*wave).into())
            } else {
                None
            };
        }
        let is_committed = matches!(
            stage,
            Some(
                GroupStage::Promoting { .. }
                    | GroupStage::Resting {
                        ending: GroupEnding::Incomplete(_)
                    }
            )
        );
        status.message = Some(
            Conditions {
                list: &mut status.conditions,
                generation,
                now: &now,
            }
            .show(ConditionInput {
                noun: "Rollout",
                phase: self.phase(),
                headline: stage.map(headline).unwrap_or_default(),
                detail: self.decision.map(detail).unwrap_or_default(),
                failure: if is_committed {
                    "PromotionStalled"
                } else {
                    "MemberFailed"
                },
                blocker: self.blocker,
                kstatus: self.kstatus,
                scaling_down: false,
            }),
        );
        (status != *old).then_some(RolloutStatus {
            last_transition_time: Some(now),
            ..status
        })
    }

    fn members(&self) -> Vec<MemberStatus> {
        let present = self
            .members
            .iter()
            .filter(|member| !member.deleting)
            .filter_map(|member| {
                let revision = member
                    .run_summary
                    .change
                    .as_ref()
                    .map(|change| change.revision.to_string());
                Some(MemberStatus {
                    name: member.name.clone(),
                    wave: member.wave?.into(),
                    state: if member.is_unreadable {
                        MemberState::Waiting
                    } else {
                        member.run_summary.shown()
                    },
                    revision,
                })
            });
        let mut all = Vec::from_iter(present);
        for (name, wave) in self.waves.named() {
            if all.iter().all(|member| member.name != name) {
                all.push(MemberStatus {
                    name: name.into(),
                    wave: wave.into(),
                    state: MemberState::Missing,
                    revision: None,
                });
            }
        }
        all.sort_by(|a, b| (a.wave, &a.name).cmp(&(b.wave, &b.name)));
        all
    }
}

fn headline(stage: &GroupStage) -> String {
    let sentence = match stage {
        GroupStage::Resting { ending } => ended(ending),
        GroupStage::Gathering { .. } => "Members have changed, waiting to start.",
        GroupStage::Analysing { wave, .. } => return format!("Analysing wave {wave}."),
        GroupStage::Promoting { stalled: None } => "Every member has passed, promoting them.",
        GroupStage::Promoting { .. } => "Every member has passed, and a promotion has stalled.",
        GroupStage::RollingBack { .. } => "Rolling back, later waves first.",
    };
    sentence.to_owned()
}

fn ended(ending: &GroupEnding) -> &'static str {
    match ending {
        GroupEnding::Initialized => "Waiting for a member to change.",
        GroupEnding::Promoted => "Every member that changed was promoted.",
        GroupEnding::Failed(_) => "Every member that changed was rolled back.",
        GroupEnding::Incomplete(_) => "Every member passed, and not all were promoted.",
        GroupEnding::Reverted => "No member has anything left to release.",
    }
}

fn detail(decision: &GroupDecision) -> String {
    let event = match &decision.group_state.stage {
        GroupStage::Resting {
            ending: GroupEnding::Failed(why),
        } => Some(format!("Rolled back: {}", member_failure(why))),
        GroupStage::Resting {
            ending: GroupEnding::Incomplete(why),
        } => Some(unpromoted(why)),
        GroupStage::Promoting { stalled } => stalled.as_ref().map(unpromoted),
        GroupStage::RollingBack { member_failure, .. } => Some(rolling_back(member_failure.as_ref())),
        _ => None,
    };
    let members = listed(&decision.awaited);
    let wait = decision.group_state.wait.as_ref().map(|(on, since)| {
        let what = match on {
            GroupWaitReason::Repair => "the Rollout to be put right".to_owned(),
            GroupWaitReason::Member(name) => format!("{name}, which is suspended or blocked"),
            GroupWaitReason::Quiet => "changes to stop arriving".to_owned(),
            GroupWaitReason::Statuses => format!("the status of {members} to be written"),
            GroupWaitReason::Schedule(why) => delay(why),
            GroupWaitReason::Analyses => format!("{members} to pass"),
            GroupWaitReason::Promotions => format!("{members} to be promoted"),
            GroupWaitReason::Rollbacks => format!("{members} to roll back"),
        };
        format!("Waiting since {since:.0} for {what}")
    });
    Vec::from_iter(
        event
            .into_iter()
            .chain(wait)
            .map(|it| format!("{}.", it.trim_end_matches('.'))),
    )
    .join(" ")
}

fn unpromoted(why: &MemberFailure) -> String {
    format!("{} has not been promoted: {}", why.member, cause(&why.cause))
}

fn rolling_back(why: Option<&MemberFailure>) -> String {
    why.map_or(
        "Something has changed, so the members go back and start again".to_owned(),
        |why| format!("Rolling back: {}", member_failure(why)),
    )
}

fn listed(names: &[String]) -> String {
    let (named, others) = names.split_at(names.len().min(MAX_NAMES_SHOWN));
    let more = (!others.is_empty()).then(|| format!(" and {} more", others.len()));
    named.join(", ") + &more.unwrap_or_default()
}

/// The Event for `event`.
pub(crate) fn group_event(event: &GroupEvent) -> EventMessage {
    match event {
        GroupEvent::Started => EventMessage::normal("Starting a release"),
        GroupEvent::Wave(wave, members) => EventMessage::normal(format!("Starting wave {wave}: {}", listed(members))),
        GroupEvent::Committed => EventMessage::normal(headline(&GroupStage::Promoting { stalled: None })),
        GroupEvent::Stalled(why) | GroupEvent::Ended(GroupEnding::Incomplete(why)) => {
            EventMessage::warning(unpromoted(why))
        }
        GroupEvent::RollingBack(None) => EventMessage::normal(rolling_back(None)),
        GroupEvent::RollingBack(why) => EventMessage::warning(rolling_back(why.as_ref())),
        GroupEvent::Ended(ending @ GroupEnding::Failed(_)) => EventMessage::warning(ended(ending)),
        GroupEvent::Ended(ending) => EventMessage::normal(ended(ending)),
    }
}
