//! The user's Ingress, which the ALB, NGINX and Skipper routers read.

use serde_json::{Value, json};
use serin_api::{Capabilities, Field, Kind, Metadata, Side, copyable, copyable_object_labels, items, items_mut};

use super::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY, overlap};
use crate::{Reference, RoutedApp, lookup::LookupKeys, services::is_foreign_port_name};

/// What those routers have in common.
pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        needs: Some(Field::INGRESS_REF),
        ..WEIGHTS_ONLY
    },
    kinds: &[Kind::INGRESS],
    references: |app| vec![reference(app)],
    validate_references: |app| source(app).map(drop),
    ..ROUTER_DEFAULTS
};

/// An Ingress is found by each Service that it leads to.
pub(super) const BY_BACKEND: LookupKeys = (Kind::INGRESS, |ingress| {
    backends(ingress)
        .filter_map(|it| it["name"].as_str())
        .map(overlap::backend_key)
        .collect()
});

/// The name and port of each Service that an Ingress leads to.
pub(super) fn backends(ingress: &Value) -> impl Iterator<Item = &Value> {
    let paths = items(&ingress["spec"]["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
    paths
        .map(|path| &path["backend"])
        .chain([&ingress["spec"]["defaultBackend"]])
        .map(|backend| &backend["service"])
}

pub(super) fn name<'a>(app: &RoutedApp<'a>) -> &'a str {
    app.routing.source.as_deref().unwrap_or_default()
}

pub(super) fn reference(app: &RoutedApp) -> Reference {
    app.reference(Kind::INGRESS, name(app))
}

/// The Ingress, provided that a path of it leads to the main Service.
pub(super) fn source<'a>(app: &'a RoutedApp) -> Result<&'a Value, String> {
    let ingress = app.find(&reference(app), "ingressRef")?;
    let mut paths = items(&ingress["spec"]["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
    if !paths.any(|path| leads_to_main(app, path)) {
        return Err(format!(
            "Ingress {}, named in spec.ingressRef, has no path to Service {}",
            name(app),
            app.main()
        ));
    }
    Ok(ingress)
}

pub(super) fn leads_to_main(app: &RoutedApp, path: &Value) -> bool {
    path["backend"]["service"]["name"] == app.main()
}

/// Points a path that leads to the main Service at `side`.
pub(super) fn redirect(app: &RoutedApp, path: &mut Value, side: Side) {
    let service = &mut path["backend"]["service"];
    service["name"] = json!(app.plan.binding.service_of(side));
    if is_foreign_port_name(app, &service["port"]["name"]) {
        service["port"] = json!({"number": app.port()});
    }
}

/// The list of paths in each rule that has one.
pub(super) fn path_lists(spec: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    items_mut(spec.get_mut("rules")).filter_map(|rule| rule.pointer_mut("/http/paths")?.as_array_mut())
}

/// The metadata that a copy takes from `source`, less the annotations for which `is_steering` is true.
pub(super) fn inherited(source: &Value, is_steering: impl Fn(&str) -> bool) -> Metadata {
    let mut annotations = copyable(&source["metadata"]["annotations"]);
    annotations.retain(|key, _| !is_steering(key));
    Metadata {
        labels: copyable_object_labels(&source["metadata"]["labels"]),
        annotations,
    }
}
