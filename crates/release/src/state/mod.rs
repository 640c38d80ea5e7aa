//! What a release remembers. This is a stored format: a later version must read all of it.

mod detail;
mod ending;
mod import;
mod migration;
mod observed_revision;
mod run;
mod stage;
mod stops;
mod stored_waits;
mod summary;
mod wait;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Findings, Percent, Revision, Rules, Side, Split, resources::Phase};

pub use self::{
    ending::{Cause, Ending},
    run::{Run, Step},
    stage::{QueuedRun, Stage, Stall, StartProgress},
    wait::{Awaited, Timer, Wait, WaitReason},
};
use self::{observed_revision::ObservedRevision, stops::Stopping};
use crate::{
    Command, JobRun, Observation, Outcome, SlotClaim, Vote, progression,
    secrets::{Checksums, SecretState},
};

/// How many earlier revisions are remembered, which is the largest rollback window.
const MAX_FORMER_REVISIONS: usize = 10;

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
    /// The timer of the current wait, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timer: Option<Timer>,
    /// What users are told that the release waits for.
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
    /// The sides whose pods a write with an unknown outcome may yet stop. It is `None` between runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stopping: Option<Stopping>,
    /// What a hand-back has yet to put back on the user's workload. The caller clears it once that is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revert: Option<Revert>,
    /// The config that the last run began with. Pods that are older than a change to it cannot be analysed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<Revision>,
    /// Whether the candidate's pods have met another config than that, even if it has been put back since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_met_other_config: bool,
    /// Which Secrets are kept from the stable side, and which are on their way to it.
    #[serde(default, skip_serializing_if = "SecretState::is_empty")]
    pub(crate) secrets: SecretState,
    #[serde(rename = "sighting", default, skip_serializing_if = "Option::is_none")]
    pub(crate) observed_revision: Option<ObservedRevision>,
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
        for since in self.wait_starts() {
            *since = now;
        }
    }

    /// The start of the timer, and that of the wait which reports it.
    pub(crate) fn wait_starts(&mut self) -> impl Iterator<Item = &mut Timestamp> {
        let timer = self.timer.as_mut().map(|timer| &mut timer.since);
        timer.into_iter().chain(self.wait.as_mut().map(|wait| &mut wait.since))
    }

    /// Whether the timer runs for either side's pods.
    pub(crate) fn awaits_pods(&self) -> bool {
        self.timer.is_some_and(|timer| matches!(timer.on, Awaited::Pods(_)))
    }

    pub(crate) fn observe_revision(&mut self, observation: &Observation) {
        if let Some(template) = &observation.candidate.template {
            self.observed_revision = Some(ObservedRevision::next(self.observed_revision.as_ref(), template));
        }
        let is_other_config = observation
            .config()
            .is_some_and(|config| Some(config) != self.config.as_ref());
        let has_pods = !observation.candidate.capacity.is_empty();
        self.has_met_other_config = has_pods && (self.has_met_other_config || is_other_config);
    }

    /// Records that the stable side serves `revision`. A return to an earlier revision takes the later ones out of the
    /// rollback window.
    pub(crate) fn promote(&mut self, revision: &Revision) {
        let Some(last) = self.promoted.replace(revision.clone()).filter(|last| last != revision) else {
            return;
        };
        match self.former.iter().position(|former| former == revision) {
            Some(index) => drop(self.former.drain(..=index)),
            None => self.former.insert(0, last),
        }
        self.former.truncate(MAX_FORMER_REVISIONS);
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
            Stage::Queued(_) | Stage::Restoring { .. } => Phase::Waiting,
            Stage::Analysing { .. } if self.reports_freeze() => Phase::Waiting,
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

    fn reports_freeze(&self) -> bool {
        self.wait
            .as_ref()
            .is_some_and(|wait| matches!(wait.on, WaitReason::Schedule(_)))
    }

    /// Whether it has a slot or waits for one. `None` if neither, as during initialization.
    pub fn slot_claim(&self) -> Option<SlotClaim> {
        match &self.stage {
            Stage::Queued(queued) => match &queued.progress {
                Some(StartProgress::Delayed(delay)) => Some(delay.slot_claim(self.arrived?)),
                Some(StartProgress::Refused | StartProgress::StoppingPods) | None => None,
            },
            stage if stage.is_initializing() => None,
            stage => stage.run().map(|_| SlotClaim::Held),
        }
    }

    /// The run under way.
    pub fn run(&self) -> Option<&Run> {
        self.stage.run()
    }

    /// The revision that the candidate runs, from the start of a run until its withdrawal.
    pub fn under_test(&self) -> Option<&Revision> {
        match &self.stage {
            Stage::Withdrawing { .. } => None,
            stage => stage.run().map(|run| &run.revision),
        }
    }

    /// Whether the current step is the last, for which a provisional verdict is not enough.
    pub fn is_at_last_step(&self, rules: &Rules) -> bool {
        matches!(&self.stage, Stage::Analysing { run, step } if progression::is_last_step(rules, run, step))
    }

    /// The wanted split.
    pub fn split(&self) -> Option<Split> {
        self.route.map(|route| route.split)
    }

    pub(crate) fn set_split(&mut self, split: Split) {
        if self.split() != Some(split) {
            self.route = Some(Route { split, since: None });
        }
    }

    /// Since when the wanted split has been in place, if it is.
    pub(crate) fn routed_since(&self) -> Option<Timestamp> {
        self.route?.since
    }

    /// Whether the wanted split is in place.
    pub(crate) fn is_routed(&self) -> bool {
        self.routed_since().is_some()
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

    /// The revision of the user's template when it was last seen.
    pub fn latest(&self) -> Option<&Revision> {
        self.observed_revision.as_ref().map(ObservedRevision::revision)
    }

    /// Whether it was decided on a later generation of the target with this `uid`, or on another target.
    pub fn may_have_seen_newer_than(&self, uid: &str, generation: i64) -> bool {
        self.observed_revision
            .as_ref()
            .is_some_and(|seen| seen.may_be_newer_than(uid, generation))
    }

    /// Whether `revision` has had a run and is kept from the stable side: it has failed, or has yet to pass.
    pub fn withholds(&self, revision: &Revision) -> bool {
        self.withholds_in(&self.stage, revision)
    }

    pub(crate) fn withholds_in(&self, stage: &Stage, revision: &Revision) -> bool {
        let may_be_promoted = match stage {
            Stage::Resting { .. } | Stage::Queued(_) | Stage::Starting { .. } | Stage::Analysing { .. } => false,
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
