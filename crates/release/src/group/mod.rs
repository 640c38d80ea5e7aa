//! Several Canaries released as one, by a commit in two steps.
//!
//! A member that has passed its analysis stores a [`Vote`], and from then on neither promotes nor rolls back by
//! itself. Once all have, the Rollout stores [`GroupStage::Promoting`], which is the decision. Each side reads only what
//! the other has stored, and acts only on what cannot be taken back, so neither a crash nor an old view splits the group.
//!
//! ```text
//! Resting ─► Gathering ─► Analysing (wave by wave) ─► Promoting ─► Resting
//!              │   ▲          │
//!              ▼   │          ▼
//!              RollingBack (later waves first) ─► Resting
//! ```

mod decide;
mod group_state;
mod member;
mod run_summary;

pub use self::{
    decide::{GroupDecision, GroupEvent, GroupObservation, Member, decide_group},
    group_state::{GroupEnding, GroupStage, GroupState, GroupWaitReason, MemberFailure, Participant},
    member::{Assignment, Directive, Membership, Vote},
    run_summary::{Progress, RunId, RunSummary},
};
