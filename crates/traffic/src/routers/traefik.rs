//! Traefik: a weighted TraefikService, which the user's IngressRoute refers to.

use serde_json::json;
use serin_api::{Capabilities, Kind, Percent, Side, Split};

use super::Router;
use crate::{App, Object, object::Body};

pub(super) const ROUTER: Router = Router { capabilities: Capabilities { weights: true }, render };

const TRAEFIK_SERVICE: Kind = Kind::new("traefik.io", "v1alpha1", "TraefikService", "traefikservices");

fn render(app: &App, split: Split) -> Vec<Object> {
    // A side with no share is left out: Traefik fails the whole route if any Service in it has no endpoints.
    let services: Vec<_> = [Side::Stable, Side::Candidate]
        .into_iter()
        .filter(|side| split.share(*side) > Percent::NONE)
        .map(|side| {
            json!({
                "name": app.binding.service_of(side),
                "namespace": app.owner.namespace,
                "port": app.service.port.number,
                "weight": split.share(side),
            })
        })
        .collect();
    vec![Object {
        kind: TRAEFIK_SERVICE,
        name: app.binding.service.clone(),
        metadata: Some(app.service.apex.clone()),
        body: Body::Route(json!({"weighted": {"services": services}})),
    }]
}
