//! Which pods are a side's.
//!
//! A workload's pods are found by their owner references. Its labels could also match a sibling's pods, such as those
//! of another install of the same chart.

use serde_json::Value;
use serin_api::{Binding, Expression, Kind, KubeSelector, Side, items, label_map, resources::TargetKind};

use crate::{
    canary::Canary,
    cluster::{Cluster, name_of},
    error::Result,
};

const REPLICA_SET: Kind = Kind::new("apps", "v1", "ReplicaSet", "replicasets");

/// The pods of `side`, sorted by name.
pub(super) async fn of(cluster: &Cluster, canary: &Canary, side: Side) -> Result<Vec<Value>> {
    let binding = canary.binding()?;
    let mut pods = match binding.kind {
        TargetKind::Service if binding.is_knative() => of_knative(cluster, canary, side).await?,
        TargetKind::Service => behind_service(cluster, &binding.service_of(side)).await?,
        TargetKind::StatefulSet => of_stateful_set(cluster, binding, side).await?,
        TargetKind::Deployment | TargetKind::DaemonSet => {
            match cluster.get(binding.target_kind(), &binding.workload(side)).await? {
                Some(workload) => owned_by(cluster, binding.kind, &workload).await?,
                None => Vec::new(),
            }
        }
    };
    pods.sort_by(|a, b| name_of(a).cmp(name_of(b)));
    Ok(pods)
}

async fn owned_by(cluster: &Cluster, kind: TargetKind, workload: &Value) -> Result<Vec<Value>> {
    let labels = as_selector(&workload["spec"]["selector"]["matchLabels"]);
    let mut owners = vec![workload.clone()];
    if kind == TargetKind::Deployment {
        owners = cluster.list(REPLICA_SET, &labels).await?;
        owners.retain(|set| is_owned(set, workload));
    }
    let mut pods = cluster.list(Kind::POD, &labels).await?;
    pods.retain(|pod| owners.iter().any(|owner| is_owned(pod, owner)));
    Ok(pods)
}

/// A pod counts by the revision that it runs, since it may have yet to follow the partition.
async fn of_stateful_set(cluster: &Cluster, binding: &Binding, side: Side) -> Result<Vec<Value>> {
    let Some(set) = cluster.get(Kind::STATEFUL_SET, &binding.target).await? else {
        return Ok(Vec::new());
    };
    let is_current =
        |pod: &Value| pod["metadata"]["labels"]["controller-revision-hash"] == set["status"]["currentRevision"];
    let mut pods = owned_by(cluster, binding.kind, &set).await?;
    pods.retain(|pod| is_current(pod) == (side == Side::Stable));
    Ok(pods)
}

async fn of_knative(cluster: &Cluster, canary: &Canary, side: Side) -> Result<Vec<Value>> {
    let state = &canary.state;
    let revision = match side {
        Side::Stable => state.promoted.as_ref(),
        Side::Candidate if state.applied == state.promoted => None,
        Side::Candidate => state.applied.as_ref(),
    };
    let Some(revision) = revision else {
        return Ok(Vec::new());
    };
    let selector = Expression::Equal("serving.knative.dev/revision".into(), revision.to_string());
    cluster.list(Kind::POD, &selector.to_string()).await
}

async fn behind_service(cluster: &Cluster, name: &str) -> Result<Vec<Value>> {
    let service = cluster.get(Kind::SERVICE, name).await?.unwrap_or_default();
    let labels = as_selector(&service["spec"]["selector"]);
    // A Service with no selector has no pods, while an empty selector would list them all.
    if labels.is_empty() {
        Ok(Vec::new())
    } else {
        cluster.list(Kind::POD, &labels).await
    }
}

fn is_owned(object: &Value, owner: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"]).any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

fn as_selector(labels: &Value) -> String {
    KubeSelector::from_iter(label_map(labels)).to_string()
}
