//! What a freshly started subject costs while nothing changes.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{Session, restart::restart};
use crate::{
    analysis::{self, seconds},
    apps::INTERVAL,
    audit::User,
    figures::{Breakdown, Figure, Measure, percentile},
};

/// An allocator may give the first large buffer back, and keep the next.
const SCRAPES: usize = 3;

pub async fn restart_and_rest(session: &mut Session<'_>, length: Duration) -> Result<()> {
    if let busy @ 1.. = session.cluster.canaries.unsettled(&session.apps()) {
        session.column.notes.push(format!(
            "{busy} earlier releases were unfinished, so this was not truly at rest."
        ));
    }
    let restart = restart(session).await?;
    session.column.figures.insert(Measure::Ready, restart.ready_after);
    // The probes are a sample, so the first round of work may not be quite over.
    sleep(INTERVAL).await;
    let (started, peak) = (session.subject()?.started, session.subject()?.usage.peak()?);
    session.column.set(Measure::StartPeak, peak);

    for _ in 0..SCRAPES {
        session.subject()?.scrape().await?;
    }
    rest(session, length).await?;

    let writes = analysis::work(session.cluster.audit.since(started)?).filter(|call| call.is_write());
    let unasked: Vec<_> = writes
        .filter(|call| call.app.is_none_or(|app| !restart.probes.contains(&app)))
        .collect();
    session.column.set(Measure::RestartWrites, unasked.len() as f64);
    session
        .column
        .breakdowns
        .insert(Breakdown::Restart, analysis::count_calls(unasked, 1.0));
    Ok(())
}

async fn rest(session: &mut Session<'_>, length: Duration) -> Result<()> {
    session.log_progress("rest");
    let (began, cpu_before) = (Timestamp::now(), session.subject()?.usage.cpu_seconds()?);
    let (mut resident, mut anonymous, mut cpu) = (Vec::new(), Vec::new(), 0.0);
    for _ in 0..length.as_secs() {
        sleep(Duration::from_secs(1)).await;
        let usage = &mut session.subject()?.usage;
        resident.push(Figure::exact(usage.resident()?));
        anonymous.push(Figure::exact(usage.anonymous()?));
        cpu = usage.cpu_seconds()? - cpu_before;
    }
    let ended = Timestamp::now();
    let length = seconds(began, ended);

    let calls = session.cluster.audit.since(began)?;
    let calls = &calls[..calls.partition_point(|call| call.at < ended)];
    let upkeep = calls
        .iter()
        .filter(|call| call.user == User::Subject && call.is_upkeep());
    let column = &mut *session.column;
    for (measure, samples) in [
        (Measure::RestMemory, resident),
        (Measure::RestAnonymousMemory, anonymous),
    ] {
        column
            .figures
            .extend(percentile(&samples, 50).map(|median| (measure, median)));
    }
    column.set(Measure::RestCpu, cpu / length);
    column.set(Measure::RestCalls, analysis::work(calls).count() as f64 / length);
    column.set(Measure::RestUpkeep, upkeep.count() as f64 / length);
    column
        .breakdowns
        .insert(Breakdown::Rest, analysis::count_calls(analysis::work(calls), length));
    Ok(())
}
