//! P9 (a Canary never leaves an application worse off) in a hand-back: the target must not start serving a version that
//! has failed.

use serde_json::Value;
use serin_api::{Kind, crd};
use serin_promises::Side;
use serin_workload::config::SourceChecksum;

use crate::{
    checks::{CheckResult, require, stage_name},
    model::{
        objects::{CONFIG_NAME, Counts, WEB},
        storage::{Change, Storage},
    },
    scenario::Version,
    world::Writer,
};

#[derive(Default)]
pub(super) struct HandBack {
    /// The target's version when its run failed, unless its user has changed anything since.
    failed: Option<Version>,
}

impl HandBack {
    pub fn check(&mut self, by: Writer, change: &Change, storage: &Storage) -> CheckResult {
        let (Some(canary), Some(target)) = (storage.canary(), storage.target()) else {
            self.failed = None;
            return Ok(());
        };
        let version = Version::of(&target["spec"]["template"], storage);
        let is_target =
            change.name == WEB && [Kind::DEPLOYMENT, Kind::DAEMON_SET, Kind::STATEFUL_SET].contains(&change.kind);
        if by == Writer::User && (is_target || change.name == CONFIG_NAME || change.kind == Kind::CONTROLLER_REVISION) {
            self.failed = None;
        }
        if change.kind == crd::CANARY && by != Writer::User && !storage.is_canary_deleted() {
            let status = &canary["status"];
            let is_current = status["observedTargetGeneration"] == target["metadata"]["generation"]
                && has_tried_config(status, storage);
            let has_failed = stage_name(canary) == "Resting" && status["phase"] == "Failed" && is_current;
            self.failed = if has_failed { version.clone() } else { None };
        }
        // Once a deletion has reached its last stage with no hand-back, it is too late to ask for one.
        let ends_without_hand_back = stage_name(canary) == "Terminating" && canary["spec"]["revertOnDeletion"] == false;
        if ends_without_hand_back && storage.stateful_set().is_some() {
            self.failed = None;
        }
        if self
            .failed
            .as_ref()
            .is_some_and(|failed| old_secret_may_be_revoked(failed, storage))
        {
            self.failed = None;
        }
        if !is_target || by == Writer::User {
            return Ok(());
        }
        let Some(before) = change.before.as_deref() else {
            return Ok(());
        };
        let is_held = |set: &Value| set["metadata"]["labels"]["serin.dev/held"] == "true";
        let (gets_work, promoted) = match storage.stateful_set_state(Default::default()) {
            Some(set) => (
                is_held(before) && !is_held(target) && has_promoted_entry(canary, storage),
                Some(set.current),
            ),
            None => {
                let primary = storage.workload(Side::Stable).filter(|it| Counts::of(it).serving > 0);
                let starts = Counts::of(before).wanted == 0 && Counts::of(target).wanted > 0;
                (
                    starts,
                    primary.and_then(|primary| Version::of(&primary["spec"]["template"], storage)),
                )
            }
        };
        let hands_back = storage.is_canary_deleted() && canary["spec"]["revertOnDeletion"] != false;
        let is_wrong = version.is_some() && version == self.failed && promoted.is_some() && version != promoted;
        require(!(hands_back && gets_work && is_wrong), || {
            format!("{version:?} has failed, and was handed back (P9)")
        })
    }
}

/// Whether the Secret, if there is one, is as the last run had it.
fn has_tried_config(status: &Value, storage: &Storage) -> bool {
    storage.get(Kind::SECRET, CONFIG_NAME).is_none_or(|secret| {
        let mut tried = status["trackedConfigs"]
            .as_object()
            .into_iter()
            .flat_map(|it| it.values());
        tried.any(|checksum| *checksum == SourceChecksum::of(secret).checksum)
    })
}

/// Whether only a Secret has failed, and the primary is down with the old one during the deletion. The new one then stays.
fn old_secret_may_be_revoked(failed: &Version, storage: &Storage) -> bool {
    let is_down = |primary: &Value| {
        Counts::of(primary).serving == 0 && Version::image_of(&primary["spec"]["template"]).image == failed.image
    };
    storage.is_canary_deleted()
        && storage.get(Kind::SECRET, CONFIG_NAME).is_some()
        && storage.workload(Side::Stable).is_some_and(is_down)
}

/// The model's StatefulSet controller keeps no revisions of its own to fall back on.
fn has_promoted_entry(canary: &Value, storage: &Storage) -> bool {
    let promoted = canary["status"]["lastPromotedSpec"].as_str().unwrap_or_default();
    storage
        .get(Kind::CONTROLLER_REVISION, &format!("{WEB}-{promoted}"))
        .is_some()
}
