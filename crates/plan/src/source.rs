//! A spec as its user wrote it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serin_api::{Binding, Plan, SpecError, resources::CanarySpec};

use crate::{Settings, last_good, pipeline};

/// A Canary's spec whose fields have the right types. Their values may be wrong in any way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Source(Box<CanarySpec>);

impl Source {
    /// Decodes a Canary's `spec`.
    pub fn read(spec: &Value) -> Result<Self, SpecError> {
        let mut spec: Box<CanarySpec> = serin_api::decode(spec)?;
        let older_name = spec.canary_analysis.take();
        if spec.analysis.is_none() {
            spec.analysis = older_name;
        }
        Ok(Self(spec))
    }

    /// Every check of a Canary in `namespace` that needs nothing from the cluster.
    pub fn plan(&self, namespace: &str, settings: Settings) -> Result<Plan, SpecError> {
        pipeline::run(CanarySpec::clone(&self.0), namespace, settings)
    }

    /// The part of this spec that keeps traffic routed if a later one is invalid. If this one is valid, so is that
    /// part, which has nothing to analyse.
    pub fn last_good(&self, plan: &Plan) -> Self {
        Self(Box::new(last_good::of(&self.0, plan)))
    }

    /// This spec with its target and routing put back as `last_good` had them, for a release that began under `binding`.
    pub fn with_binding(&self, last_good: &Self, binding: &Binding) -> Self {
        Self(Box::new(last_good::put_back(&self.0, &last_good.0, binding)))
    }
}
