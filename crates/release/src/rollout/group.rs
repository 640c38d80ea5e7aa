//! What a Rollout remembers. This is a stored format: a later version must read all of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::resources::Phase;

use super::{Attempt, Call, Cue};
use crate::{Cause, Delay, Ending, Ticket};

/// All that is remembered of one Rollout. The default is that of a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Where the release is.
    pub stage: GroupStage,
    /// The runs that it is made of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seats: Vec<Seat>,
    /// What holds it up, and since when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<(Awaited, Timestamp)>,
}

/// The stages of a Rollout's release. `changed` is when its seats last did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name")]
#[expect(missing_docs, reason = "the fields are described by their types and their stage")]
pub enum GroupStage {
    /// No release is under way.
    Resting { ending: GroupEnding },
    /// Members have changed, and none may start yet. `last` is how the release before ended.
    Gathering { arrived: Timestamp, changed: Timestamp, last: GroupEnding },
    /// The members of `wave`, and of those before it, may start.
    Analysing { wave: u32, changed: Timestamp },
    /// Every seat has passed, and is promoted whatever happens. `stalled` is a member whose promotion has stalled.
    Promoting { stalled: Option<Blame> },
    /// The members of `wave`, and of those after it, go back. With no `blame`, they are to start again.
    RollingBack { wave: u32, since: Timestamp, blame: Option<Blame> },
}

impl Default for GroupStage {
    fn default() -> Self {
        Self::Resting { ending: GroupEnding::Initialized }
    }
}

/// One member's run in a release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    /// The Canary's name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// Its wave, from 1.
    pub wave: u32,
    /// The run, which it may have yet to take up.
    #[serde(flatten)]
    pub attempt: Attempt,
    /// Whether it has been seen to be promoted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub promoted: bool,
}

/// How a Rollout's release ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupEnding {
    /// There has been none.
    Initialized,
    /// Every member that had changed was promoted.
    Promoted,
    /// None was.
    Failed(Blame),
    /// All had passed, and one could not be promoted.
    Incomplete(Blame),
    /// No member has anything left to release.
    Reverted,
}

/// A member, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    /// The Canary's name.
    pub member: String,
    /// Why its run failed.
    pub cause: Cause,
}

/// Something that a Rollout can wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Awaited {
    /// A person to put the Rollout right.
    Repair,
    /// The named member to be resumed or put right.
    Member(String),
    /// Its members to go without a change for a while.
    Quiet,
    /// A member to store what it has seen.
    Statuses,
    /// Leave to go on.
    Schedule(Delay),
    /// Members to pass their analysis.
    Analyses,
    /// Members to be promoted.
    Promotions,
    /// Members to roll back.
    Rollbacks,
}

impl Group {
    /// The phase that users see.
    pub fn phase(&self) -> Phase {
        match &self.stage {
            GroupStage::Resting { ending: GroupEnding::Initialized } => Phase::Initialized,
            GroupStage::Resting { ending: GroupEnding::Promoted | GroupEnding::Reverted } => Phase::Succeeded,
            GroupStage::Resting { .. } | GroupStage::Promoting { stalled: Some(_) } => Phase::Failed,
            GroupStage::Gathering { .. } => Phase::Waiting,
            GroupStage::Analysing { .. } if matches!(self.wait, Some((Awaited::Schedule(_), _))) => Phase::Waiting,
            GroupStage::RollingBack { blame: Some(_), .. } if matches!(self.wait, Some((Awaited::Member(_), _))) => {
                Phase::Failed
            }
            GroupStage::Analysing { .. } | GroupStage::RollingBack { .. } => Phase::Progressing,
            GroupStage::Promoting { stalled: None } => Phase::Promoting,
        }
    }

    /// Whether members depend on what is stored here, so that it must outlast a deletion of the Rollout.
    pub fn is_under_way(&self) -> bool {
        !matches!(self.stage, GroupStage::Resting { .. } | GroupStage::Gathering { .. })
    }

    /// What the Rollout of the name `rollout` asks of the Canary with this `uid`.
    pub fn call(&self, rollout: &str, uid: &str) -> Option<Call> {
        let seat = self.seats.iter().find(|seat| seat.uid == uid)?;
        let cue = match &self.stage {
            GroupStage::Resting { .. } | GroupStage::Gathering { .. } => return None,
            GroupStage::Analysing { wave, .. } if seat.wave <= *wave => Cue::Start,
            GroupStage::Analysing { .. } => Cue::Wait,
            GroupStage::Promoting { .. } => Cue::Promote,
            GroupStage::RollingBack { wave, blame, .. } => {
                let failure = |blame| Ending::Failed(Cause::Rollout { name: rollout.into(), blame: Box::new(blame) });
                Cue::Recall { ending: blame.clone().map_or(Ending::Superseded, failure), is_due: seat.wave >= *wave }
            }
        };
        Some(Call { attempt: seat.attempt.clone(), cue })
    }

    /// What it has, or wants, of the cap.
    pub fn ticket(&self) -> Option<Ticket> {
        match (&self.stage, &self.wait) {
            (GroupStage::Gathering { arrived, .. }, Some((Awaited::Schedule(delay), _))) => {
                Some(delay.ticket(*arrived))
            }
            (GroupStage::Analysing { .. }, _) => Some(Ticket::Inside),
            // No further member starts, and those that have hold places of their own.
            _ => None,
        }
    }

    /// The Canaries that have a seat.
    pub fn seated(&self) -> impl Iterator<Item = &str> {
        self.seats.iter().map(|seat| seat.name.as_str())
    }

    /// When the release that waits to start arrived.
    pub fn arrived(&self) -> Option<Timestamp> {
        if let GroupStage::Gathering { arrived, .. } = self.stage { Some(arrived) } else { None }
    }
}
