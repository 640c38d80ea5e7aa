//! In a release, the canary never gets more pods than `maxCanaryReplicas`.

use std::time::Duration;

use serin_api::Kind;
use tokio::time::Instant;

use super::{CheckResult, require, stage_name};
use crate::{
    model::{
        objects::{Counts, WEB},
        storage::Change,
    },
    world::{World, Writer},
};

/// How long the operator may take to bound an autoscaler, after a fault or an act.
const BOUNDS_WITHIN: Duration = Duration::from_secs(30);

pub(crate) fn check(world: &mut World, by: Writer, change: &Change) -> CheckResult {
    let (Some(ceiling), Some(before)) = (world.app.ceiling, change.before.as_deref()) else {
        return Ok(());
    };
    let pods = Counts::of(&change.object).wanted;
    let grows = change.kind == Kind::DEPLOYMENT && change.name == WEB && pods > Counts::of(before).wanted;
    let stage = world.storage.canary().map_or("", stage_name);
    let is_releasing = [
        "Starting",
        "Analysing",
        "Promoting",
        "Stalled",
        "Restoring",
        "Returning",
    ]
    .contains(&stage);
    let obstructed_until = world.policies.end().unwrap_or(world.began).max(world.disturbed_until);
    let is_judged = match by {
        Writer::Controller => {
            let can_act = !world.app.is_suspended && !world.app.is_invalid;
            can_act && Instant::now() > obstructed_until + BOUNDS_WITHIN
        }
        _ => by.is_operator(),
    };
    if !grows || !is_releasing || !is_judged {
        return Ok(());
    }
    if pods == ceiling && ceiling < world.app.replicas {
        world.coverage.count_named("canaries", "Capped");
    }
    require(pods <= ceiling, || {
        format!("the canary was given {pods} pods, under a ceiling of {ceiling}")
    })
}
