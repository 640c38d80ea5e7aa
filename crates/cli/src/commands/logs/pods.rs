//! Which pods are a side's.
//!
//! A workload's pods are found by their owner references. Its labels could also match a sibling's pods, such as those
//! of another install of the same chart.

use serde_json::Value;
use serin_api::{Expression, Kind, KubeSelector, Revision, Side, items, label_map};
use serin_workload::{Settings, View};

use crate::{
    canary::Canary,
    cluster::{Cluster, name_of},
    error::Result,
};

/// The pods of `side`, sorted by name.
pub(super) async fn of(cluster: &Cluster, canary: &Canary, side: Side) -> Result<Vec<Value>> {
    let binding = canary.binding()?;
    let properties = serin_workload::of(binding.kind).properties();
    let mut pods = match properties.revision_label {
        _ if properties.has_pod_template => of_workload(cluster, canary, side).await?,
        Some(label) => of_revision(cluster, canary, label, side).await?,
        None => behind_service(cluster, &binding.service_of(side)).await?,
    };
    pods.sort_by(|a, b| name_of(a).cmp(name_of(b)));
    Ok(pods)
}

async fn of_workload(cluster: &Cluster, canary: &Canary, side: Side) -> Result<Vec<Value>> {
    let binding = canary.binding()?;
    let properties = serin_workload::of(binding.kind).properties();
    let Some(workload) = cluster.get(binding.target_kind(), &binding.workload(side)).await? else {
        return Ok(Vec::new());
    };
    let mut pods = owned_by(cluster, properties.pod_owner, &workload).await?;
    // Where one workload has both sides, a pod counts by the revision that it runs, which it may be about to leave.
    if let Some(label) = properties.revision_label {
        let stable = View::of(binding.kind, &workload, &Settings::default()).revision;
        let is_stable =
            |pod: &Value| pod["metadata"]["labels"][label].as_str() == stable.as_ref().map(Revision::as_str);
        pods.retain(|pod| is_stable(pod) == (side == Side::Stable));
    }
    Ok(pods)
}

async fn owned_by(cluster: &Cluster, pod_owner: Option<Kind>, workload: &Value) -> Result<Vec<Value>> {
    let labels = as_selector(&workload["spec"]["selector"]["matchLabels"]);
    let mut owners = vec![workload.clone()];
    if let Some(kind) = pod_owner {
        owners = cluster.list(kind, &labels).await?;
        owners.retain(|set| is_owned(set, workload));
    }
    let mut pods = cluster.list(Kind::POD, &labels).await?;
    pods.retain(|pod| owners.iter().any(|owner| is_owned(pod, owner)));
    Ok(pods)
}

async fn of_revision(cluster: &Cluster, canary: &Canary, label: &str, side: Side) -> Result<Vec<Value>> {
    let summary = &canary.summary;
    let revision = match side {
        Side::Stable => summary.promoted.as_ref(),
        Side::Candidate if summary.applied == summary.promoted => None,
        Side::Candidate => summary.applied.as_ref(),
    };
    let Some(revision) = revision else {
        return Ok(Vec::new());
    };
    let selector = Expression::Equal(label.into(), revision.to_string());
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
