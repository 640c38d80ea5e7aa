//! What a Canary or a Rollout asks for, in types that can only be made by validating their part of a spec.
//!
//! `serin_plan` puts a Canary's parts together.

mod affinity;
mod alerts;
mod binding;
mod checks;
mod diagnostics;
mod field;
mod hooks;
mod jobs;
mod matching;
mod rollout;
mod routing;
mod rules;
mod service;
mod steps;

mod windows;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

pub use self::{
    affinity::Affinity,
    alerts::{Recipient, Recipients},
    binding::{Binding, UsersRoute, primary_of},
    checks::{is_label_name, validate as validate_checks, validate_access},
    diagnostics::{SpecError, Warning},
    field::Field,
    hooks::{Hook, HookKind, Hooks},
    jobs::{Job, JobId, JobState, validate as validate_jobs},
    matching::{Clause, Match, Part, Test, escape_regex},
    rollout::{GroupPlan, Waves},
    routing::{Capabilities, RouterChoice, Routing},
    rules::{Exposure, Rules, RulesInput},
    service::{Port, ServicePlan, ServiceSource},
    steps::{Pause, PlannedStep, Position, Steps, Style},
    windows::Windows,
};
use crate::{
    Check, duration,
    resources::{AutoscalerRef, JobTime, MetricsAccess, Provider},
};

/// Everything that a Canary asks for, in a form that can be carried out.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The objects that it acts on.
    pub binding: Binding,
    /// The Services to generate.
    pub service: ServicePlan,
    /// What each router is asked for. They all get the same split.
    pub routers: Vec<Routing>,
    /// The target's autoscaler. Where the spec names none, the operator fills in the one that it finds.
    pub scaler: Option<AutoscalerRef>,
    /// A setting that the primary's autoscaler needs before it can measure the primary. The operator fills this in. It
    /// stops no release.
    pub scaler_problem: Option<String>,
    /// The webhooks.
    pub hooks: Hooks,
    /// The Jobs that a release runs.
    pub jobs: Vec<Job>,
    /// How a release proceeds.
    pub rules: Rules,
    /// What each round of analysis measures.
    pub checks: Vec<Check>,
    /// The Prometheus that answers those checks.
    pub metrics_server: Url,
    /// The credentials, headers and label matchers for that Prometheus.
    pub metrics_access: MetricsAccess,
    /// The names in `ingressRef` and `routeRef`, which queries may use whether or not the router does.
    pub template_names: [Option<String>; 2],
    /// How long a release waits for a backend that returns errors, before it fails. With none, each is a failed check.
    pub error_tolerance: Option<Duration>,
    /// Whether the status carries `Ready`, `Reconciling` and `Stalled`.
    pub kstatus: bool,
    /// What is ignored or adjusted.
    pub warnings: Vec<Warning>,
}

/// The operator's settings, which apply where a Canary sets nothing.
#[derive(Clone, Debug)]
pub struct Defaults {
    /// For `spec.provider`.
    pub provider: Provider,
    /// For `spec.metricsServer`.
    pub metrics_server: Url,
    /// The minimum of `spec.analysis.interval`.
    pub min_interval: Duration,
    /// For `spec.analysis.drain`. With none, each router has its own.
    pub drain: Option<Duration>,
    /// For `spec.kstatus`.
    pub kstatus: bool,
}

impl Plan {
    /// Whether its releases go through an analysis in which nothing can fail.
    pub fn is_unchecked(&self) -> bool {
        !self.rules.skip_analysis && !self.has_tests() && self.checks.iter().all(|check| check.dry_run)
    }

    /// Whether a hook or a Job judges each release.
    pub fn has_tests(&self) -> bool {
        self.hooks.has_test() || self.jobs.iter().any(|job| job.when != JobTime::After)
    }

    /// The cookies that keep a client on one side, which are the same on every router.
    pub fn affinity(&self) -> Option<&Affinity> {
        self.routers.iter().find_map(|routing| routing.affinity.as_ref())
    }

    /// Reads the address of a backend. The error leaves the text out, since it may hold credentials.
    pub fn http_url(text: &str) -> Result<Url, &'static str> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or("must be a URL that starts with http:// or https://")
    }
}

fn analysis_in(spec: &Value) -> &Value {
    if spec["analysis"].is_null() {
        &spec["canaryAnalysis"]
    } else {
        &spec["analysis"]
    }
}

/// Decodes a spec. An error names the field that has the wrong type.
pub fn decode<T: DeserializeOwned>(spec: &Value) -> Result<T, SpecError> {
    serde_path_to_error::deserialize(spec).map_err(|error| {
        let field = format!("spec.{}", error.path());
        SpecError::invalid(field.trim_end_matches('.'), error.inner())
    })
}

/// Reads `text`, which is the value of `field`, as a duration if it is set.
pub fn optional_duration(field: &str, text: &Option<String>) -> Result<Option<Duration>, SpecError> {
    non_empty(text)
        .map(duration::parse)
        .transpose()
        .map_err(|error| SpecError::invalid(field, error))
}

fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

/// `text`, unless it is unset or empty. Flagger writes an unset string as an empty one.
pub fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
