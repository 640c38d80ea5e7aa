//! Taking field ownership of held Services' selectors. With no webhook left, a server-side apply that would cut traffic
//! then fails with a conflict.

use serde_json::{Value, json};
use serin_api::{
    Kind, crd,
    hold::{FIELD_MANAGER, HELD, HELD_BY},
    items, merge_patch,
};
use serin_runtime::{ApiError, Call, Cluster, Name};

use super::{is_ours, list};
use crate::shard::Selection;

/// The patches by which serin owns the selector of each Service that the webhook has held for a Canary in `selection`.
pub(super) async fn selector_ownership_patches(
    cluster: &dyn Cluster,
    selection: &Selection,
) -> Result<Vec<Call>, ApiError> {
    let mut patches = Vec::new();
    for watch_key in selection.scope.watch_keys(crd::CANARY) {
        let services = list(
            cluster,
            Kind::SERVICE,
            watch_key.namespace.clone(),
            format!("{HELD}=true"),
        )
        .await?;
        let canaries = list(cluster, crd::CANARY, watch_key.namespace, String::new()).await?;
        let holders = Vec::from_iter(
            canaries
                .iter()
                .filter(|canary| is_ours(selection, canary))
                .filter_map(Name::of),
        );
        let is_held = |service: &&Value| {
            let (name, holder) = (Name::of(service), service["metadata"]["annotations"][HELD_BY].as_str());
            name.zip(holder)
                .is_some_and(|(name, holder)| holders.contains(&Name::new(&name.namespace, holder)))
        };
        patches.extend(services.iter().filter(is_held).filter_map(selector_ownership_patch));
    }
    Ok(patches)
}

fn selector_ownership_patch(service: &Value) -> Option<Call> {
    let mut owned = service.clone();
    // Flux forces its applies, so a conflict would not stop it.
    serin_traffic::stop_flux(&mut owned);
    let mut managers = Vec::from_iter(items(&service["metadata"]["managedFields"]).cloned());
    if managers.iter().all(|entry| entry["manager"] != FIELD_MANAGER) {
        managers.push(json!({
            "manager": FIELD_MANAGER, "operation": "Update", "apiVersion": "v1",
            "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:selector": {}}},
        }));
        owned["metadata"]["managedFields"] = managers.into();
    }
    let (address, version) = (
        Name::of(service)?.at(Kind::SERVICE),
        service["metadata"]["resourceVersion"].as_str()?,
    );
    Some(Call::guarded_patch(&address, version, merge_patch(service, &owned)?))
}
