//! What the operator reports on a Canary, and all that it remembers of one.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wire::{self, string_enum};

/// Where the latest release stands. Written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanaryStatus {
    /// The stage that the Canary has reached. It rests in `Initialized`, `Succeeded` or `Failed`.
    #[serde(
        default,
        deserialize_with = "wire::blank_as_none",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(schema_with = "wire::or_blank::<Phase>")]
    pub phase: Option<Phase>,
    /// One line on what is going on: what the release waits for, or why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The percentage of traffic that goes to the canary.
    #[serde(default, deserialize_with = "wire::whole")]
    #[schemars(with = "Option<f64>", !default)]
    pub canary_weight: i64,
    /// How many checks of this release have failed. At `analysis.threshold` it is rolled back.
    #[serde(default, deserialize_with = "wire::whole")]
    #[schemars(with = "Option<f64>", !default)]
    pub failed_checks: i64,
    /// How many rounds a blue/green release or an A/B test has done.
    #[serde(default, deserialize_with = "wire::whole")]
    #[schemars(with = "Option<f64>", !default)]
    pub iterations: i64,
    /// The last result of each metric check in the latest release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
    /// The number of the latest release. Initialization is the first, and a retry has a number of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<i64>,
    /// How many steps its analysis has begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<i64>,
    /// Its last rounds of checks, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<RoundStatus>,
    /// The answer to the annotation `serin.dev/request`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestStatus>,
    /// The answer to the annotation `serin.dev/probe`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<ProbeStatus>,
    /// The generation of this Canary that the status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The generation of the target workload that the status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_target_generation: Option<i64>,
    /// A checksum for each ConfigMap and Secret that the target uses, under `configmap/<name>` or `secret/<name>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracked_configs: Option<BTreeMap<String, String>>,
    /// The ConfigMaps and Secrets, as `configmap/<name>` or `secret/<name>`, of which the primary runs an older copy
    /// than the source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_configs: Vec<String>,
    /// A digest of the version that was last taken up for release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_spec: Option<String>,
    /// A digest of the version that the primary runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_promoted_spec: Option<String>,
    /// When this status last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::timestamp")]
    pub last_transition_time: Option<Time>,
    /// The cookie, as `name=value`, that keeps clients on the canary in this release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_affinity_cookie: Option<String>,
    /// The cookie, as `name=value`, that keeps clients on the primary in this release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_session_affinity_cookie: Option<String>,
    /// The canary's cookie from the release before, which routes now tell browsers to drop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_session_affinity_cookie: Option<String>,
    /// Facts that tools can wait for. `Promoted` is true once the primary runs the latest version, and `Blocked` is
    /// true while something needs a person to put it right.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The operator's own record of the release, from which it resumes after a restart. Only its `binding` and
    /// `summary` are an interface. The rest may change in any version, and editing any of it is unsafe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::opaque_object")]
    pub release: Option<serde_json::Value>,
}

string_enum! {
    /// A stage in the life of a Canary.
    pub enum Phase {
        /// The primary is being created.
        Initializing = "Initializing",
        /// The primary serves, and there has been no release yet.
        Initialized = "Initialized",
        /// A new version may not start yet, or is held by a freeze.
        Waiting = "Waiting",
        /// The canary is starting, or under analysis.
        Progressing = "Progressing",
        /// The analysis has passed, and promotion needs approval or waits for a Rollout.
        WaitingPromotion = "WaitingPromotion",
        /// The primary is rolling to the new version.
        Promoting = "Promoting",
        /// Traffic is back on the primary, and the canary is still up.
        Finalising = "Finalising",
        /// The new version was promoted.
        Succeeded = "Succeeded",
        /// The new version was rolled back, or could not be promoted.
        Failed = "Failed",
        /// The Canary is being deleted, and its target handed back.
        Terminating = "Terminating",
        /// Nothing is left to hand back.
        Terminated = "Terminated",
    }
}

/// One round of checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoundStatus {
    /// Its place in the release, from 1.
    pub number: i64,
    /// When it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::timestamp")]
    pub time: Option<Time>,
    /// The canary's percentage of traffic during it.
    pub weight: i64,
    /// Whether it counted as a failed check.
    pub failed: bool,
    /// What it measured, by the check's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
}

/// What came of a person's request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequestStatus {
    /// The annotation's text.
    pub text: String,
    /// Whether it is carried out.
    pub accepted: bool,
    /// What happens now, or why nothing does.
    pub message: String,
}

/// What each metric check found when it was tried outside a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProbeStatus {
    /// The annotation's text.
    pub text: String,
    /// The results.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
}

/// The last result of one metric check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckStatus {
    /// The metric's name. That of a comparison ends in "against the primary".
    pub name: String,
    /// What came of it.
    pub verdict: CheckVerdict,
    /// The value that was measured, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The bound that was crossed, the backend's error, or a comparison's estimate and interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// True if the result is only reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
}

string_enum! {
    /// What came of a metric check.
    #[derive(Default)]
    pub enum CheckVerdict {
        /// It let the release go on.
        Passed = "Passed",
        /// The value was beyond a bound, or worse than the primary's.
        Failed = "Failed",
        /// It failed for lack of data.
        NoData = "NoData",
        /// It failed because its backend gave no usable answer.
        Error = "Error",
        /// It holds the step, and counts as no failure.
        #[default]
        Waiting = "Waiting",
    }
}

/// One fact about a Canary or a Rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Which fact this is, such as `Promoted` or `Blocked`.
    pub r#type: String,
    /// Whether it holds: `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause in one word, for programs. For `Promoted` it is the phase.
    pub reason: String,
    /// The cause in a sentence, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// When the status or the reason last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::timestamp")]
    pub last_update_time: Option<Time>,
    /// When the status last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "wire::timestamp")]
    pub last_transition_time: Option<Time>,
    /// The generation of the object that this condition describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// Whether it says that a person must put something right.
    pub fn blocks(&self) -> bool {
        self.r#type == "Blocked" && self.status == "True"
    }
}
