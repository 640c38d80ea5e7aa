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
    checks::{CheckResult, GroupChecks, Safety, ceiling, harm, jobs, progress, requests, rollback, windows},
    coverage::Coverage,
    excuses::Excuse,
    faults::{FaultSchedule, Network},
    model::{
        backends::HookServers,
        objects::belongs_to_web,
        policies::Policies,
        storage::{Change, Storage},
        workloads::WorkloadPods,
    },
    processes::Process,
    scenario::{App, Operators},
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

impl Writer {
    pub fn is_operator(self) -> bool {
        matches!(self, Self::Operator | Self::Overtaken { .. })
    }
}

/// The world, shared between the tasks of a simulation.
#[derive(Clone)]
pub(crate) struct SharedWorld(Arc<Mutex<World>>);

pub(crate) struct World {
    pub app: App,
    pub rng: Rng,
    pub storage: Storage,
    pub leases: Storage,
    pub policies: Policies,
    pub processes: Vec<Process>,
    /// Until when the API server cannot reach the webhook, although a process serves it.
    pub webhook_down_until: Instant,
    pub pods: WorkloadPods,
    pub hook_servers: HookServers,
    pub fault_schedule: FaultSchedule,
    pub network: Network,
    pub safety: Safety,
    pub group_checks: GroupChecks,
    pub rollback: rollback::Monitor,
    pub requests: requests::Monitor,
    pub jobs: jobs::Monitor,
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
    /// When the last fault ended, or the user last acted.
    pub disturbed_until: Instant,
    pub began: Instant,
    subscribers: Vec<(Vec<Kind>, UnboundedSender<Change>)>,
}

impl SharedWorld {
    pub fn new(app: App, fault_schedule: FaultSchedule, rng: Rng, trace: Trace) -> Self {
        let processes = if app.operators == Operators::One { 1 } else { 2 };
        Self(Arc::new(Mutex::new(World {
            leases: Storage::default(),
            policies: Policies::default(),
            processes: (0..processes).map(|_| Process::default()).collect(),
            webhook_down_until: Instant::now(),
            requests: requests::Monitor::default(),
            jobs: jobs::Monitor::default(),
            disturbed_until: Instant::now(),
            safety: Safety::new(&app),
            group_checks: GroupChecks::default(),
            rollback: rollback::Monitor::default(),
            harm_monitor: HarmMonitor::default(),
            app,
            rng,
            storage: Storage::default(),
            pods: WorkloadPods::default(),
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
        if by.is_operator() {
            self.writes.add(self.began.elapsed(), &call);
        }
        if let Some(entry) = self.pods.stateful_set_revision(&call) {
            return Ok(entry);
        }
        let rollout_history = self.pods.rollout_history(&call);
        let (mut reply, change) = self.storage.answer(call, self.now());
        if let Ok(Some(Value::Array(items))) = reply.as_mut().map(|list| list.get_mut("items")) {
            items.extend(rollout_history);
        }
        let Some(change) = change else { return reply };
        self.last_activity = self.last_activity.max(Instant::now());
        self.note(|| format!("{by:?} {}", trace::describe(&change)));
        self.network.note_change(by, &change, self.storage.version());
        if let Err(breach) = self.check(by, &change) {
            self.fail(breach);
        }
        let wants = |kinds: &[Kind]| kinds.is_empty() || kinds.contains(&change.kind);
        self.subscribers
            .retain(|(kinds, subscriber)| !wants(kinds) || subscriber.send(change.clone()).is_ok());
        reply
    }

    /// Every check sees every change, also after a breach, since some keep what the model goes by.
    fn check(&mut self, by: Writer, change: &Change) -> CheckResult {
        let at = self.elapsed();
        let mut results = vec![
            self.group_checks
                .check(&self.app, change, &self.storage, &mut self.coverage),
            harm::check(&mut self.harm_monitor, by, change, at),
            progress::check(change, &mut self.coverage),
        ];
        if belongs_to_web(&change.name) {
            let (mut excuses, share_before) = (Vec::new(), self.safety.last().routed);
            results.extend([
                requests::check(self, change),
                self.safety.check(by, change, &self.storage, at, &mut excuses),
                jobs::check(self, by, change, share_before),
                windows::check(self, change),
                ceiling::check(self, by, change),
            ]);
            excuses.into_iter().for_each(|excuse| self.excuse(excuse));
        }
        results.push(rollback::check(self));
        results.into_iter().collect()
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
