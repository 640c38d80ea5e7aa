//! What serin reads from workloads and renders for them. Nothing here does any I/O.
//!
//! The user's workload, the *target*, runs the candidate. The stable side is a copy of it, the *primary*, whose
//! template comes from the [`history`] and never straight from the target, which may have been edited since. A
//! StatefulSet is both sides at once, which its [`partition`] divides. Objects are plain JSON throughout, so fields
//! that are newer than this build survive the copy.
//!
//! Each kind of workload is one module that implements [`Workload`]. Other code asks that, and never which kind it has.

pub mod admission;
pub mod config;
mod deadline;
mod filter;
pub mod history;

pub mod job;
mod kinds;
pub mod observed_generation;
pub mod origin;
pub mod partition;
mod placement;
pub mod pod_labels;
pub mod pods;
pub mod primary;
mod properties;
pub mod protections;
pub mod replicas;
pub mod revert;
pub mod scaler;
pub mod target;
mod traits;
mod view;

pub use self::{
    kinds::{
        is_revision_kind, is_target_kind, of, of_object_kind, service::copy_service, stateful_set::Ordinals,
        template_of, watched_beside, with_pod_template,
    },
    properties::{GenerationMark, Properties},
    traits::{Copied, Layout, LiveTarget, ObservedSides, Within, Workload},
    view::View,
};
pub use deadline::Deadline;
pub use filter::copy_metadata;

/// The operator's settings for workloads.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The labels that may tell the two sides apart, in order of preference.
    pub selector_labels: Vec<String>,
    /// The prefixes of the labels that a primary takes from its target. `*` takes all.
    pub label_prefixes: Vec<String>,
    /// Whether ConfigMaps and Secrets are part of a revision.
    pub track_config: bool,
    /// Whether the admission webhook is on, and keeps edits of held targets from their pods.
    pub holds_edits: bool,
}

/// The selector labels of an operator that is told no others.
pub const SELECTOR_LABELS: &str = "app,name,app.kubernetes.io/name";

/// The annotations that serin writes on workloads. They are a stored format.
mod mark {
    /// On a primary's pod template, so that `kubectl rollout undo` takes it along.
    pub const REVISION: &str = "serin.dev/revision";
    /// On a primary's pod template: the checksum of each ConfigMap and Secret that it has a copy of.
    pub const CONFIG: &str = "serin.dev/config";
    /// On a paused target: the revision that its pods run.
    pub const PAUSED_ON: &str = "serin.dev/paused-on";
    /// On a paused target whose progress deadline is serin's.
    pub const DEADLINE_LIFTED: &str = "serin.dev/deadline-lifted";
    /// On a target in a split by pods: the size that serin gave it.
    pub const SIZED_TO: &str = "serin.dev/sized-to";
    /// On a StatefulSet that is held: the partition that its user gave it, or nothing if they gave none.
    pub const OWN_PARTITION: &str = "serin.dev/own-partition";
    /// On a StatefulSet: the revision whose template is to be put back.
    pub const SET_ASIDE: &str = "serin.dev/set-aside";
    /// On a DaemonSet: the digest of the template that `kubectl rollout undo` has asked to go back from.
    pub const UNDO: &str = "serin.dev/undo";
    pub use serin_api::hold::HELD;
    /// On a target that is held and not yet paused: the digest of the template that its pods run.
    pub const HELD_TEMPLATE: &str = "serin.dev/held-template";
    /// On a target: the replica count that its user last gave it. On a primary: the last one that it has followed.
    pub const REPLICAS: &str = "serin.dev/replicas";
    /// On a target: the count that its user had given before they lowered it, until the next release has ended.
    pub const LOWERED_FROM: &str = "serin.dev/lowered-from";
    /// On a target: the size that serin last gave it.
    pub const SCALED_TO: &str = "serin.dev/scaled-to";
    /// On a target: the last size that it had as a share of the user's count, and until when.
    pub const LAST_SHARE: &str = "serin.dev/last-share";
    /// On a primary: the digest of the labels and annotations that it last took from its target.
    pub const METADATA: &str = "serin.dev/metadata";
    /// On a paused target, or a StatefulSet or autoscaler that is held: the Canary that did it.
    pub const PAUSED_BY: &str = "serin.dev/paused-by";
    /// On either workload: the `resourceVersion` of the Canary for which it last had a fence.
    pub const FENCED_FOR: &str = "serin.dev/recalled-for";
}
