//! The labels of the primary's pods, and the labels that they would have had without a Canary.

use serde_json::{Value, json};
use serin_api::{Expression, LabelMap, POOL_LABEL, Readiness, Selector, SelectorExt, Side, copyable};

use super::{
    kinds::Dialect,
    ports::{self, Moved},
    selection::{NAMESPACE_NAME, Selection, key_of, wanted_values},
};
use crate::{View, pod_labels::PER_REVISION};

/// One Canary's pods.
#[derive(Clone, Debug)]
pub struct Pods {
    pub(super) namespace: String,
    /// With none they are unknown, and any test of them is taken to hold.
    pub(super) namespace_labels: Option<LabelMap>,
    pub(super) selector: Selector,
    /// The labels that tell the target's pods from all others.
    identity: LabelMap,
    /// The target's labels that a primary is not given.
    dropped: LabelMap,
    /// What the primary runs, if it exists, and what it would be promoted to.
    pub(super) versions: Vec<Version>,
    /// The ports on which the two sides differ.
    pub(super) moved_ports: Vec<Moved>,
    /// Whether pods of an earlier revision may still run beside those of the primary's template.
    is_updating: bool,
    /// Whether a copy leaves out the tests of version and chart labels.
    spans_revisions: bool,
}

/// The labels of one revision's pods.
#[derive(Clone, Debug)]
pub(super) struct Version {
    pub target: LabelMap,
    pub primary: LabelMap,
    pub age: Age,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Age {
    Running,
    Next,
    /// Any other revision. Only the labels that cannot change are known.
    Unknown,
}

impl Pods {
    /// Those of a `target` in `namespace` and of its `primary`, which `selector` tells apart.
    pub fn new(namespace: &str, selector: &Selector, target: &View, primary: Option<&View>) -> Self {
        let mut dropped = target.pod_labels.clone();
        let kept = copyable(&json!(dropped));
        dropped.retain(|key, _| !kept.contains_key(key) && key != POOL_LABEL);
        let mut pods = Self {
            namespace: namespace.to_owned(),
            namespace_labels: None,
            selector: selector.clone(),
            identity: target.selects.clone(),
            dropped,
            versions: Vec::new(),
            is_updating: primary.is_some_and(|primary| primary.capacity.readiness != Readiness::Updated),
            spans_revisions: false,
            moved_ports: primary
                .map(|primary| ports::moved(&target.ports, &primary.ports))
                .unwrap_or_default(),
        };
        let running = primary.map(|primary| pods.version(primary.pod_labels.clone(), Age::Running));
        pods.versions = running
            .into_iter()
            .chain([pods.version(target.pod_labels.clone(), Age::Next)])
            .collect();
        pods
    }

    fn version(&self, labels: LabelMap, age: Age) -> Version {
        let (mut target, mut primary) = (labels.clone(), labels);
        target.extend(self.dropped.clone());
        target.insert(self.selector.key.clone(), self.selector.value.clone());
        primary.retain(|key, _| !self.dropped.contains_key(key));
        primary.insert(self.selector.key.clone(), self.selector.value_for(Side::Stable));
        Version { target, primary, age }
    }

    /// The versions for which a copy is kept. Once there is one, pods of an earlier revision may depend on it.
    pub(super) fn versions_for(&self, has_copy: bool) -> Vec<Version> {
        let unknown = has_copy.then(|| self.version(self.identity.clone(), Age::Unknown));
        self.versions.iter().cloned().chain(unknown).collect()
    }

    pub(super) fn selects(&self, selection: &Selection, version: &Version, side: Side) -> bool {
        let labels = if side == Side::Stable {
            &version.primary
        } else {
            &version.target
        };
        let is_unknown = |test| version.age == Age::Unknown && !version.target.contains_key(key_of(test));
        selection
            .pods
            .iter()
            .all(|test| is_unknown(test) || test.matches(labels))
            && self.is_reached_by(selection)
    }

    fn is_reached_by(&self, selection: &Selection) -> bool {
        let name = LabelMap::from([(NAMESPACE_NAME.to_owned(), self.namespace.clone())]);
        selection.namespaces.iter().all(|test| match &self.namespace_labels {
            _ if key_of(test) == NAMESPACE_NAME => test.matches(&name),
            Some(labels) => test.matches(labels),
            None => true,
        })
    }

    /// Whether one of these alternatives selects the target, and none the primary.
    pub(super) fn selects_only_target(&self, alternatives: &[Selection], version: &Version) -> bool {
        let any = |side| {
            alternatives
                .iter()
                .any(|selection| self.selects(selection, version, side))
        };
        any(Side::Candidate) && !any(Side::Stable)
    }

    /// Whether these alternatives leave the target out, and select the primary without naming its label.
    pub(super) fn selects_only_primary(&self, alternatives: &[Selection], version: &Version) -> bool {
        let asks = |test: &Expression| key_of(test) == self.selector.key && wanted_values(test).is_some();
        let is_unintended = |it: &Selection| self.selects(it, version, Side::Stable) && !it.pods.iter().any(asks);
        alternatives.iter().any(is_unintended)
            && !alternatives.iter().any(|it| self.selects(it, version, Side::Candidate))
    }

    /// These pods, for a policy that selects `source` and whose copy selects `copy` so far.
    ///
    /// A chart may select on its version, and then changes that in the policy long before the primary has it.
    pub(super) fn for_copy(&self, source: &[Selection], copy: &[Selection]) -> Self {
        let Some(running) = self.versions.iter().find(|it| it.age == Age::Running) else {
            return self.clone();
        };
        let fails = |test: &Expression| is_per_revision(key_of(test)) && !test.matches(&running.target);
        let has_moved_on = source.iter().any(|it| it.pods.iter().any(fails));
        let spans_already = |it: &Selection| !it.pods.iter().any(|test| is_per_revision(key_of(test)));
        let spans_revisions = copy
            .iter()
            .filter(|it| self.selects(it, running, Side::Stable))
            .any(|it| has_moved_on || (self.is_updating && spans_already(it)));
        Self {
            spans_revisions,
            ..self.clone()
        }
    }

    /// Whether it selects no pod that is not the target's.
    pub(super) fn is_confined(&self, selection: &Selection) -> bool {
        self.identity
            .iter()
            .chain(&self.selector.candidate)
            .all(|(key, value)| {
                selection
                    .pods
                    .iter()
                    .any(|test| key_of(test) == key && wanted_values(test) == Some(vec![value.as_str()]))
            })
    }

    /// A selector of the target, made to select this primary's pods alone. Its tests of other labels stay.
    pub(super) fn for_primary(&self, dialect: Dialect, selector: &Value) -> Value {
        let mut labels = self.version(self.identity.clone(), Age::Unknown).primary;
        labels.extend(self.selector.stable.clone());
        let drops = |key: &str| {
            key == self.selector.key || self.dropped.contains_key(key) || (self.spans_revisions && is_per_revision(key))
        };
        dialect.rewritten(selector, drops, labels)
    }
}

fn is_per_revision(key: &str) -> bool {
    PER_REVISION.contains(&key)
}
