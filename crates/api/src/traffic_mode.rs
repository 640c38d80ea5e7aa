//! The name of each strategy, and what the objects around it need to know of it.

use serde::{Deserialize, Serialize};

use crate::resources::SplitBy;

/// What gives the candidate its share of the work. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TrafficMode {
    /// A router, or the main Service's selector.
    #[default]
    Routes,
    /// Its number of pods among the main Service's endpoints.
    Endpoints,
    /// Its number of pods, which fetch their own work.
    Workers,
    /// Its number of pods within one workload, whose last ones are updated in place.
    #[serde(rename = "ordinals")]
    StatefulSet,
}

impl TrafficMode {
    /// Whether a share is a number of pods.
    pub fn is_by_pods(self) -> bool {
        match self {
            Self::Routes => false,
            Self::Endpoints | Self::Workers | Self::StatefulSet => true,
        }
    }

    /// Whether the stable side is a workload of its own.
    pub fn has_primary(self) -> bool {
        match self {
            Self::Routes | Self::Endpoints | Self::Workers => true,
            Self::StatefulSet => false,
        }
    }

    /// Whether requests reach the pods through Services. Without them, a pod takes work as soon as it runs.
    pub fn has_services(self) -> bool {
        match self {
            Self::Routes | Self::Endpoints => true,
            Self::Workers | Self::StatefulSet => false,
        }
    }

    /// Whether the primary gives up a pod for each of the candidate's.
    pub fn shares_replicas(self) -> bool {
        match self {
            Self::Endpoints | Self::Workers => true,
            Self::Routes | Self::StatefulSet => false,
        }
    }

    /// Whether one Service selects the pods of both sides, by a label that they share.
    pub fn pools_pods(self) -> bool {
        match self {
            Self::Endpoints => true,
            Self::Routes | Self::Workers | Self::StatefulSet => false,
        }
    }

    /// The `spec.analysis.split` that asks for it, unless its kind of workload does.
    pub fn split_by(self) -> Option<SplitBy> {
        match self {
            Self::Endpoints | Self::Workers => Some(SplitBy::Pods),
            Self::Routes | Self::StatefulSet => None,
        }
    }
}
