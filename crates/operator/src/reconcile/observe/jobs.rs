//! The CronJobs that the spec names, and the Jobs that the state names. A Canary with neither reads nothing.

use serde::Deserialize;
use serin_api::{JobId, JobState, Kind, Owner};
use serin_release::JobRun;
use serin_runtime::{Name, cache::Unknown};
use serin_workload::job;

use crate::{
    cache::{Cached, Reader},
    reconcile::{local::LocalState, snapshot::Snapshot},
};

#[derive(Default)]
pub(in crate::reconcile) struct Jobs {
    /// The Jobs that the stored state names, once Jobs have been listed. An error says why they cannot be watched.
    pub observed: Vec<(JobId, Result<Option<job::View>, String>)>,
    /// Why a release could not run one of the spec's Jobs.
    pub lacks: Option<String>,
    /// Whether the stored state names any.
    pub were_stored: bool,
}

impl Jobs {
    pub(super) fn read(canary: &Name, snapshot: &Snapshot, reader: &mut Reader) -> Result<Self, Unknown> {
        let owner = &snapshot.owner;
        let mut jobs = Self {
            were_stored: !snapshot.state.jobs.is_empty(),
            ..Self::default()
        };
        let address = |id: &JobId| canary.sibling(Kind::JOB, &job::name(owner, id));
        // Initialization runs no Job.
        let planned = if snapshot.state.promoted.is_some() {
            &snapshot.plan.jobs[..]
        } else {
            &[]
        };
        for job in planned {
            // No run has the number 0. Asking shows, before a release begins, whether Jobs can be watched.
            let watched = reader.get(&address(&JobId {
                run: 0,
                job: job.clone(),
                succeeded: None,
            }));
            let cron_job = reader.get(&canary.sibling(Kind::CRON_JOB, &job.cron_job));
            let lack = match cron_job.and_then(|it| watched.and(Ok(it))) {
                Ok(cached) => {
                    let opt_in = cached.and_then(|cached| Some(cached.view.compact()?.parse()));
                    job::cron_job_problem(job, opt_in.as_ref(), &owner.name)
                }
                Err(Unknown::Blocked(reason)) => Some(reason),
                // A run may have to roll back, and so waits for no list.
                Err(Unknown::Listing) if snapshot.state.run().is_some() || snapshot.deleting => None,
                Err(listing) => return Err(listing),
            };
            jobs.lacks = jobs.lacks.or(lack);
        }
        for id in snapshot.state.jobs.iter().map(|entry| &entry.id) {
            match reader.get(&address(id)) {
                Ok(cached) => jobs
                    .observed
                    .push((id.clone(), Ok(cached.and_then(|it| Self::view(&it, owner))))),
                Err(Unknown::Blocked(reason)) => jobs.observed.push((id.clone(), Err(reason))),
                Err(Unknown::Listing) => {}
            }
        }
        Ok(jobs)
    }

    /// The Job, if it is `owner`'s.
    pub fn view(cached: &Cached, owner: &Owner) -> Option<job::View> {
        job::View::deserialize(cached.view.compact()?.parse())
            .ok()
            .filter(|view| owner.is_named_by(&view.claim))
    }

    /// The state of each Job: what its task has found out, or else what its status says.
    pub(super) fn states(&self, snapshot: &Snapshot, local: &LocalState) -> Vec<(JobId, JobState)> {
        let state_of = |entry: &JobRun| {
            let (_, observed) = self.observed.iter().find(|(id, _)| *id == entry.id)?;
            let state = match observed {
                Ok(view) => local.tasks.jobs.state_of(&snapshot.owner, entry, view.as_ref())?,
                Err(reason) => JobState::NotStarted(reason.clone()),
            };
            Some((entry.id.clone(), state))
        };
        snapshot.state.jobs.iter().filter_map(state_of).collect()
    }
}
