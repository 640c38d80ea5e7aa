//! `spec.analysis.jobs`, and the states of a Job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{SpecError, is_dns_label};
use crate::resources::{AnalysisJob, JobTime, MOST_JOBS};

/// A Job that each release runs. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// How Events and the status refer to it.
    pub name: String,
    /// The CronJob that it is made from.
    pub cron_job: String,
    /// When it runs.
    pub when: JobTime,
}

/// Names one run's Job. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobId {
    /// The run.
    pub run: u32,
    /// The entry of the spec, as it was then.
    #[serde(flatten)]
    pub job: Job,
    /// For a Job that runs after a release, whether that succeeded. A promotion that stalls and then recovers runs one
    /// Job for each outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<bool>,
}

/// What is known of one run's Job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    /// It does not exist.
    Absent,
    /// It has not started, for this reason, which may be temporary.
    NotStarted(String),
    /// The Job controller has started it, with this deadline.
    Running(Option<Duration>),
    /// It has completed.
    Succeeded,
    /// It has failed or been refused, with this message.
    Failed(String),
}

/// Validates `entries`, and returns the Jobs that a release runs.
pub fn validate(entries: &[AnalysisJob], skip_analysis: bool) -> Result<Vec<Job>, SpecError> {
    if entries.len() > MOST_JOBS {
        return Err(SpecError::invalid(
            "spec.analysis.jobs",
            format!("may have at most {MOST_JOBS} entries"),
        ));
    }
    let mut jobs: Vec<Job> = Vec::new();
    for (index, AnalysisJob { name, cron_job, when }) in entries.iter().cloned().enumerate() {
        let refuse = |field, problem| {
            Err(SpecError::invalid(
                format!("spec.analysis.jobs[{index}].{field}"),
                problem,
            ))
        };
        if !is_dns_label(&name) {
            return refuse(
                "name",
                "must be at most 63 lower-case letters, digits and inner hyphens",
            );
        }
        if jobs.iter().any(|earlier| earlier.name == name) {
            return refuse("name", "repeats an earlier entry's");
        }
        if !cron_job.split('.').all(is_dns_label) || cron_job.len() > 253 {
            return refuse("cronJob", "must be the name of a CronJob in the Canary's namespace");
        }
        jobs.push(Job {
            name,
            cron_job,
            when: when.unwrap_or_default(),
        });
    }
    jobs.retain(|job| !skip_analysis || job.when == JobTime::After);
    Ok(jobs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, cron_job: &str, when: Option<JobTime>) -> AnalysisJob {
        AnalysisJob {
            name: name.into(),
            cron_job: cron_job.into(),
            when,
        }
    }

    #[test]
    fn a_job_runs_before_by_default_and_only_after_if_analysis_is_skipped() {
        use JobTime::*;
        let entries = [
            entry("a", "x.y", None),
            entry("b", "x", Some(During)),
            entry("c", "x", Some(After)),
        ];
        let times = |skip| Vec::from_iter(validate(&entries, skip).unwrap().iter().map(|job| job.when));
        assert_eq!((times(false), times(true)), (vec![Before, During, After], vec![After]));
    }

    #[test]
    fn names_that_cannot_work_are_refused_with_their_field() {
        for (name, cron_job, field) in [
            ("a", "x", "name"),
            ("B", "x", "name"),
            ("b-", "x", "name"),
            ("b", "", "cronJob"),
            ("b", "ns/x", "cronJob"),
        ] {
            let error = validate(&[entry("a", "x", None), entry(name, cron_job, None)], false).unwrap_err();
            assert_eq!(error.field, format!("spec.analysis.jobs[1].{field}"));
        }
        assert_eq!(
            validate(&vec![entry("a", "x", None); 11], false).unwrap_err().field,
            "spec.analysis.jobs"
        );
    }
}
