//! Linkerd, Open Service Mesh and other meshes that read an SMI TrafficSplit.

use serde_json::{Value, json};
use serin_api::{Capabilities, Field, Kind, Percent, Split};

use super::{ROUTER_DEFAULTS, Router, WEIGHTS_ONLY};
use crate::{Lookup, Object, RoutedApp, object::Body};

/// Its weights are quantities, so no later version can stand in for it.
const SPLIT_V1ALPHA1: Kind = Kind::mesh("split.smi-spec.io", "v1alpha1", "TrafficSplit", "trafficsplits");
const SPLIT_V1ALPHA2: Kind = Kind {
    version: "v1alpha2",
    fallbacks: &["v1alpha4", "v1alpha3"],
    ..SPLIT_V1ALPHA1
};
const SPLIT_V1ALPHA3: Kind = Kind {
    version: "v1alpha3",
    fallbacks: &["v1alpha4", "v1alpha2"],
    ..SPLIT_V1ALPHA1
};

/// Read by SMI's adapter for Istio.
const GATEWAYS: &str = "VirtualService.v1alpha3.networking.istio.io/spec.gateways";

pub(super) const V1ALPHA1: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::HOSTS, Field::GATEWAYS],
        ..WEIGHTS_ONLY
    },
    kinds: &[SPLIT_V1ALPHA1],
    references: |app| vec![app.reference(kind(app), app.main())],
    lookups: |app| vec![lookup(app)],
    lookup_keys: &[(SPLIT_V1ALPHA1, keys), (SPLIT_V1ALPHA2, keys), (SPLIT_V1ALPHA3, keys)],
    validate_references: validate_no_other_split,
    render: |app, split| render(app, split, SPLIT_V1ALPHA1, |weight| json!(weight.to_string())),
    ..ROUTER_DEFAULTS
};

pub(super) const V1ALPHA2: Router = Router {
    kinds: &[SPLIT_V1ALPHA2],
    render: |app, split| render(app, split, SPLIT_V1ALPHA2, |weight| json!(weight)),
    ..V1ALPHA1
};

pub(super) const V1ALPHA3: Router = Router {
    kinds: &[SPLIT_V1ALPHA3],
    render: |app, split| render(app, split, SPLIT_V1ALPHA3, |weight| json!(weight)),
    ..V1ALPHA1
};

fn root<'a>(app: &'a RoutedApp) -> &'a str {
    app.routing
        .service
        .hosts
        .iter()
        .flatten()
        .next()
        .map_or(app.main(), String::as_str)
}

fn first_label(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}

/// A split is found by its root Service.
fn keys(split: &Value) -> Vec<String> {
    Vec::from_iter(
        split["spec"]["service"]
            .as_str()
            .map(|root| first_label(root).to_owned()),
    )
}

fn kind(app: &RoutedApp) -> Kind {
    app.router.kinds.first().copied().unwrap_or(SPLIT_V1ALPHA1)
}

fn lookup(app: &RoutedApp) -> Lookup {
    Lookup::new(kind(app), first_label(root(app)).to_owned())
}

/// A mesh follows one split for each Service. One with `matches` is for some requests only.
fn validate_no_other_split(app: &RoutedApp) -> Result<(), String> {
    let short = |host: &str| {
        let local = format!("{}.{}", first_label(host), app.owner.namespace);
        let is_local = host == local || host.starts_with(&format!("{local}.svc"));
        if is_local { first_label(host) } else { host }.to_owned()
    };
    let ours = short(root(app));
    let splits_same_root = |(name, split): &&(String, Value)| {
        let has_our_root = split["spec"]["service"]
            .as_str()
            .is_some_and(|root| short(root) == ours);
        name != app.main() && has_our_root && split["spec"]["matches"].is_null()
    };
    let Lookup { kind, key, .. } = lookup(app);
    match app.looked_up(kind, &key).iter().find(splits_same_root) {
        Some((name, _)) => Err(format!(
            "TrafficSplit {name} already splits Service {ours}, and the mesh follows only one; delete it, or set \
             another spec.service.hosts"
        )),
        None => Ok(()),
    }
}

fn render(app: &RoutedApp, split: Split, kind: Kind, weight: fn(Percent) -> Value) -> Vec<Object> {
    // A mesh needs no route to reach the main Service.
    if split == Split::HandedBack {
        return vec![app.object(kind, app.main(), Body::Absent)];
    }
    let exists = app.find(&app.reference(kind, app.main()), "service").is_ok();
    if !exists && validate_no_other_split(app).is_err() {
        return vec![app.object(kind, app.main(), Body::Absent)];
    }
    let service = &app.routing.service;
    let root = root(app);
    let backends = app.backends(split).into_iter().rev();
    let backends: Vec<_> = backends
        .map(|it| json!({"service": it.service, "weight": weight(it.weight)}))
        .collect();
    let object = app.object(
        kind,
        app.main(),
        Body::route(json!({"service": root, "backends": backends})),
    );
    match &service.gateways {
        Some(gateways) if app.settings.smi_mesh.as_deref() == Some("istio") => {
            vec![object.steered(GATEWAYS, json!(gateways).to_string())]
        }
        _ => vec![object],
    }
}
