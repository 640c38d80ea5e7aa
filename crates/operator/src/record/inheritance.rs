//! What is remembered of a Canary's time under Flagger. This is part of a stored format.

use serde::{Deserialize, Serialize};
use serin_api::Revision;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inheritance {
    /// The revision that the primary ran. It is kept here because marking the primary's template would replace its
    /// pods.
    pub stable: FlaggerRevision,
    /// The revision that Flagger had last begun to release.
    pub applied: FlaggerRevision,
    /// The number that serin gave to Flagger's last run.
    pub run: u32,
    /// That run's session affinity cookies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cookies: Vec<String>,
    /// The copies of config that the primary used, by key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<String>,
}

/// A revision, and Flagger's hash of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FlaggerRevision {
    pub revision: Revision,
    pub hash: String,
}

impl Inheritance {
    /// The hash under which Flagger knows `revision`. While the status shows it, a return to Flagger starts no release.
    pub fn hash_of(&self, revision: &Revision) -> Option<&String> {
        [&self.stable, &self.applied]
            .into_iter()
            .find(|alias| alias.revision == *revision)
            .map(|alias| &alias.hash)
    }
}
