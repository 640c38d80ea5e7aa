//! A StatefulSet, which has both sides within it and is read from its status alone.
//!
//! Its revisions are the StatefulSet controller's, which labels each pod with one and decides which a new pod gets.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serin_api::{
    Capacity, Field, Kind, PodNames, Readiness, Revision, Side, SpecError, TrafficMode, resources::CanarySpec,
};

use crate::{
    Layout, LiveTarget, ObservedSides, Properties, Settings, View, Within, Workload, mark,
    view::{count, is_observed},
};

pub(super) struct StatefulSet;

static PROPERTIES: Properties = Properties {
    risk_without_webhook: Some(
        "serin's admission webhook is off, so an edit of the StatefulSet that is made during a release, or that sets \
         its partition, reaches pods before it has been analysed",
    ),
    revision_label: Some(crate::partition::REVISION_LABEL),
    rollout_history: Some(Kind::CONTROLLER_REVISION),
    ..Properties::with_layout(Layout::Within(&StatefulSet))
};

impl Workload for StatefulSet {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn traffic_mode(&self, _spec: &CanarySpec) -> Result<TrafficMode, SpecError> {
        Ok(TrafficMode::StatefulSet)
    }

    fn ignored_fields(&self, spec: &CanarySpec) -> Vec<&'static str> {
        let mut fields = Vec::from_iter(Field::SERVICE.is_set(spec).then_some(Field::SERVICE.path()));
        let threshold = spec.analysis.as_ref().and_then(|it| it.canary_ready_threshold);
        if threshold.is_some_and(|percent| percent < 100) {
            fields.push("spec.analysis.canaryReadyThreshold");
        }
        fields
    }

    fn digest(&self, set: &Value) -> Option<Revision> {
        let name = set["status"]["updateRevision"].as_str()?;
        is_observed(set).then(|| Revision::stored(name))
    }

    fn read(&self, view: &mut View, set: &Value, _settings: &Settings) {
        read(view, set);
    }

    fn pod_names(&self, stable: Option<&View>, side: Side) -> PodNames {
        PodNames::Ordinals(stable.and_then(|set| set.ordinals_of(side)).unwrap_or(0..0))
    }

    fn admit(&self, old: &Value, new: &Value, _now: Timestamp) -> Result<Value, String> {
        crate::partition::admit(old, new).map_err(|why| format!("spec.updateStrategy.type: {why}"))
    }

    fn end_hold(&self, set: &View, _now: Timestamp) -> Option<Value> {
        crate::partition::hand_back(set)
    }
}

impl Within for StatefulSet {
    fn sides(
        &self,
        target: &LiveTarget,
        _under_test: Option<&Revision>,
        _status_of: &mut dyn FnMut(Kind, &str) -> Value,
    ) -> ObservedSides {
        let Some(set) = target.view.as_ref().filter(|set| !set.deleting) else {
            return ObservedSides::default();
        };
        ObservedSides {
            stable: set.as_stable(),
            candidate: set.as_candidate(),
            // With no partition, a pod that was deleted would come back on the new revision.
            cannot_end_run: set.ordinals.as_ref().is_none_or(|it| it.partition.is_none()),
            ..ObservedSides::default()
        }
    }
}

/// How a StatefulSet's pods are divided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ordinals {
    /// The ordinal of its first pod.
    pub start: u32,
    /// How many pods, from the first, are kept on the current revision, or `None` if its strategy has no partition.
    pub partition: Option<u32>,
    /// The revision whose template is to be put back, once the controller has the promoted one as current again.
    pub set_aside: Option<Revision>,
    /// Whether its strategy has a `rollingUpdate`.
    pub(crate) has_settings: bool,
    /// Whether that has more in it than a partition and defaults.
    pub(crate) has_other_settings: bool,
    /// The user's partition, as it was saved when the StatefulSet was first held.
    pub(crate) own_partition: Option<String>,
    /// Whether it has the label by which the admission webhook selects it.
    pub(crate) is_labelled: bool,
    /// The pods that are stopping, or run another revision than the current one.
    outdated_pods: u32,
    /// A lower bound on the number of available pods that run the newest revision.
    updated_and_ready: u32,
    /// The pods that are ready, available or not. An outdated pod that stops being ready can be replaced, so the view
    /// must change then, to wake the Canary.
    ready: u32,
}

fn read(view: &mut View, set: &Value) {
    let (metadata, spec, status) = (&set["metadata"], &set["spec"], &set["status"]);
    let size = count(&spec["replicas"]);
    let partition = partition(set);
    let [running, current, updated, available] =
        ["replicas", "currentReplicas", "updatedReplicas", "availableReplicas"].map(|field| count(&status[field]));
    let revision = |field: &str| {
        status[field]
            .as_str()
            .filter(|name| !name.is_empty())
            .map(Revision::stored)
    };
    view.revision = revision("currentRevision");
    view.digest = revision("updateRevision").unwrap_or(Revision::stored(""));
    // These revisions describe the generation that the controller has seen.
    view.generation = status["observedGeneration"].as_i64().unwrap_or_default();

    view.held_by = metadata["annotations"][mark::PAUSED_BY].as_str().map(str::to_owned);

    let has_update = view.has_update();
    let updated = if has_update { updated } else { 0 };
    let released = if has_update {
        size.saturating_sub(partition.unwrap_or(0))
    } else {
        0
    };
    let readiness = match (
        is_observed(set),
        running == size && updated == released && current == size - released,
    ) {
        (false, _) => Readiness::GenerationNotObserved,
        (true, false) => Readiness::Updating,
        (true, true) => Readiness::Updated,
    };
    view.capacity = Capacity {
        size,
        ready: available.min(size),
        running,
        readiness,
        creation_error: None,
    };
    view.ordinals = Some(Ordinals {
        start: count(&spec["ordinals"]["start"]),
        partition,
        set_aside: metadata["annotations"][mark::SET_ASIDE].as_str().map(Revision::stored),
        has_settings: spec["updateStrategy"]["rollingUpdate"].is_object(),
        has_other_settings: has_other_settings(&spec["updateStrategy"]["rollingUpdate"]),
        own_partition: metadata["annotations"][mark::OWN_PARTITION].as_str().map(str::to_owned),
        is_labelled: metadata["labels"][mark::HELD] == "true",
        ready: count(&status["readyReplicas"]),
        outdated_pods: running.saturating_sub(current),
        updated_and_ready: updated.saturating_sub(running.saturating_sub(available)),
    });
    view.unsupported_reason = match (partition, size) {
        (None, _) => {
            let strategy = spec["updateStrategy"]["type"].as_str().unwrap_or_default();
            Some(format!("has the update strategy {strategy}: {NO_PARTITION}"))
        }
        (_, 0 | 1) => Some(format!(
            "has {size} replicas, and a release needs 2: one pod must keep the promoted revision"
        )),
        _ => None,
    };
}

pub(crate) const NO_PARTITION: &str =
    "without the partition of RollingUpdate, no pod can be kept on the promoted revision";

pub(crate) fn partition(set: &Value) -> Option<u32> {
    let strategy = &set["spec"]["updateStrategy"];
    let is_rolling = strategy["type"].is_null() || strategy["type"] == "RollingUpdate";
    is_rolling.then(|| count(&strategy["rollingUpdate"]["partition"]))
}

fn has_other_settings(rolling: &Value) -> bool {
    let is_default = |field: &str, value: &Value| field == "maxUnavailable" && *value == 1;
    rolling
        .as_object()
        .into_iter()
        .flatten()
        .any(|(field, value)| field != "partition" && !is_default(field, value))
}

impl View {
    /// Whether a StatefulSet's template differs from that of its controller's current revision.
    pub fn has_update(&self) -> bool {
        self.revision.as_ref() != Some(&self.digest)
    }

    /// A StatefulSet as the stable side, which is all of it, once its controller has seen it.
    fn as_stable(&self) -> Option<Self> {
        Some(Self {
            digest: self.revision.clone()?,
            ..self.clone()
        })
    }

    /// A StatefulSet as the candidate, which is its pods from the partition on.
    pub fn as_candidate(&self) -> Option<Self> {
        let ordinals = self.ordinals.as_ref()?;
        let size = self.capacity.size.saturating_sub(ordinals.partition.unwrap_or(0));
        let ready = ordinals.updated_and_ready.min(size);
        let is_held = self.held_by.is_some() && ordinals.is_labelled && ordinals.own_partition.is_some();
        let capacity = Capacity {
            size,
            ready,
            running: ordinals.outdated_pods,
            ..self.capacity.clone()
        };
        Some(Self {
            capacity,
            sized_to: is_held.then_some(size),
            ..self.clone()
        })
    }

    /// The ordinals of a StatefulSet's pods on `side`.
    pub fn ordinals_of(&self, side: Side) -> Option<Range<u32>> {
        let ordinals = self.ordinals.as_ref()?;
        let size = self.capacity.size;
        let [boundary, end] = [ordinals.partition?.min(size), size].map(|index| ordinals.start.saturating_add(index));
        Some(if side == Side::Stable {
            ordinals.start..boundary
        } else {
            boundary..end
        })
    }
}
