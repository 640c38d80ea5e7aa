//! A target and the primary that serin makes of it.

use serde_json::Value;
use serin_api::{Binding, Kind, Readiness, Selector, Side};
use serin_release::{Stage, State};

use serin_workload::pod_labels::Sides;

use super::{NoSnapshot, yield_to_older_canary};
use crate::{
    cache::Reader,
    reconcile::{Reconciler, canary::Canary, observed_object::ObservedObject, snapshot::Workloads},
    record::Blocker,
};

pub(super) fn read(
    reconciler: Reconciler,
    canary: &Canary,
    binding: &Binding,
    state: &State,
    reader: &mut Reader,
) -> Result<Workloads, NoSnapshot> {
    let kind = binding.kind;
    let has_pods = serin_workload::of(kind).properties().has_pod_template;
    let mut read = |name: String| ObservedObject::read(reader, reconciler.name.sibling(kind.object_kind(), &name));
    let (target, primary) = (
        read(binding.workload(Side::Candidate))?,
        read(binding.workload(Side::Stable))?,
    );
    let copy = (!has_pods)
        .then(|| read(binding.service_of(Side::Candidate)))
        .transpose()?;
    let view = |observed: &ObservedObject| match observed.json() {
        Some(service) => Some(serin_workload::View::of(kind, service, &reconciler.context.workloads)),
        None => observed.cached.as_ref()?.view.workload(),
    };
    let mut candidate = view(&target).filter(|target| !target.deleting);
    // Someone's finalizer on a deleted primary must not hold up the Canary's own deletion.
    let stable = view(&primary).filter(|primary| !(primary.deleting && canary.deleting));

    if let Some(creator) = candidate.as_ref().and_then(creator_of) {
        if !canary.deleting {
            let problem = format!(
                "{} was made by {creator}; name the application's own workload",
                target.address
            );
            return Err(Blocker::new(Blocker::INVALID_TARGET, problem).into());
        }
        candidate = None;
    }
    primary.check_no_other_claim(&canary.owner)?;
    match &stable {
        Some(view) if is_made_by_someone_else(view) => return Err(primary.not_ours().into()),
        None if state.stage == Stage::Unseen => yield_to_older_canary(reconciler, canary, reader)?,
        None if candidate.is_none() && !canary.deleting => return Err(target.missing_target(None).into()),
        _ => {}
    }
    if let Some((copy, candidate)) = copy.as_ref().zip(candidate.as_mut()) {
        copy.check_no_other_claim(&canary.owner)?;
        if view(copy).as_ref().is_some_and(is_made_by_someone_else) {
            return Err(copy.not_ours().into());
        }
        if view(copy).is_none_or(|copy| copy.digest != candidate.digest) {
            candidate.capacity.readiness = Readiness::Updating;
        }
    }
    let invalid = |problem| Blocker::new(Blocker::INVALID_TARGET, format!("{} {problem}", target.address));
    let unsupported_reason = candidate
        .as_ref()
        .and_then(|candidate| candidate.unsupported_reason.clone());
    if let Some(problem) = unsupported_reason
        && state.run().is_none()
        && !canary.deleting
    {
        return Err(invalid(problem).into());
    }
    let mut selector = None;
    if has_pods {
        // The primary knows the selector too, so traffic can still be taken from a target that was deleted.
        let sides = Sides {
            target: candidate.as_ref(),
            primary: stable.as_ref(),
        };
        let bound = if stable.is_some() || state.promoted.is_some() {
            canary.readable_record().and_then(|record| record.selector.clone())
        } else {
            None
        };
        let keys = &reconciler.context.workloads.selector_labels;
        selector = if canary.deleting && stable.is_some() {
            sides.selector_to_hand_back(bound.as_ref(), keys)
        } else {
            sides.selector(bound.as_ref(), keys).map_err(invalid)?
        };
        if selector.is_none() && !canary.deleting {
            return Err(target.missing_target(None).into());
        }
    }
    if !binding.traffic_mode.has_services() && state.promoted.is_none() && !canary.deleting {
        check_service_is_unaffected(
            ObservedObject::read(reader, reconciler.name.sibling(Kind::SERVICE, &binding.target))?,
            selector.as_ref(),
        )?;
    }
    Ok(Workloads {
        target,
        primary,
        copy,
        candidate,
        stable,
        selector,
        no_candidate: None,
    })
}

/// A Service that selects the target would be left with no pods, once the primary has taken over.
fn check_service_is_unaffected(service: ObservedObject, selector: Option<&Selector>) -> Result<(), Blocker> {
    let selects = |(service, ours): (&Value, &Selector)| service["spec"]["selector"][&ours.key] == *ours.value;
    if service.json().zip(selector).is_some_and(selects) {
        let problem = format!(
            "spec.service.port: is required, since {} selects the target",
            service.address
        );
        return Err(Blocker::new(Blocker::INVALID, problem));
    }
    Ok(())
}

fn is_made_by_someone_else(workload: &serin_workload::View) -> bool {
    workload.claim.is_none() && workload.revision.is_none()
}

/// The Canary that made `workload`. To make it a target would scale that Canary's serving pods to zero.
fn creator_of(workload: &serin_workload::View) -> Option<String> {
    match &workload.claim {
        Some(claim) => Some(format!("Canary {}", claim.name())),
        None => workload.revision.as_ref().map(|_| "another Canary".to_owned()),
    }
}
