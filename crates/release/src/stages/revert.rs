//! The first part of a hand-back: the user's workload gets the promoted revision in place of one that never passed.

use serin_api::{Hold, Percent, Readiness, Side, Sizing, Split, TrafficMode, resources::Phase};

use crate::{
    Cause, DesiredHold, DesiredSize, Ending, ReleaseEvent, Revert, Stage, State, WaitReason, builder::DecisionBuilder,
};

/// Records what a deletion that begins in stage `from` must put back, and returns whether there is anything.
pub(super) fn prepare(builder: &mut DecisionBuilder, from: &Stage) -> bool {
    let (Some(template), Some(latest)) = (&builder.observation.candidate.template, builder.latest().cloned()) else {
        return false;
    };
    let stable = builder.observation.stable.revision.as_ref();
    let in_place = builder.traffic_mode() == TrafficMode::StatefulSet;
    let wanted = match from {
        Stage::Unseen | Stage::Adopting { .. } => None,
        // It has passed, and its pods may be the only healthy ones.
        Stage::Promoting { run } | Stage::Stalled { run, .. } if run.revision == latest => None,
        Stage::Promoting { run } if stable == Some(&run.revision) => stable,
        _ if in_place => stable,
        _ => builder.state.promoted.as_ref(),
    };
    let Some(revision) = wanted.cloned() else { return false };
    if revision == latest {
        // Pods of a revision that has been withdrawn may still have to be put back.
        return in_place && builder.observation.candidate.capacity.running > 0;
    }
    let is_rejected = matches!(from, Stage::Withdrawing { ending: Ending::Failed(cause), .. } if *cause != Cause::Bypassed)
        || State {
            stage: from.clone(),
            ..State::default()
        }
        .phase()
            == Phase::Failed;
    let has_failed = is_rejected && builder.state.is_current();
    let failed_secrets = if has_failed {
        builder.state.tried_secrets().cloned().unwrap_or_default()
    } else {
        Default::default()
    };
    builder.emit(ReleaseEvent::Reverting(revision.clone()));
    builder.state.revert = Some(Revert {
        revision,
        replaces: template.digest.clone(),
        failed_secrets,
    });
    true
}

/// Whether the template has yet to be written. An edit that the user makes after the deletion is kept.
fn is_pending(builder: &mut DecisionBuilder) -> bool {
    let digest = builder
        .observation
        .candidate
        .template
        .as_ref()
        .map(|template| &template.digest);
    builder.state.revert.take_if(|revert| digest != Some(&revert.replaces));
    builder.state.revert.is_some()
}

fn write_template(builder: &mut DecisionBuilder) {
    builder.desired.reverts = true;
    builder.wait(WaitReason::Revert);
}

/// Takes the traffic from the user's workload, stops its pods and writes its template. Returns whether that is done.
pub(super) fn advance(builder: &mut DecisionBuilder) -> bool {
    if !is_pending(builder) {
        return true;
    }
    let (candidate, stable) = (&builder.observation.candidate, &builder.observation.stable);
    if candidate.sizing == Sizing::Service {
        write_template(builder);
        return false;
    }
    let serves = builder.state.split() != Some(Split::AT_REST)
        || builder.candidate_replaces_stable_pods()
        || stable.capacity.ready == 0;
    if candidate.capacity.ready > 0 && serves {
        if builder.stable_can_carry() < Percent::ALL {
            let since = builder.wait(WaitReason::Pods(Side::Stable));
            if stable.fingerprint.is_some() && !builder.elapsed(since, builder.observation.rules.deadline) {
                return false;
            }
            builder.state.wait = None;
        } else if !builder.endpoints_have_propagated(Side::Stable) {
            return false;
        }
        if stable.capacity.ready == 0 {
            // They are the last healthy pods, whatever they run.
            builder.state.revert = None;
            builder.emit(ReleaseEvent::HandingBackUnpromoted);
            return true;
        }
    }
    if stable.capacity.ready > 0 {
        builder.route(Split::AT_REST);
        if candidate.capacity.size > 0 && !builder.drained() {
            return false;
        }
    }
    // Pods read their config as they start, so a new template alone may not replace them.
    builder.desired.size = DesiredSize::Zero;
    builder.desired.hold = DesiredHold::Lift;
    if candidate.capacity.is_empty() && !matches!(candidate.hold, Hold::On(_)) {
        write_template(builder);
    } else {
        builder.wait(WaitReason::ScaleDown);
    }
    false
}

/// The same for a workload that is updated in place, which stays held until its pods are back on the promoted revision.
pub(super) fn advance_in_place(builder: &mut DecisionBuilder) -> bool {
    builder.route(Split::AT_REST);
    builder.desired.size = DesiredSize::Zero;
    if is_pending(builder) {
        write_template(builder);
        return false;
    }
    let capacity = &builder.observation.candidate.capacity;
    if builder.latest().is_none() || (capacity.running == 0 && capacity.readiness != Readiness::GenerationNotObserved) {
        return true;
    }
    // What is left after that is for its own controller to replace.
    let since = builder.wait(WaitReason::Return);
    builder.elapsed(since, builder.observation.rules.deadline)
}
