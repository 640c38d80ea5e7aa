//! KEDA's operator.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use serin_api::{Kind, merge_patch};
use serin_models::keda;
use serin_runtime::Call;
use tokio::time::sleep;

use super::objects::{address_of, count, deletion, text};
use crate::world::{SharedWorld, World, Writer};

pub(super) async fn control(world: SharedWorld) {
    let mut changes = world.lock().subscribe(&[Kind::SCALED_OBJECT, Kind::DEPLOYMENT]);
    while let Some(first) = changes.recv().await {
        let delay = world.lock().any_duration(Duration::from_secs(2));
        sleep(delay).await;
        let mut changed = BTreeSet::new();
        for change in std::iter::successors(Some(first), |_| changes.try_recv().ok()) {
            let is_seen = change
                .before
                .is_none_or(|before| keda::reacts_to(&before, &change.object));
            if change.kind == Kind::SCALED_OBJECT && is_seen {
                changed.insert(change.name);
            }
        }
        let mut world = world.lock();
        let all = Vec::from_iter(world.storage.of_kind(Kind::SCALED_OBJECT).map(|(_, it)| it.clone()));
        for scaled_object in all {
            let has_changed = changed.contains(text(&scaled_object["metadata"]["name"]));
            world.keep_autoscaler(&scaled_object, has_changed);
            world.scale_for_keda(&scaled_object, has_changed);
        }
    }
}

impl World {
    fn keep_autoscaler(&mut self, scaled_object: &Value, has_changed: bool) {
        let name = keda::autoscaler_name(text(&scaled_object["metadata"]["name"]));
        let address = address_of(Kind::HPA, &name);
        let call = match (self.storage.get(Kind::HPA, &name), keda::autoscaler(scaled_object)) {
            (None, Some(wanted)) => Call::Create(address, wanted),
            (Some(live), None) => deletion(Kind::HPA, live),
            (Some(live), Some(wanted)) if has_changed => {
                let mut updated = Value::clone(live);
                for field in ["labels", "annotations", "ownerReferences"] {
                    updated["metadata"][field] = wanted["metadata"][field].clone();
                }
                updated["spec"] = wanted["spec"].clone();
                Call::Patch(address, merge_patch(live, &updated).unwrap_or(json!({})))
            }
            _ => return,
        };
        self.call_or_panic(Writer::Controller, call);
    }

    fn scale_for_keda(&mut self, scaled_object: &Value, has_changed: bool) {
        let name = text(&scaled_object["spec"]["scaleTargetRef"]["name"]);
        let Some(workload) = self.storage.get(Kind::DEPLOYMENT, name) else {
            return;
        };
        let current = count(&workload["spec"]["replicas"]);
        let replicas = keda::replicas(scaled_object, current, has_changed);
        if replicas != current {
            self.coverage
                .count_named("KEDA", if replicas == 0 { "Stopped" } else { "Started" });
            let patch = json!({"spec": {"replicas": replicas}});
            self.call_or_panic(
                Writer::Controller,
                Call::Patch(address_of(Kind::DEPLOYMENT, name), patch),
            );
        }
    }
}
