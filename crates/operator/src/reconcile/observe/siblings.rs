//! Other workloads of the namespace whose pods share labels with the target's.

use serin_api::{Hold, LabelMap, Side, Split, WorkloadKind, has_labels};
use serin_runtime::{Address, cache::Unknown};
use serin_workload::{View, pod_labels::Sides};

use super::NoSnapshot;
use crate::{
    cache::Reader,
    reconcile::snapshot::{Snapshot, Workloads},
    record::Blocker,
};

/// The workloads, other than the two sides, whose pods have all of `labels`.
///
/// Only a Canary that `can_wait` waits for a list. The others go on with what is known, and its end wakes them.
pub(super) fn with_labels(
    workloads: &Workloads,
    labels: &LabelMap,
    can_wait: bool,
    reader: &mut Reader,
) -> Result<Vec<(Address, View)>, Unknown> {
    let mut siblings = Vec::new();
    for kind in serin_workload::watched_beside(workloads.target.address.kind).map(WorkloadKind::object_kind) {
        let found = match reader.with_labels(kind, labels) {
            Err(Unknown::Listing) if can_wait => return Err(Unknown::Listing),
            found => found.unwrap_or_default(),
        };
        let views = found
            .into_iter()
            .filter_map(|(name, cached)| Some((name.at(kind), cached.view.workload()?)));
        siblings.extend(views.filter(|(address, view)| {
            !view.deleting && *address != workloads.target.address && *address != workloads.primary.address
        }));
    }
    Ok(siblings)
}

/// Adds to the snapshot's selector the labels that keep it from the siblings' pods. If no label excludes a sibling, a
/// new Canary is refused, and a running one starts no release.
pub(super) fn narrow_selector(snapshot: &mut Snapshot, reader: &mut Reader) -> Result<(), NoSnapshot> {
    let workloads = &snapshot.workloads;
    let Some((mut selector, target)) = workloads.selector.clone().zip(workloads.candidate.as_ref()) else {
        return Ok(());
    };
    // Pods that are under test may be of an earlier template, with other labels.
    if matches!(target.hold, Hold::On(_)) || snapshot.state.split().is_some_and(Split::exposes_candidate) {
        return Ok(());
    }
    let sides = Sides {
        target: Some(target),
        primary: workloads.stable.as_ref(),
    };
    let siblings = with_labels(workloads, &selector.labels(Side::Candidate), snapshot.is_new(), reader)?;
    let indistinguishable = siblings
        .iter()
        .find(|(_, sibling)| !sides.exclude(&mut selector, &sibling.pod_labels));
    let problem = indistinguishable.map(|(sibling, _)| {
        format!(
            "the pods of {sibling} have all the labels of those of {}, and would be taken for them; add a label such \
             as app.kubernetes.io/component to the target's pod template",
            workloads.target.address
        )
    });
    snapshot.workloads.selector = Some(selector);
    problem.map_or(Ok(()), |problem| report_conflict(snapshot, problem))
}

/// Notes whether the primary was made with too few labels in its selector.
pub(super) fn check_primary(snapshot: &mut Snapshot, reader: &mut Reader) -> Result<(), Unknown> {
    let workloads = &snapshot.workloads;
    let Some((primary, selector)) = workloads.stable.as_ref().zip(workloads.selector.as_ref()) else {
        return Ok(());
    };
    let narrower = selector.labels(Side::Stable);
    if primary.selects == narrower {
        return Ok(());
    }
    let siblings = with_labels(workloads, &primary.selects, false, reader)?;
    snapshot.is_primary_ambiguous = siblings
        .iter()
        .any(|(_, sibling)| !has_labels(&sibling.pod_labels, &narrower));
    Ok(())
}

/// Refuses a new Canary. For a running one it notes the conflict: its traffic is still managed, but it starts no
/// release.
pub(super) fn report_conflict(snapshot: &mut Snapshot, problem: String) -> Result<(), NoSnapshot> {
    if snapshot.is_new() {
        return Err(Blocker::new(Blocker::CONFLICT, problem).into());
    }
    snapshot.conflict.get_or_insert(problem);
    Ok(())
}
