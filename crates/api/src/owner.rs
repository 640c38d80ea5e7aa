//! How an object says which Canary it belongs to. This is a stored format.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Expression, Kind, crd, items, short_hash, shortened};

const LABEL: &str = "serin.dev/canary";

/// Beside the label, on an object that is in no namespace.
const NAMESPACE: &str = "serin.dev/canary-namespace";

/// On an object of a user's: the Canaries that may use it, with commas between them, or `*`. It is required because a
/// person who can edit a Canary may have no right to read Secrets or to create Jobs.
pub const OPT_IN: &str = "serin.dev/canaries";

/// The finalizer of a Canary. It is Flagger's, so that either can finish a deletion that the other began.
pub const FINALIZER: &str = "finalizer.flagger.app";

/// On a Canary: the part of its record that must survive a restore from backup, which drops the status.
pub const CHECKPOINT: &str = "serin.dev/checkpoint";

/// Whether the `list` in an [`OPT_IN`] annotation has `canary`.
pub fn opts_in(list: &Value, canary: &str) -> bool {
    list.as_str()
        .is_some_and(|list| list.split(',').any(|name| [canary, "*"].contains(&name.trim())))
}

/// The Canary that objects are made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// Its namespace, and theirs.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// Whether its objects carry a label in place of an owner reference, and its finalizer deletes them.
    /// A foreground deletion would otherwise remove them while they still serve.
    pub by_label: bool,
}

/// The owner reference or label that ties an object to a Canary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// A controller reference.
    Reference {
        /// The Canary's name.
        name: String,
        /// Its uid.
        uid: String,
    },
    /// A label. It holds a name and no uid, so it survives a restore from backup. On an object that is in no
    /// namespace, the Canary's namespace and a slash come first.
    Label(String),
}

impl Claim {
    /// The claim on `object`, if any.
    pub fn of(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let mut references = items(&metadata["ownerReferences"]);
        match references.find(|it| it["controller"] == true) {
            Some(it) if it["kind"] == crd::CANARY.name => Some(Self::Reference {
                name: text(&it["name"])?,
                uid: text(&it["uid"])?,
            }),
            // Another controller made it, and copied the label from one of our objects.
            Some(_) => None,
            None => {
                let namespace = text(&metadata["annotations"][NAMESPACE]).map(|namespace| namespace + "/");
                Some(Self::Label(
                    namespace.unwrap_or_default() + &text(&metadata["labels"][LABEL])?,
                ))
            }
        }
    }

    /// The name of the Canary.
    pub fn name(&self) -> &str {
        let (Self::Reference { name, .. } | Self::Label(name)) = self;
        name
    }
}

impl Owner {
    /// An empty object that belongs to this Canary.
    pub fn new_object(&self, kind: Kind, name: &str) -> Value {
        let metadata = if kind.namespaced {
            json!({"name": name, "namespace": self.namespace})
        } else {
            json!({"name": name})
        };
        let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata});
        self.first_claim(kind, &mut object);
        object
    }

    /// As [`Owner::claim`], for an `object` of `kind` that has never been ours.
    pub fn first_claim(&self, kind: Kind, object: &mut Value) {
        if !kind.namespaced {
            object["metadata"]["annotations"][NAMESPACE] = json!(self.namespace);
        }
        self.claim(object);
    }

    /// Whether `claim` names this Canary, by reference or by label.
    pub fn is_named_by(&self, claim: &Claim) -> bool {
        match claim {
            Claim::Reference { uid, .. } => *uid == self.uid,
            Claim::Label(name) => match name.split_once('/') {
                Some((namespace, name)) => namespace == self.namespace && name == self.label(),
                None => *name == self.label(),
            },
        }
    }

    /// Whether `object` belongs to this Canary.
    pub fn owns(&self, object: &Value) -> bool {
        Claim::of(object).is_some_and(|claim| self.is_named_by(&claim))
    }

    /// Ties `object` to this Canary by label or by reference, as `by_label` says, and removes the other form.
    pub fn claim(&self, object: &mut Value) {
        if self.by_label {
            self.transfer(object, None);
            object["metadata"]["labels"][LABEL] = json!(self.label());
        } else {
            let reference = json!({
                "apiVersion": crd::CANARY.api_version(),
                "kind": crd::CANARY.name,
                "name": self.name,
                "uid": self.uid,
                "controller": true,
                "blockOwnerDeletion": true,
            });
            self.transfer(object, Some(reference));
        }
    }

    /// Removes this Canary's claim from `object`, and adds the owner reference `new_owner`. Its other owners stay.
    pub fn transfer(&self, object: &mut Value, new_owner: Option<Value>) {
        let metadata = &mut object["metadata"];
        if let Some(labels) = metadata.get_mut("labels").and_then(Value::as_object_mut) {
            labels.remove(LABEL);
        }
        let others = items(&metadata["ownerReferences"]).filter(|it| it["uid"] != *self.uid);
        let references: Vec<_> = others.cloned().chain(new_owner).collect();
        metadata["ownerReferences"] = if references.is_empty() {
            Value::Null
        } else {
            references.into()
        };
    }

    /// A label selector for the objects that are tied to this Canary by label.
    pub fn selector(&self) -> String {
        Expression::Equal(LABEL.into(), self.label()).to_string()
    }

    fn label(&self) -> String {
        match self.name.len() {
            ..=63 => self.name.clone(),
            _ => format!("{}-{}", shortened(&self.name, 46), short_hash(&self.name)),
        }
    }
}

/// The uids of the Canaries that own `object`. Those that share a source share Flagger's copy of it too.
pub fn canaries_of(object: &Value) -> impl Iterator<Item = &str> {
    let references = crate::items(&object["metadata"]["ownerReferences"]);
    references
        .filter(|it| it["kind"] == crate::crd::CANARY.name)
        .filter_map(|it| it["uid"].as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(uid: &str, by_label: bool) -> Owner {
        Owner {
            namespace: "shop".into(),
            name: "web".into(),
            uid: uid.into(),
            by_label,
        }
    }

    #[test]
    fn an_object_has_a_label_or_a_reference_but_never_both_and_keeps_its_other_owners() {
        let mut object = json!({"metadata": {"ownerReferences": [{"uid": "other"}]}});
        owner("1", false).claim(&mut object);
        assert_eq!(
            Claim::of(&object),
            Some(Claim::Reference {
                name: "web".into(),
                uid: "1".into()
            })
        );
        owner("1", true).claim(&mut object);
        assert_eq!(
            object["metadata"],
            json!({"labels": {"serin.dev/canary": "web"}, "ownerReferences": [{"uid": "other"}]})
        );
        owner("1", false).claim(&mut object);
        assert_eq!(object["metadata"]["labels"], json!({}));
    }

    #[test]
    fn only_a_label_carries_over_to_a_restored_canary() {
        for by_label in [true, false] {
            assert_eq!(
                owner("2", true).owns(&owner("1", by_label).new_object(Kind::SERVICE, "web")),
                by_label
            );
        }
    }

    #[test]
    fn a_cluster_scoped_object_is_not_owned_by_a_canary_of_the_same_name_in_another_namespace() {
        let route = owner("1", true).new_object(
            Kind {
                namespaced: false,
                ..Kind::SERVICE
            },
            "web",
        );
        assert_eq!(Claim::of(&route), Some(Claim::Label("shop/web".into())));
        assert!(
            owner("1", true).owns(&route)
                && !Owner {
                    namespace: "bank".into(),
                    ..owner("1", true)
                }
                .owns(&route)
        );
    }

    #[test]
    fn a_long_name_gives_a_valid_label_of_its_own() {
        let label = |last| {
            Owner {
                name: format!("{}{last}", "a".repeat(80)),
                ..owner("1", true)
            }
            .label()
        };
        assert!(label('x').len() <= 63 && label('x') != label('y'));
    }
}
