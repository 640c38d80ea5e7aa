//! The part of each object that the cache keeps.

use serde_json::{Value, json};
use serin_api::{
    CHECKPOINT, Claim, Kind, LabelMap, PROBE, REQUEST, TAKEOVER, WorkloadKind, canaries_of, crd,
    hold::{HELD_BY, Marks},
    label_map,
};
use serin_runtime::Version;
use serin_traffic::{CANARY_ANNOTATIONS, IN_ANY_NAMESPACE, lookup_keys};
use serin_workload::{
    Settings, job,
    protections::{IGNORED, PolicyKind},
    scaler,
};

use super::{CanarySummary, GroupSummary, PackedJson, packed_json::log_bug};

/// What a reconciliation can read of an object. Two views are equal unless something that it reads has changed.
#[derive(Debug, PartialEq)]
pub(crate) enum View {
    /// Every workload in the cluster has one, so it is packed, into a fifth of the memory.
    Workload {
        packed: Box<[u8]>,
        held_by: Option<Box<str>>,
    },
    Canary {
        canary_summary: Box<CanarySummary>,
        json: PackedJson,
    },
    /// A Canary that is another shard's.
    OtherShardsCanary(Box<CanarySummary>),
    Group(Box<GroupSummary>),
    /// Its name and reason, as a Canary's status shows them.
    Freeze(Box<str>),
    /// A ConfigMap or Secret. Even its annotations can hold its values, so nothing of it is kept.
    Config {
        version: Version,
        claim: Option<Claim>,
    },
    /// A Service, route, autoscaler, Job or CronJob.
    Object {
        json: PackedJson,
        /// Its generation and status, if a release reads them. They are kept apart, since serin never writes them.
        report: Option<PackedJson>,
        has_operators_fields: bool,
        held_by: Option<Box<str>>,
    },
}

impl View {
    pub fn of(kind: Kind, object: &Value, settings: &Settings) -> Self {
        if let Some(kind) = serin_workload::of_object_kind(kind) {
            let view = serin_workload::View::of(kind, object, settings);
            let packed = postcard::to_allocvec(&view).inspect_err(log_bug).unwrap_or_default();
            return Self::Workload {
                packed: packed.as_slice().into(),
                held_by: view.held_by.or(view.marks.holder).map(Into::into),
            };
        }
        let metadata = &object["metadata"];
        match kind {
            Kind::CONFIG_MAP | Kind::SECRET => {
                // A copy that Canaries share is left to the garbage collector, which waits for the last of them.
                let is_shared = canaries_of(object).count() > 1;
                let claim = if is_shared { None } else { Claim::of(object) };
                Self::Config {
                    version: Version::of(object),
                    claim,
                }
            }
            crd::FREEZE => {
                let reason = object["spec"]["reason"]
                    .as_str()
                    .filter(|it| !it.is_empty())
                    .map(|it| format!(" ({it})"));
                Self::Freeze(
                    format!(
                        "{}{}",
                        metadata["name"].as_str().unwrap_or_default(),
                        reason.unwrap_or_default()
                    )
                    .into(),
                )
            }
            Kind::CRON_JOB => Self::Object {
                json: PackedJson::of(job::opt_in(object)),
                report: None,
                has_operators_fields: false,
                held_by: None,
            },
            Kind::JOB => {
                let view = job::View::of(object);
                let held_by = view.as_ref().map(|view| view.claim.name().into());
                Self::Object {
                    json: PackedJson::of(&json!(view)),
                    report: None,
                    has_operators_fields: false,
                    held_by,
                }
            }
            crd::CANARY => {
                let annotations = pick(
                    &metadata["annotations"],
                    &[&CANARY_ANNOTATIONS[..], &[REQUEST, IGNORED, PROBE, CHECKPOINT]].concat(),
                );
                let mut metadata = pick(metadata, &["uid", "generation", "deletionTimestamp", "finalizers"]);
                if annotations != json!({}) {
                    metadata["annotations"] = annotations;
                }
                if let Some(mode) = object["metadata"]["labels"].get(TAKEOVER) {
                    metadata["labels"][TAKEOVER] = mode.clone();
                }
                let json = json!({"metadata": metadata, "spec": object["spec"], "status": object["status"]});
                Self::Canary {
                    canary_summary: CanarySummary::of(object),
                    json: PackedJson::of(&json),
                }
            }
            _ => {
                let mut metadata = pick(
                    metadata,
                    &["uid", "deletionTimestamp", "labels", "annotations", "ownerReferences"],
                );
                if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
                    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
                }
                // Only the name and the state of a revision are ever read, and a cluster may have many.
                let spec = if serin_workload::is_revision_kind(kind) {
                    &Value::Null
                } else {
                    &object["spec"]
                };
                let mut json = json!({"metadata": metadata, "spec": spec});
                // Kuma's objects that are in no namespace name their mesh beside the spec.
                if let Some(mesh) = object.get("mesh") {
                    json["mesh"] = mesh.clone();
                }
                if PolicyKind::of(kind).is_some() {
                    for field in ["name", "namespace", "creationTimestamp"] {
                        json["metadata"][field] = object["metadata"][field].clone();
                    }
                    json["specs"] = object["specs"].clone();
                    return Self::Object {
                        json: PackedJson::of(&json),
                        report: None,
                        held_by: None,
                        has_operators_fields: false,
                    };
                }
                let json = PackedJson::of(&json);
                let report = object
                    .get("status")
                    .filter(|status| kind.has_router_status && !status.is_null());
                let report =
                    report.map(|status| json!({"generation": object["metadata"]["generation"], "status": status}));
                let marks = Marks::of(object);
                Self::Object {
                    json,
                    report: report.as_ref().map(PackedJson::of),
                    has_operators_fields: marks.has_operators_fields,
                    held_by: scaler::held_by(object).or(marks.holder.as_deref()).map(Into::into),
                }
            }
        }
    }

    pub fn workload(&self) -> Option<serin_workload::View> {
        match self {
            Self::Workload { packed, .. } => postcard::from_bytes(packed).inspect_err(log_bug).ok(),
            _ => None,
        }
    }

    /// The marks that say whether the admission webhook holds it.
    pub fn marks(&self) -> Option<Marks> {
        match self {
            Self::Object {
                json,
                has_operators_fields,
                ..
            } => Some(Marks {
                has_operators_fields: *has_operators_fields,
                ..Marks::of(&json.parse())
            }),
            _ => Some(self.workload()?.marks),
        }
    }

    /// The labels under which an object of `kind` is found: those of a workload's pods, or those that a Service of the
    /// user's selects, and the name of the Canary that holds it.
    pub fn indexed_labels(&self, kind: Kind) -> LabelMap {
        let (mut labels, holder) = match self {
            Self::Workload { .. } => self
                .workload()
                .map(|it| (it.pod_labels, it.marks.holder))
                .unwrap_or_default(),
            Self::Object { json, .. } if serin_workload::is_target_kind(kind) => {
                let service = json.parse();
                let selects = if Claim::of(&service).is_none() {
                    &service["spec"]["selector"]
                } else {
                    &Value::Null
                };
                (label_map(selects), Marks::of(&service).holder)
            }
            Self::Object { json, .. } if kind == Kind::HPA => (
                scaler::workload_of(&json.parse())
                    .map(|(kind, name)| Self::hpa_index_label(kind, name))
                    .unwrap_or_default(),
                None,
            ),
            Self::Object { json, .. } => (
                lookup_keys(kind, || json.parse())
                    .iter()
                    .flat_map(|key| Self::lookup_index_label(key))
                    .collect(),
                None,
            ),
            _ => return LabelMap::new(),
        };
        labels.extend(holder.map(|holder| (HELD_BY.to_owned(), holder)));
        labels
    }

    /// The index label of the HPAs that scale this workload. Its key is not valid, so no real label can match it.
    pub fn hpa_index_label(kind: WorkloadKind, name: &str) -> LabelMap {
        LabelMap::from([(format!("/scales/{}", kind.name()), name.to_owned())])
    }

    /// The index label of the objects that a router looks up by `key`.
    pub fn lookup_index_label(key: &str) -> LabelMap {
        LabelMap::from([(format!("/key/{key}"), String::new())])
    }

    /// Whether `label` finds objects whatever their namespace.
    pub fn is_in_any_namespace(label: &str) -> bool {
        label
            .strip_prefix("/key/")
            .is_some_and(|key| key.starts_with(IN_ANY_NAMESPACE))
    }

    pub fn canary_summary(&self) -> Option<&CanarySummary> {
        match self {
            Self::Canary { canary_summary, .. } | Self::OtherShardsCanary(canary_summary) => Some(canary_summary),
            _ => None,
        }
    }

    pub fn group(&self) -> Option<&GroupSummary> {
        if let Self::Group(group) = self {
            Some(group)
        } else {
            None
        }
    }

    pub fn compact(&self) -> Option<&PackedJson> {
        match self {
            Self::Canary { json, .. } | Self::Object { json, .. } => Some(json),
            _ => None,
        }
    }

    /// Its generation and status, if a release reads them.
    pub fn report(&self) -> Option<Value> {
        match self {
            Self::Object { report, .. } => report.as_ref().map(PackedJson::parse),
            _ => None,
        }
    }

    /// The Canary that it belongs to.
    pub fn claim(&self) -> Option<Claim> {
        match self {
            Self::Workload { .. } => self.workload()?.claim,
            Self::Config { claim, .. } => claim.clone(),
            Self::Object { json, .. } => Claim::of(&json.parse()),
            _ => None,
        }
    }

    /// The Canary that has paused or holds this object of a user's, or that runs this Job.
    pub fn held_by(&self) -> Option<&str> {
        match self {
            Self::Workload { held_by, .. } | Self::Object { held_by, .. } => held_by.as_deref(),
            _ => None,
        }
    }
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    Value::Object(
        fields
            .iter()
            .filter_map(|field| Some(((*field).to_owned(), object.get(field)?.clone())))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_comes_out_of_its_packing_as_it_went_in() {
        let settings = Settings {
            selector_labels: vec!["app".into()],
            track_config: true,
            ..Settings::default()
        };
        let marks = json!({"serin.dev/revision": "r", "serin.dev/config": r#"{"configmap/a":"1"}"#});
        let pod = json!({
            "containers": [{"name": "web", "ports": [{"containerPort": 80}], "envFrom": [{"secretRef": {"name": "a"}}]}],
        });
        let gave_up = json!({"type": "Progressing", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": "2030-01-01T00:00:00Z"});
        let object = json!({
            "metadata": {
                "generation": 2,
                "annotations": {"serin.dev/paused-by": "web", "serin.dev/paused-on": "r"},
                "ownerReferences": [{"controller": true, "kind": "Canary", "name": "web", "uid": "1"}],
            },
            "spec": {
                "replicas": 4,
                "paused": true,
                "selector": {"matchLabels": {"app": "web"}},
                "strategy": {"rollingUpdate": {"maxUnavailable": "25%"}},
                "updateStrategy": {"type": "OnDelete"},
                "template": {"metadata": {"annotations": marks}, "spec": pod},
            },
            "status": {"observedGeneration": 2, "conditions": [gave_up]},
        });
        for kind in serin_workload::with_pod_template() {
            let unpacked = View::of(kind.object_kind(), &object, &settings).workload();
            assert_eq!(unpacked, Some(serin_workload::View::of(kind, &object, &settings)));
        }
    }

    #[test]
    fn nothing_of_a_secret_is_kept_but_its_version() {
        let secret = |value: &str| {
            let metadata = json!({"resourceVersion": "7", "labels": {"a": value}, "annotations": {"applied": value}});
            View::of(
                Kind::SECRET,
                &json!({"metadata": metadata, "data": {"token": value}}),
                &Settings::default(),
            )
        };
        assert_eq!(secret("one"), secret("another"));
    }
}
