//! Finding the objects that a router needs to know of, and that no spec names.

use serde_json::Value;
use serin_api::Kind;

use crate::{App, Router};

/// Asks for the objects of a kind that have a key. They are those of the Canary's namespace, if the kind has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// Their kind. The cluster need not serve it.
    pub kind: Kind,
    /// One of their [`lookup_keys`].
    pub key: String,
}

/// The answer to a [`Lookup`]: each object's name, and its metadata and spec.
pub type LookedUp = (Lookup, Vec<(String, Value)>);

/// The keys under which an object of one kind is found. They cannot depend on its name or its namespace.
pub(crate) type LookupKeys = (Kind, fn(&Value) -> Vec<String>);

/// The keys under which any router looks for an object of `kind`. It is read only if one does.
pub fn lookup_keys(kind: Kind, object: impl Fn() -> Value) -> Vec<String> {
    let indexes = Router::all().flat_map(|router| router.lookup_keys).filter(|(indexed, _)| *indexed == kind);
    let mut read = None;
    indexes.flat_map(|(_, keys)| keys(read.get_or_insert_with(&object))).collect()
}

impl App<'_> {
    /// The names and the objects of `kind` that have `key`, provided that the router's `lookups` asked for them.
    #[allow(dead_code)]
    pub(crate) fn looked_up(&self, kind: Kind, key: &str) -> &[(String, Value)] {
        let answer = self.looked_up.iter().find(|(lookup, _)| lookup.kind == kind && lookup.key == key);
        answer.map_or(&[], |(_, objects)| objects)
    }
}
