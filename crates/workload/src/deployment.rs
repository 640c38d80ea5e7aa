//! Reading a Deployment.

use serde_json::Value;
use serin_api::{Capacity, Dip, Hold, Owner, Percent, Readiness, Revision, Selector};

use crate::{Settings, View, mark};

impl View {
    /// The view of a Deployment as the API server sent it.
    pub fn of_deployment(deployment: &Value, settings: &Settings) -> Self {
        let (metadata, spec) = (&deployment["metadata"], &deployment["spec"]);
        let annotation = |key| metadata["annotations"][key].as_str();
        let hold = match (spec["paused"] == true, annotation(mark::PAUSED_ON)) {
            (false, _) => Hold::Released,
            (true, Some(revision)) => Hold::On(Revision::stored(revision)),
            (true, None) => Hold::ByOwner,
        };
        Self {
            uid: metadata["uid"].as_str().unwrap_or_default().to_owned(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            selector: settings.selector_labels.iter().find_map(|key| {
                let value = spec["selector"]["matchLabels"][key].as_str()?;
                Some(Selector { key: key.clone(), value: value.to_owned() })
            }),
            digest: Revision::of(&spec["template"]),
            revision: spec["template"]["metadata"]["annotations"][mark::REVISION].as_str().map(Revision::stored),
            owner: Owner::of(deployment).map(Box::new),
            capacity: capacity(deployment),
            hold,
            held_by: annotation(mark::PAUSED_BY).map(str::to_owned),
            dip: dip(&spec["strategy"]),
        }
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
    let readiness = if status["observedGeneration"].as_i64() < deployment["metadata"]["generation"].as_i64() {
        Readiness::Unobserved
    } else if updated >= size && count(&status["replicas"]) <= updated {
        Readiness::Updated
    } else {
        gave_up.map_or(Readiness::Updating, Readiness::GaveUp)
    };
    let doomed = !deployment["metadata"]["deletionTimestamp"].is_null();
    Capacity {
        size,
        ready: if doomed { 0 } else { count(&status["availableReplicas"]).min(size) },
        readiness,
        refusal: condition("ReplicaFailure")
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
            Ok(share) => Dip::Share { share: Percent::clamped(share), at_least },
            Err(_) => Dip::All,
        },
        _ => Dip::All,
    }
}

fn count(value: &Value) -> u32 {
    value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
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
        assert_eq!(readiness(1, 4, 4), Readiness::Unobserved);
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
        assert_eq!(capacity.refusal.as_deref(), Some("exceeded quota"));
        assert_eq!(capacity.readiness, Readiness::GaveUp(time.parse().unwrap()));
    }

    #[test]
    fn the_floor_of_an_update_follows_the_strategy() {
        let rolling = |surge: Value, unavailable: Value| {
            dip(&json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}))
        };
        assert_eq!(dip(&json!({"type": "Recreate"})).floor(4), 0);
        assert_eq!(rolling(json!("25%"), json!("25%")).floor(4), 3);
        assert_eq!(rolling(json!("25%"), json!("25%")).floor(3), 3);
        assert_eq!(rolling(json!(0), json!("25%")).floor(3), 2);
        assert_eq!(rolling(json!(1), json!(9)).floor(4), 0);
    }

    #[test]
    fn the_first_selector_label_in_the_settings_wins() {
        let settings = Settings { selector_labels: vec!["app".into(), "name".into()], ..Settings::default() };
        let selector =
            |labels| View::of_deployment(&json!({"spec": {"selector": {"matchLabels": labels}}}), &settings).selector;
        assert_eq!(selector(json!({"name": "b", "app": "a"})), Some(Selector { key: "app".into(), value: "a".into() }));
        assert_eq!(selector(json!({"tier": "a"})), None);
    }
}
