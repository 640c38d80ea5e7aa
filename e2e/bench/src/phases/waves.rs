//! A tenth of the Canaries releasing together.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::sleep;

use super::Session;
use crate::{
    analysis::{self, Times, lateness, reactions, seconds},
    apps::{self, INTERVAL},
    audit::User,
    figures::{Breakdown, Figure, Measure, percentile},
};

/// For the bare watch to be in place before, and for the last Events after.
const MARGIN: Duration = Duration::from_secs(2);

struct Wave {
    began: Timestamp,
    ended: Timestamp,
    changes: Times,
    successes: Times,
}

/// Images change over one whole interval, so that changes fall at every point of a poller's cycle.
pub async fn releases(session: &mut Session<'_>, tenth: u32) -> Result<()> {
    session.log_progress("releases");
    session.subject()?.usage.reset_peak()?;
    let cpu_before = session.subject()?.usage.cpu_seconds()?;
    let Wave {
        began,
        ended,
        changes,
        successes,
    } = wave(session, tenth, INTERVAL).await?;
    let usage = &mut session.subject()?.usage;
    let (peak, cpu) = (usage.peak()?, usage.cpu_seconds()? - cpu_before);

    let (calls, column) = (session.cluster.audit.since(began)?, &mut *session.column);
    let (count, complete) = (changes.len() as f64, successes.len() == changes.len());
    column.set(Measure::Released, count);
    column.set(Measure::Succeeded, successes.len() as f64);
    column.set(Measure::ReleasePeak, peak);
    column.set(Measure::ReleaseCpu, cpu / seconds(began, ended));
    column.set_percentiles(Measure::Reaction, &reactions(calls, &changes, User::Subject, ended));
    column.set_percentiles(Measure::BareReaction, &reactions(calls, &changes, User::Bare, ended));
    let steps = lateness(calls, &changes, ended);
    column.set(Measure::Steps, steps.len() as f64);
    column.set_percentiles(Measure::Lateness, &steps);

    let length = |(app, &changed)| match successes.get(app) {
        Some(&succeeded) => Figure::exact(seconds(changed, succeeded)),
        None => Figure::at_least(seconds(changed, ended)),
    };
    let lengths: Vec<_> = changes.iter().map(length).collect();
    column
        .figures
        .extend(percentile(&lengths, 50).map(|median| (Measure::ReleaseTime, median)));

    let charged = analysis::release_calls(calls, &changes, &successes);
    let idle_rate = column.get(Measure::RestCalls).map_or(0.0, |rate| rate.value) / f64::from(column.canaries);
    let idle = idle_rate * lengths.iter().map(|length| length.value).sum::<f64>();
    column.set_if_complete(Measure::ReleaseCalls, charged.len() as f64 / count, complete);
    column.set_if_complete(
        Measure::ReleaseCallsNet,
        (charged.len() as f64 - idle) / count,
        complete,
    );
    column
        .breakdowns
        .insert(Breakdown::Release, analysis::count_calls(charged, count));
    Ok(())
}

/// Images change at one instant, so that the steps fall due together too.
pub async fn burst(session: &mut Session<'_>, tenth: u32) -> Result<()> {
    session.log_progress("burst");
    let Wave {
        began,
        ended,
        changes,
        successes,
    } = wave(session, tenth, Duration::ZERO).await?;
    let (calls, column) = (session.cluster.audit.since(began)?, &mut *session.column);
    column.set(Measure::BurstSucceeded, successes.len() as f64);
    column.set_percentiles(
        Measure::BurstReaction,
        &reactions(calls, &changes, User::Subject, ended),
    );
    column.set_percentiles(
        Measure::BurstBareReaction,
        &reactions(calls, &changes, User::Bare, ended),
    );
    column.set_percentiles(Measure::BurstLateness, &lateness(calls, &changes, ended));
    Ok(())
}

async fn wave(session: &mut Session<'_>, tenth: u32, spread: Duration) -> Result<Wave> {
    let apps = apps::tenth(session.column.canaries, tenth);
    let _bare = session.cluster.bare_reactor().await?;
    sleep(MARGIN).await;
    let began = Timestamp::now();
    session.cluster.release(&apps, spread).await?;
    let in_time = session
        .until(|cluster| Ok(cluster.canaries.unsettled(&apps) == 0))
        .await?;
    sleep(MARGIN).await;

    let (ended, successes) = (Timestamp::now(), session.cluster.canaries.successes(&apps));
    let outcome = format!("{} of {} releases had succeeded", successes.len(), apps.len());
    if !in_time {
        session.missed_deadline(&outcome);
    } else if successes.len() < apps.len() {
        session.column.notes.push(format!("Only {outcome}; the others failed."));
    }
    let changes = analysis::firsts(
        session
            .cluster
            .audit
            .since(began)?
            .iter()
            .filter(|it| it.user == User::Developer),
    );
    Ok(Wave {
        began,
        ended,
        changes,
        successes,
    })
}
