//! Recovery without a stored state, as after a restore from backup, whose objects may arrive in any order.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serin_api::{Revision, Side, Split};

use crate::{
    Cause, Ending, Entry, Observation, Outcome, Run, Stage, State,
    strategy::{self, RestoredSides},
};

/// Without a checkpoint, how long to wait for more of the history after the last object arrived.
const SETTLE_WAIT: Duration = Duration::from_secs(5);

/// The same, while the stable side or its entry in the history is missing.
const MISSING_OBJECT_WAIT: Duration = Duration::from_secs(30);

const FAILED_BEFORE: &str = "it had failed before the restore from backup";
const PRESUMED_FAILED: &str = "it was idle and not promoted in the backup; `kubectl serin retry` releases it";

/// The part of a state that is kept outside the status, which a restore drops. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The revision that the stable side serves.
    pub promoted: Revision,
    /// The last that has failed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<Revision>,
    /// How many runs had begun.
    pub runs: u32,
    /// The stable side's size.
    pub size: u32,
}

impl State {
    /// The checkpoint to replace `stored`, if that is out of date. A change of `runs` or `size` alone is not worth a
    /// write.
    pub fn checkpoint(&self, stored: Option<&Checkpoint>) -> Option<Checkpoint> {
        let promoted = self.promoted.clone()?;
        let failed = match &self.stage {
            Stage::Resting {
                ending: Ending::Failed(_),
                ..
            } => self.applied.clone(),
            Stage::Withdrawing {
                run,
                ending: Ending::Failed(_),
                ..
            }
            | Stage::Stalled { run, .. } => Some(run.revision.clone()),
            _ => None,
        };
        let is_current =
            |stored: &Checkpoint| stored.promoted == promoted && (failed.is_none() || stored.failed == failed);
        if stored.is_some_and(is_current) {
            return None;
        }
        Some(Checkpoint {
            promoted,
            failed,
            runs: self.runs,
            size: self.size,
        })
    }
}

/// The checkpoint and history that are found for a Canary that has no state.
#[derive(Clone, Debug, Default)]
pub struct RestoredHistory {
    /// Its checkpoint.
    pub checkpoint: Option<Checkpoint>,
    /// Its history.
    pub entries: Vec<Entry>,
    /// The time since the last of its workloads and entries was created.
    pub quiet_for: Duration,
}

/// What follows from a [`RestoredHistory`].
#[derive(Clone, Debug, PartialEq)]
pub enum Recovery {
    /// The Canary has no history, and is initialized.
    Initialize,
    /// More objects may still be restored. Wait this long at most.
    Settle(Duration),
    /// This revision was promoted, and no workload or history entry has its template yet.
    Await(Revision),
    /// It goes on from this state.
    Resume(Box<State>),
}

impl RestoredHistory {
    /// The revision that was promoted last, whatever the stable side says.
    pub fn promoted(&self) -> Option<&Revision> {
        let stored = self.checkpoint.as_ref().map(|checkpoint| &checkpoint.promoted);
        stored.or(self.promotions().last().map(|entry| &entry.revision))
    }

    /// How the last run of `revision` ended, if the history says.
    pub fn outcome(&self, revision: &Revision) -> Option<Outcome> {
        self.entry(revision)?.outcome
    }

    /// Decides how to recover, for a target that exists and whose config has been read.
    pub fn recover(&self, observation: &Observation) -> Recovery {
        let mut state = State::default();
        state.observe_revision(observation);
        let Some(latest) = state.latest().cloned() else {
            return Recovery::Initialize;
        };
        let stable = observation.stable.revision.as_ref();
        let sides = sides(observation);
        if self.checkpoint.is_none() {
            let wait = self.settle_time(observation).saturating_sub(self.quiet_for);
            if !wait.is_zero() {
                return Recovery::Settle(wait);
            }
        }
        // A target that serves, with no sign of a promotion, has at most begun its initialization.
        let has_begun = sides.written_revision.is_some() && sides.is_idle;
        if self.promoted().is_none() && !has_begun {
            return Recovery::Initialize;
        }
        let stall = self
            .checkpoint
            .as_ref()
            .filter(|it| sides.written_revision.is_some_and(|written| it.has_stalled_on(written)));
        let Some(promoted) = stall.map(|it| &it.promoted).or(stable).or(self.promoted()).cloned() else {
            return Recovery::Initialize;
        };
        if stable.is_none() && promoted != latest && self.entry(&promoted).is_none() {
            return Recovery::Await(promoted);
        }

        for entry in self.promotions() {
            state.promote(&entry.revision);
        }
        state.promote(&promoted);
        let numbers = self.entries.iter().map(|entry| entry.run);
        state.runs = numbers
            .chain(self.checkpoint.as_ref().map(|it| it.runs))
            .max()
            .unwrap_or(1);
        state.size = self.full_size(observation);
        state.fingerprint = observation.stable.fingerprint.clone();
        state.config = observation.config().cloned();
        match stall.and_then(|it| it.failed.clone()) {
            Some(failed) => set_stalled(&mut state, failed),
            None => self.set_stage(&mut state, latest, observation),
        }
        Recovery::Resume(Box::new(state))
    }

    /// Puts `state` at rest, or at the end of a run if the target has pods to stop.
    fn set_stage(&self, state: &mut State, latest: Revision, observation: &Observation) {
        let is_promoted = state.promoted.as_ref() == Some(&latest);
        let ending = match self.failure(&latest, observation) {
            _ if is_promoted => Ending::Initialized,
            Some(why) => Ending::Failed(Cause::Rejected(why.to_owned())),
            None => Ending::Superseded,
        };
        state.applied = if ending == Ending::Superseded {
            state.promoted.clone()
        } else {
            Some(latest.clone())
        };
        let has_pods = !sides(observation).is_idle && !observation.candidate.has_no_pods;
        // A withdrawal also saves a promoted template that the history lacks.
        if has_pods || (is_promoted && self.entry(&latest).is_none()) {
            let number = self.entry(&latest).map_or(state.runs, |entry| entry.run);
            state.applied = Some(latest.clone());
            state.stage = Stage::withdrawing(Run::new(number, latest, state.size), ending);
            return;
        }
        let ending = match ending {
            Ending::Failed(_) => ending,
            _ if state.runs > 1 => Ending::Promoted,
            _ => Ending::Initialized,
        };
        state.stage = Stage::resting(ending);
        state.set_split(Split::AT_REST);
    }

    /// Why `latest`, if it is not the promoted revision, must not be tried.
    fn failure(&self, latest: &Revision, observation: &Observation) -> Option<&'static str> {
        let failed_in_checkpoint = self
            .checkpoint
            .as_ref()
            .is_some_and(|it| it.failed.as_ref() == Some(latest));
        if failed_in_checkpoint || self.outcome(latest) == Some(Outcome::Failed) {
            return Some(FAILED_BEFORE);
        }
        let is_unknown = self.checkpoint.is_none() && self.entry(latest).is_none();
        (is_unknown && sides(observation).is_idle).then_some(PRESUMED_FAILED)
    }

    fn settle_time(&self, observation: &Observation) -> Duration {
        let sides = sides(observation);
        match (sides.written_revision, self.promoted()) {
            _ if observation.deleting => Duration::ZERO,
            (Some(written), _) if self.entry(written).is_some() => SETTLE_WAIT,
            (None, Some(_)) if !sides.lacks_stable => SETTLE_WAIT,
            (None, None) if !sides.is_idle => Duration::ZERO,
            _ => MISSING_OBJECT_WAIT,
        }
    }

    /// The pods that all of the traffic needs.
    fn full_size(&self, observation: &Observation) -> u32 {
        let (stable, candidate) = (observation.stable.capacity.size, observation.candidate.capacity.size);
        if !observation.stable_exists() {
            return self.checkpoint.as_ref().map_or(candidate, |it| it.size).max(1);
        }
        // The stable side has given up pods only if it is below its checkpoint's size, since a promotion restores them.
        let max_size = self.checkpoint.as_ref().map_or(u32::MAX, |it| it.size.max(stable));
        stable.saturating_add(sides(observation).moved_replicas).min(max_size)
    }

    fn entry(&self, revision: &Revision) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.revision == *revision)
    }

    /// Oldest first.
    fn promotions(&self) -> Vec<&Entry> {
        let mut promotions = Vec::from_iter(self.entries.iter().filter(|it| it.outcome == Some(Outcome::Promoted)));
        promotions.sort_by_key(|entry| entry.run);
        promotions
    }
}

impl Checkpoint {
    /// Whether the stable side has been given `revision`, and never became ready on it.
    fn has_stalled_on(&self, revision: &Revision) -> bool {
        self.failed.as_ref() == Some(revision) && self.promoted != *revision
    }
}

fn sides(observation: &Observation) -> RestoredSides<'_> {
    strategy::of(&observation.rules).restored_sides(observation)
}

fn set_stalled(state: &mut State, failed: Revision) {
    let cause = Cause::Deadline {
        side: Side::Stable,
        detail: FAILED_BEFORE.to_owned(),
    };
    state.applied = Some(failed.clone());
    state.stage = Stage::Stalled {
        run: Run::new(state.runs, failed, state.size),
        cause,
    };
    state.set_split(Split::Evacuated);
}
