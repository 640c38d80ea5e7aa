//! The Rollout resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Condition, Phase, Window,
    window::MOST_WINDOWS,
    wire::{self, string_enum},
};

/// Which Canaries are released as one, and in what order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "serin.dev",
    version = "v1alpha1",
    kind = "Rollout",
    plural = "rollouts",
    namespaced
)]
#[kube(shortname = "srollout", status = "RolloutStatus", schema = "disabled")]
#[kube(doc = "Canaries that are promoted together or rolled back together.")]
pub struct RolloutSpec {
    /// The members, in order. A wave starts when every member of those before it has passed its analysis.
    #[schemars(length(min = 1, max = 32))]
    pub waves: Vec<Wave>,
    /// How long the members must go without a further change before a release starts or goes on, so that the changes of
    /// one sync count as one release. Defaults to `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(wire::GO_DURATION))]
    pub settle: Option<String>,
    /// When a release may start. With none, at any time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MOST_WINDOWS))]
    pub windows: Option<Vec<Window>>,
    /// Also report the conditions `Ready`, `Reconciling` and `Stalled`. Defaults to the operator's `--kstatus`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kstatus: Option<bool>,
}

/// Canaries in the Rollout's namespace that are analysed side by side.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = super::validations::wave()))]
pub struct Wave {
    /// Canaries by name. No release starts while one of them is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100), inner(length(min = 1, max = 253)))]
    pub canaries: Option<Vec<String>>,
    /// Canaries by label, other than those that any wave names or an earlier one selects. An empty selector picks all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

/// Labels, all of which must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub match_labels: Option<BTreeMap<String, String>>,
    /// Further tests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub match_expressions: Option<Vec<LabelExpression>>,
}

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelExpression {
    /// The label's key.
    pub key: String,
    /// How it is tested.
    pub operator: LabelOperator,
    /// The values for `In` and `NotIn`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<String>>,
}

string_enum! {
    /// How a label is tested.
    pub enum LabelOperator {
        /// It has one of the values.
        In = "In",
        /// It has none of them, or is absent.
        NotIn = "NotIn",
        /// It is present.
        Exists = "Exists",
        /// It is absent.
        DoesNotExist = "DoesNotExist",
    }
}

/// Where the latest release stands. Written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// As a Canary's. It rests in `Initialized`, `Succeeded` or `Failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// One line on what is going on: what the release waits for, or why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The wave under analysis, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<i64>,
    /// The members, by wave and name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
    /// The generation of this Rollout that the status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When this status last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::timestamp")]
    pub last_transition_time: Option<Time>,
    /// As a Canary's. `Promoted` is true once every member runs its latest version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The operator's own record of the release, which holds the decision to promote. This is not an interface: its
    /// shape may change in any version, and editing it is unsafe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::opaque_object")]
    pub release: Option<serde_json::Value>,
}

/// One member of a Rollout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    /// The Canary's name.
    pub name: String,
    /// Its wave, from 1.
    pub wave: i64,
    /// Its part in the release.
    pub state: MemberState,
    /// The digest of the version that it has yet to release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
}

string_enum! {
    /// A member's part in a release.
    #[derive(Default)]
    pub enum MemberState {
        /// It is named, and does not exist.
        Missing = "Missing",
        /// It has nothing to release.
        #[default]
        Current = "Current",
        /// It has a change that has not started.
        Waiting = "Waiting",
        /// It is starting, or under analysis.
        Analysing = "Analysing",
        /// It waits for the others.
        Passed = "Passed",
        /// It is being promoted.
        Promoting = "Promoting",
        /// Its promotion has missed its deadline.
        Stalled = "Stalled",
        /// Its traffic is going back.
        RollingBack = "RollingBack",
        /// Its change was rolled back.
        Failed = "Failed",
    }
}
