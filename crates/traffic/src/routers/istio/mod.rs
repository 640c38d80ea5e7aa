//! Istio: a VirtualService, and the DestinationRules that the sides need.

mod callers;
mod destination_rules;
mod ports;
mod status;
mod virtual_service;
pub(super) mod waypoints;

use serin_api::{Capabilities, Field, Kind};

pub(super) use self::status::objection_to_users;
use self::virtual_service::{
    http_route, render_http_clause, render_tcp_clause, tcp_route, validate_audience, validate_delegation,
};
use super::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY};
use crate::RoutedApp;

pub(super) const VIRTUAL_SERVICE: Kind = Kind {
    fallbacks: &["v1", "v1alpha3"],
    ..Kind::mesh("networking.istio.io", "v1beta1", "VirtualService", "virtualservices")
};
const DESTINATION_RULE: Kind = Kind {
    name: "DestinationRule",
    plural: "destinationrules",
    ..VIRTUAL_SERVICE
};

const EXPORT_TO: &str = "networking.istio.io/exportTo";

pub(super) const HTTP: Router = Router {
    capabilities: Capabilities {
        reads: &[
            Field::HOSTS,
            Field::GATEWAYS,
            Field::DELEGATION,
            Field::TRAFFIC_POLICY,
            Field::MATCH,
            Field::TIMEOUT,
            Field::RETRIES,
            Field::CORS,
            Field::CORS_ORIGIN_TESTS,
            Field::HEADERS,
            Field::REWRITE,
            Field::AUDIENCE,
            Field::MIRROR,
            Field::MIRROR_WEIGHT,
            Field::AFFINITY,
            Field::PRIMARY_COOKIE,
        ],
        validate: |routing| {
            validate_delegation(routing)
                .and(validate_audience(routing))
                .and(routing.expressible(render_http_clause))
        },
        ..WEIGHTS_ONLY
    },
    kinds: &[VIRTUAL_SERVICE, DESTINATION_RULE],
    lookups: |app| [destination_rules::lookups(app), waypoints::lookups(app)].concat(),
    lookup_keys: &[
        (DESTINATION_RULE, destination_rules::keys),
        (Kind::NAMESPACE, waypoints::enrolled_namespace),
        (waypoints::POLICIES[0], waypoints::targeted_services),
        (waypoints::POLICIES[1], waypoints::targeted_services),
    ],
    side_metadata: is_read_on_a_service,
    validate_references: |app| destination_rules::validate(app).and(waypoints::validate(app)),
    side_objects: destination_rules::render,
    render: |app, split| virtual_service::render(app, split, "http", http_route),
    objection: status::objection,
    ..ROUTER_DEFAULTS
};

pub(super) const TCP: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::HOSTS, Field::GATEWAYS, Field::TRAFFIC_POLICY, Field::MATCH],
        validate: |routing| routing.expressible(render_tcp_clause),
        ..WEIGHTS_ONLY
    },
    render: |app, split| virtual_service::render(app, split, "tcp", tcp_route),
    ..HTTP
};

/// These choose a Service's waypoint, who sees it, and how its endpoints are picked.
fn is_read_on_a_service(key: &str) -> bool {
    ["istio.io/", "networking.istio.io/", "alpha.istio.io/"]
        .iter()
        .any(|prefix| key.starts_with(prefix))
}

/// Whether this annotation may hide a side from the Canary's own gateways, which never need to see the main Service.
pub(crate) fn hides_from_gateways(app: &RoutedApp, key: &str) -> bool {
    key == EXPORT_TO && callers::serves_gateways(app)
}
