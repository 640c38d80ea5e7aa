//! Promotion, which an edit no longer interrupts, and the way out when it stalls.

use serin_api::{Percent, Revision, Side, Split};

use super::withdraw::withdraw;
use crate::{
    Announcement, Cause, Ending, Obstacle, Run, StableWish, Stage,
    pass::{Next, Pass},
};

pub(super) fn promoting(pass: &mut Pass, mut run: Run) -> Next {
    pass.keep_candidate(&run);
    if !stable_is_at(pass, &run.revision) {
        return match update_stable(pass, &mut run) {
            Ok(()) => Next::Stay(Stage::Promoting { run }),
            Err(ending) => {
                pass.state.called_off = Some(run.revision.clone());
                withdraw(pass, run, ending)
            }
        };
    }
    if pass.stable_is_ready() {
        return hand_over(pass, run, |run| Stage::Promoting { run });
    }
    if pass.seen.stable.capacity.ready == 0 {
        rely_on_candidate(pass, &mut run);
    }
    pass.desert_candidate(&run);
    if let Err(cause) = pass.await_pods(&run, Side::Stable, pass.seen.rules.deadline) {
        pass.announce(Announcement::PromotionStalled(cause.clone()));
        pass.owe(&run, false);
        return Next::Go(Stage::Stalled { run, cause });
    }
    Next::Stay(Stage::Promoting { run })
}

/// Points the stable side at the run's revision as soon as that drops no request.
fn update_stable(pass: &mut Pass, run: &mut Run) -> Result<(), Ending> {
    if let Some(cause) = pass.denial(run).or(pass.latest().is_none().then_some(Cause::TargetDeleted)) {
        return Err(Ending::Failed(cause));
    }
    // An edit has reached pods that could not be held, so they cannot carry the stable side through its update.
    if pass.latest() != Some(&run.revision) && !pass.is_held_on(run) {
        pass.desert_candidate(run);
        if pass.update_would_dip(run.size) {
            return Err(Ending::Superseded);
        }
        point_stable_at(pass, run);
        return Ok(());
    }
    let evacuate = (pass.update_would_dip(run.size) && pass.largest_share(run) == Percent::ALL)
        || pass.state.split() == Some(Split::Evacuated);
    let share = if evacuate { Percent::ALL } else { pass.state.weight() };
    if !pass.await_candidate(run, share).map_err(Ending::Failed)? {
        pass.relieve_candidate(run);
        return Ok(());
    }
    if evacuate {
        pass.evacuate();
    }
    pass.check_refusal().map_err(Ending::Failed)?;
    if !pass.route_in_place() {
        pass.await_acceptance().map_err(Ending::Failed)?;
    }
    point_stable_at(pass, run);
    Ok(())
}

fn point_stable_at(pass: &mut Pass, run: &Run) {
    if pass.drained() {
        pass.world.stable = StableWish::Run { revision: run.revision.clone(), size: run.size };
        pass.await_order(Side::Stable);
    }
}

pub(super) fn stalled(pass: &mut Pass, mut run: Run, cause: Cause) -> Next {
    pass.keep_candidate(&run);
    if stable_is_at(pass, &run.revision) && pass.stable_is_ready() {
        return hand_over(pass, run, |run| Stage::Stalled { run, cause });
    }
    // A fix cannot be analysed while the candidate's pods are the only healthy ones.
    let undone = pass.seen.stable.revision.is_some() && !stable_is_at(pass, &run.revision);
    if undone || pass.seen.candidate.is_undone || pass.latest() != Some(&run.revision) {
        pass.announce(Announcement::Restoring);
        return Next::Go(Stage::Restoring { run, cause });
    }
    pass.world.stable = StableWish::Run { revision: run.revision.clone(), size: run.size };
    rely_on_candidate(pass, &mut run);
    pass.desert_candidate(&run);
    pass.wait(Obstacle::Pods(Side::Stable));
    Next::Stay(Stage::Stalled { run, cause })
}

pub(super) fn restoring(pass: &mut Pass, mut run: Run, cause: Cause) -> Next {
    pass.keep_candidate(&run);
    let revision = pass.state.promoted.clone().unwrap_or_else(|| run.revision.clone());
    let restored = stable_is_at(pass, &revision);
    if restored && pass.stable_is_ready() {
        if !pass.endpoints_known(Side::Stable) {
            return Next::Stay(Stage::Restoring { run, cause });
        }
        pass.state.fingerprint = pass.seen.stable.fingerprint.clone();
        return Next::Go(Stage::Withdrawing { run, ending: Ending::Failed(cause), next_size: None });
    }
    // It came right before it could be restored, and what it runs has passed.
    if stable_is_at(pass, &run.revision) && pass.stable_is_ready() {
        return hand_over(pass, run, |run| Stage::Restoring { run, cause });
    }
    rely_on_candidate(pass, &mut run);
    pass.desert_candidate(&run);

    let size = pass.full_size(None);
    let nothing_to_lose = restored || !pass.update_would_stop_pods(size);
    let evacuated = pass.state.split() == Some(Split::Evacuated);
    if evacuated && !nothing_to_lose && !pass.drained() {
        return Next::Stay(Stage::Restoring { run, cause });
    }
    let may_restore = nothing_to_lose || evacuated;
    if may_restore {
        pass.world.stable = StableWish::Run { revision, size };
    }
    pass.wait(Obstacle::Pods(if may_restore { Side::Stable } else { Side::Candidate }));
    Next::Stay(Stage::Restoring { run, cause })
}

/// Begins to return traffic to a stable side that is ready with the run's revision, or else stays.
fn hand_over(pass: &mut Pass, run: Run, stay: impl FnOnce(Run) -> Stage) -> Next {
    pass.desert_candidate(&run);
    if !pass.endpoints_known(Side::Stable) {
        return Next::Stay(stay(run));
    }
    pass.accept_stable(&run);
    step_back(pass, run)
}

pub(super) fn returning(pass: &mut Pass, run: Run) -> Next {
    pass.keep_candidate(&run);
    let weight = pass.state.weight();
    let short_of_pods = Percent::ratio(pass.candidate_pods(&run), run.size) < weight;
    let is_ignored = pass.check_refusal().is_err() || (!pass.route_in_place() && pass.await_acceptance().is_err());
    if short_of_pods || is_ignored || pass.stable_can_carry() < weight.rest() {
        return finalise(pass, run);
    }
    match pass.state.route.and_then(|route| route.since) {
        Some(since) if pass.elapsed(since, pass.seen.rules.interval) => step_back(pass, run),
        _ => Next::Stay(Stage::Returning { run }),
    }
}

fn step_back(pass: &mut Pass, run: Run) -> Next {
    let weight = pass.state.weight().saturating_sub(pass.seen.rules.return_step);
    if weight == Percent::NONE || pass.stable_can_carry() < weight.rest() {
        return finalise(pass, run);
    }
    pass.route(Split::Weighted(weight));
    pass.announce(Announcement::StableWeight(weight.rest()));
    Next::Go(Stage::Returning { run })
}

fn finalise(pass: &mut Pass, run: Run) -> Next {
    withdraw(pass, run, if pass.skips_analysis() { Ending::Skipped } else { Ending::Promoted })
}

fn rely_on_candidate(pass: &mut Pass, run: &mut Run) {
    // In a split by pods the stable side's old pods stay at work until new ones are ready.
    if pass.division().is_by_pods() && pass.seen.stable.capacity.ready > 0 {
        return;
    }
    pass.size_for(run, Percent::ALL);
    if pass.candidate_can_take(run, Percent::ALL) {
        pass.evacuate();
    }
}

fn stable_is_at(pass: &Pass, revision: &Revision) -> bool {
    pass.seen.stable.revision.as_ref() == Some(revision)
}
