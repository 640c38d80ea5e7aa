//! Between releases.

use std::mem;

use super::queue;
use crate::{
    Command, DesiredHold, Ending, ReleaseEvent, Stage, draft::Draft, flow::Next, group::member, secrets::choice,
    strategy::Strategy,
};

pub(super) fn resting(strategy: &dyn Strategy, draft: &mut Draft, ending: Ending, contested: bool) -> Next {
    let waiting = strategy.keep_idle(draft);
    draft.desired.hold = DesiredHold::Lift;
    strategy.follow_stable(draft);
    // A retry that was accepted waits for a target that has gone.
    draft.state.commands.retain(|command| *command == Command::Retry);
    let Some(latest) = draft.latest().cloned() else {
        return Next::Stay(Stage::Resting { ending, contested }, waiting);
    };
    let is_retried = mem::take(&mut draft.state.commands).contains(&Command::Retry);
    let has_failed = matches!(ending, Ending::Failed(_));
    let stays_failed = has_failed && choice::stays_failed(draft);
    if Some(&latest) != draft.state.applied.as_ref() && !stays_failed {
        return queue::enqueue(draft, latest, None, Some(ending));
    }
    // A run that was being withdrawn when its retry was accepted may have been promoted after all.
    if has_failed && (is_retried || member::is_in_group_release(draft, &latest)) {
        return queue::enqueue(draft, latest, None, None);
    }
    // Scaling it down again would start a write loop with whoever applies the replica count.
    let is_scaled_up = strategy.is_scaled_up_by_others(draft.observation) && !draft.observation.candidate.has_new_size;
    if is_scaled_up && !contested {
        draft.emit(ReleaseEvent::ReplicasContested);
    }
    let contested = contested || is_scaled_up;
    Next::Stay(Stage::Resting { ending, contested }, waiting)
}
