//! Leader election, on the Lease that Flagger uses and by the same rules, so that the two never act at once.
//!
//! No two clocks are compared. A leader trusts its lease for [`RENEW_DEADLINE`] after it *began* a renewal. Others take it
//! only once they have seen it unchanged for its whole duration, which is far longer.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures::TryFutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::Kind;
use smol_str::format_smolstr;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Access, Address, ApiError, Call, Cluster, ErrorClass, Name, Shard, or_null};
use crate::cache::Version;

const DURATION: Duration = Duration::from_secs(60);
const RENEW_DEADLINE: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// Leaves time for another try before the trust runs out.
const ATTEMPT: Duration = Duration::from_secs(4);
/// Short, since it is how long a clean handover takes.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// One operator's part in the election.
pub(crate) struct Lease {
    address: Address,
    identity: String,
    /// `None` until it has been won.
    valid_until: Mutex<Option<Instant>>,
}

impl Lease {
    /// Each shard has an election of its own.
    pub fn new(Name { namespace, name }: &Name, shard: Option<&Shard>, identity: String) -> Self {
        let name = shard.map_or_else(|| name.clone(), |shard| format_smolstr!("{name}-{}", shard.digest()));
        Self { address: Name::new(namespace, &name).at(Kind::LEASE), identity, valid_until: Mutex::new(None) }
    }

    /// Whether it is safe to write. This reads the clock, so it is right even for a process that has just been thawed.
    pub fn is_held(&self) -> bool {
        self.valid_until().is_some_and(|until| Instant::now() < until)
    }

    pub fn is_standby(&self) -> bool {
        self.valid_until().is_none()
    }

    /// Returns once this operator leads, or with the reason that it never will.
    pub async fn acquire(&self, cluster: &dyn Cluster) -> Result<(), ApiError> {
        let mut unchanged: Option<(Version, Instant)> = None;
        let mut access = Access::Unproven;
        loop {
            match self.take_if_free(cluster, &mut unchanged).await {
                Ok(()) if self.is_held() => return Ok(()),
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

    /// Renews the lease, and returns once it is lost.
    pub async fn keep(&self, cluster: &dyn Cluster) {
        let mut pause = RENEW_EVERY;
        while let Some(until) = self.valid_until().filter(|_| self.is_held()) {
            let renewal = async {
                sleep(pause).await;
                let began = Instant::now();
                let renewed = self.amend(cluster, json!({"renewTime": micro_time()})).await?;
                self.set_valid_until(if renewed { began + RENEW_DEADLINE } else { began });
                Ok::<(), ApiError>(())
            };
            pause = if matches!(timeout_at(until, renewal).await, Ok(Ok(()))) { RENEW_EVERY } else { LOOK_EVERY };
        }
    }

    /// Lets the next operator in at once. Nothing is written after this is called.
    pub async fn release(&self, cluster: &dyn Cluster) {
        self.set_valid_until(Instant::now());
        let vacate = || self.amend(cluster, json!({"holderIdentity": "", "leaseDurationSeconds": 1}));
        // A renewal that was on its way can land in the middle of the first try.
        if let Err(api_error) = vacate().or_else(|_| vacate()).await {
            tracing::warn!("{} was not released, so the next leader must wait it out: {api_error}", self.address);
        }
    }

    async fn take_if_free(
        &self,
        cluster: &dyn Cluster,
        unchanged: &mut Option<(Version, Instant)>,
    ) -> Result<(), ApiError> {
        let began = Instant::now();
        let live = or_null(cluster.call(Call::Get(self.address.clone())).await)?;
        let (spec, version) = (&live["spec"], Version::of(&live));
        let since =
            unchanged.take().filter(|(observed, _)| *observed == version).map_or_else(Instant::now, |(_, since)| since);
        *unchanged = Some((version.clone(), since));
        let duration = spec["leaseDurationSeconds"].as_u64().map_or(DURATION, Duration::from_secs);
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        if !holder.is_empty() && holder != self.identity && since.elapsed() < duration {
            return Ok(());
        }

        let now = micro_time();
        let mut ours = json!({"spec": {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION.as_secs(),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": spec["leaseTransitions"].as_i64().map_or(0, |count| count.saturating_add(1)),
        }});
        let call = if live.is_null() {
            (ours["apiVersion"], ours["kind"]) = (json!(Kind::LEASE.api_version()), json!(Kind::LEASE.name));
            ours["metadata"] = json!({"name": self.address.name.name});
            Call::Create(self.address.clone(), ours)
        } else {
            Call::guarded_patch(&self.address, version.as_str(), ours)
        };
        let creates = live.is_null();
        match cluster.call(call).await {
            // It was deleted since it was read.
            Err(api_error) if api_error.not_found && !creates => return Ok(()),
            reply => reply?,
        };
        self.set_valid_until(began + RENEW_DEADLINE);
        Ok(())
    }

    /// Changes the lease's spec if it is still ours, and says whether it was.
    async fn amend(&self, cluster: &dyn Cluster, spec: Value) -> Result<bool, ApiError> {
        let attempt = timeout(ATTEMPT, self.amend_however_slowly(cluster, spec)).await;
        attempt.unwrap_or_else(|_| Err(ApiError::retriable(format!("no answer within {ATTEMPT:?}"))))
    }

    async fn amend_however_slowly(&self, cluster: &dyn Cluster, spec: Value) -> Result<bool, ApiError> {
        let live = or_null(cluster.call(Call::Get(self.address.clone())).await)?;
        let is_ours = live["spec"]["holderIdentity"] == *self.identity;
        if is_ours {
            cluster
                .call(Call::guarded_patch(&self.address, Version::of(&live).as_str(), json!({"spec": spec})))
                .await?;
        }
        Ok(is_ours)
    }

    fn valid_until(&self) -> Option<Instant> {
        *self.valid_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set_valid_until(&self, until: Instant) {
        *self.valid_until.lock().unwrap_or_else(PoisonError::into_inner) = Some(until);
    }
}

fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures::{FutureExt, future::BoxFuture};
    use tokio::time::advance;

    use super::*;

    /// An API server with room for one Lease.
    #[derive(Default)]
    struct Server {
        lease: Mutex<Value>,
        hangs: AtomicBool,
        refuses: AtomicBool,
        conflicts_once: AtomicBool,
    }

    impl Cluster for Server {
        fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
            if self.hangs.load(Ordering::Relaxed) {
                return std::future::pending().boxed();
            }
            let mut lease = self.lease.lock().unwrap();
            let reply = match call {
                _ if self.refuses.load(Ordering::Relaxed) => Err(ApiError::new(ErrorClass::Blocked, "forbidden")),
                Call::Get(_) if lease.is_null() => {
                    Err(ApiError { not_found: true, ..ApiError::new(ErrorClass::Conflict, "") })
                }
                Call::Get(_) => Ok(lease.clone()),
                _ if self.conflicts_once.swap(false, Ordering::Relaxed) => Err(ApiError::new(ErrorClass::Conflict, "")),
                Call::Create(_, new) | Call::Patch(_, new) if Version::of(&new) == Version::of(&lease) => {
                    for (field, value) in new["spec"].as_object().unwrap() {
                        lease["spec"][field] = value.clone();
                    }
                    lease["metadata"]["resourceVersion"] = json!(format!("{}1", Version::of(&lease).as_str()));
                    Ok(lease.clone())
                }
                _ => Err(ApiError::new(ErrorClass::Conflict, "")),
            };
            async { reply }.boxed()
        }
    }

    async fn leader_and_standby() -> (Server, Lease, Lease) {
        let (server, leader) = (Server::default(), Lease::new(&Name::new("system", "lock"), None, "a".into()));
        leader.acquire(&server).await.unwrap();
        (server, leader, Lease::new(&Name::new("system", "lock"), None, "b".into()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_that_is_renewed_is_never_taken() {
        let (server, leader, standby) = leader_and_standby().await;
        let drift_policy = async {
            tokio::select! { () = leader.keep(&server) => (), _ = standby.acquire(&server) => () }
        };
        assert!(timeout(10 * DURATION, drift_policy).await.is_err());
        assert!(leader.is_held() && standby.is_standby());
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_leader_stops_trusting_its_lease_long_before_it_is_taken() {
        let (server, leader, standby) = leader_and_standby().await;
        advance(RENEW_DEADLINE).await;
        assert!(!leader.is_held());
        let began = Instant::now();
        standby.acquire(&server).await.unwrap();
        assert_eq!(began.elapsed(), DURATION);

        leader.keep(&server).await;
        leader.release(&server).await;
        assert_eq!(server.lease.lock().unwrap()["spec"]["holderIdentity"], "b");
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_cannot_renew_gives_up_on_time() {
        let (server, leader, _) = leader_and_standby().await;
        server.hangs.store(true, Ordering::Relaxed);
        let began = Instant::now();
        leader.keep(&server).await;
        assert_eq!(began.elapsed(), RENEW_DEADLINE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_finds_another_holder_gives_up_at_once() {
        let (server, leader, _) = leader_and_standby().await;
        server.lease.lock().unwrap()["spec"]["holderIdentity"] = json!("flagger");
        let began = Instant::now();
        leader.keep(&server).await;
        assert_eq!((began.elapsed(), leader.is_held()), (RENEW_EVERY, false));
    }

    #[tokio::test(start_paused = true)]
    async fn a_released_lease_is_taken_without_waiting_even_after_a_conflict() {
        let (server, leader, standby) = leader_and_standby().await;
        server.conflicts_once.store(true, Ordering::Relaxed);
        leader.release(&server).await;
        let began = Instant::now();
        standby.acquire(&server).await.unwrap();
        assert_eq!((began.elapsed(), leader.is_held(), standby.is_held()), (Duration::ZERO, false, true));
    }

    #[tokio::test(start_paused = true)]
    async fn an_operator_that_may_not_use_the_lease_does_not_stand_by_for_ever() {
        let server = Server { refuses: true.into(), ..Server::default() };
        assert_eq!(
            Lease::new(&Name::new("system", "lock"), None, "a".into()).acquire(&server).await.unwrap_err().message,
            "forbidden"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_outlasts_the_refusals_of_an_api_server_that_is_starting() {
        let (server, _, standby) = leader_and_standby().await;
        let restart = async {
            for refuses in [true, false] {
                sleep(3 * LOOK_EVERY).await;
                server.refuses.store(refuses, Ordering::Relaxed);
            }
        };
        tokio::join!(standby.acquire(&server), restart).0.unwrap();
    }
}
