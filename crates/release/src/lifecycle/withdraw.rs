//! The end of every run.

use serin_api::{Lag, Side};

use super::queue;
use crate::{
    Cause, Ending, Outcome, ReleaseEvent, Run, Stage, WaitReason,
    draft::Draft,
    flow::{Next, Waiting},
    shared::{history, runs},
    strategy::Strategy,
};

/// In multiples of `Lag::WATCHING.drain`. That is 40 seconds, which covers a metrics scrape and an autoscaler's period.
const AUTOSCALER_LAG: u32 = 4;

pub(super) fn withdrawing(
    strategy: &dyn Strategy,
    draft: &mut Draft,
    run: Run,
    ending: Ending,
    next_size: Option<u32>,
) -> Next {
    let candidate = &draft.observation.candidate;
    // The next run's size came with its template, and is about to be overwritten with zero.
    let next_size = match candidate.capacity.size {
        0 => next_size,
        ours if candidate.is_sized_by_serin || ours == strategy.candidate_size(draft, &run) => Some(run.size),
        users => Some(users),
    };
    if let Err(waiting) = withdraw(strategy, draft, &run, &ending) {
        return Next::Stay(Stage::Withdrawing { run, ending, next_size }, waiting);
    }
    // Its pods may never have been seen, if the write that started them got no answer.
    if run.rounds == 0 && Outcome::from(&ending) != Outcome::Promoted {
        draft.rest_on(Side::Candidate);
    }
    report_end(draft, &run, &ending);
    match draft.latest().cloned() {
        // A run that was superseded or reverted has not failed, so its revision may be run again.
        Some(latest) if latest != run.revision || matches!(ending, Ending::Superseded | Ending::Reverted) => {
            queue::enqueue(draft, latest, next_size, Some(ending))
        }
        None if ending == Ending::Superseded => queue::begin(draft, run.revision, next_size),
        // The target is gone, and its last template was the promoted revision.
        None if ending == Ending::Reverted => {
            draft.state.applied = draft.state.promoted.clone();
            Next::Go(Stage::resting(ending))
        }
        _ => Next::Go(Stage::resting(ending)),
    }
}

fn withdraw(strategy: &dyn Strategy, draft: &mut Draft, run: &Run, ending: &Ending) -> Result<(), Waiting> {
    strategy.withdraw(draft, run, ending)?;
    // Until its template is back, the same revision would be released again.
    if draft.observation.candidate.is_undone {
        return Err(Waiting::default());
    }
    history::write_entry(draft, run, Some(ending.into()))?;
    await_autoscalers(draft, run)
}

/// An autoscaler acts on metrics that lag. If the run ended too soon, the stable side's autoscaler would scale it down
/// for its earlier share, and the candidate's could make one last write that starts its pods again.
fn await_autoscalers(draft: &Draft, run: &Run) -> Result<(), Waiting> {
    // There is no need to wait if another run follows, since that sets the autoscalers' bounds itself.
    let is_last = draft
        .latest()
        .is_some_and(|latest| *latest == run.revision || Some(latest) == draft.state.promoted.as_ref());
    let since = match draft.state.routed_since() {
        Some(since) if is_last && draft.observation.is_autoscaled() => since,
        _ => return Ok(()),
    };
    let drain = draft.observation.rules.lag.drain;
    let lag = drain.saturating_add(drain.min(Lag::WATCHING.drain) * AUTOSCALER_LAG);
    draft.await_elapsed(since, lag, WaitReason::Autoscalers)
}

fn report_end(draft: &mut Draft, run: &Run, ending: &Ending) {
    if *ending != Ending::Initialized {
        draft.state.quiet_since = Some(draft.observation.now);
    }
    match ending {
        Ending::Promoted | Ending::Skipped => runs::queue_report(draft, run, true),
        // A stall was reported when it happened.
        Ending::Failed(Cause::Deadline { side: Side::Stable, .. }) => {}
        Ending::Failed(_) => runs::queue_report(draft, run, false),
        Ending::Initialized | Ending::Superseded | Ending::Reverted => {}
    }
    draft.emit(ReleaseEvent::Ended(ending.clone()));
}
