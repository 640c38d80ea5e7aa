//! The deletion of a Canary that is blocked, and so has no snapshot to decide on.

use serde_json::Value;
use serin_api::{Kind, PerSide, Plan, Split, merge_patch, primary_of};
use serin_runtime::{Address, ApiError};
use serin_traffic::{App, Cookies, LiveServices, Object, Revisions, Router};

use super::finalize;
use crate::{
    cache::Reader,
    reconcile::{Reconciler, canary::Canary, expected::Expected},
    record::Record,
};

/// Why a Canary can be deleted with no hand-back.
pub(in crate::reconcile) enum NoHandBack {
    /// It has opted out, or its stable side is not its own.
    Unwanted,
    /// It has no primary to take traffic from, or no target to give it to.
    Absent(Address),
}

impl NoHandBack {
    pub fn of(reconciler: Reconciler, canary: &Canary, reader: &mut Reader) -> Option<Self> {
        if !canary.deleting || !canary.has_finalizer() {
            return None;
        }
        if !canary.partial_spec.reverts_on_deletion {
            return (!may_hold_unread_target(reconciler, canary, reader)).then_some(Self::Unwanted);
        }
        let Some((kind, names)) = sides(canary) else {
            return Some(Self::Unwanted);
        };
        let [target, stable] = names.map(|name| reconciler.name.sibling(kind, &name));
        let target_is_stable = target == stable;
        match (reader.get(&target), reader.get(&stable)) {
            (Ok(None), _) => Some(Self::Absent(target)),
            (_, Ok(None)) => Some(Self::Absent(stable)),
            // A workload that is both sides has had nothing done to it before there is a record.
            _ if target_is_stable && canary.status.release.is_none() => Some(Self::Unwanted),
            (_, Ok(Some(stable))) => {
                let is_held_by_another =
                    target_is_stable && stable.view.held_by().is_some_and(|holder| holder != canary.owner.name);
                let is_anothers = stable
                    .view
                    .claim()
                    .is_some_and(|claim| !canary.owner.is_named_by(&claim));
                (is_held_by_another || is_anothers).then_some(Self::Unwanted)
            }
            (_, Err(_)) => None,
        }
    }
}

/// Such a hold keeps every edit from the pods, and once the Canary has gone nothing may be watching the target's kind.
fn may_hold_unread_target(reconciler: Reconciler, canary: &Canary, reader: &mut Reader) -> bool {
    canary.readable_record().is_some_and(|Record { binding, .. }| {
        let target = reconciler.name.sibling(binding.target_kind(), &binding.target);
        serin_workload::of(binding.kind).properties().has_own_hold() && reader.get(&target).is_err()
    })
}

/// The kind of its workloads, and the names of the target and the stable side.
fn sides(canary: &Canary) -> Option<(Kind, [String; 2])> {
    let (kind, target) = match canary.readable_record() {
        Some(record) => (record.binding.kind, record.binding.target.clone()),
        None => canary.partial_spec.target.clone()?,
    };
    let stable = if serin_workload::of(kind).properties().is_copied() {
        primary_of(&target)
    } else {
        target.clone()
    };
    Some((kind.object_kind(), [target, stable]))
}

/// Finishes the deletion with no hand-back. The user's own routes are restored first, or they would lead to sides that
/// are gone.
pub(in crate::reconcile) async fn finalize_without_hand_back(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    plan: Option<&Plan>,
    why: NoHandBack,
) -> Result<(), ApiError> {
    reconciler.confirm_canary(canary).await?;
    if let NoHandBack::Absent(side) = why {
        reconciler.confirm(&side, &Expected::unchanged(None)).await?;
    }
    if let Some((plan, record)) = plan.zip(canary.readable_record())
        && plan
            .routers
            .iter()
            .any(|routing| Router::of(routing.choice).edits_users_objects)
    {
        let app = App {
            owner: &canary.owner,
            annotations: &canary.annotations,
            plan,
            settings: &reconciler.context.routers,
            selector: None,
            ports: PerSide::default(),
            revisions: Revisions {
                stable: record.state.promoted.as_ref(),
                candidate: record.state.latest(),
            },
            cookies: Cookies::None,
            target_uid: None,
            services: &LiveServices::default(),
            stable_is_updating: false,
            found: &[],
            looked_up: &[],
            now: None,
            has_pods: PerSide::all(false),
            is_adopting: false,
            is_giving_routes_back: false,
        };
        restore_routes(reconciler, app).await?;
    }
    finalize(reconciler, canary).await.map(drop)
}

async fn restore_routes(reconciler: Reconciler<'_>, app: App<'_>) -> Result<(), ApiError> {
    let mut found = Vec::new();
    for reference in app.references() {
        let live = match reconciler
            .api
            .fetch(&reconciler.name.sibling(reference.kind, &reference.name))
            .await
        {
            Err(error) if error == ApiError::not_served(reference.kind) => None,
            live => live?,
        };
        found.push((reference, live.ok_or_else(|| "does not exist".to_owned())));
    }
    let live = |route: &Object| -> Option<&Value> {
        found
            .iter()
            .find(|(it, _)| it.kind == route.kind && it.name == route.name)?
            .1
            .as_ref()
            .ok()
    };
    for route in (App { found: &found, ..app })
        .routing(Split::HandedBack)
        .into_iter()
        .filter(Object::is_users)
    {
        if let Some(live) = live(&route)
            && let Some(patch) = merge_patch(live, &route.applied_to(Some(live), app.owner))
        {
            reconciler
                .api
                .patch(&reconciler.name.sibling(route.kind, &route.name), live, patch)
                .await?;
        }
    }
    Ok(())
}
