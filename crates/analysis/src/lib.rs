//! Metric checks and hooks: asks backends and users' endpoints how a canary is doing.
//!
//! ```text
//! Check -> builtin | template -> Providers -> Egress -> a Measurement -> assess, compare -> weigh -> Judgement
//! Hook + Payload ------------------------------------> Egress -> a pass, or a HookError
//! ```
//!
//! Tenants choose these URLs, so every call leaves through [`Egress`] and its [`AllowList`]. Nothing is remembered here:
//! each round is given what the last one found.

mod builtin;
pub mod compare;
mod egress;
mod hook;
#[cfg(test)]
mod mock;
mod period;
mod promql;
mod providers;
mod round;
mod template;
mod text;

pub use builtin::{Pod, Probe, meter::meter};
pub use egress::{AllowList, Answer, BadEntry, Egress, Post, PostError, SetupError};
pub use hook::{HookError, Payload};
pub use period::Period;
pub use providers::{
    KubeApi, KubeError, MAX_REPLY_BYTES, Point, Providers, QueryError, Question, Reading, Source, Time,
};
pub use round::{
    Blame, CheckError, Judgement, Measurement, Round, Sources, Step, Traffic, Weighed, judge, probe, weigh,
};
use serin_api::resources::{Provider, TargetKind};
pub use template::{Scope, Template, TemplateError};

/// The canary whose traffic is measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// Decides which series hold the traffic.
    pub provider: Provider,
    /// The Canary's namespace.
    pub namespace: String,
    /// The target's kind, which decides how its pods are named.
    pub kind: TargetKind,
    /// The side that is judged. In a release that is the candidate.
    pub side: serin_api::Side,
    /// The target's name.
    pub target: String,
    /// For a StatefulSet, the ordinals of the stable side's pods and of the candidate's.
    pub ordinals: [std::ops::Range<u32>; 2],
    /// The name of the main Service, without `-canary`.
    pub service: String,
    /// The cluster addresses of the stable side's Service and of the candidate's.
    pub service_addresses: [Option<String>; 2],
    /// The Service's port.
    pub port: u16,
    /// The user's Ingress or ApisixRoute, or the Knative revision on trial.
    pub route: String,
    /// The same for the stable side, which differs only with Knative.
    pub stable_route: String,
    /// Labels that every series must also have, such as the cluster's in a shared store. The names must be valid.
    pub matchers: std::collections::BTreeMap<String, String>,
}
