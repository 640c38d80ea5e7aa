//! A stand-in for the Deployment controller, whose pods are all updated and ready at once.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use serin_e2e::{
    api::{Api, is_not_found, kind},
    watch::Object,
};
use serin_models::{
    Pod, Strategy,
    deployment::{self, Deployment},
};
use tokio::{sync::Semaphore, task::JoinSet};

const WORKERS: usize = 16;

#[derive(Clone, Debug, Deserialize)]
struct Spec {
    replicas: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
}

/// Runs for ever. Two writes to one Deployment may cross, but the watch then shows the stale status, which is rewritten.
pub async fn control(api: Api) {
    let (workers, mut writes) = (Arc::new(Semaphore::new(WORKERS)), JoinSet::new());
    let writer = api.clone();
    let on_change = move |Object { metadata, spec, status }: Object<Spec, Status>| {
        while writes.try_join_next().is_some() {}
        if status.is_some_and(|status| status.observed_generation == metadata.generation) {
            return;
        }
        let (writer, workers) = (writer.within(&metadata.namespace.unwrap_or_default()), workers.clone());
        let name = metadata.name.unwrap_or_default();
        writes.spawn(async move {
            let _worker = workers.acquire().await;
            let status = rolled_out(metadata.generation, spec.map_or(0, |spec| spec.replicas));
            while let Err(error) = writer.patch_status(kind::DEPLOYMENT, &name, status.clone()).await
                && !is_not_found(&error)
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    };
    api.follow(kind::DEPLOYMENT, on_change).await;
}

/// Pods that take no time to start leave nothing of an earlier spec, so the model begins with none.
fn rolled_out(generation: Option<i64>, replicas: u32) -> Value {
    let spec = deployment::Spec {
        template: &(),
        replicas,
        is_paused: false,
        strategy: Strategy::RECREATE,
    };
    let mut deployment = Deployment::default();
    deployment.sync(spec, Duration::ZERO, |()| Pod::new((), Some(Duration::ZERO), ()));

    let now = format!("{:.0}", Timestamp::now());
    let condition = |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "lastUpdateTime": now, "lastTransitionTime": now});
    let mut status = deployment.status(&(), &json!(generation));
    status["conditions"] = json!([
        condition("Available", "MinimumReplicasAvailable"),
        condition("Progressing", "NewReplicaSetAvailable"),
    ]);
    status
}
