//! The ways to release a workload. This file is the only one that chooses between them.
//!
//! | Module | Stable side | Candidate | Its share |
//! |---|---|---|---|
//! | `copy` | The primary | The target | A router's weight |
//! | `pod_split` | The primary | The target | Its number of pods |
//! | `partition` | A StatefulSet's first pods | Its last | Their number |
//!
//! `primary` has what the first two share, and `pod_counts` what the last two do.

mod copy;
mod partition;
mod pod_counts;
mod pod_split;
mod primary;
mod traits;

use serin_api::{Rules, TrafficMode};

use self::{copy::RoutedCopy, partition::Partition, pod_split::PodSplit};
pub(crate) use self::{
    pod_split::RunState as PodSplitState,
    traits::{Promotion, RestoredSides, Strategy},
};

pub(crate) fn of(rules: &Rules) -> &'static dyn Strategy {
    match rules.traffic_mode {
        TrafficMode::Routes => &RoutedCopy,
        TrafficMode::Endpoints => &PodSplit::Endpoints,
        TrafficMode::Workers => &PodSplit::Workers,
        TrafficMode::StatefulSet => &Partition,
    }
}
