//! Metric checks: asks metric backends how a canary is doing, and judges the answers.
//!
//! ```text
//! Check -> builtin | Template -> Providers -> Egress -> a Measurement -> assess, compare -> weigh -> Judgement
//! ```
//!
//! Tenants choose the backends' URLs, so every query leaves through [`serin_egress::Egress`]. Nothing is remembered
//! here: each round is given what the last one found.

mod builtin;
pub mod compare;
mod number;
mod period;
mod promql;
mod providers;
mod round;

pub use builtin::{KubeletProbe, Pod, metrics_provider::metrics_provider};
pub use period::Period;
pub use providers::{
    KubeApi, KubeError, MAX_REPLY_BYTES, Point, Providers, QueryError, Question, Reading, Source, Time,
};
pub use round::{
    Blame, CheckError, Judgement, Measurement, Round, Sources, Step, Traffic, Weighed, check_reachable, judge, weigh,
};
use serin_api::{PerSide, PodNames, resources::Provider};

/// The canary whose traffic is measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MeasuredCanary {
    /// Decides which series hold the traffic.
    pub provider: Provider,
    /// The Canary's namespace.
    pub namespace: String,
    /// The kind by which meshes label its pods' requests.
    pub workload_kind: &'static str,
    /// Whether the stable side is a workload of its own, named after the target.
    pub has_primary: bool,
    /// The side that is judged. In a release that is the candidate.
    pub side: serin_api::Side,
    /// The target's name.
    pub target: String,
    /// How the names of each side's pods go on from their workload's.
    pub pod_names: PerSide<PodNames>,
    /// The name of the main Service, without `-canary`.
    pub service: String,
    /// The cluster address of each side's Service.
    pub service_addresses: PerSide<Option<String>>,
    /// The Service's port.
    pub port: u16,
    /// The user's Ingress or ApisixRoute, or the candidate's Knative revision.
    pub route: String,
    /// The same for the stable side, which differs only with Knative.
    pub stable_route: String,
    /// Labels that every series must also have, such as the cluster's in a shared store. The names must be valid.
    pub matchers: std::collections::BTreeMap<String, String>,
}
