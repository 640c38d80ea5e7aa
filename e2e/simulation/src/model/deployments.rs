//! The Deployment controller, together with its ReplicaSets and the nodes that run their pods.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};
use serin_api::Kind;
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

/// The pods of one Deployment.
#[derive(Default)]
struct PodSet {
    /// What new pods are made from, which an edit does not change while the Deployment is paused.
    template: Option<Arc<Value>>,
    pods: Vec<Pod>,
}

struct Pod {
    template: Arc<Value>,
    /// `None` until its config exists. It reads that once, as it starts.
    runs: Option<Version>,
    ready_at: Option<Instant>,
    is_ready: bool,
}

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
            .filter_map(|pod| pod.runs.clone())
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
        let status = pod_set.status(&deployment, &deployment["status"]["observedGeneration"]);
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
            if pod.runs.as_ref().is_some_and(|runs| runs.config == content) {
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
            pod_set.reconcile(&deployment["spec"]);
            for pod in pod_set.pods.iter_mut().filter(|pod| pod.runs.is_none()) {
                self.start_pod(pod, name.ends_with("-primary"));
            }
            let status = pod_set.status(&deployment, &deployment["metadata"]["generation"]);
            self.pods.by_uid.insert(uid.to_owned(), pod_set);
            if status != deployment["status"] {
                self.call_or_panic(
                    Writer::Controller,
                    Call::PutStatus(address_of(Kind::DEPLOYMENT, name), json!({"status": status})),
                );
            }
        }
        let pods = self.pods.by_uid.values().flat_map(|pod_set| &pod_set.pods);
        pods.filter(|pod| !pod.is_ready).filter_map(|pod| pod.ready_at).min()
    }

    fn start_pod(&mut self, pod: &mut Pod, is_primarys: bool) {
        pod.runs = Version::of(&pod.template, &self.storage);
        let starts = |it: &Version| !(it.has(Defect::NeverReady) || is_primarys && it.has(Defect::NeverReadyAsPrimary));
        if pod
            .runs
            .as_ref()
            .is_some_and(|it| starts(it) && !self.pods.revoked.contains(&it.config))
        {
            pod.ready_at = Some(Instant::now() + Duration::from_secs(self.rng.u64(1..=3) * 2));
        }
    }
}

impl PodSet {
    fn reconcile(&mut self, spec: &Value) {
        let now = Instant::now();
        self.pods
            .iter_mut()
            .for_each(|pod| pod.is_ready = pod.ready_at.is_some_and(|time| time <= now));
        // Pods are removed from the end, so this makes the unready ones go first.
        self.pods.sort_by_key(|pod| !pod.is_ready);
        let wanted = count(&spec["replicas"]) as usize;
        let is_paused = spec["paused"] == true;
        if !is_paused && self.template.as_deref() != Some(&spec["template"]) {
            self.template = Some(Arc::new(spec["template"].clone()));
        }
        let Some(template) = self.template.clone() else { return };
        let (mut new, mut old): (Vec<_>, Vec<_>) = self
            .pods
            .drain(..)
            .partition(|pod| is_paused || pod.template == template);
        new.truncate(wanted);

        let min_ready = guaranteed(spec) as usize;
        let ready = new.iter().filter(|pod| pod.is_ready).count();
        old.retain(|pod| pod.is_ready);
        old.truncate(min_ready.saturating_sub(ready));
        let room = (wanted + surge(spec) as usize).saturating_sub(old.len());
        new.resize_with(wanted.min(room).max(new.len()), || Pod {
            template: template.clone(),
            runs: None,
            ready_at: None,
            is_ready: false,
        });
        self.pods = old.into_iter().chain(new).collect();
    }

    fn status(&self, deployment: &Value, generation: &Value) -> Value {
        json!({
            "observedGeneration": generation,
            "replicas": self.pods.len(),
            "updatedReplicas": self.pods.iter().filter(|pod| *pod.template == deployment["spec"]["template"]).count(),
            "availableReplicas": self.pods.iter().filter(|pod| pod.is_ready).count(),
        })
    }
}

/// The pods that stay ready throughout an update.
pub(crate) fn guaranteed(spec: &Value) -> u32 {
    match spec["strategy"].get("rollingUpdate") {
        Some(rolling) => count(&spec["replicas"]).saturating_sub(hundredths(&rolling["maxUnavailable"], spec) / 100),
        None => 0,
    }
}

fn surge(spec: &Value) -> u32 {
    hundredths(&spec["strategy"]["rollingUpdate"]["maxSurge"], spec).div_ceil(100)
}

/// A number of pods or a percentage of them, in hundredths of a pod.
fn hundredths(amount: &Value, spec: &Value) -> u32 {
    match text(amount).trim_end_matches('%').parse::<u32>() {
        Ok(percent) => percent * count(&spec["replicas"]),
        Err(_) => count(amount) * 100,
    }
}
