//! The operator's process, started again with no memory after each crash.

use std::time::Duration;

use futures::FutureExt;
use serin::in_process::{self, Config};
use serin_api::{Defaults, resources::Provider};
use serin_runtime::Clock;
use serin_workload::Settings;
use tokio::{sync::oneshot, task::JoinSet, time::sleep};

use super::{
    faults::{SimulatedClient, watch},
    world::SharedWorld,
};

pub(crate) async fn supervise(world: SharedWorld) {
    loop {
        let (kill, killed) = oneshot::channel();
        world.lock().network.kill = Some(kill);
        let process = start(&world);
        let Ok(downtime) = killed.await else { return };
        drop(process);
        sleep(downtime).await;
        world.lock().note(|| "the operator starts again".to_owned());
    }
}

/// Dropping the result ends the process.
fn start(world: &SharedWorld) -> JoinSet<()> {
    let client = SimulatedClient {
        world: world.clone(),
        crash_count: world.lock().network.crash_count,
    };
    let world = world.clone();
    let watch = move |stores, watch_key| watch(world.clone(), stores, watch_key).boxed();
    JoinSet::from_iter([in_process::run(config(client), watch).map(drop)])
}

fn config(client: SimulatedClient) -> Config {
    let world = client.world.clone();
    let rate = world.lock().fault_schedule.rate;
    let cap = world
        .lock()
        .app
        .group_fixture
        .and_then(|group_fixture| group_fixture.cap.try_into().ok());
    let holds_edits = world.lock().app.holds_edits();
    Config {
        cluster: Box::new(client.clone()),
        backends: Box::new(client),
        clock: Clock::new(move || world.lock().now()),
        election: None,
        rate,
        shard: None,
        cap,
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
            holds_edits,
        },
        routers: serin_traffic::Settings::default(),
    }
}
