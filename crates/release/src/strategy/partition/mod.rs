//! A StatefulSet, which is updated in place by moving its partition.
//!
//! The stable side is the pods below the partition, and the candidate is the rest. The workload's controller keeps the
//! promoted revision as `currentRevision`, and switches to the new one as soon as every pod runs that and is ready.
//! Until then any pod can be put back, so a promotion never stalls: it is rolled back like any step.

mod controller;
mod pods;

use serin_api::{Lag, Percent, Readiness, Rules, Side, Split};

use super::{
    pod_counts,
    traits::{Expose, Promotion, RestoredSides, Strategy},
};
use crate::{
    Awaited, Cause, Command, DesiredSize, Ending, Observation, Part, PlannedWrite, Precondition, Run, Stage, Stall,
    Step, WaitReason,
    draft::Draft,
    flow::{Flow, Halt, Next, Waiting},
    shared::{
        self, deletion, runs,
        traffic::{self, Share},
    },
};

pub(super) struct Partition;

impl Expose for Partition {
    fn lag(&self, rules: &Rules) -> Lag {
        pod_counts::lag_without_services(rules)
    }

    fn is_written(&self, _written: Option<Split>, _wanted: Split) -> bool {
        true
    }

    fn candidate_size(&self, draft: &Draft, run: &Run) -> u32 {
        pods::wanted(draft, run)
    }

    fn pods_for(&self, draft: &Draft, run: &Run, share: Percent) -> u32 {
        pod_counts::pods_for(draft.observation, run, share)
    }

    fn largest_share(&self, _draft: &Draft, _run: &Run) -> Percent {
        pod_counts::largest_share()
    }

    fn share_at(&self, draft: &Draft, run: &Run, weight: Percent) -> Percent {
        pod_counts::share_at(draft.observation, run, weight)
    }

    fn update_full_size(&self, draft: &Draft, stage: &mut Stage) {
        let set = &draft.observation.stable;
        if stage.can_roll_back(set)
            && draft.latest().is_some()
            && let Some(run) = stage.run_with_candidate_mut()
            && run.size != set.capacity.size
        {
            run.size = set.capacity.size;
            run.pods = 0;
        }
    }

    /// A fix is forced on every pod only if some are still down when its first pod is due.
    fn before_stage(&self, draft: &mut Draft, _stage: &Stage) {
        let Observation { stable, candidate, .. } = draft.observation;
        if candidate.capacity.is_empty() && stable.capacity.ready >= stable.capacity.size {
            draft.state.drop_command(Command::Force);
        }
    }

    fn after_last_stage(&self, draft: &mut Draft, stage: &mut Stage) {
        draft.state.reached = pods::reached_share(draft, stage);
        let allowed = draft.desired.size.updated_pods().unwrap_or(u32::MAX);
        draft.desired.replaces_outdated_pods |= draft.observation.candidate.capacity.running > allowed;
    }

    fn cause_to_refuse(&self, run: &Run) -> Option<Cause> {
        (run.size < 2).then_some(Cause::TooFewPods)
    }

    fn start(&self, draft: &mut Draft, run: &mut Run) -> Flow {
        pods::update(draft, run, Percent::NONE)
    }

    fn expose(&self, draft: &mut Draft, run: &mut Run, step: &Step, _next_weight: Percent) -> Flow<Share> {
        let cap = pod_counts::largest_share();
        match pods::update(draft, run, step.weight.min(cap)) {
            Ok(()) => traffic::route_step(draft, run, step, cap),
            Err(Halt::Wait(waiting)) if pods::serve_before_step_is_reached(draft, step) => Ok(Share::Changing(waiting)),
            Err(halt) => Err(halt),
        }
    }

    /// A round on the pods of the step before says nothing of this one.
    fn round_counts_for(&self, draft: &Draft, step: &Step) -> bool {
        draft.state.weight() >= step.weight.min(pod_counts::largest_share())
    }

    fn withhold(&self, draft: &mut Draft, run: &mut Run) {
        draft.state.set_split(Split::AT_REST);
        run.pods = 0;
        pods::move_partition(draft, run);
    }
}

impl Strategy for Partition {
    fn follow_controller(&self, draft: &mut Draft, stage: &Stage) -> Option<Next> {
        controller::accept_new_current_revision(draft, stage)
    }

    fn await_adoptable(&self, draft: &Draft) -> Result<(), Waiting> {
        if controller::is_in_its_own_update(draft) {
            return Err(WaitReason::OwnUpdate.into());
        }
        Ok(())
    }

    /// There is nothing to copy. What is left to do, as after any run, is to hold the pods on the promoted revision.
    fn adopt(&self, draft: &mut Draft, run: Run, _stall: Option<Stall>) -> Next {
        runs::accept_stable(draft, &run);
        runs::withdraw(draft, run, Ending::Initialized)
    }

    fn keep_idle(&self, draft: &mut Draft) -> Waiting {
        shared::pods::keep_idle(draft)
    }

    fn is_scaled_up_by_others(&self, observation: &Observation) -> bool {
        observation.candidate_is_up()
    }

    /// Updates the remaining pods. It is [`Self::follow_controller`] that sees the update end.
    fn promote(&self, draft: &mut Draft, mut run: Run, _progress: Promotion) -> Next {
        let ending = if let Some(ending) = runs::ending_from_edit(draft, &run) {
            ending
        } else if draft.state.has_command(Command::Abort) {
            Ending::Failed(Cause::Requested)
        } else if let Some(cause) = draft.observation.denial_of(&run) {
            Ending::Failed(cause)
        } else {
            match pods::update_all(draft, &mut run) {
                Halt::Wait(waiting) => return Next::Stay(Stage::Promoting { run }, waiting),
                Halt::Fail(cause) => Ending::Failed(cause),
            }
        };
        // The last pod may become ready before it can be put back.
        runs::call_off_promotion(draft, run, ending)
    }

    /// While the Canary is suspended, the controller may finish the update.
    fn can_abort_promotion(&self, observation: &Observation) -> bool {
        !observation.suspended
    }

    /// Pods that are down before a run has touched any would block the update for ever.
    fn needs_force(&self, observation: &Observation, stage: &Stage) -> bool {
        let no_pod_is_updated = match stage {
            Stage::Starting { .. } => observation.candidate.capacity.size == 0,
            stage => stage.run().is_none(),
        };
        no_pod_is_updated && observation.stable.capacity.ready < observation.stable.capacity.size
    }

    fn withdraw(&self, draft: &mut Draft, run: &Run, ending: &Ending) -> Result<(), Waiting> {
        pods::put_all_back(draft);
        let candidate = &draft.observation.candidate;
        if draft.latest().is_none() {
            return Ok(());
        }
        let is_held = candidate.is_sized_by_serin && candidate.capacity.size == 0;
        if !is_held || candidate.capacity.readiness == Readiness::GenerationNotObserved {
            return Err(WaitReason::Partition.into());
        }
        let fix_replaces_them = pods::is_forced(draft) && traffic::fix_may_replace_candidate(draft, run, ending);
        if candidate.capacity.running > 0 && !fix_replaces_them {
            return Err(draft.timer(Awaited::Return).into());
        }
        Ok(())
    }

    fn begin_deletion(&self, draft: &mut Draft, from: &Stage) -> Next {
        let observation = draft.observation;
        // After a scale to zero, its controller may take a revision that never passed for the current one.
        let current = observation.stable.revision.as_ref();
        let is_withheld = current.is_some_and(|current| draft.state.withholds_in(from, current));
        // A user who has lowered the partition wanted it.
        let has_wrong_revision = is_withheld && observation.candidate.is_sized_by_serin;
        let served = if has_wrong_revision {
            draft.state.promoted.as_ref()
        } else {
            current
        };
        let revision = deletion::revision_to_hand_back(draft, from, served);
        match revision {
            Some(revision) if observation.hands_back && draft.latest() != Some(&revision) => {
                deletion::request_revert(draft, from, revision);
            }
            // Pods of a revision that has been withdrawn still have to be put back.
            Some(_) if observation.hands_back && observation.candidate.capacity.running > 0 && !has_wrong_revision => {}
            _ => {
                deletion::warn_if_unpromoted(draft);
                return Next::Go(Stage::Terminating);
            }
        }
        deletion::begin_hand_back(draft, from)
    }

    /// The StatefulSet stays held until its pods are back on the promoted revision.
    fn hand_back(&self, draft: &mut Draft, _size: &mut u32) -> Result<(), Waiting> {
        pods::put_all_back(draft);
        deletion::drop_overtaken_revert(draft);
        if draft.state.revert.is_some() {
            return Err(deletion::write_template(draft));
        }
        let capacity = &draft.observation.candidate.capacity;
        let are_back = capacity.running == 0 && capacity.readiness != Readiness::GenerationNotObserved;
        if are_back || draft.latest().is_none() {
            return Ok(());
        }
        // What is left after the deadline is for its own controller to replace.
        draft.await_timer(draft.timer(Awaited::Return), draft.observation.rules.deadline)
    }

    /// It gets its own partition back even with no hand-back, or no update would ever reach its pods.
    fn terminate(&self, draft: &mut Draft) -> Result<(), Waiting> {
        draft.desired.size = DesiredSize::Free;
        Ok(())
    }

    fn writes(&self, draft: &Draft) -> Vec<PlannedWrite> {
        let Observation { stable, candidate, .. } = draft.observation;
        let mut write = PlannedWrite::from(Part::Partition).failing(draft.run_that_can_roll_back());
        if draft.desired.size.updated_pods().unwrap_or(0) > candidate.capacity.size {
            write.requires.push(Precondition::Canary);
            // With pods down already, the user has asked for a fix to ship whatever the budget says.
            if stable.capacity.ready >= stable.capacity.size {
                write.requires.push(Precondition::BudgetAllowsDisruption);
            }
        }
        // Until its controller has observed it, the revisions in its status may be those of an earlier template.
        let is_observed = candidate.capacity.readiness != Readiness::GenerationNotObserved;
        let outdated_pods = (draft.desired.replaces_outdated_pods && is_observed).then(|| {
            PlannedWrite::from(Part::OutdatedPods)
                .requiring([Precondition::Canary, Precondition::Workload(Side::Candidate)])
        });
        outdated_pods.into_iter().chain([write]).collect()
    }

    fn restored_sides<'a>(&self, observation: &'a Observation) -> RestoredSides<'a> {
        let candidate = &observation.candidate;
        RestoredSides {
            written_revision: None,
            lacks_stable: false,
            is_idle: candidate.is_sized_by_serin && candidate.capacity.size == 0,
            moved_replicas: 0,
        }
    }
}
