//! What clients may read of `status.release`.
//!
//! It has no place in the CRD's schema, since an operator must go on working under the CRD of an earlier version.

use serde::{Deserialize, Serialize};

use crate::{
    Binding, Revision, Split,
    resources::{CanaryStatus, MemberState},
};

/// The fields of `status.release` that are an interface. The others are the operator's own.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PublicRelease {
    /// The objects that the operator acts on.
    pub binding: Binding,
    /// Where the release stands. Release 0.1.0 wrote none.
    pub summary: Option<ReleaseSummary>,
}

impl PublicRelease {
    /// What `status` has, unless no operator has stored a release in it.
    pub fn of(status: &CanaryStatus) -> Option<Self> {
        Self::deserialize(status.release.as_ref()?).ok()
    }
}

/// Where a release stands, in more detail than its phase. The default is that of a Canary not yet seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseSummary {
    /// What is going on.
    pub activity: Activity,
    /// How the last run has ended, or is ending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<RunResult>,
    /// What it waits for, other than its next round of checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Awaits>,
    /// Whether the last round of checks of the current step has failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub last_round_failed: bool,
    /// Whether the operator has seen that the Canary is suspended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// Where traffic should go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// The target as it was last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<SeenTarget>,
    /// The revision of the last run. Unlike `status.lastAppliedSpec`, this is never Flagger's name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Revision>,
    /// The revision that the stable side serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<Revision>,
    /// What a group would show for it.
    pub member_state: MemberState,
    /// The revision that a group would release, if one is left to decide on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Revision>,
}

impl ReleaseSummary {
    /// The revision that the target had when it was last seen.
    pub fn latest(&self) -> Option<&Revision> {
        self.target.as_ref().map(|target| &target.revision)
    }

    /// Whether the last run is of that revision, and not of an earlier one.
    pub fn is_current(&self) -> bool {
        self.applied.is_some() && self.latest() == self.applied.as_ref()
    }
}

/// A target as the operator last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenTarget {
    /// Its uid.
    pub uid: String,
    /// The digest of its template.
    pub digest: Revision,
    /// The revision that this template and its config count as.
    pub revision: Revision,
}

/// What a release is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// The stable side has yet to take over.
    #[default]
    Initializing,
    /// No release is under way.
    Resting,
    /// A new revision waits to start.
    Queued,
    /// The candidate's pods are starting.
    Starting,
    /// The candidate is being checked.
    Analysing,
    /// It has passed, and the stable side is getting its revision and then the traffic.
    Promoting,
    /// That has missed its deadline.
    Stalled,
    /// The run is ending without a promotion.
    Withdrawing,
    /// The Canary is being deleted.
    Terminating,
    /// Something that a later version of the operator does.
    #[serde(other)]
    Unknown,
}

/// A run's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunResult {
    /// Its revision is promoted.
    Promoted,
    /// Its revision is rejected.
    Failed,
}

/// What a release waits for. `status.message` says it in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaits {
    /// A person, to approve its start.
    StartApproval,
    /// A person, to approve its next step.
    StepApproval,
    /// A person, to approve its promotion.
    PromotionApproval,
    /// Its group, to promote it or roll it back.
    Group,
    /// Anything else.
    #[serde(other)]
    Other,
}

impl Awaits {
    /// Whether `kubectl serin approve` ends this wait.
    pub fn is_approval(self) -> bool {
        matches!(self, Self::StartApproval | Self::StepApproval | Self::PromotionApproval)
    }
}
