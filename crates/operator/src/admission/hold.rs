//! The mutating webhook: the patch that keeps serin's changes to a held object through someone else's update.
//!
//! A server-side apply conflicts only on a field that someone else owns. So serin owns no field of a user's object, and
//! this webhook puts serin's values back into each edit.

use jiff::Timestamp;
use json_patch::{AddOperation, Patch, PatchOperation, jsonptr::Pointer};
use kube::core::admission::{AdmissionResponse, Operation, SerializePatchError};
use serde_json::{Value, json};
use serin_api::{
    Kind, WorkloadKind,
    hold::{ADMITTED, FIELD_MANAGER, HELD, HELD_BY, Marks, OBSERVED_GENERATION, without_operators_fields},
    resources::AutoscalerKind,
};

use super::request::Request;

/// The kinds that are held while they have the [`HELD`] label: each kind of target, which covers Services, and
/// autoscalers. A route is held while an annotation on it lists what serin has replaced.
fn kinds_held_by_label() -> Vec<Kind> {
    let targets = WorkloadKind::ALL.map(WorkloadKind::object_kind);
    targets.into_iter().chain(AutoscalerKind::ALL.map(Kind::from)).collect()
}

/// The only paths that the webhook may change.
const PATCHABLE_PATHS: [&Pointer; 4] = [
    Pointer::from_static("/metadata/labels"),
    Pointer::from_static("/metadata/annotations"),
    Pointer::from_static("/metadata/managedFields"),
    Pointer::from_static("/spec"),
];

pub(super) fn response(request: &Request, now: Timestamp) -> Result<AdmissionResponse, SerializePatchError> {
    let Request {
        object: new,
        old_object: old,
        ..
    } = request;
    // The chart's webhook configuration sends only updates of whole objects, but one that was written by hand may send
    // more.
    let is_update = request.header.operation == Operation::Update && !request.is_for_subresource();
    if !is_update || !is_well_formed(new) || !is_well_formed(old) {
        return Ok(request.allow());
    }
    let admitted = match request.kind_among(&kinds_held_by_label()) {
        _ if is_serins_own(request) => Ok(without_serins_managed_fields(new)),
        Some(kind) => admit(kind, old, new, now),
        None => Ok(serin_traffic::admission::admit_route(old, new)),
    };
    match admitted {
        Ok(admitted) if admitted == *new => Ok(request.allow()),
        Ok(admitted) => request.allow().with_patch(patch(new, &admitted)),
        Err(reason) => Ok(request.deny(reason)),
    }
}

/// Any client can give this field manager, but whoever may update the object can also end the hold by removing its
/// label. `userInfo` would not do: another shard, or an operator outside the cluster, has a user that this process
/// cannot know, and its writes would be undone as a user's edits are, rollbacks included.
fn is_serins_own(request: &Request) -> bool {
    request
        .header
        .options
        .as_ref()
        .is_some_and(|options| options.0["fieldManager"] == FIELD_MANAGER)
}

/// Sets each of [`PATCHABLE_PATHS`] that differs. `add` also replaces what is there.
fn patch(from: &Value, to: &Value) -> Patch {
    let changed = PATCHABLE_PATHS
        .into_iter()
        .filter(|path| from.pointer(path.as_str()) != to.pointer(path.as_str()));
    let operations = changed.map(|path| {
        let value = to.pointer(path.as_str()).cloned().unwrap_or_default();
        PatchOperation::Add(AddOperation {
            path: path.to_buf(),
            value,
        })
    });
    Patch(operations.collect())
}

/// Whether each path that the webhook writes into is a map or is absent. Writing into anything else would panic, and
/// anyone can reach this port.
fn is_well_formed(object: &Value) -> bool {
    let maps = [
        "",
        "/metadata",
        "/metadata/labels",
        "/metadata/annotations",
        "/spec",
        "/spec/template",
        "/spec/template/metadata",
        "/spec/template/metadata/labels",
    ];
    let lists = ["/spec/ports", "/spec/traffic"]
        .into_iter()
        .filter_map(|path| object.pointer(path)?.as_array());
    let mut places = maps
        .into_iter()
        .filter_map(|path| object.pointer(path))
        .chain(lists.flatten());
    places.all(|place| place.is_object() || place.is_null())
}

/// `object` without serin's entries in `managedFields`.
fn without_serins_managed_fields(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(others) = without_operators_fields(&object) {
        object["metadata"]["managedFields"] = others;
    }
    object
}

/// What to store when someone other than serin updates an object of `kind` from `old` to `new`, or why it is denied.
fn admit(kind: Kind, old: &Value, new: &Value, now: Timestamp) -> Result<Value, String> {
    let marks = Marks::of(old);
    let target_kind = WorkloadKind::ALL.into_iter().find(|it| it.object_kind() == kind);
    let workload = target_kind.map(serin_workload::of);
    // The functions for these two restore their marks themselves.
    if let Some(workload) = workload.filter(|it| it.properties().has_own_hold()) {
        return workload.admit(old, new, now);
    }
    if [Kind::HPA, Kind::SCALED_OBJECT].contains(&kind) {
        return Ok(serin_workload::admission::autoscaler::admit(old, new));
    }
    if !marks.is_labelled || marks.holder.is_none() || old["spec"] == new["spec"] {
        return Ok(new.clone());
    }
    let version = &old["metadata"]["resourceVersion"];
    // The API server may send one update several times, each with the patches of the earlier calls.
    let is_repeat = new["metadata"]["annotations"].get(ADMITTED) == Some(version);
    let marked = if is_repeat {
        new.clone()
    } else {
        with_marks_of(old, new)
    };
    let mut admitted = match (serin_traffic::admission::admit_held(kind, old, &marked), workload) {
        (Some(admitted), _) => admitted,
        (None, Some(workload)) => workload.admit(old, &marked, now)?,
        (None, None) => marked.clone(),
    };
    if admitted["metadata"]["annotations"] != marked["metadata"]["annotations"] {
        admitted["metadata"]["annotations"][ADMITTED] = version.clone();
    }
    Ok(admitted)
}

/// `new`, with serin's marks as `old` has them.
fn with_marks_of(old: &Value, new: &Value) -> Value {
    let keys = [HELD_BY, ADMITTED, OBSERVED_GENERATION]
        .into_iter()
        .chain(serin_workload::admission::MARKS);
    let keys = keys.chain(serin_traffic::admission::MARKS);
    let annotations = Value::from_iter(keys.map(|key| (key, old["metadata"]["annotations"][key].clone())));
    let mut marked = new.clone();
    serin_api::apply_patch(
        &mut marked,
        json!({"metadata": {"labels": {HELD: "true"}, "annotations": annotations}}),
    );
    marked
}

#[cfg(test)]
mod tests {
    use serin_api::apply_patch;

    use super::*;

    fn update(kind: Kind, manager: &str, old: &Value, new: &Value) -> Value {
        json!({
            "resource": {"group": kind.group, "resource": kind.plural}, "operation": "UPDATE",
            "options": {"fieldManager": manager}, "oldObject": old, "object": new,
        })
    }

    /// The object as the API server would store it.
    fn stored(request: &Value) -> Value {
        let response = response(&Request::with(request.clone()), Timestamp::UNIX_EPOCH).unwrap();
        assert!(response.allowed);
        let patch: Patch = serde_json::from_slice(response.patch.as_deref().unwrap_or(b"[]")).unwrap();
        let mut object = request["object"].clone();
        json_patch::patch(&mut object, &patch).unwrap();
        object
    }

    fn edited(object: &Value, patch: Value) -> Value {
        let mut object = object.clone();
        apply_patch(&mut object, patch);
        object
    }

    fn idle_target() -> Value {
        let annotations = json!({HELD_BY: "web", "serin.dev/replicas": "2"});
        let metadata = json!({"resourceVersion": "7", "labels": {HELD: "true"}, "annotations": annotations});
        json!({"metadata": metadata, "spec": {"replicas": 0}})
    }

    #[test]
    fn an_edit_of_a_stateful_sets_template_raises_its_partition() {
        let old = json!({
            "metadata": {"labels": {HELD: "true"}, "annotations": {"serin.dev/paused-by": "db"}},
            "spec": {"template": {}, "updateStrategy": {"rollingUpdate": {"partition": 2}}},
        });
        let new = edited(&old, json!({"spec": {"template": {"spec": {}}}}));
        let stored = stored(&update(Kind::STATEFUL_SET, "helm", &old, &new));
        assert_eq!(
            stored["spec"]["updateStrategy"],
            json!({"rollingUpdate": {"partition": i32::MAX}})
        );
    }

    #[test]
    fn an_update_that_comes_twice_is_stored_as_if_it_came_once() {
        let old = idle_target();
        let new = edited(&old, json!({"spec": {"replicas": 5, "minReadySeconds": 1}}));
        let once = stored(&update(Kind::DEPLOYMENT, "helm", &old, &new));
        assert_eq!(
            (
                &once["spec"]["replicas"],
                &once["metadata"]["annotations"]["serin.dev/replicas"]
            ),
            (&json!(0), &json!("5"))
        );
        assert_eq!(stored(&update(Kind::DEPLOYMENT, "helm", &old, &once)), once);
    }

    #[test]
    fn marks_that_an_edit_drops_or_brings_back_stay_as_they_were() {
        let old = idle_target();
        let stale = json!({"serin.dev/replicas": "9", "serin.dev/paused-on": "earlier"});
        let new = json!({"metadata": {"resourceVersion": "7", "annotations": stale}, "spec": {"replicas": 2}});
        assert_eq!(stored(&update(Kind::DEPLOYMENT, "kubectl", &old, &new)), old);
    }

    #[test]
    fn a_scaled_object_that_is_replaced_with_its_manifest_stays_paused() {
        let annotations = json!({"autoscaling.keda.sh/paused-replicas": "0", "serin.dev/paused-by": "web"});
        let manifest = json!({"metadata": {"resourceVersion": "7"}, "spec": {"minReplicaCount": 2}});
        let old = edited(
            &manifest,
            json!({"metadata": {"labels": {HELD: "true"}, "annotations": annotations}}),
        );
        assert_eq!(stored(&update(Kind::SCALED_OBJECT, "kubectl", &old, &manifest)), old);
    }

    #[test]
    fn serins_own_write_is_stored_as_it_is_and_owns_no_field() {
        let managers = json!([{"manager": "helm"}, {"manager": "serin"}, {"manager": "flagger"}]);
        let new = edited(
            &idle_target(),
            json!({"metadata": {"managedFields": managers}, "spec": {"replicas": 3}}),
        );
        let expected = edited(&new, json!({"metadata": {"managedFields": [{"manager": "helm"}]}}));
        assert_eq!(
            stored(&update(Kind::DEPLOYMENT, "serin", &idle_target(), &new)),
            expected
        );
    }

    #[test]
    fn objects_with_no_canary_and_requests_of_another_sort_are_admitted_unchanged() {
        let new = edited(&idle_target(), json!({"spec": {"replicas": 5}}));
        let unheld = update(Kind::DEPLOYMENT, "helm", &json!({"spec": {"replicas": 0}}), &new);
        let scale = edited(
            &update(Kind::DEPLOYMENT, "helm", &idle_target(), &new),
            json!({"subResource": "scale"}),
        );
        let malformed = update(Kind::DEPLOYMENT, "helm", &idle_target(), &json!({"spec": "text"}));
        for request in [unheld, scale, malformed] {
            let response = response(&Request::with(request), Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!((response.allowed, response.patch), (true, None));
        }
    }
}
