//! ConfigMaps and Secrets as part of a revision.
//!
//! The canary reads the user's own objects. The primary reads immutable copies, each named after its content,
//! so old pods never see new config and no two workloads share a copy. The names are a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serin_api::{Kind, Metadata, Owner, Revision, go_json, short_hash, shortened};

use crate::{Settings, filter};

/// A checksum for each tracked object, under a key such as `secret/token`.
pub type Checksums = BTreeMap<String, String>;

const TRACKED_SECRETS: [&str; 4] = [
    "Opaque",
    "kubernetes.io/basic-auth",
    "kubernetes.io/ssh-auth",
    "kubernetes.io/tls",
];

/// Where a pod spec can name config: the path to the reference, the field with the name, and the kind.
const REFERENCE_PATHS: [(&str, &str, Kind); 12] = [
    ("volumes/*/configMap", "name", Kind::CONFIG_MAP),
    ("volumes/*/secret", "secretName", Kind::SECRET),
    ("volumes/*/projected/sources/*/configMap", "name", Kind::CONFIG_MAP),
    ("volumes/*/projected/sources/*/secret", "name", Kind::SECRET),
    ("containers/*/env/*/valueFrom/configMapKeyRef", "name", Kind::CONFIG_MAP),
    ("containers/*/env/*/valueFrom/secretKeyRef", "name", Kind::SECRET),
    ("containers/*/envFrom/*/configMapRef", "name", Kind::CONFIG_MAP),
    ("containers/*/envFrom/*/secretRef", "name", Kind::SECRET),
    (
        "initContainers/*/env/*/valueFrom/configMapKeyRef",
        "name",
        Kind::CONFIG_MAP,
    ),
    ("initContainers/*/env/*/valueFrom/secretKeyRef", "name", Kind::SECRET),
    ("initContainers/*/envFrom/*/configMapRef", "name", Kind::CONFIG_MAP),
    ("initContainers/*/envFrom/*/secretRef", "name", Kind::SECRET),
];

/// A user's ConfigMap or Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    is_secret: bool,
    /// Its name.
    pub name: String,
}

/// A pod template's use of a source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    /// What is used.
    pub source: Source,
    /// Whether the pods start without it, which is so only if every use of it is optional.
    pub optional: bool,
}

/// All that is kept of a source after it has been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceChecksum {
    /// The checksum of its content.
    pub checksum: String,
    /// Whether a change to it is a new revision.
    pub tracked: bool,
}

impl Source {
    /// The source that a key of [`Checksums`] names.
    pub fn of_key(key: &str) -> Option<Self> {
        key.split_once('/').map(|(kind, name)| Self {
            is_secret: kind == "secret",
            name: name.to_owned(),
        })
    }

    /// Its key in [`Checksums`].
    pub fn key(&self) -> String {
        format!("{}/{}", self.kind().name.to_lowercase(), self.name)
    }

    /// Its kind, and that of its copies.
    pub fn kind(&self) -> Kind {
        if self.is_secret { Kind::SECRET } else { Kind::CONFIG_MAP }
    }

    /// The name of `target`'s copy of this source at `checksum`.
    pub fn copy_name(&self, target: &str, checksum: &str) -> String {
        // The names are hashed too, since `a-b` with `c` reads the same as `a` with `b-c`.
        let digest = short_hash(&format!("{}/{target}/{checksum}", self.key()));
        format!(
            "{}-{}-{}",
            shortened(&self.name, 120),
            shortened(target, 120),
            shortened(&digest, 10)
        )
    }

    /// The copy of `object`, which is this source as it now stands.
    pub fn copy(&self, object: &Value, owner: &Owner, target: &str, settings: &Settings) -> Value {
        let mut copy = owner.new_object(
            self.kind(),
            &self.copy_name(target, &SourceChecksum::of(object).checksum),
        );
        Metadata {
            labels: filter::included_labels(&object["metadata"]["labels"], settings),
            ..Metadata::default()
        }
        .apply_to(&mut copy);
        for field in ["type", "data", "binaryData"] {
            copy[field] = object[field].clone();
        }
        copy["immutable"] = json!(true);
        copy
    }
}

impl SourceChecksum {
    /// Reads a ConfigMap or Secret. Without `binaryData`, the checksum is the one that Flagger computes.
    pub fn of(object: &Value) -> Self {
        let binary = object.get("binaryData").map(go_json).unwrap_or_default();
        let setting = object["metadata"]["annotations"]["flagger.app/config-tracking"]
            .as_str()
            .unwrap_or_default();
        Self {
            checksum: short_hash(&(go_json(&object["data"]) + &binary)),
            tracked: !setting.starts_with("disable")
                && object["type"].as_str().is_none_or(|it| TRACKED_SECRETS.contains(&it)),
        }
    }
}

/// The digest of a revision's config, or `None` if it has none.
pub fn digest(checksums: &Checksums) -> Option<Revision> {
    (!checksums.is_empty()).then(|| Revision::of(&json!(checksums)))
}

/// The ConfigMaps and Secrets that the pods of `template` use.
pub fn references(template: &Value) -> Vec<Reference> {
    let mut optional = BTreeMap::new();
    for_each_reference(&mut template["spec"].clone(), |source, reference, _| {
        *optional.entry(source).or_insert(true) &= reference["optional"] == true;
    });
    optional
        .into_iter()
        .map(|(source, optional)| Reference { source, optional })
        .collect()
}

/// Points a pod spec at the copies of its tracked config.
pub(crate) fn use_copies(spec: &mut Value, checksums: &Checksums, target: &str) {
    for_each_reference(spec, |source, reference, field| {
        if let Some(checksum) = checksums.get(&source.key()) {
            reference[field] = json!(source.copy_name(target, checksum));
        }
    });
}

pub(crate) fn for_each_reference(spec: &mut Value, mut visit: impl FnMut(Source, &mut Value, &str)) {
    for (path, field, kind) in REFERENCE_PATHS {
        let found_references = path.split('/').fold(vec![&mut *spec], |found, step| match step {
            "*" => found.into_iter().filter_map(Value::as_array_mut).flatten().collect(),
            step => found.into_iter().filter_map(|value| value.get_mut(step)).collect(),
        });
        for reference in found_references {
            if let Some(name) = reference[field].as_str().filter(|name| !name.is_empty()) {
                visit(
                    Source {
                        is_secret: kind == Kind::SECRET,
                        name: name.to_owned(),
                    },
                    reference,
                    field,
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(key: &str) -> Source {
        Source::of_key(key).unwrap()
    }

    fn spec(map: &str, secret: &str) -> Value {
        let container = json!({
            "env": [{"valueFrom": {"configMapKeyRef": {"name": map, "optional": true}}}, {"valueFrom": {"secretKeyRef": {"name": secret}}}],
            "envFrom": [{"secretRef": {"name": secret, "optional": true}}, {"configMapRef": {"name": map, "optional": true}}],
        });
        json!({
            "imagePullSecrets": [{"name": "shared"}],
            "volumes": [
                {"configMap": {"name": map, "optional": true}},
                {"secret": {"secretName": secret}},
                {"projected": {"sources": [{"configMap": {"name": map, "optional": true}}, {"secret": {"name": secret}}]}},
            ],
            "containers": [container],
            "initContainers": [container],
        })
    }

    #[test]
    fn one_required_use_makes_a_source_required_wherever_it_stands() {
        let found = references(&json!({"spec": spec("shared", "shared")}));
        let found: Vec<_> = found.iter().map(|it| (it.source.key(), it.optional)).collect();
        assert_eq!(
            found,
            [
                ("configmap/shared".to_owned(), true),
                ("secret/shared".to_owned(), false)
            ]
        );
    }

    #[test]
    fn every_use_of_a_tracked_source_and_of_no_other_points_at_its_copy() {
        let mut primary = spec("shared", "shared");
        use_copies(
            &mut primary,
            &Checksums::from([("secret/shared".into(), "1".into())]),
            "web",
        );
        assert_eq!(primary, spec("shared", "shared-web-4d390a39d3"));
    }

    #[test]
    fn no_two_workloads_share_a_copy() {
        assert_ne!(
            source("secret/a-b").copy_name("c", "1"),
            source("secret/a").copy_name("b-c", "1")
        );
    }

    #[test]
    fn a_checksum_never_changes_and_covers_binary_data() {
        let checksum = |object: Value| SourceChecksum::of(&object).checksum;
        assert_eq!(checksum(json!({})), "74234e98afe7498f");
        assert_eq!(checksum(json!({"data": {"b": "<&>", "a": "1"}})), "6bb210b123ce2372");
        assert_ne!(
            checksum(json!({"binaryData": {"a": "AA=="}})),
            checksum(json!({"binaryData": {"a": "AQ=="}}))
        );
    }

    #[test]
    fn an_opt_out_or_a_special_type_is_not_tracked() {
        let tracked = |object: Value| SourceChecksum::of(&object).tracked;
        assert!(tracked(json!({"type": "kubernetes.io/tls"})));
        assert!(!tracked(json!({"type": "kubernetes.io/service-account-token"})));
        assert!(!tracked(
            json!({"metadata": {"annotations": {"flagger.app/config-tracking": "disabled"}}})
        ));
    }

    #[test]
    fn a_copy_is_immutable_and_whole_and_takes_only_the_labels_that_were_asked_for() {
        let owner = Owner {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "1".into(),
            by_label: false,
        };
        let settings = Settings {
            label_prefixes: vec!["team".into()],
            ..Settings::default()
        };
        let metadata = json!({"labels": {"team": "a", "cost": "b"}, "annotations": {"note": "x"}});
        let object = json!({"metadata": metadata, "data": {"a": "1"}, "binaryData": {"b": "AA=="}});
        let copy = source("configmap/app").copy(&object, &owner, "web", &settings);
        assert_eq!(
            (&copy["data"], &copy["binaryData"], &copy["immutable"]),
            (&object["data"], &object["binaryData"], &json!(true))
        );
        assert_eq!(copy["metadata"]["labels"], json!({"team": "a"}));
        assert!(copy["metadata"]["annotations"]["note"].is_null());
    }
}
