//! Traefik: a weighted TraefikService, which the user's IngressRoute refers to.

use serde_json::json;
use serin_api::{Capabilities, Kind, Percent, Side, Split};

use super::Router;
use crate::{App, Object, object::Body};

pub(super) const ROUTER: Router =
    Router { capabilities: Capabilities { weights: true }, kinds: &[TRAEFIK_SERVICE], render };

const TRAEFIK_SERVICE: Kind = Kind::new("traefik.io", "v1alpha1", "TraefikService", "traefikservices");

fn render(app: &App, split: Split) -> Vec<Object> {
    let backends = match split {
        Split::HandedBack => vec![(app.binding.service.clone(), Percent::ALL)],
        _ => [Side::Stable, Side::Candidate].map(|side| (app.binding.service_of(side), split.share(side))).into(),
    };
    let port = app.own_port.filter(|_| split == Split::HandedBack).unwrap_or(app.service.port.number.get().into());
    // A side with no share is left out: Traefik fails the whole route if any Service in it has no endpoints.
    let services: Vec<_> = backends
        .into_iter()
        .filter(|(_, weight)| *weight > Percent::NONE)
        .map(|(name, weight)| json!({"name": name, "namespace": app.owner.namespace, "port": port, "weight": weight}))
        .collect();
    let body = Body::Route(json!({"weighted": {"services": services}}));
    vec![Object::new(TRAEFIK_SERVICE, app.binding.service.clone(), app.service.apex.clone(), body)]
}
