//! Decisions whose status write got no answer.
//!
//! Such a write may have been stored all the same. No later reconciliation would then decide it again, and its Events
//! and alerts would never be sent.

use serin_api::resources::Phase;
use serin_release::{Decision, State};

/// More writes than this in a row fail only while the API server is unreachable, and then none of the later ones is
/// stored.
const MAX_KEPT: usize = 4;

#[derive(Default)]
pub(super) struct IndeterminateWrites(Vec<(Decision, Phase)>);

impl IndeterminateWrites {
    /// `earlier_phase` is the phase that `decision` leaves.
    pub fn keep(&mut self, decision: &Decision, earlier_phase: Phase) {
        if !decision.events.is_empty() && self.0.len() < MAX_KEPT {
            self.0.push((decision.clone(), earlier_phase));
        }
    }

    /// The decision that led to `stored`, if it is one of these.
    pub fn take_if_stored(&mut self, stored: &State) -> Option<(Decision, Phase)> {
        let index = self.0.iter().position(|(decision, _)| decision.state == *stored)?;
        Some(std::mem::take(&mut self.0).swap_remove(index))
    }
}
