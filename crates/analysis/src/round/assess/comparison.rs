//! What a comparison's result means for a step, and how long a step waits for evidence.

use serin_api::{Check, CheckFailure, Comparison, RunningTotals, resources::AtLimit};

use super::{Assessment, Outcome};
use crate::{
    Period, Round,
    compare::{Conclusion, LookResult},
};

/// The weight, in percent, from which a step waits for evidence even if it is not the last. Evidence comes fastest when
/// the sides have equal shares, and a higher weight only puts more requests at risk.
const EVEN_WEIGHT: u32 = 50;

fn step_needs_evidence(round: &Round) -> bool {
    round.step.is_last || round.step.share.is_some_and(|share| share.get() >= EVEN_WEIGHT)
}

/// Adds the time since the last round to the wait, if that round waited for evidence. Returns whether this round is the
/// first to reach the limit.
pub(super) fn update_wait(round: &Round, comparison: Comparison, gathered: &mut RunningTotals) -> bool {
    if let Some(since) = &mut gathered.waiting_since {
        gathered.waited = gathered.waited.saturating_add(
            Period {
                from: *since,
                to: round.now,
            }
            .length(),
        );
        *since = round.now;
    }
    let is_over = step_needs_evidence(round) && gathered.waited.saturating_add(round.interval / 2) >= comparison.limit;
    let was_over = gathered.is_limit_reached;
    gathered.is_limit_reached = is_over;
    is_over && !was_over
}

/// The assessment of `result`, if the canary is or looks worse than the primary.
pub(super) fn assess_if_worse(check: &Check, result: &LookResult) -> Option<Assessment> {
    let failure = CheckFailure::Compared {
        metric: check.signal(),
        finding: result.to_string(),
    };
    let outcome = match result.conclusion {
        Conclusion::Harmless | Conclusion::Inconclusive(_) => return None,
        Conclusion::MaybeColdStart => Outcome::NeedsMoreData,
        Conclusion::Suspect => Outcome::Suspect(failure),
        Conclusion::MostlyFailing => Outcome::MostlyFailing(failure),
        Conclusion::Worse => Outcome::Fatal(failure),
    };
    Some(Assessment::new(outcome, result.to_string()))
}

/// The assessment of a result for which [`assess_if_worse`] gives none.
pub(super) fn verdict(
    round: &Round,
    comparison: Comparison,
    result: &LookResult,
    gathered: &mut RunningTotals,
) -> Assessment {
    let outcome = match result.conclusion {
        Conclusion::Inconclusive(_) if !step_needs_evidence(round) => Outcome::Pass,
        Conclusion::Inconclusive(_) if gathered.is_limit_reached && comparison.at_limit == AtLimit::Promote => {
            let LookResult { harm, estimate, .. } = result;
            Outcome::PassWithCaveat(format!(
                "{harm} was not ruled out within the limit of {:?}: {estimate}",
                comparison.limit
            ))
        }
        Conclusion::Inconclusive(_) => Outcome::NeedsMoreData,
        _ => Outcome::Pass,
    };
    gathered.waiting_since = (outcome == Outcome::NeedsMoreData).then_some(round.now);
    let message = match &outcome {
        Outcome::PassWithCaveat(caveat) => caveat.clone(),
        _ => result.to_string(),
    };
    Assessment::new(outcome, message)
}
