//! Checks of the promises, which docs/architecture.md numbers P1 to P11. P1 to P3, P9, P11 and the stored progress are
//! checked at each change. The others are checked at rest, which is when nothing changes any more.

pub(super) mod applies;
pub(super) mod ceiling;
pub(super) mod final_state;
pub(super) mod group_checks;
pub(super) mod harm;
mod in_place;
pub(super) mod jobs;
pub(super) mod progress;
pub(super) mod requests;
pub(super) mod rest;
pub(super) mod rollback;
mod safety;
mod stored;
mod unseen_config_edits;
pub(super) mod windows;
pub(super) mod writers;

pub(super) use self::{
    group_checks::GroupChecks,
    safety::Safety,
    stored::{stage_name, stored_state},
};

/// The error describes the promise that was broken.
pub(super) type CheckResult = Result<(), String>;

fn require(condition: bool, breach: impl FnOnce() -> String) -> CheckResult {
    if condition { Ok(()) } else { Err(breach()) }
}
