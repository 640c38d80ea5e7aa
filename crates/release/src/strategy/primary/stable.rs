//! The primary: what it can carry, and what its update would cost.

use serin_api::{Percent, Side};

use super::WithPrimary;
use crate::{
    Awaited, Observation, Run, Timer,
    draft::Draft,
    flow::Halt,
    shared::pods::{self, Unready},
};

/// The share of traffic that `ready` of its pods can carry.
pub(in crate::strategy) fn share_for(draft: &Draft, ready: u32) -> Percent {
    // An autoscaler that acted before the reserve was written has sized it for its share, not for all traffic.
    Percent::ratio(ready, draft.observation.stable.capacity.size.max(draft.desired.reserve))
}

/// The timer for its pods. While it has yet to be recreated, or to get back pods that it gave up, their deadline must
/// not run.
pub(in crate::strategy) fn timer(strategy: &dyn WithPrimary, draft: &Draft) -> Timer {
    let observation = draft.observation;
    let has_yet_to_grow =
        strategy.moves_replicas_back(draft) && observation.stable.capacity.size < draft.desired.reserve;
    if has_yet_to_grow || !observation.stable_exists() {
        pods::timer_before_request(draft, Side::Stable)
    } else {
        draft.timer(Awaited::Pods(Side::Stable))
    }
}

/// Raises the run's full size when the primary's autoscaler has found more load.
pub(in crate::strategy) fn follow_autoscaler(observation: &Observation, run: &mut Run) {
    let size = observation.stable.capacity.size;
    if size > run.size.max(run.reserve) {
        run.size = size;
    }
}

/// Waits for its pods of the run's revision, which are not ready, and fails at their deadline.
pub(super) fn await_pods(draft: &mut Draft, run: &Run) -> Halt {
    let observation = draft.observation;
    if !observation.stable_is_at(&run.revision) {
        return pods::timer_before_request(draft, Side::Stable).into();
    }
    let unready = Unready {
        side: Side::Stable,
        deadline: observation.rules.deadline,
        counts: &observation.stable.capacity,
    };
    pods::await_deadline(draft, run, &unready)
}

/// Its size after an update that asks for `size`, which an autoscaler overrules.
fn size_after_update(observation: &Observation, size: u32) -> u32 {
    if observation.is_autoscaled() && observation.stable_exists() {
        observation.stable.capacity.size
    } else {
        size
    }
}

/// The pods that stay ready throughout an update to `size`.
fn floor_of_update(observation: &Observation, size: u32) -> u32 {
    let floor = observation.candidate.dip.floor(size_after_update(observation, size));
    floor.min(observation.stable.capacity.ready)
}

/// Whether an update to `size` would leave it too few pods for its share.
pub(super) fn update_would_dip(draft: &Draft, size: u32) -> bool {
    let full_size = size.max(size_after_update(draft.observation, size));
    // The main Service has clients of its own, whatever the router's weights.
    let needed = draft.state.weight().rest().of_rounded_up(full_size).max(1);
    floor_of_update(draft.observation, size) < needed
}

/// Whether an update to `size` could leave it fewer ready pods than it has.
pub(super) fn update_would_stop_pods(observation: &Observation, size: u32) -> bool {
    floor_of_update(observation, size) < observation.stable.capacity.ready
}
