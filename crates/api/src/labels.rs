//! Reading labels and label selectors from JSON. kube evaluates and prints the selectors.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
pub use kube::core::{Expression, Selector as KubeSelector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

/// Labels by key.
pub type LabelMap = BTreeMap<String, String>;

/// Reads a map of labels that may be absent.
pub fn label_map(labels: &Value) -> LabelMap {
    LabelMap::deserialize(labels).unwrap_or_default()
}

/// Reads a Kubernetes label selector. `None` is one that is absent or malformed, and so selects nothing.
pub fn label_selector(selector: &Value) -> Option<KubeSelector> {
    KubeSelector::try_from(LabelSelector::deserialize(selector).ok()?).ok()
}

/// The expressions of a [`label_selector`].
pub fn expressions(selector: &Value) -> Option<Vec<Expression>> {
    Some(label_selector(selector)?.into_iter().collect())
}

/// An object's labels in one allocation, as `key=value,`. Neither part of a label can hold those two characters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    /// Reads `metadata.labels`.
    pub fn of(labels: &Value) -> Self {
        let pairs = labels.as_object().into_iter().flatten();
        let text: String = pairs
            .filter_map(|(key, value)| Some([key, "=", value.as_str()?, ","]))
            .flatten()
            .collect();
        Self(text.as_str().into())
    }

    /// The labels in the form that a selector takes.
    pub(crate) fn to_map(&self) -> LabelMap {
        let pairs = self.0.split(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}
