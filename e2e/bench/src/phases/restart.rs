//! How long a subject takes to work again after a restart.
//!
//! A readiness probe means something else to each operator, so this asks for work instead: while the subject is down,
//! the routes of a few apps are deleted, and it is ready once it has put them all back.

use anyhow::Result;
use jiff::Timestamp;

use super::Session;
use crate::{
    analysis::{self, Times, seconds},
    apps::{self, App},
    cluster::Cluster,
    figures::{Figure, Measure},
};

const PROBES: usize = 20;

pub struct Restart {
    /// The apps whose routes were deleted.
    pub probes: Vec<App>,
    pub ready_after: Figure,
}

pub async fn restart(session: &mut Session<'_>) -> Result<Restart> {
    session.log_progress("restart");
    session.stop_subject().await?;
    // No wave releases this tenth.
    let spare = apps::tenth(session.column.canaries, 9);
    let probes: Vec<_> = spare.iter().copied().step_by(spare.len().div_ceil(PROBES)).collect();
    for app in &probes {
        session.cluster.delete_route(*app).await?;
    }

    let before = session.cluster.control_plane_cpu_seconds().await?;
    session.start_subject(session.column.limit.flags())?;
    let started = session.subject()?.started;
    let repairs = |cluster: &mut Cluster| -> Result<Times> {
        let writes = analysis::work(cluster.audit.since(started)?).filter(|call| call.is_write() && call.succeeded);
        let mut repairs = analysis::firsts(writes.filter(|call| call.resource == "traefikservices"));
        repairs.retain(|app, _| probes.contains(app));
        Ok(repairs)
    };
    let ready = session
        .until(|cluster| Ok(repairs(cluster)?.len() == probes.len()))
        .await?;
    let (own, after) = (
        session.subject()?.usage.cpu_seconds()?,
        session.cluster.control_plane_cpu_seconds().await?,
    );
    session.column.set(Measure::StartCpu, own);
    session.column.set(Measure::StartServerCpu, after[0] - before[0]);
    session.column.set(Measure::StartEtcdCpu, after[1] - before[1]);
    let repaired = repairs(session.cluster)?;
    let ready_after = match repaired.values().max() {
        Some(last) if ready => Figure::exact(seconds(started, *last)),
        _ => {
            session.missed_deadline(&format!(
                "a restart had repaired {} of {} routes",
                repaired.len(),
                probes.len()
            ));
            Figure::at_least(seconds(started, Timestamp::now()))
        }
    };
    Ok(Restart { probes, ready_after })
}
