//! A Rollout as it was read. Whatever cannot be understood is left out, so that the rest can still be shown.

use serde::Deserialize;
use serde_json::Value;
use serin_api::{Labels, Waves, crd, resources::RolloutStatus};

use crate::{
    canary::Canary,
    cluster::{Cluster, name_of},
    error::{Error, Result},
};

pub struct Rollout {
    pub json: Value,
    pub status: RolloutStatus,
}

/// The name in `rollout/NAME`, or in any other way that kubectl has of saying that.
pub fn name_in(argument: &str) -> Option<&str> {
    let (kind, name) = argument.split_once('/')?;
    let kind = kind.to_ascii_lowercase();
    let kind = kind.strip_suffix(".serin.dev").unwrap_or(&kind);
    ["rollout", "rollouts", "srollout"].contains(&kind).then_some(name)
}

impl Rollout {
    pub fn new(json: Value) -> Self {
        Self {
            status: RolloutStatus::deserialize(&json["status"]).unwrap_or_default(),
            json,
        }
    }

    pub async fn named(cluster: &Cluster, name: &str) -> Result<Self> {
        cluster.named(crd::ROLLOUT, name).await.map(Self::new)
    }

    /// The same Rollout as it is now.
    pub async fn reload(&self, cluster: &Cluster) -> Result<Self> {
        let now = cluster.get(crd::ROLLOUT, self.name()).await?;
        let now = now
            .filter(|now| now["metadata"]["uid"] == self.json["metadata"]["uid"])
            .map(Self::new);
        now.ok_or_else(|| Error::Missing(format!("Rollout {} was deleted", self.name())))
    }

    pub fn name(&self) -> &str {
        name_of(&self.json)
    }

    /// Whether the status describes the current spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.json["metadata"]["generation"].as_i64()
    }

    pub fn waves(&self) -> Waves {
        Waves::of(&self.json["spec"])
    }

    /// The Canaries that it picks, with their waves, in order.
    pub async fn members(&self, cluster: &Cluster) -> Result<Vec<(u32, Canary)>> {
        let waves = self.waves();
        let member = |json: Value| {
            Some((
                waves.find(name_of(&json), &Labels::of(&json["metadata"]["labels"]))?,
                Canary::new(json),
            ))
        };
        let mut members = Vec::from_iter(cluster.list(crd::CANARY, "").await?.into_iter().filter_map(member));
        members.sort_by_key(|(wave, _)| *wave);
        Ok(members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_is_named_as_kubectl_would_and_never_taken_for_argos() {
        for argument in [
            "rollout/shop",
            "Rollout/shop",
            "srollout/shop",
            "rollout.serin.dev/shop",
        ] {
            assert_eq!(name_in(argument), Some("shop"), "{argument}");
        }
        for argument in ["shop", "canary/shop", "ro/shop", "rollout.argoproj.io/shop"] {
            assert_eq!(name_in(argument), None, "{argument}");
        }
    }
}
