//! The objects that a Canary acts on. This is a stored format.

use serde::{Deserialize, Serialize};

use super::{Defaults, SpecError, service};
use crate::{
    Kind, Side, TrafficMode,
    resources::{CanarySpec, Provider, RouteKind, TargetKind},
};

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
    /// The user's Ingress or ApisixRoute, for a router that works from one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The user's routes that take the place of a generated one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<UsersRoute>,
    /// What gives the candidate its share.
    #[serde(rename = "division", default, skip_serializing_if = "is_by_routes")]
    pub traffic_mode: TrafficMode,
}

fn is_by_routes(traffic_mode: &TrafficMode) -> bool {
    !traffic_mode.is_by_pods()
}

fn traffic_mode(spec: &CanarySpec) -> Result<TrafficMode, SpecError> {
    let by_pods = spec.analysis.as_ref().is_some_and(|analysis| analysis.split.is_some());
    match spec.target_ref.kind {
        TargetKind::StatefulSet => Ok(TrafficMode::StatefulSet),
        _ if !by_pods => Ok(TrafficMode::Routes),
        TargetKind::Deployment if spec.service.is_some() => Ok(TrafficMode::Endpoints),
        TargetKind::Deployment => Ok(TrafficMode::Workers),
        kind => Err(SpecError::invalid(
            "spec.analysis.split",
            format!("must be removed: a {kind} has no replica count"),
        )),
    }
}

/// One of `spec.existingRoutes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsersRoute {
    /// Its kind.
    pub kind: RouteKind,
    /// Its name.
    pub name: String,
    /// The names of the rules to split. With none, all that lead to the main Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
}

impl Binding {
    /// The objects that `spec` names, except the user's routes, which only some routers read.
    pub(super) fn new(spec: &CanarySpec, defaults: &Defaults) -> Result<Self, SpecError> {
        let provider = spec.provider.unwrap_or(defaults.provider);
        let target = &spec.target_ref;
        let is_knative =
            target.kind == TargetKind::Service && target.api_version == Kind::KNATIVE_SERVICE.api_version();
        if is_knative && spec.provider != Some(Provider::Knative) {
            return Err(SpecError::invalid(
                "spec.provider",
                "must be knative, since the target is a Knative Service",
            ));
        }
        if !is_knative && provider == Provider::Knative {
            let problem = "must be a Service of serving.knative.dev/v1, since the provider is knative";
            return Err(SpecError::invalid("spec.targetRef", problem));
        }
        if is_knative && spec.autoscaler_ref.is_some() {
            return Err(SpecError::invalid(
                "spec.autoscalerRef",
                "must be removed: Knative scales its own revisions",
            ));
        }
        let traffic_mode = traffic_mode(spec)?;
        let service = if is_knative || !traffic_mode.has_services() {
            target.name.clone()
        } else {
            service::name(spec)?
        };
        Ok(Self {
            kind: target.kind,
            target: target.name.clone(),
            service,
            provider,
            source: None,
            routes: Vec::new(),
            traffic_mode,
        })
    }

    /// Adds the user's routes from a `spec` that holds only what the router reads.
    pub(super) fn with_routes(self, spec: &CanarySpec) -> Result<Self, SpecError> {
        let ingress = spec.ingress_ref.as_ref().map(|ingress| &ingress.name);
        let source = ingress.or(spec.route_ref.as_ref().map(|route| &route.name)).cloned();
        let mut routes: Vec<UsersRoute> = Vec::new();
        for (index, route) in spec.existing_routes.iter().flatten().enumerate() {
            let field = format!("spec.existingRoutes[{index}]");
            if (route.kind == RouteKind::VirtualService) != (self.provider == Provider::Istio) {
                let problem = format!("provider {} cannot split a {}", self.provider, route.kind);
                return Err(SpecError::invalid(format!("{field}.kind"), problem));
            }
            if routes
                .iter()
                .any(|earlier| earlier.kind == route.kind && earlier.name == route.name)
            {
                return Err(SpecError::invalid(
                    field,
                    "repeats an earlier entry; list all of its rules in one",
                ));
            }
            let rules = route.rules.clone().unwrap_or_default();
            routes.push(UsersRoute {
                kind: route.kind,
                name: route.name.clone(),
                rules,
            });
        }
        Ok(Self { source, routes, ..self })
    }

    /// Whether the target is a Knative Service, whose revisions are the two sides.
    pub fn is_knative(&self) -> bool {
        self.provider == Provider::Knative
    }

    /// The kind of the target.
    pub fn target_kind(&self) -> Kind {
        if self.is_knative() {
            Kind::KNATIVE_SERVICE
        } else {
            self.kind.into()
        }
    }

    /// The name of the workload that runs `side`.
    pub fn workload(&self, side: Side) -> String {
        match side {
            Side::Stable if self.traffic_mode != TrafficMode::StatefulSet => format!("{}-primary", self.target),
            Side::Stable | Side::Candidate => self.target.clone(),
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
