//! What is true of every workload of one kind.

use serin_api::{Kind, ServiceSource, Sizing, resources::Provider};

use crate::Layout;

/// What is true of every workload of one kind.
#[derive(Clone, Copy)]
pub struct Properties {
    /// Where its two sides are.
    pub layout: Layout,
    /// Whether it makes pods from a template of its own. One that does not only leads to pods.
    pub has_pod_template: bool,
    /// Whether every cluster serves it. A kind from a CRD is watched only for the Canaries that have such a target.
    pub is_built_in: bool,
    /// What decides the number of its pods, while it has no autoscaler.
    pub sizing: Sizing,
    /// Where the Services of its releases come from.
    pub services: ServiceSource,
    /// The only router that can split it, if it brings one.
    pub own_router: Option<Provider>,
    /// Whether only its controller can keep its revisions. serin then has no history of it, and puts no template back.
    pub keeps_own_history: bool,
    /// Whether the admission webhook finds it by the marks that any held object has, and not by marks of its own.
    pub takes_hold_marks: bool,
    /// How it is told which of its generations the Canary's status accounts for.
    pub generation_mark: GenerationMark,
    /// What can go wrong while the admission webhook is off, if its releases depend on that.
    pub risk_without_webhook: Option<&'static str>,
    /// The kind that owns its pods on its behalf.
    pub pod_owner: Option<Kind>,
    /// The kind in which its controller keeps its earlier templates, under the labels of its pods.
    pub rollout_history: Option<Kind>,
    /// The label in which its controller names each pod's revision, if that is what tells the sides apart.
    pub revision_label: Option<&'static str>,
    /// The kind of its revisions, if its controller makes an object of each, whose status says whether it is ready.
    pub revision_kind: Option<Kind>,
}

/// Whether a workload gets the annotation `serin.dev/observed-generation`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GenerationMark {
    /// No: it reports its latest and its promoted revision itself, or has no generation.
    None,
    /// Yes, and writing it counts as a generation.
    Counted,
    /// Yes, and only a change of its spec is a generation.
    Uncounted,
}

impl Properties {
    /// The values for a workload with pods and `layout`, from which each kind overrides what it needs.
    pub(crate) const fn with_layout(layout: Layout) -> Self {
        Self {
            layout,
            has_pod_template: true,
            is_built_in: true,
            sizing: Sizing::Replicas,
            services: ServiceSource::Generated,
            own_router: None,
            keeps_own_history: false,
            takes_hold_marks: false,
            generation_mark: GenerationMark::None,
            risk_without_webhook: None,
            pod_owner: None,
            rollout_history: None,
            revision_label: None,
            revision_kind: None,
        }
    }

    /// Whether serin makes a primary of it.
    pub fn is_copied(&self) -> bool {
        matches!(self.layout, Layout::Copied(_))
    }

    /// Whether that primary has pods, so that the target rests with none.
    pub fn has_primary_pods(&self) -> bool {
        self.is_copied() && self.has_pod_template
    }

    /// Whether its ConfigMaps and Secrets are part of a revision. Only a copy can keep them from the stable pods.
    pub fn tracks_config(&self) -> bool {
        self.has_primary_pods()
    }

    /// Whether its pods are held by marks of its own, in place of those that any held object has.
    pub fn has_own_hold(&self) -> bool {
        self.has_pod_template && !self.takes_hold_marks
    }

    /// Whether serin sets its replica count and steers its autoscaler.
    pub fn is_scaled_by_serin(&self) -> bool {
        self.has_primary_pods() && self.sizing == Sizing::Replicas
    }
}
