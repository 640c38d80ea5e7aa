//! `status.rounds`: the latest release's rounds of checks, for people to read. No decision depends on it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serin_api::{
    CheckFailure, Verdict,
    resources::{CanaryStatus, CheckStatus, CheckVerdict, RoundStatus},
};
use serin_release::{Observation, Stage, State, TaskResult};

/// The cache holds the rounds of every Canary, so they are capped.
const MAX_ROUNDS: usize = 30;

/// Brings the run, the step and the rounds in `status` up to `state`. Call it before the weight in `status` is updated,
/// since a round shows the weight at which it ran.
pub(super) fn update(status: &mut CanaryStatus, state: &State, observation: Option<&Observation>, now: &Time) {
    let latest_run = Some(state.runs.into());
    if status.run != latest_run {
        status.run = latest_run;
        status.step = None;
        status.rounds = Vec::new();
    }
    if let Stage::Analysing { step, .. } = &state.stage {
        status.step = Some(step.number.into());
    }
    let Some((run, observation)) = state.run().zip(observation) else {
        return;
    };
    let counted = observation.results.iter().find_map(|result| match result {
        TaskResult::Check(id, verdict, _) if id.run == run.number && id.round.wrapping_add(1) == run.rounds => {
            Some(verdict)
        }
        _ => None,
    });
    let Some(verdict) = counted else { return };
    let number = i64::from(run.rounds);
    if status.rounds.last().is_some_and(|last| last.number == number) {
        return;
    }
    // A round ends at its first failure, and the checks after that show what an earlier one found.
    let checks = Vec::from_iter(state.findings.checks.iter().map(|finding| &finding.shown));
    let ends_it =
        |it: &&CheckStatus| it.dry_run.is_none() && !matches!(it.verdict, CheckVerdict::Passed | CheckVerdict::Waiting);
    let measured = match verdict {
        Verdict::Fail(CheckFailure::Hook { .. } | CheckFailure::Panicked) => 0,
        _ => checks.iter().position(ends_it).map_or(checks.len(), |last| last + 1),
    };
    status.rounds.push(RoundStatus {
        number,
        time: Some(now.clone()),
        weight: status.canary_weight,
        failed: matches!(verdict, Verdict::Fail(_) | Verdict::Fatal(_)),
        values: checks
            .into_iter()
            .take(measured)
            .filter_map(|it| Some((it.name.clone(), it.value.clone()?)))
            .collect(),
    });
    status.rounds.drain(..status.rounds.len().saturating_sub(MAX_ROUNDS));
}
