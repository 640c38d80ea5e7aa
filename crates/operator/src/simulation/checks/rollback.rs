//! P11 at each change: once there is a reason to roll back, the rollback comes within a bound, whatever list hangs.

use std::time::Duration;

use serde_json::Value;
use serin_api::REQUEST;
use serin_promises::Side;
use serin_release::{Ending, Stage};
use tokio::time::Instant;

use super::{Checked, require, stored_state};
use crate::simulation::{
    model::objects::{count, text},
    scenario::Flaw,
    world::World,
};

/// After a fault, for the operator's longest backoff, and then for its direct reads.
const RECOVERY: Duration = Duration::from_secs(25);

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
    /// When the last fault ended, or the user last acted.
    excused_until: Option<Instant>,
}

impl Monitor {
    pub fn excuse_until(&mut self, end: Instant) {
        self.excused_until = self.excused_until.max(Some(end));
    }
}

pub(crate) fn check(world: &mut World) -> Checked {
    let (now, reason) = (Instant::now(), reason(world));
    let Some((pending, since)) = world.rollback.pending else {
        world.rollback.pending = reason.map(|reason| (reason, now));
        return Ok(());
    };
    if reason != Some(pending) {
        world.tally.count("rollbacks that were timed", pending);
        world.rollback.pending = reason.map(|reason| (reason, now));
    }
    let allowed = Duration::from_secs(match pending {
        // The threshold is two failed rounds, and one that passed may be under way. A hook or a check takes up to 4 s.
        Reason::FailingChecks => 3 * (u64::from(world.app.interval_seconds) + 12),
        // An object whose list hangs is read every 5 seconds.
        Reason::Abort => 8,
        Reason::Decided => 3,
    });
    let start = world
        .rollback
        .excused_until
        .map_or(since, |end| since.max(end + RECOVERY));
    require(now <= start + allowed, || {
        format!("a rollback waited {:?} after {pending:?} (P11)", now - since)
    })
}

/// `None` also where the operator must not, or cannot, roll back yet.
fn reason(world: &World) -> Option<Reason> {
    let (canary, app) = (world.storage.canary()?, &world.app);
    let is_held = app.is_suspended || app.is_invalid || world.storage.is_canary_going();
    if is_held || !world.storage.workload(Side::Stable).is_some_and(is_ready) {
        return None;
    }
    let is_aborted = text(&canary["metadata"]["annotations"][REQUEST]).starts_with("abort");
    match stored_state(canary).stage {
        Stage::Withdrawing {
            ending: Ending::Failed(_),
            ..
        } => world
            .storage
            .routed_share()
            .is_some_and(|share| share > 0)
            .then_some(Reason::Decided),
        Stage::Analysing { .. } if is_aborted => Some(Reason::Abort),
        Stage::Analysing { step, .. } if step.number > 0 && !app.skips_analysis => {
            let fails = world
                .serving(Side::Candidate)
                .iter()
                .any(|version| version.has(Flaw::FailsChecks));
            (fails && world.storage.target().is_some_and(is_ready)).then_some(Reason::FailingChecks)
        }
        _ => None,
    }
}

fn is_ready(workload: &Value) -> bool {
    let (size, status) = (count(&workload["spec"]["replicas"]), &workload["status"]);
    let counts = [
        &status["replicas"],
        &status["updatedReplicas"],
        &status["availableReplicas"],
    ];
    size > 0 && counts.into_iter().all(|pods| count(pods) == size)
}
