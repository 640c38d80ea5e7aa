//! The Freeze resource.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The Freeze of this name in [`CLUSTER_FREEZE_NAMESPACE`] applies in every namespace.
pub const CLUSTER_FREEZE: &str = "cluster";

/// Only a cluster's administrators can write there, so no tenant can freeze another.
pub const CLUSTER_FREEZE_NAMESPACE: &str = "kube-system";

/// Why releases are frozen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "serin.dev",
    version = "v1alpha1",
    kind = "Freeze",
    plural = "freezes",
    namespaced
)]
#[kube(
    schema = "disabled",
    doc = "While it exists, no release in its namespace starts or advances."
)]
pub struct FreezeSpec {
    /// Shown in the status of each release that is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200))]
    pub reason: Option<String>,
}
