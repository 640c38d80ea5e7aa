//! The operator's calls, on their way to the API server and back.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use serin_api::Kind;
use serin_runtime::{ApiError, Call, Cluster};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until},
};

use super::Fault::{self, *};
use crate::{
    excuses::Excuse,
    model::{
        objects::{ROUTE, belongs_to_web},
        storage::Change,
    },
    scenario::DEADLINE,
    world::{SharedWorld, World, Writer},
};

/// The longest delay of a `LateWrite`. It is shorter than the drain, since no client can guard against a write to a
/// route that takes effect later than that.
const MAX_WRITE_DELAY_SECONDS: u64 = 3;

/// A version of the storage for each object, by kind and name.
type ObjectVersions = BTreeMap<(Kind, String), u64>;

/// The state of the network between the operator and the API server, and of the faults that are in force on it.
#[derive(Default)]
pub(crate) struct Network {
    /// Counts the operator's crashes. Calls from a process that was started before the last crash never return.
    pub crash_count: u32,
    /// Ends the process, and says for how long.
    pub kill: Option<oneshot::Sender<Duration>>,
    pub last_call: Option<(Instant, String)>,
    pub calls: u64,
    pub writes: u32,
    /// The uids of objects whose creation was delayed until their Canary was being deleted. A create cannot have a
    /// precondition.
    pub late_creates: Vec<Value>,
    pub(super) watch_delayed_until: BTreeMap<Kind, Instant>,
    /// The next list of this kind hangs for so long.
    pub hung_list: Option<(Kind, Duration)>,
    /// The next call with this verb and kind fails, and takes effect this much later.
    pub delayed_call: Option<(&'static str, Kind, Duration)>,
    pub crash_after: Option<(u32, Duration)>,
    /// Calls about this kind fail until then.
    pub refused: Option<(Kind, Instant)>,
    down_until: Option<Instant>,
    /// The version at which the operator read each object, since the last pause in its calls.
    read_versions: ObjectVersions,
    busy_until: Option<Instant>,
    /// The version at which each object was last edited or deleted by someone else, or its ready pods changed.
    changed_by_others: ObjectVersions,
}

impl Network {
    pub fn note_change(&mut self, by: Writer, change: &Change, version: u64) {
        let ready = |object: &Value| object["status"]["availableReplicas"].as_u64();
        let is_by_others = match by {
            Writer::User | Writer::Collector => true,
            Writer::Controller => change.before.as_deref().and_then(ready) != ready(&change.object),
            Writer::Operator | Writer::Overtaken { .. } => false,
        };
        if is_by_others && belongs_to_web(&change.name) {
            self.changed_by_others
                .insert((change.kind, change.name.clone()), version);
        }
    }
}

/// One operator process's client for the simulated API server and backends.
#[derive(Clone)]
pub(crate) struct SimulatedClient {
    pub world: SharedWorld,
    pub crash_count: u32,
}

impl Cluster for SimulatedClient {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        async move {
            self.while_alive().await;
            let arrival = self.world.lock().send(&call);
            sleep_until(arrival).await;
            self.while_alive().await;
            let (reply, reply_at) = self.serve(call);
            sleep_until(reply_at).await;
            self.while_alive().await;
            reply
        }
        .boxed()
    }
}

impl SimulatedClient {
    /// Never returns to a task that has outlived its process.
    pub async fn while_alive(&self) {
        if self.world.lock().network.crash_count != self.crash_count {
            std::future::pending().await
        }
    }

    fn serve(&self, call: Call) -> (Result<Value, ApiError>, Instant) {
        let (mut world, kind) = (self.world.lock(), call.kind());
        let delayed_call = world
            .network
            .delayed_call
            .take_if(|(verb, of, _)| (*verb, *of) == (call.verb(), kind));
        let fault = if delayed_call.is_some() {
            Some(LateWrite)
        } else {
            world.fault_for(&call)
        };
        let read_versions = world.network.read_versions.clone();
        let connection_error = || Err(ApiError::retriable("the API server cannot be reached"));
        let mut delay = world.latency();
        let reply = match fault {
            None => {
                let is_counted = call.is_write() && kind != Kind::EVENT;
                let reply = world.execute(call, &read_versions);
                match world.network.crash_after.take_if(|_| is_counted) {
                    Some((0, downtime)) => world.crash(downtime),
                    Some((writes, downtime)) => world.network.crash_after = Some((writes - 1, downtime)),
                    None => {}
                }
                reply
            }
            Some(Refused) => connection_error(),
            Some(Outage) => {
                let span = world.fault_duration(30);
                world.network.down_until = Some(world.note_activity_for(span));
                connection_error()
            }
            Some(LateWrite) => {
                let span =
                    delayed_call.map_or_else(|| world.fault_duration(MAX_WRITE_DELAY_SECONDS), |(.., span)| span);
                let shared = self.world.clone();
                tokio::spawn(sleep(span).map(move |()| shared.lock().execute_late(call, &read_versions)));
                connection_error()
            }
            Some(LostReply) => {
                delay = world.any_duration(Duration::from_secs(15));
                world.execute(call, &read_versions).and(connection_error())
            }
            Some(SlowReply) => {
                delay = world.fault_duration(10);
                world.execute(call, &read_versions)
            }
            Some(fault) => {
                let reply = world.execute(call, &read_versions);
                let downtime = world.any_duration(Duration::from_secs(30));
                world.crash(if fault == LongCrash {
                    DEADLINE + downtime
                } else {
                    downtime
                });
                reply
            }
        };
        let reply_at = if fault.is_some() {
            world.note_activity_for(delay)
        } else {
            Instant::now() + delay
        };
        if kind != Kind::EVENT {
            world.network.busy_until = world.network.busy_until.max(Some(reply_at));
        }
        (reply, reply_at)
    }
}

impl World {
    pub fn crash(&mut self, downtime: Duration) {
        if let Some(kill) = self.network.kill.take() {
            self.note(|| format!("the operator is down for {downtime:?}"));
            self.network.crash_count += 1;
            self.note_activity_for(downtime);
            kill.send(downtime).expect("the supervisor waits for this");
        }
    }

    fn fault_for(&mut self, call: &Call) -> Option<Fault> {
        let refused_until = self
            .network
            .refused
            .filter(|(kind, _)| *kind == call.kind())
            .map(|(_, end)| end);
        match call.is_write() {
            _ if self.network.down_until.max(refused_until) > Some(Instant::now()) => Some(Refused),
            true => self.pick_fault(
                &[Crash, LongCrash, Refused, Outage, LostReply, LateWrite, SlowReply],
                call.kind(),
            ),
            false => self.pick_fault(&[Refused, Outage, LostReply, SlowReply], call.kind()),
        }
    }

    /// Returns when `call` will reach the server.
    fn send(&mut self, call: &Call) -> Instant {
        let now = Instant::now();
        self.network.last_call = Some((now, format!("{} {}", call.verb(), call.kind().plural)));
        self.network.calls += 1;
        self.network.writes += u32::from(call.is_write());
        // Events are sent beside the reconciliation, and a wait for the rate limiter does not count as a pause.
        let token = self
            .fault_schedule
            .rate
            .map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.per_second.get());
        if call.kind() != Kind::EVENT && self.network.busy_until.is_some_and(|end| end + token < now) {
            self.network.read_versions.clear();
        }
        now + self.latency()
    }

    fn execute_late(&mut self, call: Call, read_versions: &ObjectVersions) {
        let is_late_create =
            matches!(call, Call::Create(..)) && call.kind() != Kind::EVENT && self.storage.is_canary_deleted();
        if let Ok(object) = self.execute(call, read_versions)
            && is_late_create
        {
            self.excuse(Excuse::LateCreate);
            self.network.late_creates.push(object["metadata"]["uid"].clone());
        }
    }

    fn execute(&mut self, call: Call, read_versions: &ObjectVersions) -> Result<Value, ApiError> {
        if let Call::Get(address) = &call {
            self.note(|| format!("Operator reads {address}"));
            self.network
                .read_versions
                .insert((address.kind, address.name.name.to_string()), self.storage.version());
        }
        let is_overtaken = |kinds: &[Kind]| {
            read_versions.iter().any(|(object, read)| {
                kinds.contains(&object.0) && self.network.changed_by_others.get(object) > Some(read)
            })
        };
        let (on_pods, on_routes) = (
            is_overtaken(&[Kind::DEPLOYMENT, Kind::STATEFUL_SET]),
            is_overtaken(&[Kind::SERVICE, ROUTE]),
        );
        let by = if on_pods || on_routes {
            Writer::Overtaken { on_pods, on_routes }
        } else {
            Writer::Operator
        };
        let verb = call.verb();
        let patched = if let Call::Patch(address, _) = &call {
            Some(address.clone())
        } else {
            None
        };
        let reply = self.call(by, call);
        // The reply to a write confirms a workload's pods as well as a read does.
        if let Some(address) = patched.filter(|it| reply.is_ok() && it.kind == Kind::DEPLOYMENT) {
            self.network
                .read_versions
                .insert((address.kind, address.name.name.into()), self.storage.version());
        }
        if let Err(api_error) = &reply {
            self.note(|| format!("Operator fails to {verb}: {api_error}"));
        }
        reply
    }
}
