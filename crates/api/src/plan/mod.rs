//! A Canary's spec, or a Rollout's, validated and with its defaults filled in.

mod affinity;
mod alerts;
mod binding;
mod checks;
mod hooks;
mod jobs;
mod matching;
mod rollout;
mod routing;
mod rules;
mod service;
mod steps;
mod support;
#[cfg(test)]
mod tests;
mod windows;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

pub use self::{
    affinity::Affinity,
    alerts::{Recipient, Recipients},
    binding::{Binding, UsersRoute},
    checks::is_label_name,
    hooks::{Hook, HookKind, Hooks},
    jobs::{Job, JobId, JobState},
    matching::{Clause, Match, Part, Test, escape_regex},
    rollout::{GroupPlan, Waves},
    routing::{RouterChoice, Routing},
    rules::{Exposure, Progression, Rules},
    service::{Port, ServicePlan},
    steps::{Pause, Steps},
    support::{Capabilities, Field},
    windows::Windows,
};
use crate::{
    Check, duration,
    resources::{AutoscalerRef, CanarySpec, JobTime, MetricsAccess, Provider, SplitBy, TargetKind},
    without_nulls,
};

/// The fields that say where traffic is routed.
const ROUTING_FIELDS: [&str; 7] = [
    "targetRef",
    "provider",
    "service",
    "existingRoutes",
    "ingressRef",
    "routeRef",
    "upstreamRef",
];

/// Everything that a Canary asks for, in a form that can be carried out.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The objects that it acts on.
    pub binding: Binding,
    /// The Services to generate.
    pub service: ServicePlan,
    /// What the router is asked for.
    pub routing: Routing,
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
    /// What is ignored or adjusted, each a sentence that names its field.
    pub warnings: Vec<String>,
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

/// Why a spec cannot be carried out: a field has a value that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SpecError {
    /// The field's path.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
}

impl SpecError {
    /// An error in `field`.
    pub fn invalid(field: impl Into<String>, problem: impl ToString) -> Self {
        Self {
            field: field.into(),
            problem: problem.to_string(),
        }
    }
}

impl Plan {
    /// Validates `spec`. `routers` says what each router can do.
    pub fn new(
        spec: &Value,
        defaults: &Defaults,
        routers: impl Fn(RouterChoice) -> Capabilities,
    ) -> Result<Self, SpecError> {
        let template_names = ["ingressRef", "routeRef"].map(|field| spec[field]["name"].as_str().map(str::to_owned));
        let mut fields = spec.clone();
        let mut warnings = Vec::new();
        let written = decode_canary(spec)?;
        let binding = Binding::new(&written, defaults)?;
        let choice = RouterChoice::new(&binding, &written);
        let mut router = routers(choice);
        router.weights |= binding.traffic_mode.is_by_pods();
        support::warn_of_ignored_workload_fields(&written, &mut warnings);

        fields["analysis"] = analysis_in(spec).clone();
        support::remove_unsupported_fields(&mut fields, binding.traffic_mode, choice, &router, &mut warnings)?;
        // A field that was removed has left a warning, so without one there is nothing to decode again.
        let spec = if warnings.is_empty() {
            written
        } else {
            decode_canary(&fields)?
        };
        let binding = binding.with_routes(&spec)?;
        let service = ServicePlan::new(&spec, &binding)?;
        let rules = Rules::new(&spec, defaults, &binding, &router, &mut warnings)?;
        let routing = Routing::new(choice, &spec, &rules)?;
        (router.validate)(&routing)?;

        let analysis = spec.analysis.as_ref();
        let metrics = analysis
            .and_then(|analysis| analysis.metrics.as_deref())
            .unwrap_or_default();
        Ok(Self {
            scaler: if binding.kind == TargetKind::Deployment {
                spec.autoscaler_ref.clone()
            } else {
                None
            },
            scaler_problem: None,
            hooks: hooks::validate(
                analysis.and_then(|it| it.webhooks.as_deref()).unwrap_or_default(),
                &mut warnings,
            )?,
            jobs: jobs::validate(
                analysis.and_then(|it| it.jobs.as_deref()).unwrap_or_default(),
                rules.skip_analysis,
            )?,
            checks: checks::validate(metrics, &rules, &mut warnings)?,
            metrics_server: match non_empty(&spec.metrics_server) {
                Some(text) => {
                    Self::http_url(text).map_err(|problem| SpecError::invalid("spec.metricsServer", problem))?
                }
                None => defaults.metrics_server.clone(),
            },
            metrics_access: checks::validate_access(&spec.metrics_access)?,
            error_tolerance: optional_duration(
                "spec.analysis.tolerateErrorsFor",
                &analysis.and_then(|it| it.tolerate_errors_for.clone()),
            )?
            .filter(|span| !span.is_zero()),
            kstatus: spec.kstatus.unwrap_or(defaults.kstatus),
            binding,
            service,
            routing,
            rules,
            template_names,
            warnings,
        })
    }

    /// Whether its releases go through an analysis in which nothing can fail.
    pub fn is_unchecked(&self) -> bool {
        !self.rules.skip_analysis && !self.has_tests() && self.checks.iter().all(|check| check.dry_run)
    }

    /// Whether a hook or a Job judges each release.
    pub fn has_tests(&self) -> bool {
        self.hooks.has_test() || self.jobs.iter().any(|job| job.when != JobTime::After)
    }

    /// The part of a valid `spec` that is needed to keep routing traffic if the spec later becomes invalid. It is a
    /// valid spec itself, with nothing to analyse.
    pub fn last_good_spec(spec: &Value) -> Value {
        let analysis = analysis_in(spec);
        let is_by_pods = spec["targetRef"]["kind"] == TargetKind::StatefulSet.as_str() || !analysis["split"].is_null();
        let mut last_good_spec = json!({"analysis": {(if is_by_pods { "stepWeight" } else { "iterations" }): 1}});
        for field in ["drain", "maxCanaryReplicas", "jobs", "split"] {
            last_good_spec["analysis"][field] = analysis[field].clone();
        }
        for field in ROUTING_FIELDS
            .into_iter()
            .chain(["autoscalerRef", "progressDeadlineSeconds", "kstatus"])
        {
            last_good_spec[field] = spec[field].clone();
        }
        without_nulls(&last_good_spec)
    }

    /// `spec` with its target and routing put back as `last_good_spec` had them, for a release that began under `binding`.
    pub fn with_binding(spec: &Value, last_good_spec: &Value, binding: &Binding) -> Value {
        let mut spec = spec.as_object().cloned().unwrap_or_default();
        spec.extend(ROUTING_FIELDS.map(|field| (field.to_owned(), last_good_spec[field].clone())));
        let split = json!(binding.traffic_mode.shares_replicas().then_some(SplitBy::Pods));
        let field = if spec.get("analysis").is_none_or(Value::is_null) {
            "canaryAnalysis"
        } else {
            "analysis"
        };
        match spec.get_mut(field).and_then(Value::as_object_mut) {
            Some(analysis) => drop(analysis.insert("split".to_owned(), split)),
            // With no analysis, every release skips it.
            None if !split.is_null() => {
                spec.extend([
                    ("analysis".to_owned(), json!({"split": split})),
                    ("skipAnalysis".to_owned(), json!(true)),
                ]);
            }
            None => {}
        }
        // The operator's default may be what has changed.
        spec.insert("provider".to_owned(), json!(binding.provider));
        spec.into()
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

fn decode<T: DeserializeOwned>(spec: &Value) -> Result<T, SpecError> {
    serde_path_to_error::deserialize(spec).map_err(|error| {
        let field = format!("spec.{}", error.path());
        SpecError::invalid(field.trim_end_matches('.'), error.inner())
    })
}

fn decode_canary(spec: &Value) -> Result<CanarySpec, SpecError> {
    let mut spec: CanarySpec = decode(spec)?;
    spec.analysis = spec.analysis.or(spec.canary_analysis.take());
    Ok(spec)
}

fn optional_duration(field: &str, text: &Option<String>) -> Result<Option<Duration>, SpecError> {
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
