//! The life of one pod. Only its first container is run.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    core::Request,
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Node, PodFault,
    app::{Server, Settings},
    status::{self, State},
};
use crate::config;

/// How often a pod looks for config that is missing.
const CONFIG_RETRY: Duration = Duration::from_millis(500);

/// How often a call is repeated while the API server is away.
const CALL_RETRY: Duration = Duration::from_millis(250);

pub async fn run(node: Node, address: Ipv4Addr, changes: watch::Receiver<Pod>) {
    let name = changes.borrow().name_any();
    let life = async { RunningPod::new(node, address, changes)?.run_until_deleted().await };
    if let Err(error) = life.await {
        // A pod may be deleted at any moment, even before it is bound.
        let gone = matches!(
            error.downcast_ref(),
            Some(kube::Error::Api(status)) if status.code == 404 || status.code == 409
        );
        if !gone {
            eprintln!("node: pod {name}: {error:#}");
        }
    }
}

/// Repeats a call until the API server answers it, since a kubelet's pods outlive an outage.
async fn retry<T, F: Future<Output = kube::Result<T>>>(call: impl Fn() -> F) -> kube::Result<T> {
    loop {
        match call().await {
            Err(kube::Error::Api(status)) if status.code >= 500 || status.code == 429 => {}
            Err(kube::Error::Service(_) | kube::Error::HyperError(_)) => {}
            answer => return answer,
        }
        sleep(CALL_RETRY).await;
    }
}

struct RunningPod {
    node: Node,
    address: Ipv4Addr,
    changes: watch::Receiver<Pod>,
    api: Api<Pod>,
    namespace: String,
    name: String,
    container: Container,
    settings: Option<Settings>,
    server: Option<Server>,
    reported: Option<State>,
}

impl RunningPod {
    fn new(node: Node, address: Ipv4Addr, changes: watch::Receiver<Pod>) -> Result<Self> {
        let pod = changes.borrow().clone();
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let container = pod.spec.and_then(|spec| spec.containers.into_iter().next());
        let container = container.context("it has no container")?;
        Ok(Self {
            api: Api::namespaced(node.client.clone(), &namespace),
            settings: Settings::of(&container),
            server: None,
            reported: None,
            node,
            address,
            changes,
            namespace,
            name,
            container,
        })
    }

    async fn run_until_deleted(mut self) -> Result<()> {
        self.bind().await?;
        let started = Instant::now() + self.settings.as_ref().map_or(Duration::ZERO, |s| s.startup);
        let mut faults = self.node.faults.changes();
        while self.changes.borrow_and_update().metadata.deletion_timestamp.is_none() {
            self.read_config().await?;
            let state = self.state(started);
            self.enter(state).await?;
            tokio::select! {
                changed = self.changes.changed() => if changed.is_err() { return Ok(()) },
                _ = faults.changed() => {}
                () = sleep_until(started), if state == State::Starting => {}
                () = sleep(CONFIG_RETRY), if state == State::ConfigMissing => {}
            }
        }
        self.terminate().await
    }

    async fn bind(&self) -> Result<()> {
        if self
            .changes
            .borrow()
            .spec
            .as_ref()
            .is_some_and(|spec| spec.node_name.is_some())
        {
            return Ok(());
        }
        let binding = json!({"metadata": {"name": self.name}, "target": {"name": super::NAME}});
        let (params, body) = (PostParams::default(), binding.to_string().into_bytes());
        let pods = Request::new(self.api.resource_url());
        let request = pods.create_subresource("binding", &self.name, &params, body)?;
        retry(|| self.node.client.request_text(request.clone())).await?;
        Ok(())
    }

    async fn read_config(&mut self) -> Result<()> {
        if let Some(settings) = self.settings.as_mut().filter(|settings| settings.config.is_none()) {
            let api = crate::api::Api::new(self.node.client.clone()).within(&self.namespace);
            let spec = json!(self.changes.borrow().spec);
            settings.config = config::read(&api, &spec).await?;
        }
        Ok(())
    }

    fn state(&self, started: Instant) -> State {
        let Some(settings) = &self.settings else {
            return State::ImagePullBackOff;
        };
        match self.node.faults.of(
            &self.changes.borrow(),
            &settings.version,
            settings.config.as_deref().unwrap_or_default(),
        ) {
            _ if settings.config.is_none() => State::ConfigMissing,
            _ if settings.out_of_memory => State::OomKilled,
            Some(PodFault::Killed) => State::Killed,
            _ if Instant::now() < started => State::Starting,
            Some(PodFault::Unready) => State::Unready,
            None => settings.exit_code.map_or(State::Ready, State::Exited),
        }
    }

    /// Starts or stops the app as `state` demands, and only then reports it.
    async fn enter(&mut self, state: State) -> Result<()> {
        if !matches!(state, State::Ready | State::Unready) {
            self.server = None;
        } else if let (None, Some(settings)) = (&self.server, self.settings.clone()) {
            let histogram = self.node.metrics.register(&self.namespace, &self.name);
            let server = Server::start(settings, self.address, self.name.clone(), histogram);
            self.server = Some(server.await?);
        }
        if self.reported.replace(state) != Some(state) {
            let mut patch = status::patch(state, &self.container, self.address);
            if let Some(values) = self.settings.as_ref().and_then(|settings| settings.config.as_ref()) {
                patch["metadata"] = json!({"annotations": {config::ANNOTATION: values}});
            }
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            retry(|| self.api.patch_status(&self.name, &params, &patch)).await?;
        }
        Ok(())
    }

    async fn terminate(mut self) -> Result<()> {
        if self.server.is_some() {
            self.enter(State::Unready).await?;
            let pre_stop = self.container.lifecycle.and_then(|hooks| hooks.pre_stop?.sleep);
            sleep(Duration::from_secs(pre_stop.map_or(0, |it| it.seconds.unsigned_abs()))).await;
        }
        if let Some(server) = self.server {
            server.stop().await?;
        }
        let at_once = DeleteParams::default().grace_period(0);
        retry(|| self.api.delete(&self.name, &at_once)).await?;
        Ok(())
    }
}
