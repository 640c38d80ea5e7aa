//! The fields of a spec that only some routers or kinds of workload honour.

use std::fmt;

use crate::resources::{
    AutoscalerRef, CanarySpec, CorsPolicy, CustomMetadata, Headers, IngressRef, Retries, Rewrite, RouteRef,
    ServiceSpec, SessionAffinity, TrafficPolicy, UpstreamRef,
};

/// A field of a spec that only some routers or kinds of workload honour.
#[derive(Clone, Copy)]
pub struct Field {
    path: &'static str,
    is_set: fn(&CanarySpec) -> bool,
    clear: fn(&mut CanarySpec),
}

/// Each row has a constant's name, the field's path as users write it, and the structs that lead to it in Rust.
macro_rules! fields {
    ($($name:ident = $path:literal [$($parent:ident)*] $field:ident,)*) => {
        impl Field {
            $(#[doc = concat!("`spec.", $path, "`")]
            pub const $name: Self = Self {
                path: concat!("spec.", $path),
                is_set: |spec| {
                    let parent = Some(spec)$(.and_then(|it| it.$parent.as_ref()))*;
                    parent.and_then(|it| it.$field.as_ref()).is_some_and(FieldValue::asks_for_something)
                },
                clear: |spec| {
                    let parent = Some(spec)$(.and_then(|it| it.$parent.as_mut()))*;
                    if let Some(parent) = parent {
                        parent.$field = None;
                    }
                },
            };)*
        }
    };
}

fields! {
    EXISTING_ROUTES = "existingRoutes" [] existing_routes,
    INGRESS_REF = "ingressRef" [] ingress_ref,
    ROUTE_REF = "routeRef" [] route_ref,
    UPSTREAM_REF = "upstreamRef" [] upstream_ref,
    AUTOSCALER = "autoscalerRef" [] autoscaler_ref,
    SERVICE = "service" [] service,
    BACKENDS = "service.backends" [service] backends,
    BACKEND_TIMEOUT = "service.backendTimeout" [service] backend_timeout,
    CORS = "service.corsPolicy" [service] cors_policy,
    CORS_ORIGIN_TESTS = "service.corsPolicy.allowOrigins" [service cors_policy] allow_origins,
    DELEGATION = "service.delegation" [service] delegation,
    GATEWAY_REFS = "service.gatewayRefs" [service] gateway_refs,
    GATEWAYS = "service.gateways" [service] gateways,
    HEADERS = "service.headers" [service] headers,
    HOSTS = "service.hosts" [service] hosts,
    MATCH = "service.match" [service] r#match,
    MESH_NAME = "service.meshName" [service] mesh_name,
    PERMANENT_MIRROR = "service.mirror" [service] mirror,
    RETRIES = "service.retries" [service] retries,
    REWRITE = "service.rewrite" [service] rewrite,
    TIMEOUT = "service.timeout" [service] timeout,
    TRAFFIC_POLICY = "service.trafficPolicy" [service] traffic_policy,
    PORT_DISCOVERY = "service.portDiscovery" [service] port_discovery,
    HEADLESS = "service.headless" [service] headless,
    PRIMARY_METADATA = "service.primary" [service] primary,
    CANARY_METADATA = "service.canary" [service] canary,
    AUDIENCE = "analysis.match" [analysis] r#match,
    MIRROR = "analysis.mirror" [analysis] mirror,
    MIRROR_WEIGHT = "analysis.mirrorWeight" [analysis] mirror_weight,
    AFFINITY = "analysis.sessionAffinity" [analysis] session_affinity,
    PRIMARY_COOKIE = "analysis.sessionAffinity.primaryCookieName" [analysis session_affinity] primary_cookie_name,
    RETURN_STEP = "analysis.stepWeightPromotion" [analysis] step_weight_promotion,
    ITERATIONS = "analysis.iterations" [analysis] iterations,
    CEILING = "analysis.maxCanaryReplicas" [analysis] max_canary_replicas,
}

impl Field {
    /// Those that a router must declare, each before the fields within it.
    pub const OF_ROUTERS: [Self; 25] = [
        Self::EXISTING_ROUTES,
        Self::INGRESS_REF,
        Self::ROUTE_REF,
        Self::UPSTREAM_REF,
        Self::BACKENDS,
        Self::BACKEND_TIMEOUT,
        Self::CORS,
        Self::CORS_ORIGIN_TESTS,
        Self::DELEGATION,
        Self::GATEWAY_REFS,
        Self::GATEWAYS,
        Self::HEADERS,
        Self::HOSTS,
        Self::MATCH,
        Self::MESH_NAME,
        Self::PERMANENT_MIRROR,
        Self::RETRIES,
        Self::REWRITE,
        Self::TIMEOUT,
        Self::TRAFFIC_POLICY,
        Self::AUDIENCE,
        Self::MIRROR,
        Self::MIRROR_WEIGHT,
        Self::AFFINITY,
        Self::PRIMARY_COOKIE,
    ];

    /// Its path, such as `spec.service.hosts`.
    pub fn path(self) -> &'static str {
        self.path
    }

    /// Whether `spec` asks for something with it. Flagger writes an unset field as an empty or zero one.
    pub fn is_set(self, spec: &CanarySpec) -> bool {
        (self.is_set)(spec)
    }

    /// Removes it from `spec` if it is set, and says whether it was.
    pub fn remove_from(self, spec: &mut CanarySpec) -> bool {
        let is_set = self.is_set(spec);
        if is_set {
            (self.clear)(spec);
        }
        is_set
    }
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl fmt::Debug for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path)
    }
}

trait FieldValue {
    fn asks_for_something(&self) -> bool {
        true
    }
}

impl FieldValue for bool {
    fn asks_for_something(&self) -> bool {
        *self
    }
}

impl FieldValue for i64 {
    fn asks_for_something(&self) -> bool {
        *self > 0
    }
}

impl FieldValue for String {
    fn asks_for_something(&self) -> bool {
        !self.is_empty()
    }
}

impl<T> FieldValue for Vec<T> {
    fn asks_for_something(&self) -> bool {
        !self.is_empty()
    }
}

impl FieldValue for AutoscalerRef {}
impl FieldValue for CorsPolicy {}
impl FieldValue for CustomMetadata {}
impl FieldValue for Headers {}
impl FieldValue for IngressRef {}
impl FieldValue for Retries {}
impl FieldValue for Rewrite {}
impl FieldValue for RouteRef {}
impl FieldValue for ServiceSpec {}
impl FieldValue for SessionAffinity {}
impl FieldValue for TrafficPolicy {}
impl FieldValue for UpstreamRef {}
