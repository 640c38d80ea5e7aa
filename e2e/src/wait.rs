//! Waiting on a condition, with a limit.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// Generous, because it only ever runs out in a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` finds something. An error ends the wait.
pub async fn some<T>(what: &str, probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    within(PATIENCE, what, probe).await
}

/// The same, for something that may rightly take longer than [`PATIENCE`].
pub async fn within<T>(limit: Duration, what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let poll = async {
        loop {
            if let Some(found) = probe().await? {
                return anyhow::Ok(found);
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(limit, poll)
        .await
        .unwrap_or_else(|late| Err(late.into()))
        .with_context(|| format!("waiting for {what}"))
}

/// Polls until `holds`.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    some(what, async || Ok(holds().await?.then_some(()))).await
}
