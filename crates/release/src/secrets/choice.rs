//! Which Secrets may reach the stable side without a release, and when. Nothing here changes the decision.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{Percent, Revision};

use super::{Checksums, Rotation, SecretChanges, Trial, difference, keeps_stable_at_promoted, time_after};
use crate::{Stage, builder::DecisionBuilder};

/// A rotation is delayed by the analysis interval, clamped to these bounds. That leaves time for a pod that is only
/// restarting to become ready, and for a template that is applied just after its Secret to arrive.
const MIN_ROTATION_DELAY: Duration = Duration::from_secs(5);
const MAX_ROTATION_DELAY: Duration = Duration::from_secs(60);

impl DecisionBuilder<'_> {
    /// Whether a release may go on beside a stable side that is short of pods, since its new Secrets may fix that.
    pub fn secrets_may_fix_stable(&self) -> bool {
        let is_left_to_rotation = match self.state.rotation() {
            Some(Rotation::Rolling { since, .. }) => !self.is_overdue(*since),
            Some(Rotation::Reverting) => true,
            Some(Rotation::Due { .. }) | None => false,
        };
        let has_changes = self.changed_secrets().is_some_and(|changed| !changed.is_empty());
        has_changes && !is_left_to_rotation && self.observation.stable.capacity.ready > 0
    }

    /// Whether the failed template is not to be tried again, since nothing but its Secrets has changed.
    pub fn stays_failed(&self) -> bool {
        let template_has_failed = self
            .digest_without_secrets()
            .is_some_and(|digest| self.trial_of(&digest).is_some_and(|it| it.failed.is_some()));
        template_has_failed && (self.latest() == self.state.applied.as_ref() || self.changed_secrets().is_none())
    }

    /// Those of the promoted revision's Secrets that have changed, if that is known.
    pub(super) fn changed_secrets(&self) -> Option<Checksums> {
        match &self.observation.secrets.as_ref()?.changes {
            _ if self.observation.invalid => None,
            SecretChanges::None => Some(Checksums::new()),
            SecretChanges::Since { revision, changed, .. } if Some(revision) == self.state.promoted.as_ref() => {
                Some(changed.clone())
            }
            SecretChanges::Since { .. } | SecretChanges::Unknown => None,
        }
    }

    /// The digest of the user's template and config, leaving out the Secrets that the promoted revision has copies of.
    pub(super) fn digest_without_secrets(&self) -> Option<Revision> {
        Some(
            self.users_template()?
                .with(&self.observation.secrets.as_ref()?.other_config),
        )
    }

    fn users_template(&self) -> Option<&Revision> {
        self.latest()
            .and(self.state.observed_revision.as_ref())
            .map(|observed| observed.template())
    }

    pub(super) fn trial_of(&self, digest: &Revision) -> Option<&Trial> {
        self.state
            .secrets
            .trial
            .as_ref()
            .filter(|trial| trial.template == *digest)
    }

    /// The promoted revision with `secrets` in place of its own.
    pub(super) fn promoted_with(&self, secrets: &Checksums) -> Option<Revision> {
        let SecretChanges::Since {
            revision,
            template,
            config,
            ..
        } = &self.observation.secrets.as_ref()?.changes
        else {
            return None;
        };
        // New server defaults may have changed the saved template's digest, but not its revision.
        let users_template = self
            .users_template()
            .filter(|users| users.with_config(config) == *revision);
        let config = Checksums::from_iter(config.clone().into_iter().chain(secrets.clone()));
        Some(users_template.unwrap_or(template).with_config(&config))
    }

    /// Whether the user has applied nothing new but `secrets`.
    fn is_latest_with(&self, secrets: &Checksums) -> bool {
        self.latest().is_some() && self.promoted_with(secrets).as_ref() == self.latest()
    }

    /// The Secrets that have changed since the user's template failed. Empty if the user has applied nothing else that
    /// is new, since an ordinary release can then promote them.
    pub(super) fn changed_after_failure(&self, changed: &Checksums) -> Checksums {
        let later = self
            .state
            .failed_secrets()
            .map(|failed| difference(changed, failed))
            .unwrap_or_default();
        if self.is_latest_with(&later) {
            Checksums::new()
        } else {
            later
        }
    }

    pub(super) fn stable_is_down(&self) -> bool {
        let capacity = &self.observation.stable.capacity;
        capacity.size > 0 && capacity.ready == 0
    }

    pub(super) fn is_overdue(&self, since: Option<Timestamp>) -> bool {
        since.is_some_and(|since| time_after(since, self.observation.rules.deadline) <= self.observation.now)
    }

    /// Whether a rotation may begin in `stage`. Elsewhere the stable side is getting a revision, or is about to.
    pub(super) fn may_rotate(&self, stage: &Stage) -> bool {
        let has_promoted = self.state.promoted.is_some() && self.observation.stable.revision == self.state.promoted;
        has_promoted
            && match stage {
                Stage::Starting { .. } | Stage::Analysing { .. } => {
                    !self.skips_analysis() && self.observation.rules.stable_ready > Percent::NONE
                }
                stage => keeps_stable_at_promoted(stage),
            }
    }

    fn rotation_delay(&self) -> Duration {
        self.observation
            .rules
            .interval
            .clamp(MIN_ROTATION_DELAY, MAX_ROTATION_DELAY)
    }

    /// The changed Secrets that have not failed, and that must reach the stable side soon.
    fn untried_secrets(&self, changed: &Checksums) -> Checksums {
        let is_frozen_or_outside_window = self
            .observation
            .limits
            .freeze_or_window_delay(&self.observation.rules.windows, self.observation.now)
            .is_some();
        let wanted = match self.state.failed_secrets() {
            Some(failed) if self.stable_is_down() => difference(changed, failed),
            None if self.stable_is_down() => changed.clone(),
            Some(_) if !is_frozen_or_outside_window => self.changed_after_failure(changed),
            Some(_) | None => Checksums::new(),
        };
        difference(&wanted, &self.state.secrets.refused)
    }

    /// The Secrets to try when the stable side stays down. Those that came with a failed template are left out.
    fn secrets_for_long_outage(&self, changed: &Checksums) -> Checksums {
        // With no target, use the revision of the last run.
        let users = self.latest().or(self.state.applied.as_ref());
        let only_secrets_changed = users.is_some() && self.promoted_with(changed).as_ref() == users;
        match &self.state.secrets.trial {
            _ if !self.stable_is_down() => Checksums::new(),
            Some(Trial {
                first_analysed_with,
                failed: Some(_),
                ..
            }) if !only_secrets_changed => difference(changed, first_analysed_with),
            _ => changed.clone(),
        }
    }

    /// Which Secrets to rotate and when, if any. `earlier` is the rotation that was already scheduled.
    pub(super) fn due_rotation(
        &self,
        changed: &Checksums,
        earlier: Option<(Checksums, Timestamp)>,
    ) -> Option<(Checksums, Timestamp)> {
        let untried = self.untried_secrets(changed);
        let (secrets, delay) = if untried.is_empty() {
            (
                self.secrets_for_long_outage(changed),
                self.observation.rules.deadline.max(self.rotation_delay()),
            )
        } else {
            (untried.clone(), self.rotation_delay())
        };
        let at = time_after(self.observation.now, delay);
        match earlier {
            Some((same, earlier_at)) if same == secrets => Some((secrets, at.min(earlier_at))),
            // Keep the planned rotation: a run that fails while the stable side is down says nothing of its Secrets.
            Some(scheduled)
                if untried.is_empty() && self.stable_is_down() && difference(&scheduled.0, changed).is_empty() =>
            {
                Some(scheduled)
            }
            _ if secrets.is_empty() => None,
            _ => Some((secrets, at)),
        }
    }
}
