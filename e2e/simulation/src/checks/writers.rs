//! Only one process acts on a Canary: the holder of the Lease, or the one whose shard it is in.

use std::time::Duration;

use serin_api::Kind;
use serin_runtime::Call;
use tokio::time::Instant;

use super::{CheckResult, require};
use crate::{model::objects::belongs_to_web, scenario::Operators, world::World};

/// How long a shard may go on after a Canary has left it: a direct read, or a reconciliation that was under way.
const HANDOVER: Duration = Duration::from_secs(10);

/// Judges a call as `process` sends it.
pub(crate) fn check(world: &World, process: usize, call: &Call) -> CheckResult {
    let (Call::Create(to, _)
    | Call::Patch(to, _)
    | Call::PutStatus(to, _)
    | Call::Delete(to, ..)
    | Call::Evict { pod: to, .. }) = call
    else {
        return Ok(());
    };
    let in_charge = world.process_in_charge();
    let can_see_from = world
        .disturbed_until
        .max(world.network.canaries_hang_until.unwrap_or(world.began));
    match world.app.operators {
        Operators::One => Ok(()),
        Operators::Replicas => require(in_charge == Some(process), || {
            format!("operator {process} writes {to} without the Lease")
        }),
        // Any shard may lift what a deleted Canary held, and an Event may have waited.
        Operators::Shards if in_charge.is_none() || to.kind == Kind::EVENT || !belongs_to_web(&to.name.name) => Ok(()),
        Operators::Shards => require(
            in_charge == Some(process) || Instant::now() <= can_see_from + HANDOVER,
            || format!("operator {process} writes {to}, whose Canary is in another shard"),
        ),
    }
}
