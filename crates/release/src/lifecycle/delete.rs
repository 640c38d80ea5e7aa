//! Deletion, and giving the traffic back to the user's workload first.

use serin_api::Split;

use crate::{
    DesiredHold, DesiredStable, DesiredState, ReleaseEvent, Stage,
    draft::Draft,
    flow::{Next, Waiting},
    shared::sizing,
    strategy::Strategy,
};

pub(super) fn begin(strategy: &dyn Strategy, draft: &mut Draft, from: &Stage) -> Next {
    draft.emit(ReleaseEvent::Terminating);
    // With no state, it is not known what has served.
    let may_have_served =
        draft.state.promoted.is_some() || *from == Stage::Unseen || draft.observation.stable_serves_early;
    if !may_have_served {
        return Next::Go(Stage::Terminating);
    }
    strategy.begin_deletion(draft, from)
}

pub(super) fn handing_back(strategy: &dyn Strategy, draft: &mut Draft, mut size: u32) -> Next {
    if !draft.observation.hands_back {
        draft.state.revert = None;
        return Next::Go(Stage::Terminating);
    }
    draft.desired.stable = DesiredStable::Leave;
    match strategy.hand_back(draft, &mut size) {
        Ok(()) => Next::Go(Stage::Terminating),
        Err(waiting) => Next::Stay(Stage::HandingBack { size }, waiting),
    }
}

/// Nothing that serin made may be created again from here on.
pub(super) fn terminating(strategy: &dyn Strategy, draft: &mut Draft) -> Next {
    // If the target has been recreated, hand back again: it can use the routes that were about to be deleted.
    let is_undone = draft.state.split() == Some(Split::HandedBack) && !draft.state.is_routed();
    if is_undone && draft.observation.hands_back && draft.latest().is_some() {
        return Next::Go(Stage::HandingBack {
            size: sizing::full_size(draft, None),
        });
    }
    draft.desired = DesiredState {
        hold: DesiredHold::Lift,
        ..DesiredState::default()
    };
    if let Err(waiting) = strategy.terminate(draft) {
        return Next::Stay(Stage::Terminating, waiting);
    }
    draft.desired.finalizes = true;
    Next::Stay(Stage::Terminating, Waiting::default())
}
