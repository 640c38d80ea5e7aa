//! The state machine of a release. It has no client, no runtime and no clock.
//!
//! [`decide`] takes the stored [`State`] and one [`Observation`], and returns the next state with the
//! [`DesiredState`] that is safe *now*. The caller must do two things: store the state before it writes anything else,
//! and call again whenever anything observed changes or [`Decision::wake`] arrives. It may then crash at any point,
//! since the same state and observation always give the same decision. A state that [only adds
//! detail](State::only_adds_detail_to) may be stored later.
//!
//! ```text
//! Adopting ─────────────────────────────────────────────────────┐
//!                                                               ▼
//! Resting ─► Queued ─► Starting ─► Analysing ─► Promoting ─► Returning ─► Withdrawing ─► Resting
//!                          │           │          │   ▲                     ▲   ▲
//!                          │           │          ▼   │                     │   │
//!                          │           │         Stalled ─► Restoring ──────┘   │
//!                          └───────────┴── failed, superseded or reverted ──────┘
//! ```
//!
//! A workload that is updated in place has no `Stalled`, `Restoring` or `Returning`: until its last pod is ready, its
//! promotion can be rolled back like any step.
//!
//! A deletion leads from any stage to `Terminating`, through `HandingBack` unless the user has opted out.
//!
//! [`decide_group`] does the same for a group (the kind `Rollout`), and a [`ConcurrencyLimiter`] says which releases
//! may start under `--max-concurrent-releases`.

mod builder;
mod decision;
mod flagger_import;
mod group;
mod jobs;
mod limiter;
mod observation;
mod recovery;
mod requests;
mod schedule;
mod secrets;
mod stages;
mod state;

pub use builder::decide;
pub use decision::{Decision, DesiredHold, DesiredSize, DesiredStable, DesiredState, Entry, Outcome, ReleaseEvent};
pub use flagger_import::FlaggerImport;
pub use group::{
    Assignment, Directive, GroupDecision, GroupEnding, GroupEvent, GroupObservation, GroupStage, GroupState,
    GroupWaitReason, Member, MemberFailure, Membership, Participant, Progress, RunId, RunSummary, Vote, decide_group,
};
pub use jobs::{JobProgress, JobRun};
pub use limiter::{ConcurrencyLimiter, SlotClaim};
pub use observation::{CheckId, ConfiguredHooks, Denial, DiagnosisId, Gate, GateId, GateState, Observation};
pub use recovery::{Checkpoint, Recovery, RestoredHistory};
pub use requests::{Answer, Command};
pub use schedule::{Delay, Limits};
pub use secrets::{Checksums, Rotation, SecretChanges, Secrets};
pub use state::{
    Cause, Ending, PendingReport, Pinning, Revert, Route, Run, Stage, Stall, State, Step, Wait, WaitReason,
};
