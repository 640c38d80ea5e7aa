//! Choosing the labels that select a workload's pods and no other's.

#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use serin_api::{LabelMap, Readiness, Selector, Side, copyable, has_labels, items, label_map};

use crate::View;

/// Labels that change from one revision to the next, so no selector can use them.
pub(crate) const PER_REVISION_LABELS: [&str; 4] = ["version", "app.kubernetes.io/version", "chart", "helm.sh/chart"];

/// The labels that every pod of `workload` must have, whatever its template.
pub(crate) fn required_by(workload: &Value) -> LabelMap {
    let selector = &workload["spec"]["selector"];
    let mut required = label_map(&selector["matchLabels"]);
    for expression in items(&selector["matchExpressions"]).filter(|it| it["operator"] == "In") {
        if let (Some(key), Some([Value::String(only)])) = (
            expression["key"].as_str(),
            expression["values"].as_array().map(Vec::as_slice),
        ) {
            required.insert(key.to_owned(), only.clone());
        }
    }
    required
}

/// The two sides, as far as they exist.
#[derive(Clone, Copy, Debug)]
pub struct Sides<'a> {
    /// The user's workload.
    pub target: Option<&'a View>,
    /// Its copy.
    pub primary: Option<&'a View>,
}

impl Sides<'_> {
    /// The selector of these sides, or `None` if neither exists. `in_use` is the one that was in use, and `keys` are
    /// the labels that may tell the sides of a new Canary apart. An error says what is wrong with the target.
    pub fn selector(self, in_use: Option<&Selector>, keys: &[String]) -> Result<Option<Selector>, String> {
        let in_use = in_use.filter(|in_use| self.still_selects_on(in_use));
        let selector_of_primary = self.primary.and_then(|primary| self.selector_of_primary(primary, keys));
        let Some(target) = self.target else {
            return Ok(in_use.cloned().or(selector_of_primary));
        };
        let first = keys
            .iter()
            .find_map(|key| Some(Selector::new(key, target.selects.get(key)?)));
        let Some(mut selector) = in_use.cloned().or(selector_of_primary).or(first) else {
            return Err(format!("selects on none of {} (--selector-labels)", keys.join(", ")));
        };
        let Selector { key, value, .. } = &selector;
        if target.selects.get(key) != Some(value) {
            return Err(format!(
                "no longer selects {key}={value}, for which its primary was made; delete the Canary, which hands \
                 back, and make another"
            ));
        }

        selector
            .candidate
            .retain(|key, value| target.pod_labels.get(key) == Some(value));
        selector.candidate.extend(target.selects.clone());
        selector.candidate.remove(&selector.key);
        if in_use.is_none() {
            // Every pod that was ever made from this target has these.
            selector.stable.extend(selector.candidate.clone());
        }
        self.update_stable_labels(&mut selector);
        Ok(Some(selector))
    }

    /// The same for a hand-back, which must take the target as it is.
    pub fn selector_to_hand_back(self, in_use: Option<&Selector>, keys: &[String]) -> Option<Selector> {
        self.selector(in_use, keys).unwrap_or_else(|_| {
            let of_primary = Self { target: None, ..self }.selector(in_use, keys).ok()??;
            Some(Selector {
                successor: self.target.map(|target| target.selects.clone()),
                ..of_primary
            })
        })
    }

    /// Makes `selector` exclude pods with the labels `other`, by adding one of the target's labels if needed. Returns
    /// false if the target has no label that does so.
    pub fn exclude(self, selector: &mut Selector, other: &LabelMap) -> bool {
        if !has_labels(other, &selector.labels(Side::Candidate)) {
            return true;
        }
        let mut labels = self
            .target
            .iter()
            .flat_map(|target| copyable(&json!(target.pod_labels)));
        let differs =
            |(key, value): &(String, String)| other.get(key) != Some(value) && !PER_REVISION_LABELS.contains(&&**key);
        let Some((key, value)) = labels.find(differs) else {
            return false;
        };
        selector.candidate.insert(key, value);
        self.update_stable_labels(selector);
        true
    }

    /// Whether the workloads still select on the label that `in_use` was chosen for.
    fn still_selects_on(self, in_use: &Selector) -> bool {
        let selects = |side: &View, which| side.selects.get(&in_use.key) == Some(&in_use.value_for(which));
        match (self.primary, self.target) {
            (Some(primary), _) => selects(primary, Side::Stable),
            (None, Some(target)) => selects(target, Side::Candidate),
            (None, None) => false,
        }
    }

    /// The selector that `primary` was made for. `keys` only break a tie, so changing them does not change the result.
    fn selector_of_primary(self, primary: &View, keys: &[String]) -> Option<Selector> {
        let suffixed = primary
            .selects
            .iter()
            .filter_map(|(key, value)| Some((key, value.strip_suffix("-primary")?)));
        let is_targets = |key: &String, value: &str| {
            self.target
                .is_some_and(|it| it.selects.get(key).is_some_and(|it| it == value))
        };
        let (key, value) = suffixed.max_by_key(|(key, value)| (is_targets(key, value), keys.contains(key)))?;
        let mut others = primary.selects.clone();
        others.remove(key);
        Some(Selector {
            stable: others.clone(),
            candidate: others,
            ..Selector::new(key, value)
        })
    }

    /// Selects the primary by the candidate's labels, so far as all of its pods have them.
    fn update_stable_labels(self, selector: &mut Selector) {
        let wanted = copyable(&json!(selector.candidate));
        let Some(primary) = self.primary else {
            selector.stable = wanted;
            return;
        };
        // In an update its old pods may lack a label that its template has.
        let is_updated = primary.capacity.readiness == Readiness::Updated;
        let on_every_pod = |(key, value): &(String, String)| {
            primary.pod_labels.get(key) == Some(value) && (is_updated || selector.stable.get(key) == Some(value))
        };
        let mut stable: LabelMap = wanted.into_iter().filter(on_every_pod).collect();
        stable.extend(primary.selects.clone());
        stable.remove(&selector.key);
        selector.stable = stable;
    }
}
