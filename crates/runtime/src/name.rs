//! What identifies an object, and a version of it.

use std::{cmp::Ordering, fmt};

use serde_json::Value;
use serin_object::Kind;
use smol_str::SmolStr;

/// The namespace and name of an object. The first is empty for one that is in no namespace.
///
/// Many are kept and copied, so short ones are held with no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name {
    /// Empty for a cluster-scoped object.
    pub namespace: SmolStr,
    /// The object's own name.
    pub name: SmolStr,
}

impl Name {
    /// The object of this name in this namespace.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// From an object's metadata.
    pub fn of(object: &Value) -> Option<Self> {
        Some(Self::new(
            object["metadata"]["namespace"].as_str().unwrap_or_default(),
            object["metadata"]["name"].as_str()?,
        ))
    }

    /// The object of `kind` that has this name.
    pub fn at(&self, kind: Kind) -> Address {
        Address {
            kind,
            name: self.clone(),
        }
    }

    /// Another object in the same namespace, if its kind is in one.
    pub fn sibling(&self, kind: Kind, name: &str) -> Address {
        Address {
            kind,
            name: Self::new(if kind.namespaced { &self.namespace } else { "" }, name),
        }
    }
}

/// As `name.namespace`.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.name, self.namespace)
    }
}

/// One object in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// Its kind.
    pub kind: Kind,
    /// Its namespace and name.
    pub name: Name,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name.name)
    }
}

/// A `resourceVersion`. Within one resource they are decimal numbers that only grow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version(SmolStr);

impl Version {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// From an object's metadata. One that has none gets the lowest version.
    pub fn of(object: &Value) -> Self {
        Self::new(object["metadata"]["resourceVersion"].as_str().unwrap_or_default())
    }

    /// As the API server writes it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
