//! What the StatefulSet's own controller has done.

use serin_api::{Readiness, Side};

use crate::{Cause, Ending, ReleaseEvent, Run, Stage, draft::Draft, flow::Next, shared::runs};

/// Whether its pods run several revisions, in an update that serin did not start. A hold would roll some of them back.
pub(super) fn is_in_its_own_update(draft: &Draft) -> bool {
    let candidate = &draft.observation.candidate;
    let is_mixed = candidate.capacity.running > 0 || candidate.capacity.readiness == Readiness::GenerationNotObserved;
    let has_begun = candidate.capacity.size > 0 && draft.latest() != draft.observation.stable.revision.as_ref();
    !candidate.is_sized_by_serin && (is_mixed || has_begun)
}

/// If the controller's current revision is no longer the promoted one, takes it as promoted, whoever caused the update.
pub(super) fn accept_new_current_revision(draft: &mut Draft, stage: &Stage) -> Option<Next> {
    let set = &draft.observation.stable;
    let current = set.revision.clone()?;
    if draft.state.promoted.as_ref() == Some(&current) {
        return None;
    }
    // A status moves with no new generation, so a new leader may have one from before the promotion.
    draft.rest_on(Side::Stable);
    let had_passed = matches!(stage, Stage::Promoting { run } if run.revision == current)
        || draft.state.called_off.as_ref() == Some(&current);
    let is_resting = matches!(stage, Stage::Resting { .. });
    let had_nothing_to_release = is_resting && draft.state.applied == draft.state.promoted;
    let promoted = Run::new(draft.state.runs, current.clone(), set.capacity.size);
    runs::accept_stable(draft, &promoted);
    if stage.is_initializing() {
        draft.state.applied = Some(current);
        return Some(Next::Go(Stage::withdrawing(promoted, Ending::Initialized)));
    }

    let is_bypass = !had_passed && !draft.observation.rules.skip_analysis;
    let ending = if is_bypass {
        Ending::Failed(Cause::Bypassed)
    } else {
        runs::ending_of_promotion(draft)
    };
    let is_latest = draft.latest() == Some(&current);
    if let Some(run) = stage.run()
        && (run.revision == current || (is_bypass && is_latest))
    {
        return Some(runs::withdraw(draft, run.clone(), ending));
    }
    // The run that was called off has reported its failure already.
    if had_passed && is_resting && is_latest {
        let run = Run::new(runs::begin(draft, &current), current, set.capacity.size);
        return Some(runs::withdraw(draft, run, ending));
    }
    if is_bypass {
        draft.emit(ReleaseEvent::Withdrawing(ending.clone()));
    }
    if stage.run().is_none() && is_latest {
        draft.state.applied = Some(current);
        return Some(Next::Go(Stage::resting(ending)));
    }
    // The template that was promoted until now is no longer what the pods run.
    if had_nothing_to_release {
        draft.state.applied = Some(current);
    }
    Some(Next::Go(stage.clone()))
}
