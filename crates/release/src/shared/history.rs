//! A run's entry in the revision history.

use crate::{Entry, Outcome, Run, WaitReason, draft::Draft, flow::Waiting};

/// Asks for an entry for `run` with this `outcome`.
pub(crate) fn request_entry(draft: &mut Draft, run: &Run, outcome: Option<Outcome>) {
    draft.desired.history = Some(Entry {
        run: run.number,
        revision: run.revision.clone(),
        outcome,
    });
}

/// Asks for that entry, and is done once it has been written. With no outcome, this saves the run's template.
pub(crate) fn write_entry(draft: &mut Draft, run: &Run, outcome: Option<Outcome>) -> Result<(), Waiting> {
    request_entry(draft, run, outcome);
    if draft.observation.written_entry != draft.desired.history {
        return Err(WaitReason::History.into());
    }
    Ok(())
}
