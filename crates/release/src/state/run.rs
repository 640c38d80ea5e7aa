//! A run, and its current step.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Percent, Revision};

use crate::strategy::PodSplitState;

/// One attempt to release one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// Its number among the Canary's runs. Verdicts and gates name it.
    pub number: u32,
    /// What it releases.
    pub revision: Revision,
    /// The pods that all of the traffic needs.
    pub size: u32,
    /// Under an autoscaler or in a split by pods, the pods that the candidate's steps have called for so far.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub pods: u32,
    /// Under an autoscaler, the pods that the stable side must keep, if that is above `size`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reserve: u32,
    #[serde(flatten)]
    pub(crate) pod_split: PodSplitState,
    /// The rounds of checks that have failed.
    pub failed_checks: u32,
    /// The blue/green or A/B iterations begun.
    pub iterations: u32,
    /// The rounds of checks completed.
    pub rounds: u32,
    /// Time spent waiting for the candidate's pods since the last round, so that flapping meets the deadline too.
    #[serde(default, rename = "lost", skip_serializing_if = "Duration::is_zero")]
    pub time_without_pods: Duration,
    /// When its warm-up ends, once it has had traffic. No check looks back beyond this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_at: Option<Timestamp>,
    /// When its first step was in place. No check looks back beyond this either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposed_at: Option<Timestamp>,
}

impl Run {
    /// A run that has yet to have a step.
    pub fn new(number: u32, revision: Revision, size: u32) -> Self {
        Self {
            number,
            revision,
            size,
            pods: 0,
            reserve: 0,
            pod_split: PodSplitState::default(),
            failed_checks: 0,
            iterations: 0,
            rounds: 0,
            time_without_pods: Duration::ZERO,
            warm_at: None,
            exposed_at: None,
        }
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// The current step of an analysis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// How many steps have been taken.
    pub number: u32,
    /// The share that the candidate should have at this step. It gets less while it lacks the pods for it.
    pub weight: Percent,
    /// When the step began. Its pause counts from here, since under a ceiling its split may be the last step's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Timestamp>,
    /// When the step began or was last checked.
    pub since: Timestamp,
    /// Whether the last round passed, so that the next step may be taken.
    pub passed: bool,
    /// Whether it did so only for lack of traffic, which earns a larger share and never a promotion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    /// Why the last round failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether the promotion gate has been found closed.
    pub at_promotion_gate: bool,
}

impl Step {
    /// A step that begins `now`.
    pub fn new(number: u32, weight: Percent, now: Timestamp) -> Self {
        Self {
            number,
            weight,
            began: Some(now),
            since: now,
            passed: false,
            provisional: false,
            failure: None,
            at_promotion_gate: false,
        }
    }
}
