//! P11 (a rollback waits for nothing that it does not need), at each change: once there is a reason to roll back, the
//! rollback comes within a bound, whatever list hangs.

use std::time::Duration;

use serde_json::Value;
use serin_promises::Side;
use serin_release::{Ending, Stage};
use tokio::time::Instant;

use super::{CheckResult, require, stored_state};
use crate::{model::objects::Counts, scenario::Defect, world::World};

/// The time allowed after a fault: the operator's longest backoff, and then its direct reads.
const RECOVERY_TIME: Duration = Duration::from_secs(25);

/// Why traffic must leave the candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    /// Its pods fail every check.
    FailingChecks,
    /// A person has asked for an abort.
    Abort,
    /// The status says that the run has failed, and the route has yet to follow.
    Decided,
}

#[derive(Default)]
pub(crate) struct Monitor {
    pending: Option<(Reason, Instant)>,
    in_charge: Option<usize>,
    /// Until when a process that has taken over may lack the list which would tell it of the release.
    unaware_until: Option<Instant>,
}

pub(crate) fn check(world: &mut World) -> CheckResult {
    let (now, reason) = (Instant::now(), reason(world));
    if let Some(in_charge) = world.process_in_charge()
        && world
            .rollback
            .in_charge
            .replace(in_charge)
            .is_some_and(|last| last != in_charge)
    {
        world.rollback.unaware_until = world.network.canaries_hang_until;
    }
    let Some((pending, since)) = world.rollback.pending else {
        world.rollback.pending = reason.map(|reason| (reason, now));
        return Ok(());
    };
    if reason != Some(pending) {
        world.coverage.count("rollbacks that were timed", pending);
        world.rollback.pending = reason.map(|reason| (reason, now));
    }
    let allowed = Duration::from_secs(match pending {
        // The threshold is two failed rounds, and one that passed may be under way. A hook or a check takes up to 4 s.
        Reason::FailingChecks => 3 * (u64::from(world.app.interval_seconds) + 12),
        // An object whose list hangs is read every 5 seconds.
        Reason::Abort => 8,
        Reason::Decided => 3,
    });
    let obstructed_until = world.policies.end().unwrap_or(world.began).max(world.disturbed_until);
    let obstructed_until = obstructed_until.max(world.rollback.unaware_until.unwrap_or(world.began));
    let start = since.max(obstructed_until + RECOVERY_TIME);
    require(now <= start + allowed, || {
        format!("a rollback waited {:?} after {pending:?} (P11)", now - since)
    })
}

/// `None` also where the operator must not, or cannot, roll back yet.
fn reason(world: &World) -> Option<Reason> {
    let (canary, app) = (world.storage.canary()?, &world.app);
    let cannot_roll_back = app.is_suspended || app.is_invalid || world.storage.is_canary_deleted();
    if cannot_roll_back || !world.storage.workload(Side::Stable).is_some_and(is_ready) {
        return None;
    }
    let state = stored_state(canary);
    // A member that has voted stays in its stage until its group has decided.
    let is_aborted = world.requests.wants_abort(canary) && state.vote.is_none();
    match state.stage {
        Stage::Withdrawing {
            ending: Ending::Failed(_),
            ..
        } => world
            .storage
            .routed_share()
            .is_some_and(|share| share > 0)
            .then_some(Reason::Decided),
        Stage::Analysing { .. } if is_aborted => Some(Reason::Abort),
        Stage::Analysing { step, .. } if step.number > 0 && !app.skips_analysis && !world.requests.is_forced() => {
            let fails = world
                .serving(Side::Candidate)
                .iter()
                .any(|version| version.has(Defect::FailsChecks));
            (fails && world.storage.target().is_some_and(is_ready)).then_some(Reason::FailingChecks)
        }
        _ => None,
    }
}

fn is_ready(workload: &Value) -> bool {
    let counts = Counts::of(workload);
    counts.wanted > 0 && counts.is_rolled_out()
}
