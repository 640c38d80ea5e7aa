//! What the strategies with a primary share. The stable side is serin's copy of the target, and the target is the
//! candidate, which rests at zero pods.

mod adopt;
pub(super) mod candidate;
mod hand_back;
mod promote;
mod rest;
mod split;
pub(super) mod stable;
mod with_primary;
mod withdraw;
mod writes;

use serin_api::Split;

pub(super) use self::with_primary::WithPrimary;
use super::traits::{Promotion, RestoredSides, Strategy};
use crate::{
    Ending, Observation, PlannedWrite, Run, Stage, Stall,
    draft::Draft,
    flow::{Next, Waiting},
};

impl<T: WithPrimary> Strategy for T {
    fn adopt(&self, draft: &mut Draft, run: Run, stall: Option<Stall>) -> Next {
        adopt::adopting(draft, run, stall)
    }

    fn keep_idle(&self, draft: &mut Draft) -> Waiting {
        self.keep_target_idle(draft)
    }

    fn follow_stable(&self, draft: &mut Draft) {
        rest::note_other_peoples_changes(draft);
    }

    fn is_scaled_up_by_others(&self, observation: &Observation) -> bool {
        observation.candidate_is_up() && observation.declared_size().is_some()
    }

    fn promote(&self, draft: &mut Draft, run: Run, progress: Promotion) -> Next {
        self.keep_candidate(draft, &run);
        match progress {
            Promotion::Promoting => promote::promoting(self, draft, run),
            Promotion::Stalled(cause) => promote::stalled(self, draft, run, cause),
            Promotion::Restoring(cause) => promote::restoring(self, draft, run, cause),
            Promotion::Returning => promote::returning(self, draft, run),
        }
    }

    fn withdraw(&self, draft: &mut Draft, run: &Run, ending: &Ending) -> Result<(), Waiting> {
        withdraw::return_traffic(self, draft, run, ending)?;
        withdraw::stop_candidate(draft, run, ending)?;
        self.restore_primary_size(draft)
    }

    fn begin_deletion(&self, draft: &mut Draft, from: &Stage) -> Next {
        hand_back::begin(draft, from)
    }

    fn hand_back(&self, draft: &mut Draft, size: &mut u32) -> Result<(), Waiting> {
        hand_back::advance(self, draft, size)
    }

    fn terminate(&self, draft: &mut Draft) -> Result<(), Waiting> {
        hand_back::terminate(draft)
    }

    fn writable_split(&self, draft: &Draft) -> Option<Split> {
        split::writable(self, draft)
    }

    fn record_stops(&self, draft: &mut Draft) {
        writes::record_stops(draft);
    }

    fn writes(&self, draft: &Draft) -> Vec<PlannedWrite> {
        writes::plan(self, draft)
    }

    fn restored_sides<'a>(&self, observation: &'a Observation) -> RestoredSides<'a> {
        RestoredSides {
            written_revision: observation.stable.revision.as_ref(),
            lacks_stable: observation.stable.revision.is_none(),
            is_idle: observation.candidate.capacity.size == 0,
            moved_replicas: self.moved_replicas(observation),
        }
    }
}
