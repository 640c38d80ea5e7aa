//! The end of every run: traffic leaves the candidate, drains, and only then do its pods go.

use serin_api::{Division, Hold, Lag, Percent, Side, Sizing, Split};

use super::{in_place, rest::take_up};
use crate::{
    Announcement, Cause, Ending, HoldWish, Obstacle, Outcome, Route, Run, SizeWish, Stage,
    pass::{Next, Pass},
};

/// In drains of a router that watches. That is 40 seconds, which covers a scrape of metrics and an autoscaler's period.
const AUTOSCALER_LAG: u32 = 4;

pub(super) fn withdraw(pass: &mut Pass, run: Run, ending: Ending) -> Next {
    pass.announce(Announcement::Withdrawing(ending.clone()));
    Next::Go(Stage::Withdrawing { run, ending, next_size: None })
}

pub(super) fn withdrawing(pass: &mut Pass, run: Run, ending: Ending, next_size: Option<u32>) -> Next {
    let candidate = &pass.seen.candidate;
    // The next run's size came with its template, and is about to be overwritten with zero.
    let next_size = match candidate.capacity.size {
        0 => next_size,
        ours if candidate.own_size || ours == pass.candidate_size(&run) => Some(run.size),
        users => Some(users),
    };
    if ending == Ending::Initialized && candidate.hold == Hold::Released && pass.latest() == Some(&run.revision) {
        pass.world.hold = HoldWish::On(run.revision.clone());
    }
    let is_withdrawn = if pass.division() == Division::Ordinals {
        in_place::return_pods(pass, &run, &ending)
    } else {
        return_traffic(pass, &run, &ending) && stop_candidate(pass, &run, &ending) && pass.loan_is_repaid()
    };
    // Until its template is back, the same revision would be taken up again.
    let is_withdrawn = is_withdrawn && !pass.seen.candidate.is_undone;
    if !(is_withdrawn && close_history(pass, &run, &ending) && autoscalers_caught_up(pass, &run)) {
        return Next::Stay(Stage::Withdrawing { run, ending, next_size });
    }

    if ending != Ending::Initialized {
        pass.state.quiet_since = Some(pass.seen.now);
    }
    match &ending {
        Ending::Promoted | Ending::Skipped => pass.owe(&run, true),
        // A stall was reported when it happened.
        Ending::Failed(Cause::Deadline { side: Side::Stable, .. }) => {}
        Ending::Failed(_) => pass.owe(&run, false),
        Ending::Initialized | Ending::Superseded | Ending::Reverted => {}
    }
    pass.announce(Announcement::Ended(ending.clone()));
    match pass.latest().cloned() {
        // A run that was cut short judged nothing, so its own revision may come back.
        Some(latest) if latest != run.revision || matches!(ending, Ending::Superseded | Ending::Reverted) => {
            take_up(pass, latest, next_size, Some(ending))
        }
        None if ending == Ending::Superseded => {
            Next::Go(Stage::Queued { number: pass.take_up(&run.revision), revision: run.revision, size: next_size })
        }
        // The target is gone, and the last that it held was the promoted revision.
        None if ending == Ending::Reverted => {
            pass.state.applied = pass.state.promoted.clone();
            Next::Go(Stage::Resting { ending, contested: false })
        }
        _ => Next::Go(Stage::Resting { ending, contested: false }),
    }
}

/// Gives the stable side as much as it can take, and says whether that is everything.
fn return_traffic(pass: &mut Pass, run: &Run, ending: &Ending) -> bool {
    let (stable, candidate) = (&pass.seen.stable.capacity, &pass.seen.candidate.capacity);
    if candidate.ready > 0 && stable.ready == 0 && !pass.fix_outranks_candidate(run, ending) {
        if Outcome::from(ending) == Outcome::Promoted && pass.candidate_pods(run) > 0 {
            // The hold may have been released already, and must be back before any traffic is.
            pass.world.hold = HoldWish::On(run.revision.clone());
            if pass.is_held_on(run) {
                pass.evacuate();
            }
        }
        // Pods that were lent get their whole deadline, which cannot run before their workload has been made again.
        if pass.division().lends_pods() && pass.seen.stable.fingerprint.is_none() {
            pass.await_order(Side::Stable);
        } else {
            pass.wait(Obstacle::Pods(Side::Stable));
        }
        return false;
    }
    let has_traffic = pass.state.split().is_some_and(Split::exposes_candidate)
        || ((*ending != Ending::Initialized || pass.division() == Division::Workers) && pass.still_stands_in());
    if has_traffic && pass.candidate_pods(run) > 0 {
        let bearable = pass.stable_can_carry().rest();
        if bearable > Percent::NONE {
            // A pod that is restarting gets one interval. After that, a short stable side beats a rejected candidate.
            // Pods that were lent have yet to start, and get as long as any.
            let is_owed = pass.division().lends_pods() && stable.size < pass.world.reserve;
            let since = if is_owed { pass.await_order(Side::Stable) } else { pass.wait(Obstacle::Pods(Side::Stable)) };
            let rules = &pass.seen.rules;
            if !pass.elapsed(since, if rules.division.lends_pods() { rules.deadline } else { rules.interval }) {
                if bearable < pass.state.weight() && pass.routes_weights() {
                    pass.route(Split::Weighted(bearable));
                }
                return false;
            }
        } else if (pass.state.weight() == Percent::ALL || pass.division().lends_pods())
            && pass.route_in_place()
            && !pass.endpoints_known(Side::Stable)
        {
            return false;
        }
    }
    pass.state.wait = None;
    pass.route(Split::AT_REST);
    true
}

fn stop_candidate(pass: &mut Pass, run: &Run, ending: &Ending) -> bool {
    let candidate = &pass.seen.candidate;
    // The promotion is done, and a router that never answers must not keep the run from ending.
    if !pass.route_in_place() && pass.await_acceptance().is_err() {
        pass.state.route = Some(Route { split: Split::AT_REST, since: Some(pass.seen.now) });
    }
    if candidate.capacity.size > 0 && !pass.drained() {
        return false;
    }
    (pass.world.size, pass.world.hold) = (SizeWish::Zero, HoldWish::Release);
    let stopped = !pass.candidate_is_up() && !matches!(candidate.hold, Hold::On(_));
    if !stopped {
        // Written alongside, the outcome needs no wait of its own, and so no status write.
        pass.recorded(run, Some(ending.into()));
        pass.wait(Obstacle::ScaleDown);
    }
    stopped && pass.route_in_place()
}

fn close_history(pass: &mut Pass, run: &Run, ending: &Ending) -> bool {
    let recorded = pass.recorded(run, Some(ending.into()));
    if !recorded {
        pass.wait(Obstacle::History);
    }
    recorded
}

/// An autoscaler acts on a load that is a while old. Let go too soon, the stable side's would shrink it for the share
/// that it had, and the candidate's could land one last write that starts its pods again.
fn autoscalers_caught_up(pass: &mut Pass, run: &Run) -> bool {
    let scaled = matches!(pass.seen.candidate.sizing, Sizing::Scaled { .. });
    // A run that is about to begin will hold them itself.
    let is_last =
        pass.latest().is_some_and(|latest| *latest == run.revision || Some(latest) == pass.state.promoted.as_ref());
    let since = pass.state.route.and_then(|route| route.since).filter(|_| scaled && is_last);
    let drain = pass.seen.rules.lag.drain;
    let wait = drain.saturating_add(drain.min(Lag::WATCHING.drain) * AUTOSCALER_LAG);
    let caught_up = since.is_none_or(|since| pass.elapsed(since, wait));
    if !caught_up {
        pass.wait(Obstacle::Autoscalers);
    }
    caught_up
}
