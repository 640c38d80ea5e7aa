//! The two sides of a Knative Service, which are two of its revisions.

use serin_api::{Binding, Hold, Kind, Revision};
use serin_release::{Stage, State};
use serin_traffic::PRIMARY_REVISION;
use serin_workload::{View, latest_revision};

use super::{NoSnapshot, workloads::yield_to_older_canary};
use crate::{
    cache::Reader,
    reconcile::{
        Reconciler,
        canary::Canary,
        snapshot::{ObservedObject, Workloads},
    },
};

pub(super) fn read(
    reconciler: Reconciler,
    canary: &Canary,
    binding: &Binding,
    state: &State,
    reader: &mut Reader,
) -> Result<Workloads, NoSnapshot> {
    if state.stage == Stage::Unseen {
        yield_to_older_canary(reconciler, canary, reader)?;
    }
    let target = ObservedObject::read(reader, reconciler.name.sibling(binding.target_kind(), &binding.target))?;
    let service = target.json().unwrap_or_default();
    let latest = target.report().and_then(|report| latest_revision(&report["status"]));
    let mut side = |wanted: Revision, running: &Revision| -> Result<_, NoSnapshot> {
        let observed = ObservedObject::read(
            reader,
            reconciler.name.sibling(Kind::KNATIVE_REVISION, running.as_str()),
        )?;
        let view = View::of_knative(&service, wanted, &observed.report().unwrap_or_default()["status"]);
        Ok((observed, view))
    };

    // A run's traffic goes to its revision by name, so no other hold is needed.
    let held = match state.stage {
        Stage::Withdrawing { .. } => None,
        _ => state.run().map(|run| &run.revision),
    };
    let candidate = latest
        .map(|latest| side(latest.clone(), held.unwrap_or(&latest)))
        .transpose()?;
    let hold = held.cloned().map_or(Hold::Off, Hold::On);
    let candidate = candidate
        .map(|(_, view)| View { hold, ..view })
        .filter(|view| !view.deleting);
    if candidate.is_none() && state.run().is_none() && !canary.deleting {
        return Err(target.missing_target().into());
    }

    let promoted = service["metadata"]["annotations"][PRIMARY_REVISION]
        .as_str()
        .filter(|name| !name.is_empty());
    let (primary, stable) = promoted
        .map(Revision::stored)
        .map(|name| side(name.clone(), &name))
        .transpose()?
        .unzip();
    Ok(Workloads {
        primary: primary.unwrap_or(target.clone()),
        target,
        copy: None,
        candidate,
        stable,
        selector: None,
    })
}
