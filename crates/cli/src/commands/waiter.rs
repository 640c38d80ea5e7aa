//! A long wait for the operator, with each change printed on standard error.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    operator,
    output::{self, Tone, plain},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// How long failed reads are retried, so that a CI pipeline survives a restart of the API server.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

/// How long a status may stay unchanged before the operator is pinged. After a crash, that is enough for its Lease to
/// expire and its successor to start.
const PING_AFTER: Duration = Duration::from_secs(120);

pub(super) struct Waiter<'a> {
    pub cluster: &'a Cluster,
    began: Instant,
    timeout: Duration,
    /// When to ping the operator, unless a status changes first.
    ping_at: Instant,
    last_message: String,
}

impl<'a> Waiter<'a> {
    pub fn new(cluster: &'a Cluster, timeout: Duration) -> Self {
        let began = Instant::now();
        Self {
            cluster,
            began,
            timeout,
            ping_at: began + cluster.timeout,
            last_message: String::new(),
        }
    }

    pub fn print_if_changed(&mut self, message: String) {
        if message != self.last_message {
            output::print_stderr([
                Tone::Faint.of(format_args!("{:>4}s   ", self.began.elapsed().as_secs())),
                plain(&message),
            ]);
            self.last_message = message;
        }
    }

    /// Fails once the time is up, or if no operator answers a ping through `canary`.
    pub async fn check_deadlines(&mut self, name: &str, message: &str, canary: Option<&Canary>) -> Result<()> {
        if !self.timeout.is_zero() && self.began.elapsed() >= self.timeout {
            return Err(Error::Unanswered(format!(
                "{name} is not done after {:?}: {message}",
                self.timeout
            )));
        }
        if let Some(canary) = canary
            && Instant::now() >= self.ping_at
        {
            operator::ensure_running(self.cluster, canary).await?;
            self.postpone_ping_if(true);
        }
        Ok(())
    }

    pub fn postpone_ping_if(&mut self, has_changed: bool) {
        if has_changed {
            self.ping_at = Instant::now() + PING_AFTER;
        }
    }

    /// Reads after a pause, and retries through a short outage.
    pub async fn read_again<T>(read: impl AsyncFn() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            match read().await {
                Err(Error::Unavailable(_)) if began.elapsed() < MAX_OUTAGE => {}
                later => return later,
            }
        }
    }
}
