//! A long wait for the operator, with each change told on standard error.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    operator,
    output::{self, Tone, plain},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A pipeline should outlast a restart of the API server.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// And a crashed operator's Lease, with its successor's start.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub(super) struct Waiter<'a> {
    pub cluster: &'a Cluster,
    began: Instant,
    timeout: Duration,
    /// When to ask whether there is an operator, unless a status moves first.
    doubt_at: Instant,
    told: String,
}

impl<'a> Waiter<'a> {
    pub fn new(cluster: &'a Cluster, timeout: Duration) -> Self {
        let began = Instant::now();
        Self { cluster, began, timeout, doubt_at: began + cluster.patience, told: String::new() }
    }

    pub fn tell(&mut self, words: String) {
        if words != self.told {
            output::aside([Tone::Faint.of(format_args!("{:>4}s   ", self.began.elapsed().as_secs())), plain(&words)]);
            self.told = words;
        }
    }

    /// Fails once the time is up, or if no operator answers for `witness`.
    pub async fn persist(&mut self, name: &str, message: &str, witness: Option<&Canary>) -> Result<()> {
        if !self.timeout.is_zero() && self.began.elapsed() >= self.timeout {
            return Err(Error::Unanswered(format!("{name} is not done after {:?}: {message}", self.timeout)));
        }
        if let Some(witness) = witness.filter(|_| Instant::now() >= self.doubt_at) {
            operator::expect(self.cluster, witness).await?;
            self.note_sign_of_life(true);
        }
        Ok(())
    }

    pub fn note_sign_of_life(&mut self, has_moved: bool) {
        if has_moved {
            self.doubt_at = Instant::now() + LONGEST_SILENCE;
        }
    }

    /// Reads after a pause, and outlasts a short outage.
    pub async fn read_again<T>(read: impl AsyncFn() -> Result<T>) -> Result<T> {
        let lost_at = Instant::now();
        loop {
            sleep(LOOK_EVERY).await;
            match read().await {
                Err(Error::Unavailable(_)) if lost_at.elapsed() < LONGEST_OUTAGE => {}
                later => return later,
            }
        }
    }
}
