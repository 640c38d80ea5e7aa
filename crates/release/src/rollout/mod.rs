//! Several Canaries released as one, by a commit in two steps.
//!
//! A member that has passed its analysis stores a [`Pledge`], and from then on neither promotes nor rolls back by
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
mod group;
mod member;
mod standing;

pub use self::{
    decide::{GroupDecision, GroupObservation, Member, Milestone, decide_group},
    group::{Awaited, Blame, Group, GroupEnding, GroupStage, Seat},
    member::{Call, Cue, Membership, Pledge},
    standing::{Attempt, Progress, Standing},
};
