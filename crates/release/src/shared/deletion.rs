//! The first part of a hand-back: the user's workload gets the promoted revision in place of one that never passed.

use serin_api::Revision;

use super::sizing;
use crate::{
    Cause, Checksums, Ending, ReleaseEvent, Revert, Stage, WaitReason,
    draft::Draft,
    flow::{Next, Waiting},
};

/// The revision that the user's workload should have after a deletion that begins in stage `from`, or `None` to leave
/// it as it is. `served` is what the stable side runs between releases.
pub(crate) fn revision_to_hand_back(draft: &Draft, from: &Stage, served: Option<&Revision>) -> Option<Revision> {
    let latest = draft.latest()?;
    match from {
        Stage::Unseen | Stage::Adopting { .. } => None,
        // It has passed, and its pods may be the only healthy ones.
        Stage::Promoting { run } | Stage::Stalled { run, .. } if run.revision == *latest => None,
        Stage::Promoting { run } if draft.observation.stable_is_at(&run.revision) => Some(run.revision.clone()),
        _ => served.cloned(),
    }
}

/// Records that `revision` is to replace the user's template.
pub(crate) fn request_revert(draft: &mut Draft, from: &Stage, revision: Revision) {
    let Some(template) = &draft.observation.candidate.template else {
        return;
    };
    let failed_secrets = match draft.state.tried_secrets() {
        Some(secrets) if is_rejected(from) && draft.state.is_current() => secrets.clone(),
        _ => Checksums::new(),
    };
    draft.emit(ReleaseEvent::Reverting(revision.clone()));
    draft.state.revert = Some(Revert {
        revision,
        replaces: template.digest.clone(),
        failed_secrets,
    });
}

fn is_rejected(stage: &Stage) -> bool {
    match stage {
        Stage::Withdrawing {
            ending: Ending::Failed(cause),
            ..
        } => *cause != Cause::Bypassed,
        Stage::Resting { ending, .. } => matches!(ending, Ending::Failed(_)),
        Stage::Stalled { .. } => true,
        _ => false,
    }
}

/// For a deletion that leaves the user's template as it is.
pub(crate) fn warn_if_unpromoted(draft: &mut Draft) {
    if draft.latest().is_some() && draft.latest() != draft.state.promoted.as_ref() {
        draft.emit(ReleaseEvent::HandingBackUnpromoted);
    }
}

pub(crate) fn begin_hand_back(draft: &mut Draft, from: &Stage) -> Next {
    if let Stage::Promoting { run } | Stage::Stalled { run, .. } | Stage::Restoring { run, .. } = from {
        draft.state.called_off = Some(run.revision.clone());
    }
    let reserved = draft.desired.reserve.saturating_add(draft.desired.moved_replicas);
    Next::Go(Stage::HandingBack {
        size: sizing::full_size(draft, None).max(reserved),
    })
}

/// An edit that the user makes after the deletion is kept.
pub(crate) fn drop_overtaken_revert(draft: &mut Draft) {
    let template = draft.observation.candidate.template.as_ref();
    let digest = template.map(|template| &template.digest);
    draft.state.revert.take_if(|revert| digest != Some(&revert.replaces));
}

/// Asks for the revert to be carried out.
pub(crate) fn write_template(draft: &mut Draft) -> Waiting {
    draft.desired.reverts = true;
    WaitReason::Revert.into()
}
