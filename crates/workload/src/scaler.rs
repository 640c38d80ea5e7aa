//! Autoscalers: steering the user's, and rendering the primary's from it.
//!
//! serin sets the number of pods through an autoscaler's bounds, since the autoscaler would undo a direct change. What
//! the user wrote is saved on the object for as long as a bound is held. That annotation is a stored format.

#[cfg(test)]
mod keda_tests;
mod label;
mod measures;
#[cfg(test)]
mod measures_tests;
mod naming;
mod pause;
mod rename;

use serde_json::{Map, Value, json};
use serin_api::{
    Binding, Kind, Metadata, Owner, Side, Sizing, WorkloadKind, merge_patch,
    resources::{AutoscalerKind, AutoscalerRef},
};

use self::pause::{PAUSED_REPLICAS, UsersPause};
pub use self::{
    naming::{primary_name, source_name},
    rename::Names,
};
use crate::{filter, mark, view::count};

const SAVED_BOUNDS: &str = "serin.dev/held-bounds";
/// KEDA scales to this, below its minimum, while its triggers are quiet.
const KEDA_IDLE: &str = "idleReplicaCount";
const KEDA_DEFAULT_KIND: Kind = Kind::DEPLOYMENT;
const KEDA_RESTORE: &str = "restoreToOriginalReplicaCount";

/// What is asked of the user's autoscaler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steer {
    /// Keep the target between this minimum and this maximum, if there is one.
    Between(u32, Option<u32>),
    /// Leave the target at zero.
    Idle,
    /// Restore the user's bounds and their own pause. If they have none, serin's pause stays.
    RestoreButKeepPause,
    /// Restore everything as the user wrote it.
    RestoreAll,
}

/// The user's autoscaler.
#[derive(Clone, Copy, Debug)]
pub struct Scaler<'a> {
    /// Its kind.
    pub kind: AutoscalerKind,
    /// The object as it now stands.
    pub source: &'a Value,
}

/// The workload that `scaler` scales, if serin can steer autoscalers of its kind.
pub fn workload_of(scaler: &Value) -> Option<(WorkloadKind, &str)> {
    let reference = &scaler["spec"]["scaleTargetRef"];
    let named = reference["kind"].as_str().filter(|kind| !kind.is_empty());
    let named = named.unwrap_or(KEDA_DEFAULT_KIND.name);
    let kind = crate::with_pod_template()
        .filter(|kind| crate::of(*kind).properties().is_scaled_by_serin())
        .find(|kind| named.eq_ignore_ascii_case(kind.name()))?;
    Some((kind, reference["name"].as_str()?))
}

/// Whether `scaler` scales this `side` of a Canary.
pub fn scales(scaler: &Value, binding: &Binding, side: Side) -> bool {
    workload_of(scaler) == Some((binding.kind, &binding.workload(side)))
}

/// Whether deleting `scaler` makes KEDA scale the workload back to the size that it had before KEDA managed it.
pub fn restores_original_size(scaler: &Value) -> bool {
    scaler["spec"]["advanced"][KEDA_RESTORE] == true
}

/// The Canary that holds or has paused `scaler`.
pub fn held_by(scaler: &Value) -> Option<&str> {
    scaler["metadata"]["annotations"][mark::PAUSED_BY].as_str()
}

impl Scaler<'_> {
    /// The fields for the minimum and the maximum, each with its default.
    fn bound_fields(self) -> [(&'static str, u32); 2] {
        match self.kind {
            AutoscalerKind::HorizontalPodAutoscaler => [("minReplicas", 1), ("maxReplicas", 1)],
            AutoscalerKind::ScaledObject => [("minReplicaCount", 0), ("maxReplicaCount", 100)],
        }
    }

    fn bounds(self, spec: &Value) -> [u32; 2] {
        self.bound_fields().map(|(field, default)| {
            if spec[field].is_null() {
                default
            } else {
                count(&spec[field])
            }
        })
    }

    /// The spec with the user's saved bounds put back. A held field that no longer has serin's value was edited by the
    /// user, and keeps that edit.
    fn users_spec(self) -> Value {
        let mut spec = Value::Object(self.source["spec"].as_object().cloned().unwrap_or_default());
        let held: Option<Map<_, _>> = self.source["metadata"]["annotations"][SAVED_BOUNDS]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok());
        for (field, values) in held.unwrap_or_default() {
            if spec[&field] == values["held"] {
                spec[&field] = values["user"].clone();
            }
        }
        spec
    }

    fn primary_bounds(self, reference: &AutoscalerRef) -> [u32; 2] {
        let [min, max] = self.bounds(&self.users_spec());
        let overrides = reference.primary_scaler_replicas.clone().unwrap_or_default();
        let or = |value: Option<i64>, default| value.and_then(|value| value.try_into().ok()).unwrap_or(default);
        let min = or(overrides.min_replicas, min);
        [min, or(overrides.max_replicas, max).max(min)]
    }

    /// What this autoscaler means for the size of the two sides.
    pub fn sizing(self, reference: &AutoscalerRef) -> Sizing {
        let spec = self.users_spec();
        let [min, _] = self.bounds(&spec);
        let [primary_min, max] = self.primary_bounds(reference);
        Sizing::Scaled {
            min,
            max,
            may_idle: primary_min == 0 || spec[KEDA_IDLE] == 0,
        }
    }

    /// The user's autoscaler as `canary` wants it. Nothing else about it changes.
    pub fn steered(self, steer: Steer, canary: &str) -> Value {
        let written = self.users_spec();
        let mut spec = written.clone();
        if let Steer::Between(at_least, at_most) = steer {
            let [min, max] = self.bounds(&written);
            let at_most = at_most.unwrap_or(u32::MAX);
            self.set_bounds(
                &mut spec,
                [min.max(at_least).min(at_most), max.max(at_least).min(at_most)],
            );
            spec[KEDA_IDLE] = Value::Null;
        }
        let fields = self
            .bound_fields()
            .map(|(field, _)| field)
            .into_iter()
            .chain([KEDA_IDLE]);
        let held: Map<_, _> = fields
            .filter(|field| spec[field] != written[field])
            .map(|field| (field.to_owned(), json!({"user": written[field], "held": spec[field]})))
            .collect();

        let mut scaler = self.source.clone();
        scaler["spec"] = spec;
        let annotations = &mut scaler["metadata"]["annotations"];
        let holds_pause = self.kind == AutoscalerKind::ScaledObject && pause::steer(annotations, steer);
        let is_held = holds_pause || !held.is_empty();
        annotations[mark::PAUSED_BY] = json!(is_held.then_some(canary));
        if !matches!(steer, Steer::Between(..)) {
            annotations[mark::FENCED_FOR] = Value::Null;
        }
        annotations[SAVED_BOUNDS] = json!((!held.is_empty()).then(|| Value::Object(held).to_string()));
        // The admission webhook then keeps serin from owning a bound, which the user's next apply would conflict with.
        scaler["metadata"]["labels"][mark::HELD] = json!(is_held.then_some("true"));
        scaler
    }

    /// Whether it has a lower maximum than its user's, or is paused at zero.
    pub fn is_held_down(self) -> bool {
        let ([_, live], [_, users]) = (self.bounds(&self.source["spec"]), self.bounds(&self.users_spec()));
        let is_paused = self.source["metadata"]["annotations"][PAUSED_REPLICAS] == "0";
        live < users || (is_paused && self.kind == AutoscalerKind::ScaledObject)
    }

    /// The merge patch that gives it a new version, unless it has had one for this version of its Canary.
    pub fn fence(self, canary_version: &str) -> Option<Value> {
        let fenced_for = self.source["metadata"]["annotations"][mark::FENCED_FOR].as_str();
        crate::target::fence(fenced_for, canary_version)
    }

    /// What the user must set before a copy of this autoscaler can measure the primary, if anything.
    pub fn missing_setting(self, reference: &AutoscalerRef, names: Names) -> Option<String> {
        measures::missing_setting(&self.source["spec"], reference, names)
    }

    /// The size at which the user has paused this ScaledObject, and so the primary.
    pub fn paused_size(self) -> Option<u32> {
        if self.kind != AutoscalerKind::ScaledObject {
            return None;
        }
        UsersPause::of(&self.source["metadata"]["annotations"])?.primary_size()
    }

    /// How to lift such a pause. serin has overwritten its annotation, so taking that out of a manifest may not.
    pub fn pause_advice(self, name: &str) -> Option<String> {
        let size = self.paused_size()?;
        Some(format!(
            "ScaledObject {name} is paused, which holds the primary at {size} pods. To resume, run: kubectl annotate \
             scaledobject {name} {PAUSED_REPLICAS}-"
        ))
    }

    /// The primary's autoscaler: `live` with our parts replaced, or a new one. It keeps at least `reserve` pods, and
    /// its bounds are lowered by the `moved_replicas` that the canary has.
    pub fn primary(
        self,
        reference: &AutoscalerRef,
        (owner, names): (&Owner, Names),
        (reserve, moved_replicas): (u32, u32),
        live: Option<&Value>,
    ) -> Value {
        let mut spec = self.users_spec();
        // Moving replicas never takes the last pod.
        let lowest = u32::from(moved_replicas > 0);
        let [min, max] = self
            .primary_bounds(reference)
            .map(|bound| bound.saturating_sub(moved_replicas).max(lowest));
        self.set_bounds(&mut spec, [min.max(reserve).min(max), max]);
        if reserve > 0 {
            spec[KEDA_IDLE] = Value::Null;
        }
        if let Some(name) = spec.pointer_mut("/scaleTargetRef/name") {
            *name = json!(names.binding.workload(Side::Stable));
        }
        // KEDA would put the primary back to its first size whenever the copy is deleted.
        if let Some(advanced) = spec.get_mut("advanced").and_then(Value::as_object_mut) {
            advanced.remove(KEDA_RESTORE);
        }
        measures::point_at_primary(
            &mut spec,
            reference,
            names,
            live.map_or(&Value::Null, |live| &live["spec"]),
        );

        let name = primary_name(self.kind, &reference.name);
        let mut scaler = live
            .cloned()
            .unwrap_or_else(|| owner.new_object(Kind::from(self.kind), &name));
        scaler["spec"] = spec;
        self.primary_metadata(reserve).apply_to(&mut scaler);
        if self.kind == AutoscalerKind::HorizontalPodAutoscaler {
            return scaler;
        }
        if source_name(&name, &Value::Null) != Some(&reference.name) {
            scaler["metadata"]["annotations"][naming::COPY_OF] = json!(reference.name);
        }
        // KEDA's HPA keeps a long name while nothing else changes. Any write shortens it, since KEDA may have been
        // upgraded to a version that refuses long names.
        let users = &self.source["spec"];
        let unchanged = naming::with_hpa_name(scaler.clone(), naming::full_hpa_name_for_copy(users));
        if live.is_some_and(|live| merge_patch(live, &unchanged).is_none()) {
            return unchanged;
        }
        naming::with_hpa_name(scaler, naming::hpa_name_for_copy(users, &reference.name))
    }

    fn primary_metadata(self, reserve: u32) -> Metadata {
        let mut labels = filter::copyable_object_labels(&self.source["metadata"]["labels"]);
        // KEDA sets this to each object's own name.
        labels.remove("scaledobject.keda.sh/name");
        let mut annotations = filter::copyable(&self.source["metadata"]["annotations"]);
        annotations.remove(PAUSED_REPLICAS);
        if let Some(size) = self.paused_size() {
            annotations.insert(PAUSED_REPLICAS.to_owned(), size.max(reserve).to_string());
        }
        Metadata { labels, annotations }
    }

    /// Writes only the bounds that differ, so that a default stays a default.
    fn set_bounds(self, spec: &mut Value, wanted: [u32; 2]) {
        for (((field, _), current), wanted) in self.bound_fields().into_iter().zip(self.bounds(spec)).zip(wanted) {
            if current != wanted {
                spec[field] = json!(wanted);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serin_api::{
        Binding, WorkloadKind,
        resources::{Provider, ScalerReplicas},
    };

    use super::*;

    fn hpa(source: &Value) -> Scaler<'_> {
        Scaler {
            kind: AutoscalerKind::HorizontalPodAutoscaler,
            source,
        }
    }

    pub(super) fn keda(source: &Value) -> Scaler<'_> {
        Scaler {
            kind: AutoscalerKind::ScaledObject,
            source,
        }
    }

    fn primary(scaler: Scaler, reference: AutoscalerRef, reserve: u32) -> Value {
        render_primary(scaler, reference, reserve, None)
    }

    pub(super) fn render_primary(
        scaler: Scaler,
        reference: AutoscalerRef,
        reserve: u32,
        live: Option<&Value>,
    ) -> Value {
        let owner = Owner {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "1".into(),
            by_label: false,
        };
        let binding = Binding {
            kind: WorkloadKind::Deployment,
            target: "web".into(),
            service: "web".into(),
            provider: Provider::Traefik,
            source: None,
            routes: Vec::new(),
            traffic_mode: serin_api::TrafficMode::Routes,
        };
        let names = Names {
            namespace: "shop",
            binding: &binding,
            selector: None,
        };
        merge_patch(
            &Value::Null,
            &scaler.primary(&reference, (&owner, names), (reserve, 0), live),
        )
        .unwrap()
    }

    #[test]
    fn a_hold_is_lifted_without_a_trace() {
        let users = json!({"spec": {"minReplicas": 2, "maxReplicas": 12, "unknown": 1}});
        let held = hpa(&users).steered(Steer::Between(5, Some(8)), "web");
        assert_eq!(hpa(&held).bounds(&held["spec"]), [5, 8]);
        assert_eq!(
            held["metadata"]["annotations"][SAVED_BOUNDS],
            r#"{"maxReplicas":{"held":8,"user":12},"minReplicas":{"held":5,"user":2}}"#
        );
        assert_eq!(merge_patch(&users, &hpa(&held).steered(Steer::Idle, "web")), None);
    }

    #[test]
    fn an_edit_to_a_held_bound_is_what_comes_back() {
        let mut held =
            hpa(&json!({"spec": {"minReplicas": 2, "maxReplicas": 12}})).steered(Steer::Between(5, None), "web");
        held["spec"]["minReplicas"] = json!(3);
        let held_again = hpa(&held).steered(Steer::Between(5, None), "web");
        assert_eq!(hpa(&held_again).steered(Steer::Idle, "web")["spec"]["minReplicas"], 3);
    }

    #[test]
    fn the_primarys_scaler_has_the_users_bounds_and_the_reserve_but_never_the_hold() {
        let users = json!({"spec": {"minReplicas": 2, "maxReplicas": 12, "scaleTargetRef": {"name": "web"}}});
        let held = hpa(&users).steered(Steer::Between(5, Some(8)), "web");
        let bounds = |reference, reserve| hpa(&users).bounds(&primary(hpa(&held), reference, reserve)["spec"]);
        assert_eq!(bounds(AutoscalerRef::default(), 0), [2, 12]);
        assert_eq!(bounds(AutoscalerRef::default(), 10), [10, 12]);
        let overrides = Some(ScalerReplicas {
            min_replicas: Some(4),
            max_replicas: Some(6),
        });
        assert_eq!(
            bounds(
                AutoscalerRef {
                    primary_scaler_replicas: overrides,
                    ..Default::default()
                },
                10
            ),
            [6, 6]
        );
    }

    #[test]
    fn a_copy_of_a_paused_scaled_object_is_whole_and_not_paused() {
        let advanced =
            |name: &str| json!({"scalingModifiers": {"formula": "a"}, "horizontalPodAutoscalerConfig": {"name": name}});
        let users = json!({"metadata": {"annotations": {"note": "x"}}, "spec": {"scaleTargetRef": {"name": "web"}, "advanced": advanced("h")}});
        let paused = keda(&users).steered(Steer::Idle, "web");
        let annotations = json!({PAUSED_REPLICAS: "0", "serin.dev/paused-by": "web"});
        assert_eq!(
            merge_patch(&users, &paused),
            Some(json!({"metadata": {"annotations": annotations, "labels": {"serin.dev/held": "true"}}}))
        );

        let copy = primary(keda(&paused), AutoscalerRef::default(), 0);
        assert_eq!(
            copy["spec"],
            json!({"scaleTargetRef": {"name": "web-primary"}, "advanced": advanced("h-primary")})
        );
        assert_eq!(
            copy["metadata"]["annotations"],
            json!({"note": "x", "serin.dev/managed-annotations": "note"})
        );
    }

    #[test]
    fn the_users_own_pause_comes_back_unless_they_have_lifted_it() {
        let users = json!({"metadata": {"annotations": {PAUSED_REPLICAS: "3"}}, "spec": {"minReplicaCount": 2}});
        let idle = keda(&users).steered(Steer::Idle, "web");
        let running = keda(&idle).steered(Steer::Between(2, None), "web");
        assert_eq!(
            merge_patch(&users, &keda(&running).steered(Steer::RestoreAll, "web")),
            None
        );

        let mut lifted = idle;
        lifted["metadata"]["annotations"][PAUSED_REPLICAS] = Value::Null;
        let paused_again = keda(&lifted).steered(Steer::Idle, "web");
        assert!(
            keda(&paused_again).steered(Steer::RestoreAll, "web")["metadata"]["annotations"][PAUSED_REPLICAS].is_null()
        );
    }

    #[test]
    fn keda_may_not_idle_a_side_that_is_held() {
        let users = json!({"spec": {"minReplicaCount": 2, KEDA_IDLE: 0}});
        let held = keda(&users).steered(Steer::Between(2, None), "web");
        assert!(held["spec"][KEDA_IDLE].is_null());
        assert!(primary(keda(&held), AutoscalerRef::default(), 1)["spec"][KEDA_IDLE].is_null());
        assert_eq!(primary(keda(&held), AutoscalerRef::default(), 0)["spec"][KEDA_IDLE], 0);
    }
}
