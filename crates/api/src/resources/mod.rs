//! The custom resources of `flagger.app/v1beta1` and `serin.dev/v1alpha1`, as users write them.
//!
//! These types mirror the JSON and validate nothing. The comment on a field is also its text in `kubectl explain`. The
//! `crd()` that each kind derives has no schema: the installable definitions come from [`crate::crd`].

mod alert_provider;
mod analysis;
mod canary;
mod freeze;
mod gateway;
mod http;
mod job;
mod metric_template;
mod provider;
mod references;
mod rollout;
mod service;
mod status;
mod target_kind;
mod traffic_policy;
mod validations;
mod window;
mod wire;

pub use self::{
    alert_provider::*, analysis::*, canary::*, freeze::*, gateway::*, http::*, job::*, metric_template::*, provider::*,
    references::*, rollout::*, service::*, status::*, target_kind::*, traffic_policy::*, window::*,
};
