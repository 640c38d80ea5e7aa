//! The operator's processes. Each is started again with no memory after it has crashed or lost its lease.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serin::in_process::{self, Config, Election, Stopped};
use serin_api::{Defaults, resources::Provider};
use serin_runtime::{Clock, Name};
use serin_workload::Settings;
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    faults::{Connection, SimulatedClient, watch},
    model::objects::{NAMESPACE, SHARD_LABEL, count, text},
    scenario::Operators,
    world::{SharedWorld, World},
};

const LEASE: &str = "leader";

/// How long the kubelet takes to start a process that has exited.
const RESTART: Duration = Duration::from_secs(2);

/// Far more than all the reconciliations of one instant make.
const MAX_CLOCK_READS_AT_ONCE: u32 = 10_000;

#[derive(Default)]
pub(crate) struct Process {
    /// Counts its crashes. Calls from before the last one never return.
    pub crashes: u32,
    /// Ends it, and says for how long. `None` while it is down.
    kill: Option<oneshot::Sender<Duration>>,
    down_until: Option<Instant>,
    frozen_until: Option<Instant>,
    pub connection: Connection,
    /// When it last read the clock, and how often it has at that instant.
    clock_reads: (Duration, u32),
}

impl Process {
    /// When it thaws, if it is frozen.
    pub fn thaws_at(&self) -> Option<Instant> {
        self.frozen_until.filter(|time| *time > Instant::now())
    }

    pub fn is_running(&self) -> bool {
        self.kill.is_some() && self.thaws_at().is_none()
    }
}

pub(crate) fn start(world: &SharedWorld) {
    for index in 0..world.lock().processes.len() {
        tokio::spawn(supervise(world.clone(), index));
    }
}

async fn supervise(world: SharedWorld, index: usize) {
    loop {
        let (kill, killed) = oneshot::channel();
        world.lock().processes[index].kill = Some(kill);
        let process = JoinSet::from_iter([run(world.clone(), index)]);
        let Ok(downtime) = killed.await else { return };
        drop(process);
        sleep(downtime).await;
        world.lock().note(|| format!("operator {index} starts again"));
    }
}

async fn run(world: SharedWorld, index: usize) {
    let client = SimulatedClient {
        world: world.clone(),
        process: index,
        crashes: world.lock().processes[index].crashes,
    };
    let config = config(&client);
    let stopped = in_process::run(config, move |stores, key| watch(client.clone(), stores, key).boxed()).await;
    let mut world = world.lock();
    match stopped {
        Stopped::LeadershipLost => {
            world.coverage.count_named("elections", "Deposed");
            world.crash(index, RESTART);
        }
        other => world.fail(format!("operator {index} has stopped: {other}")),
    }
}

fn config(client: &SimulatedClient) -> Config {
    let (world, clock) = (client.world.lock(), client.clone());
    let app = &world.app;
    let selector = [format!("!{SHARD_LABEL}"), SHARD_LABEL.to_owned()];
    Config {
        cluster: Box::new(client.clone()),
        backends: Box::new(client.clone()),
        clock: Clock::new(move || clock.world.lock().read_clock(clock.process)),
        election: (app.operators == Operators::Replicas).then(|| Election {
            lease: Name::new(NAMESPACE, LEASE),
            identity: world.identity_of(client.process),
        }),
        rate: world.fault_schedule.rate,
        shard: (app.operators == Operators::Shards).then(|| selector[client.process].parse().unwrap()),
        cap: app.group_fixture.and_then(|fixture| fixture.cap.try_into().ok()),
        defaults: Defaults {
            provider: Provider::Traefik,
            metrics_server: "http://prometheus.invalid".parse().unwrap(),
            min_interval: Duration::from_secs(10),
            drain: None,
            kstatus: false,
        },
        workloads: Settings {
            selector_labels: vec!["app".into()],
            label_prefixes: Vec::new(),
            track_config: true,
            holds_edits: app.holds_edits(),
        },
        routers: serin_traffic::Settings::default(),
    }
}

impl World {
    /// The process that should act on `web`: the holder of the Lease, or that of the Canary's shard.
    pub fn process_in_charge(&self) -> Option<usize> {
        match self.app.operators {
            Operators::One => Some(0),
            Operators::Shards => {
                let labels = &self.storage.canary()?["metadata"]["labels"];
                Some(labels.get(SHARD_LABEL).is_some().into())
            }
            Operators::Replicas => {
                let holder = text(&self.lease()["holderIdentity"]);
                (0..self.processes.len()).find(|index| self.identity_of(*index) == holder)
            }
        }
    }

    /// The time. A process that reconciles without end would keep it from moving, and so is stopped.
    fn read_clock(&mut self, index: usize) -> Timestamp {
        let now = self.elapsed();
        let (at, reads) = &mut self.processes[index].clock_reads;
        *reads = if *at == now { *reads + 1 } else { 1 };
        *at = now;
        if *reads == MAX_CLOCK_READS_AT_ONCE {
            self.fail(format!("operator {index} is in a busy loop (P6)"));
            self.crash(index, RESTART);
        }
        self.now()
    }

    pub fn crash(&mut self, index: usize, downtime: Duration) {
        let process = &mut self.processes[index];
        let Some(kill) = process.kill.take() else { return };
        process.crashes += 1;
        process.frozen_until = None;
        process.down_until = Some(Instant::now() + downtime);
        self.note(|| format!("operator {index} is down for {downtime:?}"));
        self.note_absence(downtime);
        kill.send(downtime).expect("the supervisor waits for this");
    }

    /// Stops a process as SIGSTOP does. Its timers run on here, but it sends and receives nothing.
    pub fn freeze(&mut self, index: usize, span: Duration) {
        let process = &mut self.processes[index];
        process.frozen_until = process.frozen_until.max(Some(Instant::now() + span));
        self.note(|| format!("operator {index} is frozen for {span:?}"));
        self.note_absence(span);
    }

    /// With a standby, a rollback may wait only until that can have taken the Lease.
    fn note_absence(&mut self, span: Duration) {
        if self.app.operators != Operators::Replicas {
            self.note_activity_for(span);
            return;
        }
        let now = Instant::now();
        let back_at = |process: &Process| process.down_until.max(process.frozen_until).max(Some(now));
        let first_back = self.processes.iter().filter_map(back_at).min().unwrap_or(now);
        let term = Duration::from_secs(count(&self.lease()["leaseDurationSeconds"]).into());
        self.note_activity_for(first_back - now + term);
        self.last_activity = self.last_activity.max(now + span);
    }

    fn identity_of(&self, index: usize) -> String {
        format!("{index}-{}", self.processes[index].crashes)
    }

    /// The spec of the Lease, or null.
    pub fn lease(&self) -> &serde_json::Value {
        let lease = self.leases.get(serin_api::Kind::LEASE, LEASE);
        lease.map_or(&serde_json::Value::Null, |lease| &lease["spec"])
    }
}
