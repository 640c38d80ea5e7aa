//! From a failed check to the write that takes the canary's traffic away, while other releases go on.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::time::sleep;

use super::Session;
use crate::{
    analysis::{self, Times, rollback_waits, weights},
    apps::{App, INTERVAL, NAMESPACES},
    figures::{Figure, Measure},
};

/// The size of each set of apps, if there are enough Canaries.
const RELEASES: usize = 100;

/// The namespaces below this number get the webhook.
const HANGING_NAMESPACES: u32 = 10;

/// The failing releases are dealt over this many restarts.
const RESTARTS: usize = 10;

struct Sets {
    /// These stay healthy, and release throughout.
    others: Vec<App>,
    failing: Vec<App>,
    /// These are in the webhook's namespaces, as no other is.
    hanging: Vec<App>,
}

impl Sets {
    fn of(canaries: u32) -> Self {
        let size = RELEASES.min(canaries as usize / 10);
        // The other tenths are for the waves and the restarts.
        let unused = (0..canaries).filter(|number| (4..=8).contains(&(number % 10))).map(App);
        let (hanging, rest): (Vec<_>, Vec<_>) = unused.partition(|app| app.0 % NAMESPACES < HANGING_NAMESPACES);
        Self {
            others: rest.iter().copied().take(size).collect(),
            failing: rest.into_iter().skip(size).take(size).collect(),
            hanging: hanging.into_iter().take(size).collect(),
        }
    }
}

pub async fn rollbacks(session: &mut Session<'_>) -> Result<()> {
    let Sets {
        others,
        failing,
        hanging,
    } = Sets::of(session.column.canaries);
    session
        .cluster
        .make_slow_and_strict(&[&others[..], &failing].concat())
        .await?;
    session.column.set(Measure::Rollbacks, failing.len() as f64);

    session.log_progress("rollbacks among other releases");
    expose(session, &[&others[..], &failing].concat()).await?;
    let waits = fail(session, &failing).await?;
    session.column.set_percentiles(Measure::Rollback, &waits);

    session.log_progress("rollbacks after a restart");
    expose(session, &failing).await?;
    let mut waits = Vec::new();
    for batch in failing.chunks(failing.len().div_ceil(RESTARTS)) {
        waits.extend(abort_and_restart(session, batch).await?);
        until_ended(session, batch).await?;
    }
    session.column.set_percentiles(Measure::RestartRollback, &waits);

    session.log_progress("rollbacks beside a hanging webhook");
    expose(session, &failing).await?;
    let webhook = session.cluster.hang_admission_for(&hanging).await?;
    // For the API server to learn of it.
    sleep(Duration::from_secs(2)).await;
    let began = Timestamp::now();
    session.cluster.release(&hanging, Duration::ZERO).await?;
    let waits = fail(session, &failing).await?;
    let got_through = analysis::work(session.cluster.audit.since(began)?)
        .any(|call| call.is_write() && call.succeeded && call.app.is_some_and(|app| hanging.contains(&app)));
    ensure!(webhook.connections() > 0 && !got_through, "the webhook held nothing up");
    ensure!(
        session.cluster.canaries.unsettled(&others) == others.len(),
        "some of the other releases ended too soon"
    );
    session.column.set_percentiles(Measure::WebhookRollback, &waits);
    webhook.remove().await
}

/// Starts a healthy release of each app, once its last one has ended, and waits until all have passed a round.
async fn expose(session: &mut Session<'_>, apps: &[App]) -> Result<()> {
    until_ended(session, apps).await?;
    session.cluster.failures.clear();
    let began = Timestamp::now();
    session.cluster.release(apps, INTERVAL).await?;
    until_passed_a_round(session, apps, began).await
}

async fn until_ended(session: &mut Session<'_>, apps: &[App]) -> Result<()> {
    let have_ended = session.until(|cluster| Ok(cluster.canaries.unsettled(apps) == 0));
    ensure!(have_ended.await?, "some releases did not end");
    Ok(())
}

/// Waits for a step after the first, since the first round of a run may be too short to decide anything.
pub(super) async fn until_passed_a_round(session: &mut Session<'_>, apps: &[App], since: Timestamp) -> Result<()> {
    let have_passed = session.until(|cluster| {
        let weights = weights(cluster.audit.since(since)?);
        Ok(apps
            .iter()
            .all(|app| weights.get(app).is_some_and(|weight| *weight > 1)))
    });
    ensure!(have_passed.await?, "some releases passed no round");
    Ok(())
}

/// Makes the checks of `apps` fail, and returns how long each rollback took from the first failing answer.
async fn fail(session: &mut Session<'_>, apps: &[App]) -> Result<Vec<Figure>> {
    let began = Timestamp::now();
    session.cluster.failures.add(apps);
    until_rolled_back(session, apps, began).await?;
    let mut verdicts = session.cluster.failures.first_answers();
    verdicts.retain(|app, _| apps.contains(app));
    ensure!(verdicts.len() == apps.len(), "some releases were never checked");
    Ok(rollback_waits(
        session.cluster.audit.since(began)?,
        &verdicts,
        Timestamp::now(),
    ))
}

/// Aborts the releases of `apps` while the subject is down, so that the verdict is there before it starts. Returns how
/// long each rollback took from that start.
async fn abort_and_restart(session: &mut Session<'_>, apps: &[App]) -> Result<Vec<Figure>> {
    session.stop_subject().await?;
    for app in apps {
        session.cluster.abort(*app).await?;
    }
    session.start_subject(session.column.limit.flags())?;
    let started = session.subject()?.started;
    until_rolled_back(session, apps, started).await?;
    let starts = Times::from_iter(apps.iter().map(|app| (*app, started)));
    Ok(rollback_waits(
        session.cluster.audit.since(started)?,
        &starts,
        Timestamp::now(),
    ))
}

pub(super) async fn until_rolled_back(session: &mut Session<'_>, apps: &[App], since: Timestamp) -> Result<()> {
    let rolled_back = session.until(|cluster| {
        let weights = weights(cluster.audit.since(since)?);
        Ok(apps.iter().all(|app| weights.get(app) == Some(&0)))
    });
    if !rolled_back.await? {
        session.missed_deadline("some failing releases still had traffic");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_sets_are_full_and_the_webhook_is_in_no_namespace_of_the_other_two() {
        let Sets {
            others,
            failing,
            hanging,
        } = Sets::of(1000);
        assert_eq!([&others, &failing, &hanging].map(Vec::len), [RELEASES; 3]);
        let hangs = BTreeSet::from_iter(hanging.iter().map(|app| app.namespace()));
        assert!(
            others
                .iter()
                .chain(&failing)
                .all(|app| !hangs.contains(&app.namespace()))
        );
        assert!(others.iter().all(|app| !failing.contains(app)));
    }
}
