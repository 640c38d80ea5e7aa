//! P9 in a hand-back: the target is not given the work while it holds a version that has failed.

use serde_json::Value;
use serin_api::{Kind, crd};
use serin_promises::Side;

use crate::simulation::{
    checks::{Checked, require, stage_name},
    model::{
        objects::{SETTINGS, WEB, count},
        storage::{Change, Storage},
    },
    scenario::Version,
    world::Actor,
};

#[derive(Default)]
pub(super) struct HandBack {
    /// What the target held when its run failed, unless its user has changed anything since.
    failed: Option<Version>,
}

impl HandBack {
    pub fn check(&mut self, by: Actor, change: &Change, storage: &Storage) -> Checked {
        let (Some(canary), Some(target)) = (storage.canary(), storage.target()) else {
            self.failed = None;
            return Ok(());
        };
        let version = Version::of(&target["spec"]["template"], storage);
        let is_target = change.name == WEB && [Kind::DEPLOYMENT, Kind::STATEFUL_SET].contains(&change.kind);
        if by == Actor::User && (is_target || change.name == SETTINGS || change.kind == Kind::CONTROLLER_REVISION) {
            self.failed = None;
        }
        if change.kind == crd::CANARY && by != Actor::User && !storage.is_canary_going() {
            let status = &canary["status"];
            let is_current = status["observedTargetGeneration"] == target["metadata"]["generation"];
            let has_failed = stage_name(canary) == "Resting" && status["phase"] == "Failed" && is_current;
            self.failed = if has_failed { version.clone() } else { None };
        }
        if !is_target || by == Actor::User {
            return Ok(());
        }
        let Some(before) = change.before.as_deref() else {
            return Ok(());
        };
        let is_held = |set: &Value| set["metadata"]["labels"]["serin.dev/held"] == "true";
        let (gets_work, promoted) = match storage.members(Default::default()) {
            Some(set) => (
                is_held(before) && !is_held(target) && has_promoted_entry(canary, storage),
                Some(set.current),
            ),
            None => {
                let primary = storage
                    .workload(Side::Stable)
                    .filter(|it| count(&it["status"]["availableReplicas"]) > 0);
                let starts = count(&before["spec"]["replicas"]) == 0 && count(&target["spec"]["replicas"]) > 0;
                (
                    starts,
                    primary.and_then(|primary| Version::of(&primary["spec"]["template"], storage)),
                )
            }
        };
        let hands_back = storage.is_canary_going() && canary["spec"]["revertOnDeletion"] != false;
        let is_wrong = version.is_some() && version == self.failed && promoted.is_some() && version != promoted;
        require(!(hands_back && gets_work && is_wrong), || {
            format!("{version:?} has failed, and was handed back (P9)")
        })
    }
}

/// The model's StatefulSet controller keeps no revisions of its own to fall back on.
fn has_promoted_entry(canary: &Value, storage: &Storage) -> bool {
    let promoted = canary["status"]["lastPromotedSpec"].as_str().unwrap_or_default();
    storage
        .get(Kind::CONTROLLER_REVISION, &format!("{WEB}-{promoted}"))
        .is_some()
}
