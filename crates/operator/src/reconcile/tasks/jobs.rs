//! Creating and deleting Jobs. These writes are made in tasks, since admission may be slow and a rollback cannot wait.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Map, Value, json};
use serin_api::ServiceSource;
use serin_api::{JobState, Kind, Owner, POOL_LABEL, Side, crd};
use serin_release::{Decision, JobProgress, JobRun};
use serin_runtime::{Address, ApiError, Call, ErrorClass, Name, Permit, Priority, Reply, WRITE_DEADLINE};
use serin_workload::job::{self, JobRequest};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::task::Task;
use crate::{
    cache::{ApiClient, View},
    context::Context,
    reconcile::{Reconciler, canary::Canary, observe::Jobs, snapshot::Snapshot, write_tracker::retry_delay},
    record::Record,
    report::{EventDestination, EventMessage},
};

/// A Job's first pod normally comes well within this, and then no Event is ever read.
const DELAY_BEFORE_READING_EVENTS: Duration = Duration::from_secs(1);

/// What is being done about each Job.
#[derive(Default)]
pub(in crate::reconcile) struct JobTasks {
    by_name: BTreeMap<String, Task<JobTask, JobState, i64>>,
    /// When every create that got no answer has landed, or never will. Only a Canary that has run a Job has this.
    creates_settle_at: Option<watch::Sender<Instant>>,
}

#[derive(Clone, PartialEq)]
enum JobTask {
    Create,
    /// Find out whether a Job that has started is gone, or only the watch is behind, as a new leader's may be.
    ConfirmAbsence,
    /// Find out whether the pods of the Job with this uid are refused.
    FindPodCreationError(String),
    Delete(String),
}

impl JobTask {
    /// For a Job that is wanted.
    fn of(entry: &JobRun, view: Option<&job::View>) -> Option<Self> {
        match view {
            None if entry.progress == JobProgress::Started => Some(Self::ConfirmAbsence),
            None => Some(Self::Create),
            Some(view) => view.lacks_pods.then(|| Self::FindPodCreationError(view.uid.clone())),
        }
    }
}

impl JobTasks {
    /// What a task has found out about the Job, or else what its `view` says. `None` while that is unknown.
    pub fn state_of(&self, owner: &Owner, entry: &JobRun, view: Option<&job::View>) -> Option<JobState> {
        let needed = JobTask::of(entry, view);
        let answer = self.by_name.get(&job::name(owner, &entry.id)).and_then(Task::answer);
        match (answer, view) {
            (Some((job_task, state)), _) if needed.as_ref() == Some(&job_task) => Some(state),
            (_, Some(view)) => Some(view.state.clone()),
            (_, None) => (needed != Some(JobTask::ConfirmAbsence)).then_some(JobState::Absent),
        }
    }

    pub(super) fn run(&mut self, reconciler: Reconciler, canary: &Canary, snapshot: &Snapshot, decision: &Decision) {
        let (state, owner) = (&decision.state, &snapshot.owner);
        let name = |entry: &JobRun| job::name(owner, &entry.id);
        let wanted: BTreeMap<_, _> = state
            .jobs
            .iter()
            .filter(|it| it.is_wanted())
            .map(|it| (name(it), it))
            .collect();
        if self.creates_settle_at.is_none() && !state.jobs.is_empty() {
            // The process that ordered them may have left a create on its way.
            let delay = if snapshot.jobs.were_stored {
                WRITE_DEADLINE
            } else {
                Duration::ZERO
            };
            self.creates_settle_at = Some(watch::Sender::new(Instant::now() + delay));
        }
        let mut job_tasks = BTreeMap::new();
        for (name, entry) in &wanted {
            if let Some((_, Ok(view))) = snapshot.jobs.observed.iter().find(|(id, _)| *id == entry.id) {
                job_tasks.extend(JobTask::of(entry, view.as_ref()).map(|job_task| (name.clone(), job_task)));
            }
        }
        // Not only those that the state names: a creation that timed out may land after it has been forgotten.
        let is_ours = |view: &View| view.held_by() == Some(&owner.name);
        for (Name { name, .. }, cached) in reconciler
            .context
            .cache
            .find(Kind::JOB, &owner.namespace, |_, view| is_ours(view))
        {
            if let Some(view) = Jobs::view(&cached, owner)
                && !wanted.contains_key(name.as_str())
            {
                job_tasks.insert(name.into(), JobTask::Delete(view.uid));
            }
        }
        job_tasks.retain(|_, _| state.suspended_since.is_none());

        // The state forgets a Job once it is observed to be absent. A task's result overrides that observation, so
        // reconcile again after dropping a task.
        let before = self.by_name.len();
        self.by_name.retain(|name, _| job_tasks.contains_key(name));
        if self.by_name.len() < before {
            reconciler.context.waker.now(reconciler.name);
        }
        for (name, job_task) in job_tasks {
            let address = reconciler.name.sibling(Kind::JOB, &name);
            // Any edit restarts these API calls, which are safe to repeat. The Job itself keeps running.
            let inputs = |_: &_| canary.generation;
            let creates_settle_at = self
                .creates_settle_at
                .get_or_insert_with(|| watch::Sender::new(Instant::now()));
            self.by_name.entry(name).or_default().run_for(
                reconciler,
                canary,
                Some(job_task),
                inputs,
                |job_task, reply| {
                    let request = wanted
                        .get(address.name.name.as_str())
                        .map(|entry| request(snapshot, entry));
                    let (context, event_destination, canary) = (
                        reconciler.context.clone(),
                        canary.event_destination(),
                        reconciler.name.clone(),
                    );
                    JobTaskRunner {
                        context,
                        event_destination,
                        canary,
                        owner: owner.clone(),
                        address,
                        request,
                        creates_settle_at: creates_settle_at.clone(),
                    }
                    .work(job_task, reply)
                },
            );
        }
    }
}

fn request(snapshot: &Snapshot, entry: &JobRun) -> JobRequest {
    let (plan, owner, workloads) = (&snapshot.plan, snapshot.owner.clone(), &snapshot.workloads);

    let service = if plan.service.source == Some(ServiceSource::PerRevision) {
        entry.revision.to_string()
    } else {
        plan.binding.service_of(Side::Candidate)
    };
    let services = snapshot
        .traffic
        .iter()
        .chain([&workloads.target, &workloads.primary])
        .chain(&workloads.copy);
    let live = services.filter(|observed| observed.address.kind == Kind::SERVICE);
    let ours = workloads.selector.iter().flat_map(|label| {
        let sides = [Side::Candidate, Side::Stable].map(|side| (label.key.clone(), label.value_for(side)));
        sides.into_iter().chain([(POOL_LABEL.to_owned(), label.value.clone())])
    });
    let ours = ours.map(|(key, value)| Map::from_iter([(key, json!(value))]));
    let address = format!("{service}.{}:{}", owner.namespace, plan.service.port.number);
    JobRequest {
        id: entry.id.clone(),
        revision: entry.revision.clone(),
        address: if plan.binding.traffic_mode.has_services() {
            address
        } else {
            String::new()
        },
        deadline: plan.rules.deadline,
        selectors: live
            .filter_map(|observed| observed.json()?["spec"]["selector"].as_object().cloned())
            .chain(ours)
            .collect(),
        owner,
    }
}

struct JobTaskRunner {
    context: Arc<Context>,
    event_destination: EventDestination,
    canary: Name,
    owner: Owner,
    address: Address,
    /// For a Job that is wanted.
    request: Option<JobRequest>,
    creates_settle_at: watch::Sender<Instant>,
}

impl JobTaskRunner {
    /// Tries until the task is done or dropped.
    async fn work(self, job_task: JobTask, reply: Reply<JobState>) {
        let mut reported = vec![ErrorClass::Conflict];
        for failures in 0..u32::MAX {
            let permit = Permit::waiting(Priority::Underway);
            let api = self.context.handle.api(&permit);
            let (verb, outcome) = match (&job_task, &self.request) {
                (JobTask::Create, Some(request)) => ("created", self.create(api, request, &reply).await.map(Some)),
                (JobTask::Create, None) => return,
                (JobTask::ConfirmAbsence, _) => ("read", self.confirm_absence(api).await),
                (JobTask::FindPodCreationError(uid), _) => {
                    ("asked why it has no pods", self.find_pod_creation_error(api, uid).await)
                }
                (JobTask::Delete(uid), _) => ("deleted", self.delete(api, uid).await.map(|()| Some(JobState::Absent))),
            };
            match outcome {
                Ok(Some(state)) => return reply.send(state),
                Ok(None) => {}
                Err(api_error) => {
                    let message = format!("{} cannot be {verb}: {api_error}", self.address);
                    if !reported.contains(&api_error.class) {
                        reported.push(api_error.class);
                        self.context.events.publish(
                            &self.event_destination,
                            EventMessage::warning(format!("Retrying: {message}")),
                        );
                    }
                }
            }
            sleep(retry_delay(ErrorClass::Retriable, failures)).await;
        }
    }

    /// Tries once. After an error, `reply` says whether that counts against the Job's deadline.
    async fn create(
        &self,
        api: ApiClient<'_>,
        request: &JobRequest,
        reply: &Reply<JobState>,
    ) -> Result<JobState, ApiError> {
        let not_started =
            |error: &ApiError| JobState::NotStarted(format!("{} cannot be created: {error}", self.address));
        let job = match self.prepare(api, request).await {
            Ok(Ok(job)) => job,
            Ok(Err(lack)) => return Ok(JobState::Failed(lack)),
            Err(error) => {
                // An API server that does not even answer reads says nothing of the Job.
                let is_unreachable = error.class == ErrorClass::Retriable;
                reply.send(if is_unreachable {
                    JobState::Absent
                } else {
                    not_started(&error)
                });
                return Err(error);
            }
        };
        match api.write(&self.address, Call::Create(self.address.clone(), job)).await {
            Ok(_) => Ok(job::state_before_first_status()),
            Err(error) if error.class == ErrorClass::Terminal || error.message.contains("exceeded quota") => {
                Ok(JobState::Failed(error.message))
            }
            Err(error) => {
                if error.class == ErrorClass::Retriable {
                    self.creates_settle_at.send_replace(Instant::now() + WRITE_DEADLINE);
                }
                reply.send(not_started(&error));
                Err(error)
            }
        }
    }

    /// The Job to create, or what its CronJob lacks.
    async fn prepare(&self, api: ApiClient<'_>, request: &JobRequest) -> Result<Result<Value, String>, ApiError> {
        let cron_job = api
            .fetch(&self.canary.sibling(Kind::CRON_JOB, &request.id.job.cron_job))
            .await?;
        let opt_in = cron_job.as_ref().map(job::opt_in);
        if let Some(lack) = job::cron_job_problem(&request.id.job, opt_in, &self.canary.name) {
            return Ok(Err(lack));
        }
        self.confirm(api, |progress| progress == Some(JobProgress::Ordered))
            .await?;
        Ok(Ok(request.render(&cron_job.unwrap_or_default())))
    }

    /// A Job that is there reaches the cache with the reply, which ends this task.
    async fn confirm_absence(&self, api: ApiClient<'_>) -> Result<Option<JobState>, ApiError> {
        let job = api.fetch(&self.address).await?;
        let is_there = job.is_some_and(|job| self.owner.owns(&job));
        Ok((!is_there).then_some(JobState::Absent))
    }

    async fn find_pod_creation_error(&self, api: ApiClient<'_>, uid: &str) -> Result<Option<JobState>, ApiError> {
        sleep(DELAY_BEFORE_READING_EVENTS).await;
        let fields = format!("involvedObject.uid={uid},reason=FailedCreate");
        let events = api
            .call(Call::ListEvents {
                namespace: self.canary.namespace.to_string(),
                fields,
            })
            .await?;
        Ok(job::pod_creation_denial(&events["items"]).map(|message| JobState::Failed(message.to_owned())))
    }

    async fn delete(&self, api: ApiClient<'_>, uid: &str) -> Result<(), ApiError> {
        // While the Job exists, a create that lands late cannot run it again.
        let creates_settle_at = *self.creates_settle_at.borrow();
        sleep_until(creates_settle_at).await;
        self.confirm(api, |progress| {
            !matches!(progress, Some(JobProgress::Ordered | JobProgress::Started))
        })
        .await?;
        match api
            .fetch(&self.address)
            .await?
            .filter(|job| job["metadata"]["uid"] == uid)
        {
            Some(job) => api.delete(self.address.clone(), &job).await,
            None => Ok(()),
        }
    }

    /// Reads this Job's progress from the API server. A cache that lags could have it run a second time.
    async fn confirm(&self, api: ApiClient<'_>, is_expected: fn(Option<JobProgress>) -> bool) -> Result<(), ApiError> {
        let address = self.canary.at(crd::CANARY);
        let canary = api
            .fetch(&address)
            .await?
            .filter(|it| it["metadata"]["uid"] == *self.event_destination.uid);
        // The garbage collector may already have deleted this Job once.
        let is_deleted = canary
            .as_ref()
            .is_some_and(|it| !it["metadata"]["deletionTimestamp"].is_null());
        let record = canary.and_then(|canary| Record::read(&canary["status"]["release"]).ok());
        let jobs = record.ok_or_else(|| ApiError::overtaken(&address))?.state.jobs;
        let entry = jobs
            .into_iter()
            .find(|it| job::name(&self.owner, &it.id) == self.address.name.name);
        let progress = entry.map(|entry| entry.progress).filter(|_| !is_deleted);
        if is_expected(progress) {
            Ok(())
        } else {
            Err(ApiError::overtaken(&address))
        }
    }
}
