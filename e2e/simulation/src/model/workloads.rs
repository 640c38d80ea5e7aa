//! The Deployment and DaemonSet controllers, and the nodes that run their pods. These pods are not stored as objects.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};
use serin_api::Kind;
use serin_models::{
    daemon_set::{self, DaemonSet},
    deployment::{self, Deployment},
};
use serin_promises::Side;
use serin_runtime::Call;
use tokio::time::{Instant, sleep, timeout_at};

use super::objects::{CONFIG_NAME, Counts, NODES, SERVING, address_of, has_labels, strategy_of, text, workload_of};
use crate::{
    scenario::{Defect, Version},
    world::{SharedWorld, World, Writer},
};

const REVISION_HISTORY_LIMIT: usize = 10;

type Template = Arc<Value>;

/// Its state is what it runs, which is `None` until its config exists. It reads that once, as it starts.
type Pod = serin_models::Pod<Template, Option<Version>>;

#[derive(Default)]
pub(crate) struct WorkloadPods {
    by_uid: BTreeMap<String, PodSet>,
    /// The templates that each workload has rolled out, oldest first, with the kind that its controller keeps them in.
    templates_by_uid: BTreeMap<String, (Kind, Vec<Template>)>,
    /// The templates that the StatefulSet's controller has kept, by their revision.
    pub stateful_set_templates: BTreeMap<String, Value>,
    /// The contents of config with which no pod is ready.
    revoked: Vec<String>,
}

/// The pods of one workload.
enum PodSet {
    Deployment(Deployment<Template, Option<Version>>),
    DaemonSet(DaemonSet<Template, Option<Version>>),
}

pub(super) async fn control(world: SharedWorld) {
    let kinds = [Kind::DEPLOYMENT, Kind::DAEMON_SET, Kind::CONFIG_MAP, Kind::SECRET];
    let mut changes = world.lock().subscribe(&kinds);
    loop {
        let next = world.lock().sync_workloads();
        let changed = match next {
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

    /// What each ready pod of the Deployment or DaemonSet `name` runs.
    pub fn serving_in(&self, name: &str) -> Vec<Version> {
        let pod_set = self
            .storage
            .workload_named(name)
            .and_then(|it| self.pods.by_uid.get(uid_of(it)));
        let pods = pod_set.into_iter().flat_map(PodSet::pods);
        pods.filter(|pod| pod.is_ready)
            .filter_map(|pod| pod.state.clone())
            .collect()
    }

    /// Takes up to `pods` pods from `side`, as the loss of a node does.
    pub fn evict(&mut self, side: Side, pods: usize) {
        let Some(workload) = self.storage.workload(side).cloned() else {
            return;
        };
        let Some(pod_set) = self.pods.by_uid.get_mut(uid_of(&workload)) else {
            return;
        };
        match pod_set {
            PodSet::Deployment(deployment) => drop(deployment.pods.drain(..pods.min(deployment.pods.len()))),
            PodSet::DaemonSet(daemon_set) => daemon_set.lose_pods(pods),
        }
        let status = pod_set.status(&workload, &workload["status"]["observedGeneration"]);
        let address = address_of(self.app.kind(), workload_of(side));
        self.call_or_panic(Writer::User, Call::PutStatus(address, json!({"status": status})));
    }

    /// Makes every pod that runs the current content of the user's config unready, as a revoked password does.
    pub fn revoke_config(&mut self) {
        let Some(config) = self.storage.get(self.app.config_kind(), CONFIG_NAME) else {
            return;
        };
        let content = text(&config["data"]["content"]).to_owned();
        for pod in self.pods.by_uid.values_mut().flat_map(PodSet::pods_mut) {
            if pod.state.as_ref().is_some_and(|runs| runs.config == content) {
                pod.ready_at = None;
            }
        }
        self.pods.revoked.push(content);
    }

    /// Reconciles each workload once, and returns when the next pod will be ready or gone.
    fn sync_workloads(&mut self) -> Option<Instant> {
        let of_kind = |kind| self.storage.of_kind(kind).map(move |(_, it)| (kind, it.clone()));
        let workloads = Vec::from_iter(of_kind(Kind::DEPLOYMENT).chain(of_kind(Kind::DAEMON_SET)));
        let exists = |uid: &str| workloads.iter().any(|(_, it)| uid_of(it) == uid);
        self.pods.by_uid.retain(|uid, _| exists(uid));
        self.pods.templates_by_uid.retain(|uid, _| exists(uid));
        for (kind, workload) in workloads {
            let (name, uid) = (text(&workload["metadata"]["name"]), uid_of(&workload));
            let mut pod_set = self.pods.by_uid.remove(uid).unwrap_or_else(|| PodSet::new(kind));
            let template = template_of(&workload);
            pod_set.sync(&workload, &template, self.elapsed());
            if workload["spec"]["paused"] != true {
                self.pods.keep_template(kind, uid, template);
            }
            for pod in pod_set.pods_mut().filter(|pod| pod.state.is_none()) {
                self.start_pod(pod, name.ends_with("-primary"));
            }
            let status = pod_set.status(&workload, &workload["metadata"]["generation"]);
            self.pods.by_uid.insert(uid.to_owned(), pod_set);
            if status != workload["status"] {
                let call = Call::PutStatus(address_of(kind, name), json!({"status": status}));
                self.call_or_panic(Writer::Controller, call);
            }
        }
        let next = self.pods.by_uid.values().filter_map(PodSet::next_change).min();
        next.map(|time| self.began + time)
    }

    fn start_pod(&mut self, pod: &mut Pod, is_primarys: bool) {
        pod.state = Version::of(&pod.template, &self.storage);
        let Some(version) = &pod.state else { return };
        let is_broken = version.has(Defect::NeverReady) || (is_primarys && version.has(Defect::NeverReadyAsPrimary));
        if !is_broken && !self.pods.revoked.contains(&version.config) {
            pod.ready_at = Some(self.elapsed() + Duration::from_secs(self.rng.u64(1..=3) * 2));
        }
    }
}

impl WorkloadPods {
    /// The ReplicaSets, or the DaemonSets' ControllerRevisions, that `call` lists. Nothing else is done with those, so
    /// they are not stored.
    pub fn rollout_history(&self, call: &Call) -> Vec<Value> {
        let Call::List { kind, labels, .. } = call else {
            return Vec::new();
        };
        let of_kind = self.templates_by_uid.values().filter(|(kept_in, _)| kept_in == kind);
        let templates = of_kind.flat_map(|(_, templates)| templates);
        let selected = templates.filter(|template| has_labels(template, labels));
        selected.map(|template| history_entry(*kind, template)).collect()
    }

    /// The ControllerRevision that `call` gets, if it is one of the StatefulSet's own.
    pub fn stateful_set_revision(&self, call: &Call) -> Option<Value> {
        let Call::Get(address) = call else { return None };
        let template = self.stateful_set_templates.get(address.name.name.as_str())?;
        (address.kind == Kind::CONTROLLER_REVISION).then(|| history_entry(address.kind, template))
    }

    fn keep_template(&mut self, workload: Kind, uid: &str, template: Template) {
        let kept_in = match workload {
            Kind::DEPLOYMENT => Kind::REPLICA_SET,
            _ => Kind::CONTROLLER_REVISION,
        };
        let (_, templates) = self
            .templates_by_uid
            .entry(uid.to_owned())
            .or_insert((kept_in, Vec::new()));
        if templates.last() == Some(&template) {
            return;
        }
        templates.retain(|earlier| *earlier != template);
        templates.push(template);
        if templates.len() > REVISION_HISTORY_LIMIT + 1 {
            templates.remove(0);
        }
    }
}

fn history_entry(kind: Kind, template: &Value) -> Value {
    let mut template = template.clone();
    if kind == Kind::REPLICA_SET {
        template["metadata"]["labels"]["pod-template-hash"] = json!("5d4f");
        return json!({"spec": {"template": template}});
    }
    template["$patch"] = json!("replace");
    json!({"data": {"spec": {"template": template}}})
}

impl PodSet {
    fn new(kind: Kind) -> Self {
        match kind {
            Kind::DAEMON_SET => Self::DaemonSet(DaemonSet::on(NODES)),
            _ => Self::Deployment(Deployment::default()),
        }
    }

    fn pods(&self) -> Box<dyn Iterator<Item = &Pod> + '_> {
        match self {
            Self::Deployment(deployment) => Box::new(deployment.pods.iter()),
            Self::DaemonSet(daemon_set) => Box::new(daemon_set.pods()),
        }
    }

    fn pods_mut(&mut self) -> Box<dyn Iterator<Item = &mut Pod> + '_> {
        match self {
            Self::Deployment(deployment) => Box::new(deployment.pods.iter_mut()),
            Self::DaemonSet(daemon_set) => Box::new(daemon_set.pods_mut()),
        }
    }

    fn next_change(&self) -> Option<Duration> {
        let next_stop = match self {
            Self::Deployment(_) => None,
            Self::DaemonSet(daemon_set) => daemon_set.next_stop(),
        };
        let starts = self.pods().filter(|pod| !pod.is_ready).filter_map(|pod| pod.ready_at);
        starts.chain(next_stop).min()
    }

    fn sync(&mut self, workload: &Value, template: &Template, now: Duration) {
        let create = |template| Pod::new(template, None, None);
        match self {
            Self::Deployment(deployment) => {
                let spec = deployment::Spec {
                    template,
                    replicas: Counts::of(workload).wanted,
                    is_paused: workload["spec"]["paused"] == true,
                    strategy: strategy_of(workload),
                };
                deployment.sync(spec, now, create);
            }
            Self::DaemonSet(daemon_set) => daemon_set.sync(daemon_set_spec(workload, template), now, create),
        }
    }

    fn status(&self, workload: &Value, generation: &Value) -> Value {
        let template = &template_of(workload);
        match self {
            Self::Deployment(deployment) => deployment.status(template, generation),
            Self::DaemonSet(daemon_set) => {
                let mut status = daemon_set.status(daemon_set_spec(workload, template), generation);
                status[SERVING] = json!(daemon_set.pods().filter(|pod| pod.is_ready).count());
                status
            }
        }
    }
}

fn daemon_set_spec<'a>(workload: &Value, template: &'a Template) -> daemon_set::Spec<'a, Template> {
    daemon_set::Spec {
        template,
        fits_nodes: Counts::of(workload).wanted > 0,
        strategy: strategy_of(workload),
    }
}

fn template_of(workload: &Value) -> Template {
    Arc::new(workload["spec"]["template"].clone())
}

fn uid_of(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}
