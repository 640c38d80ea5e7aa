//! The stages from a decoded spec to its plan, in order.

use serin_api::{
    Binding, Defaults, Hooks, Plan, RouterChoice, Routing, Rules, RulesInput, ServicePlan, SpecError, Warning,
    WorkloadKind, optional_duration, resources::CanarySpec, validate_access, validate_checks, validate_jobs,
};
use serin_traffic::Router;

use crate::{defaults, restrictions, support};

/// The operator's flags, as far as they decide whether a spec is valid and what it means.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    /// What applies where a Canary sets nothing.
    pub defaults: &'a Defaults,
    /// Whether the admission webhook is on.
    pub holds_edits: bool,
    /// Whether a Canary may refer to objects in other namespaces.
    pub cross_namespace_refs: bool,
}

pub(crate) fn run(mut spec: CanarySpec, namespace: &str, settings: Settings) -> Result<Plan, SpecError> {
    let mut warnings = Vec::new();
    let effective = defaults::apply(&spec, settings.defaults)?;
    let provider = effective.provider;
    let template_names = [
        spec.ingress_ref.as_ref().map(|ingress| ingress.name.clone()),
        spec.route_ref.as_ref().map(|route| route.name.clone()),
    ];

    let kind = WorkloadKind::of(&spec.target_ref)
        .ok_or_else(|| SpecError::invalid("spec.targetRef.kind", "cannot be released"))?;
    let workload = serin_workload::of(kind);
    support::require_matching_provider(&spec, kind, provider)?;
    let traffic_mode = workload.traffic_mode(&spec)?;
    let services = traffic_mode.has_services().then_some(workload.properties().services);
    let main_service = ServicePlan::main_name(&spec, services)?;
    support::fit_to_workload(&mut spec, kind, &mut warnings);

    let choice = RouterChoice::new(provider, traffic_mode, &spec);
    let mut router = Router::of(choice).capabilities;
    router.weights |= traffic_mode.is_by_pods();
    support::fit_to_router(&mut spec, traffic_mode, choice, &router, &mut warnings)?;

    let service = ServicePlan::new(&spec, services)?;
    let input = RulesInput {
        provider,
        traffic_mode,
        weights: router.weights,
        lag: router.lag,
        drain: effective.drain,
        min_interval: settings.defaults.min_interval,
    };
    let rules = Rules::new(&spec, input, &mut warnings)?;
    let routing = Routing::new(choice, &router, &spec, &rules)?;
    (router.validate)(&routing)?;

    let analysis = spec.analysis.unwrap_or_default();
    let hooks = Hooks::new(&analysis.webhooks.unwrap_or_default(), &mut warnings)?;
    let jobs = validate_jobs(&analysis.jobs.unwrap_or_default(), rules.skip_analysis)?;
    let checks = validate_checks(&analysis.metrics.unwrap_or_default(), &rules, &mut warnings)?;
    let metrics_access = validate_access(&spec.metrics_access)?;
    let error_tolerance = optional_duration("spec.analysis.tolerateErrorsFor", &analysis.tolerate_errors_for)?;

    if !settings.cross_namespace_refs {
        restrictions::require_same_namespace(&checks, &analysis.alerts.unwrap_or_default(), namespace)?;
    }
    if !settings.holds_edits
        && let Some(risk) = workload.properties().risk_without_webhook
    {
        warnings.push(Warning::worded("spec.targetRef", risk));
    }

    Ok(Plan {
        binding: Binding {
            kind,
            target: spec.target_ref.name,
            service: main_service,
            provider,
            source: routing.source.clone(),
            routes: routing.routes.clone(),
            traffic_mode,
        },
        service,
        routers: vec![routing],
        scaler: spec.autoscaler_ref,
        scaler_problem: None,
        hooks,
        jobs,
        rules,
        checks,
        metrics_server: effective.metrics_server,
        metrics_access,
        template_names,
        error_tolerance: error_tolerance.filter(|span| !span.is_zero()),
        kstatus: effective.kstatus,
        warnings,
    })
}
