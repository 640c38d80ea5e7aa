//! What a controller applies to a backend by its Service, and so must apply to the sides too.

use super::{controllers::is_istio, load_balancers, policies};
use crate::{Lookup, Object, RoutedApp, routers::istio};

/// Labels and annotations on a Service that choose its waypoint, protocol, plugins or circuit breakers.
const READ_ON_A_SERVICE: [&str; 4] = ["istio.io/", "projectcontour.io/", "konghq.com/", "balancer.linkerd.io/"];

pub(in crate::routers) fn is_read_on_a_service(key: &str) -> bool {
    READ_ON_A_SERVICE.iter().any(|prefix| key.starts_with(prefix))
}

pub(in crate::routers) fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let mut lookups = [policies::lookups(app), load_balancers::lookups(app)].concat();
    if is_istio(app) {
        lookups.extend((istio::HTTP.lookups)(app));
    } else {
        // A new Canary has no route yet that could name its controller.
        lookups.extend(istio::waypoints::lookups(app));
    }
    lookups
}

pub(in crate::routers) fn validate(app: &RoutedApp) -> Result<(), String> {
    if is_istio(app) {
        (istio::HTTP.validate_references)(app)?;
    } else {
        istio::waypoints::validate(app)?;
    }
    load_balancers::validate(app).and(load_balancers::validate_other_routes(app))
}

pub(in crate::routers) fn side_objects(app: &RoutedApp) -> Vec<Object> {
    let mut side_objects = policies::copies(app);
    if is_istio(app) {
        side_objects.extend((istio::HTTP.side_objects)(app));
    }
    side_objects
}
