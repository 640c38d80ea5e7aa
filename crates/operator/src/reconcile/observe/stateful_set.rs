//! The two sides of a StatefulSet, which are its first pods and its last.

use serin_api::{Binding, Kind};
use serin_release::{Stage, State};
use serin_workload::View;

use super::{NoSnapshot, workloads::yield_to_older_canary};
use crate::{
    cache::Reader,
    reconcile::{
        Reconciler,
        canary::Canary,
        snapshot::{ObservedObject, Workloads},
    },
    record::Blocker,
};

pub(super) fn read(
    reconciler: Reconciler,
    canary: &Canary,
    binding: &Binding,
    state: &State,
    reader: &mut Reader,
) -> Result<Workloads, NoSnapshot> {
    if state.stage == Stage::Unseen && !canary.deleting {
        yield_to_older_canary(reconciler, canary, reader)?;
    }
    let target = ObservedObject::read(reader, reconciler.name.sibling(Kind::STATEFUL_SET, &binding.target))?;
    let set = target
        .cached
        .as_ref()
        .and_then(|cached| cached.view.workload())
        .filter(|set| !set.deleting);
    let other_holder = set
        .as_ref()
        .and_then(|set| set.held_by.clone())
        .filter(|holder| *holder != canary.owner.name);
    // A run must be able to end. Without a partition it cannot, since a deleted pod would come back on the new
    // revision.
    let is_steerable = |set: &View| {
        set.ordinals
            .as_ref()
            .is_some_and(|ordinals| ordinals.partition.is_some())
    };
    match (&set, &other_holder) {
        _ if canary.deleting => {}
        (_, Some(other_holder)) => {
            return Err(Blocker::new(
                Blocker::CONFLICT,
                format!("{} is held by Canary {other_holder}", target.address),
            )
            .into());
        }
        (None, _) if state.run().is_none() => return Err(target.missing_target().into()),
        (
            Some(
                set @ View {
                    unsupported_reason: Some(problem),
                    ..
                },
            ),
            _,
        ) if state.run().is_none() || !is_steerable(set) => {
            return Err(Blocker::new(Blocker::INVALID_TARGET, format!("{} {problem}", target.address)).into());
        }
        _ => {}
    }
    let set = if other_holder.is_none() { set } else { None };
    let (stable, candidate) = (
        set.as_ref().and_then(View::as_stable),
        set.as_ref().and_then(View::as_candidate),
    );
    Ok(Workloads {
        primary: target.clone(),
        target,
        copy: None,
        candidate,
        stable,
        selector: None,
    })
}
