//! A Knative Service as a target. Knative keeps its revisions and scales them, so each side is just one of those.

use serde_json::Value;
use serin_api::{Capacity, Dip, Hold, Readiness, Revision, items, resources::TargetKind};

use super::service::generation_for;
use crate::View;

/// The name of the revision that a Service's `status` says was last made from its template.
pub fn latest_revision(status: &Value) -> Option<Revision> {
    status["latestCreatedRevisionName"]
        .as_str()
        .filter(|name| !name.is_empty())
        .map(Revision::stored)
}

impl View {
    /// The view of one side of the Knative `service`: the revision `name`, whose status is `status`.
    pub fn of_knative(service: &Value, name: Revision, status: &Value) -> Self {
        let ready = items(&status["conditions"])
            .find(|condition| condition["type"] == "Ready")
            .unwrap_or(&Value::Null);
        let failed_at = ready["lastTransitionTime"].as_str().and_then(|time| time.parse().ok());
        let (readiness, failure_message) = match ready["status"].as_str() {
            Some("True") => (Readiness::Updated, None),
            Some("False") => (
                failed_at.map_or(Readiness::Updating, Readiness::GaveUp),
                ready["message"].as_str(),
            ),
            _ => (Readiness::Updating, None),
        };
        let ready = (readiness == Readiness::Updated).into();
        Self {
            kind: TargetKind::Service,
            uid: service["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            // The Service's own generation also changes with its traffic, and before a new revision has a name.
            generation: generation_for(&name),
            deleting: !service["metadata"]["deletionTimestamp"].is_null(),
            is_protected: false,
            selects: Default::default(),
            pod_labels: Default::default(),
            metadata: None,
            marks: Default::default(),
            is_paused_on_edit: false,
            has_owners_pause: false,
            counts: Default::default(),
            revision: Some(name.clone()),
            digest: name,
            copies: Default::default(),
            references: Vec::new(),
            ports: Vec::new(),
            claim: None,
            unsupported_reason: None,
            capacity: Capacity {
                size: 1,
                ready,
                running: 0,
                readiness,
                creation_error: failure_message.map(str::to_owned),
            },
            hold: Hold::Off,
            held_by: None,
            fenced_for: None,
            undo: None,
            sized_to: None,
            pooled: false,
            ordinals: None,
            deadline: crate::Deadline::Chosen,
            dip: Dip::Pods(0),
        }
    }
}
