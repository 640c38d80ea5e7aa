//! A Knative Service. Knative keeps its revisions and scales them, so each side is just one of those.

use serde_json::{Value, json};
use serin_api::{
    Capacity, Dip, Hold, Kind, PRIMARY_REVISION, Readiness, Revision, ServiceSource, Sizing, SpecError, TrafficMode,
    WorkloadKind, items,
    resources::{CanarySpec, Provider},
};

use super::service::{generation_for, settings_of_generated_services};
use crate::{
    Layout, LiveTarget, ObservedSides, Properties, Settings, View, Within, Workload, traits::routes_only,
    view::is_observed,
};

pub(super) struct KnativeService;

static PROPERTIES: Properties = Properties {
    has_pod_template: false,
    is_built_in: false,
    sizing: Sizing::Controller,
    services: ServiceSource::PerRevision,
    own_router: Some(Provider::Knative),
    keeps_own_history: true,
    takes_hold_marks: true,
    revision_label: Some("serving.knative.dev/revision"),
    revision_kind: Some(Kind::KNATIVE_REVISION),
    ..Properties::with_layout(Layout::Within(&KnativeService))
};

impl Workload for KnativeService {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn traffic_mode(&self, spec: &CanarySpec) -> Result<TrafficMode, SpecError> {
        if spec.autoscaler_ref.is_some() {
            return Err(SpecError::invalid(
                "spec.autoscalerRef",
                "must be removed: Knative scales its own revisions",
            ));
        }
        routes_only(spec)
    }

    fn ignored_fields(&self, spec: &CanarySpec) -> Vec<&'static str> {
        settings_of_generated_services(spec)
    }

    fn digest(&self, service: &Value) -> Option<Revision> {
        let status = &service["status"];
        // The generation is observed before its Configuration has named a revision, and the old name stays until then.
        let is_out_of_date = |it: &Value| it["type"] == "ConfigurationsReady" && it["reason"] == "OutOfDate";
        if !is_observed(service) || items(&status["conditions"]).any(is_out_of_date) {
            return None;
        }
        latest_revision(status)
    }

    fn where_its_history_is(&self) -> Option<&'static str> {
        Some("Knative keeps its own revisions: run `kubectl get revisions`")
    }

    /// All that matters is in its revisions, which [`Within::sides`] reads.
    fn read(&self, _view: &mut View, _service: &Value, _settings: &Settings) {}
}

impl Within for KnativeService {
    fn sides(
        &self,
        target: &LiveTarget,
        under_test: Option<&Revision>,
        status_of: &mut dyn FnMut(Kind, &str) -> Value,
    ) -> ObservedSides {
        let service = &target.object;
        let mut side = |name: &Revision, running: &Revision| {
            revision_view(service, name, &status_of(Kind::KNATIVE_REVISION, running.as_str()))
        };
        let candidate = latest_revision(&target.status).map(|latest| View {
            // A run's traffic goes to its revision by name, so no other hold is needed.
            hold: under_test.cloned().map_or(Hold::Off, Hold::On),
            ..side(&latest, under_test.unwrap_or(&latest))
        });
        let promoted = named(&service["metadata"]["annotations"][PRIMARY_REVISION]);
        ObservedSides {
            candidate: candidate.filter(|view| !view.deleting),
            stable: promoted.as_ref().map(|name| side(name, name)),
            stable_object: promoted.map(|name| (Kind::KNATIVE_REVISION, name.to_string())),
            cannot_end_run: false,
            no_candidate: (!service.is_null()).then_some("has no revision"),
        }
    }

    fn promotion(&self, revision: &Revision) -> Option<Value> {
        Some(json!({"metadata": {"annotations": {PRIMARY_REVISION: revision}}}))
    }
}

/// The revision that a Service's `status` says was last made from its template.
fn latest_revision(status: &Value) -> Option<Revision> {
    named(&status["latestCreatedRevisionName"])
}

fn named(name: &Value) -> Option<Revision> {
    name.as_str().filter(|name| !name.is_empty()).map(Revision::stored)
}

/// One side of `service`: the revision `name`, whose status is `status`.
fn revision_view(service: &Value, name: &Revision, status: &Value) -> View {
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
    // The rest of its metadata is the Service's, and says nothing of a revision.
    let metadata = &service["metadata"];
    let identity = json!({"metadata": {"uid": metadata["uid"], "deletionTimestamp": metadata["deletionTimestamp"]}});
    View {
        // The Service's own generation also changes with its traffic, and before a new revision has a name.
        generation: generation_for(name),
        revision: Some(name.clone()),
        digest: name.clone(),
        metadata: None,
        capacity: Capacity {
            size: 1,
            ready: (readiness == Readiness::Updated).into(),
            running: 0,
            readiness,
            creation_error: failure_message.map(str::to_owned),
        },
        hold: Hold::Off,
        dip: Dip::Pods(0),
        ..View::of(WorkloadKind::KnativeService, &identity, &Settings::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_knative_service_names_no_revision_until_its_status_is_about_its_template() {
        let named = |observed: u8, reason: &str| {
            let conditions = [json!({"type": "ConfigurationsReady", "status": "Unknown", "reason": reason})];
            let status =
                json!({"observedGeneration": observed, "latestCreatedRevisionName": "web-1", "conditions": conditions});
            KnativeService.digest(&json!({"metadata": {"generation": 2}, "status": status}))
        };
        assert_eq!(
            [named(1, ""), named(2, "OutOfDate"), named(2, "")],
            [None, None, Some(Revision::stored("web-1"))]
        );
    }
}
