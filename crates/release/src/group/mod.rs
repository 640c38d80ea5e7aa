//! Several Canaries released as one, by a two-phase commit.
//!
//! A member that has passed its analysis stores a [`Vote`], and from then on neither promotes nor rolls back by
//! itself. Once all have voted, the group stores [`GroupStage::Promoting`], which is the commit. The group and its
//! members each read only what the other has stored, and act only on what cannot be taken back, so neither a crash nor
//! a stale cache splits the group.
//!
//! ```text
//! Resting ─► Gathering ─► Analysing (wave by wave) ─► Promoting ─► Resting
//!              │   ▲          │
//!              ▼   │          ▼
//!              RollingBack (later waves first) ─► Resting
//! ```

mod decide;
mod group_state;
pub(crate) mod member;
mod run_summary;

pub use self::{
    decide::{GroupDecision, GroupEvent, GroupObservation, Member, decide_group},
    group_state::{GroupEnding, GroupStage, GroupState, GroupWaitReason, MemberFailure, Participant},
    member::{Assignment, Directive, Membership, Vote},
    run_summary::{Progress, RunId, RunSummary},
};
