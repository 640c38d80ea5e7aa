//! Initialization: a stable side is made from the user's workload, which serves until that is ready.

use serin_api::{Revision, Side};

use super::{in_place, withdraw::withdraw};
use crate::{
    Cause, Command, DesiredStable, Ending, ReleaseEvent, Run, Stage, Stall, WaitReason,
    builder::{DecisionBuilder, Next},
};

pub(super) fn unseen(builder: &mut DecisionBuilder) -> Next {
    let Some(latest) = builder.latest().cloned() else {
        builder.wait(WaitReason::Target);
        return Next::Stay(Stage::Unseen);
    };
    // Config is part of a revision, so the revision is unknown until the config has been read.
    if let Some(missing) = builder.observation.candidate.lacks.clone() {
        builder.wait(WaitReason::Missing(missing));
        return Next::Stay(Stage::Unseen);
    }
    if in_place::is_in_its_own_update(builder) {
        builder.wait(WaitReason::OwnUpdate);
        return Next::Stay(Stage::Unseen);
    }
    builder.emit(ReleaseEvent::Adopting);
    // A restore from backup loses the status. What serves is still the promoted revision, whatever the target has.
    builder.state.promoted = builder.observation.stable.revision.clone();
    builder.state.size = builder.observation.stable.capacity.size;
    adopt(builder, builder.state.promoted.clone().unwrap_or(latest))
}

fn adopt(builder: &mut DecisionBuilder, revision: Revision) -> Next {
    let size = if builder.state.promoted.is_some() {
        builder.state.size
    } else {
        builder.observation.candidate.capacity.size
    };
    builder.state.config = builder.config();
    let run = Run::new(builder.begin_run(&revision), revision, size.max(1));
    Next::Go(Stage::Adopting { run, stall: None })
}

pub(super) fn adopting(builder: &mut DecisionBuilder, run: Run, stall: Option<Stall>) -> Next {
    let Some(latest) = builder.latest().cloned() else {
        builder.wait(WaitReason::Target);
        return Next::Stay(Stage::Adopting { run, stall });
    };
    let latest = serving_stable_revision(builder).unwrap_or(latest);
    let existing_stable_is_gone = builder.observation.stable.fingerprint.is_none() && builder.state.promoted.is_some();
    if existing_stable_is_gone {
        builder.state.promoted = None;
    }
    let superseded = builder.state.promoted.is_none() && latest != run.revision;
    let is_edited = stall
        .as_ref()
        .is_some_and(|stall| stall.generation != builder.observation.generation);
    if existing_stable_is_gone || superseded || is_edited || builder.state.has_command(Command::Retry) {
        return adopt(builder, builder.state.promoted.clone().unwrap_or(latest));
    }
    if stall
        .as_ref()
        .is_some_and(|stall| matches!(stall.cause, Cause::Denied(_)))
    {
        return Next::Stay(Stage::Adopting { run, stall });
    }
    if let Some(cause) = builder.denial(&run) {
        return stall_adoption(builder, run, cause);
    }
    if let Some(missing) = builder.observation.candidate.lacks.clone() {
        builder.wait(WaitReason::Missing(missing));
        return Next::Stay(Stage::Adopting { run, stall });
    }
    let later_waits = [
        WaitReason::Pods(Side::Candidate),
        WaitReason::Pods(Side::Stable),
        WaitReason::Endpoints(Side::Stable),
    ];
    if !builder.save_template(&run, &later_waits) {
        builder.wait(WaitReason::History);
        return Next::Stay(Stage::Adopting { run, stall });
    }

    let stable_has_revision = builder.observation.stable.revision.as_ref() == Some(&run.revision);
    // While the user's own update has their pods down, the stable side's pods are the only ones left, so keep them.
    if !stable_has_revision
        && builder.observation.candidate.capacity.ready == 0
        && builder.update_would_stop_pods(run.size)
    {
        builder.wait(WaitReason::Pods(Side::Candidate));
        return Next::Stay(Stage::Adopting { run, stall });
    }
    builder.desired.stable = DesiredStable::Run {
        revision: run.revision.clone(),
        size: run.size,
    };
    let existing_stable_is_idle = builder.state.promoted.is_some() && builder.stable_is_idle();
    if stable_has_revision && (builder.stable_is_ready() || existing_stable_is_idle) && builder.stable_can_take_over() {
        if !builder.endpoints_have_propagated(Side::Stable) {
            return Next::Stay(Stage::Adopting { run, stall });
        }
        builder.accept_stable(&run);
        return withdraw(builder, run, Ending::Initialized);
    }
    if stall.is_some() {
        builder.wait(WaitReason::Pods(Side::Stable));
    } else if let Err(cause) = builder.await_pods(&run, Side::Stable, builder.observation.rules.deadline) {
        return stall_adoption(builder, run, cause);
    }
    Next::Stay(Stage::Adopting { run, stall })
}

/// The stable side's revision, if its pods serve already or are the only ones. To follow an edit could then stop
/// them, so the edit is left to a release.
fn serving_stable_revision(builder: &DecisionBuilder) -> Option<Revision> {
    let serves = builder.observation.stable_serves_early && builder.observation.stable.capacity.ready > 0;
    let has_the_only_pods = builder.observation.candidate.capacity.size == 0 && builder.stable_is_ready();
    if serves || has_the_only_pods {
        builder.observation.stable.revision.clone()
    } else {
        None
    }
}

fn stall_adoption(builder: &mut DecisionBuilder, run: Run, cause: Cause) -> Next {
    builder.emit(ReleaseEvent::AdoptionStalled(cause.clone()));
    Next::Go(Stage::Adopting {
        run,
        stall: Some(Stall {
            cause,
            generation: builder.observation.generation,
        }),
    })
}
