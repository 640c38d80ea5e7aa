//! Fields that this version, or the chosen router, cannot honour. None is ignored in silence.

use super::{Refusal, set};
use crate::{
    Capabilities,
    resources::{CanarySpec, Provider, TargetKind},
};

pub(super) fn refuse_unbuilt(spec: &CanarySpec) -> Result<(), Refusal> {
    let unbuilt = [
        ("a Knative Service in spec.targetRef", spec.target_ref.api_version == "serving.knative.dev/v1"),
        ("spec.analysis.alerts", spec.analysis.as_ref().is_some_and(|analysis| listed(&analysis.alerts))),
    ];
    used(unbuilt).next().map_or(Ok(()), |field| Err(Refusal::NotBuilt(field.to_owned())))
}

pub(super) fn check_workload_fields(spec: &CanarySpec, warnings: &mut Vec<String>) {
    let kind = spec.target_ref.kind;
    let (unscaled, podless) = (kind != TargetKind::Deployment, kind == TargetKind::Service);
    let service = spec.service.clone().unwrap_or_default();
    let ceiling = spec.analysis.as_ref().and_then(|analysis| analysis.max_canary_replicas);
    let ignored = [
        ("spec.autoscalerRef", unscaled && spec.autoscaler_ref.is_some()),
        ("spec.analysis.maxCanaryReplicas", unscaled && ceiling.is_some()),
        ("spec.service.name", podless && set(&service.name).is_some_and(|name| name != spec.target_ref.name)),
        ("spec.service.portDiscovery", podless && on(service.port_discovery)),
        ("spec.service.headless", podless && on(service.headless)),
        ("spec.service.primary", podless && service.primary.is_some()),
        ("spec.service.canary", podless && service.canary.is_some()),
    ];
    warnings.extend(used(ignored).map(|field| format!("{field} has no effect on a {kind} target")));
}

pub(super) fn check_routing_fields(
    spec: &CanarySpec,
    provider: Provider,
    router: Capabilities,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let analysis = spec.analysis.clone().unwrap_or_default();
    if listed(&analysis.r#match) {
        // Going on would give everyone the version that only matching requests were to see.
        if router.weights {
            return Err(Refusal::invalid("spec.analysis.match", format!("provider {provider} cannot match requests")));
        }
        warnings.push(format!("A/B testing is not supported when using the {provider} provider"));
    }

    let service = spec.service.clone().unwrap_or_default();
    let ignored = [
        ("spec.ingressRef", spec.ingress_ref.is_some()),
        ("spec.routeRef", spec.route_ref.is_some()),
        ("spec.upstreamRef", spec.upstream_ref.is_some()),
        ("spec.service.backends", listed(&service.backends)),
        ("spec.service.backendTimeout", set(&service.backend_timeout).is_some()),
        ("spec.service.corsPolicy", service.cors_policy.is_some()),
        ("spec.service.delegation", on(service.delegation)),
        ("spec.service.gatewayRefs", listed(&service.gateway_refs)),
        ("spec.service.gateways", listed(&service.gateways)),
        ("spec.service.headers", service.headers.is_some()),
        ("spec.service.hosts", listed(&service.hosts)),
        ("spec.service.match", listed(&service.r#match)),
        ("spec.service.meshName", set(&service.mesh_name).is_some()),
        ("spec.service.mirror", listed(&service.mirror)),
        ("spec.service.retries", service.retries.is_some()),
        ("spec.service.rewrite", service.rewrite.is_some()),
        ("spec.service.timeout", set(&service.timeout).is_some()),
        ("spec.service.trafficPolicy", service.traffic_policy.is_some()),
        ("spec.analysis.mirror", on(analysis.mirror)),
        ("spec.analysis.mirrorWeight", analysis.mirror_weight.is_some_and(|weight| weight > 0)),
        ("spec.analysis.sessionAffinity", analysis.session_affinity.is_some()),
        ("spec.analysis.stepWeightPromotion", !router.weights && analysis.step_weight_promotion > Some(0)),
    ];
    warnings.extend(used(ignored).map(|field| format!("{field} has no effect with provider {provider}")));
    Ok(())
}

fn used<const N: usize>(fields: [(&'static str, bool); N]) -> impl Iterator<Item = &'static str> {
    fields.into_iter().filter_map(|(field, used)| used.then_some(field))
}

fn on(flag: Option<bool>) -> bool {
    flag == Some(true)
}

fn listed<T>(list: &Option<Vec<T>>) -> bool {
    list.as_ref().is_some_and(|list| !list.is_empty())
}
