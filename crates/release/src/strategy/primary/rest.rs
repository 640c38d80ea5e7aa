//! The primary between releases.

use std::mem;

use serin_api::Sizing;

use crate::{ReleaseEvent, draft::Draft};

/// A restart, a policy engine or an emergency may change the primary. That is reported, and not undone.
pub(super) fn note_other_peoples_changes(draft: &mut Draft) {
    let observation = draft.observation;
    let primary = &observation.stable;
    if !observation.stable_exists() || draft.state.is_rotating() {
        return;
    }
    // None is known if the state was recovered before the primary was there.
    let known = mem::replace(&mut draft.state.fingerprint, primary.fingerprint.clone());
    if known.is_some() && known != primary.fingerprint {
        draft.emit(ReleaseEvent::StableEdited);
    }
    // A size that follows the load or the nodes is not an edit, and would cost a status write each time.
    if primary.capacity.size != draft.state.size && observation.candidate.sizing == Sizing::Replicas {
        draft.emit(ReleaseEvent::StableScaled(draft.state.size, primary.capacity.size));
        draft.state.size = primary.capacity.size;
    }
    // A promotion's write may land after the promotion was cancelled. The user's template is then released over it.
    let state = &mut draft.state;
    let has_landed = state.called_off.take_if(|revision| observation.stable_is_at(revision));
    if has_landed.is_some() && state.applied == state.promoted {
        state.applied = has_landed;
    }
    // `kubectl rollout undo` brings an earlier revision back.
    if let Some(revision) = &primary.revision {
        state.promote(revision);
    }
}
