//! The part of the cluster that one operator looks after.

use std::collections::BTreeSet;

use serin_api::Kind;

use super::Shard;

#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// With none, all of them.
    pub namespaces: BTreeSet<String>,
    /// With none, every Canary in those namespaces.
    pub shard: Option<Shard>,
}

/// What one watch covers. Each has an order of events, and troubles, of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatchKey {
    pub kind: Kind,
    /// With none, all of them.
    pub namespace: Option<String>,
}

impl Scope {
    /// The feeds that cover `kind` between them.
    pub fn watch_keys(&self, kind: Kind) -> impl Iterator<Item = WatchKey> {
        let everywhere = self.namespaces.is_empty().then_some(None);
        self.namespaces.iter().cloned().map(Some).chain(everywhere).map(move |namespace| WatchKey { kind, namespace })
    }

    /// The feed that brings the objects of `kind` in `namespace`.
    pub fn watch_key(&self, kind: Kind, namespace: &str) -> WatchKey {
        WatchKey { kind, namespace: (kind.namespaced && !self.namespaces.is_empty()).then(|| namespace.to_owned()) }
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}
