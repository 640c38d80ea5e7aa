//! One subject on one control plane, from start to end.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use serin_e2e::sandbox::scratch;

use crate::{
    apps::INTERVAL,
    cluster::Cluster,
    figures::Column,
    phases::{self, Session},
    settings::{Limit, Part, Settings},
    subject::{self, Program},
    wait::progress,
};

/// Enough to keep the API server busy with fast releases.
const FEW_CANARIES: u32 = 50;

#[derive(Clone, Copy)]
pub enum Trial {
    /// This many Canaries, under each rate limit in turn.
    Scale(u32),
    Churn,
    Bystanders,
}

impl Trial {
    /// Whatever goes wrong becomes a note beside the figures so far, and the next trial still runs.
    pub async fn run(self, program: &Program, settings: &Settings) -> Vec<Column> {
        let canaries = if let Self::Scale(canaries) = self {
            canaries
        } else {
            FEW_CANARIES
        };

        let mut done = Vec::new();
        let mut column = Column::new(program, canaries, Limit::Lifted);
        if !matches!(self, Self::Scale(_)) {
            column.subject = format!("{} ({})", program.name, self.name());
        }

        progress(format_args!("{}: starting a control plane", column.title()));
        let outcome = async {
            let mut cluster = Cluster::start(program, settings.round_trip).await?;
            let deadline = settings.deadline.mul_f64((f64::from(canaries) / 5000.0).max(1.0));
            let mut session = Session::new(&mut cluster, program, &mut column, deadline);
            let measured = self.measure(&mut session, settings, &mut done).await;
            let stopped = session.stop_subject().await.and(cluster.stop().await);
            let kept = settings
                .keep
                .as_ref()
                .map_or(Ok(()), |folder| self.keep_logs(program, folder));
            measured.and(stopped).and(kept)
        };
        if let Err(error) = outcome.await {
            progress(format_args!("{error:#}"));
            column.notes.push(format!("Broke off: {error:#}"));
            column.broke_off = true;
        }
        done.push(column);
        done
    }

    async fn measure(self, session: &mut Session<'_>, settings: &Settings, done: &mut Vec<Column>) -> Result<()> {
        match self {
            Self::Scale(_) => {
                phases::add_unrelated_secrets(session, settings.unrelated_secrets).await?;
                phases::initialize(session, INTERVAL, &[], settings.intake).await?;
                under_each_limit(session, settings, done).await
            }
            Self::Churn => {
                let flags = ["-min-interval=1s"];
                phases::initialize(session, Duration::from_secs(1), &flags, settings.intake).await?;
                phases::churn(session, settings.churn).await
            }
            Self::Bystanders => {
                phases::initialize(session, INTERVAL, &[], settings.intake).await?;
                phases::bystanders(session, settings.unrelated_secrets, settings.bystanders).await
            }
        }
    }

    fn name(self) -> String {
        match self {
            Self::Scale(canaries) => canaries.to_string(),
            Self::Churn => "churn".into(),
            Self::Bystanders => "bystanders".into(),
        }
    }

    fn keep_logs(self, program: &Program, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        for log in [serin_e2e::audit::FILE_NAME, subject::LOG] {
            let copy = folder.join(format!("{}-{}-{log}", program.name, self.name()));
            fs::copy(scratch(log), &copy).with_context(|| copy.display().to_string())?;
        }
        Ok(())
    }
}

async fn under_each_limit(session: &mut Session<'_>, settings: &Settings, done: &mut Vec<Column>) -> Result<()> {
    for (round, &limit) in (0..).zip(&settings.limits) {
        let fresh = Column::new(session.program, session.column.canaries, limit);
        let previous = std::mem::replace(session.column, fresh);
        done.extend((round > 0).then_some(previous));

        phases::restart_and_rest(session, settings.rest).await?;
        // Each wave has apps of its own, in case an earlier one is unfinished.
        if settings.has(Part::Releases) {
            phases::releases(session, 2 * round).await?;
        }
        if settings.has(Part::Burst) && limit == Limit::Lifted {
            phases::burst(session, 2 * round + 1).await?;
        }
        if settings.has(Part::Relist) {
            phases::relist(session).await?;
        }
    }
    if session.program.is_ours && settings.has(Part::Handover) {
        phases::handover(session).await?;
    }
    // This comes last, since it changes Canaries.
    if session.program.is_ours && settings.has(Part::Rollbacks) {
        phases::rollbacks(session).await?;
    }
    Ok(())
}
