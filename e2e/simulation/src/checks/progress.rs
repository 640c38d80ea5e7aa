//! P5 (a crash changes nothing) at each write: the status is the operator's only memory, so one that is based on a
//! stale read must never replace a newer one.

use serde_json::Value;
use serin_api::crd;
use serin_release::{Ending, Stage};

use super::{CheckResult, require, stage_name, stored::State, stored_state};
use crate::{coverage::Coverage, model::storage::Change};

pub(crate) fn check(change: &Change, coverage: &mut Coverage) -> CheckResult {
    let canary = &*change.object;
    let Some(before) = change.before.as_deref().filter(|_| change.kind == crd::CANARY) else {
        return Ok(());
    };
    let (old, new) = (stored_state(before), stored_state(canary));
    if stage_name(before) != stage_name(canary) {
        coverage.count_named("stages", stage_name(canary));
        match &new.stage {
            Stage::Withdrawing {
                ending: Ending::Failed(cause),
                ..
            } => coverage.count("rollbacks", cause),
            Stage::Withdrawing { ending, .. } => coverage.count("other endings", ending),
            _ => {}
        }
    }
    require(run_and_round(&new) >= run_and_round(&old), || {
        format!(
            "the stored run and round went back from {:?} to {:?} (P5)",
            run_and_round(&old),
            run_and_round(&new)
        )
    })?;
    let is_unchanged = stage_name(before) == stage_name(canary) && run_and_round(&old) == run_and_round(&new);
    require(
        !is_suspended(canary) || (is_unchanged && old.route == new.route),
        || "a suspended release moved on (P5)".to_owned(),
    )
}

/// The numbers of the run and its round. A queued run sorts before all of its rounds, and one that is over after them.
fn run_and_round(state: &State) -> (u32, u32) {
    let between_runs = if matches!(state.stage, Stage::Unseen | Stage::Queued(_)) {
        0
    } else {
        u32::MAX
    };
    (state.runs, state.run.as_ref().map_or(between_runs, |run| run.rounds))
}

fn is_suspended(canary: &Value) -> bool {
    canary["spec"]["suspend"] == true && canary["metadata"]["deletionTimestamp"].is_null()
}
