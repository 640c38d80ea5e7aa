//! Waiting with a deadline, where running out is a result and not an error.

use std::{
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::Result;

/// Polls until `holds`, and says whether it did in time.
pub async fn within(deadline: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<bool> {
    let began = Instant::now();
    while !holds()? {
        if began.elapsed() > deadline {
            return Ok(false);
        }
        // Times come from the audit log, so a slow poll costs no accuracy.
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(true)
}

/// Prints a line of progress to standard error.
pub fn progress(what: impl Display) {
    static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("{:>5}s  {what}", BEGAN.elapsed().as_secs());
}
