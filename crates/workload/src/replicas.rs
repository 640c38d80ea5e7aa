//! The replica count of a Deployment that is a target. The user's count sizes the primary, and serin's the target.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{View, kinds::count, mark};

/// An *echo* is a tool reading the live count and applying it again. This is how long after the read it may come.
const ECHO_LAG: SignedDuration = SignedDuration::from_secs(60);

/// A size that a target had as a share of the user's count, and when it stopped having it. This is a stored format.
#[derive(Serialize, Deserialize)]
struct LastShare {
    size: u32,
    until: Timestamp,
}

/// What a workload's annotations say of its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// On a target, the last count that its user gave. On a primary, the last such count that it has followed.
    pub users: Option<u32>,
    /// The size that serin last gave a target, or found it with when it noted the user's.
    own: Option<u32>,
    /// On a target, the count that `users` has lowered.
    lowered_from: Option<u32>,
}

impl Counts {
    pub(crate) fn of(workload: &Value) -> Self {
        let number = |key| workload["metadata"]["annotations"][key].as_str()?.parse().ok();
        Self {
            users: number(mark::REPLICAS),
            own: number(mark::SCALED_TO),
            lowered_from: number(mark::LOWERED_FROM),
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl View {
    /// A target's size, if someone other than serin gave it that. Zero is its size between releases, and is never the
    /// user's count. Without a mark to go by, a size in a release is serin's.
    pub fn foreign_size(&self, in_release: bool) -> Option<u32> {
        let size = self.capacity.size;
        let is_own = self.counts.own.map_or(in_release, |own| own == size) || self.sized_to == Some(size);
        (size > 0 && !is_own).then_some(size)
    }
}

/// Adds to the merge patch that scales `target` `to` a size. `users` is the user's count, if that replaces one.
pub(crate) fn note_scaling(patch: &mut Value, target: &View, to: u32, users: Option<u32>, at: Timestamp) {
    let from = target.capacity.size;
    let is_share = from > 0 && users.or(target.counts.users).is_some_and(|users| from < users);
    // Only the webhook reads it.
    if is_share && target.is_paused_on_edit {
        patch["metadata"]["annotations"][mark::LAST_SHARE] =
            json!(json!(LastShare { size: from, until: at }).to_string());
    }
    if to == 0 && target.counts.lowered_from.is_some() {
        patch["metadata"]["annotations"][mark::LOWERED_FROM] = Value::Null;
    }
    note_own(patch, to);
    if let Some(users) = users {
        note_users(patch, users);
    }
}

fn note_own(target: &mut Value, size: u32) {
    target["metadata"]["annotations"][mark::SCALED_TO] = json!(size.to_string());
}

/// Adds to the merge patch that gives a target back.
pub(crate) fn forget(patch: &mut Value) {
    for key in [mark::LAST_SHARE, mark::LOWERED_FROM, mark::REPLICAS, mark::SCALED_TO] {
        patch["metadata"]["annotations"][key] = Value::Null;
    }
}

pub(crate) fn note_users(workload: &mut Value, users: u32) {
    workload["metadata"]["annotations"][mark::REPLICAS] = json!(users.to_string());
}

/// Keeps the size that the `old` target has through an edit, and notes the count that the edit asked for.
pub(crate) fn admit(old: &Value, admitted: &mut Value, now: Timestamp) {
    let (live, asked) = (count(&old["spec"]["replicas"]), count(&admitted["spec"]["replicas"]));
    let counts = Counts::of(old);
    // Until serin has scaled it, the target is what serves.
    if counts.own.is_none() && live > 0 {
        return;
    }
    if asked == live {
        // The canary still has the count from before it was lowered, so a rollback to that looks like an echo.
        if counts.lowered_from == Some(asked) && old["spec"]["template"] != admitted["spec"]["template"] {
            note_users(admitted, asked);
        }
        return;
    }
    admitted["spec"]["replicas"] = json!(live);
    // A canary may have had only a share of the pods. A tool that read that count just before must not make it the user's.
    let last = old["metadata"]["annotations"][mark::LAST_SHARE]
        .as_str()
        .and_then(|it| serde_json::from_str(it).ok());
    let is_late_echo =
        last.is_some_and(|LastShare { size, until }| size == asked && now.duration_since(until) < ECHO_LAG);
    if asked == 0 || is_late_echo {
        return;
    }
    if let Some(higher) = counts.users.filter(|users| *users > asked) {
        admitted["metadata"]["annotations"][mark::LOWERED_FROM] = json!(higher.to_string());
    }
    note_users(admitted, asked);
    // It replaces any count that `kubectl scale` gave.
    if live > 0 {
        note_own(admitted, live);
    }
}

/// How far the primary may be changed to follow the user's count.
#[derive(Clone, Copy, Debug)]
pub struct ResizeLimits {
    /// The pods of the whole application, some of which may have been moved from the primary to the canary.
    pub full_size: u32,
    /// Whether the primary may lose pods now.
    pub may_shrink: bool,
}

/// The merge patch by which `primary` follows the count that the user has `asked` for, if it has yet to and now can.
///
/// Each count is followed once, and a primary that someone else has sized since the last one is never shrunk.
pub fn follow(primary: &View, asked: u32, ResizeLimits { full_size, may_shrink }: ResizeLimits) -> Option<Value> {
    let (size, followed) = (primary.capacity.size, primary.counts.users);
    if followed == Some(asked) {
        return None;
    }
    let mut patch = Value::Null;
    if asked > full_size {
        patch["spec"]["replicas"] = json!(size.saturating_add(asked - full_size));
    } else if asked < full_size && followed == Some(full_size) {
        if !may_shrink {
            return None;
        }
        patch["spec"]["replicas"] = json!(asked);
    }
    note_users(&mut patch, asked);
    Some(patch)
}
