//! Keeping traffic where it is through someone else's edit, such as an apply of the application's manifests.

use serde_json::{Map, Value, json};
use serin_api::{Claim, Kind, PRIMARY_REVISION, items, items_mut, resources::RouteKind};

use crate::{
    original::{ORIGINAL, Original},
    ports::is_same_port,
    replaced::{REPLACED_PREFIX, ReplacedAnnotation},
    routers::{Router, existing::RouteSchema},
};

/// serin's annotations on a Service of either kind. `kubectl replace` drops them.
pub const MARKS: [&str; 2] = [ORIGINAL, PRIMARY_REVISION];

/// What to store when someone other than serin updates a held Service from `old` to `new`, which must have the
/// current [`MARKS`]. It keeps leading to the same pods and ports. If it is adopted, the requested values are saved as
/// the user's.
pub(crate) fn admit_service(old: &Value, new: &Value) -> Value {
    let mut admitted = new.clone();
    if Claim::of(old).is_some() {
        keep_endpoints(&old["spec"], &mut admitted["spec"]);
        return admitted;
    }
    let mut original = Original::of(new);
    // If its saved original differs from the stored one, this webhook has processed the edit already.
    if original != Original::of(old) || !original.has_written("selector") {
        return admitted;
    }
    let (was, asked) = (&old["spec"], &new["spec"]);
    // A tool that sends back the live selector sends back the live ports too.
    if was["selector"] == asked["selector"] && was["ports"] == asked["ports"] {
        return admitted;
    }

    keep_endpoints(was, &mut admitted["spec"]);
    if was["selector"] != asked["selector"] {
        original.save_field("selector", asked["selector"].clone(), &was["selector"]);
    }
    // An apply leaves in place the ports that serin added.
    let earlier = Original::users_field(old, "ports");
    let is_added = |port: &Value| {
        items(&was["ports"]).any(|live| live == port) && !items(&earlier).any(|it| is_same_port(it, port))
    };
    let users = Value::from_iter(items(&asked["ports"]).filter(|port| !is_added(port)).cloned());
    if users != admitted["spec"]["ports"] || original.has_written("ports") {
        original.save_field("ports", users, &admitted["spec"]["ports"]);
    }
    original.store_on(&mut admitted);
    admitted
}

/// Makes the `spec` of a Service lead to the pods and container ports that it led to as it `was`.
fn keep_endpoints(was: &Value, spec: &mut Value) {
    spec["selector"] = was["selector"].clone();
    for port in items_mut(spec.get_mut("ports")) {
        if let Some(target) = items(&was["ports"])
            .find(|live| is_same_port(live, port))
            .and_then(|it| it.get("targetPort"))
        {
            port["targetPort"] = target.clone();
        }
    }
}

/// The same for a user's route or Ingress. If the edit only puts back values that serin has replaced, serin's
/// values are kept. Any other edit is stored, and serin works from that.
pub fn admit_route(old: &Value, new: &Value) -> Value {
    let annotations = old["metadata"]["annotations"].as_object().into_iter().flatten();
    let replaced_annotations = Vec::from_iter(annotations.filter(|(key, _)| key.starts_with(REPLACED_PREFIX)));
    let mut admitted = new.clone();
    if old["kind"] == Kind::INGRESS.name {
        for (key, text) in &replaced_annotations {
            keep_action(
                old,
                &mut admitted,
                key.trim_start_matches(REPLACED_PREFIX),
                &ReplacedAnnotation::parse(text).0,
            );
        }
    } else {
        let services = Vec::from_iter(
            replaced_annotations
                .iter()
                .map(|(key, _)| key.trim_start_matches(REPLACED_PREFIX)),
        );
        keep_splits(old, &mut admitted, &services);
    }
    if admitted != *new {
        for (key, text) in replaced_annotations {
            admitted["metadata"]["annotations"][key] = text.clone();
        }
    }
    admitted
}

/// Keeps ALB's action for `service`, and the backends that use it. `replaced` has the user's action and ports.
fn keep_action(old: &Value, admitted: &mut Value, service: &str, replaced: &Map<String, Value>) {
    let key = format!("alb.ingress.kubernetes.io/actions.{service}");
    let Some(action) = old["metadata"]["annotations"].get(&key) else {
        return;
    };
    if admitted["metadata"]["annotations"][&key] == *replaced.get("action").unwrap_or(&Value::Null) {
        admitted["metadata"]["annotations"][&key] = action.clone();
    }
    let keep_port = |backend: &mut Value| {
        let port = &backend["service"]["port"];
        if backend["service"]["name"] == service && port.is_object() && replaced.values().any(|users| users == port) {
            backend["service"]["port"] = json!({"name": "use-annotation"});
        }
    };
    admitted
        .pointer_mut("/spec/defaultBackend")
        .into_iter()
        .for_each(keep_port);
    let paths =
        items_mut(admitted.pointer_mut("/spec/rules")).flat_map(|rule| items_mut(rule.pointer_mut("/http/paths")));
    paths.filter_map(|path| path.get_mut("backend")).for_each(keep_port);
}

/// Keeps the backends of each rule in which any of `services` is split. An edit may have moved the rule within its
/// list.
fn keep_splits(old: &Value, admitted: &mut Value, services: &[&str]) {
    for schema in [RouteKind::HttpRoute, RouteKind::VirtualService].map(RouteSchema::of) {
        for list in schema.rule_lists {
            for asked in items_mut(admitted.pointer_mut(&format!("/spec/{list}"))) {
                let mut same_name = items(&old["spec"][list]).filter(|live| live["name"] == asked["name"]);
                if let Some(live) = same_name.find(|live| is_split_of(&schema, live, asked, services)) {
                    asked[schema.backends] = live[schema.backends].clone();
                }
            }
        }
    }
}

/// Whether the rule `live` has the backends that are `asked` for, in their proportions, with some made into pairs:
/// a backend for each side in place of the main Service.
///
/// The [`ReplacedAnnotation`] cannot answer this, since each Canary in a rule scales the weights that another has
/// written.
fn is_split_of(schema: &RouteSchema, live: &Value, asked: &Value, services: &[&str]) -> bool {
    let asked = Vec::from_iter(items(&asked[schema.backends]).cloned());
    let live = Vec::from_iter(items(&live[schema.backends]).cloned());
    let names = |backends: &[Value], service: &str| {
        let mut hosts = backends
            .iter()
            .filter_map(|backend| backend.pointer(schema.service)?.as_str());
        hosts.any(|host| name_and_domain(host).0 == service)
    };
    let mut joined = live.clone();
    for service in services {
        let sides = [format!("{service}-primary"), format!("{service}-canary")];
        // Not a pair of serin's if the live rule has only one side, or if the user's edit names a side itself.
        if !sides.iter().all(|side| names(&live, side) && !names(&asked, side)) {
            continue;
        }
        for host in joined
            .iter_mut()
            .filter_map(|backend| backend.pointer_mut(schema.service))
        {
            let (name, domain) = name_and_domain(host.as_str().unwrap_or_default());
            if sides.iter().any(|side| side == name) {
                *host = json!(format!("{service}{domain}"));
            }
        }
    }
    joined != live && schema.proportions(&joined) == schema.proportions(&asked)
}

/// Splits `host` at its first dot. Istio's backends may have a fully qualified host.
fn name_and_domain(host: &str) -> (&str, &str) {
    host.split_at(host.find('.').unwrap_or(host.len()))
}

/// What to store when someone other than serin updates a held object of `kind`, if that kind carries traffic.
pub fn admit_held(kind: Kind, old: &Value, new: &Value) -> Option<Value> {
    if kind == Kind::SERVICE {
        return Some(admit_service(old, new));
    }
    let held = Router::all()
        .filter_map(|router| router.held_kind)
        .find(|held| held.kind == kind)?;
    Some((held.admit)(old, new))
}
