//! The promises for a StatefulSet, which has one workload and no route.

use std::time::Duration;

use serin_api::Kind;
use serin_promises::{Breach, InPlace};
use serin_release::Ending;

use super::{Checked, require};
use crate::simulation::{
    model::{
        objects::text,
        storage::{Change, Storage},
    },
    scenario::Version,
    tally::Tally,
    world::Actor,
};

#[derive(Default)]
pub(super) struct Partition {
    pub monitor: InPlace<Version>,
    /// When someone else last took a pod away.
    evicted_at: Option<Duration>,
}

/// The longest that a pod's deletion goes without showing in the status, and a write based on that status takes to land.
const EVICTION_LAG: Duration = Duration::from_secs(20);

impl Partition {
    /// P1 to P3.
    pub fn check(&mut self, by: Actor, change: &Change, storage: &Storage, at: Duration, tally: &mut Tally) -> Checked {
        let Some(now) = storage.members(at) else { return Ok(()) };
        let is_held = |set: &serde_json::Value| set["metadata"]["labels"]["serin.dev/held"] == "true";
        let resized = change
            .before
            .as_ref()
            .is_some_and(|it| it["spec"]["replicas"] != change.object["spec"]["replicas"]);
        if by == Actor::User && (change.kind == Kind::POD || resized) {
            self.evicted_at = Some(at);
        }
        let is_judged = match by {
            // What is handed back rolls out as it would without a Canary.
            Actor::Operator | Actor::Overtaken { .. } => storage
                .stateful_set()
                .is_some_and(|set| is_held(set) && !has_promoted_template_back(set, storage)),
            Actor::User => change.kind == Kind::STATEFUL_SET && change.before.as_deref().is_some_and(is_held),
            Actor::Collector | Actor::Controller => false,
        };
        if !is_judged {
            self.monitor.accept(now);
            return Ok(());
        }
        let is_unseen = self.evicted_at.is_some_and(|evicted| at < evicted + EVICTION_LAG);
        match self.monitor.observe(now) {
            Some(violation) if is_unseen && matches!(violation.breach, Breach::Dip { .. }) => {
                tally.count_named("excused", "a pod went just before another was given up");
                Ok(())
            }
            violation => violation.map_or(Ok(()), |violation| Err(violation.to_string())),
        }
    }
}

/// Whether it has been given the promoted template, because its controller had started on another.
fn has_promoted_template_back(set: &serde_json::Value, storage: &Storage) -> bool {
    let image = &set["spec"]["template"]["spec"]["containers"][0]["image"];
    let is_promoted = storage
        .canary()
        .is_some_and(|canary| canary["status"]["lastPromotedSpec"] == *image);
    is_promoted && set["metadata"]["annotations"]["serin.dev/set-aside"].is_string()
}

/// Whether some pod is missing or not ready.
pub(super) fn lacks_pods(storage: &Storage) -> bool {
    storage
        .members(Duration::ZERO)
        .is_some_and(|set| set.pods.iter().any(|pod| pod.as_ref().is_none_or(|it| !it.is_ready)))
}

/// P4, for a release that says it has ended.
pub(super) fn has_ended(storage: &Storage, ending: &Ending) -> Checked {
    let unfinished = |what: &'static str| move || format!("it rests after {ending:?}, but {what} (P4)");
    let set = storage
        .members(Duration::ZERO)
        .ok_or_else(unfinished("the target is missing"))?;
    let promoted = storage
        .canary()
        .map(|canary| text(&canary["status"]["lastPromotedSpec"]));
    require(
        set.partition == i32::MAX as usize,
        unfinished("the next edit would not be held"),
    )?;
    require(
        promoted == Some(&set.current.image),
        unfinished("an evicted pod would not come back as promoted"),
    )?;
    require(
        set.pods.iter().flatten().all(|pod| pod.version == set.current),
        unfinished("a pod was not put back"),
    )?;
    require(
        matches!(ending, Ending::Failed(_)) || set.current == set.latest,
        unfinished("its template was not promoted"),
    )
}
