//! How runs begin and end.

use serin_api::{Findings, Revision, Side};

use crate::{Cause, Ending, PendingReport, ReleaseEvent, Run, Stage, draft::Draft, flow::Next, jobs};

/// Hooks that hang must not make the status grow without end.
const MAX_PENDING_REPORTS: usize = 8;

/// Increments the run number, and clears the last run's findings, commands and wait. Returns the new number.
pub(crate) fn begin(draft: &mut Draft, revision: &Revision) -> u32 {
    let state = &mut draft.state;
    state.runs = state.runs.wrapping_add(1);
    state.applied = Some(revision.clone());
    state.findings = Findings::default();
    state.commands.clear();
    state.stopping = None;
    state.timer = None;
    state.wait = None;
    state.runs
}

/// Begins the run that makes `revision` the stable side's.
pub(crate) fn begin_adoption(draft: &mut Draft, revision: Revision) -> Next {
    let size = if draft.state.promoted.is_some() {
        draft.state.size
    } else {
        draft.observation.candidate.capacity.size
    };
    draft.state.config = draft.observation.config().cloned();
    let run = Run::new(begin(draft, &revision), revision, size.max(1));
    Next::Go(Stage::Adopting { run, stall: None })
}

/// Records that the stable side serves the run's revision, with its current size and template.
pub(crate) fn accept_stable(draft: &mut Draft, run: &Run) {
    draft.state.promote(&run.revision);
    draft.state.called_off = None;
    draft.state.settle_stop(Side::Stable);
    draft.state.size = draft.observation.stable.capacity.size;
    draft.state.fingerprint = draft.observation.stable.fingerprint.clone();
}

/// How a run ends if the user's workload no longer has its revision.
pub(crate) fn ending_from_edit(draft: &Draft, run: &Run) -> Option<Ending> {
    match draft.latest() {
        None => Some(Ending::Failed(Cause::TargetDeleted)),
        Some(latest) if *latest == run.revision => draft.observation.candidate.is_undone.then_some(Ending::Reverted),
        latest if latest == draft.state.promoted.as_ref() => Some(Ending::Reverted),
        Some(_) => Some(Ending::Superseded),
    }
}

/// How a run ends whose revision the stable side serves.
pub(crate) fn ending_of_promotion(draft: &Draft) -> Ending {
    if draft.skips_analysis() {
        Ending::Skipped
    } else {
        Ending::Promoted
    }
}

/// Announces how `run` ends, and goes on to take its traffic and pods away.
pub(crate) fn withdraw(draft: &mut Draft, run: Run, ending: Ending) -> Next {
    draft.emit(ReleaseEvent::Withdrawing(ending.clone()));
    Next::Go(Stage::withdrawing(run, ending))
}

/// Ends a run whose promotion has begun. A write that is under way may still complete it, so that is recorded.
pub(crate) fn call_off_promotion(draft: &mut Draft, run: Run, ending: Ending) -> Next {
    draft.state.called_off = Some(run.revision.clone());
    withdraw(draft, run, ending)
}

/// Queues the outcome of `run` for the hooks, and requests the Jobs that follow a run.
pub(crate) fn queue_report(draft: &mut Draft, run: &Run, succeeded: bool) {
    jobs::request_after(draft, run, succeeded);
    if draft.observation.may_have_outcome_hooks() && draft.state.pending_reports.len() < MAX_PENDING_REPORTS {
        draft.state.pending_reports.push(PendingReport {
            run: run.number,
            revision: run.revision.clone(),
            succeeded,
        });
    }
}
