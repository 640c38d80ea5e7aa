//! The state machine's output.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Action, CheckFailure, Percent, Revision, Side, Split};

use crate::{Answer, Cause, Checksums, Ending, Gate, PlannedWrite, State, TaskId};

/// The result of one call of [`decide`](crate::decide).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    /// The state to store, before anything else is done.
    pub state: State,
    /// What should exist once it is stored.
    pub desired: DesiredState,
    /// The writes that get there, in order. After a conflict the rest are left out; any other failure holds up only
    /// the finalizer.
    pub writes: Vec<PlannedWrite>,
    /// What to tell users once it is stored.
    pub events: Vec<ReleaseEvent>,
    /// What to run beside the reconciliations.
    pub tasks: Vec<TaskId>,
    /// When to decide again even if nothing changes.
    pub wake: Option<Timestamp>,
    /// What it starts, if anything.
    pub starts: Option<Starts>,
    /// Whether its calls go ahead of other Canaries', since a rollback may depend on them.
    pub is_urgent: bool,
    /// The sides to confirm with the API server before it is stored, since no later decision would take it back.
    pub rests_on: Vec<Side>,
    /// Whether the tracked config is to be confirmed in the same way.
    pub rests_on_config: bool,
}

/// What a decision starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starts {
    /// The Canary's initialization.
    Adoption,
    /// A release. Under a cap, the decision may be stored only once a slot is reserved for it.
    Release,
}

/// What is safe to have right now, whichever of its parts have been written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredState {
    /// Where traffic goes, or `None` to leave it where it is.
    pub split: Option<Split>,
    /// What the stable side runs.
    pub stable: DesiredStable,
    /// The fewest pods that the stable side must keep, so that it can take all traffic back. In a split by pods, the
    /// full size less the candidate's pods.
    pub reserve: u32,
    /// The pods that the candidate runs in place of the stable side's. If there are any, the stable side is scaled down
    /// to its reserve, unless an autoscaler wants more.
    pub moved_replicas: u32,
    /// In a workload that is updated in place, whether to replace pods that run another revision than they should.
    pub replaces_outdated_pods: bool,
    /// How many pods the candidate has.
    pub size: DesiredSize,
    /// The most that it may have, whoever scales it.
    pub ceiling: Option<u32>,
    /// Whether edits reach the candidate's pods.
    pub hold: DesiredHold,
    /// Whether to carry out [`State::revert`].
    pub reverts: bool,
    /// What the revision history must show.
    pub history: Option<Entry>,
    /// Whether to delete all that serin made for the Canary, and then its finalizer.
    pub finalizes: bool,
}

/// What to do about the stable side.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum DesiredStable {
    /// Nothing.
    #[default]
    Leave,
    /// If it is missing, create it at `revision` and `size`. Never change one that exists.
    Exist { revision: Revision, size: u32 },
    /// Unless it is at `revision`, create or update it, with `size` pods.
    Run { revision: Revision, size: u32 },
    /// Unless it is at `revision`, which is the promoted one with `secrets`, update it with no ready pod lost.
    Rotate { revision: Revision, secrets: Checksums },
    /// Delete it.
    Gone,
}

/// What to do about the candidate's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DesiredSize {
    /// Nothing.
    #[default]
    Leave,
    /// Raise it to this, if it is below.
    AtLeast(u32),
    /// Make it this, since that is its share.
    Exactly(u32),
    /// Stop its pods.
    Zero,
    /// Keep its autoscaler from starting pods, but leave any that someone else starts.
    Idle,
    /// Return it, and its autoscaler, to the user's control.
    Free,
}

impl DesiredSize {
    /// In a workload that is updated in place, how many pods may run the new revision, if this size sets that.
    pub fn updated_pods(self) -> Option<u32> {
        match self {
            Self::Exactly(pods) => Some(pods),
            Self::Zero | Self::Idle => Some(0),
            Self::Leave | Self::AtLeast(_) | Self::Free => None,
        }
    }
}

/// What to do about serin's hold on the candidate. A pause that the user set is never touched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DesiredHold {
    /// Nothing.
    #[default]
    Leave,
    /// Keep its pods on this revision, which they all run.
    On(Revision),
    /// Let edits through.
    Lift,
}

/// One revision's entry in the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The latest run of this revision.
    pub run: u32,
    /// The revision, whose template is saved while the user's workload still has it.
    pub revision: Revision,
    /// How that run ended, if it has.
    pub outcome: Option<Outcome>,
}

/// How a run ended, as the history shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The stable side runs it, or did.
    Promoted,
    /// It was rejected.
    Failed,
    /// A newer revision arrived first.
    Superseded,
    /// The user went back to the promoted revision first.
    Reverted,
}

impl From<&Ending> for Outcome {
    fn from(ending: &Ending) -> Self {
        match ending {
            Ending::Initialized | Ending::Promoted | Ending::Skipped => Self::Promoted,
            Ending::Failed(_) => Self::Failed,
            Ending::Superseded => Self::Superseded,
            Ending::Reverted => Self::Reverted,
        }
    }
}

/// Something to report to users, once.
#[derive(Clone, Debug, PartialEq)]
pub enum ReleaseEvent {
    /// Initialization began.
    Adopting,
    /// Initialization has stalled.
    AdoptionStalled(Cause),
    /// A new revision waits for the stable side to be ready.
    StableNotReady,
    /// The candidate is being scaled up for a new revision.
    ScalingUp,
    /// Its pods are ready.
    AnalysisStarted,
    /// It was given this share.
    Weight(Percent),
    /// It began an iteration: which one, and of how many.
    Iteration(u32, u32),
    /// It is being sent copies of requests.
    Mirroring,
    /// The copies have stopped, and it was given all traffic.
    MirrorToAll,
    /// It was given all traffic.
    AllToCandidate,
    /// It lost pods, and its share was cut to this.
    ShareReduced(Percent),
    /// A round of checks failed.
    CheckFailed(CheckFailure),
    /// A gate was found closed by the named hook.
    Held(Gate, String),
    /// A gate was found to need a person's approval.
    AwaitsApproval(Gate),
    /// A request was answered. The caller must store that it was along with the state, and never show it again.
    Answered(Action, Answer),
    /// The new revision was promoted a short while ago, and needs no analysis.
    WithinRollbackWindow,
    /// The named Job is under way.
    JobStarted(String),
    /// The named Job succeeded.
    JobPassed(String),
    /// A Job that followed a run failed, with this message.
    JobFailed(String),
    /// The analysis has passed, and the named group decides on the promotion.
    Voted(String),
    /// The stable side is being updated.
    Promoting,
    /// The updated stable side missed its deadline.
    PromotionStalled(Cause),
    /// The stable side is going back to the promoted revision.
    Restoring,
    /// The stable side was given this share back.
    StableWeight(Percent),
    /// A run is ending, and traffic is leaving the candidate.
    Withdrawing(Ending),
    /// A run has ended.
    Ended(Ending),
    /// The promoted template is being given these Secrets, with no analysis.
    Rotating(Vec<String>),
    /// It serves with them.
    Rotated,
    /// Its pods missed their deadline with these, and it goes back to the old ones.
    RotationFailed(Vec<String>),
    /// Someone scaled the idle candidate up.
    ReplicasContested,
    /// Someone changed the stable side's template.
    StableEdited,
    /// Someone scaled the stable side from the first size to the second.
    StableScaled(u32, u32),
    /// The Canary has been suspended.
    Suspended,
    /// The user's workload gets this revision back before it gets the traffic.
    Reverting(Revision),
    /// The traffic is going back to a revision that was never promoted.
    HandingBackUnpromoted,
    /// The Canary is being deleted.
    Terminating,
}
