//! All that exists outside the operator. Every write passes through [`World::call`], which runs the checks.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::Value;
use serin_api::Kind;
use serin_promises::HarmMonitor;
use serin_runtime::{ApiError, Call};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::Instant,
};

use super::{
    checks::{GroupChecks, Safety, harm, progress, rollback},
    coverage::Coverage,
    excuses::Excuse,
    faults::{FaultSchedule, Network},
    model::{
        backends::HookServers,
        deployments::DeploymentPods,
        objects::belongs_to_web,
        storage::{Change, Storage},
    },
    scenario::App,
    trace::{self, Trace},
    write_log::WriteLog,
};

const EPOCH: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// Who makes a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    Operator,
    /// The operator, when someone else has changed a workload or route since it confirmed that. A write's precondition
    /// cannot cover a second object.
    Overtaken {
        on_pods: bool,
        on_routes: bool,
    },
    User,
    /// The garbage collector.
    Collector,
    /// One of the cluster's own controllers.
    Controller,
}

/// The world, shared between the tasks of a simulation.
#[derive(Clone)]
pub(crate) struct SharedWorld(Arc<Mutex<World>>);

pub(crate) struct World {
    pub app: App,
    pub rng: Rng,
    pub storage: Storage,
    pub pods: DeploymentPods,
    pub hook_servers: HookServers,
    pub fault_schedule: FaultSchedule,
    pub network: Network,
    pub safety: Safety,
    pub group_checks: GroupChecks,
    pub rollback: rollback::Monitor,
    harm_monitor: HarmMonitor,
    pub trace: Trace,
    pub writes: WriteLog,
    pub coverage: Coverage,
    /// The breaches that are known gaps.
    pub excuses: Vec<Excuse>,
    /// The first promise to be broken.
    pub breach: Option<String>,
    /// When an object last changed, or a fault was last in force.
    pub last_activity: Instant,
    pub began: Instant,
    subscribers: Vec<(Vec<Kind>, UnboundedSender<Change>)>,
}

impl SharedWorld {
    pub fn new(app: App, fault_schedule: FaultSchedule, rng: Rng, trace: Trace) -> Self {
        Self(Arc::new(Mutex::new(World {
            safety: Safety::new(&app),
            group_checks: GroupChecks::default(),
            rollback: rollback::Monitor::default(),
            harm_monitor: HarmMonitor::default(),
            app,
            rng,
            storage: Storage::default(),
            pods: DeploymentPods::default(),
            hook_servers: HookServers::default(),
            fault_schedule,
            network: Network::default(),
            trace,
            writes: WriteLog::default(),
            coverage: Coverage::default(),
            excuses: Vec::new(),
            breach: None,
            last_activity: Instant::now(),
            began: Instant::now(),
            subscribers: Vec::new(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn now(&self) -> Timestamp {
        EPOCH + self.elapsed()
    }

    pub fn any_duration(&mut self, longest: Duration) -> Duration {
        any_duration(&mut self.rng, longest)
    }

    pub fn call(&mut self, by: Writer, call: Call) -> Result<Value, ApiError> {
        if matches!(by, Writer::Operator | Writer::Overtaken { .. }) {
            self.writes.add(self.began.elapsed(), &call);
        }
        let (reply, change) = self.storage.answer(call, self.now());
        let Some(change) = change else { return reply };
        self.last_activity = self.last_activity.max(Instant::now());
        self.note(|| format!("{by:?} {}", trace::describe(&change)));
        self.network.note_change(by, &change, self.storage.version());
        let at = self.elapsed();
        let mut excuses = Vec::new();
        let safety_result = if belongs_to_web(&change.name) {
            self.safety.check(by, &change, &self.storage, at, &mut excuses)
        } else {
            Ok(())
        };
        excuses.into_iter().for_each(|excuse| self.excuse(excuse));
        let group_result = self
            .group_checks
            .check(&self.app, &change, &self.storage, &mut self.coverage);
        let harm_result = harm::check(&mut self.harm_monitor, by, &change, at);
        let rollback_result = rollback::check(self);
        if let Err(breach) = safety_result
            .and(group_result)
            .and(harm_result)
            .and(rollback_result)
            .and_then(|()| progress::check(&change, &mut self.coverage))
        {
            self.fail(breach);
        }
        let wants = |kinds: &[Kind]| kinds.is_empty() || kinds.contains(&change.kind);
        self.subscribers
            .retain(|(kinds, subscriber)| !wants(kinds) || subscriber.send(change.clone()).is_ok());
        reply
    }

    /// Makes a call of the model's own, which has no reason to fail.
    pub fn call_or_panic(&mut self, by: Writer, call: Call) {
        self.call(by, call).expect("the model makes only valid calls");
    }

    /// Each later change to `kinds`, or with none to anything, in order.
    pub fn subscribe(&mut self, kinds: &[Kind]) -> UnboundedReceiver<Change> {
        let (sender, receiver) = unbounded_channel();
        self.subscribers.push((kinds.to_vec(), sender));
        receiver
    }

    /// Adds a line to the trace, which ends with the first breach.
    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if self.breach.is_none() {
            self.trace.add(self.began.elapsed(), line);
        }
    }

    pub fn excuse(&mut self, excuse: Excuse) {
        self.note(|| format!("EXCUSED {excuse:?}"));
        self.excuses.push(excuse);
    }

    pub fn fail(&mut self, breach: String) {
        self.note(|| format!("BREACH {breach}"));
        self.breach.get_or_insert(breach);
    }
}

/// From a millisecond to `longest`, with each order of magnitude about as likely as another.
pub(crate) fn any_duration(rng: &mut Rng, longest: Duration) -> Duration {
    let longest = longest.as_millis() as u64;
    let upper_bound = longest >> rng.u32(0..=longest.ilog2());
    Duration::from_millis(rng.u64(upper_bound.div_ceil(2)..=upper_bound))
}
