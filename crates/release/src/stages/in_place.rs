//! What differs for a workload that is updated in place.
//!
//! The stable side is the pods below the partition, and the candidate is the rest. The workload's controller keeps the
//! promoted revision as `currentRevision`, and switches to the new one as soon as every pod runs that and is ready.
//! Until then any pod can be put back.

use serin_api::{Percent, Readiness, Side, Split, TrafficMode};

use super::{analyse::ending_from_edit, withdraw::withdraw};
use crate::{
    Cause, Command, DesiredSize, Ending, ReleaseEvent, Run, Stage, WaitReason,
    builder::{DecisionBuilder, Next},
};

/// Whether its pods run several revisions, in an update that serin did not start. A hold would roll some of them back.
pub(super) fn is_in_its_own_update(builder: &DecisionBuilder) -> bool {
    let candidate = &builder.observation.candidate;
    let is_mixed = candidate.capacity.running > 0 || candidate.capacity.readiness == Readiness::GenerationNotObserved;
    let has_begun = candidate.capacity.size > 0 && builder.latest() != builder.observation.stable.revision.as_ref();
    builder.traffic_mode() == TrafficMode::StatefulSet && !candidate.is_sized_by_serin && (is_mixed || has_begun)
}

/// There is nothing to copy. What is left to do, as after any run, is to hold the pods on the promoted revision.
pub(super) fn adopting(builder: &mut DecisionBuilder, run: Run) -> Next {
    builder.accept_stable(&run);
    withdraw(builder, run, Ending::Initialized)
}

/// Whether the controller's current revision is no longer the promoted one.
pub(super) fn has_new_current_revision(builder: &DecisionBuilder) -> bool {
    builder.observation.stable.revision.is_some() && builder.observation.stable.revision != builder.state.promoted
}

/// Accepts the controller's current revision as promoted, whoever caused the update.
pub(super) fn accept_current_revision(builder: &mut DecisionBuilder, stage: Stage) -> Next {
    let Some(current) = builder.observation.stable.revision.clone() else {
        return Next::Stay(stage);
    };
    let had_passed = matches!(&stage, Stage::Promoting { run } if run.revision == current)
        || builder.state.called_off.as_ref() == Some(&current);
    let promoted = Run::new(
        builder.state.runs,
        current.clone(),
        builder.observation.stable.capacity.size,
    );
    builder.accept_stable(&promoted);
    if matches!(
        stage,
        Stage::Adopting { .. }
            | Stage::Withdrawing {
                ending: Ending::Initialized,
                ..
            }
    ) {
        builder.state.applied = Some(current);
        return Next::Go(Stage::Withdrawing {
            run: promoted,
            ending: Ending::Initialized,
            next_size: None,
        });
    }
    let ending = match had_passed {
        _ if builder.observation.rules.skip_analysis => Ending::Skipped,
        true if builder.skips_analysis() => Ending::Skipped,
        true => Ending::Promoted,
        false => Ending::Failed(Cause::Bypassed),
    };
    let is_bypass = ending == Ending::Failed(Cause::Bypassed);
    let ended = stage
        .run()
        .filter(|run| run.revision == current || (is_bypass && builder.latest() == Some(&current)));
    if is_bypass && ended.is_none() {
        builder.emit(ReleaseEvent::Withdrawing(ending.clone()));
    }
    match (ended, stage.run()) {
        (Some(run), _) => withdraw(builder, run.clone(), ending),
        (_, None) if builder.latest() == Some(&current) => {
            builder.state.applied = Some(current);
            Next::Go(Stage::Resting {
                ending,
                contested: false,
            })
        }
        _ => Next::Go(stage),
    }
}

/// Updates the remaining pods. It ends when the controller [has a new current revision](has_new_current_revision).
pub(super) fn promoting(builder: &mut DecisionBuilder, mut run: Run) -> Next {
    let ending = if let Some(ending) = ending_from_edit(builder, &run) {
        ending
    } else if builder.state.has_command(Command::Abort) {
        Ending::Failed(Cause::Requested)
    } else if let Some(cause) = builder.denial(&run) {
        Ending::Failed(cause)
    } else if let Err(cause) = update_the_rest(builder, &mut run) {
        Ending::Failed(cause)
    } else {
        return Next::Stay(Stage::Promoting { run });
    };
    // The last pod may become ready before it can be put back.
    builder.state.called_off = Some(run.revision.clone());
    withdraw(builder, run, ending)
}

fn update_the_rest(builder: &mut DecisionBuilder, run: &mut Run) -> Result<(), Cause> {
    if builder.is_forced() {
        builder.desired.size = DesiredSize::Exactly(run.size);
        // The controller would wait for ever for a pod that is down.
        builder.desired.replaces_outdated_pods = builder.observation.stable.capacity.ready < run.size;
        builder.await_pods(
            run,
            Side::Candidate,
            builder.observation.rules.deadline.saturating_mul(run.size),
        )?;
    } else if builder.await_candidate(run, Percent::ALL)? {
        builder.wait(WaitReason::Pods(Side::Candidate));
    }
    Ok(())
}

/// Holds every pod on the promoted revision, and returns whether they all run it.
pub(super) fn return_pods(builder: &mut DecisionBuilder, run: &Run, ending: &Ending) -> bool {
    builder.route(Split::AT_REST);
    builder.desired.size = DesiredSize::Zero;
    let candidate = &builder.observation.candidate;
    let is_held = candidate.is_sized_by_serin && candidate.capacity.size == 0;
    let wait_reason = if builder.latest().is_none() {
        return true;
    } else if !is_held || candidate.capacity.readiness == Readiness::GenerationNotObserved {
        WaitReason::Partition
    } else if candidate.capacity.running > 0 && !(builder.is_forced() && builder.fix_may_replace_candidate(run, ending))
    {
        WaitReason::Return
    } else {
        return true;
    };
    builder.wait(wait_reason);
    false
}
