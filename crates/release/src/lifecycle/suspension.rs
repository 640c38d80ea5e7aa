//! `spec.suspend`, which stops everything but a deletion.

use jiff::Timestamp;

use super::{requests, writes};
use crate::{Decision, ReleaseEvent, Stage, State, draft::Draft, shared::sizing, strategy::Strategy};

/// A suspended Canary keeps its traffic and workloads as they are, with no tasks or timers.
pub(super) fn suspended(strategy: &dyn Strategy, mut draft: Draft) -> Decision {
    if draft.state.suspended_since.is_none() {
        draft.state.suspended_since = Some(draft.observation.now);
        draft.emit(ReleaseEvent::Suspended);
    }
    draft.state.observe_revision(draft.observation);
    requests::answer(strategy, &mut draft);
    draft.desired.reserve = sizing::reserve(&draft, &draft.state.stage);
    let writes = writes::outside_releases(&draft);
    draft.into_decision(writes)
}

/// Ends a suspension, if there was one. The time that it lasted counts against no deadline.
pub(super) fn resume(state: &mut State, now: Timestamp) {
    let Some(suspended_since) = state.suspended_since.take() else {
        return;
    };
    for job in &mut state.jobs {
        job.due = None;
    }
    // Require a new round of checks, or the group would take the old result for a current one.
    if let Stage::Analysing { step, .. } = &mut state.stage
        && state.vote.is_some()
        && step.number > 0
    {
        step.passed = false;
    }
    let suspended_for = now.duration_since(suspended_since);
    for since in state.wait_starts() {
        *since = since.checked_add(suspended_for).unwrap_or(now).min(now);
    }
}
