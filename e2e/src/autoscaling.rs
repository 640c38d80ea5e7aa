//! What autoscalers need: a load for the real HPA controller to measure, and a stand-in for KEDA.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};

use crate::{
    api::{Api, kind, text},
    fixtures::{PRIMARY, WEB},
    routes::candidate_share,
    timeline::is_ready,
};

/// On a ScaledObject, this annotation has KEDA give the workload that many pods, and stop scaling it.
pub const KEDA_PAUSE: &str = "autoscaling.keda.sh/paused-replicas";

/// While this one is `true`, KEDA leaves the workload at whatever size it has.
pub const KEDA_PAUSE_AT_CURRENT_SIZE: &str = "autoscaling.keda.sh/paused";

/// The autoscalers' stabilization window for scaling down.
pub const DOWNSCALE_WINDOW: Duration = Duration::from_secs(3);

/// The memory that one pod is meant to use. Memory, because the controller ignores a new pod's CPU.
const BYTES_PER_POD: u64 = 1000;
const PERIOD: Duration = Duration::from_millis(250);

/// An HPA for the sample Deployment, which follows a [`Demand::measured`].
pub fn hpa(min: u32, max: u32) -> Value {
    let target = json!({"type": "AverageValue", "averageValue": BYTES_PER_POD.to_string()});
    json!({
        "apiVersion": kind::HPA.0,
        "kind": kind::HPA.1,
        "metadata": {"name": WEB},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": WEB},
            "minReplicas": min,
            "maxReplicas": max,
            "metrics": [{"type": "Resource", "resource": {"name": "memory", "target": target}}],
        },
    })
}

/// A simulated load that needs a number of pods, shared between the two sides as the route or the Service says. It ends
/// when dropped.
pub struct Demand {
    pods: Arc<AtomicU64>,
    task: JoinHandle<()>,
}

impl Demand {
    /// Reports it as the pods' usage, which the real HPA controller acts on.
    pub fn measured(api: &Api, pods: u64) -> Self {
        let (api, pods) = (api.clone(), Arc::new(AtomicU64::new(pods)));
        let demand = pods.clone();
        let task = tokio::spawn(async move {
            let mut reported = HashMap::new();
            loop {
                log_error(
                    "pod metrics",
                    report(&api, demand.load(Ordering::Relaxed), &mut reported).await,
                );
                sleep(PERIOD).await;
            }
        });
        Self { pods, task }
    }

    /// Scales the target of each ScaledObject to it, within the bounds and the pause, as KEDA would.
    pub fn through_keda(api: &Api, pods: u64) -> Self {
        let (api, pods) = (api.clone(), Arc::new(AtomicU64::new(pods)));
        let demand = pods.clone();
        let task = tokio::spawn(async move {
            let (mut desired_pods, mut pauses) = (Vec::new(), HashMap::new());
            loop {
                log_error(
                    "KEDA",
                    reconcile_keda(&api, demand.load(Ordering::Relaxed), &mut desired_pods, &mut pauses).await,
                );
                sleep(PERIOD).await;
            }
        });
        Self { pods, task }
    }

    /// Changes how many pods it needs.
    pub fn set(&self, pods: u64) {
        self.pods.store(pods, Ordering::Relaxed);
    }
}

impl Drop for Demand {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(crate) fn log_error(who: &str, result: Result<()>) {
    // The next round makes up for an object that changed or went in the middle of this one.
    if let Err(error) = result
        && !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if [404, 409].contains(&status.code))
    {
        eprintln!("{who}: {error:#}");
    }
}

/// The percentage of the work that falls to each workload.
async fn shares(api: &Api) -> Result<[(&'static str, u64); 2]> {
    // With no Service these are queue workers, and each side's autoscaler sees the whole queue.
    if api.get(kind::SERVICE, WEB).await?.is_null() {
        return Ok([(WEB, 100), (PRIMARY, 100)]);
    }
    let target = match candidate_share(&api.get(kind::ROUTE, WEB).await?) {
        Some(share) => share.into(),
        None => share_of_endpoints(api).await?,
    };
    Ok([(WEB, target), (PRIMARY, 100 - target)])
}

/// The target's percentage of the ready pods that the main Service selects.
async fn share_of_endpoints(api: &Api) -> Result<u64> {
    let service = api.get(kind::SERVICE, WEB).await?;
    let selector = service["spec"]["selector"].as_object().into_iter().flatten();
    let selector = Vec::from_iter(selector.map(|(key, value)| format!("{key}={}", text(value)))).join(",");
    let mut pods = api.list(kind::POD, &selector).await?;
    pods.retain(is_ready);
    let targets = pods
        .iter()
        .filter(|pod| pod["metadata"]["labels"]["app"] == WEB)
        .count();
    Ok((targets * 100).checked_div(pods.len()).unwrap_or(100) as u64)
}

async fn report(api: &Api, demand: u64, reported: &mut HashMap<String, u64>) -> Result<()> {
    let mut pods = api.list(kind::POD, "").await?;
    pods.retain(is_ready);
    // The controller would count what a departed pod last reported.
    let is_gone = |name: &String, _: &mut u64| pods.iter().all(|pod| pod["metadata"]["name"] != *name);
    for (name, _) in reported.extract_if(is_gone).collect::<Vec<_>>() {
        api.delete(kind::POD_METRICS, &name).await?;
    }
    for (app, share) in shares(api).await? {
        // A little short of a whole number of pods, which the controller rounds up to.
        let total = (demand * BYTES_PER_POD).saturating_sub(BYTES_PER_POD / 4) * share / 100;
        let ready = pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == app);
        let mut names: Vec<_> = ready.map(|pod| text(&pod["metadata"]["name"])).collect();
        // The controller goes by the sum. One pod reports all of it, so that the sum is never too high between writes.
        names.sort_by_key(|name| reported.get(*name).copied());
        let last = names.last().copied();
        for name in names {
            let usage = if Some(name) == last { total } else { 0 };
            if reported.get(name) != Some(&usage) {
                let metrics = json!({
                    "apiVersion": kind::POD_METRICS.0,
                    "kind": kind::POD_METRICS.1,
                    "metadata": {"name": name, "labels": {"app": app}},
                    "containers": [{"name": WEB, "usage": {"memory": usage.to_string()}}],
                });
                api.apply(&metrics).await?;
                reported.insert(name.to_owned(), usage);
            }
        }
    }
    Ok(())
}

/// The pods that a workload's load called for at one time.
struct DesiredPods {
    workload: &'static str,
    pods: u64,
    at: Instant,
}

/// `pauses` has the version of each workload's ScaledObject that was last acted on.
async fn reconcile_keda(
    api: &Api,
    demand: u64,
    desired_pods: &mut Vec<DesiredPods>,
    pauses: &mut HashMap<&str, Value>,
) -> Result<()> {
    // Read first and named in the patch, so that nothing is scaled from an outdated ScaledObject.
    let deployments = api.list(kind::DEPLOYMENT, "").await?;
    let scalers = api.list(kind::SCALED_OBJECT, "").await?;
    for (name, share) in shares(api).await? {
        let scaler = scalers.iter().find(|it| it["spec"]["scaleTargetRef"]["name"] == name);
        let Some((scaler, deployment)) = scaler.zip(deployments.iter().find(|it| it["metadata"]["name"] == name))
        else {
            continue;
        };
        let field = |name: &str| scaler["spec"][name].as_u64();
        let metadata = &scaler["metadata"];
        let paused = text(&metadata["annotations"][KEDA_PAUSE]).parse().ok();
        let has_hpa = paused.is_none() && metadata["annotations"][KEDA_PAUSE_AT_CURRENT_SIZE] != "true";
        // KEDA deletes the HPA of a paused ScaledObject, and with it that HPA's stabilization window.
        desired_pods.retain(|it| it.workload != name || (has_hpa && it.at.elapsed() < DOWNSCALE_WINDOW));
        // It sets a paused count when the ScaledObject changes, and does not undo anyone else's scaling.
        let version = json!([metadata["uid"], metadata["generation"], paused]);
        if !has_hpa && (paused.is_none() || pauses.get(name) == Some(&version)) {
            continue;
        }
        desired_pods.push(DesiredPods {
            workload: name,
            pods: (demand * share).div_ceil(100),
            at: Instant::now(),
        });
        let needed = desired_pods
            .iter()
            .filter(|it| it.workload == name)
            .map(|it| it.pods)
            .max()
            .unwrap_or(0);
        let idle = field("idleReplicaCount").filter(|_| needed == 0);
        let bounded = needed
            .max(field("minReplicaCount").unwrap_or(0))
            .min(field("maxReplicaCount").unwrap_or(100));
        let replicas = paused.or(idle).unwrap_or(bounded);
        if deployment["spec"]["replicas"] != replicas {
            let metadata = json!({"resourceVersion": deployment["metadata"]["resourceVersion"]});
            api.patch(
                kind::DEPLOYMENT,
                name,
                json!({"metadata": metadata, "spec": {"replicas": replicas}}),
            )
            .await?;
        }
        pauses.insert(name, version);
    }
    Ok(())
}
