//! Which Secrets may reach the stable side without a release, and when. Nothing here changes the decision.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{Percent, Revision};

use super::{Checksums, Rotation, SecretChanges, Trial, difference, keeps_stable_at_promoted};
use crate::{
    Stage,
    draft::{Draft, time_after},
};

/// A rotation is delayed by the analysis interval, clamped to these bounds. That leaves time for a pod that is only
/// restarting to become ready, and for a template that is applied just after its Secret to arrive.
const MIN_ROTATION_DELAY: Duration = Duration::from_secs(5);
const MAX_ROTATION_DELAY: Duration = Duration::from_secs(60);

/// Whether the stable side is healthy enough for an analysis to run beside it.
pub(crate) fn stable_is_healthy(draft: &Draft) -> bool {
    let observation = draft.observation;
    // A threshold of zero is how users say that a fix must ship although the stable side is down.
    observation.rules.stable_ready == Percent::NONE || observation.stable_is_ready() || secrets_may_fix_stable(draft)
}

/// Whether a release may go on beside a stable side that is short of pods, since its new Secrets may fix that.
fn secrets_may_fix_stable(draft: &Draft) -> bool {
    let is_left_to_rotation = match draft.state.rotation() {
        Some(Rotation::Rolling { since, .. }) => !is_overdue(draft, *since),
        Some(Rotation::Reverting) => true,
        Some(Rotation::Due { .. }) | None => false,
    };
    let has_changes = changed_secrets(draft).is_some_and(|changed| !changed.is_empty());
    has_changes && !is_left_to_rotation && draft.observation.stable.capacity.ready > 0
}

/// Whether the failed template is not to be tried again, since nothing but its Secrets has changed.
pub(crate) fn stays_failed(draft: &Draft) -> bool {
    let template_has_failed = digest_without_secrets(draft)
        .is_some_and(|digest| trial_of(draft, &digest).is_some_and(|it| it.failed.is_some()));
    template_has_failed && (draft.latest() == draft.state.applied.as_ref() || changed_secrets(draft).is_none())
}

/// Those of the promoted revision's Secrets that have changed, if that is known.
pub(super) fn observed_changes(draft: &Draft) -> Option<Checksums> {
    match &draft.observation.secrets.as_ref()?.changes {
        SecretChanges::None => Some(Checksums::new()),
        SecretChanges::Since { revision, changed, .. } if Some(revision) == draft.state.promoted.as_ref() => {
            Some(changed.clone())
        }
        SecretChanges::Since { .. } | SecretChanges::Unknown => None,
    }
}

/// The same, if they may be acted on.
pub(super) fn changed_secrets(draft: &Draft) -> Option<Checksums> {
    observed_changes(draft).filter(|_| !draft.observation.invalid)
}

/// The digest of the user's template and config, leaving out the Secrets that the promoted revision has copies of.
pub(super) fn digest_without_secrets(draft: &Draft) -> Option<Revision> {
    Some(users_template(draft)?.with(&draft.observation.secrets.as_ref()?.other_config))
}

fn users_template<'a>(draft: &'a Draft) -> Option<&'a Revision> {
    draft
        .latest()
        .and(draft.state.observed_revision.as_ref())
        .map(|observed| observed.template())
}

pub(super) fn trial_of<'a>(draft: &'a Draft, digest: &Revision) -> Option<&'a Trial> {
    draft
        .state
        .secrets
        .trial
        .as_ref()
        .filter(|trial| trial.template == *digest)
}

/// The promoted revision with `secrets` in place of its own.
pub(super) fn promoted_with(draft: &Draft, secrets: &Checksums) -> Option<Revision> {
    let SecretChanges::Since {
        revision,
        template,
        config,
        ..
    } = &draft.observation.secrets.as_ref()?.changes
    else {
        return None;
    };
    // New server defaults may have changed the saved template's digest, but not its revision.
    let unchanged = users_template(draft).filter(|users| users.with_config(config) == *revision);
    let config = Checksums::from_iter(config.clone().into_iter().chain(secrets.clone()));
    Some(unchanged.unwrap_or(template).with_config(&config))
}

/// Whether the user has applied nothing new but `secrets`.
fn is_latest_with(draft: &Draft, secrets: &Checksums) -> bool {
    draft.latest().is_some() && promoted_with(draft, secrets).as_ref() == draft.latest()
}

/// The Secrets that have changed since the user's template failed. Empty if the user has applied nothing else that
/// is new, since an ordinary release can then promote them.
pub(super) fn changed_after_failure(draft: &Draft, changed: &Checksums) -> Checksums {
    let later = draft
        .state
        .failed_secrets()
        .map(|failed| difference(changed, failed))
        .unwrap_or_default();
    if is_latest_with(draft, &later) {
        Checksums::new()
    } else {
        later
    }
}

pub(super) fn stable_is_down(draft: &Draft) -> bool {
    let capacity = &draft.observation.stable.capacity;
    capacity.size > 0 && capacity.ready == 0
}

pub(super) fn is_overdue(draft: &Draft, since: Option<Timestamp>) -> bool {
    since.is_some_and(|since| time_after(since, draft.observation.rules.deadline) <= draft.observation.now)
}

/// Whether a rotation may begin in `stage`. Elsewhere the stable side is getting a revision, or is about to.
pub(super) fn may_rotate(draft: &Draft, stage: &Stage) -> bool {
    let has_promoted = draft.state.promoted.is_some() && draft.observation.stable.revision == draft.state.promoted;
    has_promoted
        && match stage {
            Stage::Starting { .. } | Stage::Analysing { .. } => {
                !draft.skips_analysis() && draft.observation.rules.stable_ready > Percent::NONE
            }
            stage => keeps_stable_at_promoted(stage),
        }
}

fn rotation_delay(draft: &Draft) -> Duration {
    draft
        .observation
        .rules
        .interval
        .clamp(MIN_ROTATION_DELAY, MAX_ROTATION_DELAY)
}

/// The changed Secrets that have not failed, and that must reach the stable side soon.
fn untried_secrets(draft: &Draft, changed: &Checksums) -> Checksums {
    let is_frozen_or_outside_window = draft.observation.freeze_or_window_delay().is_some();
    let wanted = match draft.state.failed_secrets() {
        Some(failed) if stable_is_down(draft) => difference(changed, failed),
        None if stable_is_down(draft) => changed.clone(),
        Some(_) if !is_frozen_or_outside_window => changed_after_failure(draft, changed),
        Some(_) | None => Checksums::new(),
    };
    difference(&wanted, &draft.state.secrets.refused)
}

/// The Secrets to try when the stable side stays down. Those that came with a failed template are left out.
fn secrets_for_long_outage(draft: &Draft, changed: &Checksums) -> Checksums {
    // With no target, use the revision of the last run.
    let users = draft.latest().or(draft.state.applied.as_ref());
    let only_secrets_changed = users.is_some() && promoted_with(draft, changed).as_ref() == users;
    match &draft.state.secrets.trial {
        _ if !stable_is_down(draft) => Checksums::new(),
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
    draft: &Draft,
    stage: &Stage,
    changed: &Checksums,
    earlier: Option<(Checksums, Timestamp)>,
) -> Option<(Checksums, Timestamp)> {
    let untried = match stage {
        // The stable side is down because of the promotion, whose Secrets may be the cause. Its own get their deadline.
        Stage::Restoring { .. } if draft.observation.config() == draft.state.config.as_ref() => Checksums::new(),
        _ => untried_secrets(draft, changed),
    };
    let (secrets, delay) = if untried.is_empty() {
        (
            secrets_for_long_outage(draft, changed),
            draft.observation.rules.deadline.max(rotation_delay(draft)),
        )
    } else {
        (untried.clone(), rotation_delay(draft))
    };
    let at = time_after(draft.observation.now, delay);
    match earlier {
        Some((same, earlier_at)) if same == secrets => Some((secrets, at.min(earlier_at))),
        // Keep the planned rotation: a run that fails while the stable side is down says nothing of its Secrets.
        Some(scheduled)
            if untried.is_empty() && stable_is_down(draft) && difference(&scheduled.0, changed).is_empty() =>
        {
            Some(scheduled)
        }
        _ if secrets.is_empty() => None,
        _ => Some((secrets, at)),
    }
}
