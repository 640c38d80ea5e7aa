//! Where the strategies with a primary differ.

use serin_api::{Percent, Split};

use crate::{Ending, Observation, Run, draft::Draft, flow::Waiting, shared::pods, strategy::traits::Expose};

/// Whatever implements this is a [`Strategy`](crate::strategy::Strategy).
pub(in crate::strategy) trait WithPrimary: Expose {
    /// Raises the candidate's size in `run` to what `share` needs. It never shrinks during a run.
    fn size_for(&self, draft: &Draft, run: &mut Run, share: Percent);

    /// Keeps the candidate at its size, and its pods on the run's revision once they all run it.
    fn keep_candidate(&self, draft: &mut Draft, run: &Run);

    /// Whether the target has been told to run the pods that `run` needs of it.
    fn pods_are_requested(&self, draft: &Draft, run: &Run) -> bool;

    /// The share of traffic that the primary's ready pods can carry.
    fn primary_can_carry(&self, draft: &Draft) -> Percent;

    /// Cuts the share of a candidate that has lost pods, as far as the primary can make up for it.
    fn reduce_share(&self, draft: &mut Draft, run: &Run);

    /// Takes all traffic from a candidate with no pods, if the primary has any.
    fn route_away_if_empty(&self, draft: &mut Draft, run: &Run);

    /// Whether the candidate is to take all traffic from a primary whose update is not ready.
    fn stands_in_for_unready_primary(&self, draft: &Draft) -> bool;

    /// Whether the candidate's pods may still be serving in place of the primary's, whatever the wanted split.
    fn serves_in_place_of_primary(&self, _draft: &Draft) -> bool {
        false
    }

    /// Whether the wanted split must not be written yet, although each side has some pods for it.
    fn withholds_split(&self, _draft: &Draft) -> bool {
        false
    }

    /// In a withdrawal, done once the primary can take all traffic, or has had long enough to get there.
    fn await_room_on_primary(&self, draft: &mut Draft, run: &Run, ending: &Ending) -> Result<(), Waiting>;

    /// The end of a withdrawal: done once the primary has its full size again.
    fn restore_primary_size(&self, _draft: &mut Draft) -> Result<(), Waiting> {
        Ok(())
    }

    /// Keeps the target idle between runs.
    fn keep_target_idle(&self, draft: &mut Draft) -> Waiting {
        pods::keep_idle(draft)
    }

    /// Whether one Service selects the pods of both sides under `split`.
    fn selects_both_sides(&self, _split: Split) -> bool {
        false
    }

    /// Whether work leaves the candidate only because its pods stop, with no write to a route before that.
    fn moves_work_without_routes(&self) -> bool {
        false
    }

    /// Whether the primary is owed pods that it gave up for the candidate's.
    fn moves_replicas_back(&self, _draft: &Draft) -> bool {
        false
    }

    /// The primary's size, with any pods that the candidate runs in its place.
    fn primarys_full_size(&self, draft: &Draft) -> u32 {
        draft.observation.stable.capacity.size
    }

    /// With no stored state, the pods that the target may be running in place of the primary's.
    fn moved_replicas(&self, _observation: &Observation) -> u32 {
        0
    }
}
