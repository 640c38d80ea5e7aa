//! The StatefulSet controller, and the nodes that run its pods.
//!
//! Its pods are objects, since the operator lists and deletes them. A revision is named after its image.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use serin_api::Kind;
use serin_models::stateful_set::{Action, Pod, StatefulSet};
use serin_promises::{PodState, StatefulSetState};
use serin_runtime::Call;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    objects::{WEB, address_of, count, deletion, text},
    storage::Storage,
};
use crate::{
    scenario::{Defect, Version},
    world::{SharedWorld, World, Writer},
};

const REVISION: &str = "controller-revision-hash";

/// More than any user here asks for.
const MAX_PODS: u32 = 8;

/// When each pod, by its uid and whether it is stopping, will have started or stopped.
type Timers = BTreeMap<(String, bool), Instant>;

pub(super) async fn control(world: SharedWorld) {
    let mut changes = world.lock().subscribe(&[Kind::STATEFUL_SET, Kind::POD]);
    let mut timers = Timers::new();
    loop {
        world.lock().sync_stateful_set();
        let next = world.lock().run_pods(&mut timers);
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

fn pod_name(ordinal: u32) -> String {
    format!("{WEB}-{ordinal}")
}

fn is_stopping(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True" && !is_stopping(pod)
}

fn revision(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"][REVISION])
}

fn version(revision: &str) -> Version {
    Version {
        image: revision.to_owned(),
        ..Version::default()
    }
}

/// The current revision and the newest.
fn revisions(set: &Value) -> [String; 2] {
    let latest = Version::image_of(&set["spec"]["template"]).image;
    [
        set["status"]["currentRevision"]
            .as_str()
            .map_or(latest.clone(), str::to_owned),
        latest,
    ]
}

fn partition_of(set: &Value) -> u32 {
    count(&set["spec"]["updateStrategy"]["rollingUpdate"]["partition"])
}

impl Storage {
    pub fn stateful_set(&self) -> Option<&Value> {
        self.get(Kind::STATEFUL_SET, WEB).map(|set| &**set)
    }

    fn pod(&self, set: &Value, ordinal: u32) -> Option<&Value> {
        let pod = self.get(Kind::POD, &pod_name(ordinal)).map(|pod| &**pod);
        pod.filter(|pod| pod["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"])
    }

    fn model_of<'a>(&'a self, set: &Value, [current, latest]: &'a [String; 2]) -> StatefulSet<'a> {
        let model_of = |pod| Pod {
            revision: revision(pod),
            is_ready: pod["status"]["conditions"][0]["status"] == "True",
            is_stopping: is_stopping(pod),
        };
        StatefulSet {
            replicas: count(&set["spec"]["replicas"]),
            partition: partition_of(set),
            is_ordered: set["spec"]["podManagementPolicy"] != "Parallel",
            current,
            latest,
            pods: (0..MAX_PODS)
                .map(|ordinal| self.pod(set, ordinal).map(model_of))
                .collect(),
        }
    }

    fn call_for(&self, action: Action, set: &Value) -> Option<Call> {
        match action {
            Action::Delete(ordinal) => Some(deletion(Kind::POD, self.pod(set, ordinal)?)),
            // A pod of an earlier StatefulSet still has the name.
            Action::Create(ordinal, _) if self.get(Kind::POD, &pod_name(ordinal)).is_some() => None,
            Action::Create(ordinal, revision) => {
                let metadata = json!({
                    "labels": {"app": WEB, REVISION: revision},
                    "ownerReferences": [{"uid": set["metadata"]["uid"]}],
                    "finalizers": ["node"],
                });
                let address = address_of(Kind::POD, &pod_name(ordinal));
                Some(Call::Create(address, json!({"metadata": metadata})))
            }
        }
    }

    pub fn stateful_set_state(&self, at: Duration) -> Option<StatefulSetState<Version>> {
        let set = self.stateful_set()?;
        let pod_state = |pod: &Value| PodState {
            version: version(revision(pod)),
            is_ready: is_ready(pod),
        };
        let pods = (0..count(&set["spec"]["replicas"]))
            .map(|it| self.pod(set, it).filter(|pod| !is_stopping(pod)).map(pod_state));
        let [current, latest] = revisions(set).map(|revision| version(&revision));
        Some(StatefulSetState {
            at,
            latest,
            current,
            partition: partition_of(set) as usize,
            pods: pods.collect(),
        })
    }
}

impl World {
    /// Deletes the pod at `index`, modulo the replicas, as the loss of a node does.
    pub fn evict_stateful_set_pod(&mut self, index: usize) {
        let Some(set) = self.storage.stateful_set() else { return };
        let pod = self
            .storage
            .pod(set, index as u32 % count(&set["spec"]["replicas"]).max(1));
        if let Some(call) = pod.map(|pod| deletion(Kind::POD, pod)) {
            self.call_or_panic(Writer::User, call);
        }
    }

    fn sync_stateful_set(&mut self) {
        let Some(set) = self.storage.stateful_set().cloned() else {
            return self.pods.stateful_set_templates.clear();
        };
        let revisions = revisions(&set);
        let [_, latest] = &revisions;
        self.pods
            .stateful_set_templates
            .insert(latest.clone(), set["spec"]["template"].clone());
        let actions = self.storage.model_of(&set, &revisions).actions();
        let calls = Vec::from_iter(actions.into_iter().filter_map(|it| self.storage.call_for(it, &set)));
        for call in calls {
            self.call_or_panic(Writer::Controller, call);
        }
        let status = self
            .storage
            .model_of(&set, &revisions)
            .status(&set["metadata"]["generation"]);
        self.call_or_panic(
            Writer::Controller,
            Call::PutStatus(address_of(Kind::STATEFUL_SET, WEB), json!({"status": status})),
        );
    }

    /// Starts and stops the pods whose timers have expired, and returns when the next timer will.
    fn run_pods(&mut self, timers: &mut Timers) -> Option<Instant> {
        let pods = Vec::from_iter(
            self.storage
                .of_kind(Kind::POD)
                .map(|(name, pod)| (address_of(Kind::POD, name), pod.clone())),
        );
        let mut pending = Timers::new();
        for (address, pod) in pods {
            if !is_stopping(&pod) && (is_ready(&pod) || version(revision(&pod)).has(Defect::NeverReady)) {
                continue;
            }
            let key = (text(&pod["metadata"]["uid"]).to_owned(), is_stopping(&pod));
            let due = timers
                .remove(&key)
                .unwrap_or_else(|| Instant::now() + Duration::from_secs(self.rng.u64(1..=4)));
            if due > Instant::now() {
                pending.insert(key, due);
            } else if is_stopping(&pod) {
                self.call_or_panic(
                    Writer::Controller,
                    Call::Patch(address, json!({"metadata": {"finalizers": []}})),
                );
            } else {
                let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
                self.call_or_panic(Writer::Controller, Call::PutStatus(address, json!({"status": status})));
            }
        }
        *timers = pending;
        timers.values().min().copied()
    }
}
