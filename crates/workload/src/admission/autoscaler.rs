//! Keeping an autoscaler's held bounds and its pause through an edit. What the edit asked for is saved as the user's,
//! in the annotations that [`scaler`](crate::scaler) reads.

use serde_json::{Map, Value, json};
use serin_api::{Kind, items};

use crate::mark;

const HELD_BOUNDS: &str = "serin.dev/held-bounds";
const HELD_PAUSE: &str = "serin.dev/held-pause";
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";

/// The bound fields of an HPA and of a ScaledObject.
const MINIMUMS: [&str; 2] = ["minReplicas", "minReplicaCount"];
const MAXIMUMS: [&str; 2] = ["maxReplicas", "maxReplicaCount"];
const IDLE: &str = "idleReplicaCount";

/// What to store when someone other than serin updates an autoscaler from `old` to `new`.
pub fn admit(old: &Value, new: &Value) -> Value {
    let mut admitted = new.clone();
    let is_held = old["metadata"]["labels"][mark::HELD] == "true" && annotation(old, mark::PAUSED_BY).is_string();
    let is_edited = old["spec"] != new["spec"] || annotation(old, PAUSED_REPLICAS) != annotation(new, PAUSED_REPLICAS);
    // KEDA's HPA has the marks of its ScaledObject, whose bounds it must follow.
    let is_kedas = items(&old["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == Kind::SCALED_OBJECT.name);
    if !is_held || !is_edited || is_kedas {
        return admitted;
    }
    // `kubectl replace` drops the marks, so they are put back. If the update has them, this webhook may have been
    // called for it already, and they are then newer than the old object's.
    if annotation(new, mark::PAUSED_BY).is_null() {
        set_or_remove(&mut admitted["metadata"]["labels"], mark::HELD, json!("true"));
        for key in [mark::PAUSED_BY, HELD_BOUNDS, HELD_PAUSE] {
            annotate(&mut admitted, key, annotation(old, key).clone());
        }
    }
    keep_bounds(old, &mut admitted);
    keep_pause(old, &mut admitted);
    admitted
}

/// Keeps the bounds that are held, and any other that would cross one of them. The rest are stored as they were asked
/// for: if they were kept too, an edit back to the live value would change nothing, and could not be seen.
fn keep_bounds(old: &Value, admitted: &mut Value) {
    let Some(mut saved) = json_annotation(admitted, HELD_BOUNDS) else {
        return;
    };
    // A bound that was edited while the webhook was down is the user's again.
    saved.retain(|field, values| values["held"] == old["spec"][field]);
    let (held, others): (Vec<_>, Vec<_>) = MINIMUMS
        .into_iter()
        .chain(MAXIMUMS)
        .partition(|field| saved.contains_key(*field));
    let mut keep = |field: &str, spec: &mut Value| {
        let live = &old["spec"][field];
        if *live != spec[field] {
            saved.insert(field.to_owned(), json!({"user": spec[field], "held": live}));
            set_or_remove(spec, field, live.clone());
        }
    };
    let spec = &mut admitted["spec"];
    for field in held.into_iter().chain([IDLE]) {
        keep(field, spec);
    }
    if may_cross(spec) {
        for field in others {
            keep(field, spec);
        }
    }
    annotate(admitted, HELD_BOUNDS, json!(Value::from(saved).to_string()));
}

/// Whether the minimum may be above the maximum, as it may if that is left to its default.
fn may_cross(spec: &Value) -> bool {
    let bound = |fields: [&str; 2]| fields.iter().find_map(|field| spec[field].as_u64());
    bound(MINIMUMS) > bound(MAXIMUMS)
}

fn keep_pause(old: &Value, admitted: &mut Value) {
    let (live, asked) = (
        annotation(old, PAUSED_REPLICAS),
        annotation(admitted, PAUSED_REPLICAS).clone(),
    );
    if *live == asked {
        return;
    }
    if asked.is_null() {
        // The user has lifted their own pause, if they had one. One at zero is serin's.
        annotate(admitted, HELD_PAUSE, Value::Null);
        if live != "0" {
            return;
        }
    } else if asked != "0"
        && json_annotation(admitted, HELD_PAUSE).is_none_or(|saved| saved.get("user") != Some(&asked))
    {
        annotate(
            admitted,
            HELD_PAUSE,
            json!(json!({"user": asked, "held": live, "copied": true}).to_string()),
        );
    }
    annotate(admitted, PAUSED_REPLICAS, live.clone());
}

fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

fn json_annotation(object: &Value, key: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(annotation(object, key).as_str()?).ok()
}

fn annotate(object: &mut Value, key: &str, value: Value) {
    set_or_remove(&mut object["metadata"]["annotations"], key, value);
}

/// Sets `key` in `map`. A null value removes the key.
fn set_or_remove(map: &mut Value, key: &str, value: Value) {
    serin_api::apply_patch(map, json!({key: value}));
}

#[cfg(test)]
mod tests {
    use serin_api::{apply_patch, resources::AutoscalerKind, without_nulls};

    use super::*;
    use crate::scaler::{Scaler, Steer};

    fn steered(source: &Value, steer: Steer) -> Value {
        let is_hpa = source["spec"]["maxReplicas"].is_number();
        let kind = if is_hpa {
            AutoscalerKind::HorizontalPodAutoscaler
        } else {
            AutoscalerKind::ScaledObject
        };
        without_nulls(&Scaler { kind, source }.steered(steer, "web"))
    }

    fn applied(live: &Value, manifest: &Value) -> Value {
        let mut new = live.clone();
        apply_patch(&mut new, manifest.clone());
        admit(live, &new)
    }

    fn paused_at(count: Value) -> Value {
        json!({"metadata": {"annotations": {PAUSED_REPLICAS: count}}, "spec": {"minReplicaCount": 2}})
    }

    #[test]
    fn applying_the_same_autoscaler_again_changes_nothing() {
        let manifests = [
            json!({"spec": {"minReplicas": 2, "maxReplicas": 12}}),
            json!({"spec": {"minReplicaCount": 1, "idleReplicaCount": 0}}),
            paused_at(json!("3")),
        ];
        for manifest in manifests {
            for steer in [Steer::Idle, Steer::Between(5, Some(8))] {
                let live = steered(&manifest, steer);
                assert_eq!(applied(&live, &manifest), live, "{manifest} under {steer:?}");
            }
        }
    }

    #[test]
    fn an_edit_of_the_bounds_leaves_them_in_order_and_comes_back_when_the_hold_ends() {
        let held = steered(
            &json!({"spec": {"minReplicas": 2, "maxReplicas": 12}}),
            Steer::Between(5, None),
        );
        let edit = json!({"spec": {"minReplicas": 3, "maxReplicas": 4, "behavior": {}}});
        let stored = applied(&held, &edit);
        assert_eq!(
            stored["spec"],
            json!({"minReplicas": 5, "maxReplicas": 12, "behavior": {}})
        );
        assert_eq!(admit(&held, &stored), stored, "a second webhook changes it again");
        assert_eq!(steered(&stored, Steer::Idle)["spec"], edit["spec"]);
    }

    #[test]
    fn a_bound_that_is_not_held_follows_an_edit_and_its_reversal() {
        let manifest = json!({"spec": {"minReplicas": 2, "maxReplicas": 6}});
        let held = steered(&manifest, Steer::Between(5, None));
        let raised = applied(&held, &json!({"spec": {"minReplicas": 2, "maxReplicas": 8}}));
        assert_eq!(raised["spec"], json!({"minReplicas": 5, "maxReplicas": 8}));
        assert_eq!(
            steered(&applied(&raised, &manifest), Steer::Idle)["spec"],
            manifest["spec"]
        );
    }

    #[test]
    fn a_bound_that_was_edited_past_the_webhook_is_no_longer_held() {
        let mut live = steered(
            &json!({"spec": {"minReplicas": 1, "maxReplicas": 6}}),
            Steer::Between(1, Some(2)),
        );
        live["spec"]["maxReplicas"] = json!(6);
        let stored = applied(&live, &json!({"spec": {"maxReplicas": 8}}));
        assert_eq!(stored["spec"]["maxReplicas"], 8);
    }

    #[test]
    fn a_pause_that_the_user_sets_or_lifts_is_noted_and_leaves_the_target_at_zero() {
        let restored_pause = |scaler: &Value| annotation(&steered(scaler, Steer::RestoreAll), PAUSED_REPLICAS).clone();
        let idle = steered(&json!({"spec": {"minReplicaCount": 2}}), Steer::Idle);
        let paused = applied(&idle, &paused_at(json!("3")));
        assert_eq!(
            (annotation(&paused, PAUSED_REPLICAS), restored_pause(&paused)),
            (&json!("0"), json!("3"))
        );
        assert_eq!(steered(&paused, Steer::Idle), paused);
        assert_eq!(applied(&paused, &paused_at(Value::Null)), idle);
    }

    #[test]
    fn kedas_own_hpa_follows_its_scaled_object() {
        let mut hpa = steered(
            &json!({"spec": {"minReplicas": 2, "maxReplicas": 12}}),
            Steer::Between(5, None),
        );
        hpa["metadata"]["ownerReferences"] = json!([{"kind": "ScaledObject"}]);
        assert_eq!(
            applied(&hpa, &json!({"spec": {"minReplicas": 8}}))["spec"]["minReplicas"],
            8
        );
    }

    #[test]
    fn a_pause_that_is_lifted_during_a_release_is_gone() {
        let running = steered(&paused_at(json!("3")), Steer::Between(2, None));
        let lifted = applied(&running, &paused_at(Value::Null));
        assert_eq!(
            annotation(&steered(&lifted, Steer::RestoreAll), PAUSED_REPLICAS),
            &Value::Null
        );
    }
}
