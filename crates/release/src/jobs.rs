//! The Jobs of a release. Each is in the state from before it is created until it is gone, so none is created twice or
//! left behind.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Job, JobId, JobState, Revision, resources::JobTime};

use crate::{Cause, ReleaseEvent, Run, Stage, Step, WaitReason, builder::DecisionBuilder};

/// Jobs that cannot be deleted must not make the status grow without end.
const MAX_STORED_JOBS: usize = 64;

/// One run's Job. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRun {
    /// Which it is.
    #[serde(flatten)]
    pub id: JobId,
    /// What the run releases.
    pub revision: Revision,
    /// How far it has got.
    pub progress: JobProgress,
    /// When it times out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Timestamp>,
}

/// How far a Job has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobProgress {
    /// It is to be created.
    Ordered,
    /// It has been seen to run, and is never created again.
    Started,
    /// It succeeded.
    Passed,
    /// It failed, with this message.
    Failed(String),
    /// It is no longer needed, and is to be deleted.
    Over,
}

impl JobRun {
    /// Whether its Job should exist.
    pub fn is_wanted(&self) -> bool {
        matches!(self.progress, JobProgress::Ordered | JobProgress::Started)
    }

    fn set_progress(&mut self, progress: JobProgress) {
        self.progress = progress;
        self.due = None;
    }

    fn new(run: &Run, job: &Job, succeeded: Option<bool>) -> Self {
        let id = JobId {
            run: run.number,
            job: job.clone(),
            succeeded,
        };
        Self {
            id,
            revision: run.revision.clone(),
            progress: JobProgress::Ordered,
            due: None,
        }
    }
}

impl DecisionBuilder<'_> {
    /// Records the Jobs' progress, drops those that `stage` does not need, and requests those that it does.
    pub(crate) fn update_jobs(&mut self, stage: &Stage) {
        let observation = self.observation;
        let analysis = match stage {
            Stage::Analysing { run, step } if !observation.deleting => Some((run, step)),
            _ => None,
        };
        let mut jobs = std::mem::take(&mut self.state.jobs);
        jobs.retain_mut(|entry| {
            let JobId { run, job, .. } = &entry.id;
            let applies_to_stage = match job.when {
                JobTime::After => !observation.deleting,
                JobTime::Before | JobTime::During => analysis.is_some_and(|(current, _)| current.number == *run),
            };
            let state = observation
                .job_states
                .iter()
                .find(|(id, _)| *id == entry.id)
                .map(|(_, state)| state);
            if !applies_to_stage || !observation.jobs.contains(job) {
                entry.set_progress(JobProgress::Over);
            } else if let Some(state) = state
                && entry.is_wanted()
            {
                self.update_job(entry, state);
                // Nothing depends on its result, which has been reported.
                if entry.id.job.when == JobTime::After && !entry.is_wanted() {
                    entry.progress = JobProgress::Over;
                }
            }
            entry.progress != JobProgress::Over || state != Some(&JobState::Absent)
        });
        if let Some((run, step)) = analysis
            && !observation.invalid
        {
            let when = if step.number == 0 {
                JobTime::Before
            } else {
                JobTime::During
            };
            for entry in observation
                .jobs
                .iter()
                .filter(|job| job.when == when)
                .map(|job| JobRun::new(run, job, None))
            {
                if jobs.iter().all(|known| known.id != entry.id) {
                    jobs.push(entry);
                }
            }
        }
        self.state.jobs = jobs;
    }

    fn update_job(&mut self, entry: &mut JobRun, state: &JobState) {
        let name = entry.id.job.name.clone();
        let is_new = entry.progress == JobProgress::Ordered;
        let deadline = self.observation.rules.deadline;
        if is_new && matches!(state, JobState::Running(_)) {
            self.emit(ReleaseEvent::JobStarted(name.clone()));
            entry.set_progress(JobProgress::Started);
        }
        // The deadline starts when the Job is first seen in this state, so the operator's downtime does not count.
        let mut is_overdue = |span| {
            let due = *entry
                .due
                .get_or_insert(self.observation.now.checked_add(span).unwrap_or(Timestamp::MAX));
            self.elapsed(due, Default::default())
        };
        let message = match state {
            JobState::Succeeded => {
                entry.set_progress(JobProgress::Passed);
                return self.emit(ReleaseEvent::JobPassed(name));
            }
            JobState::Failed(message) => message.as_str(),
            JobState::Absent if !is_new => "it was deleted",
            JobState::NotStarted(message) if is_overdue(deadline) => message,
            // Its controller should have ended it long ago, but a queue may keep it suspended.
            JobState::Running(Some(limit)) if is_overdue(limit.saturating_add(deadline)) => "it did not end in time",
            JobState::Running(None) => return entry.due = None,
            JobState::Absent | JobState::NotStarted(_) | JobState::Running(_) => return,
        };
        let message = format!("Job {name} failed: {message}");
        if entry.id.job.when == JobTime::After {
            self.emit(ReleaseEvent::JobFailed(message.clone()));
        }
        entry.set_progress(JobProgress::Failed(message));
    }

    /// The cause, if one of this run's Jobs has failed.
    pub(crate) fn failed_job(&self, run: &Run) -> Option<Cause> {
        self.state.jobs.iter().find_map(|entry| match &entry.progress {
            JobProgress::Failed(message) if entry.id.run == run.number => Some(Cause::Rejected(message.clone())),
            _ => None,
        })
    }

    /// Whether a Job has yet to succeed before the first step. If so, waits.
    pub(crate) fn awaits_job(&mut self, run: &Run, step: &Step) -> bool {
        if step.number > 0 {
            return false;
        }
        let mut before = self
            .state
            .jobs
            .iter()
            .filter(|it| it.id.run == run.number && self.observation.jobs.contains(&it.id.job));
        let awaited = before.find(|it| it.id.job.when == JobTime::Before && it.progress != JobProgress::Passed);
        let Some(name) = awaited.map(|it| it.id.job.name.clone()) else {
            return false;
        };
        if self.state.wait.is_none() {
            self.wait(WaitReason::Job(name));
        }
        true
    }

    /// Whether a Job that was to run beside the steps has yet to start. A promotion without it would be unchecked.
    pub(crate) fn awaits_start_of_job(&mut self, run: &Run) -> bool {
        let is_unstarted = |it: &&JobRun| it.id.run == run.number && it.progress == JobProgress::Ordered;
        let Some(unstarted) = self.state.jobs.iter().find(is_unstarted) else {
            return false;
        };
        self.wait(WaitReason::Job(unstarted.id.job.name.clone()));
        true
    }

    /// Requests the Jobs that follow `run`.
    pub(crate) fn request_jobs_after(&mut self, run: &Run, succeeded: bool) {
        for job in self.observation.jobs.iter().filter(|job| job.when == JobTime::After) {
            let entry = JobRun::new(run, job, Some(succeeded));
            let jobs = &mut self.state.jobs;
            if jobs.len() < MAX_STORED_JOBS && jobs.iter().all(|known| known.id != entry.id) {
                jobs.push(entry);
            }
        }
    }
}
