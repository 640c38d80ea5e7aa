//! Whether the wanted split is in place, and whether it may be written.

use serin_api::{Percent, Side, Split};

use crate::{Ending, Observation, Route, Stage, draft::Draft, shared::traffic, strategy::Strategy};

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

/// The split to write now. One that was safe when it was chosen may have waited, through a crash or a
/// refused write, until a side that it counts on has lost its pods.
pub(super) fn writable_split(strategy: &dyn Strategy, draft: &Draft) -> Option<Split> {
    let (observation, state) = (draft.observation, &draft.state);
    if state.stage == Stage::Terminating {
        return None;
    }
    let Route { split, since } = state.route?;
    let (stable, candidate) = (observation.stable.capacity.ready, observation.candidate.capacity.ready);
    let share = split.share(Side::Candidate);
    let needed = match &state.stage {
        Stage::HandingBack { .. } if draft.latest().is_none() || observation.candidate.has_no_pods => 0,
        Stage::HandingBack { size } => share.of_rounded_up(*size),
        _ if matches!(split, Split::Matched(_) | Split::Mirrored) => 1,
        stage => stage
            .run()
            .map_or(share.of_rounded_up(1), |run| strategy.pods_for(draft, run, share)),
    };
    let candidate_has_capacity = candidate >= needed || stable == 0 || (share == Percent::ALL && candidate >= stable);
    let stable_has_capacity = match &state.stage {
        _ if share == Percent::ALL => true,
        Stage::Withdrawing {
            ending: Ending::Initialized,
            ..
        } => observation.stable_can_take_over(),
        Stage::Withdrawing { run, ending, .. } if traffic::fix_may_replace_candidate(draft, run, ending) => true,
        // A step only takes traffic from the stable side, which a threshold of zero allows to be down.
        Stage::Analysing { step, .. } if share <= step.weight && split != Split::AT_REST => {
            stable > 0 || observation.rules.stable_ready == Percent::NONE
        }
        _ => stable > 0 || candidate == 0,
    };
    // An edit can send the user's workload into an update when only some of a hand-back has been written.
    let must_wait_for_pods = (split == Split::HandedBack && state.awaits_pods()) || strategy.withholds_split(draft);
    let is_in_place = since.is_some();
    let is_safe = candidate_has_capacity && stable_has_capacity && !must_wait_for_pods;
    (is_in_place || is_safe).then_some(split)
}
