//! The state machine of a release. It has no client, no runtime and no clock.
//!
//! [`decide`] takes the stored [`State`] and one [`Observation`], and returns the next state with the
//! [`DesiredState`] that is safe *now*. The caller must do two things: store the state before it writes anything else,
//! and call again whenever anything observed changes or [`Decision::wake`] arrives. It may then crash at any point,
//! since the same state and observation always give the same decision. A state that [only adds
//! detail](State::may_be_stored_later_than) may be stored later.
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
//! `lifecycle` has that order, and `strategy` has what each way to release a workload does at each point of it. Both
//! are built from the operations in `shared`, each of which is done, waits or fails: see `flow`.
//!
//! A deletion leads from any stage to `Terminating`, through `HandingBack` unless the user has opted out.
//!
//! [`decide_group`] does the same for a group (the kind `Rollout`), and a [`ConcurrencyLimiter`] says which releases
//! may start under `--max-concurrent-releases`.

mod decision;
mod draft;

mod flow;
mod group;
mod jobs;
mod lifecycle;
mod limiter;
mod observation;
mod progression;
mod recovery;
mod requests;
mod schedule;
mod secrets;
mod shared;
mod state;
mod strategy;
mod task;
mod writes;

pub use decision::{
    Decision, DesiredHold, DesiredSize, DesiredStable, DesiredState, Entry, Outcome, ReleaseEvent, Starts,
};

pub use group::{
    Assignment, Directive, GroupDecision, GroupEnding, GroupEvent, GroupObservation, GroupStage, GroupState,
    GroupWaitReason, Member, MemberFailure, Membership, Participant, Progress, RunId, RunSummary, Vote, decide_group,
};
pub use jobs::{JobProgress, JobRun};
pub use lifecycle::decide;
pub use limiter::{ConcurrencyLimiter, SlotClaim};
pub use observation::{ConfiguredHooks, Denial, Gate, Observation};
pub use recovery::{Checkpoint, Recovery, RestoredHistory};
pub use requests::{Answer, Command};
pub use schedule::{Delay, Limits};
pub use secrets::{Checksums, Rotation, SecretChanges, Secrets};
pub use state::{
    Awaited, Cause, Ending, PendingReport, Pinning, QueuedRun, Revert, Route, Run, Stage, Stall, StartProgress, State,
    Step, Timer, Wait, WaitReason,
};
pub use task::{CheckId, DiagnosisId, GateId, GateState, TaskId, TaskResult};
pub use writes::{Part, PlannedWrite, Precondition, PrimaryChange};
