//! Initialization: a stable side is made from the user's workload, which serves until that is ready.

use serin_api::{Revision, Side};

use super::{in_place, withdraw::withdraw};
use crate::{
    Announcement, Cause, Ending, Obstacle, Order, Run, StableWish, Stage, Stall,
    pass::{Next, Pass},
};

pub(super) fn unseen(pass: &mut Pass) -> Next {
    let Some(latest) = pass.latest().cloned() else {
        pass.wait(Obstacle::Target);
        return Next::Stay(Stage::Unseen);
    };
    // Config is part of a revision, so there is none to take up until that has been read.
    if let Some(missing) = pass.seen.candidate.lacks.clone() {
        pass.wait(Obstacle::Missing(missing));
        return Next::Stay(Stage::Unseen);
    }
    if in_place::is_in_its_own_update(pass) {
        pass.wait(Obstacle::OwnUpdate);
        return Next::Stay(Stage::Unseen);
    }
    pass.announce(Announcement::Adopting);
    // A restore from backup loses the status. What serves is still the promoted revision, whatever the target holds.
    pass.state.promoted = pass.seen.stable.revision.clone();
    pass.state.size = pass.seen.stable.capacity.size;
    adopt(pass, pass.state.promoted.clone().unwrap_or(latest))
}

fn adopt(pass: &mut Pass, revision: Revision) -> Next {
    let size = if pass.state.promoted.is_some() { pass.state.size } else { pass.seen.candidate.capacity.size };
    pass.state.config = pass.config();
    let run = Run::new(pass.take_up(&revision), revision, size.max(1));
    Next::Go(Stage::Adopting { run, stall: None })
}

pub(super) fn adopting(pass: &mut Pass, run: Run, stall: Option<Stall>) -> Next {
    let Some(latest) = pass.latest().cloned() else {
        pass.wait(Obstacle::Target);
        return Next::Stay(Stage::Adopting { run, stall });
    };
    let latest = relied_on(pass).unwrap_or(latest);
    let lost_inherited = pass.seen.stable.fingerprint.is_none() && pass.state.promoted.take().is_some();
    let superseded = pass.state.promoted.is_none() && latest != run.revision;
    let is_edited = stall.as_ref().is_some_and(|stall| stall.generation != pass.seen.generation);
    if lost_inherited || superseded || is_edited || pass.state.has(Order::Retry) {
        return adopt(pass, pass.state.promoted.clone().unwrap_or(latest));
    }
    if stall.as_ref().is_some_and(|stall| matches!(stall.cause, Cause::Denied(_))) {
        return Next::Stay(Stage::Adopting { run, stall });
    }
    if let Some(cause) = pass.denial(&run) {
        return give_up(pass, run, cause);
    }
    if let Some(missing) = pass.seen.candidate.lacks.clone() {
        pass.wait(Obstacle::Missing(missing));
        return Next::Stay(Stage::Adopting { run, stall });
    }
    let later = [Obstacle::Pods(Side::Candidate), Obstacle::Pods(Side::Stable), Obstacle::Endpoints(Side::Stable)];
    if !pass.saved(&run, &later) {
        pass.wait(Obstacle::History);
        return Next::Stay(Stage::Adopting { run, stall });
    }

    let made = pass.seen.stable.revision.as_ref() == Some(&run.revision);
    // While the user's own update has their pods down, a copy of their earlier template is the last one.
    if !made && pass.seen.candidate.capacity.ready == 0 && pass.update_would_stop_pods(run.size) {
        pass.wait(Obstacle::Pods(Side::Candidate));
        return Next::Stay(Stage::Adopting { run, stall });
    }
    pass.world.stable = StableWish::Run { revision: run.revision.clone(), size: run.size };
    let inherited_idle = pass.state.promoted.is_some() && pass.stable_is_idle();
    if made && (pass.stable_is_ready() || inherited_idle) && pass.stable_can_take_over() {
        if !pass.endpoints_known(Side::Stable) {
            return Next::Stay(Stage::Adopting { run, stall });
        }
        pass.accept_stable(&run);
        return withdraw(pass, run, Ending::Initialized);
    }
    if stall.is_some() {
        pass.wait(Obstacle::Pods(Side::Stable));
    } else if let Err(cause) = pass.await_pods(&run, Side::Stable, pass.seen.rules.deadline) {
        return give_up(pass, run, cause);
    }
    Next::Stay(Stage::Adopting { run, stall })
}

/// The stable side's revision, if its pods serve already or are the only ones. To follow an edit could then stop
/// them, so the edit is left to a release.
fn relied_on(pass: &Pass) -> Option<Revision> {
    let serves = pass.seen.stable_serves_early && pass.seen.stable.capacity.ready > 0;
    let is_alone = pass.seen.candidate.capacity.size == 0 && pass.stable_is_ready();
    pass.seen.stable.revision.clone().filter(|_| serves || is_alone)
}

fn give_up(pass: &mut Pass, run: Run, cause: Cause) -> Next {
    pass.announce(Announcement::AdoptionStalled(cause.clone()));
    Next::Go(Stage::Adopting { run, stall: Some(Stall { cause, generation: pass.seen.generation }) })
}
