//! Taking a Canary over from Flagger: the reads and writes. `serin_takeover` has the rest.
//!
//! One reconciliation works out what Flagger left, saves what later reconciliations will count on, and adds a record to
//! the status. It touches no pod and no route, and a crash before that last write only means that it is done again.

mod copies;
mod revisions;

use serde_json::Value;
use serin_api::{
    Kind, Percent, Revision, Split, merge_patch,
    resources::{CanaryStatus, Phase},
    without_nulls,
};
use serin_release::State;
use serin_runtime::{Address, ApiError, Call, ErrorClass};
use serin_takeover::{FlaggerImport, FlaggerRevision, Inheritance, flaggers_hash};
use serin_workload::history::{self, History};

pub(super) use self::copies::drop_flaggers_copies;
use self::revisions::{FlaggerRevisions, SavedRevision};
use super::{Reconciler, canary::Canary, local::LocalState, observe, record, snapshot::Snapshot};
use crate::report::{EventMessage, Report};

/// Whether the status is Flagger's, or Flagger got only as far as making the primary.
pub(super) fn is_due(canary: &Canary, snapshot: &Snapshot) -> bool {
    let is_unmarked = |primary: &serin_workload::View| primary.revision.is_none() && canary.status.release.is_none();
    snapshot
        .workloads
        .stable
        .as_ref()
        .is_some_and(|primary| flaggers_hash(&canary.status).is_some() || is_unmarked(primary))
}

pub(super) async fn run(
    reconciler: Reconciler<'_>,
    canary: &mut Canary,
    snapshot: &mut Snapshot,
    local: &mut LocalState,
) -> Result<(), ApiError> {
    record::fail_if_recently_pruned(reconciler, local)?;
    let status = canary.status.clone();
    let phase = status.phase.unwrap_or(Phase::Initializing);
    let hash = flaggers_hash(&canary.status);
    let count = |number: i64| u32::try_from(number).unwrap_or(0);
    let weight = Percent::clamped(status.canary_weight);
    let has_promoted = hash.is_none() || FlaggerImport::has_promoted(phase, weight);

    snapshot
        .config
        .read_changes(reconciler, canary, &mut local.checksum_cache)
        .await;
    let FlaggerRevisions {
        stable,
        promoted,
        latest,
        is_current,
        copies,
    } = revisions::run(reconciler, snapshot, &status, has_promoted).await?;
    let state = match hash {
        Some(hash) => FlaggerImport {
            phase,
            weight,
            iterations: count(status.iterations),
            failed_checks: count(status.failed_checks),
            stable: stable.clone(),
            applied: Revision::stored(hash),
            is_current,
        }
        .state(&observe::observation(reconciler, canary, snapshot, local)),
        // Initialization goes on with the primary that there is.
        None => State::default(),
    };

    // A namespace that is being deleted takes no new object.
    if let Some(promoted) = promoted
        && !canary.deleting
    {
        save(reconciler, snapshot, promoted, 1, Some(history::PROMOTED)).await?;
    }
    let under_test = state
        .run()
        .map(|run| &run.revision)
        .filter(|revision| **revision != stable && !canary.deleting);
    if let Some(latest) = latest.filter(|latest| Some(&latest.revision()) == under_test) {
        save(reconciler, snapshot, latest, state.runs, None).await?;
    }
    mark_traffic(reconciler, snapshot).await?;

    let alias = |revision: &Revision, hash: Option<&str>| FlaggerRevision {
        revision: revision.clone(),
        hash: hash
            .filter(|hash| !hash.is_empty())
            .unwrap_or(revision.as_str())
            .to_owned(),
    };
    let cookies = [&status.session_affinity_cookie, &status.primary_session_affinity_cookie];
    snapshot.inheritance = Some(Inheritance {
        stable: alias(
            &stable,
            if has_promoted {
                hash
            } else {
                status.last_promoted_spec.as_deref()
            },
        ),
        applied: alias(state.applied.as_ref().unwrap_or(&stable), hash),
        run: state.runs,
        cookies: cookies.into_iter().flatten().cloned().collect(),
        copies,
    });
    // All else stays as Flagger wrote it until the next reconciliation, which derives the status from the record.
    let status = CanaryStatus {
        release: snapshot.record(state).write(),
        ..status
    };
    record::store(reconciler, canary, &Report::default(), status, local).await?;
    reconciler.publish(
        canary,
        EventMessage::normal(format!("Took {} over from Flagger in phase {phase}", reconciler.name)),
    );
    Ok(())
}

/// Puts a revision in the history, with copies of its config, so that a primary can be made of it.
async fn save(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    saved: SavedRevision,
    run: u32,
    outcome: Option<&str>,
) -> Result<(), ApiError> {
    let (owner, target) = (&snapshot.owner, &*snapshot.plan.binding.target);
    let (history, revision) = (History { owner, target }, saved.revision());
    let heading = without_nulls(&history.heading(&revision, run, outcome));
    let entry = history::new_entry(heading, saved.template, &saved.config);
    create(
        reconciler,
        reconciler
            .name
            .sibling(Kind::CONTROLLER_REVISION, &history.name(&revision)),
        entry,
    )
    .await?;
    for (source, content) in saved.contents {
        let copy = without_nulls(&source.copy(&content, owner, target, &reconciler.context.workloads));
        let name = copy["metadata"]["name"].as_str().unwrap_or_default();
        create(reconciler, reconciler.name.sibling(source.kind(), name), copy).await?;
    }
    Ok(())
}

/// Each is named after its content, so one that exists is right.
async fn create(reconciler: Reconciler<'_>, address: Address, object: Value) -> Result<(), ApiError> {
    match reconciler
        .api
        .write(&address, Call::Create(address.clone(), object))
        .await
    {
        Err(error) if error.class != ErrorClass::Conflict => Err(error),
        _ => Ok(()),
    }
}

/// Marks the objects that Flagger adopted with what it would have restored on deletion, and claims those that it could
/// not own.
async fn mark_traffic(reconciler: Reconciler<'_>, snapshot: &Snapshot) -> Result<(), ApiError> {
    for object in snapshot
        .side_objects(None)
        .into_iter()
        .chain(snapshot.routing(Split::AT_REST))
    {
        let Some(observed) = snapshot
            .observed(&object)
            .filter(|it| it.cached.is_some() && it.claim().is_none())
        else {
            continue;
        };
        let Some(live) = reconciler.api.fetch(&observed.address).await? else {
            continue;
        };
        if let Some(patch) = merge_patch(&live, &object.inherited(&live, &snapshot.owner)) {
            reconciler.api.patch(&observed.address, &live, patch).await?;
        }
    }
    Ok(())
}
