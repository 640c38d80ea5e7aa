//! Whether the wanted split is in place.

use serin_api::Split;

use crate::{Ending, Observation, Stage, draft::Draft, strategy::Strategy};

/// Records since when the wanted split has been in place. `stage` decides whether a router's objection counts.
pub(super) fn observe(strategy: &dyn Strategy, draft: &mut Draft, stage: &Stage) {
    let observation = draft.observation;
    let Some(route) = &mut draft.state.route else { return };
    let is_accepted = observation.objection.is_none() || !needs_acceptance(observation, stage, route.split);
    if !strategy.is_written(observation.route, route.split) {
        route.since = None;
    } else if is_accepted && route.since.is_none() {
        route.since = Some(observation.now);
    }
}

/// Whether `split` is in place only once the router has accepted it. A rollback never waits for that.
fn needs_acceptance(observation: &Observation, stage: &Stage, split: Split) -> bool {
    let candidate = &observation.candidate;
    let candidate_has_pods = candidate.has_no_pods || candidate.capacity.ready > 0;
    match stage {
        Stage::Analysing { .. } | Stage::Promoting { .. } | Stage::Returning { .. } => split != Split::AT_REST,
        Stage::Withdrawing { ending, .. } => candidate_has_pods && matches!(ending, Ending::Promoted | Ending::Skipped),
        _ => false,
    }
}
