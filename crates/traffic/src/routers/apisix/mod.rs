//! Apache APISIX: a copy of the user's route with a backend for each side, which outranks the user's.

mod rank;

use serde_json::{Value, json};
use serin_api::{Capabilities, Field, Kind, Objection, Split, items, items_mut, short_hash, without_nulls};

use super::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY, hosts, ingress};
use crate::{Lookup, Object, Reference, RoutedApp, acceptance, object::Body, services::is_foreign_port_name};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        needs: Some(Field::ROUTE_REF),
        ..WEIGHTS_ONLY
    },
    kinds: &[APISIX_ROUTE, APISIX_UPSTREAM],
    references: |app| vec![reference(app)],
    lookups,
    lookup_keys: &[
        (APISIX_ROUTE, |route| hosts::keys(rules(route).flat_map(rank::hosts_of))),
        (APISIX_UPSTREAM, |_| vec![EVERY_UPSTREAM.to_owned()]),
    ],
    validate_references: |app| rank::validate_other_canaries(app, source(app)?),
    side_objects,
    render,
    objection,
    ..ROUTER_DEFAULTS
};

const APISIX_ROUTE: Kind = Kind::mesh("apisix.apache.org", "v2", "ApisixRoute", "apisixroutes");
const APISIX_UPSTREAM: Kind = Kind::mesh("apisix.apache.org", "v2", "ApisixUpstream", "apisixupstreams");
const EVERY_UPSTREAM: &str = "upstream";
const DEFAULT_WEIGHT: u64 = 100;
/// Recent versions of APISIX take 256.
const LONGEST_ROUTE_NAME: usize = 100;

fn reference(app: &RoutedApp) -> Reference {
    app.reference(APISIX_ROUTE, app.routing.source.as_deref().unwrap_or_default())
}

fn copy_name(app: &RoutedApp) -> String {
    format!("{}-{}-canary", reference(app).name, app.main())
}

fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let copied = app
        .find(&reference(app), "routeRef")
        .map(|source| rank::rules_to_copy(app, source))
        .unwrap_or_default();
    let mut lookups = hosts::lookups(APISIX_ROUTE, copied.into_iter().flat_map(rank::hosts_of));
    lookups.push(Lookup::new(APISIX_UPSTREAM, EVERY_UPSTREAM.to_owned()));
    lookups
}

fn rules(route: &Value) -> impl Iterator<Item = &Value> {
    items(&route["spec"]["http"])
}

fn leads_to_main(app: &RoutedApp, rule: &Value) -> bool {
    items(&rule["backends"]).any(|backend| backend["serviceName"] == app.main())
}

/// The user's route, provided that a copy can stand in for it.
fn source<'a>(app: &'a RoutedApp) -> Result<&'a Value, String> {
    let Reference { name, .. } = &reference(app);
    let route = app.find(&reference(app), "routeRef")?;
    if !rules(route).any(|rule| leads_to_main(app, rule)) {
        return Err(format!(
            "ApisixRoute {name}, named in spec.routeRef, has no backend {}",
            app.main()
        ));
    }
    for rule in rules(route).filter(|rule| leads_to_main(app, rule)) {
        validate_rule(app, rule).map_err(|problem| format!("ApisixRoute {name} {problem}"))?;
    }
    rank::validate_other_routes(app, route)?;
    Ok(route)
}

fn validate_rule(app: &RoutedApp, rule: &Value) -> Result<(), String> {
    let main = app.main();
    for backend in items(&rule["backends"]) {
        if backend["serviceName"] == main && backend["subset"].as_str().is_some_and(|name| !name.is_empty()) {
            return Err(format!("leads to a subset of {main}, which the two sides do not have"));
        }
        // The controller refuses a rule that has a Service twice.
        if let Some(side) = app.sides().iter().find(|side| backend["serviceName"] == **side) {
            return Err(format!(
                "has a rule that leads to both {main} and {side}; remove the second"
            ));
        }
    }
    // The controller weighs backends with this plugin, and a route can have only one.
    if items(&rule["plugins"]).any(|plugin| plugin["name"] == "traffic-split" && plugin["enable"] != false) {
        return Err(format!(
            "has the plugin traffic-split on a rule that leads to {main}; use weighted backends"
        ));
    }
    Ok(())
}

/// An ApisixUpstream has the scheme, TLS and health checks for the Service of its name. Each side gets a copy of the
/// main Service's, unless the user has given it one.
fn side_objects(app: &RoutedApp) -> Vec<Object> {
    let upstreams = app.looked_up(APISIX_UPSTREAM, EVERY_UPSTREAM);
    let named = |wanted: &str| {
        upstreams
            .iter()
            .find(|(name, _)| name == wanted)
            .map(|(_, upstream)| upstream)
    };
    let copy = |side: String| match (named(app.main()), named(&side)) {
        (_, Some(live)) if !app.owner.owns(live) => None,
        (None, None) => None,
        (None, Some(_)) => Some(app.object(APISIX_UPSTREAM, side, Body::Absent)),
        (Some(main_upstream), _) => {
            let copy = app.object(
                APISIX_UPSTREAM,
                side,
                Body::copied(without_nulls(&main_upstream["spec"])),
            );
            Some(copy.with_metadata(ingress::inherited(main_upstream, |_| false)))
        }
    };
    app.sides().into_iter().filter_map(copy).collect()
}

/// The controller's second version has the condition `Accepted`, and its first version `ResourcesAvailable`.
fn objection(_: &RoutedApp, _: Split, report: &Value) -> Option<Objection> {
    let conditions = &report["status"]["conditions"];
    // The first version writes only when the condition's status changes, so its generation is unreliable.
    let first = acceptance::condition(conditions, "ResourcesAvailable", &Value::Null);
    let objection = acceptance::condition(conditions, "Accepted", &report["generation"]).or(first)?;
    // Any other reason may be a failure to reach APISIX, which the controller tries again.
    let is_invalid = items(conditions).any(|condition| condition["reason"] == "InvalidSpec");
    Some(if is_invalid {
        objection
    } else {
        Objection::Pending(objection.to_string())
    })
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let copy = |body| app.object(APISIX_ROUTE, copy_name(app), body);
    let source = match source(app) {
        Ok(source) if split != Split::HandedBack => source,
        _ => return vec![copy(Body::Absent)],
    };
    let mut spec = source["spec"].clone();
    spec["http"] = rank::rules_to_copy(app, source)
        .into_iter()
        .map(|rule| split_rule(app, split, rule.clone()))
        .collect();
    spec["stream"] = Value::Null;
    vec![copy(Body::copied(without_nulls(&spec))).with_metadata(ingress::inherited(source, |_| false))]
}

/// Another name for the copy of a rule, if APISIX would refuse the one that the controller makes of `name`.
fn shortened_name(app: &RoutedApp, name: &str) -> Option<String> {
    let room = LONGEST_ROUTE_NAME.checked_sub(format!("{}_{}_", app.owner.namespace, copy_name(app)).len())?;
    // With less room, two rules might get one name. If APISIX refuses the long one, its objection stops the
    // release from advancing.
    (name.len() > room && room >= 6).then(|| format!("{:.room$}", short_hash(name)))
}

fn split_rule(app: &RoutedApp, split: Split, mut rule: Value) -> Value {
    rule["priority"] = json!(rank::raised_priority(app, &rule));
    if let Some(name) = rule["name"].as_str().and_then(|name| shortened_name(app, name)) {
        rule["name"] = json!(name);
    }
    if !leads_to_main(app, &rule) {
        return rule;
    }
    let is_alone = items(&rule["backends"]).chain(items(&rule["upstreams"])).count() == 1;
    let weighed = |backend: &Value, percent: u64| {
        let mut backend = backend.clone();
        let own = if is_alone {
            1
        } else {
            backend["weight"].as_u64().unwrap_or(DEFAULT_WEIGHT)
        };
        backend["weight"] = json!(own.saturating_mul(percent));
        backend
    };
    let mut backends = Vec::new();
    for backend in items(&rule["backends"]) {
        if backend["serviceName"] != app.main() {
            backends.push(weighed(backend, 100));
            continue;
        }
        for side in app.backends(split) {
            let mut backend = weighed(backend, side.weight.get().into());
            backend["serviceName"] = json!(side.service);
            if is_foreign_port_name(app, &backend["servicePort"]) {
                backend["servicePort"] = json!(side.port);
            }
            backends.push(backend);
        }
    }
    rule["backends"] = backends.into();
    items_mut(rule.get_mut("upstreams")).for_each(|upstream| *upstream = weighed(upstream, 100));
    rule
}
