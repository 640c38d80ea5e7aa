//! Setup for tests that begin from one of the samples in `config/samples/routers`.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_promises::Side;

use super::Site;
use crate::{
    api::{Kind, kind, text},
    fixtures::{self, App, WEB},
    knative::Knative,
    oracle::Oracle,
    receiver::{Receiver, Reply},
    tools, wait,
};

const GATE: &str = "confirm-promotion";
const CHECK: &str = "rollout";

/// Routers' objects, by resource and name, as in `ingresses/web`.
pub type Routes = BTreeMap<String, Value>;

/// A router's sample with a short interval, whose promotion waits at a gate, and the stand-ins that it needs.
pub struct RouterSample {
    /// The user's objects.
    pub objects: Vec<Value>,
    /// The Canary.
    pub canary: Value,
    /// The host that it serves, which is this site's own.
    pub host: String,
    /// The server that its hooks call.
    pub receiver: Receiver,
    oracle: Oracle,
    knative: Option<Knative>,
}

impl RouterSample {
    /// Merges `spec` into the Canary's.
    pub fn with(mut self, spec: Value) -> Self {
        fixtures::merge(&mut self.canary["spec"], spec);
        self
    }

    /// Sets the answer of the promotion gate. With `No`, a release waits at its last step.
    pub fn gate(&self, reply: Reply) {
        self.receiver.set(GATE, reply);
    }

    /// Fails its checks from now on.
    pub fn fail_checks(&self) {
        self.oracle.fail_checks();
        self.receiver.set(CHECK, Reply::No);
    }
}

impl Site {
    /// Reads the sample `name`.
    pub async fn sample(&self, name: &str) -> Result<RouterSample> {
        let host = format!("shop.{}.localhost", self.name);
        let yaml = fs::read_to_string(tools::repo(&format!("config/samples/routers/{name}.yaml")))?;
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml.replace("web.example.com", &host))?;
        let canary = objects.pop().context("no Canary")?;
        let (oracle, receiver) = (Oracle::start(&self.cluster.http).await?, Receiver::start().await?);
        receiver.set(GATE, Reply::No);
        let mut analysis = json!({"interval": "1s", "threshold": 1, "webhooks": receiver.hooks(&[GATE, CHECK])});
        analysis["iterations"] = json!(canary["spec"]["analysis"].get("iterations").map(|_| 2));
        let spec = json!({"metricsServer": oracle.url, "analysis": analysis});
        let knative = (canary["spec"]["provider"] == "knative").then(|| Knative::start(&self.api));
        Ok(RouterSample {
            objects,
            canary,
            host,
            oracle,
            receiver,
            knative,
        }
        .with(spec))
    }

    /// Starts the operator, and applies `sample`. Unless the app has been deployed, it gets one pod and no traffic.
    pub async fn start_with_sample(&mut self, sample: &RouterSample) -> Result<()> {
        self.operator.start().await?;
        self.apply_sample(sample).await
    }

    /// The same, without starting the operator.
    pub async fn apply_sample(&mut self, sample: &RouterSample) -> Result<()> {
        if sample.knative.is_none() && self.api.get(kind::DEPLOYMENT, WEB).await?.is_null() {
            let mut deployment = fixtures::deployment(&App::version("v1"), self.strategy)?;
            deployment["spec"]["replicas"] = 1.into();
            self.api.apply(&deployment).await?;
        }
        for object in &sample.objects {
            self.api.apply(object).await?;
        }
        self.apply(&sample.canary).await.map(drop)
    }

    /// The same, and waits for `Initialized`.
    pub async fn initialized_from(&mut self, sample: &RouterSample) -> Result<()> {
        self.start_with_sample(sample).await?;
        self.phase("Initialized").await.map(drop)
    }

    /// Gives the target of `sample` this image.
    pub async fn release_image(&mut self, sample: &RouterSample, image: &str) -> Result<()> {
        let kind = if sample.knative.is_some() {
            kind::KNATIVE_SERVICE
        } else {
            kind::DEPLOYMENT
        };
        let mut template = self.api.get(kind, WEB).await?["spec"]["template"].take();
        template["spec"]["containers"][0]["image"] = image.into();
        let target = self
            .api
            .patch(kind, WEB, json!({"spec": {"template": template}}))
            .await?;
        self.cursor = crate::api::resource_version(&target).context("no resourceVersion")?;
        Ok(())
    }

    /// Makes the Gateway that the samples name, for Traefik to serve. With a `hostname`, it admits no other.
    pub async fn open_gateway(&self, hostname: Option<&str>) -> Result<()> {
        let from_here = json!({"namespaces": {"from": "Same"}});
        let mut listener = json!({"name": "web", "port": 80, "protocol": "HTTP", "allowedRoutes": from_here});
        fixtures::merge(&mut listener, json!({"hostname": hostname}));
        let (Kind(api_version, kind), spec) = (
            kind::GATEWAY,
            json!({"gatewayClassName": "traefik", "listeners": [listener]}),
        );
        let gateway = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "public"}, "spec": spec});
        self.api.apply(&gateway).await.map(drop)
    }

    /// Every router's objects, as their last writes left them.
    pub fn routes(&self) -> Result<Routes> {
        let writes = self
            .cluster
            .audit
            .writes(&self.name)?
            .into_iter()
            .filter(|write| write.is_to_route());
        let mut routes: Routes = writes
            .map(|it| (format!("{}/{}", it.resource, it.name), it.object.clone()))
            .collect();
        routes.retain(|_, object| !object.is_null());
        Ok(routes)
    }

    /// The candidate's share of traffic each time that it changed, from the first time that it had none.
    pub fn candidate_shares(&self) -> Result<Vec<u8>> {
        let timeline = self.timeline()?;
        let shares = timeline
            .moments
            .iter()
            .map(|it| &it.state)
            .skip_while(|it| !it.has_traffic(Side::Stable));
        let mut shares: Vec<_> = shares
            .map(|it| it.share(Side::Candidate))
            .skip_while(|share| *share > 0)
            .collect();
        shares.dedup();
        Ok(shares)
    }

    /// Restarts the operator, which loses all that it has learnt of the server's defaults, and fails if it then writes.
    ///
    /// It annotates each of `routes` to cause a reconciliation. The operator must leave that annotation alone.
    pub async fn a_restart_writes_nothing(&mut self, routes: &Routes) -> Result<()> {
        self.operator.terminate().await?;
        let before = self.operator_calls()?.len();
        self.operator.start().await?;
        for round in 0..2 {
            for object in routes.values() {
                let reconciles = self.operator.reconciliation_count().await?;
                let note = json!({"metadata": {"annotations": {"example.com/note": format!("{before}.{round}")}}});
                self.api
                    .patch(Kind::of(object), text(&object["metadata"]["name"]), note)
                    .await?;
                wait::until("the operator to look", async || {
                    Ok(self.operator.reconciliation_count().await? > reconciles)
                })
                .await?;
            }
        }
        let calls = self.operator_calls()?;
        // At a gate the checks go on, and each round may be recorded.
        let is_at_gate = self.api.get(kind::CANARY, WEB).await?["status"]["phase"] == "WaitingPromotion";
        let is_expected = |resource: &str| resource == "events" || (resource == "canaries" && is_at_gate);
        let write = calls
            .iter()
            .skip(before)
            .find(|call| call.is_write() && !is_expected(&call.resource));
        ensure!(write.is_none(), "a restart wrote {write:?}");
        Ok(())
    }
}
