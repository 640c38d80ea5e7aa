//! Whose series the built-in metrics of a Canary read.

use serin_api::{Plan, resources::Provider};

/// The provider whose series measure `plan`. `default` is the operator's `--mesh-provider`, and `smi_mesh` what follows
/// that flag's second colon.
pub fn metrics_provider(plan: &Plan, default: Provider, smi_mesh: Option<&str>) -> Provider {
    use Provider::*;
    let metrics_provider = measuring_provider(plan.binding.provider, default, smi_mesh);
    let traffic_mode = plan.binding.traffic_mode;
    // These meshes label a request with its workload, however it was routed.
    let labels_by_workload = matches!(
        metrics_provider,
        Istio | Linkerd | Osm | SmiV1alpha1 | SmiV1alpha2 | SmiV1alpha3
    );
    if !traffic_mode.is_by_pods() || (labels_by_workload && traffic_mode.has_primary()) {
        metrics_provider
    } else {
        Kubernetes
    }
}

/// The provider whose series measure a Canary that `provider` routes. An operator that is set to Linkerd uses Linkerd's
/// series whatever the router, which is how Linkerd works behind an ingress controller.
fn measuring_provider(provider: Provider, default: Provider, smi_mesh: Option<&str>) -> Provider {
    match (provider, smi_mesh.and_then(Provider::named)) {
        (Provider::Knative, _) => provider,
        (_, mesh) if default == Provider::Linkerd || mesh == Some(Provider::Linkerd) => Provider::Linkerd,
        (Provider::SmiV1alpha1 | Provider::SmiV1alpha2 | Provider::SmiV1alpha3, Some(mesh)) => mesh,
        _ => provider,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linkerd_measures_behind_any_router_but_knative_and_smi_goes_by_its_mesh() {
        use Provider::*;
        assert_eq!(
            [Nginx, Knative].map(|provider| measuring_provider(provider, Linkerd, None)),
            [Linkerd, Knative]
        );
        assert_eq!(measuring_provider(Nginx, SmiV1alpha2, Some("linkerd")), Linkerd);
        assert_eq!(
            [SmiV1alpha2, Nginx].map(|provider| measuring_provider(provider, SmiV1alpha2, Some("osm"))),
            [Osm, Nginx]
        );
        assert_eq!(measuring_provider(Nginx, Knative, None), Nginx);
    }
}
