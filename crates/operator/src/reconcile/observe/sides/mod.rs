//! The two sides of a target, and whether this Canary may use them.

mod copied;
mod within;

use serin_api::{Binding, crd};
use serin_release::State;
use serin_runtime::Name;
use serin_workload::Layout;

use super::NoSnapshot;
use crate::{
    cache::{Reader, View},
    reconcile::{Reconciler, canary::Canary, snapshot::Workloads},
    record::Blocker,
};

pub(super) fn read(
    reconciler: Reconciler,
    canary: &Canary,
    binding: &Binding,
    state: &State,
    reader: &mut Reader,
) -> Result<Workloads, NoSnapshot> {
    match serin_workload::of(binding.kind).properties().layout {
        Layout::Copied(_) => copied::read(reconciler, canary, binding, state, reader),
        Layout::Within(kind) => within::read(reconciler, canary, (binding, kind), state, reader),
    }
}

fn yield_to_older_canary(reconciler: Reconciler, canary: &Canary, reader: &mut Reader) -> Result<(), NoSnapshot> {
    let Some(ours) = canary.cached.view.canary_summary() else {
        return Ok(());
    };
    let same_target = |_: &Name, view: &View| {
        view.canary_summary()
            .is_some_and(|summary| summary.target == ours.target)
    };
    for (other, _) in reconciler
        .context
        .cache
        .find(crd::CANARY, &reconciler.name.namespace, same_target)
    {
        if let Some(summary) = reader
            .get(&other.at(crd::CANARY))?
            .as_ref()
            .and_then(|it| it.view.canary_summary())
            && (&summary.created, &other) < (&ours.created, reconciler.name)
        {
            return Err(Blocker::new(Blocker::CONFLICT, format!("Canary {} has the same target", other.name)).into());
        }
    }
    Ok(())
}
