//! A Canary as one reconciliation sees it, and the record that it keeps in its status.

use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::Value;
use serin_api::{
    Action, FINALIZER, Hooks, NotARequest, Owner, PROBE, REQUEST, Request, Revision, is_suspended,
    resources::{CanaryStatus, Phase},
    truncated_for_status,
};
use serin_egress::Payload;
use serin_plan::PartialSpec;
use serin_runtime::Name;

use crate::{
    cache::{Cached, PackedJson},
    record::{Blocker, Record},
    report::EventDestination,
};

pub(super) struct Canary {
    pub owner: Owner,
    pub generation: i64,
    pub deleting: bool,
    pub suspended: bool,
    pub finalizers: Vec<String>,
    /// Not yet decoded, since it may not be decodable.
    pub spec: Value,
    /// What can be read of that even while it is invalid.
    pub partial_spec: PartialSpec,
    /// The annotations that a router reads, and those that carry users' requests.
    pub annotations: Value,
    pub status: CanaryStatus,
    pub cached: Cached,
    /// Whether this reconciliation has written its status, which proves that the cache was right about it.
    pub confirmed: bool,
    record: OnceLock<Result<Option<Box<Record>>, Blocker>>,
}

impl Canary {
    pub fn new(name: &Name, cached: Cached) -> Self {
        let mut object = cached.view.compact().map(PackedJson::parse).unwrap_or_default();
        let spec = object["spec"].take();
        let partial_spec = PartialSpec::read(&spec);
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let uid = metadata["uid"].as_str().unwrap_or_default().to_owned();
        let finalizers: Vec<String> = Vec::deserialize(&metadata["finalizers"]).unwrap_or_default();
        // Objects lose their owner reference only once there is a finalizer to delete them.
        let by_label = partial_spec.reverts_on_deletion && finalizers.iter().any(|it| it == FINALIZER);
        Self {
            owner: Owner {
                namespace: name.namespace.to_string(),
                name: name.name.to_string(),
                uid,
                by_label,
            },
            finalizers,
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            suspended: is_suspended(&metadata["labels"], &spec),
            spec,
            partial_spec,
            annotations: metadata["annotations"].clone(),
            // All but the record is derived, and is simply written again if someone has mangled it.
            status: CanaryStatus::deserialize(status).unwrap_or_else(|_| CanaryStatus {
                release: status.get("release").cloned(),
                ..CanaryStatus::default()
            }),
            cached,
            confirmed: false,
            record: OnceLock::new(),
        }
    }

    /// The text of the request that has yet to be answered, and what it asks for.
    pub fn request(&self) -> Option<(&str, Result<Request, NotARequest>)> {
        let text = self.unanswered(REQUEST, self.status.request.as_ref().map(|answer| &answer.text))?;
        let mut request = text.parse::<Request>();
        // After a takeover, the status shows Flagger's name for the revision.
        if let Ok(request) = &mut request
            && Some(request.revision.as_str()) == self.status.last_applied_spec.as_deref()
            && let Some(applied) = self.readable_record().and_then(|record| record.state.applied.clone())
        {
            request.revision = applied;
        }
        Some((text, request))
    }

    /// Whether an abort has been asked for, or a decision to take traffic back has yet to be carried out.
    pub fn awaits_rollback(&self) -> bool {
        let is_aborted = matches!(self.request(), Some((_, Ok(request))) if request.action == Action::Abort);
        is_aborted
            || self
                .readable_record()
                .is_some_and(|record| record.state.is_taking_traffic_back())
    }

    /// The text of the probe that has yet to be answered.
    pub fn probe(&self) -> Option<&str> {
        self.unanswered(PROBE, self.status.probe.as_ref().map(|answer| &answer.text))
    }

    fn unanswered(&self, annotation: &str, answered: Option<&String>) -> Option<&str> {
        let text = self.annotations[annotation].as_str().map(truncated_for_status);
        text.filter(|text| !text.is_empty() && answered.is_none_or(|answered| answered != text))
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// The payload for hooks, from the current status.
    pub fn payload(&self) -> Payload {
        Payload {
            name: self.owner.name.clone(),
            namespace: self.owner.namespace.clone(),
            phase: self.status.phase.unwrap_or(Phase::Initializing),
            revision: self.status.last_applied_spec.as_ref().map(Revision::stored),
        }
    }

    pub fn event_destination(&self) -> EventDestination {
        EventDestination {
            uid: self.owner.uid.clone(),
            payload: self.payload(),
            hooks: Hooks::events_in(&self.spec),
        }
    }

    /// What was stored, or `None` for a new Canary. A status that is not ours to overwrite is an error.
    pub fn record(&self) -> Result<Option<&Record>, Blocker> {
        let read = || {
            self.status
                .release
                .as_ref()
                .map(|stored| Record::read(stored).map(Box::new))
                .transpose()
        };
        self.record
            .get_or_init(read)
            .as_ref()
            .map(Option::as_deref)
            .map_err(Blocker::clone)
    }

    /// What was stored, if there is anything and it can be read.
    pub fn readable_record(&self) -> Option<&Record> {
        self.record().ok().flatten()
    }
}
