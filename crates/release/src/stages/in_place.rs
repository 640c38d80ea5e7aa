//! What differs for a workload that is updated in place.
//!
//! Its two sides are its first pods and its last. Its own controller keeps the promoted revision, and takes up the new
//! one as soon as every pod runs that and is ready. Until then any pod can be put back.

use serin_api::{Division, Percent, Readiness, Side, Split};

use super::{analyse::edit, withdraw::withdraw};
use crate::{
    Announcement, Cause, Ending, Obstacle, Order, Run, SizeWish, Stage,
    pass::{Next, Pass},
};

/// Whether its pods run several revisions, and not by our doing. To hold it then would take some of them back.
pub(super) fn is_in_its_own_update(pass: &Pass) -> bool {
    let candidate = &pass.seen.candidate;
    let is_mixed = candidate.capacity.running > 0 || candidate.capacity.readiness == Readiness::Unobserved;
    pass.division() == Division::Ordinals
        && !candidate.own_size
        && (is_mixed || candidate.capacity.size > 0 && pass.latest() != pass.seen.stable.revision.as_ref())
}

/// There is nothing to copy. What is left to do, as after any run, is to hold the pods on the promoted revision.
pub(super) fn adopting(pass: &mut Pass, run: Run) -> Next {
    pass.accept_stable(&run);
    withdraw(pass, run, Ending::Initialized)
}

/// Whether the controller has taken up another revision than the promoted one.
pub(super) fn has_moved_on(pass: &Pass) -> bool {
    pass.seen.stable.revision.is_some() && pass.seen.stable.revision != pass.state.promoted
}

/// That revision is promoted now, whoever brought it about.
pub(super) fn catch_up(pass: &mut Pass, stage: Stage) -> Next {
    let Some(current) = pass.seen.stable.revision.clone() else { return Next::Stay(stage) };
    let had_passed = matches!(&stage, Stage::Promoting { run } if run.revision == current)
        || pass.state.called_off.as_ref() == Some(&current);
    let promoted = Run::new(pass.state.runs, current.clone(), pass.seen.stable.capacity.size);
    pass.accept_stable(&promoted);
    if matches!(stage, Stage::Adopting { .. } | Stage::Withdrawing { ending: Ending::Initialized, .. }) {
        pass.state.applied = Some(current);
        return Next::Go(Stage::Withdrawing { run: promoted, ending: Ending::Initialized, next_size: None });
    }
    let ending = match had_passed {
        _ if pass.seen.rules.skip_analysis => Ending::Skipped,
        true if pass.skips_analysis() => Ending::Skipped,
        true => Ending::Promoted,
        false => Ending::Failed(Cause::Bypassed),
    };
    let is_bypass = ending == Ending::Failed(Cause::Bypassed);
    let ended = stage.run().filter(|run| run.revision == current || (is_bypass && pass.latest() == Some(&current)));
    if is_bypass && ended.is_none() {
        pass.announce(Announcement::Withdrawing(ending.clone()));
    }
    match (ended, stage.run()) {
        (Some(run), _) => withdraw(pass, run.clone(), ending),
        (_, None) if pass.latest() == Some(&current) => {
            pass.state.applied = Some(current);
            Next::Go(Stage::Resting { ending, contested: false })
        }
        _ => Next::Go(stage),
    }
}

/// Updates the remaining pods. It ends when the controller [has moved on](has_moved_on).
pub(super) fn promoting(pass: &mut Pass, mut run: Run) -> Next {
    let aborted = pass.state.has(Order::Abort).then_some(Cause::Requested);
    let ending = edit(pass, &run).or(aborted.or(pass.denial(&run)).map(Ending::Failed));
    let Some(ending) = ending.or_else(|| update_the_rest(pass, &mut run).err().map(Ending::Failed)) else {
        return Next::Stay(Stage::Promoting { run });
    };
    // The last pod may become ready before it can be put back.
    pass.state.called_off = Some(run.revision.clone());
    withdraw(pass, run, ending)
}

fn update_the_rest(pass: &mut Pass, run: &mut Run) -> Result<(), Cause> {
    if pass.is_forced() {
        pass.world.size = SizeWish::Exactly(run.size);
        // The controller would wait for ever for a pod that is down.
        pass.world.replaces_strays = pass.seen.stable.capacity.ready < run.size;
        pass.await_pods(run, Side::Candidate, pass.seen.rules.deadline.saturating_mul(run.size))?;
    } else if pass.await_candidate(run, Percent::ALL)? {
        pass.wait(Obstacle::Pods(Side::Candidate));
    }
    Ok(())
}

/// Holds every pod on the promoted revision, and says whether they all run it.
pub(super) fn return_pods(pass: &mut Pass, run: &Run, ending: &Ending) -> bool {
    pass.route(Split::AT_REST);
    pass.world.size = SizeWish::Zero;
    let candidate = &pass.seen.candidate;
    let is_held = candidate.own_size && candidate.capacity.size == 0;
    let obstacle = if pass.latest().is_none() {
        return true;
    } else if !is_held || candidate.capacity.readiness == Readiness::Unobserved {
        Obstacle::Partition
    } else if candidate.capacity.running > 0 && !(pass.is_forced() && pass.fix_outranks_candidate(run, ending)) {
        Obstacle::Return
    } else {
        return true;
    };
    pass.wait(obstacle);
    false
}
