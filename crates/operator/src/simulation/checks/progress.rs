//! P5 at each write: the status is the only memory, so a write from an old view must never replace a newer one.

use serde_json::Value;
use serin_api::crd;
use serin_release::{Ending, Stage, State};

use super::{Checked, require, stage_name, stored_state};
use crate::simulation::{model::storage::Change, tally::Tally};

pub(crate) fn check(change: &Change, tally: &mut Tally) -> Checked {
    let canary = &*change.object;
    let Some(before) = change.before.as_deref().filter(|_| change.kind == crd::CANARY) else {
        return Ok(());
    };
    let (old, new) = (stored_state(before), stored_state(canary));
    if stage_name(before) != stage_name(canary) {
        tally.count_named("stages", stage_name(canary));
        match &new.stage {
            Stage::Withdrawing {
                ending: Ending::Failed(cause),
                ..
            } => tally.count("rollbacks", cause),
            Stage::Withdrawing { ending, .. } => tally.count("other endings", ending),
            _ => {}
        }
    }
    require(position(&new) >= position(&old), || {
        format!(
            "the stored run and round went back from {:?} to {:?} (P5)",
            position(&old),
            position(&new)
        )
    })?;
    let stands = stage_name(before) == stage_name(canary) && position(&old) == position(&new);
    require(!is_frozen(canary) || (stands && old.split() == new.split()), || {
        "a suspended release moved on (P5)".to_owned()
    })
}

/// A run that has no rounds to show is either queued or over.
fn position(state: &State) -> (u32, u32) {
    let between_runs = if matches!(state.stage, Stage::Unseen | Stage::Queued { .. }) {
        0
    } else {
        u32::MAX
    };
    (state.runs, state.run().map_or(between_runs, |run| run.rounds))
}

fn is_frozen(canary: &Value) -> bool {
    canary["spec"]["suspend"] == true && canary["metadata"]["deletionTimestamp"].is_null()
}
