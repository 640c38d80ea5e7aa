//! The order of a decision's writes.

use serin_api::Side;

use crate::{Part, PlannedWrite, Precondition, Stage, draft::Draft, strategy::Strategy};

pub(super) fn plan(strategy: &dyn Strategy, draft: &Draft) -> Vec<PlannedWrite> {
    let mut writes = strategy.writes(draft);
    let stage = &draft.state.stage;
    writes.push(match stage {
        Stage::Unseen | Stage::Terminating => Part::NoHolds.into(),
        _ => Part::Holds.into(),
    });
    if draft.desired.reverts {
        writes.push(revert(draft));
    }
    // At the end, the copies of policies are deleted with the Canary, after the primary.
    if *stage != Stage::Terminating {
        writes.extend(outside_releases(draft));
    }
    if draft.desired.finalizes {
        writes.push(PlannedWrite::from(Part::Finalizer).requiring([
            Precondition::Canary,
            Precondition::Routes,
            Precondition::Workload(Side::Stable),
            Precondition::Workload(Side::Candidate),
        ]));
    }
    writes
}

fn revert(draft: &Draft) -> PlannedWrite {
    // An old Secret takes the place of one that has failed only if the stable side's pods work with it.
    let chooses_secrets = draft
        .state
        .revert
        .as_ref()
        .is_some_and(|it| !it.failed_secrets.is_empty());
    let stable = chooses_secrets.then_some(Precondition::Workload(Side::Stable));
    PlannedWrite::from(Part::Revert).requiring(stable.into_iter().chain([Precondition::Workload(Side::Candidate)]))
}

/// The writes that are no part of a release, and so go on during a suspension. A suspended Canary can be deleted too,
/// so its objects' claims must be kept right.
pub(super) fn outside_releases(draft: &Draft) -> Vec<PlannedWrite> {
    let mut writes = vec![Part::Protections.into()];
    if draft.observation.hands_back && !draft.observation.deleting {
        writes.push(Part::Claims.into());
    }
    writes
}
