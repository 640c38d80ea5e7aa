//! Waiting on a condition, with a limit.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// How long a wait may take. It is long, because it only runs out in a test that fails.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `check` returns `Some`. An error ends the wait.
pub async fn until_some<T>(what: &str, check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    until_some_within(DEFAULT_TIMEOUT, what, check).await
}

/// The same, for something that is expected to take longer than [`DEFAULT_TIMEOUT`].
pub async fn until_some_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let poll = async {
        loop {
            if let Some(found) = check().await? {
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

/// Polls until `predicate` is true.
pub async fn until(what: &str, mut predicate: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    until_some(what, async || Ok(predicate().await?.then_some(()))).await
}
