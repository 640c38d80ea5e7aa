//! A Deployment, which is sized by its replica count and held by a pause.

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{
    Capacity, Dip, Hold, Kind, POOL_LABEL, Percent, Readiness, Revision, SpecError, TrafficMode, resources::CanarySpec,
};

use crate::{
    Copied, Deadline, GenerationMark, Layout, Properties, Settings, View, Workload, mark,
    primary::{self, Primary},
    replicas,
    target::Change,
    traits::asks_for_pod_split,
    view::{count, is_observed},
};

pub(super) struct Deployment;

static PROPERTIES: Properties = Properties {
    takes_hold_marks: true,
    generation_mark: GenerationMark::Counted,
    pod_owner: Some(Kind::REPLICA_SET),
    rollout_history: Some(Kind::REPLICA_SET),
    ..Properties::with_layout(Layout::Copied(&Deployment))
};

/// The fields beside the template that a primary takes from its target at each promotion.
const COPIED_FIELDS: [&str; 4] = [
    "minReadySeconds",
    "progressDeadlineSeconds",
    "revisionHistoryLimit",
    "strategy",
];

impl Workload for Deployment {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn traffic_mode(&self, spec: &CanarySpec) -> Result<TrafficMode, SpecError> {
        Ok(match (asks_for_pod_split(spec), &spec.service) {
            (false, _) => TrafficMode::Routes,
            (true, Some(_)) => TrafficMode::Endpoints,
            (true, None) => TrafficMode::Workers,
        })
    }

    fn template(&self, deployment: &Value) -> Value {
        let mut template = deployment["spec"]["template"].clone();
        if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
            labels.remove(POOL_LABEL);
        }
        template
    }

    fn template_in_rollout_history(&self, replica_set: &Value) -> Option<Value> {
        let mut template = replica_set.pointer("/spec/template")?.clone();
        let labels = template.pointer_mut("/metadata/labels")?.as_object_mut()?;
        labels.remove("pod-template-hash");
        Some(template)
    }

    fn read(&self, view: &mut View, deployment: &Value, settings: &Settings) {
        let annotation = |key| deployment["metadata"]["annotations"][key].as_str();
        let is_paused = deployment["spec"]["paused"] == true;
        let held_template = annotation(mark::HELD_TEMPLATE);
        view.is_paused_on_edit = settings.holds_edits && view.marks.is_labelled;
        view.has_owners_pause = is_paused && held_template.is_some();
        let is_held_by_webhook = view.is_paused_on_edit && held_template == Some(view.digest.as_str());
        view.hold = match annotation(mark::PAUSED_ON) {
            Some(revision) if is_paused || is_held_by_webhook => Hold::On(Revision::stored(revision)),
            None if is_paused => Hold::ByOwner,
            _ => Hold::Off,
        };
        view.held_by = annotation(mark::PAUSED_BY).map(str::to_owned);
        view.sized_to = annotation(mark::SIZED_TO).and_then(|size| size.parse().ok());
        view.pooled = deployment["spec"]["template"]["metadata"]["labels"][POOL_LABEL].is_string();
        view.capacity = capacity(deployment);
        view.dip = dip(&deployment["spec"]["strategy"]);
    }

    fn is_scaling_down(&self, target: &Capacity) -> bool {
        target.size == 0 && !target.is_empty()
    }

    fn admit(&self, old: &Value, new: &Value, now: Timestamp) -> Result<Value, String> {
        let mut admitted = new.clone();
        replicas::admit(old, &mut admitted, now);
        if let Some(pool) = old["spec"]["template"]["metadata"]["labels"].get(POOL_LABEL) {
            admitted["spec"]["template"]["metadata"]["labels"][POOL_LABEL] = pool.clone();
        }
        if new["metadata"]["annotations"][mark::PAUSED_ON].is_string() {
            keep_edit_from_pods(&mut admitted);
        }
        if Deadline::of(old) == Deadline::Lifted && Deadline::of(new) == Deadline::Default {
            Deadline::Default.lift(&mut admitted);
        }
        Ok(admitted)
    }

    fn end_hold(&self, target: &View, now: Timestamp) -> Option<Value> {
        Change::ending_hold(target).patch(target, now)
    }
}

impl Copied for Deployment {
    fn render_primary(&self, primary: &Primary, live: Option<&Value>) -> Option<Value> {
        let mut deployment = primary.with_pods(live, &COPIED_FIELDS)?;
        if primary.surge {
            primary::use_surge_strategy(&mut deployment);
        }
        if let Some(size) = primary.size {
            deployment["spec"]["replicas"] = json!(size);
        }
        Some(deployment)
    }

    fn resize(&self, target: &View, change: &Change, now: Timestamp) -> Value {
        let mut patch = Value::Null;
        if let Some(size) = change.size.filter(|size| *size != target.capacity.size) {
            patch["spec"]["replicas"] = json!(size);
            replicas::annotate_scaling(&mut patch, target, size, change.users_size, now);
        }
        patch
    }
}

/// The target is paused only by the edit that needs it, since kubectl refuses to undo one that is paused.
fn keep_edit_from_pods(target: &mut Value) {
    let digest = Revision::of(&Deployment.template(target));
    let held = &target["metadata"]["annotations"][mark::HELD_TEMPLATE];
    if *held == digest.as_str() || target["spec"]["paused"] == true {
        return;
    }
    target["spec"]["paused"] = json!(true);
    // A paused target with that annotation counts as paused by its owner. Remove it, so that serin lifts this pause.
    if let Some(annotations) = target["metadata"]["annotations"].as_object_mut() {
        annotations.remove(mark::HELD_TEMPLATE);
    }
}

fn capacity(deployment: &Value) -> Capacity {
    let status = &deployment["status"];
    let size = count(&deployment["spec"]["replicas"]);
    let condition = |kind: &str| status["conditions"].as_array()?.iter().find(|it| it["type"] == kind);
    let gave_up = condition("Progressing")
        .filter(|progressing| progressing["reason"] == "ProgressDeadlineExceeded")
        .and_then(|progressing| progressing["lastUpdateTime"].as_str()?.parse().ok());
    let updated = count(&status["updatedReplicas"]);
    let readiness = if !is_observed(deployment) {
        Readiness::GenerationNotObserved
    } else if updated >= size && count(&status["replicas"]) <= updated {
        Readiness::Updated
    } else {
        gave_up.map_or(Readiness::Updating, Readiness::GaveUp)
    };
    Capacity {
        size,
        ready: count(&status["availableReplicas"]).min(size),
        running: count(&status["replicas"]),
        readiness,
        creation_error: condition("ReplicaFailure")
            .filter(|failure| failure["status"] == "True")
            .and_then(|failure| failure["message"].as_str().map(str::to_owned)),
    }
}

fn dip(strategy: &Value) -> Dip {
    let rolling = &strategy["rollingUpdate"];
    let surges = rolling["maxSurge"] != 0 && rolling["maxSurge"] != "0%";
    let at_least = u32::from(!surges);
    match &rolling["maxUnavailable"] {
        pods @ Value::Number(_) => Dip::Pods(count(pods).max(at_least)),
        Value::String(share) => match share.trim_end_matches('%').parse() {
            Ok(share) => Dip::Share {
                share: Percent::clamped(share),
                at_least,
            },
            Err(_) => Dip::All,
        },
        _ => Dip::All,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_status(status: Value) -> Capacity {
        capacity(&json!({"metadata": {"generation": 2}, "spec": {"replicas": 4}, "status": status}))
    }

    #[test]
    fn a_deployment_is_updated_only_once_its_controller_has_replaced_every_pod() {
        let readiness = |observed, all, updated| {
            with_status(json!({"observedGeneration": observed, "replicas": all, "updatedReplicas": updated})).readiness
        };
        assert_eq!(readiness(1, 4, 4), Readiness::GenerationNotObserved);
        assert_eq!(readiness(2, 3, 3), Readiness::Updating);
        assert_eq!(readiness(2, 5, 4), Readiness::Updating);
        assert_eq!(readiness(2, 4, 4), Readiness::Updated);
    }

    #[test]
    fn refused_pods_and_the_controllers_own_deadline_are_reported() {
        let time = "2030-01-01T00:00:00Z";
        let capacity = with_status(json!({"observedGeneration": 2, "conditions": [
            {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"},
            {"type": "Progressing", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": time},
        ]}));
        assert_eq!(capacity.creation_error.as_deref(), Some("exceeded quota"));
        assert_eq!(capacity.readiness, Readiness::GaveUp(time.parse().unwrap()));
    }

    #[test]
    fn the_pods_that_stay_available_in_an_update_follow_the_strategy() {
        let rolling = |surge: Value, unavailable: Value| {
            dip(&json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}))
        };
        assert_eq!(dip(&json!({"type": "Recreate"})).floor(4), 0);
        assert_eq!(rolling(json!("25%"), json!("25%")).floor(4), 3);
        assert_eq!(rolling(json!("25%"), json!("25%")).floor(3), 3);
        assert_eq!(rolling(json!(0), json!("25%")).floor(3), 2);
        assert_eq!(rolling(json!(1), json!(9)).floor(4), 0);
    }
}
