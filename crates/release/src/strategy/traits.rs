//! What the lifecycle asks of a strategy.

use serin_api::{Lag, Percent, Revision, Rules, Split};

use crate::{
    Cause, Ending, Observation, PlannedWrite, Run, Stage, Stall, Step,
    draft::Draft,
    flow::{Flow, Next, Waiting},
    shared::traffic::Share,
};

/// How the candidate gets its share of the work, until its analysis is over.
pub(crate) trait Expose {
    /// How long requests take to follow a change of pods or routes.
    fn lag(&self, rules: &Rules) -> Lag;

    /// Whether Services and routes that were `written` for one split need no change for the `wanted` one.
    fn is_written(&self, written: Option<Split>, wanted: Split) -> bool;

    /// The pods that the candidate is asked to run.
    fn candidate_size(&self, draft: &Draft, run: &Run) -> u32;

    /// The pods that the candidate needs for `share`.
    fn pods_for(&self, draft: &Draft, run: &Run, share: Percent) -> u32;

    /// The largest share that the candidate may ever have the pods for.
    fn largest_share(&self, draft: &Draft, run: &Run) -> Percent;

    /// The share that a step of `weight` really gives.
    fn share_at(&self, draft: &Draft, run: &Run, weight: Percent) -> Percent;

    /// Updates the full size of the stage's run, which people, autoscalers and nodes may change.
    fn update_full_size(&self, draft: &Draft, stage: &mut Stage);

    /// Adds to the desired state that `stage` starts from.
    fn before_stage(&self, _draft: &mut Draft, _stage: &Stage) {}

    /// Completes the decision, once it is known to end in `stage`.
    fn after_last_stage(&self, draft: &mut Draft, stage: &mut Stage);

    /// Why `run` cannot be released this way.
    fn cause_to_refuse(&self, _run: &Run) -> Option<Cause> {
        None
    }

    /// Starts the pods that the candidate has before its first step.
    fn start(&self, draft: &mut Draft, run: &mut Run) -> Flow;

    /// Gives the candidate the share of `step`. Waits while it has no pods that can be checked. `next_weight` is that
    /// of the step that has been earned, which may still be behind a gate.
    fn expose(&self, draft: &mut Draft, run: &mut Run, step: &Step, next_weight: Percent) -> Flow<Share>;

    /// Whether a round of checks that has just ended says anything of `step`.
    fn round_counts_for(&self, _draft: &Draft, _step: &Step) -> bool {
        true
    }

    /// Takes the work from a candidate that cannot be checked, or is no longer trusted. It keeps its step, and any pods
    /// that can be left idle.
    fn withhold(&self, draft: &mut Draft, run: &mut Run);

    /// Stores in `run` what its promotion must not lose to an edit of the Canary.
    fn begin_promotion(&self, _draft: &Draft, _run: &mut Run) {}
}

/// How the two sides are made, promoted and given back.
pub(crate) trait Strategy: Expose {
    /// Where to go on from `stage`, if the workload's own controller has changed the stable side's revision.
    fn follow_controller(&self, _draft: &mut Draft, _stage: &Stage) -> Option<Next> {
        None
    }

    /// Done once the user's workload may be adopted.
    fn await_adoptable(&self, _draft: &Draft) -> Result<(), Waiting> {
        Ok(())
    }

    /// Makes the stable side from the user's workload.
    fn adopt(&self, draft: &mut Draft, run: Run, stall: Option<Stall>) -> Next;

    /// Keeps the candidate idle between runs.
    fn keep_idle(&self, draft: &mut Draft) -> Waiting;

    /// Records and reports what others have done to the stable side between runs.
    fn follow_stable(&self, _draft: &mut Draft) {}

    /// Whether someone else has given the idle candidate pods.
    fn is_scaled_up_by_others(&self, observation: &Observation) -> bool;

    /// Gives the stable side the run's revision.
    fn promote(&self, draft: &mut Draft, run: Run, progress: Promotion) -> Next;

    /// Whether a promotion that has begun can still be rolled back on request.
    fn can_abort_promotion(&self, _observation: &Observation) -> bool {
        false
    }

    /// Whether a run that skips its analysis in `stage` must also be forced, since it would otherwise wait for ever.
    fn needs_force(&self, _observation: &Observation, _stage: &Stage) -> bool {
        false
    }

    /// Takes the candidate's traffic and pods away. Done once the stable side serves alone.
    fn withdraw(&self, draft: &mut Draft, run: &Run, ending: &Ending) -> Result<(), Waiting>;

    /// Where a deletion goes from stage `from`: to a hand-back, or straight to the end.
    fn begin_deletion(&self, draft: &mut Draft, from: &Stage) -> Next;

    /// Gives the user's workload the promoted revision, `size` pods and the traffic.
    fn hand_back(&self, draft: &mut Draft, size: &mut u32) -> Result<(), Waiting>;

    /// Returns the workload's size to the user's control. Done once what serin made may be deleted.
    fn terminate(&self, draft: &mut Draft) -> Result<(), Waiting>;

    /// The split that is safe to write, once the decision is complete.
    fn writable_split(&self, _draft: &Draft) -> Option<Split> {
        None
    }

    /// Marks the sides whose pods the writes may stop, if traffic could later be sent back to them.
    fn record_stops(&self, _draft: &mut Draft) {}

    /// The writes that bring the two sides and their traffic to the desired state, once the decision is complete.
    fn writes(&self, draft: &Draft) -> Vec<PlannedWrite>;

    /// What the two sides show of a Canary that has lost its state.
    fn restored_sides<'a>(&self, observation: &'a Observation) -> RestoredSides<'a>;
}

/// How far a promotion has got. Each is the [`Stage`] of the same name.
pub(crate) enum Promotion {
    Promoting,
    Stalled(Cause),
    Restoring(Cause),
    Returning,
}

pub(crate) struct RestoredSides<'a> {
    /// The revision that serin has written to the stable side.
    pub written_revision: Option<&'a Revision>,
    /// Whether a workload that serin makes has yet to be restored.
    pub lacks_stable: bool,
    /// Whether the target is as serin leaves it between runs.
    pub is_idle: bool,
    /// The pods that the candidate may be running in place of the stable side's.
    pub moved_replicas: u32,
}
