//! The labels of the primary's pods, and the labels that they would have had without a Canary.

use serde_json::{Value, json};
use serin_api::{Expression, LabelMap, POOL_LABEL, Readiness, Selector, SelectorExt, Side, copyable};

use super::{
    kinds::SelectorSyntax,
    ports::{self, MovedPort},
    selection::{NAMESPACE_NAME, Selection, key_of, required_values},
};
use crate::{View, pod_labels::PER_REVISION_LABELS};

/// One Canary's pods.
#[derive(Clone, Debug)]
pub struct Pods {
    pub(super) namespace: String,
    /// `None` if they are unknown. Any test of them is then assumed to pass.
    pub(super) namespace_labels: Option<LabelMap>,
    pub(super) selector: Selector,
    /// The labels that tell the target's pods from all others.
    selector_labels: LabelMap,
    /// The target's labels that a primary is not given.
    uncopied_labels: LabelMap,
    /// What the primary runs, if it exists, and what it would be promoted to.
    pub(super) revisions: Vec<RevisionLabels>,
    /// The ports on which the two sides differ.
    pub(super) moved_ports: Vec<MovedPort>,
    /// Whether pods of an earlier revision may still run beside those of the primary's template.
    is_updating: bool,
    /// Whether a copy leaves out the tests of version and chart labels.
    spans_revisions: bool,
}

/// The labels of one revision's pods.
#[derive(Clone, Debug)]
pub(super) struct RevisionLabels {
    pub target: LabelMap,
    pub primary: LabelMap,
    pub which: WhichRevision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WhichRevision {
    Running,
    Next,
    /// Any other revision. Only the labels that cannot change are known.
    Unknown,
}

impl Pods {
    /// Those of a `target` in `namespace` and of its `primary`, which `selector` tells apart.
    pub fn new(namespace: &str, selector: &Selector, target: &View, primary: Option<&View>) -> Self {
        let mut uncopied_labels = target.pod_labels.clone();
        let kept = copyable(&json!(uncopied_labels));
        uncopied_labels.retain(|key, _| !kept.contains_key(key) && key != POOL_LABEL);
        let mut pods = Self {
            namespace: namespace.to_owned(),
            namespace_labels: None,
            selector: selector.clone(),
            selector_labels: target.selects.clone(),
            uncopied_labels,
            revisions: Vec::new(),
            is_updating: primary.is_some_and(|primary| primary.capacity.readiness != Readiness::Updated),
            spans_revisions: false,
            moved_ports: primary
                .map(|primary| ports::moved(&target.ports, &primary.ports))
                .unwrap_or_default(),
        };
        let running = primary.map(|primary| pods.revision_labels(primary.pod_labels.clone(), WhichRevision::Running));
        pods.revisions = running
            .into_iter()
            .chain([pods.revision_labels(target.pod_labels.clone(), WhichRevision::Next)])
            .collect();
        pods
    }

    fn revision_labels(&self, labels: LabelMap, which: WhichRevision) -> RevisionLabels {
        let (mut target, mut primary) = (labels.clone(), labels);
        target.extend(self.uncopied_labels.clone());
        target.insert(self.selector.key.clone(), self.selector.value.clone());
        primary.retain(|key, _| !self.uncopied_labels.contains_key(key));
        primary.insert(self.selector.key.clone(), self.selector.value_for(Side::Stable));
        RevisionLabels { target, primary, which }
    }

    /// The revisions for which a copy is kept. Once there is one, pods of an earlier revision may depend on it.
    pub(super) fn revisions_for(&self, has_copy: bool) -> Vec<RevisionLabels> {
        let unknown = has_copy.then(|| self.revision_labels(self.selector_labels.clone(), WhichRevision::Unknown));
        self.revisions.iter().cloned().chain(unknown).collect()
    }

    pub(super) fn selects(&self, selection: &Selection, revision: &RevisionLabels, side: Side) -> bool {
        let labels = if side == Side::Stable {
            &revision.primary
        } else {
            &revision.target
        };
        let is_unknown = |test| revision.which == WhichRevision::Unknown && !revision.target.contains_key(key_of(test));
        selection
            .pods
            .iter()
            .all(|test| is_unknown(test) || test.matches(labels))
            && self.is_namespace_selected_by(selection)
    }

    fn is_namespace_selected_by(&self, selection: &Selection) -> bool {
        let name = LabelMap::from([(NAMESPACE_NAME.to_owned(), self.namespace.clone())]);
        selection.namespaces.iter().all(|test| match &self.namespace_labels {
            _ if key_of(test) == NAMESPACE_NAME => test.matches(&name),
            Some(labels) => test.matches(labels),
            None => true,
        })
    }

    /// Whether one of these alternatives selects the target, and none the primary.
    pub(super) fn selects_only_target(&self, alternatives: &[Selection], revision: &RevisionLabels) -> bool {
        let any = |side| {
            alternatives
                .iter()
                .any(|selection| self.selects(selection, revision, side))
        };
        any(Side::Candidate) && !any(Side::Stable)
    }

    /// Whether these alternatives leave the target out, and select the primary without naming its label.
    pub(super) fn selects_only_primary(&self, alternatives: &[Selection], revision: &RevisionLabels) -> bool {
        let requires_side_label =
            |test: &Expression| key_of(test) == self.selector.key && required_values(test).is_some();
        let is_unintended =
            |it: &Selection| self.selects(it, revision, Side::Stable) && !it.pods.iter().any(requires_side_label);
        alternatives.iter().any(is_unintended)
            && !alternatives
                .iter()
                .any(|it| self.selects(it, revision, Side::Candidate))
    }

    /// These pods with `spans_revisions` set, for a policy that selects `source` and whose existing copy selects
    /// `copy`.
    ///
    /// A chart may select on its version, and then changes that in the policy long before the primary has it.
    pub(super) fn for_copy(&self, source: &[Selection], copy: &[Selection]) -> Self {
        let Some(running) = self.revisions.iter().find(|it| it.which == WhichRevision::Running) else {
            return self.clone();
        };
        let fails = |test: &Expression| is_per_revision(key_of(test)) && !test.matches(&running.target);
        let selects_other_revision = source.iter().any(|it| it.pods.iter().any(fails));
        let ignores_revision_labels = |it: &Selection| !it.pods.iter().any(|test| is_per_revision(key_of(test)));
        let spans_revisions = copy
            .iter()
            .filter(|it| self.selects(it, running, Side::Stable))
            .any(|it| selects_other_revision || (self.is_updating && ignores_revision_labels(it)));
        Self {
            spans_revisions,
            ..self.clone()
        }
    }

    /// Whether it selects no pod that is not the target's.
    pub(super) fn selects_no_other_workload(&self, selection: &Selection) -> bool {
        self.selector_labels
            .iter()
            .chain(&self.selector.candidate)
            .all(|(key, value)| {
                selection
                    .pods
                    .iter()
                    .any(|test| key_of(test) == key && required_values(test) == Some(vec![value.as_str()]))
            })
    }

    /// A selector of the target, made to select this primary's pods alone. Its tests of other labels stay.
    pub(super) fn for_primary(&self, syntax: SelectorSyntax, selector: &Value) -> Value {
        let mut labels = self
            .revision_labels(self.selector_labels.clone(), WhichRevision::Unknown)
            .primary;
        labels.extend(self.selector.stable.clone());
        let drops = |key: &str| {
            key == self.selector.key
                || self.uncopied_labels.contains_key(key)
                || (self.spans_revisions && is_per_revision(key))
        };
        syntax.rewritten(selector, drops, labels)
    }
}

fn is_per_revision(key: &str) -> bool {
    PER_REVISION_LABELS.contains(&key)
}
