//! A Canary that has no record, and may have been restored from a backup.
//!
//! A restore drops statuses and owner references, and its objects arrive in any order. What survives is the checkpoint
//! on the Canary, the marks on what serin made, and the history.

pub(super) mod checkpoint;
mod claims;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use serin_api::{CHECKPOINT, Kind, Side, items};
use serin_release::{Entry, Observation, Outcome, Recovery, RestoredHistory, Stage, State};
use serin_runtime::{ApiError, Call};
use serin_workload::history::{self, History};

use super::{Reconciler, canary::Canary, snapshot::Snapshot, strategies};
use crate::{record::Blocker, report::EventMessage};

/// The limit for a list: far more entries than are ever kept.
const ENTRIES_LISTED: u32 = 100;

/// The history is not watched, so a wait for it has to poll.
const POLL: Duration = Duration::from_secs(15);

/// How a Canary with no record goes on.
pub(super) enum Start {
    /// As a new one.
    Afresh,
    From(Box<State>),
    /// Not yet, and nothing is made meanwhile.
    Blocked(Blocker),
}

/// Whether the Canary is about to be initialized, and so must first be checked for a restore.
pub(super) fn is_due(state: &State, observation: &Observation) -> bool {
    let is_new = state.stage == Stage::Unseen && state.runs == 0;
    is_new
        && observation.candidate.template.is_some()
        && (observation.candidate.lacks.is_none() || observation.deleting)
}

pub(super) async fn run(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    snapshot: &Snapshot,
    observation: &Observation,
) -> Result<Start, ApiError> {
    let binding = &snapshot.plan.binding;
    let checkpoint = checkpoint::read(canary, binding);
    // There is then no history of ours to go by, or a takeover has only just begun it.
    if checkpoint.is_none() && (snapshot.workload().properties().keeps_own_history || snapshot.inheritance.is_some()) {
        return Ok(Start::Afresh);
    }
    if checkpoint::lacks_users_service(canary, snapshot) && !canary.deleting {
        return Ok(blocked_by_restore(format!(
            "it has been restored from a backup, and waits for Service {}; to have serin make one, run `kubectl annotate \
             canary {} -n {} {CHECKPOINT}-`",
            binding.service, reconciler.name.name, reconciler.name.namespace,
        )));
    }
    let history = History {
        owner: &snapshot.owner,
        target: &binding.target,
    };
    let (kind, namespace) = (Kind::CONTROLLER_REVISION, Some(reconciler.name.namespace.to_string()));
    let list = reconciler
        .api
        .call(Call::List {
            kind,
            namespace,
            labels: history.selector(),
            limit: ENTRIES_LISTED,
        })
        .await?;
    let stored = Vec::from_iter(items(&list["items"]).filter(|it| history.revision_in(it).is_some()));
    let entries = stored.iter().filter_map(|it| entry(&history, it)).collect();
    let mut restored = RestoredHistory {
        checkpoint,
        entries,
        quiet_for: Duration::ZERO,
    };
    if matches!(restored.recover(observation), Recovery::Settle(_)) {
        restored.quiet_for = time_since_last_creation(reconciler, snapshot, &stored).await?;
    }

    let state = match restored.recover(observation) {
        Recovery::Settle(wait) => {
            reconciler.context.waker.after(reconciler.name, wait.min(POLL));
            return Ok(blocked_by_restore(
                "it may be part of a restore from backup, so serin waits a moment for the rest".into(),
            ));
        }
        Recovery::Await(revision) if !canary.deleting => {
            reconciler.context.waker.after(reconciler.name, POLL);
            return Ok(blocked_by_restore(format!(
                "it has been restored from a backup, and waits for {} {} or ControllerRevision {}, which hold the promoted \
                 revision; to start afresh from the target as it is, run `kubectl annotate canary {} -n {} {CHECKPOINT}-`",
                binding.target_kind().name,
                binding.workload(Side::Stable),
                history.name(&revision),
                reconciler.name.name,
                reconciler.name.namespace,
            )));
        }
        Recovery::Await(_) | Recovery::Initialize => None,
        Recovery::Resume(state) => Some(state),
    };
    if let Some(wait) = strategies::after_restore(reconciler, canary, snapshot, &restored).await? {
        reconciler.context.waker.after(reconciler.name, POLL);
        return Ok(blocked_by_restore(wait));
    }
    claims::reclaim(reconciler, snapshot, &stored).await?;
    let Some(state) = state else { return Ok(Start::Afresh) };
    if let Some(promoted) = &state.promoted {
        reconciler.publish(
            canary,
            EventMessage::normal(format!(
                "Recovered {}, whose promoted revision is {promoted}",
                reconciler.name
            )),
        );
    }
    Ok(Start::From(state))
}

fn blocked_by_restore(why: String) -> Start {
    Start::Blocked(Blocker::new(Blocker::RESTORING, why))
}

fn entry(history: &History, stored: &Value) -> Option<Entry> {
    let outcome = match history::outcome(stored) {
        Some(history::PROMOTED) => Some(Outcome::Promoted),
        Some("Failed") => Some(Outcome::Failed),
        Some(_) => Some(Outcome::Superseded),
        None => None,
    };
    Some(Entry {
        run: stored["revision"].as_u64()?.try_into().ok()?,
        revision: history.revision_in(stored)?,
        outcome,
    })
}

/// The time since the last of the two workloads and the `entries` was created.
async fn time_since_last_creation(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    entries: &[&Value],
) -> Result<Duration, ApiError> {
    let (target, primary) = (&snapshot.workloads.target, &snapshot.workloads.primary);
    let workloads = [
        reconciler.confirmed(target).await?,
        reconciler.confirmed(primary).await?,
    ];
    // A replica count that was applied comes from a manifest, so a target with no pods is then no sign of a restore.
    if matches!(&workloads, [Some(target), None] if has_applied_replicas(target)) && entries.is_empty() {
        return Ok(Duration::MAX);
    }
    let created = |object: &Value| {
        object["metadata"]["creationTimestamp"]
            .as_str()?
            .parse::<Timestamp>()
            .ok()
    };
    let last = workloads
        .iter()
        .flatten()
        .chain(entries.iter().copied())
        .filter_map(created)
        .max();
    Ok(last.map_or(Duration::MAX, |last| {
        Duration::try_from(reconciler.now.duration_since(last)).unwrap_or_default()
    }))
}

/// Whether a server-side apply set `spec.replicas`. A backup tool would have used a plain create.
fn has_applied_replicas(target: &Value) -> bool {
    let mut managers = items(&target["metadata"]["managedFields"]);
    managers.any(|it| it["operation"] == "Apply" && it["fieldsV1"]["f:spec"]["f:replicas"].is_object())
}
