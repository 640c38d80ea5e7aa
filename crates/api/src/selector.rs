//! The labels by which serin selects one workload's pods. This is a stored format.

use serde::{Deserialize, Serialize};

use crate::{LabelMap, Side};

/// The label that both sides' pods have where one Service is to select them all. Its value is the [`Selector`]'s.
pub const POOL_LABEL: &str = "serin.dev/pool";

/// Whether `labels` has every label of `required`.
pub fn has_labels(labels: &LabelMap, required: &LabelMap) -> bool {
    required.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// The label that tells the two sides' pods apart, and those that tell them from other workloads' pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selector {
    /// The key of the label that differs between the sides.
    pub key: String,
    /// Its value on the target's own pods.
    pub value: String,
    /// The other labels that the primary's pods are selected by.
    #[serde(default, skip_serializing_if = "LabelMap::is_empty")]
    pub stable: LabelMap,
    /// The other labels that the target's pods are selected by.
    #[serde(default, skip_serializing_if = "LabelMap::is_empty")]
    pub candidate: LabelMap,
    /// In a hand-back to a target that was recreated with another selector, all the labels of the new selector.
    #[serde(skip)]
    pub successor: Option<LabelMap>,
}

impl Selector {
    /// A selector of one label.
    pub fn new(key: &str, value: &str) -> Self {
        Self {
            key: key.to_owned(),
            value: value.to_owned(),
            ..Self::default()
        }
    }

    /// The label's value on the pods of `side`.
    pub fn value_for(&self, side: Side) -> String {
        match side {
            Side::Stable => format!("{}-primary", self.value),
            Side::Candidate => self.value.clone(),
        }
    }

    /// All the labels that select the pods of `side`.
    pub fn labels(&self, side: Side) -> LabelMap {
        let mut labels = match (side, &self.successor) {
            (Side::Stable, _) => self.stable.clone(),
            (Side::Candidate, Some(successor)) => return successor.clone(),
            (Side::Candidate, None) => self.candidate.clone(),
        };
        labels.insert(self.key.clone(), self.value_for(side));
        labels
    }

    /// Those labels, as the selector of a list.
    pub fn query(&self, side: Side) -> String {
        let terms = self
            .labels(side)
            .into_iter()
            .map(|(key, value)| format!("{key}={value}"));
        Vec::from_iter(terms).join(",")
    }

    /// All the labels that select both sides' pods in a split by pods.
    pub fn pool_labels(&self) -> LabelMap {
        let mut labels = self.stable.clone();
        labels.retain(|key, value| self.candidate.get(key) == Some(value));
        labels.insert(POOL_LABEL.to_owned(), self.value.clone());
        labels
    }
}
