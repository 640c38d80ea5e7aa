//! Taking a rotation from its start to its entry in the history.

use serin_api::Revision;

use super::{Checksums, Rotation, Trial, keeps_stable_at_promoted, time_after};
use crate::{DesiredStable, Ending, Outcome, ReleaseEvent, Run, Stage, builder::DecisionBuilder};

/// A history that cannot be written must not make the status grow without end.
const MAX_UNRECORDED_ROTATIONS: usize = 8;

impl DecisionBuilder<'_> {
    /// Updates what is stored of Secrets and rotations. Called before `stage` runs.
    pub fn update_secret_state(&mut self, stage: &mut Stage) {
        if self.observation.deleting {
            self.state.secrets.rotation = None;
            return;
        }
        self.advance_rotation(stage);
        self.count_recorded_rotation(stage);
        if let Some(trial) = &mut self.state.secrets.trial
            && !has_failed(stage)
        {
            trial.failed = None;
        }
        if let Some(changed) = self.changed_secrets() {
            self.state
                .secrets
                .refused
                .retain(|key, checksum| changed.get(key) == Some(checksum));
            self.update_trial(stage, &changed);
            self.schedule_rotation(stage, changed);
        } else if !self.may_rotate(stage) && !self.state.is_rotating() {
            self.state.secrets.rotation = None;
        }
    }

    /// Records which Secrets the user's template is tried with. A later change to them does not retry a failed
    /// template.
    fn update_trial(&mut self, stage: &Stage, changed: &Checksums) {
        let Some(digest) = self.digest_without_secrets() else {
            return;
        };
        let is_applied = self.latest() == self.state.applied.as_ref();
        let has_failed = has_failed(stage);
        let mut trial = self.trial_of(&digest).cloned();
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
        if self.latest() == self.state.promoted.as_ref() {
            trial = None;
        }
        self.state.secrets.trial = trial;
        if !self.changed_after_failure(changed).is_empty() {
            self.state.applied = self.latest().cloned();
        }
    }

    fn schedule_rotation(&mut self, stage: &Stage, changed: Checksums) {
        if self.state.is_rotating() {
            return;
        }
        let earlier = match self.state.secrets.rotation.take() {
            Some(Rotation::Due { secrets, at }) => Some((secrets, at)),
            _ => None,
        };
        if !self.may_rotate(stage) {
            return;
        }
        let Some((secrets, at)) = self.due_rotation(&changed, earlier) else {
            return;
        };
        self.state.secrets.rotation = if self.observation.now < at {
            Some(Rotation::Due { secrets, at })
        } else {
            self.emit(ReleaseEvent::Rotating(secrets.keys().cloned().collect()));
            self.promoted_with(&secrets).map(|revision| Rotation::Rolling {
                secrets,
                all_changed: changed,
                revision,
                since: None,
            })
        };
    }

    fn advance_rotation(&mut self, stage: &Stage) {
        let stable = &self.observation.stable;
        // A missing stable side is recreated from the promoted revision.
        if !keeps_stable_at_promoted(stage) || stable.fingerprint.is_none() {
            return self.end_rotation();
        }
        match self.state.rotation().cloned() {
            Some(Rotation::Rolling {
                secrets,
                all_changed,
                revision,
                since,
            }) => {
                let is_written = stable.revision.as_ref() == Some(&revision);
                if is_written && (self.stable_is_ready() || self.stable_is_idle()) {
                    // Keep `applied` equal to `promoted`. If the target is gone, nothing else would update it.
                    if matches!(stage, Stage::Resting { .. }) && self.state.applied == self.state.promoted {
                        self.state.applied = Some(revision.clone());
                    }
                    self.emit(ReleaseEvent::Rotated);
                    self.promote_rotation(revision);
                } else if self.changed_secrets().is_some_and(|changed| changed != all_changed) {
                    self.revert_rotation(revision, Outcome::Superseded);
                } else if is_written && self.is_overdue(since) && stable.capacity.ready >= stable.capacity.size {
                    // All of the old pods are still ready, so the old Secrets work and can be put back.
                    self.emit(ReleaseEvent::RotationFailed(secrets.keys().cloned().collect()));
                    self.state.secrets.refused.extend(secrets);
                    self.revert_rotation(revision, Outcome::Failed);
                } else {
                    let since = is_written.then(|| since.unwrap_or(self.observation.now));
                    self.state.secrets.rotation = Some(Rotation::Rolling {
                        secrets,
                        all_changed,
                        revision,
                        since,
                    });
                }
            }
            Some(Rotation::Due { .. } | Rotation::Reverting) | None => {}
        }
        if self.state.rotation() == Some(&Rotation::Reverting) && stable.revision == self.state.promoted {
            self.state.secrets.rotation = None;
            self.state.fingerprint = stable.fingerprint.clone();
        }
    }

    fn promote_rotation(&mut self, revision: Revision) {
        self.state.promote(&revision);
        self.state.called_off.take_if(|cancelled| *cancelled == revision);
        self.state.fingerprint = self.observation.stable.fingerprint.clone();
        self.state.secrets.rotation = None;
        self.request_history(revision, Outcome::Promoted);
    }

    fn revert_rotation(&mut self, revision: Revision, outcome: Outcome) {
        self.state.secrets.rotation = Some(Rotation::Reverting);
        self.state.called_off = Some(revision.clone());
        self.request_history(revision, outcome);
    }

    /// Ends a rotation, so that a run or a rebuild can start. If the stable side has its revision by then, that counts
    /// as promoted, ready or not.
    pub fn end_rotation(&mut self) {
        let Some(Rotation::Rolling { revision, .. }) = self.state.secrets.rotation.take() else {
            return;
        };
        if self.observation.stable.revision.as_ref() == Some(&revision) {
            self.promote_rotation(revision);
        } else {
            self.state.called_off = Some(revision.clone());
            self.request_history(revision, Outcome::Superseded);
        }
    }

    fn request_history(&mut self, revision: Revision, outcome: Outcome) {
        if self.state.secrets.unrecorded.len() < MAX_UNRECORDED_ROTATIONS {
            self.state.secrets.unrecorded.push((revision, outcome));
        }
    }

    /// Counts a rotation as a run once the history has it. If it promoted all that the user had applied, it also ends
    /// the release.
    fn count_recorded_rotation(&mut self, stage: &mut Stage) {
        let Some(entry) = self.state.unrecorded_entry(stage) else {
            return;
        };
        if self.observation.written_entry.as_ref() != Some(&entry) {
            return;
        }
        self.state.secrets.unrecorded.remove(0);
        self.state.runs = entry.run;
        let revision = Some(&entry.revision);
        let is_released = self.state.applied.as_ref() == revision && self.state.promoted.as_ref() == revision;
        if is_released && self.state.rotation_wait_reason().is_none() {
            self.queue_report(&Run::new(entry.run, entry.revision, self.state.size), true);
            self.emit(ReleaseEvent::Ended(Ending::Skipped));
            *stage = Stage::Resting {
                ending: Ending::Skipped,
                contested: false,
            };
        } else if let Stage::Queued { number, .. } = stage {
            self.state.runs = entry.run.wrapping_add(1);
            *number = self.state.runs;
        }
    }

    /// Adds what a rotation needs to the decision. Called after `stage` has run.
    pub fn request_rotation(&mut self, stage: &Stage) {
        if self.observation.deleting {
            return;
        }
        if let Some(entry) = self.state.unrecorded_entry(stage) {
            self.desired.history = Some(entry);
        }
        let windows = &self.observation.rules.windows;
        let now = self.observation.now;
        let mut wake = None;
        match (self.state.rotation().cloned(), self.state.promoted.clone()) {
            (Some(Rotation::Due { at, .. }), _) => {
                // Some routers fail every request while one side is empty, which is not the candidate's fault.
                if self.stable_is_down() {
                    self.check = None;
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
                self.desired.stable = DesiredStable::Rotate { revision, secrets };
                wake = since.map(|since| time_after(since, self.observation.rules.deadline));
            }
            (Some(Rotation::Reverting), Some(revision)) => {
                self.desired.stable = DesiredStable::Rotate {
                    revision,
                    secrets: Checksums::new(),
                };
            }
            _ if self
                .changed_secrets()
                .is_some_and(|changed| !self.changed_after_failure(&changed).is_empty()) =>
            {
                wake = self
                    .observation
                    .limits
                    .freeze_or_window_delay(windows, now)
                    .and_then(|delay| delay.recheck_at(windows, now));
            }
            _ => {}
        }
        if let Some(time) = wake.filter(|time| *time > now) {
            self.wake_at(time);
        }
    }
}

fn has_failed(stage: &Stage) -> bool {
    matches!(
        stage,
        Stage::Withdrawing {
            ending: Ending::Failed(_),
            ..
        } | Stage::Resting {
            ending: Ending::Failed(_),
            ..
        }
    )
}
