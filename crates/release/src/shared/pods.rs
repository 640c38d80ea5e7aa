//! Waiting for a side's pods, and failing when they miss their deadline.

use std::time::Duration;

use serin_api::{Capacity, Readiness, Side};

use super::traffic;
use crate::{
    Awaited, Cause, DesiredSize, DiagnosisId, Run, TaskId, TaskResult, Timer,
    draft::{Draft, time_after},
    flow::{Halt, Waiting},
};

/// Pods that have been requested, and are not ready.
pub(crate) struct Unready<'a> {
    pub side: Side,
    pub deadline: Duration,
    /// The counts that a failure's message gives.
    pub counts: &'a Capacity,
}

/// Waits for the pods until their deadline. Then requests a diagnosis, and fails with it.
pub(crate) fn await_deadline(draft: &mut Draft, run: &Run, pods: &Unready) -> Halt {
    let (observation, side) = (draft.observation, pods.side);
    let timer = draft.timer(Awaited::Pods(side));
    if observation.write_is_failing {
        return timer.into();
    }
    // If the workload's controller gave up before this wait began, that was on an earlier template.
    let gave_up = matches!(observation.capacity(side).readiness, Readiness::GaveUp(at) if at > timer.since);
    if !gave_up && let Err(waiting) = draft.await_timer(timer, pods.deadline) {
        return waiting.into();
    }
    let id = DiagnosisId { run: run.number, side };
    let diagnosis = observation.results.iter().find_map(|result| match result {
        TaskResult::Diagnose(answered, reason) if *answered == id => Some(reason),
        _ => None,
    });
    let Some(reason) = diagnosis else {
        draft.tasks.push(TaskId::Diagnose(id));
        return timer.into();
    };
    let detail = describe(pods.counts, run, reason.as_ref());
    Halt::Fail(Cause::Deadline { side, detail })
}

fn describe(counts: &Capacity, run: &Run, pod_status_reason: Option<&String>) -> String {
    let size = if counts.size == 0 { run.size } else { counts.size };
    let mut detail = format!("{} of {size} pods are ready", counts.ready);
    if counts.readiness != Readiness::Updated && counts.ready > 0 {
        detail.push_str(", and not all are updated");
    }
    for reason in counts.creation_error.iter().chain(pod_status_reason) {
        detail = format!("{detail}; {reason}");
    }
    detail
}

/// The timer for pods that wait for a write of serin's, such as the one that requests them. It is stored before that
/// write, and a crash between the two must not use up their deadline. So it restarts, but only once it has run for a
/// tenth of the deadline, since each restart costs a status write.
pub(crate) fn timer_before_request(draft: &Draft, side: Side) -> Timer {
    let observation = draft.observation;
    let mut timer = draft.timer(Awaited::Pods(side));
    let is_overdue = time_after(timer.since, observation.rules.deadline / 10) < observation.now;
    if is_overdue && !observation.write_is_failing {
        timer.since = observation.now;
    }
    timer
}

/// What is left of the deadline for the candidate's pods.
pub(crate) fn candidate_deadline(draft: &Draft, run: &Run) -> Duration {
    draft.observation.rules.deadline.saturating_sub(run.time_without_pods)
}

/// For a candidate that has its pods: counts the time that it lacked them, and is done once routers know of them.
pub(crate) fn end_wait_for_candidate(draft: &mut Draft, run: &mut Run) -> Result<(), Waiting> {
    let now = draft.observation.now;
    if let Some(timer) = draft.running_timer(Awaited::Pods(Side::Candidate)) {
        let spent = Duration::try_from(now.duration_since(timer.since)).unwrap_or_default();
        if !draft.observation.was_interrupted {
            run.time_without_pods = run.time_without_pods.saturating_add(spent);
        }
        // A stage may run twice in one decision, and must not count the time again.
        draft.state.timer = Some(Timer { since: now, ..timer });
    }
    traffic::await_endpoints(draft, Side::Candidate)
}

/// Between runs, pods that someone has started are left alone. They are stopped if serin started them, or if they only
/// come from a replica count that is meant for the stable side.
pub(crate) fn keep_idle(draft: &mut Draft) -> Waiting {
    let candidate = &draft.observation.candidate;
    if candidate.is_sized_by_serin || candidate.has_new_size {
        return stop_idle_pods(draft);
    }
    draft.desired.size = idle_size(draft);
    Waiting::default()
}

/// To keep an autoscaler from starting pods may be to pause it at zero, which stops those that it has started.
fn idle_size(draft: &mut Draft) -> DesiredSize {
    let observation = draft.observation;
    if !observation.is_autoscaled() || !observation.candidate_is_up() {
        return DesiredSize::Idle;
    }
    if observation.has_the_only_ready_pods(Side::Candidate) || !draft.state.is_routed() {
        return DesiredSize::Leave;
    }
    match traffic::await_drain(draft) {
        Ok(()) => DesiredSize::Idle,
        Err(drain) => {
            draft.wake_for(&drain);
            DesiredSize::Leave
        }
    }
}

/// Between runs, stops the candidate's pods as soon as the stable side serves without them.
pub(crate) fn stop_idle_pods(draft: &mut Draft) -> Waiting {
    let observation = draft.observation;
    draft.desired.size = idle_size(draft);
    let stable_serves = observation.stable.capacity.ready > 0 || observation.stable_is_idle();
    if !draft.state.is_routed() || !stable_serves {
        return Waiting::default();
    }
    // The apply that brought a new size may also have sent them traffic.
    if observation.candidate.has_new_size
        && let Err(waiting) = traffic::await_drain(draft)
    {
        return waiting;
    }
    draft.desired.size = DesiredSize::Zero;
    Waiting::default()
}
