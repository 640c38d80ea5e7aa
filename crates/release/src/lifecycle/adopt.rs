//! A Canary that has not been seen before.

use serin_api::Revision;

use crate::{
    ReleaseEvent, Stage, Starts, WaitReason,
    draft::Draft,
    flow::{Next, Waiting},
    shared::runs,
    strategy::Strategy,
};

pub(super) fn unseen(strategy: &dyn Strategy, draft: &mut Draft) -> Next {
    let latest = match await_revision(strategy, draft) {
        Ok(latest) => latest,
        Err(waiting) => return Next::Stay(Stage::Unseen, waiting),
    };
    draft.starts = Some(Starts::Adoption);
    draft.emit(ReleaseEvent::Adopting);
    // A restore from backup loses the status. What serves is still the promoted revision, whatever the target has.
    draft.state.promoted = draft.observation.stable.revision.clone();
    draft.state.size = draft.observation.stable.capacity.size;
    runs::begin_adoption(draft, draft.state.promoted.clone().unwrap_or(latest))
}

/// The revision of the user's workload, once that can be adopted.
fn await_revision(strategy: &dyn Strategy, draft: &Draft) -> Result<Revision, Waiting> {
    let latest = draft.latest().ok_or(WaitReason::Target)?;
    // Config is part of a revision, so the revision is unknown until the config has been read.
    if let Some(missing) = &draft.observation.candidate.lacks {
        return Err(WaitReason::Missing(missing.clone()).into());
    }
    strategy.await_adoptable(draft)?;
    Ok(latest.clone())
}
