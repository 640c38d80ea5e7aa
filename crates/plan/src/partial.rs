//! What a deletion needs of a spec that may be invalid.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serin_api::{
    WorkloadKind,
    resources::{Provider, TargetRef},
};

/// A few fields of a spec, each read by itself, so that an error in one loses no other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartialSpec {
    /// The target's kind and name.
    pub target: Option<(WorkloadKind, String)>,
    /// `spec.provider`.
    pub provider: Option<Provider>,
    /// Whether `spec.existingRoutes` names any.
    pub has_existing_routes: bool,
    /// `spec.revertOnDeletion`, which is true unless it says otherwise.
    pub reverts_on_deletion: bool,
}

impl PartialSpec {
    /// Reads what it can of a Canary's `spec`.
    pub fn read(spec: &Value) -> Self {
        let target = field::<TargetRef>(spec, "targetRef");
        Self {
            target: target.and_then(|target| Some((WorkloadKind::of(&target)?, target.name))),
            provider: field(spec, "provider"),
            has_existing_routes: field::<Vec<Value>>(spec, "existingRoutes").is_some_and(|routes| !routes.is_empty()),
            reverts_on_deletion: field(spec, "revertOnDeletion").unwrap_or(true),
        }
    }
}

fn field<T: DeserializeOwned>(spec: &Value, name: &str) -> Option<T> {
    T::deserialize(spec.get(name)?).ok()
}
