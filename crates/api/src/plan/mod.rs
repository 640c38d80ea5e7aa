//! A Canary's spec, validated and with its defaults filled in.

mod checks;
mod hooks;
mod rules;
mod service;
mod support;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

pub use self::{
    hooks::{Hook, HookKind, Hooks},
    rules::{Rules, Steps, Strategy},
    service::{Port, ServicePlan},
};
use crate::{
    Capabilities, Check, Side,
    resources::{AutoscalerRef, CanarySpec, Provider, TargetKind},
    without_nulls,
};

/// Everything that a Canary asks for, in a form that can be carried out.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The objects that it acts on.
    pub binding: Binding,
    /// The Services to generate.
    pub service: ServicePlan,
    /// The target's autoscaler.
    pub scaler: Option<AutoscalerRef>,
    /// The webhooks.
    pub hooks: Hooks,
    /// How a release proceeds.
    pub rules: Rules,
    /// What each round of analysis measures.
    pub checks: Vec<Check>,
    /// The Prometheus that answers those checks.
    pub metrics_server: Url,
    /// Whether the status carries `Ready`, `Reconciling` and `Stalled`.
    pub kstatus: bool,
    /// What is ignored or adjusted, each a sentence that names its field.
    pub warnings: Vec<String>,
}

/// The objects that a Canary acts on. These cannot change under a release that has traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The kind of the user's workload.
    pub kind: TargetKind,
    /// Its name.
    pub target: String,
    /// The name of the main Service.
    pub service: String,
    /// The router.
    pub provider: Provider,
}

impl Binding {
    /// The name of the workload that runs `side`.
    pub fn workload(&self, side: Side) -> String {
        match side {
            Side::Stable => format!("{}-primary", self.target),
            Side::Candidate => self.target.clone(),
        }
    }

    /// The name of the Service that always selects `side`.
    pub fn service_of(&self, side: Side) -> String {
        match side {
            Side::Stable => format!("{}-primary", self.service),
            Side::Candidate => format!("{}-canary", self.service),
        }
    }
}

/// The operator's settings, which apply where a Canary is silent.
#[derive(Clone, Debug)]
pub struct Defaults {
    /// For `spec.provider`.
    pub provider: Provider,
    /// For `spec.metricsServer`.
    pub metrics_server: Url,
    /// The floor under `spec.analysis.interval`.
    pub min_interval: Duration,
    /// For `spec.analysis.drain`.
    pub drain: Duration,
    /// For `spec.kstatus`.
    pub kstatus: bool,
}

/// Why a spec cannot be carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A field has a value that cannot work.
    #[error("{field}: {problem}")]
    Invalid {
        /// The field's path.
        field: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A field asks for something that this version cannot do.
    #[error("{0} is not supported by this version of serin")]
    NotBuilt(String),
}

impl Refusal {
    fn invalid(field: impl Into<String>, problem: impl ToString) -> Self {
        Self::Invalid { field: field.into(), problem: problem.to_string() }
    }
}

impl Plan {
    /// Validates `spec`. `routers` says what each provider can do, or `None` if it is not built.
    ///
    /// With `pinned`, the plan keeps that binding whatever the spec now says.
    pub fn new(
        spec: &Value,
        defaults: &Defaults,
        routers: impl Fn(Provider) -> Option<Capabilities>,
        pinned: Option<&Binding>,
    ) -> Result<Self, Refusal> {
        let spec = decode(spec)?;
        support::refuse_unbuilt(&spec)?;
        let mut warnings = Vec::new();
        let binding = bind(&spec, defaults, pinned, &mut warnings)?;
        let provider = binding.provider;
        let capabilities = routers(provider).ok_or_else(|| {
            let source = if spec.provider.is_some() { "spec.provider" } else { "--mesh-provider" };
            Refusal::NotBuilt(format!("provider {provider} (from {source})"))
        })?;
        support::check_workload_fields(&spec, &mut warnings);
        support::check_routing_fields(&spec, provider, capabilities, &mut warnings)?;

        let analysis = spec.analysis.as_ref();
        let metrics = analysis.and_then(|analysis| analysis.metrics.as_deref()).unwrap_or_default();
        Ok(Self {
            service: ServicePlan::new(&spec)?,
            scaler: spec.autoscaler_ref.clone().filter(|_| binding.kind == TargetKind::Deployment),
            hooks: hooks::validate(analysis.and_then(|it| it.webhooks.as_deref()).unwrap_or_default(), &mut warnings)?,
            rules: Rules::new(&spec, defaults, provider, capabilities, &mut warnings)?,
            checks: checks::validate(metrics, &mut warnings)?,
            metrics_server: match set(&spec.metrics_server) {
                Some(text) => {
                    Self::http_url(text).map_err(|problem| Refusal::invalid("spec.metricsServer", problem))?
                }
                None => defaults.metrics_server.clone(),
            },
            kstatus: spec.kstatus.unwrap_or(defaults.kstatus),
            binding,
            warnings,
        })
    }

    /// The part of a valid `spec` that keeps traffic safe. It is a valid spec itself, with nothing to analyse.
    pub fn outline(spec: &Value) -> Value {
        let analysis = analysis_in(spec);
        let mut outline = json!({"analysis": {"iterations": 1}});
        for field in ["drain", "maxCanaryReplicas"] {
            outline["analysis"][field] = analysis[field].clone();
        }
        for field in ["targetRef", "autoscalerRef", "provider", "service", "progressDeadlineSeconds", "kstatus"] {
            outline[field] = spec[field].clone();
        }
        without_nulls(&outline)
    }

    /// Reads the address of a backend. The error leaves the text out, since it may hold credentials.
    pub fn http_url(text: &str) -> Result<Url, &'static str> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or("must be a URL that starts with http:// or https://")
    }
}

fn analysis_in(spec: &Value) -> &Value {
    if spec["analysis"].is_null() { &spec["canaryAnalysis"] } else { &spec["analysis"] }
}

fn decode(spec: &Value) -> Result<CanarySpec, Refusal> {
    let mut spec: CanarySpec = serde_path_to_error::deserialize(spec).map_err(|error| {
        let field = format!("spec.{}", error.path());
        Refusal::invalid(field.trim_end_matches('.'), error.inner())
    })?;
    spec.analysis = spec.analysis.or(spec.canary_analysis.take());
    Ok(spec)
}

fn bind(
    spec: &CanarySpec,
    defaults: &Defaults,
    pinned: Option<&Binding>,
    warnings: &mut Vec<String>,
) -> Result<Binding, Refusal> {
    let wanted = Binding {
        kind: spec.target_ref.kind,
        target: spec.target_ref.name.clone(),
        service: service::name(spec)?,
        provider: spec.provider.unwrap_or(defaults.provider),
    };
    match pinned {
        Some(pinned) if *pinned != wanted => {
            warnings.push(
                "a change to spec.targetRef, spec.service.name or spec.provider applies after this release".into(),
            );
            Ok(pinned.clone())
        }
        _ => Ok(wanted),
    }
}

/// Flagger writes an unset string as an empty one.
fn set(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
