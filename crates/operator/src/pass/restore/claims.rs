//! Tying objects to their Canary again, after a restore has dropped their owner references.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use serin_api::{Claim, Division, Kind, Side, Split, items, merge_patch};
use serin_workload::{
    config::{Reading, Source},
    history,
};

use crate::{
    cluster::{Address, ApiError, Name},
    pass::{Pass, scene::Scene},
};

/// Claims what has no owner and shows by its content that serin made it for this target. A name is never enough.
pub(super) async fn renew(pass: Pass<'_>, scene: &Scene, entries: &[&Value]) -> Result<(), ApiError> {
    let (binding, workloads) = (&scene.plan.binding, &scene.workloads);
    let has_copy = binding.division != Division::Ordinals && !binding.is_knative();
    let primary = workloads.stable.as_ref().filter(|it| has_copy && it.claim.is_none() && it.revision.is_some());
    if primary.is_none() && !entries.iter().any(|entry| is_unowned(entry)) {
        return Ok(());
    }
    for object in scene.fixtures(None).into_iter().chain(scene.routing(Split::AT_REST)) {
        if let Some(seen) = scene.seen(&object).filter(|seen| seen.cached.is_some() && seen.claim().is_none()) {
            claim_if(pass, scene, &seen.address, |live| object.was_generated(live)).await?;
        }
    }
    if let Some(copy) = &workloads.copy {
        let is_copy =
            |live: &Value| serin_workload::View::of(binding.kind, live, &pass.context.workloads).revision.is_some();
        claim_if(pass, scene, &copy.address, is_copy).await?;
    }
    if let Some(pair) = scene.scalers.current.as_ref().filter(|_| primary.is_some()) {
        let scales_primary = |live: &Value| live["spec"]["scaleTargetRef"]["name"] == binding.workload(Side::Stable);
        claim_if(pass, scene, &pair.primary.address, scales_primary).await?;
    }
    let mounted = primary.map(|primary| primary.copies.clone());
    let copied = BTreeSet::from_iter(entries.iter().map(|entry| history::config(entry)).chain(mounted).flatten());
    for (key, checksum) in copied {
        let Some(source) = Source::of_key(&key) else { continue };
        let address = pass.name.sibling(source.kind(), &source.copy_name(&binding.target, &checksum));
        if !pass.context.cache.is_absent(&address) {
            claim_if(pass, scene, &address, |live| Reading::of(live).checksum == checksum).await?;
        }
    }
    // These two go last, and so mark the rest as done.
    for entry in entries {
        if let Some(name) = Name::of(entry) {
            claim(pass, scene, &name.at(Kind::CONTROLLER_REVISION), entry).await?;
        }
    }
    if primary.is_some() {
        claim_if(pass, scene, &workloads.primary.address, |_| true).await?;
    }
    Ok(())
}

fn is_unowned(object: &Value) -> bool {
    Claim::of(object).is_none() && items(&object["metadata"]["ownerReferences"]).next().is_none()
}

async fn claim_if(
    pass: Pass<'_>,
    scene: &Scene,
    address: &Address,
    is_ours: impl Fn(&Value) -> bool,
) -> Result<(), ApiError> {
    match pass.api.fetch(address).await? {
        Some(live) if is_ours(&live) => claim(pass, scene, address, &live).await,
        _ => Ok(()),
    }
}

async fn claim(pass: Pass<'_>, scene: &Scene, address: &Address, object: &Value) -> Result<(), ApiError> {
    if !is_unowned(object) || pass.context.routers.strands(address.kind) {
        return Ok(());
    }
    let live = json!({"metadata": object["metadata"]});
    let mut claimed = live.clone();
    scene.owner.claim(&mut claimed);
    pass.api.patch(address, object, merge_patch(&live, &claimed).unwrap_or(json!({}))).await.map(drop)
}
