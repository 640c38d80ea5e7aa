//! The pods and traffic of one workload at one moment.

use std::time::Duration;

/// One of the two copies of a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The primary.
    Stable,
    /// The target. Before initialization it is the only copy.
    Candidate,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Stable, Self::Candidate];

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Stable => Self::Candidate,
            Self::Candidate => Self::Stable,
        }
    }
}

/// The pods of one side. `V` is anything that tells versions apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pods<V> {
    /// How many are asked for.
    pub wanted: u32,
    /// How many are ready, whatever their version.
    pub ready: u32,
    /// What they are told to run; `None` without a workload. An edit to a paused Deployment tells
    /// its pods nothing until it is unpaused.
    pub version: Option<V>,
    /// How many stay up throughout an update: 0 for `Recreate`.
    pub guaranteed: u32,
}

impl<V> Default for Pods<V> {
    fn default() -> Self {
        Self {
            wanted: 0,
            ready: 0,
            version: None,
            guaranteed: 0,
        }
    }
}

/// How the ready pods of both sides come to share the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// The main Service selects them all.
    Endpoints,
    /// They fetch it themselves.
    Workers,
}

/// Traffic and pods at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrafficAndPods<V> {
    /// Time since any fixed origin.
    pub at: Duration,
    /// The candidate's percentage of routed traffic. `None` when there is no route, so that all
    /// traffic follows the main Service.
    pub routed: Option<u8>,
    /// The side that the main Service selects, if there is such a Service.
    pub service: Option<Side>,
    /// Whether the sides share the work by their number of pods.
    pub pool: Option<Pool>,
    /// The primary's pods.
    pub stable: Pods<V>,
    /// The target's pods.
    pub candidate: Pods<V>,
}

impl<V> Default for TrafficAndPods<V> {
    fn default() -> Self {
        Self {
            at: Duration::ZERO,
            routed: None,
            service: None,
            pool: None,
            stable: Pods::default(),
            candidate: Pods::default(),
        }
    }
}

impl<V> TrafficAndPods<V> {
    /// The pods of `side`.
    pub fn pods(&self, side: Side) -> &Pods<V> {
        match side {
            Side::Stable => &self.stable,
            Side::Candidate => &self.candidate,
        }
    }

    /// The percentage of traffic that `side` gets.
    pub fn share(&self, side: Side) -> u8 {
        match (self.routed, side) {
            _ if self.pool.is_some() => {
                let all = self.stable.ready + self.candidate.ready;
                (self.pods(side).ready * 100).div_ceil(all.max(1)) as u8
            }
            (Some(share), Side::Candidate) => share,
            (Some(share), Side::Stable) => 100u8.saturating_sub(share),
            (None, _) if self.service == Some(side) => 100,
            (None, _) => 0,
        }
    }

    /// Whether anything reaches `side`. Callers inside the cluster bypass the route.
    pub fn has_traffic(&self, side: Side) -> bool {
        self.share(side) > 0 || self.service == Some(side)
    }
}
