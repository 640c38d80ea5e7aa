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
use crate::simulation::{
    model::{
        objects::{ROUTE, is_webs},
        storage::Change,
    },
    scenario::DEADLINE,
    world::{Actor, Shared, World},
};

/// Shorter than the drain. A route that lands later than that is beyond any client's control.
const LATEST_WRITE_SECONDS: u64 = 3;

/// The store's version when the operator read each object.
type Premises = BTreeMap<(Kind, String), u64>;

/// The state of the connection.
#[derive(Default)]
pub(crate) struct Line {
    /// Counts the operator's deaths. A process that was started before the last one is not heard.
    pub life: u32,
    /// Ends the process, and says for how long.
    pub kill: Option<oneshot::Sender<Duration>>,
    pub last_call: Option<(Instant, String)>,
    pub calls: u64,
    pub writes: u32,
    /// The uids of objects whose creation was held up until their Canary was being deleted. A create has no guard.
    pub late_creates: Vec<Value>,
    pub(super) stalled_until: BTreeMap<Kind, Instant>,
    /// The next list of this kind hangs for so long.
    pub hung_list: Option<(Kind, Duration)>,
    pub held_up: Option<(&'static str, Kind, Duration)>,
    pub crash_after: Option<(u32, Duration)>,
    pub refused: Option<(Kind, Instant)>,
    down_until: Option<Instant>,
    /// What has been read in the present run of calls, each of which followed the last without a pause.
    premises: Premises,
    busy_until: Option<Instant>,
    /// The version at which each object was last edited or deleted by someone else, or its ready pods changed.
    changed_by_others: Premises,
}

impl Line {
    pub fn note_change(&mut self, by: Actor, change: &Change, version: u64) {
        let ready = |object: &Value| object["status"]["availableReplicas"].as_u64();
        let is_by_others = match by {
            Actor::User | Actor::Collector => true,
            Actor::Controller => change.before.as_deref().and_then(ready) != ready(&change.object),
            Actor::Operator | Actor::Overtaken { .. } => false,
        };
        if is_by_others && is_webs(&change.name) {
            self.changed_by_others
                .insert((change.kind, change.name.clone()), version);
        }
    }
}

/// One process's connection.
#[derive(Clone)]
pub(crate) struct Link {
    pub world: Shared,
    pub life: u32,
}

impl Cluster for Link {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        async move {
            self.while_alive().await;
            let arrival = self.world.lock().send(&call);
            sleep_until(arrival).await;
            self.while_alive().await;
            let (reply, back) = self.serve(call);
            sleep_until(back).await;
            self.while_alive().await;
            reply
        }
        .boxed()
    }
}

impl Link {
    /// Never returns to a task that has outlived its process.
    pub async fn while_alive(&self) {
        if self.world.lock().line.life != self.life {
            std::future::pending().await
        }
    }

    fn serve(&self, call: Call) -> (Result<Value, ApiError>, Instant) {
        let (mut world, kind) = (self.world.lock(), call.kind());
        let held_up = world
            .line
            .held_up
            .take_if(|(verb, of, _)| (*verb, *of) == (call.verb(), kind));
        let fault = if held_up.is_some() {
            Some(LateWrite)
        } else {
            world.fault_for(&call)
        };
        let premises = world.line.premises.clone();
        let lost = || Err(ApiError::retriable("the API server cannot be reached"));
        let mut delay = world.latency();
        let reply = match fault {
            None => {
                let is_counted = call.is_write() && kind != Kind::EVENT;
                let reply = world.carry_out(call, &premises);
                match world.line.crash_after.take_if(|_| is_counted) {
                    Some((0, downtime)) => world.crash(downtime),
                    Some((writes, downtime)) => world.line.crash_after = Some((writes - 1, downtime)),
                    None => {}
                }
                reply
            }
            Some(Refused) => lost(),
            Some(Outage) => {
                let span = world.fault_duration(30);
                world.line.down_until = Some(world.disturb(span));
                lost()
            }
            Some(LateWrite) => {
                let span = held_up.map_or_else(|| world.fault_duration(LATEST_WRITE_SECONDS), |(.., span)| span);
                let shared = self.world.clone();
                tokio::spawn(sleep(span).map(move |()| shared.lock().land_late(call, &premises)));
                lost()
            }
            Some(LostReply) => {
                delay = world.any_duration(Duration::from_secs(15));
                world.carry_out(call, &premises).and(lost())
            }
            Some(SlowReply) => {
                delay = world.fault_duration(10);
                world.carry_out(call, &premises)
            }
            Some(fault) => {
                let reply = world.carry_out(call, &premises);
                let downtime = world.any_duration(Duration::from_secs(30));
                world.crash(if fault == LongCrash {
                    DEADLINE + downtime
                } else {
                    downtime
                });
                reply
            }
        };
        let back = if fault.is_some() {
            world.disturb(delay)
        } else {
            Instant::now() + delay
        };
        if kind != Kind::EVENT {
            world.line.busy_until = world.line.busy_until.max(Some(back));
        }
        (reply, back)
    }
}

impl World {
    pub fn crash(&mut self, downtime: Duration) {
        if let Some(kill) = self.line.kill.take() {
            self.note(|| format!("the operator is down for {downtime:?}"));
            self.line.life += 1;
            self.disturb(downtime);
            kill.send(downtime).expect("the supervisor waits for this");
        }
    }

    fn fault_for(&mut self, call: &Call) -> Option<Fault> {
        let refused_until = self
            .line
            .refused
            .filter(|(kind, _)| *kind == call.kind())
            .map(|(_, end)| end);
        match call.is_write() {
            _ if self.line.down_until.max(refused_until) > Some(Instant::now()) => Some(Refused),
            true => self.draw(
                &[Crash, LongCrash, Refused, Outage, LostReply, LateWrite, SlowReply],
                call.kind(),
            ),
            false => self.draw(&[Refused, Outage, LostReply, SlowReply], call.kind()),
        }
    }

    /// Returns when `call` will reach the server.
    fn send(&mut self, call: &Call) -> Instant {
        let now = Instant::now();
        self.line.last_call = Some((now, format!("{} {}", call.verb(), call.kind().plural)));
        self.line.calls += 1;
        self.line.writes += u32::from(call.is_write());
        // Events are sent beside the reconciliation, and a wait for a token is no pause.
        let token = self
            .fault_schedule
            .rate
            .map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.per_second.get());
        if call.kind() != Kind::EVENT && self.line.busy_until.is_some_and(|end| end + token < now) {
            self.line.premises.clear();
        }
        now + self.latency()
    }

    fn land_late(&mut self, call: Call, premises: &Premises) {
        let is_late_create =
            matches!(call, Call::Create(..)) && call.kind() != Kind::EVENT && self.storage.is_canary_going();
        if let Ok(object) = self.carry_out(call, premises)
            && is_late_create
        {
            self.tally
                .count_named("excused", "a create landed after its Canary's deletion");
            self.line.late_creates.push(object["metadata"]["uid"].clone());
        }
    }

    fn carry_out(&mut self, call: Call, premises: &Premises) -> Result<Value, ApiError> {
        if let Call::Get(address) = &call {
            self.note(|| format!("Operator reads {address}"));
            self.line
                .premises
                .insert((address.kind, address.name.name.to_string()), self.storage.version());
        }
        let is_overtaken = |kinds: &[Kind]| {
            premises
                .iter()
                .any(|(object, read)| kinds.contains(&object.0) && self.line.changed_by_others.get(object) > Some(read))
        };
        let (on_pods, on_routes) = (
            is_overtaken(&[Kind::DEPLOYMENT, Kind::STATEFUL_SET]),
            is_overtaken(&[Kind::SERVICE, ROUTE]),
        );
        let by = if on_pods || on_routes {
            Actor::Overtaken { on_pods, on_routes }
        } else {
            Actor::Operator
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
            self.line
                .premises
                .insert((address.kind, address.name.name.into()), self.storage.version());
        }
        if let Err(api_error) = &reply {
            self.note(|| format!("Operator fails to {verb}: {api_error}"));
        }
        reply
    }
}
