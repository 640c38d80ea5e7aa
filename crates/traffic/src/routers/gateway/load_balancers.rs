//! Gateways that are a cloud's load balancer. Their routes [overlap](crate::routers::overlap), and lead to the sides at
//! rest too, so that no release begins on target groups that are empty.

use serde_json::{Value, json};
use serin_api::{Lag, Split, items};

use super::status;
use crate::{
    App,
    routers::overlap::{Groups, Serving},
};

const CONTROLLERS: [&str; 2] = ["gateway.k8s.aws/alb", "networking.gke.io/gateway"];

fn serves(app: &App, route: &Value) -> bool {
    status::parents(app, route).iter().any(|parent| CONTROLLERS.iter().any(|name| parent["controllerName"] == *name))
}

/// They take new routes and pods up some time after they have reported.
pub(in crate::routers) fn lag(app: &App) -> Option<Lag> {
    let mut routes = app.found.iter().filter_map(|(_, route)| route.as_ref().ok());
    routes.any(|route| serves(app, route)).then_some(Lag::LOAD_BALANCER)
}

/// The target groups that `route` is to have now, if a load balancer serves it.
pub(in crate::routers) fn groups(app: &App, route: &Value, split: Split) -> Option<Groups> {
    let [stable, _] = app.sides();
    let names_sides =
        items(&route["spec"]["rules"]).flat_map(|rule| items(&rule["backendRefs"])).any(|it| it["name"] == stable);
    let wanted = if split == Split::HandedBack { Serving::Main } else { Serving::Sides };
    serves(app, route).then(|| Groups::next(app, route, names_sides, wanted))
}

/// `backends`, which lead to the sides, with the main Service beside them if `groups` has both.
pub(in crate::routers) fn overlapped(app: &App, mut backends: Vec<Value>, groups: Option<Groups>) -> Vec<Value> {
    let Some(Groups::Both { serving, .. }) = groups else { return backends };
    let [stable, candidate] = app.sides();
    let mut mains = Vec::from_iter(backends.iter().filter(|it| it["name"] == stable).cloned());
    for main in &mut mains {
        let mut weight: u64 = 0;
        let is_its_side =
            |it: &&mut Value| (it["name"] == stable || it["name"] == candidate) && it["port"] == main["port"];
        for side in backends.iter_mut().filter(is_its_side).filter(|_| serving == Serving::Main) {
            weight = weight.saturating_add(side["weight"].as_u64().unwrap_or(0));
            side["weight"] = json!(0);
        }
        (main["name"], main["weight"]) = (json!(app.main()), json!(weight));
    }
    [backends, mains].concat()
}
