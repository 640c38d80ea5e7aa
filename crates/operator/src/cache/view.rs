//! The little that is kept of each object.

use serde_json::{Value, json};
use serin_api::Kind;
use serin_workload::Settings;

/// What a pass can read of an object. Two views are equal unless something that it reads has changed.
#[derive(Debug, PartialEq)]
pub(crate) enum View {
    Workload(Box<serin_workload::View>),
    Canary {
        claim: Claim,
        json: Compact,
    },
    /// A Service or route.
    Traffic(Compact),
}

/// Which workload a Canary names, and when it first did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    /// The target's kind and name.
    pub target: Box<str>,
    /// In RFC 3339 and UTC, which sorts as text.
    pub created: Box<str>,
}

/// JSON held as text, which takes a tenth of the memory of a tree and is parsed only by a pass that needs it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Compact(Box<str>);

impl Compact {
    fn of(object: &Value) -> Self {
        Self(object.to_string().into())
    }

    pub fn parse(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl View {
    pub fn of(kind: Kind, object: &Value, settings: &Settings) -> Self {
        match kind {
            Kind::DEPLOYMENT => Self::Workload(Box::new(serin_workload::View::of_deployment(object, settings))),
            Kind::CANARY => {
                let metadata = pick(&object["metadata"], &["uid", "generation", "deletionTimestamp"]);
                let target = &object["spec"]["targetRef"];
                let claim = Claim {
                    target: format!("{}/{}", target["kind"], target["name"]).into(),
                    created: object["metadata"]["creationTimestamp"].as_str().unwrap_or_default().into(),
                };
                let json =
                    Compact::of(&json!({"metadata": metadata, "spec": object["spec"], "status": object["status"]}));
                Self::Canary { claim, json }
            }
            _ => {
                let mut metadata =
                    pick(&object["metadata"], &["namespace", "labels", "annotations", "ownerReferences"]);
                if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
                    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
                }
                Self::Traffic(Compact::of(&json!({"metadata": metadata, "spec": object["spec"]})))
            }
        }
    }

    pub fn workload(&self) -> Option<&serin_workload::View> {
        match self {
            Self::Workload(view) => Some(view),
            _ => None,
        }
    }

    pub fn compact(&self) -> Option<&Compact> {
        match self {
            Self::Workload(_) => None,
            Self::Canary { json, .. } | Self::Traffic(json) => Some(json),
        }
    }
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    Value::Object(fields.iter().filter_map(|field| Some(((*field).to_owned(), object.get(field)?.clone()))).collect())
}
