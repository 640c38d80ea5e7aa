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
        // A promotion that was called off outlasts its run.
        self.is_marked(side) || (side == Side::Stable && self.called_off.is_some())
    }

    /// Drops the marks that a decision which ends in its stage no longer needs.
    pub(crate) fn settle_stops(&mut self, observation: &Observation) {
        if observation.candidate.capacity.size == 0 {
            self.settle_stop(Side::Candidate);
        }
        if self.run().is_some() || matches!(self.stage, Stage::HandingBack { .. }) {
            // An empty list tells this state from one that was stored with no marks at all.
            self.stopping.get_or_insert_default();
        } else {
            self.stopping = None;
        }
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
