//! Between releases, and before one begins.

use serin_api::{Hold, Revision, Side};

use crate::{
    Announcement, Ending, Gate, GateId, HoldWish, Obstacle, Run, Stage,
    pass::{Next, Pass},
};

pub(super) fn resting(pass: &mut Pass, ending: Ending, contested: bool) -> Next {
    pass.world.hold = HoldWish::Release;
    note_other_peoples_changes(pass);
    let Some(latest) = pass.latest().cloned() else {
        return Next::Stay(Stage::Resting { ending, contested });
    };
    if Some(&latest) != pass.state.applied.as_ref() {
        return take_up(pass, latest, None, Some(ending));
    }
    // Scaling it down again would start a write loop with whoever applies the replica count.
    let scaled_up = pass.seen.candidate.capacity.size > 0;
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
    if stable.capacity.size != pass.state.size {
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
    if !may_start(pass, number) {
        return Next::Stay(Stage::Queued { number, revision, size });
    }
    let sizes = [pass.seen.candidate.capacity.size, size.unwrap_or(0), pass.seen.stable.capacity.size, pass.state.size];
    let size = sizes.into_iter().find(|size| *size > 0).unwrap_or(1);
    pass.announce(Announcement::ScalingUp);
    Next::Go(Stage::Starting { run: Run::new(number, revision, size) })
}

fn may_start(pass: &mut Pass, run: u32) -> bool {
    let obstacle = if pass.latest().is_none() {
        Obstacle::Target
    } else if pass.seen.invalid {
        Obstacle::Spec
    } else if pass.seen.candidate.hold == Hold::ByOwner {
        Obstacle::OwnersPause
    } else if !pass.seen.rules.skip_analysis && !pass.stable_is_fit() {
        Obstacle::Pods(Side::Stable)
    } else {
        return pass.passes(GateId { run, step: 0, gate: Gate::Start });
    };
    if obstacle == Obstacle::Pods(Side::Stable) && !pass.was_waiting(&obstacle) {
        pass.announce(Announcement::StableNotReady);
    }
    pass.wait(obstacle);
    false
}
