//! The promises for a StatefulSet, which has one workload and no route.

use std::time::Duration;

use serin_api::Kind;
use serin_promises::{Breach, InPlaceMonitor};
use serin_release::{Cause, Ending};

use super::{CheckResult, require};
use crate::{
    excuses::Excuse,
    model::{
        objects::{count, text},
        storage::{Change, Storage},
    },
    scenario::Version,
    world::Writer,
};

#[derive(Default)]
pub(super) struct InPlaceChecks {
    pub monitor: InPlaceMonitor<Version>,
    /// When someone else last took a pod away.
    evicted_at: Option<Duration>,
    /// The revision that a person last asked to promote.
    forced: Option<Version>,
}

/// The longest that a pod's deletion goes without showing in the status, and a write based on that status takes to land.
const EVICTION_DELAY: Duration = Duration::from_secs(20);

impl InPlaceChecks {
    /// Notes that a person has asked to promote `revision`.
    pub fn force(&mut self, revision: &str) {
        let version = Version {
            image: revision.to_owned(),
            ..Version::default()
        };
        self.monitor.passed(version.clone());
        self.forced = Some(version);
    }

    /// P1 to P3: no dropped request, no promotion without analysis, and the last healthy copy keeps running.
    pub fn check(
        &mut self,
        by: Writer,
        change: &Change,
        storage: &Storage,
        at: Duration,
        excuses: &mut Vec<Excuse>,
    ) -> CheckResult {
        let Some(now) = storage.stateful_set_state(at) else {
            return Ok(());
        };
        let is_held = |set: &serde_json::Value| set["metadata"]["labels"]["serin.dev/held"] == "true";
        let resized = change
            .before
            .as_ref()
            .is_some_and(|it| it["spec"]["replicas"] != change.object["spec"]["replicas"]);
        if by == Writer::User && (change.kind == Kind::POD || resized) {
            self.evicted_at = Some(at);
        }
        if storage
            .stateful_set()
            .is_some_and(|set| has_promoted_template_back(set, storage))
        {
            self.monitor.passed(now.latest.clone());
        }
        let is_judged = match by {
            // With pods down already, a person has asked for this fix to reach all of them.
            _ if by.is_operator() && self.forced.as_ref() == Some(&now.latest) && seems_to_lack_pods(storage) => false,
            // What is handed back rolls out as it would without a Canary.
            Writer::Operator | Writer::Overtaken { .. } => storage
                .stateful_set()
                .is_some_and(|set| is_held(set) && !has_promoted_template_back(set, storage)),
            Writer::User => change.kind == Kind::STATEFUL_SET && change.before.as_deref().is_some_and(is_held),
            Writer::Collector | Writer::Controller => false,
        };
        if !is_judged {
            self.monitor.accept(now);
            return Ok(());
        }
        let is_unseen = self.evicted_at.is_some_and(|evicted| at < evicted + EVICTION_DELAY);
        match self.monitor.observe(now) {
            Some(violation) if is_unseen && matches!(violation.breach, Breach::Dip { .. }) => {
                excuses.push(Excuse::UnseenEviction);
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
        .stateful_set_state(Duration::ZERO)
        .is_some_and(|set| set.pods.iter().any(|pod| pod.as_ref().is_none_or(|it| !it.is_ready)))
}

/// The same, or its status has yet to show that they are all ready again.
fn seems_to_lack_pods(storage: &Storage) -> bool {
    let shows_too_few =
        |set: &serde_json::Value| count(&set["status"]["availableReplicas"]) < count(&set["spec"]["replicas"]);
    lacks_pods(storage) || storage.stateful_set().is_some_and(shows_too_few)
}

/// P4 (nothing hangs in silence), for a release that says it has ended.
pub(super) fn has_ended(storage: &Storage, ending: &Ending) -> CheckResult {
    let unfinished = |what: &'static str| move || format!("it rests after {ending:?}, but {what} (P4)");
    let set = storage
        .stateful_set_state(Duration::ZERO)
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
    // The last healthy pods are kept beside a revision that was forced on the rest and does not start.
    let keeps_healthy_pods = *ending == Ending::Failed(Cause::Bypassed) && lacks_pods(storage);
    require(
        set.pods
            .iter()
            .flatten()
            .all(|pod| pod.version == set.current || (keeps_healthy_pods && pod.is_ready)),
        unfinished("a pod was not put back"),
    )?;
    require(
        matches!(ending, Ending::Failed(_)) || set.current == set.latest,
        unfinished("its template was not promoted"),
    )
}
