//! What a comparison's finding means for a step, and how long a step is held for evidence.

use serin_api::{Check, CheckFailure, Comparison, Gathered, resources::AtLimit};

use super::{Assessment, Outcome};
use crate::{
    Period, Round,
    compare::{Conclusion, Finding},
};

/// Evidence comes fastest when the sides have equal shares. Beyond that it comes slower and risks more, so it is asked
/// for from there on, and not only at the last step.
const EVEN: u32 = 50;

fn wants_evidence(round: &Round) -> bool {
    round.step.is_last || round.step.share.is_some_and(|share| share.get() >= EVEN)
}

/// Adds the time since the last round to the wait, if that round held the step. Returns whether this round is the
/// first to reach the limit.
pub(super) fn count_wait(round: &Round, comparison: Comparison, gathered: &mut Gathered) -> bool {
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
    let is_over = wants_evidence(round) && gathered.waited.saturating_add(round.interval / 2) >= comparison.limit;
    let was_over = gathered.is_limit_reached;
    gathered.is_limit_reached = is_over;
    is_over && !was_over
}

/// The assessment of `finding`, if the canary is or looks worse than the primary.
pub(super) fn if_worse(check: &Check, finding: &Finding) -> Option<Assessment> {
    let failure = CheckFailure::Compared {
        metric: check.signal(),
        finding: finding.to_string(),
    };
    let outcome = match finding.conclusion {
        Conclusion::Harmless | Conclusion::Unsettled(_) => return None,
        Conclusion::Cold => Outcome::Hold,
        Conclusion::Suspect => Outcome::Suspect(failure),
        Conclusion::Broken => Outcome::Broken(failure),
        Conclusion::Worse => Outcome::Fatal(failure),
    };
    Some(Assessment::new(outcome, finding.to_string()))
}

/// The assessment of a finding for which [`if_worse`] gives none.
pub(super) fn verdict(round: &Round, comparison: Comparison, finding: &Finding, gathered: &mut Gathered) -> Assessment {
    let outcome = match finding.conclusion {
        Conclusion::Unsettled(_) if !wants_evidence(round) => Outcome::Pass,
        Conclusion::Unsettled(_) if gathered.is_limit_reached && comparison.at_limit == AtLimit::Promote => {
            let Finding { harm, estimate, .. } = finding;
            Outcome::PassWithout(format!(
                "{harm} was not ruled out within the limit of {:?}: {estimate}",
                comparison.limit
            ))
        }
        Conclusion::Unsettled(_) => Outcome::Hold,
        _ => Outcome::Pass,
    };
    gathered.waiting_since = (outcome == Outcome::Hold).then_some(round.now);
    let message = match &outcome {
        Outcome::PassWithout(caveat) => caveat.clone(),
        _ => finding.to_string(),
    };
    Assessment::new(outcome, message)
}
