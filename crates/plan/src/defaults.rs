//! The operator's settings, which apply where a Canary sets nothing.

use std::time::Duration;

use serin_api::{
    Defaults, Plan, SpecError, non_empty, optional_duration,
    resources::{CanarySpec, Provider},
};
use url::Url;

/// The settings that either a Canary or its operator may give.
pub(crate) struct Effective {
    pub provider: Provider,
    pub metrics_server: Url,
    /// With none, each router has its own.
    pub drain: Option<Duration>,
    pub kstatus: bool,
}

pub(crate) fn apply(spec: &CanarySpec, defaults: &Defaults) -> Result<Effective, SpecError> {
    let metrics_server = match non_empty(&spec.metrics_server) {
        Some(text) => Plan::http_url(text).map_err(|problem| SpecError::invalid("spec.metricsServer", problem))?,
        None => defaults.metrics_server.clone(),
    };
    let drain = match &spec.analysis {
        Some(analysis) => optional_duration("spec.analysis.drain", &analysis.drain)?,
        None => None,
    };
    Ok(Effective {
        provider: spec.provider.unwrap_or(defaults.provider),
        metrics_server,
        drain: drain.or(defaults.drain),
        kstatus: spec.kstatus.unwrap_or(defaults.kstatus),
    })
}
