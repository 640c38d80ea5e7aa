//! How soon a standby acts when the leader stops, and when it is killed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    Session,
    rollbacks::{until_passed_a_round, until_rolled_back},
};
use crate::{
    analysis::{self, Times, reactions, rollback_waits},
    apps::{self, App},
    audit::User,
    cluster::Cluster,
    figures::{Figure, Measure, percentile},
    subject::Subject,
};

/// How many images change.
const RELEASES: usize = 10;

/// A subject is idle if it makes no call for this long, and uses at most [`IDLE_CPU`] seconds.
const IDLE: Duration = Duration::from_secs(3);
const IDLE_CPU: f64 = 0.03;

/// The subject that it leaves running is the last standby.
pub async fn handover(session: &mut Session<'_>) -> Result<()> {
    session.log_progress("handover");
    session.stop_subject().await?;
    // No wave releases this tenth, and its apps are spread over the list of Canaries.
    let spare = apps::tenth(session.column.canaries, 9);
    let apps = Vec::from_iter(spare.iter().copied().step_by(spare.len().div_ceil(RELEASES)));
    session.cluster.make_slow_and_strict(&apps).await?;

    let leader = new_candidate(session, "-port=8080")?;
    let started = leader.started;
    session.subject = Some(leader);
    let has_lease = |cluster: &mut Cluster| {
        let mut calls = cluster.audit.since(started)?.iter();
        Ok(calls.any(|call| call.resource == "leases" && call.is_write() && call.succeeded))
    };
    ensure!(session.until(has_lease).await?, "nobody took the Lease");
    stop_leader(session, &apps).await?;
    kill_leader(session, &apps).await
}

/// Changes the images of `apps` as soon as the leader has ended.
async fn stop_leader(session: &mut Session<'_>, apps: &[App]) -> Result<()> {
    let leader = add_standby(session, "-port=8081").await?;
    let memory = session.subject()?.usage.resident()?;
    session.column.set(Measure::StandbyMemory, memory);

    let stopped = Timestamp::now();
    leader.terminate().await?;
    session.cluster.release(apps, Duration::ZERO).await?;
    let since = Times::from_iter(apps.iter().map(|app| (*app, stopped)));
    let waits = |cluster: &mut Cluster| -> Result<Vec<Figure>> {
        Ok(reactions(
            cluster.audit.since(stopped)?,
            &since,
            User::Subject,
            Timestamp::now(),
        ))
    };
    if !session
        .until(|cluster| Ok(waits(cluster)?.iter().all(|wait| !wait.is_lower_bound)))
        .await?
    {
        session.missed_deadline("the standby had not acted on every change");
    }
    let slowest = percentile(&waits(session.cluster)?, 100).context("no image was changed")?;
    session.column.figures.insert(Measure::Handover, slowest);
    Ok(())
}

/// Kills the leader just after a step of `apps`, which leaves the longest wait for a check, and makes that check fail.
async fn kill_leader(session: &mut Session<'_>, apps: &[App]) -> Result<()> {
    let leader = add_standby(session, "-port=8080").await?;
    until_passed_a_round(session, apps, Timestamp::now()).await?;
    let killed = Timestamp::now();
    leader.kill().await?;
    session.cluster.failures.add(apps);
    until_rolled_back(session, apps, killed).await?;
    let since = Times::from_iter(apps.iter().map(|app| (*app, killed)));
    let waits = rollback_waits(session.cluster.audit.since(killed)?, &since, Timestamp::now());
    let slowest = percentile(&waits, 100).context("no release failed")?;
    session.column.figures.insert(Measure::Failover, slowest);
    Ok(())
}

fn new_candidate(session: &Session<'_>, port: &str) -> Result<Subject> {
    session.new_subject(&[session.column.limit.flags(), &["-enable-leader-election", port]].concat())
}

/// Makes a standby the session's subject once it is idle, and returns the leader.
async fn add_standby(session: &mut Session<'_>, port: &str) -> Result<Subject> {
    let mut leader = session.subject.take().context("there is no leader")?;
    let mut standby = new_candidate(session, port)?;
    until_idle(session, [&mut leader, &mut standby]).await?;
    session.subject = Some(standby);
    Ok(leader)
}

async fn until_idle(session: &mut Session<'_>, mut subjects: [&mut Subject; 2]) -> Result<()> {
    let mut cpu_seconds = || -> Result<f64> {
        let used = subjects
            .iter_mut()
            .map(|subject| subject.check().and_then(|()| subject.usage.cpu_seconds()));
        used.sum()
    };
    let began = Instant::now();
    loop {
        let (since, before) = (Timestamp::now(), cpu_seconds()?);
        sleep(IDLE).await;
        let has_called = analysis::work(session.cluster.audit.since(since)?).next().is_some();
        if !has_called && cpu_seconds()? - before <= IDLE_CPU {
            return Ok(());
        }
        ensure!(
            began.elapsed() < session.deadline,
            "the leader and the standby never came to rest"
        );
    }
}
