//! Kuma 2: a TrafficRoute, which is in no namespace, or the newer MeshHTTPRoute.

mod mesh_http_route;
mod modes;
mod policies;
mod traffic_route;

use serin_api::Kind;

pub(super) use self::{mesh_http_route::ROUTER as MESH_HTTP_ROUTES, traffic_route::ROUTER as TRAFFIC_ROUTES};
use crate::{RoutedApp, lookup::LookupKeys};

/// On a Canary it names the mesh. On a MeshHTTPRoute or a Service it is a label.
pub(super) const MESH: &str = "kuma.io/mesh";

/// The tag by which Kuma knows one port of a Service.
const SERVICE_TAG: &str = "kuma.io/service";

/// On a Service, after the number of a port.
const PROTOCOL_SUFFIX: &str = ".service.kuma.io/protocol";

const TRAFFIC_ROUTE: Kind = cluster_scoped("TrafficRoute", "trafficroutes");

const LOOKUP_KEYS: &[LookupKeys] = &[
    (TRAFFIC_ROUTE, traffic_route::keys),
    (modes::MESH_KIND, modes::keys),
    (policies::KINDS[0], policies::keys),
    (policies::KINDS[1], policies::keys),
    (policies::KINDS[2], policies::keys),
    (policies::KINDS[3], policies::keys),
    (policies::KINDS[4], policies::keys),
];

const fn namespaced(name: &'static str, plural: &'static str) -> Kind {
    Kind::mesh("kuma.io", "v1alpha1", name, plural)
}

const fn cluster_scoped(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        namespaced: false,
        ..namespaced(name, plural)
    }
}

fn mesh<'a>(app: &RoutedApp<'a>) -> &'a str {
    app.annotations[MESH].as_str().unwrap_or("default")
}

fn service_tag(app: &RoutedApp, service: &str) -> String {
    format!("{service}_{}_svc_{}", app.owner.namespace, app.port())
}

/// Without these a side is in another mesh, or is plain TCP, to which no HTTP policy applies.
fn side_metadata(key: &str) -> bool {
    key == MESH || key.ends_with(PROTOCOL_SUFFIX)
}
