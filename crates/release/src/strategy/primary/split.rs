//! Whether the wanted split may be written.

use serin_api::{Percent, Side, Split};

use super::with_primary::WithPrimary;
use crate::{Stage, draft::Draft};

/// The split to write now. One that was safe when it was chosen may have waited, through a crash or a refused write,
/// until a side that it counts on has lost its pods.
pub(super) fn writable(strategy: &dyn WithPrimary, draft: &Draft) -> Option<Split> {
    let split = draft
        .state
        .split()
        .filter(|_| draft.state.stage != Stage::Terminating)?;
    let has_pods = |side| draft.observation.capacity(side).ready >= pods_needed(strategy, draft, split, side);
    // An edit can send the user's workload into an update when only some of a hand-back has been written.
    let is_withheld = (split == Split::HandedBack && draft.state.awaits_pods()) || strategy.withholds_split(draft);
    let is_safe = Side::ALL.into_iter().all(has_pods) && !is_withheld;
    (draft.state.is_routed() || is_safe).then_some(split)
}

/// What the stage has asked of `side`, or else what its share takes. Either way, traffic may go where it is no worse off.
fn pods_needed(strategy: &dyn WithPrimary, draft: &Draft, split: Split, side: Side) -> u32 {
    let (asked, share) = (draft.pods_for_split[side], split.share(side));
    let (stable, candidate) = (
        &draft.observation.stable.capacity,
        &draft.observation.candidate.capacity,
    );
    match side {
        Side::Stable if share == Percent::NONE => 0,
        Side::Stable => asked.unwrap_or(candidate.ready.min(1)),
        Side::Candidate => {
            let needed = asked.unwrap_or_else(|| candidates_pods_for(strategy, draft, split));
            if share == Percent::ALL || stable.ready == 0 {
                needed.min(stable.ready)
            } else {
                needed
            }
        }
    }
}

fn candidates_pods_for(strategy: &dyn WithPrimary, draft: &Draft, split: Split) -> u32 {
    let share = split.share(Side::Candidate);
    match (split, draft.state.run()) {
        (Split::Matched(_) | Split::Mirrored, _) => 1,
        (_, Some(run)) => strategy.pods_for(draft, run, share),
        (_, None) => share.of_rounded_up(1),
    }
}
