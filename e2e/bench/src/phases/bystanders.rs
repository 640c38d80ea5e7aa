//! The memory that Deployments cost when no Canary names them.

use std::time::Duration;

use anyhow::Result;

use super::{Session, restart::restart};
use crate::{apps::App, figures::Measure};

const SETTLE: Duration = Duration::from_secs(10);

/// They reach the subject first by its watch, and then, after a restart, by its list.
pub async fn bystanders(session: &mut Session<'_>, count: u32) -> Result<()> {
    // A process that has initialised the apps has freed memory in which the growth could hide.
    restart(session).await?;
    let before = settled_memory(session).await?;
    session.column.set(Measure::Bystanders, count.into());
    session.column.set(Measure::MemoryWithoutBystanders, before);

    session.log_progress("adding bystanders");
    let first = session.column.canaries;
    session
        .cluster
        .create_deployments((first..first + count).map(App))
        .await?;
    let watched = settled_memory(session).await?;
    session
        .column
        .set(Measure::BystanderWatched, (watched - before) / f64::from(count));

    let ready = !restart(session).await?.ready_after.is_lower_bound;
    let listed = settled_memory(session).await?;
    session
        .column
        .set_if_complete(Measure::BystanderListed, (listed - before) / f64::from(count), ready);
    Ok(())
}

async fn settled_memory(session: &mut Session<'_>) -> Result<f64> {
    tokio::time::sleep(SETTLE).await;
    session.subject()?.usage.resident()
}
