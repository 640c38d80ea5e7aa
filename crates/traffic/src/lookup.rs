//! Finding the objects that a router needs to know of, and that no spec names.

use std::collections::BTreeSet;

use serde_json::Value;
use serin_api::Kind;

use crate::{App, Router};

/// A key that starts with this finds objects in every namespace that is watched.
pub const IN_ANY_NAMESPACE: &str = "anywhere/";

/// Asks for the objects of a kind that have a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// Their kind. The cluster need not serve it.
    pub kind: Kind,
    /// One of their [`lookup_keys`].
    pub key: String,
    /// Their namespace, if it is not the Canary's.
    pub namespace: Option<&'static str>,
}

impl Lookup {
    pub(crate) fn new(kind: Kind, key: String) -> Self {
        Self {
            kind,
            key,
            namespace: None,
        }
    }
}

/// The answer to a [`Lookup`]: each object's name, and its metadata and spec. The name of one in another namespace
/// starts with that and a slash.
pub type LookedUp = (Lookup, Vec<(String, Value)>);

/// The keys under which an object of one kind is found. They cannot depend on its name or its namespace.
pub(crate) type LookupKeys = (Kind, fn(&Value) -> Vec<String>);

/// The keys under which any router looks for an object of `kind`. `object` is called only if one does.
pub fn lookup_keys(kind: Kind, object: impl Fn() -> Value) -> Vec<String> {
    let indexes = Router::all()
        .flat_map(|router| router.lookup_keys)
        .filter(|(indexed, _)| *indexed == kind);
    let mut read = None;
    indexes
        .flat_map(|(_, keys)| keys(read.get_or_insert_with(&object)))
        .collect()
}

/// The custom kinds that are looked up, and that no router needs the cluster to have.
pub fn optional_kinds() -> BTreeSet<Kind> {
    let is_needed = |kind: &Kind| !kind.in_mesh || Router::all().any(|router| router.kinds.contains(kind));
    Router::all()
        .flat_map(|router| router.lookup_keys)
        .map(|(kind, _)| *kind)
        .filter(|kind| !is_needed(kind))
        .collect()
}

impl App<'_> {
    /// The names and the objects of `kind` that have `key`, provided that the router's `lookups` asked for them.
    pub(crate) fn looked_up(&self, kind: Kind, key: &str) -> &[(String, Value)] {
        self.answer_to(&Lookup::new(kind, key.to_owned()))
    }

    pub(crate) fn answer_to(&self, asked: &Lookup) -> &[(String, Value)] {
        self.looked_up
            .iter()
            .find(|(lookup, _)| lookup == asked)
            .map_or(&[], |(_, objects)| objects)
    }
}
