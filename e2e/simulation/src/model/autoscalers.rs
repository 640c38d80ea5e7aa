//! The HorizontalPodAutoscaler controller, under a steady load that takes the app's full size.

use std::time::Duration;

use serde_json::json;
use serin_api::Kind;
use serin_models::autoscaler;
use serin_promises::Side;
use serin_runtime::Call;
use tokio::time::sleep;

use super::objects::{HTTP_ROUTE, ROUTE, address_of, workload_of};
use crate::world::{SharedWorld, World, Writer};

const PERIOD: Duration = Duration::from_secs(15);

pub(super) async fn control(world: SharedWorld) {
    let mut changes = world
        .lock()
        .subscribe(&[Kind::HPA, Kind::DEPLOYMENT, Kind::SERVICE, ROUTE, HTTP_ROUTE]);
    while changes.recv().await.is_some() {
        sleep(PERIOD).await;
        while changes.try_recv().is_ok() {}
        [Side::Stable, Side::Candidate]
            .into_iter()
            .for_each(|side| world.lock().autoscale(side));
    }
}

impl World {
    fn autoscale(&mut self, side: Side) {
        let name = workload_of(side);
        let specs = || self.storage.of_kind(Kind::HPA).map(|(_, scaler)| &scaler["spec"]);
        let Some(spec) = specs().find(|spec| spec["scaleTargetRef"]["name"] == name) else {
            return;
        };
        if self.storage.workload(side).is_none() {
            return;
        }
        let now = self.safety.last();
        let ready = now.pods(side).ready;
        let load = match now.pool {
            Some(_) if ready == 0 => None,
            Some(_) => Some((self.app.replicas * ready).div_ceil(now.stable.ready + now.candidate.ready)),
            None => Some((self.app.replicas * u32::from(now.share(side))).div_ceil(100)),
        };
        let replicas = autoscaler::replicas(spec, now.pods(side).wanted, load);
        self.call_or_panic(
            Writer::Controller,
            Call::Patch(
                address_of(Kind::DEPLOYMENT, name),
                json!({"spec": {"replicas": replicas}}),
            ),
        );
    }
}
