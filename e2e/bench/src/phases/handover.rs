//! How soon a standby acts when the leader stops cleanly.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Session;
use crate::{
    analysis::{self, Times, reactions},
    apps,
    audit::User,
    cluster::Cluster,
    figures::{Figure, Measure, percentile},
    subject::Subject,
    wait::within,
};

/// How many images change.
const RELEASES: usize = 10;

/// A subject is idle if it makes no call for this long, and uses at most [`IDLE_CPU`] seconds.
const IDLE: Duration = Duration::from_secs(3);
const IDLE_CPU: f64 = 0.03;

/// The subject that it leaves running is the former standby.
pub async fn handover(session: &mut Session<'_>) -> Result<()> {
    session.log_progress("handover");
    session.stop_subject().await?;
    let flags = [session.column.limit.flags(), &["-enable-leader-election"]].concat();
    // The standby outlives it, and so has the usual port.
    let mut leader = session.new_subject(&[&flags[..], &["-port=8081"]].concat())?;
    let started = leader.started;
    let has_lease = |cluster: &mut Cluster| {
        let mut calls = cluster.audit.since(started)?.iter();
        Ok(calls.any(|call| call.resource == "leases" && call.is_write() && call.succeeded))
    };
    ensure!(
        within(session.deadline, || has_lease(session.cluster)).await?,
        "nobody took the Lease"
    );
    let mut standby = session.new_subject(&flags)?;
    until_idle(session, [&mut leader, &mut standby]).await?;
    session.column.set(Measure::StandbyMemory, standby.usage.resident()?);
    session.subject = Some(standby);

    // No wave releases this tenth, and its apps are spread over the list of Canaries.
    let spare = apps::tenth(session.column.canaries, 9);
    let apps = Vec::from_iter(spare.iter().copied().step_by(spare.len().div_ceil(RELEASES)));
    let stopped = Timestamp::now();
    leader.terminate().await?;
    session.cluster.release(&apps, Duration::ZERO).await?;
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
