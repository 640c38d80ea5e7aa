//! Apache APISIX: a copy of the user's route with a backend for each side, which outranks the user's.

use serde_json::{Value, json};
use serin_api::{Capabilities, Field, Kind, Objection, Split, items, items_mut, without_nulls};

use super::{PLAIN, Router, WEIGHTS, ingress};
use crate::{App, Object, Reference, acceptance, object::Body, services::is_foreign_port_name};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities { needs: Some(Field::ROUTE_REF), ..WEIGHTS },
    kinds: &[APISIX_ROUTE],
    references: |app| vec![reference(app)],
    vet_references: |app| source(app).map(drop),
    render,
    objection,
    ..PLAIN
};

const APISIX_ROUTE: Kind = Kind::mesh("apisix.apache.org", "v2", "ApisixRoute", "apisixroutes");
const PRIORITY: i64 = 10_000;
const DEFAULT_WEIGHT: u64 = 100;

fn reference(app: &App) -> Reference {
    app.reference(APISIX_ROUTE, app.plan.binding.source.as_deref().unwrap_or_default())
}

fn leads_to_main(app: &App, rule: &Value) -> bool {
    items(&rule["backends"]).any(|backend| backend["serviceName"] == app.main())
}

fn source<'a>(app: &'a App) -> Result<&'a Value, String> {
    let reference = reference(app);
    let route = app.find(&reference, "routeRef")?;
    if !items(&route["spec"]["http"]).any(|rule| leads_to_main(app, rule)) {
        return Err(format!("ApisixRoute {}, named in spec.routeRef, has no backend {}", reference.name, app.main()));
    }
    let mut backends = items(&route["spec"]["http"]).flat_map(|rule| items(&rule["backends"]));
    if backends.any(|it| it["serviceName"] == app.main() && it["subset"].as_str().is_some_and(|name| !name.is_empty()))
    {
        return Err(format!(
            "ApisixRoute {} leads to a subset of {}, which the two sides do not have",
            reference.name,
            app.main()
        ));
    }
    Ok(route)
}

fn priority(rule: &Value) -> i64 {
    rule["priority"].as_i64().unwrap_or(0)
}

/// The controller's second version has the first of these conditions, and its first version the other.
fn objection(_: &App, _: Split, report: &Value) -> Option<Objection> {
    let objection = |kind| acceptance::condition(&report["status"]["conditions"], kind, &report["generation"]);
    objection("Accepted").or_else(|| objection("ResourcesAvailable"))
}

fn render(app: &App, split: Split) -> Vec<Object> {
    let copy = |body| app.object(APISIX_ROUTE, format!("{}-{}-canary", reference(app).name, app.main()), body);
    let Some(source) = source(app).ok().filter(|_| split != Split::HandedBack) else { return vec![copy(Body::Absent)] };
    let mut spec = source["spec"].clone();
    // A rule that outranks one of ours is copied too, or the copy would take its requests.
    let lowest = items(&source["spec"]["http"]).filter(|rule| leads_to_main(app, rule)).map(priority).min();
    let rules = items(&source["spec"]["http"]).filter(|rule| leads_to_main(app, rule) || Some(priority(rule)) > lowest);
    spec["http"] = rules.map(|rule| split_rule(app, split, rule.clone())).collect();
    spec["stream"] = Value::Null;
    vec![copy(Body::copied(without_nulls(&spec))).labelled(ingress::inherited(source, |_| false))]
}

fn split_rule(app: &App, split: Split, mut rule: Value) -> Value {
    // The rules keep their order among themselves.
    rule["priority"] = json!(PRIORITY.saturating_add(priority(&rule)));
    if !leads_to_main(app, &rule) {
        return rule;
    }
    let is_alone = items(&rule["backends"]).chain(items(&rule["upstreams"])).count() == 1;
    let weighed = |backend: &Value, percent: u64| {
        let mut backend = backend.clone();
        let own = if is_alone { 1 } else { backend["weight"].as_u64().unwrap_or(DEFAULT_WEIGHT) };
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
