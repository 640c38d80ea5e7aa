//! A Canary as it was read. Whatever cannot be understood is left out, so that the rest can still be shown.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serin_api::{
    Binding, Defaults, Owner, Plan, PublicRelease, ReleaseSummary, SpecError, Warning, crd,
    resources::{CanaryStatus, Provider},
};
use serin_plan::{Settings, Source};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, name_of, text},
    error::{Error, Result},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Canary {
    pub json: Value,
    pub owner: Owner,
    pub status: CanaryStatus,
    /// Where its release stands. It is the default until an operator has written one.
    pub summary: ReleaseSummary,
    pub plan: Result<Plan, SpecError>,
    stored_binding: Option<Binding>,
    /// Whether its release was stored by an operator that wrote no summary.
    lacks_summary: bool,
}

/// The operator's own validation, under an operator with these two flags.
pub fn plan(spec: &Value, provider: Provider, min_interval: Duration) -> Result<Plan, SpecError> {
    let metrics_server =
        Plan::http_url("http://prometheus:9090").map_err(|it| SpecError::invalid("metricsServer", it))?;
    let defaults = Defaults {
        provider,
        metrics_server,
        min_interval,
        drain: None,
        kstatus: false,
    };
    // Its other flags only rule more out, and the namespace matters only to those.
    let settings = Settings {
        defaults: &defaults,
        holds_edits: true,
        cross_namespace_refs: true,
    };
    Source::read(spec)?.plan("", settings)
}

/// The operator's warnings for a valid `plan`, and one more if it checks nothing.
pub fn warnings(plan: &Plan) -> impl Iterator<Item = Warning> {
    let unchecked = || {
        Warning::about(
            "spec.analysis",
            " has no metric, hook or Job that can fail, so each release is unchecked",
        )
    };
    plan.warnings.iter().cloned().chain(plan.is_unchecked().then(unchecked))
}

impl Canary {
    pub fn new(json: Value) -> Self {
        let metadata = &json["metadata"];
        let status = CanaryStatus::deserialize(&json["status"]).unwrap_or_default();
        let (stored_binding, summary) = PublicRelease::of(&status).map(|it| (it.binding, it.summary)).unzip();
        // The operator's flags cannot be seen from here, but the provider that it chose can. A kind's own router is no
        // choice of the operator's.
        let chosen = stored_binding
            .as_ref()
            .filter(|binding| serin_workload::of(binding.kind).properties().own_router.is_none())
            .map(|binding| binding.provider);
        Self {
            owner: Owner {
                namespace: text(&metadata["namespace"]).into(),
                name: name_of(&json).into(),
                uid: text(&metadata["uid"]).into(),
                by_label: false,
            },
            status,
            lacks_summary: summary == Some(None),
            summary: summary.flatten().unwrap_or_default(),
            plan: plan(&json["spec"], chosen.unwrap_or(Provider::Istio), Duration::ZERO),
            stored_binding,
            json,
        }
    }

    pub async fn named(cluster: &Cluster, name: &str) -> Result<Self> {
        cluster.named(crd::CANARY, name).await.map(Self::new)
    }

    /// The same Canary as it is now.
    pub async fn reload(&self, cluster: &Cluster) -> Result<Self> {
        let now = cluster.get(crd::CANARY, self.name()).await?.map(Self::new);
        now.filter(|now| now.owner == self.owner)
            .ok_or_else(|| Error::Missing(format!("Canary {} was deleted", self.name())))
    }

    /// Polls it until `condition` is true, or for `timeout`. Returns it as it last was.
    pub async fn poll_until(
        &self,
        cluster: &Cluster,
        timeout: Duration,
        condition: impl Fn(&Self) -> bool,
    ) -> Result<Self> {
        let began = Instant::now();
        loop {
            let now = self.reload(cluster).await?;
            if condition(&now) || began.elapsed() >= timeout {
                return Ok(now);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub fn name(&self) -> &str {
        &self.owner.name
    }

    /// The objects that the operator acts on, or else those that the spec names.
    pub fn binding(&self) -> Result<&Binding> {
        match (&self.stored_binding, &self.plan) {
            (Some(binding), _) | (None, Ok(Plan { binding, .. })) => Ok(binding),
            (None, Err(error)) => Err(Error::Failed(format!("Canary {} is invalid: {error}", self.name()))),
        }
    }

    /// Fails if the operator is too old to say where the release stands, which a command must not guess.
    pub fn require_summary(&self) -> Result<()> {
        if self.lacks_summary {
            return Err(Error::Failed(format!(
                "the status of {} was written by an older serin; upgrade the operator, or use the plugin of its version",
                self.name()
            )));
        }
        Ok(())
    }

    pub fn generation(&self) -> Option<i64> {
        self.json["metadata"]["generation"].as_i64()
    }

    /// Whether the status describes the current spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.generation()
    }

    pub fn is_suspended(&self) -> bool {
        serin_api::is_suspended(&self.json["metadata"]["labels"], &self.json["spec"])
    }

    /// The patch that suspends or resumes it.
    pub fn suspension(&self, suspends: bool) -> Value {
        serin_api::suspension(&self.json["metadata"]["labels"], suspends)
    }

    /// What a person must put right, if anything.
    pub fn blocker(&self) -> Option<&str> {
        let blocked = self.status.conditions.iter().find(|it| it.blocks())?;
        Some(blocked.message.as_deref().unwrap_or(&blocked.reason))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.json["metadata"]["annotations"][key].as_str()
    }
}
