//! The table of routers. A new one is a file here, and a line in [`Router::of`].

mod traefik;

use serin_api::{Capabilities, Kind, Split, resources::Provider};

use crate::{App, Object};

/// A mesh or ingress controller.
#[derive(Clone, Copy, Debug)]
pub struct Router {
    /// What it can do.
    pub capabilities: Capabilities,
    /// The kinds of its objects.
    pub kinds: &'static [Kind],
    pub(crate) render: fn(&App, Split) -> Vec<Object>,
}

/// No router: the main Service's selector is the only switch.
const SERVICES_ONLY: Router =
    Router { capabilities: Capabilities { weights: false }, kinds: &[], render: |_, _| Vec::new() };

impl Router {
    /// The router for `provider`, if this version has it.
    pub fn of(provider: Provider) -> Option<Self> {
        match provider {
            Provider::Kubernetes => Some(SERVICES_ONLY),
            Provider::Traefik => Some(traefik::ROUTER),
            _ => None,
        }
    }
}
