//! The one exception to P2 (only what was analysed is promoted): the promoted image may get the user's Secret
//! unanalysed, if the primary was down or if the Secret has changed since a failure.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;
use serin_api::Kind;
use serin_promises::TrafficAndPods;
use serin_release::{Ending, Stage};
use serin_workload::config::SourceChecksum;

use crate::{
    checks::stored_state,
    model::{
        objects::{CONFIG_NAME, text},
        storage::Storage,
    },
    scenario::Version,
};

/// How long the operator may still believe that the primary is down after it has recovered.
const MAX_STALENESS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Rotations {
    last_down: Option<Duration>,
    /// While the latest run is a failed one, the checksum of the Secret that failed with it.
    failed_checksum: Option<Value>,
    /// The contents that may reach the primary without analysis.
    allowed: BTreeSet<String>,
}

impl Rotations {
    /// The primary's version `now`, if it may be the result of a rotation.
    pub fn observe(
        &mut self,
        storage: &Storage,
        before: &TrafficAndPods<Version>,
        now: &TrafficAndPods<Version>,
    ) -> Option<Version> {
        let (secret, canary) = storage.get(Kind::SECRET, CONFIG_NAME).zip(storage.canary())?;
        if now.stable.wanted > 0 && now.stable.ready == 0 {
            self.last_down = Some(now.at);
        }
        match stored_state(canary).stage {
            Stage::Withdrawing {
                ending: Ending::Failed(_),
                ..
            }
            | Stage::Resting {
                ending: Ending::Failed(_),
                ..
            } => {
                self.failed_checksum
                    .get_or_insert_with(|| canary["status"]["trackedConfigs"][format!("secret/{CONFIG_NAME}")].clone());
            }
            _ => self.failed_checksum = None,
        }
        let has_changed_since_failure = self
            .failed_checksum
            .as_ref()
            .is_some_and(|failed_checksum| *failed_checksum != SourceChecksum::of(secret).checksum);
        if has_changed_since_failure || self.last_down.is_some_and(|down| now.at <= down + MAX_STALENESS) {
            self.allowed.insert(text(&secret["data"]["content"]).to_owned());
        }
        let (old, new) = before.stable.version.as_ref().zip(now.stable.version.as_ref())?;
        (old.image == new.image && self.allowed.contains(&new.config)).then(|| new.clone())
    }
}
