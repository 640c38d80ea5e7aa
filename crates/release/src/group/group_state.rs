//! What a group remembers. This is a stored format: a later version must read all of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::resources::Phase;

use super::{Assignment, Directive, RunId};
use crate::{Cause, Delay, Ending, SlotClaim};

/// All that is remembered of one group. The default is that of a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupState {
    /// Where the release is.
    pub stage: GroupStage,
    /// The runs that it is made of.
    #[serde(rename = "seats", default, skip_serializing_if = "Vec::is_empty")]
    pub participants: Vec<Participant>,
    /// What users are told that it waits for, and since when. No stage depends on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<(GroupWaitReason, Timestamp)>,
}

/// The stages of a group's release. `changed` is when its participants last changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name")]
#[expect(missing_docs, reason = "the fields are described by their types and their stage")]
pub enum GroupStage {
    /// No release is under way.
    Resting { ending: GroupEnding },
    /// Members have changed, and none may start yet. `last` is how the release before ended. `delay` is
    /// what keeps them from starting, if nothing else does.
    Gathering {
        arrived: Timestamp,
        changed: Timestamp,
        last: GroupEnding,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delay: Option<Delay>,
    },
    /// The members of `wave`, and of those before it, may start.
    Analysing { wave: u32, changed: Timestamp },
    /// Every participant has passed, and is promoted whatever happens. `stalled` is a member whose promotion has
    /// stalled.
    Promoting { stalled: Option<MemberFailure> },
    /// The members of `wave`, and of those after it, roll back. `member_failure` is the failure that caused it. With none,
    /// they are to start again.
    RollingBack {
        wave: u32,
        since: Timestamp,
        #[serde(rename = "blame")]
        member_failure: Option<MemberFailure>,
    },
}

impl Default for GroupStage {
    fn default() -> Self {
        Self::Resting {
            ending: GroupEnding::Initialized,
        }
    }
}

/// One member's run in a release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Participant {
    /// The Canary's name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// Its wave, from 1.
    pub wave: u32,
    /// The run, which the member may not have begun yet.
    #[serde(flatten)]
    pub run_id: RunId,
    /// Whether it has been seen to be promoted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub promoted: bool,
}

/// How a group's release ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupEnding {
    /// There has been no release yet.
    Initialized,
    /// Every member that had changed was promoted.
    Promoted,
    /// A member failed, and none was promoted.
    Failed(MemberFailure),
    /// All had passed, and one could not be promoted.
    Incomplete(MemberFailure),
    /// No member has anything left to release.
    Reverted,
}

/// A member that failed, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemberFailure {
    /// The Canary's name.
    pub member: String,
    /// Why its run failed.
    pub cause: Cause,
}

/// Something that a group can wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupWaitReason {
    /// A person to fix what blocks the group.
    Repair,
    /// The named member to be resumed or unblocked.
    Member(String),
    /// Its members to go without a change for a while.
    Quiet,
    /// A member to store a change that it has observed.
    Statuses,
    /// A freeze to end, a window to open or a slot to become free.
    Schedule(Delay),
    /// Members to pass their analysis.
    Analyses,
    /// Members to be promoted.
    Promotions,
    /// Members to roll back.
    Rollbacks,
}

impl GroupState {
    /// The phase that users see.
    pub fn phase(&self) -> Phase {
        match &self.stage {
            GroupStage::Resting {
                ending: GroupEnding::Initialized,
            } => Phase::Initialized,
            GroupStage::Resting {
                ending: GroupEnding::Promoted | GroupEnding::Reverted,
            } => Phase::Succeeded,
            GroupStage::Resting { .. } | GroupStage::Promoting { stalled: Some(_) } => Phase::Failed,
            GroupStage::Gathering { .. } => Phase::Waiting,
            GroupStage::Analysing { .. } if matches!(self.wait, Some((GroupWaitReason::Schedule(_), _))) => {
                Phase::Waiting
            }
            GroupStage::RollingBack {
                member_failure: Some(_),
                ..
            } if matches!(self.wait, Some((GroupWaitReason::Member(_), _))) => Phase::Failed,
            GroupStage::Analysing { .. } | GroupStage::RollingBack { .. } => Phase::Progressing,
            GroupStage::Promoting { stalled: None } => Phase::Promoting,
        }
    }

    /// Whether members depend on what is stored here, so that it must outlast a deletion of the group.
    pub fn is_under_way(&self) -> bool {
        !matches!(self.stage, GroupStage::Resting { .. } | GroupStage::Gathering { .. })
    }

    /// What the group named `group` asks of the Canary with this `uid`.
    pub fn assignment(&self, group: &str, uid: &str) -> Option<Assignment> {
        let participant = self.participants.iter().find(|participant| participant.uid == uid)?;
        let directive = match &self.stage {
            GroupStage::Resting { .. } | GroupStage::Gathering { .. } => return None,
            GroupStage::Analysing { wave, .. } if participant.wave <= *wave => Directive::Start,
            GroupStage::Analysing { .. } => Directive::Wait,
            GroupStage::Promoting { .. } => Directive::Promote,
            GroupStage::RollingBack {
                wave, member_failure, ..
            } => {
                let failure = |member_failure| {
                    Ending::Failed(Cause::Group {
                        name: group.into(),
                        member_failure: Box::new(member_failure),
                    })
                };
                Directive::Abort {
                    ending: member_failure.clone().map_or(Ending::Superseded, failure),
                    is_due: participant.wave >= *wave,
                }
            }
        };
        Some(Assignment {
            run_id: participant.run_id.clone(),
            directive,
        })
    }

    /// Whether it has slots or waits for them. `None` if neither.
    pub fn slot_claim(&self) -> Option<SlotClaim> {
        match &self.stage {
            GroupStage::Gathering { arrived, delay, .. } => delay.as_ref().map(|delay| delay.slot_claim(*arrived)),
            GroupStage::Analysing { .. } => Some(SlotClaim::Held),
            // No further member starts, and those that have started hold slots of their own.
            _ => None,
        }
    }

    /// The names of the participants.
    pub fn participant_names(&self) -> impl Iterator<Item = &str> {
        self.participants.iter().map(|participant| participant.name.as_str())
    }

    /// When the release that waits to start arrived.
    pub fn arrived(&self) -> Option<Timestamp> {
        if let GroupStage::Gathering { arrived, .. } = self.stage {
            Some(arrived)
        } else {
            None
        }
    }
}
