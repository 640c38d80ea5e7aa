//! Between releases, and before one begins.

use serin_api::{Hold, Readiness, Revision, Side, Sizing};

use super::withdraw::withdraw;
use crate::{
    Announcement, Ending, Gate, GateId, HoldWish, Obstacle, Run, SizeWish, Stage,
    pass::{Next, Pass},
};

pub(super) fn resting(pass: &mut Pass, ending: Ending, contested: bool) -> Next {
    (pass.world.size, pass.world.hold) = (SizeWish::Idle, HoldWish::Release);
    note_other_peoples_changes(pass);
    let Some(latest) = pass.latest().cloned() else {
        return Next::Stay(Stage::Resting { ending, contested });
    };
    if Some(&latest) != pass.state.applied.as_ref() {
        return take_up(pass, latest, None, Some(ending));
    }
    // Scaling it down again would start a write loop with whoever applies the replica count.
    let scaled_up = pass.candidate_is_up();
    if scaled_up && !contested {
        pass.announce(Announcement::ReplicasContested);
    }
    Next::Stay(Stage::Resting { ending, contested: contested || scaled_up })
}

/// Queues a run for `revision`, unless the stable side has it already.
pub(super) fn take_up(pass: &mut Pass, revision: Revision, size: Option<u32>, last: Option<Ending>) -> Next {
    if Some(&revision) != pass.state.promoted.as_ref() {
        return Next::Go(Stage::Queued { number: pass.take_up(&revision), revision, size });
    }
    pass.state.applied = Some(revision);
    if last != Some(Ending::Reverted) {
        pass.announce(Announcement::Ended(Ending::Reverted));
    }
    Next::Go(Stage::Resting { ending: Ending::Reverted, contested: false })
}

/// A restart, a policy engine or an emergency may change the stable side. That is reported, and stands.
fn note_other_peoples_changes(pass: &mut Pass) {
    let stable = &pass.seen.stable;
    if stable.fingerprint.is_none() {
        return;
    }
    if stable.fingerprint != pass.state.fingerprint {
        pass.state.fingerprint = stable.fingerprint.clone();
        pass.announce(Announcement::StableEdited);
    }
    // A size that follows the load or the nodes is nobody's edit, and would cost a status write each time.
    if stable.capacity.size != pass.state.size && pass.seen.candidate.sizing == Sizing::Replicas {
        pass.announce(Announcement::StableScaled(pass.state.size, stable.capacity.size));
        pass.state.size = stable.capacity.size;
    }
    // `kubectl rollout undo` brings an earlier revision back.
    if stable.revision.is_some() {
        pass.state.promoted = stable.revision.clone();
    }
}

pub(super) fn queued(pass: &mut Pass, number: u32, revision: Revision, size: Option<u32>) -> Next {
    if let Some(latest) = pass.latest().filter(|latest| **latest != revision) {
        return take_up(pass, latest.clone(), size, None);
    }
    if let Some(cause) = pass.aborted(number) {
        return withdraw(pass, Run::new(number, revision, pass.full_size(size)), Ending::Failed(cause));
    }
    pass.world.size = SizeWish::Idle;
    let size = Some(pass.seen.candidate.capacity.size).filter(|size| *size > 0).or(size);
    if !may_start(pass, number) || !stop_pods_with_old_config(pass) {
        return Next::Stay(Stage::Queued { number, revision, size });
    }
    pass.state.config = pass.config();
    pass.announce(Announcement::ScalingUp);
    Next::Go(Stage::Starting { run: Run::new(number, revision, pass.full_size(size)) })
}

/// Pods read their config when they start, so any that outlived a change to it cannot be analysed.
fn has_pods_with_old_config(pass: &Pass) -> bool {
    let capacity = &pass.seen.candidate.capacity;
    let empty = capacity.size == 0 && capacity.running == 0 && capacity.readiness != Readiness::Unobserved;
    !empty && pass.config().is_some() && pass.config() != pass.state.config
}

/// Says whether none is left.
fn stop_pods_with_old_config(pass: &mut Pass) -> bool {
    if !has_pods_with_old_config(pass) {
        return true;
    }
    if pass.drained() {
        pass.world.size = SizeWish::Zero;
    }
    pass.wait(Obstacle::ScaleDown);
    false
}

/// An analysis needs the stable side to measure beside, and the last healthy pods need it before they are stopped.
fn needs_stable(pass: &Pass) -> bool {
    let last_copy = pass.seen.stable.capacity.ready == 0 && pass.seen.candidate.capacity.ready > 0;
    !pass.seen.rules.skip_analysis || (last_copy && has_pods_with_old_config(pass))
}

fn may_start(pass: &mut Pass, run: u32) -> bool {
    let obstacle = if pass.latest().is_none() {
        Obstacle::Target
    } else if pass.seen.invalid {
        Obstacle::Spec
    } else if let Some(missing) = &pass.seen.candidate.lacks {
        Obstacle::Missing(missing.clone())
    } else if pass.seen.candidate.hold == Hold::ByOwner {
        Obstacle::OwnersPause
    } else if needs_stable(pass) && !pass.stable_is_fit() && !pass.stable_is_idle() {
        Obstacle::Pods(Side::Stable)
    } else {
        // Pods are stopped only once the gate has opened.
        return pass.was_waiting(&Obstacle::ScaleDown) || pass.passes(GateId { run, step: 0, gate: Gate::Start });
    };
    if obstacle == Obstacle::Pods(Side::Stable) && !pass.was_waiting(&obstacle) {
        pass.announce(Announcement::StableNotReady);
    }
    pass.wait(obstacle);
    false
}
