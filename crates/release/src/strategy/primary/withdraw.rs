//! The end of a run: traffic leaves the candidate, drains, and only then do its pods go.

use serin_api::{Hold, Side, Split};

use super::{candidate, stable, with_primary::WithPrimary};
use crate::{
    DesiredHold, DesiredSize, Ending, Outcome, Route, Run, WaitReason,
    draft::Draft,
    flow::{Halt, Waiting},
    shared::{history, traffic},
};

/// Gives the primary as much traffic as it can take. Done once that is all of it.
pub(super) fn return_traffic(
    strategy: &dyn WithPrimary,
    draft: &mut Draft,
    run: &Run,
    ending: &Ending,
) -> Result<(), Waiting> {
    let observation = draft.observation;
    let is_unheld = observation.candidate.hold == Hold::Off && draft.latest() == Some(&run.revision);
    // The user's pods still serve, and an edit must not reach them.
    if *ending == Ending::Initialized && is_unheld {
        draft.desired.hold = DesiredHold::On(run.revision.clone());
    }
    let fix_may_replace = traffic::fix_may_replace_candidate(draft, run, ending);
    if *ending == Ending::Initialized {
        draft.pods_for_split.stable = Some(observation.pods_to_take_over());
    } else if fix_may_replace {
        draft.pods_for_split.stable = Some(0);
    }
    let is_last_copy = observation.has_the_only_ready_pods(Side::Candidate);
    if is_last_copy && !fix_may_replace {
        return Err(await_first_primary_pod(strategy, draft, run, ending));
    }
    strategy.await_room_on_primary(draft, run, ending)?;
    draft.state.set_split(Split::AT_REST);
    // Its pods stop after the drain. Recorded with the split, that needs no status write of its own.
    draft.state.allow_stop(Side::Candidate);
    Ok(())
}

/// While the primary has no pods, a candidate that has passed takes the traffic.
fn await_first_primary_pod(strategy: &dyn WithPrimary, draft: &mut Draft, run: &Run, ending: &Ending) -> Waiting {
    if Outcome::from(ending) == Outcome::Promoted && candidate::ready_pods(draft, run) > 0 {
        // The hold may have been lifted already, and must be restored before the candidate gets traffic.
        draft.desired.hold = DesiredHold::On(run.revision.clone());
        if candidate::is_held(draft, run) {
            candidate::take_all_traffic(draft);
        }
    }
    stable::timer(strategy, draft).into()
}

/// Stops the candidate's pods once their traffic has drained.
pub(super) fn stop_candidate(draft: &mut Draft, run: &Run, ending: &Ending) -> Result<(), Waiting> {
    let observation = draft.observation;
    match traffic::await_acceptance(draft) {
        Ok(()) => {}
        Err(Halt::Wait(waiting)) => return Err(waiting),
        // The promotion is done, and a router that never answers must not keep the run from ending.
        Err(Halt::Fail(_)) => {
            draft.state.route = Some(Route {
                split: Split::AT_REST,
                since: Some(observation.now),
            });
        }
    }
    if observation.candidate.capacity.size > 0 {
        traffic::await_drain(draft)?;
    }
    draft.desired.size = DesiredSize::Zero;
    draft.desired.hold = DesiredHold::Lift;
    if observation.candidate_is_up() || matches!(observation.candidate.hold, Hold::On(_)) {
        // Write the outcome now too, so that it needs no wait of its own, and so no status write.
        history::request_entry(draft, run, Some(ending.into()));
        return Err(WaitReason::ScaleDown.into());
    }
    traffic::await_route(draft)
}
