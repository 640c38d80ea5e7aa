//! What there is to show of a release. The terminal, `-o` and the dashboard all show these same values.

pub mod changes;
pub mod history;
mod parts;
mod rollout;
mod steps;
mod summary;
#[cfg(test)]
mod tests;
pub mod text;

use serde::Serialize;
use serde_json::Value;
use serin_api::{Kind, Side, resources::RoundStatus};

use self::{changes::Change, history::Entry};
pub use self::{
    parts::{Check, Pods},
    rollout::{Freeze, RolloutDetails, RolloutSummary},
    steps::Step,
    summary::Summary,
};
use crate::{
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
};

#[derive(PartialEq, Serialize)]
pub struct Release {
    #[serde(flatten)]
    pub summary: Summary,
    pub steps: Vec<Step>,
    pub sides: Vec<Pods>,
    pub checks: Vec<Check>,
    pub rounds: Vec<RoundStatus>,
    /// From the revision before to the latest.
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub history: Vec<Entry>,
    /// What the user may not read, and is therefore left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<String>,
}

/// A Canary's target, primary and history, and the errors for those that the user may not read.
#[derive(Default)]
struct RelatedObjects {
    target: Option<Value>,
    primary: Option<Value>,
    history: Vec<Entry>,
    unread: Vec<String>,
}

impl Release {
    pub async fn read(cluster: &Cluster, canary: &Canary) -> Result<Self> {
        let mut related = RelatedObjects::default();
        if let Ok(binding) = canary.binding() {
            let workload = async |side| cluster.get(binding.target_kind(), &binding.workload(side)).await;
            let (target, primary, history) = tokio::join!(
                workload(Side::Candidate),
                workload(Side::Stable),
                history::read(cluster, canary)
            );
            related.target = if_allowed(target, &mut related.unread)?;
            related.primary = if_allowed(primary, &mut Vec::new())?;
            related.history = if_allowed(history, &mut related.unread)?;
        }
        Ok(Self::new(canary, related))
    }

    fn new(canary: &Canary, related: RelatedObjects) -> Self {
        Self {
            summary: Summary::of(canary),
            steps: steps::of(canary),
            sides: parts::sides(canary, &related),
            checks: parts::checks(canary),
            rounds: canary.status.rounds.clone(),
            changes: changes::in_latest(canary, &related),
            history: related.history,
            unread: related.unread,
        }
    }
}

/// Turns a forbidden read into the default value, and adds its error to `unread`.
pub fn if_allowed<T: Default>(reply: Result<T>, unread: &mut Vec<String>) -> Result<T> {
    if let Err(Error::Forbidden(why)) = reply {
        unread.push(why);
        return Ok(T::default());
    }
    reply
}

/// Lists a kind that the output can do without. The list is empty if the kind is forbidden or not installed.
pub async fn list_optional(cluster: &Cluster, kind: Kind, labels: &str) -> Result<Vec<Value>> {
    match cluster.list(kind, labels).await {
        Err(Error::Forbidden(_) | Error::Missing(_)) => Ok(Vec::new()),
        objects => objects,
    }
}
