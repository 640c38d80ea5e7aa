//! Fields that the target or the router cannot honour. Each gets a warning or an error.

use serde_json::Value;

use super::{RouterChoice, Routing, SpecError, non_empty};
use crate::{
    Lag, TrafficMode,
    resources::{CanarySpec, TargetKind},
};

/// What a router can do.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Whether it can give the candidate a share. Without that, every release is blue/green.
    pub weights: bool,
    /// The fields that it honours where they are set.
    pub reads: &'static [Field],
    /// The field that it cannot do without.
    pub needs: Option<Field>,
    /// Refuses values of those fields that it cannot express.
    pub validate: fn(&Routing) -> Result<(), SpecError>,
    /// How long it may take to follow a change, under its own default settings.
    pub lag: Lag,
}

/// A field of a spec that only some routers honour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field(&'static str);

macro_rules! fields {
    ($($name:ident = $path:literal,)*) => {
        impl Field {
            $(#[doc = concat!("`spec.", $path, "`")] pub const $name: Self = Self($path);)*

            /// Each comes before the fields within it.
            const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

fields! {
    EXISTING_ROUTES = "existingRoutes",
    INGRESS_REF = "ingressRef",
    ROUTE_REF = "routeRef",
    UPSTREAM_REF = "upstreamRef",
    BACKENDS = "service.backends",
    BACKEND_TIMEOUT = "service.backendTimeout",
    CORS = "service.corsPolicy",
    CORS_ORIGIN_TESTS = "service.corsPolicy.allowOrigins",
    DELEGATION = "service.delegation",
    GATEWAY_REFS = "service.gatewayRefs",
    GATEWAYS = "service.gateways",
    HEADERS = "service.headers",
    HOSTS = "service.hosts",
    MATCH = "service.match",
    MESH_NAME = "service.meshName",
    PERMANENT_MIRROR = "service.mirror",
    RETRIES = "service.retries",
    REWRITE = "service.rewrite",
    TIMEOUT = "service.timeout",
    TRAFFIC_POLICY = "service.trafficPolicy",
    AUDIENCE = "analysis.match",
    MIRROR = "analysis.mirror",
    MIRROR_WEIGHT = "analysis.mirrorWeight",
    AFFINITY = "analysis.sessionAffinity",
    PRIMARY_COOKIE = "analysis.sessionAffinity.primaryCookieName",
}

impl Field {
    fn is_set(self, spec: &Value) -> bool {
        match self.0.split('.').fold(spec, |value, key| &value[key]) {
            Value::Null | Value::Bool(false) => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            other => other.as_f64().is_none_or(|number| number > 0.0),
        }
    }

    /// Removes it from `spec`, and says whether it was set.
    fn remove_from(self, spec: &mut Value) -> bool {
        if !self.is_set(spec) {
            return false;
        }
        self.0.split('.').fold(spec, |value, key| &mut value[key]).take();
        true
    }
}

pub(super) fn warn_of_ignored_workload_fields(spec: &CanarySpec, warnings: &mut Vec<String>) {
    let kind = spec.target_ref.kind;
    let is_not_deployment = kind != TargetKind::Deployment;
    let is_service = kind == TargetKind::Service;
    let service = spec.service.clone().unwrap_or_default();
    let ceiling = spec.analysis.as_ref().and_then(|analysis| analysis.max_canary_replicas);
    let in_place = kind == TargetKind::StatefulSet;
    let pods_may_be_down = spec
        .analysis
        .as_ref()
        .and_then(|it| it.canary_ready_threshold)
        .is_some_and(|it| it < 100);
    let ignored = [
        ("spec.service", in_place && spec.service.is_some()),
        ("spec.analysis.canaryReadyThreshold", in_place && pods_may_be_down),
        ("spec.autoscalerRef", is_not_deployment && spec.autoscaler_ref.is_some()),
        (
            "spec.analysis.maxCanaryReplicas",
            is_not_deployment && ceiling.is_some(),
        ),
        (
            "spec.service.name",
            is_service && non_empty(&service.name).is_some_and(|name| name != spec.target_ref.name),
        ),
        (
            "spec.service.portDiscovery",
            is_service && service.port_discovery == Some(true),
        ),
        ("spec.service.headless", is_service && service.headless == Some(true)),
        ("spec.service.primary", is_service && service.primary.is_some()),
        ("spec.service.canary", is_service && service.canary.is_some()),
    ];
    let ignored = ignored.into_iter().filter(|(_, used)| *used);
    warnings.extend(ignored.map(|(field, _)| format!("{field} has no effect on a {kind} target")));
}

/// Removes from `spec` the routing fields that will have no effect, with a warning for each.
pub(super) fn remove_unsupported_fields(
    spec: &mut Value,
    traffic_mode: TrafficMode,
    choice: RouterChoice,
    router: &Capabilities,
    warnings: &mut Vec<String>,
) -> Result<(), SpecError> {
    let reads = |field| router.reads.contains(&field) || router.needs == Some(field);
    let provider = choice.provider;
    let name = match choice {
        _ if traffic_mode.is_by_pods() => "a split by pods".to_owned(),
        RouterChoice { existing: true, .. } if reads(Field::EXISTING_ROUTES) => "spec.existingRoutes".to_owned(),
        RouterChoice { tcp: true, .. } => format!("provider {provider} and appProtocol tcp"),
        _ => format!("provider {provider}"),
    };
    if let Some(Field(path)) = router.needs.filter(|field| !field.is_set(spec)) {
        return Err(SpecError::invalid(
            format!("spec.{path}"),
            format!("is required with {name}"),
        ));
    }
    // Ignoring the field would leave the user's routes unsplit, with no sign of it.
    if !reads(Field::EXISTING_ROUTES) && choice.existing {
        return Err(SpecError::invalid(
            "spec.existingRoutes",
            format!("needs Gateway API or Istio, not {name}"),
        ));
    }
    if !reads(Field::AUDIENCE) && Field::AUDIENCE.remove_from(spec) {
        // Going on would give everyone the version that only matching requests were to see.
        if router.weights {
            return Err(SpecError::invalid(
                "spec.analysis.match",
                format!("requests cannot be matched with {name}"),
            ));
        }
        warnings.push(format!(
            "A/B testing is not supported when using the {provider} provider"
        ));
    }

    let mut ignore = |spec: &mut Value, field: Field, because: &str| {
        if field.remove_from(spec) {
            warnings.push(format!("spec.{} has no effect with {because}", field.0));
        }
    };
    Field::ALL
        .iter()
        .filter(|field| !reads(**field))
        .for_each(|field| ignore(spec, *field, &name));
    if !router.weights || traffic_mode.is_by_pods() {
        ignore(spec, Field("analysis.stepWeightPromotion"), &name);
    }
    if Field::AUDIENCE.is_set(spec) {
        [Field::MIRROR, Field::AFFINITY]
            .into_iter()
            .for_each(|field| ignore(spec, field, "spec.analysis.match"));
    }
    if Field("analysis.iterations").is_set(spec) {
        ignore(spec, Field::AFFINITY, "spec.analysis.iterations");
    } else if Field::AUDIENCE.is_set(spec) {
        warnings.push(
            "spec.analysis.match without iterations is no A/B test: the weights apply to matching requests alone"
                .into(),
        );
    }
    Ok(())
}
