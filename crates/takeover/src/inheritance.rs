//! What is remembered of a Canary's time under Flagger. This is part of a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serin_api::{Plan, Revision};
use serin_release::State;
use serin_workload::{View, config::Source};

/// What is remembered of a Canary's time under Flagger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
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
pub struct FlaggerRevision {
    /// serin's name for it.
    pub revision: Revision,
    /// Flagger's.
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

    /// Whether the last run in `state` is still of the revision that Flagger began. Its checksums of config leave out
    /// binary data, so it would take serin's for a change.
    pub fn has_last_run(&self, state: &State) -> bool {
        state.applied.as_ref() == Some(&self.applied.revision)
    }

    /// Names the revision of a `primary` that is still as Flagger made it.
    pub fn name_revision(&self, primary: &mut View) {
        primary.revision.get_or_insert_with(|| self.stable.revision.clone());
    }

    /// Keeps the clients that Flagger's last run has pinned where they are.
    pub fn keep_cookies(&self, plan: &mut Plan) {
        for affinity in plan.routers.iter_mut().filter_map(|routing| routing.affinity.as_mut()) {
            affinity.inherit(self.run, &self.cookies);
        }
    }

    /// Flagger's copies of config, each with its source.
    pub fn copies_with_sources(&self) -> BTreeMap<Source, Source> {
        crate::with_sources(self.copies.iter().filter_map(|key| Source::of_key(key)))
    }
}
