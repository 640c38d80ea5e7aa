//! Initialization: the primary is made from the user's workload, which serves until that is ready.

use serin_api::{Readiness, Revision, Side};

use super::stable;
use crate::{
    Awaited, Cause, Command, DesiredStable, Ending, Observation, ReleaseEvent, Run, Stage, Stall, WaitReason,
    draft::Draft,
    flow::{Flow, Halt, Next, Waiting},
    shared::{history, runs, traffic},
};

pub(super) fn adopting(draft: &mut Draft, run: Run, stall: Option<Stall>) -> Next {
    let observation = draft.observation;
    let Some(latest) = draft.latest().cloned() else {
        return Next::Stay(Stage::Adopting { run, stall }, WaitReason::Target.into());
    };
    let latest = serving_revision(observation).unwrap_or(latest);
    let existing_primary_is_gone = !observation.stable_exists() && draft.state.promoted.is_some();
    if existing_primary_is_gone {
        draft.state.promoted = None;
    }
    let is_superseded = draft.state.promoted.is_none() && latest != run.revision;
    let is_edited = stall.as_ref().is_some_and(|it| it.generation != observation.generation);
    if existing_primary_is_gone || is_superseded || is_edited || draft.state.has_command(Command::Retry) {
        return runs::begin_adoption(draft, draft.state.promoted.clone().unwrap_or(latest));
    }
    match make_primary(draft, &run, stall.as_ref()) {
        Ok(()) => {
            runs::accept_stable(draft, &run);
            runs::withdraw(draft, run, Ending::Initialized)
        }
        Err(Halt::Wait(waiting)) => Next::Stay(Stage::Adopting { run, stall }, waiting),
        Err(Halt::Fail(cause)) => {
            draft.emit(ReleaseEvent::AdoptionStalled(cause.clone()));
            let generation = observation.generation;
            let stall = Some(Stall { cause, generation });
            Next::Go(Stage::Adopting { run, stall })
        }
    }
}

/// Done once the primary runs the run's revision, and can take all traffic.
fn make_primary(draft: &mut Draft, run: &Run, stall: Option<&Stall>) -> Flow {
    let observation = draft.observation;
    if stall.is_some_and(|stall| matches!(stall.cause, Cause::Denied(_))) {
        return Err(Waiting::default().into());
    }
    if let Some(cause) = observation.denial_of(run) {
        return Err(Halt::Fail(cause));
    }
    if let Some(missing) = &observation.candidate.lacks {
        return Err(WaitReason::Missing(missing.clone()).into());
    }
    // A timer only starts after the save, so after a restart a stored one proves it. To wait for the history again
    // would lose that timer.
    let is_known_to_be_saved = observation.written_entry.is_none() && draft.state.timer.is_some();
    if !is_known_to_be_saved {
        history::write_entry(draft, run, None)?;
    }

    let has_revision = observation.stable_is_at(&run.revision);
    // The primary's pods may serve already, or be the only ones left while the user's own update has theirs down.
    let needs_its_pods = observation.stable_serves_early || observation.candidate.capacity.ready == 0;
    if !has_revision && needs_its_pods && stable::update_would_stop_pods(observation, run.size) {
        return Err(draft.timer(Awaited::Pods(Side::Candidate)).into());
    }
    draft.desired.stable = DesiredStable::Run {
        revision: run.revision.clone(),
        size: run.size,
    };
    let existing_primary_is_idle = draft.state.promoted.is_some() && observation.stable_is_idle();
    let is_ready = observation.stable_is_ready() || existing_primary_is_idle;
    if has_revision && is_ready && observation.stable.capacity.ready >= observation.pods_to_take_over() {
        return Ok(traffic::await_endpoints(draft, Side::Stable)?);
    }
    if stall.is_some() {
        return Err(draft.timer(Awaited::Pods(Side::Stable)).into());
    }
    Err(stable::await_pods(draft, run))
}

/// The primary's revision, if its pods serve already or are the only ones. To follow an edit could then stop them, so
/// the edit is left to a release.
fn serving_revision(observation: &Observation) -> Option<Revision> {
    let pods = &observation.stable.capacity;
    // In an update its ready pods may be of another revision, and this one may never start.
    let is_updating = matches!(pods.readiness, Readiness::Updating | Readiness::GaveUp(_));
    let serves = observation.stable_serves_early && pods.ready > 0 && !is_updating;
    let has_the_only_pods = observation.candidate.capacity.size == 0 && observation.stable_is_ready();
    if serves || has_the_only_pods {
        observation.stable.revision.clone()
    } else {
        None
    }
}
