//! The Jobs of a release. Each is in the state from before it is created until it is gone, so none is created twice or
//! left behind.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::{Job, JobId, JobState, Revision, resources::JobTime};

use crate::{
    Cause, ReleaseEvent, Run, Stage, WaitReason,
    draft::{Draft, time_after},
    flow::Waiting,
};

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

/// Records the Jobs' progress, drops those that `stage` does not need, and requests those that it does.
pub(crate) fn update(draft: &mut Draft, stage: &Stage) {
    let observation = draft.observation;
    let analysis = match stage {
        Stage::Analysing { run, step } if !observation.deleting => Some((run, step)),
        _ => None,
    };
    let mut jobs = std::mem::take(&mut draft.state.jobs);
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
            update_job(draft, entry, state);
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
    draft.state.jobs = jobs;
}

fn update_job(draft: &mut Draft, entry: &mut JobRun, state: &JobState) {
    let name = entry.id.job.name.clone();
    let is_new = entry.progress == JobProgress::Ordered;
    let deadline = draft.observation.rules.deadline;
    if is_new && matches!(state, JobState::Running(_)) {
        draft.emit(ReleaseEvent::JobStarted(name.clone()));
        entry.set_progress(JobProgress::Started);
    }
    let (message, time_allowed) = match state {
        JobState::Succeeded => {
            entry.set_progress(JobProgress::Passed);
            return draft.emit(ReleaseEvent::JobPassed(name));
        }
        // Its create has yet to be tried, as after a restart. The time since an earlier try failed is no fault of the Job.
        JobState::Absent if is_new => {
            entry.due = None;
            return;
        }
        JobState::Running(None) => {
            entry.due = None;
            return;
        }
        JobState::Failed(message) => (message.as_str(), None),
        JobState::Absent => ("it was deleted", None),
        JobState::NotStarted(message) => (message.as_str(), Some(deadline)),
        // Its controller should have ended it long before, but a queue may keep it suspended.
        JobState::Running(Some(limit)) => ("it did not end in time", Some(limit.saturating_add(deadline))),
    };
    if let Some(time_allowed) = time_allowed {
        // The time starts when the Job is first seen in this state, so the operator's downtime does not count.
        let due = *entry.due.get_or_insert(time_after(draft.observation.now, time_allowed));
        if draft.observation.now < due {
            return draft.wake_at(due);
        }
    }
    let message = format!("Job {name} failed: {message}");
    if entry.id.job.when == JobTime::After {
        draft.emit(ReleaseEvent::JobFailed(message.clone()));
    }
    entry.set_progress(JobProgress::Failed(message));
}

/// The cause, if one of this run's Jobs has failed.
pub(crate) fn failure(draft: &Draft, run: &Run) -> Option<Cause> {
    draft.state.jobs.iter().find_map(|entry| match &entry.progress {
        JobProgress::Failed(message) if entry.id.run == run.number => Some(Cause::Rejected(message.clone())),
        _ => None,
    })
}

/// Done once the Jobs that come before the first step have succeeded.
pub(crate) fn await_those_before_traffic(draft: &Draft, run: &Run) -> Result<(), Waiting> {
    await_none(draft, run, |it| {
        let comes_before = it.id.job.when == JobTime::Before && draft.observation.jobs.contains(&it.id.job);
        comes_before && it.progress != JobProgress::Passed
    })
}

/// Done once the Jobs that were to run beside the steps have started. A promotion without them would be unchecked.
pub(crate) fn await_start(draft: &Draft, run: &Run) -> Result<(), Waiting> {
    await_none(draft, run, |it| it.progress == JobProgress::Ordered)
}

fn await_none(draft: &Draft, run: &Run, is_pending: impl Fn(&JobRun) -> bool) -> Result<(), Waiting> {
    match draft
        .state
        .jobs
        .iter()
        .find(|it| it.id.run == run.number && is_pending(it))
    {
        Some(pending) => Err(WaitReason::Job(pending.id.job.name.clone()).into()),
        None => Ok(()),
    }
}

/// Requests the Jobs that follow `run`.
pub(crate) fn request_after(draft: &mut Draft, run: &Run, succeeded: bool) {
    for job in draft.observation.jobs.iter().filter(|job| job.when == JobTime::After) {
        let entry = JobRun::new(run, job, Some(succeeded));
        let jobs = &mut draft.state.jobs;
        if jobs.len() < MAX_STORED_JOBS && jobs.iter().all(|known| known.id != entry.id) {
            jobs.push(entry);
        }
    }
}
