//! A release's Jobs: which CronJobs may be run, how a Job is made from one, and how its status is read.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use serin_api::{
    Claim, Job, JobId, JobState, Kind, OPT_IN, Owner, Revision, copyable, copyable_object_labels, items, items_mut,
    opts_in, resources::JobTime, short_hash, shortened,
};

/// The Canaries that `cron_job` lists, which is all that is kept of it.
pub fn opt_in(cron_job: &Value) -> &Value {
    &cron_job["metadata"]["annotations"][OPT_IN]
}

/// Why `canary` cannot run `job`, given the [`opt_in`] of its CronJob if that exists.
pub fn cron_job_problem(job: &Job, opt_in: Option<&Value>, canary: &str) -> Option<String> {
    let problem = match opt_in {
        None => "does not exist".to_owned(),
        Some(list) if opts_in(list, canary) => return None,
        Some(_) => format!("does not list {canary} in its annotation {OPT_IN}"),
    };
    Some(format!(
        "CronJob {}, named in spec.analysis.jobs, {problem}",
        job.cron_job
    ))
}

/// A Job's name. It becomes a label's value, and so has at most 63 characters.
pub fn name(owner: &Owner, JobId { run, job, succeeded }: &JobId) -> String {
    let hash = short_hash(&json!([owner.uid, run, job.name, job.cron_job, job.when, succeeded]).to_string());
    let canary = owner.name.replace('.', "-");
    format!(
        "{}-{}-{run}-{}",
        shortened(&canary, 22),
        shortened(&job.name, 18),
        shortened(&hash, 10)
    )
}

/// All that goes into a Job besides its CronJob.
#[derive(Clone, Debug)]
pub struct JobRequest {
    /// The Canary.
    pub owner: Owner,
    /// Which Job.
    pub id: JobId,
    /// What the run releases.
    pub revision: Revision,
    /// The host and port of the canary's Service.
    pub address: String,
    /// How long a Job that is waited for may take, unless it says so itself.
    pub deadline: Duration,
    /// The selectors of the app's Services.
    pub selectors: Vec<Map<String, Value>>,
}

impl JobRequest {
    /// The Job to create.
    pub fn render(&self, cron_job: &Value) -> Value {
        // A Job serves no traffic, so the garbage collector may delete it even under `revertOnDeletion`.
        let owner = Owner {
            by_label: false,
            ..self.owner.clone()
        };
        let mut job = owner.new_object(Kind::JOB, &name(&owner, &self.id));
        let template = &cron_job["spec"]["jobTemplate"];
        job["metadata"]["labels"] = json!(copyable_object_labels(&template["metadata"]["labels"]));
        job["metadata"]["annotations"] = json!(copyable(&template["metadata"]["annotations"]));

        let mut spec = template["spec"].as_object().cloned().unwrap_or_default();
        // A result must stay until it has been stored.
        spec.remove("ttlSecondsAfterFinished");
        if self.id.job.when != JobTime::During {
            spec.entry("activeDeadlineSeconds")
                .or_insert(self.deadline.as_secs().max(1).into());
        }
        job["spec"] = spec.into();
        if let Some(labels) = job
            .pointer_mut("/spec/template/metadata/labels")
            .and_then(Value::as_object_mut)
        {
            for selector in &self.selectors {
                if selector.iter().all(|(key, value)| labels.get(key) == Some(value)) {
                    labels.retain(|key, _| !selector.contains_key(key));
                }
            }
        }
        for list in ["initContainers", "containers"] {
            let containers = items_mut(job.pointer_mut(&format!("/spec/template/spec/{list}")));
            for container in containers.filter(|container| container.is_object()) {
                container["env"] = self.environment(&container["env"]);
            }
        }
        job
    }

    /// serin's variables and then the container's own, since a variable can refer only to earlier ones.
    fn environment(&self, theirs: &Value) -> Value {
        let outcome = self
            .id
            .succeeded
            .map(|succeeded| if succeeded { "Succeeded" } else { "Failed" });
        let always = [
            ("SERIN_CANARY", self.owner.name.as_str()),
            ("SERIN_NAMESPACE", &self.owner.namespace),
            ("SERIN_CANARY_ADDRESS", &self.address),
            ("SERIN_REVISION", self.revision.as_str()),
        ];
        let ours: Vec<_> = always
            .into_iter()
            .chain(outcome.map(|outcome| ("SERIN_OUTCOME", outcome)))
            .collect();
        let theirs = items(theirs).filter(|variable| ours.iter().all(|(name, _)| variable["name"] != *name));
        // The kubelet would expand `$(NAME)`, and reads `$$` as `$`.
        let literal = |(name, value): &(&str, &str)| json!({"name": name, "value": value.replace('$', "$$")});
        ours.iter().map(literal).chain(theirs.cloned()).collect()
    }
}

/// All that is kept of a Canary's Job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// Its uid.
    pub uid: String,
    /// The Canary that it belongs to.
    pub claim: Claim,
    /// How far it has got.
    pub state: JobState,
    /// Whether it has fewer pods than it wants. That is the only sign in its status that pods are being refused.
    pub lacks_pods: bool,
}

impl View {
    /// `None` for a Job that belongs to no Canary, or is being deleted.
    pub fn of(job: &Value) -> Option<Self> {
        let (metadata, status) = (&job["metadata"], &job["status"]);
        let claim = Claim::of(job).filter(|claim| matches!(claim, Claim::Reference { .. }))?;
        let condition =
            |kind: &str| items(&status["conditions"]).find(|it| it["type"] == kind && it["status"] == "True");
        // `Failed` follows `FailureTarget` only when the last pod has stopped.
        let state = if let Some(failure) = condition("Failed").or(condition("FailureTarget")) {
            let parts = ["reason", "message"]
                .into_iter()
                .filter_map(|field| failure[field].as_str());
            JobState::Failed(parts.collect::<Vec<_>>().join(": "))
        } else if condition("Complete").is_some() {
            JobState::Succeeded
        } else if status.as_object().is_none_or(Map::is_empty) {
            state_before_first_status()
        } else {
            JobState::Running(job["spec"]["activeDeadlineSeconds"].as_u64().map(Duration::from_secs))
        };
        let has_ended = matches!(state, JobState::Failed(_) | JobState::Succeeded);
        let [active, succeeded] = ["active", "succeeded"].map(|field| status[field].as_u64().unwrap_or_default());
        let at_once = job["spec"]["parallelism"].as_u64().unwrap_or(1);
        // With no number of completions, the first success ends the need for more pods.
        let needed = match job["spec"]["completions"].as_u64() {
            Some(completions) => completions.saturating_sub(succeeded),
            None if succeeded > 0 => 0,
            None => at_once,
        };
        let lacks_pods = !has_ended && active < needed.min(at_once);
        let uid = metadata["uid"].as_str()?.to_owned();
        metadata["deletionTimestamp"].is_null().then_some(Self {
            uid,
            claim,
            state,
            lacks_pods,
        })
    }
}

/// The state of a Job that has no status yet, since it has only just been created.
pub fn state_before_first_status() -> JobState {
    JobState::NotStarted("no controller has taken it up".to_owned())
}

/// The message of a `FailedCreate` Event that says that pods are refused, and not that something is down or busy.
pub fn pod_creation_denial(events: &Value) -> Option<&str> {
    items(events)
        .filter_map(|event| event["message"].as_str())
        .find(|message| {
            let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
            contains_any(&["is forbidden", "is invalid", "denied"])
                && !contains_any(&["failed calling webhook", "status unknown for quota"])
        })
}

#[cfg(test)]
mod tests;
