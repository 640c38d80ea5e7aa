//! What is kept of a valid spec, so that traffic stays safe through an edit that is invalid or comes mid-release.

use serin_api::{
    Binding, Plan,
    resources::{Analysis, CanarySpec},
};

/// This is a stored format.
pub(crate) fn of(spec: &CanarySpec, plan: &Plan) -> CanarySpec {
    let written = spec.analysis.as_ref();
    let mut analysis = Analysis {
        drain: written.and_then(|it| it.drain.clone()),
        max_canary_replicas: written.and_then(|it| it.max_canary_replicas),
        jobs: written.and_then(|it| it.jobs.clone()),
        split: written.and_then(|it| it.split),
        ..Analysis::default()
    };
    // A valid spec needs steps, and these two are valid with any router.
    if plan.binding.traffic_mode.is_by_pods() {
        analysis.step_weight = Some(1);
    } else {
        analysis.iterations = Some(1);
    }
    let rest = CanarySpec {
        analysis: Some(analysis),
        autoscaler_ref: spec.autoscaler_ref.clone(),
        progress_deadline_seconds: spec.progress_deadline_seconds,
        kstatus: spec.kstatus,
        ..CanarySpec::default()
    };
    with_routing_of(spec, rest)
}

pub(crate) fn put_back(spec: &CanarySpec, last_good: &CanarySpec, binding: &Binding) -> CanarySpec {
    let mut spec = with_routing_of(last_good, spec.clone());
    // The operator's default may be what has changed.
    spec.provider = Some(binding.provider);
    // With no analysis, every release skips it.
    if spec.analysis.is_none() {
        spec.skip_analysis = Some(true);
    }
    spec.analysis.get_or_insert_default().split = binding.traffic_mode.split_by();
    spec
}

/// `rest`, with the fields of `spec` that say where traffic is routed.
fn with_routing_of(spec: &CanarySpec, rest: CanarySpec) -> CanarySpec {
    CanarySpec {
        target_ref: spec.target_ref.clone(),
        provider: spec.provider,
        service: spec.service.clone(),
        existing_routes: spec.existing_routes.clone(),
        ingress_ref: spec.ingress_ref.clone(),
        route_ref: spec.route_ref.clone(),
        upstream_ref: spec.upstream_ref.clone(),
        ..rest
    }
}
