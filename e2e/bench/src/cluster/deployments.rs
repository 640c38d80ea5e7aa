//! A stand-in for the Deployment controller, whose pods are all updated and ready at once.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    DEPLOYMENTS, requests,
    watch::{Object, Watch},
};

const WORKERS: usize = 16;

#[derive(Deserialize)]
struct Spec {
    replicas: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(default)]
    observed_generation: u64,
}

/// Runs for ever. Two writes to one Deployment may cross, but the watch then shows the stale status, which is rewritten.
pub async fn control(client: Client) {
    let (workers, mut writes) = (Arc::new(Semaphore::new(WORKERS)), JoinSet::new());
    let watch = Watch::everything(client.clone(), DEPLOYMENTS);
    let on_change = move |Object { metadata, spec, status }: Object<Spec, Status>| {
        while writes.try_join_next().is_some() {}
        if status.is_some_and(|status| status.observed_generation == metadata.generation) {
            return;
        }
        let path = format!(
            "/apis/apps/v1/namespaces/{}/deployments/{}/status",
            metadata.namespace, metadata.name
        );
        let (client, workers) = (client.clone(), workers.clone());
        writes.spawn(async move {
            let _worker = workers.acquire().await;
            let patch = rolled_out(metadata.generation, spec.map_or(0, |spec| spec.replicas));
            while requests::patch(&client, &path, &patch)
                .await
                .is_err_and(|error| !requests::is_gone(&error))
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    };
    watch.run(on_change).await;
}

fn rolled_out(generation: u64, replicas: u32) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let condition = |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "lastUpdateTime": now, "lastTransitionTime": now});
    json!({"status": {
        "observedGeneration": generation,
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": replicas,
        "availableReplicas": replicas,
        "conditions": [
            condition("Available", "MinimumReplicasAvailable"),
            condition("Progressing", "NewReplicaSetAvailable"),
        ],
    }})
}
