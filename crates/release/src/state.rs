//! What a release remembers. This is a stored format: a later version must read all of it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Findings, Percent, Revision, Rules, Side, Split, resources::Phase};

use crate::{
    Command, Delay, Gate, JobRun, MemberFailure, Outcome, SlotClaim, Vote,
    observed_revision::ObservedRevision,
    secrets::{Checksums, SecretState},
    stages,
};

/// All that is remembered of one Canary. The default is that of a Canary not yet seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// Where the release is.
    pub stage: Stage,
    /// How many runs have begun, initialization included.
    pub runs: u32,
    /// The revision of the last run. It is not run again until another has been.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<Revision>,
    /// The revision that the stable side has served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promoted: Option<Revision>,
    /// Those that it served before, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former: Vec<Revision>,
    /// The requests that have been accepted for the latest run.
    #[serde(rename = "orders", default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Command>,
    /// The stable side's size when last seen at rest, for rebuilding it.
    pub size: u32,
    /// The digest of the stable side's template when last seen at rest, for noticing other people's edits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Revision>,
    /// Where traffic should go, or `None` while the user's own Service still decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    /// In a split by pods, the share that the candidate's pods really are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reached: Option<Percent>,
    /// What the release waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// Since when it has waited to start, which is its position in the queue for a slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrived: Option<Timestamp>,
    /// Set once its analysis has passed, if a group decides on its promotion.
    #[serde(rename = "pledge", default, skip_serializing_if = "Option::is_none")]
    pub vote: Option<Vote>,
    /// When the last analysed candidate was stopped. No check looks back beyond this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quiet_since: Option<Timestamp>,
    /// Since when the Canary has been suspended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended_since: Option<Timestamp>,
    /// The outcomes that have yet to be reported to hooks, oldest first.
    #[serde(rename = "owed", default, skip_serializing_if = "Vec::is_empty")]
    pub pending_reports: Vec<PendingReport>,
    /// The Jobs that are wanted, or have yet to be deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobRun>,
    /// What the checks of the latest run have found.
    #[serde(default, skip_serializing_if = "Findings::is_empty")]
    pub findings: Findings,
    /// The last run that pinned its clients by cookie.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pinned: Option<u32>,
    /// The revision whose promotion was last cancelled. A write that timed out may still give it to the stable side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) called_off: Option<Revision>,
    /// What a hand-back has yet to put back on the user's workload. The caller clears it once that is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revert: Option<Revert>,
    /// The config that the last run began with. Pods that are older than a change to it cannot be analysed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<Revision>,
    /// Which Secrets are kept from the stable side, and which are on their way to it.
    #[serde(default, skip_serializing_if = "SecretState::is_empty")]
    pub(crate) secrets: SecretState,
    #[serde(rename = "sighting", default, skip_serializing_if = "Option::is_none")]
    pub(crate) observed_revision: Option<ObservedRevision>,
}

/// The stages of a release, each with the data that exists only in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "the fields are described by their types and their stage")]
pub enum Stage {
    /// Nothing has been decided yet.
    #[default]
    Unseen,
    /// The stable side is being made from the user's workload, which still serves.
    Adopting { run: Run, stall: Option<Stall> },
    /// No release is under way. `contested` is set once someone has scaled the idle candidate up.
    Resting { ending: Ending, contested: bool },
    /// A new revision waits to begin. `size` is the size that the user asked for along with it.
    Queued {
        number: u32,
        revision: Revision,
        size: Option<u32>,
    },
    /// The candidate's pods are starting.
    Starting { run: Run },
    /// The candidate is checked, step by step.
    Analysing { run: Run, step: Step },
    /// The stable side is updated, after traffic has left it if need be.
    Promoting { run: Run },
    /// The updated stable side missed its deadline, and the candidate carries the traffic.
    Stalled { run: Run, cause: Cause },
    /// The stalled stable side goes back to the promoted revision, which frees the candidate for a fix.
    Restoring { run: Run, cause: Cause },
    /// Traffic returns in steps to the updated stable side.
    Returning { run: Run },
    /// The last traffic leaves the candidate and drains, and its pods stop. Every run ends here.
    Withdrawing {
        run: Run,
        ending: Ending,
        next_size: Option<u32>,
    },
    /// The Canary is being deleted, and the user's workload is brought up to `size` to take the traffic back.
    HandingBack { size: u32 },
    /// The Canary is being deleted, and nothing that it made is needed any more.
    Terminating,
}

impl Stage {
    pub(crate) fn run(&self) -> Option<&Run> {
        match self {
            Self::Unseen
            | Self::Resting { .. }
            | Self::Queued { .. }
            | Self::HandingBack { .. }
            | Self::Terminating => None,
            Self::Adopting { run, .. }
            | Self::Starting { run }
            | Self::Analysing { run, .. }
            | Self::Promoting { run }
            | Self::Stalled { run, .. }
            | Self::Restoring { run, .. }
            | Self::Returning { run }
            | Self::Withdrawing { run, .. } => Some(run),
        }
    }
}

/// One attempt to release one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// Its number among the Canary's runs. Verdicts and gates name it.
    pub number: u32,
    /// What it releases.
    pub revision: Revision,
    /// The pods that all of the traffic needs.
    pub size: u32,
    /// Under an autoscaler or in a split by pods, the pods that the candidate's steps have called for so far.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub pods: u32,
    /// Under an autoscaler, the pods that the stable side must keep, if that is above `size`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reserve: u32,
    /// Where the sides share replicas, the size that the stable side has or was asked for. Any pods above this were
    /// added by someone else.
    #[serde(default, rename = "kept", skip_serializing_if = "is_zero")]
    pub(crate) requested_stable_size: u32,
    /// The rounds of checks that have failed.
    pub failed_checks: u32,
    /// The blue/green or A/B iterations begun.
    pub iterations: u32,
    /// The rounds of checks completed.
    pub rounds: u32,
    /// Time spent waiting for the candidate's pods since the last round, so that flapping meets the deadline too.
    #[serde(default, rename = "lost", skip_serializing_if = "Duration::is_zero")]
    pub time_without_pods: Duration,
    /// When its warm-up ends, once it has had traffic. No check looks back beyond this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_at: Option<Timestamp>,
    /// When its first step was in place. No check looks back beyond this either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposed_at: Option<Timestamp>,
}

impl Run {
    pub(crate) fn new(number: u32, revision: Revision, size: u32) -> Self {
        Self {
            number,
            revision,
            size,
            pods: 0,
            reserve: 0,
            requested_stable_size: 0,
            failed_checks: 0,
            iterations: 0,
            rounds: 0,
            time_without_pods: Duration::ZERO,
            warm_at: None,
            exposed_at: None,
        }
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// The change of the user's template that comes before a hand-back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revert {
    /// The revision to put back.
    pub revision: Revision,
    /// The digest of the template that it replaces.
    pub replaces: Revision,
    /// The checksum of each Secret that failed along with that template.
    #[serde(default, skip_serializing_if = "Checksums::is_empty")]
    pub failed_secrets: Checksums,
}

/// The outcome of a run, to be reported at least once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingReport {
    /// The run.
    pub run: u32,
    /// Its revision.
    pub revision: Revision,
    /// Whether that was promoted.
    pub succeeded: bool,
}

/// The current step of an analysis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// How many steps have been taken.
    pub number: u32,
    /// The share that the candidate should have at this step. It gets less while it lacks the pods for it.
    pub weight: Percent,
    /// When the step began. Its pause counts from here, since under a ceiling its split may be the last step's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Timestamp>,
    /// When the step began or was last checked.
    pub since: Timestamp,
    /// Whether the last round passed, so that the next step may be taken.
    pub passed: bool,
    /// Whether it did so only for lack of traffic, which earns a larger share and never a promotion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    /// Why the last round failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether the promotion gate has been found closed.
    pub at_promotion_gate: bool,
}

/// Why initialization has stalled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stall {
    /// What went wrong.
    pub cause: Cause,
    /// The Canary's generation at the time. An edit is a reason to try again.
    pub generation: i64,
}

/// How a run ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// The stable side took over from the user's workload.
    Initialized,
    /// The revision was promoted.
    Promoted,
    /// The revision was promoted without analysis.
    Skipped,
    /// The revision was rejected.
    Failed(Cause),
    /// A newer revision arrived.
    Superseded,
    /// The user went back to the promoted revision.
    Reverted,
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Cause {
    /// Too many rounds of checks failed.
    Checks {
        /// How many.
        failed: u32,
        /// The last failure, with its value and bound.
        last: String,
    },
    /// A single result failed the run, with this message.
    Rejected(String),
    /// Pods were not ready by the deadline.
    Deadline {
        /// Whose pods.
        side: Side,
        /// Their counts, and the reason in their status.
        detail: String,
    },
    /// The API server refused a write, with this message.
    Denied(String),
    /// The router had not accepted a split by the deadline, with this message.
    Unaccepted(String),
    /// The user's workload was deleted.
    TargetDeleted,
    /// A workload that is updated in place was left with too few pods to keep one on the promoted revision.
    TooFewPods,
    /// Its controller finished an update to a revision that had not passed, so there is nothing to roll back to.
    Bypassed,
    /// The named hook asked for a rollback.
    Aborted(String),
    /// A person asked for a rollback.
    Requested,
    /// Another member of its group failed.
    #[serde(rename = "Rollout")]
    Group {
        /// The group's name.
        name: String,
        /// Which member, and why.
        #[serde(rename = "blame")]
        member_failure: Box<MemberFailure>,
    },
    /// Its Canary was deleted. Only a group reports this.
    Deleted,
    /// It was edited, or taken out of its group, between the group's commit and its own promotion.
    Overtaken,
}

/// The wanted split.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// Where traffic should go.
    pub split: Split,
    /// Since when it has been in place without a break. Steps and drains count from here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

/// What a release waits for, and since when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    /// What for.
    pub on: WaitReason,
    /// Since when. Deadlines count from here.
    pub since: Timestamp,
}

/// Something that a release can wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum WaitReason {
    /// A side's pods to be ready.
    Pods(Side),
    /// Routers to learn of a side's newly ready pods.
    Endpoints(Side),
    /// The Services and routes to be written.
    Route,
    /// The router to accept them.
    Acceptance,
    /// Requests in flight to finish.
    Drain,
    /// The candidate to be scaled to zero.
    ScaleDown,
    /// The stable side to be given the size that goes with the candidate's.
    Resize,
    /// The partition of a workload that is updated in place to be moved.
    Partition,
    /// Its pods to be put back on the promoted revision.
    Return,
    /// An update that it was in the middle of, before it had a Canary, to end.
    OwnUpdate,
    /// Autoscalers to see the load that has moved.
    Autoscalers,
    /// The revision's history to be written.
    History,
    /// The promoted revision to be put back on the user's workload.
    Revert,
    /// The user's workload to exist.
    Target,
    /// An object that the user's workload refers to, described here, to exist.
    Missing(String),
    /// The Canary's spec to be valid.
    Spec,
    /// The user to resume their workload.
    OwnersPause,
    /// The named Job to succeed.
    Job(String),
    /// The step's pause to end, at this time.
    Pause(Timestamp),
    /// A freeze to end, a window to open or a slot to become free.
    Schedule(Delay),
    /// The named group to reach its wave.
    Wave(String),
    /// The named group to promote it or roll it back.
    Verdict(String),
    /// A person to open a gate.
    Approval(Gate),
    /// A gate to open.
    Gate {
        /// Which one.
        gate: Gate,
        /// Who keeps it closed.
        by: String,
    },
}

/// What becomes of the clients that a run has pinned by cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinning {
    /// This run keeps them where they are.
    Active(u32),
    /// This run no longer pins them, and its cookie is expired.
    Over(u32),
}

impl State {
    /// A state that will initialize again, and number its runs on from this one.
    pub fn restarted(&self) -> Self {
        Self {
            runs: self.runs,
            ..Self::default()
        }
    }

    /// Gives the current wait its whole deadline again, after a period in which the operator could not act.
    pub fn restart_wait(&mut self, now: Timestamp) {
        if let Some(wait) = &mut self.wait {
            wait.since = now;
        }
    }

    /// The phase that users see.
    pub fn phase(&self) -> Phase {
        match &self.stage {
            Stage::Unseen | Stage::Adopting { stall: None, .. } => Phase::Initializing,
            Stage::Adopting { stall: Some(_), .. } | Stage::Stalled { .. } => Phase::Failed,
            Stage::Resting {
                ending: Ending::Initialized,
                ..
            } => Phase::Initialized,
            Stage::Resting {
                ending: Ending::Failed(_),
                ..
            } => Phase::Failed,
            Stage::Resting { .. } => Phase::Succeeded,
            Stage::Queued { .. } | Stage::Restoring { .. } => Phase::Waiting,
            Stage::Analysing { .. } if self.delay().is_some() => Phase::Waiting,
            Stage::Analysing { step, .. } if step.at_promotion_gate => Phase::WaitingPromotion,
            Stage::Starting { .. } | Stage::Analysing { .. } => Phase::Progressing,
            Stage::Promoting { .. } | Stage::Returning { .. } => Phase::Promoting,
            Stage::Withdrawing {
                ending: Ending::Initialized,
                ..
            } => Phase::Initializing,
            Stage::Withdrawing {
                ending: Ending::Promoted | Ending::Skipped,
                ..
            } => Phase::Finalising,
            Stage::Withdrawing { .. } => Phase::Progressing,
            Stage::HandingBack { .. } | Stage::Terminating => Phase::Terminating,
        }
    }

    fn delay(&self) -> Option<&Delay> {
        if let WaitReason::Schedule(delay) = &self.wait.as_ref()?.on {
            Some(delay)
        } else {
            None
        }
    }

    /// Whether it has a slot or waits for one. `None` if neither, as during initialization.
    pub fn slot_claim(&self) -> Option<SlotClaim> {
        match &self.stage {
            Stage::Queued { .. } => Some(self.delay()?.slot_claim(self.arrived?)),
            Stage::Adopting { .. }
            | Stage::Withdrawing {
                ending: Ending::Initialized,
                ..
            } => None,
            stage => stage.run().map(|_| SlotClaim::Held),
        }
    }

    /// The run under way.
    pub fn run(&self) -> Option<&Run> {
        self.stage.run()
    }

    /// Whether the current step is the last, for which a provisional verdict is not enough.
    pub fn is_at_last_step(&self, rules: &Rules) -> bool {
        matches!(&self.stage, Stage::Analysing { run, step } if stages::is_last_step(rules, run, step))
    }

    /// The wanted split.
    pub fn split(&self) -> Option<Split> {
        self.route.map(|route| route.split)
    }

    /// The share of traffic that the candidate should have.
    pub fn weight(&self) -> Percent {
        self.split().map_or(Percent::NONE, |split| split.share(Side::Candidate))
    }

    /// The weight that users see, which in a weighted run among matching requests is a share of those.
    pub fn shown_weight(&self) -> Percent {
        match self.split() {
            Some(Split::Matched(weight)) if self.run().is_some_and(|run| run.iterations == 0) => weight,
            _ => self.reached.unwrap_or(self.weight()),
        }
    }

    /// What the routes must do about cookies, if any run has handed them out.
    pub fn pinning(&self) -> Option<Pinning> {
        let pinned = self.pinned?;
        let is_under_test =
            matches!(&self.stage, Stage::Analysing { run, .. } | Stage::Promoting { run } if run.number == pinned);
        let has_share = self.split().is_some_and(Split::is_shared);
        Some(if is_under_test && has_share {
            Pinning::Active(pinned)
        } else {
            Pinning::Over(pinned)
        })
    }

    /// Whether traffic may have yet to be taken from a side that must not have it. In doubt it returns true: a step
    /// that a ceiling cuts short, and a move of traffic before the stable side's update, look the same as a rollback.
    pub fn is_taking_traffic_back(&self) -> bool {
        let is_taking_pods = self.reached.is_some() && matches!(self.stage, Stage::Withdrawing { .. });
        let is_route_pending = self.route.is_some_and(|route| route.since.is_none());
        if !is_taking_pods && !is_route_pending {
            return false;
        }
        match &self.stage {
            Stage::Analysing { step, .. } => match self.split() {
                Some(Split::AT_REST) => step.number > 0,
                Some(Split::Weighted(weight)) => weight < step.weight,
                _ => false,
            },
            Stage::Promoting { .. } | Stage::Stalled { .. } | Stage::Restoring { .. } => true,
            Stage::Withdrawing { ending, .. } => Outcome::from(ending) != Outcome::Promoted,
            _ => false,
        }
    }

    /// Whether a write that stops `side`'s pods may be on its way, although this state gives that side traffic.
    pub fn may_be_stopping(&self, side: Side) -> bool {
        match (side, &self.stage, self.split()) {
            (Side::Candidate, Stage::Withdrawing { .. }, Some(Split::Evacuated)) => true,
            (Side::Stable, Stage::Promoting { .. } | Stage::Restoring { .. }, Some(split)) => split == Split::AT_REST,
            // It has been asked for fewer pods, to make room for the candidate's.
            (Side::Stable, Stage::Analysing { run, step }, Some(Split::AT_REST)) => {
                run.requested_stable_size > 0 && step.number > 0
            }
            (Side::Stable, Stage::Withdrawing { run, .. }, Some(Split::AT_REST)) if run.requested_stable_size > 0 => {
                self.promoted.as_ref() != Some(&run.revision)
            }
            (Side::Stable, Stage::HandingBack { .. } | Stage::Withdrawing { .. }, Some(split)) => {
                self.called_off.is_some() && split.share(Side::Stable) > Percent::NONE
            }
            _ => false,
        }
    }

    /// The revision of the user's template when it was last seen.
    pub fn latest(&self) -> Option<&Revision> {
        self.observed_revision.as_ref().map(ObservedRevision::revision)
    }

    /// Whether `revision` has had a run and is kept from the stable side: it has failed, or has yet to pass.
    pub fn withholds(&self, revision: &Revision) -> bool {
        let may_be_promoted = match &self.stage {
            Stage::Resting { .. } | Stage::Queued { .. } | Stage::Starting { .. } | Stage::Analysing { .. } => false,
            // The last pod may become ready before it can be put back.
            Stage::Withdrawing { .. } => self.called_off.as_ref() == Some(revision),
            _ => true,
        };
        self.applied.as_ref() == Some(revision) && self.promoted.as_ref() != Some(revision) && !may_be_promoted
    }

    /// Whether the last run is of the user's latest template, and not of an earlier one.
    pub fn is_current(&self) -> bool {
        self.applied.is_some() && self.latest() == self.applied.as_ref()
    }
}
