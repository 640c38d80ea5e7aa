//! A new revision, until its run may start.

use serin_api::{Hold, Revision, Side};

use super::{
    gates::{self, NotOpen},
    requests,
};
use crate::{
    Awaited, Cause, Command, Delay, DesiredSize, Directive, Ending, Gate, GateId, QueuedRun, ReleaseEvent, Run, Stage,
    StartProgress, Starts, WaitReason,
    draft::Draft,
    flow::{Next, Waiting},
    group::member,
    secrets::{choice, rotation},
    shared::{runs, sizing, traffic},
    strategy::Strategy,
};

/// Queues a run for `revision`, unless the stable side has it already. `last` is how the run before it ended.
pub(super) fn enqueue(draft: &mut Draft, revision: Revision, size: Option<u32>, last: Option<Ending>) -> Next {
    if let Some(ending @ Ending::Failed(_)) = &last
        && choice::stays_failed(draft)
    {
        return Next::Go(Stage::resting(ending.clone()));
    }
    if Some(&revision) != draft.state.promoted.as_ref() || rotation::await_end(draft).is_err() {
        return begin(draft, revision, size);
    }
    draft.state.applied = Some(revision);
    if let Some(ending @ Ending::Failed(Cause::Bypassed)) = last {
        return Next::Go(Stage::resting(ending));
    }
    if last != Some(Ending::Reverted) {
        draft.emit(ReleaseEvent::Ended(Ending::Reverted));
    }
    Next::Go(Stage::resting(Ending::Reverted))
}

/// Queues a run for `revision`.
pub(super) fn begin(draft: &mut Draft, revision: Revision, size: Option<u32>) -> Next {
    Next::Go(Stage::Queued(QueuedRun {
        number: runs::begin(draft, &revision),
        revision,
        size,
        progress: None,
    }))
}

pub(super) fn queued(strategy: &dyn Strategy, draft: &mut Draft, mut queued: QueuedRun) -> Next {
    if let Some(latest) = draft.latest().filter(|latest| **latest != queued.revision) {
        return enqueue(draft, latest.clone(), queued.size, None);
    }
    let earlier = queued.progress.take();
    // Only a rotation leaves the promoted revision queued, and nothing is left to release once that is over.
    if draft.state.promoted.as_ref() == Some(&queued.revision) {
        return match rotation::await_end(draft) {
            Ok(()) => enqueue(draft, queued.revision, queued.size, None),
            Err(waiting) => Next::Stay(Stage::Queued(queued), waiting.or(strategy.keep_idle(draft))),
        };
    }
    requests::skip_if_within_rollback_window(strategy, draft, &queued);
    gates::poll_rollback_hooks(draft, queued.number);
    if let Some(ending) = ending_in_queue(draft, &queued) {
        return runs::withdraw(draft, run_of(draft, queued), ending);
    }
    let idle = strategy.keep_idle(draft);
    queued.size = draft.observation.declared_size().or(queued.size);
    if let Err(waiting) = await_start(draft, &mut queued, earlier) {
        draft.state.arrived.get_or_insert(draft.observation.now);
        return Next::Stay(Stage::Queued(queued), waiting.or(idle));
    }
    rotation::end(draft);
    draft.state.config = draft.observation.config().cloned();
    draft.starts = Some(Starts::Release);
    draft.emit(ReleaseEvent::ScalingUp);
    Next::Go(Stage::Starting {
        run: run_of(draft, queued),
    })
}

fn run_of(draft: &Draft, queued: QueuedRun) -> Run {
    Run::new(queued.number, queued.revision, sizing::full_size(draft, queued.size))
}

fn ending_in_queue(draft: &Draft, queued: &QueuedRun) -> Option<Ending> {
    if let Some(cause) = gates::abort_cause(draft, queued.number) {
        return Some(Ending::Failed(cause));
    }
    member::ending_by_group(draft, queued.number, &queued.revision).filter(|ending| *ending != Ending::Superseded)
}

/// Everything that a run waits for before it starts, in order. `earlier` is how far it had got.
fn await_start(draft: &mut Draft, queued: &mut QueuedRun, earlier: Option<StartProgress>) -> Result<(), Waiting> {
    await_target(draft)?;
    await_stable(draft, &queued.revision)?;
    if let Some(group) = member::group(draft)
        && member::directive(draft, queued.number, &queued.revision) != Some(&Directive::Start)
    {
        return Err(WaitReason::Wave(group.clone()).into());
    }
    if let Some(delay) = freeze_or_window_delay(draft) {
        return Err(delay_by(draft, queued, delay));
    }
    gates::await_approval(draft, Gate::Start)?;
    await_slot_and_hooks(draft, queued, earlier)?;
    stop_pods_with_old_config(draft, queued)
}

fn await_target(draft: &Draft) -> Result<(), WaitReason> {
    let observation = draft.observation;
    if draft.latest().is_none() {
        Err(WaitReason::Target)
    } else if observation.invalid {
        Err(WaitReason::Spec)
    } else if let Some(missing) = &observation.candidate.lacks {
        Err(WaitReason::Missing(missing.clone()))
    } else if observation.candidate.hold == Hold::ByOwner {
        Err(WaitReason::OwnersPause)
    } else {
        Ok(())
    }
}

/// Done once the stable side is fit for a run of `revision`. Users are told when it begins to hold one up.
fn await_stable(draft: &mut Draft, revision: &Revision) -> Result<(), Waiting> {
    let pods = Awaited::Pods(Side::Stable);
    let is_unfit = needs_stable(draft) && !choice::stable_is_healthy(draft) && !draft.observation.stable_is_idle();
    let waiting = match rotation::await_end_for(draft, revision) {
        Err(waiting) => waiting,
        Ok(()) if is_unfit => draft.timer(pods).into(),
        Ok(()) => return Ok(()),
    };
    if waiting.timer.is_some() && draft.running_timer(pods).is_none() {
        draft.emit(ReleaseEvent::StableNotReady);
    }
    Err(waiting)
}

/// Whether the run needs a healthy stable side: to compare with in an analysis, or because the candidate's pods are the
/// last healthy ones and must be stopped.
fn needs_stable(draft: &Draft) -> bool {
    let is_last_copy = draft.observation.has_the_only_ready_pods(Side::Candidate);
    !draft.skips_analysis() || (is_last_copy && has_pods_with_old_config(draft))
}

fn freeze_or_window_delay(draft: &Draft) -> Option<Delay> {
    if draft.state.has_command(Command::Skip) {
        return None;
    }
    draft.observation.freeze_or_window_delay()
}

fn delay_by(draft: &Draft, queued: &mut QueuedRun, delay: Delay) -> Waiting {
    let recheck_at = delay.recheck_at(&draft.observation.rules.windows, draft.observation.now);
    queued.progress = Some(StartProgress::Delayed(delay.clone()));
    Waiting::from(WaitReason::Schedule(delay)).until(recheck_at)
}

/// Done once the release has a slot and its start hooks allow it. The hooks are only called once a slot is free. While
/// they say no, the release is out of the queue, and delays no other.
fn await_slot_and_hooks(
    draft: &mut Draft,
    queued: &mut QueuedRun,
    earlier: Option<StartProgress>,
) -> Result<(), Waiting> {
    // A group has taken the slots for its members.
    let has_slot = !draft.observation.limits.has_no_free_slot
        || draft.state.has_command(Command::Skip)
        || member::group(draft).is_some();
    let was_refused = earlier == Some(StartProgress::Refused);
    let gate = GateId {
        run: queued.number,
        step: 0,
        gate: Gate::Start,
    };
    let hooks = if earlier == Some(StartProgress::StoppingPods) {
        // Pods are stopped only once the gate has opened.
        Ok(())
    } else if has_slot || was_refused {
        gates::await_hooks(draft, gate)
    } else {
        return Err(delay_by(draft, queued, Delay::Slot));
    };
    match hooks {
        Ok(()) if has_slot => Ok(()),
        Ok(()) => Err(delay_by(draft, queued, Delay::Slot)),
        // A release that waited for a slot stays in the queue until the hooks have answered.
        Err(NotOpen::Unanswered(_)) if earlier == Some(StartProgress::Delayed(Delay::Slot)) => {
            Err(delay_by(draft, queued, Delay::Slot))
        }
        Err(NotOpen::Unanswered(waiting)) if !was_refused => Err(waiting),
        Err(not_open) => {
            queued.progress = Some(StartProgress::Refused);
            Err(not_open.into())
        }
    }
}

/// Pods read their config when they start, so any that outlived a change to it cannot be analysed.
fn has_pods_with_old_config(draft: &Draft) -> bool {
    draft.state.has_met_other_config
}

fn stop_pods_with_old_config(draft: &mut Draft, queued: &mut QueuedRun) -> Result<(), Waiting> {
    if !has_pods_with_old_config(draft) {
        return Ok(());
    }
    queued.progress = Some(StartProgress::StoppingPods);
    let scale_down = Waiting::from(WaitReason::ScaleDown);
    if let Err(drain) = traffic::await_drain(draft) {
        return Err(scale_down.or(drain));
    }
    draft.desired.size = DesiredSize::Zero;
    Err(scale_down)
}
