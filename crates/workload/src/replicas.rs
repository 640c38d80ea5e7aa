//! The replica count of a Deployment that is a target. The user's count sizes the primary, and serin's the target.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{View, mark, view::count};

/// An *echo* is a tool reading the live count and applying it again. This is how long after the read it may come.
const MAX_ECHO_DELAY: SignedDuration = SignedDuration::from_secs(60);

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
    /// The size that serin last gave a target, or the size that it had when the user's count was last annotated.
    own: Option<u32>,
    /// On a target, the user's previous count, if that was higher than `users`.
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
    /// user's count. If no annotation says who set it, a size during a release is assumed to be serin's.
    pub fn size_set_by_others(&self, in_release: bool) -> Option<u32> {
        let size = self.capacity.size;
        let is_own = self.counts.own.map_or(in_release, |own| own == size) || self.sized_to == Some(size);
        (size > 0 && !is_own).then_some(size)
    }
}

/// Adds the annotations to a merge patch that scales `target` to the size `to`. `users` is the user's count, if the
/// patch overwrites one.
pub(crate) fn annotate_scaling(patch: &mut Value, target: &View, to: u32, users: Option<u32>, at: Timestamp) {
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
    annotate_scaled_to(patch, to);
    if let Some(users) = users {
        annotate_users_count(patch, users);
    }
}

fn annotate_scaled_to(target: &mut Value, size: u32) {
    target["metadata"]["annotations"][mark::SCALED_TO] = json!(size.to_string());
}

/// Makes a merge patch remove the replica count annotations, once serin no longer manages the target's size.
pub(crate) fn remove_annotations(patch: &mut Value) {
    for key in [mark::LAST_SHARE, mark::LOWERED_FROM, mark::REPLICAS, mark::SCALED_TO] {
        patch["metadata"]["annotations"][key] = Value::Null;
    }
}

pub(crate) fn annotate_users_count(workload: &mut Value, users: u32) {
    workload["metadata"]["annotations"][mark::REPLICAS] = json!(users.to_string());
}

/// Keeps the size that the `old` target has through an edit, and annotates the count that the edit asked for.
pub(crate) fn admit(old: &Value, admitted: &mut Value, now: Timestamp) {
    let (live, asked) = (count(&old["spec"]["replicas"]), count(&admitted["spec"]["replicas"]));
    let counts = Counts::of(old);
    // Until serin has scaled it, the target still serves the traffic, so the edit is left alone.
    if counts.own.is_none() && live > 0 {
        return;
    }
    if asked == live {
        // The canary still has the count from before it was lowered, so a rollback to that looks like an echo.
        if counts.lowered_from == Some(asked) && old["spec"]["template"] != admitted["spec"]["template"] {
            annotate_users_count(admitted, asked);
        }
        return;
    }
    admitted["spec"]["replicas"] = json!(live);
    // A canary may have had only a share of the pods. A tool that read that count just before must not make it the user's.
    let last = old["metadata"]["annotations"][mark::LAST_SHARE]
        .as_str()
        .and_then(|it| serde_json::from_str(it).ok());
    let is_late_echo =
        last.is_some_and(|LastShare { size, until }| size == asked && now.duration_since(until) < MAX_ECHO_DELAY);
    if asked == 0 || is_late_echo {
        return;
    }
    if let Some(higher) = counts.users.filter(|users| *users > asked) {
        admitted["metadata"]["annotations"][mark::LOWERED_FROM] = json!(higher.to_string());
    }
    annotate_users_count(admitted, asked);
    // Annotate the live size as serin's, so that the edit's count replaces any that `kubectl scale` gave.
    if live > 0 {
        annotate_scaled_to(admitted, live);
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
    annotate_users_count(&mut patch, asked);
    Some(patch)
}
