//! Taking a rotation from its start to its entry in the history.

use serin_api::{Revision, Side};

use super::{Checksums, Rotation, Trial, choice, keeps_stable_at_promoted};
use crate::{
    Awaited, DesiredStable, Ending, Outcome, ReleaseEvent, Run, Stage, TaskId, WaitReason,
    draft::{Draft, time_after},
    flow::Waiting,
    shared::runs,
};

/// A history that cannot be written must not make the status grow without end.
const MAX_UNRECORDED_ROTATIONS: usize = 8;

/// Done once no rotation is under way, and the history has those that have ended.
pub(crate) fn await_end(draft: &Draft) -> Result<(), Waiting> {
    if draft.state.is_rotating() {
        return Err(draft.timer(Awaited::Pods(Side::Stable)).into());
    }
    if !draft.state.secrets.unrecorded.is_empty() {
        return Err(WaitReason::History.into());
    }
    Ok(())
}

/// The same for a run of `revision`. A `Rolling` rotation delays only its own revision.
pub(crate) fn await_end_for(draft: &Draft, revision: &Revision) -> Result<(), Waiting> {
    let rolls_another =
        matches!(draft.state.rotation(), Some(Rotation::Rolling { revision: ours, .. }) if ours != revision);
    if rolls_another && draft.state.secrets.unrecorded.is_empty() {
        return Ok(());
    }
    await_end(draft)
}

/// Updates what is stored of Secrets and rotations. Called before `stage` runs.
pub(crate) fn update(draft: &mut Draft, stage: &mut Stage) {
    if draft.observation.deleting {
        draft.state.secrets.rotation = None;
        return;
    }
    advance(draft, stage);
    count_recorded(draft, stage);
    if let Some(trial) = &mut draft.state.secrets.trial
        && !stage.has_failed()
    {
        trial.failed = None;
    }
    if let Some(changed) = choice::observed_changes(draft) {
        update_trial(draft, stage, &changed);
    }
    if let Some(changed) = choice::changed_secrets(draft) {
        // A later change to its Secrets does not retry a failed template.
        let has_template = choice::digest_without_secrets(draft).is_some();
        if has_template && !choice::changed_after_failure(draft, &changed).is_empty() {
            draft.state.applied = draft.latest().cloned();
        }
        draft
            .state
            .secrets
            .refused
            .retain(|key, checksum| changed.get(key) == Some(checksum));
        schedule(draft, stage, changed);
    } else if !choice::may_rotate(draft, stage) && !draft.state.is_rotating() {
        draft.state.secrets.rotation = None;
    }
}

/// Records which Secrets the user's template is tried with.
fn update_trial(draft: &mut Draft, stage: &Stage, changed: &Checksums) {
    let Some(digest) = choice::digest_without_secrets(draft) else {
        return;
    };
    let is_applied = draft.latest() == draft.state.applied.as_ref();
    let has_failed = stage.has_failed();
    let mut trial = choice::trial_of(draft, &digest).cloned();
    if is_applied && (has_failed || matches!(stage, Stage::Analysing { .. })) {
        trial.get_or_insert(Trial {
            template: digest,
            first_analysed_with: changed.clone(),
            failed: None,
        });
    }
    if let Some(trial) = &mut trial
        && has_failed
        && is_applied
    {
        trial.failed.get_or_insert(changed.clone());
    }
    if draft.latest() == draft.state.promoted.as_ref() {
        trial = None;
    }
    draft.state.secrets.trial = trial;
}

fn schedule(draft: &mut Draft, stage: &Stage, changed: Checksums) {
    if draft.state.is_rotating() {
        return;
    }
    let earlier = match draft.state.secrets.rotation.take() {
        Some(Rotation::Due { secrets, at }) => Some((secrets, at)),
        _ => None,
    };
    if !choice::may_rotate(draft, stage) {
        return;
    }
    let Some((secrets, at)) = choice::due_rotation(draft, stage, &changed, earlier) else {
        return;
    };
    draft.state.secrets.rotation = if draft.observation.now < at {
        Some(Rotation::Due { secrets, at })
    } else {
        // It may only seem to be down.
        draft.rest_on(Side::Stable);
        draft.emit(ReleaseEvent::Rotating(secrets.keys().cloned().collect()));
        choice::promoted_with(draft, &secrets).map(|revision| Rotation::Rolling {
            secrets,
            all_changed: changed,
            revision,
            since: None,
        })
    };
}

fn advance(draft: &mut Draft, stage: &Stage) {
    let stable = &draft.observation.stable;
    // A missing stable side is recreated from the promoted revision.
    if !keeps_stable_at_promoted(stage) || !draft.observation.stable_exists() {
        return end(draft);
    }
    match draft.state.rotation().cloned() {
        Some(Rotation::Rolling {
            secrets,
            all_changed,
            revision,
            since,
        }) => {
            let is_written = stable.revision.as_ref() == Some(&revision);
            if is_written && (draft.observation.stable_is_ready() || draft.observation.stable_is_idle()) {
                // Keep `applied` equal to `promoted`. If the target is gone, nothing else would update it.
                if matches!(stage, Stage::Resting { .. }) && draft.state.applied == draft.state.promoted {
                    draft.state.applied = Some(revision.clone());
                }
                draft.emit(ReleaseEvent::Rotated);
                promote(draft, revision);
            } else if choice::changed_secrets(draft).is_some_and(|changed| changed != all_changed) {
                revert(draft, revision, Outcome::Superseded);
            } else if is_written && choice::is_overdue(draft, since) && stable.capacity.ready >= stable.capacity.size {
                // All of the old pods are still ready, so the old Secrets work and can be put back.
                draft.emit(ReleaseEvent::RotationFailed(secrets.keys().cloned().collect()));
                draft.state.secrets.refused.extend(secrets);
                revert(draft, revision, Outcome::Failed);
            } else {
                let since = is_written.then(|| since.unwrap_or(draft.observation.now));
                draft.state.secrets.rotation = Some(Rotation::Rolling {
                    secrets,
                    all_changed,
                    revision,
                    since,
                });
            }
        }
        Some(Rotation::Due { .. } | Rotation::Reverting) | None => {}
    }
    if draft.state.rotation() == Some(&Rotation::Reverting) && stable.revision == draft.state.promoted {
        draft.state.secrets.rotation = None;
        draft.state.fingerprint = stable.fingerprint.clone();
    }
}

fn promote(draft: &mut Draft, revision: Revision) {
    draft.state.promote(&revision);
    draft.state.called_off.take_if(|cancelled| *cancelled == revision);
    draft.state.fingerprint = draft.observation.stable.fingerprint.clone();
    draft.state.secrets.rotation = None;
    request_history(draft, revision, Outcome::Promoted);
}

fn revert(draft: &mut Draft, revision: Revision, outcome: Outcome) {
    draft.state.secrets.rotation = Some(Rotation::Reverting);
    draft.state.called_off = Some(revision.clone());
    request_history(draft, revision, outcome);
}

/// Ends a rotation, so that a run or a rebuild can start. If the stable side has its revision by then, that counts
/// as promoted, ready or not.
pub(crate) fn end(draft: &mut Draft) {
    let Some(Rotation::Rolling { revision, .. }) = draft.state.secrets.rotation.take() else {
        return;
    };
    if draft.observation.stable.revision.as_ref() == Some(&revision) {
        promote(draft, revision);
    } else {
        draft.state.called_off = Some(revision.clone());
        request_history(draft, revision, Outcome::Superseded);
    }
}

fn request_history(draft: &mut Draft, revision: Revision, outcome: Outcome) {
    if draft.state.secrets.unrecorded.len() < MAX_UNRECORDED_ROTATIONS {
        draft.state.secrets.unrecorded.push((revision, outcome));
    }
}

/// Counts a rotation as a run once the history has it. If it promoted all that the user had applied, it also ends
/// the release.
fn count_recorded(draft: &mut Draft, stage: &mut Stage) {
    let Some(entry) = draft.state.unrecorded_entry(stage) else {
        return;
    };
    if draft.observation.written_entry.as_ref() != Some(&entry) {
        return;
    }
    draft.state.secrets.unrecorded.remove(0);
    draft.state.runs = entry.run;
    let revision = Some(&entry.revision);
    let is_released = draft.state.applied.as_ref() == revision && draft.state.promoted.as_ref() == revision;
    if is_released && await_end(draft).is_ok() {
        runs::queue_report(draft, &Run::new(entry.run, entry.revision, draft.state.size), true);
        draft.emit(ReleaseEvent::Ended(Ending::Skipped));
        *stage = Stage::resting(Ending::Skipped);
    } else if let Stage::Queued(queued) = stage {
        draft.state.runs = entry.run.wrapping_add(1);
        queued.number = draft.state.runs;
    }
}

/// Adds what a rotation needs to the decision. Called after `stage` has run.
pub(crate) fn request(draft: &mut Draft, stage: &Stage) {
    if draft.observation.deleting {
        return;
    }
    // An outcome has its copies of config deleted, which those that the stable side still mounts would escape.
    let is_reverting = draft.state.rotation() == Some(&Rotation::Reverting);
    if !is_reverting && let Some(entry) = draft.state.unrecorded_entry(stage) {
        draft.desired.history = Some(entry);
    }
    let windows = &draft.observation.rules.windows;
    let now = draft.observation.now;
    let mut wake = None;
    match (draft.state.rotation().cloned(), draft.state.promoted.clone()) {
        (Some(Rotation::Due { at, .. }), _) => {
            // Some routers fail every request while one side is empty, which is not the candidate's fault.
            if choice::stable_is_down(draft) {
                draft.tasks.retain(|task| !matches!(task, TaskId::Check(_)));
            }
            wake = Some(at);
        }
        (
            Some(Rotation::Rolling {
                secrets,
                revision,
                since,
                ..
            }),
            _,
        ) => {
            draft.desired.stable = DesiredStable::Rotate { revision, secrets };
            wake = since.map(|since| time_after(since, draft.observation.rules.deadline));
        }
        (Some(Rotation::Reverting), Some(revision)) => {
            draft.desired.stable = DesiredStable::Rotate {
                revision,
                secrets: Checksums::new(),
            };
        }
        _ if choice::changed_secrets(draft)
            .is_some_and(|changed| !choice::changed_after_failure(draft, &changed).is_empty()) =>
        {
            wake = draft
                .observation
                .freeze_or_window_delay()
                .and_then(|delay| delay.recheck_at(windows, now));
        }
        _ => {}
    }
    if let Some(time) = wake.filter(|time| *time > now) {
        draft.wake_at(time);
    }
}
