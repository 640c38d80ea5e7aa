//! A promotion, a rollback and a deletion to inject faults into, and how each ends with no fault.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use serin_e2e::{
    Site,
    api::{kind, text},
    audit::Call,
    config::config_map,
    fixtures::{self, App, Strategy, WEB},
    receiver::Receiver,
    relay::Relay,
    site::ObservedFields,
    wait,
};
use tokio::sync::OnceCell;

/// The weight of the first of the two steps.
pub const FIRST_STEP: u8 = 30;

/// An operator that has made no call for this long has no more tidying up to do.
const IDLE_TIME: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    Promotion,
    Rollback,
    Deletion,
}

/// What the Canary's checks call.
pub struct Backends {
    pub hooks: Receiver,
    pub prometheus: Relay,
}

/// How a scenario ended with no fault.
pub struct FaultFreeResult {
    observed: ObservedFields,
    pub kinds_of_write: BTreeSet<String>,
}

impl Scenario {
    /// Starts the operator, and leaves v1 at rest under traffic.
    pub async fn prepare(self, site: &mut Site) -> Result<Backends> {
        let backends = Backends {
            hooks: Receiver::start().await?,
            prometheus: Relay::start().await?,
        };
        let mut hooks = backends.hooks.hooks(&["rollout", "confirm-promotion", "post-rollout"]);
        hooks[0]["timeout"] = "5s".into();
        // A promotion has to outlast the checks that an outage fails.
        let threshold = if matches!(self, Self::Rollback) { 2 } else { 20 };
        // Such pods stop at once, and operators that keep restarting can leave Traefik seconds behind.
        let drain = if site.strategy == Strategy::Recreate {
            "3s"
        } else {
            "1s"
        };
        let canary = fixtures::canary(json!({
            "metricsServer": backends.prometheus.url,
            "analysis": {"stepWeight": FIRST_STEP, "threshold": threshold, "webhooks": hooks, "drain": drain},
        }))?;
        for version in ["v1", "v2"] {
            site.api.apply(&config_map(&settings(version), "mode", version)).await?;
        }
        site.operator.start().await?;
        site.deploy(&app("v1")).await?;
        site.apply(&canary).await?;
        site.finish_initialization().await?;
        site.rests_on("v1").await?;
        Ok(backends)
    }

    /// Makes the change that starts the scenario.
    pub async fn begin(self, site: &mut Site) -> Result<()> {
        match self {
            Self::Promotion => site.release(&app("v2")).await.map(drop),
            Self::Rollback => site.release(&app("v2").errors(50)).await.map(drop),
            Self::Deletion => site.api.delete(kind::CANARY, WEB).await,
        }
    }

    /// Whether the Canary has its verdict or is gone, the spare pods have stopped, and the operator is quiet.
    pub async fn is_over(self, site: &Site) -> Result<bool> {
        let canary = site.api.get(kind::CANARY, WEB).await?;
        let is_decided = match self {
            Self::Promotion | Self::Rollback => matches!(text(&canary["status"]["phase"]), "Succeeded" | "Failed"),
            Self::Deletion => canary.is_null(),
        };
        Ok(is_decided
            && site
                .operator_calls()?
                .last()
                .is_some_and(|call| Timestamp::now().duration_since(call.at) > IDLE_TIME)
            && site
                .sample_app_objects(kind::POD)
                .await?
                .iter()
                .all(|pod| pod["metadata"]["deletionTimestamp"].is_null()))
    }

    /// Runs the scenario at a site of its own, unless an earlier test has done so for the same strategy.
    ///
    /// The future borrows nothing from `site`, so that the two can be prepared side by side.
    pub fn without_faults(self, site: &Site) -> impl Future<Output = Result<&'static FaultFreeResult>> + use<> {
        static RESULTS: [[OnceCell<FaultFreeResult>; 2]; 3] = [const { [const { OnceCell::const_new() }; 2] }; 3];
        let (cluster, name, strategy) = (
            site.cluster.clone(),
            format!("{}-undisturbed", site.name),
            site.strategy,
        );
        let result = &RESULTS[self as usize][usize::from(strategy == Strategy::Recreate)];
        result.get_or_try_init(move || async move {
            let mut site = Site::open(&cluster, &name).await?;
            site.strategy = strategy;
            let without_faults = self.run_without_faults(&mut site).await;
            let failure_report = if without_faults.is_err() {
                site.failure_report().await?
            } else {
                String::new()
            };
            site.close().await?;
            without_faults.map_err(|error| anyhow::anyhow!("with no fault: {error:#}\n{failure_report}"))
        })
    }

    async fn run_without_faults(self, site: &mut Site) -> Result<FaultFreeResult> {
        let _backends = self.prepare(site).await?;
        let began = Timestamp::now();
        self.begin(site).await?;
        match self {
            Self::Promotion => site.ends_in("Succeeded").await?,
            Self::Rollback => site.ends_in("Failed").await?,
            Self::Deletion => site.phase("Terminating").await?,
        };
        wait::until("the scenario to end", async || self.is_over(site).await).await?;
        site.verify().await?;
        Ok(FaultFreeResult {
            observed: site.observed_fields().await?,
            kinds_of_write: kinds_of_write(&writes(site, began)?),
        })
    }

    /// Waits for the end, fails unless it is the same as with no fault, and prints `figures` and the counts of sent and
    /// dropped requests.
    pub async fn ends_as_without_faults(self, site: &mut Site, figures: &str) -> Result<()> {
        wait::until("the scenario to end", async || self.is_over(site).await).await?;
        let expected = &self.without_faults(site).await?.observed;
        let mut differences = Vec::new();
        // Polled, because the garbage collector may not have finished.
        let is_same = async || {
            differences = site.observed_fields().await?.differences(expected);
            Ok(differences.is_empty())
        };
        wait::until("the undisturbed outcome", is_same)
            .await
            .with_context(|| differences.join("\n"))?;
        site.verify().await?;

        let requests: usize = site.traffic.iter().map(|stream| stream.requests().len()).sum();
        let dropped: usize = site.traffic.iter().map(|stream| stream.dropped().len()).sum();
        ensure!(requests > 0, "there was no traffic");
        println!(
            "{self:?}, {:?}: {figures}; {requests} requests, {dropped} dropped",
            site.strategy
        );
        Ok(())
    }
}

fn settings(version: &str) -> String {
    format!("{WEB}-settings-{version}")
}

fn app(version: &str) -> App {
    App::version(version).config_map(&settings(version))
}

/// The operator's writes that the API server accepted, Events aside.
pub fn writes(site: &Site, since: Timestamp) -> Result<Vec<Arc<Call>>> {
    let mut calls = site.operator_calls()?;
    calls.retain(|call| call.at > since && call.is_write() && call.code < 300 && call.resource != "events");
    Ok(calls)
}

/// Tells writes apart by verb and object, and a Canary's also by its phase and weight.
pub fn kinds_of_write(writes: &[Arc<Call>]) -> BTreeSet<String> {
    let kind = |call: &Arc<Call>| {
        let status = &call.object["status"];
        let (phase, weight) = (text(&status["phase"]), status["canaryWeight"].as_u64());
        let point = weight.map(|weight| format!(" {phase} {weight}%")).unwrap_or_default();
        format!("{} {}/{}{point}", call.verb, call.resource, call.name)
    };
    // Whether a run is ever seen to queue depends on how soon the Deployment controller notices the edit.
    writes
        .iter()
        .filter(|call| call.object["status"]["phase"] != "Waiting")
        .map(kind)
        .collect()
}
