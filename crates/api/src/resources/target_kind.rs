//! `spec.targetRef.kind`, whose values come from the table of [`WorkloadKind`]s.

use std::{borrow::Cow, collections::BTreeSet, fmt, sync::LazyLock};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::WorkloadKind;

static NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| Vec::from_iter(BTreeSet::from(WorkloadKind::ALL.map(WorkloadKind::name))));

/// The name of a kind that can be released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct TargetKind(&'static str);

impl TargetKind {
    /// The name as a manifest spells it.
    pub const fn as_str(self) -> &'static str {
        self.0
    }
}

impl Default for TargetKind {
    fn default() -> Self {
        Self(WorkloadKind::default().name())
    }
}

impl fmt::Display for TargetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

impl<'de> Deserialize<'de> for TargetKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let known = NAMES.iter().find(|known| **known == name);
        known
            .map(|known| Self(known))
            .ok_or_else(|| de::Error::unknown_variant(&name, &NAMES))
    }
}

impl JsonSchema for TargetKind {
    fn schema_name() -> Cow<'static, str> {
        "TargetKind".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": *NAMES})
    }
}
