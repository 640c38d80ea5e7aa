//! Where implementations differ in ways that their conditions report too late, or not at all.
//!
//! A route's status names its controllers, so they are known from initialization on, before any release.

use serde_json::Value;
use serin_api::{Objection, items, resources::Provider};

use super::status;
use crate::App;

const LINKERD: &str = "linkerd.io/policy-controller";
const TRAEFIK: &str = "traefik.io/gateway-controller";
const CILIUM: &str = "io.cilium/gateway-controller";
const NGINX: &str = "gateway.nginx.org/nginx-gateway-controller";

/// A filter that not every controller has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filter {
    Mirror,
    Rewrite,
    ResponseHeaders,
    /// Any filter on one backend.
    OnBackend,
}

struct Gap {
    controller: &'static str,
    filter: Filter,
    is_grpc_only: bool,
    /// What the controller does with that filter.
    effect: &'static str,
}

const FAILS: &str = "fails the requests of a rule with such a filter";
const IGNORES_ROUTE: &str = "ignores a route with such a filter";
const IGNORES_FILTER: &str = "ignores the filter that sets the cookie";

const GAPS: [Gap; 7] = [
    Gap {
        controller: LINKERD,
        filter: Filter::Mirror,
        is_grpc_only: false,
        effect: IGNORES_ROUTE,
    },
    Gap {
        controller: LINKERD,
        filter: Filter::Rewrite,
        is_grpc_only: false,
        effect: IGNORES_ROUTE,
    },
    Gap {
        controller: TRAEFIK,
        filter: Filter::Mirror,
        is_grpc_only: false,
        effect: FAILS,
    },
    Gap {
        controller: TRAEFIK,
        filter: Filter::ResponseHeaders,
        is_grpc_only: true,
        effect: FAILS,
    },
    Gap {
        controller: TRAEFIK,
        filter: Filter::OnBackend,
        is_grpc_only: true,
        effect: IGNORES_FILTER,
    },
    Gap {
        controller: CILIUM,
        filter: Filter::OnBackend,
        is_grpc_only: true,
        effect: IGNORES_FILTER,
    },
    Gap {
        controller: NGINX,
        filter: Filter::OnBackend,
        is_grpc_only: false,
        effect: FAILS,
    },
];

/// The names of the controllers that serve any of the application's routes.
fn serving<'a>(app: &App<'a>) -> Vec<&'a str> {
    let routes = app.found.iter().filter_map(|(_, route)| route.as_ref().ok());
    routes
        .flat_map(|route| status::parents(app, route))
        .filter_map(|it| it["controllerName"].as_str())
        .collect()
}

pub(super) fn is_istio(app: &App) -> bool {
    serving(app)
        .iter()
        .any(|controller| controller.starts_with("istio.io/"))
}

fn gaps(app: &App, filter: Filter) -> impl Iterator<Item = &'static Gap> {
    let is_grpc = app.plan.routing.choice.provider == Provider::GatewayApiGrpc;
    let controllers = serving(app);
    GAPS.iter().filter(move |gap| {
        gap.filter == filter && (is_grpc || !gap.is_grpc_only) && controllers.contains(&gap.controller)
    })
}

/// Whether `filter` can be written without failing requests. If not it is left out, and [`validate`] holds releases.
pub(super) fn can_take(app: &App, filter: Filter) -> bool {
    gaps(app, filter).all(|gap| gap.effect != FAILS)
}

pub(super) fn validate(app: &App) -> Result<(), String> {
    let (routing, service) = (&app.plan.routing, &app.plan.routing.service);
    let asked = [
        ("analysis.mirror", Filter::Mirror, app.plan.rules.mirror.is_some()),
        (
            "analysis.sessionAffinity",
            Filter::OnBackend,
            routing.affinity.is_some(),
        ),
        (
            "service.mirror",
            Filter::Mirror,
            service.mirror.as_ref().is_some_and(|mirrors| !mirrors.is_empty()),
        ),
        ("service.rewrite", Filter::Rewrite, service.rewrite.is_some()),
        (
            "service.headers.response",
            Filter::ResponseHeaders,
            service.headers.iter().any(|it| it.response.is_some()),
        ),
    ];
    for (field, filter, is_asked) in asked {
        if is_asked && let Some(Gap { controller, effect, .. }) = gaps(app, filter).next() {
            return Err(format!(
                "spec.{field} must be removed: the route is served by {controller}, which {effect}"
            ));
        }
    }
    Ok(())
}

/// Linkerd calls a route with a mirror or a rewrite Accepted, and goes on with the one that it had before.
pub(super) fn ignores(controller: &Value, spec: &Value) -> Option<Objection> {
    if *controller != LINKERD {
        return None;
    }
    let holders = items(&spec["rules"]).flat_map(|rule| items(&rule["backendRefs"]).chain([rule]));
    let mut kinds = holders
        .flat_map(|holder| items(&holder["filters"]))
        .filter_map(|filter| filter["type"].as_str());
    let kind = kinds.find(|kind| ["RequestMirror", "URLRewrite"].contains(kind))?;
    Some(Objection::Refused(format!(
        "has a {kind} filter, for which Linkerd ignores the whole route"
    )))
}
