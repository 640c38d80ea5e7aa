//! The target as the candidate: whether it has the pods for a share, and whether they run what is under test.

use serin_api::{Hold, Percent, Readiness, Side, Split};

use super::with_primary::WithPrimary;
use crate::{
    DesiredHold, DesiredSize, ReleaseEvent, Run,
    draft::Draft,
    flow::{Flow, Halt},
    shared::pods::{self, Unready},
};

/// Asks for `size`, and holds the pods on the run's revision once the target `has_size` and they all run it.
pub(in crate::strategy) fn keep(draft: &mut Draft, run: &Run, size: DesiredSize, has_size: bool) {
    draft.desired.size = size;
    draft.desired.ceiling = draft.observation.rules.ceiling.map(Into::into);
    draft.desired.hold = if is_held(draft, run) || draft.latest() != Some(&run.revision) {
        DesiredHold::Leave
    } else if has_size && draft.observation.candidate.capacity.readiness == Readiness::Updated {
        DesiredHold::On(run.revision.clone())
    } else {
        DesiredHold::Lift
    };
}

/// Whether edits are kept from its pods, which run this run's revision.
pub(in crate::strategy) fn is_held(draft: &Draft, run: &Run) -> bool {
    let target = &draft.observation.candidate;
    match &target.hold {
        Hold::On(revision) => *revision == run.revision,
        Hold::Impossible => draft.latest() == Some(&run.revision) && target.capacity.readiness == Readiness::Updated,
        Hold::Off | Hold::ByOwner => false,
    }
}

/// Its ready pods, if they can be trusted to run this run's revision.
pub(in crate::strategy) fn ready_pods(draft: &Draft, run: &Run) -> u32 {
    let capacity = &draft.observation.candidate.capacity;
    let is_updating = matches!(capacity.readiness, Readiness::Updating | Readiness::GaveUp(_));
    let is_unchanged = draft.latest() == Some(&run.revision) && !is_updating;
    if is_held(draft, run) || is_unchanged {
        capacity.ready
    } else {
        0
    }
}

/// Whether it is held on the run's revision with the pods for `share`.
pub(super) fn can_take(strategy: &dyn WithPrimary, draft: &Draft, run: &Run, share: Percent) -> bool {
    let size = strategy.candidate_size(draft, run);
    let by_threshold = draft.observation.rules.candidate_ready.of(size);
    let needed = strategy.pods_for(draft, run, share).max(by_threshold).max(1);
    let capacity = &draft.observation.candidate.capacity;
    is_held(draft, run) && capacity.readiness != Readiness::GenerationNotObserved && capacity.ready >= needed
}

/// Requests the pods that `share` needs.
pub(super) fn request_pods(strategy: &dyn WithPrimary, draft: &mut Draft, run: &mut Run, share: Percent) {
    strategy.size_for(draft, run, share);
    strategy.keep_candidate(draft, run);
}

/// Requests those pods, and is done once they can be given `share`.
pub(in crate::strategy) fn await_pods(
    strategy: &dyn WithPrimary,
    draft: &mut Draft,
    run: &mut Run,
    share: Percent,
) -> Flow {
    request_pods(strategy, draft, run, share);
    if strategy.candidate_size(draft, run) == 0 || can_take(strategy, draft, run, share) {
        return Ok(pods::end_wait_for_candidate(draft, run)?);
    }
    if !strategy.pods_are_requested(draft, run) || awaits_only_our_hold(strategy, draft, run) {
        return Err(pods::timer_before_request(draft, Side::Candidate).into());
    }
    let unready = Unready {
        side: Side::Candidate,
        deadline: pods::candidate_deadline(draft, run),
        counts: &draft.observation.candidate.capacity,
    };
    Err(pods::await_deadline(draft, run, &unready))
}

/// The same for a candidate that may have traffic. While it waits, it keeps only the share that it has the pods for.
pub(in crate::strategy) fn await_pods_or_reduce_share(
    strategy: &dyn WithPrimary,
    draft: &mut Draft,
    run: &mut Run,
    share: Percent,
) -> Flow {
    let flow = await_pods(strategy, draft, run, share);
    if matches!(flow, Err(Halt::Wait(_))) {
        strategy.reduce_share(draft, run);
    }
    flow
}

/// Whether its pods are all ready, and only our own hold has yet to be written or observed.
fn awaits_only_our_hold(strategy: &dyn WithPrimary, draft: &Draft, run: &Run) -> bool {
    let target = &draft.observation.candidate;
    let is_pending = match &target.hold {
        Hold::Off => matches!(draft.desired.hold, DesiredHold::On(_)),
        Hold::On(_) => is_held(draft, run) && target.capacity.readiness == Readiness::GenerationNotObserved,
        Hold::ByOwner | Hold::Impossible => false,
    };
    is_pending && target.capacity.ready >= strategy.candidate_size(draft, run)
}

/// Takes all traffic from it if it has no pods, and the primary has some.
pub(in crate::strategy) fn route_away_if_empty(draft: &mut Draft, run: &Run) {
    let has_traffic = draft.state.split() != Some(Split::AT_REST);
    if has_traffic && ready_pods(draft, run) == 0 && draft.observation.stable.capacity.ready > 0 {
        draft.state.set_split(Split::AT_REST);
        draft.emit(ReleaseEvent::ShareReduced(Percent::NONE));
    }
}

/// Sends it all traffic, the main Service's included.
pub(super) fn take_all_traffic(draft: &mut Draft) {
    if draft.state.weight() != Percent::ALL {
        draft.emit(ReleaseEvent::AllToCandidate);
    }
    draft.state.set_split(Split::Evacuated);
}
