//! The memory that Secrets and Deployments cost when no Canary names them.

use std::time::Duration;

use anyhow::Result;

use super::{Session, add_unrelated_secrets, restart::restart};
use crate::{apps::App, figures::Measure};

const SETTLE: Duration = Duration::from_secs(10);

/// They reach the subject first by its watch, and then, after a restart, by its list.
pub async fn bystanders(session: &mut Session<'_>, secrets: u32, deployments: u32) -> Result<()> {
    // A process that has initialised the apps has freed memory in which the growth could hide.
    restart(session).await?;
    let before = settled_memory(session).await?;
    session.column.set(Measure::MemoryWithoutBystanders, before);

    session.column.set(Measure::UnrelatedSecrets, secrets.into());
    add_unrelated_secrets(session, secrets).await?;
    let measures = [Measure::UnrelatedSecretWatched, Measure::UnrelatedSecretListed];
    let before = growth(session, before, secrets, measures).await?;

    session.column.set(Measure::Bystanders, deployments.into());
    session.log_progress("creating unrelated Deployments");
    let first = session.column.canaries;
    let unnamed = (first..first + deployments).map(App);
    session.cluster.create_deployments(unnamed).await?;
    let measures = [Measure::BystanderWatched, Measure::BystanderListed];
    growth(session, before, deployments, measures).await.map(drop)
}

/// Records the growth since `before` for each of `count` objects, now and after a restart. Returns the memory then.
async fn growth(session: &mut Session<'_>, before: f64, count: u32, measures: [Measure; 2]) -> Result<f64> {
    let [watched, listed] = measures;
    let for_each = |memory: f64| (memory - before) / f64::from(count.max(1));
    let running = settled_memory(session).await?;
    session.column.set(watched, for_each(running));

    let ready = !restart(session).await?.ready_after.is_lower_bound;
    let restarted = settled_memory(session).await?;
    session.column.set_if_complete(listed, for_each(restarted), ready);
    Ok(restarted)
}

async fn settled_memory(session: &mut Session<'_>) -> Result<f64> {
    tokio::time::sleep(SETTLE).await;
    session.subject()?.usage.resident()
}
