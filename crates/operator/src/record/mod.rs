//! `status.release`: the state of a release, which outlives the process. This is a stored format.

mod blocker;

#[cfg(test)]
pub(crate) mod recorded;

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;
use serin_api::{Binding, Selector, resources::AutoscalerKind};
use serin_plan::Source;
use serin_release::{GroupState, State};
use serin_takeover::Inheritance;

pub(crate) use self::blocker::{Blocker, truncated};

/// Raised only by a change that an earlier version would misread.
const FORMAT: u64 = 1;
/// Where [`serin_api::PublicRelease`] has its summary. It is derived from the state, and never read back.
const SUMMARY: &str = "summary";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u64,
    /// The objects that `state` is about.
    pub binding: Binding,
    /// The autoscaler that may have serin's marks, and that the primary may have a copy of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaler: Option<ScalerName>,
    /// The labels that the Services select on, which outlast a change of `--selector-labels`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// Whether serin adopts an autoscaler that appears for the target. While this is false, the primary may have run
    /// without a copy of it, and a new copy could take pods away.
    #[serde(default, rename = "followsScalers", skip_serializing_if = "std::ops::Not::not")]
    pub follows_scalers: bool,
    /// Enough of the last valid spec to keep traffic safe after an invalid edit.
    #[serde(rename = "outline")]
    pub last_good_spec: Source,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<Inheritance>,
    /// Saves reading the tracked config after a restart. A change to this alone is not worth a write.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: StoredChecksums,
}

/// By the key that `status.trackedConfigs` has for a ConfigMap or Secret.
pub(crate) type StoredChecksums = BTreeMap<String, StoredChecksum>;

/// The checksum that a ConfigMap or Secret had at one `resourceVersion`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredChecksum {
    pub version: String,
    pub checksum: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ScalerName {
    pub kind: AutoscalerKind,
    pub name: String,
}

impl fmt::Display for ScalerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Record {
    /// The name of [`Self::checksums`] in the status.
    pub const CHECKSUMS: &str = "checksums";

    pub fn new(
        binding: Binding,
        (scaler, follows_scalers): (Option<ScalerName>, bool),
        selector: Option<Selector>,
        last_good_spec: Source,
        state: State,
        inheritance: Option<Inheritance>,
    ) -> Self {
        Self {
            format: FORMAT,
            binding,
            scaler,
            follows_scalers,
            selector,
            last_good_spec,
            state,
            inheritance,
            checksums: StoredChecksums::new(),
        }
    }

    pub fn write(&self) -> Option<Value> {
        let mut stored = serde_json::to_value(self).ok()?;
        stored[SUMMARY] = serde_json::to_value(self.state.summary()).ok()?;
        Some(stored)
    }

    /// Removes from a stored record the state, what is derived from it, and the checksums.
    pub fn remove_detail(stored: &mut Value) {
        if let Some(record) = stored.as_object_mut() {
            for field in ["state", SUMMARY, Self::CHECKSUMS] {
                record.remove(field);
            }
        }
    }

    pub fn read(stored: &Value) -> Result<Self, Blocker> {
        let mut record: Self = read(stored)?;
        record.state.migrate();
        Ok(record)
    }

    /// Puts `checksums` into a stored record, and returns those that it had.
    pub fn replace_checksums(stored: &mut Option<Value>, checksums: Option<Value>) -> Option<Value> {
        let record = stored.as_mut()?.as_object_mut()?;
        match checksums {
            Some(checksums) => record.insert(Self::CHECKSUMS.to_owned(), checksums),
            None => record.remove(Self::CHECKSUMS),
        }
    }
}

/// A group's `status.release`.
#[derive(Serialize, Deserialize)]
pub(crate) struct GroupRecord {
    format: u64,
    state: GroupState,
}

impl GroupRecord {
    pub fn write(state: GroupState) -> Option<Value> {
        serde_json::to_value(Self { format: FORMAT, state }).ok()
    }

    pub fn read(stored: &Value) -> Result<GroupState, Blocker> {
        let record: Option<Self> = read(stored)?;
        let mut state = record.map(|record| record.state).unwrap_or_default();
        state.migrate();
        Ok(state)
    }
}

/// They only save reads, so they must never make a record unreadable.
fn or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StoredChecksums, D::Error> {
    Ok(StoredChecksums::deserialize(Value::deserialize(deserializer)?).unwrap_or_default())
}

fn read<T: DeserializeOwned>(stored: &Value) -> Result<T, Blocker> {
    let unreadable = |why| Blocker::new(Blocker::UNREADABLE, format!("status.release cannot be read: {why}"));
    if stored["format"].as_u64() > Some(FORMAT) {
        return Err(unreadable("a later version of serin wrote it".to_owned()));
    }
    T::deserialize(stored).map_err(|error| unreadable(format!("{error}; remove it to initialize again")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stored(format: u64) -> Value {
        json!({
            "format": format,
            "scaler": {"kind": "ScaledObject", "name": "web"},
            "binding": {"kind": "Deployment", "target": "web", "service": "front", "provider": "traefik"},
            "outline": {"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "service": {"port": 80}},
            "state": {"stage": {"name": "Unseen"}, "runs": 0, "size": 0},
            "checksums": {"secret/token": {"version": "7", "checksum": "0a"}},
            "inheritance": {
                "stable": {"revision": "s1-a", "hash": "5c"}, "applied": {"revision": "s1-b", "hash": "6d"},
                "run": 2, "cookies": ["c=x"], "copies": ["secret/token-primary"],
            },
        })
    }

    #[test]
    fn the_first_format_keeps_its_shape() {
        let record = Record::read(&stored(1)).unwrap();
        let mut with_summary = stored(1);
        with_summary["summary"] = json!({"activity": "Initializing", "memberState": "Current"});
        assert_eq!(record.write(), Some(with_summary));
    }

    #[test]
    fn checksums_that_cannot_be_decoded_are_left_out() {
        let mut mangled = stored(1);
        mangled["checksums"]["secret/token"]["version"] = json!(7);
        assert!(Record::read(&mangled).unwrap().checksums.is_empty());
    }

    #[test]
    fn a_later_format_is_not_guessed_at() {
        assert!(
            Record::read(&stored(FORMAT + 1))
                .unwrap_err()
                .message
                .ends_with("a later version of serin wrote it")
        );
    }
}
