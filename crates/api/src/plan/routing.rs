//! What a Canary asks of its router.

use std::time::Duration;

use super::{
    Affinity, Clause, Field, Match, Rules, SpecError, Style, UsersRoute, matching, non_empty, optional_duration,
};
use crate::{
    Lag, Percent, TrafficMode,
    resources::{CanarySpec, Provider, RouteKind, ServiceSpec, UpstreamRef},
};

/// All that decides which router serves a Canary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouterChoice {
    /// The provider.
    pub provider: Provider,
    /// Whether the routes are the user's own.
    pub existing: bool,
    /// Whether the application speaks plain TCP.
    pub tcp: bool,
}

/// What a router can do.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Whether it can give the candidate a share. Without that, every release is blue/green.
    pub weights: bool,
    /// The fields that it honours where they are set.
    pub reads: &'static [Field],
    /// The kinds that it can split in `existingRoutes`.
    pub route_kinds: &'static [RouteKind],
    /// The field that it cannot do without.
    pub needs: Option<Field>,
    /// Refuses values of those fields that it cannot express.
    pub validate: fn(&Routing) -> Result<(), SpecError>,
    /// How long it may take to follow a change, under its own default settings.
    pub lag: Lag,
}

/// The routing fields that one router reads. The others are unset.
#[derive(Clone, Debug, PartialEq)]
pub struct Routing {
    /// The router.
    pub choice: RouterChoice,
    /// The user's Ingress or ApisixRoute, if it works from one.
    pub source: Option<String>,
    /// The user's routes that take the place of a generated one.
    pub routes: Vec<UsersRoute>,
    /// The settings that routers take as the user wrote them.
    pub service: ServiceSpec,
    /// The requests that reach the application: at least one alternative.
    pub requests: Vec<Match>,
    /// Those among them that meet `analysis.match`, and so may reach the candidate. If this is empty, any request may.
    pub audience: Vec<Match>,
    /// Whether the audience is itself split by weight, and not sent to the candidate whole.
    pub audience_is_weighted: bool,
    /// The share of requests that a mirror copies, if that is not left to the router.
    pub mirror_share: Option<Percent>,
    /// The cookies that keep a client on one side.
    pub affinity: Option<Affinity>,
    /// The Upstream from which generated ones take their settings.
    pub upstream: Option<UpstreamRef>,
}

impl RouterChoice {
    /// The router that `spec` asks of `provider`. A split by pods needs none.
    pub fn new(provider: Provider, traffic_mode: TrafficMode, spec: &CanarySpec) -> Self {
        let provider = if traffic_mode.is_by_pods() {
            Provider::Kubernetes
        } else {
            provider
        };
        let protocol = spec
            .service
            .as_ref()
            .and_then(|service| non_empty(&service.app_protocol));
        Self {
            provider,
            existing: spec.existing_routes.as_ref().is_some_and(|routes| !routes.is_empty()),
            tcp: protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case("tcp")),
        }
    }
}

impl Routing {
    /// Validates what `spec`, which has only fields that the router reads, asks of it.
    pub fn new(
        choice: RouterChoice,
        router: &Capabilities,
        spec: &CanarySpec,
        rules: &Rules,
    ) -> Result<Self, SpecError> {
        let routes = users_routes(spec, choice.provider, router.route_kinds)?;
        let ingress = spec.ingress_ref.as_ref().map(|ingress| &ingress.name);
        let source = ingress.or(spec.route_ref.as_ref().map(|route| &route.name)).cloned();
        let service = spec.service.clone().unwrap_or_default();
        let analysis = spec.analysis.as_ref();
        let requests = matching::requests(service.r#match.as_deref().unwrap_or_default())?;
        let audience = matching::audience(
            analysis.and_then(|it| it.r#match.as_deref()).unwrap_or_default(),
            &requests,
        )?;
        let affinity = analysis.and_then(|it| it.session_affinity.as_ref());
        let affinity = affinity
            .map(|affinity| Affinity::new(affinity, rules.interval))
            .transpose()?;
        if affinity.is_some() {
            // Affinity adds a test of the Cookie header, which must not clash with the user's own.
            for request in &requests {
                request.clone().and([Affinity::clause("")])?;
            }
        }
        Ok(Self {
            choice,
            source,
            routes,
            audience_is_weighted: !audience.is_empty() && rules.steps.style() == Style::Weighted,
            mirror_share: analysis
                .and_then(|it| it.mirror_weight)
                .filter(|share| *share > 0)
                .map(Percent::clamped),
            upstream: spec.upstream_ref.clone(),
            service,
            requests,
            audience,
            affinity,
        })
    }

    /// Refuses the first condition for which `translate` returns `None`. To leave it out would widen the match.
    pub fn expressible<T>(&self, translate: impl Fn(&Clause) -> Option<T>) -> Result<(), SpecError> {
        let mut clauses = self
            .requests
            .iter()
            .chain(&self.audience)
            .flat_map(|entry| &entry.clauses);
        clauses
            .find(|clause| translate(clause).is_none())
            .map_or(Ok(()), |clause| {
                let problem = format!("provider {} cannot express this condition", self.choice.provider);
                Err(SpecError::invalid(&clause.field, problem))
            })
    }

    /// Reads `text`, which is the field `spec.service.<field>`, as a duration.
    pub fn duration(field: &str, text: &Option<String>) -> Result<Option<Duration>, SpecError> {
        optional_duration(&format!("spec.service.{field}"), text)
    }
}

fn users_routes(spec: &CanarySpec, provider: Provider, kinds: &[RouteKind]) -> Result<Vec<UsersRoute>, SpecError> {
    let mut routes: Vec<UsersRoute> = Vec::new();
    for (index, route) in spec.existing_routes.iter().flatten().enumerate() {
        let field = format!("spec.existingRoutes[{index}]");
        if !kinds.contains(&route.kind) {
            let problem = format!("provider {provider} cannot split a {}", route.kind);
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
    Ok(routes)
}
