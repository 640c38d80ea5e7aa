//! The table of routers. A new one is a file here, and a line in [`Router::of`].

mod alb;
mod apisix;
mod app_mesh;
mod contour;
pub(crate) mod existing;
mod gateway;
mod gloo;
mod hosts;
mod ingress;
mod ingress_copy;
pub(crate) mod istio;
pub(crate) mod knative;
mod kuma;
mod nginx;
pub(crate) mod overlap;
mod skipper;
mod smi;
mod traefik;

use jiff::Timestamp;
use serde_json::Value;
use serin_api::{Capabilities, Kind, Lag, Objection, RouterChoice, Split, resources::Provider};

use crate::{Lookup, Object, Reference, RoutedApp, lookup::LookupKeys};

/// The annotations of a Canary that some router reads.
pub const CANARY_ANNOTATIONS: [&str; 2] = [app_mesh::ACCESS_LOG, kuma::MESH];

/// A mesh or ingress controller.
#[derive(Clone, Copy, Debug)]
pub struct Router {
    /// What it can do.
    pub capabilities: Capabilities,
    /// The kinds of the objects that are made for it.
    pub kinds: &'static [Kind],
    /// Whether it changes objects that stay their user's, which must be undone however the Canary is deleted.
    pub edits_users_objects: bool,
    /// The kind of the user's objects that stay edited between releases, other than those in `existingRoutes`.
    pub(crate) edits_at_rest: Option<Kind>,
    /// The kind of target that carries its split, if the admission webhook is to keep that through an edit.
    pub(crate) held_kind: Option<HeldKind>,
    /// The objects that it reads by name.
    pub(crate) references: fn(&RoutedApp) -> Vec<Reference>,
    /// The objects that it searches for by key.
    pub(crate) lookups: fn(&RoutedApp) -> Vec<Lookup>,
    /// How those are indexed.
    pub(crate) lookup_keys: &'static [LookupKeys],
    /// Whether the sides' Services take this label or annotation from the main one.
    pub(crate) side_metadata: fn(&str) -> bool,
    /// Fails if any of these objects is not as it needs it.
    pub(crate) validate_references: fn(&RoutedApp) -> Result<(), String>,
    /// Its objects that are the same at every split.
    pub(crate) side_objects: fn(&RoutedApp) -> Vec<Object>,
    /// Its objects that depend on the split. Every split has the same ones, but a hand-back may add a side object.
    pub(crate) render: fn(&RoutedApp, Split) -> Vec<Object>,
    /// The objection to a split in a route's generation and status, worded as the end of a sentence about the route.
    pub(crate) objection: fn(&RoutedApp, Split, &Value) -> Option<Objection>,
    /// Its lag, if the objects that it reads show that to differ from the one in its capabilities.
    pub(crate) lag: fn(&RoutedApp) -> Option<Lag>,
    /// For one that reaches a split in timed steps: when the step that it renders now is over, unless it is the last.
    pub(crate) next_overlap_change: fn(&RoutedApp, Split) -> Option<Timestamp>,
}

/// A kind of target that is also a route.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HeldKind {
    pub kind: Kind,
    /// What to store when someone other than serin updates one from the first value to the second.
    pub admit: fn(&Value, &Value) -> Value,
}

/// Weights, and nothing else.
const WEIGHTS_ONLY: Capabilities = Capabilities {
    weights: true,
    reads: &[],
    route_kinds: &[],
    needs: None,
    validate: |_| Ok(()),
    lag: Lag::WATCHING,
};

/// The defaults, from which each router overrides what it needs.
const ROUTER_DEFAULTS: Router = Router {
    capabilities: WEIGHTS_ONLY,
    kinds: &[],
    edits_users_objects: false,
    edits_at_rest: None,
    held_kind: None,
    references: |_| Vec::new(),
    lookups: |_| Vec::new(),
    lookup_keys: &[],
    side_metadata: |_| false,
    validate_references: |_| Ok(()),
    side_objects: |_| Vec::new(),
    render: |_, _| Vec::new(),
    objection: |_, _, _| None,
    lag: |_| None,
    next_overlap_change: |_, _| None,
};

/// No router: the main Service's selector is the only switch.
const SERVICES_ONLY: Router = Router {
    capabilities: Capabilities {
        weights: false,
        ..WEIGHTS_ONLY
    },
    ..ROUTER_DEFAULTS
};

impl Router {
    /// The router that serves `choice`.
    pub fn of(
        RouterChoice {
            provider,
            existing,
            tcp,
        }: RouterChoice,
    ) -> &'static Self {
        match provider {
            Provider::Alb => &alb::ROUTER,
            Provider::Apisix => &apisix::ROUTER,
            Provider::AppMesh | Provider::AppMeshV1beta2 => &app_mesh::ROUTER,
            Provider::Contour => &contour::ROUTER,
            Provider::GatewayApiGrpc | Provider::GatewayApiV1 | Provider::GatewayApiV1beta1 if existing => {
                &existing::GATEWAY
            }
            Provider::GatewayApiGrpc => &gateway::GRPC,
            Provider::GatewayApiV1 => &gateway::V1,
            Provider::GatewayApiV1beta1 => &gateway::V1BETA1,
            Provider::Gloo => &gloo::ROUTER,
            Provider::Istio if existing => &existing::ISTIO,
            Provider::Istio if tcp => &istio::TCP,
            Provider::Istio => &istio::HTTP,
            Provider::Knative => &knative::ROUTER,
            Provider::Kubernetes => &SERVICES_ONLY,
            Provider::Kuma => &kuma::TRAFFIC_ROUTES,
            Provider::KumaMeshHttpRoute => &kuma::MESH_HTTP_ROUTES,
            Provider::Linkerd | Provider::SmiV1alpha1 => &smi::V1ALPHA1,
            Provider::Nginx => &nginx::ROUTER,
            Provider::Osm | Provider::SmiV1alpha2 => &smi::V1ALPHA2,
            Provider::Skipper => &skipper::ROUTER,
            Provider::SmiV1alpha3 => &smi::V1ALPHA3,
            Provider::Traefik => &traefik::ROUTER,
        }
    }

    /// Every router, and some of them more than once.
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        let of = |&provider| {
            [false, true].map(|existing| {
                Self::of(RouterChoice {
                    provider,
                    existing,
                    tcp: false,
                })
            })
        };
        Provider::ALL.iter().flat_map(of)
    }

    /// The router that `provider` names, with no other setting.
    pub(crate) fn of_provider(provider: Provider) -> &'static Self {
        Self::of(RouterChoice {
            provider,
            existing: false,
            tcp: false,
        })
    }

    /// The kinds that may have been made for `provider`.
    pub fn kinds_of(provider: Provider) -> &'static [Kind] {
        Self::of_provider(provider).kinds
    }
}

/// The non-empty items of a comma-separated list.
fn comma_separated(list: &Option<String>) -> Vec<&str> {
    list.iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .filter(|word| !word.is_empty())
        .collect()
}
