//! Keeping serin's changes to a target through someone else's edit, such as an apply of the application's manifests.

pub mod autoscaler;
#[cfg(test)]
mod tests;

use crate::mark;

/// serin's annotations on a target. `kubectl rollout undo` puts old ones back, and `kubectl replace` drops them.
pub const MARKS: [&str; 11] = [
    mark::DEADLINE_LIFTED,
    mark::HELD_TEMPLATE,
    mark::LAST_SHARE,
    mark::LOWERED_FROM,
    mark::PAUSED_BY,
    mark::PAUSED_ON,
    mark::FENCED_FOR,
    mark::REPLICAS,
    mark::SCALED_TO,
    mark::SIZED_TO,
    mark::UNDO,
];
