//! Where implementations differ in ways that their conditions report too late, or not at all.
//!
//! A route's status names its controllers, so they are known from initialization on, before any release.

use serde_json::Value;
use serin_api::{Objection, items, resources::Provider};

use super::status;
use crate::RoutedApp;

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

/// A filter that one controller does not support.
struct UnsupportedFilter {
    controller: &'static str,
    filter: Filter,
    is_grpc_only: bool,
    /// What the controller does with that filter.
    effect: &'static str,
}

const FAILS_REQUESTS: &str = "fails the requests of a rule with such a filter";
const IGNORES_ROUTE: &str = "ignores a route with such a filter";
const IGNORES_FILTER: &str = "ignores the filter that sets the cookie";

const UNSUPPORTED_FILTERS: [UnsupportedFilter; 7] = [
    UnsupportedFilter {
        controller: LINKERD,
        filter: Filter::Mirror,
        is_grpc_only: false,
        effect: IGNORES_ROUTE,
    },
    UnsupportedFilter {
        controller: LINKERD,
        filter: Filter::Rewrite,
        is_grpc_only: false,
        effect: IGNORES_ROUTE,
    },
    UnsupportedFilter {
        controller: TRAEFIK,
        filter: Filter::Mirror,
        is_grpc_only: false,
        effect: FAILS_REQUESTS,
    },
    UnsupportedFilter {
        controller: TRAEFIK,
        filter: Filter::ResponseHeaders,
        is_grpc_only: true,
        effect: FAILS_REQUESTS,
    },
    UnsupportedFilter {
        controller: TRAEFIK,
        filter: Filter::OnBackend,
        is_grpc_only: true,
        effect: IGNORES_FILTER,
    },
    UnsupportedFilter {
        controller: CILIUM,
        filter: Filter::OnBackend,
        is_grpc_only: true,
        effect: IGNORES_FILTER,
    },
    UnsupportedFilter {
        controller: NGINX,
        filter: Filter::OnBackend,
        is_grpc_only: false,
        effect: FAILS_REQUESTS,
    },
];

/// The names of the controllers that serve any of the application's routes.
fn controller_names<'a>(app: &RoutedApp<'a>) -> Vec<&'a str> {
    let routes = app.found.iter().filter_map(|(_, route)| route.as_ref().ok());
    routes
        .flat_map(|route| status::parents(app, route))
        .filter_map(|it| it["controllerName"].as_str())
        .collect()
}

pub(super) fn is_istio(app: &RoutedApp) -> bool {
    controller_names(app)
        .iter()
        .any(|controller| controller.starts_with("istio.io/"))
}

fn unsupported_filters(app: &RoutedApp, filter: Filter) -> impl Iterator<Item = &'static UnsupportedFilter> {
    let is_grpc = app.routing.choice.provider == Provider::GatewayApiGrpc;
    let controllers = controller_names(app);
    UNSUPPORTED_FILTERS.iter().filter(move |unsupported| {
        unsupported.filter == filter
            && (is_grpc || !unsupported.is_grpc_only)
            && controllers.contains(&unsupported.controller)
    })
}

/// Whether `filter` can be written without failing requests. If not, it is left out and [`validate`] fails.
pub(super) fn can_write_filter(app: &RoutedApp, filter: Filter) -> bool {
    unsupported_filters(app, filter).all(|unsupported| unsupported.effect != FAILS_REQUESTS)
}

pub(super) fn validate(app: &RoutedApp) -> Result<(), String> {
    let (routing, service) = (app.routing, &app.routing.service);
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
        if is_asked && let Some(UnsupportedFilter { controller, effect, .. }) = unsupported_filters(app, filter).next()
        {
            return Err(format!(
                "spec.{field} must be removed: the route is served by {controller}, which {effect}"
            ));
        }
    }
    Ok(())
}

/// Linkerd calls a route with a mirror or a rewrite Accepted, and goes on with the one that it had before.
pub(super) fn linkerd_objection(controller: &Value, spec: &Value) -> Option<Objection> {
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
