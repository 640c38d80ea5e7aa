//! A *site* is one namespace with its own operator, app and traffic, in which one test runs.

mod deny_policy;
mod history;
mod neighbours;
mod outcome;
mod routing;
mod scenarios;
mod verify;

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use self::{
    deny_policy::DenyPolicy,
    history::Status,
    outcome::ObservedFields,
    routing::{RouterSample, Routes},
};
use crate::{
    Cluster,
    api::{Api, Kind, kind, resource_version, text},
    fixtures::{self, App, Strategy, WEB},
    node::{ActiveFault, PodFault},
    operator::Operator,
    traffic::{RATE, Traffic},
    wait,
};

/// A namespace, and all that runs for it.
pub struct Site {
    /// The cluster that it is in.
    pub cluster: Arc<Cluster>,
    /// The namespace.
    pub name: String,
    /// Access to it.
    pub api: Api,
    /// Its operator, which is not started yet when the site opens.
    pub operator: Operator,
    /// The Deployment's strategy. Set it before deploying.
    pub strategy: Strategy,
    /// Users' requests, none of which may be dropped: to the main Service, then to the route.
    pub traffic: Vec<Traffic>,
    /// Waits for a status ignore those up to this `resourceVersion`.
    cursor: u64,
}

impl Site {
    /// Makes the namespace `name`.
    pub async fn open(cluster: &Arc<Cluster>, name: &str) -> Result<Self> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        cluster.api.apply(&namespace).await?;
        Ok(Self {
            cluster: cluster.clone(),
            name: name.into(),
            api: cluster.api.within(name),
            operator: Operator::new(cluster, name),
            strategy: Strategy::default(),
            traffic: Vec::new(),
            cursor: 0,
        })
    }

    /// The usual setup: an operator, and v1 initialized under traffic. `spec` is merged into the
    /// sample Canary's.
    pub async fn initialized(&mut self, spec: Value) -> Result<Status> {
        self.operator.start().await?;
        self.deploy(&App::version("v1")).await?;
        self.apply(&fixtures::canary(spec)?).await?;
        self.finish_initialization().await
    }

    /// Runs `app` with no Canary, and sends traffic to its Service.
    pub async fn deploy(&mut self, app: &App) -> Result<()> {
        self.apply(&fixtures::deployment(app, self.strategy)?).await?;
        self.api.apply(&fixtures::service()?).await?;
        let host = self.expose("direct", json!({"name": WEB, "port": 80})).await?;
        self.until("the app's pods", |state| state.candidate.ready == 4).await?;
        self.traffic
            .push(Traffic::once_served(&self.cluster.http, &host).await?);
        Ok(())
    }

    /// Waits for `Initialized`, and sends traffic to the route as soon as there is one.
    pub async fn finish_initialization(&mut self) -> Result<Status> {
        if self.api.get(kind::CANARY, WEB).await?["spec"]["provider"] != "kubernetes" {
            let host = self.expose(WEB, json!({"kind": "TraefikService", "name": WEB})).await?;
            self.traffic
                .push(Traffic::once_served(&self.cluster.http, &host).await?);
        }
        self.phase("Initialized").await
    }

    /// Sends a load tester's requests straight to the candidate, whether or not it has pods.
    pub async fn preview(&self) -> Result<Traffic> {
        // Traefik names its series after the IngressRoute, and the built-in queries go by that name.
        let host = self
            .expose("web-canary", json!({"name": "web-canary", "port": 80}))
            .await?;
        Ok(Traffic::start(&self.cluster.http, &host))
    }

    /// Routes a host of its own to `backend`, and returns that host.
    pub async fn expose(&self, name: &str, backend: Value) -> Result<String> {
        let host = format!("{name}.{}.localhost", self.name);
        self.api.apply(&fixtures::ingress_route(name, &host, backend)?).await?;
        Ok(host)
    }

    /// Applies `object`. Later waits for a status see only what follows.
    pub async fn apply(&mut self, object: &Value) -> Result<Value> {
        let applied = self.api.apply(object).await?;
        self.cursor = resource_version(&applied).context("no resourceVersion")?;
        Ok(applied)
    }

    /// Changes only the target's pod template, and returns the target. Later waits for a status
    /// see only what follows.
    pub async fn release(&mut self, app: &App) -> Result<Value> {
        let deployment = fixtures::deployment(app, self.strategy)?;
        self.patch(
            kind::DEPLOYMENT,
            json!({"spec": {"template": deployment["spec"]["template"]}}),
        )
        .await
    }

    /// Patches the sample's object of this kind. Later waits for a status see only what follows.
    pub async fn patch(&mut self, kind: Kind<'_>, patch: Value) -> Result<Value> {
        let patched = self.api.patch(kind, WEB, patch).await?;
        self.cursor = resource_version(&patched).context("no resourceVersion")?;
        Ok(patched)
    }

    /// Injects a fault into the pods of the Deployment `name` that run `version`, until the result is dropped.
    pub fn inject_fault(&self, name: &str, version: &str, pod_fault: PodFault) -> ActiveFault {
        self.cluster
            .node
            .inject_fault(&self.name, name, Some(version), pod_fault)
    }

    /// The traffic that the Canary splits.
    pub fn user_traffic(&self) -> Result<&Traffic> {
        self.traffic.last().context("no traffic is flowing")
    }

    /// Serves this many seconds' worth of requests: time in which something must not happen.
    pub async fn serve_for(&self, seconds: usize) -> Result<()> {
        self.user_traffic()?.next(seconds * RATE).await.map(drop)
    }

    /// Waits for the state between releases, with `version` on the primary and answering everyone.
    pub async fn rests_on(&self, version: &str) -> Result<()> {
        self.until("4 primary pods with all traffic, and no others", |state| {
            let (stable, candidate) = (&state.stable, &state.candidate);
            (stable.wanted, stable.ready, candidate.wanted, candidate.ready) == (4, 4, 0, 0)
                && !state.has_traffic(serin_promises::Side::Candidate)
        })
        .await?;
        wait::until(&format!("only the primary's {version} to answer"), async || {
            let batch = self.user_traffic()?.next(RATE / 2).await?;
            let mut answers = batch.iter().map(|sent| sent.outcome.as_ref());
            Ok(answers.all(|it| it.is_ok_and(|it| it.from_primary && it.version == version)))
        })
        .await?;
        let target = self.api.get(kind::DEPLOYMENT, WEB).await?;
        anyhow::ensure!(target["spec"]["paused"] != true, "the target was left paused");
        Ok(())
    }

    /// Stops the operator and the traffic, and removes what would burden other sites.
    pub async fn close(mut self) -> Result<()> {
        self.traffic.clear();
        self.operator.end().await?;
        self.operator.uninstall().await?;
        for kind in [kind::CANARY, kind::ROLLOUT] {
            self.remove_all(kind).await?;
        }
        // No operator is left to delete what they made.
        let served = [
            kind::INGRESS_ROUTE,
            kind::INGRESS,
            kind::GATEWAY,
            kind::HTTP_ROUTE,
            kind::ROUTE,
            kind::SERVICE,
        ];
        let workloads = [kind::DAEMON_SET, kind::DEPLOYMENT, kind::STATEFUL_SET];
        for kind in served.into_iter().chain([kind::HPA, kind::FREEZE]).chain(workloads) {
            self.api.delete_all(kind).await?;
        }
        Ok(())
    }

    /// Deletes every object of `kind`, and then removes its finalizers. In the other order, another site's operator
    /// could put one back, and the object would hold up a later deletion of its CRD.
    async fn remove_all(&self, kind: Kind<'_>) -> Result<()> {
        self.api.delete_all(kind).await?;
        for object in self.api.list(kind, "").await? {
            let name = text(&object["metadata"]["name"]);
            let patched = self
                .api
                .patch(kind, name, json!({"metadata": {"finalizers": null}}))
                .await;
            anyhow::ensure!(
                self.api.get(kind, name).await?.is_null(),
                "{} {name} stays: {patched:?}",
                kind.1
            );
        }
        Ok(())
    }
}
