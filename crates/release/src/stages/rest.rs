//! Between releases, and before one begins.

use serin_api::{Hold, Revision, Side, Sizing, TrafficMode};

use super::withdraw::withdraw;
use crate::{
    Cause, Command, Delay, DesiredHold, DesiredSize, Directive, Ending, Gate, GateId, ReleaseEvent, Run, Stage,
    WaitReason,
    builder::{DecisionBuilder, Next},
};

pub(super) fn resting(builder: &mut DecisionBuilder, ending: Ending, contested: bool) -> Next {
    builder.desired.size = idle_size(builder);
    builder.desired.hold = DesiredHold::Lift;
    note_other_peoples_changes(builder);
    let is_retried = std::mem::take(&mut builder.state.commands).contains(&Command::Retry);
    let Some(latest) = builder.latest().cloned() else {
        return Next::Stay(Stage::Resting { ending, contested });
    };
    let stays_failed = matches!(ending, Ending::Failed(_)) && builder.stays_failed();
    if Some(&latest) != builder.state.applied.as_ref() && !stays_failed {
        return begin_run(builder, latest, None, Some(ending));
    }
    if is_retried || (matches!(ending, Ending::Failed(_)) && builder.is_in_group_release(&latest)) {
        return begin_run(builder, latest, None, None);
    }
    // Scaling it down again would start a write loop with whoever applies the replica count.
    let scaled_up = builder.candidate_is_up()
        && !builder.observation.candidate.has_new_size
        && (builder.declared_size().is_some() || builder.traffic_mode() == TrafficMode::StatefulSet);
    if scaled_up && !contested {
        builder.emit(ReleaseEvent::ReplicasContested);
    }
    Next::Stay(Stage::Resting {
        ending,
        contested: contested || scaled_up,
    })
}

/// Pods that someone has started between runs are left alone, unless they are workers that would take work, were
/// started by serin, or only come from a replica count that is meant for the stable side.
fn idle_size(builder: &mut DecisionBuilder) -> DesiredSize {
    let is_unwanted = builder.traffic_mode() == TrafficMode::Workers
        || builder.observation.candidate.is_sized_by_serin
        || builder.observation.candidate.has_new_size;
    let may_stop =
        builder.route_in_place() && (builder.observation.stable.capacity.ready > 0 || builder.stable_is_idle());
    // The apply that brought a new size may also have sent them traffic.
    if is_unwanted && may_stop && (!builder.observation.candidate.has_new_size || builder.drained()) {
        DesiredSize::Zero
    } else {
        DesiredSize::Idle
    }
}

/// Queues a run for `revision`, unless the stable side has it already.
pub(super) fn begin_run(
    builder: &mut DecisionBuilder,
    revision: Revision,
    size: Option<u32>,
    last: Option<Ending>,
) -> Next {
    if let Some(ending @ Ending::Failed(_)) = &last
        && builder.stays_failed()
    {
        return Next::Go(Stage::Resting {
            ending: ending.clone(),
            contested: false,
        });
    }
    if Some(&revision) != builder.state.promoted.as_ref() || builder.state.rotation_wait_reason().is_some() {
        return Next::Go(Stage::Queued {
            number: builder.begin_run(&revision),
            revision,
            size,
        });
    }
    builder.state.applied = Some(revision);
    if let Some(ending @ Ending::Failed(Cause::Bypassed)) = last {
        return Next::Go(Stage::Resting {
            ending,
            contested: false,
        });
    }
    if last != Some(Ending::Reverted) {
        builder.emit(ReleaseEvent::Ended(Ending::Reverted));
    }
    Next::Go(Stage::Resting {
        ending: Ending::Reverted,
        contested: false,
    })
}

/// A restart, a policy engine or an emergency may change the stable side. That is reported, and not undone.
fn note_other_peoples_changes(builder: &mut DecisionBuilder) {
    let stable = &builder.observation.stable;
    if stable.fingerprint.is_none() || builder.traffic_mode() == TrafficMode::StatefulSet || builder.state.is_rotating()
    {
        return;
    }
    // None is known if the state was recovered before the stable side was there.
    let known = std::mem::replace(&mut builder.state.fingerprint, stable.fingerprint.clone());
    if known.is_some() && known != stable.fingerprint {
        builder.emit(ReleaseEvent::StableEdited);
    }
    // A size that follows the load or the nodes is not an edit, and would cost a status write each time.
    if stable.capacity.size != builder.state.size && builder.observation.candidate.sizing == Sizing::Replicas {
        builder.emit(ReleaseEvent::StableScaled(builder.state.size, stable.capacity.size));
        builder.state.size = stable.capacity.size;
    }
    // A promotion's write may land after the promotion was cancelled. The user's template is then released over it.
    if let Some(cancelled) = builder
        .state
        .called_off
        .take_if(|cancelled| stable.revision.as_ref() == Some(cancelled))
        && builder.state.applied == builder.state.promoted
    {
        builder.state.applied = Some(cancelled);
    }
    // `kubectl rollout undo` brings an earlier revision back.
    if let Some(revision) = &stable.revision {
        builder.state.promote(revision);
    }
}

pub(super) fn queued(builder: &mut DecisionBuilder, number: u32, revision: Revision, size: Option<u32>) -> Next {
    if let Some(latest) = builder.latest().filter(|latest| **latest != revision) {
        return begin_run(builder, latest.clone(), size, None);
    }
    // Only a rotation leaves the promoted revision queued, and nothing is left to release once that is over.
    if builder.state.promoted.as_ref() == Some(&revision) {
        let Some(wait_reason) = builder.state.rotation_wait_reason() else {
            return begin_run(builder, revision, size, None);
        };
        builder.desired.size = idle_size(builder);
        builder.wait(wait_reason);
        return Next::Stay(Stage::Queued { number, revision, size });
    }
    builder.skip_if_within_rollback_window(&revision);
    let ended_by_group = builder
        .ended_by_group(number, &revision)
        .filter(|ending| *ending != Ending::Superseded);
    if let Some(ending) = builder.abort_cause(number).map(Ending::Failed).or(ended_by_group) {
        return withdraw(builder, Run::new(number, revision, builder.full_size(size)), ending);
    }
    builder.desired.size = idle_size(builder);
    let size = builder.declared_size().or(size);
    if !may_start(builder, number, &revision) || !stop_pods_with_old_config(builder) {
        builder.state.arrived.get_or_insert(builder.observation.now);
        return Next::Stay(Stage::Queued { number, revision, size });
    }
    builder.end_rotation();
    builder.state.config = builder.config();
    builder.emit(ReleaseEvent::ScalingUp);
    Next::Go(Stage::Starting {
        run: Run::new(number, revision, builder.full_size(size)),
    })
}

/// Pods read their config when they start, so any that outlived a change to it cannot be analysed.
fn has_pods_with_old_config(builder: &DecisionBuilder) -> bool {
    !builder.observation.candidate.capacity.is_empty()
        && builder.config().is_some()
        && builder.config() != builder.state.config
}

/// Stops those pods, and returns whether none is left.
fn stop_pods_with_old_config(builder: &mut DecisionBuilder) -> bool {
    if !has_pods_with_old_config(builder) {
        return true;
    }
    if builder.drained() {
        builder.desired.size = DesiredSize::Zero;
    }
    builder.wait(WaitReason::ScaleDown);
    false
}

/// Whether the run needs a healthy stable side: to compare with in an analysis, or because the candidate's pods are the
/// last healthy ones and must be stopped.
fn needs_stable(builder: &DecisionBuilder) -> bool {
    let last_copy = builder.observation.stable.capacity.ready == 0 && builder.observation.candidate.capacity.ready > 0;
    !builder.skips_analysis() || (last_copy && has_pods_with_old_config(builder))
}

fn may_start(builder: &mut DecisionBuilder, run: u32, revision: &Revision) -> bool {
    let wait_reason = if builder.latest().is_none() {
        WaitReason::Target
    } else if builder.observation.invalid {
        WaitReason::Spec
    } else if let Some(missing) = &builder.observation.candidate.lacks {
        WaitReason::Missing(missing.clone())
    } else if builder.observation.candidate.hold == Hold::ByOwner {
        WaitReason::OwnersPause
    } else if let Some(wait_reason) = builder.state.rotation_wait_reason_for(revision) {
        wait_reason
    } else if needs_stable(builder) && !builder.stable_is_healthy() && !builder.stable_is_idle() {
        WaitReason::Pods(Side::Stable)
    } else if let Some(group) = builder.group()
        && builder.directive(run, revision) != Some(&Directive::Start)
    {
        WaitReason::Wave(group.clone())
    } else if let Some(delay) = freeze_or_window_delay(builder) {
        delay_by(builder, delay);
        return false;
    } else {
        return builder.has_approval(Gate::Start) && may_leave_queue(builder, run);
    };
    if wait_reason == WaitReason::Pods(Side::Stable) && !builder.was_waiting(&wait_reason) {
        builder.emit(ReleaseEvent::StableNotReady);
    }
    builder.wait(wait_reason);
    false
}

fn delay_by(builder: &mut DecisionBuilder, delay: Delay) {
    if let Some(time) = delay.recheck_at(&builder.observation.rules.windows, builder.observation.now) {
        builder.wake_at(time);
    }
    builder.wait(WaitReason::Schedule(delay));
}

fn freeze_or_window_delay(builder: &DecisionBuilder) -> Option<Delay> {
    if builder.state.has_command(Command::Skip) {
        return None;
    }
    builder
        .observation
        .limits
        .freeze_or_window_delay(&builder.observation.rules.windows, builder.observation.now)
}

/// Whether the release has a slot and its start hooks allow it. The hooks are only called once a slot is free. While
/// they say no, the release is out of the queue, and delays no other.
fn may_leave_queue(builder: &mut DecisionBuilder, run: u32) -> bool {
    // A group has taken the slots for its members.
    let has_slot = !builder.observation.limits.has_no_free_slot
        || builder.state.has_command(Command::Skip)
        || builder.group().is_some();
    // Pods are stopped only once the gate has opened.
    let hooks_allow = if builder.was_waiting(&WaitReason::ScaleDown) {
        true
    } else if has_slot || builder.was_waiting_for_hook() {
        builder.hooks_allow(GateId {
            run,
            step: 0,
            gate: Gate::Start,
        })
    } else {
        false
    };
    // A release that waited for a slot stays in the queue until the hooks have answered.
    let stays_queued = !hooks_allow && builder.was_waiting(&WaitReason::Schedule(Delay::Slot));
    if builder.state.wait.is_none() && (!has_slot || stays_queued) {
        delay_by(builder, Delay::Slot);
    }
    has_slot && hooks_allow
}
