//! Each Job starts once in a release, the first must pass before any traffic, and the last reports how the release ended.

use std::collections::BTreeSet;

use serde_json::Value;
use serin_api::{Kind, crd};
use serin_release::{Cause, Ending};

use super::{CheckResult, require, stage_name, stored_state};
use crate::{
    excuses::Excuse,
    model::{
        jobs::{AFTER, BEFORE, role_of},
        objects::{items, text},
        storage::Change,
    },
    world::{World, Writer},
};

/// A run's number, and the uid of its Canary.
type RunId = (u32, String);

#[derive(Default)]
pub(crate) struct Monitor {
    /// The name of every Job that has been created.
    started: BTreeSet<String>,
    /// The runs whose first Job has succeeded.
    passed: BTreeSet<RunId>,
    /// The outcome that each last Job was given.
    pub reports: BTreeSet<(RunId, String)>,
}

/// `share_before` is the canary's share of the route before `change`.
pub(crate) fn check(world: &mut World, by: Writer, change: &Change, share_before: Option<u8>) -> CheckResult {
    if !world.app.has_jobs {
        return Ok(());
    }
    if change.kind == Kind::JOB {
        return follow_job(world, change);
    }
    let Some(canary) = world.storage.canary() else {
        return Ok(());
    };
    let (now, stage) = (world.safety.last(), stage_name(canary));
    let is_step = by.is_operator() && stage == "Analysing" && now.routed.unwrap_or(0) > share_before.unwrap_or(0);
    let was_analysing = change.kind == crd::CANARY && change.before.as_deref().map(stage_name) == Some("Analysing");
    let is_promotion = was_analysing && stage == "Promoting";
    if !(is_step || is_promotion) || world.app.skips_analysis || world.requests.is_forced() {
        return Ok(());
    }
    require(world.jobs.passed.contains(&latest_run(canary)), || {
        "a release went on, although its first Job had not passed (P2)".to_owned()
    })
}

pub(super) fn check_at_rest(world: &World, ending: &Ending) -> CheckResult {
    let Some(canary) = world.storage.canary().filter(|_| world.app.has_jobs) else {
        return Ok(());
    };
    if let Some((name, _)) = world.storage.of_kind(Kind::JOB).next() {
        return Err(format!("Job {name} has outlived its release (P4)"));
    }
    let outcome = match ending {
        Ending::Promoted => "Succeeded",
        // That happens outside a release.
        Ending::Failed(Cause::Bypassed) => return Ok(()),
        Ending::Failed(_) => "Failed",
        _ => return Ok(()),
    };
    let run = latest_run(canary);
    // A run that ends while it is queued has no Jobs, and a Job that is denied or misses its deadline is not tried again.
    let was_refused = world.policies.denied.contains(&Kind::JOB) || world.policies.long_forbidden.contains(&Kind::JOB);
    let is_due = world.jobs.passed.contains(&run) && !was_refused;
    require(
        !is_due || world.jobs.reports.contains(&(run, outcome.to_owned())),
        || format!("no Job was told that the release has {outcome} (P4)"),
    )
}

fn follow_job(world: &mut World, change: &Change) -> CheckResult {
    let (job, name) = (&*change.object, &change.name);
    let (role, condition) = (role_of(job), text(&job["status"]["conditions"][0]["type"]));
    let number = name.split('-').nth(2).and_then(|it| it.parse().ok());
    let owner = text(&job["metadata"]["ownerReferences"][0]["uid"]);
    let run = (number.expect("a Job's name has its run"), owner.to_owned());
    if change.before.is_some() {
        if !change.is_deletion && !condition.is_empty() {
            world.coverage.count_named("Jobs that ended", condition);
        }
        if role == BEFORE && condition == "Complete" {
            world.jobs.passed.insert(run);
        }
        return Ok(());
    }
    world.coverage.count_named("Jobs that started", role);
    if role == AFTER {
        let mut variables = items(&job["spec"]["template"]["spec"]["containers"][0]["env"]).iter();
        let outcome = variables
            .find(|it| it["name"] == "SERIN_OUTCOME")
            .map_or("", |it| text(&it["value"]));
        world.jobs.reports.insert((run, outcome.to_owned()));
    }
    if world.jobs.started.insert(name.clone()) {
        return Ok(());
    }
    // A foreground deletion removes the first without waiting for a create that has timed out.
    let is_deleted = world
        .storage
        .canary()
        .is_none_or(|it| it["metadata"]["uid"] != owner || it["metadata"]["deletionTimestamp"].is_string());
    require(is_deleted, || format!("Job {name} was started a second time (P5)"))?;
    world.excuse(Excuse::LateCreate);
    Ok(())
}

fn latest_run(canary: &Value) -> RunId {
    (stored_state(canary).runs, text(&canary["metadata"]["uid"]).to_owned())
}
