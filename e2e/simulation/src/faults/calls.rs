//! The operator's calls, on their way to the API server and back.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use serin_api::{Kind, crd};
use serin_runtime::{ApiError, Call, Cluster};
use tokio::time::{Instant, sleep, sleep_until};

use super::Fault::{self, *};
use crate::{
    checks::writers,
    model::{
        objects::{Counts, HTTP_ROUTE, ROUTE, belongs_to_web},
        storage::Change,
    },
    scenario::{DEADLINE, Operators},
    world::{SharedWorld, World, Writer},
};

/// The longest delay of a `LateWrite`. It is shorter than the drain, since no client can guard against a write to a
/// route that takes effect later than that.
const MAX_WRITE_DELAY_SECONDS: u64 = 3;

/// A Lease is renewed for ever, so its calls meet faults only for this long after something else has happened.
const LEASE_FAULTS_FOR: Duration = Duration::from_secs(30);

/// A version of the storage for each object, by kind and name.
type ObjectVersions = BTreeMap<(Kind, String), u64>;

/// The state of the network between the operator and the API server, and of the faults that are in force on it.
#[derive(Default)]
pub(crate) struct Network {
    /// These three leave out the calls about a Lease.
    pub last_call: Option<(Instant, String)>,
    pub calls: u64,
    pub writes: u32,
    /// The uids of objects whose creation was delayed until their Canary was being deleted. A create cannot have a
    /// precondition.
    pub late_creates: Vec<Value>,
    /// The next list of this kind hangs for so long.
    pub hung_list: Option<(Kind, Duration)>,
    /// When the last list that hangs ends.
    pub lists_hang_until: Option<Instant>,
    /// The same for lists of Canaries.
    pub canaries_hang_until: Option<Instant>,
    /// The next event of this kind breaks its watch.
    pub broken_watch: Option<Kind>,
    pub scripted: Option<ScriptedFault>,
    pub crash_after: Option<(u32, Duration)>,
    /// Calls about this kind fail until then.
    pub refused: Option<(Kind, Instant)>,
    /// Every call fails until then.
    pub down_until: Option<Instant>,
    /// The version at which each object was last edited or deleted by someone else, or its ready pods changed.
    changed_by_others: ObjectVersions,
}

/// A fault that a script has set for the next call with one verb and kind.
#[derive(Clone, Copy)]
pub(crate) struct ScriptedFault {
    pub fault: Fault,
    pub call: (&'static str, Kind),
    /// By how much it delays the write or the reply.
    pub span: Duration,
}

/// The state of the network for one process.
#[derive(Default)]
pub(crate) struct Connection {
    pub(super) watch_delayed_until: BTreeMap<Kind, Instant>,
    /// The version at which it read each object, since the last pause in its calls.
    read_versions: ObjectVersions,
    busy_until: Option<Instant>,
}

impl Network {
    pub fn note_change(&mut self, by: Writer, change: &Change, version: u64) {
        let ready = |object: &Value| Counts::of(object).serving;
        let is_by_others = match by {
            Writer::User | Writer::Collector => true,
            Writer::Controller => change.before.as_deref().map_or(0, ready) != ready(&change.object),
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
    pub process: usize,
    /// How often that had crashed when this client was made.
    pub crashes: u32,
}

impl Cluster for SimulatedClient {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        async move {
            let is_frozen = self.world.lock().processes[self.process].thaws_at().is_some();
            self.while_running().await;
            // A frozen process would not have got as far as this write, and would ask its lease once it had thawed.
            if is_frozen && call.is_write() {
                return connection_error();
            }
            let arrival = self.world.lock().send(self.process, &call);
            sleep_until(arrival).await;
            self.unless_crashed().await;
            let (reply, reply_at) = self.serve(call);
            sleep_until(reply_at).await;
            self.while_running().await;
            reply
        }
        .boxed()
    }
}

fn connection_error() -> Result<Value, ApiError> {
    Err(ApiError::retriable("the API server cannot be reached"))
}

/// Events and renewals are sent beside a reconciliation.
fn is_part_of_reconciliation(kind: Kind) -> bool {
    kind != Kind::EVENT && kind != Kind::LEASE
}

impl SimulatedClient {
    /// Waits while the process is frozen. Never returns to a task that has outlived its process.
    pub async fn while_running(&self) {
        while let Some(time) = { self.world.lock().processes[self.process].thaws_at() } {
            sleep_until(time).await;
        }
        self.unless_crashed().await;
    }

    async fn unless_crashed(&self) {
        if self.world.lock().processes[self.process].crashes != self.crashes {
            std::future::pending().await
        }
    }

    fn serve(&self, call: Call) -> (Result<Value, ApiError>, Instant) {
        let (mut world, kind, process) = (self.world.lock(), call.kind(), self.process);
        let scripted = world.network.scripted.take_if(|it| it.call == (call.verb(), kind));
        let fault = scripted.map(|it| it.fault).or_else(|| world.fault_for(&call));
        let read_versions = world.processes[process].connection.read_versions.clone();
        let execute_after = |span, call| {
            let (shared, read_versions) = (self.world.clone(), read_versions.clone());
            tokio::spawn(sleep(span).map(move |()| shared.lock().execute_late(process, call, &read_versions)));
        };
        let mut delay = world.latency();
        let reply = match fault {
            None => {
                let is_counted = call.is_write() && is_part_of_reconciliation(kind);
                let reply = world.execute(process, call, &read_versions);
                match world.network.crash_after.take_if(|_| is_counted) {
                    Some((0, downtime)) => world.crash(process, downtime),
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
                let span = scripted.map_or_else(|| world.fault_duration(MAX_WRITE_DELAY_SECONDS), |it| it.span);
                execute_after(span, call);
                connection_error()
            }
            Some(LostReply) => {
                delay = world.any_duration(Duration::from_secs(15));
                world.execute(process, call, &read_versions).and(connection_error())
            }
            Some(SlowReply) => {
                delay = scripted.map_or_else(|| world.fault_duration(10), |it| it.span);
                world.execute(process, call, &read_versions)
            }
            Some(Frozen) => {
                let span = world.fault_duration(40);
                world.freeze(process, span);
                if kind == crd::CANARY {
                    execute_after(span, call);
                    connection_error()
                } else {
                    world.execute(process, call, &read_versions)
                }
            }
            Some(fault) => {
                let reply = world.execute(process, call, &read_versions);
                let downtime = world.any_duration(Duration::from_secs(30));
                world.crash(
                    process,
                    if fault == LongCrash {
                        DEADLINE + downtime
                    } else {
                        downtime
                    },
                );
                reply
            }
        };
        let reply_at = if fault.is_some() {
            world.note_activity_for(delay)
        } else {
            Instant::now() + delay
        };
        if is_part_of_reconciliation(kind) {
            let busy_until = &mut world.processes[process].connection.busy_until;
            *busy_until = Some(reply_at).max(*busy_until);
        }
        (reply, reply_at)
    }
}

impl World {
    fn fault_for(&mut self, call: &Call) -> Option<Fault> {
        let (kind, now) = (call.kind(), Instant::now());
        let refused_until = self.network.refused.filter(|(of, _)| *of == kind).map(|(_, end)| end);
        if self.network.down_until.max(refused_until) > Some(now) {
            return Some(Refused);
        }
        // Most calls are about the Lease, and would use up the faults.
        if kind == Kind::LEASE && (now > self.last_activity + LEASE_FAULTS_FOR || self.rng.u8(..4) > 0) {
            return None;
        }
        if !call.is_write() {
            return self.pick_fault(&[Refused, Outage, LostReply, SlowReply], kind);
        }
        if self.app.operators == Operators::Replicas && self.pick_fault(&[Frozen], kind).is_some() {
            return Some(Frozen);
        }
        self.pick_fault(
            &[Crash, LongCrash, Refused, Outage, LostReply, LateWrite, SlowReply],
            kind,
        )
    }

    /// Returns when `call` will reach the server.
    fn send(&mut self, process: usize, call: &Call) -> Instant {
        let now = Instant::now();
        if call.kind() == Kind::LEASE {
            return now + self.latency();
        }
        if let Err(breach) = writers::check(self, process, call) {
            self.fail(breach);
        }
        self.network.last_call = Some((now, format!("{} {}", call.verb(), call.kind().plural)));
        self.network.calls += 1;
        self.network.writes += u32::from(call.is_write());
        // A wait for the rate limiter does not count as a pause.
        let token = self
            .fault_schedule
            .rate
            .map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.per_second.get());
        let connection = &mut self.processes[process].connection;
        if is_part_of_reconciliation(call.kind()) && connection.busy_until.is_some_and(|end| end + token < now) {
            connection.read_versions.clear();
        }
        now + self.latency()
    }

    fn execute_late(&mut self, process: usize, call: Call, read_versions: &ObjectVersions) {
        let is_late_create = matches!(call, Call::Create(..)) && self.storage.is_canary_deleted();
        if let Ok(object) = self.execute(process, call, read_versions)
            && is_late_create
        {
            self.network.late_creates.push(object["metadata"]["uid"].clone());
        }
    }

    fn execute(&mut self, process: usize, call: Call, read_versions: &ObjectVersions) -> Result<Value, ApiError> {
        if call.kind() == Kind::LEASE {
            return self.call_about_lease(call);
        }
        let is_overtaken = |kinds: &[Kind]| {
            read_versions.iter().any(|(object, read)| {
                kinds.contains(&object.0) && self.network.changed_by_others.get(object) > Some(read)
            })
        };
        let (on_pods, on_routes) = (
            is_overtaken(&[Kind::DEPLOYMENT, Kind::DAEMON_SET, Kind::STATEFUL_SET]),
            is_overtaken(&[Kind::SERVICE, ROUTE, HTTP_ROUTE]),
        );
        let by = if on_pods || on_routes {
            Writer::Overtaken { on_pods, on_routes }
        } else {
            Writer::Operator
        };
        let (verb, is_write) = (call.verb(), call.is_write());
        let confirmed = match &call {
            Call::Get(address) => {
                self.note(|| format!("Operator reads {address}"));
                Some(address.clone())
            }
            // The reply to a write confirms a workload's pods as well as a read does.
            Call::Patch(address, _) if [Kind::DEPLOYMENT, Kind::DAEMON_SET].contains(&address.kind) => {
                Some(address.clone())
            }
            _ => None,
        };
        let reply = self.apply_policies(&call).and_then(|()| self.call(by, call));
        if let Some(address) = confirmed.filter(|_| reply.is_ok() || !is_write) {
            let read_versions = &mut self.processes[process].connection.read_versions;
            read_versions.insert((address.kind, address.name.name.into()), self.storage.version());
        }
        if let Err(api_error) = &reply {
            self.note(|| format!("Operator fails to {verb}: {api_error}"));
        }
        reply
    }

    /// Leases are stored apart, since a renewal is no activity and no check reads it.
    fn call_about_lease(&mut self, call: Call) -> Result<Value, ApiError> {
        let (reply, change) = self.leases.answer(call, self.now());
        let holder = |lease: &Value| lease["spec"]["holderIdentity"].clone();
        if let Some(Change {
            before: Some(before),
            object,
            ..
        }) = change
            && holder(&before) != holder(&object)
        {
            self.note(|| format!("the Lease goes to {}", holder(&object)));
            self.coverage.count_named("elections", "TakenOver");
            self.last_activity = self.last_activity.max(Instant::now());
        }
        reply
    }
}
