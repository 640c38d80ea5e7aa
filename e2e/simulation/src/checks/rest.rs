//! P4 (nothing hangs in silence), once nothing changes any more: the release has ended and left things right, or its
//! status names the real wait.

use std::sync::Arc;

use serde_json::Value;
use serin_api::{Kind, hold::Marks};
use serin_models::keda;
use serin_promises::Side;
use serin_release::{Cause, Ending, Stage, WaitReason};

use super::{CheckResult, applies, in_place, jobs, requests, require, stage_name, stored_state};
use crate::{
    model::objects::{CANARY_SERVICE, Counts, PRIMARY, WEB, belongs_to_web, count, items, text},
    scenario::{Routing, Version},
    world::World,
};

/// Returns a label for the state at rest, such as `Succeeded` or `Suspended`, or else the broken promise.
pub(crate) fn check(world: &World) -> Result<String, String> {
    let Some(canary) = world.storage.canary() else {
        return nothing_is_left_behind(world).map(|()| "Deleted".into());
    };
    let (status, state) = (&canary["status"], stored_state(canary));
    let message = text(&status["message"]);
    let wrong_status = || {
        format!(
            "it rests in {} and says {message:?}, which is not why (P4)",
            stage_name(canary)
        )
    };
    require(
        status["observedGeneration"] == canary["metadata"]["generation"],
        wrong_status,
    )?;
    if let Some(reason) = blocked_by(canary) {
        return require(is_blocked(world, reason), wrong_status).map(|()| format!("Blocked: {reason}"));
    }
    requests::check_at_rest(world, canary)?;
    if world.app.is_suspended && canary["metadata"]["deletionTimestamp"].is_null() {
        return require(message.contains("Suspended since"), wrong_status).map(|()| "Suspended".into());
    }
    if matches!(state.stage, Stage::Resting { .. })
        && let Some(target) = world.storage.workload(Side::Candidate)
    {
        let marks = Marks::of(target);
        let is_noted = marks.holder.is_none() || marks.observed_generation == target["metadata"]["generation"].as_i64();
        require(is_noted, || {
            "its target still says that the verdict is old (P4)".to_owned()
        })?;
    }
    match (&state.wait, &state.stage) {
        (Some(wait), _) => require(
            message.contains("Waiting since") && is_real_wait(world, &wait.on),
            wrong_status,
        )
        .map(|()| format!("{}, waiting", stage_name(canary))),
        (None, Stage::Resting { ending, .. }) => has_ended(world, ending).map(|()| text(&status["phase"]).to_owned()),
        // It waits for a retry or an edit.
        (None, Stage::Adopting { .. }) if message.contains("denied the request") => Ok("Adopting, denied".into()),
        (None, _) => Err(wrong_status()),
    }
}

/// A sound version that was applied at rest, with nothing to prevent its release, must have been promoted.
pub(crate) fn sound_version_was_promoted(world: &World) -> CheckResult {
    let can_release = |canary: &Value| {
        let is_prevented = world.app.is_suspended || world.app.is_invalid || is_blocked(world, "InvalidTarget");
        // A StatefulSet whose promoted pods are down is released only by force.
        canary["metadata"]["deletionTimestamp"].is_null() && !is_prevented && !in_place::lacks_pods(&world.storage)
    };
    let latest = version_of(world, Side::Candidate).filter(Version::is_sound);
    require(
        !world.storage.canary().is_some_and(can_release)
            || latest.is_none()
            || latest == version_of(world, Side::Stable),
        || format!("{latest:?} is sound, and was never promoted (P4)"),
    )
}

/// Whether the only copy of the promoted template is gone, and the status says so.
pub(crate) fn has_lost_the_promoted_template(world: &World) -> bool {
    let Some(status) = world.storage.canary().map(|canary| &canary["status"]) else {
        return false;
    };
    let entry = format!("{WEB}-{}", text(&status["lastPromotedSpec"]));
    let is_reported = status
        .to_string()
        .contains(&format!("{entry}, which held its template, is gone"));
    is_reported && world.storage.get(Kind::CONTROLLER_REVISION, &entry).is_none()
}

/// Whether an object is left whose creation landed after its Canary's deletion.
pub(crate) fn has_late_create(world: &World) -> bool {
    let is_late = |object: &Value| world.network.late_creates.contains(&object["metadata"]["uid"]);
    world.storage.canary().is_none() && world.storage.all().any(|(.., object)| is_late(object))
}

pub(crate) fn blocked_by(canary: &Value) -> Option<&str> {
    let conditions = items(&canary["status"]["conditions"]);
    conditions
        .iter()
        .find(|it| it["type"] == "Blocked" && it["status"] == "True")
        .map(|it| text(&it["reason"]))
}

/// Whether the status is blocked by something that the user has really done to the Canary or its target.
pub(crate) fn shows_users_mistake(world: &World) -> bool {
    let reason = world.storage.canary().and_then(blocked_by);
    reason.is_some_and(|reason| is_blocked(world, reason))
}

fn is_blocked(world: &World, reason: &str) -> bool {
    match reason {
        "InvalidSpec" => world.app.is_invalid,
        "AwaitingRestore" => world.app.is_suspended && world.storage.stateful_set().is_some(),
        "TargetNotFound" => world.storage.target().is_none(),
        "InvalidTarget" => world
            .storage
            .stateful_set()
            .is_some_and(|set| count(&set["spec"]["replicas"]) < 2),
        _ => false,
    }
}

fn is_real_wait(world: &World, wait_reason: &WaitReason) -> bool {
    let side = match wait_reason {
        WaitReason::Pods(_) | WaitReason::Return if world.app.routing == Routing::InPlace => {
            return in_place::lacks_pods(&world.storage);
        }
        WaitReason::OwnUpdate => return in_place::lacks_pods(&world.storage),
        WaitReason::Pods(serin_api::Side::Stable) => Side::Stable,
        WaitReason::Pods(serin_api::Side::Candidate) => Side::Candidate,
        // These depend on the other applications, so `group_checks::at_rest` checks them.
        WaitReason::Schedule(_) | WaitReason::Wave(_) | WaitReason::Verdict(_) => {
            return world.app.group_fixture.is_some();
        }
        // No other wait can last: here gates open, timers expire, and the operator's writes succeed in the end.
        _ => return false,
    };
    world.storage.workload(side).is_some() && !is_rolled_out(world, side)
}

fn has_ended(world: &World, ending: &Ending) -> CheckResult {
    let storage = &world.storage;
    let unfinished = |what: &'static str| move || format!("it rests after {ending:?}, but {what} (P4)");
    let routing = world.app.routing;
    jobs::check_at_rest(world, ending)?;
    if routing == Routing::InPlace {
        return in_place::has_ended(storage, ending);
    }
    let replicas = |side| storage.workload(side).map(|it| Counts::of(it).wanted);
    require(replicas(Side::Stable).is_some(), unfinished("the primary is missing"))?;
    let services = [WEB, PRIMARY, CANARY_SERVICE].map(|name| storage.get(Kind::SERVICE, name).is_some());
    require(
        services == [routing.has_services(); 3],
        unfinished("its Services are not as they should be"),
    )?;
    let is_on_primary = match routing {
        Routing::Workers => replicas(Side::Candidate) == Some(0) || !is_rolled_out(world, Side::Stable),
        _ => {
            storage.selected_side() == Some(Side::Stable) && storage.routed_share() == routing.has_route().then_some(0)
        }
    };
    require(is_on_primary, unfinished("traffic is not all on the primary"))?;
    let is_restored = !routing.shares_replicas()
        || !world.safety.is_first_canary()
        || replicas(Side::Stable) >= Some(world.app.replicas);
    require(is_restored, unfinished("the primary has not had its pods back"))?;
    require(
        holds_nothing(world),
        unfinished("the target or its autoscaler is still held"),
    )?;
    applies::autoscalers_have_users_bounds(world)?;
    let pause = storage.get(Kind::SCALED_OBJECT, WEB).map(|it| keda::paused_at(it));
    require(
        pause.is_none_or(|pods| pods == Some(0)),
        unfinished("KEDA could start the target"),
    )?;
    let entries = || storage.history().map(|(_, entry)| entry);
    let runs = storage.canary().map(|canary| stored_state(canary).runs);
    let lacks_outcome = |entry: &Arc<Value>| entry["metadata"]["annotations"]["serin.dev/outcome"].is_null();
    let has_outcome = !entries().any(|entry| Some(count(&entry["revision"])) == runs && lacks_outcome(entry));
    // A run that was cut short may have ended before its entry was created.
    let was_judged = matches!(ending, Ending::Promoted | Ending::Failed(Cause::Checks { .. }));
    require(
        has_outcome || !was_judged || world.policies.denied.contains(&Kind::CONTROLLER_REVISION),
        unfinished("the history has no outcome for it"),
    )?;
    let (stable, latest) = (version_of(world, Side::Stable), version_of(world, Side::Candidate));
    match ending {
        // Its user deleted the only copy of what was to be promoted, and the status says so.
        Ending::Failed(Cause::Denied(why)) if why.ends_with("which held its template, is gone") => Ok(()),
        Ending::Failed(Cause::Denied(_)) => {
            require(!world.policies.denied.is_empty(), unfinished("nothing was denied"))
        }
        Ending::Failed(_) => Ok(()),
        _ => require(
            stable == latest,
            unfinished("the primary does not run the target's version"),
        ),
    }
}

fn nothing_is_left_behind(world: &World) -> CheckResult {
    let mut created_before_deletion = world
        .storage
        .all()
        .filter(|(_, name, it)| belongs_to_web(name) && !world.network.late_creates.contains(&it["metadata"]["uid"]));
    let labelled =
        created_before_deletion.find(|(.., object)| !object["metadata"]["labels"]["serin.dev/canary"].is_null());
    if let Some((kind, name, _)) = labelled {
        return Err(format!("{} {name} has outlived its Canary (P4)", kind.name));
    }
    applies::autoscalers_have_users_bounds(world)?;
    let is_marked = world.storage.target().is_some_and(|it| Marks::of(it).holder.is_some());
    require(holds_nothing(world) && !is_marked, || {
        "the target or its autoscaler is held by a Canary that is gone (P4)".to_owned()
    })
}

fn holds_nothing(world: &World) -> bool {
    world
        .storage
        .all()
        .filter(|(_, name, _)| belongs_to_web(name))
        // A ScaledObject is paused between releases.
        .filter(|(kind, ..)| *kind != Kind::SCALED_OBJECT || world.storage.canary().is_none())
        .all(|(.., object)| {
            let partition = count(&object["spec"]["updateStrategy"]["rollingUpdate"]["partition"]);
            object["spec"]["paused"] != true
                && partition == 0
                && object["metadata"]["annotations"]["serin.dev/paused-by"].is_null()
        })
}

pub(crate) fn version_of(world: &World, side: Side) -> Option<Version> {
    if let Some(set) = world.storage.stateful_set_state(world.elapsed()) {
        return Some(if side == Side::Stable { set.current } else { set.latest });
    }
    Version::of(&world.storage.workload(side)?["spec"]["template"], &world.storage)
}

fn is_rolled_out(world: &World, side: Side) -> bool {
    world
        .storage
        .workload(side)
        .is_some_and(|it| Counts::of(it).is_rolled_out())
}
