//! How the user's Secrets differ from the copies that the promoted revision has.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use serin_api::{Kind, Revision};
use serin_release::{SecretChanges, Secrets};
use serin_runtime::{ApiError, Call, ErrorClass, or_null};
use serin_workload::{
    config::{Checksums, Source},
    history,
};

use crate::{
    reconcile::{Reconciler, lost_entry::find_in_rollout_history, snapshot::Snapshot},
    record::Blocker,
};

const RETRY: Duration = Duration::from_secs(5);

/// The last read of the history, which is not watched. An entry's content never changes.
pub(in crate::reconcile) enum HistoryRead {
    /// What the revision consists of, unless its entry is gone.
    Done(Revision, Option<RevisionContent>),
    Failed {
        retry_at: Timestamp,
        error: ApiError,
    },
}

impl HistoryRead {
    /// What a person must put right before the history can be read.
    pub fn blocker(&self) -> Option<Blocker> {
        match self {
            Self::Failed { error, .. } if error.class == ErrorClass::Blocked => Some(Blocker::new(
                Blocker::CLUSTER,
                format!("A Secret has changed, and the promoted revision cannot be read: {error}"),
            )),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(in crate::reconcile) struct RevisionContent {
    template: Revision,
    config: Checksums,
}

/// `None` if the primary has no copy of a Secret. It makes no call unless one has changed, and then reads the history once.
pub(in crate::reconcile) async fn secrets(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    last: &mut Option<Box<HistoryRead>>,
) -> Option<Secrets> {
    last.take_if(|last| matches!(**last, HistoryRead::Failed { retry_at, .. } if retry_at <= reconciler.now));
    let (primary, promoted) = snapshot
        .workloads
        .stable
        .as_ref()
        .zip(snapshot.state.promoted.as_ref())?;
    let config = &snapshot.config;
    let latest = snapshot
        .workloads
        .candidate
        .as_ref()
        .map(|target| target.digest.with_config(&config.checksums));
    // A primary that Flagger made does not list its copies, so only the history can tell.
    let is_inherited = snapshot.inheritance.as_ref().is_some_and(|from| {
        Some(&from.stable.revision) == primary.revision.as_ref() && from.copies.iter().any(|key| is_secret(key))
    });
    if !is_inherited && !primary.copies.keys().any(|key| is_secret(key)) {
        return None;
    }
    let may_differ = snapshot.state.is_rotating()
        || (is_inherited && latest.as_ref() != Some(promoted))
        || !changed(&primary.copies, &config.current).is_empty();
    let mut copied = primary.copies.clone();
    let changes = if config.is_incomplete {
        SecretChanges::Unknown
    } else if !may_differ {
        SecretChanges::None
    } else {
        match read_or_reuse(reconciler, snapshot, promoted, last).await {
            HistoryRead::Done(
                revision,
                Some(RevisionContent {
                    template,
                    config: saved,
                }),
            ) => {
                copied.clone_from(saved);
                let changed = changed(saved, &config.current);
                SecretChanges::Since {
                    revision: revision.clone(),
                    template: template.clone(),
                    config: saved.clone(),
                    changed,
                }
            }
            HistoryRead::Done(_, None) => SecretChanges::None,
            HistoryRead::Failed { retry_at, .. } => {
                reconciler.wake_at(*retry_at);
                SecretChanges::Unknown
            }
        }
    };
    let mut others = config.checksums.clone();
    others.retain(|key, _| !is_secret(key) || !copied.contains_key(key));
    Some(Secrets {
        other_config: Revision::of(&serde_json::json!(others)),
        changes,
    })
}

async fn read_or_reuse<'a>(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    promoted: &Revision,
    last: &'a mut Option<Box<HistoryRead>>,
) -> &'a HistoryRead {
    let valid = last.take().filter(|last| match &**last {
        HistoryRead::Done(revision, _) => revision == promoted,
        HistoryRead::Failed { .. } => true,
    });
    let lookup = match valid {
        Some(lookup) => lookup,
        None => Box::new(read(reconciler, snapshot, promoted).await),
    };
    last.insert(lookup)
}

async fn read(reconciler: Reconciler<'_>, snapshot: &Snapshot, promoted: &Revision) -> HistoryRead {
    if let Some((target, primary)) = snapshot
        .workloads
        .candidate
        .as_ref()
        .zip(snapshot.workloads.stable.as_ref())
        && target.digest.with_config(&primary.copies) == *promoted
    {
        return HistoryRead::Done(
            promoted.clone(),
            Some(RevisionContent {
                template: target.digest.clone(),
                config: primary.copies.clone(),
            }),
        );
    }
    match read_content(reconciler, snapshot, promoted).await {
        Ok(content) => HistoryRead::Done(promoted.clone(), content),
        Err(error) => {
            tracing::debug!("reading revision {promoted}: {error}");
            let retry_at = reconciler.context.clock.now().checked_add(RETRY);
            HistoryRead::Failed {
                retry_at: retry_at.unwrap_or(reconciler.now),
                error,
            }
        }
    }
}

async fn read_content(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    revision: &Revision,
) -> Result<Option<RevisionContent>, ApiError> {
    let address = snapshot.entry_address(revision);
    let entry = or_null(reconciler.api.call(Call::Get(address)).await)?;
    let content = |template: &Value, config| RevisionContent {
        template: Revision::of(template),
        config,
    };
    if let Some(template) = history::template(&entry) {
        return Ok(Some(content(template, history::config(&entry))));
    }
    let found = find_in_rollout_history(reconciler, snapshot, revision).await?;
    Ok(found.map(|(template, config)| content(&template, config)))
}

/// The `current` content of each Secret that differs from the one in `config`.
fn changed(config: &Checksums, current: &Checksums) -> Checksums {
    let mut changed = current.clone();
    changed.retain(|key, checksum| is_secret(key) && config.get(key).is_some_and(|copied| copied != checksum));
    changed
}

fn is_secret(key: &str) -> bool {
    Source::of_key(key).is_some_and(|source| source.kind() == Kind::SECRET)
}
