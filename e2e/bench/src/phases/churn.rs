//! Whether releases leave memory behind.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Session;
use crate::figures::Measure;

/// Releases all the apps, round after round, and reads the memory between rounds.
pub async fn churn(session: &mut Session<'_>, releases: u32) -> Result<()> {
    let (apps, per_round) = (session.apps(), session.column.canaries);
    let mut series = Vec::new();
    for round in 0..=releases.div_ceil(per_round) {
        if round > 0 {
            session.cluster.release(&apps, Duration::from_secs(1)).await?;
            session
                .until(|cluster| Ok(cluster.canaries.unsettled(&apps) == 0))
                .await?;
            let succeeded = session.cluster.canaries.successes(&apps).len();
            ensure!(
                succeeded == apps.len(),
                "in round {round}, {succeeded} of {per_round} releases succeeded in time"
            );
        }
        let resident = session.subject()?.usage.resident()?;
        session.column.set(Measure::ChurnMemory(round * per_round), resident);
        session.log_progress(&format!("{} releases, {:.1} MB", round * per_round, resident / 1e6));
        series.push(resident);
    }
    if let Some(growth) = growth(&series[1..]) {
        session.column.set(Measure::ChurnGrowth, growth);
    }
    Ok(())
}

/// The mean of the last quarter over that of the second, less one. The first is warm-up: pools and buffers fill.
fn growth(series: &[f64]) -> Option<f64> {
    let quarter = series.len() / 4;
    let sum = |from: usize| series[from..from + quarter].iter().sum::<f64>();
    (quarter > 0).then(|| sum(series.len() - quarter) / sum(quarter) - 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warming_up_is_not_growth_but_a_leak_is() {
        assert_eq!(growth(&[5.0, 9.0, 10.0, 10.0, 10.0, 10.0, 10.0, 10.0]), Some(0.0));
        assert_eq!(growth(&[3.0, 4.0, 5.0, 6.0]), Some(0.5));
        assert_eq!(growth(&[1.0, 2.0]), None);
    }
}
