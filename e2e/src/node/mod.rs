//! The stand-in for a scheduler and a kubelet: it binds every pod, runs the demo app on the pod's
//! address, reports its status, and stops it on deletion.

mod app;
mod faults;
mod grpc;
mod metrics;
mod pod;
mod status;

use std::{collections::HashMap, net::Ipv4Addr, pin::pin, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt, api::PostParams, core::Request, runtime::watcher};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

pub use self::{
    app::{POD_HEADER, PORT_HEADER, VERSION_HEADER},
    faults::{ActiveFault, PodFault},
};
use self::{faults::Faults, metrics::Registry};
use crate::api::Api;

const NAME: &str = "stand-in";
/// With these a DaemonSet has as many pods as the sample Deployment. All other pods go to `NAME`.
const OTHER_NAMES: [&str; 3] = ["stand-in-2", "stand-in-3", "stand-in-4"];
const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The pause before a failed watch is retried. It has no backoff, so that the node is back as soon as a restarted API
/// server is.
const WATCH_RETRY: Duration = Duration::from_secs(1);

/// Stands in for all of the cluster's nodes.
#[derive(Clone)]
pub struct Node {
    client: Client,
    faults: Faults,
    metrics: Registry,
}

impl Node {
    /// When pods of `namespace` that are not a primary's have answered requests, to a tenth of a second.
    pub fn candidate_answer_times(&self, namespace: &str) -> Vec<jiff::Timestamp> {
        self.metrics.candidate_answer_times(namespace)
    }

    pub(crate) async fn start(client: Client) -> Result<Self> {
        // Pods on a node that does not exist are left out of EndpointSlices.
        for name in OTHER_NAMES.into_iter().chain([NAME]) {
            let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
            Api::new(client.clone()).apply(&object).await?;
        }
        let node = Self {
            client,
            faults: Faults::default(),
            metrics: Registry::serve().await?,
        };
        tokio::spawn(node.clone().run_pods());
        Ok(node)
    }

    /// Injects a fault into present and future pods with the label `app`: all, or those of one version or with one value
    /// of config, such as `token=1`, until the returned value is dropped.
    pub fn inject_fault(&self, namespace: &str, app: &str, version: Option<&str>, pod_fault: PodFault) -> ActiveFault {
        self.faults.add(namespace, app, version, pod_fault)
    }

    /// Gives each pod a task, which gets the pod's changes through a channel that closes when the pod is gone.
    async fn run_pods(self) {
        let all = kube::Api::<Pod>::all(self.client.clone());
        let mut events = pin!(watcher(all, watcher::Config::default()));
        let mut tasks: HashMap<Option<String>, watch::Sender<Pod>> = HashMap::new();
        let mut relisted = Vec::new();
        let mut address = ADDRESS.to_bits();
        while let Some(event) = events.next().await {
            let pod = match event {
                Ok(watcher::Event::Apply(pod)) => pod,
                Ok(watcher::Event::InitApply(pod)) => {
                    relisted.push(pod.uid());
                    pod
                }
                Ok(watcher::Event::InitDone) => {
                    tasks.retain(|uid, _| relisted.contains(uid));
                    continue;
                }
                Ok(watcher::Event::Init) => {
                    relisted.clear();
                    continue;
                }
                Ok(watcher::Event::Delete(pod)) => {
                    tasks.remove(&pod.uid());
                    continue;
                }
                Err(error) => {
                    eprintln!("node: watching pods: {error}");
                    sleep(WATCH_RETRY).await;
                    continue;
                }
            };
            if let Some(task) = tasks.get(&pod.uid()) {
                task.send_replace(pod);
            } else if let Some(node) = awaited_node(&pod) {
                // It gets its task when the binding comes back through the watch.
                tokio::spawn(bind(self.client.clone(), pod, node));
            } else {
                address += 1;
                let uid = pod.uid();
                let (sender, changes) = watch::channel(pod);
                tasks.insert(uid, sender);
                tokio::spawn(pod::run(self.clone(), Ipv4Addr::from_bits(address), changes));
            }
        }
    }
}

/// The node that an unbound pod of a DaemonSet is meant for.
fn awaited_node(pod: &Pod) -> Option<String> {
    let affinity = pod
        .spec
        .as_ref()
        .filter(|spec| spec.node_name.is_none())?
        .affinity
        .as_ref()?;
    let required = affinity
        .node_affinity
        .as_ref()?
        .required_during_scheduling_ignored_during_execution
        .as_ref()?;
    required
        .node_selector_terms
        .first()?
        .match_fields
        .as_ref()?
        .first()?
        .values
        .as_ref()?
        .first()
        .cloned()
}

async fn bind(client: Client, pod: Pod, node: String) -> Result<String> {
    let name = pod.name_any();
    let binding = json!({"metadata": {"name": name}, "target": {"name": node}}).to_string();
    let pods = Request::new(format!(
        "/api/v1/namespaces/{}/pods",
        pod.namespace().unwrap_or_default()
    ));
    Ok(client
        .request_text(pods.create_subresource("binding", &name, &PostParams::default(), binding.into())?)
        .await?)
}
