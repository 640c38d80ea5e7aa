//! The peak of memory when every watch expires, and the subject lists all again beside its old caches.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::Session;
use crate::{
    analysis::{self, relisted, seconds},
    figures::{Breakdown, Measure},
};

/// For the work that the lists set off.
const SETTLE: Duration = Duration::from_secs(5);

pub async fn relist(session: &mut Session<'_>) -> Result<()> {
    session.log_progress("relist");
    let started = session.subject()?.started;
    let watched = analysis::watched(session.cluster.audit.since(started)?);
    session.subject()?.usage.reset_peak()?;
    let began = Timestamp::now();
    session.cluster.expire_watches().await?;

    let mut missing = Vec::from_iter(watched.iter().map(String::as_str));
    let mut last = began;
    let complete = session.until(|cluster| {
        let calls = cluster.audit.since(began)?;
        missing.retain(|resource| relisted(calls, resource).inspect(|at| last = last.max(*at)).is_none());
        Ok(missing.is_empty())
    });
    let complete = complete.await?;
    if !complete {
        session.missed_deadline(&format!("it had not listed these again: {}", missing.join(", ")));
        last = Timestamp::now();
    }
    tokio::time::sleep(SETTLE).await;

    let peak = session.subject()?.usage.peak()?;
    let (calls, column) = (session.cluster.audit.since(began)?, &mut *session.column);
    let pages = || analysis::work(calls).filter(|call| call.verb == "list" && call.succeeded);
    let writes = || analysis::work(calls).filter(|call| call.is_write());
    column.set_if_complete(Measure::RelistPeak, peak, complete);
    column.set_if_complete(Measure::RelistTime, seconds(began, last), complete);
    column.set(Measure::RelistPages, pages().count() as f64);
    column.set(Measure::RelistWrites, writes().count() as f64);
    column
        .breakdowns
        .insert(Breakdown::Relist, analysis::count_calls(pages().chain(writes()), 1.0));
    Ok(())
}
