//! Filling the cluster, and letting the subject take over every app.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::Session;
use crate::settings::Limit;

/// Several times what the control plane needs for one app's objects.
const DEADLINE_PER_APP: Duration = Duration::from_millis(500);
const PROGRESS_EVERY: Duration = Duration::from_secs(30);
/// For the writes that follow the last status.
const SETTLE: Duration = Duration::from_secs(3);

pub async fn add_unrelated_secrets(session: &mut Session<'_>, count: u32) -> Result<()> {
    session.log_progress("creating unrelated Secrets");
    session.cluster.create_unrelated_secrets(count).await
}

/// Canaries are added as others finish, `intake` at a time. The API server gives Services their addresses one by one,
/// so if a subject asks for a thousand at once, they all time out, and do so again on every retry.
pub async fn initialize(session: &mut Session<'_>, interval: Duration, flags: &[&str], intake: u16) -> Result<()> {
    session.log_progress("creating the apps");
    let apps = session.apps();
    session.cluster.create_apps(&apps).await?;

    session.log_progress("initialising");
    // Nothing is measured yet, and an adoption would wait five drains for its autoscaler.
    let short_drain: &[&str] = if session.program.is_ours { &["-drain=1s"] } else { &[] };
    session.start_subject(&[Limit::Lifted.flags(), short_drain, flags].concat())?;
    let (began, deadline) = (
        Instant::now(),
        session.deadline + DEADLINE_PER_APP * session.column.canaries,
    );
    let (mut last_logged, mut created) = (began, 0);
    while let left @ 1.. = session.cluster.canaries.unsettled(&apps) {
        session.subject()?;
        ensure!(
            began.elapsed() < deadline,
            "{left} Canaries were not initialised after {} s",
            deadline.as_secs()
        );
        let allowed = (apps.len() - left + usize::from(intake)).clamp(created, apps.len());
        session
            .cluster
            .create_canaries(apps[created..allowed].iter().copied(), interval)
            .await?;
        created = allowed;
        if last_logged.elapsed() > PROGRESS_EVERY {
            session.log_progress(&format!("{left} left"));
            last_logged = Instant::now();
        }
        sleep(Duration::from_millis(500)).await;
    }
    sleep(SETTLE).await;
    Ok(())
}
