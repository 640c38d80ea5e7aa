//! A Rollout's spec, validated and with its defaults filled in.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;

use super::{SpecError, Windows, decode, optional_duration};
use crate::{
    Expression, KubeSelector, Labels, SelectorExt,
    resources::{LabelExpression, LabelOperator, LabelSelector, RolloutSpec, Wave},
};

const DEFAULT_SETTLE: Duration = Duration::from_secs(10);

/// How a group's release proceeds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupPlan {
    /// How long its members must go without a change before the release starts or goes on.
    pub settle: Duration,
    /// When it may start.
    pub windows: Windows,
}

/// Which Canaries are a group's members. They are read from an invalid spec too, so that a typing error does not let
/// them be released on their own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waves {
    named: BTreeMap<String, u32>,
    selectors: Vec<(u32, KubeSelector)>,
}

impl GroupPlan {
    /// Validates `spec`.
    pub fn new(spec: &Value) -> Result<Self, SpecError> {
        let spec: RolloutSpec = decode(spec)?;
        if spec.waves.is_empty() {
            return Err(SpecError::invalid("spec.waves", "needs a wave"));
        }
        let mut named = BTreeMap::new();
        for (index, wave) in spec.waves.iter().enumerate() {
            let field = format!("spec.waves[{index}]");
            if wave.canaries.is_none() && wave.selector.is_none() {
                return Err(SpecError::invalid(field, "needs canaries or a selector"));
            }
            for name in wave.canaries.iter().flatten() {
                if let Some(first) = named.insert(name, index) {
                    let problem = format!("names {name}, which spec.waves[{first}] has named already");
                    return Err(SpecError::invalid(format!("{field}.canaries"), problem));
                }
            }
            let expressions = wave
                .selector
                .iter()
                .flat_map(|selector| selector.match_expressions.iter().flatten());
            if let Some((index, problem)) = expressions.enumerate().find_map(|(at, it)| Some((at, it.problem()?))) {
                return Err(SpecError::invalid(
                    format!("{field}.selector.matchExpressions[{index}].values"),
                    problem,
                ));
            }
        }
        Ok(Self {
            settle: optional_duration("spec.settle", &spec.settle)?.unwrap_or(DEFAULT_SETTLE),
            windows: Windows::new(&spec.windows.unwrap_or_default())?,
        })
    }
}

impl Waves {
    /// The waves of `spec`.
    pub fn of(spec: &Value) -> Self {
        let mut waves = Self::default();
        for (number, wave) in (1..).zip(Vec::<Wave>::deserialize(&spec["waves"]).unwrap_or_default()) {
            for name in wave.canaries.into_iter().flatten() {
                waves.named.entry(name).or_insert(number);
            }
            waves
                .selectors
                .extend(wave.selector.map(|selector| (number, selector.into_kube())));
        }
        waves
    }

    /// The wave of the Canary with this name and these labels, from 1, if it is a member.
    pub fn find(&self, name: &str, labels: &Labels) -> Option<u32> {
        if let Some(wave) = self.named.get(name) {
            return Some(*wave);
        }
        if self.selectors.is_empty() {
            return None;
        }
        let labels = labels.to_map();
        self.selectors
            .iter()
            .find(|(_, selector)| selector.matches(&labels))
            .map(|(wave, _)| *wave)
    }

    /// The Canaries that must exist, with their waves.
    pub fn named(&self) -> impl Iterator<Item = (&str, u32)> {
        self.named.iter().map(|(name, wave)| (name.as_str(), *wave))
    }
}

impl LabelSelector {
    fn into_kube(self) -> KubeSelector {
        let mut selector = KubeSelector::from_iter(self.match_labels.unwrap_or_default());
        selector.extend(
            self.match_expressions
                .into_iter()
                .flatten()
                .map(LabelExpression::into_kube),
        );
        selector
    }
}

impl LabelExpression {
    /// Unlike kube's own conversion, this reads missing values as an empty list, so an invalid spec keeps its members.
    fn into_kube(self) -> Expression {
        let values = self.values.into_iter().flatten().collect();
        match self.operator {
            LabelOperator::In => Expression::In(self.key, values),
            LabelOperator::NotIn => Expression::NotIn(self.key, values),
            LabelOperator::Exists => Expression::Exists(self.key),
            LabelOperator::DoesNotExist => Expression::DoesNotExist(self.key),
        }
    }

    fn takes_values(&self) -> bool {
        matches!(self.operator, LabelOperator::In | LabelOperator::NotIn)
    }

    fn problem(&self) -> Option<String> {
        let has_values = self.values.as_ref().is_some_and(|values| !values.is_empty());
        let requirement = if has_values {
            "must be left out"
        } else {
            "needs a value"
        };
        (has_values != self.takes_values()).then(|| format!("{requirement} with the operator {}", self.operator))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_beats_any_selector_and_the_first_selector_beats_the_rest() {
        let not_beta = json!({"key": "beta", "operator": "DoesNotExist"});
        let waves = Waves::of(&json!({"waves": [
            {"selector": {"matchLabels": {"tier": "back"}, "matchExpressions": [not_beta]}},
            {"selector": {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["back", "front"]}]}},
            {"canaries": ["last"]},
        ]}));
        for (name, labels, wave) in [
            ("api", json!({"tier": "back"}), Some(1)),
            ("api", json!({"tier": "back", "beta": ""}), Some(2)),
            ("last", json!({"tier": "back"}), Some(3)),
            ("other", json!({"tiers": "back", "frontier": "back"}), None),
        ] {
            assert_eq!(waves.find(name, &Labels::of(&labels)), wave, "{name} {labels}");
        }
    }

    #[test]
    fn a_spec_that_cannot_work_is_refused_by_its_field_and_keeps_its_members() {
        let web = json!({"canaries": ["web"]});
        let empty = json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}});
        for (spec, field) in [
            (json!({"waves": [web, web]}), "spec.waves[1].canaries"),
            (json!({"waves": [web, {}]}), "spec.waves[1]"),
            (
                json!({"waves": [web, empty]}),
                "spec.waves[1].selector.matchExpressions[0].values",
            ),
            (json!({"waves": [web], "settle": "soon"}), "spec.settle"),
            (
                json!({"waves": [web], "windows": [{"timeZone": "Mars"}]}),
                "spec.windows[0].timeZone",
            ),
        ] {
            assert_eq!(GroupPlan::new(&spec).unwrap_err().field, field);
            assert_eq!(Waves::of(&spec).find("web", &Labels::default()), Some(1));
        }
    }
}
