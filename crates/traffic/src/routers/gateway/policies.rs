//! Policies that attach to a Service by its name. One on the main Service misses the sides, so each gets a copy.

use serde_json::{Value, json};
use serin_api::{Claim, Kind, Side, items, items_mut};

use super::GROUP;
use crate::{Lookup, Object, RoutedApp, lookup::LookupKeys, object::Body, services};

const fn gke(name: &'static str, plural: &'static str) -> Kind {
    Kind::mesh("networking.gke.io", "v1", name, plural)
}

pub(super) const TARGET_GROUP_CONFIGURATION: Kind = Kind {
    fallbacks: &["v1beta1"],
    ..Kind::mesh(
        "gateway.k8s.aws",
        "v1",
        "TargetGroupConfiguration",
        "targetgroupconfigurations",
    )
};

pub(super) const KEYS: [LookupKeys; 8] = [
    (
        Kind {
            fallbacks: &["v1alpha3"],
            ..Kind::mesh(GROUP, "v1", "BackendTLSPolicy", "backendtlspolicies")
        },
        targets,
    ),
    (
        Kind::mesh(
            "gateway.networking.x-k8s.io",
            "v1alpha1",
            "XBackendTrafficPolicy",
            "xbackendtrafficpolicies",
        ),
        targets,
    ),
    (
        Kind::mesh(
            "gateway.kgateway.dev",
            "v1alpha1",
            "BackendConfigPolicy",
            "backendconfigpolicies",
        ),
        targets,
    ),
    (TARGET_GROUP_CONFIGURATION, targets),
    (gke("GCPBackendPolicy", "gcpbackendpolicies"), targets),
    (gke("GCPSessionAffinityPolicy", "gcpsessionaffinitypolicies"), targets),
    (
        gke("GCPTrafficDistributionPolicy", "gcptrafficdistributionpolicies"),
        targets,
    ),
    (gke("HealthCheckPolicy", "healthcheckpolicies"), targets),
];

/// The field that lists a policy's targets, and those in which other kinds have their only one.
const TARGET_LIST: &str = "targetRefs";
const SOLE_TARGET: [&str; 2] = ["targetRef", "targetReference"];

fn service_in(target: &Value) -> Option<&str> {
    let is_core = matches!(target["group"].as_str(), None | Some("" | "core"));
    let is_service = target["kind"].as_str().is_none_or(|kind| kind == "Service");
    if is_core && is_service {
        target["name"].as_str()
    } else {
        None
    }
}

/// The names of the Services that `policy` attaches to.
fn targets(policy: &Value) -> Vec<String> {
    let all = items(&policy["spec"][TARGET_LIST]).chain(SOLE_TARGET.map(|field| &policy["spec"][field]));
    all.filter_map(service_in).map(str::to_owned).collect()
}

pub(super) fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let services = || app.sides().into_iter().chain([app.main().to_owned()]);
    KEYS.iter()
        .flat_map(|&(kind, _)| services().map(move |key| Lookup::new(kind, key)))
        .collect()
}

pub(super) fn copies(app: &RoutedApp) -> Vec<Object> {
    let for_kind = |kind| {
        [Side::Stable, Side::Candidate]
            .into_iter()
            .flat_map(move |side| copies_for(app, kind, side))
    };
    KEYS.iter().flat_map(|&(kind, _)| for_kind(kind)).collect()
}

fn copies_for(app: &RoutedApp, kind: Kind, side: Side) -> Vec<Object> {
    let service = app.plan.binding.service_of(side);
    let attached = app.looked_up(kind, &service);
    // Two policies on one Service conflict, and the user's own is the one that they mean.
    let has_its_own = attached.iter().any(|(_, policy)| Claim::of(policy).is_none());
    let sources = if has_its_own {
        &[]
    } else {
        app.looked_up(kind, app.main())
    };
    let copy = |(name, policy): &(String, Value)| {
        app.object(
            kind,
            format!("{name}-{service}"),
            Body::copied(retargeted(app, &policy["spec"], side)),
        )
    };
    let mut copies = Vec::from_iter(sources.iter().map(copy));
    for (name, policy) in attached {
        if app.owner.owns(policy) && !copies.iter().any(|copy| copy.name == *name) {
            copies.push(app.object(kind, name, Body::Absent));
        }
    }
    copies
}

/// `spec`, for `side` alone.
fn retargeted(app: &RoutedApp, spec: &Value, side: Side) -> Value {
    let moved = |target: &Value| {
        let mut target = target.clone();
        target["name"] = json!(app.plan.binding.service_of(side));
        if target["sectionName"] == services::main_port_name(app) {
            target["sectionName"] = services::main_port_of(app, side)["name"].take();
        }
        target
    };
    let mut copy = spec.clone();
    if spec[TARGET_LIST].is_array() {
        copy[TARGET_LIST] = items(&spec[TARGET_LIST])
            .filter(|it| service_in(it) == Some(app.main()))
            .map(moved)
            .collect();
    }
    for field in SOLE_TARGET.into_iter().filter(|field| spec[field].is_object()) {
        copy[field] = moved(&spec[field]);
    }
    // kgateway's `targetSelectors` would apply the copy to other Services as well.
    if let Some(fields) = copy.as_object_mut() {
        fields.remove("targetSelectors");
    }
    // AWS's `targetGroupName` would give three target groups one name.
    let remove_group_name = |settings: Option<&mut Value>| {
        _ = settings
            .and_then(Value::as_object_mut)
            .map(|it| it.remove("targetGroupName"))
    };
    remove_group_name(copy.get_mut("defaultConfiguration"));
    items_mut(copy.get_mut("routeConfigurations"))
        .for_each(|route| remove_group_name(route.get_mut("targetGroupProps")));
    copy
}
