//! A release starts only while its window is open, and until then names the next opening.

use std::time::Duration;

use serin_api::crd;
use serin_release::{Delay, WaitReason};

use super::{CheckResult, require, stored_state};
use crate::{model::storage::Change, scenario::WINDOW, world::World};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// How long a decision can take to be stored, under any fault.
const WRITE_DELAY: Duration = Duration::from_secs(30);

/// When the window next opens after `time`. Both count from the start of a simulation, which is at midnight.
pub(crate) fn next_opening(time: Duration) -> Duration {
    let (opens, _) = WINDOW;
    let whole_days = (time + DAY - opens).as_secs() / DAY.as_secs();
    opens + DAY * whole_days as u32
}

pub(crate) fn check(world: &mut World, change: &Change) -> CheckResult {
    let Some(before) = change
        .before
        .as_deref()
        .filter(|_| world.app.has_window && change.kind == crd::CANARY)
    else {
        return Ok(());
    };
    let (old, new, now) = (stored_state(before), stored_state(&change.object), world.elapsed());
    if let Some(WaitReason::Schedule(Delay::Window(named, _))) = new.wait.as_ref().map(|wait| &wait.on)
        && old
            .wait
            .is_none_or(|wait| new.wait.as_ref().is_some_and(|new| new.on != wait.on))
    {
        world.coverage.count_named("windows", "Awaited");
        let opening_after = |time| world.now() - now + next_opening(time);
        let openings = [now.saturating_sub(WRITE_DELAY), now].map(opening_after);
        require(openings.contains(named), || {
            format!("it waits for a window at {named}, which opens at {} (P4)", openings[1])
        })?;
    }
    let was_under_test = stored_state(before).is_under_test() && old.runs == new.runs;
    if !new.is_under_test() || was_under_test || world.requests.is_forced() {
        return Ok(());
    }
    world.coverage.count_named("windows", "Entered");
    let (_, length) = WINDOW;
    let open_for = now + DAY - next_opening(now);
    require(open_for <= length + WRITE_DELAY, || {
        format!("a release started {open_for:?} after its window had opened for {length:?}")
    })
}
