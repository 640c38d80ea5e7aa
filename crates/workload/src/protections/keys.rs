//! How a Canary finds the few policies that may concern it among thousands, and is woken only by those.

use serin_api::{Claim, Side};

use super::{
    kinds::Coexistence,
    linkerd,
    pods::Pods,
    policy::Policy,
    selection::{Selection, key_of, named_values, required_values},
};

/// Something under which policies are indexed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(String);

/// The ways to index one selector. Any one of them is enough, so long as all of its keys are used.
pub type Anchor = Vec<Vec<Key>>;

/// Stands for a choice of namespaces that does not list them.
const ANY_NAMESPACE: &str = "*";

impl Key {
    fn label(namespace: &str, key: &str, value: &str) -> Self {
        Self(format!("label {namespace} {key} {value}"))
    }

    /// The key of selectors that require no particular label value.
    fn any_labels(namespace: &str) -> Self {
        Self(format!("broad {namespace}"))
    }

    pub(super) fn copies(namespace: &str, canary: &str) -> Self {
        Self(format!("copies {namespace} {canary}"))
    }

    pub(super) fn referrers(namespace: &str, kind: &str, name: &str) -> Self {
        Self(format!("referrers {namespace} {kind} {name}"))
    }
}

impl Policy {
    /// Where to index it.
    pub fn anchors(&self) -> Vec<Anchor> {
        let claim = if self.source().is_some() {
            Claim::of(&self.object)
        } else {
            None
        };
        let exact = claim
            .map(|claim| Key::copies(self.namespace(), claim.name()))
            .into_iter();
        let mut anchors = Vec::from_iter(exact.chain(linkerd::keys(self)).map(|key| vec![vec![key]]));
        for selection in self.alternatives().iter().flatten() {
            // It selects both sides, and cannot conflict with any copy.
            if selection.pods.is_empty() && self.kind.coexistence == Coexistence::Additive {
                continue;
            }
            match selection.namespace_names() {
                Some(names) => anchors.extend(names.into_iter().map(|namespace| anchor(selection, namespace))),
                None => anchors.extend([
                    anchor(selection, self.namespace()),
                    vec![keys_of_named_values(selection)],
                ]),
            }
        }
        anchors
    }
}

/// A selected pod meets every expression, so any one expression that requires a value is enough to index by.
fn anchor(selection: &Selection, namespace: &str) -> Anchor {
    let keys = |test| {
        Some(
            required_values(test)?
                .iter()
                .map(|it| Key::label(namespace, key_of(test), it))
                .collect(),
        )
    };
    let choices: Anchor = selection.pods.iter().filter_map(keys).collect();
    if choices.is_empty() {
        vec![vec![Key::any_labels(namespace)]]
    } else {
        choices
    }
}

/// For a selector that does not list its namespaces: it can treat the two sides differently only if it names one side's
/// label.
fn keys_of_named_values(selection: &Selection) -> Vec<Key> {
    let keys = |test| {
        named_values(test)
            .into_iter()
            .map(move |value| Key::label(ANY_NAMESPACE, key_of(test), value))
    };
    selection.pods.iter().flat_map(keys).collect()
}

impl Pods {
    /// Where to look for the policies that may select them.
    pub(super) fn keys(&self) -> Vec<Key> {
        let labels = self
            .revisions
            .iter()
            .flat_map(|revision| revision.target.iter().chain(&revision.primary));
        let mut keys = Vec::from_iter(labels.map(|(key, value)| Key::label(&self.namespace, key, value)));
        keys.push(Key::any_labels(&self.namespace));
        for side in [Side::Stable, Side::Candidate] {
            keys.push(Key::label(
                ANY_NAMESPACE,
                &self.selector.key,
                &self.selector.value_for(side),
            ));
        }
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
