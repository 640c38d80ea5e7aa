//! The label selector that says which Canaries and groups are this operator's.
//!
//! It is applied here and not by the API server, to which a Canary that has moved to another shard would look deleted.

use std::{collections::BTreeSet, str::FromStr};

use kube::core::{Expression, Selector, SelectorExt};
use serde_json::Value;
use serin_api::{label_map, short_hash};
use serin_runtime::{Name, Scope};

/// The Canaries and groups that one operator looks after.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub scope: Scope,
    /// `None` for all of those in scope.
    pub shard: Option<Shard>,
}

impl Selection {
    /// Whether an object that is in scope is this shard's.
    pub fn picks(&self, object: &Value) -> bool {
        self.shard
            .as_ref()
            .is_none_or(|shard| shard.matches(&object["metadata"]["labels"]))
    }
}

/// A selector in `kubectl`'s syntax.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard(Selector);

/// A part of a selector that cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is none of key, !key, key=value, key!=value, key in (a,b) and key notin (a,b)")]
pub struct BadRequirement(String);

impl Shard {
    pub(crate) fn matches(&self, labels: &Value) -> bool {
        self.0.matches(&label_map(labels))
    }

    /// Each shard has an election of its own.
    pub(crate) fn lease(&self, Name { namespace, name }: &Name) -> Name {
        Name::new(namespace, &format!("{name}-{}", self.digest()))
    }

    /// Names the shard's Lease, so it is the same for every spelling of a selector and in every version of serin.
    fn digest(&self) -> String {
        let requirements = BTreeSet::from_iter(self.0.clone().into_iter().map(Canonical::from));
        short_hash(&requirements.iter().map(Canonical::text).collect::<String>())
    }
}

/// A requirement as the digest has it. The text and the order of the fields, by which these sort, must
/// never change.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Canonical {
    key: String,
    values: Option<BTreeSet<String>>,
    negated: bool,
}

impl From<Expression> for Canonical {
    fn from(expression: Expression) -> Self {
        let (key, values, negated) = match expression {
            Expression::In(key, values) => (key, Some(values), false),
            Expression::NotIn(key, values) => (key, Some(values), true),
            Expression::Equal(key, value) => (key, Some([value].into()), false),
            Expression::NotEqual(key, value) => (key, Some([value].into()), true),
            Expression::Exists(key) => (key, None, false),
            Expression::DoesNotExist(key) => (key, None, true),
        };
        Self { key, values, negated }
    }
}

impl Canonical {
    fn text(&self) -> String {
        let values = self
            .values
            .as_ref()
            .map(|values| format!("({})", Vec::from_iter(values.clone()).join(",")));
        format!(
            "{}{}{};",
            if self.negated { "!" } else { "" },
            self.key,
            values.unwrap_or_default()
        )
    }
}

impl FromStr for Shard {
    type Err = BadRequirement;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut in_list = false;
        let parts = text.split(|character| {
            in_list = character == '(' || (in_list && character != ')');
            character == ',' && !in_list
        });
        let read = |part: &str| requirement(part.trim()).ok_or_else(|| BadRequirement(part.trim().to_owned()));
        parts.map(read).collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(text: &str) -> Option<Expression> {
    let (key, values, negated) = if let Some((head, list)) = text.split_once('(') {
        let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let negated = match operator {
            "in" => false,
            "notin" => true,
            _ => return None,
        };
        (key, Some(list.strip_suffix(')')?), negated)
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(value), true)
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, Some(value), false)
    } else {
        text.strip_prefix('!')
            .map_or((text, None, false), |key| (key, None, true))
    };
    let (key, values) = (key.trim(), values.map(|list| list.split(',').map(str::trim)));
    let is_name = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && text.trim_matches(['-', '_', '.']) == text
    };
    let is_key = key.splitn(2, '/').all(|part| !part.is_empty() && is_name(part));
    if !is_key || !values.clone().into_iter().flatten().all(is_name) {
        return None;
    }
    let key = key.to_owned();
    let values = values.map(|values| values.map(str::to_owned).collect());
    Some(match (values, negated) {
        (Some(values), false) => Expression::In(key, values),
        (Some(values), true) => Expression::NotIn(key, values),
        (None, false) => Expression::Exists(key),
        (None, true) => Expression::DoesNotExist(key),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shard(text: &str) -> Shard {
        text.parse().unwrap()
    }

    #[test]
    fn a_selector_picks_what_kubernetes_would() {
        let canaries = [
            json!({"a.io/shard": "1", "team": "x"}),
            json!({"a.io/shard": "2"}),
            Value::Null,
        ];
        let cases = [
            ("a.io/shard=1", [true, false, false]),
            ("a.io/shard == 2", [false, true, false]),
            ("a.io/shard!=1", [false, true, true]),
            ("a.io/shard", [true, true, false]),
            ("!a.io/shard", [false, false, true]),
            ("a.io/shard in (1, 2),!team", [false, true, false]),
            ("a.io/shard notin(2,3)", [true, false, true]),
            ("team=", [false, false, false]),
        ];
        for (text, picked) in cases {
            assert_eq!(
                canaries.each_ref().map(|labels| shard(text).matches(labels)),
                picked,
                "{text}"
            );
        }
    }

    #[test]
    fn a_requirement_that_cannot_be_read_is_named() {
        for bad in [
            "", "=a", "a b", "a=b=c", "a in (b", "a of (b)", "a>1", "!a=b", "a/b/c", "a=-b",
        ] {
            assert_eq!(format!("ok,{bad}").parse::<Shard>(), Err(BadRequirement(bad.into())));
        }
    }

    #[test]
    fn the_digest_never_changes_and_ignores_spelling() {
        assert_eq!(shard("shard=a,!old").digest(), "5d2fe7bf1b8561a3");
        assert_eq!(shard("!old, shard in (a)").digest(), "5d2fe7bf1b8561a3");
        assert_ne!(shard("shard!=a,!old").digest(), shard("shard=a,!old").digest());
    }

    #[test]
    fn the_digest_sorts_by_key_values_and_negation_and_drops_repeats() {
        let digest = shard("b=3,b notin (2,1),b,!a,b in (1,2),b in (3)").digest();
        assert_eq!(digest, short_hash("!a;b;b(1,2);!b(1,2);b(3);"));
    }
}
