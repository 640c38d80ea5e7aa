//! The Deployment controller, together with its ReplicaSets and the nodes that run their pods.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};
use serin_api::Kind;
use serin_models::{
    Strategy,
    deployment::{Deployment, Spec},
};
use serin_promises::Side;
use serin_runtime::Call;
use tokio::time::{Instant, sleep, timeout_at};

use super::objects::{CONFIG_NAME, address_of, count, text, workload_of};
use crate::{
    scenario::{Defect, Version},
    world::{SharedWorld, World, Writer},
};

#[derive(Default)]
pub(crate) struct DeploymentPods {
    /// The pods of each Deployment.
    by_uid: BTreeMap<String, PodSet>,
    /// The contents of config with which no pod is ready.
    revoked: Vec<String>,
}

type PodSet = Deployment<Arc<Value>, Option<Version>>;

/// Its state is what it runs, which is `None` until its config exists. It reads that once, as it starts.
type Pod = serin_models::Pod<Arc<Value>, Option<Version>>;

pub(super) async fn control(world: SharedWorld) {
    let mut changes = world
        .lock()
        .subscribe(&[Kind::DEPLOYMENT, Kind::CONFIG_MAP, Kind::SECRET]);
    loop {
        let next_ready = world.lock().sync_deployments();
        let changed = match next_ready {
            Some(time) => timeout_at(time, changes.recv()).await.is_ok(),
            None => changes.recv().await.is_some(),
        };
        if changed {
            let delay = world.lock().any_duration(Duration::from_secs(2));
            sleep(delay).await;
            while changes.try_recv().is_ok() {}
        }
    }
}

impl World {
    /// What each ready pod of `side` runs.
    pub fn serving(&self, side: Side) -> Vec<Version> {
        if let Some(set) = self.storage.stateful_set_state(self.elapsed()) {
            let pods = set
                .pods
                .into_iter()
                .enumerate()
                .filter(|(index, _)| (*index < set.partition) == (side == Side::Stable));
            return pods
                .filter_map(|(_, pod)| pod.filter(|pod| pod.is_ready))
                .map(|pod| pod.version)
                .collect();
        }
        self.serving_in(workload_of(side))
    }

    /// What each ready pod of the Deployment `name` runs.
    pub fn serving_in(&self, name: &str) -> Vec<Version> {
        let pod_set = self
            .storage
            .get(Kind::DEPLOYMENT, name)
            .and_then(|it| self.pods.by_uid.get(text(&it["metadata"]["uid"])));
        let pods = pod_set.into_iter().flat_map(|pod_set| &pod_set.pods);
        pods.filter(|pod| pod.is_ready)
            .filter_map(|pod| pod.state.clone())
            .collect()
    }

    /// Takes up to `pods` pods from `side`, as the loss of a node does.
    pub fn evict(&mut self, side: Side, pods: usize) {
        let Some(deployment) = self.storage.get(Kind::DEPLOYMENT, workload_of(side)).cloned() else {
            return;
        };
        let Some(pod_set) = self.pods.by_uid.get_mut(text(&deployment["metadata"]["uid"])) else {
            return;
        };
        pod_set.pods.drain(..pods.min(pod_set.pods.len()));
        let status = pod_set.status(&template_of(&deployment), &deployment["status"]["observedGeneration"]);
        self.call_or_panic(
            Writer::User,
            Call::PutStatus(
                address_of(Kind::DEPLOYMENT, workload_of(side)),
                json!({"status": status}),
            ),
        );
    }

    /// Makes every pod that runs the current content of the user's config unready, as a revoked password does.
    pub fn revoke_config(&mut self) {
        let Some(config) = self.storage.get(self.app.config_kind(), CONFIG_NAME) else {
            return;
        };
        let content = text(&config["data"]["content"]).to_owned();
        for pod in self.pods.by_uid.values_mut().flat_map(|pod_set| &mut pod_set.pods) {
            if pod.state.as_ref().is_some_and(|runs| runs.config == content) {
                pod.ready_at = None;
            }
        }
        self.pods.revoked.push(content);
    }

    /// Reconciles each Deployment once, and returns when the next pod will be ready.
    fn sync_deployments(&mut self) -> Option<Instant> {
        let deployments: Vec<_> = self
            .storage
            .of_kind(Kind::DEPLOYMENT)
            .map(|(_, it)| it.clone())
            .collect();
        self.pods
            .by_uid
            .retain(|uid, _| deployments.iter().any(|it| it["metadata"]["uid"] == **uid));
        for deployment in deployments {
            let (name, uid) = (
                text(&deployment["metadata"]["name"]),
                text(&deployment["metadata"]["uid"]),
            );
            let mut pod_set = self.pods.by_uid.remove(uid).unwrap_or_default();
            let spec = Spec {
                template: &template_of(&deployment),
                replicas: count(&deployment["spec"]["replicas"]),
                is_paused: deployment["spec"]["paused"] == true,
                strategy: Strategy::of_deployment(&deployment["spec"]),
            };
            pod_set.sync(spec, self.elapsed(), |template| Pod::new(template, None, None));
            for pod in pod_set.pods.iter_mut().filter(|pod| pod.state.is_none()) {
                self.start_pod(pod, name.ends_with("-primary"));
            }
            let status = pod_set.status(&template_of(&deployment), &deployment["metadata"]["generation"]);
            self.pods.by_uid.insert(uid.to_owned(), pod_set);
            if status != deployment["status"] {
                self.call_or_panic(
                    Writer::Controller,
                    Call::PutStatus(address_of(Kind::DEPLOYMENT, name), json!({"status": status})),
                );
            }
        }
        let pods = self.pods.by_uid.values().flat_map(|pod_set| &pod_set.pods);
        let next = pods.filter(|pod| !pod.is_ready).filter_map(|pod| pod.ready_at).min();
        next.map(|time| self.began + time)
    }

    fn start_pod(&mut self, pod: &mut Pod, is_primarys: bool) {
        pod.state = Version::of(&pod.template, &self.storage);
        let starts = |it: &Version| !(it.has(Defect::NeverReady) || is_primarys && it.has(Defect::NeverReadyAsPrimary));
        if pod
            .state
            .as_ref()
            .is_some_and(|it| starts(it) && !self.pods.revoked.contains(&it.config))
        {
            pod.ready_at = Some(self.elapsed() + Duration::from_secs(self.rng.u64(1..=3) * 2));
        }
    }
}

fn template_of(workload: &Value) -> Arc<Value> {
    Arc::new(workload["spec"]["template"].clone())
}
