//! SIGKILL after every write, before the operator has heard that it succeeded.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serin_e2e::{Site, fixtures::WEB, proxy::Interference, wait};

use crate::{
    runner::ensure_eq,
    scenario::{self, Scenario},
};

/// Several times what any scenario needs. An operator that gets here repeats a write whenever it starts.
const MOST_KILLS: usize = 150;

pub async fn a_promotion_survives_a_kill_after_each_write(site: &mut Site) -> Result<()> {
    killed_after_each_write(site, Scenario::Promotion).await
}

pub async fn a_rollback_survives_a_kill_after_each_write(site: &mut Site) -> Result<()> {
    killed_after_each_write(site, Scenario::Rollback).await
}

pub async fn a_deletion_survives_a_kill_after_each_write(site: &mut Site) -> Result<()> {
    killed_after_each_write(site, Scenario::Deletion).await
}

async fn killed_after_each_write(site: &mut Site, scenario: Scenario) -> Result<()> {
    let (without_faults, with_kills) = tokio::join!(scenario.without_faults(site), run_with_kills(site, scenario));
    let (without_faults, (began, kills)) = (without_faults?, with_kills?);

    // The audit log shows that a kill followed every write.
    let writes = scenario::writes(site, began)?;
    ensure_eq!(
        kills + site.operator.proxy()?.affected_calls().idle_writes,
        writes.len()
    );
    let kinds = scenario::kinds_of_write(&writes);
    let never_killed_after: Vec<_> = without_faults.kinds_of_write.difference(&kinds).collect();
    ensure!(
        never_killed_after.is_empty(),
        "no kill followed {never_killed_after:?}, only {kinds:?}"
    );
    ensure!(kills >= without_faults.kinds_of_write.len(), "only {kills} kills");
    // The threshold is high, so a check that failed because of a kill would not fail the release.
    let failed_checks = site
        .statuses(WEB)?
        .iter()
        .filter_map(|it| it.field("failedChecks").as_u64())
        .max();
    ensure!(
        matches!(scenario, Scenario::Rollback) || failed_checks <= Some(0),
        "{failed_checks:?} checks failed"
    );
    let figures = format!("{kills} kills after {} writes of {} kinds", writes.len(), kinds.len());
    scenario.ends_as_without_faults(site, &figures).await
}

/// Returns when the scenario began, and the number of kills.
async fn run_with_kills(site: &mut Site, scenario: Scenario) -> Result<(Timestamp, usize)> {
    let proxy = site.operator.behind_proxy().await?;
    let _backends = scenario.prepare(site).await?;
    proxy.set(Interference::WithholdReply);
    let began = Timestamp::now();
    scenario.begin(site).await?;
    for kills in 0..MOST_KILLS {
        let has_written_or_ended = async || Ok(proxy.affected_calls().withholding || scenario.is_over(site).await?);
        wait::until("a write or the end", has_written_or_ended).await?;
        if !proxy.affected_calls().withholding {
            return Ok((began, kills));
        }
        site.operator.kill().await?;
        site.operator.start().await?;
    }
    anyhow::bail!("the scenario had not ended after {MOST_KILLS} kills")
}
