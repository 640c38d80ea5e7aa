//! Getting a changed Secret to the stable side when no release can.
//!
//! The stable side reads copies, so a Secret reaches it with a promotion. That fails in two cases: the old content has
//! been revoked, and the stable side is too unhealthy for a release; or the user's template has failed, and would fail
//! again. A *rotation* then gives the promoted template the new content, unanalysed, as a revision of its own.
//!
//! It runs beside the stages, since the stable side can go down in any of them.

pub(crate) mod choice;
pub(crate) mod rotation;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::Revision;

use crate::{Entry, Outcome, Stage, State};

/// A checksum for each ConfigMap and Secret, under a key such as `secret/token`.
pub type Checksums = BTreeMap<String, String>;

/// What is seen of the Secrets that the promoted revision has copies of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secrets {
    /// The digest of the rest of the config that the user's workload has.
    pub other_config: Revision,
    /// How they differ from those copies.
    pub changes: SecretChanges,
}

/// How the user's Secrets differ from the promoted revision's copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretChanges {
    /// They are the same.
    None,
    /// Something could not be read.
    Unknown,
    /// They may differ.
    Since {
        /// The promoted revision.
        revision: Revision,
        /// The digest of its template alone.
        template: Revision,
        /// All of its config.
        config: Checksums,
        /// The Secrets among that which now have other content, with its checksum.
        changed: Checksums,
    },
}

/// What is remembered of Secrets. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SecretState {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trial: Option<Trial>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rotation: Option<Rotation>,
    /// The Secrets with which the promoted template's pods did not start. They are not rotated in again.
    #[serde(default, skip_serializing_if = "Checksums::is_empty")]
    refused: Checksums,
    /// Rotations that have ended. Each takes a run number, and so enters the history only between two runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unrecorded: Vec<(Revision, Outcome)>,
}

impl SecretState {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The changed Secrets that the user's template has been tried with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Trial {
    /// The digest of that template and its other config.
    #[serde(rename = "base")]
    template: Revision,
    /// The Secrets that had changed when the template was first analysed. They may work with that template only.
    #[serde(rename = "together")]
    first_analysed_with: Checksums,
    /// The Secrets that had changed when the template failed. Cleared when it is tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed: Option<Checksums>,
}

/// Where a rotation is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name")]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Rotation {
    /// The stable side gets `secrets` `at` this time, unless they are no longer needed by then.
    Due { secrets: Checksums, at: Timestamp },
    /// The stable side is being updated with `secrets`, which makes `revision`. `since` is when that was written, and
    /// `all_changed` is all the Secrets that had changed.
    Rolling {
        secrets: Checksums,
        #[serde(rename = "among")]
        all_changed: Checksums,
        revision: Revision,
        since: Option<Timestamp>,
    },
    /// It goes back to the promoted revision.
    Reverting,
}

impl State {
    /// The rotation that is due or under way.
    pub fn rotation(&self) -> Option<&Rotation> {
        self.secrets.rotation.as_ref()
    }

    /// Whether the stable side may be at another revision than the promoted one, for a rotation.
    pub fn is_rotating(&self) -> bool {
        matches!(self.rotation(), Some(Rotation::Rolling { .. } | Rotation::Reverting))
    }

    /// The history entry for the oldest rotation that has ended, if no run is under way. It takes the number of a run
    /// that is queued.
    fn unrecorded_entry(&self, stage: &Stage) -> Option<Entry> {
        let (revision, outcome) = self.secrets.unrecorded.first()?;
        let run = match stage {
            Stage::Queued(queued) => queued.number,
            Stage::Resting { .. } => self.runs.wrapping_add(1),
            _ => return None,
        };
        Some(Entry {
            run,
            revision: revision.clone(),
            outcome: Some(*outcome),
        })
    }

    /// The changed Secrets that the user's template was last tried with.
    pub(crate) fn tried_secrets(&self) -> Option<&Checksums> {
        self.failed_secrets()
            .or(self.secrets.trial.as_ref().map(|trial| &trial.first_analysed_with))
    }

    /// The Secrets that failed along with the user's template.
    fn failed_secrets(&self) -> Option<&Checksums> {
        self.secrets.trial.as_ref()?.failed.as_ref()
    }
}

/// Whether `stage` wants the stable side at the promoted revision.
fn keeps_stable_at_promoted(stage: &Stage) -> bool {
    matches!(
        stage,
        Stage::Resting { .. }
            | Stage::Queued(_)
            | Stage::Starting { .. }
            | Stage::Analysing { .. }
            | Stage::Restoring { .. }
            | Stage::Withdrawing { .. }
    )
}

/// Those of `secrets` that are not in `others` with the same content.
fn difference(secrets: &Checksums, others: &Checksums) -> Checksums {
    secrets
        .clone()
        .into_iter()
        .filter(|(key, checksum)| others.get(key) != Some(checksum))
        .collect()
}
