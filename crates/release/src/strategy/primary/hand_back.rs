//! Deletion: the target gets the promoted revision, is brought up, and takes the traffic from the primary.

use serin_api::{Hold, Percent, Readiness, Side, Sizing, Split};

use super::{stable, with_primary::WithPrimary};
use crate::{
    Awaited, DesiredHold, DesiredSize, DesiredStable, Observation, ReleaseEvent, Stage, WaitReason,
    draft::Draft,
    flow::{Next, Waiting},
    shared::{deletion, traffic},
};

pub(super) fn begin(draft: &mut Draft, from: &Stage) -> Next {
    if !draft.observation.hands_back {
        return Next::Go(Stage::Terminating);
    }
    // Traffic that has yet to leave the user's workload for the first time can stay there.
    let still_serves = matches!(from, Stage::Withdrawing { .. }) && from.is_initializing() && !draft.state.is_routed();
    match deletion::revision_to_hand_back(draft, from, draft.state.promoted.as_ref()) {
        Some(revision) if !still_serves && draft.latest() != Some(&revision) => {
            deletion::request_revert(draft, from, revision);
        }
        _ => deletion::warn_if_unpromoted(draft),
    }
    if still_serves {
        draft.state.set_split(Split::HandedBack);
    }
    deletion::begin_hand_back(draft, from)
}

pub(super) fn advance(strategy: &dyn WithPrimary, draft: &mut Draft, size: &mut u32) -> Result<(), Waiting> {
    *size = updated_size(draft, *size);
    let has_pods = draft.latest().is_some() && !draft.observation.candidate.has_no_pods;
    draft.pods_for_split.candidate = Some(if has_pods {
        draft.state.weight().of_rounded_up(*size)
    } else {
        0
    });
    revert_target(strategy, draft)?;
    if draft.latest().is_some() {
        bring_target_up(strategy, draft, *size)?;
    }
    draft.state.set_split(Split::HandedBack);
    traffic::await_drain(draft)?;
    // Given back any earlier, the target's autoscaler would shrink it for its half of the work.
    if primary_still_takes_work(strategy, draft) && draft.latest().is_some() {
        draft.desired.stable = DesiredStable::Gone;
        return Err(Waiting::default());
    }
    Ok(())
}

/// Whether the primary goes on working after the traffic is handed back, for as long as it exists.
fn primary_still_takes_work(strategy: &dyn WithPrimary, draft: &Draft) -> bool {
    strategy.moves_work_without_routes() && draft.observation.stable_exists()
}

fn traffic_is_handed_back(draft: &Draft) -> bool {
    draft.state.split() == Some(Split::HandedBack) && draft.state.is_routed()
}

fn updated_size(draft: &Draft, size: u32) -> u32 {
    let Observation { stable, candidate, .. } = draft.observation;
    match candidate.sizing {
        Sizing::Controller if candidate.capacity.size > 0 => candidate.capacity.size,
        // The primary's autoscaler may find more load than there was at first.
        Sizing::Scaled { .. } if !traffic_is_handed_back(draft) => size.max(stable.capacity.size),
        _ => size,
    }
}

/// If the target has a revision that never passed: takes its traffic away, stops its pods and writes its template.
fn revert_target(strategy: &dyn WithPrimary, draft: &mut Draft) -> Result<(), Waiting> {
    deletion::drop_overtaken_revert(draft);
    if draft.state.revert.is_none() {
        return Ok(());
    }
    let Observation { stable, candidate, .. } = draft.observation;
    if candidate.has_no_pods {
        return Err(deletion::write_template(draft));
    }
    let may_serve = draft.state.split() != Some(Split::AT_REST)
        || strategy.serves_in_place_of_primary(draft)
        || stable.capacity.ready == 0;
    if candidate.capacity.ready > 0 && may_serve {
        await_full_primary(strategy, draft)?;
        if stable.capacity.ready == 0 {
            // They are the last healthy pods, whatever they run.
            draft.state.revert = None;
            draft.emit(ReleaseEvent::HandingBackUnpromoted);
            return Ok(());
        }
    }
    if stable.capacity.ready > 0 {
        draft.state.set_split(Split::AT_REST);
        if candidate.capacity.size > 0 {
            traffic::await_drain(draft)?;
        }
    }
    // Pods read their config as they start, so a new template alone may not replace them.
    draft.desired.size = DesiredSize::Zero;
    draft.desired.hold = DesiredHold::Lift;
    if !candidate.capacity.is_empty() || matches!(candidate.hold, Hold::On(_)) {
        return Err(WaitReason::ScaleDown.into());
    }
    Err(deletion::write_template(draft))
}

/// Done once the primary can take all traffic, has missed its deadline for that, or is gone.
fn await_full_primary(strategy: &dyn WithPrimary, draft: &Draft) -> Result<(), Waiting> {
    if strategy.primary_can_carry(draft) == Percent::ALL {
        return traffic::await_endpoints(draft, Side::Stable);
    }
    if !draft.observation.stable_exists() {
        return Ok(());
    }
    draft.await_timer(stable::timer(strategy, draft), draft.observation.rules.deadline)
}

/// Scales the target up to `size`. Done once it is ready for all of the traffic.
fn bring_target_up(strategy: &dyn WithPrimary, draft: &mut Draft, size: u32) -> Result<(), Waiting> {
    draft.desired.size = DesiredSize::AtLeast(size);
    if has_nothing_to_wait_for(strategy, draft, size) {
        return Ok(());
    }
    let is_ready = target_is_ready(draft.observation, size);
    if pods_are_outdated(draft, is_ready) {
        return Err(replace_pods(strategy, draft));
    }
    if is_ready && !draft.observation.candidate.is_held_down {
        return traffic::await_endpoints(draft, Side::Candidate);
    }
    let is_short_of_pods = Percent::ratio(draft.observation.candidate.capacity.ready, size) < draft.state.weight();
    if draft.observation.has_the_only_ready_pods(Side::Stable)
        || (is_short_of_pods && strategy.primary_can_carry(draft) == Percent::ALL)
    {
        draft.state.set_split(Split::AT_REST);
    }
    Err(draft.timer(Awaited::Pods(Side::Candidate)).into())
}

fn has_nothing_to_wait_for(strategy: &dyn WithPrimary, draft: &Draft, size: u32) -> bool {
    let Observation { stable, candidate, .. } = draft.observation;
    let serves =
        traffic_is_handed_back(draft) && candidate.capacity.ready > 0 && !primary_still_takes_work(strategy, draft);
    let has_nothing_to_protect = stable.capacity.ready == 0 && candidate.capacity.size >= size;
    serves || has_nothing_to_protect || candidate.has_no_pods
}

/// A target that its owner has paused will never be updated, and counts as it is.
fn target_is_ready(observation: &Observation, size: u32) -> bool {
    let target = &observation.candidate;
    let is_settled = match target.capacity.readiness {
        Readiness::Updated => true,
        Readiness::Updating | Readiness::GaveUp(_) => target.hold == Hold::ByOwner,
        Readiness::GenerationNotObserved => false,
    };
    is_settled && target.capacity.ready >= size
}

/// Whether the target's pods are to be replaced before they get all traffic.
fn pods_are_outdated(draft: &Draft, is_ready: bool) -> bool {
    let target = &draft.observation.candidate;
    let has_no_traffic = draft.state.split() == Some(Split::AT_REST);
    let keeps_pool_label = is_ready && !has_no_traffic && has_given_up_on_primary(draft);
    if target.pooled && !keeps_pool_label {
        return true;
    }
    // Pods without traffic may have been told to stop by a write that is still in flight, and lifting their hold makes
    // that write conflict.
    matches!(&target.hold, Hold::On(revision) if has_no_traffic || Some(revision) != draft.latest())
}

/// The pool's label can only go once the primary takes all traffic, which must not block the deletion for ever.
fn has_given_up_on_primary(draft: &Draft) -> bool {
    let timer = draft.running_timer(Awaited::Pods(Side::Stable));
    let is_overdue = timer.is_some_and(|timer| draft.await_timer(timer, draft.observation.rules.deadline).is_ok());
    is_overdue || draft.state.split() == Some(Split::HandedBack)
}

/// Moves the traffic to the primary, and then lifts the target's hold, which replaces its pods.
fn replace_pods(strategy: &dyn WithPrimary, draft: &mut Draft) -> Waiting {
    if draft.observation.has_the_only_ready_pods(Side::Stable) || strategy.primary_can_carry(draft) == Percent::ALL {
        draft.state.set_split(Split::AT_REST);
    }
    if draft.state.split() != Some(Split::AT_REST) {
        let timer = stable::timer(strategy, draft);
        let deadline = draft.await_timer(timer, draft.observation.rules.deadline);
        return deadline.err().unwrap_or(timer.into());
    }
    let new_pods = Waiting::from(draft.timer(Awaited::Pods(Side::Candidate)));
    if draft.observation.has_the_only_ready_pods(Side::Candidate) {
        return new_pods;
    }
    // The primary may have lost pods since the split was chosen.
    let still_serves = draft.observation.candidate.capacity.ready > 0 && strategy.serves_in_place_of_primary(draft);
    if still_serves && let Err(waiting) = await_full_primary(strategy, draft) {
        return waiting;
    }
    if let Err(drain) = traffic::await_drain(draft) {
        return new_pods.or(drain);
    }
    draft.desired.hold = DesiredHold::Lift;
    new_pods
}

/// For a deletion that is ending. One that got there with no hand-back does not get one if that is asked for now: the
/// target may have a revision that has failed.
pub(super) fn has_handed_back(draft: &Draft) -> bool {
    let state = &draft.state;
    draft.observation.hands_back && (state.promoted.is_none() || state.split() == Some(Split::HandedBack))
}

/// After a hand-back, the primary stays while it may have the only ready pods. The target may have lost its own since
/// it took over, or be about to now that its hold is lifted.
pub(super) fn terminate(draft: &mut Draft) -> Result<(), Waiting> {
    let observation = draft.observation;
    if !has_handed_back(draft) {
        return Ok(());
    }
    draft.desired.size = DesiredSize::Free;
    let target = &observation.candidate.capacity;
    let may_have_no_pods = target.ready == 0 || target.readiness == Readiness::GenerationNotObserved;
    if observation.candidate_is_up() && may_have_no_pods && observation.stable.capacity.ready > 0 {
        return Err(draft.timer(Awaited::Pods(Side::Candidate)).into());
    }
    Ok(())
}
