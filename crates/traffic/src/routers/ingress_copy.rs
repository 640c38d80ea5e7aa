//! The second Ingress, through which NGINX and Skipper reach the candidate: its name, and what it takes from the
//! user's.

use serde_json::{Value, json};
use serin_api::{Claim, Kind, items};

use super::{Router, ingress};
use crate::{Object, RoutedApp, is_adopted, object::Body};

/// What those two routers have in common.
pub(super) const ROUTER: Router = Router {
    references: |app| {
        let copies = names(app).map(|name| app.reference(Kind::INGRESS, &name));
        [ingress::reference(app)].into_iter().chain(copies).collect()
    },
    ..ingress::ROUTER
};

/// The usual name, and the one for a Canary that finds it taken by another.
fn names(app: &RoutedApp) -> [String; 2] {
    let source = ingress::name(app);
    [format!("{source}-canary"), format!("{source}-{}-canary", app.main())]
}

/// The copy that `finish` makes of an object with `body`, and then any second copy, which must go.
///
/// A Canary keeps the name that it has. Of two that start at once, one fails to create the usual name, and then sees
/// whose it is.
pub(super) fn render(app: &RoutedApp, body: Body, finish: impl FnOnce(Object) -> Object) -> Vec<Object> {
    let live = |name: &str| app.find(&app.reference(Kind::INGRESS, name), "ingressRef").ok();
    let [usual, own] = names(app);
    let has_usual = live(&usual).is_some_and(|copy| app.owner.owns(copy));
    let has_own = live(&own).is_some_and(|copy| is_ours(app, copy));
    let is_taken = live(&usual).is_some_and(|copy| is_another_canarys(app, copy));

    let surplus = (has_usual && has_own).then(|| app.object(Kind::INGRESS, &own, Body::Absent));
    let name = if !has_usual && (has_own || is_taken) {
        own
    } else {
        usual
    };
    [finish(app.object(Kind::INGRESS, name, body))]
        .into_iter()
        .chain(surplus)
        .collect()
}

/// No copy at all. The user's Ingress then serves alone.
pub(super) fn absent(app: &RoutedApp) -> Vec<Object> {
    render(app, Body::Absent, |copy| copy)
}

/// Whether the Ingress `name` is this Canary's copy or another's, and so not written by a user.
pub(super) fn is_copy(app: &RoutedApp, name: &str, live: &Value) -> bool {
    let is_usual = name == names(app)[0] && leads_to_a_side(app, live);
    is_usual || Claim::of(live).is_some() || is_marked(app, live)
}

/// A copy that was adopted, or that lost its owner in a restore, is only recognisable by serin's annotations.
fn is_marked(app: &RoutedApp, copy: &Value) -> bool {
    is_adopted(copy) || app.object(Kind::INGRESS, "", Body::Absent).was_generated(copy)
}

fn is_ours(app: &RoutedApp, copy: &Value) -> bool {
    match Claim::of(copy) {
        Some(claim) => app.owner.is_named_by(&claim),
        None => is_marked(app, copy) && leads_to_a_side(app, copy),
    }
}

fn is_another_canarys(app: &RoutedApp, copy: &Value) -> bool {
    match Claim::of(copy) {
        // The copy of an earlier Canary of this name does not count, since it is about to be deleted.
        Some(claim) => !app.owner.is_named_by(&claim) && claim.name() != app.owner.name,
        None => is_marked(app, copy) && !leads_to_a_side(app, copy),
    }
}

fn leads_to_a_side(app: &RoutedApp, copy: &Value) -> bool {
    let sides = app.sides();
    paths(copy).any(|(_, path)| sides.iter().any(|side| path["backend"]["service"]["name"] == *side))
}

/// Each path of an Ingress, after its host.
pub(super) fn paths(ingress: &Value) -> impl Iterator<Item = (&str, &Value)> {
    items(&ingress["spec"]["rules"]).flat_map(|rule| {
        let host = rule["host"].as_str().unwrap_or_default();
        items(&rule["http"]["paths"]).map(move |path| (host, path))
    })
}

/// The spec of `source` with only its paths to the main Service.
///
/// Any other path may be another Canary's. ingress-nginx also takes every Service that a copy names, the default
/// backend included, away from the user's Ingress, and crashes on a copy's rule that has no paths.
pub(super) fn spec(app: &RoutedApp, source: &Value) -> Value {
    let mut spec = source["spec"].clone();
    ingress::path_lists(&mut spec).for_each(|paths| paths.retain(|path| ingress::leads_to_main(app, path)));
    let rules = Vec::from_iter(
        items(&spec["rules"])
            .filter(|rule| rule["http"]["paths"][0].is_object())
            .cloned(),
    );

    // Skipper logs an error for a certificate that is for none of an Ingress's hosts.
    let is_dropped = |host: &Value| {
        let has_it = |rule: &Value| rule["host"] == *host;
        items(&spec["rules"]).any(has_it) && !rules.iter().any(has_it)
    };
    let is_needed = |tls: &&Value| tls["hosts"][0].is_null() || !items(&tls["hosts"]).all(is_dropped);
    spec["tls"] = items(&spec["tls"]).filter(is_needed).cloned().collect();
    spec["rules"] = json!(rules);
    spec["defaultBackend"] = Value::Null;
    spec
}
