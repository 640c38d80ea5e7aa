//! The primary's update, which an edit no longer interrupts, and recovery when it stalls.

use serin_api::{Percent, Revision, Side, Split};

use super::{candidate, stable, with_primary::WithPrimary};
use crate::{
    Awaited, Cause, DesiredStable, Ending, Observation, ReleaseEvent, Run, Stage,
    draft::Draft,
    flow::{Flow, Halt, Next, Waiting},
    shared::{pods, runs, sizing, traffic},
};

pub(super) fn promoting(strategy: &dyn WithPrimary, draft: &mut Draft, mut run: Run) -> Next {
    let observation = draft.observation;
    if !observation.stable_is_at(&run.revision) {
        return match update_primary(strategy, draft, &mut run) {
            Ok(waiting) => Next::Stay(Stage::Promoting { run }, waiting),
            Err(ending) => runs::call_off_promotion(draft, run, ending),
        };
    }
    draft.state.settle_stop(Side::Stable);
    if observation.stable_is_ready() {
        return match accept_primary(strategy, draft, &run) {
            Ok(()) => return_traffic_one_step(strategy, draft, run),
            Err(waiting) => Next::Stay(Stage::Promoting { run }, waiting),
        };
    }
    if observation.stable.capacity.ready == 0 {
        stand_in_for_primary(strategy, draft, &mut run);
    }
    strategy.route_away_if_empty(draft, &run);
    match stable::await_pods(draft, &run) {
        Halt::Wait(waiting) => Next::Stay(Stage::Promoting { run }, waiting),
        Halt::Fail(cause) => {
            draft.emit(ReleaseEvent::PromotionStalled(cause.clone()));
            runs::queue_report(draft, &run, false);
            Next::Go(Stage::Stalled { run, cause })
        }
    }
}

/// Points the primary at the run's revision as soon as that drops no request. Returns the wait for that, or how the
/// run ends if it cannot be done.
fn update_primary(strategy: &dyn WithPrimary, draft: &mut Draft, run: &mut Run) -> Result<Waiting, Ending> {
    if let Some(cause) = draft.observation.denial_of(run) {
        return Err(Ending::Failed(cause));
    }
    let Some(latest) = draft.latest() else {
        return Err(Ending::Failed(Cause::TargetDeleted));
    };
    // An edit has reached candidate pods that could not be held, so they cannot serve while the primary updates.
    if *latest != run.revision && !candidate::is_held(draft, run) {
        strategy.route_away_if_empty(draft, run);
        // A split that has been undone is not written again for pods that have gone.
        let share = draft.state.weight();
        let lacks_pods =
            share > Percent::NONE && draft.observation.candidate.capacity.ready < strategy.pods_for(draft, run, share);
        let cannot_be_routed = lacks_pods && !draft.state.is_routed();
        if cannot_be_routed || stable::update_would_dip(draft, run.size) {
            return Err(Ending::Superseded);
        }
    } else {
        match route_for_update(strategy, draft, run) {
            Ok(()) => {}
            Err(Halt::Wait(waiting)) => return Ok(waiting),
            Err(Halt::Fail(cause)) => return Err(Ending::Failed(cause)),
        }
    }
    if let Err(waiting) = traffic::await_drain(draft) {
        return Ok(waiting);
    }
    draft.desired.stable = DesiredStable::Run {
        revision: run.revision.clone(),
        size: run.size,
    };
    Ok(pods::timer_before_request(draft, Side::Stable).into())
}

/// The candidate keeps its share through the update, or takes all traffic if the primary would be short of pods.
fn route_for_update(strategy: &dyn WithPrimary, draft: &mut Draft, run: &mut Run) -> Flow {
    let can_take_all = strategy.largest_share(draft, run) == Percent::ALL;
    let has_all = draft.state.split() == Some(Split::Evacuated);
    if has_all || (can_take_all && stable::update_would_dip(draft, run.size)) {
        candidate::await_pods_or_reduce_share(strategy, draft, run, Percent::ALL)?;
        candidate::take_all_traffic(draft);
    } else {
        candidate::await_pods_or_reduce_share(strategy, draft, run, draft.state.weight())?;
    }
    traffic::await_acceptance(draft)
}

pub(super) fn stalled(strategy: &dyn WithPrimary, draft: &mut Draft, mut run: Run, cause: Cause) -> Next {
    let observation = draft.observation;
    if is_ready_at(observation, &run.revision) {
        return match accept_primary(strategy, draft, &run) {
            Ok(()) => return_traffic_one_step(strategy, draft, run),
            Err(waiting) => Next::Stay(Stage::Stalled { run, cause }, waiting),
        };
    }
    // A fix cannot be analysed while the candidate's pods are the only healthy ones.
    let primary_is_undone = observation.stable.revision.is_some() && !observation.stable_is_at(&run.revision);
    if primary_is_undone || observation.candidate.is_undone || draft.latest() != Some(&run.revision) {
        draft.emit(ReleaseEvent::Restoring);
        // The pods that come back get a deadline of their own, by which a hand-back gives up on them.
        draft.state.timer = None;
        return Next::Go(Stage::Restoring { run, cause });
    }
    draft.desired.stable = DesiredStable::Run {
        revision: run.revision.clone(),
        size: run.size,
    };
    stand_in_for_primary(strategy, draft, &mut run);
    strategy.route_away_if_empty(draft, &run);
    let timer = draft.timer(Awaited::Pods(Side::Stable));
    Next::Stay(Stage::Stalled { run, cause }, timer.into())
}

pub(super) fn restoring(strategy: &dyn WithPrimary, draft: &mut Draft, mut run: Run, cause: Cause) -> Next {
    let observation = draft.observation;
    let promoted = draft.state.promoted.clone().unwrap_or_else(|| run.revision.clone());
    if is_ready_at(observation, &promoted) {
        draft.state.settle_stop(Side::Stable);
        if let Err(waiting) = traffic::await_endpoints(draft, Side::Stable) {
            return Next::Stay(Stage::Restoring { run, cause }, waiting);
        }
        draft.state.fingerprint = observation.stable.fingerprint.clone();
        return Next::Go(Stage::withdrawing(run, Ending::Failed(cause)));
    }
    // The primary became ready before it could be restored, and what it runs has passed.
    if is_ready_at(observation, &run.revision) {
        return match accept_primary(strategy, draft, &run) {
            Ok(()) => return_traffic_one_step(strategy, draft, run),
            Err(waiting) => Next::Stay(Stage::Restoring { run, cause }, waiting),
        };
    }
    stand_in_for_primary(strategy, draft, &mut run);
    strategy.route_away_if_empty(draft, &run);
    let waiting = restore_primary(draft, promoted);
    Next::Stay(Stage::Restoring { run, cause }, waiting)
}

/// Points the primary at `revision` again. If that could stop ready pods, their traffic leaves first.
fn restore_primary(draft: &mut Draft, revision: Revision) -> Waiting {
    let observation = draft.observation;
    let size = sizing::full_size(draft, None);
    if !observation.stable_is_at(&revision) && stable::update_would_stop_pods(observation, size) {
        if draft.state.split() != Some(Split::Evacuated) {
            return draft.timer(Awaited::Pods(Side::Candidate)).into();
        }
        if let Err(waiting) = traffic::await_drain(draft) {
            return waiting;
        }
    }
    draft.desired.stable = DesiredStable::Run { revision, size };
    draft.timer(Awaited::Pods(Side::Stable)).into()
}

/// For a primary that is ready with the run's revision: takes that as promoted, once routers know of its pods.
fn accept_primary(strategy: &dyn WithPrimary, draft: &mut Draft, run: &Run) -> Result<(), Waiting> {
    strategy.route_away_if_empty(draft, run);
    traffic::await_endpoints(draft, Side::Stable)?;
    runs::accept_stable(draft, run);
    Ok(())
}

/// Traffic returns a step at each interval. If anything goes wrong, the rest returns at once.
pub(super) fn returning(strategy: &dyn WithPrimary, draft: &mut Draft, run: Run) -> Next {
    let weight = draft.state.weight();
    let candidate_is_short = Percent::ratio(candidate::ready_pods(draft, &run), run.size) < weight;
    let primary_is_short = strategy.primary_can_carry(draft) < weight.rest();
    if candidate_is_short || primary_is_short {
        return finalise(draft, run);
    }
    match await_end_of_interval(draft) {
        Ok(()) => return_traffic_one_step(strategy, draft, run),
        Err(Halt::Wait(waiting)) => Next::Stay(Stage::Returning { run }, waiting),
        Err(Halt::Fail(_)) => finalise(draft, run),
    }
}

fn await_end_of_interval(draft: &Draft) -> Flow {
    traffic::await_acceptance(draft)?;
    let since = draft.state.routed_since().ok_or_else(Waiting::default)?;
    Ok(draft.await_elapsed(since, draft.observation.rules.interval, Waiting::default())?)
}

fn return_traffic_one_step(strategy: &dyn WithPrimary, draft: &mut Draft, run: Run) -> Next {
    let weight = draft.state.weight().saturating_sub(draft.observation.rules.return_step);
    if weight == Percent::NONE || strategy.primary_can_carry(draft) < weight.rest() {
        return finalise(draft, run);
    }
    draft.state.set_split(Split::Weighted(weight));
    draft.emit(ReleaseEvent::StableWeight(weight.rest()));
    Next::Go(Stage::Returning { run })
}

fn finalise(draft: &mut Draft, run: Run) -> Next {
    runs::withdraw(draft, run, runs::ending_of_promotion(draft))
}

/// Brings the candidate to the full size, and sends it all traffic once it is there.
fn stand_in_for_primary(strategy: &dyn WithPrimary, draft: &mut Draft, run: &mut Run) {
    if !strategy.stands_in_for_unready_primary(draft) {
        return;
    }
    candidate::request_pods(strategy, draft, run, Percent::ALL);
    if candidate::can_take(strategy, draft, run, Percent::ALL) {
        candidate::take_all_traffic(draft);
    }
}

fn is_ready_at(observation: &Observation, revision: &Revision) -> bool {
    observation.stable_is_at(revision) && observation.stable_is_ready()
}
