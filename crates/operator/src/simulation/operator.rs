//! The operator's process: wired as `process` wires it, and started again with no memory after each crash.

use std::{future::pending, sync::Arc, time::Duration};

use futures::FutureExt;
use serin_api::{Defaults, resources::Provider};
use serin_runtime::Clock;
use serin_runtime::direct_reads;
use serin_workload::Settings;
use tokio::{sync::oneshot, task::JoinSet, time::sleep};

use super::{
    faults::{SimulatedClient, watch},
    world::SharedWorld,
};
use crate::{
    context::{Context, Queues, Setup},
    reconcile,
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
    let (context, Queues { wakes, outbox, needs }) = Context::new(setup(client)).unwrap();
    let (context, world, mut tasks) = (Arc::new(context), world.clone(), JoinSet::new());
    let mut watch_keys = needs.watches;
    tasks.spawn(reconcile::serve(context.clone(), wakes, pending()));
    tasks.spawn(direct_reads::serve(context.handle.clone(), needs.reads).map(drop));
    let shared = context.clone();
    tasks.spawn(async move { outbox.deliver(&shared.handle, &shared.events, None, pending()).await });
    tasks.spawn(async move {
        let mut watches = JoinSet::new();
        while let Some(watch_key) = watch_keys.recv().await {
            // The model has no CRD of any policy.
            if serin_workload::protections::PolicyKind::of(watch_key.kind).is_some_and(|it| it.is_optional) {
                context.cache.list_ended(&watch_key, None);
                continue;
            }
            watches.spawn(watch(world.clone(), context.clone(), watch_key));
        }
    });
    tasks
}

fn setup(client: SimulatedClient) -> Setup {
    let world = client.world.clone();
    let rate = world.lock().fault_schedule.rate;
    let cap = world
        .lock()
        .app
        .group_fixture
        .and_then(|group_fixture| group_fixture.cap.try_into().ok());
    let holds_edits = world.lock().app.holds_edits();
    Setup {
        cluster: Box::new(client.clone()),
        backends: Box::new(client),
        clock: Clock::new(move || world.lock().now()),
        lease: None,
        rate,
        selection: Default::default(),
        cap,
        metric_apis: None,
        default_prometheus: Default::default(),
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
        cross_namespace_refs: true,
        event_hooks: None,
        global_event_hook: None,
        alerts: None,
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_that_does_not_hold_its_lease_reads_but_never_writes() {
    use serin_runtime::{Call, Lease, Name, Permit, Priority};

    use super::{scenario::Scenario, trace::Trace};

    let world = SharedWorld::new(
        Scenario::of(0).app,
        Default::default(),
        fastrand::Rng::with_seed(0),
        Trace::new(false),
    );
    let address = Name::new(super::model::objects::NAMESPACE, "new").at(serin_api::Kind::CONFIG_MAP);
    let object = serde_json::json!({"metadata": {"name": "new"}});
    for (lease, writes) in [(Some(Lease::new(&address.name, "a".into())), 0), (None, 1)] {
        let client = SimulatedClient {
            world: world.clone(),
            crash_count: world.lock().network.crash_count,
        };
        let (context, _queues) = Context::new(Setup { lease, ..setup(client) }).unwrap();
        let permit = Permit::waiting(Priority::Underway);
        let api = context.handle.api(&permit);
        assert_eq!(api.fetch(&address).await, Ok(None));
        assert_eq!(
            api.call(Call::Create(address.clone(), object.clone())).await.is_ok(),
            writes == 1
        );
        assert_eq!(world.lock().network.writes, writes);
    }
}
