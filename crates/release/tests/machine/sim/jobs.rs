//! Jobs, which run until a test ends them.

use std::time::Duration;

use serin_api::{Job, JobId, JobState};
use serin_release::{JobProgress, JobRun, State};

#[derive(Default)]
pub struct Jobs {
    pub spec: Vec<Job>,
    pub live: Vec<(JobId, JobState)>,
    /// Every one that was made.
    pub created: Vec<JobRun>,
    /// Why none can be made.
    pub creation_error: Option<String>,
    /// How long each is allowed.
    pub limit: Option<Duration>,
}

impl Jobs {
    pub fn running(&self) -> Vec<&str> {
        self.live.iter().map(|(id, _)| id.job.name.as_str()).collect()
    }

    #[track_caller]
    pub fn end(&mut self, name: &str, state: JobState) {
        self.live.iter_mut().find(|(id, _)| id.job.name == name).unwrap().1 = state;
    }

    pub(super) fn states(&self, state: &State) -> Vec<(JobId, JobState)> {
        let of = |entry: &JobRun| {
            let write_is_failing = self
                .creation_error
                .clone()
                .filter(|_| entry.is_wanted())
                .map(JobState::NotStarted);
            let live = self.live.iter().find(|(id, _)| *id == entry.id).cloned();
            live.unwrap_or((entry.id.clone(), write_is_failing.unwrap_or(JobState::Absent)))
        };
        state.jobs.iter().map(of).collect()
    }

    pub(super) fn converge(&mut self, state: &State) {
        // Delete only Jobs that the state lists, so that a test sees any that the state drops too soon.
        self.live
            .retain(|(id, _)| state.jobs.iter().all(|entry| entry.id != *id || entry.is_wanted()));
        for entry in state.jobs.iter().filter(|entry| entry.progress == JobProgress::Ordered) {
            if self.creation_error.is_none() && self.live.iter().all(|(id, _)| *id != entry.id) {
                self.live.push((entry.id.clone(), JobState::Running(self.limit)));
                self.created.push(entry.clone());
            }
        }
    }
}
