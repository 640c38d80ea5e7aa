//! Deletion, and giving the traffic back to the user's workload first.

use serin_api::{Hold, Percent, Readiness, Side, Sizing, Split, TrafficMode};

use super::revert;
use crate::{
    DesiredHold, DesiredSize, DesiredStable, DesiredState, Ending, ReleaseEvent, Stage, WaitReason,
    builder::{DecisionBuilder, Next},
};

pub(super) fn begin(builder: &mut DecisionBuilder, from: &Stage) -> Next {
    builder.emit(ReleaseEvent::Terminating);
    let never_served =
        builder.state.promoted.is_none() && *from != Stage::Unseen && !builder.observation.stable_serves_early;
    let in_place = builder.traffic_mode() == TrafficMode::StatefulSet;
    if never_served || !(builder.observation.hands_back || in_place) {
        return Next::Go(Stage::Terminating);
    }
    // Traffic that has yet to leave the user's workload for the first time can stay there.
    let still_serves = !in_place
        && matches!(
            from,
            Stage::Withdrawing {
                ending: Ending::Initialized,
                ..
            }
        )
        && !builder.route_in_place();
    let reverts = builder.observation.hands_back && !still_serves && revert::prepare(builder, from);
    if !reverts
        && builder
            .latest()
            .is_some_and(|latest| Some(latest) != builder.state.promoted.as_ref())
    {
        builder.emit(ReleaseEvent::HandingBackUnpromoted);
    }
    if in_place && !reverts {
        return Next::Go(Stage::Terminating);
    }
    if still_serves {
        builder.route(Split::HandedBack);
    }
    if let Stage::Promoting { run } | Stage::Stalled { run, .. } | Stage::Restoring { run, .. } = from {
        builder.state.called_off = Some(run.revision.clone());
    }
    Next::Go(Stage::HandingBack {
        size: builder
            .full_size(None)
            .max(builder.desired.reserve.saturating_add(builder.desired.moved_replicas)),
    })
}

pub(super) fn handing_back(builder: &mut DecisionBuilder, mut size: u32) -> Next {
    if !builder.observation.hands_back {
        builder.state.revert = None;
        return Next::Go(Stage::Terminating);
    }
    builder.desired.stable = DesiredStable::Leave;
    if builder.traffic_mode() == TrafficMode::StatefulSet {
        let is_over = revert::advance_in_place(builder);
        return if is_over {
            Next::Go(Stage::Terminating)
        } else {
            Next::Stay(Stage::HandingBack { size })
        };
    }
    let capacity = &builder.observation.candidate.capacity;
    if builder.observation.candidate.sizing == Sizing::DaemonSet && capacity.size > 0 {
        size = capacity.size;
    }
    // The stable side's autoscaler may find more load than there was at first.
    if matches!(builder.observation.candidate.sizing, Sizing::Scaled { .. })
        && builder.state.split() != Some(Split::HandedBack)
    {
        size = size.max(builder.observation.stable.capacity.size);
    }
    let has_target = builder.latest().is_some();
    if !revert::advance(builder) {
        return Next::Stay(Stage::HandingBack { size });
    }
    if has_target && !target_can_take_over(builder, size) {
        return Next::Stay(Stage::HandingBack { size });
    }
    builder.route(Split::HandedBack);
    if builder.drained() {
        Next::Go(Stage::Terminating)
    } else {
        Next::Stay(Stage::HandingBack { size })
    }
}

/// Scales the user's workload up, and returns whether it is ready for all of the traffic.
fn target_can_take_over(builder: &mut DecisionBuilder, size: u32) -> bool {
    let candidate = &builder.observation.candidate;
    let stable = &builder.observation.stable.capacity;
    let capacity = &candidate.capacity;
    builder.desired.size = DesiredSize::AtLeast(size);
    let is_handed_back =
        builder.state.split() == Some(Split::HandedBack) && builder.route_in_place() && capacity.ready > 0;
    let nothing_to_protect = stable.ready == 0 && capacity.size >= size;
    if is_handed_back || nothing_to_protect || candidate.sizing == Sizing::Service {
        return true;
    }

    // Lifting the hold replaces outdated pods, which must happen before they get all traffic. Pods without traffic may
    // have been told to stop by a write that is still in flight, and lifting their hold makes that write conflict.
    let is_idle = builder.state.split() == Some(Split::AT_REST);
    let is_updated_or_paused = capacity.readiness == Readiness::Updated
        || (candidate.hold == Hold::ByOwner && capacity.readiness != Readiness::GenerationNotObserved);
    let keeps_pool_label =
        candidate.pooled && !is_idle && is_updated_or_paused && capacity.ready >= size && stable_wait_is_over(builder);
    let outdated = (candidate.pooled && !keeps_pool_label)
        || matches!(&candidate.hold, Hold::On(revision) if is_idle || Some(revision) != builder.latest());
    if !outdated && is_updated_or_paused && capacity.ready >= size {
        return builder.endpoints_have_propagated(Side::Candidate);
    }
    let is_short_of_pods = Percent::ratio(capacity.ready, size) < builder.state.weight();
    let has_only_stable_pods = capacity.ready == 0 && stable.ready > 0;
    let can_move_to_stable = (outdated || is_short_of_pods) && builder.stable_can_carry() == Percent::ALL;
    if has_only_stable_pods || can_move_to_stable {
        builder.route(Split::AT_REST);
    }
    let is_last_copy = stable.ready == 0 && capacity.ready > 0;
    if outdated && !is_last_copy && builder.state.split() == Some(Split::AT_REST) && builder.drained() {
        builder.desired.hold = DesiredHold::Lift;
    }
    let needs_stable = outdated && builder.state.split() != Some(Split::AT_REST);
    builder.wait(WaitReason::Pods(if needs_stable {
        Side::Stable
    } else {
        Side::Candidate
    }));
    false
}

/// Whether to stop waiting for the stable side to take all traffic. That is only needed to remove a label from the
/// target's pods, which must not block the deletion for ever.
fn stable_wait_is_over(builder: &mut DecisionBuilder) -> bool {
    if builder.state.split() == Some(Split::HandedBack) {
        return true;
    }
    let Some(since) = builder.waiting_since(&WaitReason::Pods(Side::Stable)) else {
        return false;
    };
    builder.elapsed(since, builder.observation.rules.deadline)
}

/// The caller removes our objects once this stage waits for nothing. None may be created again.
pub(super) fn terminating(builder: &mut DecisionBuilder) -> Next {
    // If the target has been recreated, hand back again: it can use the routes that were about to be deleted.
    let is_undone = builder.state.split() == Some(Split::HandedBack) && !builder.route_in_place();
    if is_undone && builder.observation.hands_back && builder.latest().is_some() {
        return Next::Go(Stage::HandingBack {
            size: builder.full_size(None),
        });
    }
    let in_place = builder.traffic_mode() == TrafficMode::StatefulSet;
    let size = if builder.observation.hands_back || in_place {
        DesiredSize::Free
    } else {
        DesiredSize::Leave
    };
    builder.desired = DesiredState {
        hold: DesiredHold::Lift,
        size,
        ..DesiredState::default()
    };
    if builder.observation.hands_back && !in_place && stable_may_be_the_last_copy(builder) {
        builder.wait(WaitReason::Pods(Side::Candidate));
    }
    Next::Stay(Stage::Terminating)
}

/// Whether the stable side may have the only ready pods. The user's workload may have lost its own since it took over,
/// or be about to now that its hold is lifted.
fn stable_may_be_the_last_copy(builder: &DecisionBuilder) -> bool {
    let target = &builder.observation.candidate.capacity;
    let may_have_no_pods = target.ready == 0 || target.readiness == Readiness::GenerationNotObserved;
    builder.candidate_is_up() && may_have_no_pods && builder.observation.stable.capacity.ready > 0
}
