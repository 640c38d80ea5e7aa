//! Names for versions of a pod template.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// A digest that names one version of a pod template.
///
/// It is stored in statuses, on pods and in the names of ControllerRevisions, so the way it is computed
/// can never change under the prefix `s1-`: every application would be released again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revision(String);

impl Revision {
    /// The first 8 bytes of the SHA-256 of `template` as compact JSON, with keys sorted and nulls left out.
    ///
    /// It reads JSON and not a typed template, so it does not depend on which fields this build knows.
    pub fn of(template: &Value) -> Self {
        let mut hash = Sha256::new();
        hash_json(&mut hash, template);
        Self(format!("s1-{}", hex(hash)))
    }

    /// The revision of this template together with the config that has the digest `config`.
    pub fn with(&self, config: &Self) -> Self {
        Self::of(&Value::from([self.as_str(), config.as_str()]))
    }

    /// The revision of this template together with the config that has these checksums, if there is any.
    pub fn with_config(&self, checksums: &BTreeMap<String, String>) -> Self {
        if checksums.is_empty() {
            self.clone()
        } else {
            self.with(&Self::of(&serde_json::json!(checksums)))
        }
    }

    /// A revision as it was stored.
    pub fn stored(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The digest as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The first 8 bytes of the SHA-256 of `text`, in hex.
pub fn short_hash(text: &str) -> String {
    hex(Sha256::new_with_prefix(text))
}

fn hex(hash: Sha256) -> String {
    hash.finalize()
        .iter()
        .take(8)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn hash_json(hash: &mut Sha256, value: &Value) {
    let separator = |index: usize| if index == 0 { "" } else { "," };
    match value {
        Value::Object(fields) => {
            // API servers differ in whether they send `creationTimestamp: null`.
            let mut fields: Vec<_> = fields.iter().filter(|(_, value)| !value.is_null()).collect();
            fields.sort_unstable_by_key(|(key, _)| *key);
            hash.update("{");
            for (index, (key, value)) in fields.into_iter().enumerate() {
                hash.update(format!("{}{}:", separator(index), Value::from(key.as_str())));
                hash_json(hash, value);
            }
            hash.update("}");
        }
        Value::Array(items) => {
            hash.update("[");
            for (index, item) in items.iter().enumerate() {
                hash.update(separator(index));
                hash_json(hash, item);
            }
            hash.update("]");
        }
        scalar => hash.update(scalar.to_string()),
    }
}

/// On a Knative Service: the revision that is its stable side.
pub const PRIMARY_REVISION: &str = "flagger.app/primary-revision";

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_digest_of_a_template_never_changes() {
        let template = json!({
            "spec": {"containers": [{"name": "web", "image": "web:1", "args": ["a && \"é\"", "<"]}], "priority": 7},
            "metadata": {"labels": {"app": "web"}},
        });
        assert_eq!(Revision::of(&template).as_str(), "s1-6547a017b0a9df34");
    }

    #[test]
    fn the_digest_of_a_template_with_its_config_never_changes() {
        assert_eq!(
            Revision::stored("a").with(&Revision::stored("b")).as_str(),
            "s1-0473ef2dc0d324ab"
        );
    }

    #[test]
    fn a_null_is_the_same_as_an_absent_field_but_an_empty_object_is_not() {
        let bare = Revision::of(&json!({"metadata": {}}));
        assert_eq!(Revision::of(&json!({"metadata": {"creationTimestamp": null}})), bare);
        assert_ne!(Revision::of(&json!({"metadata": {"labels": {}}})), bare);
    }
}
