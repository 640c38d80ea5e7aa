//! Traefik: a weighted TraefikService, which the user's IngressRoute refers to.

use serde_json::json;
use serin_api::{Kind, Percent, Split};

use super::{ROUTER_DEFAULTS, Router};
use crate::{Object, RoutedApp};

pub(super) const ROUTER: Router = Router {
    kinds: &[TRAEFIK_SERVICE],
    render,
    ..ROUTER_DEFAULTS
};

const TRAEFIK_SERVICE: Kind = Kind::mesh("traefik.io", "v1alpha1", "TraefikService", "traefikservices");

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    // A side with no share is left out: Traefik fails the whole route if any Service in it has no endpoints.
    let backends = app
        .backends(split)
        .into_iter()
        .filter(|backend| backend.weight > Percent::NONE);
    let services: Vec<_> = backends
        .map(|it| json!({"name": it.service, "namespace": app.owner.namespace, "port": it.port, "weight": it.weight}))
        .collect();
    vec![app.main_route(TRAEFIK_SERVICE, json!({"weighted": {"services": services}}))]
}
