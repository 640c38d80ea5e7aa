//! `analysis.jobs`, on the real Job controller.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind, text},
    fixtures::{self, App, WEB},
    proxy::Interference,
    site::DenyPolicy,
    wait,
};

use crate::runner::ensure_eq;

const SAMPLE: &str = include_str!("../../../config/samples/jobs.yaml");
const JOB_NAME: &str = "batch.kubernetes.io/job-name";

/// The sample CronJob, with the app's own label. Its pod ends with `exit_code` after a second, or else never.
fn cron_job(name: &str, exit_code: Option<u8>) -> Result<Value> {
    let mut cron_job = serde_saphyr::from_multiple::<Value>(SAMPLE)?.remove(0);
    let mut env = vec![json!({"name": "STARTUP_MS", "value": "1000"})];
    env.extend(exit_code.map(|code| json!({"name": "EXIT_CODE", "value": code.to_string()})));
    let containers = json!([{"name": name, "image": "demo:job", "env": env}]);
    let pod = json!({"metadata": {"labels": {"app": WEB}}, "spec": {"containers": containers}});
    let spec = json!({"jobTemplate": {"spec": {"ttlSecondsAfterFinished": 0, "template": pod}}});
    fixtures::merge(&mut cron_job, json!({"metadata": {"name": name}, "spec": spec}));
    Ok(cron_job)
}

/// The part of a spec that runs each of these CronJobs at its time.
fn with_jobs(interval: &str, jobs: &[(&str, &str)]) -> Value {
    let jobs: Vec<_> = jobs
        .iter()
        .map(|(name, when)| json!({"name": name, "cronJob": name, "when": when}))
        .collect();
    json!({"analysis": {"interval": interval, "jobs": jobs}})
}

/// Every pod that a Job has had, oldest first, as it was created.
fn pods(site: &Site) -> Result<Vec<Value>> {
    let writes = site.cluster.audit.writes(&site.name)?.into_iter();
    let created = writes
        .filter(|it| it.resource == "pods" && it.verb == "create")
        .map(|it| it.object.clone());
    Ok(created
        .filter(|pod| pod["metadata"]["labels"][JOB_NAME].is_string())
        .collect())
}

fn started_jobs(site: &Site) -> Result<Vec<String>> {
    Ok(pods(site)?
        .iter()
        .map(|pod| text(&pod["spec"]["containers"][0]["name"]).to_owned())
        .collect())
}

async fn is_clean(site: &Site) -> Result<bool> {
    Ok(
        site.api.get(kind::CANARY, WEB).await?["status"]["release"]["state"]["jobs"].is_null()
            && site.api.list(kind::JOB, "").await?.is_empty()
            && site.api.list(kind::POD, JOB_NAME).await?.is_empty(),
    )
}

async fn cleaned_up(site: &Site) -> Result<()> {
    wait::until("the Jobs and their pods to go", async || is_clean(site).await).await
}

pub async fn each_runs_at_its_time_is_told_of_the_release_and_is_cleaned_up(site: &mut Site) -> Result<()> {
    for (name, exit_code) in [("smoke", Some(0)), ("load", None), ("report", Some(0))] {
        site.api.apply(&cron_job(name, exit_code)?).await?;
    }
    site.api
        .dry_run(&serde_saphyr::from_multiple::<Value>(SAMPLE)?.remove(1))
        .await?;
    let spec = with_jobs("3s", &[("report", "after"), ("load", "during"), ("smoke", "before")]);
    site.initialized_as(&App::version("v1"), spec).await?;
    site.release(&App::version("v2")).await?;
    let waiting = site
        .status("the wait", |it| it.message().contains("for Job smoke to succeed"))
        .await?;
    ensure_eq!(waiting.weight(), 0);
    let end = site.ends_in("Succeeded").await?;
    let events = [
        "Job smoke succeeded",
        "canary weight 50",
        "Job load started",
        "completed!",
        "Job report succeeded",
    ];
    site.wait_for_events(&events).await?;
    cleaned_up(site).await?;

    ensure_eq!(started_jobs(site)?, ["smoke", "load", "report"]);
    for (pod, outcome) in pods(site)?.iter().zip([None, None, Some("Succeeded")]) {
        ensure_eq!(pod["metadata"]["labels"]["app"], Value::Null);
        let env = items(&pod["spec"]["containers"][0]["env"]).iter();
        let env: BTreeMap<_, _> = env.map(|it| (text(&it["name"]), text(&it["value"]))).collect();
        let variables = ["CANARY", "NAMESPACE", "CANARY_ADDRESS", "REVISION", "OUTCOME"]
            .map(|name| env.get(format!("SERIN_{name}").as_str()).copied());
        let (address, revision) = (
            format!("web-canary.{}:80", site.name),
            end.field("lastAppliedSpec").as_str(),
        );
        ensure_eq!(
            variables,
            [
                Some(WEB),
                Some(site.name.as_str()),
                Some(address.as_str()),
                revision,
                outcome
            ]
        );
    }
    let before = site.operator_calls()?.len();
    site.serve_for(3).await?;
    ensure_eq!(site.operator_calls()?.len(), before);
    Ok(())
}

pub async fn a_failure_or_a_denial_ends_the_release_in_its_own_words(site: &mut Site) -> Result<()> {
    let mut refused = cron_job("refused", Some(0))?;
    refused["spec"]["jobTemplate"]["spec"]["template"]["spec"]["priorityClassName"] = "unheard-of".into();
    site.api.apply(&refused).await?;
    site.api.apply(&cron_job("broken", Some(1))?).await?;
    site.initialized_as(&App::version("v1"), json!({})).await?;
    let cases = [
        ("v2", ("broken", "during"), "Job broken failed: BackoffLimitExceeded"),
        (
            "v3",
            ("refused", "before"),
            "is forbidden: no PriorityClass with name unheard-of",
        ),
        ("v4", ("broken", "before"), DenyPolicy::MESSAGE),
    ];
    for (version, job, words) in cases {
        let policy = if words == DenyPolicy::MESSAGE {
            Some(site.deny_writes("jobs", "").await?)
        } else {
            None
        };
        site.apply(&fixtures::one_step(with_jobs("10m", &[job]))?).await?;
        site.release(&App::version(version)).await?;
        site.runs_to("Failed").await?.says(&[words])?;
        cleaned_up(site).await?;
        if let Some(policy) = policy {
            policy.remove().await?;
        }
    }
    ensure_eq!(site.timeline()?.shares(), [0, 50, 0]);
    site.rests_on("v1").await
}

pub async fn a_kill_after_each_write_starts_none_twice(site: &mut Site) -> Result<()> {
    site.api.apply(&cron_job("smoke", Some(0))?).await?;
    site.api.apply(&cron_job("report", Some(0))?).await?;
    let proxy = site.operator.behind_proxy().await?;
    site.initialized_as(
        &App::version("v1"),
        with_jobs("1s", &[("smoke", "before"), ("report", "after")]),
    )
    .await?;
    proxy.set(Interference::WithholdReply);
    site.release(&App::version("v2")).await?;
    for kills in 0.. {
        ensure!(kills < 150, "the release had not ended after {kills} kills");
        let is_over = async || anyhow::Ok(started_jobs(site)?.contains(&"report".to_owned()) && is_clean(site).await?);
        wait::until("a write or the end", async || {
            Ok(proxy.affected_calls().withholding || is_over().await?)
        })
        .await?;
        if !proxy.affected_calls().withholding {
            break;
        }
        site.operator.kill().await?;
        site.operator.start().await?;
    }
    site.ends_in("Succeeded").await?;
    ensure_eq!(started_jobs(site)?, ["smoke", "report"]);
    Ok(())
}

pub async fn a_cron_job_must_exist_and_opt_in(site: &mut Site) -> Result<()> {
    site.initialized_as(
        &App::version("v1"),
        with_jobs("1s", &[("smoke", "before"), ("report", "after")]),
    )
    .await?;
    site.release(&App::version("v2")).await?;
    let missing = "CronJob smoke, named in spec.analysis.jobs, does not exist";
    site.status("the missing CronJob", |it| {
        it.phase() == "Waiting" && it.blocked_by(missing)
    })
    .await?;
    let mut smoke = cron_job("smoke", Some(0))?;
    smoke["metadata"]["annotations"]["serin.dev/canaries"] = "another".into();
    site.api.apply(&smoke).await?;
    site.api.apply(&cron_job("report", Some(0))?).await?;
    site.status("the opt-in", |it| {
        it.phase() == "Waiting" && it.blocked_by("does not list web")
    })
    .await?;
    ensure!(started_jobs(site)?.is_empty());

    site.api.apply(&cron_job("smoke", Some(0))?).await?;
    site.phase("Progressing").await?;
    site.api.delete(kind::CRON_JOB, "report").await?;
    site.ends_in("Succeeded").await?;
    site.wait_for_events(&["Job report failed: CronJob report, named in spec.analysis.jobs, does not exist"])
        .await?;
    cleaned_up(site).await
}

pub async fn one_that_leaves_the_spec_is_stopped_even_after_a_restart(site: &mut Site) -> Result<()> {
    site.api.apply(&cron_job("load", None)?).await?;
    site.operator.behind_proxy().await?;
    site.initialized_as(&App::version("v1"), json!({})).await?;
    let user = site.operator.user.clone();
    let calls = site
        .cluster
        .audit
        .calls(|call| call.user == user && call.group == "batch")?;
    ensure!(
        calls.is_empty(),
        "a Canary without jobs made {} calls for them",
        calls.len()
    );

    site.apply(&fixtures::one_step(with_jobs("10m", &[("load", "during")]))?)
        .await?;
    site.release(&App::version("v2")).await?;
    site.wait_for_events(&["Job load started"]).await?;
    let job = site.api.list(kind::JOB, "").await?.pop().context("no Job")?;
    ensure_eq!(job["metadata"]["ownerReferences"][0]["name"], WEB);
    site.operator.kill().await?;
    site.apply(&fixtures::one_step(with_jobs("10m", &[]))?).await?;
    site.operator.start().await?;
    cleaned_up(site).await
}
