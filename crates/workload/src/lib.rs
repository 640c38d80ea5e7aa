//! What serin reads from workloads and renders for them. Nothing here does any I/O.
//!
//! The user's workload, the *target*, runs the candidate. The stable side is a copy of it, the *primary*,
//! whose template comes from the [`history`] and never straight from a target that may have moved on.
//! Objects are plain JSON throughout, so fields that are newer than this build survive the copy.

mod deployment;
mod filter;
pub mod history;
pub mod pods;
pub mod primary;
pub mod target;

use serin_api::{Capacity, Dip, Hold, Revision, Selector};

/// The operator's settings for workloads.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The labels that may tell the two sides apart, in order of preference.
    pub selector_labels: Vec<String>,
    /// The prefixes of the labels that a primary takes from its target. `*` takes all.
    pub label_prefixes: Vec<String>,
}

/// All that is kept of a workload between passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// Its uid.
    pub uid: String,
    /// Its generation.
    pub generation: i64,
    /// Whether it is being deleted.
    pub deleting: bool,
    /// The first of the selector labels that it selects on.
    pub selector: Option<Selector>,
    /// The digest of its pod template.
    pub digest: Revision,
    /// For a primary, the revision that it was pointed at.
    pub revision: Option<Revision>,
    /// The Canary that controls it.
    pub owner: Option<Box<serin_api::Owner>>,
    /// Its pods.
    pub capacity: Capacity,
    /// Whether edits reach its pods.
    pub hold: Hold,
    /// The Canary that left its mark on it when it held edits back.
    pub held_by: Option<String>,
    /// How many pods an update may take away.
    pub dip: Dip,
}

/// The annotations that serin writes on workloads. They are a stored format.
mod mark {
    /// On a primary's pod template, so that `kubectl rollout undo` takes it along.
    pub const REVISION: &str = "serin.dev/revision";
    /// On a paused target: the revision that its pods run.
    pub const PAUSED_ON: &str = "serin.dev/paused-on";
    /// On a paused target: the Canary that paused it.
    pub const PAUSED_BY: &str = "serin.dev/paused-by";
}
