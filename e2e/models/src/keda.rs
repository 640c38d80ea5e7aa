//! KEDA's operator, for a ScaledObject whose minimum is at least one pod.

use serde_json::{Value, json};

use crate::count;

const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";

/// The size at which `scaled_object` is paused.
pub fn paused_at(scaled_object: &Value) -> Option<u32> {
    let pause = &scaled_object["metadata"]["annotations"][PAUSED_REPLICAS];
    pause.as_str()?.parse().ok()
}

/// Whether a change from `old` to `new` makes KEDA reconcile. Most labels and annotations do not.
pub fn reacts_to(old: &Value, new: &Value) -> bool {
    old["spec"] != new["spec"] || paused_at(old) != paused_at(new)
}

/// The name of the HorizontalPodAutoscaler of the ScaledObject `name`.
pub fn autoscaler_name(name: &str) -> String {
    format!("keda-hpa-{name}")
}

/// The HorizontalPodAutoscaler that KEDA keeps for `scaled_object`. A paused one has none.
pub fn autoscaler(scaled_object: &Value) -> Option<Value> {
    if paused_at(scaled_object).is_some() {
        return None;
    }
    let (metadata, spec) = (&scaled_object["metadata"], &scaled_object["spec"]);
    let inherited = |field: &str| metadata.get(field).cloned().unwrap_or(json!({}));
    let owner = json!({
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    });
    Some(json!({
        "metadata": {"labels": inherited("labels"), "annotations": inherited("annotations"), "ownerReferences": [owner]},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": spec["scaleTargetRef"]["name"]},
            "minReplicas": minimum(scaled_object),
            "maxReplicas": count(&spec["maxReplicaCount"]).unwrap_or(100),
        },
    }))
}

/// The size that KEDA itself gives a workload that has `replicas`. All other scaling is its autoscaler's.
///
/// A pause is applied only when the ScaledObject `has_changed`, since it also stops the polling.
pub fn replicas(scaled_object: &Value, replicas: u32, has_changed: bool) -> u32 {
    match paused_at(scaled_object) {
        Some(paused) if has_changed => paused,
        None if replicas == 0 => minimum(scaled_object),
        _ => replicas,
    }
}

fn minimum(scaled_object: &Value) -> u32 {
    count(&scaled_object["spec"]["minReplicaCount"]).unwrap_or(0).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scaled_object(pause: Option<&str>) -> Value {
        json!({
            "metadata": {"name": "web", "labels": {"team": "a"}, "annotations": {PAUSED_REPLICAS: pause}},
            "spec": {"scaleTargetRef": {"name": "web"}, "minReplicaCount": 2, "maxReplicaCount": 5},
        })
    }

    #[test]
    fn its_autoscaler_has_its_bounds_and_labels_and_goes_with_a_pause() {
        let autoscaler_of = |pause| autoscaler(&scaled_object(pause));
        let made = autoscaler_of(None).unwrap();
        assert_eq!([&made["spec"]["minReplicas"], &made["spec"]["maxReplicas"]], [2, 5]);
        assert_eq!(made["metadata"]["labels"]["team"], "a");
        assert_eq!(autoscaler_of(Some("0")), None);
    }

    #[test]
    fn a_pause_is_applied_once_and_does_not_undo_later_scaling() {
        let paused = scaled_object(Some("0"));
        assert_eq!([replicas(&paused, 3, true), replicas(&paused, 3, false)], [0, 3]);
    }

    #[test]
    fn without_a_pause_a_workload_at_zero_is_started() {
        let active = scaled_object(None);
        assert_eq!([replicas(&active, 0, false), replicas(&active, 3, true)], [2, 3]);
    }

    #[test]
    fn it_reacts_to_a_pause_and_not_to_a_label() {
        let (old, mut labelled) = (scaled_object(None), scaled_object(None));
        labelled["metadata"]["labels"]["team"] = json!("b");
        assert!(reacts_to(&old, &scaled_object(Some("0"))));
        assert!(!reacts_to(&old, &labelled));
    }
}
