//! Rounds of checks: when one is due, and what its verdict does.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{Pause, Verdict};

use crate::{
    Cause, CheckId, ReleaseEvent, Run, Step, TaskId, TaskResult,
    draft::{Draft, time_after},
    flow::{Flow, Halt},
    progression,
    strategy::Strategy,
};

/// How late a round must be, at least, for the one before it to be stale.
const MIN_OVERDUE_MARGIN: Duration = Duration::from_secs(60);

fn current_round(run: &Run) -> CheckId {
    CheckId {
        run: run.number,
        round: run.rounds,
    }
}

/// Applies the verdict of the current round, if it has arrived. Fails if this one round ends the run.
pub(super) fn apply_verdict(strategy: &dyn Strategy, draft: &mut Draft, run: &mut Run, step: &mut Step) -> Flow {
    let result = draft.observation.results.iter().find_map(|result| match result {
        TaskResult::Check(id, verdict, findings) if *id == current_round(run) => Some((verdict, findings)),
        _ => None,
    });
    let Some((verdict, findings)) = result else {
        return Ok(());
    };
    draft.state.findings = findings.clone();
    run.rounds = run.rounds.wrapping_add(1);
    run.time_without_pods = Duration::ZERO;
    step.since = draft.observation.now;
    step.provisional = *verdict == Verdict::Provisional;
    step.passed = matches!(verdict, Verdict::Pass | Verdict::Provisional) && strategy.round_counts_for(draft, step);
    step.failure = None;
    if let Verdict::Fail(failure) | Verdict::Fatal(failure) = verdict {
        run.failed_checks = run.failed_checks.saturating_add(1);
        step.failure = Some(failure.to_string());
        draft.has_failed_check = true;
        draft.emit(ReleaseEvent::CheckFailed(failure.clone()));
    }
    match verdict {
        Verdict::Fatal(failure) => Err(Halt::Fail(Cause::Rejected(failure.to_string()))),
        _ => Ok(()),
    }
}

pub(super) fn fail_at_threshold(draft: &Draft, run: &Run, step: &Step) -> Flow {
    match &step.failure {
        Some(last) if run.failed_checks >= draft.observation.rules.threshold.get() => Err(Halt::Fail(Cause::Checks {
            failed: run.failed_checks,
            last: last.clone(),
        })),
        _ => Ok(()),
    }
}

/// Whether the next round is long overdue, as after a suspension, so that the last says little of the present.
pub(super) fn is_stale(draft: &Draft, step: &Step) -> bool {
    let interval = draft.observation.rules.interval.max(draft.state.findings.pause);
    let overdue_at = time_after(step.since, interval.saturating_add(interval.max(MIN_OVERDUE_MARGIN)));
    step.number > 0 && draft.observation.now > overdue_at
}

/// Requests the next round, or a wake-up for when it is due. None is due while the step's split is not in place.
pub(super) fn request_if_due(draft: &mut Draft, run: &mut Run, step: &Step) {
    let Some(written) = draft.state.routed_since() else {
        return;
    };
    let exposed_since = time_after(written, draft.lag.route).max(step.since);
    if step.number > 0 {
        note_exposure(draft, run, step, exposed_since);
    }
    // The check before any traffic runs at once, and never again after it has passed.
    let due = match step {
        Step {
            number: 0,
            passed: true,
            ..
        } => return,
        Step {
            number: 0,
            failure: None,
            ..
        } => draft.observation.now,
        _ => {
            let warm_since = run.warm_at.map_or(exposed_since, |warm_at| warm_at.max(exposed_since));
            time_after(warm_since, interval(draft, step))
        }
    };
    if due <= draft.observation.now {
        draft.tasks.push(TaskId::Check(current_round(run)));
    } else {
        draft.wake_at(due);
    }
}

/// Records when the run first had traffic, and when its warm-up ends.
fn note_exposure(draft: &Draft, run: &mut Run, step: &Step, since: Timestamp) {
    run.exposed_at.get_or_insert(since);
    let warm_up = draft.observation.rules.warm_up;
    if step.number == 1 && !warm_up.is_zero() && run.warm_at.is_none() {
        run.warm_at = since.checked_add(warm_up).ok();
    }
}

/// The time between rounds. A short pause shortens it, and a backend that is being left alone lengthens it.
fn interval(draft: &Draft, step: &Step) -> Duration {
    let rules = &draft.observation.rules;
    let interval = match progression::pause_of(rules, step) {
        Some(Pause::For(pause)) => pause.min(rules.interval),
        Some(Pause::Manual) | None => rules.interval,
    };
    interval.max(draft.state.findings.pause)
}
