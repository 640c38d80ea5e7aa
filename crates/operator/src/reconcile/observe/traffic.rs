//! The Services and routes, and the objects that a router works from.

use serde_json::Value;
use serin_api::{Kind, Split};

use super::{Halt, services, siblings};
use crate::{
    cache::{Reader, Unknown},
    cluster::{Address, ApiError, Name},
    reconcile::{
        Reconciler,
        snapshot::{Seen, Snapshot},
    },
    references::out_of_bounds,
};

pub(super) fn read(reconciler: Reconciler, snapshot: &mut Snapshot, reader: &mut Reader) -> Result<(), Halt> {
    let services::Services { live, seen: mut sources, mut foreign, overruled } =
        services::read(reconciler.name, snapshot, reader)?;
    snapshot.services = live;
    snapshot.plan.warnings.extend(overruled);
    for reference in snapshot.app().references() {
        let object = match out_of_bounds(reconciler.context, &reconciler.name.namespace, &reference.namespace) {
            Some(problem) => Err(problem),
            None => {
                let address = Name::new(&reference.namespace, "").sibling(reference.kind, &reference.name);
                let seen = one(snapshot, address, reader)?;
                sources.push(seen.clone());
                with_status(&seen).ok_or("does not exist")
            }
        };
        snapshot.found.push((reference, object.map_err(str::to_owned)));
    }
    let mut unreadable = None;
    for lookup in snapshot.app().lookups() {
        let objects = match reader.look_up(&lookup) {
            Ok(objects) => objects,
            Err(Unknown::Listing) => return Err(Halt::Unsynced),
            Err(Unknown::Blocked(why)) => {
                unreadable.get_or_insert(why);
                Vec::new()
            }
        };
        let seen =
            objects.into_iter().map(|(name, cached)| Seen { address: name.at(lookup.kind), cached: Some(cached) });
        let seen = Vec::from_iter(seen);
        let named =
            seen.iter().filter_map(|seen| Some((name_from(reconciler.name, &seen.address.name), with_status(seen)?)));
        snapshot.looked_up.push((lookup, named.collect()));
        sources.extend(seen);
    }
    snapshot.router_lacks = unreadable.or_else(|| snapshot.app().lacks());
    snapshot.plan.rules.lag = snapshot.app().lag();

    for object in snapshot.side_objects(None).into_iter().chain(snapshot.routing(Split::AT_REST)) {
        let address = reconciler.name.sibling(object.kind, &object.name);
        // An edit must be guarded by the very version that it was rendered from.
        let source = sources.iter().find(|source| source.address == address).cloned();
        let seen = source.map_or_else(|| one(snapshot, address, reader), Ok)?;
        seen.unclaimed(&snapshot.owner)?;
        if seen.json().is_some_and(|live| object.is_unrelated(&live)) {
            let service = &snapshot.plan.binding.service;
            let why = format!(
                "{} exists, and does not lead to Service {service}; set another spec.service.name",
                seen.address
            );
            foreign.push((seen.address.clone(), why));
        }
        match foreign.iter().find(|(address, _)| *address == seen.address) {
            // No step may count on it.
            Some((_, why)) => snapshot.router_lacks = Some(why.clone()),
            None => {
                snapshot.plan.warnings.extend(headless_mismatch(&seen, snapshot));
                snapshot.traffic.push(seen);
            }
        }
    }
    snapshot.plan.warnings.extend(snapshot.app().port_held_back());
    foreign.into_iter().try_for_each(|(_, why)| siblings::conflict(snapshot, why))
}

/// How a Canary's router speaks of `object`.
fn name_from(canary: &Name, object: &Name) -> String {
    if object.namespace.is_empty() || object.namespace == canary.namespace {
        return object.name.to_string();
    }
    format!("{}/{}", object.namespace, object.name)
}

fn one(snapshot: &Snapshot, address: Address, reader: &mut Reader) -> Result<Seen, Unknown> {
    match Seen::read(reader, address.clone()) {
        // A router that has been uninstalled has no routes to hand back.
        Err(Unknown::Blocked(why))
            if snapshot.deleting && why.ends_with(&ApiError::not_served(address.kind).message) =>
        {
            Ok(Seen { address, cached: None })
        }
        seen => seen,
    }
}

/// A namespace that cannot be read is taken to have none.
pub(super) fn lacks_readiness_gate(reconciler: Reconciler, snapshot: &Snapshot, reader: &mut Reader) -> bool {
    let Some(label) = snapshot.plan.rules.lag.gate_label else { return false };
    // An operator for some namespaces has no rights outside them.
    if !reconciler.context.cache.scope.namespaces.is_empty() {
        return true;
    }
    let namespace = Seen::read(reader, reconciler.name.sibling(Kind::NAMESPACE, &reconciler.name.namespace));
    namespace.ok().and_then(|seen| seen.json()).is_none_or(|it| it["metadata"]["labels"][label] != "enabled")
}

fn with_status(seen: &Seen) -> Option<Value> {
    let mut object = seen.json()?;
    if let Some(mut report) = seen.report() {
        (object["generation"], object["status"]) = (report["generation"].take(), report["status"].take());
    }
    Some(object)
}

fn headless_mismatch(seen: &Seen, snapshot: &Snapshot) -> Option<String> {
    let is_other = snapshot.services.others.iter().any(|other| other.name == seen.address.name.name);
    let service = (seen.address.kind == Kind::SERVICE && !is_other).then(|| seen.json())??;
    let (is, should_be) = (service["spec"]["clusterIP"] == "None", snapshot.plan.service.headless);
    (is != should_be && (should_be || snapshot.owner.owns(&service)))
        .then(|| format!("spec.service.headless cannot change on {}; delete it, and it is made again", seen.address))
}
