//! Promotion, which an edit no longer interrupts, and recovery when it stalls.

use serin_api::{Percent, Revision, Side, Split};

use super::withdraw::withdraw;
use crate::{
    Cause, DesiredStable, Ending, ReleaseEvent, Run, Stage, WaitReason,
    builder::{DecisionBuilder, Next},
};

pub(super) fn promoting(builder: &mut DecisionBuilder, mut run: Run) -> Next {
    builder.keep_candidate(&run);
    if !stable_is_at(builder, &run.revision) {
        return match update_stable(builder, &mut run) {
            Ok(()) => Next::Stay(Stage::Promoting { run }),
            Err(ending) => {
                builder.state.called_off = Some(run.revision.clone());
                withdraw(builder, run, ending)
            }
        };
    }
    if builder.stable_is_ready() {
        return begin_return_to_stable(builder, run, |run| Stage::Promoting { run });
    }
    if builder.observation.stable.capacity.ready == 0 {
        evacuate_once_candidate_is_ready(builder, &mut run);
    }
    builder.withdraw_from_candidate(&run);
    if let Err(cause) = builder.await_pods(&run, Side::Stable, builder.observation.rules.deadline) {
        builder.emit(ReleaseEvent::PromotionStalled(cause.clone()));
        builder.queue_report(&run, false);
        return Next::Go(Stage::Stalled { run, cause });
    }
    Next::Stay(Stage::Promoting { run })
}

/// Points the stable side at the run's revision as soon as that drops no request.
fn update_stable(builder: &mut DecisionBuilder, run: &mut Run) -> Result<(), Ending> {
    if let Some(cause) = builder.denial(run) {
        return Err(Ending::Failed(cause));
    }
    if builder.latest().is_none() {
        return Err(Ending::Failed(Cause::TargetDeleted));
    }
    // An edit has reached candidate pods that could not be held, so they cannot serve while the stable side updates.
    if builder.latest() != Some(&run.revision) && !builder.is_held_on(run) {
        builder.withdraw_from_candidate(run);
        if builder.update_would_dip(run.size) {
            return Err(Ending::Superseded);
        }
        update_stable_once_drained(builder, run);
        return Ok(());
    }
    let evacuate = (builder.update_would_dip(run.size) && builder.largest_share(run) == Percent::ALL)
        || builder.state.split() == Some(Split::Evacuated);
    let share = if evacuate { Percent::ALL } else { builder.state.weight() };
    if !builder.await_candidate(run, share).map_err(Ending::Failed)? {
        builder.reduce_candidate_share(run);
        return Ok(());
    }
    if evacuate {
        builder.evacuate();
    }
    builder.fail_if_route_refused().map_err(Ending::Failed)?;
    if !builder.route_in_place() {
        builder.await_acceptance().map_err(Ending::Failed)?;
    }
    update_stable_once_drained(builder, run);
    Ok(())
}

fn update_stable_once_drained(builder: &mut DecisionBuilder, run: &Run) {
    if builder.drained() {
        builder.desired.stable = DesiredStable::Run {
            revision: run.revision.clone(),
            size: run.size,
        };
        builder.await_unrequested_pods(Side::Stable);
    }
}

pub(super) fn stalled(builder: &mut DecisionBuilder, mut run: Run, cause: Cause) -> Next {
    builder.keep_candidate(&run);
    if stable_is_at(builder, &run.revision) && builder.stable_is_ready() {
        return begin_return_to_stable(builder, run, |run| Stage::Stalled { run, cause });
    }
    // A fix cannot be analysed while the candidate's pods are the only healthy ones.
    let undone = builder.observation.stable.revision.is_some() && !stable_is_at(builder, &run.revision);
    if undone || builder.observation.candidate.is_undone || builder.latest() != Some(&run.revision) {
        builder.emit(ReleaseEvent::Restoring);
        return Next::Go(Stage::Restoring { run, cause });
    }
    builder.desired.stable = DesiredStable::Run {
        revision: run.revision.clone(),
        size: run.size,
    };
    evacuate_once_candidate_is_ready(builder, &mut run);
    builder.withdraw_from_candidate(&run);
    builder.wait(WaitReason::Pods(Side::Stable));
    Next::Stay(Stage::Stalled { run, cause })
}

pub(super) fn restoring(builder: &mut DecisionBuilder, mut run: Run, cause: Cause) -> Next {
    builder.keep_candidate(&run);
    let revision = builder.state.promoted.clone().unwrap_or_else(|| run.revision.clone());
    let restored = stable_is_at(builder, &revision);
    if restored && builder.stable_is_ready() {
        if !builder.endpoints_have_propagated(Side::Stable) {
            return Next::Stay(Stage::Restoring { run, cause });
        }
        builder.state.fingerprint = builder.observation.stable.fingerprint.clone();
        return Next::Go(Stage::Withdrawing {
            run,
            ending: Ending::Failed(cause),
            next_size: None,
        });
    }
    // The stable side became ready before it could be restored, and what it runs has passed.
    if stable_is_at(builder, &run.revision) && builder.stable_is_ready() {
        return begin_return_to_stable(builder, run, |run| Stage::Restoring { run, cause });
    }
    evacuate_once_candidate_is_ready(builder, &mut run);
    builder.withdraw_from_candidate(&run);

    let size = builder.full_size(None);
    let stops_no_ready_pod = restored || !builder.update_would_stop_pods(size);
    let evacuated = builder.state.split() == Some(Split::Evacuated);
    if evacuated && !stops_no_ready_pod && !builder.drained() {
        return Next::Stay(Stage::Restoring { run, cause });
    }
    let may_restore = stops_no_ready_pod || evacuated;
    if may_restore {
        builder.desired.stable = DesiredStable::Run { revision, size };
    }
    builder.wait(WaitReason::Pods(if may_restore {
        Side::Stable
    } else {
        Side::Candidate
    }));
    Next::Stay(Stage::Restoring { run, cause })
}

/// Begins to return traffic to a stable side that is ready with the run's revision. Until routers know of its pods, the
/// stage is the one that `stay` builds.
fn begin_return_to_stable(builder: &mut DecisionBuilder, run: Run, stay: impl FnOnce(Run) -> Stage) -> Next {
    builder.withdraw_from_candidate(&run);
    if !builder.endpoints_have_propagated(Side::Stable) {
        return Next::Stay(stay(run));
    }
    builder.accept_stable(&run);
    return_traffic_one_step(builder, run)
}

pub(super) fn returning(builder: &mut DecisionBuilder, run: Run) -> Next {
    builder.keep_candidate(&run);
    let weight = builder.state.weight();
    let short_of_pods = Percent::ratio(builder.candidate_pods(&run), run.size) < weight;
    let router_rejects_split =
        builder.fail_if_route_refused().is_err() || (!builder.route_in_place() && builder.await_acceptance().is_err());
    if short_of_pods || router_rejects_split || builder.stable_can_carry() < weight.rest() {
        return finalise(builder, run);
    }
    match builder.state.route.and_then(|route| route.since) {
        Some(since) if builder.elapsed(since, builder.observation.rules.interval) => {
            return_traffic_one_step(builder, run)
        }
        _ => Next::Stay(Stage::Returning { run }),
    }
}

fn return_traffic_one_step(builder: &mut DecisionBuilder, run: Run) -> Next {
    let weight = builder
        .state
        .weight()
        .saturating_sub(builder.observation.rules.return_step);
    if weight == Percent::NONE || builder.stable_can_carry() < weight.rest() {
        return finalise(builder, run);
    }
    builder.route(Split::Weighted(weight));
    builder.emit(ReleaseEvent::StableWeight(weight.rest()));
    Next::Go(Stage::Returning { run })
}

fn finalise(builder: &mut DecisionBuilder, run: Run) -> Next {
    withdraw(
        builder,
        run,
        if builder.skips_analysis() {
            Ending::Skipped
        } else {
            Ending::Promoted
        },
    )
}

fn evacuate_once_candidate_is_ready(builder: &mut DecisionBuilder, run: &mut Run) {
    // In a split by pods the stable side's old pods keep serving until new ones are ready.
    if builder.traffic_mode().is_by_pods() && builder.observation.stable.capacity.ready > 0 {
        return;
    }
    builder.size_for(run, Percent::ALL);
    if builder.candidate_can_take(run, Percent::ALL) {
        builder.evacuate();
    }
}

fn stable_is_at(builder: &DecisionBuilder, revision: &Revision) -> bool {
    builder.observation.stable.revision.as_ref() == Some(revision)
}
