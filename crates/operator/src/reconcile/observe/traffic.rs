//! The Services and routes, and the objects that a router works from.

use serde_json::Value;
use serin_api::{Kind, Split, Warning};
use serin_runtime::{Address, ApiError, Name, cache::Unknown};

use super::{NoSnapshot, services, siblings};
use crate::{
    cache::Reader,
    reconcile::{Reconciler, observed_object::ObservedObject, snapshot::Snapshot},
    references::namespace_restriction,
};

pub(super) fn read(reconciler: Reconciler, snapshot: &mut Snapshot, reader: &mut Reader) -> Result<(), NoSnapshot> {
    let services::Services {
        live,
        observed: mut sources,
        mut conflicts,
        selector_warning,
        mut unreadable,
    } = services::read(reconciler.name, snapshot, reader)?;
    snapshot.services = live;
    warn_of_services(snapshot, selector_warning);
    for reference in snapshot.app().references() {
        let object = match namespace_restriction(reconciler.context, &reconciler.name.namespace, &reference.namespace) {
            Some(problem) => Err(problem),
            None => {
                let address = Name::new(&reference.namespace, "").sibling(reference.kind, &reference.name);
                let observed = read_one(snapshot, address, reader)?;
                sources.push(observed.clone());
                with_status(&observed).ok_or("does not exist")
            }
        };
        snapshot.found.push((reference, object.map_err(str::to_owned)));
    }
    for lookup in snapshot.app().lookups() {
        let objects = match reader.look_up(&lookup) {
            Ok(objects) => objects,
            Err(Unknown::Listing) => return Err(NoSnapshot::Unsynced),
            Err(Unknown::Blocked(why)) => {
                unreadable.get_or_insert(why);
                Vec::new()
            }
        };
        let observed = objects
            .into_iter()
            .map(|(name, cached)| ObservedObject::new(name.at(lookup.kind), Some(cached)));
        let observed = Vec::from_iter(observed);
        let named = observed.iter().filter_map(|observed| {
            Some((
                name_from(reconciler.name, &observed.address.name),
                with_status(observed)?,
            ))
        });
        snapshot.looked_up.push((lookup, named.collect()));
        sources.extend(observed);
    }
    snapshot.has_unread_routes = unreadable.is_some() && reader.is_urgent() && !snapshot.deleting;
    snapshot.router_lacks = unreadable.or_else(|| snapshot.app().routing_problem());
    snapshot.plan.rules.lag = snapshot.app().lag();

    for object in snapshot
        .side_objects(None)
        .into_iter()
        .chain(snapshot.routing(Split::AT_REST))
    {
        let address = reconciler.name.sibling(object.kind, &object.name);
        // An edit must name the `resourceVersion` that it was rendered from.
        let source = sources.iter().find(|source| source.address == address).cloned();
        let observed = source.map_or_else(|| read_one(snapshot, address, reader), Ok)?;
        observed.check_no_other_claim(&snapshot.owner)?;
        if observed.json().is_some_and(|live| object.is_unrelated(live)) {
            let service = &snapshot.plan.binding.service;
            let why = format!(
                "{} exists, and does not lead to Service {service}; set another spec.service.name",
                observed.address
            );
            conflicts.push((observed.address.clone(), why));
        }
        match conflicts.iter().find(|(address, _)| *address == observed.address) {
            // The object is not ours, so no step may depend on it.
            Some((_, why)) => snapshot.router_lacks = Some(why.clone()),
            None => {
                warn_of_services(snapshot, headless_mismatch(&observed, snapshot));
                snapshot.traffic.push(observed);
            }
        }
    }
    warn_of_services(snapshot, snapshot.app().outdated_target_port_warning());
    conflicts
        .into_iter()
        .try_for_each(|(_, why)| siblings::report_conflict(snapshot, why))
}

fn warn_of_services(snapshot: &mut Snapshot, message: Option<String>) {
    let warning = message.map(|message| Warning::worded("spec.service", message));
    snapshot.plan.warnings.extend(warning);
}

/// The name by which a Canary's router refers to `object`.
fn name_from(canary: &Name, object: &Name) -> String {
    if object.namespace.is_empty() || object.namespace == canary.namespace {
        return object.name.to_string();
    }
    format!("{}/{}", object.namespace, object.name)
}

fn read_one(snapshot: &Snapshot, address: Address, reader: &mut Reader) -> Result<ObservedObject, Unknown> {
    match ObservedObject::read(reader, address.clone()) {
        // A router that has been uninstalled has no routes to hand back.
        Err(Unknown::Blocked(why))
            if snapshot.deleting && why.ends_with(&ApiError::not_served(address.kind).message) =>
        {
            Ok(ObservedObject::new(address, None))
        }
        observed => observed,
    }
}

/// Whether the namespace lacks the label that gives pods the router's readiness gate. One that cannot be read is taken
/// to lack it.
pub(super) fn lacks_readiness_gate(reconciler: Reconciler, snapshot: &Snapshot, reader: &mut Reader) -> bool {
    let Some(label) = snapshot.plan.rules.lag.gate_label else {
        return false;
    };
    // An operator for some namespaces has no rights outside them.
    if !reconciler.context.cache.scope.namespaces.is_empty() {
        return true;
    }
    let namespace = ObservedObject::read(
        reader,
        reconciler.name.sibling(Kind::NAMESPACE, &reconciler.name.namespace),
    );
    let labelled = namespace.as_ref().ok().and_then(ObservedObject::json);
    labelled.is_none_or(|it| it["metadata"]["labels"][label] != "enabled")
}

fn with_status(observed: &ObservedObject) -> Option<Value> {
    let mut object = observed.json()?.clone();
    if let Some(mut report) = observed.report() {
        object["generation"] = report["generation"].take();
        object["status"] = report["status"].take();
    }
    Some(object)
}

fn headless_mismatch(observed: &ObservedObject, snapshot: &Snapshot) -> Option<String> {
    let is_other = snapshot
        .services
        .others
        .iter()
        .any(|other| other.name == observed.address.name.name);
    if observed.address.kind != Kind::SERVICE || is_other {
        return None;
    }
    let service = observed.json()?;
    let (is, should_be) = (service["spec"]["clusterIP"] == "None", snapshot.plan.service.headless);
    (is != should_be && (should_be || snapshot.owner.owns(service))).then(|| {
        format!(
            "spec.service.headless cannot change on {}; delete it, and it is made again",
            observed.address
        )
    })
}
