//! One selector of any syntax, as tests of a pod's labels and of its namespace's.

use serde_json::{Value, json};
use serin_api::{Expression, LabelMap, expressions, items};

use super::kinds::SelectorSyntax;

/// The label that the API server gives every namespace.
pub(super) const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// Istio's default. The real one is in its mesh config, which serin does not read.
const ISTIO_ROOT: &str = "istio-system";

const CILIUM_NAMESPACE: &str = "io.kubernetes.pod.namespace";
const CILIUM_NAMESPACE_LABEL: &str = "io.cilium.k8s.namespace.labels.";
/// The service account and the cluster, which are the same on both sides.
const CILIUM_IMPLIED: &str = "io.cilium.k8s.policy.";

#[derive(Clone, Debug, Default)]
pub(super) struct Selection {
    pub namespaces: Vec<Expression>,
    pub pods: Vec<Expression>,
}

impl Selection {
    /// The namespaces in which it selects pods, if it lists them by name.
    pub fn namespace_names(&self) -> Option<Vec<&str>> {
        self.namespaces
            .iter()
            .filter(|test| key_of(test) == NAMESPACE_NAME)
            .find_map(required_values)
    }

    pub fn tests_namespace_labels(&self) -> bool {
        self.namespaces.iter().any(|test| key_of(test) != NAMESPACE_NAME)
    }
}

impl SelectorSyntax {
    /// The pods that `selector`, of a `spec` in `namespace`, selects. `None` if it selects no particular pods.
    pub(super) fn subject(self, selector: &Value, spec: &Value, namespace: &str) -> Option<Selection> {
        let own = only_namespace(namespace);
        match self {
            Self::Kubernetes => Some(Selection {
                namespaces: own,
                pods: expressions(selector)?,
            }),
            Self::Cilium => Some(Selection {
                namespaces: own,
                ..cilium_selection(selector)?
            }),
            Self::Monitor => {
                let choice = &spec["namespaceSelector"];
                let names = items(&choice["matchNames"])
                    .filter_map(Value::as_str)
                    .map(str::to_owned);
                let namespaces = if choice["any"] == true {
                    Vec::new()
                } else if names.clone().next().is_some() {
                    vec![Expression::In(NAMESPACE_NAME.into(), names.collect())]
                } else {
                    own
                };
                Some(Selection {
                    namespaces,
                    pods: expressions(selector)?,
                })
            }
            Self::Istio { field, is_global } => {
                // One with no labels is the namespace's default, which yields to any that has some.
                let pods = expressions(&json!({"matchLabels": selector[field]})).filter(|tests| !tests.is_empty())?;
                Some(Selection {
                    namespaces: if is_global && namespace == ISTIO_ROOT {
                        Vec::new()
                    } else {
                        own
                    },
                    pods,
                })
            }
        }
    }

    /// The pods that `peer`, of a policy in `namespace`, stands for.
    pub(super) fn peer(self, peer: &Value, namespace: &str) -> Option<Selection> {
        if self == Self::Cilium {
            let mut selection = cilium_selection(peer)?;
            if selection.namespaces.is_empty() {
                selection.namespaces = only_namespace(namespace);
            }
            return Some(selection);
        }
        match (
            expressions(&peer["namespaceSelector"]),
            expressions(&peer["podSelector"]),
        ) {
            (None, None) => None,
            (namespaces, pods) => Some(Selection {
                namespaces: namespaces.unwrap_or_else(|| only_namespace(namespace)),
                pods: pods.unwrap_or_default(),
            }),
        }
    }

    /// `selector` with no test of the keys that `drops` picks, and with these `labels` required.
    pub(super) fn rewritten(self, selector: &Value, drops: impl Fn(&str) -> bool, labels: LabelMap) -> Value {
        let field = if let Self::Istio { field, .. } = self {
            field
        } else {
            "matchLabels"
        };
        let keeps = |key: &str| {
            !drops(if self == Self::Cilium {
                without_cilium_prefix(key)
            } else {
                key
            })
        };
        let mut required = selector[field].as_object().cloned().unwrap_or_default();
        required.retain(|key, _| keeps(key));
        required.extend(labels.into_iter().map(|(key, value)| (key, value.into())));
        let mut rewritten = json!({field: required});
        let tests = items(&selector["matchExpressions"]).filter(|test| test["key"].as_str().is_none_or(keeps));
        if tests.clone().next().is_some() {
            rewritten["matchExpressions"] = tests.cloned().collect();
        }
        rewritten
    }

    /// `peer` with its pods' selector changed by `rewrite`, and confined to `namespace`.
    pub(super) fn rewritten_peer(self, peer: &Value, namespace: &str, rewrite: impl Fn(&Value) -> Value) -> Value {
        if self == Self::Cilium {
            let mut peer = rewrite(peer);
            peer["matchLabels"][format!("k8s:{CILIUM_NAMESPACE}")] = json!(namespace);
            return peer;
        }
        let mut peer = peer.clone();
        peer["podSelector"] = rewrite(&peer["podSelector"]);
        if peer["namespaceSelector"].is_object() {
            peer["namespaceSelector"]["matchLabels"][NAMESPACE_NAME] = json!(namespace);
        }
        peer
    }
}

fn only_namespace(namespace: &str) -> Vec<Expression> {
    vec![Expression::Equal(NAMESPACE_NAME.into(), namespace.into())]
}

fn cilium_selection(selector: &Value) -> Option<Selection> {
    let mut selection = Selection::default();
    for test in expressions(selector)? {
        let key = without_cilium_prefix(key_of(&test)).to_owned();
        if key == CILIUM_NAMESPACE {
            selection.namespaces.push(with_key(test, NAMESPACE_NAME));
        } else if let Some(label) = key.strip_prefix(CILIUM_NAMESPACE_LABEL) {
            selection.namespaces.push(with_key(test, label));
        } else if !key.starts_with(CILIUM_IMPLIED) {
            selection.pods.push(with_key(test, &key));
        }
    }
    Some(selection)
}

fn without_cilium_prefix(key: &str) -> &str {
    key.strip_prefix("k8s:").or(key.strip_prefix("any:")).unwrap_or(key)
}

pub(super) fn key_of(test: &Expression) -> &str {
    use Expression::*;
    let (In(key, _) | NotIn(key, _) | Equal(key, _) | NotEqual(key, _) | Exists(key) | DoesNotExist(key)) = test;
    key
}

fn with_key(mut test: Expression, new: &str) -> Expression {
    use Expression::*;
    let (In(key, _) | NotIn(key, _) | Equal(key, _) | NotEqual(key, _) | Exists(key) | DoesNotExist(key)) = &mut test;
    new.clone_into(key);
    test
}

/// The values of which the label must have one, if it is such a test.
pub(super) fn required_values(test: &Expression) -> Option<Vec<&str>> {
    matches!(test, Expression::In(..) | Expression::Equal(..)).then(|| named_values(test))
}

pub(super) fn named_values(test: &Expression) -> Vec<&str> {
    match test {
        Expression::In(_, values) | Expression::NotIn(_, values) => values.iter().map(String::as_str).collect(),
        Expression::Equal(_, value) | Expression::NotEqual(_, value) => vec![value],
        Expression::Exists(_) | Expression::DoesNotExist(_) => Vec::new(),
    }
}
