//! `spec.analysis.jobs`: tests and load that run as Jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wire::string_enum;

/// The limit on `spec.analysis.jobs`, since each Job takes up space in the status.
pub(crate) const MOST_JOBS: usize = 10;

/// A Job that is made from a CronJob once in each release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AnalysisJob {
    /// The name by which Events and the status refer to it. It is also part of the Job's name.
    #[schemars(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The CronJob, in the Canary's namespace, whose `jobTemplate` is run. Its annotation `serin.dev/canaries` must list
    /// this Canary.
    pub cron_job: String,
    /// When it runs. `before`, the default, must succeed before the canary gets traffic. `during` runs beside the steps,
    /// and ends the release if it fails. `after` runs once the release has succeeded or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<JobTime>,
}

string_enum! {
    /// The point in a release at which a Job runs.
    #[derive(Default)]
    pub enum JobTime {
        /// Between the canary's pods and its traffic.
        #[default]
        Before = "before",
        /// From the first step to the end of the analysis.
        During = "during",
        /// Once the outcome is known.
        After = "after",
    }
}
