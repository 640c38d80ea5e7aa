//! The writes of a decision, each with what must still be true when it is made.

use serin_api::{Side, Split};

/// Brings one part of the cluster to the [`DesiredState`](crate::DesiredState). Nothing is written for a part
/// that does not differ from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedWrite {
    /// What is written.
    pub part: Part,
    /// To check with the API server, in this order, just before the write. The observation came from watches, which
    /// may lag. If one does not hold, the Canary is decided again.
    ///
    /// They apply to the calls of this part that move traffic or stop pods. A rollback whose route is denied writes
    /// the weights alone, and for that the candidate need not be as it was observed.
    pub requires: Vec<Precondition>,
    /// The run that fails if the write is denied. With none, it keeps traffic safe and is tried for ever.
    pub fails_run: Option<u32>,
}

impl PlannedWrite {
    pub(crate) fn requiring(self, preconditions: impl IntoIterator<Item = Precondition>) -> Self {
        Self {
            requires: preconditions.into_iter().collect(),
            ..self
        }
    }

    pub(crate) fn failing(self, run: Option<u32>) -> Self {
        Self { fails_run: run, ..self }
    }
}

impl From<Part> for PlannedWrite {
    fn from(part: Part) -> Self {
        Self {
            part,
            requires: Vec::new(),
            fails_run: None,
        }
    }
}

/// A part of what serin keeps for a Canary. The history, holds, protections and claims move no traffic and stop no pod,
/// and take no preconditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The Services and router's objects that stand for one side, whatever the split.
    SideObjects,
    /// The router's objects, for this split.
    Routes(Split),
    /// The Services that clients call, for this split.
    Services(Split),
    /// All Services and routes, which become the user's again.
    HandedBackTraffic,
    /// The user's own routes alone, which would otherwise lead to sides that are about to go.
    UsersRoutes,
    /// The primary's autoscaler.
    PrimaryAutoscaler,
    /// The bounds of the user's autoscaler. Its preconditions apply only if writing those can stop pods.
    TargetAutoscaler,
    /// The target's size and hold.
    Target,
    /// The revision history. A denial of a run's outcome fails nothing.
    History,
    /// The copies of config that the primary uses, if someone has deleted them.
    ConfigCopies,
    /// The primary.
    Primary(PrimaryChange),
    /// The template of a target whose user has asked for the promoted one back.
    Undo,
    /// A StatefulSet's pods that run another revision than they should, once its partition is right.
    OutdatedPods,
    /// A StatefulSet's partition. Once that is right, the history.
    Partition,
    /// The marks by which the admission webhook holds the user's objects.
    Holds,
    /// The removal of those marks.
    NoHolds,
    /// The target's template, for [`State::revert`](crate::State::revert). It is made only once no other write to the
    /// target is left, since those keep the new template from its pods.
    Revert,
    /// The primary's copies of policies.
    Protections,
    /// The labels that tie what serin made to its Canary.
    Claims,
    /// The deletion of all that, and then of the finalizer. It is made only once no other write is left.
    Finalizer,
}

/// A change to the primary. Only the first that is needed is made, since each leaves the others a stale version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrimaryChange {
    /// Create it, or give it another revision.
    Revision {
        /// Whether it has no traffic, and so may be deleted and created again.
        may_replace: bool,
    },
    /// Delete it.
    Delete,
    /// Raise its size to the reserve.
    Grow,
    /// Lower its size to the reserve.
    Shrink,
    /// Give its pods the label of the pool.
    JoinPool,
    /// Follow the replica count that the user has given the target.
    UsersSize {
        /// Its size, with any pods that the candidate runs in its place.
        full_size: u32,
        /// The least that it may be lowered to, or `None` if it may only be raised.
        floor: Option<u32>,
    },
    /// Give it the target's labels and annotations.
    Metadata,
}

/// Something that a write rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precondition {
    /// The Canary is as it was observed.
    Canary,
    /// The Services and routes are as they were observed.
    Routes,
    /// The Services and routes that keep traffic from the stable side are as they were observed. Any other can only
    /// send it less than is believed.
    RoutesAwayFromStable,
    /// The main Service is as it was observed. This is checked only for a route that is made to lead to it.
    MainService,
    /// The tracked config is as it was observed.
    Config,
    /// This side's workload and its pods are as they were observed.
    Workload(Side),
    /// The stable side has the template that was observed, and no fewer ready pods. To ask for the same pods would let
    /// a large one that is scaling up delay a rollback for long.
    StableIsNoWorse,
    /// The same, for a route that is not known to be as serin last wrote it.
    StableIsNoWorseIfEdited,
    /// No earlier write, whose outcome is unknown, can still stop this side's pods.
    Fenced(Side),
    /// The same for a write that returns traffic to safety, which goes ahead even if the fence cannot be written.
    FencedIfPossible(Side),
    /// Disruption budgets allow the stable side to lose a pod.
    BudgetAllowsDisruption,
}
