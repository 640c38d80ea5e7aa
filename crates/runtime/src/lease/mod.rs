//! Leader election on a Lease, by the rules of client-go, so that a Go controller can share the same Lease.
//!
//! No two clocks are compared. A leader trusts its lease for most of its duration, counted from when it *began* a
//! renewal. Others take it only once they have seen it unchanged for its whole duration.
//!
//! A leader that cannot renew stops writing, and goes on trying. If nobody has taken the lease when the API server
//! returns, it leads again with its cache still warm.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::TryFutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_object::Kind;
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep, timeout},
};

use crate::{Access, Address, ApiError, Call, Cluster, ErrorClass, Name, Version, or_null};

/// How long a standby waits for a leader that was killed, while the API server is quick.
const DURATION: Duration = Duration::from_secs(10);
/// The longest that is asked for, and what is assumed of a Lease that states none.
const LONGEST_DURATION: Duration = Duration::from_secs(180);
/// The part of a lease that its holder trusts. The rest is for writes in flight, and for clocks that run apart.
const TRUSTED: f64 = 0.7;
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Short, since it is how long a clean handover takes.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For a renewal's read, and for a release. It leaves time for another try on a new connection.
const ATTEMPT: Duration = Duration::from_secs(3);

/// One process's part in the election.
pub struct Lease {
    address: Address,
    identity: String,
    term: Mutex<Term>,
    won: SetOnce<()>,
}

struct Term {
    /// `None` until the lease has been won.
    valid_until: Option<Instant>,
    /// What the next write asks for.
    duration: Duration,
}

/// The Lease as a standby last saw it.
struct Seen {
    version: Version,
    since: Instant,
    /// How long it must stay unchanged before it can be taken.
    duration: Duration,
}

impl Lease {
    /// `identity` must differ from that of every other process, an earlier one in the same pod included.
    pub fn new(name: &Name, identity: String) -> Self {
        Self {
            address: name.at(Kind::LEASE),
            identity,
            term: Mutex::new(Term {
                valid_until: None,
                duration: DURATION,
            }),
            won: SetOnce::new(),
        }
    }

    /// Whether it is safe to write. This reads the clock, so it is right even for a process that has just been thawed.
    pub fn is_held(&self) -> bool {
        self.term().valid_until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether it has yet to win.
    pub fn is_standby(&self) -> bool {
        !self.won.initialized()
    }

    /// Returns when [`Self::acquire`] has won.
    pub async fn won(&self) {
        self.won.wait().await;
    }

    /// Returns once this process leads, or with the reason that it never will.
    pub async fn acquire(&self, cluster: &dyn Cluster) -> Result<(), ApiError> {
        let mut seen = Seen {
            version: Version::default(),
            since: Instant::now(),
            duration: Duration::ZERO,
        };
        let mut access = Access::Unproven;
        loop {
            match self.take_if_free(cluster, &mut seen).await {
                Ok(()) if self.is_held() => {
                    // This fails only if it has won before.
                    let _ = self.won.set(());
                    return Ok(());
                }
                Ok(()) => access = Access::Granted,
                // This can only be the namespace, since a missing Lease is made.
                Err(api_error) if api_error.not_found => return Err(api_error),
                Err(api_error) => match access.weigh(api_error.class, Instant::now()) {
                    ErrorClass::Blocked | ErrorClass::Terminal => return Err(api_error),
                    ErrorClass::Conflict | ErrorClass::Retriable => {
                        tracing::debug!("looking at {}: {api_error}", self.address)
                    }
                },
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Renews the lease, and returns once it is seen to be no longer ours. `resumed` is called after a renewal that
    /// ends a time in which nothing could be written.
    pub async fn keep(&self, cluster: &dyn Cluster, resumed: impl Fn()) {
        let mut pause = RENEW_EVERY;
        let mut has_warned = false;
        loop {
            sleep(pause).await;
            let valid_until = self.term().valid_until;
            match self.renew(cluster).await {
                Ok(true) => {
                    pause = RENEW_EVERY;
                    has_warned = false;
                    if self.is_held() && valid_until <= Some(Instant::now()) {
                        tracing::info!("leading again");
                        resumed();
                    }
                }
                Ok(false) => return self.term().valid_until = Some(Instant::now()),
                Err(api_error) => {
                    pause = LOOK_EVERY;
                    if !self.is_held() && !has_warned {
                        has_warned = true;
                        tracing::warn!("nothing is written until {} can be renewed: {api_error}", self.address);
                    }
                }
            }
        }
    }

    /// Lets the next process in at once. Nothing is written after this is called.
    pub async fn release(&self, cluster: &dyn Cluster) {
        self.term().valid_until = Some(Instant::now());
        let vacate = async || {
            let Some(version) = self.version_if_ours(cluster).await? else {
                return Ok(());
            };
            let patch = json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
            within_attempt(cluster.call(Call::guarded_patch(&self.address, version.as_str(), patch)))
                .await
                .map(drop)
        };
        // A renewal that was on its way can land in the middle of the first try.
        if let Err(api_error) = vacate().or_else(|_| vacate()).await {
            tracing::warn!(
                "{} was not released, so the next leader must wait it out: {api_error}",
                self.address
            );
        }
    }

    async fn take_if_free(&self, cluster: &dyn Cluster, seen: &mut Seen) -> Result<(), ApiError> {
        let live = or_null(cluster.call(Call::Get(self.address.clone())).await)?;
        let (spec, version) = (&live["spec"], Version::of(&live));
        if seen.version != version {
            seen.version = version.clone();
            seen.since = Instant::now();
        }
        // The holder of a Lease that was deleted trusts it until its next renewal, so its duration still counts.
        if !live.is_null() {
            let holder = spec["holderIdentity"].as_str().unwrap_or_default();
            let is_free = holder.is_empty() || holder == self.identity;
            let duration = spec["leaseDurationSeconds"]
                .as_u64()
                .map_or(LONGEST_DURATION, Duration::from_secs);
            seen.duration = if is_free { Duration::ZERO } else { duration };
        }
        if seen.since.elapsed() < seen.duration {
            return Ok(());
        }

        let mut ours = json!({"spec": {
            "holderIdentity": self.identity,
            "acquireTime": micro_time(),
            "leaseTransitions": spec["leaseTransitions"].as_i64().map_or(0, |count| count.saturating_add(1)),
        }});
        if live.is_null() {
            ours["apiVersion"] = Kind::LEASE.api_version().into();
            ours["kind"] = Kind::LEASE.name.into();
            ours["metadata"] = json!({"name": self.address.name.name});
            return self
                .extend(cluster, ours, |ours| Call::Create(self.address.clone(), ours))
                .await;
        }
        match self
            .extend(cluster, ours, |ours| {
                Call::guarded_patch(&self.address, version.as_str(), ours)
            })
            .await
        {
            // It was deleted since it was read.
            Err(api_error) if api_error.not_found => Ok(()),
            outcome => outcome,
        }
    }

    /// Returns whether the lease was still ours.
    async fn renew(&self, cluster: &dyn Cluster) -> Result<bool, ApiError> {
        let Some(version) = self.version_if_ours(cluster).await? else {
            return Ok(false);
        };
        self.extend(cluster, json!({}), |patch| {
            Call::guarded_patch(&self.address, version.as_str(), patch)
        })
        .await?;
        Ok(true)
    }

    async fn version_if_ours(&self, cluster: &dyn Cluster) -> Result<Option<Version>, ApiError> {
        let live = or_null(within_attempt(cluster.call(Call::Get(self.address.clone()))).await)?;
        Ok((live["spec"]["holderIdentity"] == *self.identity).then(|| Version::of(&live)))
    }

    /// Writes `body` with a new term in it.
    async fn extend(
        &self,
        cluster: &dyn Cluster,
        mut body: Value,
        call: impl FnOnce(Value) -> Call,
    ) -> Result<(), ApiError> {
        let began = Instant::now();
        let duration = self.term().duration;
        let valid_until = began + duration.mul_f64(TRUSTED);
        // A shorter term binds us from now on, since the write may land although its reply is lost.
        if let Some(earlier) = &mut self.term().valid_until {
            *earlier = valid_until.min(*earlier);
        }
        body["spec"]["leaseDurationSeconds"] = duration.as_secs().into();
        body["spec"]["renewTime"] = micro_time().into();
        cluster.call(call(body)).await?;
        // Behind slow admission webhooks, the usual term would be over before its write had landed.
        let duration = LONGEST_DURATION.min(DURATION + 4 * Duration::from_secs(began.elapsed().as_secs()));
        *self.term() = Term {
            valid_until: Some(valid_until),
            duration,
        };
        Ok(())
    }

    fn term(&self) -> MutexGuard<'_, Term> {
        self.term.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn within_attempt(reply: impl Future<Output = Result<Value, ApiError>>) -> Result<Value, ApiError> {
    timeout(ATTEMPT, reply)
        .await
        .unwrap_or_else(|_| Err(ApiError::retriable(format!("no answer within {ATTEMPT:?}"))))
}

fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}

#[cfg(test)]
mod tests;
