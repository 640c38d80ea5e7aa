//! The built-in metrics: where each router counts requests, and how those counts are asked for. It does no I/O.
//!
//! ```text
//! Subject -> LayoutSearch -> (Prometheus) -> a Counter per side -> its query for a period -> (Prometheus) -> Counts
//! ```
//!
//! `rate` and `increase` extrapolate, need two samples, and miss what a new series starts with, which is often a
//! canary's first errors. So the queries give each counter's exact growth, and the metrics are worked out here.

mod counter;
mod layouts;
pub(crate) mod metrics_provider;
mod native;
mod outcome;
mod search;
mod selectors;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use self::{
    counter::{Counter, PeriodCounts},
    search::{LayoutSearch, RequiredData},
    selectors::{pod_names, side_suffix, workload},
};

/// What the built-in metrics need to know of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// Its IP address, if it has one yet.
    pub address: Option<String>,
    /// Its liveness and readiness probes over HTTP.
    pub probes: Vec<KubeletProbe>,
}

/// A kubelet's HTTP probe of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeletProbe {
    /// Its path.
    pub path: String,
    /// The time between two.
    pub period: Duration,
}
