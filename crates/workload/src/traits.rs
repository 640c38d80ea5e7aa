//! What the rest of serin asks of a kind of workload.

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Capacity, Kind, PodNames, Revision, Side, SpecError, TrafficMode, resources::CanarySpec};

use crate::{Properties, Settings, View, primary::Primary, target::Change};

/// A kind of workload. The default methods suit one with a pod template in `spec.template`.
pub trait Workload: Sync {
    /// What is true of every workload of this kind.
    fn properties(&self) -> &'static Properties;

    /// The strategy that `spec` asks for, or why a workload of this kind cannot be released as it says.
    fn traffic_mode(&self, spec: &CanarySpec) -> Result<TrafficMode, SpecError> {
        routes_only(spec)
    }

    /// The paths of the fields in `spec` that have no effect on this kind, other than those about scaling.
    fn ignored_fields(&self, _spec: &CanarySpec) -> Vec<&'static str> {
        Vec::new()
    }

    /// The part of `object` that a revision names, without anything that serin or the cluster put there.
    fn template(&self, object: &Value) -> Value {
        object["spec"]["template"].clone()
    }

    /// An object that has `template` and nothing else.
    fn with_template(&self, template: Value) -> Value {
        json!({"spec": {"template": template}})
    }

    /// The template in one `entry` of its [`Properties::rollout_history`], as the workload had it.
    fn template_in_rollout_history(&self, entry: &Value) -> Option<Value> {
        crate::revert::controllers_template(entry)
    }

    /// The name of the template that `object` has, or `None` while its controller has yet to give it one.
    fn digest(&self, object: &Value) -> Option<Revision> {
        Some(Revision::of(&self.template(object)))
    }

    /// Completes a `view` that has what all kinds have in common.
    fn read(&self, view: &mut View, object: &Value, settings: &Settings);

    /// How the names of `side`'s pods go on from their workload's. `stable` is the stable side, if it exists.
    fn pod_names(&self, _stable: Option<&View>, _side: Side) -> PodNames {
        PodNames::Hashed
    }

    /// Whether a target that has been told to stop its pods should still be waited for.
    fn is_scaling_down(&self, _target: &Capacity) -> bool {
        false
    }

    /// What to store when someone other than serin updates a held target from `old` to `new`, or why nothing may be.
    /// Under [`Properties::takes_hold_marks`], `new` has the marks that `old` had.
    fn admit(&self, _old: &Value, new: &Value, _now: Timestamp) -> Result<Value, String> {
        Ok(new.clone())
    }

    /// The merge patch that ends serin's hold on `target`, if it needs one, for when no Canary releases it any more.
    fn end_hold(&self, _target: &View, _now: Timestamp) -> Option<Value> {
        None
    }

    /// What to tell someone who asks serin for its history, if it keeps its own.
    fn where_its_history_is(&self) -> Option<&'static str> {
        None
    }
}

/// Where the two sides of a workload are.
#[derive(Clone, Copy)]
pub enum Layout {
    /// The stable side is a copy of the target. So is the candidate, if the target has no pods.
    Copied(&'static dyn Copied),
    /// Both are within the target, whose controller keeps them apart.
    Within(&'static dyn Within),
}

/// A kind of which serin makes a primary.
pub trait Copied: Sync {
    /// The primary as it should be: `live` with our parts replaced, or a new one. `None` if it lacks a selector.
    fn render_primary(&self, primary: &Primary, live: Option<&Value>) -> Option<Value>;

    /// The merge patch that gives `target` the size in `change`, or null if it needs none.
    fn resize(&self, _target: &View, _change: &Change, _now: Timestamp) -> Value {
        Value::Null
    }
}

/// A kind that has both sides within the user's own object.
pub trait Within: Sync {
    /// The sides of `target`. `under_test` is the revision of the run that has a candidate. `status_of` reads another
    /// object in the same namespace, and gives null if there is none.
    fn sides(
        &self,
        target: &LiveTarget,
        under_test: Option<&Revision>,
        status_of: &mut dyn FnMut(Kind, &str) -> Value,
    ) -> ObservedSides;

    /// The merge patch that makes `revision` the stable side's, if it is serin that does so and not the controller.
    fn promotion(&self, _revision: &Revision) -> Option<Value> {
        None
    }
}

/// A target as it is cached.
pub struct LiveTarget {
    /// Its view, if it exists and has a pod template.
    pub view: Option<View>,
    /// Its metadata and spec, if it exists and has none. Otherwise null.
    pub object: Value,
    /// The status that goes with `object`.
    pub status: Value,
}

/// What [`Within::sides`] has found.
#[derive(Default)]
pub struct ObservedSides {
    /// The stable side.
    pub stable: Option<View>,
    /// The object that stands for it, if that is not the target.
    pub stable_object: Option<(Kind, String)>,
    /// The candidate.
    pub candidate: Option<View>,
    /// Whether a run that is under way could not be ended, for the candidate's [`View::unsupported_reason`].
    pub cannot_end_run: bool,
    /// Why there is no candidate, if the target exists all the same.
    pub no_candidate: Option<&'static str>,
}

/// The strategy of a kind that has no replica count to split by.
pub(crate) fn routes_only(spec: &CanarySpec) -> Result<TrafficMode, SpecError> {
    if asks_for_pod_split(spec) {
        let problem = format!("must be removed: a {} has no replica count", spec.target_ref.kind);
        return Err(SpecError::invalid("spec.analysis.split", problem));
    }
    Ok(TrafficMode::Routes)
}

pub(crate) fn asks_for_pod_split(spec: &CanarySpec) -> bool {
    spec.analysis.as_ref().is_some_and(|analysis| analysis.split.is_some())
}
