//! The Services and routes, and the objects that a router works from.

use serde_json::Value;
use serin_api::{Kind, Split};

use super::{Halt, services, siblings};
use crate::{
    cache::{Reader, Unknown},
    cluster::{Address, ApiError, Name},
    pass::{
        Pass,
        scene::{Scene, Seen},
    },
    references::out_of_bounds,
};

pub(super) fn read(pass: Pass, scene: &mut Scene, reader: &mut Reader) -> Result<(), Halt> {
    let services::Services { live, seen: mut sources, mut foreign, overruled } =
        services::read(pass.name, scene, reader)?;
    scene.services = live;
    scene.plan.warnings.extend(overruled);
    for reference in scene.app().references() {
        let object = match out_of_bounds(pass.context, &pass.name.namespace, &reference.namespace) {
            Some(problem) => Err(problem),
            None => {
                let address = Name::new(&reference.namespace, "").sibling(reference.kind, &reference.name);
                let seen = one(scene, address, reader)?;
                sources.push(seen.clone());
                with_status(&seen).ok_or("does not exist")
            }
        };
        scene.found.push((reference, object.map_err(str::to_owned)));
    }
    let mut unreadable = None;
    for lookup in scene.app().lookups() {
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
        let named = seen.iter().filter_map(|seen| Some((name_from(pass.name, &seen.address.name), with_status(seen)?)));
        scene.looked_up.push((lookup, named.collect()));
        sources.extend(seen);
    }
    scene.router_lacks = unreadable.or_else(|| scene.app().lacks());
    scene.plan.rules.lag = scene.app().lag();

    for object in scene.fixtures(None).into_iter().chain(scene.routing(Split::AT_REST)) {
        let address = pass.name.sibling(object.kind, &object.name);
        // An edit must be guarded by the very version that it was rendered from.
        let source = sources.iter().find(|source| source.address == address).cloned();
        let seen = source.map_or_else(|| one(scene, address, reader), Ok)?;
        seen.unclaimed(&scene.owner)?;
        if seen.json().is_some_and(|live| object.is_unrelated(&live)) {
            let service = &scene.plan.binding.service;
            let why = format!(
                "{} exists, and does not lead to Service {service}; set another spec.service.name",
                seen.address
            );
            foreign.push((seen.address.clone(), why));
        }
        match foreign.iter().find(|(address, _)| *address == seen.address) {
            // No step may count on it.
            Some((_, why)) => scene.router_lacks = Some(why.clone()),
            None => {
                scene.plan.warnings.extend(headless_mismatch(&seen, scene));
                scene.traffic.push(seen);
            }
        }
    }
    scene.plan.warnings.extend(scene.app().port_held_back());
    foreign.into_iter().try_for_each(|(_, why)| siblings::conflict(scene, why))
}

/// How a Canary's router speaks of `object`.
fn name_from(canary: &Name, object: &Name) -> String {
    if object.namespace.is_empty() || object.namespace == canary.namespace {
        return object.name.to_string();
    }
    format!("{}/{}", object.namespace, object.name)
}

fn one(scene: &Scene, address: Address, reader: &mut Reader) -> Result<Seen, Unknown> {
    match Seen::read(reader, address.clone()) {
        // A router that has been uninstalled has no routes to hand back.
        Err(Unknown::Blocked(why)) if scene.deleting && why.ends_with(&ApiError::not_served(address.kind).message) => {
            Ok(Seen { address, cached: None })
        }
        seen => seen,
    }
}

/// A namespace that cannot be read is taken to have none.
pub(super) fn lacks_readiness_gate(pass: Pass, scene: &Scene, reader: &mut Reader) -> bool {
    let Some(label) = scene.plan.rules.lag.gate_label else { return false };
    // An operator for some namespaces has no rights outside them.
    if !pass.context.cache.scope.namespaces.is_empty() {
        return true;
    }
    let namespace = Seen::read(reader, pass.name.sibling(Kind::NAMESPACE, &pass.name.namespace));
    namespace.ok().and_then(|seen| seen.json()).is_none_or(|it| it["metadata"]["labels"][label] != "enabled")
}

fn with_status(seen: &Seen) -> Option<Value> {
    let mut object = seen.json()?;
    if let Some(mut report) = seen.report() {
        (object["generation"], object["status"]) = (report["generation"].take(), report["status"].take());
    }
    Some(object)
}

fn headless_mismatch(seen: &Seen, scene: &Scene) -> Option<String> {
    let is_other = scene.services.others.iter().any(|other| other.name == seen.address.name.name);
    let service = (seen.address.kind == Kind::SERVICE && !is_other).then(|| seen.json())??;
    let (is, should_be) = (service["spec"]["clusterIP"] == "None", scene.plan.service.headless);
    (is != should_be && (should_be || scene.owner.owns(&service)))
        .then(|| format!("spec.service.headless cannot change on {}; delete it, and it is made again", seen.address))
}
