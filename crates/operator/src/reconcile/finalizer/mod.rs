//! The finalizer, and the objects that only it will delete: those kept for a hand-back, and those that an owner
//! reference cannot reach. It also delays a Canary's deletion until users' own routes and update strategies have been
//! put back.

mod blocked;

use serde_json::{Value, json};
use serin_api::{FINALIZER, Kind, Owner, RouterChoice, crd, items, merge_patch, resources::Provider};
use serin_runtime::{Address, ApiError, Call, ErrorClass, Name, Version};
use serin_traffic::Router;
use serin_workload::{config::Source, history::History};

pub(super) use self::blocked::{NoHandBack, finalize_without_hand_back};
use super::{Reconciler, canary::Canary, local::LocalState};
use crate::report::EventMessage;

/// More than a Canary can own of one kind: ten revisions of each of its ConfigMaps.
const MAX_LISTED: u32 = 1000;

/// The providers that may have objects: the one last worked with, and the one now asked for.
fn providers(reconciler: Reconciler, canary: &Canary) -> impl Iterator<Item = Provider> + use<> {
    let stored = canary.readable_record().map(|record| record.binding.provider);
    let wanted = canary
        .partial_spec
        .provider
        .unwrap_or(reconciler.context.defaults.provider);
    stored.into_iter().chain([wanted])
}

fn is_needed(reconciler: Reconciler, canary: &Canary) -> bool {
    let spec = &canary.partial_spec;
    let record = match canary.record() {
        _ if spec.reverts_on_deletion => return true,
        Ok(record) => record,
        // It is not known what has been done to the user's objects.
        Err(_) => return true,
    };
    // ScaledObjects are watched only for a Canary that has one, so a restart would not find what a deleted one held.
    let scaler = record.and_then(|record| record.scaler.as_ref());
    if scaler.is_some_and(|scaler| Kind::from(scaler.kind) == Kind::SCALED_OBJECT) {
        return true;
    }
    let stored = record.map(|record| &record.binding);
    // A run goes on with the routes that it began with, whatever the spec names by now.
    let existing = spec.has_existing_routes || stored.is_some_and(|binding| !binding.routes.is_empty());
    let mut routers = providers(reconciler, canary).map(|provider| {
        Router::of(RouterChoice {
            provider,
            existing,
            tcp: false,
        })
    });
    let needs_finalizer = |kind: &Kind| reconciler.context.routers.needs_finalizer(*kind);
    let mut kinds = stored
        .map(|binding| binding.kind)
        .into_iter()
        .chain(spec.target.as_ref().map(|(kind, _)| *kind));
    kinds.any(|kind| serin_workload::of(kind).properties().has_own_hold())
        || routers.any(|router| router.edits_users_objects || router.kinds.iter().any(needs_finalizer))
}

/// Returns whether the finalizer was added, which wakes the Canary again.
pub(super) async fn add_if_wanted(reconciler: Reconciler<'_>, canary: &Canary) -> Result<bool, ApiError> {
    let wanted = !canary.has_finalizer() && !canary.deleting && is_needed(reconciler, canary);
    if wanted {
        set_finalizer(reconciler, canary, true).await?;
    }
    Ok(wanted)
}

/// When the user opts out, each object gets its owner reference back before the finalizer goes. That takes a list of
/// every kind, which could delay a rollback, and so waits for the end of a release.
pub(super) async fn drop_if_unwanted(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    local: &LocalState,
) -> Result<(), ApiError> {
    if !canary.has_finalizer() || canary.deleting || is_needed(reconciler, canary) {
        return Ok(());
    }
    // A create that has timed out may yet land, with a label.
    if reconciler.context.cache.is_releasing(&reconciler.name.into()) || local.write_tracker.has_unanswered_write() {
        return Ok(());
    }
    let claimed = claimed_by_label(reconciler, canary).await?;
    // A label names no uid, so these could be a later Canary's.
    reconciler.confirm_canary(canary).await?;
    for (address, object) in claimed {
        if !reconciler.context.routers.needs_finalizer(address.kind) {
            update_claim(reconciler, &canary.owner, &address, &object).await?;
        }
    }
    set_finalizer(reconciler, canary, false).await
}

/// Deletes what the garbage collector will not, and removes the finalizer. All kinds are listed first: while one cannot
/// be, a hand-back may only seem impossible, and its route must stay.
pub(super) async fn finalize(reconciler: Reconciler<'_>, canary: &Canary) -> Result<Value, ApiError> {
    for (address, object) in [
        claimed_by_label(reconciler, canary).await?,
        unclaimed_history(reconciler, canary).await?,
    ]
    .concat()
    {
        reconciler.api.delete(address.clone(), &object).await?;
        // A new Canary of the same name must not inherit what the watch has yet to show as gone.
        reconciler.context.cache.vanished(&address, Some(Version::of(&object)));
    }
    set_finalizer(reconciler, canary, false).await?;
    reconciler.publish(
        canary,
        EventMessage::normal(format!("Terminated canary {}", reconciler.name)),
    );
    Ok(Value::Null)
}

/// Rewrites the claim on `object` as a label or an owner reference, whichever `owner` now uses.
pub(super) async fn update_claim(
    reconciler: Reconciler<'_>,
    owner: &Owner,
    address: &Address,
    object: &Value,
) -> Result<Value, ApiError> {
    let live = json!({"metadata": object["metadata"]});
    let mut claimed = live.clone();
    owner.claim(&mut claimed);
    match merge_patch(&live, &claimed) {
        Some(patch) if owner.owns(&live) => reconciler.api.patch(address, object, patch).await,
        _ => Ok(Value::Null),
    }
}

/// The objects that this Canary claims by label, listed from the API server since not every kind is watched.
/// Autoscalers come first and config last, so that nothing is deleted before what depends on it.
async fn claimed_by_label(reconciler: Reconciler<'_>, canary: &Canary) -> Result<Vec<(Address, Value)>, ApiError> {
    // What was made for an earlier provider is ours too. Those in use come first, and decide the version to ask for.
    let mut routes: Vec<Kind> = Vec::new();
    for kind in providers(reconciler, canary)
        .chain(Provider::ALL.iter().copied())
        .flat_map(Router::kinds_of)
    {
        if !routes.iter().any(|known| known.resource() == kind.resource()) {
            routes.push(*kind);
        }
    }
    routes.extend(
        serin_traffic::optional_kinds()
            .into_iter()
            .filter(|kind| reconciler.context.cache.may_have(*kind, &reconciler.name.namespace)),
    );
    let primaries =
        serin_workload::with_pod_template().filter(|kind| serin_workload::of(*kind).properties().is_copied());
    let workloads = [Kind::SERVICE]
        .into_iter()
        .chain(primaries.map(|kind| kind.object_kind()));
    let policies = reconciler.context.cache.policy_kinds_in(&reconciler.name.namespace);
    let saved = [Kind::CONTROLLER_REVISION, Kind::CONFIG_MAP, Kind::SECRET];
    routes.retain(|kind| !policies.iter().any(|policy| policy.resource() == kind.resource()));
    let kinds: Vec<_> = [Kind::HPA, Kind::SCALED_OBJECT]
        .into_iter()
        .chain(routes)
        .chain(workloads)
        .chain(policies)
        .chain(saved)
        .collect();
    let in_use = kinds_in_use(canary);
    let mut found = Vec::new();
    for kind in kinds {
        let objects = match list(reconciler, kind, canary.owner.selector()).await {
            Err(error) if error == ApiError::not_served(kind) => continue,
            // A role need not cover the kinds that this Canary has no use for.
            Err(error) if error.class == ErrorClass::Blocked && !in_use.contains(&kind) => continue,
            objects => objects?,
        };
        // KEDA hands a ScaledObject's labels on to the autoscaler that it makes, which is not ours.
        found.extend(objects.into_iter().filter(|(_, object)| canary.owner.owns(object)));
    }
    Ok(found)
}

/// The kinds that the record shows objects of. If one of them may not be listed, those would be left behind.
fn kinds_in_use(canary: &Canary) -> Vec<Kind> {
    let Ok(Some(record)) = canary.record() else {
        return Vec::new();
    };
    let mut kinds = vec![Kind::SERVICE, Kind::CONTROLLER_REVISION, record.binding.target_kind()];
    kinds.extend(Router::kinds_of(record.binding.provider));
    kinds.extend(record.scaler.as_ref().map(|scaler| Kind::from(scaler.kind)));
    let tracked = canary.status.tracked_configs.iter().flat_map(|tracked| tracked.keys());
    kinds.extend(
        tracked
            .filter_map(|key| Source::of_key(key))
            .map(|source| source.kind()),
    );
    kinds
}

/// The history entries that a restore from backup has left with no claim. The next Canary would take them for its own.
async fn unclaimed_history(reconciler: Reconciler<'_>, canary: &Canary) -> Result<Vec<(Address, Value)>, ApiError> {
    let Ok(Some(record)) = canary.record() else {
        return Ok(Vec::new());
    };
    let history = History {
        owner: &canary.owner,
        target: &record.binding.target,
    };
    let mut entries = list(reconciler, Kind::CONTROLLER_REVISION, history.selector()).await?;
    entries.retain(|(_, entry)| history.revision_in(entry).is_some() && !canary.owner.owns(entry));
    Ok(entries)
}

async fn list(reconciler: Reconciler<'_>, kind: Kind, labels: String) -> Result<Vec<(Address, Value)>, ApiError> {
    let namespace = Some(reconciler.name.namespace.to_string());
    let list = reconciler
        .api
        .call(Call::List {
            kind,
            namespace,
            labels,
            limit: MAX_LISTED,
        })
        .await?;
    Ok(items(&list["items"])
        .filter_map(|item| Some((Name::of(item)?.at(kind), item.clone())))
        .collect())
}

/// Patches the list of finalizers and nothing else.
async fn set_finalizer(reconciler: Reconciler<'_>, canary: &Canary, present: bool) -> Result<(), ApiError> {
    let others = canary
        .finalizers
        .iter()
        .map(String::as_str)
        .filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
    let address = reconciler.name.at(crd::CANARY);
    let patch = json!({"metadata": {"finalizers": finalizers}});
    reconciler
        .api
        .write(
            &address,
            Call::guarded_patch(&address, canary.cached.version.as_str(), patch),
        )
        .await
        .map(drop)
}
