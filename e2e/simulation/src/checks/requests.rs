//! What people ask for is answered, and what was accepted is done. No gate that needs a person opens without one.

use serde_json::Value;
use serin_api::{Action, REQUEST, Request, crd};
use serin_release::{Ending, Stage};

use super::{CheckResult, require, stage_name, stored_state};
use crate::{
    model::{objects::text, storage::Change},
    scenario::{App, Routing},
    world::World,
};

/// The requests that were accepted in the current run.
#[derive(Default)]
pub(crate) struct Monitor {
    approvals: u32,
    /// The later of an abort and a promotion.
    order: Option<Action>,
    /// Whether a retry has yet to begin its run.
    owes_retry: bool,
}

impl Monitor {
    /// Whether a person has asked to promote this run, past its checks, gates and window.
    pub fn is_forced(&self) -> bool {
        self.order == Some(Action::Promote)
    }

    /// Whether an abort of this run was accepted, or has yet to be answered.
    pub fn wants_abort(&self, canary: &Value) -> bool {
        let is_abort = |request: Request| request.action == Action::Abort && is_about_latest(&request, canary);
        self.order == Some(Action::Abort) || unanswered(canary).is_some_and(|it| it.parse().is_ok_and(is_abort))
    }
}

/// The text of the Canary's request, if its status has no answer to it.
pub(crate) fn unanswered(canary: &Value) -> Option<&str> {
    let asked = canary["metadata"]["annotations"][REQUEST].as_str();
    asked.filter(|asked| canary["status"]["request"]["text"] != *asked)
}

pub(crate) fn check(world: &mut World, change: &Change) -> CheckResult {
    if change.kind != crd::CANARY {
        return Ok(());
    }
    let (Some(before), canary) = (change.before.as_deref(), &*change.object) else {
        world.requests = Monitor::default();
        return Ok(());
    };
    let (old, new) = (stored_state(before), stored_state(canary));
    // A rotation takes the number of a run that is queued, which keeps what was asked of it.
    let commands = |canary: &Value| canary["status"]["release"]["state"]["orders"].clone();
    let is_renumbered = [before, canary].map(stage_name) == ["Queued"; 2]
        && before["status"]["lastAppliedSpec"] == canary["status"]["lastAppliedSpec"]
        && commands(canary).is_array()
        && commands(before) == commands(canary);
    if old.runs != new.runs && !is_renumbered {
        world.requests = Monitor::default();
    }
    // The user has moved on to another revision.
    world.requests.owes_retry &= before["status"]["lastAppliedSpec"] == canary["status"]["lastAppliedSpec"];
    let answer = &canary["status"]["request"];
    if *answer != before["status"]["request"]
        && let Ok(request) = text(&answer["text"]).parse::<Request>()
    {
        if answer["accepted"] != true {
            world.coverage.count("requests that were refused", request.action);
        } else if is_about_latest(&request, canary) {
            accept(world, &request, old.runs == new.runs);
        } else {
            require(is_about_latest(&request, before), || {
                format!("`{request}` was accepted, although it names another revision")
            })?;
        }
    }
    // A StatefulSet's controller has finished the update, so nothing is left to retry.
    let (promoted, applied) = (
        &canary["status"]["lastPromotedSpec"],
        &canary["status"]["lastAppliedSpec"],
    );
    if *promoted != before["status"]["lastPromotedSpec"] && promoted == applied {
        world.requests.owes_retry = false;
    }
    if stage_name(before) == stage_name(canary) && old.runs == new.runs {
        return Ok(());
    }

    let is_promoted = matches!(
        new.stage,
        Stage::Promoting { .. }
            | Stage::Withdrawing {
                ending: Ending::Promoted,
                ..
            }
    );
    // A member that has voted goes by its group's commit.
    if is_promoted && old.vote.is_some() {
        world.requests.order.take_if(|order| *order == Action::Abort);
    }
    let monitor = &world.requests;
    require(!is_promoted || monitor.order != Some(Action::Abort), || {
        "a release is promoted, although its abort was accepted".to_owned()
    })?;
    let needed = approvals_before(&new.stage, &world.app);
    require(monitor.approvals >= needed || monitor.is_forced(), || {
        format!(
            "it is {} after {} of {needed} approvals",
            stage_name(canary),
            monitor.approvals
        )
    })
}

pub(super) fn check_at_rest(world: &World, canary: &Value) -> CheckResult {
    if world.storage.is_canary_deleted() {
        return Ok(());
    }
    if let Some(request) = unanswered(canary) {
        return Err(format!("`{request}` was never answered (P4)"));
    }
    require(!world.requests.owes_retry || world.app.is_suspended, || {
        "a retry was accepted, and no run began (P4)".to_owned()
    })
}

fn accept(world: &mut World, request: &Request, is_same_run: bool) {
    world.coverage.count("requests that were accepted", request.action);
    match request.action {
        Action::Approve => world.requests.approvals += 1,
        Action::Retry => world.requests.owes_retry = is_same_run,
        Action::Abort => world.requests.order = Some(Action::Abort),
        Action::Promote => {
            world.requests.order = Some(Action::Promote);
            world.safety.force(request.revision.as_str());
        }
    }
}

fn is_about_latest(request: &Request, canary: &Value) -> bool {
    canary["status"]["lastAppliedSpec"] == request.revision.as_str()
}

fn approvals_before(stage: &Stage, app: &App) -> u32 {
    match stage {
        _ if !app.has_approvals => 0,
        Stage::Starting { .. } | Stage::Analysing { .. } => 1,
        Stage::Promoting { .. } if app.skips_analysis => 1,
        Stage::Promoting { .. } if app.routing == Routing::BlueGreen => 2,
        Stage::Promoting { .. } => 3,
        _ => 0,
    }
}
