//! Writes that stop pods, and whose outcome is unknown.
//!
//! A write that timed out, or whose process died, may still land. So a side is marked in the state that allows such a
//! write, which is stored before the write is made. Traffic goes back to a marked side only behind a fence.

use serde::{Deserialize, Serialize};
use serin_api::Side;

use crate::{Observation, Stage, State};

/// The sides whose pods a write may yet stop.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stopping(Vec<Side>);

impl Stopping {
    pub(super) fn of(is_marked: impl Fn(Side) -> bool) -> Self {
        Self(Side::ALL.into_iter().filter(|side| is_marked(*side)).collect())
    }
}

impl State {
    /// Records that, from this state on, a write may stop some of `side`'s pods.
    pub(crate) fn allow_stop(&mut self, side: Side) {
        self.stopping = Some(Stopping::of(|it| it == side || self.is_marked(it)));
    }

    /// Records that no such write is left to land.
    pub(crate) fn settle_stop(&mut self, side: Side) {
        self.stopping = Some(Stopping::of(|it| it != side && self.is_marked(it)));
    }

    /// Whether an earlier write may yet stop some of `side`'s pods.
    pub(crate) fn may_be_stopping(&self, side: Side) -> bool {
        // A promotion that was called off outlasts its run, and may land as the traffic is put back.
        let puts_traffic_back = matches!(self.stage, Stage::Withdrawing { .. } | Stage::HandingBack { .. });
        self.is_marked(side) || (side == Side::Stable && puts_traffic_back && self.called_off.is_some())
    }

    /// Drops the marks that a decision which ends in its stage no longer needs.
    pub(crate) fn settle_stops(&mut self, observation: &Observation) {
        // An autoscaler whose pause has yet to land may start the pods again, and that pause then stops them.
        let is_at_rest = matches!(self.stage, Stage::Resting { .. } | Stage::Terminating);
        let may_restart = observation.is_autoscaled() && !is_at_rest;
        if observation.candidate.capacity.size == 0 && !may_restart {
            self.settle_stop(Side::Candidate);
        }
        if self.run().is_some() || matches!(self.stage, Stage::HandingBack { .. }) {
            // An empty list tells this state from one that was stored with no marks at all.
            self.stopping.get_or_insert_default();
            return;
        }
        // Pods that someone starts between runs are stopped too, and a hand-back or the next run may count on them.
        let stops_idle_pods = self.is_marked(Side::Candidate) && self.stage != Stage::Terminating;
        self.stopping = stops_idle_pods.then(|| Stopping(vec![Side::Candidate]));
    }

    /// Whether `stored` has each mark that this state has. To lose the end of one only costs a fence.
    pub(super) fn has_stored_its_stops(&self, stored: &Self) -> bool {
        Side::ALL
            .into_iter()
            .all(|side| stored.is_marked(side) || !self.is_marked(side))
    }

    fn is_marked(&self, side: Side) -> bool {
        self.stopping.as_ref().is_some_and(|sides| sides.0.contains(&side))
    }
}

#[cfg(test)]
mod tests {
    use serin_api::Revision;

    use super::*;

    #[test]
    fn a_promotion_that_was_called_off_may_stop_the_stable_side_alone() {
        let state = State {
            stage: Stage::HandingBack { size: 1 },
            called_off: Some(Revision::stored("v2")),
            ..State::default()
        };
        assert!(state.may_be_stopping(Side::Stable));
        assert!(!state.may_be_stopping(Side::Candidate));
    }

    #[test]
    fn a_new_mark_must_be_stored_and_the_end_of_one_need_not_be() {
        let (unmarked, mut marked) = (State::default(), State::default());
        marked.allow_stop(Side::Candidate);
        assert!(!marked.has_stored_its_stops(&unmarked));
        assert!(marked.has_stored_its_stops(&marked));
        assert!(unmarked.has_stored_its_stops(&marked));
    }
}
